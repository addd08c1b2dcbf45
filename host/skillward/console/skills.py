"""The Skills and Tools pages."""

import secrets
import tempfile
import threading
from pathlib import Path
from time import monotonic
from typing import Any

from skillward import reports
from skillward.audit import History
from skillward.console.calls import Caller
from skillward.console.editor import Conflict, file_of
from skillward.console.switches import set_enabled
from skillward.crashes import Crashes, crashing
from skillward.health import Checkup, examine
from skillward.home import digest
from skillward.host import Host
from skillward.installing.store import InstallError
from skillward.routes import Router
from skillward.skills import Skill

_FRESH = 1.0  # seconds before the log is searched for crashes again
_BRIEF = 200


class Skills:
    """Two skills may claim one name, so the page names one by its source too."""

    def __init__(self, host: Host) -> None:
        self._host, self._lock = host, threading.Lock()
        self._crashes: dict[str, Crashes] = {}
        self._searched = -_FRESH
        self._loaded: tuple[Router | None, str] = None, ""

    def status(self) -> dict[str, Any]:
        """Asked every few seconds. `edition` changes when the pages about skills would."""
        host, router = self._host, self._host._router()
        if self._loaded[0] is not router:
            self._loaded = router, secrets.token_hex(8)
        return {
            "policy": host.policy.file,
            "policy_error": host.policy_error,
            "agents": list(host.policy.agents),
            "waiting": len(host._path.receipts.waiting()),
            "edition": digest(self._loaded[1], self._crashing()),
        }

    def all(self) -> list[dict[str, Any]]:
        crashes = self._crashing()
        return [_row(parts, crashes) for parts in reports.grouped(self._host.skills())]

    def one(self, name: str, source: str = "") -> dict[str, Any]:
        parts, policy = self._parts(name, source), self._host.policy
        first, described = parts[0], [reports.describe(part, policy) for part in parts]
        tools = [
            tool for part, report in zip(parts, described, strict=True) if part.details for tool in report["tools"]
        ]
        requests = {(row["key"], row["value"]): row for report in described for row in report.get("requests", ())}
        is_on = bool(first.key and policy.rules(first.key).enabled)
        return {
            **_row(parts, self._crashing()),
            "description": described[0].get("description", ""),
            "grant": described[0].get("grant", {}),
            "requests": list(requests.values()),
            "tools": tools,
            "is_package": any(part.is_package for part in parts),
            "installed": bool(first.source and (first.source.stored or first.source.problem)),
            "file": file_of(first, policy),
            # The table is not a broken namesake's to turn off.
            "can_disable": is_on and self._host.skill(name) in parts,
            "can_enable": not is_on and not first.error and bool(first.details),
            "audience": "mcp" if first.rules and first.rules.audience == "mcp" else "agent",
        }

    def tools(self) -> list[dict[str, Any]]:
        return [
            {
                "name": tool.name,
                "skill": skill.name,
                "source": reports.origin(skill),
                "level": tool.level,
                "description": tool.description.partition("\n\n")[0][:_BRIEF],
                "offered": reports.is_offered(skill, tool),
            }
            for skill in self._host.skills()
            if skill.status == "enabled"
            for tool in skill.tools
        ]

    def install(self, data: bytes, replace: bool = False) -> dict[str, Any]:
        try:
            outcome = self._host.install(data, replace=replace)
        except InstallError as error:
            problem, advice, _ = str(error).partition("; replace it with --replace")
            raise (Conflict(problem) if advice else error) from None
        installed = [
            {"name": package.skills[0].about.name, "source": package.record.name} for package in outcome.installed
        ]
        return {"installed": installed, "refused": outcome.refused}

    def switch(self, name: str, enabled: bool, source: str = "") -> None:
        skill = self._parts(name, source)[0]
        if enabled and (skill.error or not skill.details):
            raise ValueError(f"{name} cannot be enabled yet: {skill.error or '; '.join(skill.notes)}")
        set_enabled(self._host, {skill.key or skill.name: enabled})

    def remove(self, source: str) -> None:
        self._host.remove(source)

    def export(self, name: str) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            self._host.export(name, file := Path(folder, "skill.zip"))
            return file.read_bytes()

    def health(self, name: str, caller: Caller) -> Checkup:
        return examine(self._host, name, caller.model_dump())[0]

    def _parts(self, name: str, source: str) -> list[Skill]:
        named = (s for s in self._host.skills() if s.name == name and source in ("", reports.origin(s)))
        return min(reports.grouped(named), key=lambda parts: bool(parts[0].error), default=None) or [
            self._host.skill(name)
        ]

    def _crashing(self) -> dict[str, Crashes]:
        with self._lock:
            if monotonic() > self._searched + _FRESH:
                self._crashes, self._searched = crashing(History(self._host._live.home)), monotonic()
            return self._crashes


def _row(parts: list[Skill], crashing: dict[str, Crashes]) -> dict[str, Any]:
    skill, row = parts[0], reports.summary(*parts)
    if skill.status == "enabled" and (crashes := crashing.get(skill.key or "")):
        row |= {"status": "unhealthy" if crashes.affects(None) else "degraded", "error": crashes.message}
    return row | {"description": skill.details.about.description[:_BRIEF] if skill.details else ""}
