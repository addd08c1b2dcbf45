"""Read-only SQL over SQLite and CSV files."""

import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

from skillward_plugins import Context, Page, SkillError, ToolResult, skill, tool
from skillward_plugins.builtin.data import databases
from skillward_plugins.builtin.data.doubts import notes_on
from skillward_plugins.builtin.data.engine import MissingTable, Query, Rows, connect
from skillward_plugins.builtin.data.sheets import Format, unique
from skillward_plugins.builtin.data.tables import Source, Tables

_SHEETS, _DATABASES = (".csv", ".tsv"), (".sqlite", ".sqlite3", ".db", ".db3")
_OWN_TABLES = r"SELECT name FROM sqlite_schema WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite\_%' ESCAPE '\'"


class Settings(BaseModel):
    max_rows: int = Field(1000, ge=1, description="Rows in one result.")
    query_seconds: float = Field(10, gt=0, description="Time for one query, once its files are loaded.")


class Column(BaseModel):
    name: str
    type: str
    note: str | None = None


class Table(BaseModel):
    path: str
    name: str | None
    columns: list[Column] | None = None
    notes: list[str] = []


@skill("data", purpose="Answer questions from CSV files and SQLite databases, with SQL.", stateful=False)
class Data:
    """Runs read-only SQL on the files in the base path and the other granted paths."""

    def __init__(self, config: Settings) -> None:
        self.config = config
        self._tables: Tables | None = None

    def stop(self) -> None:
        if self._tables:
            self._tables.db.close()
        self._tables = None

    def health(self, ctx: Context) -> str:
        with closing(connect(":memory:", ctx.limits.memory)) as db:
            version = self._query("SELECT sqlite_version()", ctx).run(db).rows[0][0]
        try:
            base = ctx.path(".")
        except SkillError:
            return f"SQLite {version} answers; there is no base path, so only absolute paths work"
        return (
            f"SQLite {version} answers; data files in {base}: {len(list(_files(base, '.', _SHEETS + _DATABASES, ctx)))}"
        )

    @tool
    def tables(
        self, ctx: Context, path: str = ".", csv: Format | None = None, cursor: str | None = None
    ) -> ToolResult[Page[Table]]:
        """List tables. Do this before you query: for a folder to see what there is, then for a file to see its columns.

        Args:
            path: A folder, a CSV file or a SQLite file.
            csv: How to read a CSV file, if an error or a note asks for it.
            cursor: The `next_cursor` of the page before.
        """
        target = _existing(path, ctx)
        if target.is_dir():
            found = [Table(path=source.shown, name=name) for name, source in _sources(target, path, csv, ctx).items()]
            more = ["a SQLite file: list this path for its tables"]
            found += [Table(path=shown, name=None, notes=more) for _, shown in _files(target, path, _DATABASES, ctx)]
            more = ["a folder: list this path for what it holds"]
            found += [Table(path=shown, name=None, notes=more) for _, shown in _files(target, path, None, ctx)]
        elif databases.is_database(target):
            with databases.opened(target, path, ctx) as db:
                found = [_described(db, name, path) for (name,) in db.execute(f"{_OWN_TABLES} ORDER BY 1").fetchall()]
        else:
            [(name, source)] = _sources(target, path, csv, ctx).items()
            self._on_sheets(self._query(f'SELECT 1 FROM "{name}" LIMIT 0', ctx), {name: source}, ctx)
            table = self._held(ctx).loaded[name]
            columns = [Column(name=column, type=how.type, note=how.note) for column, how in table.columns.items()]
            found = [Table(path=path, name=name, columns=columns, notes=table.notes)]
        page = Page[Table].of(found, cursor)
        return ToolResult.success(page) if found else ToolResult.no_data(f"{path} has no tables.")

    @tool
    def query(
        self, sql: Annotated[str, Field(max_length=100_000)], ctx: Context, path: str = ".", csv: Format | None = None
    ) -> ToolResult[Rows]:
        """Run one SELECT, in SQLite's dialect. Rows are limited, so let SQL do the counting and summing.

        An empty CSV cell is NULL, and dates are text. Heed the notes in the result. After an error, correct the SQL.

        Args:
            sql: The statement. A CSV file's table has the file's name without its ending: `sales` for sales.csv.
            path: A SQLite file, a CSV file, or a folder, whose CSV files can then be joined.
            csv: How to read the CSV files, if an error or a note asks for it.
        """
        target, query = _existing(path, ctx), self._query(sql, ctx)
        if not target.is_dir() and databases.is_database(target):
            with databases.opened(target, path, ctx) as db:
                rows = query.run(db)
        else:
            sources = _sources(target, path, csv, ctx)
            named = [name for name in sources if name.lower() in query.words]
            if csv and csv != Format() and not csv.only and len(named) > 1:  # one file's encoding can garble another
                raise SkillError(
                    f"csv.only: list which of {', '.join(named)} the settings are for", "invalid_arguments"
                )
            rows = self._on_sheets(query, sources, ctx)
            rows.notes = notes_on(sql, query.read, self._held(ctx).loaded)
        return ToolResult.success(rows) if rows.rows else ToolResult.no_data(" ".join(["No rows.", *rows.notes]))

    def _query(self, sql: str, ctx: Context) -> Query:
        size = ctx.limits.max_output * 3 // 4
        return Query(sql, rows=self.config.max_rows, size=size, seconds=self.config.query_seconds)

    def _held(self, ctx: Context) -> Tables:
        self._tables = self._tables or Tables(ctx.limits.memory)
        return self._tables

    def _on_sheets(self, query: Query, sources: dict[str, Source], ctx: Context) -> Rows:
        """SQLite says which table it lacks, so only the files that the query names are loaded."""
        self._held(ctx).drop_stale(sources, query.words)
        has_spares = bool(self._held(ctx).loaded)
        while True:
            tables = self._held(ctx)
            try:
                return query.run(tables.db)
            except MissingTable as missing:
                name = next((name for name in sources if name.lower() == missing.name.lower()), None)
                if name is None or name in tables.loaded:
                    known = f". Here: {', '.join(list(sources)[:20])}" if sources else ""
                    raise SkillError(missing.message + known) from None
            if has_spares and not tables.has_room(sources[name]):
                self.stop()  # earlier queries' tables go, and this one's are loaded again
                has_spares = False
            else:
                tables.load(name, sources[name])


