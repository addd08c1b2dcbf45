"""What a CSV column holds. It is read as numbers only if every value in it comes through whole.

Values are judged by their shapes, of which a column has few: with each digit but 0 made a 9, `12.50` is `99.90`.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal, InvalidOperation
from functools import lru_cache
from itertools import compress

_NINES = bytes.maketrans(b"12345678", b"99999999")
MISSING = frozenset(["NA", "N/A", "n/a", "#N/A", "NULL", "null", "NaN", "nan", "None", "\\N"])
_SPACES = " \xa0\u202f'\u2019"  # all of these group digits somewhere
_GROUPING = {".": "," + _SPACES, ",": "." + _SPACES}  # by decimal mark
_NUMBER = {
    mark: re.compile(
        rf"(?P<sign>[-+\u2212]?)(?=[{mark}]?[09])(?P<whole>9[09]{{0,2}}(?P<by>[{by}])[09]{{3}}(?:(?P=by)[09]{{3}})*|[09]*)"
        rf"(?:[{mark}](?P<places>[09]+))?(?P<power>[eE][-+][09]{{1,3}}|[eE][09]{{1,2}})?"
    )
    for mark, by in _GROUPING.items()
}
_PLAIN = {mark: str.maketrans({**dict.fromkeys(by), mark: ".", "\u2212": "-"}) for mark, by in _GROUPING.items()}
_AMOUNT = re.compile(rf"[-+\u2212(<>~]?[$€£¥₹]? ?[-\u2212]?[.,]?[0-9][0-9.,{_SPACES}]*(?:[eE][-+]?\d+)?[$€£¥₹%)-]?")
_LOCAL_DATE = re.compile(r"(\d\d?[-/](\d\d?|[A-Za-z]{3})[-/]\d\d(\d\d)?|\d\d?[. ]+(\d\d?|\w{3,9})[. ]+\d{4})([ T].*)?")
_EXACT_DIGITS, _MAX_SHAPES = 15, 20_000


@dataclass(frozen=True)
class Reading:
    """How a column is stored. `doubtful` is text that looks like numbers or dates, and that SQL gets wrong."""

    type: str = "TEXT"
    mark: str = "."
    respelled: bool = False  # Python cannot read its numbers as they stand
    missing: frozenset[str] = frozenset()
    by_value: bool = False  # text that is compared as numbers
    doubtful: bool = field(default=False, compare=False)
    note: str | None = field(default=None, compare=False)

    @property
    def needs_converting(self) -> bool:
        """SQLite reads plain integers by itself. Its reading of fractions can be off in the last digit."""
        return self.type == "REAL" or self.respelled or bool(self.missing)

    def values(self, cells: Sequence[str]) -> Iterable[object]:
        """Raises ValueError if a cell is no such number."""
        kinds: dict[str, Callable[[str], object]] = {"INTEGER": int, "REAL": float, "TEXT": str}
        kind, missing = kinds[self.type], self.missing | {""}
        if self.respelled or self.missing:
            cells = list(map(str.strip, cells))
        if self.respelled:  # all at once, which is several times quicker
            cells = "\0".join(cells).translate(_PLAIN[self.mark]).split("\0")
        return map(kind, cells) if missing.isdisjoint(cells) else [None if c in missing else kind(c) for c in cells]


class Column:
    """Collects what is needed to choose a `Reading`. `mark` is the decimal mark, if the caller gave one."""

    def __init__(self, mark: str | None, *, is_text: bool) -> None:
        self._marks, self._is_text = mark or ".,", is_text
        self._shapes: set[str] = set()
        self._unfit = ""  # the decimal marks under which some value is too long for a machine number
        self._odd: dict[str, str] = {}  # by decimal mark: a value that is no number under it
        self._example = self._date = ""

    def see(self, cells: Sequence[str]) -> None:
        if self._is_text or (len(self._odd) == len(self._marks)):
            return
        if not self._example:
            filled = [cell for cell in map(str.strip, cells[:200]) if cell and cell not in MISSING]
            filled = filled or [cell for cell in map(str.strip, cells) if cell and cell not in MISSING]
            amounts = list(filter(_AMOUNT.fullmatch, filled))
            if filled and all(map(_LOCAL_DATE.fullmatch, filled)):
                self._date = filled[0]
            self._is_text = len(amounts) * 2 < len(filled) or bool(self._date)
            self._example = max(amounts, key=len, default="")
        cells = list(set(cells)) if len(set(cells[:50])) < 40 else cells
        shapes = _shapes_of(cells)
        batch = set(shapes)
        new = batch - self._shapes
        self._shapes |= new
        is_long = max(map(len, batch)) > _EXACT_DIGITS or any("e" in shape or "E" in shape for shape in batch)
        for mark in self._marks:
            if mark in self._odd:
                continue
            if odd := [shape for shape in new if not _is_blank(shape) and not _parsed(shape, mark)]:
                self._odd[mark] = cells[shapes.index(min(odd))]
            elif is_long and mark not in self._unfit and not _all_fit(cells, mark):
                self._unfit += mark
        if len(self._shapes) > _MAX_SHAPES:
            self._odd = dict.fromkeys(self._marks, self._example)

    @property
    def marks(self) -> list[str]:
        """The decimal marks under which all of it is numbers."""
        return [mark for mark in self._marks if mark not in self._odd] if self._example and not self._is_text else []

    def shows_mark(self) -> str | None:
        """The file's decimal mark, if this column has fractions that only one can explain."""
        return marks[0] if len(marks := self.marks) == 1 and any(marks[0] in shape for shape in self._shapes) else None

    def reading(self, likely: str | None, delimiter: str) -> Reading:
        """`likely` is the decimal mark that the file's columns agree on."""
        if self._date:
            return Reading(doubtful=True, note=f'text, and dates such as "{self._date[:40]}" do not sort')
        if self._is_text or not self._example:
            return Reading()
        if not (marks := self.marks):
            odd = self._odd.get(likely or ".") or next(iter(self._odd.values()))
            return Reading(doubtful=True, note=f'text, because "{odd[:40]}" is not a plain number')
        mark, shapes = likely if likely in marks else marks[0], [s for s in self._shapes if not _is_blank(s)]
        numbers = [number for shape in shapes if (number := _parsed(shape, mark))]
        respelled = any(n["by"] or n["sign"] == "\u2212" or (n["places"] and mark == ",") for n in numbers)
        if len(self._marks) > 1 and _is_ambiguous(numbers, mark, delimiter, settled=len(marks) == 1 or bool(likely)):
            fix = 'if it is a number, pass csv.decimal as "." or ","'
            return Reading(doubtful=True, note=f'text, because "{self._example}" can be read in two ways: {fix}')
        missing = frozenset(shape.strip() for shape in self._shapes) & MISSING
        notes = [f"{' and '.join(sorted(missing))} became NULL"] * bool(missing)
        if loss := self._loss(numbers, mark):
            if respelled:
                return Reading(doubtful=True, note=f"text, to keep {loss}")
            # Digits of one width, such as postal codes, are in order already.
            by_value = not all(map(str.isdigit, shapes)) or len(set(map(len, shapes))) > 1
            return Reading(missing=missing, by_value=by_value, note="; ".join([f"text, to keep {loss}", *notes]))
        kind = "REAL" if any(n["places"] or n["power"] for n in numbers) else "INTEGER"
        notes += [f'read with "{mark}" as the decimal mark'] * respelled
        respelled |= any(shape != shape.strip() for shape in self._shapes)
        return Reading(kind, mark if respelled else ".", respelled, missing, note="; ".join(notes) or None)

    def _loss(self, numbers: list[re.Match[str]], mark: str) -> str | None:
        """What would be lost by reading these as numbers."""
        if any(n["whole"].startswith("0") and len(n["whole"]) > 1 for n in numbers):
            return "leading zeros"
        if any(n["sign"] == "+" for n in numbers):
            return "plus signs"
        if any(n["power"] and not n["places"] and n["power"][1].isdigit() for n in numbers):
            return "codes such as 1E5"
        places = {n["places"] for n in numbers if n["places"]}
        if mark in self._unfit or (places and any(len(n["whole"]) > _EXACT_DIGITS for n in numbers)):
            return "every digit"
        # 19.90 beside 5.25 is a fixed format. 1.10 beside 1.9 may well be a version.
        if mark == "." and len(set(map(len, places))) > 1 and any(p[0] == "9" and p[-1] == "0" for p in places):
            return None if any(n["power"] or n["by"] for n in numbers) else "trailing zeros"
        return None


