"""Call a tool later. This skill only reads what was meant; the host keeps the clock, and makes the calls."""

import re
import time
from datetime import UTC, datetime
from typing import Annotated, Any
from zoneinfo import ZoneInfo

from pydantic import BaseModel, Field

from skillward_plugins import Context, SkillError, ToolResult, skill, tool

_UNITS = {"s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60, "h": 3600, "hr": 3600, "hour": 3600}
_UNITS |= {"d": 86400, "day": 86400, "w": 604800, "week": 604800}
_FURTHEST = 100 * 366 * 86400
_PART = rf"(\d+(?:\.\d+)?\s*|an?\s+)({'|'.join(sorted(_UNITS, key=len, reverse=True))})(?:(?<=[a-z]{{2}})s)?(?![a-z])"


class Settings(BaseModel):
    timezone: ZoneInfo = ZoneInfo("UTC")
    max_late_minutes: Annotated[float, Field(ge=0.01, le=525_600)] = 60
    max_jobs: Annotated[int, Field(ge=1, le=10_000)] = 100


class Run(BaseModel):
    at: str
    outcome: str
    text: str


class Job(BaseModel):
    id: str
    tool: str
    arguments: dict[str, Any]
    cron: str | None
    timezone: str
    next_run: str | None
    last_run: Run | None


@skill("schedule", purpose="Call a tool later, once or again and again.", needs={"level": "write"})
class Schedule:
    """Schedules calls. Each is made with its creator's rights as they are at that time."""

    def __init__(self, config: Settings) -> None:
        self.config = config

    @tool(level="write")
    def create(
        self,
        tool: str,
        ctx: Context,
        arguments: dict[str, Any] = {},  # noqa: B006
        when: Annotated[str, Field(max_length=200)] | None = None,
        cron: str | None = None,
        timezone: ZoneInfo | None = None,
    ) -> Job:
        """Have one of your tools called later. Give `when` or `cron`, and tell the user the `next_run` that comes back.

        You will not be woken. Its result shows in the list tool afterwards. After an error nothing is scheduled.

        Args:
            tool: The tool's full name.
            arguments: Its arguments.
            when: For once: such as "in 1 minute", "in 2 hours 30 minutes" or "2030-05-01T09:00".
            cron: For again and again: minute, hour, day, month and weekday, such as "0 9 * * MON-FRI".
            timezone: Such as "Europe/Paris", for `cron` and for a `when` without an offset.
        """
        if bool(when) == bool(cron):
            raise SkillError("give either when or cron", "invalid_arguments")
        if cron and len(cron.split()) != 5:
            raise SkillError("cron: give five fields: minute, hour, day, month and weekday", "invalid_arguments")
        zone, config = timezone or self.config.timezone, self.config
        if (at := _moment(when, zone) if when else None) and at > time.time() + _FURTHEST:
            raise SkillError("when: that is more than 100 years away", "invalid_arguments")
        order = {"tool": tool, "arguments": arguments, "timezone": zone.key, "cron": cron or None}
        limits = {"grace": config.max_late_minutes * 60, "max_jobs": config.max_jobs}
        return Job(**ctx.call("add", order | limits | {"at": at}))

    @tool
    def list(self, ctx: Context) -> ToolResult[list[Job]]:
        """List this user's scheduled calls, the next first, then those that ended lately. Each has its last result."""
        jobs = [Job(**job) for job in ctx.call("list")]
        return ToolResult.success(jobs) if jobs else ToolResult.no_data("Nothing is scheduled.")

    @tool(level="write")
    def cancel(self, id: str, ctx: Context) -> str:
        """Cancel a scheduled call. A run that has begun goes on.

        Args:
            id: From the create or list tool.
        """
        for job in ctx.call("cancel", {"id": id}):
            return f"Cancelled {job['tool']}." if job["next_run"] else f"{job['tool']} was already past its time."
        raise SkillError("there is no scheduled call with that id; the list tool shows them", "not_found")

    def health(self, ctx: Context) -> str:
        return f"The host's clock answers, with {len(ctx.call('list'))} jobs for this user."


def _moment(when: str, zone: ZoneInfo) -> float:
    text = when.strip()
    if re.fullmatch(rf"in(?:(?:[\s,]|and)*{_PART})+", text.lower()):
        parts = re.findall(_PART, text.lower())
        return time.time() + sum((1 if count[0] == "a" else float(count)) * _UNITS[unit] for count, unit in parts)
    try:
        if len(text) <= len("2030-05-01"):
            raise ValueError
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise SkillError('when: write "in 10 minutes", or a date with its time', "invalid_arguments") from None
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=zone)
        if moment.utcoffset() != moment.replace(fold=1).utcoffset():
            message = f"when: the clocks in {zone} change then, so that time comes twice or never; add its UTC offset"
            raise SkillError(message, "invalid_arguments")
    if moment <= (now := datetime.now(UTC)):
        raise SkillError(
            f"when: that is past; it is now {now.astimezone(zone):%Y-%m-%dT%H:%M:%S%z}", "invalid_arguments"
        )
    return moment.timestamp()
