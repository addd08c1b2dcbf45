"""Reading a policy file, and saying exactly what is wrong with one."""

import bisect
import difflib
import json
import os
import re
import tomllib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from skillward_policies.layering import overlay, pin_patterns
from skillward_policies.model import Policy, PolicyError
from skillward_policies.rules import Defaults, SkillRules

MAX_FILE_SIZE = 1_000_000
MAX_FILES = 32


def load_policy(path: str | os.PathLike[str], text: str | None = None) -> Policy:
    """Load a TOML, JSON or YAML policy, or `text` as if the file held it. Raises `PolicyError`."""
    file = Path(os.path.abspath(os.path.expanduser(path)))
    layers = list(_layers(file, text, [], set()))
    with _blame(file):
        policy = Policy.model_validate({}, context=_context(file))
        for layer in layers:
            policy = overlay(policy, layer)
            if layer is not layers[-1]:
                skills = {name: pin_patterns(rules, layer.folder) for name, rules in policy.skills.items()}
                policy = policy.model_copy(update={"skills": skills})
        policy.check()
    return policy


def _layers(file: Path, text: str | None, chain: list[Path], seen: set[Path]) -> Iterator[Policy]:
    """Each file is checked alone, so that its paths start at its own folder and its errors name it."""
    with _blame(file):
        if (real := file.resolve()) in chain or len(seen) == MAX_FILES:
            raise ValueError(
                "extends leads back to this file" if real in chain else f"extends takes in over {MAX_FILES} files"
            )
        if real in seen:
            return
        seen.add(real)
        policy = Policy.model_validate(_parse(file, text), context=_context(file))
    for parent in policy.extends:
        yield from _layers(Path(parent), None, [*chain, real], seen)
    yield policy


def _context(file: Path) -> dict[str, object]:
    return {"file": file, "folder": str(file.parent)}


@contextmanager
def _blame(file: Path) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise PolicyError("\n".join(f"{file}: {_describe(e)}" for e in error.errors()[:20])) from None
    except OSError as error:
        raise PolicyError(f"{file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise PolicyError(f"{file}: this is not UTF-8 text; save it as UTF-8") from None
    except RecursionError:
        raise PolicyError(f"{file}: nested too deeply") from None
    except ValueError as error:
        raise PolicyError(f"{file}: {error}".replace("Cannot overwrite a value", "a key appears twice")) from None


def nearest(word: object, choices: Iterable[str]) -> str:
    """The end of an error message: the closest valid choice, or else the choices."""
    valid = sorted(choices)
    start = max(0, min(bisect.bisect(valid, str(word)) - 250, len(valid) - 500))  # of thousands, only its neighbours
    if close := difflib.get_close_matches(str(word)[:100], valid[start : start + 500], n=1):
        return f'did you mean "{close[0]}"?'
    return f"choose from {', '.join(valid[:40])}" if valid else "there are none"


def _parse(file: Path, text: str | None) -> object:
    if text is None:
        with file.open(encoding="utf-8-sig") as stream:
            text = stream.read(MAX_FILE_SIZE + 1)
    if (parse := _PARSERS.get(file.suffix.lower())) is None:
        raise ValueError(f"a policy's name ends in one of {', '.join(_PARSERS)}")
    if len(text) > MAX_FILE_SIZE:
        raise ValueError("a policy may hold at most 1MB")
    return parse(text)


class _Pairs(list[tuple[str, Any]]):
    """A JSON object as written. As a dict it would keep the last of two equal keys, and drop a rule unseen."""


def _parse_json(text: str) -> object:
    def plain(value: Any, place: str) -> Any:
        if not isinstance(value, _Pairs):
            return [plain(item, place) for item in value] if isinstance(value, list) else value
        for name, count in Counter(name for name, _ in value).items():
            if count > 1:
                raise ValueError(f"{place}{name}: this key appears twice")
        return {name: plain(item, f"{place}{name}.") for name, item in value}

    return plain(json.loads(text, object_pairs_hook=_Pairs), "")


def _parse_yaml(text: str) -> object:
    from ruamel.yaml import YAML  # which a TOML policy need not wait for
    from ruamel.yaml.error import YAMLError

    try:
        return YAML(typ="safe", pure=True).load(text)
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise ValueError(f"line {mark.line + 1}: {getattr(error, 'problem', '')}" if mark else str(error)) from None


_PARSERS: dict[str, Callable[[str], object]] = {
    ".toml": lambda text: tomllib.loads(f"{text}\n"),  # so that an error in the last line has its number
    ".json": _parse_json,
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
    place, kind, given = [part for part in error["loc"] if part != "[key]"], error["type"], error["input"]
    if kind == "extra_forbidden":
        table = _table_at(place[:-1])
        if table in (Defaults, Policy) and place[-1] in SkillRules.model_fields:
            problem = "this key belongs in a skill's own table, [skills.NAME]"
        else:
            problem = f"unknown key; {nearest(place[-1], table.model_fields.keys() - {'editor_schema'})}"
    elif kind == "literal_error":
        choices = re.findall(r"\b(?!or\b)[\w-]+", error["ctx"]["expected"])
        advice = "write it without quotes" if given in choices else nearest(given, choices)
        problem = f"{given!r} is not valid; {advice}"
    elif kind in _EXPECTED:
        problem = f"expected {_EXPECTED[kind]}, not {given!r:.80}"
    else:
        problem = error["msg"].removeprefix("Value error, ")
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place).lstrip(".")
    return f"{key}: {problem}" if key else problem


def _table_at(place: Sequence[str | int]) -> type[BaseModel]:
    table: Any = Policy
    for part in place:
        inside = get_origin(table) in (dict, tuple)
        table = get_args(table)[get_origin(table) is dict] if inside else table.model_fields[part].annotation
    return table  # type: ignore[no-any-return]
