"""Control and watch a device over MQTT, within its specification."""

import asyncio
import json
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import aiomqtt
from pydantic import BaseModel, Field
from pydantic_core import from_json

from skillward_plugins import Context, DynamicTool, SkillError, ToolResult, skill, tool, toolset
from skillward_plugins.builtin.device.connection import Connection
from skillward_plugins.builtin.device.specification import Command, Filter, Specification, Topic, read_specification
from skillward_plugins.builtin.device.topics import covers

MAX_EVENTS, MAX_PAYLOAD, MAX_SUBSCRIPTIONS = 1000, 65_536, 100
_OWN_TOOLS = ("state", "events", "publish", "subscribe")


class Settings(BaseModel):
    host: str = Field(description="The broker.")
    port: Annotated[int, Field(ge=1, le=65535)] | None = Field(None, description="Unset: 8883 with TLS, or else 1883.")
    tls: bool | None = Field(None, description="Unset: on, unless the broker is on loopback.")
    username: str | None = None
    password: str | None = None
    specification: Path | None = Field(None, description="The device's YAML, JSON or TOML file, from the base path.")
    publish: list[Filter] = Field([], description="The topics that it may publish to. Wildcards work.")
    subscribe: list[Filter] = Field([], description="The topics that it may read. Wildcards work.")


class Reading(BaseModel):
    value: Any = Field(description="Null until the device has reported it.")
    unit: str | None = None
    description: str = ""
    received: datetime | None = None


class Message(BaseModel):
    number: int
    event: str | None = Field(description="Its name in the specification, if it has one.")
    topic: str
    value: Any
    received: datetime
    retained: bool = Field(description="The broker had kept it from earlier.")


class Events(BaseModel):
    events: list[Message]
    missed: int = Field(description="How many after `after` were dropped, since only the latest are kept.")
    interruptions: int = Field(description="How often the connection has been lost. Events during those are unknown.")