def _existing(path: str, ctx: Context) -> Path:
    target = ctx.path(path)
    if not (target.is_dir() or target.is_file()):
        raise SkillError(f"{path} is no file or folder; the tables tool shows what a folder has")
    return target


def _files(folder: Path, shown: str, endings: tuple[str, ...] | None, ctx: Context) -> Iterator[tuple[Path, str]]:
    """The granted files with these endings, or else the folders; each with its path as the caller would spell it."""
    for name in sorted(os.listdir(folder)):
        if name.startswith(".") or not (name.lower().endswith(endings) if endings else os.path.isdir(folder / name)):
            continue
        with suppress(SkillError):  # hidden, or a link that leads outside
            target = ctx.path(spelled := os.path.join(shown, name).removeprefix("./"))
            if not endings or target.is_file():
                yield target, os.fsencode(spelled).decode(errors="replace")


def _sources(target: Path, shown: str, format: Format | None, ctx: Context) -> dict[str, Source]:
    """CSV files by table name. That is the file's, made into one that needs no quotes."""
    files = list(_files(target, shown, _SHEETS, ctx)) if target.is_dir() else [(target, shown)]
    names = [re.sub(r"^(?=[0-9]|sqlite_)|[^\w\x80-\U0010ffff]+", "_", Path(path).stem, flags=re.I) for _, path in files]
    format = format or Format()
    return {name: Source(*file, format.of(name)) for name, file in zip(unique(names), files, strict=True)}


def _described(db: sqlite3.Connection, name: str, path: str) -> Table:
    try:
        columns = db.execute("SELECT name, type FROM pragma_table_xinfo(?) WHERE hidden != 1", [name]).fetchall()
    except sqlite3.OperationalError as error:  # a broken view, or a module that this SQLite lacks
        return Table(path=path, name=name, notes=[f"it cannot be read: {error}"])
    return Table(path=path, name=name, columns=[Column(name=column, type=kind) for column, kind in columns])
