"""What the evaluator's processes may ask of the kernel.

The base state's filter allows the calls in its tables, and fails the rest with EPERM. Each of its children adds a
filter that takes some away again, or hands them to the supervisor.
"""

import errno
import fcntl
import os
import resource
from _signal import SIGCHLD
from _socket import AF_UNIX, MSG_OOB, SOCK_STREAM

from evalbot.confine.seccomp import ALLOW, ASK_SUPERVISOR, Rule, differs, equals, fail, masked, not_null
from evalbot.protocol.messages import MAX_DESCRIPTORS, MOUNTED

REFUSE = fail(errno.EPERM)
PRETEND = fail(0)  # the call reports success, and does nothing

CLONE_THREAD = 0x10000
NO_AFFINITY = errno.ENOSYS  # after any other error, libc cannot find a thread's stack

_O_TMPFILE = 0o20000000  # without the O_DIRECTORY that os.O_TMPFILE includes
_MORE_THAN_READING = os.O_ACCMODE | os.O_CREAT | os.O_TRUNC | os.O_PATH  # Landlock before version 3 lets O_TRUNC by
_MAP_TYPE, _MAP_SHARED, _MAP_PRIVATE, _MAP_ANONYMOUS, _MAP_HUGETLB = 0xF, 0x1, 0x2, 0x20, 0x40000
_FIONBIO, _FIOCLEX, _FIONCLEX, _TCGETS = 0x5421, 0x5451, 0x5450, 0x5401
_FUTEX_PRIVATE = 128
_FUTEX_WAIT, _FUTEX_WAKE, _FUTEX_WAIT_BITSET = 0, 1, 9
_MADV_DONTNEED, _MADV_FREE = 4, 8
_GLIBC_FORK = 0x01200000 | SIGCHLD  # CLONE_CHILD_SETTID and CLONE_CHILD_CLEARTID
_GLIBC_THREAD = 0x003D0F00  # it shares memory, descriptors, folders and signal handlers
_ALL_BITS = 2**64 - 1

_READING_PATHS = "stat lstat newfstatat statx access faccessat faccessat2 readlink readlinkat"

# Under every policy.
_NARROW: list[Rule] = [
    # Its own descriptors.
    (ALLOW, "read readv pread64 write writev lseek close dup dup2 dup3 fstat getdents64"),
    (ALLOW, "poll ppoll select pselect6 epoll_create1 epoll_ctl epoll_wait epoll_pwait"),
    *[
        (ALLOW, "fcntl", equals(1, command))
        for command in (fcntl.F_GETFD, fcntl.F_SETFD, fcntl.F_GETFL, fcntl.F_SETFL, fcntl.F_DUPFD_CLOEXEC)
    ],
    *[(ALLOW, "ioctl", equals(1, command)) for command in (_FIONBIO, _FIOCLEX, _FIONCLEX)],
    (fail(errno.ENOTTY), "ioctl", equals(1, _TCGETS)),
    # Reading files. Which files is for Landlock and the empty root to say.
    (ALLOW, f"{_READING_PATHS} getcwd"),
    # Private memory. In a shared mapping, a discarded child's writes would outlive it.
    (ALLOW, "mmap", masked(3, _MAP_TYPE | _MAP_HUGETLB, _MAP_PRIVATE)),
    (ALLOW, "brk munmap mremap mprotect"),
    *[(ALLOW, "madvise", equals(2, advice)) for advice in (_MADV_DONTNEED, _MADV_FREE)],
    *[
        (ALLOW, "futex", masked(1, 0xFF, _FUTEX_PRIVATE | operation))
        for operation in (_FUTEX_WAIT, _FUTEX_WAKE, _FUTEX_WAIT_BITSET)
    ],
    # A connected stream pair, for asyncio. A datagram pair could send to the host's sockets.
    (ALLOW, "socketpair", equals(0, AF_UNIX), masked(1, 0xF, SOCK_STREAM)),
    (ALLOW, "sendto", masked(3, MSG_OOB, 0)),
    (ALLOW, "recvfrom recvmsg getsockname getpeername shutdown"),
    # Time, chance, and facts about itself.
    (ALLOW, "clock_gettime clock_getres gettimeofday time nanosleep clock_nanosleep sched_yield getrandom"),
    (ALLOW, "getpid gettid getuid geteuid getgid getegid getrusage times getrlimit uname sysinfo"),
    (ALLOW, "prlimit64", equals(0, 0)),
    (ALLOW, "rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack restart_syscall set_robust_list exit exit_group"),
    # For the base state: its children give these up, or must ask for them.
    (ALLOW, "seccomp setpgid sendmsg fork sched_getaffinity"),
    *[(ALLOW, "clone", masked(0, _ALL_BITS, flags)) for flags in (SIGCHLD, _GLIBC_FORK)],
    (fail(errno.ENOSYS), "clone3"),  # a filter cannot read its flags; this error sends libc back to clone
]

