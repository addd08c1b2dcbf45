"""Whether a CSV file's first row names its columns. Data that is taken for names is lost, so a header must show."""

import re
from collections.abc import Callable
from itertools import zip_longest

from skillward_plugins.builtin.data.columns import MISSING

Row = list[str]

_SEEN = 100  # characters of a cell
_NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]\d+)?")
# The more particular first: a number, date, amount or address; anything else with a digit.
_FORMS = [re.compile(r"[\W\d]*\d[\W\deTZ]*|\S+(@|://)\S+"), re.compile(r"(?s)\D*\d.*")]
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
    numeric = [name for name, below in columns if all(map(_NUMBER.fullmatch, below))] if rest else names
    if 2 * len(numbers := list(filter(_NUMBER.fullmatch, numeric))) > len(numeric):
        return None if _is_series(names, numbers) else "begins with numbers, where column names should be"
    is_indexed = not names[0] and [row[0] for row in rest[:3]] in (
        ["0", "1", "2"][: len(rest)],
        ["1", "2", "3"][: len(rest)],
    )
    if rest and (numeric or is_indexed):  # pandas and R leave the rows' numbers unnamed
        return None
    if any(_form(name) > sorted(map(_form, below))[len(below) * 3 // 4] for name, below in columns):
        return None
    # Plain text above plain text. No column of data holds its own name, and no name is a date or an address.
    is_data = any(name in below or _form(name) == 0 for name, below in columns)
    if not is_data and _look_like_names(names, columns):
        return None
    return f"begins with {', '.join(names)!r:.200}, which may be column names or a row of data"


def _is_filled(cell: str) -> bool:
    return bool(cell) and cell not in MISSING


def _form(cell: str) -> int:
    return next((rank for rank, form in enumerate(_FORMS) if form.fullmatch(cell)), len(_FORMS))


def _is_series(names: Row, numeric: Row) -> bool:
    """Rising years, or 1, 2, 3 after a name, are names."""
    if len(numeric) == 1 or _NUMBER.fullmatch(names[0]):
        return False
    are_years = all(re.fullmatch(r"(19|20)\d\d", cell) for cell in numeric) and numeric == sorted(set(numeric))
    return are_years or numeric == [str(number + 1) for number in range(len(numeric))]


def _look_like_names(names: Row, columns: list[tuple[str, Row]]) -> bool:
    """A usual name, unlike the cells below it; or single letters; or all in a case that some column never has."""
    usual = set(filter(_NAME.fullmatch, names))
    usual -= {name for name, below in columns if 2 * len(list(filter(_NAME.fullmatch, below))) > len(below)}
    if usual or re.fullmatch("[a-z](,[a-z])*", ",".join(names)):
        return True
    return any(
        cased(" ".join(names)) and any(all(_is_other(cased, cell) for cell in below) for _, below in columns)
        for cased in (str.islower, str.isupper)
    )


def _is_other(cased: Callable[[str], bool], cell: str) -> bool:
    return cell.lower() != cell.upper() and not cased(cell)
