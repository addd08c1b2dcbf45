"""Run shell commands that the policy lists."""

from skillward_plugins import CommandResult, Context, SkillError, skill, tool


@skill("shell", purpose="Run shell commands in the working folder.", needs={"level": "execute"})
class Shell:
    """Runs bash lines. Every command in a line must be allowed before any of it runs."""

    async def health(self, ctx: Context) -> str:
        """A line with no command in it needs no rule, and still starts bash behind the wall."""
        if (done := await ctx.shell("[[ $BASH_VERSION ]]")).exit_code:
            raise SkillError(f"bash ended with {done.exit_code}: {done.stderr.strip()}", "unavailable")
        return "bash starts, and runs a line"

    @tool(level="execute")
    async def exec(self, command: str, ctx: Context) -> CommandResult:
        """Run a bash command line in the working folder, and return its exit code and output.

        Each call starts afresh: `cd` and variables do not carry over, and background processes are ended.
        There is no terminal and no input. If a command is denied, do not respell it; use an allowed one.

        Args:
            command: The line to run. Pipes, lists and redirections work.
        """
        return await ctx.shell(command)
