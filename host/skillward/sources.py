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
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

from msgspec.structs import replace

import skillward_plugins
from skillward.home import Home, digest
from skillward.installing.store import Entry, Store
from skillward.manual import manual_in
from skillward.servers import find_servers
from skillward.stamps import files_in, stamp
from skillward_plugins.protocol import Kind, Source
from skillward_policies.model import Policy, PolicyError
from skillward_policies.paths import within, within_any
from skillward_sandbox.system import modules_in

GROUPS = ("skillward", "llm")
_RUNTIME = os.path.dirname(os.path.realpath(skillward_plugins.__file__))
_READER = "skillward_plugins.builtin._package"
_MAX_SNAPSHOT = 2_000_000

READER = Source("builtin", "skillward", _READER, _RUNTIME, "package")


def find_sources(policy: Policy, home: Home, *, installed: bool) -> list[Source]:
    """In order of precedence: the built-ins, the policy's `plugins` in turn, what is installed, MCP servers."""
    found, store = list(_builtin()), Store(home)
    writable = cache(policy.writable_folders)
    for index, entry in enumerate(policy.plugins):
        if not (os.path.isdir(entry) or entry.endswith(".py")):
            raise PolicyError(f"{policy.label}: plugins[{index}]: {entry} is not a .py file or a folder")
        found += _in_folder(entry, policy, writable)
    if installed:
        found += [source for name in store.names() for source in _in_store(store, name)]
        for point in importlib.metadata.entry_points(group="skillward"):
            found += _with_manual(_editable(_entry_point(point)))
    found += find_servers(policy, home)
    return list({(source.location, source.target): source for source in found}.values())


def environment_stamp() -> str:
    """Changes with the runtime, and with the packages that are installed beside it."""
    folders = [*site.getsitepackages(), site.getusersitepackages(), *os.getenv("PYTHONPATH", "").split(os.pathsep)]
    return digest(sys.version, stamp(filter(None, folders)), stamp(_own_files([_RUNTIME])))


def distribution_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def sources_in(entry: Entry) -> list[Source]:
    """What one package of the store offers. Its dependencies' entry points do not count."""
    name, packages, skill = entry.record.name, str(entry.folder / "site"), str(entry.folder / "skill")
    found = []
    for distribution in importlib.metadata.distributions(name=name, path=[packages]):
        for point in distribution.entry_points:
            if point.group in GROUPS:
                source = replace(_entry_point(point), among=None, code=(packages,), site=packages)
                found += _with_manual(replace(source, dialect="llm") if point.group == "llm" else source)
    if manual_in(skill):
        if os.path.isfile(os.path.join(skill, "__init__.py")):
            found.append(Source("path", name, "plugin", skill, name, code=(skill,)))
        found.append(_markdown("package", name, skill, name, str(entry.folder / "libraries")))
    return [
        replace(
            s, stored=str(entry.folder), lineage=entry.record.lineage, described=entry.record.described.get(s.target)
        )
        for s in found
    ]


def _builtin() -> Iterator[Source]:
    for module in pkgutil.iter_modules([os.path.join(_RUNTIME, "builtin")]):
        if not module.name.startswith("_"):
            yield replace(READER, target=f"skillward_plugins.builtin.{module.name}", title=module.name)


def _in_store(store: Store, name: str) -> list[Source]:
    try:
        if (entry := store.get(name)) is None:  # removed just now
            return []
        if not (problem := store.problem(entry)):
            return sources_in(entry)
    except (OSError, ValueError) as error:
        problem = f"its installation is damaged ({error}): remove it, and install it again"
    return [Source("package", name, name, "", name, problem=problem)]


def _entry_point(point: importlib.metadata.EntryPoint) -> Source:
    name = distribution_name(point.dist.name if point.dist else point.name)
    target = re.sub(r"\s|\[.*", "", point.value)
    if locations := _locations(re.split("[.:]", target)[0], point.dist):
        among, code = os.path.realpath(os.path.dirname(locations[0])), tuple(map(os.path.realpath, locations))
        return Source("package", name, target, code[0], point.name, among, code)
    return Source("package", name, target, "", point.name)  # its import will say what is missing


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


