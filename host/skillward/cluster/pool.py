"""A pool: a station on each node that has what some skills ask for, and which of them each conversation uses."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import monotonic

from skillward.cluster.desk import Desk
from skillward.cluster.driver import Member
from skillward.cluster.station import Station
from skillward.home import digest
from skillward_policies.rules import Placement
from skillward_sandbox.handles import Unavailable

_PATIENCE = 90.0  # for the first node to be ready
_STRAGGLERS = 10.0  # and then for the others, or the first would get every conversation


@dataclass(slots=True)
class Seat:
    station: Station
    until: float  # by then its workers have stopped, so nothing ties it to its node


class Pool:
    def __init__(self, placement: Placement, desk: Desk) -> None:
        self.seats: dict[str, Seat] = {}
        self.stations: dict[str, Station] = {}
        self.placement, self._desk = placement, desk
        self._change = threading.Condition()
        self._settled = float("inf")
        self._closed = False

    def follow(self, members: Sequence[Member]) -> None:
        """Have a station on each of these nodes that fits, and on no other."""
        fitting = {member.id: member for member in members if self._fits(member)}
        with self._change:
            for id in self.stations.keys() - fitting.keys():
                self.stations.pop(id).abandon("has left the cluster")
            for id, member in fitting.items():
                if not self._closed and (id not in self.stations or self.stations[id].retry < monotonic()):
                    self.stations[id] = Station(member, self.placement.resources, self._desk, self._changed)
            for name, seat in list(self.seats.items()):
                if seat.until < monotonic():
                    self.seats.pop(name, None)

    def seat(self, name: str, is_wanted: Callable[[], bool]) -> Seat | None:
        """By hash, so that every process of an application picks the same node. None if it is no longer wanted."""
        deadline = monotonic() + _PATIENCE
        with self._change:
            while is_wanted() and not self._closed:
                if (seat := self.seats.get(name)) and seat.station.is_ready:
                    return seat
                ready = [station for station in self.stations.values() if station.is_ready]
                starting = [s for s in self.stations.values() if not s.is_ready and not s.problem]
                if ready:
                    self._settled = min(self._settled, monotonic() + _STRAGGLERS * bool(starting))
                if ready and self._settled <= monotonic():
                    station = max(ready, key=lambda station: digest(station.member.id, name))
                    seat = self.seats[name] = Seat(station, deadline)
                    return seat
                if not ready and (not starting or monotonic() > deadline):
                    raise Unavailable(self._why_none())
                self._change.wait(0.1)
        return None

    def close(self) -> None:
        with self._change:
            self._closed = True
        for station in list(self.stations.values()):
            station.close()

    def _changed(self) -> None:
        with self._change:
            self._change.notify_all()

    def _fits(self, member: Member) -> bool:
        """A node that was started with no CPUs is meant to get no work."""
        labels, resources = self.placement.labels, self.placement.resources
        has_room = all(member.resources.get(name, 0) >= amount for name, amount in resources.items())
        return "CPU" in member.resources and has_room and labels.items() <= member.labels.items()

    def _why_none(self) -> str:
        if not self.stations:
            wanted = self.placement.labels | self.placement.resources
            return f"no node of the cluster has {wanted}" if wanted else "no node of the cluster is alive and has a CPU"
        waits = "is still starting, or has none of its resources free"
        return "; ".join(f"the node {s.member.address} {s.problem or waits}" for s in self.stations.values())
