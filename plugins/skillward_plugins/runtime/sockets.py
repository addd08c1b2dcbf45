"""Saying why a connection was refused. The kernel's own error has neither the address nor the rule."""

import errno
import os
import socket
from collections.abc import Callable
from typing import Any

from skillward_sandbox.rules import UNIX, Decision, Grant


class ConnectionDenied(PermissionError):
    """Raised in place of a bare EPERM from `connect` or `bind`."""

    def __init__(self, address: Any, name: str | None, *, listening: bool) -> None:
        self._address, self._name, self._listening = address, name, listening
        verb, place = "listening on" if listening else "a connection to", name or address
        super().__init__(errno.EPERM, f"The policy does not allow {verb} {place!r}")

    def __reduce__(self) -> tuple[Any, ...]:
        return PermissionError, self.args

    def decision(self, grant: Grant) -> Decision:
        if not isinstance(self._address, tuple):
            path = os.fsdecode(self._address)
            if self._listening or not path or "\0" in path:
                return Decision(False, "paths", f"use the socket {path!r}", "it must be a file where the skill writes")
            return grant.hosts.judge(UNIX + os.path.realpath(path))
        host, port = self._address[:2]
        if self._listening:
            action = f"listen on {host or '*'}:{port}"
            if grant.listen:
                return Decision(False, "hosts.listen", action, "{rule} is for loopback ports from 1024 up")
            return Decision(False, "hosts.listen", action, "set {rule} to true", ("hosts.listen", "true"))
        return grant.hosts.judge(self._name, port, host) if self._name else grant.hosts.judge(host.lower(), port)


def install() -> None:
    look_up, connect = socket.getaddrinfo, socket.create_connection
    names: dict[object, str] = {}

    def noting_look_up(host: Any, *args: Any, **kwargs: Any) -> Any:
        found = look_up(host, *args, **kwargs)
        if len(names) > 1000:
            names.clear()
        name = os.fsdecode(host or "").lower()
        names.update({address[0]: name for *_, address in found if name and address[0] != name})
        return found

    def connect_unbound(*args: Any, **kwargs: Any) -> socket.socket:
        """Some clients, such as paho, first bind to "anywhere", which the wall would take for listening."""
        if kwargs.get("source_address") == ("", 0):
            del kwargs["source_address"]
        return connect(*args, **kwargs)

    def explaining(method: Callable[..., None], *, listening: bool) -> Callable[..., None]:
        def explained(self: socket.socket, address: Any) -> None:
            try:
                method(self, address)
            except PermissionError:
                name = names.get(address[0]) if isinstance(address, tuple) else None
                raise ConnectionDenied(address, name, listening=listening) from None

        return explained

    socket.socket.connect = explaining(socket.socket.connect, listening=False)  # type: ignore[method-assign]
    socket.socket.bind = explaining(socket.socket.bind, listening=True)  # type: ignore[method-assign]
    socket.getaddrinfo, socket.create_connection = noting_look_up, connect_unbound
