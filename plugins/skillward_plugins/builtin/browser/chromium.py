"""A headless Chromium with a new profile, and the DevTools protocol over a private socket."""

import json
import os
import signal
import socket
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any

from skillward_plugins import SkillError

_FLAGS = [
    "--headless",
    "--remote-debugging-pipe",  # on descriptors 3 and 4, so that no other program can drive it
    "--no-sandbox",  # its own needs new namespaces, which the wall refuses; the wall takes its place
    "--disable-dev-shm-usage",  # there is none without namespaces
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--disable-gpu",
    "--no-first-run",
    "--no-proxy-server",
    "--hide-scrollbars",
    "--mute-audio",
    "--log-level=3",
]
_PATIENCE = 20.0


class Chromium:
    def __init__(self, channel: socket.socket) -> None:
        self.on_event: Callable[[str, Any], None] = lambda name, details: None
        self._channel, self._ids, self._unread = channel, count(1), bytearray()
        self._tab: dict[str, str] = {}

    def open_tab(self) -> str:
        """Later commands go to this tab. Returns its id, which is also that of its main frame."""
        tab: str = self.ask("Target.createTarget", url="about:blank")["targetId"]
        self._tab = {"sessionId": self.ask("Target.attachToTarget", targetId=tab, flatten=True)["sessionId"]}
        return tab

    def tell(self, method: str, **parameters: object) -> int:
        message = {"id": (number := next(self._ids)), "method": method, "params": parameters, **self._tab}
        self._channel.sendall(json.dumps(message).encode() + b"\0")
        return number

    def ask(self, method: str, **parameters: object) -> Any:
        number, deadline = self.tell(method, **parameters), time.monotonic() + _PATIENCE
        while message := self.receive(deadline):
            if message.get("id") == number:
                if "error" in message:
                    raise SkillError(f"Chromium refused {method}: {message['error']['message']}")
                return message["result"]
        raise SkillError("the page did not answer in time; its server is slow, or a script never ends", "timeout")

    def receive(self, deadline: float) -> Any:
        """The next message, or None at the deadline. An event also goes to `on_event`."""
        searched = 0
        while (end := self._unread.find(0, searched)) < 0:
            if (left := deadline - time.monotonic()) <= 0:
                return None
            searched = len(self._unread)
            self._channel.settimeout(left)
            with suppress(TimeoutError):
                if not (data := self._channel.recv(1 << 20)):
                    raise ConnectionResetError
                self._unread += data
        message = json.loads(self._unread[:end])
        del self._unread[: end + 1]
        if "method" in message:
            self.on_event(message["method"], message.get("params"))
        return message


@contextmanager
def started(program: str) -> Iterator[Chromium]:
    ours, theirs = socket.socketpair()
    with ours, tempfile.TemporaryDirectory() as profile:
        with theirs:
            pid = _spawn(program, profile, theirs.fileno())
        try:
            yield Chromium(ours)
        except (ConnectionResetError, BrokenPipeError):
            raise SkillError("Chromium stopped; `skillward logs browser` has what it said", "crashed") from None
        finally:
            os.killpg(pid, signal.SIGKILL)
            with suppress(ChildProcessError):  # the worker has adopted the whole group
                while os.waitpid(-pid, 0):
                    pass


def _spawn(program: str, profile: str, channel: int) -> int:
    command = [program, *_FLAGS, f"--user-data-dir={profile}"]
    descriptors = [(os.POSIX_SPAWN_DUP2, channel, number) for number in (3, 4)]
    environment = {**os.environ, "TMPDIR": profile}
    try:
        return os.posix_spawnp(program, command, environment, file_actions=descriptors, setpgroup=0)
    except FileNotFoundError:
        fix = "the operator must install it, or set skills.browser.config.program"
        raise SkillError(f'"{program}" is not on this machine: {fix}', "unavailable") from None
    except PermissionError:
        fix = 'add it to skills.browser.commands.allow, with level = "execute"'
        raise SkillError(f'browser may not start "{program}": {fix}', "denied") from None
