"""CSV files as tables of a database in memory. Each is loaded when a query names it, and kept until it changes."""

import os
import time
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from skillward_plugins import SkillError
from skillward_plugins.builtin.data.columns import Column, Reading, compare_numbers, compare_spellings, readings_of
from skillward_plugins.builtin.data.engine import connect, quoted, stamp
from skillward_plugins.builtin.data.sheets import Format, Sheet

_CELL, _VALUES_AT_ONCE = "nullif(?, '')", 500
_SAMPLE = 50_000  # rows, which mostly spare a look at them all
_TICK = 20_000_000  # nanoseconds: two writes this close can leave a file with the same times


@dataclass(frozen=True)
class Source:
    path: Path
    shown: str
    format: Format


@dataclass(frozen=True)
class Loaded:
    source: Source
    stamp: object
    size: int
    columns: dict[str, Reading]
    notes: list[str]


class Tables:
    def __init__(self, memory: int) -> None:
        self._room, self.db = memory // 3, connect(":memory:", memory)  # the rest is for sorting and joining
        self.loaded: dict[str, Loaded] = {}

    def has_room(self, source: Source) -> bool:
        return sum(table.size for table in self.loaded.values()) + os.path.getsize(source.path) <= self._room

    def drop_stale(self, sources: dict[str, Source], words: set[str]) -> None:
        """A table from another path may stay for later, unless a query with these words could see it."""
        sees_all = any(word.startswith(("sqlite_", "pragma")) for word in words)
        for name, table in list(self.loaded.items()):
            source = sources.get(name)
            is_own = source and (source.path, source.format) == (table.source.path, table.source.format)
            if stamp(table.source.path) != table.stamp or (not is_own and (sees_all or name.lower() in words)):
                self.db.execute(f"DROP TABLE {quoted(name)}")
                del self.loaded[name]

    def load(self, name: str, source: Source) -> None:
        status = os.stat(source.path)
        if not self.has_room(source):
            problem = f"the CSV files of one query may have {self._room} bytes, a third of skills.data.memory"
            raise SkillError(f"{source.shown} is too large: {problem}", "limit_exceeded")
        if 0 <= time.time_ns() - status.st_ctime_ns < _TICK:
            time.sleep(_TICK / 1e9)
        before = stamp(source.path)
        self.db.execute("BEGIN")
        with self.db, open(source.path, encoding=source.format.encoding, newline="") as file:
            try:
                sheet = Sheet(file, source.shown, source.format)
                readings = self._fill(quoted(name), sheet, source.format)
            except UnicodeError as error:
                raise _undecodable(source, error) from None
            if stamp(source.path) != before:
                raise SkillError(f"{source.shown} changed while it was read; try again")
        if source.format.header_line is None and all(reading.type == "TEXT" for reading in readings):
            sheet.notes["header"] = (
                "its first row was taken for the column names; if it is data, pass csv.header_line 0"
            )
        columns = dict(zip(sheet.names, readings, strict=True))
        self.loaded[name] = Loaded(source, before, status.st_size, columns, list(sheet.notes.values()))

    def _fill(self, table: str, sheet: Sheet, format: Format) -> list[Reading]:
        """The first rows suggest the types. In the rare file where later ones disagree, it is read again."""
        columns = [Column(format.decimal, is_text=format.all_text) for _ in sheet.names]
        guess, holds = None, True
        for rows in sheet.batches():
            cells = list(chain.from_iterable(rows))
            for at, column in enumerate(columns):
                column.see(cells[at :: len(columns)])
            if guess is None:
                guess = self._create(table, sheet.names, readings_of(columns, sheet.delimiter))
            try:
                if holds:
                    self._insert(table, guess, cells)
            except (ValueError, OverflowError):
                holds = False
        readings = readings_of(columns, sheet.delimiter)
        if readings != guess or not holds:
            self._create(table, sheet.names, readings)
            for rows in sheet.batches():
                self._insert(table, readings, list(chain.from_iterable(rows)))
        for name, reading in zip(sheet.names, readings, strict=True):
            if reading.by_value:
                self._choose_collation(table, name)
        return readings

    def _choose_collation(self, table: str, name: str) -> None:
        """`= 3.1` should find 3.10. But where a column has both, they are two values, and must not be grouped."""
        cells = f"SELECT {quoted(name)} AS cell FROM {table} LIMIT ?"
        clash = f"SELECT count(DISTINCT cell COLLATE BINARY) > count(DISTINCT cell + 0) FROM ({cells})"
        if any(self.db.execute(clash, [rows]).fetchone()[0] for rows in (_SAMPLE, -1)):
            self.db.create_collation(table + name, compare_spellings)

    def _create(self, table: str, names: list[str], readings: list[Reading]) -> list[Reading]:
        columns = []
        for name, reading in zip(names, readings, strict=True):
            if reading.by_value:
                self.db.create_collation(table + name, compare_numbers)
            columns.append(f"{quoted(name)} {reading.type}" + f" COLLATE {quoted(table + name)}" * reading.by_value)
        self.db.execute(f"DROP TABLE IF EXISTS {table}")
        self.db.execute(f"CREATE TABLE {table} ({', '.join(columns)})")
        return readings

    def _insert(self, table: str, readings: list[Reading], cells: list[Any]) -> None:
        """`cells` are row after row. Many rows go in one statement, which takes half the time of one each."""
        width = len(readings)
        for at, reading in enumerate(readings):
            if reading.needs_converting:
                cells[at::width] = reading.values(cells[at::width])
        row, step = f"({','.join([_CELL] * width)})", max(1, _VALUES_AT_ONCE // width)
        for start in range(0, len(cells), step * width):
            part = cells[start : start + step * width]
            self.db.execute(f"INSERT INTO {table} VALUES {','.join([row] * (len(part) // width))}", part)


def _undecodable(source: Source, error: UnicodeError) -> SkillError:
    problem = f"{source.shown} is not {source.format.encoding.removesuffix('-sig').upper()} text"
    if isinstance(error, UnicodeDecodeError):
        problem += f" near {error.object[max(0, error.start - 20) : error.end + 10]!r}"
    examples = r'"cp1252" (from Excel in the West), "shift_jis", or "utf-16" if it begins with \xff\xfe'
    return SkillError(f"{problem}; pass its csv.encoding, such as {examples}")
