"""What a program under `evalbot jail` may ask of the kernel: what compilers, shells and language runtimes need.

Left out are namespaces and mounts, keyrings, BPF, perf, io_uring, userfaultfd, fanotify, file handles, modules, other
processes' memory, and memfd, whose pages no measurement could find. They fail with ENOSYS, as on a kernel without
them, which programs know how to work around.
"""

import errno
import termios
from _signal import SIGXFSZ
from _socket import AF_INET, AF_INET6, AF_UNIX, IPPROTO_TCP, IPPROTO_UDP, SOCK_SEQPACKET, SOCK_STREAM

from evalbot.confine import namespaces
from evalbot.confine.seccomp import ALLOW, ASK_SUPERVISOR, Filter, Rule, differs, equals, fail, masked, not_null

_NEW_NAMESPACES = (
    namespaces.MOUNT
    | namespaces.CGROUP
    | namespaces.HOST_NAME
    | namespaces.IPC
    | namespaces.USER
    | namespaces.PID
    | namespaces.NETWORK
)
_AF_NETLINK, _NETLINK_ROUTE = 16, 0
_MAP_HUGETLB, _SHM_HUGETLB = 0x40000, 0o4000
_RESERVE_SPACE_REQUESTS = 0x40305828, 0x4030582A, 0x40305839  # FS_IOC_RESVSP, RESVSP64 and ZERO_RANGE
_PUNCH_HOLE = 3
_LEAK_CHECK_REQUESTS = 7, 12, 16, 17, 0x4204  # PTRACE_CONT, GETREGS, ATTACH, DETACH and GETREGSET

_FILES = """
    access chdir chmod chown close close_range copy_file_range creat dup dup2 dup3 faccessat faccessat2 fadvise64
    fallocate fchdir fchmod fchmodat fchown fchownat fcntl fdatasync fgetxattr flistxattr flock fremovexattr fsetxattr
    fstat fstatfs fsync ftruncate futimesat getcwd getdents getdents64 getxattr inotify_add_watch inotify_init
    inotify_init1 inotify_rm_watch ioctl lchown lgetxattr link linkat listxattr llistxattr lremovexattr lseek lsetxattr
    lstat mkdir mkdirat mknod mknodat newfstatat open openat openat2 pipe pipe2 pread64 preadv preadv2 pwrite64 pwritev
    pwritev2 read readahead readlink readlinkat readv removexattr rename renameat renameat2 rmdir sendfile setxattr
    splice stat statfs statx symlink symlinkat sync sync_file_range syncfs tee truncate umask unlink unlinkat utime
    utimensat utimes write writev
"""
_MEMORY = """
    brk get_mempolicy madvise membarrier mincore mlock mlock2 mlockall mprotect mremap msync munlock munlockall munmap
    pkey_alloc pkey_free pkey_mprotect
"""
_PROCESSES = """
    arch_prctl capget capset execve execveat exit exit_group fork futex get_robust_list getcpu getegid geteuid getgid
    getgroups getpgid getpgrp getpid getppid getpriority getrandom getresgid getresuid getrlimit getrusage getsid
    gettid getuid landlock_add_rule landlock_create_ruleset landlock_restrict_self personality pidfd_open prctl
    prlimit64 riscv_flush_icache rseq sched_get_priority_max sched_get_priority_min sched_getaffinity sched_getattr
    sched_getparam sched_getscheduler sched_rr_get_interval sched_setaffinity sched_setparam sched_setscheduler
    sched_yield seccomp set_robust_list set_tid_address setfsgid setfsuid setgid setgroups setpgid setpriority setregid
    setresgid setresuid setreuid setrlimit setsid setuid sysinfo uname vfork wait4 waitid
"""
_SIGNALS_AND_TIME = """
    alarm clock_getres clock_gettime clock_nanosleep epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2
    epoll_wait eventfd eventfd2 getitimer gettimeofday kill nanosleep pause pidfd_send_signal poll ppoll pselect6
    restart_syscall rt_sigaction rt_sigpending rt_sigprocmask rt_sigqueueinfo rt_sigreturn rt_sigsuspend
    rt_sigtimedwait rt_tgsigqueueinfo select setitimer sigaltstack signalfd signalfd4 tgkill time timer_create
    timer_delete timer_getoverrun timer_gettime timer_settime timerfd_create timerfd_gettime timerfd_settime times tkill
"""
_MESSAGES = """
    accept accept4 bind connect getpeername getsockname getsockopt listen recvfrom recvmmsg recvmsg sendmmsg sendmsg
    sendto setsockopt shutdown mq_getsetattr mq_notify mq_open mq_timedreceive mq_timedsend mq_unlink msgctl msgget
    msgrcv msgsnd semctl semget semop semtimedop shmat shmctl shmdt
"""

