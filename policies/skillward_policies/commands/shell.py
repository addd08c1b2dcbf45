"""Bash's builtins: which are harmless, which run something else, and which are refused."""

import re
from collections.abc import Iterator
from itertools import pairwise

from skillward_policies.commands.grammars import GRAMMARS
from skillward_policies.commands.options import leading_options
from skillward_policies.commands.variables import note_split, variable_name
from skillward_policies.commands.words import ANY_TEXT, Command, Effects, Line, Refusal, Word, Words, quote, unknown
from skillward_policies.commands.wrappers import assigned_value, joined_line, shell_settings

_HARMLESS = {":", "break", "cd", "continue", "dirs", "echo", "exit", "false", "popd", "pushd", "pwd"}
_HARMLESS |= {"return", "shift", "times", "true", "type", "umask"}
_CHECKED = {"[", "eval", "printf", "set", "test"}
_WITH_OPTIONS = {"builtin", "command", "exec", "export", "mapfile", "read", "readarray", "readonly"}
_WITH_OPTIONS |= {"shopt", "trap", "unset", "wait"}
_REFUSED = {
    name: reason
    for names, reason in {
        ". source": "runs a file that cannot be checked; call programs directly, as in .venv/bin/python",
        "alias enable hash unalias": "changes what a name means; write the command out",
        "declare local typeset": "can evaluate text as code; use NAME=value or export",
        "let": "can evaluate text as code; use $((...))",
        "bind compgen complete compopt fc getopts history jobs": "can run hidden text; leave it out",
    }.items()
    for name in names.split()
}
# These need no allow rule. Others, such as kill and ulimit, are judged like programs.
BUILTINS = frozenset(_HARMLESS | _CHECKED | _WITH_OPTIONS | _REFUSED.keys())

_SAFE_SHOPTS = ("dotglob", "failglob", "globstar", "inherit_errexit", "lastpipe", "nullglob")
_STORES_COUNT = re.compile(r"%[-+ #'*.0-9]*[hjlLtz]*n")


def run_by_builtin(name: str, words: Words, effects: Effects, *, posix: bool) -> Iterator[Command | Line]:
    """Check a builtin's arguments, note what it assigns, and give what it runs."""
    if name in _REFUSED:
        raise Refusal(f"{quote(name)} {_REFUSED[name]}")
    if name == "set":
        shell_settings(name, words)
    elif name == "printf":
        _printf(words, effects)
    elif name in ("[", "test"):
        _test(words, effects)
    elif name == "wait" and all(note_split(word, effects) for word in words):
        return
    elif name == "eval":
        yield joined_line(words[1:] if words and words[0].is_one_of("--") else words, posix=posix)
    elif name in ("export", "readonly"):
        _export(leading_options(name, GRAMMARS[name], words)[1], effects)
    elif name in _WITH_OPTIONS:
        options, rest = leading_options(name, GRAMMARS[name], words)
        if name in ("builtin", "command", "exec"):
            if not options:  # `command -v` only looks a name up.
                yield Command(rest, in_shell=name != "exec")
        elif name == "trap":
            if rest and not rest[0].is_one_of("-"):
                yield joined_line(rest[:1], posix=posix)
        elif name == "shopt":
            _shopt(rest)
        elif name != "wait":
            names = [*options.get("-a", []), *rest]
            effects.assigned += [(variable_name(word), ANY_TEXT) for word in names]


def _export(words: Words, effects: Effects) -> None:
    for word in words:
        name, equals, _ = word.start.partition("=")
        if equals:
            effects.assigned.append((variable_name(Word(name)), assigned_value(word, name)))
        else:
            variable_name(word)


def _shopt(words: Words) -> None:
    for word in words:
        if not word.is_one_of(*_SAFE_SHOPTS):
            raise Refusal(f"the shell option {quote(word.text)} cannot be checked; leave it out")


def _printf(words: Words, effects: Effects) -> None:
    """printf assigns to variables in two ways: `-v name`, and `%n` in its format."""
    if len(words) > 1 and words[0].is_one_of("-v"):
        effects.assigned.append((variable_name(words[1]), ANY_TEXT))
        words = words[2:]
    if words and words[0].is_one_of("--"):
        words = words[1:]
    elif words and words[0].start.startswith("-v"):
        raise Refusal("printf -v needs one plain variable name, after a space")
    if not words or (len(words) == 1 and not words[0].many):
        return
    if not words[0].known:
        raise Refusal(f"the format {quote(words[0].text)} is known only at run time; pass it to '%s'")
    if _STORES_COUNT.search(words[0].text):
        raise Refusal("%n in a format assigns to a variable; leave it out")


def _test(words: Words, effects: Effects) -> None:
    """`test -v 'a[$(cmd)]'` runs cmd, and unknown words could spell just that."""
    for word in words:
        if word.many and not note_split(word, effects):
            raise unknown(word, "a test that runs a command")
    for word, operand in pairwise(words):
        if word.could_be("-v") and (not operand.known or "[" in operand.text):
            raise Refusal(f"{quote(operand.text)} could be read as an array subscript; use [[ ... ]]")
