"""Opening a SQLite file without writing anything, in it or beside it. See https://sqlite.org/wal.html#readonly."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from skillward_plugins import Context, SkillError
from skillward_plugins.builtin.data.engine import connect, stamp

_MAGIC, _WAL = b"SQLite format 3\0", b"\2\2"


def is_database(path: Path) -> bool:
    return _header(path).startswith(_MAGIC)


@contextmanager
def opened(path: Path, shown: str, ctx: Context) -> Iterator[sqlite3.Connection]:
    log, index = (path.with_name(path.name + end) for end in ("-wal", "-shm"))
    before = stamp(path), stamp(log)
    # In WAL mode a reader would have to create those two files, unless a writer has. So it goes without locks.
    unlocked = _header(path)[18:20] == _WAL and not (before[1] and index.exists())
    if before[1]:
        ctx.path(log)  # the newest rows are there, so it must be granted too
    options = "" if not unlocked else "&vfs=unix-none" if before[1] else "&immutable=1"
    try:
        with closing(connect(f"{path.as_uri()}?mode=ro{options}", ctx.limits.memory, alone=unlocked)) as db:
            # Opening a virtual table prepares its own writes, which the authorizer would refuse later.
            for (name,) in db.execute(
                "SELECT name FROM sqlite_schema WHERE type = 'table' AND NOT rootpage"
            ).fetchall():
                with suppress(sqlite3.OperationalError):  # its module is not in this SQLite
                    db.execute("SELECT count(*) FROM pragma_table_info(?)", [name])
            yield db
    except sqlite3.Error as error:
        raise SkillError(f"{shown} cannot be read: {error}") from None
    finally:
        if unlocked and (stamp(path), stamp(log)) != before:
            raise SkillError(f"{shown} changed while it was read; try again")


def _header(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(20)
