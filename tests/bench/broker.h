// A bare broker. It reads each path, finds where it starts, and makes the commonest changes under the
// caller's umask. It has no policy, undo or floor, and is careless with odd paths. It is a yardstick, and no guard.
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>

enum { LONGEST = 256 };

// The last caller, with its folder in /proc, its descriptors and its status held open.
static int caller, folder = -1, descriptors = -1, status = -1;

static void attend(int thread) {
    if (thread == caller) return;
    char path[32];
    close(folder);
    close(descriptors);
    close(status);
    sprintf(path, "/proc/%d", caller = thread);
    folder = open(path, O_PATH | O_CLOEXEC);
    descriptors = openat(folder, "fd", O_PATH | O_CLOEXEC);
    status = openat(folder, "status", O_RDONLY | O_CLOEXEC);
}

static char *whole_path(int start, uint64_t address, char whole[2 * LONGEST]) {
    char path[LONGEST] = "", link[32] = "cwd";
    process_vm_readv(caller, &(struct iovec){path, LONGEST - 1}, 1, &(struct iovec){(void *)address, LONGEST - 1}, 1, 0);
    if (*path == '/') return strcpy(whole, path);
    if (start != AT_FDCWD) sprintf(link, "%d", start);
    ssize_t length = readlinkat(start == AT_FDCWD ? folder : descriptors, link, whole, LONGEST - 1);
    if (length < 0) length = 0;
    whole[length] = '/';
    strcpy(whole + length + 1, path);
    return whole;
}

static mode_t masked(uint64_t mode) {
    char head[96] = "";
    const char *mask = pread(status, head, sizeof head - 1, 0) > 0 ? strstr(head, "Umask:") : NULL;
    return mode & ~(mask ? strtol(mask + strlen("Umask:"), NULL, 8) : 0);
}

static int hand_over(int listener, uint64_t id, int file, int flags) {
    if (file < 0) return -1;
    int number = ioctl(listener, SECCOMP_IOCTL_NOTIF_ADDFD, &(struct seccomp_notif_addfd){id, 0, file, 0, flags & O_CLOEXEC});
    close(file);
    return number;
}

// Leaves `reply` as it is for a call that is to go on.
static void broker(int listener, const struct seccomp_notif *call, struct seccomp_notif_resp *reply) {
    char one[2 * LONGEST], other[2 * LONGEST];
    const __u64 *words = call->data.args;
    int result;
    attend(call->pid);
    switch (call->data.nr) {
    case SYS_openat:
        whole_path(words[0], words[1], one);
        if (!(words[2] & O_CREAT) || strncmp(one, "/dev/", 5) == 0) return;
        result = hand_over(listener, call->id, open(one, words[2] | O_CLOEXEC, masked(words[3])), words[2]);
        break;
    case SYS_unlinkat: result = unlinkat(AT_FDCWD, whole_path(words[0], words[1], one), words[2]); break;
#ifdef SYS_open
    case SYS_mkdir: result = mkdir(whole_path(AT_FDCWD, words[0], one), masked(words[1])); break;
    case SYS_unlink: result = unlink(whole_path(AT_FDCWD, words[0], one)); break;
    case SYS_link: result = link(whole_path(AT_FDCWD, words[0], one), whole_path(AT_FDCWD, words[1], other)); break;
#endif
    default: return;
    }
    *reply = (struct seccomp_notif_resp){call->id, result < 0 ? 0 : result, result < 0 ? -errno : 0, 0};
}
