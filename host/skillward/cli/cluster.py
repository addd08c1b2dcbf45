"""`node`."""

import click

from skillward.cli.terminal import plain_errors


@click.command(context_settings={"ignore_unknown_options": True})
@click.option("--ip", required=True, metavar="ADDRESS", help="This machine's address in the cluster's network.")
@click.argument("ray_options", nargs=-1, type=click.UNPROCESSED)
def node(ip: str, ray_options: tuple[str, ...]) -> None:
    """Run a node of a Ray cluster until interrupted, with Ray's usage reports and outside probes off.

    Give --head on the first machine, and --address HOST:PORT on the others. Any other option of `ray start` goes too.
    """
    from skillward.cluster import check_extra
    from skillward.cluster.starting import start_node

    with plain_errors():
        check_extra()
    start_node(ip, ray_options)
