"""Learning what a plugin offers: from the cache, or by loading it behind the wall with nothing granted."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from itertools import chain
from time import monotonic

import msgspec
from msgspec.structs import replace

from skillward.home import Home, digest, write_whole
from skillward.packages import describe_package
from skillward.plans import Launchers, Planner
from skillward.servers import Server
from skillward.sources import READER, environment_stamp
from skillward.vetting import MAX_DESCRIPTION, spoken_digest, vet
from skillward.workers import decode_answer, describe_ending
from skillward_plugins.description import PluginDescription
from skillward_plugins.protocol import Describe, Json, Load, Source
from skillward_policies.grant import Grant
from skillward_sandbox import frames
from skillward_sandbox.handles import Template, Unavailable

_AT_ONCE = 4
_CROWD = 32  # with more modules than this in a folder, the rules that let each read the others begin to cost
_SLACK = 1.0  # for a hanging import to be interrupted, and to report where it was


class _Cached(msgspec.Struct):
    fingerprint: str
    plugin: PluginDescription


class LastGood(dict[tuple[str, str], tuple[Source, PluginDescription]]):
    """Each plugin as it last loaded in this host, by its location and target."""


class Discovery:
    def __init__(self, planner: Planner, home: Home, last_good: LastGood | None = None) -> None:
        self._planner, self._seconds = planner, planner.discovery_rules.start_timeout
        self._home, self._cache = home, home.folder("cache")
        self._environment = environment_stamp()
        self._last_good = LastGood() if last_good is None else last_good
        self._fresh: dict[tuple[str, str], PluginDescription] = {}

    @contextmanager
    def apart(self) -> Iterator["Discovery"]:
        """One for later use, when the host's launcher may be closed, or a parent process's."""
        with closing(Launchers()) as launchers:
            yield Discovery(self._planner.using(launchers), self._home)

    def describe(self, orders: Sequence[Load], *, retry_broken: bool = False) -> list[PluginDescription]:
        """Failures are cached too, or one plugin that hangs would slow every start."""
        known = [self._known(order, retry_broken) for order in orders]
        if wanted := [order for order, plugin in zip(orders, known, strict=True) if plugin is None]:
            with ThreadPoolExecutor(_AT_ONCE) as pool:
                self._fresh.update(chain.from_iterable(pool.map(self._load_in_turn, _shifts(wanted))))
                rest = {place: order for order in wanted if (place := self._place(order)) not in self._fresh}
                self._fresh |= zip(rest, pool.map(self._load, rest.values()), strict=True)
        return [
            _as_installed(order.source, plugin or self._fresh[self._place(order)])
            for order, plugin in zip(orders, known, strict=True)
        ]

    def usable(self, sources: Sequence[Source], *, retry_broken: bool) -> Iterator[tuple[Source, PluginDescription]]:
        """Each plugin as it is now; or, if an edit has broken it, as it last was, with a note of the error."""
        orders = [Load(source, in_template=False) for source in sources]
        for source, plugin in zip(sources, self.describe(orders, retry_broken=retry_broken), strict=True):
            key = source.location, source.target
            if key in self._last_good and (source.location, b"") in source.snapshot:  # caught in the middle of a save
                source, plugin = self._last_good[key]
            elif not plugin.error:
                self._last_good[key] = source, plugin
            elif key in self._last_good and not source.stored and not source.problem:
                note = f"its last good version runs, because the edited one does not load:\n{plugin.error}"
                source, plugin = self._last_good[key]
                plugin = replace(plugin, skills=tuple(replace(s, notes=(*s.notes, note)) for s in plugin.skills))
            yield source, plugin

    def _known(self, order: Load, retry_broken: bool) -> PluginDescription | None:
        source = order.source
        if source.problem:
            return PluginDescription(error=source.problem)
        if isinstance(source, Server):
            return source.describe()
        known = self._fresh.get(place := self._place(order)) or self._cached(*place, retry_broken)
        if known is None and source.dialect == "markdown":
            (reader,) = self.describe([Load(READER, in_template=False)], retry_broken=True)
            return reader if reader.error else self._keep(order, describe_package(source, reader.skills[0]))
        return known

    def _place(self, order: Load) -> tuple[str, str]:
        source = order.source
        name = digest(source.location, source.target, order.restricted, order.imports)
        return f"{name}.json", digest(self._environment, source.stamp)

    def _cached(self, name: str, fingerprint: str, retry_broken: bool) -> PluginDescription | None:
        with suppress(OSError, msgspec.DecodeError):
            cached = msgspec.json.decode((self._cache / name).read_bytes(), type=_Cached)
            if cached.fingerprint == fingerprint and not (retry_broken and cached.plugin.error):
                return cached.plugin
        return None

    def _load_in_turn(self, orders: Sequence[Load]) -> list[tuple[tuple[str, str], PluginDescription]]:
        """Neighbours have equal walls, so one is built for them all, and each gets a new fork of its template.

        No plugin runs in the template, and each is dead before the next begins. One could still have spoilt the
        place for the next, so a failure here does not count: that plugin is tried again, alone.
        """
        loaded = []
        with suppress(Unavailable, OSError), self._walled(orders[0], "_discovery") as wall:
            for order in orders:
                if not (plugin := self._ask(order, *wall)).error:
                    loaded.append((self._place(order), self._keep(order, plugin)))
        return loaded

    def _load(self, order: Load) -> PluginDescription:
        try:
            with self._walled(order, order.source.title) as wall:
                return self._keep(order, self._ask(order, *wall))
        except (Unavailable, OSError) as error:  # the machine's fault, so it is not held against the plugin
            return PluginDescription(error=str(error))

    def _keep(self, order: Load, plugin: PluginDescription) -> PluginDescription:
        name, fingerprint = self._place(order)
        with suppress(OSError):
            write_whole(self._cache / name, msgspec.json.encode(_Cached(fingerprint, plugin)))
        return plugin

    @contextmanager
    def _walled(self, order: Load, title: str) -> Iterator[tuple[Template, Grant, str]]:
        grant = self._planner.empty_grant(title)
        plan, _ = self._planner.plan(grant, replace(order, in_template=False))
        with closing(self._planner.launcher.launch(plan)) as template:
            yield template, grant, plan.log

    def _ask(self, order: Load, template: Template, grant: Grant, log: str) -> PluginDescription:
        worker = template.spawn(decode_answer, MAX_DESCRIPTION)
        link, request = worker.link, Describe(1, self._seconds, order)
        try:
            answer = link.receive(link.request(1, frames.encode(request)), monotonic() + self._seconds + _SLACK)
        except TimeoutError:
            return PluginDescription(error=f"its import did not finish in {self._seconds:g}s (start_timeout)")
        finally:
            ending = worker.kill()
        if not isinstance(answer, Json):
            _, reason = describe_ending(ending, link.fault, grant, log, limit="the limit for a description")
            reason = reason.replace(f"skills.{grant.skill}.", "defaults.")
            return PluginDescription(error=f"while it was being imported, {reason}")
        try:
            return vet(answer.value)
        except ValueError as error:
            return PluginDescription(error=f"its description was refused: {error}")


def _shifts(orders: Sequence[Load]) -> list[list[Load]]:
    """The plugins of each crowded folder, dealt out among the threads. They share one tuple as their `code`."""
    folders = defaultdict(list)
    for order in orders:
        if len((source := order.source).code) > _CROWD:
            folders[source.among, source.site, id(source.code)].append(order)
    shifts = (crowd[turn::_AT_ONCE] for crowd in folders.values() for turn in range(_AT_ONCE))
    return [shift for shift in shifts if len(shift) > 1]


def _as_installed(source: Source, plugin: PluginDescription) -> PluginDescription:
    """Unchanged code can still tell a model something new, by the date or by chance."""
    if source.described and not plugin.error and spoken_digest(plugin) != source.described:
        again = f"`skillward upgrade {source.name}` shows them, and asks you to agree"
        return PluginDescription(error=f"its tools or their descriptions have changed since it was installed; {again}")
    return plugin
