"""From a function's signature and docstring to its schemas, its checked arguments and its answer."""

import inspect
import json
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from pydantic import ConfigDict, Field, PydanticUserError, TypeAdapter, ValidationError, with_config
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails, PydanticSerializationError, from_json
from typing_extensions import TypedDict

from skillward_plugins.context import Context
from skillward_plugins.description import Schema
from skillward_plugins.file import File
from skillward_plugins.protocol import MAX_FILES, Binary, Json, Text
from skillward_plugins.results import Image, Misfit, SkillError, ToolResult
from skillward_plugins.schemas import schema_of

_BYTES = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")


class Signature:
    """Raises TypeError, NameError or a pydantic error for a function that cannot be a tool."""

    def __init__(self, function: Callable[..., Any], *, skip_self: bool) -> None:
        hints = get_type_hints(function, include_extras=True)
        self.is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(inspect.unwrap(function))
        self.context_names: list[str] = []
        self._docstring = inspect.getdoc(function) or ""
        self._optional: set[str] = set()
        if inspect.isasyncgenfunction(function):
            raise TypeError("a tool returns one result; report what comes before it with ctx.progress")

        self._fields: dict[str, Any] = {}
        for name, parameter in list(inspect.signature(function).parameters.items())[skip_self:]:
            hint, default = hints.get(name, Any), parameter.default
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"{parameter} is {parameter.kind.description}; give each argument its own name")
            if Context in members(hint):
                self.context_names.append(name)
            elif default is parameter.empty:
                self._fields[name] = hint
            else:
                field = default if isinstance(default, FieldInfo) else Field(default=default)
                self._fields[name] = Annotated[hint, field]
                self._optional |= set() if field.is_required() else {name}
        arguments = TypedDict("Arguments", self._fields)  # type: ignore[misc]
        self._input: TypeAdapter[Any] = TypeAdapter(with_config(_BYTES | {"extra": "forbid"})(arguments))

        kinds = list(_value_types(hints.get("return", Any)))
        structured = [kind for kind in kinds if not _is_binary(kind)]
        self._has_output_schema = structured == kinds and Any not in kinds
        self._output = _adapter(Union[tuple(structured)] if structured else Any)  # noqa: UP007
        self._plain_text = str in kinds or Any in kinds

    def describe(self) -> tuple[str, Schema, Schema | None]:
        """The text for the model, the input schema, and the output schema if the value has one."""
        import docstring_parser  # only discovery needs it

        parsed = docstring_parser.parse(self._docstring)
        schema: Schema = {"properties": {}, **schema_of(self._input, "validation")}
        for parameter in parsed.params:
            if parameter.arg_name in schema["properties"] and parameter.description:
                schema["properties"][parameter.arg_name]["description"] = " ".join(parameter.description.split())
        text = (parsed.description or "").strip()
        if parsed.returns and parsed.returns.description:
            text = f"{text}\n\nReturns: {parsed.returns.description}".strip()
        return text, schema, schema_of(self._output, "serialization") if self._has_output_schema else None

    def bind(self, arguments: dict[str, Any], files: object = None) -> dict[str, Any]:
        """Checked arguments, or `invalid_arguments` in words that let a model correct itself."""
        try:
            return self._input.validator.validate_python(arguments, context=files)  # type: ignore[no-any-return]
        except ValidationError as error:
            repaired = self._repair(arguments, error)
        try:
            return self._input.validate_python(repaired, context=files)  # type: ignore[no-any-return]
        except ValidationError as error:
            with suppress(ValueError, TypeError, RecursionError):  # a strict model takes a date only from JSON
                return self._input.validate_json(json.dumps(repaired), context=files)  # type: ignore[no-any-return]
            raise Misfit(explain(error, self._fields)) from None

    def _repair(self, arguments: dict[str, Any], error: ValidationError) -> dict[str, Any]:
        """Models send null for what they leave out, and JSON in a string. A valid value is not touched."""
        repaired = dict(arguments)
        for problem in error.errors():
            name = str(problem["loc"][0]) if problem["loc"] else ""
            if name not in self._fields or name not in repaired:
                continue
            value, is_choice = arguments[name], problem["type"] in ("literal_error", "enum")
            if isinstance(value, str) and (is_choice or value.lstrip().startswith(("{", "[", "null"))):
                with suppress(ValueError):
                    value = repaired[name] = from_json(value)
            if value is None and name in self._optional:
                del repaired[name]
        return repaired

    def answer(self, id: int, value: Any) -> Json | Text | Binary:
        """The message for a returned value. Raises `SkillError` if it is a failure, or cannot be sent."""
        if type(value) is str and self._plain_text:
            return Text(id, value)
        text = None
        if (
            type(value) is list
            and value
            and not self._has_output_schema
            and all(isinstance(item, Image | File) for item in value)
        ):
            value = ToolResult.success([item.name for item in value], files=value)
        if isinstance(value, ToolResult):
            if value.failure:
                raise value.failure
            if value.empty:
                return Json(id, to_json(None, self._output), value.text, empty=True)
            if len(value.files) > MAX_FILES:
                raise SkillError(f"a result holds at most {MAX_FILES} files", "limit_exceeded")
            if value.files:
                files = tuple((file.name[-1000:], file.data, file.mime_type) for file in value.files)
                return Json(id, to_json(value.value, self._output), value.text, files=files)
            value, text = value.value, value.text
        if not self._has_output_schema:
            if isinstance(value, bytes | bytearray):
                return Binary(id, bytes(value), "application/octet-stream", text)
            if isinstance(value, Image | File):
                return Binary(id, value.data, value.mime_type, text, value.name[-1000:] or "file")
        return Json(id, to_json(value, self._output), text)


