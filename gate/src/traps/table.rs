//! Every system call of x86-64 and aarch64 up to Linux 7.0, each with its class. Any other number gives `ENOSYS`.
//!
//! To add a call, read what it can do to files, processes and the kernel's shared objects, and give it a row.

use libc::c_long;

use super::class::Class::{self, *};

pub struct Syscall {
    #[cfg_attr(
        not(test),
        expect(
            dead_code,
            reason = "for the reader, and for the test against the kernel's headers"
        )
    )]
    name: &'static str,
    x86_64: c_long,
    aarch64: Option<c_long>,
    pub class: Class,
}

impl Syscall {
    /// Its number on this machine.
    pub const fn number(&self) -> Option<c_long> {
        if cfg!(target_arch = "x86_64") {
            Some(self.x86_64)
        } else {
            self.aarch64
        }
    }
}

const fn both(name: &'static str, x86_64: c_long, aarch64: c_long, class: Class) -> Syscall {
    Syscall {
        name,
        x86_64,
        aarch64: Some(aarch64),
        class,
    }
}

const fn x86_only(name: &'static str, x86_64: c_long, class: Class) -> Syscall {
    Syscall {
        name,
        x86_64,
        aarch64: None,
        class,
    }
}

pub const SYSCALLS: &[Syscall] = &[
    both("read", 0, 63, Own),
    both("write", 1, 64, Own),
    x86_only("open", 2, Open),
    both("close", 3, 57, Own),
    x86_only("stat", 4, Looks),
    both("fstat", 5, 80, Status),
    x86_only("lstat", 6, Looks),
    x86_only("poll", 7, Own),
    both("lseek", 8, 62, Own),
    both("mmap", 9, 222, Own),
    both("mprotect", 10, 226, Own),
    both("munmap", 11, 215, Own),
    both("brk", 12, 214, Own),
    both("rt_sigaction", 13, 134, Handler),
    both("rt_sigprocmask", 14, 135, Own),
    both("rt_sigreturn", 15, 139, Own),
    both("ioctl", 16, 29, Ioctl),
    both("pread64", 17, 67, Own),
    both("pwrite64", 18, 68, Own),
    both("readv", 19, 65, Own),
    both("writev", 20, 66, Own),
    x86_only("access", 21, Looks),
    x86_only("pipe", 22, Own),
    x86_only("select", 23, Own),
    both("sched_yield", 24, 124, Own),
    both("mremap", 25, 216, Own),
    both("msync", 26, 227, Own),
    both("mincore", 27, 232, Own),
    both("madvise", 28, 233, Own),
    both("shmget", 29, 194, SystemV),
    both("shmat", 30, 196, SystemV),
    both("shmctl", 31, 195, SystemV),
    both("dup", 32, 23, Own),
    x86_only("dup2", 33, Own),
    x86_only("pause", 34, Own),
    both("nanosleep", 35, 101, Own),
    both("getitimer", 36, 102, Own),
    x86_only("alarm", 37, Own),
    both("setitimer", 38, 103, Own),
    both("getpid", 39, 172, Own),
    both("sendfile", 40, 71, Own),
    both("socket", 41, 198, Socket),
    both("connect", 42, 203, Connect),
    both("accept", 43, 202, Own),
    both("sendto", 44, 206, Send),
    both("recvfrom", 45, 207, Own),
    both("sendmsg", 46, 211, Send),
    both("recvmsg", 47, 212, Own),
    both("shutdown", 48, 210, Own),
    both("bind", 49, 200, Change),
    both("listen", 50, 201, Listen),
    both("getsockname", 51, 204, Own),
    both("getpeername", 52, 205, Own),
    both("socketpair", 53, 199, Socket),
    both("setsockopt", 54, 208, SocketOption),
    both("getsockopt", 55, 209, Own),
    both("clone", 56, 220, Own),
    x86_only("fork", 57, Own),
    x86_only("vfork", 58, Own),
    both("execve", 59, 221, Exec),
    both("exit", 60, 93, Own),
    both("wait4", 61, 260, Own),
    both("kill", 62, 129, Signal),
    both("uname", 63, 160, Looks),
    both("semget", 64, 190, SystemV),
    both("semop", 65, 193, SystemV),
    both("semctl", 66, 191, SystemV),
    both("shmdt", 67, 197, Own),
    both("msgget", 68, 186, SystemV),
    both("msgsnd", 69, 189, SystemV),
    both("msgrcv", 70, 188, SystemV),
    both("msgctl", 71, 187, SystemV),
    both("fcntl", 72, 25, Fcntl),
    both("flock", 73, 32, Own),
    both("fsync", 74, 82, Own),
    both("fdatasync", 75, 83, Own),
    both("truncate", 76, 45, Change),
    both("ftruncate", 77, 46, Checked),
    x86_only("getdents", 78, Own),
    both("getcwd", 79, 17, Looks),
    both("chdir", 80, 49, Own),
    both("fchdir", 81, 50, Own),
    x86_only("rename", 82, Change),
    x86_only("mkdir", 83, Change),
    x86_only("rmdir", 84, Change),
    x86_only("creat", 85, Change),
    x86_only("link", 86, Change),
    x86_only("unlink", 87, Change),
    x86_only("symlink", 88, Change),
    x86_only("readlink", 89, Looks),
    x86_only("chmod", 90, Change),
    both("fchmod", 91, 52, Change),
    x86_only("chown", 92, Change),
    both("fchown", 93, 55, Change),
    x86_only("lchown", 94, Change),
    both("umask", 95, 166, Own),
    both("gettimeofday", 96, 169, Own),
    both("getrlimit", 97, 163, Own),
    both("getrusage", 98, 165, Own),
    both("sysinfo", 99, 179, Looks),
    both("times", 100, 153, Own),
    both("ptrace", 101, 117, Trace),
    both("getuid", 102, 174, Own),
    both("syslog", 103, 116, Checked),
    both("getgid", 104, 176, Own),
    both("setuid", 105, 146, Own),
    both("setgid", 106, 144, Own),
    both("geteuid", 107, 175, Own),
    both("getegid", 108, 177, Own),
    both("setpgid", 109, 154, Checked),
    both("getppid", 110, 173, Own),
    x86_only("getpgrp", 111, Own),
    both("setsid", 112, 157, Own),
    both("setreuid", 113, 145, Own),
    both("setregid", 114, 143, Own),
    both("getgroups", 115, 158, Own),
    both("setgroups", 116, 159, Own),
    both("setresuid", 117, 147, Own),
    both("getresuid", 118, 148, Own),
    both("setresgid", 119, 149, Own),
    both("getresgid", 120, 150, Own),
    both("getpgid", 121, 155, Looks),
    both("setfsuid", 122, 151, Own),
    both("setfsgid", 123, 152, Own),
    both("getsid", 124, 156, Looks),
    both("capget", 125, 90, Looks),
    both("capset", 126, 91, Own),
    both("rt_sigpending", 127, 136, Own),
    both("rt_sigtimedwait", 128, 137, Own),
    both("rt_sigqueueinfo", 129, 138, Signal),
    both("rt_sigsuspend", 130, 133, Own),
    both("sigaltstack", 131, 132, Own),
    x86_only("utime", 132, Change),
    x86_only("mknod", 133, Change),
    x86_only("uselib", 134, Absent),
    both("personality", 135, 92, Own),
    x86_only("ustat", 136, Looks),
    both("statfs", 137, 43, Looks),
    both("fstatfs", 138, 44, Looks),
    x86_only("sysfs", 139, Looks),
    both("getpriority", 140, 141, Looks),
    both("setpriority", 141, 140, Schedule),
    both("sched_setparam", 142, 118, Schedule),
    both("sched_getparam", 143, 121, Looks),
    both("sched_setscheduler", 144, 119, Schedule),
    both("sched_getscheduler", 145, 120, Looks),
    both("sched_get_priority_max", 146, 125, Own),
    both("sched_get_priority_min", 147, 126, Own),
    both("sched_rr_get_interval", 148, 127, Looks),
    both("mlock", 149, 228, Own),
    both("munlock", 150, 229, Own),
    both("mlockall", 151, 230, Own),
    both("munlockall", 152, 231, Own),
    both("vhangup", 153, 58, Refused),
    x86_only("modify_ldt", 154, Own),
    both("pivot_root", 155, 41, Refused),
    x86_only("_sysctl", 156, Absent),
    both("prctl", 157, 167, Prctl),
    x86_only("arch_prctl", 158, Own),
    both("adjtimex", 159, 171, Checked),
    both("setrlimit", 160, 164, Limit),
    both("chroot", 161, 51, Root),
    both("sync", 162, 81, Own),
    both("acct", 163, 89, Refused),
    both("settimeofday", 164, 170, Refused),
    both("mount", 165, 40, Refused),
    both("umount2", 166, 39, Refused),
    both("swapon", 167, 224, Refused),
    both("swapoff", 168, 225, Refused),
    both("reboot", 169, 142, Refused),
    both("sethostname", 170, 161, Checked),
    both("setdomainname", 171, 162, Checked),
    x86_only("iopl", 172, Refused),
    x86_only("ioperm", 173, Refused),
    x86_only("create_module", 174, Absent),
    both("init_module", 175, 105, Refused),
    both("delete_module", 176, 106, Refused),
    x86_only("get_kernel_syms", 177, Absent),
    x86_only("query_module", 178, Absent),
    both("quotactl", 179, 60, Checked),
    both("nfsservctl", 180, 42, Absent),
    x86_only("getpmsg", 181, Absent),
    x86_only("putpmsg", 182, Absent),
    x86_only("afs_syscall", 183, Absent),
    x86_only("tuxcall", 184, Absent),
    x86_only("security", 185, Absent),
    both("gettid", 186, 178, Own),
    both("readahead", 187, 213, Own),
    both("setxattr", 188, 5, Change),
    both("lsetxattr", 189, 6, Change),
    both("fsetxattr", 190, 7, Change),
    both("getxattr", 191, 8, Looks),
    both("lgetxattr", 192, 9, Looks),
    both("fgetxattr", 193, 10, Looks),
    both("listxattr", 194, 11, Looks),
    both("llistxattr", 195, 12, Looks),
    both("flistxattr", 196, 13, Looks),
    both("removexattr", 197, 14, Change),
    both("lremovexattr", 198, 15, Change),
    both("fremovexattr", 199, 16, Change),
    both("tkill", 200, 130, Signal),
    x86_only("time", 201, Own),
    both("futex", 202, 98, Own),
    both("sched_setaffinity", 203, 122, Schedule),
    both("sched_getaffinity", 204, 123, Looks),
    x86_only("set_thread_area", 205, Own),
    both("io_setup", 206, 0, Own),
    both("io_destroy", 207, 1, Own),
    both("io_getevents", 208, 4, Own),
    both("io_submit", 209, 2, Own),
    both("io_cancel", 210, 3, Own),
    x86_only("get_thread_area", 211, Own),
    both("lookup_dcookie", 212, 18, Absent),
    x86_only("epoll_create", 213, Own),
    x86_only("epoll_ctl_old", 214, Absent),
    x86_only("epoll_wait_old", 215, Absent),
    both("remap_file_pages", 216, 234, Own),
    both("getdents64", 217, 61, Own),
    both("set_tid_address", 218, 96, Own),
    both("restart_syscall", 219, 128, Own),
    both("semtimedop", 220, 192, SystemV),
    both("fadvise64", 221, 223, Own),
    both("timer_create", 222, 107, Own),
    both("timer_settime", 223, 110, Own),
    both("timer_gettime", 224, 108, Own),
    both("timer_getoverrun", 225, 109, Own),
    both("timer_delete", 226, 111, Own),
    both("clock_settime", 227, 112, Refused),
    both("clock_gettime", 228, 113, Own),
    both("clock_getres", 229, 114, Own),
    both("clock_nanosleep", 230, 115, Own),
    both("exit_group", 231, 94, Own),
    x86_only("epoll_wait", 232, Own),
    both("epoll_ctl", 233, 21, Own),
    both("tgkill", 234, 131, Signal),
    x86_only("utimes", 235, Change),
    x86_only("vserver", 236, Absent),
    both("mbind", 237, 235, Own),
    both("set_mempolicy", 238, 237, Own),
    both("get_mempolicy", 239, 236, Own),
    both("mq_open", 240, 180, Queue),
    both("mq_unlink", 241, 181, Queue),
    both("mq_timedsend", 242, 182, Own),
    both("mq_timedreceive", 243, 183, Own),
    both("mq_notify", 244, 184, Own),
    both("mq_getsetattr", 245, 185, Own),
    both("kexec_load", 246, 104, Refused),
    both("waitid", 247, 95, Own),
    both("add_key", 248, 217, Absent),
    both("request_key", 249, 218, Absent),
    both("keyctl", 250, 219, Absent),
    both("ioprio_set", 251, 30, Schedule),
    both("ioprio_get", 252, 31, Looks),
    x86_only("inotify_init", 253, Own),
    both("inotify_add_watch", 254, 27, Looks),
    both("inotify_rm_watch", 255, 28, Own),
    both("migrate_pages", 256, 238, Checked),
    both("openat", 257, 56, Open),
    both("mkdirat", 258, 34, Change),
    both("mknodat", 259, 33, Change),
    both("fchownat", 260, 54, Change),
    x86_only("futimesat", 261, Change),
    both("newfstatat", 262, 79, Status),
    both("unlinkat", 263, 35, Change),
    both("renameat", 264, 38, Change),
    both("linkat", 265, 37, Change),
    both("symlinkat", 266, 36, Change),
    both("readlinkat", 267, 78, Looks),
    both("fchmodat", 268, 53, Change),
    both("faccessat", 269, 48, Looks),
    both("pselect6", 270, 72, Own),
    both("ppoll", 271, 73, Own),
    both("unshare", 272, 97, Own),
    both("set_robust_list", 273, 99, Own),
    both("get_robust_list", 274, 100, Checked),
    both("splice", 275, 76, Own),
    both("tee", 276, 77, Own),
    both("sync_file_range", 277, 84, Own),
    both("vmsplice", 278, 75, Own),
    both("move_pages", 279, 239, Checked),
    both("utimensat", 280, 88, Change),
    both("epoll_pwait", 281, 22, Own),
    x86_only("signalfd", 282, Own),
    both("timerfd_create", 283, 85, Own),
    x86_only("eventfd", 284, Own),
    both("fallocate", 285, 47, Allocate),
    both("timerfd_settime", 286, 86, Own),
    both("timerfd_gettime", 287, 87, Own),
    both("accept4", 288, 242, Own),
    both("signalfd4", 289, 74, Own),
    both("eventfd2", 290, 19, Own),
    both("epoll_create1", 291, 20, Own),
    both("dup3", 292, 24, Own),
    both("pipe2", 293, 59, Own),
    both("inotify_init1", 294, 26, Own),
    both("preadv", 295, 69, Own),
    both("pwritev", 296, 70, Own),
    both("rt_tgsigqueueinfo", 297, 240, Signal),
    both("perf_event_open", 298, 241, Checked),
    both("recvmmsg", 299, 243, Own),
    both("fanotify_init", 300, 262, Checked),
    both("fanotify_mark", 301, 263, Checked),
    both("prlimit64", 302, 261, Limit),
    both("name_to_handle_at", 303, 264, Looks),
    both("open_by_handle_at", 304, 265, Refused),
    both("clock_adjtime", 305, 266, Checked),
    both("syncfs", 306, 267, Own),
    both("sendmmsg", 307, 269, Send),
    both("setns", 308, 268, Refused),
    both("getcpu", 309, 168, Own),
    both("process_vm_readv", 310, 270, Trace),
    both("process_vm_writev", 311, 271, Trace),
    both("kcmp", 312, 272, Checked),
    both("finit_module", 313, 273, Refused),
    both("sched_setattr", 314, 274, Schedule),
    both("sched_getattr", 315, 275, Looks),
    both("renameat2", 316, 276, Change),
    both("seccomp", 317, 277, Seccomp),
    both("getrandom", 318, 278, Own),
    both("memfd_create", 319, 279, Own),
    both("kexec_file_load", 320, 294, Refused),
    both("bpf", 321, 280, Refused),
    both("execveat", 322, 281, Exec),
    both("userfaultfd", 323, 282, Checked),
    both("membarrier", 324, 283, Own),
    both("mlock2", 325, 284, Own),
    both("copy_file_range", 326, 285, Own),
    both("preadv2", 327, 286, Own),
    both("pwritev2", 328, 287, Own),
    both("pkey_mprotect", 329, 288, Own),
    both("pkey_alloc", 330, 289, Own),
    both("pkey_free", 331, 290, Own),
    both("statx", 332, 291, Status),
    both("io_pgetevents", 333, 292, Own),
    both("rseq", 334, 293, Own),
    x86_only("uretprobe", 335, Own),
    x86_only("uprobe", 336, Own),
    both("pidfd_send_signal", 424, 424, Signal),
    both("io_uring_setup", 425, 425, Absent),
    both("io_uring_enter", 426, 426, Absent),
    both("io_uring_register", 427, 427, Absent),
    both("open_tree", 428, 428, Refused),
    both("move_mount", 429, 429, Refused),
    both("fsopen", 430, 430, Refused),
    both("fsconfig", 431, 431, Refused),
    both("fsmount", 432, 432, Refused),
    both("fspick", 433, 433, Refused),
    both("pidfd_open", 434, 434, Checked),
    both("clone3", 435, 435, Own),
    both("close_range", 436, 436, Own),
    both("openat2", 437, 437, Open),
    both("pidfd_getfd", 438, 438, Trace),
    both("faccessat2", 439, 439, Looks),
    both("process_madvise", 440, 440, Checked),
    both("epoll_pwait2", 441, 441, Own),
    both("mount_setattr", 442, 442, Refused),
    both("quotactl_fd", 443, 443, Checked),
    both("landlock_create_ruleset", 444, 444, Own),
    both("landlock_add_rule", 445, 445, Own),
    both("landlock_restrict_self", 446, 446, Own),
    both("memfd_secret", 447, 447, Own),
    both("process_mrelease", 448, 448, Refused),
    both("futex_waitv", 449, 449, Own),
    both("set_mempolicy_home_node", 450, 450, Own),
    both("cachestat", 451, 451, Looks),
    both("fchmodat2", 452, 452, Change),
    both("map_shadow_stack", 453, 453, Own),
    both("futex_wake", 454, 454, Own),
    both("futex_wait", 455, 455, Own),
    both("futex_requeue", 456, 456, Own),
    both("statmount", 457, 457, Looks),
    both("listmount", 458, 458, Looks),
    both("lsm_get_self_attr", 459, 459, Own),
    both("lsm_set_self_attr", 460, 460, Own),
    both("lsm_list_modules", 461, 461, Looks),
    both("mseal", 462, 462, Own),
    both("setxattrat", 463, 463, UnservedChange),
    both("getxattrat", 464, 464, Looks),
    both("listxattrat", 465, 465, Looks),
    both("removexattrat", 466, 466, UnservedChange),
    both("open_tree_attr", 467, 467, Refused),
    both("file_getattr", 468, 468, Looks),
    both("file_setattr", 469, 469, UnservedChange),
    both("listns", 470, 470, Absent),
    both("rseq_slice_yield", 471, 471, Own),
];

