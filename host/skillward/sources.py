"""Finding where plugins are, from metadata and file names alone. None of their code runs here."""

import importlib.machinery
import importlib.metadata
import importlib.util
import json
import os
import pkgutil
import re
import site
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from urllib.parse import unquote, urlsplit

import skillward_plugins
from skillward.home import digest
from skillward_plugins.protocol import Source
from skillward_policies.model import Policy, PolicyError
from skillward_policies.paths import within, within_any
from skillward_sandbox.system import modules_in

_RUNTIME = os.path.dirname(os.path.realpath(skillward_plugins.__file__))


def find_sources(policy: Policy, *, installed: bool) -> list[Source]:
    found = [*_builtin(), *(_installed() if installed else ())]
    for index, entry in enumerate(policy.plugins):
        if not (os.path.isdir(entry) or entry.endswith(".py")):
            raise PolicyError(f"{policy.label}: plugins[{index}]: {entry} is not a .py file or a folder")
        found += _in_entry(entry, policy)
    return list({(source.location, source.target): source for source in found}.values())


def _builtin() -> Iterator[Source]:
    for module in pkgutil.iter_modules([os.path.join(_RUNTIME, "builtin")]):
        if not module.name.startswith("_"):
            yield Source("builtin", "skillward", f"skillward_plugins.builtin.{module.name}", _RUNTIME, module.name)


def _installed() -> Iterator[Source]:
    for point in importlib.metadata.entry_points(group="skillward"):
        name = distribution_name(point.dist.name if point.dist else point.name)
        target = re.sub(r"\s|\[.*", "", point.value)
        if locations := _locations(re.split("[.:]", target)[0], point.dist):
            among, code = os.path.dirname(locations[0]), tuple(map(os.path.realpath, locations))
            yield Source("package", name, target, code[0], point.name, os.path.realpath(among), code)
        else:
            yield Source("package", name, target, "", point.name)  # its import will say what is missing


def distribution_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _locations(top_level: str, distribution: importlib.metadata.Distribution | None) -> list[str]:
    """The module's place within its own distribution. One of that name elsewhere may be the application's."""
    if distribution is None or not top_level.isidentifier():
        return []
    root = str(distribution.locate_file(""))
    spec = importlib.machinery.PathFinder.find_spec(top_level, [root])
    with suppress(ValueError, ImportError, KeyError):
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        if spec is None and origin["dir_info"]["editable"]:
            root = unquote(urlsplit(origin["url"]).path)
            spec = importlib.util.find_spec(top_level)  # for a name without dots, this imports nothing
    places = (spec.submodule_search_locations or [spec.origin or "/"]) if spec else []
    return [place for place in places if within(os.path.realpath(place), os.path.realpath(root))]


def _in_entry(entry: str, policy: Policy) -> Iterator[Source]:
    among, paths = None, [entry]
    if os.path.isdir(entry) and not os.path.isfile(os.path.join(entry, "__init__.py")):
        among = os.path.realpath(entry)
        # A skill that works in a folder beside the plugins must not be able to make that folder one.
        workplaces = [path for path in policy.writable_folders() if path != among and within(path, among)]
        paths = [path for path in modules_in(entry) if not within_any(os.path.realpath(path), workplaces)]
    code = tuple(map(os.path.realpath, paths))
    for path, location in zip(paths, code, strict=True):
        module = os.path.basename(path).removesuffix(".py")
        if among is None or not (module.startswith("_") or module.endswith(".so")):
            yield Source("path", os.path.relpath(path, policy.folder), module, location, module, among, code)


class Fingerprints:
    """Changes when a plugin's files do, or the runtime, or the packages that are installed beside it."""

    def __init__(self) -> None:
        folders = [*site.getsitepackages(), site.getusersitepackages(), *os.getenv("PYTHONPATH", "").split(os.pathsep)]
        self._environment = digest(sys.version, _stamps(filter(None, folders)), _stamps(_files([_RUNTIME])))
        self._known: dict[tuple[str, ...], str] = {}

    def of(self, source: Source) -> str:
        if source.code not in self._known:
            self._known[source.code] = digest(self._environment, _stamps(_files(source.code)))
        return self._known[source.code]


def _files(paths: Iterable[str]) -> Iterator[str]:
    for path in paths:
        if not os.path.isdir(path):
            yield path
        for parent, folders, names in os.walk(path):
            folders[:] = sorted(set(folders) - {"__pycache__"})
            yield from (os.path.join(parent, name) for name in sorted(names))


def _stamps(paths: Iterable[str]) -> list[tuple[str, int, int, int]]:
    """The change time moves with every write, and unlike the modification time it cannot be set back."""
    stamps = []
    for path in paths:
        with suppress(OSError):
            status = os.stat(path)
            stamps.append((path, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return stamps
