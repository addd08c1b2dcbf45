"""seccomp: which system calls exist, and which of those are refused or sent to the broker.

Two filters are stacked, and the kernel obeys the stricter. The first is an allowlist: any other call,
such as io_uring, keyrings, bpf, System V IPC, inotify, memfd and whatever a later kernel adds, answers
ENOSYS, from which programs know how to fall back. Both kill a process that uses another architecture.
"""

import ctypes
import errno
import fcntl
import os
import socket
import stat
import termios
from collections.abc import Iterable, Iterator
from functools import cache

import pyseccomp as lib
from pyseccomp import EQ, MASKED_EQ, NE, Arg

from skillward_policies.protections import Machine
from skillward_sandbox.kernel import PR_SET_CHILD_SUBREAPER, syscall

_FILES = """access chdir close close_range copy_file_range creat dup dup2 dup3 faccessat faccessat2
    fadvise64 fallocate fchdir fcntl fdatasync fgetxattr flistxattr flock fstat fstatfs fsync ftruncate
    getcwd getdents getdents64 getxattr lgetxattr link linkat listxattr llistxattr lseek lstat mkdir mkdirat
    mknod mknodat newfstatat open openat pipe pipe2 pread64 preadv preadv2 pwrite64 pwritev pwritev2 read
    readahead readlink readlinkat readv rename renameat renameat2 rmdir stat statfs statx symlink symlinkat
    sendfile sync_file_range truncate umask unlink unlinkat write writev"""
_MEMORY = """brk get_mempolicy madvise mbind membarrier mincore mlock mlock2 mlockall mmap mprotect mremap
    msync munlock munlockall munmap pkey_alloc pkey_free pkey_mprotect"""
_PROCESSES = """arch_prctl capget capset clone execve execveat exit exit_group fork get_robust_list getcpu
    getegid geteuid getgid getgroups getpgid getpgrp getpid getppid getpriority getrandom getresgid
    getresuid getrlimit getrusage getsid gettid getuid landlock_add_rule landlock_create_ruleset
    landlock_restrict_self pidfd_open prctl prlimit64 rseq sched_get_priority_max sched_get_priority_min
    sched_getaffinity sched_getattr sched_getparam sched_getscheduler sched_rr_get_interval
    sched_setaffinity sched_setparam sched_setscheduler sched_yield seccomp set_robust_list set_tid_address
    setgid setgroups setpgid setpriority setregid setresgid setresuid setreuid setrlimit setsid setuid
    sysinfo times uname vfork wait4 waitid"""
_WAITING = """alarm clock_getres clock_gettime clock_nanosleep epoll_create epoll_create1 epoll_ctl
    epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2 futex futex_waitv getitimer gettimeofday nanosleep
    pause poll ppoll pselect6 restart_syscall rt_sigaction rt_sigpending rt_sigprocmask rt_sigreturn
    rt_sigsuspend rt_sigtimedwait select setitimer sigaltstack signalfd signalfd4 time timer_create
    timer_delete timer_getoverrun timer_gettime timer_settime timerfd_create timerfd_gettime
    timerfd_settime"""
_SOCKETS = """accept accept4 bind connect getpeername getsockname getsockopt listen recvfrom recvmmsg
    recvmsg sendmmsg sendmsg sendto setsockopt shutdown socket socketpair"""
METADATA = """chmod fchmod fchmodat chown fchown fchownat lchown utimensat setxattr lsetxattr fsetxattr
    removexattr lremovexattr fremovexattr"""
SIGNALS = "kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo"
CONNECTIONS = ("connect", "bind")

_IOCTLS = (
    *(termios.TCGETS, termios.TIOCGWINSZ, termios.TIOCGPGRP),
    *(termios.FIONREAD, termios.FIONBIO, termios.FIOCLEX, termios.FIONCLEX),
    0x802C542A,  # TCGETS2, which newer C libraries use for isatty
)
_CLONE_PARENT = 0x8000
_CLONE_NAMESPACES = (0x20000, 0x2000000, 0x4000000, 0x8000000, 0x10000000, 0x20000000, 0x40000000)
_PR_SET_DUMPABLE, _F_SETOWN_EX = 4, 15
_SET_MODE_FILTER, _NEW_LISTENER, _WAIT_KILLABLE = 1, 1 << 3, 1 << 5

Rule = tuple[int, str, *tuple[Arg, ...]]


def number(name: str) -> int:
    """A system call's number here; negative if this architecture lacks it."""
    return int(lib.resolve_syscall(lib.Arch.NATIVE, name))


def _equals(index: int, value: int) -> Arg:
    """The kernel reads only the low half of an `int` argument, so a refusal must ignore the high half."""
    return Arg(index, MASKED_EQ, 0xFFFFFFFF, value)


def _has(index: int, bit: int) -> Arg:
    return Arg(index, MASKED_EQ, bit, bit)


def _existing(signals_scoped: bool) -> Iterator[Rule]:
    for name in " ".join([_FILES, _MEMORY, _PROCESSES, _WAITING, _SOCKETS, METADATA, SIGNALS]).split():
        yield lib.ALLOW, name
    for request in _IOCTLS:
        yield lib.ALLOW, "ioctl", _equals(1, request)
    if signals_scoped:
        yield lib.ALLOW, "pidfd_send_signal"
    for name in ("ptrace", "process_vm_readv", "process_vm_writev", "unshare", "setns", "mount", "chroot"):
        yield lib.ERRNO(errno.EPERM), name  # nobody falls back from these, so say what happened


