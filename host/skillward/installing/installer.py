"""Staging what an operator names, looking at it behind the wall, and only then moving it into place."""

import json
import os
import re
import shutil
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic

import msgspec

from skillward.audit import AuditLog
from skillward.discovery import Discovery
from skillward.home import Home
from skillward.installing import environments, fetching, unpacking
from skillward.installing.locating import declares_plugin, name_of, packages_in
from skillward.installing.store import PYTHON, Entry, InstallError, Record, Store, same_origin
from skillward.manual import manual_in, read_manual, with_fields
from skillward.packages import missing_prerequisites
from skillward.plans import Launchers, Planner
from skillward.sources import GROUPS, distribution_name, sources_in
from skillward.stamps import content_hash
from skillward.vault import Vault
from skillward.vetting import spoken_digest
from skillward_plugins.description import SkillDescription
from skillward_plugins.protocol import Load
from skillward_policies.loading import nearest
from skillward_policies.model import Policy
from skillward_sandbox.litter import remove_all

_INLINE = re.compile(r"^# /// script\n((?:#(?! ///$)(?: .*)?\n)*+)(# ///$)?", re.MULTILINE)  # PEP 723
_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@|\?\S+")  # where a URL may hold a token


@dataclass(frozen=True)
class Candidate:
    """A package that is staged and valid. `before` is what it would replace."""

    record: Record
    skills: list[SkillDescription]
    notes: list[str]
    before: Record | None
    changed: list[str]  # the files that differ from those of `before`
    folder: Path = field(repr=False)


@dataclass(frozen=True)
class Installation:
    """A source can hold several packages. Each is installed or refused by itself."""

    installed: list[Candidate]
    refused: dict[str, str]


