"""`audit` and `audit verify`."""

import json
import signal
import sys
from collections.abc import Iterable
from dataclasses import asdict
from math import inf
from typing import TYPE_CHECKING

import click
import msgspec
from click.core import ParameterSource

from skillward.cli.filters import filter_options
from skillward.cli.terminal import json_option, plain_errors, say, say_json
from skillward_sandbox.text import as_text

if TYPE_CHECKING:
    from skillward.audit import Filter, Record


def one_line(text: str) -> str:
    """So that no record can pose as two."""
    return as_text(text).translate({ord(end): ascii(end)[1:-1] for end in "\r\n\u2028\u2029"})


def barred(text: str) -> str:
    """Each line of a plugin's text goes behind a bar, so that it cannot pose as a row, a heading or our advice."""
    return "\n".join(f"  | {one_line(line)}" for line in text.split("\n"))


def record_line(record: "Record") -> str:
    what = ["[replayed]"] * record.replayed if record.event == "call" else [f"[{record.event}]"]
    if record.tool:
        what.append(record.tool)
    if record.arguments is not msgspec.UNSET:
        what.append(json.dumps(record.arguments, ensure_ascii=False))
    took = record.duration_ms is not None and f"{record.duration_ms:,.1f} ms"
    fields = (f"{record.time:%Y-%m-%dT%H:%M:%SZ}", record.outcome, record.user or "-", " ".join(what), took)
    return one_line("  ".join(field for field in (*fields, record.message) if field).rstrip())


def _print(records: Iterable["Record"], as_json: bool, *, flush: bool = False) -> bool:
    """Returns whether there were any."""
    record = None
    for record in records:
        print(json.dumps(msgspec.to_builtins(record)) if as_json else record_line(record), flush=flush)
    sys.stdout.flush()
    return record is not None


@click.group(invoke_without_command=True)
@filter_options()
@click.option("--last", "-n", type=click.IntRange(0), metavar="N", help="Only the latest N that match.")
@click.option("--follow", "-f", is_flag=True, help="Print the last 10, or what --last or --since says, then new ones.")
@json_option
def audit(where: "Filter", last: int | None, follow: bool, as_json: bool) -> None:
    """Print the audit log, oldest record first. Times are in UTC."""
    from skillward.audit import History

    context = click.get_current_context()
    if context.invoked_subcommand:
        if any(context.get_parameter_source(name) == ParameterSource.COMMANDLINE for name in context.params):
            raise click.UsageError("`audit verify` checks the whole log, and its own options come after `verify`")
        return
    if follow and where.until:
        raise click.UsageError("--follow has no end, so it cannot go with --until")
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # `| head` is no error
    with plain_errors():
        history = History()
        position = history.position() if follow else None
        last = 10 if follow and last is None and not where.since else last
        found = _print(history.records(where, last=last, through=inf if position is None else position), as_json)
        if follow:
            try:
                _print(history.follow(where, after=position), as_json, flush=True)
            except KeyboardInterrupt:
                return
        elif not found and not as_json:
            say("No record matches. Names and codes must be exact, as in --outcome denied.", err=True)


@audit.command()
@click.option("--head", metavar="HEAD", help="A head that an earlier run printed. The chain must pass through it.")
@json_option
def verify(head: str | None, as_json: bool) -> None:
    """Check the hash chain, and name the first record that was changed, removed or reordered."""
    from skillward.audit import History

    with plain_errors():
        found = History().verify(head)
    if as_json:
        say_json({"ok": not found.fault, **asdict(found)})
    elif found.fault:
        say(f"The log does not verify: {found.fault.message}.")
    else:
        kept = ", and passes through the head that you kept" * bool(head)
        say("\n".join([f"The chain of {found.records:,} records is whole{kept}.", *found.notes, f"Head: {found.head}"]))
    raise SystemExit(1 if found.fault else 0)
