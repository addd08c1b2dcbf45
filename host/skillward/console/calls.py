"""Trying a tool, and answering the calls that wait for approval."""

import base64
import json
import secrets
from typing import Any

from pydantic import BaseModel, ConfigDict
from pydantic_core import from_json

from skillward.approvals import LATER
from skillward.conversation import Conversation
from skillward.home import digest
from skillward.host import Host
from skillward.party import Audience, Identity, Party
from skillward.receipts import Receipt
from skillward.result import Result

_BY = "the console's operator"
_MAX_TEXT, _MAX_FILES, _EXCERPT, _LISTED = 200_000, 20_000_000, 4000, 50


class Caller(BaseModel):
    model_config = ConfigDict(extra="forbid")

    user: str | None = None
    roles: tuple[str, ...] = ()
    agent: str | None = None
    attributes: dict[str, str] = {}


class Calls:
    """Each caller has one conversation for as long as the console runs, so a skill remembers its earlier calls."""

    def __init__(self, host: Host) -> None:
        self._host, self._run = host, secrets.token_hex(16)
        self._excerpts: dict[str | None, dict[str, Any]] = {}  # since arguments may be large, and the page keeps asking

    def call(self, tool: str, arguments: str, caller: Caller, audience: Audience = "agent") -> dict[str, Any]:
        """Arguments and values cross as JSON text, since a browser would round a large integer."""
        return _shown(self._conversation(caller, audience).call(tool, from_json(arguments, allow_inf_nan=False)))

    def stop(self, caller: Caller, audience: Audience = "agent") -> None:
        self._conversation(caller, audience).cancel()

    def approvals(self) -> dict[str, Any]:
        waiting = self._host._path.receipts.waiting()
        oldest, known = waiting[:_LISTED], self._excerpts
        self._excerpts = known = {r.approval: known.get(r.approval) or _about(r, _EXCERPT) for r in oldest}
        return {"total": len(waiting), "oldest": [known[r.approval] | {"obstacle": self._obstacle(r)} for r in oldest]}

    def approval(self, id: str) -> dict[str, Any]:
        receipt = self._host._receipt(id)
        return _about(receipt, None) | {"obstacle": self._obstacle(receipt)}

    def answer(self, id: str, approve: bool) -> dict[str, Any]:
        if not approve:
            return _shown(self._host.reject(id, by=_BY))
        if (receipt := self._host._receipt(id)).state == "waiting" and (obstacle := self._obstacle(receipt)):
            raise ValueError(obstacle)
        return _shown(self._host.approve(id, by=_BY))

    def _conversation(self, caller: Caller, audience: Audience) -> Conversation:
        who = Identity(**caller.model_dump(), audience=audience)
        return self._host.following(who, f"console-{digest(self._run, who)[:24]}", approve=LATER)

    def _obstacle(self, receipt: Receipt) -> str | None:
        """An approved call runs once, in this process. One that would fail here must go on waiting for its own."""
        call, router = receipt.deferred, self._host._router()
        known = call.who.agent is None or call.who.agent in router.policy.agents
        route = router.find(call.tool, receipt.shown().arguments, Party(call.who)) if known else None
        if call.via or not route or not (rules := route.skill.rules):
            why = "it is the application's own tool, or one that this policy does not have"
        elif rules.calls or any(source.callback for source in rules.secret_sources):
            why = "its skill needs the application's tools or secrets"
        elif call.who.asks_roles:
            why = "only the application knows whether its caller still has access"
        elif route.skill.identity != call.skill:
            why = "it was asked for under other code or rules than the console has"
        else:
            return None
        return f"The console cannot run this call: {why}. It goes on waiting for an answer in the application."


def _about(receipt: Receipt, room: int | None) -> dict[str, Any]:
    approval = receipt.shown()
    text = approval.shown
    about = {"id": approval.id, "tool": approval.tool, "user": approval.user, "asked": approval.asked}
    return about | {"shown": text[:room], "whole": text[:room] == text}


def _shown(result: Result) -> dict[str, Any]:
    files = [(file.name, file.mime_type, file.data) for file in result.files]
    if result.mime_type and not files:
        files = [("result", result.mime_type, result.value)]
    structured = not result.mime_type and result.value is not None and not isinstance(result.value, str)
    value = json.dumps(result.value, indent=2, ensure_ascii=False) if structured else None
    text = "" if value and _same(result.text, result.value) else result.text
    if isinstance(result.value, str) and not text.startswith(result.value):
        value = result.value
    error, small = result.error, sum(len(data) for *_, data in files) <= _MAX_FILES
    return {
        "code": error and error.code,
        "text": _cut(error.message if error else text),
        "value": value and _cut(value),
        "rule": error and error.rule,
        "traceback": error and error.traceback,
        "approval": result.approval,
        "files": [
            {"name": name, "type": kind, "size": len(data), "data": base64.b64encode(data).decode() if small else None}
            for name, kind, data in files[:_LISTED]
        ],
    }


def _same(text: str, value: object) -> bool:
    try:
        return bool(from_json(text) == value)
    except ValueError:
        return False


def _cut(text: str) -> str:
    more = len(text) - _MAX_TEXT
    return text if more <= 0 else f"{text[:_MAX_TEXT]}\n[{more:,} more characters; `skillward call` prints all]"
