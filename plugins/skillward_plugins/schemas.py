"""JSON Schemas in the plain form that models and their APIs read best."""

from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode

from skillward_plugins.description import Schema

_DATA = ("const", "default", "enum", "examples")
_NAMED = ("properties", "patternProperties", "dependentSchemas")
_NOISE = ("$defs", "title", "discriminator")
_PREFIX = "#/$defs/"


class _Generator(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012


def schema_of(adapter: TypeAdapter[Any], mode: JsonSchemaMode) -> Schema:
    """A type's schema with every definition written in place. Only a cycle keeps its `$ref`."""
    schema = adapter.json_schema(mode=mode, schema_generator=_Generator)
    definitions: dict[str, Schema] = schema.get("$defs", {})
    cycles: list[str] = []

    def inline(node: Any, inside: frozenset[str]) -> Any:
        if isinstance(node, list):
            return [inline(item, inside) for item in node]
        if not isinstance(node, dict):
            return node
        result: Schema = {}
        for key, value in node.items():
            if key in _NAMED:
                result[key] = {name: inline(child, inside) for name, child in value.items()}
            elif key not in _NOISE:
                result[key] = value if key in _DATA else inline(value, inside)
        name = result.get("$ref", "").removeprefix(_PREFIX)
        if name in inside:
            cycles.extend({name}.difference(cycles))
        elif name in definitions:
            del result["$ref"]
            return inline(definitions[name], inside | {name}) | result
        return result

    root: Schema = inline(schema, frozenset())
    for name in cycles:  # which grows as the definitions are visited
        root.setdefault("$defs", {})[name] = inline(definitions[name], frozenset([name]))
    return root
