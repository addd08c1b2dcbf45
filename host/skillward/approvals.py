"""Asking a person before a call runs."""

import json
import sys
import threading
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Approval:
    """A call that waits. `arguments` is a copy of exactly what the tool will be sent."""

    tool: str
    arguments: dict[str, Any]
    user: str | None
    conversation: str
    id: str | None = None  # once it has been put off,
    asked: float | None = None  # and when that was, as `time.time` has it

    @property
    def shown(self) -> str:
        """The call, for a person. Nothing in it is invisible, or able to redraw what is shown."""
        text = f"{self.tool} {json.dumps(self.arguments, indent=2, ensure_ascii=False, default=repr)}"
        return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


class NoSuchApproval(LookupError):
    """It never was, has expired, or is another conversation's. Nobody is told which."""


class Later:
    """As an approver, or as its answer: the call returns `approval_required`, and waits in the state folder."""

    def __call__(self, approval: Approval) -> "Later":
        return self


LATER = Later()

Approver = Callable[[Approval], bool | Later | Awaitable[bool | Later]]

_terminal = threading.Lock()


def ask_terminal(approval: Approval) -> bool:
    """An approver that shows the call on standard error, and reads the answer from standard input."""
    with _terminal:
        print(f"{approval.shown}\nRun this call? [y/N] ", end="", file=sys.stderr, flush=True)
        return sys.stdin.readline().strip().lower() in ("y", "yes")
