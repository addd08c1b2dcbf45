"""`stats` and `errors`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import click
import msgspec

from skillward.cli.audit import barred, one_line
from skillward.cli.filters import filter_options
from skillward.cli.terminal import json_option, plain_errors, say, say_json, say_table

if TYPE_CHECKING:
    from skillward.audit import ErrorGroup, Filter, ToolStats

HEADINGS = ("Tool", "Calls", "Failures", "Denials", "p50", "p95", "p99", "Memory")


def duration(ms: float | None) -> str:
    if ms is None:
        return "-"
    return f"{ms:.3g} ms" if ms < 999.5 else f"{ms / 1000:,.1f} s"


def stats_row(row: "ToolStats") -> list[str]:
    counts = (f"{count:,}" for count in (row.calls, row.failures, row.denials))
    memory = f"{row.memory / 1e6:,.0f} MB" if row.memory else "-"
    return [one_line(row.tool or "-"), *counts, *map(duration, (row.p50_ms, row.p95_ms, row.p99_ms)), memory]


@click.command()
@filter_options(without=("event", "outcome"))
@json_option
def stats(where: "Filter", as_json: bool) -> None:
    """Calls, failures, denials, latency and memory for each tool."""
    from skillward.audit import History

    with plain_errors():
        rows = History().stats(where)
    if as_json:
        say_json(msgspec.to_builtins(rows))
    elif rows:
        say_table(HEADINGS, map(stats_row, rows))
    else:
        say("The audit log has no such calls." if where.terms or where.since or where.until else "No calls yet.")


def _shown(group: "ErrorGroup") -> Iterator[str]:
    record = group.latest
    times = f"{record.time:%Y-%m-%dT%H:%M:%SZ}"
    if group.count > 1:
        ways = ", in various ways" * group.mixed
        times = f"{group.count:,} times{ways}, from {group.first:%Y-%m-%dT%H:%M:%SZ} to {times}"
    yield one_line(f"{record.tool or f'a connection of {record.skill}'}: {record.outcome}, {times}")
    texts = [(record.message or "").strip(), (record.traceback or "").strip()]
    yield from map(barred, filter(None, texts[1:] if texts[1].endswith(texts[0]) else texts))
    yield f"  Likely fix: {one_line(group.fix)}\n"


@click.command()
@filter_options(without=("event",))
@click.option("--last", "-n", type=click.IntRange(1), metavar="N", help="The latest N groups. Without --json, 20.")
@json_option
def errors(where: "Filter", last: int | None, as_json: bool) -> None:
    """Failures and refusals, like with like, each with its latest traceback and the likely fix."""
    from skillward.audit import History

    with plain_errors():
        groups = History().errors(where)
    if as_json:
        return say_json(msgspec.to_builtins(groups[:last]))
    lines = [line for group in groups[: last or 20] for line in _shown(group)]
    if (more := len(groups) - (last or 20)) > 0:
        lines.append(f"And {more:,} older groups; --last {len(groups)} shows all.")
    return say("\n".join(lines).rstrip() or "No errors.")
