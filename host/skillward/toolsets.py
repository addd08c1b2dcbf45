"""Learning the tools that depend on a skill's settings: from the cache, or by starting it under its real grant.

It is started for no user, so that what all callers are shown holds nothing of any one of them.
"""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from skillward.cell import Cell, Services
from skillward.home import digest, folder_name, write_whole
from skillward.party import Identity, Party
from skillward.result import Result, failed
from skillward.servers import Server
from skillward.skills import Skill, Tool
from skillward.sources import environment_stamp
from skillward.stamps import files_in, stamp
from skillward.ticket import Ticket
from skillward.vetting import MAX_DESCRIPTION, vet_offer
from skillward.waiting import IN_THREAD, finish
from skillward_plugins.description import TOOLSET, Offer
from skillward_policies.paths import PLACEHOLDER
from skillward_sandbox.handles import Unavailable

_log = logging.getLogger("skillward")
_AT_ONCE = 4
_REMOTE = 300.0  # nothing on this machine shows that a remote server has changed
_TURN, _FIRST_RETRY, _LAST_RETRY = 0.5, 2.0, 120.0


class Survey(msgspec.Struct, frozen=True):
    fingerprint: str
    due: float | None  # when to ask again, though nothing here has changed
    offer: Offer = Offer()
    error: str | None = None
    failures: int = 0


@dataclass(frozen=True, eq=False)
class _Subject:
    skill: Skill
    services: Services
    file: Path
    setting: str  # a digest of its code and its rules

    def fingerprint(self) -> str:
        return digest(self.setting, stamp(_inputs(self.skill)))


class Toolsets:
    """One lasts as long as its host. If that watches, a thread renews what is out of date, so no caller waits."""

    def __init__(self, watches: bool) -> None:
        self._watches = watches
        self._subjects: list[_Subject] = []
        self._known: dict[Path, Survey] = {}
        self._on_change: Callable[[], object] | None = None
        self._stopped = threading.Event()
        self._thread: threading.Thread | None = None

    def survey(self, services: Services, policy: str, skills: Sequence[Skill]) -> list[Survey]:
        subjects = []
        for skill in skills:
            assert skill.rules
            file = services.home.folder("cache", "toolsets") / f"{digest(policy, skill.key, skill.rules.config)}.json"
            subjects.append(_Subject(skill, services, file, digest(skill.identity, environment_stamp())))
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            surveys = list(pool.map(self._current, subjects))
        self._subjects = subjects
        self._keep_watch()
        return surveys

    def watch(self, on_change: Callable[[], object]) -> None:
        self._on_change = on_change
        self._keep_watch()

    def after_fork(self, services: Services) -> None:
        """The thread is gone, and the launcher is the parent's."""
        self._subjects = [replace(subject, services=services) for subject in self._subjects]
        self._stopped, self._thread, self._on_change = threading.Event(), None, None

    def stop(self) -> None:
        self._stopped.set()
        if self._thread and self._thread is not threading.current_thread():
            self._thread.join()

    def _current(self, subject: _Subject) -> Survey:
        fingerprint = subject.fingerprint()
        known = self._known.get(subject.file) if self._watches else None
        if known is None or known.fingerprint != fingerprint:
            with suppress(OSError, msgspec.DecodeError):
                known = msgspec.json.decode(subject.file.read_bytes(), type=Survey)
        if known is None or known.fingerprint != fingerprint or (_is_due(known) and not self._watches):
            return self._renew(subject, fingerprint, known)
        self._known[subject.file] = known
        return known

    def _renew(self, subject: _Subject, fingerprint: str, before: Survey | None) -> Survey:
        """If it fails and only time has passed, the tools stay, and their calls say what is wrong."""
        rules, began, lasting = subject.skill.rules, time.monotonic(), True
        assert rules
        try:
            offer, age = _ask(subject), rules.refresh_tools or (_REMOTE if rules.mcp.url else None)
            survey = Survey(fingerprint, age and time.time() + age, offer)
        except (Unavailable, OSError, ValueError) as error:
            problem = subject.services.vault.mask(None).text(" ".join(f"its tools cannot be listed: {error}".split()))
            if before is None or before.fingerprint != fingerprint or before.error:
                before = Survey(fingerprint, None, error=problem, failures=before.failures if before else 0)
            # The next host tries again at once, unless a server that hangs would hold up every start.
            lasting = time.monotonic() - began >= rules.start_timeout
            pause = _LAST_RETRY if lasting else min(_FIRST_RETRY * 2 ** min(before.failures, 10), _LAST_RETRY)
            survey = msgspec.structs.replace(before, due=time.time() + pause, failures=before.failures + 1)
        with suppress(OSError):
            if lasting:
                write_whole(subject.file, msgspec.json.encode(survey))
        self._known[subject.file] = survey
        return survey

    def _keep_watch(self) -> None:
        if self._on_change and self._subjects and not (self._thread and self._thread.is_alive()):
            self._thread = threading.Thread(target=self._run, args=[self._on_change], name="skillward", daemon=True)
            self._thread.start()

    def _run(self, on_change: Callable[[], object]) -> None:
        while not self._stopped.wait(_TURN):
            for subject in self._subjects:
                try:
                    before, fingerprint = self._known[subject.file], subject.fingerprint()
                    wanted = subject in self._subjects and not self._stopped.is_set()
                    if wanted and (before.fingerprint != fingerprint or _is_due(before)):
                        now = self._renew(subject, fingerprint, before)
                        if (now.fingerprint, now.offer, now.error) != (before.fingerprint, before.offer, before.error):
                            on_change()
                except Exception:
                    _log.exception("the tools of %s could not be renewed; trying again in a minute", subject.skill.name)
                    self._stopped.wait(60)


