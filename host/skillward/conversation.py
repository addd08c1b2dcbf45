"""A conversation: one caller, the tools that they may call, and workers of their own."""

from collections.abc import Mapping
from typing import Any, Self

from skillward.calls import CallPath
from skillward.party import Party
from skillward.result import Result
from skillward.skills import Tool
from skillward.waiting import IN_THREAD, ON_LOOP, finish
from skillward.workers import OnProgress


class Conversation:
    """Safe to use from many threads and tasks at once. Get one from `Host.conversation`."""

    def __init__(self, path: CallPath, party: Party, host: object = None) -> None:
        self._path, self._party = path, party
        self._host = host  # which would shut down if it were collected
        self._skills = path.router.enabled(party.agent)
        self.id, self.user, self.roles = party.caller.conversation, party.caller.user, party.caller.roles
        self.agent = party.agent

    def tools(self) -> list[Tool]:
        """The tools that this caller may call."""
        return self._path.router.visible(self._party)

    def instructions(self) -> str:
        """The purposes, usage notes and guardrails of those tools' skills, for the model's prompt."""
        offered = {tool.skill for tool in self.tools()}
        abouts = [skill.details.about for skill in self._skills if skill.details and skill.name in offered]
        return "\n\n".join("\n".join([f"## {about.name}", *lines]) for about in abouts if (lines := about.guidance()))

    def call(
        self, tool: str, arguments: Mapping[str, Any] | None = None, *, on_progress: OnProgress | None = None
    ) -> Result:
        """Call a tool and wait. A failure comes back as a result, and is never raised.

        `on_progress(done, total, message)` runs in the caller's own thread or task.
        """
        if self._party.closed:
            raise RuntimeError(f"this {type(self).__name__} is closed")
        return finish(self._path.call(tool, arguments, self._party, on_progress, IN_THREAD))

    async def acall(
        self, tool: str, arguments: Mapping[str, Any] | None = None, *, on_progress: OnProgress | None = None
    ) -> Result:
        """As `call`. Cancelling the task stops the tool, and all that it started."""
        if self._party.closed:
            raise RuntimeError(f"this {type(self).__name__} is closed")
        return await self._path.call(tool, arguments, self._party, on_progress, ON_LOOP)

    def close(self) -> None:
        """Stop this conversation's own workers. Calls that still run in them end as `cancelled`."""
        self._party.closed = True
        self._path.runner.end_conversation(self.id)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await ON_LOOP.block(self.close)
