"""The tool editor: the files of the policy's `console.edit` folder.

Text that does not pass its trial never reaches that folder, where every host would load it. It is kept in the state
folder as a draft, so the running version and the text both outlast a restart.
"""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from pydantic import Field

from skillward.bindings import Bindings
from skillward.console.switches import set_enabled
from skillward.console.trial import Trial, Verdict
from skillward.home import digest, write_whole
from skillward.host import Host
from skillward.installing.store import held
from skillward.skills import Skill
from skillward_policies.model import Policy, PolicyError

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,59}\.py")
_MAX_TEXT = 500_000
Text = Annotated[str, Field(max_length=_MAX_TEXT)]


class Conflict(ValueError):
    """Going on would overwrite something that the operator has not seen."""


class _Draft(msgspec.Struct):
    version: Literal[1]
    base: str  # a digest of the file that it was made from
    text: str
    problem: str


def file_of(skill: Skill, policy: Policy) -> str | None:
    """The name under which the editor has this skill's source."""
    folder, name = os.path.split(skill.source.location if skill.source else "")
    editable = policy.console.edit and folder == os.path.realpath(policy.console.edit) and _NAME.fullmatch(name)
    return name if editable else None


class Editor:
    def __init__(self, host: Host) -> None:
        self._host = host

    def files(self) -> dict[str, Any]:
        if not (folder := self._policy().console.edit):
            return {"folder": None, "files": []}
        saved = {file.name for file in Path(folder).iterdir() if file.is_file() and not file.is_symlink()}
        drafts = {file.stem for file in self._drafts().glob("*.json")}
        names = sorted(filter(_NAME.fullmatch, saved | drafts))
        return {"folder": folder, "files": [{"name": name, "draft": name in drafts} for name in names]}

    def open(self, name: str, latest: bool = False) -> dict[str, Any]:
        """The draft, if there is one.

        If the file has changed since, the draft gets a revision that is out of date, as a stale tab would have. Then
        `latest` gives the file in its place.
        """
        stored, draft = self._read(name)
        if stored is None and draft is None:
            raise ValueError(f"there is no file {name}")
        revision = _revision(draft.base if draft else digest(stored), draft)
        if latest and draft and stored is not None and draft.base != digest(stored):
            revision, draft = _revision(digest(stored), draft), None
        try:
            text = draft.text if draft else (stored or b"").decode("utf-8-sig")
        except UnicodeDecodeError:
            raise ValueError(f"{name} is not in UTF-8, so the editor would damage it; convert it first") from None
        return {"text": text, "revision": revision, "problem": draft and draft.problem, "saved": stored is not None}

    def check(self, name: str, text: Text) -> Verdict:
        """With nothing granted. It needs no `console.edit`, and changes nothing."""
        with self._alone():
            return Trial(self._host, _checked(name), self._drafts()).run(text, start=False)

    def save(self, name: str, text: Text, revision: str | None, overwrite: bool = False) -> dict[str, Any]:
        """`revision` is what `open` or the last save gave; or None, for a file that must be new."""
        with self._alone():
            path, (stored, _) = self._path(name), self._read(name, None if overwrite else [revision])
            verdict = Trial(self._host, name, self._drafts()).run(text, start=True)
            if self._read(name)[0] != stored:
                raise Conflict(f"{name} was changed elsewhere just now")
            # First as a draft, so that the text is safe whatever fails below.
            draft = _Draft(1, digest(stored), text, verdict.problem or "it could not be written")
            write_whole(self._draft(name), msgspec.json.encode(draft))
            if not verdict.problem:
                try:
                    self._publish(path, text.encode(), verdict)
                except OSError as error:
                    verdict.problem = f"it could not be written: {error}"
            return {"verdict": verdict, **self.open(name)}

    def discard(self, name: str, revision: str) -> None:
        """Forget a draft."""
        with self._alone():
            if self.open(name)["revision"] != revision:
                raise Conflict(f"{name} was changed elsewhere since you opened it")
            self._draft(name).unlink(missing_ok=True)

    def delete(self, name: str, revision: str) -> None:
        with self._alone():
            path, (stored, _) = self._path(name), self._read(name, [revision])
            if stored is not None:
                with self._recorded("remove", path, stored):
                    set_enabled(self._host, dict.fromkeys(self._tables(name), False))
                    path.unlink()
            self._draft(name).unlink(missing_ok=True)
            self._host.reload()

    def _publish(self, path: Path, data: bytes, verdict: Verdict) -> None:
        """A skill that is new to the file is turned on, and one that has left it is turned off."""
        policy, mode = self._policy(), path.stat().st_mode & 0o777 if path.exists() else 0o644
        is_on = self._tables(path.name)
        switches = dict.fromkeys(is_on - {skill.key for skill in verdict.skills}, False)
        switches |= {skill.key: True for skill in verdict.skills if skill.is_new and skill.key not in is_on}
        with self._recorded("edit", path, data):
            write_whole(path, data)
            path.chmod(mode)
        self._draft(path.name).unlink()
        try:
            set_enabled(self._host, switches)
        except (PolicyError, OSError, ValueError) as error:
            verdict.notes.append(f"It is saved, but {policy.label} could not be changed to turn it on: {error}")

    def _tables(self, name: str) -> set[str]:
        """Those that are on, and are this file's. The bindings know that even of a file that does not load."""
        policy = self._policy()
        bindings, source = Bindings(policy, self._host._live.home), os.path.relpath(self._path(name), policy.folder)
        bound = {key for key, table in policy.skills.items() if table.enabled and bindings.source_of(key) == source}
        skills = self._host.skills()
        return bound | {s.key for s in skills if s.key and s.status == "enabled" and file_of(s, policy) == name}

    def _read(self, name: str, expected: list[str | None] | None = None) -> tuple[bytes | None, _Draft | None]:
        path, kept = self._path(name), self._draft(name)
        if path.is_symlink() or (path.exists() and not (path.is_file() and path.stat().st_size <= 4 * _MAX_TEXT)):
            raise ValueError(f"{name} is a link, is no plain file or is too large, so the editor leaves it alone")
        stored = path.read_bytes() if path.exists() else None
        draft = msgspec.json.decode(kept.read_bytes(), type=_Draft) if kept.exists() else None
        now = None if stored is None and draft is None else _revision(digest(stored), draft)
        if expected and now not in expected:
            raise Conflict(f"{name} was changed elsewhere since you opened it" if any(expected) else f"{name} exists")
        return stored, draft

    @contextmanager
    def _alone(self) -> Iterator[None]:
        with held(self._drafts(), alone=True):  # among all tabs, and all consoles on this state folder
            yield

    @contextmanager
    def _recorded(self, event: str, path: Path, data: bytes) -> Iterator[None]:
        """The change is not made unless the audit log can be written."""
        (audit := self._host._path.audit).ready()
        yield
        detail = {"file": str(path), "sha256": hashlib.sha256(data).hexdigest(), "uid": os.getuid()}
        audit.event(event, None, "ok", f"{path.name}, in the console", detail=detail)

    def _policy(self) -> Policy:
        return self._host._router().policy

    def _path(self, name: str) -> Path:
        if not (folder := (policy := self._policy()).console.edit):
            raise ValueError(f'saving and deleting are off; set console.edit = "FOLDER" in {policy.label}')
        return Path(folder, _checked(name))

    def _drafts(self) -> Path:
        return self._host._live.home.folder("console", "drafts", digest(self._policy().console.edit)[:16])

    def _draft(self, name: str) -> Path:
        return self._drafts() / f"{_checked(name)}.json"


def _checked(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise ValueError("a file's name starts with a letter, has up to 60 letters, digits, _ or -, and ends in .py")
    return name


def _revision(base: str, draft: _Draft | None) -> str:
    return digest(base, draft and draft.text)
