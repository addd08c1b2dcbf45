"""`@skill`, `@tool` and `@toolset`. They only mark: the class and its methods stay as the author wrote them."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypedDict, TypeVar, Unpack, get_args, overload

from skillward_plugins.description import About, Execution, Schema, ToolDescription, check_name
from skillward_sandbox.rules import Level

Class = TypeVar("Class", bound=type)
Mark = TypeVar("Mark")
Method = TypeVar("Method", bound=Callable[..., Any])

_MARK = "__skillward__"


class Details(TypedDict, total=False):
    id: str
    label: str
    description: str
    purpose: str | Iterable[str]
    purposes: Iterable[str]
    usage: str | Iterable[str]
    guardrails: str | Iterable[str]


@dataclass(frozen=True)
class SkillMark:
    about: About
    needs: dict[str, Any]
    stateful: bool | None


@dataclass(frozen=True)
class ToolMark:
    about: About
    level: Level
    timeout: str | None
    execution: Execution | None
    changes: bool = False

    def describe(self, docstring: str, takes: Schema, gives: Schema | None) -> ToolDescription:
        return ToolDescription(
            about=self.about,
            level=self.level,
            timeout=self.timeout,
            execution=self.execution,
            changes=self.changes,
            docstring=docstring,
            input_schema=takes,
            output_schema=gives,
        )


@dataclass(frozen=True)
class ToolsetMark:
    files: tuple[str, ...]


@dataclass(frozen=True)
class DynamicTool:
    """A tool that a `@toolset` method makes.

    `run(arguments, ctx)` is sync or async. It gets a dict that fits `input_schema`, and returns as any tool does.
    """

    name: str
    run: Callable[..., Any]
    description: str
    input_schema: Schema
    output_schema: Schema | None = None
    level: Level = "read"
    label: str | None = None
    timeout: str | None = None
    problem: str | None = None  # why it cannot be offered, for `skillward list` to say


@overload
def skill(name: Class, /) -> Class: ...
@overload
def skill(
    name: str | None = None,
    *,
    needs: Mapping[str, Any] | None = None,
    stateful: bool | None = None,
    **details: Unpack[Details],
) -> Callable[[Class], Class]: ...
def skill(
    name: Any = None,
    *,
    needs: Mapping[str, Any] | None = None,
    stateful: bool | None = None,
    **details: Unpack[Details],
) -> Any:
    """Mark a class as a skill.

    Args:
        name: Defaults to the name of the class.
        needs: Permissions to request, in the policy's own keys. A request grants nothing.
        stateful: Whether a caller must be told when it loses its memory. By default, if the instance has
            attributes beside its settings and its logger.
        details: `id` stays the same across a rename. `label` and `description` (by default the docstring)
            are for operators. `purpose`, `usage` and `guardrails` are for the model: one string, or several.
    """
    if isinstance(name, type):
        return skill()(name)

    def mark(cls: Class) -> Class:
        about = _about(cls.__name__ if name is None else name, inspect.cleandoc(cls.__doc__ or ""), details)
        setattr(cls, _MARK, SkillMark(about, dict(needs or {}), stateful))
        return cls

    return mark


@overload
def tool(name: Method, /) -> Method: ...
@overload
def tool(
    name: str | None = None,
    *,
    level: Level = "read",
    timeout: str | None = None,
    execution: Execution | None = None,
    changes: bool = False,
    **details: Unpack[Details],
) -> Callable[[Method], Method]: ...
def tool(
    name: Any = None,
    *,
    level: Level = "read",
    timeout: str | None = None,
    execution: Execution | None = None,
    changes: bool = False,
    **details: Unpack[Details],
) -> Any:
    """Mark a method as a tool. Its signature gives the schemas, and its docstring goes to the model.

    Args:
        name: Defaults to the name of the method. Callers see it after the skill's: `skill_name`.
        level: The tool is hidden unless the policy gives the skill this level.
        timeout: Such as "5s". It can shorten the policy's timeout, and never lengthen it.
        execution: In a batch, a "sequential" tool runs alone, in its turn. That is the default above level read.
        changes: For a tool at level read that changes something, such as its own state folder.
        details: As for `skill`.
    """
    if callable(name):
        return tool()(name)
    marker = tool_marker(level, timeout, execution, changes, **details)

    def mark(method: Method) -> Method:
        setattr(getattr(method, "__func__", method), _MARK, marker(method.__name__ if name is None else name))
        return method

    return mark


@overload
def toolset(method: Method, /) -> Method: ...
@overload
def toolset(*, files: str | Iterable[str] = ()) -> Callable[[Method], Method]: ...
def toolset(method: Any = None, *, files: str | Iterable[str] = ()) -> Any:
    """Mark the one method that gives a skill's `DynamicTool`s. It runs after `start`, under the skill's grant.

    Args:
        files: The settings that hold paths. The method is asked again when one of those files changes.
    """

    def mark(method: Method) -> Method:
        setattr(method, _MARK, ToolsetMark(_lines(files)))
        return method

    return mark(method) if method else mark


def tool_marker(
    level: Level = "read",
    timeout: str | None = None,
    execution: Execution | None = None,
    changes: bool = False,
    **details: Unpack[Details],
) -> Callable[[str], ToolMark]:
    """Checks a tool's options. What it returns makes the mark, given the tool's name."""
    if level not in get_args(Level):
        raise ValueError(f"a tool's level is one of {', '.join(get_args(Level))}, not {level!r}")
    if not isinstance(timeout, str | None):
        raise TypeError(f'a timeout needs its unit, as in "5s"; {timeout!r} has none')
    if execution not in (None, *get_args(Execution)):
        raise ValueError(f'a tool\'s execution is "parallel" or "sequential", not {execution!r}')
    return lambda name: ToolMark(_about(name, "", details), level, timeout, execution, changes)


def skill_mark(value: object) -> SkillMark | None:
    """A class's own mark. A subclass of a skill is not a skill until it is marked too."""
    return vars(value).get(_MARK) if isinstance(value, type) else None


def tool_marks(cls: type) -> dict[str, ToolMark]:
    return method_marks(cls, ToolMark)


def method_marks(cls: type, kind: type[Mark]) -> dict[str, Mark]:
    """The marks of a class's methods by attribute name, those of its mixins included."""
    members = {name: member for base in reversed(cls.__mro__) for name, member in vars(base).items()}
    marks = {name: getattr(getattr(member, "__func__", member), _MARK, None) for name, member in members.items()}
    return {name: mark for name, mark in marks.items() if isinstance(mark, kind)}


def _about(name: str, docstring: str, details: Details) -> About:
    if unknown := details.keys() - Details.__optional_keys__:
        raise TypeError(f"unknown option {min(unknown)!r}; some valid ones are {', '.join(Details.__annotations__)}")
    return About(
        name=check_name(name, "the name"),
        id=details.get("id"),
        label=details.get("label"),
        description=details.get("description", docstring),
        purposes=_lines(details.get("purpose", ())) + _lines(details.get("purposes", ())),
        usage=_lines(details.get("usage", ())),
        guardrails=_lines(details.get("guardrails", ())),
    )


def _lines(value: str | Iterable[str]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(value)
