"""What a query's reader must know about the CSV files behind it, and the sums that would be wrong."""

import re

from skillward_plugins import SkillError
from skillward_plugins.builtin.data.tables import Loaded

_FUNCTIONS = "sum|avg|total|min|max|round|abs|date|datetime|julianday|strftime"
_BEFORE = rf"(?:\b(?:{_FUNCTIONS})\s*\(\s*(?:distinct\s+|'',\s*)?|\border\s+by\s+|[-+*/]\s*|[\d']\s*[<>]=?\s*)"
_AFTER = r"\s*(?:[-+*/]|(?:[<>]=?|between\b)\s*[-.\d'])"
# Text that is compared by value loses that inside a function. What comes out is greater than every number.
_UNWRAPPED = r"\b(?:min|max|coalesce|ifnull)\s*\(\s*{}[^()]*\)(?:\s*(?:[<>=]|between\b)|.*\bhaving\b)"
_ALIAS = r"""\s+(?:as\s+)?["`\[]?((?<=["`\[])[^"`\]]{1,200}|\w+)["`\]]?\s*(?:,|from\b)"""
_ADVICE = "Say how to read it: CAST it AS REAL (after replace() if need be) or AS TEXT, or rebuild a date with substr()"


def notes_on(sql: str, read: set[tuple[str, str]], tables: dict[str, Loaded]) -> list[str]:
    """Raises if the query does arithmetic on a doubtful column: to SQLite, "$5" is 0 and "1,200" is 1."""
    notes: list[str] = []
    code = re.sub(r"""("[^"]*")|'[^']*'|--.*""", lambda part: part[1] or "''", sql)
    for name, table in tables.items():
        if not any(name == other for other, _ in read):
            continue
        notes += [f"{name}: {note}" for note in table.notes]
        for column, reading in table.columns.items():
            if not reading.note or (name, column) not in read:
                continue
            spelled = _spelled([column, *re.findall(_spelled([column]) + _ALIAS, code, re.IGNORECASE)[:20]])
            misuse = f"{_BEFORE}{spelled}|{spelled}{_AFTER}" if reading.doubtful else _UNWRAPPED.format(spelled)
            if (reading.doubtful or reading.by_value) and re.search(misuse, code, re.IGNORECASE | re.DOTALL):
                raise SkillError(f"{name}.{column} is {reading.note}. {_ADVICE}")
            notes.append(f"{name}.{column}: {reading.note}")
    return notes


def _spelled(names: list[str]) -> str:
    """A pattern for a column of one of these names, quoted or not, with or without its table."""
    choices = "|".join(map(re.escape, names))
    return rf"""(?:\b\w+\.|"[^"]{{1,200}}"\.)?(?:["`\[]|(?<!\w))(?:{choices})(?:["`\]]|(?![\w(.]))"""
