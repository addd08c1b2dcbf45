"""Reading a CSV file as a header and rows of equal width. What could be read in two ways is refused."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any, Literal, TextIO

from pydantic import BaseModel, ConfigDict, Field, field_validator

from skillward_plugins import SkillError
from skillward_plugins.builtin.data.headers import Row, doubt_about

MAX_LINE = 4_000_000
_BLOCK, _BATCH_CELLS, _MAX_COLUMNS = 400_000, 20_000, 2000
_DELIMITERS = "\t;|,"  # of two that fit equally well, the one that is rarer in prose
_TOTAL = re.compile(r"\W*(grand |sub)?(totals?|sum)\W*", re.IGNORECASE)


class Format(BaseModel):
    """How to read CSV files. Leave it out unless an error or a note asks for it."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    encoding: str = Field(default="utf-8", validate_default=True, description="Such as cp1252, utf-16 or shift_jis.")
    delimiter: str | None = Field(default=None, pattern='^[^"\r\n]$', description="One character.")
    header_line: int | None = Field(
        default=None, ge=0, le=10_000, description="The line with the column names; 0 if none has."
    )
    decimal: Literal[".", ","] | None = Field(default=None, description="The decimal mark.")
    quotes: bool = Field(default=True, description="False if quotation marks are ordinary characters.")
    ragged: Literal["refuse", "pad", "skip"] = Field(
        default="refuse",
        description="Rows of another width: `pad` fills short ones with NULL, and `skip` leaves all out.",
    )
    total_row: Literal["refuse", "keep", "skip"] = Field(default="refuse", description="A last row that says Total.")
    all_text: bool = Field(default=False, description="Read no column as numbers.")
    only: tuple[str, ...] = Field(default=(), description="In a join, the tables that these settings are for.")

    def of(self, table: str) -> "Format":
        applies = not self.only or table.lower() in map(str.lower, self.only)
        return self.model_copy(update={"only": ()}) if applies else Format()

    @field_validator("encoding")
    @classmethod
    def _known(cls, name: str) -> str:
        try:
            "a".encode(name)
        except LookupError:
            raise ValueError("there is no such text encoding") from None
        return "utf-8-sig" if (name := codecs.lookup(name).name) == "utf-8" else name