class Installer:
    def __init__(self, policy: Policy, home: Home, progress: Callable[[str], object] = len) -> None:
        self._policy, self._home, self._progress = policy, home, progress
        self._store = Store(home)

    def install(
        self,
        given: fetching.Given,
        *,
        folder: str | None = None,
        requirements: Sequence[str] = (),
        replace: bool = False,
        only: str | None = None,
        confirm: Callable[[Candidate], bool] = lambda _: True,
    ) -> Installation:
        """Raises `InstallError` if nothing was installed."""
        if not isinstance(given, bytes) and os.fspath(given).endswith(".py") and os.path.isfile(given):
            raise InstallError("a single .py file needs no installing: list it under `plugins` in the policy")
        outcome = Installation([], {})
        requirements = [
            os.path.abspath(wanted) if wanted.endswith(".whl") and os.path.isfile(wanted) else wanted
            for wanted in requirements
        ]
        self._store.sweep()
        try:
            with self._store.draft() as scratch, closing(Launchers()) as launchers:
                self._progress("Fetching it")
                fetched = fetching.fetch(given, scratch)
                discovery = Discovery(Planner(self._policy, self._home, [], launchers), self._home)
                for label, root in packages_in(fetched, folder).items():
                    if only and name_of(root, label) not in (None, only):
                        continue
                    with ExitStack() as stack:
                        try:
                            record = Record(
                                name=label, origin=fetched.origin, folder=folder, requirements=tuple(requirements)
                            )
                            entry = self._stage(root, fetched, record, stack.enter_context(self._store.draft()))
                            if only in (None, entry.record.name):
                                self._accept(self._examine(entry, discovery), outcome, replace, confirm)
                        except (InstallError, ValueError, OSError) as error:
                            outcome.refused[label] = str(error)
        except OSError as error:
            raise InstallError(str(error)) from None
        finally:
            self._store.sweep()
        if not outcome.installed:
            problems = [f"{label}: {problem}" for label, problem in outcome.refused.items()]
            raise InstallError("\n".join(problems) or f"{only} is no longer there")
        return outcome

    def upgrade(self, name: str, confirm: Callable[[Candidate], bool] = lambda _: True) -> Installation:
        old = self._installed(name).record
        if old.origin is None:
            raise InstallError(f"{name} was installed from bytes, so it cannot be fetched again")
        return self.install(
            old.origin, folder=old.folder, requirements=old.requirements, only=old.name, confirm=confirm
        )

    def edit(self, name: str, fields: Mapping[str, object]) -> None:
        """Change the frontmatter of an installed SKILL.md."""
        old = self._installed(name)
        if problem := self._store.problem(old):
            raise InstallError(problem)
        with self._store.draft() as folder:
            for part in old.folder.iterdir():
                if part.is_dir():
                    shutil.copytree(part, folder / part.name, symlinks=True)
            if (file := manual_in(folder / "skill")) is None:
                raise InstallError(f"{name} has no SKILL.md to edit")
            try:
                Path(file).write_text(with_fields(file, fields), encoding="utf-8")
                if read_manual(file, name).name != read_manual(manual_in(old.folder / "skill") or "", name).name:
                    raise ValueError("its grant is bound to its name; export it, rename it, and install that")
            except ValueError as error:
                raise InstallError(f"{name} cannot be changed so: {error}") from None
            record = msgspec.structs.replace(old.record, edits={**old.record.edits, **fields})
            with self._recorded("edit", name, f"{name}: {', '.join(fields)}"):
                self._store.commit(folder, record, replace=True)
        self._store.sweep()

    def remove(self, name: str) -> None:
        if name not in self._store.names():
            self._installed(name)
        with self._recorded("remove", name, name):
            self._store.remove(name)

    @contextmanager
    def _recorded(self, event: str, name: str, message: str) -> Iterator[None]:
        """The change is not made unless the audit log can be written. This deletes nothing from the log."""
        began, outcome, detail = monotonic(), "failed", {"package": name, "uid": os.getuid()}
        with closing(AuditLog(self._home, None, Vault(self._policy, None))) as audit:
            try:
                audit.ready()
            except OSError as error:
                raise InstallError(f"nothing was changed, since the audit log cannot be written: {error}") from None
            try:
                yield
                outcome = "ok"
                if entry := self._store.get(name):
                    detail |= {"sha256": entry.record.sha256, "packages": entry.record.packages}
            except (InstallError, OSError) as error:
                message = f"{message}: {error}"
                raise
            finally:
                text = _CREDENTIALS.sub("", message)
                audit.event(event, None, outcome, text, seconds=monotonic() - began, detail=detail)

    def _installed(self, name: str) -> Entry:
        if (entry := self._store.get(name)) is None:
            raise InstallError(
                f"{name} was not installed with `skillward install`; {nearest(name, self._store.names())}"
            )
        return entry

    def _stage(self, root: Path | None, fetched: fetching.Fetched, record: Record, folder: Path) -> Entry:
        (scratch := folder / "scratch").mkdir()
        name, wanted = record.name, None
        if root is None:
            wanted = fetched.origin
        elif root.is_file():
            wanted = str(root)
        elif root.is_dir():
            unpacking.refuse_escapes(root)
            if file := manual_in(root):
                unpacking.copy_folder(root, folder / "skill", skip=[".git"])
                unpacking.refuse_escapes(folder / "skill")
                file = manual_in(folder / "skill") or file
                name = read_manual(file, os.path.basename(record.name)).name
                old = self._store.get(name)
                if old and old.record.edits and same_origin(old.record, record):
                    record = msgspec.structs.replace(record, edits=old.record.edits)
                    Path(file).write_text(with_fields(file, record.edits), encoding="utf-8")
                self._add_libraries(folder, record.requirements, scratch)
            if not file or declares_plugin(root):
                wanted = str(environments.build_wheel(root, scratch, self._policy, self._progress))
        if wanted:
            self._progress("Installing its packages")
            environments.add_packages(folder / "site", [wanted, *record.requirements], scratch)
            name = distribution_name(
                re.split(r"-(?=\d)" if wanted.endswith(".whl") else r"[^\w.-]", os.path.basename(wanted))[0]
            )
        remove_all(str(scratch))
        places = [folder / "site", *folder.glob("libraries/*/")]
        packages = {
            package: version for place in places for package, version in environments.versions_in(place).items()
        }
        return Entry(
            folder, msgspec.structs.replace(record, name=name, packages=packages, python=PYTHON if packages else None)
        )

    def _add_libraries(self, folder: Path, extra: Sequence[str], scratch: Path) -> None:
        """One folder of packages for each set of dependencies that a script declares inline."""
        declared = {"": tuple(extra)}
        for script in (folder / "skill").rglob("*.py"):
            if (
                script.is_file()
                and (block := _INLINE.search(script.read_text("utf-8-sig", errors="replace")))
                and block[2]
            ):
                name = str(script.relative_to(folder / "skill"))
                try:
                    listed = tomllib.loads(re.sub(r"(?m)^# ?", "", block[1])).get("dependencies", [])
                    declared[name] = (*environments.by_name_only(msgspec.convert(listed, list[str]), name), *extra)
                except ValueError as error:
                    raise InstallError(f"the inline metadata of {name} is not valid: {error}") from None
        numbers = {wanted: str(number) for number, wanted in enumerate(dict.fromkeys(filter(None, declared.values())))}
        for wanted, number in numbers.items():
            self._progress(f"Installing {', '.join(wanted)}")
            environments.add_packages(folder / "libraries" / number, wanted, scratch)
        if numbers:
            index = {script: numbers[wanted] for script, wanted in declared.items() if wanted}
            (folder / "libraries/index.json").write_text(json.dumps(index))

    def _examine(self, entry: Entry, discovery: Discovery) -> Candidate:
        sources = sources_in(entry)
        if not sources:
            raise InstallError(
                f"it is no plugin: it has no SKILL.md, and no entry point in the group {' or '.join(GROUPS)}"
            )
        skills: list[SkillDescription] = []
        notes, described = [], {}
        for source, plugin in zip(sources, discovery.describe([Load(s, False) for s in sources]), strict=True):
            if plugin.error or not plugin.skills:
                raise InstallError(
                    f"it does not load:\n{plugin.error}" if plugin.error else "it offers no skill or tool"
                )
            skills += plugin.skills
            for skill in plugin.skills:
                rules = self._policy.rules(skill.about.name if skill.about.name in self._policy.skills else None)
                notes += [*skill.notes, *missing_prerequisites(skill, rules)]
            if source.dialect != "markdown":
                described[source.target] = spoken_digest(plugin)
        before = self._store.get(entry.record.name)
        record = msgspec.structs.replace(entry.record, described=described)
        return Candidate(
            record,
            skills,
            notes,
            before.record if before else None,
            _changed(before, entry) if before else [],
            entry.folder,
        )

    def _accept(
        self, candidate: Candidate, outcome: Installation, replace: bool, confirm: Callable[[Candidate], bool]
    ) -> None:
        if any(other.record.name == candidate.record.name for other in outcome.installed):
            raise InstallError(f"another skill in the same source is also named {candidate.record.name}")
        if not confirm(candidate):
            raise InstallError("not installed, since that was not agreed to; pass --yes to agree")
        name, origin = candidate.record.name, candidate.record.origin or "bytes"
        with self._recorded("upgrade" if candidate.before else "install", name, f"{name} from {origin}"):
            self._store.commit(candidate.folder, candidate.record, replace=replace)
        outcome.installed.append(candidate)


def _changed(old: Entry, new: Entry) -> list[str]:
    def hashes(entry: Entry) -> set[tuple[str, str]]:
        files = [file for file in entry.files() if not re.search(r"\.dist-info/|/__pycache__/", file)]
        return {
            (os.path.relpath(file, entry.folder).partition("/")[2], content_hash(str(entry.folder), [file]))
            for file in files
        }

    return sorted({name for name, _ in hashes(old) ^ hashes(new)})
