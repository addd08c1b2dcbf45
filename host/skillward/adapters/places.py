"""Keeping one turn's calls in order, for a framework that starts them all at once and hands us each alone."""

import threading
from collections.abc import Sequence
from concurrent.futures import Future
from time import monotonic

from skillward.waiting import Waiting

GRACE = 5.0  # seconds for an earlier call to turn up. The framework may have answered that one itself


class Place:
    """One call of the turn."""

    def __init__(self, id: str | None, arguments: object, sequential: bool) -> None:
        self.id, self.arguments, self.sequential = id, arguments, sequential
        self.taken = self.waits_for_approval = False
        self.ended: Future[None] = Future()


class Line:
    def __init__(self, places: Sequence[Place]) -> None:
        self._places, self._lock, self._deadline = places, threading.Lock(), monotonic() + GRACE

    def take(self, id: str, arguments: object) -> Place | None:
        """None for a call that is being retried. Ids may repeat, and arguments may have been edited."""
        with self._lock:
            free = [place for place in self._places if place.id == id and not place.taken]
            for place in sorted(free, key=lambda place: place.arguments != arguments):
                place.taken = True
                return place
        return None

    async def is_held(self, own: Place, waiting: Waiting) -> bool:
        """Wait until it is this call's turn. Returns whether a sequential one before it waits for approval."""
        before = [place for place in self._places[: self._places.index(own)] if own.sequential or place.sequential]
        post, take = waiting.mailbox()
        for place in before:
            place.ended.add_done_callback(post)
            while not place.ended.done() and (place.taken or monotonic() < self._deadline):
                try:
                    await take(monotonic() + GRACE if place.taken else self._deadline)
                except TimeoutError:
                    continue
        return any(place.sequential and place.waits_for_approval for place in before)
