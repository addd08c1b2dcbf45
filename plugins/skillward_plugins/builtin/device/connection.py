"""A lasting connection to the broker, which comes back by itself, with its subscriptions."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import aiomqtt

from skillward_plugins import SkillError

_FIRST_PAUSE, _LAST_PAUSE = 0.2, 30.0
_PATIENCE = 10.0
_NOTHING = "skillward/nothing"


class Connection:
    def __init__(self, options: dict[str, Any], tls: bool, on_message: Callable[[aiomqtt.Message], None]) -> None:
        self.place = f"{options['hostname']}:{options['port']}"
        self._options, self._tls, self._on_message = options, tls, on_message
        self._filters: dict[str, None] = {}
        self._client: aiomqtt.Client | None = None
        self._attempt: asyncio.Future[Exception | None] = asyncio.Future()
        self._wanted, self._taken = asyncio.Event(), 0

    def open(self, filters: list[str], on_loss: Callable[[], None]) -> None:
        """Returns at once: the tools are known whether or not the broker is up."""
        self._filters = dict.fromkeys(filters)
        self._task = asyncio.create_task(self._keep(on_loss))

    async def close(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])

    async def publish(self, topic: str, payload: str, retain: bool) -> None:
        """Nothing is kept for later: a command that runs long after it was given is a danger."""
        async with self.client("; the message may have been sent") as client:
            await client.publish(topic, payload, qos=1, retain=retain)

    async def subscribe(self, topic: str) -> None:
        async with self.client() as client:
            await self._subscribe(client, [topic])
        self._filters[topic] = None

    async def catch_up(self) -> None:
        """Returns when what the broker had sent by now, retained messages included, has been taken in."""
        async with self.client() as client:
            await client.unsubscribe(_NOTHING)  # only for its answer, which comes behind those
            backlog = self._taken + len(client.messages)
            while True:
                await asyncio.sleep(0)
                if self._taken >= backlog or self._client is not client:
                    return

    @asynccontextmanager
    async def client(self, doubt: str = "") -> AsyncIterator[aiomqtt.Client]:
        if self._client is None:
            self._wanted.set()
            if (error := await asyncio.shield(self._attempt)) or self._client is None:
                advice = "see that it runs, and that hosts.allow lists it"
                raise SkillError(f"the broker at {self.place} cannot be used ({error}); {advice}", "unavailable")
        try:
            yield self._client
        except aiomqtt.MqttError as problem:
            raise SkillError(f"the broker at {self.place} did not answer ({problem}){doubt}", "unavailable") from None

    async def _keep(self, on_loss: Callable[[], None]) -> None:
        pause, context = _FIRST_PAUSE, ssl.create_default_context() if self._tls else None
        while True:
            try:
                async with aiomqtt.Client(**self._options, tls_context=context, timeout=_PATIENCE) as client:
                    await self._serve(client)
            except (aiomqtt.MqttError, SkillError) as error:
                if self._client:
                    self._client, pause = None, _FIRST_PAUSE
                    on_loss()
                else:
                    self._settle(error)
            self._wanted.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wanted.wait(), pause)
            pause = min(2 * pause, _LAST_PAUSE)

    async def _serve(self, client: aiomqtt.Client) -> None:
        await self._subscribe(client, list(self._filters))
        self._client = client
        self._settle(None)
        async for message in client.messages:
            self._on_message(message)
            self._taken += 1

    async def _subscribe(self, client: aiomqtt.Client, filters: list[str]) -> None:
        if filters:
            outcomes: Any = await client.subscribe([(name, 0) for name in filters])
            for name, outcome in zip(filters, outcomes, strict=False):
                if outcome.is_failure:
                    raise SkillError(f"the broker refuses a subscription to {name}", "denied")

    def _settle(self, error: Exception | None) -> None:
        attempt, self._attempt = self._attempt, asyncio.Future()
        attempt.set_result(error)
