"""A schema in the subset that OpenAI's strict mode takes, if it can be said there with the same meaning.

The rules are those under "Supported schemas" in OpenAI's guide to structured outputs.
"""

import json
import re
from typing import Any

from skillward.adapters.nulls import Outline, Shape
from skillward_plugins.description import Schema

MAX_DEPTH, MAX_PROPERTIES, MAX_CHARACTERS = 10, 5000, 120_000
MAX_ENUM_VALUES, LARGE_ENUM, MAX_LARGE_ENUM_CHARACTERS = 1000, 250, 15_000

_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_NUMBER: tuple[type, ...] = int, float
_BOUNDS = dict.fromkeys(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"], _NUMBER)
_KEYWORDS: dict[str, dict[str, tuple[type, ...]]] = {
    "string": {"pattern": (str,), "format": (str,), "minLength": (int,), "maxLength": (int,)},
    "number": _BOUNDS,
    "integer": _BOUNDS,
    "boolean": {},
    "null": {},
    "array": {"items": (dict,), "minItems": (int,), "maxItems": (int,)},
    "object": {"properties": (dict,), "required": (list,), "additionalProperties": (bool,)},
}
_REMARKS = ("description", "default", "examples", "title", "$schema", "$comment")
_BEYOND_REGULAR = re.compile(r"\(\?<?[=!]|\\[1-9]")  # lookarounds and backreferences


def strict_schema(schema: Schema) -> Schema | None:
    try:
        return _Rewrite(schema).result
    except ValueError:
        return None


def _need(condition: object) -> None:
    if not condition:
        raise ValueError("strict mode cannot say this")


class _Rewrite:
    def __init__(self, schema: Schema) -> None:
        self._outline = Outline(schema)
        self._names: list[str] = []
        self._values: list[object] = []
        self._constants: list[object] = []
        root, shape = dict(schema), self._outline.root
        definitions = root.pop("$defs", {})
        _need(root.get("type") == "object")
        self.result = self._node(root, shape, 1)
        if definitions:
            self.result["$defs"] = {n: self._node(part, shape.definitions[n], 1) for n, part in definitions.items()}
        _need(len(self._names) <= MAX_PROPERTIES and len(self._values) <= MAX_ENUM_VALUES)
        _need(_length([*self._names, *definitions, *self._values, *self._constants]) <= MAX_CHARACTERS)

    def _node(self, node: Any, shape: Shape | bool, depth: int) -> Schema:
        if isinstance(shape, bool):
            raise ValueError("every value needs a type")
        rest = {key: value for key, value in node.items() if key not in _REMARKS}
        remarks = [node.get("description", "")]
        _need(isinstance(remarks[0], str))
        for key in ("default", "examples"):
            if node.get(key) is not None:
                remarks.append(f"({key}: {json.dumps(node[key], ensure_ascii=False)})")
        about = {"description": text} if (text := " ".join(filter(None, remarks))) else {}
        if rest.keys() == {"$ref"}:
            return {"anyOf": [rest], **about} if about else rest  # a reference may have nothing beside it
        if rest.keys() == {"anyOf"} or (rest.keys() == {"oneOf"} and _are_tagged(shape.one_of)):
            branches = list(zip(rest.popitem()[1], shape.any_of or shape.one_of, strict=True))
            _need(branches)
            return {"anyOf": [self._node(branch, its, depth) for branch, its in branches], **about}
        return self._typed(rest, shape, depth) | about

    def _typed(self, node: Schema, shape: Shape, depth: int) -> Schema:
        kinds = [shape.type] if isinstance(shape.type, str) else shape.type or []
        _need(kinds and _KEYWORDS.keys() >= set(kinds))
        known = {key: types for kind in kinds for key, types in _KEYWORDS[kind].items()}
        _need(all(type(node[key]) in known.get(key, ()) for key in node.keys() - {"type", "enum", "const"}))
        _need(node.get("format", "date") in _FORMATS and not _BEYOND_REGULAR.search(node.get("pattern", "")))
        values, constants = shape.enum or [], [node["const"]] if "const" in node else []
        _need(not any(isinstance(value, dict | list) for value in values + constants))
        _need(len(values) <= LARGE_ENUM or _length(values) <= MAX_LARGE_ENUM_CHARACTERS)
        self._values += values
        self._constants += constants
        _need(depth <= MAX_DEPTH or {"array", "object"}.isdisjoint(kinds))
        if "array" in kinds:
            node["items"] = self._node(node.get("items"), shape.items, depth + 1)
        if "object" in kinds:
            # A model's fields can be closed. A mapping, or a model that asks for more keys, cannot.
            _need(node.get("additionalProperties", not shape.properties) is False)
            _need(shape.required <= shape.properties.keys())
            self._names += shape.properties
            fields = {name: self._field(node["properties"][name], shape, name, depth + 1) for name in shape.properties}
            node |= {"properties": fields, "required": list(fields), "additionalProperties": False}
        return node

    def _field(self, node: Any, owner: Shape, name: str, depth: int) -> Schema:
        """Every field is required here, so null stands for leaving one out."""
        field = self._node(node, owner.properties[name], depth)
        if name in owner.required or ("const" in node and "default" in node):  # a union needs its tag
            return field
        if self._outline.choices([owner.properties[name]], None):
            _need("default" in node)  # else null and absence may differ, and the model could only say null
            return field
        about = f"{field.pop('description', '')} Send null to leave it out.".lstrip()
        return {"anyOf": [*field.get("anyOf", [field]), {"type": "null"}], "description": about}


def _are_tagged(branches: list[Shape | bool]) -> bool:
    """Whether one field tells them all apart, so that `anyOf` says the same as `oneOf`."""
    tags = [
        {name: p.const for name, p in branch.properties.items() if isinstance(p, Shape) and type(p.const) in (str, int)}
        for branch in branches
        if isinstance(branch, Shape)
    ]
    shared = set(tags[0]).intersection(*tags) if tags else ()
    return any(len({tag[name] for tag in tags}) == len(branches) for name in shared)


def _length(values: list[Any]) -> int:
    return sum(len(str(value)) for value in values)
