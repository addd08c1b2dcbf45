"""What an application is told before and after each call."""

from dataclasses import dataclass
from typing import Any, Literal

from skillward.result import Result


@dataclass(frozen=True)
class CallEvent:
    """Every call has both, a refused one too. They share an `id`. Only "after" has a result and its time."""

    stage: Literal["before", "after"]
    id: str
    tool: str
    arguments: Any
    user: str | None
    conversation: str
    via: str | None  # the skill that made the call, if one did
    result: Result | None = None
    seconds: float | None = None