def _refused(programs: bool, signals_scoped: bool, broker: bool) -> Iterator[Rule]:
    refuse, ask = lib.ERRNO(errno.EPERM), lib.NOTIFY if broker else lib.ERRNO(errno.EPERM)

    # Landlock does not see changes of metadata, nor signals before ABI 6.
    yield from ((ask, name) for name in METADATA.split())
    if not signals_scoped:
        yield from ((ask, name) for name in SIGNALS.split())
        yield from ((refuse, "fcntl", _equals(1, command)) for command in (fcntl.F_SETOWN, _F_SETOWN_EX))

    yield from ((ask, name) for name in CONNECTIONS)
    yield lib.ERRNO(0) if broker else refuse, "listen"  # what the broker has bound listens already
    yield from _sockets(refuse)
    if not programs:
        yield from ((lib.ERRNO(errno.EACCES), name) for name in ("execve", "execveat"))

    # The warden must be able to find and measure every process.
    yield from ((refuse, "clone", _has(0, flag)) for flag in (_CLONE_PARENT, *_CLONE_NAMESPACES))
    yield refuse, "prctl", _equals(0, PR_SET_CHILD_SUBREAPER), Arg(1, EQ, 0)
    yield refuse, "prctl", _equals(0, _PR_SET_DUMPABLE), Arg(1, EQ, 0)
    yield lib.ERRNO(errno.EOPNOTSUPP), "fallocate"  # it takes disk space that no counter shows

    # These reach any process of the same user, unless the id is 0: the caller.
    for name in ("prlimit64", "sched_setaffinity", "sched_setparam", "sched_setscheduler"):
        yield refuse, name, Arg(0, NE, 0)
    yield from ((refuse, "setpriority", Arg(index, NE, 0)) for index in (0, 1))
    yield refuse, "fcntl", _equals(1, fcntl.F_SETLEASE)  # a lease stalls whoever else opens the file
    yield refuse, "fcntl", _equals(1, fcntl.F_NOTIFY)

    # A set-id program would carry the host's user to whoever finds it.
    for bit in (stat.S_ISUID, stat.S_ISGID):
        yield from ((refuse, name, _has(at, bit)) for name, at in (("creat", 1), ("mknod", 1), ("mknodat", 2)))
        for creates in (os.O_CREAT, os.O_TMPFILE):
            yield refuse, "open", _has(1, creates), _has(2, bit)
            yield refuse, "openat", _has(2, creates), _has(3, bit)


def _sockets(refuse: int) -> Iterator[Rule]:
    """Only stream sockets can be made, since they reach nobody without `connect`."""
    families = (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6)
    yield from ((refuse, "socket", Arg(0, EQ, family)) for family in range(max(families)) if family not in families)
    yield refuse, "socket", Arg(0, lib.GT, max(families))
    yield refuse, "socketpair", Arg(0, NE, socket.AF_UNIX)
    for kind in set(range(16)) - {socket.SOCK_STREAM}:
        yield refuse, "socket", Arg(1, MASKED_EQ, 0xF, kind)
        if kind != socket.SOCK_SEQPACKET:  # even a connected datagram socket can send to any address
            yield refuse, "socketpair", Arg(1, MASKED_EQ, 0xF, kind)
    yield from ((refuse, "socket", Arg(2, EQ, protocol)) for protocol in range(1, socket.IPPROTO_TCP))
    yield refuse, "socket", Arg(2, lib.GT, socket.IPPROTO_TCP)
    for level, option in ((socket.IPPROTO_IP, socket.IP_OPTIONS), (socket.IPPROTO_IPV6, socket.IPV6_RTHDR)):
        yield refuse, "setsockopt", _equals(1, level), _equals(2, option)  # a source route leads elsewhere
    for name, flags in (("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3)):
        yield refuse, name, _has(flags, socket.MSG_FASTOPEN)  # it connects without `connect`


def _compile(default: int, rules: Iterable[Rule]) -> bytes:
    program = lib.SyscallFilter(default)
    program.set_attr(lib.Attr.ACT_BADARCH, lib.KILL_PROCESS)
    program.set_attr(lib.Attr.CTL_OPTIMIZE, 2)
    for action, name, *conditions in rules:
        # A name that this libseccomp does not know is not allowed by the first filter either.
        if number(name) >= 0:
            program.add_rule(action, name, *conditions)
    ours, theirs = socket.socketpair()  # a file would be cut short by the skill's max_file_size
    with ours, ours.makefile("rb") as exported:
        with theirs:
            program.export_bpf(theirs)
        return exported.read()


def filters(machine: Machine, *, programs: bool) -> tuple[bytes, bytes]:
    return _filters(programs, machine.landlock_abi >= 6 or machine.namespaces, machine.broker)


@cache
def _filters(programs: bool, signals_scoped: bool, broker: bool) -> tuple[bytes, bytes]:
    return (
        _compile(lib.ERRNO(errno.ENOSYS), _existing(signals_scoped)),
        _compile(lib.ALLOW, _refused(programs, signals_scoped, broker)),
    )


class _Program(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("code", ctypes.c_char_p))


def _load(code: bytes, flags: int) -> int:
    program = _Program(len(code) // 8, code)
    return syscall(number("seccomp"), "load a seccomp filter", _SET_MODE_FILTER, flags, ctypes.byref(program))


def restrict(machine: Machine, *, programs: bool) -> int | None:
    """Load both filters. Returns the broker's descriptor, which must leave before any plugin code runs."""
    existing, refused = filters(machine, programs=programs)
    _load(existing, 0)
    listener = _load(refused, _NEW_LISTENER | _WAIT_KILLABLE if machine.broker else 0)
    return listener if machine.broker else None
