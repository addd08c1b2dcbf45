"""The launcher: a clean interpreter with the runtime imported, from which every warden is forked.

Whatever it has held, a plugin could find in its own memory. So it starts with a bare environment, and
reads no plan: each arrives as a descriptor, for the child alone to read. Between forks it is the sentry.
"""

import gc
import os
import pkgutil
import resource
import signal
import socket
import sys
from contextlib import suppress
from functools import partial

import msgspec

from skillward_sandbox import machine, namespaces
from skillward_sandbox.kernel import adopt_orphans
from skillward_sandbox.plan import Greeting, Plan


def main(requests: socket.socket, host: int, entry: str, preload: bool) -> None:
    gc.disable()  # all that is imported stays, so collecting meanwhile would find nothing
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a PID 1 gets only the signals that it handles
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    adopt_orphans()
    ceiling = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (ceiling, ceiling))  # a warden holds two for each worker
    with suppress(RuntimeError):  # libseccomp is missing, which the probe reports
        import pyseccomp  # noqa: F401
    found = machine.probe()
    requests.send(msgspec.msgpack.encode(Greeting(found, sys.path, _mapped_modules())))
    if not found.seccomp:
        return

    from skillward_sandbox import seccomp, template, warden
    from skillward_sandbox.sentry import Sentry

    if preload:
        pkgutil.resolve_name(entry)
    for programs in (False, True):
        seccomp.filters(found, programs=programs)
    sentry = Sentry()
    gc.freeze()
    gc.enable()

    def become_warden(control: socket.socket, plan_fd: int, gate: int) -> None:
        requests.close()
        sentry.leave()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        with open(plan_fd, "rb") as file:
            plan = msgspec.msgpack.decode(file.read(), type=Plan)
        if plan.machine.namespaces and namespaces.become_init():
            return
        adopt_orphans()
        warden.Warden(plan, control, socket.socket(fileno=gate), host, entry, sentry.post).run()

    while True:
        sentry.stand_until(requests.fileno())
        if not (fds := socket.recv_fds(requests, 1, 3)[1]):
            return
        with socket.socket(fileno=fds[0]) as control:
            template.fork(partial(become_warden, control, *fds[1:]))
        for fd in fds[1:]:
            os.close(fd)


def _mapped_modules() -> list[str]:
    """For some editable installs, setuptools adds an import finder and not an entry on the import path."""
    finders = [module for name, module in sys.modules.items() if name.startswith("__editable___")]
    places = [place for finder in finders for place in getattr(finder, "MAPPING", {}).values()]
    return [place if os.path.isdir(place) else f"{place}.py" for place in places]


if __name__ == "__main__":
    with suppress(ConnectionError):  # the host has closed without needing us
        main(socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2]), sys.argv[3], "--preload" in sys.argv)
    os._exit(0)
