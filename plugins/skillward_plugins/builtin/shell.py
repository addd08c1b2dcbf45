"""Run shell commands that the policy lists."""

from skillward_plugins import CommandResult, Context, skill, tool


@skill("shell", purpose="Run shell commands in the working folder.", needs={"level": "execute"})
class Shell:
    """Runs bash lines. Every command in a line must be allowed before any of it runs."""

    @tool(level="execute")
    async def exec(self, command: str, ctx: Context) -> CommandResult:
        """Run a bash command line in the working folder, and return its exit code and output.

        Each call starts afresh: `cd` and variables do not carry over, and background processes are ended.
        There is no terminal and no input. If a command is denied, do not respell it; use an allowed one.

        Args:
            command: The line to run. Pipes, lists and redirections work.
        """
        return await ctx.shell(command)