def _editable(source: Source) -> Source:
    if "-packages" in os.path.basename(source.among or ""):
        return replace(source, stamp=stamp(_own_files(source.code)))
    return _as_it_is_now(source, source.code)


def _in_folder(entry: str, policy: Policy, writable: Callable[[], list[str]]) -> Iterator[Source]:
    among, paths, manuals = None, [entry] * _is_module(entry), [entry] * bool(manual_in(entry))
    if os.path.isdir(entry) and not paths and not manuals:
        among = os.path.realpath(entry)
        # A skill that works in a folder beside the plugins must not be able to make that folder one.
        workplaces = frozenset(path for path in writable() if path != among and within(path, among))
        paths, manuals = (
            [path for path in candidates if not within_any(os.path.realpath(path), workplaces)]
            for candidates in (modules_in(entry), filter(manual_in, sorted(map(str, Path(entry).iterdir()))))
        )
    code = {os.path.basename(path).removesuffix(".py"): os.path.realpath(path) for path in paths}
    # A link to elsewhere can be a plugin, but is nothing that its neighbours may read.
    neighbours = {module: path for module, path in code.items() if os.path.dirname(path) == among}
    shared = tuple(neighbours.values())  # one for all, so that they can be handled as one
    mentions = cache(lambda module: neighbours.keys() & _words(code[module]))
    for path, (module, location) in zip(paths, code.items(), strict=False):
        if among is None or not (module.startswith("_") or module.endswith(".so")):
            # Of its neighbours, only those that it names count as its own, so an edit restarts no stranger.
            used = [module]
            for name in used:
                used += sorted(mentions(name).difference(used))
            readable = shared if module in neighbours else (*shared, location)
            source = Source("path", os.path.relpath(path, policy.folder), module, location, module, among, readable)
            yield _as_it_is_now(source, [code[name] for name in used])
    for path in manuals:
        yield _markdown("path", os.path.relpath(path, policy.folder), os.path.realpath(path), os.path.basename(path))


def _is_module(path: str) -> bool:
    return os.path.isfile(path) or os.path.isfile(os.path.join(path, "__init__.py"))


def _markdown(kind: Kind, name: str, folder: str, title: str, *more: str) -> Source:
    source = Source(kind, name, _READER, folder, title, code=(folder, *more), dialect="markdown")
    return replace(source, stamp=stamp([manual_in(folder) or folder]))


def _with_manual(source: Source) -> list[Source]:
    """A Python package may carry a SKILL.md among its files."""
    if source.location and manual_in(source.location):
        return [source, _markdown(source.kind, source.name, source.location, source.title)]
    return [source]


def _as_it_is_now(source: Source, paths: Sequence[str]) -> Source:
    """Code that someone may be editing is read once, so that what was described is what runs."""
    files = list(_own_files(paths))
    source = replace(source, stamp=stamp(files), watched=tuple(paths))
    with suppress(OSError):
        python = [file for file in files if file.endswith(".py") and _is_own_file(file)]
        if sum(map(os.path.getsize, python)) <= _MAX_SNAPSHOT:
            return replace(source, snapshot=tuple((file, Path(file).read_bytes()) for file in python))
    return source


def _is_own_file(path: str) -> bool:
    """The host must not read for a plugin what a link of the plugin's points at."""
    return os.path.isfile(path) and not os.path.islink(path)


def _own_files(paths: Iterable[str]) -> Iterator[str]:
    return (file for file in files_in(paths) if not re.search(r"/(__pycache__|\.git)/|/\.[^/]*\.sw.\Z|~\Z", file))


def _words(path: str) -> set[str]:
    words: set[str] = set()
    for file in _own_files([path]):
        with suppress(OSError):
            if file.endswith(".py") and _is_own_file(file):
                words.update(re.findall(r"(?:import|from|,|[\"'])\s*(\w+)", Path(file).read_text(errors="replace")))
    return words