def _is_due(survey: Survey) -> bool:
    return survey.due is not None and survey.due < time.time()


def _inputs(skill: Skill) -> Iterator[str]:
    """The files that its tools come from. A folder of packages is itself stamped by each install."""
    assert skill.rules and skill.details
    base = PLACEHOLDER.sub(folder_name(None), skill.rules.base_path or "/")
    for name in sorted(skill.rules.config.keys() & set(skill.details.toolset or ())):
        setting = skill.rules.config[name]
        paths = setting if isinstance(setting, list) else [setting]
        yield from (os.path.join(base, path) for path in paths if isinstance(path, str) and "\0" not in path)
    if isinstance(skill.source, Server):
        for path in skill.source.code:
            is_library = path.endswith(("/site-packages", "/node_modules")) or skill.source.used
            yield from [path, f"{path}/.package-lock.json"] if is_library else files_in([path])


def _ask(subject: _Subject) -> Offer:
    skill = subject.skill
    assert skill.rules and skill.details
    rules, party = skill.rules.model_copy(update={"max_output": MAX_DESCRIPTION}), Party(Identity())
    party.folders |= dict.fromkeys(rules.placeholders, folder_name(None))
    ticket = Ticket(name := "listing them", {}, party, IN_THREAD)
    ticket.call_back = _refuse
    tool = Tool(name, "", {}, None, skill.name, "read", None, rules.start_timeout, "start_timeout", TOOLSET, TOOLSET)
    try:
        cell = Cell(replace(skill, rules=rules), None if rules.isolation == "shared" else party, subject.services)
        with closing(cell):
            result = finish(cell.seat(None).call(tool, ticket))
        if result.error:
            raise Unavailable(result.error.message)
    except Unavailable as error:
        personal = rules.placeholders or any(source.callback for source in rules.secret_sources)
        raise Unavailable(f"{error}" + " (tools are listed once for all, with no user)" * bool(personal)) from None
    return vet_offer(subject.services.vault.mask(None).value(result.value), skill.details)


async def _refuse(*call: object) -> Result:
    return failed("denied", "a toolset cannot call the application's tools: it is listed for no caller")
