"""The `skillward` command."""

import click

from skillward.cli import machine, running, skills, watching


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--policy",
    metavar="FILE",
    help="The policy. The default is $SKILLWARD_POLICY, or else policy.toml in your config folder.",
)
@click.version_option(package_name="skillward")
@click.pass_context
def main(context: click.Context, policy: str | None) -> None:
    """Run AI-agent skills behind a kernel wall."""
    context.obj = policy


for command in (
    *(running.call, running.serve),
    *(skills.list_skills, skills.show),
    *(machine.policy, machine.doctor),
    watching.audit,
):
    main.add_command(command)
