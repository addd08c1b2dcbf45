"""`audit`."""

import json

import click

from skillward.cli.terminal import json_option, plain_errors, say, say_json


@click.command()
@json_option
def audit(as_json: bool) -> None:
    """Print the audit log, oldest record first."""
    from skillward.audit import read
    from skillward.home import Home

    with plain_errors():
        for record in read(Home()):
            if as_json:
                say_json(record)
            else:
                call = (
                    "arguments" in record and f"{record['tool']} {json.dumps(record['arguments'], ensure_ascii=False)}"
                )
                fields = (f"{record['time'][:19]}Z", record["outcome"], record["user"] or "-", call, record["message"])
                line = "  ".join(field for field in fields if field)
                say(line.rstrip().replace("\n", "\\n"))  # one line, so that no record can pose as two
