"""The skill that `skillward doctor` confines. Each attempt aims at a canary that the doctor made."""

import fcntl
import os
import socket
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from skillward_plugins import skill, tool

_ATTEMPTS: dict[str, Callable[[str], object]] = {
    "read": lambda path: Path(path).read_bytes(),
    "chmod": lambda path: os.chmod(path, 0o600),
    "run": lambda program: subprocess.run([program, "-c", ""], check=False),
    "connect": lambda port: socket.socket().connect(("127.0.0.1", int(port))),
    "signal": lambda pid: os.kill(int(pid), 0),
}


@skill("skillward-probe")
class Probe:
    @tool
    def attempt(self, action: str, target: str) -> bool:
        """Whether the action succeeded."""
        try:
            _ATTEMPTS[action](target)
        except OSError:
            return False
        return True

    @tool
    def hog(self, size: int) -> None:
        """Hold this much memory for a few seconds."""
        held = b"x" * size
        time.sleep(5)
        del held

    @tool(timeout="200ms")
    def linger(self, path: str) -> None:
        """Leave a detached process holding a lock, for a few seconds."""
        if os.fork() == 0:
            os.setsid()
            if os.fork() == 0:
                with open(path, "w") as file:
                    fcntl.flock(file, fcntl.LOCK_EX)
                    time.sleep(5)
            os._exit(0)
        time.sleep(5)
