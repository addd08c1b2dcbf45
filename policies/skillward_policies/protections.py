"""Named protections: each mechanism supplies some, each grant needs some, and `missing` compares them."""

from collections.abc import Set
from dataclasses import dataclass
from enum import StrEnum

MIN_LANDLOCK_ABI = 3  # the first that covers truncate


class Protection(StrEnum):
    FILES = "files"
    METADATA = "metadata"
    PROGRAMS = "programs"
    NETWORK = "network"
    SIGNALS = "signals"
    PRIVACY = "privacy"
    LIMITS = "limits"
    LIFETIME = "lifetime"
    CARVE_OUTS = "carve-outs"
    HOSTS = "hosts"


ALWAYS_NEEDED = frozenset(Protection) - {Protection.CARVE_OUTS, Protection.HOSTS}

PROMISES = {
    Protection.FILES: "no reading, writing or linking outside the grant",
    Protection.METADATA: "no chmod, chown or re-timing outside the grant",
    Protection.PROGRAMS: "only listed programs start",
    Protection.NETWORK: "no connection that the policy does not allow",
    Protection.SIGNALS: "no signal to a process outside",
    Protection.PRIVACY: "no tracing, and no other process's memory or environment",
    Protection.LIMITS: "memory, CPU time, processes and writes are bounded (sampled)",
    Protection.LIFETIME: "nothing outlives its worker or its host",
    Protection.CARVE_OUTS: "hidden and read-only paths inside a granted folder",
    Protection.HOSTS: "connections to allowed hosts, made and audited outside the wall",
}


@dataclass(frozen=True)
class Machine:
    """What probes found. For a mechanism that failed, `problems` has the reason, by the field's name."""

    linux: bool = False
    landlock_abi: int = 0
    seccomp: bool = False
    broker: bool = False
    namespaces: bool = False
    supervision: bool = False
    problems: tuple[tuple[str, str], ...] = ()


_LANDLOCK = "use Linux 6.2 or newer with Landlock on (add landlock to the lsm= boot option)"
_SECCOMP = "install libseccomp (Debian and Ubuntu: libseccomp2)"
_SUPERVISION = "mount /proc, on a kernel built with CONFIG_PROC_CHILDREN and CONFIG_TASK_IO_ACCOUNTING"
NAMESPACES_FIX = (
    "allow user namespaces (Docker: --security-opt seccomp=unconfined --security-opt apparmor=unconfined "
    "--security-opt systempaths=unconfined; Ubuntu 24.04: an AppArmor profile with `userns,` for this Python)"
)
_BROKER = "run where no other program holds the seccomp listener (WSL 2: networkingMode=nat)"
_NOT_LINUX = "skills run only on Linux: run Skillward in a Linux container, or in WSL 2 on Windows"


def mechanisms(machine: Machine, protection: Protection) -> tuple[str | None, str]:
    """What supplies a protection on this machine, or None; and what would."""
    landlock = machine.landlock_abi >= MIN_LANDLOCK_ABI
    spaces, broker = (machine.namespaces, "namespaces"), (machine.broker, "the broker")
    scoped = (machine.landlock_abi >= 6, "Landlock")
    both = [(landlock and machine.seccomp, "Landlock and seccomp")], _SECCOMP if landlock else _LANDLOCK
    supervised = [(machine.supervision, "the warden")], _SUPERVISION
    options, fix = {
        Protection.FILES: ([(landlock, "Landlock")], _LANDLOCK),
        Protection.METADATA: ([broker, (machine.seccomp, "seccomp, inside the grant too")], _SECCOMP),
        Protection.PROGRAMS: both,
        Protection.NETWORK: ([(machine.seccomp, "seccomp")], _SECCOMP),
        Protection.SIGNALS: ([scoped, spaces, broker], NAMESPACES_FIX),
        Protection.PRIVACY: both,
        Protection.LIMITS: supervised,
        Protection.LIFETIME: supervised,
        Protection.CARVE_OUTS: ([spaces], NAMESPACES_FIX),
        Protection.HOSTS: ([broker], _BROKER if machine.seccomp else _SECCOMP),
    }[protection]
    return next((name for present, name in options if present), None), fix if machine.linux else _NOT_LINUX


def missing(machine: Machine, needed: Set[Protection]) -> dict[Protection, str]:
    """The needed protections that this machine lacks, each with the fix."""
    found = {p: mechanisms(machine, p) for p in Protection if p in needed}
    return {protection: fix for protection, (supplier, fix) in found.items() if supplier is None}
