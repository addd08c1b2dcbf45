"""What the commands share: opening the host, and printing text that may come from a plugin."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from skillward_sandbox.text import as_text

if TYPE_CHECKING:
    from skillward.host import Host

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


class Refusal(click.ClickException):
    exit_code = 2


@contextmanager
def plain_errors() -> Iterator[None]:
    from skillward_policies.model import PolicyError

    try:
        yield
    except (PolicyError, OSError) as error:
        raise Refusal(as_text(str(error))) from None


def open_host() -> "Host":
    from skillward.host import Host

    with plain_errors():
        return Host(click.get_current_context().obj)


def say(text: str = "", *, err: bool = False) -> None:
    click.echo(as_text(text), err=err, nl=not text.endswith("\n"))


def say_json(value: object) -> None:
    click.echo(json.dumps(value))  # all ASCII, so nothing in it can be a terminal escape


def say_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(*(Column(heading, overflow="fold") for heading in headings), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(as_text(cell)) for cell in row))
    console = Console()
    (console if console.is_terminal else Console(width=1000)).print(table)
