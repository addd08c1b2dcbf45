"""The host's side of one `Node`: starting it, making calls on it, and answering what it asks."""

import logging
import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import count
from time import monotonic
from typing import Any

import ray
from msgspec import Raw, msgpack
from ray.exceptions import RayActorError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from skillward.cluster import direct
from skillward.cluster.desk import Desk
from skillward.cluster.driver import Member
from skillward.cluster.messages import Note, Order, Outcome, Seal, Terms, build, read_outcome
from skillward.cluster.node import AT_ONCE, GROUPS, Node
from skillward.cluster.placement import is_shared
from skillward.result import Result, failed
from skillward.routes import Route
from skillward.ticket import Memory, Ticket
from skillward_policies.paths import within, within_any
from skillward_sandbox.handles import Unavailable

_log = logging.getLogger("skillward")
_SILENCE = 20.0  # ten heartbeats
_PROOF = 120.0
_SLACK = 60.0  # the node keeps a call's timeout. This is for the wait in its queue, and for the plugin's journey
_STOPPING = 5.0
_AFTER_LOSS, _AFTER_REFUSAL = 2.0, 60.0  # until it is tried again
# A new actor has proved nothing, so we ask for that one ourselves.
_Actor: Any = ray.remote(max_restarts=0, max_task_retries=0, concurrency_groups=GROUPS)(Node)  # type: ignore[call-overload]


