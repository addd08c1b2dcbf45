"""One caller's tools as an MCP server, for either transport and either revision."""

import asyncio
import importlib.metadata
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.models import InitializationOptions
from mcp.server.session import ServerSession
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ResourcesListChanged, ToolsListChanged
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from skillward.approvals import LATER, Approval, NoSuchApproval
from skillward.conversation import MAX_KEY, Conversation
from skillward.mcp import shapes
from skillward.mcp.resources import Resources
from skillward.result import Result

Request = ServerRequestContext[Any]

MAX_SESSIONS = 1000
_KEY = "skillward/idempotencyKey"
_NOTHING_TO_FILL_IN: Any = {"type": "object", "properties": {}}


class ToolServer(Server[Any]):
    """`chat` gives the conversation that a request belongs to. With no request, it gives any of this caller's."""

    plain_call: tuple[object, str] | None = None  # the `_meta` and the revision of the last one that came

    def __init__(self, chat: Callable[[Request | None], Conversation], resources: Mapping[str, str]) -> None:
        self._chat, self._bus = chat, InMemorySubscriptionBus()
        self._sessions: dict[str, ServerSession] = {}  # of clients from before 2026, which are told without asking
        super().__init__(
            "skillward",
            version=importlib.metadata.version("skillward"),
            instructions=chat(None).instructions() or None,
            on_list_tools=self._list_tools,
            on_subscriptions_listen=ListenHandler(self._bus),
            get_tool_input_schema=self._input_schema,
        )
        self.add_request_handler("tools/call", types.CallToolRequestParams, self._call_tool)
        self.add_notification_handler("notifications/initialized", types.NotificationParams, self._initialized)
        Resources(chat, resources).serve_on(self)

    def create_initialization_options(self, *_: Any, **__: Any) -> InitializationOptions:
        return super().create_initialization_options(NotificationOptions(resources_changed=True, tools_changed=True))

    async def announce(self) -> None:
        self.instructions = await asyncio.to_thread(self._chat(None).instructions) or None
        await self._bus.publish(ToolsListChanged())
        await self._bus.publish(ResourcesListChanged())
        await asyncio.gather(*map(_tell, self._sessions.values()))

    def forget(self, conversation: str) -> None:
        self._sessions.pop(conversation, None)

    async def _initialized(self, ctx: Request, params: object) -> None:
        self._sessions[self._chat(ctx).id] = ctx.session
        if len(self._sessions) > 2 * MAX_SESSIONS:  # nobody says when one has timed out
            del self._sessions[next(iter(self._sessions))]

    def _input_schema(self, name: str) -> dict[str, Any] | None:
        tool = self._chat(None).find(name)
        return tool.input_schema if tool else None

    async def _list_tools(self, ctx: Request, params: object) -> types.ListToolsResult:
        chat = self._chat(ctx)
        offered, catalog = await asyncio.to_thread(lambda: (chat.tools(), chat.catalog()))
        return types.ListToolsResult(tools=[shapes.definition(tool, catalog) for tool in offered])

    async def _call_tool(
        self, ctx: Request, params: types.CallToolRequestParams
    ) -> dict[str, Any] | types.InputRequiredResult:
        chat, meta, reports = self._chat(ctx), ctx.meta or {}, list[asyncio.Task[None]]()

        def report(done: float, total: float | None, message: str) -> None:
            reports.append(asyncio.create_task(ctx.session.report_progress(done, total, message or None)))

        key: Any = meta.get(_KEY)
        if key is not None and not (isinstance(key, str) and 0 < len(key) <= MAX_KEY):
            raise MCPError(types.INVALID_PARAMS, f"{_KEY} must be text of 1 to {MAX_KEY} characters")
        # Where the application has an approver, the client has no say.
        asks = not chat.has_approver and _can_elicit(ctx)
        modern = ctx.protocol_version in MODERN_PROTOCOL_VERSIONS
        on_progress = report if "progress_token" in meta else None
        if on_progress is None and key is None:
            self.plain_call = (ctx.params or {}).get("_meta"), ctx.protocol_version
        if asks and params.request_state is not None:
            result = await _answered(chat, params, on_progress)
        else:
            approve = (LATER if modern else partial(_elicit, ctx)) if asks else None
            result = await chat.acall(
                params.name, params.arguments, on_progress=on_progress, idempotency_key=key, approve=approve
            )
        if reports:
            await asyncio.gather(*reports)
        if asks and modern and result.approval:
            message = _question(chat.approval(result.approval))
            form = types.ElicitRequestFormParams(message=message, requested_schema=_NOTHING_TO_FILL_IN)
            questions: Any = {"approval": types.ElicitRequest(params=form)}
            return types.InputRequiredResult(input_requests=questions, request_state=result.approval)
        return shapes.reply(result, chat.find(params.name, params.arguments)) | {"resultType": "complete"}


async def _tell(session: ServerSession) -> None:
    await session.send_tool_list_changed()
    await session.send_resource_list_changed()


def _can_elicit(ctx: Request) -> bool:
    """An empty capability means forms. One that names only `url` does not."""
    offer = (capabilities := ctx.session.client_capabilities) and capabilities.elicitation
    return isinstance(offer, types.ElicitationCapability) and (offer.form is not None or offer.url is None)


def _question(approval: Approval) -> str:
    return f"Run this call?\n{approval.shown}"


async def _elicit(ctx: Request, approval: Approval) -> bool:
    answer = await ctx.session.elicit_form(_question(approval), _NOTHING_TO_FILL_IN, ctx.request_id)
    return answer.action == "accept"


async def _answered(chat: Conversation, params: types.CallToolRequestParams, on_progress: Any) -> Result:
    """The state is only an approval's id. What was shown stays with us, and runs once."""
    id, answer = params.request_state or "", (params.input_responses or {}).get("approval")
    try:
        shown = chat.approval(id)
        if shown.tool != params.name or shown.arguments != (params.arguments or {}):
            raise NoSuchApproval
    except NoSuchApproval:
        raise MCPError(types.INVALID_PARAMS, "requestState has expired, or is not for this call") from None
    if not isinstance(answer, types.ElicitResult):
        return chat.outcome(id)
    if answer.action != "accept":
        return chat.reject(id, by="the MCP client")
    return await chat.aapprove(id, by="the MCP client", on_progress=on_progress)
