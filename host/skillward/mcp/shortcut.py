"""A short way for the plainest calls on standard input. The SDK's dispatch takes five times as long as a call.

It takes only what the SDK would treat exactly as one that it has already accepted on this connection: the same
`_meta`, a name and arguments and nothing more, no progress, key or approval. All else goes to the SDK.
"""

import asyncio
import logging
from collections.abc import Callable
from typing import Any, Literal

import msgspec
from mcp.shared.dispatcher import coerce_request_id
from mcp_types import INTERNAL_ERROR, SERVER_INFO_META_KEY
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic_core import from_json

from skillward import telemetry
from skillward.conversation import Conversation
from skillward.mcp import shapes
from skillward.mcp.server import ToolServer


class _Params(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    arguments: dict[str, Any] | None = None
    meta: dict[str, Any] | None = msgspec.field(default=None, name="_meta")


class _Call(msgspec.Struct, forbid_unknown_fields=True):
    jsonrpc: Literal["2.0"]
    id: int | str
    method: Literal["tools/call"]
    params: _Params


_DEEP = 100
_log = logging.getLogger("skillward")
_decode, _encode = msgspec.json.Decoder(_Call).decode, msgspec.json.Encoder().encode


class Shortcut:
    def __init__(self, server: ToolServer, chat: Conversation, write: Callable[[bytes], None]) -> None:
        self._server, self._chat, self._write = server, chat, write
        self._stamp = {SERVER_INFO_META_KEY: server.server_info_stamp}
        self._is_traced = telemetry.is_wanted()  # then the SDK's own spans are wanted too
        self.running: dict[object, asyncio.Task[None]] = {}

    def takes(self, line: bytes) -> bool:
        if (accepted := self._server.plain_call) is None or self._is_traced:
            return False
        try:
            call = _decode(line)
            if len(line) > _DEEP and line.count(b"[") + line.count(b"{") > _DEEP:
                from_json(line)  # the SDK's parser, for its limit on nesting
        except (ValueError, RecursionError):
            return False
        id, params, (meta, version) = coerce_request_id(call.id), call.params, accepted
        if params.meta != meta or id in self.running or self._chat.may_need_approval(params.name, params.arguments):
            return False
        self.running[id] = asyncio.create_task(self._answer(call, version in MODERN_PROTOCOL_VERSIONS))
        return True

    def cancel(self, id: int | str) -> None:
        if task := self.running.pop(coerce_request_id(id), None):
            task.cancel()

    async def _answer(self, call: _Call, is_modern: bool) -> None:
        name, arguments, message = call.params.name, call.params.arguments, dict[str, Any](jsonrpc="2.0", id=call.id)
        try:
            result = message["result"] = shapes.reply(
                await self._chat.acall(name, arguments), self._chat.find(name, arguments)
            )
            if is_modern:
                result.update(resultType="complete", _meta=self._stamp | result.get("_meta", {}))
            line = _encode(message)
        except Exception:
            _log.exception("a call over MCP failed")
            line = _encode(
                {"jsonrpc": "2.0", "id": call.id, "error": {"code": INTERNAL_ERROR, "message": "Internal error"}}
            )
        self.running.pop(coerce_request_id(call.id), None)  # past cancelling
        self._write(line + b"\n")
