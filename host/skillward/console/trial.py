"""Trying the editor's text behind the wall, before it may replace a version that runs."""

import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from importlib.machinery import PathFinder
from pathlib import Path

from msgspec.structs import replace

from skillward.bindings import Bindings
from skillward.cell import Cell
from skillward.discovery import Discovery
from skillward.home import folder_name
from skillward.host import Host
from skillward.offers import under
from skillward.packages import TOOLS as PACKAGE_TOOLS
from skillward.party import Identity, Party
from skillward.skills import Skill
from skillward.toolsets import Toolsets
from skillward.workers import DidNotStart
from skillward_plugins.description import SkillDescription
from skillward_plugins.protocol import Load, Source
from skillward_sandbox.handles import Unavailable
from skillward_sandbox.system import modules_in


@dataclass(frozen=True)
class Found:
    name: str
    key: str
    tools: list[str]
    is_new: bool


@dataclass
class Verdict:
    problem: str | None = None
    skills: list[Found] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class _Failed(Exception):
    pass


class Trial:
    """`scratch` is a folder in the state folder, which the caller has to itself."""

    def __init__(self, host: Host, name: str, scratch: Path) -> None:
        router = host._router()
        self._host, self._policy, self._services = host, router.policy, host._live.services
        self._discovery = Discovery(self._services.planner, self._services.home)
        self._bindings = Bindings(self._policy, self._services.home)
        self._copy, folder = scratch / name, self._policy.console.edit
        self._among = folder and os.path.realpath(folder)
        self._path = os.path.join(self._among or scratch, name)
        self._label = os.path.relpath(os.path.join(folder, name), self._policy.folder) if folder else name
        self._own = [skill for skill in router.skills if skill.source and skill.source.location == self._path]
        self._others = [skill for skill in router.skills if skill.source and skill not in self._own]

    def run(self, text: str, *, start: bool) -> Verdict:
        """It is imported with nothing granted. With `start`, each skill is then constructed under its own table."""
        verdict = Verdict()
        try:
            self._refuse_shadowing()
            self._copy.write_text(text, "utf-8", newline="")
            for skill in self._skills(source := self._source()):
                assert skill.key and skill.details
                is_new = not self._had(skill)
                if problem := next(self._objections(skill, is_new), None):
                    raise _Failed(problem)
                verdict.skills.append(Found(skill.name, skill.key, [tool.name for tool in skill.tools], is_new))
                needed = (skill.details.settings_schema or {}).get("required", ())
                if is_new and (lacking := [name for name in needed if skill.rules and name not in skill.rules.config]):
                    verdict.notes.append(
                        f"{skill.name} cannot start until skills.{skill.key}.config sets {lacking[0]}."
                    )
                elif start and skill.rules and (is_new or skill.rules.enabled):
                    self._start(skill)
            self._try_neighbours(source)
        except _Failed as failure:
            problem = self._services.vault.mask(None).text(str(failure))
            return Verdict(problem.replace(str(self._copy), self._copy.name))
        finally:
            self._copy.unlink(missing_ok=True)
        return verdict

    def _refuse_shadowing(self) -> None:
        """Neighbours import each other by name, so a new file must not have that of a module."""
        module = self._copy.stem
        places = [*filter(None, [self._among]), *sys.path]
        if not os.path.exists(self._path) and (
            module in sys.stdlib_module_names or PathFinder.find_spec(module, places)
        ):
            raise _Failed(f"there is a module {module} already; give the file another name")

    def _source(self) -> Source:
        modules = map(os.path.realpath, modules_in(self._among) if self._among else ())
        code = (str(self._copy), *(path for path in modules if os.path.dirname(path) == self._among))
        module, stamp = self._copy.stem, secrets.token_hex(8)
        snapshot = ((str(self._copy), self._copy.read_bytes()),)
        return Source("path", self._label, module, code[0], module, self._among, code, stamp=stamp, snapshot=snapshot)

    def _skills(self, source: Source) -> Iterator[Skill]:
        def describe(order: Load) -> tuple[tuple[SkillDescription, ...], bool]:
            (plugin,) = self._discovery.describe([order])
            if plugin.error:
                raise _Failed(plugin.error)
            return plugin.skills, plugin.fork_safe

        skills, fork_safe = describe(Load(source, in_template=False))
        is_helper = os.path.exists(self._path) and not any(own.details for own in self._own)  # for its neighbours
        if not skills and not is_helper:
            raise _Failed("it has no class that is marked with @skill")
        for details in skills:
            about = details.about
            key = next((key for key in (about.id, about.name) if key in self._policy.skills), None)
            rules = self._policy.rules(key)
            if rules.restricted_python:
                describe(Load(source, False, True, rules.imports))
            load = Load(source, fork_safe, rules.restricted_python, rules.imports)
            yield under(
                Skill(about.name, "enabled", details=details, load=load, key=key or about.name), rules, source.stamp
            )

    def _had(self, skill: Skill) -> bool:
        """Whether the file has this skill already. One that does not load cannot say, but the skill's table can."""
        assert skill.key and skill.source
        if all(own.details for own in self._own):
            return any(skill.key == (own.key or own.name) for own in self._own)
        return skill.key in self._policy.skills and bool(self._bindings.admits(skill.key, skill.source))

    def _objections(self, skill: Skill, is_new: bool) -> Iterator[str]:
        assert skill.details and skill.key and skill.rules and skill.source
        policy, names = self._policy, {skill.name, skill.details.about.id} - {None}
        yield from (f"{skill.name}_{name} cannot be offered: {why}" for name, why in skill.details.rejected.items())
        taken = set(PACKAGE_TOOLS)
        for other in self._others:
            assert other.source
            theirs = {
                other.name,
                other.key,
                other.source.kind != "builtin" and other.details and other.details.about.id,
            }
            if (is_new and names & theirs) or (other.key and other.key != skill.key and other.key in names):
                yield f'another skill, from {other.source.name}, is named "{other.name}"; choose another name'
            taken.update(tool.name for tool in (other.tools if other.status == "enabled" else ()))
        yield from (f'there is a tool "{tool.name}" already' for tool in skill.tools if tool.name in taken)
        if len(keys := names & policy.skills.keys()) > 1:
            yield f"its name and its id each have a table in {policy.label}"
        if keys:
            tables = [
                policy.skills[skill.key],
                *(a.skills[skill.key] for a in policy.agents.values() if skill.key in a.skills),
            ]
            if is_new and any(table.model_fields_set - {"enabled"} for table in tables):
                yield (
                    f"{policy.label} has rules for skills.{skill.key}, and a saved tool inherits no grant; "
                    "choose another name, or remove that table"
                )
            if self._bindings.admits(skill.key, skill.source) is False:
                yield f"skills.{skill.key} in {policy.label} belongs to another source; choose another name"
            ruled = {name for table in tables for name in table.tools} - {tool.key for tool in skill.tools}
            if ruled and skill.details.toolset is None:
                yield f"{policy.label} has rules for its tool {min(ruled)}, which is gone; remove those first"

    def _start(self, skill: Skill) -> None:
        assert skill.rules and skill.details
        party = Party(Identity())
        party.folders |= dict.fromkeys(skill.rules.placeholders, folder_name(None))
        shared = skill.rules.isolation == "shared"
        # What else keeps it from starting, such as a secret that only the application has, is not the text's fault.
        with suppress(Unavailable), closing(Cell(skill, None if shared else party, self._services)) as cell:
            try:
                cell.seat(None)
            except DidNotStart as error:
                raise _Failed(f"{skill.name} does not start: {error}") from None
            if skill.details.toolset is not None:
                (survey,) = Toolsets(watches=False).survey(self._services, str(self._copy), [skill])
                if survey.error:
                    raise _Failed(f"{skill.name}: {survey.error}")

    def _try_neighbours(self, source: Source) -> None:
        """Those that import this file must load with the new text too."""
        for other in self._others:
            if other.details and other.source and self._path in other.source.watched:
                files = dict(other.source.snapshot) | {self._path: source.snapshot[0][1]}
                changed = replace(other.source, stamp=source.stamp, snapshot=tuple(files.items()))
                if error := self._discovery.describe([Load(changed, in_template=False)])[0].error:
                    raise _Failed(f"{other.source.name} imports it, and would no longer load:\n{error}")
