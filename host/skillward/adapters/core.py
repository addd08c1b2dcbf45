"""What every adapter does: describe the tools, read a model's calls, make them, and give back the results."""

import base64
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, TypeVar

from pydantic_core import from_json, to_json

from skillward import batches
from skillward.adapters.nulls import without_nulls
from skillward.approvals import NoSuchApproval
from skillward.conversation import Conversation
from skillward.home import digest
from skillward.result import Result, failed
from skillward.skills import Tool
from skillward.ticket import Ticket
from skillward.waiting import IN_THREAD, ON_LOOP, Waiting

T = TypeVar("T")

APPROVAL = "skillward/approval"
MAX_IMAGES, MAX_IMAGE_BYTES = 20, 3_750_000  # for one result. In base64 that is 5 MB, which every API takes
_IMAGE = re.compile(
    rb"(?P<png>\x89PNG\r\n\x1a\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)", re.S
)


@dataclass(frozen=True)
class Call:
    """As a model made it. The id only pairs it with its answer: some servers give every call the same one."""

    id: str
    name: str
    arguments: object  # JSON text, or data
    refusal: Result | None = None

    def cut_off(self) -> "Call":
        """The model ran out of tokens here. What it wrote may parse, and still be half of what it meant."""
        message = "it did not run, since the reply reached its token limit in this call; send shorter arguments"
        return replace(self, refusal=failed("invalid_arguments", message))


class Picture(NamedTuple):
    mime_type: str
    data: bytes

    @property
    def base64(self) -> str:
        return base64.b64encode(self.data).decode()


class Answers(list[T]):
    """What to send to the model, one item for each call. `results` has the same order."""

    def __init__(self, items: Iterable[T], results: list[Result]) -> None:
        super().__init__(items)
        self.results = results

    @property
    def waiting(self) -> list[str]:
        """The ids of the approvals that these calls wait for."""
        return [result.approval for result in self.results if result.approval]


class Adapter:
    """`chat` is a conversation or a host. `images=False` is for a model that reads only text."""

    def __init__(self, chat: Conversation, *, images: bool = True) -> None:
        self.chat, self.images = chat, images

    def _offered(self) -> list[Tool]:
        """With whole descriptions, and with schemas that a framework may change."""
        catalog = self.chat.catalog()
        return [
            replace(tool, description=tool.describe(catalog), input_schema=from_json(to_json(tool.input_schema)))
            for tool in self.chat.tools()
        ]

    async def _call(self, waiting: Waiting, call: Call) -> Result:
        return await self.chat._path.call(self._ticket(waiting, call))

    def _ticket(self, waiting: Waiting, call: Call, key: str | None = None) -> Ticket:
        """Even a call that cannot be read takes the call path, to be audited."""
        arguments, refusal = call.arguments, call.refusal
        if isinstance(arguments, str):
            try:
                arguments = from_json(arguments.strip().encode() or b"{}", allow_inf_nan=False)
            except ValueError as error:
                refusal = refusal or failed("invalid_arguments", f"the arguments are not valid JSON: {error}")
        if isinstance(arguments, dict) and (tool := self.chat.find(call.name, arguments)):
            arguments = without_nulls(arguments, tool.input_schema)
        ticket = self.chat._ticket(waiting, call.name, arguments, key)
        ticket.refusal = refusal
        return ticket

    def _outcome(self, approval: str) -> Result:
        try:
            return self.chat.outcome(approval)
        except NoSuchApproval as error:
            return failed("not_found", str(error))

    def _pictures(self, result: Result) -> list[Picture]:
        """An API refuses a whole request over one image that is too large or mislabelled, and every request after."""
        found, room = list[Picture](), MAX_IMAGE_BYTES
        for file in result.files if self.images and result.ok else ():
            kind = _IMAGE.match(file.data) if file.mime_type.startswith("image/") else None
            if kind and len(file.data) <= room and len(found) < MAX_IMAGES:
                found.append(Picture(f"image/{kind.lastgroup}", file.data))
                room -= len(file.data)
        return found


class Turns(Adapter, ABC, Generic[T]):
    """An adapter for a loop that the application writes itself."""

    def run(self, reply: Any, *, skip: Collection[str] = (), key: str | None = None) -> Answers[T]:
        """Make the calls in one reply of the model, as a batch. The list is empty if it has none.

        Args:
            reply: The SDK's object, or the same as plain data.
            skip: The names of tools that the application answers itself.
            key: Names this turn. Given again, it runs no call twice, and gives the outcomes of those that waited.
        """
        calls, tickets = self._turn(IN_THREAD, reply, skip, key)
        results = batches.run(self.chat._path, tickets)
        return Answers(map(self._answer, calls, results), results)

    async def arun(self, reply: Any, *, skip: Collection[str] = (), key: str | None = None) -> Answers[T]:
        calls, tickets = self._turn(ON_LOOP, reply, skip, key)
        results = await batches.arun(self.chat._path, tickets)
        return Answers(map(self._answer, calls, results), results)

    @abstractmethod
    def _calls(self, reply: Any) -> Iterator[Call]: ...

    @abstractmethod
    def _answer(self, call: Call, result: Result) -> T: ...

    def _turn(
        self, waiting: Waiting, reply: Any, skip: Collection[str], key: str | None
    ) -> tuple[list[Call], list[Ticket]]:
        skip = [skip] if isinstance(skip, str) else skip
        calls = {place: call for place, call in enumerate(self._calls(reply)) if call.name not in skip}
        scope = self.chat._party.is_stored and self.chat.id  # a host's own id does not outlast its process
        keys = (None if key is None else digest(scope, key, place) for place in calls)
        return list(calls.values()), [self._ticket(waiting, *pair) for pair in zip(calls.values(), keys, strict=True)]


def part(item: Any, name: str) -> Any:
    """A field of an SDK's object or of a dict. None if it has none."""
    return item.get(name) if isinstance(item, Mapping) else getattr(item, name, None)


def listed(items: Any, expected: str) -> list[Any] | tuple[Any, ...]:
    """To take the wrong object for a reply with no calls would end the loop, and nobody would know why."""
    if not isinstance(items, list | tuple):
        raise TypeError(f"give {expected}; a stream must be gathered first, and an async reply awaited")
    return items


def notes(result: Result) -> dict[str, Any]:
    """For the application, in a framework's history. The model does not see them."""
    return {
        APPROVAL: result.approval,
        "skillward/error": result.error and result.error.code,
        "skillward/files": [file.id for file in result.files],
        "skillward/invalidates": list(result.invalidates),
    }
