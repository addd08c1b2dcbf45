"""Naming the address in a refused connection, which the kernel's own error leaves out."""

import errno
import ipaddress
import socket
from collections.abc import Callable
from typing import Any

from skillward_sandbox import Decision


class ConnectionDenied(PermissionError):
    def __init__(self, address: Any) -> None:
        place = f"{address[0]}:{address[1]}" if isinstance(address, tuple) else repr(address)
        self.decision = Decision(False, "", f"connect to {place}", "skills have no network")
        super().__init__(errno.EPERM, f"The policy allows no connection to {place}")


def install() -> None:
    connect: Callable[..., None] = socket.socket.connect
    look_up = socket.getaddrinfo

    def named_connect(self: socket.socket, address: Any) -> None:
        try:
            connect(self, address)
        except (PermissionError, socket.gaierror):
            raise ConnectionDenied(address) from None

    def named_look_up(host: Any, port: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            ipaddress.ip_address(host or "::")
        except ValueError:
            raise ConnectionDenied((host, port)) from None
        return look_up(host, port, *args, **kwargs)

    socket.socket.connect = named_connect  # type: ignore[method-assign, assignment]
    socket.getaddrinfo = named_look_up
