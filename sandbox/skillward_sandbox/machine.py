"""Finding out what this machine can enforce, by trying each mechanism in a throwaway process."""

import os
import platform
from collections.abc import Callable

from skillward_policies.protections import Machine
from skillward_sandbox import landlock, namespaces, tree
from skillward_sandbox.kernel import drop_privileges


def probe() -> Machine:
    trials = {"namespaces": _namespaces, "broker": _broker, "supervision": _supervision}
    running = {name: _start(trial) for name, trial in trials.items()}
    problems = {name: problem for name, pipe in running.items() if (problem := _finish(pipe))}
    if "broker" in problems and (problem := _finish(_start(_seccomp))):
        problems["seccomp"] = problem
    try:
        abi = landlock.abi_version()
    except OSError as error:  # a container's own filter may refuse the call
        abi, problems["landlock_abi"] = 0, str(error)
    found = {name: name not in problems for name in ("seccomp", *trials)}
    return Machine(linux=True, landlock_abi=abi, problems=tuple(problems.items()), **found)


def _start(trial: Callable[[], None]) -> int:
    reader, writer = os.pipe()
    if os.fork() == 0:
        try:
            trial()
            os.write(writer, b"ok")
        except Exception as error:
            os.write(writer, str(error).encode())
        finally:
            os._exit(0)
    os.close(writer)
    return reader


def _finish(pipe: int) -> str:
    with open(pipe) as report:
        text = report.read()
    return "" if text == "ok" else text or "the probe was killed"


def _namespaces() -> None:
    """Ubuntu 24.04 allows the first step and refuses the rest, so try them all."""
    if namespaces.become_init():
        os._exit(0)
    namespaces.build_view({"/etc": "write", "/etc/passwd": "hidden"}, shared_memory=4096)


def _seccomp(*, broker: bool = False) -> None:
    from skillward_sandbox import seccomp  # raises where libseccomp is missing

    if platform.machine() not in ("x86_64", "aarch64"):
        raise OSError("the system-call filter is written for x86-64 and arm64")
    drop_privileges()
    seccomp.restrict(Machine(broker=broker), programs=False)


def _broker() -> None:
    """WSL 2 with mirrored networking already holds the one listener; some kernels close /proc/PID/mem."""
    os.close(os.open("/proc/self/mem", os.O_RDONLY))
    _seccomp(broker=True)


def _supervision() -> None:
    pid = os.getpid()
    os.stat(f"/proc/{pid}/task/{pid}/children")
    tree.own_writes(pid)
