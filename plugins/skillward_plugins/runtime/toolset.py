"""A skill's `@toolset` in one worker: naming its tools, describing them, and checking their calls."""

import hashlib
import inspect
import json
import re
from collections import Counter
from collections.abc import Sequence, Set
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Any, get_type_hints

import msgspec
from jsonschema import Draft202012Validator, ValidationError
from jsonschema.exceptions import best_match
from pydantic_core import from_json

from skillward_plugins.context import Context
from skillward_plugins.description import ID, MAX_NAME, MAX_TOOLS, TOOLSET, About, Offer, ToolDescription
from skillward_plugins.marks import DynamicTool, ToolMark, tool_marker
from skillward_plugins.results import Misfit, SkillError, ToolResult
from skillward_plugins.runtime.drafts import modernised
from skillward_plugins.signature import Signature, to_json


def valid_names(given: Sequence[str], skill: str, taken: Set[str]) -> list[str]:
    """A name that every model API accepts for each. It depends on no order, so a rule stays with its tool."""
    room = MAX_NAME - len(skill) - 1
    plain = {name: re.sub(r"^(?![A-Za-z_])|[^A-Za-z0-9_-]", "_", name) for name in given}
    claims = Counter(plain.values())

    def chosen(name: str) -> str:
        if len(plain[name]) <= room and plain[name] not in taken and (plain[name] == name or claims[plain[name]] == 1):
            return plain[name]
        return f"{plain[name][: max(room - 9, 0)]}_{hashlib.sha256(ascii(name).encode()).hexdigest()[:8]}"

    return list(map(chosen, given))


class _Unchecked(Signature):
    """Hands the arguments on whole: which schema they must fit is known only once the toolset has run."""

    def bind(self, arguments: dict[str, Any], files: object = None) -> dict[str, Any]:
        return {"arguments": arguments}


class _Made:
    def __init__(self, name: str, tool: DynamicTool) -> None:
        self._name, self._tool = name, tool

    @cached_property
    def _takes(self) -> Draft202012Validator:
        return Draft202012Validator({"type": "object", "properties": {}} | modernised(self._tool.input_schema))

    @cached_property
    def _gives(self) -> Draft202012Validator | None:
        return Draft202012Validator(modernised(self._tool.output_schema)) if self._tool.output_schema else None

    def describe(self, taken: Set[str]) -> ToolDescription:
        tool: Any = self._tool
        if tool.problem:
            raise ValueError(tool.problem)
        tool_marker(tool.level, tool.timeout)
        renamed = tool.name not in (self._name, *taken) and ID.fullmatch(tool.name)  # a rule can then use either name
        about = About(name=self._name, id=tool.name if renamed else None, label=tool.label)
        takes: Any = self._takes.schema
        gives: Any = self._gives and self._gives.schema
        described = ToolMark(about, tool.level, tool.timeout, None).describe(tool.description, takes, gives)
        return msgspec.convert(msgspec.to_builtins(described), ToolDescription)  # so that a wrong type fails here

    async def call(self, arguments: dict[str, Any], ctx: Context) -> Any:
        if inspect.isawaitable(result := self._tool.run(self._bind(arguments), ctx)):
            result = await result
        wrapped = isinstance(result, ToolResult)
        if self._gives and not (wrapped and (result.failure or result.empty)):
            value = from_json(to_json(result.value if wrapped else result))
            if problem := best_match(self._gives.iter_errors(value)):
                raise SkillError(f"the result does not match the tool's output schema: {_line(problem)}")
        return result

    def _bind(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """As for any tool: where a value is not valid as sent, null leaves it out, and JSON in a string is decoded."""
        if problems := list(self._takes.iter_errors(arguments)):
            arguments = dict(arguments)
            for name in {str(problem.path[0]) for problem in problems if problem.path}:
                with suppress(ValueError):
                    if isinstance(arguments[name], str):
                        arguments[name] = from_json(arguments[name])
            wrong = {problem.path[0] for problem in self._takes.iter_errors(arguments) if problem.path}
            arguments = {name: value for name, value in arguments.items() if value is not None or name not in wrong}
            problems = list(islice(self._takes.iter_errors(arguments), 20))
        if problems:
            raise Misfit("\n".join(map(_line, problems)))
        try:
            json.dumps(arguments, allow_nan=False)  # NaN passes every minimum and maximum
        except (TypeError, ValueError):
            raise Misfit("give only JSON values: no bytes, NaN or infinity") from None
        return arguments


def _line(problem: ValidationError) -> str:
    message = problem.message if len(problem.message) <= 400 else f"{problem.message[:100]}...{problem.message[-300:]}"
    return f"{'.'.join(map(str, problem.path))[:200] or 'value'}: {message}"


class Toolset:
    def __init__(self, cls: type, attribute: str, files: tuple[str, ...], skill: str, taken: Set[str]) -> None:
        self.files, self.signature = files, _Unchecked(Toolset.call, skip_self=True)
        self._attribute, self._skill, self._taken = attribute, skill, taken
        self._context_names = [n for n, hint in get_type_hints(getattr(cls, attribute)).items() if hint is Context]
        self._made: dict[str, _Made] = {}

    async def call(self, instance: Any, name: str, arguments: dict[str, Any], ctx: Context) -> Any:
        if name not in self._made:
            self._made = await self._make(getattr(instance, self._attribute), ctx)
        if name == TOOLSET:
            return self._describe()
        if name not in self._made:
            raise SkillError(f"{self._skill} no longer has the tool {name}", "not_found")
        return await self._made[name].call(arguments, ctx)

    async def _make(self, method: Any, ctx: Context) -> dict[str, _Made]:
        if inspect.isawaitable(given := method(**dict.fromkeys(self._context_names, ctx))):
            given = await given
        tools: list[DynamicTool] = list(islice(given, MAX_TOOLS + 1))
        if len(tools) > MAX_TOOLS:
            raise SkillError(f"it has over {MAX_TOOLS} tools")
        names = valid_names([tool.name for tool in tools], self._skill, self._taken)
        made: dict[str, _Made] = {}
        for name, tool in zip(names, tools, strict=True):
            made.setdefault(name, _Made(name, tool))  # of two with one name, the first counts
        return made

    def _describe(self) -> Any:
        tools, rejected = [], {}
        for name, made in self._made.items():
            try:
                tools.append(made.describe(self._taken))
            except (ValueError, TypeError) as error:
                rejected[name] = str(error)
        return msgspec.to_builtins(Offer(tools=tuple(tools), rejected=rejected))
