"""From a grant to the plan of its wall, or to the reason why this machine cannot build that wall."""

import dataclasses
import json
import os
import secrets
import socket
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from skillward import WORKER_ENTRY
from skillward.grants import Granter, limits_of
from skillward.home import Home
from skillward.servers import Server
from skillward_plugins.protocol import Load, Source
from skillward_policies.grant import Grant, reaches
from skillward_policies.model import Policy
from skillward_policies.paths import within_any
from skillward_policies.protections import ALWAYS_NEEDED, NAMESPACES_FIX, Machine, Protection, missing
from skillward_policies.rules import SkillRules
from skillward_sandbox import system
from skillward_sandbox.handles import Launcher, Template, Unavailable
from skillward_sandbox.plan import Access, Greeting, Plan
from skillward_sandbox.programs import Programs

if TYPE_CHECKING:  # these load only on Linux
    from skillward_sandbox.carveouts import CarveOuts
    from skillward_sandbox.watcher import Watcher

# Two built-ins are special, because their code is ours. `files` checks the carve-outs itself on every
# call, and `shell` needs the shells, whose every line it has judged.
_GUARDS_ITSELF = "skillward_plugins.builtin.files"
_RUNS_SHELLS = "skillward_plugins.builtin.shell"
_ENVIRONMENT = {"LANG": "C.UTF-8", "GIT_CONFIG_NOSYSTEM": "1", "RES_OPTIONS": "use-vc attempts:1", "LOCALDOMAIN": "."}
_CERTIFICATES = (
    "SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE CURL_CA_BUNDLE GIT_SSL_CAINFO NODE_EXTRA_CA_CERTS PIP_CERT"
)


class Launchers:
    """One that has the runtime imported, and one for plugins that bring their own packages. Each starts on use."""

    def __init__(self) -> None:
        self.warm, self.bare = Launcher(WORKER_ENTRY), Launcher(WORKER_ENTRY, preload=False)

    def launch(self, plan: Plan, *egress: Callable[[socket.socket], object]) -> Template:
        return (self.bare if plan.site else self.warm).launch(plan, *egress)

    def greeting(self) -> Greeting:
        return self.warm.greeting()

    def close(self) -> None:
        self.warm.close()
        self.bare.close()


