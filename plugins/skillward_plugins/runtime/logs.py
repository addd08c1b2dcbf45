"""Passing what a skill logs to the host, with the call that it belongs to."""

import logging
import time
from collections.abc import Callable
from contextvars import ContextVar

from skillward_plugins.protocol import MAX_LOG_LINE, Log

_RATE = 60  # lines a second, and at once, which with progress is within what the host takes

current_call: ContextVar[int | None] = ContextVar("the id of the call that this task works for", default=None)


class Forwarder(logging.Handler):
    """The skill's own log has every line. This passes on those that come during a call, up to a rate."""

    blocking_call = 0  # a sync tool's, which its threads work for too

    def __init__(self, send: Callable[[Log], object]) -> None:
        super().__init__()
        self._send = send
        self._allowance, self._last = float(_RATE), time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        now = time.monotonic()
        self._allowance, self._last = min(_RATE, self._allowance + (now - self._last) * _RATE), now
        if self._allowance >= 1 and (call := self.blocking_call or current_call.get()) is not None:
            self._allowance -= 1
            try:
                text = self.format(record).encode(errors="replace").decode()
                # Left out and not cut, since half a secret would get past the host's mask.
                text = text if len(text) <= MAX_LOG_LINE else f"[a line of {len(text)} characters]"
                self._send(Log(call, max(0, min(record.levelno, logging.CRITICAL)), text))
            except Exception:
                self.handleError(record)
