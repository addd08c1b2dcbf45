"""`completion`, and the names that a shell can complete."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import click
from click.shell_completion import get_completion_class

if TYPE_CHECKING:
    from skillward.host import Host

Completer = Callable[[click.Context, click.Parameter, str], list[str]]


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print a script that completes commands, options, skills and tools.

    For bash, add this to ~/.bashrc: eval "$(skillward completion bash)"
    """
    kind = get_completion_class(shell)
    assert kind
    click.echo(kind(context.find_root().command, {}, "skillward", "_SKILLWARD_COMPLETE").source())


def _completer(names: "Callable[[Host], Iterable[str]]") -> Completer:
    def complete(context: click.Context, parameter: click.Parameter, begun: str) -> list[str]:
        from skillward.host import Host
        from skillward_plugins.description import is_name
        from skillward_policies.model import PolicyError

        try:
            with Host(context.find_root().params.get("path"), watch=False) as host:
                # A broken plugin is listed under its file's name, which a shell must never be handed.
                return sorted({name for name in names(host) if name.startswith(begun) and is_name(name)})
        except (PolicyError, OSError):
            return []

    return complete


skill_names = _completer(lambda host: (skill.name for skill in host.skills()))
tool_names = _completer(lambda host: (tool.name for tool in host.tools()))
