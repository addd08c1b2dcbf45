"""Rate limits, as sliding windows."""

import threading
from collections import defaultdict, deque
from collections.abc import Mapping

from skillward_policies.units import CallRate


class Rates:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._recent: defaultdict[str, deque[float]] = defaultdict(deque)

    def admit(self, limits: Mapping[str, CallRate], now: float) -> tuple[str, float] | None:
        """Count a call against each limit, by its policy key. If one is full: that key and the wait."""
        with self._lock:
            for key, rate in limits.items():
                recent = self._recent[key]
                while recent and recent[0] <= now - rate.seconds:
                    recent.popleft()
                if len(recent) >= rate.calls:
                    return key, recent[0] + rate.seconds - now
            for key in limits:
                self._recent[key].append(now)
        return None