_ALLOWED: list[Rule] = [
    (ALLOW, _FILES + _MEMORY + _PROCESSES + _SIGNALS_AND_TIME + _MESSAGES),
    (ALLOW, "clone", masked(0, _NEW_NAMESPACES, 0)),  # not clone3, whose flags a filter cannot read
    (ALLOW, "mmap", masked(3, _MAP_HUGETLB, 0)),  # huge pages do not count as resident
    (ALLOW, "shmget", masked(2, _SHM_HUGETLB, 0)),
    # With these, -fsanitize=address reads its own threads' registers to look for leaks. None of them writes.
    *[(ALLOW, "ptrace", masked(0, 2**64 - 1, request)) for request in _LEAK_CHECK_REQUESTS],
    *[
        (ALLOW, "socket", equals(0, family), equals(2, protocol))
        for family in (AF_INET, AF_INET6)
        for protocol in (0, IPPROTO_TCP, IPPROTO_UDP)
    ],
    (ALLOW, "socket", equals(0, _AF_NETLINK), equals(2, _NETLINK_ROUTE)),  # libc lists the interfaces with it
]
_LOCAL_SOCKETS: list[Rule] = [(ALLOW, "socket socketpair", equals(0, AF_UNIX))]
# A datagram can name its destination in memory, where no filter can check it.
_CONNECTED_SOCKETS: list[Rule] = [
    (ALLOW, "socket socketpair", equals(0, AF_UNIX), masked(1, 0xF, kind)) for kind in (SOCK_STREAM, SOCK_SEQPACKET)
]
# Typing into a terminal, and leaving it unusable.
_TERMINAL_ABUSE: list[Rule] = [
    (fail(errno.EPERM), "ioctl", equals(1, request))
    for request in (termios.TIOCSTI, termios.TIOCLINUX, termios.TIOCSETD, termios.TIOCEXCL, termios.TCXONC)
]
# Reserving space would fill a disk faster than it can be measured. posix_fallocate then writes the blocks instead.
_RESERVING_SPACE: list[Rule] = [
    (fail(errno.EOPNOTSUPP), "fallocate", differs(1, _PUNCH_HOLE)),
    *[(fail(errno.EOPNOTSUPP), "ioctl", equals(1, request)) for request in _RESERVE_SPACE_REQUESTS],
]
# SIGXFSZ is how the jail learns that the file size limit was met. So a program can neither ignore it, as Python, Java
# and Node ask to, nor send it.
_FILE_SIZE_SIGNAL: list[Rule] = [
    (fail(0), "rt_sigaction", equals(0, SIGXFSZ), not_null(1)),
    (fail(errno.EPERM), "kill tkill rt_sigqueueinfo pidfd_send_signal", equals(1, SIGXFSZ)),
    (fail(errno.EPERM), "tgkill rt_tgsigqueueinfo", equals(2, SIGXFSZ)),
]


def filters(*, datagrams: bool) -> list[Filter]:
    """Something else must keep local sockets from the host's: Landlock, or without `datagrams` the connect_filter."""
    allowed = _ALLOWED + (_LOCAL_SOCKETS if datagrams else _CONNECTED_SOCKETS)
    return [Filter(ALLOW, _TERMINAL_ABUSE + _RESERVING_SPACE + _FILE_SIZE_SIGNAL), Filter(fail(errno.ENOSYS), allowed)]


def connect_filter() -> Filter:
    return Filter(ALLOW, [(ASK_SUPERVISOR, "connect")])


def pairs_only_filter() -> Filter:
    return Filter(ALLOW, [(fail(errno.ENOSYS), "socket", equals(0, AF_UNIX))])
