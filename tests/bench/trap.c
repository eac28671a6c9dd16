// Traps program starts and file calls, and lets each go on unread. No guard that traps them can cost less.
// With -DBROKER it also does what broker.h says.
#define _GNU_SOURCE
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <semaphore.h>
#include <spawn.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef BROKER
#include "broker.h"
#endif

static const int CALLS[] = {
    SYS_execve, SYS_openat, SYS_mkdirat, SYS_unlinkat, SYS_renameat2, SYS_linkat, SYS_symlinkat,
    SYS_fchmod, SYS_fchmodat, SYS_fchown, SYS_fchownat, SYS_utimensat,
#ifdef SYS_open
    SYS_open, SYS_mkdir, SYS_rmdir, SYS_unlink, SYS_rename, SYS_link, SYS_chmod,
#endif
};
enum { COUNT = sizeof CALLS / sizeof *CALLS };

static int listener;
static sem_t is_listening;

static void *answer(void *unused) {
    sem_wait(&is_listening);
    // SECCOMP_IOCTL_NOTIF_SET_FLAGS: hand the CPU straight over, as warden does.
    ioctl(listener, _IOW('!', 4, uint64_t), 1);
    while (listener >= 0) {
        struct seccomp_notif call = {0};
        if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call)) continue;
        struct seccomp_notif_resp reply = {call.id, 0, 0, SECCOMP_USER_NOTIF_FLAG_CONTINUE};
#ifdef BROKER
        broker(listener, &call, &reply);
#endif
        ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &reply);
    }
    return unused;
}

int main(int count, char **words) {
    struct sock_filter code[COUNT + 3] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0)};
    for (int at = 0; at < COUNT; at++) code[at + 1] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ, CALLS[at], COUNT - at, 0);
    code[COUNT + 1] = (struct sock_filter)BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW);
    code[COUNT + 2] = (struct sock_filter)BPF_STMT(BPF_RET, SECCOMP_RET_USER_NOTIF);

    // The thread that answers begins before the filter, and so is not under it.
    pthread_t thread;
    if (count < 2 || sem_init(&is_listening, 0, 0) || pthread_create(&thread, NULL, answer, NULL)) return 125;
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &(struct sock_fprog){COUNT + 3, code});
    sem_post(&is_listening);
    int child, status;
    if (listener < 0 || posix_spawnp(&child, words[1], NULL, NULL, words + 1, environ) || wait(&status) < 0) return 125;
    return WIFEXITED(status) ? WEXITSTATUS(status) : 125;
}
