//! The classes of system calls.

/// What a system call can do, which decides how it is filtered and who serves it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Class {
    /// Allowed: it acts on the caller, its children, or a descriptor that it holds.
    Own,
    /// Allowed: it only reads what is no secret, such as a file's size or a process's priority.
    Looks,
    /// Allowed: to reach further it needs a capability, a descriptor that is open for writing, or the right to
    /// trace its target, which Landlock keeps within the run.
    Checked,
    /// `ENOSYS`, so that programs fall back. The kernel has dropped it, or it would get round the guard: io_uring
    /// makes calls that no filter sees, and the key ring holds the user's secrets.
    Absent,
    /// `EPERM`, in a user namespace too. It administers the machine, or gives files new paths.
    Refused,
    Exec,
    /// Changes the root folder.
    Root,
    Open,
    /// Gives the status of a file, perhaps by its descriptor.
    Status,
    /// Changes a file or a name.
    Change,
    /// The same, but the gate does not serve it. Programs fall back to an older call.
    UnservedChange,
    /// Sets disk space aside for a file that is open.
    Allocate,
    /// Makes a socket.
    Socket,
    Connect,
    Listen,
    Send,
    /// Sets an option of a socket.
    SocketOption,
    Signal,
    /// Installs a signal handler.
    Handler,
    /// Sets a resource limit.
    Limit,
    /// Sets the priority, policy or CPUs of a process.
    Schedule,
    /// Attaches to another process, or reaches into it.
    Trace,
    /// Uses System V shared memory, semaphores or message queues.
    SystemV,
    /// Names a POSIX message queue.
    Queue,
    Fcntl,
    Ioctl,
    Prctl,
    Seccomp,
}