#[cfg(test)]
mod tests {
    use std::ops::RangeInclusive;

    use super::*;

    const LAST: c_long = 471;

    fn assert_each_has_one_row(numbers: Vec<c_long>, never_assigned: &[RangeInclusive<c_long>]) {
        for number in 0..=LAST {
            let rows = numbers.iter().filter(|listed| **listed == number).count();
            let is_assigned = !never_assigned.iter().any(|gap| gap.contains(&number));
            assert_eq!(
                rows,
                usize::from(is_assigned),
                "rows for the number {number}"
            );
        }
        assert_eq!(numbers.into_iter().max(), Some(LAST));
    }

    #[test]
    fn every_number_has_one_class_on_each_architecture() {
        assert_each_has_one_row(
            SYSCALLS.iter().map(|call| call.x86_64).collect(),
            &[337..=423],
        );
        assert_each_has_one_row(
            SYSCALLS.iter().filter_map(|call| call.aarch64).collect(),
            &[244..=259, 295..=423],
        );
    }

    /// The header's `__NR_name number` pairs, as the C preprocessor sees them.
    fn numbers_in(header: &str, options: &[&str]) -> Vec<(String, c_long)> {
        let output = std::process::Command::new("cc")
            .args(["-dM", "-E", "-xc", "/dev/null", "-include", header])
            .args(options)
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "THIS TEST NEEDS cc AND THE KERNEL'S HEADERS: {output:?}"
        );
        let text = String::from_utf8(output.stdout).unwrap();
        let pairs = text
            .lines()
            .filter_map(|line| line.strip_prefix("#define __NR_")?.split_once(' '));
        pairs
            .filter_map(|(name, number)| Some((name.to_owned(), number.parse().ok()?)))
            .collect()
    }

    /// It fails on a machine whose headers are newer than the table, and names the call to review.
    #[test]
    fn every_call_in_this_machines_headers_has_its_row() {
        let row = |name: &str| {
            SYSCALLS
                .iter()
                .find(|call| call.name == name)
                .unwrap_or_else(|| panic!("{name} has no class"))
        };
        let is_call =
            |(name, _): &(String, c_long)| name != "syscalls" && name != "arch_specific_syscall";
        let native = numbers_in("asm/unistd.h", &[]);
        assert!(native.len() > 250);
        for (name, number) in native.into_iter().filter(is_call) {
            assert_eq!(row(&name).number(), Some(number), "{name}");
        }
        // aarch64 uses the generic table, which every architecture's headers include.
        let wanted = [
            "-D__ARCH_WANT_RENAMEAT",
            "-D__ARCH_WANT_SET_GET_RLIMIT",
            "-D__ARCH_WANT_SYS_CLONE3",
        ];
        for (name, number) in numbers_in("asm-generic/unistd.h", &wanted)
            .into_iter()
            .filter(is_call)
        {
            assert_eq!(row(&name).aarch64, Some(number), "{name}");
        }
    }
}
