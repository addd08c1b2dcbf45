"""The `skillward` command."""

import click

from skillward.cli import (
    approving,
    audit,
    authoring,
    cluster,
    completion,
    console,
    health,
    installing,
    machine,
    monitor,
    policy,
    revising,
    running,
    servers,
    serving,
    skills,
    watching,
)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--policy",
    "path",
    metavar="FILE",
    help="The policy. The default is $SKILLWARD_POLICY, or else policy.toml in your config folder.",
)
@click.version_option(package_name="skillward")
@click.pass_context
def main(context: click.Context, path: str | None) -> None:
    """Run AI-agent skills behind a kernel wall."""
    context.obj = path


for command in (
    *(running.call, serving.serve, serving.config, approving.approvals),
    *(skills.list_skills, skills.show, revising.enable, revising.disable),
    *(policy.policy, machine.doctor, cluster.node, servers.mcp),
    *(installing.install, installing.upgrade, installing.remove, installing.edit, installing.export),
    *(authoring.new, authoring.logs, completion.completion),
    *(audit.audit, watching.stats, watching.errors, monitor.monitor, health.health, console.console),
):
    main.add_command(command)
