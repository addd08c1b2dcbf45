"""Starting a launcher's process. This imports little, so that a command can do it before it loads the rest."""

import os
import socket
import subprocess
import sys

_INTERPRETER_NEEDS = ("HOME", "LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONNOUSERSITE", "PYTHONUSERBASE", "TZ")

Spawned = tuple["subprocess.Popen[bytes]", socket.socket]

_ahead: dict[tuple[str, bool], Spawned] = {}


def spawn_ahead(entry: str) -> None:
    """The next `spawn` with this entry preloaded gets a launcher that is well on its way."""
    _ahead[entry, True] = spawn(entry, preload=True)


def spawn(entry: str, *, preload: bool) -> Spawned:
    if spawned := _ahead.pop((entry, preload), None):
        return spawned
    requests, far = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with far, open(os.pidfd_open(os.getpid()), "rb", buffering=0) as host:
        fds = (far.fileno(), host.fileno())
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "skillward_sandbox.launcher", *map(str, fds), entry, *["--preload"] * preload],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            cwd="/",
            env=_bare_environment(),
            pass_fds=fds,
            start_new_session=True,
        )
    return process, requests


def stop(spawned: Spawned) -> None:
    process, requests = spawned
    requests.close()
    process.kill()
    process.wait()


def stop_unused() -> None:
    while _ahead:
        stop(_ahead.popitem()[1])


def _bare_environment() -> dict[str, str]:
    environment = {name: os.environ[name] for name in _INTERPRETER_NEEDS if name in os.environ}
    if entries := [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]:
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, entries))
    return environment | {"LANG": "C.UTF-8", "PATH": os.defpath}
