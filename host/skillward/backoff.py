"""Backing off from a skill that keeps crashing. It is counted for each user, so that none can shut another out."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from time import monotonic

from skillward_sandbox.handles import Unavailable

TOLERATED = 5  # crashes in a row
_LONGEST = 60.0


@dataclass
class _Streak:
    count: int = 0
    last: float = 0.0
    reason: str = ""


class Backoff(dict[Hashable, _Streak]):
    def check(self, key: Hashable) -> None:
        """Raises `Unavailable` while it is too soon to start the skill again."""
        if (streak := self.get(key)) and streak.count >= TOLERATED:
            wait = streak.last + min(2 ** min(streak.count - TOLERATED, 10), _LONGEST) - monotonic()
            if wait > 0:
                advice = f"it failed {streak.count} times in a row, so it rests; try again in {math.ceil(wait)}s"
                raise Unavailable(f"{advice}. The last time: {streak.reason}")

    def note(self, key: Hashable, reason: str, began: float) -> None:
        """A call that `began` before the last crash adds nothing, since one fault can take many workers with it."""
        if began >= (streak := self.setdefault(key, _Streak())).last:
            streak.count, streak.last, streak.reason = streak.count + 1, monotonic(), reason

    def forget_old(self) -> None:
        for key, streak in list(self.items()):
            if streak.last < monotonic() - 10 * _LONGEST:
                self.pop(key, None)