class Planner:
    def __init__(self, policy: Policy, home: Home, sources: Sequence[Source], launcher: Launchers) -> None:
        self.launcher = launcher
        self.policy, self._home, self._sources = policy, home, sources
        self._granter = Granter(policy, home, sources)

    def using(self, launcher: Launchers) -> "Planner":
        return Planner(self.policy, self._home, self._sources, launcher)

    def machine(self) -> Machine:
        """What was probed, less what the policy's `[wall]` leaves out."""
        found, wall = self.launcher.greeting().machine, self.policy.wall
        abi = min(found.landlock_abi, wall.landlock_abi or found.landlock_abi)
        return dataclasses.replace(found, namespaces=found.namespaces and wall.namespaces, landlock_abi=abi)

    @cached_property
    def discovery_rules(self) -> SkillRules:
        """Until a plugin is loaded nobody knows which table is its own, so it gets the roomiest limits."""
        tables = [self.policy.rules(name) for name in (None, *self.policy.skills)]
        keys = ("memory", "start_timeout", "max_threads", "max_open_files", "max_processes")
        return tables[0].model_copy(update={key: max(getattr(rules, key) for rules in tables) for key in keys})

    def public(self) -> list[str]:
        """What every skill can read."""
        return [*system.libraries(), *system.importable(self.launcher.greeting())]

    def empty_grant(self, title: str) -> Grant:
        return Grant(title, self.policy.label, limits_of(self.discovery_rules), hidden=self._granter.hidden())

    def grant(self, key: str, rules: SkillRules, folders: Mapping[str, str]) -> Grant:
        return self._granter.grant(key, rules, folders, self.launcher.greeting())

    def plan(
        self, grant: Grant, order: Load, state: Path | None = None, variables: Mapping[str, str] = {}
    ) -> "tuple[Plan, CarveOuts]":
        """Raises `Unavailable`. The caller closes the carve-outs, which watch for more."""
        machine, source, python = self.machine(), order.source, self.launcher.greeting()
        connects = bool(grant.allow_hosts or grant.listen)
        if lacking := missing(machine, ALWAYS_NEEDED | ({Protection.HOSTS} if connects else set())):
            fixes = "; ".join(dict.fromkeys(lacking.values()))
            raise Unavailable(f"this machine cannot enforce {', '.join(lacking)}: {fixes}")

        own = source.target if source.kind == "builtin" else None
        shells = ["bash", "sh"] if own == _RUNS_SHELLS and reaches(grant.level, "execute") else []
        server = source.programs if isinstance(source, Server) else ()
        programs = Programs(grant, [*grant.programs, *shells, *server], self._granter.untrusted)
        # Where the host is told to find its certificates, a skill that connects finds them too.
        certificates = {name: os.environ[name] for name in _CERTIFICATES.split() if connects and name in os.environ}
        read = [
            *self.public(),
            *system.resolved(certificates.values()),
            *source.code,
            *programs.read,
            *grant.read,
        ]
        carve_outs = self._carve_outs(grant, [*read, *programs.execute], machine, guards_itself=own == _GUARDS_ITSELF)
        # Installed code lies in the state folder, so where that is covered, its own part must show through.
        covered = {str(self._home.root)} & carve_outs.found.keys()
        code = system.resolved(source.code) if covered else []
        shown: dict[str, Access] = {path: "read" for path in code if within_any(path, covered)}
        inherited = {name: os.environ[name] for name in ["TZ"] if name in os.environ}
        if shells:  # or bash would look its user up, through the broker, each time that it starts
            inherited["SHELL"] = "/bin/bash"
        commits = grant.git_writable and "git" in grant.programs
        plan = Plan(
            machine=machine,
            limits=grant.limits,
            read=read,
            write=[*grant.write, *([str(state)] if state else [])],
            execute=sorted(programs.execute),
            execute_temp=not programs.execute.isdisjoint(grant.write),
            listable=system.resolved([*python.import_path, *filter(None, [source.among])]),
            carve_outs=carve_outs.found | shown,
            temp=str(self._home.folder("tmp") / secrets.token_hex(6)),
            directory=grant.base_path,
            environment={**_ENVIRONMENT, **inherited, **certificates, **variables, "PATH": programs.path},
            home_files={".gitconfig": self._git_identity} if commits else {},
            log=str(self._home.log(grant.skill)),
            site=source.site,
            payload=msgspec.msgpack.encode(order),
        )
        return plan, carve_outs

    def _carve_outs(self, grant: Grant, readable: list[str], machine: Machine, *, guards_itself: bool) -> "CarveOuts":
        from skillward_sandbox.carveouts import CarveOuts

        reachable = frozenset([*readable, *grant.write])
        fixed: dict[str, Access] = {path: "read" for path in grant.protected if within_any(path, grant.write)}
        for path in (path for path in grant.hidden if within_any(path, reachable)):
            if os.path.exists(path):
                fixed[path] = "hidden"
            elif not guards_itself:
                raise Unavailable(f"the secret's file {path} lies in its grant, and cannot be hidden until it exists")
        if guards_itself:
            return CarveOuts(grant, fixed, watcher=None)
        carve_outs = CarveOuts(grant, fixed, watcher=self._watcher)
        if (carve_outs.found or grant.deny) and missing(machine, {Protection.CARVE_OUTS}):
            carve_outs.close()
            raise Unavailable(self._without_carve_outs(grant, carve_outs.found, fixed))
        return carve_outs

    @cached_property
    def _watcher(self) -> "Watcher":
        from skillward_sandbox.watcher import Watcher

        return Watcher()

    @cached_property
    def _git_identity(self) -> str:
        """A commit needs a name and an address. Nothing else of the operator's git settings is passed on."""
        lines = ["[user]"]
        for key in ("name", "email"):
            with suppress(OSError, subprocess.SubprocessError):
                command = ["git", "config", "--global", "--includes", f"user.{key}"]
                value = subprocess.check_output(command, cwd="/", text=True, errors="replace").strip()
                lines.append(f"{key} = {json.dumps(value, ensure_ascii=False)}")
        return "\n".join([*lines, ""])

    def _without_carve_outs(self, grant: Grant, found: dict[str, Access], fixed: dict[str, Access]) -> str:
        """The change that lets a skill run where there are no namespaces."""
        table, changes, outer = f"skills.{grant.skill}", [], frozenset(fixed)
        searched = {path: access for path, access in found.items() if path not in fixed}
        if grant.deny:
            changes.append(f"remove {table}.paths.deny, and grant only folders that hold nothing to hide")
        elif hidden := [path for path, access in searched.items() if access == "hidden"]:
            changes.append(f"make {hidden[0]} readable, or move it out of the grant")
        if git := [path for path, access in searched.items() if access == "read"]:
            changes.append(f'set {table}.git = "write", which lets it change {git[0]} (or set read_only = true)')
        for path, access in sorted(fixed.items()):
            if path == str(self._home.root):
                changes.append(f"set SKILLWARD_HOME to a folder outside the grant, in place of {path}")
            elif not within_any(os.path.dirname(path), outer):
                changes.append(f"move {path} out of the folders that it may {'write' if access == 'read' else 'read'}")
        return (
            "its grant needs carve-outs, and those need namespaces, which are not available here. "
            f"To run it as things are, {'; and '.join(changes)}. Or {NAMESPACES_FIX}"
        )
