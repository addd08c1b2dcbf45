"""A conversation: one caller, the tools that they may call, and workers of their own."""

from collections.abc import Mapping
from typing import Any, Self

from skillward.calls import CallPath
from skillward.packages import catalog_text
from skillward.party import Party
from skillward.result import Result
from skillward.routes import Router
from skillward.skills import Skill, Tool
from skillward.waiting import IN_THREAD, ON_LOOP, finish
from skillward.workers import OnProgress


class Conversation:
    """Safe to use from many threads and tasks at once. Get one from `Host.conversation`."""

    def __init__(self, path: CallPath, party: Party, host: object = None) -> None:
        self._path, self._party = path, party
        self._host = host  # which would shut down if it were collected
        path.router.enabled(party.agent)  # which refuses an unknown profile
        self.id, self.user, self.roles = party.caller.conversation, party.caller.user, party.caller.roles
        self.agent = party.agent

    def tools(self) -> list[Tool]:
        """The tools that this caller may call."""
        return self._router().visible(self._party)

    def instructions(self, *, inline: bool = False) -> str:
        """For the model's prompt: the skills' purposes, usage notes and guardrails, then the `catalog`."""
        abouts = [skill.details.about for skill in self._skills() if skill.details]
        sections = ["\n".join([f"## {about.name}", *lines]) for about in abouts if (lines := about.guidance())]
        return "\n\n".join(filter(None, [*sections, self.catalog(inline=inline)]))

    def catalog(self, *, inline: bool = False) -> str:
        """The names and descriptions of SKILL.md packages; or, for an agent without tools, their whole text."""
        return catalog_text(self._skills(), inline=inline)

    def _skills(self) -> list[Skill]:
        routes = self._router().offered(self._party)
        return list(dict.fromkeys(r.skill for r in routes if not r.skill.is_package or r.tool.name == "use_skill"))

    def _router(self) -> Router:
        if self._path.outdated():
            self._path.refresh()
        return self._path.router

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
