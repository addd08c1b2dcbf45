"""`console`."""

import click

from skillward.cli.terminal import plain_errors, say


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="The default is any free one.")
@click.pass_obj
def console(path: str | None, port: int) -> None:
    """Serve the operator's web console on loopback, and print a link that signs you in."""
    from contextlib import ExitStack

    from skillward import listening
    from skillward.console import Console, Keys
    from skillward.host import Host

    with ExitStack() as stack:
        with plain_errors():
            server, place = listening.listen("127.0.0.1", port)
            host = stack.enter_context(Host(path, schedule=False))
            keys = Keys()
            file = stack.enter_context(keys.kept(host._live.home, place.rpartition(":")[2]))
        say(f"http://{place}/#code={keys.code}")
        say(
            f"The link works once, within {keys.MINUTES} minutes. After that, sign in with the token in {file}",
            err=True,
        )
        listening.run(Console(host, keys), server)
