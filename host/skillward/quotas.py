"""Counting calls, for all hosts together. Rates are counted in the ledger. A call that runs holds a seat: a lock."""

import math
import sqlite3
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack

from skillward.home import digest
from skillward.ledger import Ledger
from skillward.locks import FileLock
from skillward_policies.access import Counted
from skillward_policies.units import CallRate

Full = tuple[str, str]  # the key of the limit, and advice


class Quotas:
    def __init__(self, ledger: Ledger, policy: str) -> None:
        """Hosts share a limit if they have one `policy`."""
        self._ledger, self._policy = ledger, policy
        self._lock = threading.Lock()
        self._seats: dict[str, dict[int, FileLock]] = {}
        self._next_sweep = 0.0

    def enter(self, quotas: Sequence[Counted], user: str | None, *, count: bool = True) -> Full | None:
        """Count a call against all of these, or against none. Without `count`, its rate was paid before."""
        counters = {self._counter(counted, user): counted for counted in quotas}
        rates = {name: (c.prefix, c.quota.rate_limit) for name, c in counters.items() if c.quota.rate_limit}
        with self._lock, ExitStack() as unless_entered:
            for name, counted in counters.items():
                if most := counted.quota.max_concurrent:
                    if not self._take_seat(name, most):
                        return f"{counted.prefix}.max_concurrent", f"{most} at once; try again when one has ended"
                    unless_entered.callback(self._free_seat, name)
            if rates and count:
                with self._ledger.change() as ledger:
                    if full := self._count(ledger, rates, time.time()):
                        return full
            unless_entered.pop_all()
        return None

    def leave(self, quotas: Sequence[Counted], user: str | None) -> None:
        with self._lock:
            for name in {self._counter(counted, user) for counted in quotas if counted.quota.max_concurrent}:
                self._free_seat(name)

    def _take_seat(self, name: str, most: int) -> bool:
        if len(own := self._seats.get(name, {})) < most:  # a limit that was lowered leaves seats beyond it
            folder, stem = self._ledger.home.folder("locks"), digest(name)[:32]
            for number in range(most):
                if number not in own and (seat := FileLock.take(folder / f"{stem}.{number}")):
                    self._seats.setdefault(name, own)[number] = seat
                    return True
        return False

    def _free_seat(self, name: str) -> None:
        _, seat = self._seats[name].popitem()
        if not self._seats[name]:
            del self._seats[name]
        seat.release()

    def _counter(self, counted: Counted, user: str | None) -> str:
        return ascii((self._policy, counted.prefix, user if counted.per_user else None))

    def _count(self, ledger: sqlite3.Connection, rates: dict[str, tuple[str, CallRate]], now: float) -> Full | None:
        """Calls are numbered, so a sliding window of N is full if the call N back is still in it."""
        rows = []
        for name, (prefix, rate) in rates.items():
            (last,) = ledger.execute("SELECT max(number) FROM rates WHERE counter = ?", [name]).fetchone()
            number = (last or 0) + 1
            query = "SELECT at FROM rates WHERE counter = ? AND number = ?"
            for (at,) in ledger.execute(query, [name, number - rate.calls]).fetchall():
                if at + rate.seconds > now:
                    return f"{prefix}.rate_limit", f"{rate.text}; try again in {math.ceil(at + rate.seconds - now)}s"
            rows.append((name, number, now, now + rate.seconds))
        ledger.executemany("INSERT INTO rates VALUES (?, ?, ?, ?)", rows)
        if now > self._next_sweep:
            self._next_sweep = now + 60
            ledger.execute("DELETE FROM rates WHERE expires < ?", [now])
        return None
