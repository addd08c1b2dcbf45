"""Reading a policy file, and saying exactly what is wrong with one."""

import difflib
import json
import os
import re
import tomllib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from skillward_policies.model import Defaults, Policy, PolicyError, SkillRules

MAX_FILE_SIZE = 1_000_000


def load_policy(path: str | os.PathLike[str]) -> Policy:
    """Load a TOML, JSON or YAML policy. Raises `PolicyError` for anything short of a valid one."""
    file = Path(os.path.abspath(os.path.expanduser(path)))
    try:
        return Policy.model_validate(_read(file), context={"file": file, "folder": str(file.parent)})
    except ValidationError as error:
        raise PolicyError("\n".join(f"{file}: {_describe(e)}" for e in error.errors())) from None


def nearest(word: object, choices: Iterable[str]) -> str:
    """The end of an error message: the closest valid choice, or else the choices."""
    valid = sorted(choices)
    if close := difflib.get_close_matches(str(word)[:100], valid, n=1):
        return f'did you mean "{close[0]}"?'
    return f"choose from {', '.join(valid[:30])}" if valid else "there are none"


def _read(file: Path) -> object:
    parse = _PARSERS.get(file.suffix.lower())
    try:
        with file.open(encoding="utf-8-sig") as stream:
            text = stream.read(MAX_FILE_SIZE + 1)
        if parse is None:
            raise ValueError(f"a policy's name ends in one of {', '.join(_PARSERS)}")
        if len(text) > MAX_FILE_SIZE:
            raise ValueError("a policy may hold at most 1MB")
        return parse(text)
    except OSError as error:
        raise PolicyError(f"{file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise PolicyError(f"{file}: this is not UTF-8 text; save it as UTF-8") from None
    except RecursionError:
        raise PolicyError(f"{file}: nested too deeply") from None
    except ValueError as error:
        raise PolicyError(f"{file}: {error}") from None


def _unique(pairs: Sequence[tuple[Any, Any]], place: str = "") -> dict[Any, Any]:
    """JSON and YAML would keep the last of two equal keys, and so drop a rule without a word."""
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f'the key "{key}" appears twice{place}')
    return dict(pairs)


def _parse_yaml(text: str) -> object:
    import yaml  # 15 ms that a TOML policy need not pay

    class Loader(yaml.SafeLoader):
        def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
            keys = [(str(key.value), None) for key, _ in node.value]
            _unique(keys, f" in the table at line {node.start_mark.line + 1}")
            return super().construct_mapping(node, deep)

    try:
        return yaml.load(text, Loader)
    except yaml.YAMLError as error:
        raise ValueError(str(error).replace('in "<unicode string>", ', "at ")) from None


_PARSERS: dict[str, Callable[[str], object]] = {
    ".toml": lambda text: tomllib.loads(f"{text}\n"),  # so that an error in the last line has its number
    ".json": lambda text: json.loads(text, object_pairs_hook=_unique),
    ".yaml": _parse_yaml,
    ".yml": _parse_yaml,
}
SUFFIXES = tuple(_PARSERS)
_EXPECTED = {
    "tuple_type": "a list",
    "model_type": "a table",
    "dict_type": "a table",
    "string_type": "text in quotes",
    "bool_parsing": "true or false",
    "bool_type": "true or false",
    "int_type": "a whole number",
}


def _describe(error: ErrorDetails) -> str:
    place, kind, given = error["loc"], error["type"], error["input"]
    if kind == "extra_forbidden":
        table = _table_at(place[:-1])
        if table in (Defaults, Policy) and place[-1] in SkillRules.model_fields:
            problem = "this key belongs in a skill's own table, [skills.NAME]"
        else:
            problem = f"unknown key; {nearest(place[-1], table.model_fields)}"
    elif kind == "literal_error":
        problem = f"{given!r} is not valid; " + nearest(
            given, re.findall(r"\b(?!or\b)\w+", error["ctx"]["expected"])
        )
    elif kind in _EXPECTED:
        problem = f"expected {_EXPECTED[kind]}, not {given!r:.80}"
    else:
        problem = error["msg"].removeprefix("Value error, ")
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place).lstrip(".")
    return f"{key}: {problem}" if key else problem


def _table_at(place: Sequence[str | int]) -> type[BaseModel]:
    table: Any = Policy
    for part in place:
        table = get_args(table)[1] if get_origin(table) is dict else table.model_fields[part].annotation
    return table  # type: ignore[no-any-return]
