"""What is known about a line before it runs, and the refusal when that is not enough."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

MAX_LENGTH = 100_000
MAX_DEPTH = 16

NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_SYSTEM_PROGRAM = re.compile(r"(?:/usr(?:/local)?)?/s?bin/([^/]+)")


class Refusal(Exception):
    """Ends a judgement. `reason` tells a model how to rephrase, and may hold the `{rule}` placeholder."""

    def __init__(self, reason: str, *, subject: str = "", rule: str = "commands.allow", wanted: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
        self.subject = subject
        self.rule = rule
        self.wanted = wanted  # the allow rule that is lacking, if that is the cause


@dataclass(frozen=True, slots=True)
class Word:
    """One argument. A known word's text is its value; any other's is its source, for messages."""

    text: str
    known: bool = True
    prefix: str = ""  # Whatever an unknown word becomes starts and ends with these.
    suffix: str = ""
    many: bool = False  # It may become several arguments, or none.
    number: bool = False
    home: bool = False  # `~` or `~/literal`: only the home folder is unknown.

    @property
    def start(self) -> str:
        return self.text if self.known else self.prefix

    def is_one_of(self, *values: str) -> bool:
        return self.known and self.text in values

    def could_be(self, *values: str) -> bool:
        if self.known:
            return self.text in values
        return any(value.startswith(self.prefix) and value.endswith(self.suffix) for value in values)

    def could_be_option(self) -> bool:
        if self.known:
            return self.text.startswith("-") and self.text != "-"
        return self.prefix[:1] in ("", "-")

    def after(self, count: int) -> "Word":
        """The word without the first `count` characters of its known start."""
        if self.known:
            return Word(self.text[count:])
        return Word(self.text, False, self.prefix[count:], self.suffix, self.many)


Words = Sequence[Word]


@dataclass(frozen=True, slots=True)
class Command:
    """A program and its arguments. Only a shell looks for a builtin of that name first."""

    words: Words
    in_shell: bool = False


@dataclass(frozen=True, slots=True)
class Line:
    """Text that a shell will parse. `posix` means `sh`, which reads some of bash's syntax differently."""

    text: str
    posix: bool = False


@dataclass(slots=True)
class Effects:
    """What a line does with variables, at any depth and in no order, since loops and jobs have none."""

    assigned: list[tuple[str, Word]] = field(default_factory=list)
    evaluated: set[str] = field(default_factory=set)  # By arithmetic.
    split: set[str] = field(default_factory=set)  # Into arguments of a builtin that trusts them.


ANY_TEXT = Word("its input", known=False)
ANY_NUMBER = Word("a number", known=False, number=True)


def base_name(program: str) -> str:
    return program.rpartition("/")[2]


def plain_name(program: str) -> str:
    """`/usr/bin/git` is `git`. Any other path stays a path, for it may be any file."""
    path = re.sub(r"/(?:\.?/)+", "/", program)
    system = _SYSTEM_PROGRAM.fullmatch(path)
    return system[1] if system else path


def quote(text: str) -> str:
    """Text from a line or a rule, made fit for a message: short, printable and no placeholder."""
    short = text if len(text) <= 120 else text[:117] + "..."
    printable = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in short)
    return '"' + printable.replace('"', '\\"').replace("{rule}", "\\x7brule}") + '"'


def spell(words: Words) -> str:
    return " ".join(word.text for word in words)


def unknown(word: Word, role: str) -> Refusal:
    advice = "write it out, or put it in double quotes" if word.many else "write it out"
    return Refusal(f"{quote(word.text)} is known only at run time and could be {role}; {advice}")


def check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise Refusal(f"it nests more than {MAX_DEPTH} levels deep; split it into simpler commands")
