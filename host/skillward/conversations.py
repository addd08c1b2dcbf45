"""Conversations in the ledger, so that any process on the state folder can take one up."""

import hashlib
import shutil
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable
from functools import lru_cache

import msgspec

from skillward.ledger import Ledger
from skillward.party import Identity, Party, Presence
from skillward.skills import Tool
from skillward.ticket import Memory

_SWEEP_INTERVAL = 3600


class NoSuchConversation(LookupError):
    """It never was, has ended, or is another user's. Nobody is told which."""


class Toolset:
    """Tools by route. Most conversations begin with the same ones, so each set is stored once."""

    def __init__(self, tools: dict[str, Tool]) -> None:
        self.tools, self.data = tools, msgspec.json.encode(tools)
        self.digest = hashlib.sha256(self.data).hexdigest()


class Conversations:
    def __init__(self, ledger: Ledger, retention: Callable[[], float]) -> None:
        self._ledger, self._retention = ledger, retention
        self._present: weakref.WeakValueDictionary[str, Presence] = weakref.WeakValueDictionary()
        self._lock = threading.Lock()
        self._tools = lru_cache(64)(self._load_tools)
        self._next_sweep = 0.0

    def presence(self, id: str, new: Presence | None = None) -> Presence:
        with self._lock:
            return self._present.setdefault(id, new or Presence())

    def begin(self, party: Party, toolset: Toolset) -> None:
        with self._ledger.change() as ledger:
            if not ledger.execute("SELECT 1 FROM toolsets WHERE digest = ?", [toolset.digest]).fetchall():
                ledger.execute("INSERT INTO toolsets VALUES (?, ?)", [toolset.digest, toolset.data])
            self.keep(ledger, party, toolset.digest)
        party.tools, party.is_stored, party.is_resumable = toolset.tools, True, True
        self.presence(party.caller.conversation, party.presence)
        self.sweep()

    def keep(self, ledger: sqlite3.Connection, party: Party, toolset: str | None = None) -> None:
        """See that it has its row, for a further `retention`. Raises `NoSuchConversation` if it was deleted."""
        if not self._extend(ledger, party):
            row = party.caller.conversation, msgspec.json.encode(party.who), toolset, time.time() + self._retention()
            ledger.execute("INSERT INTO conversations VALUES (?, ?, ?, ?)", row)

    def renew(self, party: Party) -> None:
        with self._ledger.change() as ledger:
            self._extend(ledger, party)

    def _extend(self, ledger: sqlite3.Connection, party: Party) -> bool:
        values = time.time() + self._retention(), party.caller.conversation
        found = bool(ledger.execute("UPDATE conversations SET expires = ? WHERE id = ?", values).rowcount)
        if party.is_resumable and not found:
            raise NoSuchConversation("its conversation has been deleted, or has expired")
        party.renew_at = time.monotonic() + min(1, self._retention() / 4)
        return found

    def find(self, id: str, user: str | None) -> tuple[Identity, dict[str, Tool]]:
        query = "SELECT caller, toolset FROM conversations WHERE id = ? AND expires > ? AND toolset NOT NULL"
        for caller, toolset in self._ledger.read(query, id if id.isascii() else "", now := time.time()):
            if (who := msgspec.json.decode(caller, type=Identity)).user == user:
                with self._ledger.change() as ledger:
                    ledger.execute("UPDATE conversations SET expires = ? WHERE id = ?", [now + self._retention(), id])
                return who, self._tools(toolset)
        raise NoSuchConversation(f"this user has no conversation {id!r:.100}")

    def delete(self, id: str) -> None:
        """Of its receipts only the fact of each call stays, so that a retry runs nothing twice."""
        with self._ledger.change() as ledger:
            ledger.execute("DELETE FROM conversations WHERE id = ?", [id])
            ledger.execute("DELETE FROM receipts WHERE conversation = ? AND state = 'waiting'", [id])
            ledger.execute(
                "UPDATE receipts SET approval = NULL, call = NULL, result = NULL WHERE conversation = ?", [id]
            )
        self._remove_files(id)

    def _remove_files(self, id: str) -> None:
        shutil.rmtree(self._ledger.home.root / "files" / id, ignore_errors=True)

    def has_moved(self, party: Party, skill: str, memory: Memory) -> bool:
        """Note which worker serves a skill now. Returns whether another one held its state before."""
        before, party.met[skill] = party.met.get(skill), memory
        holder = before.worker if isinstance(before, Memory) and before.holds_state else None
        if party.is_stored:
            place = party.caller.conversation, skill
            rows = self._ledger.read("SELECT worker FROM holders WHERE conversation = ? AND skill = ?", *place)
            holder = rows[0][0] if rows else None
            if holder != (memory.worker if memory.holds_state else None):
                with self._ledger.change() as ledger:
                    ledger.execute("DELETE FROM holders WHERE conversation = ? AND skill = ?", place)
                    if memory.holds_state:
                        self.keep(ledger, party)
                        ledger.execute("INSERT INTO holders VALUES (?, ?, ?)", [*place, memory.worker])
        return holder not in (None, memory.worker)

    def sweep(self) -> None:
        """Remove, now and then, all that has been kept long enough."""
        if (now := time.time()) < self._next_sweep:
            return
        self._next_sweep = now + _SWEEP_INTERVAL
        with self._ledger.change() as ledger:
            ended = ledger.execute("DELETE FROM conversations WHERE expires < ? RETURNING id", [now]).fetchall()
            ledger.execute("DELETE FROM receipts WHERE expires < ?", [now])
            ledger.execute("DELETE FROM toolsets WHERE NOT EXISTS (SELECT 1 FROM conversations WHERE toolset = digest)")
        for (id,) in ended:
            self._remove_files(id)

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def _load_tools(self, digest: str) -> dict[str, Tool]:
        for (data,) in self._ledger.read("SELECT tools FROM toolsets WHERE digest = ?", digest):
            return msgspec.json.decode(data, type=dict[str, Tool])
        raise NoSuchConversation("that conversation has just been deleted")
