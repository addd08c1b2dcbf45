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
                arguments = json.dumps(record["arguments"], ensure_ascii=False)
                call = f"{record['user'] or '-'}  {record['tool']} {arguments}"
                line = f"{record['time'][:19]}Z  {record['outcome']}  {call}  {record['message'] or ''}"
                say(line.rstrip().replace("\n", "\\n"))  # one line, so that no record can pose as two
