"""The console as an ASGI application: the page's files, and one table of all that the page may ask."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from pydantic import ValidationError, validate_call
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from skillward.approvals import NoSuchApproval
from skillward.console.activity import Activity
from skillward.console.calls import Calls
from skillward.console.editor import Conflict, Editor
from skillward.console.gate import HEADERS, Keys, refuse_strangers
from skillward.console.skills import Skills
from skillward.host import Host
from skillward.installing.store import InstallError
from skillward.waiting import ON_LOOP
from skillward_policies.decision import format_size
from skillward_policies.model import PolicyError

MAX_REQUEST, MAX_UPLOAD = 2_000_000, 100_000_000
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}

_log = logging.getLogger("skillward")


class Console:
    def __init__(self, host: Host, keys: Keys) -> None:
        self._keys = keys
        folder = Path(__file__).with_name("static")
        self._files = {f"/{file.name}": file for file in folder.iterdir() if file.suffix in _TYPES}
        self._files["/"] = self._files.pop("/index.html")
        skills, calls, activity, editor = Skills(host), Calls(host), Activity(host), Editor(host)
        table: dict[str, Callable[..., object]] = {
            "GET /api/status": skills.status,
            "GET /api/skills": skills.all,
            "GET /api/skill": skills.one,
            "GET /api/tools": skills.tools,
            "GET /api/export": skills.export,
            "POST /api/import": skills.install,
            "POST /api/switch": skills.switch,
            "POST /api/remove": skills.remove,
            "POST /api/health": skills.health,
            "POST /api/call": calls.call,
            "POST /api/stop": calls.stop,
            "GET /api/approvals": calls.approvals,
            "GET /api/approval": calls.approval,
            "POST /api/answer": calls.answer,
            "GET /api/records": activity.records,
            "GET /api/figures": activity.figures,
            "GET /api/files": editor.files,
            "GET /api/file": editor.open,
            "POST /api/check": editor.check,
            "POST /api/save": editor.save,
            "POST /api/discard": editor.discard,
            "POST /api/delete": editor.delete,
        }
        self._actions = {name: validate_call(action) for name, action in table.items()}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await self._answer(Request(scope, receive))
        except ClientDisconnect:
            return
        except asyncio.CancelledError:
            response = _json({"error": "the console was stopped before that had ended"}, 503)
        except Exception as error:
            response = _refusal(error)
        response.headers.update(HEADERS)
        await response(scope, receive, send)

    async def _answer(self, request: Request) -> Response:
        refuse_strangers(request.headers)
        path = request.scope["path"]
        if request.method == "GET" and (file := self._files.get(path)):
            return Response(file.read_bytes(), media_type=_TYPES[file.suffix])
        if (name := f"{request.method} {path}") == "POST /api/session":
            return _json({"token": self._keys.exchange(request.headers)})
        self._keys.require(request.headers)
        if name not in self._actions:
            raise HTTPException(404, "the console has no such address")
        given: dict[str, Any] = dict(request.query_params)
        if name == "POST /api/import":
            given["data"] = await _body(request, MAX_UPLOAD)
        elif request.method == "POST":
            given = msgspec.json.decode(await _body(request, MAX_REQUEST), type=dict[str, Any])
        answer = await ON_LOOP.block(partial(self._actions[name], **given))
        return Response(answer, media_type="application/zip") if isinstance(answer, bytes) else _json(answer)


async def _body(request: Request, limit: int) -> bytes:
    refusal = HTTPException(413, f"that is larger than {format_size(limit)}, which is the most that the console takes")
    if int(request.headers.get("content-length", 0)) > limit:
        raise refusal
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise refusal
    return bytes(body)


def _json(value: object, status: int = 200, headers: Any = None) -> Response:
    return Response(msgspec.json.encode(value, enc_hook=str), status, headers, "application/json")


def _refusal(error: Exception) -> Response:
    status, message, headers = 400, str(error), None
    if isinstance(error, HTTPException):
        status, message, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, ValidationError):
        message = "; ".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
    elif isinstance(error, Conflict):
        status = 409
    elif not isinstance(error, ValueError | OSError | RecursionError | PolicyError | InstallError | NoSuchApproval):
        _log.error("the console failed", exc_info=error)
        status, message = 500, "the console failed; its terminal has the traceback"
    return _json({"error": message.encode(errors="replace").decode()}, status, headers)
