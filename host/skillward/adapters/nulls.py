"""Models send null for what they leave out, and under a strict schema they must. This takes those nulls out."""

from collections.abc import Iterable
from typing import Any

import msgspec

from skillward_plugins.description import Schema

MAX_STEPS = 200_000  # a plugin must not keep the host busy with huge unions
_TYPES: dict[type, tuple[str, ...]] = {
    type(None): ("null",),
    bool: ("boolean",),
    int: ("integer", "number"),
    float: ("integer", "number"),
    str: ("string",),
    list: ("array",),
    dict: ("object",),
}


class Shape(msgspec.Struct, rename="camel"):
    """What a schema says of a value's outline. A plugin wrote it, so we never run its patterns."""

    type: str | list[str] | None = None
    const: Any = msgspec.UNSET
    enum: list[Any] | None = None
    properties: "dict[str, Shape | bool]" = {}
    required: set[str] = set()
    additional_properties: "Shape | bool" = True
    prefix_items: "list[Shape | bool]" = []
    items: "Shape | bool" = True
    any_of: "list[Shape | bool]" = []
    one_of: "list[Shape | bool]" = []
    ref: str | None = msgspec.field(default=None, name="$ref")
    definitions: "dict[str, Shape | bool]" = msgspec.field(default={}, name="$defs")

    def admits(self, value: object) -> bool:
        """Leaving aside what the value holds."""
        kinds = [self.type] if isinstance(self.type, str) else self.type
        return (
            (kinds is None or any(kind in kinds for kind in _TYPES.get(type(value), ())))
            and (self.const is msgspec.UNSET or self.const == value)
            and (self.enum is None or value in self.enum)
        )

    def member(self, name: str) -> "Shape | bool":
        return self.properties.get(name, self.additional_properties)

    def item(self, index: int) -> "Shape | bool":
        return self.prefix_items[index] if index < len(self.prefix_items) else self.items


_ANYTHING = Shape()


class Outline:
    """Raises ValueError for a schema that is malformed, or too costly to follow."""

    def __init__(self, schema: Schema) -> None:
        self.root, self._steps = msgspec.convert(schema, Shape), 0

    def choices(self, shapes: Iterable[Shape | bool], value: object) -> list[Shape]:
        """The branches of these that admit `value`. Each is met once, however the unions nest."""
        todo, seen, found = list(shapes), set(), []
        for shape in todo:  # which grows
            self._steps += 1 if isinstance(shape, bool) else 1 + (len(shape.enum or ()) + len(shape.type or ())) // 16
            if self._steps > MAX_STEPS:
                raise ValueError("the schema is too costly to follow")
            if (shape := _ANYTHING if shape is True else shape) is False or id(shape) in seen:
                continue
            seen.add(id(shape))
            if not shape.admits(value):
                continue
            if shape.ref:
                todo.append(self.root.definitions.get(shape.ref.removeprefix("#/$defs/"), True))
            elif (branches := shape.any_of or shape.one_of) and not shape.properties:
                todo += branches
            else:
                found.append(shape)
        return found

    def trimmed(self, value: Any, shapes: Iterable[Shape | bool]) -> Any:
        if not _holds_null(value) or not (choices := self.choices(shapes, value)):
            return value
        if isinstance(value, list):
            return [self.trimmed(item, (c.item(index) for c in choices)) for index, item in enumerate(value)]
        if len(choices) > 1:
            choices = [choice for choice in choices if self._fits(value, choice)]
            choices = [choice for choice in choices if choice.properties.keys() >= value.keys()] or choices
            choices = [choice for choice in choices if choice.properties.keys() == value.keys()] or choices
        return {
            name: self.trimmed(item, (choice.member(name) for choice in choices))
            for name, item in value.items()
            if item is not None
            or self.choices((choice.member(name) for choice in choices), None)
            or not any(_is_optional(name, choice) for choice in choices)
        }

    def _fits(self, value: dict[str, Any], shape: Shape) -> bool:
        return shape.required <= value.keys() and all(
            self.choices([shape.member(name)], item) or (item is None and _is_optional(name, shape))
            for name, item in value.items()
        )


def without_nulls(arguments: object, schema: Schema) -> object:
    """A null goes, at any depth, if its field is optional and cannot be null. The tool then uses its default."""
    try:
        if _holds_null(arguments):
            outline = Outline(schema)
            return outline.trimmed(arguments, [outline.root])
    except (ValueError, RecursionError):
        pass  # the tool has the last word on its arguments
    return arguments


def _is_optional(name: str, shape: Shape) -> bool:
    return name in shape.properties and name not in shape.required


def _holds_null(value: object) -> bool:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return any(item is None or _holds_null(item) for item in items)
