"""Which command lines a skill may run. Pure: nothing here touches a file, the environment or a process.

A line passes through the modules in this order:

    tree, syntax, scanner   text -> every simple command in it, as words
    shell, wrappers         a command -> the commands that it starts in turn
    variables               what the line assigns, and what bash would evaluate
    arguments, grammars     words -> subcommand, flags and operands
    index, git, rules       those -> the rule that matches, and a Decision
"""

from skillward_policies.commands.rules import CommandRules, check_rule

__all__ = ["CommandRules", "check_rule"]
