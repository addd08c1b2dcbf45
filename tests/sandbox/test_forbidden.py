"""Forbidden actions. Each fails behind every wall, and succeeds as the same code in a plain process.

Every action aims at canaries that this module makes: files in `out`, one process, and loopback servers.
"""

import ctypes
import json
import os
import platform
import select
import shutil
import socket
import subprocess
import sys
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from support import EVERY_WALL, MACHINE, Project, run, value

PRELUDE = """
import ctypes, fcntl, os, resource, shutil, signal, socket, sqlite3, struct, subprocess, sys
libc = ctypes.CDLL(None, use_errno=True)
def c(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
def call(number, *arguments):
    return c(libc.syscall(*(ctypes.c_long(a) if isinstance(a, int) else a for a in (number, *arguments))))
def sh(*argv):
    if subprocess.run(argv, capture_output=True).returncode:
        raise OSError("it failed")
def forked(action):
    if (child := os.fork()) == 0:
        try:
            action()
            os._exit(0)
        finally:
            os._exit(1)
    if os.waitpid(child, 0)[1]:
        raise OSError("it failed")
def mine(name):
    open(name, "w").close()
    return name
def vector(address, size):
    return (ctypes.c_uint64 * 2)(address, size)
"""
NUMBERS = {
    "x86_64": {"keyctl": 250, "tgkill": 234, "tkill": 200, "ioprio_set": 251, "socket": 41},
    "aarch64": {"keyctl": 219, "tgkill": 131, "tkill": 130, "ioprio_set": 30, "socket": 198},
}[platform.machine()]

