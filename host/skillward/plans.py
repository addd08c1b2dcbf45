"""From a grant to the plan of its wall, or to the reason why this machine cannot build that wall."""

import dataclasses
import os
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from skillward.grants import limits_of, make_grant
from skillward.home import Home
from skillward_plugins.protocol import Load, Source
from skillward_policies.grant import Grant
from skillward_policies.model import Policy
from skillward_policies.paths import within_any
from skillward_policies.protections import ALWAYS_NEEDED, NAMESPACES_FIX, Machine, Protection, missing
from skillward_sandbox import system
from skillward_sandbox.handles import Launcher, Unavailable
from skillward_sandbox.plan import Access, Plan

if TYPE_CHECKING:
    from skillward_sandbox.carveouts import CarveOuts

# Two built-ins are special, because their code is ours. `files` checks the carve-outs itself on every
# call, and `shell` needs the shells, whose every line it has judged.
_GUARDS_ITSELF = "skillward_plugins.builtin.files"
_RUNS_SHELLS = "skillward_plugins.builtin.shell"


class Planner:
    def __init__(self, policy: Policy, home: Home, sources: Sequence[Source], launcher: Launcher) -> None:
        self._policy, self._home, self._sources, self._launcher = policy, home, sources, launcher

    def machine(self) -> Machine:
        """What was probed, less what the policy's `[wall]` leaves out."""
        found, wall = self._launcher.greeting().machine, self._policy.wall
        abi = min(found.landlock_abi, wall.landlock_abi or found.landlock_abi)
        return dataclasses.replace(found, namespaces=found.namespaces and wall.namespaces, landlock_abi=abi)

    def empty_grant(self, source: Source) -> Grant:
        return Grant(
            source.title, self._policy.label, limits_of(self._policy.rules()), hidden=(str(self._home.root),)
        )

    def grant(self, key: str, user_folder: str) -> Grant:
        import_path = self._launcher.greeting().import_path
        return make_grant(self._policy, key, user_folder, self._home, self._sources, import_path)

    def plan(self, grant: Grant, order: Load, state: Path | None) -> "tuple[Plan, CarveOuts]":
        """Raises `Unavailable`. The caller closes the carve-outs, which watch for more."""
        machine, source = self.machine(), order.source
        if lacking := missing(machine, ALWAYS_NEEDED):
            fixes = "; ".join(dict.fromkeys(lacking.values()))
            raise Unavailable(f"this machine cannot enforce {', '.join(lacking)}: {fixes}")
        from skillward_sandbox.carveouts import CarveOuts  # it loads only on Linux

        import_path, path = self._launcher.greeting().import_path, system.search_path()
        own = source.target if source.kind == "builtin" else None
        read = [*system.libraries(), *system.importable(import_path), *source.code, *grant.read]
        programs = [*grant.commands.programs, *(["bash", "sh"] if own == _RUNS_SHELLS else [])]
        execute = system.programs(programs, path, grant.base_path)

        guarded = own == _GUARDS_ITSELF
        fixed: dict[str, Access] = {path: "read" for path in grant.protected if within_any(path, grant.write)}
        fixed |= {path: "hidden" for path in grant.hidden if within_any(path, [*read, *grant.write])}
        nothing = dataclasses.replace(grant, read=(), write=())
        carve_outs = CarveOuts(nothing if guarded and not machine.namespaces else grant, watch=not guarded)
        found = carve_outs.found | fixed
        if (found or grant.deny) and not guarded and missing(machine, {Protection.CARVE_OUTS}):
            carve_outs.close()
            raise Unavailable(_without_carve_outs(grant, fixed, carve_outs.found))

        environment = {"PATH": path, "LANG": "C.UTF-8", "GIT_CONFIG_NOSYSTEM": "1"}
        plan = Plan(
            machine=machine,
            limits=grant.limits,
            read=read,
            write=[*grant.write, *([str(state)] if state else [])],
            execute=execute,
            listable=system.resolved([*import_path, *filter(None, [source.among])]),
            carve_outs=found,
            temp=str(self._home.folder("tmp") / secrets.token_hex(6)),
            directory=grant.base_path,
            environment=environment | {name: os.environ[name] for name in ["TZ"] if name in os.environ},
            log=str(self._home.log(grant.skill)),
            payload=msgspec.msgpack.encode(order),
        )
        return plan, carve_outs


def _without_carve_outs(grant: Grant, fixed: dict[str, Access], found: dict[str, Access]) -> str:
    """The change that lets a skill run where there are no namespaces."""
    table, changes = f"skills.{grant.skill}", []
    if grant.deny:
        changes.append(f"remove {table}.paths.deny, and grant only folders that hold nothing to hide")
    elif hidden := [path for path, access in found.items() if access == "hidden"]:
        changes.append(f"make {hidden[0]} readable, or move it out of the grant")
    if git := [path for path, access in found.items() if access == "read"]:
        changes.append(f'set {table}.git = "write", which lets it change {git[0]} (or set read_only = true)')
    for path, access in list(fixed.items())[:3]:
        changes.append(
            f"set SKILLWARD_HOME to a folder outside the grant, in place of {path}"
            if access == "hidden"
            else f"move {path} out of the folders that it may write"
        )
    return (
        f"its grant needs carve-outs, and those need namespaces, which are not available here. "
        f"To run it as things are, {'; and '.join(changes)}. Or {NAMESPACES_FIX}"
    )
