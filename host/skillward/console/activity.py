"""The Activity page. All of it comes from the audit log, so it covers every host on the state folder."""

import json
from datetime import UTC, datetime
from time import time
from typing import Any, Literal

import msgspec

from skillward.audit import Filter, History, Record
from skillward.host import Host

# Each window's length, and that of its buckets. The index has its sums by the second, the minute and the hour.
_WINDOWS = {"5m": (300, 5), "1h": (3600, 60), "24h": (86_400, 3600), "7d": (604_800, 10_800)}
_RECORDS, _ROWS = 50, 20


class Activity:
    def __init__(self, host: Host) -> None:
        self._history = History(host._live.home)

    def records(self, skill: str = "", user: str = "", outcome: str = "") -> list[dict[str, Any]]:
        where = Filter(skill=skill or None, user=user or None, outcome=outcome or None)
        return [_shown(record) for record in self._history.records(where, last=_RECORDS)][::-1]

    def figures(self, window: Literal["5m", "1h", "24h", "7d"] = "1h") -> dict[str, Any]:
        length, seconds = _WINDOWS[window]
        where = Filter(since=datetime.fromtimestamp((time() // seconds + 1) * seconds - length, UTC))
        timeline, tools = self._history.timeline(where, seconds), self._history.stats(where)
        errors = self._history.errors(where)
        return {
            "seconds": seconds,
            "timeline": timeline,
            "busiest": tools[:_ROWS],
            "slowest": sorted((row for row in tools if row.p95_ms), key=lambda row: -(row.p95_ms or 0))[:_ROWS],
            "tools": len(tools),
            "errors": [
                {"count": group.count, "fix": group.fix, "latest": _shown(group.latest)} for group in errors[:_ROWS]
            ],
            "error_groups": len(errors),
        }


def _shown(record: Record) -> dict[str, Any]:
    """Arguments go as text, since a browser would round a large integer."""
    shown: dict[str, Any] = msgspec.to_builtins(record)
    for name in shown.keys() & {"arguments", "detail"}:
        shown[name] = json.dumps(shown[name], ensure_ascii=False)
    return shown
