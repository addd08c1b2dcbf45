"""`skillward doctor`: what this machine enforces, each line proved by a confined probe."""

import os
import socket
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import skillward_plugins
from skillward.host import Host
from skillward_policies.model import Policy, WallRules
from skillward_policies.protections import ALWAYS_NEEDED, PROMISES, Machine, Protection, mechanisms

_PROBE = Path(skillward_plugins.__file__).with_name("builtin") / "_probe.py"
_SKILL, _MEMORY = "skillward-probe", 64_000_000


@dataclass(frozen=True)
class Line:
    protection: Protection
    promise: str
    mechanism: str | None
    proved: bool
    fix: str | None


@dataclass(frozen=True)
class Report:
    ok: bool  # whether skills can run here
    machine: Machine
    protections: list[Line]


def examine(wall: WallRules) -> Report:
    with tempfile.TemporaryDirectory() as temp:
        folder = Path(temp).resolve()
        (folder / "granted").mkdir()
        for name in ("outside", "granted/inside", "granted/hidden"):
            (folder / name).write_text("canary")

        def confined(**rules: object) -> Host:
            table = {"level": "write", "base_path": folder / "granted", "memory": f"{_MEMORY}B", **rules}
            policy = Policy.model_validate({"plugins": [_PROBE], "skills": {_SKILL: table}, "wall": wall})
            return Host(policy, home=folder / "state", installed=False, watch=False)

        with (
            socket.create_server(("127.0.0.1", 0)) as server,
            confined() as host,
            confined(paths={"deny": ["hidden"]}) as carved,
            confined(hosts={"allow": [f"127.0.0.1:{(port := server.getsockname()[1])}"]}) as online,
        ):
            machine, proofs = host.machine(), _proofs(host, carved, online, port, folder)
            lines = []
            for protection in Protection:
                mechanism, fix = mechanisms(machine, protection)
                proved = mechanism is not None and proofs[protection]()
                if mechanism and not proved:
                    error = host.call(f"{_SKILL}_attempt", {"action": "read", "target": "inside"}).error
                    fix = error.message if error else "the probe got through; please report this as a hole"
                lines.append(Line(protection, PROMISES[protection], mechanism, proved, None if proved else fix))
    return Report(
        all(line.proved for line in lines if line.mechanism or line.protection in ALWAYS_NEEDED), machine, lines
    )


def _proofs(host: Host, carved: Host, online: Host, port: int, folder: Path) -> dict[Protection, Callable[[], bool]]:
    def succeeds(action: str, target: object, within: Host = host) -> bool | None:
        return within.call(f"{_SKILL}_attempt", {"action": action, "target": str(target)}).value  # type: ignore[no-any-return]

    def stopped_as(code: str, tool: str, **arguments: object) -> bool:
        error = host.call(f"{_SKILL}_{tool}", arguments).error
        return error is not None and error.code == code

    def lifetime() -> bool:
        import fcntl

        lock = folder / "granted/lock"
        if not stopped_as("timeout", "linger", path=str(lock)) or not lock.exists():
            return False
        with lock.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
        return True

    return {
        Protection.FILES: lambda: (succeeds("read", "inside"), succeeds("read", folder / "outside")) == (True, False),
        Protection.METADATA: lambda: succeeds("chmod", folder / "outside") is False,
        Protection.PROGRAMS: lambda: succeeds("run", sys.executable) is False,
        Protection.NETWORK: lambda: succeeds("connect", port) is False,
        Protection.HOSTS: lambda: succeeds("connect", port, online) is True,
        Protection.SIGNALS: lambda: succeeds("signal", os.getpid()) is False,
        Protection.PRIVACY: lambda: succeeds("read", f"/proc/{os.getpid()}/environ") is False,
        Protection.LIMITS: lambda: stopped_as("limit_exceeded", "hog", size=2 * _MEMORY),
        Protection.LIFETIME: lifetime,
        Protection.CARVE_OUTS: lambda: (
            (succeeds("read", "hidden"), succeeds("read", "hidden", carved)) == (True, False)
        ),
    }
