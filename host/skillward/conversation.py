"""A conversation: one caller, the tools that they may call, and workers of their own."""

import secrets
from collections.abc import Iterable, Mapping
from typing import Any, Self

from skillward.calls import CallPath
from skillward.home import folder_name
from skillward.result import Result
from skillward.skills import Tool
from skillward.waiting import IN_THREAD, ON_LOOP, finish
from skillward.workers import OnProgress
from skillward_plugins.protocol import Caller

MAX_USER = 256


class Conversation:
    """Safe to use from many threads and tasks at once. Get one from `Host.conversation`."""

    def __init__(
        self, path: CallPath, user: str | None = None, roles: Iterable[str] = (), host: object = None
    ) -> None:
        if user is not None and not (
            isinstance(user, str) and 0 < len(user) <= MAX_USER and user.isprintable()
        ):
            raise ValueError(f"a user is 1 to {MAX_USER} printable characters, not {user!r:.100}")
        self._path = path
        self._host = host  # which would shut down if it were collected
        self._closed = False
        self.id, self.user = secrets.token_hex(8), user
        self.roles = (roles,) if isinstance(roles, str) else tuple(sorted(set(roles)))
        self._caller = Caller(user, self.roles, self.id, folder_name(user))

    def tools(self) -> list[Tool]:
        """The tools that this caller may call."""
        return [route.tool for route in self._path.routes(self.roles).values() if not route.refusal]

    def instructions(self) -> str:
        """The purposes, usage notes and guardrails of those tools' skills, for the model's prompt."""
        offered = {tool.skill for tool in self.tools()}
        abouts = [
            s.details.about for s in self._path.skills if s.details and not s.error and s.name in offered
        ]
        return "\n\n".join(
            "\n".join([f"## {about.name}", *lines]) for about in abouts if (lines := about.guidance())
        )

    def call(
        self, tool: str, arguments: Mapping[str, Any] | None = None, *, on_progress: OnProgress | None = None
    ) -> Result:
        """Call a tool and wait. A failure comes back as a result, and is never raised.

        `on_progress(done, total, message)` runs in the caller's own thread or task.
        """
        if self._closed:
            raise RuntimeError(f"this {type(self).__name__} is closed")
        return finish(self._path.call(tool, arguments, self._caller, on_progress, IN_THREAD))

    async def acall(
        self, tool: str, arguments: Mapping[str, Any] | None = None, *, on_progress: OnProgress | None = None
    ) -> Result:
        """As `call`. Cancelling the task stops the tool, and all that it started."""
        if self._closed:
            raise RuntimeError(f"this {type(self).__name__} is closed")
        return await self._path.call(tool, arguments, self._caller, on_progress, ON_LOOP)

    def close(self) -> None:
        """Stop this conversation's workers. Calls that are still running end as `cancelled`."""
        self._closed = True
        self._path.runner.end_conversation(self.id)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await ON_LOOP.block(self.close)