def readings_of(columns: list[Column], delimiter: str) -> list[Reading]:
    shown = {mark for column in columns if (mark := column.shows_mark())}
    likely = shown.pop() if len(shown) == 1 else None
    return [column.reading(likely, delimiter) for column in columns]


def _is_ambiguous(numbers: list[re.Match[str]], mark: str, delimiter: str, *, settled: bool) -> bool:
    """`settled` if the other decimal mark is ruled out."""
    groups, fractions = {n["by"] for n in numbers if n["by"]}, any(n["places"] for n in numbers)
    if not settled and ("," in groups or (fractions and delimiter == ";")):  # 1,234
        return True
    if mark == "," == delimiter and (groups or fractions):  # "2,3" can be a list
        return True
    is_address = any(n["whole"].count(".") > 2 for n in numbers)
    return not fractions and (is_address or bool(groups - {".", ","}))  # 192.168.100.200, or 612 345 678


def compare_numbers(left: str, right: str) -> int:
    """A collation: by value, with anything that is no number last."""
    a, b = _sort_key(left), _sort_key(right)
    return (a > b) - (a < b)


def compare_spellings(left: str, right: str) -> int:
    """As `compare_numbers`, but 007 is not 7."""
    return compare_numbers(left, right) or (left > right) - (left < right)


@lru_cache(100_000)
def _sort_key(text: str) -> tuple[int, Decimal | str]:
    try:
        number = Decimal(text)
    except InvalidOperation:
        return 1, text
    return (0, number) if number.is_finite() else (1, text)


def _shapes_of(cells: Sequence[str]) -> list[str]:
    """Zeros between other digits say nothing, and would multiply the shapes."""
    text = "\0".join(cells).encode().translate(_NINES)
    return text.replace(b"909", b"999").replace(b"909", b"999").replace(b"9009", b"9999").decode().split("\0")


def _is_blank(shape: str) -> bool:
    return not (bare := shape.strip()) or bare in MISSING


def _parsed(shape: str, mark: str) -> re.Match[str] | None:
    return _NUMBER[mark].fullmatch(shape.strip()) if len(shape) < 1000 else None


def _all_fit(cells: Sequence[str], mark: str) -> bool:
    with suppress(ValueError):  # most long numbers were printed by a program, in their shortest form
        cells = list(filter(None, cells))
        cells = list(compress(cells, map(str.__ne__, cells, map(repr, map(float, cells)))))
    return all(_fits(cell, mark) for cell in cells)


def _fits(cell: str, mark: str) -> bool:
    """Whether a number is the same after SQLite has stored it."""
    if _is_blank(cell):
        return True
    text = cell.strip().translate(_PLAIN[mark])
    if text.lstrip("+-").isdigit():
        return -(2**63) <= int(text) < 2**63
    return (shortest := repr(float(text))) == text or Decimal(shortest) == Decimal(text)
