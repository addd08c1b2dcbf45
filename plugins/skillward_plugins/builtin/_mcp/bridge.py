"""An MCP client of either era, whatever carries its messages."""

import asyncio
import itertools
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import partial
from typing import Any

from skillward_plugins import Context, DynamicTool, SkillError, toolset
from skillward_plugins.builtin._mcp.content import result_of
from skillward_plugins.description import MAX_TOOLS

Message = dict[str, Any]

MODERN = "2026-07-28"
_HANDSHAKES = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
_CLIENT = {"name": "skillward", "version": "1"}
_ENVELOPE = {
    "io.modelcontextprotocol/protocolVersion": MODERN,
    "io.modelcontextprotocol/clientInfo": _CLIENT,
    "io.modelcontextprotocol/clientCapabilities": {},
}
_NOT_FOUND, _INVALID_PARAMS, _WRONG_VERSION = -32601, -32602, -32022
_FAREWELL = 0.12  # of the 0.2 s in which a cancelled call must end
_ROUNDS = 20


class Refused(SkillError):
    """The server has answered, with an error in place of a result."""

    def __init__(self, message: object, number: object = None, data: object = None) -> None:
        self.names_modern = number == _WRONG_VERSION and isinstance(data, dict) and MODERN in str(data.get("supported"))
        code = "invalid_arguments" if number == _INVALID_PARAMS else "tool_error"
        super().__init__(f"its server answered with an error: {message}", code)


class Bridge(ABC):
    eras: tuple[str, str]  # in the order in which they are tried

    def __init__(self) -> None:
        self.version: str | None = None  # as agreed; None until then
        self.schemas: dict[str, Any] = {}
        self._ids = itertools.count(1)
        self._callers: dict[object, Context] = {}
        self._greeting = asyncio.Lock()

    @abstractmethod
    async def exchange(self, request: Message, version: str | None, ctx: Context | None) -> Message:
        """Send a request, and return its response. All else that arrives goes to `hear`."""

    @abstractmethod
    async def tell(self, message: Message, version: str | None, ctx: Context | None) -> None:
        """Send what has no response."""

    @abstractmethod
    async def open(self) -> None:
        """Make ready for a new session."""

    @abstractmethod
    async def withdraw(self, notice: Message, ctx: Context | None) -> None:
        """Cancel a request."""

    async def health(self, ctx: Context) -> str:
        return f"Its server speaks MCP {await self.connect(ctx)}, and has {len(await self.tools(ctx))} tools."

    @toolset
    async def tools(self, ctx: Context) -> list[DynamicTool]:
        listed: list[Any] = []
        params: Message = {}
        for _ in range(MAX_TOOLS):
            page = await self.request("tools/list", params, ctx)
            if not isinstance(page.get("tools"), list):
                raise SkillError("its server's list of tools is malformed")
            listed += (tool for tool in page["tools"] if isinstance(tool, dict) and isinstance(tool.get("name"), str))
            if not page.get("nextCursor") or len(listed) > MAX_TOOLS:
                self.schemas = {tool["name"]: tool.get("inputSchema") for tool in reversed(listed)}
                return list(map(self._tool, listed))
            params = {"cursor": page["nextCursor"]}
        raise SkillError("its server's list of tools has no last page")

    def _tool(self, listed: Message) -> DynamicTool:
        hints = listed["annotations"] if isinstance(listed.get("annotations"), dict) else {}
        # A schema that only wraps an image in base64 would keep the image from the model.
        gives = None if "'mimeType'" in repr(listed.get("outputSchema")) else listed.get("outputSchema")
        return DynamicTool(
            listed["name"],
            partial(self._call, listed["name"], bool(gives)),
            listed.get("description") or "",
            listed.get("inputSchema") or {},
            gives,
            "read" if hints.get("readOnlyHint") is True else "write",  # a claim, which the host weighs
            listed.get("title") or hints.get("title"),
            problem=self.problem(listed),
        )

    def problem(self, listed: Message) -> str | None:
        match listed:
            case {"execution": {"taskSupport": "required"}}:
                return "it runs only as an MCP task, which is not supported"
        return None

    async def _call(self, name: str, typed: bool, arguments: Message, ctx: Context) -> Any:
        params: Message = {"name": name, "arguments": arguments}
        for _ in range(_ROUNDS):
            result = await self.request("tools/call", params, ctx)
            if result.get("resultType", "complete") == "complete":
                return result_of(result, typed)
            if result.get("inputRequests") or "requestState" not in result:
                break
            params["requestState"] = result["requestState"]  # it only wants to be asked again
        raise SkillError("its server wants input from the user or a model, which it cannot be given here")

    async def request(self, method: str, params: Message, ctx: Context | None) -> Message:
        return await self._ask(method, params, self.version or await self.connect(ctx), ctx)

    async def connect(self, ctx: Context | None) -> str:
        async with self._greeting:
            if self.version is None:
                await self.open()
                try:
                    self.version = await self._greet(self.eras[0], ctx)
                except Refused as refused:
                    self.version = await self._greet("modern" if refused.names_modern else self.eras[1], ctx)
            return self.version

    async def _greet(self, era: str, ctx: Context | None) -> str:
        if era == "modern":
            versions = (await self._ask("server/discover", {}, MODERN, ctx)).get("supportedVersions")
            if not (isinstance(versions, list) and MODERN in versions):
                raise Refused(f"it speaks MCP {versions!r:.200}")
            return MODERN
        hello = {"protocolVersion": _HANDSHAKES[0], "capabilities": {}, "clientInfo": _CLIENT}
        if (version := (await self._ask("initialize", hello, None, ctx)).get("protocolVersion")) not in _HANDSHAKES:
            raise Refused(f"it speaks MCP {version!r:.200}")
        await self.tell({"jsonrpc": "2.0", "method": "notifications/initialized"}, version, ctx)
        return str(version)

    async def _ask(self, method: str, params: Message, version: str | None, ctx: Context | None) -> Message:
        number = next(self._ids)
        meta: Message = dict(_ENVELOPE) if version == MODERN else {}
        if ctx and method == "tools/call":
            self._callers[number], meta["progressToken"] = ctx, number
        request = {
            "jsonrpc": "2.0",
            "id": number,
            "method": method,
            "params": params | ({"_meta": meta} if meta else {}),
        }
        try:
            response = await self.exchange(request, version, ctx)
        except asyncio.CancelledError:
            if number in self._callers:
                notice = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": number}}
                with suppress(TimeoutError, SkillError):
                    async with asyncio.timeout(_FAREWELL):
                        await self.withdraw(notice, ctx)
            raise
        finally:
            self._callers.pop(number, None)
        match response:
            case {"result": dict(result)}:
                return result
            case {"error": {"message": message} as error}:
                raise Refused(message, error.get("code"), error.get("data"))
        raise Refused("its response is malformed")

    async def hear(self, message: Message, ctx: Context | None) -> None:
        """Take a notification or a request. No capability was declared, so only a ping is served."""
        match message:
            case {"id": number, "method": method}:
                answer = (
                    {"result": {}} if method == "ping" else {"error": {"code": _NOT_FOUND, "message": "not offered"}}
                )
                await self.tell({"jsonrpc": "2.0", "id": number, **answer}, self.version, ctx)
            case {
                "method": "notifications/progress",
                "params": {"progressToken": int(token), "progress": int() | float() as done} as report,
            } if token in self._callers:
                total = report["total"] if isinstance(report.get("total"), int | float) else None
                with suppress(OverflowError):
                    self._callers[token].progress(done, total, report.get("message") or "")
