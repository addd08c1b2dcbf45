"""The template: confines itself, loads the plugin, and then forks a worker whenever its warden asks.

Once it has reported that the wall stands, nothing outside believes it any more.
"""

import gc
import os
import pkgutil
import signal
import site
import socket
import struct
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NoReturn

from skillward_sandbox import wall
from skillward_sandbox.kernel import close_all_but
from skillward_sandbox.plan import CONFINED, Plan

# Given the plan's payload, an entry loads its code and returns what each worker runs on its channel.
Entry = Callable[[bytes], Callable[[socket.socket], None]]

# With a descriptor, an order's number names the worker to fork. Without, it is a process to reap.
NUMBER = struct.Struct("=I")


def fork(body: Callable[[], object]) -> int:
    """Run `body` in a child that can never return into its parent's code."""
    pid = os.fork()
    if pid == 0:
        _exit_after(body)
    return pid


def _exit_after(body: Callable[[], object]) -> NoReturn:
    status = 1
    try:
        body()
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        with suppress(Exception):
            sys.stdout.flush()
        os._exit(status)


def run(plan: Plan, entry_name: str, warden: socket.socket, output: int) -> None:
    for fd, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(output, fd)
        stream = open(fd, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False)  # noqa: SIM115
        vars(sys).update({name: stream, f"__{name}__": stream})
    close_all_but(warden.fileno())
    try:
        listener = wall.confine_template(plan)
    except OSError as error:
        warden.send(str(error).encode(errors="replace"))
        return
    socket.send_fds(warden, [CONFINED], [] if listener is None else [listener])
    if listener is not None:
        os.close(listener)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    if plan.execute:
        import skillward_policies.commands  # noqa: F401 (here, and not in each worker)
    if plan.site:
        _put_first(plan.site)
    entry: Entry = pkgutil.resolve_name(entry_name)
    serve, confine = entry(plan.payload), partial(wall.confine_worker, plan, wall.layer(plan))
    sys.stdout.flush()
    gc.freeze()  # a collection in a worker would copy every page that it visits
    while True:
        order, fds, _, _ = socket.recv_fds(warden, NUMBER.size, 1)
        if not order:
            return
        (number,) = NUMBER.unpack(order)
        if fds:
            with socket.socket(fileno=fds[0]) as channel:
                warden.send(NUMBER.pack(_fork_worker(partial(confine, str(number)), warden, channel, serve)))
        else:
            with suppress(ChildProcessError):
                os.waitpid(number, 0)


def _put_first(packages: str) -> None:
    """Let a plugin's own packages win over the host's. This runs their `.pth` files, which are plugin code."""
    own = {module.name for module in pkgutil.iter_modules([packages])} - sys.stdlib_module_names
    for name in [name for name in sys.modules if name.partition(".")[0] in own]:
        del sys.modules[name]
    sys.dont_write_bytecode = True
    sys.path.insert(next((at for at, path in enumerate(sys.path) if "-packages" in path), len(sys.path)), packages)
    site.addsitedir(packages)


def _fork_worker(
    confine: Callable[[], None], warden: socket.socket, channel: socket.socket, serve: Callable[[socket.socket], None]
) -> int:
    def work() -> None:
        warden.close()
        channel.set_inheritable(False)
        confine()
        serve(channel)

    return fork(work)
