"""One skill class: its tools, its description, and how it is constructed."""

import inspect
import logging
from contextlib import suppress
from dataclasses import dataclass, is_dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, get_type_hints

from pydantic import BaseModel, TypeAdapter, ValidationError
from typing_extensions import is_typeddict

from skillward_plugins.description import SkillDescription
from skillward_plugins.marks import SkillMark, ToolMark, ToolsetMark, method_marks, tool_marker, tool_marks
from skillward_plugins.protocol import HEALTH, Start
from skillward_plugins.results import SkillError
from skillward_plugins.schemas import schema_of
from skillward_plugins.signature import Signature, explain, members

if TYPE_CHECKING:
    from skillward_plugins.runtime.toolset import Toolset

_CAN_FORBID = "extra" in inspect.signature(TypeAdapter.validate_python).parameters  # a plugin may pin an older pydantic


@dataclass(frozen=True)
class LoadedTool:
    attribute: str
    mark: ToolMark
    signature: Signature


class _Callable(dict[str, LoadedTool]):
    """Any other name is for the toolset to answer."""

    def __init__(self, tools: dict[str, LoadedTool], toolset: "Toolset | None") -> None:
        super().__init__(tools)
        self._toolset = toolset

    def __missing__(self, name: str) -> LoadedTool:
        if self._toolset is None:
            raise KeyError(name)
        return self.setdefault(name, LoadedTool(name, tool_marker()("toolset"), self._toolset.signature))


class LoadedSkill:
    def __init__(self, cls: type, mark: SkillMark) -> None:
        self.cls, self._mark = cls, mark
        self.tools: dict[str, LoadedTool] = {}
        self._rejected: dict[str, str] = {}
        self._marks = tool_marks(cls)
        for attribute, tool in self._marks.items():
            name = tool.about.name
            if name in self.tools:
                raise ValueError(f'{cls.__name__}: {self.tools[name].attribute} and {attribute} are both "{name}"')
            plain = not isinstance(inspect.getattr_static(cls, attribute), staticmethod | classmethod)
            try:
                self.tools[name] = LoadedTool(attribute, tool, Signature(getattr(cls, attribute), skip_self=plain))
            except Exception as error:
                self._rejected[name] = str(error)
        self._toolset = self._load_toolset()
        self.callable = _Callable(self.tools | {HEALTH: self._health()}, self._toolset)
        hooks = (getattr(cls, name, None) for name in ("start", "stop"))
        self.is_async = (
            self._toolset is not None
            or any(map(inspect.iscoroutinefunction, hooks))
            or any(tool.signature.is_async for tool in self.callable.values())
        )
        self._loggers, self._settings = _constructor_needs(cls)
        settings = self._settings[1:] if self._settings and not is_typeddict(self._settings[1]) else ()
        self._given = (logging.Logger, *settings)  # a new worker gets these again, so they are not state

    def hook(self, instance: object, name: str) -> Any:
        """`start` or `stop`, unless the skill has none, or offers a tool by that name."""
        return None if name in self._marks else getattr(instance, name, None)

    def keeps_state(self, instance: object) -> bool:
        if self._mark.stateful is not None:
            return self._mark.stateful
        held = getattr(instance, "__dict__", None)
        return not all(isinstance(value, self._given) for value in held.values()) if held else False

    def _load_toolset(self) -> "Toolset | None":
        if not (marks := method_marks(self.cls, ToolsetMark)):
            return None
        if len(marks) > 1:
            raise TypeError(f"{self.cls.__name__}: only one of {' and '.join(marks)} can be its @toolset")
        from skillward_plugins.runtime.toolset import Toolset  # which other skills need not wait for

        ((attribute, mark),) = marks.items()
        return Toolset(self.cls, attribute, mark.files, self._mark.about.name, {*self.tools, *self._rejected})

    def _health(self) -> LoadedTool:
        """The hook is called as a tool is. Without a usable one, having started is all that can be shown."""
        mark = tool_marker()("health")
        with suppress(Exception):
            if hook := self.hook(self.cls, "health"):
                plain = inspect.isfunction(inspect.getattr_static(self.cls, "health"))
                return LoadedTool("health", mark, Signature(hook, skip_self=plain))
        return LoadedTool("", mark, Signature(_started, skip_self=False))

    def method(self, instance: object, tool: LoadedTool) -> Any:
        if self._toolset and tool.signature is self._toolset.signature:
            return partial(self._toolset.call, instance, tool.attribute)
        return getattr(instance, tool.attribute) if tool.attribute else _started

    def describe(self) -> SkillDescription:
        tools, rejected = [], dict(self._rejected)
        for name, tool in self.tools.items():
            try:
                tools.append(tool.mark.describe(*tool.signature.describe()))
            except Exception as error:
                rejected[name] = str(error)
        return SkillDescription(
            about=self._mark.about,
            tools=tuple(tools),
            rejected=rejected,
            settings_schema=schema_of(TypeAdapter(self._settings[1]), "validation") if self._settings else None,
            needs=self._mark.needs,
            toolset=self._toolset.files if self._toolset else None,
        )

    def construct(self, start: Start) -> object:
        arguments: dict[str, object] = dict.fromkeys(self._loggers, logging.getLogger(f"skill.{start.skill}"))
        where = f"skills.{start.grant.skill}.config in {start.grant.policy}"
        if self._settings:
            name, kind = self._settings
            # A mistyped setting would otherwise leave its default in force, without a word.
            extra: Any = {"extra": getattr(kind, "model_config", {}).get("extra", "forbid")} if _CAN_FORBID else {}
            try:
                arguments[name] = TypeAdapter(kind).validate_python(start.config, **extra)
            except ValidationError as error:
                problems = explain(
                    error, getattr(kind, "model_fields", None) or get_type_hints(kind), show_values=False
                )
                raise SkillError(f"{where} is not valid:\n{problems}") from None
        elif start.config:
            raise SkillError(f"it takes no settings, but {where} sets {', '.join(start.config)}")
        return self.cls(**arguments)


def _started() -> str:
    return "It starts, and has no check of its own."


def _constructor_needs(cls: type) -> tuple[list[str], tuple[str, type] | None]:
    """The parameters that take a logger, and the one that takes the settings, with its type."""
    loggers, settings = [], None
    hints = get_type_hints(inspect.getattr_static(cls, "__init__"))
    for name, parameter in inspect.signature(cls).parameters.items():
        kind = members(hints.get(name))[0]
        is_model = isinstance(kind, type) and issubclass(kind, BaseModel)
        if kind is logging.Logger:
            loggers.append(name)
        elif settings is None and (is_model or is_dataclass(kind) or is_typeddict(kind)):
            settings = name, kind
        elif parameter.default is parameter.empty and not str(parameter).startswith("*"):
            raise TypeError(
                f"{cls.__name__}.__init__ cannot be given {name!r}: annotate it as logging.Logger, or as "
                "the one pydantic model that holds the skill's settings"
            )
    return loggers, settings
