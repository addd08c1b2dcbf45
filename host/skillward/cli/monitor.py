"""`monitor`: the last few minutes of the audit log, redrawn in the terminal."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

import click
import msgspec

from skillward.cli.audit import record_line
from skillward.cli.filters import filter_options
from skillward.cli.terminal import json_option, plain_errors, say_json
from skillward.cli.watching import HEADINGS, duration, stats_row

if TYPE_CHECKING:
    from rich.console import RenderableType

    from skillward.audit import Bucket, Filter, Record, ToolStats

_BARS, _BUCKETS, _LATEST = "▁▂▃▄▅▆▇█", 60, 50


@dataclass(frozen=True)
class Frame:
    time: datetime
    bucket_seconds: int
    timeline: "list[Bucket]"
    tools: "list[ToolStats]"
    latest: "list[Record]"


def _look(where: "Filter", window: float) -> Frame:
    from skillward.audit import History

    history, now, seconds = History(), datetime.now(UTC), max(1, math.ceil(window / _BUCKETS))
    recent = replace(where, since=now - timedelta(seconds=window))
    latest = list(history.records(where, last=_LATEST))
    return Frame(now, seconds, history.timeline(recent, seconds)[-_BUCKETS:], history.stats(recent), latest)


def _chart(label: str, values: list[float], show: Callable[[float], str], width: int) -> str:
    values = values[-max(10, width - 28) :]
    top = max(values, default=0)
    bars = "".join(_BARS[round(value / top * 7)] if value else "·" for value in values)
    return f"{label:<9}{bars}  {f'peak {show(top)}' if top else ''}"


def _draw(frame: Frame, window: str, width: int, height: int) -> "RenderableType":
    from rich.console import Group
    from rich.table import Column, Table
    from rich.text import Text

    def line(text: str, style: str = "") -> Text:
        return Text(text, style, no_wrap=True, overflow="ellipsis")

    def rate(count: float) -> str:
        return f"{count / frame.bucket_seconds:,.1f}/s"

    calls, failures, denials = (sum(getattr(t, name) for t in frame.tools) for name in ("calls", "failures", "denials"))
    title = f"Last {window}: {calls:,} calls, {failures:,} failures, {denials:,} denials"
    parts: list[RenderableType] = [
        line(f"{title}    {frame.time:%H:%M:%S} UTC\n", "bold"),
        line(_chart("Calls", [b.calls for b in frame.timeline], rate, width), "cyan"),
        line(_chart("Failures", [b.failures for b in frame.timeline], rate, width), "red"),
        line(_chart("p95", [b.p95_ms or 0 for b in frame.timeline], duration, width) + "\n", "magenta"),
    ]
    columns = (Column(name, justify="left" if name == "Tool" else "right", no_wrap=True) for name in HEADINGS)
    table, tools = Table(*columns, box=None, pad_edge=False), frame.tools[: max(1, (height - 9) // 2)]
    for row in tools:
        table.add_row(*map(Text, stats_row(row)))
    more = len(frame.tools) - len(tools)
    parts += [table, line(f"and {more} more tools" * bool(more), "dim"), line("Latest records", "bold")]
    for record in frame.latest[-max(1, height - 10 - len(tools)) :]:
        parts.append(line(record_line(record), "" if record.outcome in ("ok", "running") else "yellow"))
    return Group(*parts)


@click.command()
@filter_options(without=("event", "outcome", "since", "until"))
@click.option("--window", default="5m", show_default=True, metavar="DURATION", help="How far back the figures go.")
@click.option("--once", is_flag=True, help="Print one frame and end, as it also does when piped without --json.")
@json_option
def monitor(where: "Filter", window: str, once: bool, as_json: bool) -> None:
    """Watch calls, failures and latency live, for all hosts of this state folder. Ctrl-C ends it."""
    from rich.console import Console
    from rich.live import Live

    from skillward_policies.units import parse_duration

    console = Console()
    with plain_errors(), suppress(KeyboardInterrupt, BrokenPipeError):
        seconds = min(parse_duration(window), time.time())
        while as_json:
            say_json(msgspec.to_builtins(_look(where, seconds)))
            if once:
                return
            time.sleep(1)
        if once or not console.is_terminal:
            console.print(_draw(_look(where, seconds), window, *console.size))
            return
        with Live(console=console, screen=True, auto_refresh=False) as screen:
            while True:
                screen.update(_draw(_look(where, seconds), window, *console.size), refresh=True)
                time.sleep(1)
