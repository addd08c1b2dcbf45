"""Counting calls against rate and concurrency limits."""

import math
import threading
from collections import Counter, deque
from collections.abc import Sequence

from skillward_policies.access import Counted

_Key = tuple[str, str | None]


class Quotas:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._expiries: dict[_Key, deque[float]] = {}  # when each recent call leaves its sliding window
        self._running: Counter[_Key] = Counter()
        self._sweep_at = 1000

    def enter(self, quotas: Sequence[Counted], user: str | None, now: float) -> tuple[str, str] | None:
        """Count a call against all of these, or against none: then return the full one's key, and advice."""
        with self._lock:
            for counted in quotas:
                key, rate, most = _key(counted, user), counted.quota.rate_limit, counted.quota.max_concurrent
                if most and self._running[key] >= most:
                    return f"{counted.prefix}.max_concurrent", f"{most} at once; try again when one has ended"
                if rate and (recent := self._expiries.get(key)):
                    while recent and recent[0] <= now:
                        recent.popleft()
                    if len(recent) >= rate.calls:
                        return (
                            f"{counted.prefix}.rate_limit",
                            f"{rate.text}; try again in {math.ceil(recent[0] - now)}s",
                        )
            for counted in quotas:
                self._running[key := _key(counted, user)] += 1
                if rate := counted.quota.rate_limit:
                    self._expiries.setdefault(key, deque()).append(now + rate.seconds)
            if len(self._expiries) > self._sweep_at:  # users who have gone
                self._expiries = {key: left for key, left in self._expiries.items() if left and left[-1] > now}
                self._sweep_at = 1000 + 2 * len(self._expiries)
        return None

    def leave(self, quotas: Sequence[Counted], user: str | None) -> None:
        with self._lock:
            for counted in quotas:
                self._running[key := _key(counted, user)] -= 1
                if not self._running[key]:
                    del self._running[key]


def _key(counted: Counted, user: str | None) -> _Key:
    return counted.prefix, user if counted.per_user else None
