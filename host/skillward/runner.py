"""The "run" step of a call, on this machine: find or start the caller's worker, and hand it the call."""

import heapq
import os
import threading
import weakref
from collections.abc import Container, Hashable
from functools import partial
from operator import itemgetter
from time import monotonic
from typing import Protocol

from skillward.backoff import Backoff
from skillward.cell import Cell, Services
from skillward.party import Party
from skillward.result import Refused, Result, failed
from skillward.routes import Route
from skillward.skills import Skill
from skillward.ticket import Ticket
from skillward.workers import DidNotStart, SkillWorker
from skillward_sandbox.handles import Unavailable

_TIDY_INTERVAL, _RESTING = 0.5, 2.0  # the second once no call has come for as long

# A skill's identity, its user's folder (None where all share), and what fills its paths' placeholders.
_Key = tuple[str, str | None, tuple[str | None, ...]]


class Runner(Protocol):
    """All that the call path knows of where a tool runs."""

    async def run(self, route: Route, ticket: Ticket) -> Result:
        """Raises `Unavailable` or `Refused` if it is sure that the tool has not begun."""

    def end_conversation(self, conversation: str) -> None: ...

    def close(self) -> None: ...


class LocalRunner:
    def __init__(self, services: Services) -> None:
        self.services, self._launcher = services, services.planner.launcher
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._opening: weakref.WeakValueDictionary[_Key, threading.Lock] = weakref.WeakValueDictionary()
        self._cells: dict[_Key, Cell] = {}
        self._retired: list[Cell] = []  # they take no new calls, and close when their last one ends
        self._backoff = Backoff()
        self._closed = threading.Event()
        self._tidier: threading.Thread | None = None

    async def run(self, route: Route, ticket: Ticket) -> Result:
        party, isolation = ticket.party, route.isolation
        caller = party.caller
        key = (
            route.skill.identity,
            None if isolation == "shared" else caller.folder,
            tuple(map(party.folders.get, route.placeholders)),
        )
        seat = caller.conversation if isolation == "conversation" else object() if isolation == "call" else None
        cell = self._cells.get(key)
        if cell is None or cell.carve_outs.changed() or (worker := cell.ready(seat)) is None:
            self._backoff.check(key)
            try:
                cell, worker = await ticket.waiting.block(partial(self._start, key, route.skill, party, seat))
            except (Unavailable, OSError) as error:
                if isinstance(error, DidNotStart):
                    self._backoff.note(key, str(error), ticket.began)
                if not self._closed.is_set():
                    raise Unavailable(str(error)) from None
                raise _closed_meanwhile(route) from None
        try:
            if party.closed:
                raise _closed_meanwhile(route)
            result = await worker.call(route.tool, ticket)
            ticket.memory, ticket.resident = None if isolation == "call" else worker.memory, worker.resident
            if result.error and worker.crashed:
                self._backoff.note(key, result.error.message, ticket.began)
            elif self._backoff:
                self._backoff.pop(key, None)
            return result
        finally:
            if isolation == "call" or (party.closed and seat and party.presence.is_over()):
                cell.vacate(seat)

    def end_conversation(self, conversation: str) -> None:
        for cell in [*self._cells.values(), *self._retired]:
            cell.vacate(conversation)

    def keep_only(self, identities: Container[str]) -> None:
        """Retire every other skill's cells. Their calls in flight finish."""
        for key, cell in list(self._cells.items()):
            if key[0] not in identities:
                self._retire(key, cell)

    def close(self) -> None:
        """Returns when every process has ended. In a forked child they are the parent's, and stay."""
        if os.getpid() != self._pid:
            return
        with self._lock:
            self._closed.set()
        if self._tidier and self._tidier is not threading.current_thread():
            self._tidier.join()
        with self._lock:
            cells, self._cells, self._retired = [*self._cells.values(), *self._retired], {}, []
        for cell in cells:
            cell.release()
        for cell in cells:
            cell.close()
        self._launcher.close()

    def _start(self, key: _Key, skill: Skill, party: Party, seat: Hashable) -> tuple[Cell, SkillWorker]:
        cell = self._open(key, skill, party)
        try:
            return cell, cell.seat(seat)
        except OSError:  # its template has ended. No call was sent, so a new template can take it
            self._retire(key, cell)
            cell = self._open(key, skill, party)
            return cell, cell.seat(seat)

    def _open(self, key: _Key, skill: Skill, party: Party) -> Cell:
        with self._lock:
            opening = self._opening.setdefault(key, threading.Lock())
        with opening:
            if cell := self._cells.get(key):
                if not cell.carve_outs.stale():
                    return cell
                self._retire(key, cell)
            if not self._closed.is_set():
                cell = Cell(skill, party if key[1] else None, self.services)
                with self._lock:
                    if not self._closed.is_set():
                        self._cells[key] = cell
                        if self._tidier is None:
                            self._tidier = threading.Thread(target=self._tidy, name="skillward", daemon=True)
                            self._tidier.start()
                        return cell
                cell.close()
                self._launcher.close()
            raise Unavailable("the host is closed")

    def _retire(self, key: _Key, cell: Cell) -> None:
        with self._lock:
            if self._cells.get(key) is cell:
                self._retired.append(self._cells.pop(key))

    def _tidy(self) -> None:
        pause = _TIDY_INTERVAL
        while not self._closed.wait(pause):
            for cell in list(self._retired):
                if cell.tidy(_TIDY_INTERVAL):
                    cell.close()
                    self._retired.remove(cell)
            for key, cell in list(self._cells.items()):
                if cell.carve_outs.stale() or cell.tidy(max(cell.rules.idle_timeout, _TIDY_INTERVAL)):
                    self._retire(key, cell)
            self._evict()
            self._backoff.forget_old()
            last = max((cell.last_used for cell in list(self._cells.values())), default=monotonic())
            pause = _TIDY_INTERVAL if self._retired or monotonic() - last < _RESTING else _RESTING

    def _evict(self) -> None:
        """Past the cap, the longest idle workers stop, and so does a cell that has no other."""
        cells = list(self._cells.items())
        if sum(cell.size for _, cell in cells) <= self.services.max_idle_workers:
            return
        idle = [(since, key, cell) for key, cell in cells for since in cell.idle_since()]
        excess = len(idle) - self.services.max_idle_workers
        latest = {(key, cell): since for since, key, cell in heapq.nsmallest(excess, idle, key=itemgetter(0))}
        for (key, cell), since in latest.items():
            if cell.tidy(max(monotonic() - since - 0.001, _TIDY_INTERVAL)):
                self._retire(key, cell)


def _closed_meanwhile(route: Route) -> Refused:
    return Refused(failed("cancelled", f"{route.tool.name} did not run: its conversation was closed"))
