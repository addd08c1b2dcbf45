"""The "run" step of a call, on a cluster: find the conversation's node, and hand it the call."""

import atexit
import os
import threading
from collections.abc import Container, Hashable
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING

from skillward import wire
from skillward.cell import Services
from skillward.cluster.desk import Desk
from skillward.cluster.driver import DRIVER
from skillward.cluster.placement import CANNOT_LEAVE, why_it_stays
from skillward.grants import limits_of
from skillward.result import Result, cancelled_early, failed
from skillward.routes import Route
from skillward.runner import LocalRunner
from skillward.ticket import Ticket
from skillward.workers import too_large
from skillward_policies.grant import Grant
from skillward_sandbox.handles import Unavailable

if TYPE_CHECKING:  # it imports Ray
    from skillward.cluster.pool import Pool, Seat

_TURN = 1.0


class ClusterRunner(LocalRunner):
    """It is also the local runner of the skills that stay on this machine."""

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._desk = Desk(services)
        self._pools: dict[Hashable, Pool] = {}
        self._places: dict[str, Hashable] = {}  # by a skill's identity, its pool; or None if it stays
        self._pooling = threading.Lock()
        self._over = threading.Event()
        self._follower: threading.Thread | None = None

    async def run(self, route: Route, ticket: Ticket) -> Result:
        try:
            place = self._places[route.skill.identity]
        except KeyError:
            place = self._places[route.skill.identity] = self._place(route)
        if place is None:
            return await super().run(route, ticket)

        party, rules = ticket.party, route.skill.rules
        assert rules
        try:
            arguments = wire.pack(ticket.arguments)
        except wire.UNSENDABLE as error:
            return failed("invalid_arguments", f"the arguments cannot be sent: {error}")
        if len(arguments) > rules.max_input + 1000:  # the node has the exact sum
            return too_large(Grant(route.key, self._desk.policy.label, limits_of(rules)), "max_input")

        name = f"all of {route.key}" if route.isolation == "shared" else party.caller.conversation
        seat = (pool := self._pools.get(place)) and pool.seats.get(name)
        if not (seat and seat.station.is_ready):
            seat = await ticket.waiting.block(partial(self._seat, place, name, route, ticket))
        if not seat or party.closed:
            raise cancelled_early(route.tool.name)
        seat.until = max(seat.until, monotonic() + rules.start_timeout + route.tool.timeout + rules.idle_timeout)
        try:
            return await seat.station.call(route, ticket, arguments)
        finally:
            if party.closed and party.presence.is_over():  # the end may have overtaken the call
                await ticket.waiting.block(partial(seat.station.end_conversation, party.caller.conversation))

    def end_conversation(self, conversation: str) -> None:
        super().end_conversation(conversation)
        for pool in self._own_pools():
            if seat := pool.seats.pop(conversation, None):
                seat.station.end_conversation(conversation)

    def keep_only(self, identities: Container[str]) -> None:
        super().keep_only(identities)
        self._desk.services = self.services
        for identity in [identity for identity in list(self._places) if identity not in identities]:
            del self._places[identity]
        for pool in self._own_pools():
            for station in list(pool.stations.values()):
                station.keep_only(set(self._places))

    def close(self) -> None:
        if os.getpid() == self._pid:
            with self._pooling:
                self._over.set()
            atexit.unregister(self.close)
            if self._follower and self._follower is not threading.current_thread():
                self._follower.join(5)
        for pool in self._own_pools():
            pool.close()
        super().close()

    def _own_pools(self) -> "list[Pool]":
        return list(self._pools.values()) if os.getpid() == self._pid else []

    def _place(self, route: Route) -> Hashable:
        """Skills that ask for the same labels share a pool. One that holds resources has its own."""
        assert route.skill.rules
        wanted = route.skill.rules.placement
        if reason := why_it_stays(route.key, route.skill.rules, self._desk.policy.cluster, self.services.home):
            if wanted.labels or wanted.resources:
                raise Unavailable(CANNOT_LEAVE + reason)
            return None
        holder = route.key if wanted.resources else None
        return frozenset(wanted.labels.items()), frozenset(wanted.resources.items()), holder

    def _seat(self, place: Hashable, name: str, route: Route, ticket: Ticket) -> "Seat | None":
        assert route.skill.rules
        if (pool := self._pools.get(place)) is None:
            members = DRIVER.members(self._desk.policy.cluster)
            from skillward.cluster.pool import Pool

            with self._pooling:
                if self._over.is_set():
                    return None
                if (pool := self._pools.get(place)) is None:
                    (pool := Pool(route.skill.rules.placement, self._desk)).follow(members)
                    self._pools[place] = pool
                if self._follower is None:
                    atexit.register(self.close)  # so that it comes before Ray's own shutdown
                    self._follower = threading.Thread(target=self._follow, name="skillward", daemon=True)
                    self._follower.start()
        return pool.seat(name, lambda: not (ticket.cancelled or ticket.party.closed))

    def _follow(self) -> None:
        while not self._over.wait(_TURN):
            for place, pool in list(self._pools.items()):
                is_busy = any(station.is_busy for station in list(pool.stations.values()))
                if pool.placement.resources and place not in self._places.copy().values() and not is_busy:
                    self._pools.pop(place).close()  # its skill has changed or gone, so Ray gets them back
                else:
                    with suppress(Unavailable):  # without its head, the nodes that serve already go on
                        pool.follow(DRIVER.members(self._desk.policy.cluster))