class Sheet:
    """Reads the header at once. `batches` gives the rest, and can be run again."""

    def __init__(self, file: TextIO, shown: str, format: Format) -> None:
        csv.field_size_limit(MAX_LINE)
        self._file, self._shown, self._format = file, shown, format
        self.notes: dict[str, str] = {}
        self._padded = False
        lines = next(self._blocks(), [])
        self._lines_in_block = len(lines)
        hint = re.fullmatch(r'"?sep=(.)"?[\r\n]*', lines[0]) if lines else None  # Excel's own
        self._start = max(0, (format.header_line or 0) - 1, bool(hint))
        lines = lines[self._start :][:500]
        self.delimiter = format.delimiter or (hint and hint[1]) or max(_DELIMITERS, key=lambda d: self._fit(lines, d))
        self.names = self._header(lines)

    def batches(self) -> Iterator[list[Row]]:
        width, lines = len(self.names), chain.from_iterable(self._blocks())
        size = min(self._lines_in_block, max(100, _BATCH_CELLS // width))
        reader = csv.reader(islice(lines, self._start, None), **self._dialect(self.delimiter), strict=True)
        misfits, line = 0, self._start
        held: list[Row] = []  # until it is known whether they are the last
        while True:
            rows: list[Row] = []
            try:
                rows.extend(islice(reader, size))
            except csv.Error as error:
                cause = "a quote that is never closed" if "end of data" in str(error) else f"broken quoting ({error})"
                problem = f"has {cause} in the row at line {_line_after(line, rows)}"
                raise self._error(problem, "correct it, or pass csv.quotes false") from None
            if not rows:
                break
            if set(map(len, rows)) != {width} or not all(map(any, rows)):
                rows, count = self._evened(rows, line)
                misfits += count
            line = self._start + reader.line_num
            if rows:
                yield from filter(None, [held])
                held = rows
        yield from filter(None, [held and self._without_total(held)])
        if misfits:
            done = "padded with NULL" if self._format.ragged == "pad" else "left out"
            self.notes["ragged"] = f"rows of another width were {done}: {misfits}"

    def _blocks(self) -> Iterator[list[str]]:
        """The file's lines from the top, some at a time."""
        self._file.seek(0)
        while block := self._file.read(_BLOCK):
            if len(rest := self._file.readline(MAX_LINE)) == MAX_LINE:
                raise SkillError(f"{self._shown} has a line of more than {MAX_LINE} characters", "limit_exceeded")
            if "\0" in (block := block + rest):
                raise self._error("has NUL bytes, so it is binary or UTF-16", 'for that, pass csv.encoding "utf-16-le"')
            yield io.StringIO(block, newline="").readlines()

    def _without_total(self, rows: list[Row]) -> list[Row]:
        label, *rest = filter(None, rows[-1])
        if self._format.total_row == "keep" or not (rest and _TOTAL.fullmatch(label)):
            return rows
        if self._format.total_row == "refuse":
            problem = f'ends with a row "{label}", so a sum could count everything twice'
            raise self._error(problem, 'pass csv.total_row "skip", or "keep" if it is an ordinary row')
        return rows[:-1]

    def _evened(self, rows: list[Row], line: int) -> tuple[list[Row], int]:
        """Empty rows go, and so do empty cells beyond the header's width."""
        width, choice, kept, misfits = len(self.names), self._format.ragged, [], 0
        for index, row in enumerate(rows):
            if not any(row) or (len(row) != width and not "".join(row).strip()):
                continue
            if len(row) >= width and not "".join(row[width:]).strip():
                kept.append(row[:width])
                continue
            misfits += 1
            if choice == "pad" and len(row) < width:
                kept.append(row + [""] * (width - len(row)))
            elif choice != "skip":
                problem = f"has {width} columns, but {len(row)} at line {_line_after(line, rows[:index])}"
                ways = '"pad" or "skip"' if len(row) < width else '"skip"'
                raise self._error(
                    problem, f"correct it, or pass csv.ragged {ways}, or csv.delimiter or csv.header_line"
                )
        return kept, misfits

    def _header(self, lines: list[str]) -> list[str]:
        rows = self._sampled(lines, self.delimiter)
        filled = [(end, row) for end, row in rows if any(map(str.strip, row))]
        if not filled:
            raise self._error("has no rows, and no header", "there is nothing to query")
        if self._format.header_line is None:
            filled = self._without_titles(filled)
        end, header = filled[0]
        if len(header) > 1 and all(name.startswith(" ") for name in header[1:]):  # typed as "a, b, c"
            self._padded = True
            header = next(row for last, row in self._sampled(lines, self.delimiter) if last >= end)
        if self._format.header_line == 0:
            header = [""] * max(len(row) for _, row in filled)
        else:
            if self._format.header_line is None and (doubt := doubt_about(header, [row for _, row in filled[1:]])):
                fix = f"pass csv.header_line: 0 if it has no header, or {self._start + end} if that is it"
                raise self._error(doubt, fix)
            self._start += end
            if self._format.header_line is None:  # columns at the end with neither a name nor a value are none
                used = max(at for _, row in filled for at, cell in enumerate(row, 1) if cell.strip())
                header = header[:used]
        if len(header) > _MAX_COLUMNS:
            raise SkillError(f"{self._shown} has more than {_MAX_COLUMNS} columns", "limit_exceeded")
        return unique([name.strip() or f"column{number}" for number, name in enumerate(header, 1)])

    def _without_titles(self, rows: list[tuple[int, Row]]) -> list[tuple[int, Row]]:
        """Lines above the header are passed over if they are comments, or an empty line sets them apart."""
        counts = [sum(map(bool, map(str.strip, row))) for _, row in rows]
        usual = sorted(counts)[len(counts) * 3 // 4]
        first = 0
        while first < len(rows) - 1 and (
            counts[first] == 1 < usual or (rows[first][1][0].startswith("#") and counts[first] * 2 <= usual)
        ):
            first += 1
        if not first:
            return rows
        end, row = rows[first]
        begins = end - _line_after(0, [row]) + 2
        if begins - rows[first - 1][0] < 2 and not all(row[0].startswith("#") for _, row in rows[:first]):
            if len(rows[0][1]) == 2 == len(row) and not rows[0][1][0]:  # an unnamed index beside one column
                return rows
            fix = (
                f"pass csv.header_line: {self._start + begins} if that is a title, or {self._start + rows[0][0]} if not"
            )
            raise self._error("begins with a line that has one cell where others have more", fix)
        self.notes["title"] = f"the header is at line {self._start + begins}; what is above it was passed over"
        return rows[first:]

    def _fit(self, lines: list[str], delimiter: str) -> float:
        """The share of rows that this delimiter cuts into the usual number of cells, if that is two or more."""
        widths = [len(row) for _, row in self._sampled(lines[:100], delimiter) if row]
        width, count = max(Counter(widths).items(), key=lambda pair: (pair[0] > 1, pair[1]), default=(1, 0))
        if width == 1 or (widths[0] == 1 and count * 2 <= len(widths)):
            return 0.01 * (delimiter == ",")
        return count / len(widths) + (widths[0] == width)

    def _sampled(self, lines: list[str], delimiter: str) -> list[tuple[int, Row]]:
        """Each row, after the number of its last line."""
        reader = csv.reader(lines, **self._dialect(delimiter))
        rows: list[tuple[int, Row]] = []
        with suppress(csv.Error):
            rows.extend((reader.line_num, row) for row in reader)
        return rows

    def _dialect(self, delimiter: str) -> dict[str, Any]:
        quoting = csv.QUOTE_MINIMAL if self._format.quotes else csv.QUOTE_NONE
        return {"delimiter": delimiter, "quoting": quoting, "skipinitialspace": self._padded}

    def _error(self, problem: str, fix: str) -> SkillError:
        return SkillError(f"{self._shown} {problem}; {fix}")


def unique(names: list[str]) -> list[str]:
    """SQL ignores case in names. A repeated one gets a number, which no other has."""
    given, used, result = {name.lower() for name in names}, set(), []
    for name in names:
        new, number = name, 1
        while new.lower() in used or (number > 1 and new.lower() in given):
            new = f"{name}_{(number := number + 1)}"
        used.add(new.lower())
        result.append(new)
    return result


def _line_after(line: int, rows: list[Row]) -> int:
    """Where the next row begins, given the line before these. A quoted cell can hold line breaks."""
    return line + len(rows) + sum(len(re.findall(r"\r\n?|\n", cell)) for cell in chain.from_iterable(rows)) + 1
