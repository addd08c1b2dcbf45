"""The parts of a request that the stateless revision repeats in HTTP headers, for gateways to route by."""

import base64
import json
import re
from collections.abc import Iterator
from functools import reduce
from typing import Any

_MARK = "x-mcp-header"
_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


def routing(method: str, params: dict[str, Any], schemas: dict[str, Any]) -> dict[str, str]:
    headers = {"Mcp-Method": method}
    if method == "tools/call":
        headers["Mcp-Name"] = _encoded(params["name"])
        for path, schema in _marked(schemas.get(params["name"])):
            if (value := reduce(_member, path, params["arguments"])) is not None:
                headers[f"Mcp-Param-{schema[_MARK]}"] = _encoded(value if isinstance(value, str) else json.dumps(value))
    return headers


def header_problem(input_schema: Any) -> str | None:
    """A client must leave out a tool whose marks break the rules."""
    seen = set()
    for path, schema in _marked(input_schema):
        name = schema[_MARK]
        is_valid = isinstance(name, str) and _TOKEN.fullmatch(name) and name.lower() not in seen
        if not is_valid or schema.get("type") not in ("string", "integer", "boolean"):
            return f"the {_MARK} of {'.'.join(path)} must be a header name of its own, on a string, integer or boolean"
        seen.add(name.lower())
    return None


def _marked(schema: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], dict[str, Any]]]:
    if isinstance(schema, dict):
        if _MARK in schema:
            yield path, schema
        if isinstance(properties := schema.get("properties"), dict):
            for name, child in properties.items():
                yield from _marked(child, (*path, name))


def _member(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, dict) else None


def _encoded(text: str) -> str:
    is_plain = text.isascii() and text.isprintable() and text == text.strip() and not text.startswith("=?base64?")
    return text if is_plain else f"=?base64?{base64.b64encode(text.encode()).decode()}?="