# Under any policy but strict: the rest of what one process does with itself.
_WIDE: list[Rule] = [
    (ALLOW, "pipe pipe2 getppid getgroups getresuid getresgid umask"),
    (ALLOW, "alarm setitimer getitimer pause rt_sigpending rt_sigtimedwait rt_sigsuspend kill tgkill"),
]

_THREADS: list[Rule] = [
    (ALLOW, "clone", masked(0, _ALL_BITS, _GLIBC_THREAD)),
    (ALLOW, "rseq"),
    *[(ALLOW, "futex", masked(1, 0xFF, operation)) for operation in (_FUTEX_WAIT, _FUTEX_WAIT_BITSET)],  # to join one
]

_NO_SCRATCH: list[Rule] = [
    (ALLOW, "open", masked(1, _MORE_THAN_READING, 0)),
    (ALLOW, "openat", masked(2, _MORE_THAN_READING, 0)),
]

_SCRATCH: list[Rule] = [
    *[
        rule
        for name, flags in (("open", 1), ("openat", 2))
        for rule in (
            (ALLOW, name, masked(flags, os.O_PATH | _O_TMPFILE, 0)),
            # A file with no name would leave no trace on its folder, which might then be taken for unused.
            (fail(errno.EOPNOTSUPP), name, masked(flags, os.O_PATH | _O_TMPFILE, _O_TMPFILE)),
        )
    ],
    (ALLOW, "creat mkdir mkdirat rmdir unlink unlinkat rename renameat renameat2 link linkat"),
    (ALLOW, "chmod fchmod fchmodat utimensat truncate ftruncate pwrite64 chdir fchdir statfs fstatfs"),
    (ALLOW, "mmap", masked(3, _MAP_TYPE | _MAP_ANONYMOUS | _MAP_HUGETLB, _MAP_SHARED)),
    (PRETEND, "fsync fdatasync msync"),  # nothing here outlasts a crash
    # A process's own locks never conflict. Real ones on a library would be seen by other guests.
    (PRETEND, "flock"),
    *[(PRETEND, "fcntl", equals(1, command)) for command in (fcntl.F_SETLK, fcntl.F_SETLKW)],
    (ALLOW, "fcntl", equals(1, fcntl.F_GETLK)),
    (fail(errno.EOPNOTSUPP), "getxattr lgetxattr fgetxattr listxattr llistxattr flistxattr"),
]

_MOUNTED: list[Rule] = [
    (ALLOW, "symlink symlinkat"),
    (ALLOW, "chroot capset"),  # to enter its folder, and to give up the capability for that
]


def base(*, wide: bool, threads: bool, scratch: int) -> list[Rule]:
    """Where there are no namespaces, each call here that takes a path must also be in broker.RULES."""
    files = _SCRATCH + _MOUNTED * (scratch == MOUNTED) if scratch else _NO_SCRATCH
    return _NARROW + _WIDE * wide + _THREADS * threads + files


_EVERY_CHILD: list[Rule] = [
    (REFUSE, "seccomp setpgid"),
    # sendmsg could park descriptors, and their buffers, outside any limit. The child greets on this one number, and
    # then lowers its limit so that it can never have it again.
    (REFUSE, "sendmsg", differs(0, MAX_DESCRIPTORS)),
    (REFUSE, "prlimit64", not_null(2), differs(1, resource.RLIMIT_NOFILE)),
    (REFUSE, "rt_sigaction", equals(0, SIGCHLD), not_null(1)),  # while it is ignored, no child is left a zombie
]

WITHOUT_LISTENER: list[Rule] = [
    *_EVERY_CHILD,
    (REFUSE, "clone fork chroot kill tgkill"),
    (fail(NO_AFFINITY), "sched_getaffinity", not_null(0)),
]
SINGLE_USE: list[Rule] = [
    *_EVERY_CHILD,
    (REFUSE, "fork chroot"),
    (REFUSE, "clone", masked(0, CLONE_THREAD, 0)),
    (ASK_SUPERVISOR, "clone", masked(0, CLONE_THREAD, CLONE_THREAD)),
    (ASK_SUPERVISOR, "kill tgkill"),
    (ASK_SUPERVISOR, "sched_getaffinity", not_null(0)),
]
KEEPABLE: list[Rule] = [
    *_EVERY_CHILD,
    (ASK_SUPERVISOR, "clone fork kill tgkill"),
    (ASK_SUPERVISOR, "sched_getaffinity", not_null(0)),
    (ASK_SUPERVISOR, "chroot", masked(0, _ALL_BITS, 0)),  # how a kept state's child asks for its folder
]

# For children where nothing else can hide which of the host's paths exist.
NO_PATHS: list[Rule] = [(fail(errno.ENOENT), f"open openat {_READING_PATHS}")]
