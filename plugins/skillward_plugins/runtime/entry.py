"""What a template runs once its wall stands. The launcher imports this, so every fork finds it loaded."""

import logging
import socket
import sys
from collections.abc import Callable
from functools import cache

import msgspec

from skillward_plugins.protocol import Load
from skillward_plugins.runtime import loader, semaphores, sockets
from skillward_plugins.runtime.skill import LoadedSkill
from skillward_plugins.runtime.worker import Worker


def prepare(payload: bytes) -> Callable[[socket.socket], None]:
    order = msgspec.msgpack.decode(payload, type=Load)
    sys.dont_write_bytecode = True
    sys.argv = ["skillward"]
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    sockets.install()
    semaphores.install_if_needed()

    @cache
    def skills() -> dict[str, LoadedSkill] | BaseException:
        try:
            return loader.load(order)
        except BaseException as error:
            return error

    if order.in_template:
        skills()
    worker = Worker(skills)

    def serve(channel: socket.socket) -> None:
        if generator := sys.modules.get("numpy.random"):
            generator.seed()  # unlike `random`, it would repeat the same numbers in every fork
        worker.serve(channel)

    return serve
