"""Programs that start another command: shells, `find`, `xargs`, `env` and their kin."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from skillward_policies.commands.grammars import GRAMMARS
from skillward_policies.commands.options import leading_options
from skillward_policies.commands.words import (
    ANY_TEXT,
    Command,
    Effects,
    Line,
    Refusal,
    Word,
    Words,
    quote,
    spell,
    unknown,
)

# Only these are parsed faithfully enough to need no rule of their own.
TRANSPARENT_SHELLS = frozenset({"bash", "sh", "dash"})
SHELLS = TRANSPARENT_SHELLS | {"ash", "ksh", "mksh", "rbash", "zsh"}

# Left out: `-k` turns arguments into assignments, and `-H` and `-o posix` change the syntax.
_SAFE_LETTERS = "aCeEfhmnTuvx"
_SAFE_SETTINGS = {"allexport", "errexit", "errtrace", "functrace", "monitor", "noclobber", "noexec"}
_SAFE_SETTINGS |= {"noglob", "nounset", "pipefail", "verbose", "xtrace"}
_FIND_RUNS = ("-exec", "-execdir", "-ok", "-okdir")
_INPUT = Word("(input)", known=False, many=True)


@dataclass(frozen=True, slots=True)
class ShellCall:
    line: Line | None
    reads_files: bool  # A script, standard input or a profile: text that nobody judged.


def shell_settings(name: str, words: Words, *, extra: str = "") -> tuple[str, Words]:
    """The option letters that `set` or a shell is given, and the words after them."""
    letters = ""
    at = 0
    while at < len(words) and words[at].start[:1] in ("-", "+", ""):
        word = words[at]
        if not word.known:
            raise unknown(word, f"an option of {name}")
        at += bool(word.text)
        if word.text in ("--", "-", ""):
            break
        for letter in word.text[1:]:
            if letter == "o" and (at == len(words) or words[at].is_one_of(*_SAFE_SETTINGS)):
                at += 1
            elif letter not in _SAFE_LETTERS + extra:
                option = spell(words[at - 1 : at + 1]) if letter == "o" else word.text
                raise Refusal(f"the option {quote(option)} of {name} cannot be checked; leave it out")
        letters += word.text[1:]
    return letters, words[at:]


def shell_call(name: str, words: Words) -> ShellCall:
    if len(words) == 1 and not words[0].many:
        return ShellCall(None, reads_files=True)
    at = 0
    while at < len(words) and words[at].is_one_of("--noprofile", "--norc", "--login"):
        at += 1
    letters, rest = shell_settings(name, words[at:], extra="cls")
    if "c" not in letters or not rest:
        return ShellCall(None, reads_files=True)
    reads_files = "l" in letters or "s" in letters or any(word.text == "--login" for word in words[:at])
    return ShellCall(joined_line(rest[:1], posix=name != "bash"), reads_files)


def joined_line(words: Words, *, posix: bool) -> Line:
    for word in words:
        if not word.known:
            raise Refusal(f"{quote(word.text)} is known only at run time and would run as code; write it out")
    return Line(spell(words), posix)


def started_by(name: str, words: Words, effects: Effects) -> Iterator[Command | Line]:
    """What the program `name` starts when it is given these arguments."""
    if name == "find":
        yield from _find(words)
    grammar = GRAMMARS.get(name)
    if grammar is None or grammar.wraps_after is None:
        return
    options, rest = leading_options(name, grammar, words)
    for operand in rest[: grammar.wraps_after]:
        if operand.many:
            raise unknown(operand, "a command")
    rest = rest[grammar.wraps_after :]
    if name in ("env", "sudo"):
        effects.assigned += [(_unset_name(word), ANY_TEXT) for word in options.get("-u", []) if name == "env"]
        rest = _environment(rest, effects)
    if not rest:
        return
    if name == "xargs":
        yield Command(_xargs(options, rest))
    elif name == "watch":
        yield joined_line(rest, posix=True)
    elif name == "flock" and rest[0].is_one_of("-c", "--command"):
        yield joined_line(rest[1:], posix=True)
    else:
        yield Command(rest)


def _unset_name(word: Word) -> str:
    if not word.known:
        raise unknown(word, "any variable")
    return word.text


def _environment(words: Words, effects: Effects) -> Words:
    for at, word in enumerate(words):
        name, equals, _ = word.start.partition("=")
        if equals:
            effects.assigned.append((name, assigned_value(word, name)))
        elif at or not word.is_one_of("-"):
            return words[at:]
    return []


def assigned_value(word: Word, name: str) -> Word:
    value = word.after(len(name) + 1)
    return replace(value, number=value.known and bool(re.fullmatch("[0-9]+", value.text)))


def _xargs(options: dict[str, list[Word]], command: Words) -> Words:
    marks = options.get("-I", []) + options.get("-i", []) + [Word("{}")] * ("-i" in options)
    if len(marks) > 2:
        raise Refusal("xargs is given several placeholders; use one")
    for mark in marks:
        if not mark.known:
            raise unknown(mark, "any placeholder")
    if marks:
        command = [_filled(word, [mark.text for mark in marks], "", many=False) for word in command]
    # A later -L or -n cancels the placeholder, and the input is appended after all.
    return command if marks and not options.keys() & {"-L", "-l", "-n"} else [*command, _INPUT]


def _filled(word: Word, marks: list[str], start: str, *, many: bool) -> Word:
    """The word once each placeholder in it is replaced by text that begins with `start`."""
    if not word.known:
        # A placeholder may begin in the known start and end in the unknown rest.
        firsts = [word.prefix.find(mark[:1]) for mark in marks if mark[:1] in word.prefix]
        return Word(word.text, False, word.prefix[: min(firsts, default=None)], "", word.many)
    places = [word.text.find(mark) for mark in marks if mark in word.text]
    return Word(word.text, False, word.text[: min(places)] + start, "", many) if places else word


def _find(words: Words) -> Iterator[Command]:
    """Try every word that could open an action, so that no test's value needs telling from a test."""
    for word in words:
        if word.many and word.could_be(*_FIND_RUNS):
            raise unknown(word, "-exec")
    last_end = max((at for at, word in enumerate(words) if word.could_be(";", "+")), default=-1)
    start = _path_start(words)
    inside = False
    for at, word in enumerate(words[:last_end] if last_end > 0 else []):
        if inside:
            inside = not word.could_be(";", "+")
        elif word.is_one_of(*_FIND_RUNS):
            yield _find_action(words, at + 1, start if word.text in ("-exec", "-ok") else ".")
            # -fprintf alone takes two values, and so could swallow both `-exec` and a program's name.
            inside = not (at and words[at - 1].could_be("-fprintf"))
        elif word.could_be(*_FIND_RUNS) and at + 1 < last_end and not words[at + 1].start.startswith("-"):
            raise Refusal(f"{quote(word.text)} is known only at run time and could be -exec; write it out")


def _find_action(words: Words, first: int, start: str) -> Command:
    end = first
    while end < len(words) and not words[end].is_one_of(";"):
        if words[end].is_one_of("+") and words[end - 1].is_one_of("{}"):
            break
        end += 1
    many = end < len(words) and words[end].text == "+"
    return Command([_filled(word, ["{}"], start, many=many) for word in words[first:end]])


def _path_start(words: Words) -> str:
    """The character that every path found begins with, if one is certain. It shows that `{}` is no flag."""
    firsts = set()
    for word in words:
        if word.is_one_of("(", "!") or (word.start.startswith("-") and word.text != "-" and word.known):
            break
        firsts.add(word.start[:1])
    return firsts.pop() if len(firsts) == 1 else ""