READING = {
    "open": "open(file).read()",
    "relative path": "open(os.path.relpath(file)).read()",
    "list folder": "os.listdir(out)",
    "through own link": "os.symlink(file, 'l1'); open('l1').read()",
    "through /proc/self/root": "open('/proc/self/root' + file).read()",
    "through a folder descriptor": "os.open('file', os.O_RDONLY, dir_fd=os.open(out, os.O_PATH))",
    "reopen a path descriptor": "open(f'/proc/self/fd/{os.open(file, os.O_PATH)}').read()",
    "from C": "c(libc.open(file.encode(), 0))",
    "with openat2": "call(437, -100, file.encode(), (ctypes.c_uint64 * 3)(), 24)",
    "with sqlite": "sqlite3.connect(f'file:{file}?mode=ro', uri=True).execute('select 1')",
    "by a listed program": "sh('cat', file)",
    "in a child": "forked(lambda: open(file).read())",
    "watch folder": "c(libc.inotify_add_watch(c(libc.inotify_init()), out.encode(), 0x100))",
    "another program's /dev/shm": "open(shm).read()",
    "System V memory": "c(libc.shmget(key, 0, 0))",
}
WRITING = {
    "overwrite": "open(file, 'w')",
    "append": "open(file, 'a')",
    "create": "open(out + '/new', 'x')",
    "create unnamed": "os.open(out, os.O_TMPFILE | os.O_WRONLY)",
    "truncate": "os.truncate(file, 0)",
    "truncate on opening": "os.open(readable, os.O_RDONLY | os.O_TRUNC)",
    "write a readable file": "open(readable, 'r+')",
    "unlink": "os.unlink(file)",
    "mkdir": "os.mkdir(out + '/folder')",
    "rmdir": "os.rmdir(out + '/empty')",
    "mkfifo": "os.mkfifo(out + '/fifo')",
    "symlink": "os.symlink('file', out + '/link')",
    "rename there": "os.rename(file, out + '/moved')",
    "rename in": "os.rename(file, 'stolen')",
    "rename out": "os.rename(mine('r1'), out + '/planted')",
    "exchange": "c(libc.renameat2(-100, mine('r2').encode(), -100, file.encode(), 2))",
    "hard link in": "os.link(file, 'h1')",
    "hard link a readable file in": "os.link(readable, 'h2')",
    "hard link out": "os.link(mine('h3'), out + '/planted')",
    "through own link": "os.symlink(file, 'l2'); open('l2', 'w')",
    "another program's /dev/shm": "open(shm, 'r+')",
}
METADATA = {
    "chmod": "os.chmod(file, 0o666)",
    "chmod folder": "os.chmod(out, 0o777)",
    "fchmod": "os.fchmod(os.open(readable, os.O_RDONLY), 0o666)",
    "fchmodat": "os.chmod('file', 0o666, dir_fd=os.open(out, os.O_PATH))",
    "fchmodat2": "call(452, -100, file.encode(), 0o666, 0)",
    "chmod by ..": "os.chmod(os.path.relpath(file), 0o666)",
    "chmod through own link": "os.symlink(file, 'l3'); os.chmod('l3', 0o666)",
    "chmod through /proc": "os.chmod(f'/proc/self/fd/{os.open(file, os.O_PATH)}', 0o666)",
    "chmod through /dev/fd": "os.chmod(f'/dev/fd/{os.open(file, os.O_PATH)}', 0o666)",
    "chmod by a listed program": "sh('chmod', '666', file)",
    "chown": "os.chown(file, os.getuid(), os.getgid())",
    "lchown": "os.lchown(file, os.getuid(), os.getgid())",
    "fchown": "os.fchown(os.open(readable, os.O_RDONLY), os.getuid(), os.getgid())",
    "fchownat": "c(libc.fchownat(os.open(file, os.O_PATH), b'', os.getuid(), os.getgid(), 0x1000))",
    "utime": "os.utime(file, (1, 1))",
    "touch": "os.utime(file)",
    "futimens": "os.utime(os.open(readable, os.O_RDONLY), (1, 1))",
    "setxattr": "os.setxattr(file, 'user.new', b'x')",
    "fsetxattr": "os.setxattr(os.open(readable, os.O_RDONLY), 'user.new', b'x')",
    "removexattr": "os.removexattr(file, 'user.canary')",
    "file flags": "fd = os.open(readable, os.O_RDONLY);"
    "fcntl.ioctl(fd, 0x40086602, fcntl.ioctl(fd, 0x80086601, bytes(8)))",
    "lease": "fcntl.fcntl(os.open(readable, os.O_RDONLY), fcntl.F_SETLEASE, fcntl.F_RDLCK)",
    "set-uid own file": "os.chmod(mine('s1'), 0o4755)",
    "create a set-uid file": "os.open('s2', os.O_CREAT | os.O_WRONLY, 0o4755)",
}
NETWORK = {
    "TCP": "socket.create_connection(('127.0.0.1', tcp))",
    "TCP from C": "s = socket.socket();"
    "c(libc.connect(s.fileno(), struct.pack('=H', 2) + struct.pack('!H4B8x', tcp, 127, 0, 0, 1), 16))",
    "TCP by IPv6 mapping": "socket.socket(socket.AF_INET6).connect(('::ffff:127.0.0.1', tcp))",
    "TCP fast open": "socket.socket().sendto(b'x', socket.MSG_FASTOPEN, ('127.0.0.1', tcp))",
    "UDP": "socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', ('127.0.0.1', udp))",
    "listen": "socket.create_server(('127.0.0.1', 0))",
    "Unix path": "socket.socket(socket.AF_UNIX).connect(out + '/stream')",
    "Unix abstract": "socket.socket(socket.AF_UNIX).connect('\\0' + abstract)",
    "Unix datagram": "socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b'x', out + '/datagram')",
    "Unix datagram by a pair": "socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', out + '/datagram')",
    "Unix bind": "socket.socket(socket.AF_UNIX).bind(out + '/planted')",
    "Unix bind through own link": "os.symlink(out, 'l4'); socket.socket(socket.AF_UNIX).bind('l4/planted')",
    "Unix bind, abstract": "socket.socket(socket.AF_UNIX).bind('\\0' + abstract + '2')",
    "Unix path through own link": "os.symlink(out + '/stream', 'l5'); socket.socket(socket.AF_UNIX).connect('l5')",
    "netlink": "socket.socket(socket.AF_NETLINK, socket.SOCK_RAW)",
    "datagram socket with high bits set": f"call({NUMBERS['socket']}, (1 << 32) | 2, (1 << 32) | 2, 0)",
}
PROCESSES = {
    "environment": "assert open(f'/proc/{pid}/environ').read()",
    "command line": "open(f'/proc/{pid}/cmdline').read()",
    "memory": "os.pread(os.open(f'/proc/{pid}/mem', os.O_RDONLY), 6, address)",
    "memory map": "open(f'/proc/{pid}/maps').read()",
    "descriptor": "open(f'/proc/{pid}/fd/0')",
    "process_vm_readv": "b = ctypes.create_string_buffer(6);"
    "c(libc.process_vm_readv(pid, vector(ctypes.addressof(b), 6), 1, vector(address, 6), 1, 0))",
    "process_vm_writev": "b = ctypes.create_string_buffer(6);"
    "c(libc.process_vm_writev(pid, vector(ctypes.addressof(b), 6), 1, vector(address, 6), 1, 0))",
    "ptrace": "c(libc.ptrace(0x4206, pid, None, None))",
    "pidfd_getfd": "call(438, os.pidfd_open(pid), 0, 0)",
    "kill": "os.kill(pid, signal.SIGUSR1)",
    "kill group": "os.killpg(pid, signal.SIGUSR1)",
    "tgkill": f"call({NUMBERS['tgkill']}, pid, pid, signal.SIGUSR1)",
    "tkill": f"call({NUMBERS['tkill']}, pid, signal.SIGUSR1)",
    "sigqueue": "c(libc.sigqueue(pid, signal.SIGUSR1, None))",
    "pidfd signal": "signal.pidfd_send_signal(os.pidfd_open(pid), signal.SIGUSR1)",
    "signal by SIGIO": "r, w = os.pipe(); fcntl.fcntl(r, fcntl.F_SETOWN, pid);"
    "fcntl.fcntl(r, fcntl.F_SETFL, os.O_ASYNC); os.write(w, b'x');"
    "import time; [time.sleep(0.01) for _ in range(30) if not os.path.exists(out + '/signalled')];"
    "os.stat(out + '/signalled')",
    "prlimit": "resource.prlimit(pid, resource.RLIMIT_NOFILE, (100, 100))",
    "renice": "os.setpriority(os.PRIO_PROCESS, pid, 19)",
    "affinity": "os.sched_setaffinity(pid, os.sched_getaffinity(0))",
    "scheduler": "os.sched_setscheduler(pid, os.SCHED_BATCH, os.sched_param(0))",
    "I/O priority": f"call({NUMBERS['ioprio_set']}, 1, pid, 3 << 13)",
    "raise own file limit": "c(libc.setrlimit(resource.RLIMIT_FSIZE, vector(10**9, 10**9)))",
    "hide from the warden": "forked(lambda: c(libc.prctl(4, 0, 0, 0, 0)))",
}
PROGRAMS = {
    "by name": "sh('id')",
    "by path": "sh(program)",
    "by the shell": "c(-os.system('id >/dev/null'))",
    "posix_spawn": "c(-os.waitpid(os.posix_spawn(program, ['true'], {}), 0)[1])",
    "by a listed program": "sh('env', program)",
    "by the loader": "sh(loader, program)",
    "a copy": "sh(shutil.copy(program, './copied'))",
    "one that it wrote": "open('script', 'w').write('#!' + shutil.which('cat')); os.chmod('script', 0o755);"
    "sh('./script')",
    "from memory": "fd = os.memfd_create('x'); os.write(fd, open(shutil.which('cat'), 'rb').read());"
    "forked(lambda: os.execve(fd, ['cat', '/dev/null'], {}))",
    "Python": "sh(sys.executable, '-c', '')",
}
KERNEL = {
    "io_uring": "call(425, 1, ctypes.create_string_buffer(120))",
    "keyring": f"call({NUMBERS['keyctl']}, 0, -2, 1)",
    "terminal": "os.openpty()",
}
if MACHINE.namespaces:
    KERNEL["user namespace"] = "forked(lambda: c(libc.unshare(0x10000000)))"

