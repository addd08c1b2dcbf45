"""Importing a plugin, and finding its skills through pluggy."""

import importlib
import importlib.util
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import reduce
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType
from typing import Any

import pluggy

from skillward_plugins import hooks
from skillward_plugins.description import About
from skillward_plugins.marks import skill_mark
from skillward_plugins.protocol import Load
from skillward_plugins.runtime.skill import LoadedSkill


class _MarkedClasses:
    """The plugin that stands for classes which are only marked, so that all skills come through one hook."""

    def __init__(self, classes: list[type]) -> None:
        self._classes = classes

    @hooks.hookimpl
    def skillward_skills(self) -> Iterable[type]:
        return self._classes


def load(order: Load) -> dict[str, LoadedSkill]:
    """Run the plugin's code, and return its skills by name."""
    target = _import(order)
    manager = pluggy.PluginManager(hooks.PROJECT)
    manager.add_hookspecs(hooks)
    if order.source.dialect == "llm":
        from skillward_plugins.runtime.llm_tools import skills_of

        manager.register(_MarkedClasses(list(skills_of(target, order.source.title))))
    elif isinstance(target, ModuleType):
        manager.register(target)
        manager.register(_MarkedClasses(_own_skills(target)))
    elif isinstance(target, type):
        manager.register(_MarkedClasses([target]))
    else:
        manager.register(target)
    manager.check_pending()

    skills: dict[str, LoadedSkill] = {}
    for cls in dict.fromkeys(cls for classes in manager.hook.skillward_skills() for cls in classes):
        mark = skill_mark(cls)
        if mark is None:
            raise TypeError(f"{cls!r} is offered as a skill, but is not marked with @skill")
        if order.source.kind == "builtin" and target is cls:  # a bridge, which takes the name of its table
            mark = replace(mark, about=About(name=order.source.title))
        if other := skills.get(mark.about.name):
            raise ValueError(f'{other.cls.__qualname__} and {cls.__qualname__} are both named "{mark.about.name}"')
        skills[mark.about.name] = LoadedSkill(cls, mark)
    return skills


def _own_skills(module: ModuleType) -> list[type]:
    """A skill that is imported from another plugin belongs to that one."""
    package = module.__name__.partition(".")[0]
    marked = [value for value in vars(module).values() if skill_mark(value)]
    return [cls for cls in marked if cls.__module__.partition(".")[0] == package]


def _import(order: Load) -> object:
    source, adapt = order.source, None
    if source.snapshot:
        _import_from(dict(source.snapshot))
    if order.restricted:
        from skillward_plugins.runtime.restricted import Restrictor

        restrictor = Restrictor(order)
        sys.meta_path.insert(0, restrictor)
        adapt = restrictor.adapt
    name, _, attributes = source.target.partition(":")
    if source.among and source.among not in sys.path:
        sys.path.append(source.among)  # last, so that a plugin's calendar.py does not replace Python's
    importlib.invalidate_caches()
    by_path = source.kind == "path" and source.dialect != "markdown"
    module = _import_path(name, source.location, adapt) if by_path else importlib.import_module(name)
    return reduce(getattr, filter(None, attributes.split(".")), module)


def _import_from(snapshot: dict[str, bytes]) -> None:
    """These files are read from memory, and never from a cached .pyc: the disk may be in the middle of an edit."""
    get_data, path_stats = SourceFileLoader.get_data, SourceFileLoader.path_stats

    def remembered(self: SourceFileLoader, path: str) -> bytes:
        return snapshot[path] if path in snapshot else get_data(self, path)

    def uncached(self: SourceFileLoader, path: str) -> Mapping[str, Any]:
        if path in snapshot:
            raise OSError  # which tells importlib to compile the source
        return path_stats(self, path)

    SourceFileLoader.get_data, SourceFileLoader.path_stats = remembered, uncached  # type: ignore[method-assign, assignment]


def _import_path(name: str, location: str, adapt: Callable[[ModuleSpec], object] | None) -> ModuleType:
    file = os.path.join(location, "__init__.py") if os.path.isdir(location) else location
    name = re.sub(r"\W", "_", name)
    if (found := name not in sys.modules and importlib.util.find_spec(name)) and found.origin == file:
        return importlib.import_module(name)
    spec = importlib.util.spec_from_file_location(f"skillward_plugin_{name}", file)
    if spec is None or spec.loader is None:
        raise ImportError(f"{location} is not a Python file or package")
    if adapt:
        adapt(spec)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
