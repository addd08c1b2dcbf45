"""Remember things from one conversation to the next, for each user apart."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from pydantic import Field

from skillward_plugins import Context, SkillError, ToolResult, skill, tool
from skillward_plugins.builtin.memory.store import Memory, Store


@skill(
    "memory",
    purpose="Keep facts about the user and their work from one conversation to the next.",
    usage="Recall before you ask the user for something that they may have said before.",
    guardrails="Do not remember passwords or keys.",
    stateful=False,
)
class Memories:
    """Keeps notes in its own state folder, one SQLite file for each user. It needs no grant."""

    _open: Store | None = None

    def stop(self) -> None:
        if self._open:
            self._open.close()
        self._open = None

    def health(self, ctx: Context) -> str:
        with self._store(ctx) as store:
            return f"the store can be searched and written; memories: {store.count()}"

    @tool(changes=True)
    def remember(self, text: Annotated[str, Field(max_length=20_000)], ctx: Context) -> Memory:
        """Save one fact for later conversations. To correct a fact, forget the old one too.

        Args:
            text: The fact, complete in itself, in the words that you would search for.
        """
        if not text.strip():
            raise SkillError("text: there is nothing in it to remember", "invalid_arguments")
        with self._store(ctx) as store:
            return store.add(text)

    @tool
    def recall(
        self, query: str, ctx: Context, limit: Annotated[int, Field(ge=1, le=100)] = 10
    ) -> ToolResult[list[Memory]]:
        """Find saved facts, the best match first. It matches words and not meaning: if it finds none, try others.

        Args:
            query: Plain words, in any language. Leave it empty for the newest facts.
            limit: How many to return at most.
        """
        with self._store(ctx) as store:
            found = store.find(query, limit)
        return ToolResult.success(found) if found else ToolResult.no_data("No memory matches.")

    @tool(changes=True)
    def forget(self, id: Annotated[int, Field(ge=1, lt=2**63)], ctx: Context) -> ToolResult[str]:
        """Erase one saved fact. This cannot be undone.

        Args:
            id: The fact's id, as recall gives it.
        """
        with self._store(ctx) as store:
            removed = store.remove(id)
        return ToolResult.success(f"Forgot {id}.") if removed else ToolResult.no_data(f"No memory has the id {id}.")

    @contextmanager
    def _store(self, ctx: Context) -> Iterator[Store]:
        """The caller's own. With `isolation = "shared"`, one worker serves one user after another."""
        folder = ctx.state_dir
        try:
            if not self._open or self._open.file.parent != folder:
                self.stop()
                self._open = Store(folder, ctx.limits.max_file_size)
            yield self._open
        except sqlite3.Error as error:
            self.stop()
            advice = "If that lasts, the operator should check the file, the disk and skills.memory.max_file_size"
            raise SkillError(f"the memory in {folder} cannot be used: {error}. {advice}", "unavailable") from None