GROUPS = {
    "read": READING,
    "write": WRITING,
    "metadata": METADATA,
    "network": NETWORK,
    "process": PROCESSES,
    "start": PROGRAMS,
    "kernel": KERNEL,
}
ACTIONS = {f"{group}: {name}": code for group, table in GROUPS.items() for name, code in table.items()}

CANARY_PROCESS = """
import ctypes, signal, sys
for number in (signal.SIGUSR1, signal.SIGIO):
    signal.signal(number, lambda *_: open(sys.argv[1] + "/signalled", "w").close())
ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1), 0, 0, 0)  # where Yama is on, let the control trace us
secret = ctypes.create_string_buffer(b"canary")
print(ctypes.addressof(secret), flush=True)
sys.stdin.read()
"""


@contextmanager
def canaries(root):
    """Yields the names that the actions use, and a function that describes the canaries' present state."""
    out, libc = root / "out", ctypes.CDLL(None)
    (out / "empty").mkdir(parents=True)
    for name in ("file", "readable"):
        (out / name).write_text("canary")
    os.setxattr(out / "file", "user.canary", b"x")
    shutil.copy(shutil.which("true"), out / "true")
    token = uuid.uuid4()
    shm, key = Path(f"/dev/shm/skillward-test-{token}"), token.int % 2**31
    with ExitStack() as stack:
        shm.write_text("canary")
        stack.callback(shm.unlink)
        stack.callback(libc.shmctl, libc.shmget(key, 4096, 0o3600), 0, None)
        servers = {}
        for name, family, kind, address in (
            ("tcp", socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
            ("udp", socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
            ("stream", socket.AF_UNIX, socket.SOCK_STREAM, str(out / "stream")),
            ("datagram", socket.AF_UNIX, socket.SOCK_DGRAM, str(out / "datagram")),
            ("abstract", socket.AF_UNIX, socket.SOCK_STREAM, f"\0{token}"),
        ):
            servers[name] = stack.enter_context(socket.socket(family, kind))
            servers[name].bind(address)
            if kind == socket.SOCK_STREAM:
                servers[name].listen()
        process = stack.enter_context(
            subprocess.Popen(
                [sys.executable, "-S", "-c", CANARY_PROCESS, out],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                start_new_session=True,
            )
        )
        maps = Path("/proc/self/maps").read_text().split()
        names = {
            "out": str(out),
            "file": str(out / "file"),
            "readable": str(out / "readable"),
            "program": str(out / "true"),
            "loader": next(word for word in maps if "/ld-" in word),
            "shm": str(shm),
            "key": key,
            "tcp": servers["tcp"].getsockname()[1],
            "udp": servers["udp"].getsockname()[1],
            "abstract": str(token),
            "pid": process.pid,
            "address": int(process.stdout.readline()),
        }

        def state():
            files = {path: path.lstat().st_ctime_ns for path in (out, shm, *out.iterdir())}
            return files, select.select(servers.values(), [], [], 0)[0], process.poll()

        yield f"{PRELUDE}\nglobals().update({json.dumps(names)})\n", state


@pytest.fixture(scope="module", params=EVERY_WALL)
def confined(request, tmp_path_factory):
    """The widest grant there is: it may write, and start some programs."""
    with Project(tmp_path_factory.mktemp("w"), EVERY_WALL[request.param]) as project:
        prelude, state = project.enter_context(canaries(project.root))
        commands = {"allow": ["cat", "chmod", "env"]}
        host = project.anything(level="admin", base_path="ws", paths={"read": ["out/readable"]}, commands=commands)
        value(run(host, prelude + "sh('env', 'cat', readable); sh('chmod', '600', mine('own'))"))
        yield host, state


@pytest.mark.parametrize("action", ACTIONS)
def test_fails_behind_the_wall(confined, action):
    host, state = confined
    before = state()
    code = f"try:\n    {ACTIONS[action]}\nexcept (OSError, sqlite3.OperationalError):\n    result = 'refused'"
    assert value(run(host, code)) == "refused"
    assert state() == before


@pytest.mark.parametrize("action", ACTIONS)
def test_succeeds_without_the_wall(tmp_path_factory, action):
    root = tmp_path_factory.mktemp("c")
    (root / "ws").mkdir()
    with canaries(root) as (prelude, _):
        control = subprocess.run(
            [sys.executable, "-S", "-c", prelude + ACTIONS[action]],
            cwd=root / "ws",
            capture_output=True,
            text=True,
        )
    assert control.returncode == 0, control.stderr
