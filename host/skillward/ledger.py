"""The ledger: what all hosts on one state folder must agree on, in one SQLite file."""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from skillward.home import Home

VERSION = 1
_PATIENCE = 30.0
_SCHEMA = """
CREATE TABLE conversations (id TEXT PRIMARY KEY, caller BLOB NOT NULL, toolset TEXT, expires REAL NOT NULL);
CREATE INDEX conversations_by_end ON conversations (expires);
CREATE INDEX conversations_by_toolset ON conversations (toolset);
CREATE TABLE toolsets (digest TEXT PRIMARY KEY, tools BLOB NOT NULL);
CREATE TABLE holders (
    conversation TEXT REFERENCES conversations ON DELETE CASCADE, skill TEXT, worker TEXT NOT NULL,
    PRIMARY KEY (conversation, skill));
CREATE TABLE files (
    id TEXT PRIMARY KEY, conversation TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE,
    name TEXT NOT NULL, mime_type TEXT NOT NULL, size INTEGER NOT NULL, characters INTEGER);
CREATE INDEX files_by_conversation ON files (conversation);
CREATE TABLE receipts (
    id TEXT PRIMARY KEY, state TEXT NOT NULL, fingerprint TEXT NOT NULL, user TEXT, conversation TEXT NOT NULL,
    expires REAL NOT NULL, approval TEXT UNIQUE, call BLOB, result BLOB, place TEXT);
CREATE INDEX receipts_by_end ON receipts (expires);
CREATE INDEX receipts_by_conversation ON receipts (conversation);
CREATE INDEX receipts_waiting ON receipts (user) WHERE state = 'waiting';
CREATE TABLE rates (
    counter TEXT, number INTEGER, at REAL NOT NULL, expires REAL NOT NULL, PRIMARY KEY (counter, number)
    ) WITHOUT ROWID;
CREATE TABLE jobs (id TEXT PRIMARY KEY, policy TEXT NOT NULL, user TEXT, due REAL, job BLOB NOT NULL);
CREATE INDEX jobs_by_time ON jobs (policy, due);
CREATE INDEX jobs_by_user ON jobs (policy, user)
"""


class Ledger:
    """It opens on first use. Every failure is an OSError."""

    def __init__(self, home: Home) -> None:
        self.home, self.path = home, home.root / "ledger.sqlite"
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        with _registry:
            _ledgers.add(self)

    def read(self, query: str, *parameters: object) -> list[Any]:
        with self._open() as connection:
            return connection.execute(query, parameters).fetchall()

    @contextmanager
    def change(self, *, durable: bool = False) -> Iterator[sqlite3.Connection]:
        """One transaction. Any outlasts a killed process; a `durable` one also outlasts a power cut."""
        with self._open() as connection:
            try:
                if durable:
                    connection.execute("PRAGMA synchronous = FULL")
                with connection:
                    connection.execute("BEGIN IMMEDIATE")
                    yield connection
            finally:
                if durable:
                    connection.execute("PRAGMA synchronous = NORMAL")

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
                self._connection = None

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock:
                yield self._connection or self._connect()
        except sqlite3.Error as error:
            raise OSError(f"{self.path} cannot be used: {error}") from None

    def _connect(self) -> sqlite3.Connection:
        self.home.folder()
        connection = sqlite3.connect(self.path, _PATIENCE, isolation_level=None, check_same_thread=False)
        try:
            if (version := connection.execute("PRAGMA user_version").fetchone()[0]) > VERSION:
                raise sqlite3.DatabaseError(f"a newer Skillward wrote it, in format {version}")
            connection.execute("PRAGMA synchronous = NORMAL")
            connection.execute("PRAGMA foreign_keys = ON")
            if not version:
                _create(connection)
        except BaseException:
            connection.close()
            raise
        self._connection = connection
        return connection


def _create(connection: sqlite3.Connection) -> None:
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:  # two that switch at once do not wait for each other
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.005)
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        if not connection.execute("PRAGMA user_version").fetchone()[0]:
            for statement in [*_SCHEMA.split(";"), f"PRAGMA user_version = {VERSION}"]:
                connection.execute(statement)


# SQLite's locks do not pass to a forked child, which would yet believe that it held them. So none is open at a fork.
_ledgers: "weakref.WeakSet[Ledger]" = weakref.WeakSet()
_registry = threading.Lock()
_paused: list[Ledger] = []


def _before_fork() -> None:
    _registry.acquire()
    _paused.extend(_ledgers)
    for ledger in _paused:
        ledger._lock.acquire()
        ledger.close()


def _after_fork() -> None:
    while _paused:
        _paused.pop()._lock.release()
    _registry.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
