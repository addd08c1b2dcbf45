"""Running one SQL statement that someone else wrote. SQLite itself refuses whatever is not reading."""

import math
import os
import re
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from pydantic import BaseModel, Field
from pydantic_core import to_json

from skillward_plugins import SkillError

_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_RECURSIVE)
_UNSAFE_FUNCTIONS = ("load_extension", "fts3_tokenizer")
# These take a name to describe. The others take a value to set, so they may only be asked.
_DESCRIBING = ("table_info", "table_xinfo", "table_list", "index_list", "index_info", "index_xinfo", "foreign_key_list")
_ASKING = ("data_version", "user_version", "schema_version", "application_id", "encoding", "page_size", "page_count")
_QUOTING = re.compile(r"""'[^']*'?|`[^`]*`?|\[[^\]]*\]?|--[^\n]*|/\*.*?(?:\*/|\Z)|"((?:[^"]|"")*+)"?""", re.DOTALL)
_UNLIMITABLE = r"\b(limit|values|pragma)\b"

Value = int | float | str | None


class Rows(BaseModel):
    columns: list[str]
    rows: list[list[Value]]
    truncated: bool = Field(description="There are more rows: aggregate, filter, or page with LIMIT and OFFSET.")
    notes: list[str] = []


class MissingTable(SkillError):
    def __init__(self, name: str) -> None:
        super().__init__(f"there is no table {name} at this path; the tables tool gives each table's name and path")
        self.name = name


def connect(uri: str, memory: int, *, alone: bool = False) -> sqlite3.Connection:
    """SQLite gets most of the worker's memory, and fails the one query that wants more."""
    db = sqlite3.connect(uri, uri=True, isolation_level=None, cached_statements=8)
    db.text_factory = lambda data: data.decode(errors="backslashreplace")
    db.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
    db.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, min(memory // 16, 10**9))
    if alone:  # before any other statement: the index of a WAL is then built in memory, and not in a file
        db.execute("PRAGMA locking_mode = EXCLUSIVE")
    # Temp files would sort faster. But one large DISTINCT rewrites them until `max_written` kills the worker.
    db.executescript(f"PRAGMA hard_heap_limit = {memory * 3 // 4}; PRAGMA temp_store = MEMORY")
    return db


class Query:
    def __init__(self, sql: str, *, rows: int, size: int, seconds: float) -> None:
        self._sql, self._rows, self._size, self._seconds = sql, rows, size, seconds
        self.words = set(re.findall(r"[\w\x80-\U0010ffff]+", sql.lower()))  # its tables are among these
        self.read: set[tuple[str, str]] = set()  # each table and column that it names
        self._refused = False

    def run(self, db: sqlite3.Connection) -> Rows:
        try:
            with self._guarded(db), closing(db.execute(self._statement())) as cursor:
                names = [name if "`" in self._sql else name.replace("`", '"') for name, *_ in cursor.description or ()]
                rows, truncated = self._fetch(cursor)
        except sqlite3.Error as error:
            raise self._explained(error) from None
        if not names:
            raise SkillError("sql: send one SELECT statement", "invalid_arguments")
        return Rows.model_construct(columns=names, rows=rows, truncated=truncated, notes=[])

    def _statement(self) -> str:
        sql = _QUOTING.sub(_respelled, self._sql).rstrip("; \t\r\n")
        # Told how few rows are wanted, SQLite keeps only the best while it sorts.
        sorts = re.search(r"\border\s+by\b", sql, re.IGNORECASE) and not re.search(_UNLIMITABLE, sql, re.IGNORECASE)
        return f"{sql} LIMIT {self._rows + 1}" if sorts else sql

    @contextmanager
    def _guarded(self, db: sqlite3.Connection) -> Iterator[None]:
        deadline = time.monotonic() + self._seconds
        db.execute("PRAGMA query_only = ON")
        db.set_authorizer(self._authorize)
        db.set_progress_handler(lambda: time.monotonic() > deadline, 2000)
        try:
            yield
        finally:
            db.set_progress_handler(None, 0)
            db.set_authorizer(None)
            db.execute("PRAGMA query_only = OFF")

    def _authorize(self, action: int, first: str | None, second: str | None, *_: object) -> int:
        if action == sqlite3.SQLITE_READ:
            self.read.add((first or "", second or ""))
        if action == sqlite3.SQLITE_FUNCTION:
            allowed = second not in _UNSAFE_FUNCTIONS
        elif action == sqlite3.SQLITE_PRAGMA:
            allowed = str(first).lower() in _DESCRIBING or (str(first).lower() in _ASKING and second is None)
        else:  # SQLite asks for that update, and never makes it, when it opens a virtual table such as json_each
            allowed = action in _READING or (action == sqlite3.SQLITE_UPDATE and first == "sqlite_master")
        self._refused |= not allowed
        return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY

    def _fetch(self, cursor: sqlite3.Cursor) -> tuple[list[list[Value]], bool]:
        rows: list[list[Value]] = []
        room = self._size
        for row in cursor:
            if len(rows) == self._rows:
                return rows, True
            values = list(map(_sendable, row))
            if (room := room - len(to_json(values))) < 0:
                if rows:
                    return rows, True
                problem = "one row is larger than skills.data.max_output allows; select less, as with substr()"
                raise SkillError(problem, "limit_exceeded")
            rows.append(values)
        return rows, False

    def _explained(self, error: sqlite3.Error) -> SkillError:
        message, code = str(error), getattr(error, "sqlite_errorname", "")
        if self._refused or code == "SQLITE_READONLY" or "may not be modified" in message:
            return SkillError("the data is read-only: send one SELECT statement", "denied")
        if code == "SQLITE_INTERRUPT":
            limit = f"{self._seconds:g}s, which skills.data.config.query_seconds allows"
            return SkillError(f"the query took more than {limit}; filter it, and check its joins", "timeout")
        if code == "SQLITE_TOOBIG":
            return SkillError("a value in the query is too large for skills.data.memory", "limit_exceeded")
        if message.startswith("no such table: "):
            return MissingTable(message.removeprefix("no such table: ").removeprefix("main."))
        if message.startswith("no such column"):
            message += ". The tables tool lists the columns; text goes in 'single quotes'"
        return SkillError(f"SQLite: {message}")


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def stamp(path: Path) -> object:
    """Differs once the file has changed, or is gone."""
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _respelled(part: re.Match[str]) -> str:
    """Comments go. And SQLite takes a mistyped "name" for a string, and answers, where it refuses a `name`."""
    if part[1] is not None and len(part[0]) == len(part[1]) + 2:
        return "`" + part[1].replace('""', '"').replace("`", "``") + "`"
    return " " if part[0][0] in "-/" else part[0]


def _sendable(value: Value | bytes) -> Value:
    """JSON has neither bytes nor infinity."""
    if isinstance(value, bytes):
        return f"x'{value.hex()}'"
    return str(value) if isinstance(value, float) and math.isinf(value) else value
