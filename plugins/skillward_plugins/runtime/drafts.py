"""Another party's JSON Schema, of any draft, as one of 2020-12 whose references all lead to its own `$defs`."""

from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012, specification_with

from skillward_plugins.description import Schema

# Keywords by what they hold: a schema or a list of them, and schemas by name. All others hold data.
_APPLIED = """items prefixItems additionalItems contains unevaluatedItems additionalProperties propertyNames
    unevaluatedProperties not if then else allOf anyOf oneOf contentSchema""".split()  # noqa: SIM905
_NAMED = ("properties", "patternProperties", "dependentSchemas", "dependencies")
_DROPPED = ("$schema", "$id", "id", "$anchor", "$dynamicAnchor", "$defs", "definitions", "x-mcp-header")


def modernised(schema: Schema) -> Schema:
    """Raises ValueError, with the reason, for one that cannot be used. Nothing is ever fetched."""
    try:
        result = _rewritten(schema)
        Draft202012Validator.check_schema(result)
    except Unresolvable as error:
        raise ValueError(f"its schema refers to {error.ref!r:.200}, which is not in it") from None
    except SchemaError as error:
        raise ValueError(f"its schema is not valid at {error.json_path:.200}: {error.message:.300}") from None
    except RecursionError:
        raise ValueError("its schema is nested too deeply") from None
    except (AttributeError, TypeError) as error:
        raise ValueError(f"its schema is malformed ({error!s:.200})") from None
    return result


def _rewritten(schema: Schema) -> Schema:
    draft = specification_with(schema.get("$schema", ""), default=DRAFT202012)
    names: dict[int, str] = {}
    targets: list[Any] = []

    def child(node: Any, resolver: Any) -> Any:
        if isinstance(node, list):
            return [child(item, resolver) for item in node]
        return convert(node, resolver.in_subresource(draft.create_resource(node))) if isinstance(node, dict) else node

    def convert(node: Any, resolver: Any) -> Any:
        if not isinstance(node, dict):
            return node
        result = {key: value for key, value in node.items() if key not in _DROPPED}
        for key, value in result.items():
            if key in _APPLIED:
                result[key] = child(value, resolver)
            elif key in _NAMED:
                result[key] = {name: child(item, resolver) for name, item in value.items()}
            elif key == "$ref":
                target = resolver.lookup(value)
                if id(target.contents) not in names:
                    word = value.replace("#", "/").rpartition("/")[2]
                    names[id(target.contents)] = f"{word if word.isidentifier() else 'part'}_{len(names) + 1}"
                    targets.append(target)
                result[key] = f"#/$defs/{names[id(target.contents)]}"
        return _renamed(result)

    root: Schema = convert(schema, Registry().resolver_with_root(draft.create_resource(schema)))
    definitions = {names[id(target.contents)]: convert(target.contents, target.resolver) for target in targets}  # grows
    if "$ref" in root and "properties" not in root:  # a model's API reads the arguments from the top
        root = {**definitions[root.pop("$ref").removeprefix("#/$defs/")], **root}
    return root | ({"$defs": definitions} if definitions else {})


def _renamed(node: Schema) -> Schema:
    """What earlier drafts and OpenAPI spell otherwise."""
    if isinstance(node.get("items"), list):
        node["prefixItems"], node["items"] = node["items"], node.pop("additionalItems", True)
    for name, needed in node.pop("dependencies", {}).items():
        node.setdefault("dependentRequired" if isinstance(needed, list) else "dependentSchemas", {})[name] = needed
    for strict, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(node.get(strict), bool) and node.pop(strict) and bound in node:
            node[strict] = node.pop(bound)
    if node.pop("nullable", False) is True and isinstance(node.get("type"), str) and node["type"] != "null":
        node["type"] = [node["type"], "null"]
    return node
