"""Running a web application of ours as a program."""

import resource
import signal
import socket
from contextlib import suppress
from typing import Any

import uvicorn


def listen(address: str, port: int) -> tuple[socket.socket, str]:
    """The socket, and its `host:port` as a URL has it."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    server = socket.create_server((address, port), family=family, backlog=2048)
    server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # which each connection inherits
    return server, f"{f'[{address}]' if ':' in address else address}:{server.getsockname()[1]}"


def run(app: Any, server: socket.socket) -> None:
    """Returns on SIGINT or SIGTERM."""
    ceiling = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (ceiling, ceiling))  # each conversation holds several
    options: dict[str, Any] = {"lifespan": "off", "ws": "none", "server_header": False, "proxy_headers": False}
    config = uvicorn.Config(
        app, interface="asgi3", log_level="warning", timeout_graceful_shutdown=2, timeout_keep_alive=75, **options
    )
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # uvicorn raises it again once it has shut down
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([server])
