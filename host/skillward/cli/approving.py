"""`approvals`: the calls that wait, and answering them."""

import getpass

import click

from skillward.cli.terminal import Refusal, json_option, open_host, plain_errors, say, say_json


@click.command()
@click.option("--approve", "approved", metavar="ID", help="Make this call now, and print its result.")
@click.option("--reject", "rejected", metavar="ID", help="Deny this call for good.")
@json_option
def approvals(approved: str | None, rejected: str | None, as_json: bool) -> None:
    """List the calls that wait for approval, or answer one."""
    from skillward.approvals import NoSuchApproval
    from skillward.cli.running import report

    if approved and rejected:
        raise click.UsageError("give --approve or --reject, and not both")
    with open_host() as host, plain_errors():
        if id := approved or rejected:
            try:
                result = (host.approve if approved else host.reject)(id, by=getpass.getuser())
            except NoSuchApproval as error:
                raise Refusal(str(error)) from None
            if rejected and not result.replayed and result.error and result.error.code == "denied":
                return say_json({"rejected": id}) if as_json else say("Rejected.")
            return report(result, as_json)
        waiting = host.approvals()
    if as_json:
        return say_json([vars(approval) for approval in waiting])
    return say("\n".join(f"{a.id}  {a.user or '-'}  {a.shown}" for a in waiting) or "No call waits for approval.")
