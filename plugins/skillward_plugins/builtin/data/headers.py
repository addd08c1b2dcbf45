"""Whether a CSV file's first row names its columns. Data that is taken for names is lost, so a header must show."""

import re
from collections.abc import Callable
from itertools import zip_longest

from skillward_plugins.builtin.data.columns import MISSING

Row = list[str]

_SEEN = 100  # characters of a cell
# The more particular first: a number; a date, amount or address; anything else with a digit. Plain text comes last.
_FORMS = [
    re.compile(r"[-+]?[\d.,]*\d([eE][-+]\d+)?"),
    re.compile(r"[\W\d]*\d[\W\deTZ]*|\S+(@|://)\S+"),
    re.compile(r"(?s)\D*\d.*"),
]
_NUMBER, _VALUE = 0, 1
_YEAR = re.compile(r"(19|20)\d\d")
# Words that head columns, and are seldom the value of a cell.
_WORDS = """address answer author brand category city code colou?r column comment company content country date
    department description e-?mail field ((file|first|full|last|product|sur|user).?)?name id item key kind label
    language location message note path phone product question region role source state status subject tag term text
    title type url value word nom nombre nome naam namn"""
_NAME = re.compile(rf"(\w+_)?({'|'.join(_WORDS.split())})s?", re.IGNORECASE)


def doubt_about(first: Row, rest: list[Row]) -> str | None:
    """Why it may be data. None if it is a header."""
    names = [cell.strip()[:_SEEN] for cell in first]
    cells = ([cell.strip()[:_SEEN] for cell in column] for column in zip_longest(*rest, fillvalue=""))
    columns = [(name, [c for c in below if _is_filled(c)]) for name, below in zip(names, cells, strict=False)]
    columns = [(name, below) for name, below in columns if _is_filled(name) and below]
    years = [name for name, below in columns if _stands_out(_YEAR, name, below)]
    if _is_series(names, years):
        return None
    # pandas and R leave the rows' numbers unnamed.
    is_indexed = not names[0] and [row[0] for row in rest[:3]] in (
        ["0", "1", "2"][: len(rest)],
        ["1", "2", "3"][: len(rest)],
    )
    # A cell speaks for a header if it is plainer than nine in ten of those below it, as a word above numbers is.
    like = [(name, below) for name, below in columns if _form(name) <= sorted(map(_form, below))[len(below) * 9 // 10]]
    signs = len(columns) - len(like) + bool(rest and is_indexed) + _look_like_names(names, columns)
    # A value among its like settles it. Text that comes again below only speaks against.
    has_value = any(_form(name) <= _VALUE for name in set(dict(like) if rest else names).difference(years))
    if not has_value and signs > sum(name in below for name, below in like):
        return None
    return f"begins with {', '.join(names)!r:.200}, which may be column names or a row of data"


def _is_filled(cell: str) -> bool:
    """A dash or a question mark stands for a missing value, too."""
    return any(map(str.isalnum, cell)) and cell not in MISSING


def _form(cell: str) -> int:
    return next((rank for rank, form in enumerate(_FORMS) if form.fullmatch(cell)), len(_FORMS))


def _stands_out(kind: re.Pattern[str], name: str, below: Row) -> bool:
    """Whether it is of a kind that most cells below it are not."""
    return bool(kind.fullmatch(name)) and 2 * len(list(filter(kind.fullmatch, below))) <= len(below)


def _is_series(names: Row, years: Row) -> bool:
    """After a name, these are names: rising years, or a count of four or more."""
    numbers = [name for name in names if _form(name) == _NUMBER]
    if len(numbers) < 2 or names[0] in numbers:
        return False
    counts = [[str(number) for number, _ in enumerate(numbers, start)] for start in (0, 1)]
    return numbers == sorted(set(years)) or (len(numbers) > 3 and numbers in counts)


def _look_like_names(names: Row, columns: list[tuple[str, Row]]) -> bool:
    """A usual name, unlike the cells below it; or single letters; or all in a case that some column never has."""
    under = dict(columns)
    has_name = any(_stands_out(_NAME, name, under.get(name, [])) for name in names)
    if has_name or re.fullmatch("[a-z](,[a-z])*", ",".join(names)):
        return True
    return any(
        cased(" ".join(names)) and any(all(_is_other(cased, cell) for cell in below) for _, below in columns)
        for cased in (str.islower, str.isupper)
    )


def _is_other(cased: Callable[[str], bool], cell: str) -> bool:
    return cell.lower() != cell.upper() and not cased(cell)
