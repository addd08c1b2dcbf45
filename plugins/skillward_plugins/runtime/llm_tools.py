"""Tool plugins that were written for Simon Willison's `llm`, as skills. Only `llm`'s own hook is used.

A toolbox becomes a skill of its name, and its constructor's parameters become the settings. A plugin's
plain functions together become one skill, named after the plugin.
"""

import importlib
import inspect
import re
from collections.abc import Callable, Iterator
from functools import partial
from operator import attrgetter
from typing import Any, get_type_hints

import pluggy
from pydantic import create_model
from pydantic_core import to_jsonable_python

from skillward_plugins import Image, ToolResult, skill, tool


def skills_of(plugin: object, title: str) -> Iterator[type]:
    llm: Any = importlib.import_module("llm")
    manager = pluggy.PluginManager("llm")
    manager.add_hookspecs(importlib.import_module("llm.hookspecs"))
    manager.register(plugin)
    offered: list[tuple[Any, str | None]] = []
    manager.hook.register_tools(register=lambda offer, name=None: offered.append((offer, name)))

    functions = {}
    for offer, name in offered:
        if isinstance(offer, type):
            yield _from_toolbox(offer, name or offer.__name__)
        else:
            described = offer if isinstance(offer, llm.Tool) else llm.Tool.function(offer, name=name)
            function = described.implementation
            functions[name or described.name] = _method(
                function, partial(_plain_function, function), described.description
            )
    if functions:
        yield _marked(re.sub(r"^(llm[-_])?(tools?[-_])?", "", title), None, functions, {})


def _plain_function(function: Any, instance: object) -> Any:
    return function


def _from_toolbox(toolbox: Any, name: str) -> type:
    hints = get_type_hints(toolbox.__init__)
    fields: dict[str, Any] = {
        key: (hints.get(key, Any), ... if parameter.default is parameter.empty else parameter.default)
        for key, parameter in inspect.signature(toolbox).parameters.items()
        if not str(parameter).startswith("*")
    }

    def construct(self: Any, config: Any) -> None:
        self._toolbox = toolbox(**{key: getattr(config, key) for key in config.model_fields_set})

    def start(self: Any) -> None:
        self._toolbox.prepare()

    async def start_async(self: Any) -> None:
        start(self)
        await self._toolbox.prepare_async()

    construct.__annotations__["config"] = create_model("Settings", **fields)
    methods = {}
    for found in toolbox.method_tools():
        key = found.name.removeprefix(f"{toolbox.__name__}_")
        bound = not isinstance(inspect.getattr_static(toolbox, key), staticmethod | classmethod)
        methods[key] = _method(found.implementation, attrgetter(f"_toolbox.{key}"), found.description, bound)
    prepares_async = "prepare_async" in {key for base in toolbox.__mro__[:-2] for key in vars(base)}
    return _marked(
        name, toolbox.__doc__, methods, {"__init__": construct, "start": start_async if prepares_async else start}
    )


def _marked(name: str, docstring: str | None, tools: dict[str, Any], members: dict[str, Any]) -> type:
    marked = {f"tool_{index}": tool(_valid(key))(method) for index, (key, method) in enumerate(tools.items())}
    return skill(_valid(name))(type("Adapted", (), {"__doc__": docstring, **members, **marked}))


def _valid(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def _method(function: Any, find: Callable[[Any], Any], docstring: str | None, has_self: bool = False) -> Any:
    """A method with the function's parameters. `llm` ignores return types, so they cannot be trusted."""

    def call(self: Any, /, **arguments: Any) -> Any:
        return _result(find(self)(**arguments))

    async def acall(self: Any, /, **arguments: Any) -> Any:
        return _result(await find(self)(**arguments))

    method: Any = acall if inspect.iscoroutinefunction(function) else call
    parameters = list(inspect.signature(function).parameters.values())[has_self:]
    hints = get_type_hints(function, include_extras=True)
    method.__doc__ = docstring
    method.__annotations__ = {parameter.name: hints.get(parameter.name, str) for parameter in parameters}
    method.__signature__ = inspect.Signature([inspect.Parameter("_", inspect.Parameter.POSITIONAL_ONLY), *parameters])
    return method


def _result(value: Any) -> Any:
    if isinstance(value, importlib.import_module("llm").ToolOutput):
        for attachment in value.attachments:
            if (kind := attachment.resolve_type()).startswith("image/"):
                return ToolResult(Image(attachment.content_bytes(), kind), str(value.output or "") or None)
        value = value.output
    return to_jsonable_python(value, fallback=repr)