@skill(
    "device",
    purpose="Read a device's state and events, and send it commands.",
    usage="After a command, read the state to see that the device has obeyed.",
    needs={"level": "write"},
)
class Device:
    """Talks to a device over MQTT. Each command of its specification is a tool."""

    def __init__(self, config: Settings) -> None:
        self._config = config
        spec = self._spec = read_specification(config.specification) if config.specification else Specification()
        self._watched = [part.topic for parts in (spec.state, spec.events) for part in parts.values()]
        for topic in self._watched:
            self._admit("subscribe", topic)
        for name, command in spec.commands.items():
            self._admit("publish", command.topic)
            if name in _OWN_TOOLS:
                raise SkillError(f"the specification's command {name} has the name of a standard tool; rename it")
        self._readings: dict[str, tuple[Any, datetime]] = {}
        self._events: deque[Message] = deque(maxlen=MAX_EVENTS)
        self._subscribed: set[str] = set()
        self._count = self._interruptions = 0
        self._news = asyncio.Event()

    async def start(self) -> None:
        config = self._config
        tls = config.host not in ("localhost", "127.0.0.1", "::1") if config.tls is None else config.tls
        port = config.port or (8883 if tls else 1883)
        options = {"hostname": config.host, "port": port, "username": config.username, "password": config.password}
        self._connection = Connection(options, tls, self._take)
        self._connection.open(self._watched, self._forget)

    async def stop(self) -> None:
        await self._connection.close()

    async def health(self) -> str:
        await self._connection.catch_up()
        return f"The broker at {self._connection.place} answers."

    @toolset(files="specification")
    def commands(self) -> Iterator[DynamicTool]:
        for name, command in self._spec.commands.items():
            text = command.description or f"Send the command {name} to {self._spec.name or 'the device'}."
            yield DynamicTool(name, partial(self._command, command), text, command.as_schema(), level="write")

    @tool
    async def state(self) -> ToolResult[dict[str, Reading]]:
        """Read the device's latest state. If a value is null, the device has not reported it yet: ask again later."""
        await self._connection.catch_up()
        if not self._readings:
            return ToolResult.no_data("The device has reported no state yet.")
        readings = {}
        for name, state in self._spec.state.items():
            value, received = self._readings.get(name, (None, None))
            readings[name] = Reading(value=value, unit=state.unit, description=state.description, received=received)
        return ToolResult.success(readings)

    @tool
    async def events(
        self,
        after: Annotated[int, Field(ge=0)] = 0,
        wait: Annotated[float, Field(ge=0, le=25)] = 0,
        limit: Annotated[int, Field(ge=1, le=200)] = 50,
    ) -> ToolResult[Events]:
        """List the device's events, and messages on subscribed topics, oldest first.

        Collecting begins with your first call to this skill.

        Args:
            after: The number of the last one that you have seen.
            wait: Seconds to wait for one, if there is none yet.
            limit: The most to return.
        """
        await self._connection.catch_up()
        after = after if after <= self._count else 0  # it is from before a restart
        if after == self._count:
            self._news.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._news.wait(), wait)
        if not (found := [message for message in self._events if message.number > after][:limit]):
            return ToolResult.no_data("No new events.")
        missed = found[0].number - after - 1
        return ToolResult.success(Events(events=found, missed=missed, interruptions=self._interruptions))

    @tool(level="write")
    async def publish(self, topic: Topic, payload: str, retain: bool = False) -> str:
        """Publish text to an MQTT topic. For a command that has a tool of its own, use that tool.

        Args:
            topic: One that the operator allows; a refusal lists them.
            payload: Sent as it is.
            retain: Whether the broker keeps it for later subscribers.
        """
        self._admit("publish", topic)
        # Many devices take the same value on `set/target`, and as a key of an object on `set`.
        if names := [
            name
            for name, command in self._spec.commands.items()
            if covers(f"{command.topic}/#", topic) or covers(f"{topic}/+", command.topic)
        ]:
            raise SkillError(f"this topic takes only the specification's commands: use {', '.join(names)}", "denied")
        await self._connection.publish(topic, payload, retain)
        return f"Published to {topic}."

    @tool
    async def subscribe(self, topic: Filter) -> str:
        """Start collecting the messages on an MQTT topic. Read them with the events tool.

        Args:
            topic: One that the operator allows; a refusal lists them. `+` is any one level, and `#` all the rest.
        """
        self._admit("subscribe", topic)
        if topic not in self._subscribed:
            if len(self._subscribed) == MAX_SUBSCRIPTIONS:
                raise SkillError(f"there are {MAX_SUBSCRIPTIONS} subscriptions already; use those", "limit_exceeded")
            self._subscribed.add(topic)
            try:
                await self._connection.subscribe(topic)
            except BaseException:
                self._subscribed.discard(topic)
                raise
        return f"Subscribed to {topic}."

    async def _command(self, command: Command, arguments: dict[str, Any], ctx: Context) -> str:
        await self._connection.publish(command.topic, payload := command.encode(arguments), command.retain)
        return f"Sent {payload} to {command.topic}."

    def _admit(self, action: str, topic: str) -> None:
        allowed: list[str] = getattr(self._config, action)
        if not any(covers(rule, topic) for rule in allowed):
            raise SkillError(
                f"{topic:.200} is outside config.{action}, which allows {', '.join(allowed) or 'no topic'}", "denied"
            )

    def _take(self, message: aiomqtt.Message) -> None:
        topic, value, now = message.topic.value, _decoded(bytes(message.payload)), datetime.now(UTC)
        for name, state in self._spec.state.items():
            if state.topic == topic and (state.field is None or (isinstance(value, dict) and state.field in value)):
                self._readings[name] = value if state.field is None else value[state.field], now
        event = next((name for name, event in self._spec.events.items() if covers(event.topic, topic)), None)
        if event or any(covers(wanted, topic) for wanted in self._subscribed):
            self._count += 1
            self._events.append(
                Message(
                    number=self._count, event=event, topic=topic, value=value, received=now, retained=message.retain
                )
            )
            self._news.set()

    def _forget(self) -> None:
        """The state may change unseen while the connection is down."""
        self._readings.clear()
        self._interruptions += 1


def _decoded(payload: bytes) -> Any:
    """JSON as data, and other text as it is."""
    with suppress(ValueError):
        if len(payload) <= MAX_PAYLOAD:
            text = payload.decode()
            with suppress(ValueError):
                json.dumps(value := from_json(text), allow_nan=False)  # which a result could not carry
                return value
            return text
    return f"[{len(payload)} bytes, too long or not text]"
