"""Watching for a message for a moment before going to sleep, since being woken takes as long as a small call."""

import select
from time import monotonic

_MOMENT = 0.0001
_LONGEST_PAUSE = 255


class Spinner:
    """Each time that it was in vain, as with slow tools or on a busy machine, it sits out twice as many turns."""

    def __init__(self, readable: "select.poll") -> None:
        self._poll = readable.poll
        self._pause, self._left = 0, 3  # a process that lives for one call needs the processor more

    def spin(self) -> bool:
        """Whether there is something to read."""
        if self._left:
            self._left -= 1
            return False
        if self._poll(0):  # which says nothing of whether waiting pays
            return True
        until = monotonic() + _MOMENT
        while not (ready := self._poll(0)) and monotonic() < until:
            pass
        if ready and monotonic() < until:
            self._pause //= 2
        else:
            self._left = self._pause = min(2 * self._pause + 1, _LONGEST_PAUSE)
        return bool(ready)
