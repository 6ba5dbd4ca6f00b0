"""What the evaluator's processes may ask of the kernel. What is not in the first table fails with EPERM."""

import errno
import fcntl
import os
from _signal import SIGCHLD
from _socket import AF_UNIX, MSG_OOB, SOCK_STREAM

from evalbot.confine.seccomp import ALLOW, ASK_SUPERVISOR, Rule, equals, fail, masked, not_null

REFUSE = fail(errno.EPERM)

_MORE_THAN_READING = os.O_ACCMODE | os.O_CREAT | os.O_TRUNC | os.O_PATH  # Landlock before version 3 lets O_TRUNC by
_MAP_TYPE, _MAP_PRIVATE, _MAP_HUGETLB = 0xF, 0x2, 0x40000
_FIONBIO, _FIOCLEX, _FIONCLEX = 0x5421, 0x5451, 0x5450
_FUTEX_PRIVATE = 128
_FUTEX_WAIT, _FUTEX_WAKE, _FUTEX_WAIT_BITSET = 0, 1, 9
_MADV_DONTNEED, _MADV_FREE = 4, 8
_GLIBC_FORK = 0x01200000 | SIGCHLD  # CLONE_CHILD_SETTID and CLONE_CHILD_CLEARTID

BASE: list[Rule] = [
    # Its own descriptors.
    (ALLOW, "read readv pread64 write writev lseek close dup dup2 dup3 fstat getdents64"),
    (ALLOW, "poll ppoll select pselect6 epoll_create1 epoll_ctl epoll_wait epoll_pwait"),
    *[
        (ALLOW, "fcntl", equals(1, command))
        for command in (fcntl.F_GETFD, fcntl.F_SETFD, fcntl.F_GETFL, fcntl.F_SETFL, fcntl.F_DUPFD_CLOEXEC)
    ],
    *[(ALLOW, "ioctl", equals(1, command)) for command in (_FIONBIO, _FIOCLEX, _FIONCLEX)],
    # Reading files. Which files is for Landlock and the empty root to say.
    (ALLOW, "open", masked(1, _MORE_THAN_READING, 0)),
    (ALLOW, "openat", masked(2, _MORE_THAN_READING, 0)),
    (ALLOW, "stat lstat newfstatat statx access faccessat faccessat2 readlink readlinkat getcwd"),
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
    (ALLOW, "sched_getaffinity prlimit64", equals(0, 0)),
    (ALLOW, "rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack restart_syscall set_robust_list exit exit_group"),
    # For the base state alone: every child gives these up before it reads any code.
    (ALLOW, "seccomp setpgid sendmsg fork"),
    *[(ALLOW, "clone", masked(0, 2**64 - 1, flags)) for flags in (SIGCHLD, _GLIBC_FORK)],
    (fail(errno.ENOSYS), "clone3"),  # a filter cannot read its flags; this error sends libc back to clone
]

EVERY_CHILD: list[Rule] = [
    (REFUSE, "seccomp setpgid sendmsg"),  # sendmsg could park descriptors, and their buffers, outside any limit
    (REFUSE, "prlimit64", not_null(2)),
    (REFUSE, "rt_sigaction", equals(0, SIGCHLD), not_null(1)),  # while it is ignored, no child is left a zombie
]
SINGLE_USE: list[Rule] = [*EVERY_CHILD, (REFUSE, "clone fork")]
GATED_FORK: list[Rule] = [(ASK_SUPERVISOR, "clone fork")]
