"""The options that choose records, which `audit`, `stats`, `errors` and `monitor` share."""

import functools
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

import click

from skillward.cli.terminal import plain_errors

_EVENTS = (
    "call",
    "start",
    "connection",
    "approval",
    "schedule",
    "install",
    "upgrade",
    "edit",
    "remove",
    "policy",
    "log",
)


def _moment(context: click.Context, option: click.Parameter, text: str | None) -> datetime | None:
    from skillward_policies.units import parse_duration

    if text is None:
        return None
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        try:
            return datetime.now(UTC) - timedelta(seconds=parse_duration(text))
        except (ValueError, OverflowError):
            raise click.BadParameter(f"expected 10m, 2h, 7d, or a time as 2030-01-31T09:00Z, not {text!r}") from None
    if moment.tzinfo is None and datetime.now().astimezone().utcoffset():
        example = moment.isoformat(timespec="seconds")
        raise click.BadParameter(f"this could be local time or UTC; add its zone, as in {example}Z or {example}+02:00")
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


_OPTIONS = {
    "skill": click.option("--skill", help="Only this skill, by its table in the policy."),
    "tool": click.option("--tool", help="Only this tool, by its full name."),
    "user": click.option("--user", help="Only this user."),
    "outcome": click.option("--outcome", metavar="CODE", help="Only this outcome: ok, denied, timeout and so on."),
    "event": click.option(
        "--event",
        type=click.Choice(_EVENTS),
        metavar="KIND",
        help="Only this kind: call, start, connection, install and so on.",
    ),
    "since": click.option("--since", metavar="WHEN", callback=_moment, help="From 10m or 2h ago, or an ISO time."),
    "until": click.option("--until", metavar="WHEN", callback=_moment, help="Up to then."),
}


def filter_options(*, without: tuple[str, ...] = ()) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Adds the options. The command gets them as `where`, a `Filter`."""
    names = [name for name in _OPTIONS if name not in without]

    def add(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def with_filter(**given: object) -> None:
            from skillward.audit import Filter

            with plain_errors():
                where = Filter(**{name: given.pop(name) for name in names})  # type: ignore[arg-type]
            command(where=where, **given)

        return functools.reduce(lambda inner, name: _OPTIONS[name](inner), reversed(names), with_filter)

    return add
