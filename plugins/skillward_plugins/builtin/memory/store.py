"""One user's memories: a SQLite file with a full-text index, which many workers and hosts can share."""

import fcntl
import hashlib
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel

from skillward_plugins import SkillError
from skillward_plugins.builtin.memory import terms

VERSION = 1
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE memories (
    id INTEGER PRIMARY KEY AUTOINCREMENT,  -- never used twice, so a stale id cannot forget another memory
    text TEXT NOT NULL, saved TEXT NOT NULL, digest BLOB NOT NULL UNIQUE, terms TEXT NOT NULL
);
CREATE VIRTUAL TABLE search USING fts5(
    terms, content=memories, content_rowid=id, tokenize="porter ascii tokenchars '+#'"
);
CREATE TRIGGER added AFTER INSERT ON memories BEGIN
    INSERT INTO search (rowid, terms) VALUES (new.id, new.terms);
END;
CREATE TRIGGER removed AFTER DELETE ON memories BEGIN
    INSERT INTO search (search, rowid, terms) VALUES ('delete', old.id, old.terms);
END;
PRAGMA user_version = {VERSION};
COMMIT;
"""
_RANKED = """SELECT id, text, saved FROM memories JOIN (
    SELECT rowid AS id, bm25(search) AS score FROM search WHERE search MATCH ? ORDER BY score, id DESC LIMIT ?
) USING (id) ORDER BY score, id DESC"""


class Memory(BaseModel):
    id: int
    text: str
    saved: str


class Store:
    def __init__(self, folder: Path, max_file_size: int) -> None:
        self.file, self._room = folder / "memory.sqlite", max_file_size * 2 // 3  # forgetting needs the rest
        self._db = sqlite3.connect(self.file, timeout=20, isolation_level=None)
        lock = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)  # SQLite does not wait its turn to change the journal's mode
            if (version := self._one("PRAGMA user_version")) > VERSION:
                raise SkillError(f"{self.file} has version {version}; upgrade Skillward to use it", "unavailable")
            self._db.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;"
                f"PRAGMA wal_autocheckpoint = {min(1000, max_file_size // 16384 + 1)};" + _SCHEMA * (not version)
            )
        except BaseException:
            self.close()
            raise
        finally:
            os.close(lock)

    def close(self) -> None:
        self._db.close()

    def add(self, text: str) -> Memory:
        """The same text again is the same memory."""
        digest, indexed = hashlib.blake2b(text.encode(), digest_size=16).digest(), terms.indexed(text)
        with self._writing():
            if known := self._select("SELECT id, text, saved FROM memories WHERE digest = ?", digest):
                return known[0]
            pages = self._one("PRAGMA page_count") - self._one("PRAGMA freelist_count")
            if pages * self._one("PRAGMA page_size") + 4 * len(indexed) > self._room:
                problem = "the memory is full: forget something, or have skills.memory.max_file_size raised"
                raise SkillError(problem, "limit_exceeded")
            row = text, datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"), digest, indexed
            return self._select("INSERT INTO memories VALUES (NULL, ?, ?, ?, ?) RETURNING id, text, saved", *row)[0]

    def find(self, query: str, limit: int) -> list[Memory]:
        """By whole terms, in order of BM25. Failing that, by parts of words; or by a query's own punctuation."""
        if not (words := terms.wanted(query)):
            return self._containing("text", [query.strip()], limit)
        # In quotes, nothing is FTS5 syntax. A term has no quote in it.
        ranked = self._select(_RANKED, " OR ".join(f'"{word}"' for word in words), limit)
        return ranked or self._containing("terms", terms.fragments(words), limit)

    def remove(self, id: int) -> bool:
        with self._writing():
            if not self._db.execute("DELETE FROM memories WHERE id = ?", [id]).rowcount:
                return False
            self._db.execute("INSERT INTO search (search) VALUES ('optimize')")  # or its words stay in the index
        self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # and in the journal
        return True

    def count(self) -> int:
        """It takes the write lock and asks the index, to show that both work."""
        with self._writing():
            self._select(_RANKED, "health", 1)
            return self._one("SELECT count(*) FROM memories")

    def _containing(self, column: str, pieces: list[str], limit: int) -> list[Memory]:
        score = " + ".join([f"(instr({column}, ?) > 0)"] * len(pieces)) or "0"
        order = "score DESC, " * (len(pieces) > 1)
        query = f"SELECT id, text, saved, {score} AS score FROM memories WHERE score ORDER BY {order}id DESC LIMIT ?"
        return self._select(query, *pieces, limit)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        self._db.execute("BEGIN IMMEDIATE")
        with self._db:
            yield

    def _select(self, query: str, *values: object) -> list[Memory]:
        return [Memory(id=row[0], text=row[1], saved=row[2]) for row in self._db.execute(query, values)]

    def _one(self, query: str) -> int:
        return int(self._db.execute(query).fetchone()[0])