def _is_binary(kind: Any) -> bool:
    return kind in (bytes, Image, File) or (
        get_origin(kind) is list and bool(get_args(kind)) and {*members(get_args(kind)[0])} <= {Image, File}
    )


def members(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def _value_types(hint: Any) -> Iterable[Any]:
    for member in members(hint):
        if member is ToolResult:
            yield Any
        elif get_origin(member) is ToolResult:
            yield from _value_types(get_args(member)[0])
            yield type(None)  # for no data
        else:
            yield member


def _adapter(hint: Any) -> TypeAdapter[Any]:
    try:
        return TypeAdapter(hint, config=_BYTES)
    except PydanticUserError:  # a model or a dataclass brings its own config
        return TypeAdapter(hint)


def to_json(value: Any, adapter: TypeAdapter[Any] = TypeAdapter(Any, config=_BYTES)) -> bytes:  # noqa: B008
    value = list(value) if hasattr(type(value), "__next__") else value  # it may be needed twice

    def checked() -> Any:
        return adapter.validator.validate_python(value)

    try:
        data = adapter.serializer.to_json(checked(), by_alias=True, warnings="error")
    except ValidationError as error:
        raise SkillError(f"the result does not match the tool's return type: {explain(error)}") from None
    except PydanticSerializationError as error:
        raise SkillError(f"the result cannot be sent as JSON: {error}") from None
    if b"null" in data and not _finite(adapter.dump_python(checked())):  # pydantic writes these as null
        raise SkillError("the result holds NaN or infinity, which JSON cannot carry; return None or a string")
    return data


def _finite(value: Any) -> bool:
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, Iterator):
        if not (items := list(value)):
            raise SkillError("the result holds a generator, which cannot be checked for NaN; return a list")
        return _finite(items)
    if isinstance(value, dict):
        return all(map(_finite, value.values()))
    return not isinstance(value, list | tuple | set | frozenset) or all(map(_finite, value))


def explain(error: ValidationError, names: Iterable[str] = (), *, show_values: bool = True) -> str:
    """Each wrong field by name. `names` are the valid ones at the top."""

    def line(details: ErrorDetails) -> str:
        place = ".".join(map(str, details["loc"]))[:200] or "value"
        if details["type"] == "missing":
            return f"{place}: required, but missing"
        if details["type"] == "extra_forbidden":
            valid = f"; the valid ones are {', '.join(names) or 'none'}" if len(details["loc"]) == 1 else ""
            return f"{place}: unknown name{valid}"
        return f"{place}: {details['msg']}" + (f" (got {details['input']!r:.100})" if show_values else "")

    return "\n".join(map(line, error.errors()[:20]))
