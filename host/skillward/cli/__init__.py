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


class _Group(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """`--policy FILE` is taken after the command too."""
        if "--policy" in args[1:-1] and args[0] != "--policy" and "--" not in args[: (at := args.index("--policy"))]:
            args = [*args[at : at + 2], *args[:at], *args[at + 2 :]]
        return super().parse_args(ctx, args)


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"]})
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
