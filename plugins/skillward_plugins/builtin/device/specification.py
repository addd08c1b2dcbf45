"""The file that declares a device's commands, state and events."""

import json
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    StrictBool,
    StrictInt,
    ValidationError,
    model_validator,
)
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from skillward_plugins import SkillError
from skillward_plugins.builtin.device.topics import check_filter, check_topic

MAX_SIZE = 1_000_000
Topic = Annotated[str, AfterValidator(check_topic)]
Filter = Annotated[str, AfterValidator(check_filter)]
Scalar = StrictBool | StrictInt | Annotated[float, Field(strict=True)] | str

_KINDS: dict[str, tuple[type, ...]] = {"number": (int, float), "integer": (int,), "string": (str,), "boolean": (bool,)}


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)  # a mistyped limit must not mean no limit
    description: str = ""


class Parameter(_Table):
    type: Literal["number", "integer", "string", "boolean"]
    unit: str | None = None
    minimum: int | float | None = None
    maximum: int | float | None = None
    enum: Annotated[list[Scalar], Field(min_length=1)] | None = None
    max_length: int | None = Field(None, ge=0, alias="maxLength")
    required: bool = True

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.minimum, self.maximum) != (None, None) and self.type not in ("number", "integer"):
            raise ValueError("only a number has a minimum or a maximum")
        if self.max_length is not None and self.type != "string":
            raise ValueError("only a string has a maxLength")
        if self.minimum is not None and self.maximum is not None and self.minimum > self.maximum:
            raise ValueError("its minimum is above its maximum")
        if any(type(choice) not in _KINDS[self.type] for choice in self.enum or ()):
            raise ValueError(f"each value of its enum must be of the type {self.type}")
        return self

    def as_schema(self) -> dict[str, Any]:
        text = " ".join(filter(None, [self.description, self.unit and f"Unit: {self.unit}."]))
        limits = {"minimum": self.minimum, "maximum": self.maximum, "enum": self.enum, "maxLength": self.max_length}
        schema = {"type": self.type, "description": text or None, **limits}
        return {key: value for key, value in schema.items() if value is not None}


class Command(_Table):
    topic: Topic
    parameters: dict[str, Parameter] = {}
    payload: Literal["json", "value"] = "json"
    fixed: dict[str, Scalar] = {}
    retain: bool = False

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if both := self.fixed.keys() & self.parameters.keys():
            raise ValueError(f"{min(both)} is both fixed and a parameter")
        given = [*(True for _ in self.fixed), *(parameter.required for parameter in self.parameters.values())]
        if self.payload == "value" and given != [True]:
            raise ValueError('payload "value" needs exactly one value, fixed or required')
        return self

    def as_schema(self) -> dict[str, Any]:
        return {
            "type": "object",
            "properties": {name: parameter.as_schema() for name, parameter in self.parameters.items()},
            "required": [name for name, parameter in self.parameters.items() if parameter.required],
            "additionalProperties": False,
        }

    def encode(self, arguments: dict[str, Any]) -> str:
        # To JSON Schema 2.0 is an integer. To a device's parser it may not be.
        values = {name: int(v) if self.parameters[name].type == "integer" else v for name, v in arguments.items()}
        values = self.fixed | values
        whole = values if self.payload == "json" else next(iter(values.values()))
        return whole if isinstance(whole, str) else json.dumps(whole, ensure_ascii=False)


class State(_Table):
    topic: Topic
    field: str | None = None
    unit: str | None = None


class Event(_Table):
    topic: Filter


class Specification(_Table):
    version: Literal[1] = 1
    name: str = ""
    commands: dict[str, Command] = {}
    state: dict[str, State] = {}
    events: dict[str, Event] = {}


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for name, value in pairs:
        if name in table:
            raise ValueError(f"the key {name} appears twice")
        table[name] = value
    return table


_PARSERS: dict[str, Callable[[str], object]] = {
    ".json": lambda text: json.loads(text, object_pairs_hook=_unique),
    ".toml": tomllib.loads,
    **dict.fromkeys((".yaml", ".yml"), lambda text: YAML(typ="safe", pure=True).load(text)),
}


def read_specification(file: Path) -> Specification:
    try:
        if (parse := _PARSERS.get(file.suffix.lower())) is None:
            raise ValueError(f"its name must end in one of {', '.join(_PARSERS)}")
        if file.stat().st_size > MAX_SIZE:
            raise ValueError("it is larger than 1MB")
        return Specification.model_validate(parse(file.read_text("utf-8-sig")))
    except FileNotFoundError:
        problem = "there is no such file; a relative path starts at base_path"
    except UnicodeDecodeError:
        problem = "this is not UTF-8 text; save it as UTF-8"
    except ValidationError as error:
        problem = "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}".lstrip(": ") for e in error.errors()[:10])
    except (ValueError, YAMLError, RecursionError) as error:
        problem = str(error)
    raise SkillError(f"the specification {file} cannot be used: {problem}")