class Station:
    is_ready = False
    problem: str | None = None  # once it has one, it is over
    retry = float("inf")
    _actor: Any = None

    def __init__(self, member: Member, resources: dict[str, float], desk: Desk, changed: Callable[[], object]) -> None:
        self.member, self._desk, self._changed = member, desk, changed
        self._seal, self._ids, self._pid = Seal(), count(), os.getpid()
        self._calls: dict[int, tuple[Callable[[Any], None], Route]] = {}
        self._first_thread = threading.Lock()  # held while that thread of the node's has a call
        threading.Thread(target=self._serve, args=[resources], name="skillward", daemon=True).start()

    @property
    def is_busy(self) -> bool:
        return bool(self._calls)

    async def call(self, route: Route, ticket: Ticket, arguments: bytes) -> Result:
        id, party, (post, take) = next(self._ids), ticket.party, ticket.waiting.mailbox()
        about = route.skill.identity, route.tool.method, Raw(arguments), ticket.files, party.caller, party.folders
        sealed = self._seal.encrypt(msgpack.encode(Order(id, *about, bool(ticket.on_progress))))
        deadline = monotonic() + route.start_timeout + route.tool.timeout + _SLACK
        self._calls[id] = post, route
        reference, outcome, is_first = None, None, self._first_thread.acquire(False)
        try:
            if self.problem:
                raise Unavailable(f"its node {self.member.address} {self.problem}; call it again")
            reference = direct.submit(self._actor, sealed, b"first" if is_first else b"")
            ticket.stop = partial(self._request, "stop", id)
            if ticket.cancelled:
                ticket.cancel()
            try:
                if not ticket.waiting.on_loop and (answer := direct.fetch(reference)):
                    outcome = read_outcome(self._seal.decrypt(answer))
                else:
                    reference._on_completed(post)
                if outcome is None or outcome.notes:
                    outcome = await self._follow(ticket, take, deadline, outcome)
            except BaseException:
                await ticket.waiting.block(ticket.stop)
                raise
        finally:
            del self._calls[id]
            if is_first and reference and not outcome:  # it may still be at work
                reference._on_completed(lambda _: self._first_thread.release())
            elif is_first:
                self._first_thread.release()
        if outcome is None:  # a result, and not `Unavailable`, since the tool may have begun
            await ticket.waiting.block(ticket.stop)
            lost = f"its node {self.member.address} {self.problem or 'gave no answer'}"
            return failed(
                "unavailable", f"{route.tool.name} did not finish: {lost}. It may have run, and was not rerun"
            )
        if isinstance(result := outcome.result, Exception):
            raise result
        met, memory, ticket.resident = party.met.get(route.key), outcome.memory, outcome.resident
        if memory:  # the call path knows an unchanged one by its identity
            ticket.memory = (
                met if isinstance(met, Memory) and (met.worker, met.holds_state) == memory else Memory(*memory)
            )
        return result

    def end_conversation(self, conversation: str) -> None:
        self._request("end_conversation", self._seal.close(conversation))

    def keep_only(self, identities: set[str]) -> None:
        self._request("keep_only", identities)

    def close(self) -> None:
        self._request("close", seconds=_SILENCE)
        self.abandon("was closed")

    def abandon(self, problem: str, pause: float = _AFTER_LOSS) -> None:
        if self.problem is None:
            self.is_ready, self.problem, self.retry = False, problem, monotonic() + pause
            if problem != "was closed":
                _log.warning("the node %s %s", self.member.address, problem)
            for post, _ in list(self._calls.values()):
                post(None)
            self._changed()
            if self._actor:
                with suppress(RayError):
                    ray.kill(self._actor)

    async def _follow(
        self, ticket: Ticket, take: Callable[[float], Any], deadline: float, outcome: Outcome | None
    ) -> Outcome | None:
        """Attend to a call's notes, in its caller's own thread or task. They and the outcome come by separate ways."""
        notes = 0
        while outcome is None or notes < outcome.notes:
            try:
                message = await take(deadline)
            except TimeoutError:
                break
            if isinstance(message, Note):
                notes += 1
                await self._attend(message, ticket)
            elif isinstance(message, bytes):
                outcome = read_outcome(self._seal.decrypt(message))
            else:
                if isinstance(message, RayActorError):
                    await ticket.waiting.block(partial(self.abandon, "was lost"))
                elif message:
                    _log.error("the node %s failed at %s: %s", self.member.address, ticket.name, message)
                break
        return outcome

    async def _attend(self, note: Note, ticket: Ticket) -> None:
        if note.topic == "progress" and ticket.on_progress:
            ticket.on_progress(*note.details)
        elif note.topic == "log":
            self._desk.log(ticket, *note.details)
        elif note.topic == "call":
            (name, arguments, left), result = note.details, _UNATTENDED
            try:
                result = await ticket.call_back(ticket, name, arguments, monotonic() + left)
            finally:
                self._reply(note, result)

    def _serve(self, resources: dict[str, float]) -> None:
        try:
            if problem := self._admit(resources):
                return self.abandon(f"gets no work: {problem}", _AFTER_REFUSAL)
            self.is_ready = self.problem is None
            self._changed()
            while self.is_ready:
                for note in self._seal.open(ray.get(self._actor.listen.remote(), timeout=_SILENCE)):
                    self._deliver(note)
        except Exception as error:
            reason = str(error).strip().rpartition("\n")[2] or type(error).__name__
            self.abandon("was lost" if self.is_ready else f"did not start: {reason}")

    def _admit(self, resources: dict[str, float]) -> str | None:
        policy, home = self._desk.policy, str(self._desk.services.home.root)
        if not within(self.member.session, policy.cluster.temp_dir):
            return f"Ray's files there are not in {policy.cluster.temp_dir}; give its --temp-dir as cluster.temp_dir"
        # There are none, unless it was the application that connected to Ray.
        driver: Any = ray.get_runtime_context().worker
        for folder in driver.core_worker.get_job_config().py_driver_sys_path:
            if within_any(os.path.realpath(folder), policy.writable_folders()):
                return f"Ray imports from {folder}, where a skill may write; call `ray.init` in another directory"
        self._actor = _Actor.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(self.member.id, soft=False),
            num_cpus=resources.get("CPU", 0),
            num_gpus=resources.get("GPU"),
            memory=resources.get("memory"),
            resources={name: amount for name, amount in resources.items() if name not in ("CPU", "GPU", "memory")},
            max_concurrency=AT_ONCE - GROUPS["first"],
            enable_task_events=False,
        ).remote()
        if self.problem:  # closed meanwhile
            ray.kill(self._actor)
        public, theirs = ray.get(self._actor.greet.remote(self._seal.public))  # when Ray has found room for it
        if theirs != build():
            return "it has another version of Skillward; install the host's there"
        self._seal.meet(public)
        with ExitStack() as stack:
            marks = [stack.enter_context(_mark(folder)) for folder in policy.cluster.shared_paths]
            terms = self._seal.close(Terms(policy, home if is_shared(home, policy.cluster) else None, marks))
            problem: str | None = ray.get(self._actor.admit.remote(terms), timeout=_PROOF)
        return problem

    def _deliver(self, note: Note) -> None:
        if call := self._calls.get(note.call):  # type: ignore[arg-type]
            call[0](note)
        elif note.topic == "log":
            self._desk.log(None, *note.details)
        elif note.topic == "call":
            self._reply(note, _UNATTENDED)
        elif note.reply is not None:
            threading.Thread(target=self._answer, args=[note], name="skillward", daemon=True).start()

    def _answer(self, note: Note) -> None:
        try:
            details = [self._calls[note.details[0]][1]] if note.topic in ("route", "code") else note.details
            answer = getattr(self._desk, note.topic)(*details)
        except (Unavailable, OSError) as error:
            answer = error
        except Exception as error:  # the application's resolver, or a caller who has gone
            answer = OSError(f"the host failed with {type(error).__name__}")
        self._reply(note, answer)

    def _reply(self, note: Note, answer: object) -> None:
        if self.is_ready:
            self._actor.answer.remote(note.reply, self._seal.close(answer))

    def _request(self, method: str, *arguments: object, seconds: float = _STOPPING) -> None:
        if self.is_ready and os.getpid() == self._pid:  # a forked child has a copy of its parent's calls
            with suppress(RayError):  # the heartbeat decides whether it is lost
                ray.get(getattr(self._actor, method).remote(*arguments), timeout=seconds)


_UNATTENDED = failed("cancelled", "its caller no longer waits")


@contextmanager
def _mark(folder: str) -> Iterator[str]:
    """A path that shows that a node has this very folder. Of one that the host cannot write, only that it has one."""
    if os.access(folder, os.W_OK) and os.path.isdir(folder):
        with tempfile.NamedTemporaryFile(dir=folder, prefix=".skillward-") as file:
            yield file.name
    else:
        yield os.path.join(folder, "") if os.path.isdir(folder) else folder
