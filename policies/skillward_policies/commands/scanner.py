"""Reads words as bash does: quotes, escapes, expansions and patterns.

Each construct is recognised by a narrow pattern. Text that fits none is refused, never skipped.
"""

import re
from dataclasses import dataclass
from enum import Enum, auto

from skillward_policies.commands.variables import note_arithmetic
from skillward_policies.commands.words import ANY_TEXT, NAME, Effects, Line, Refusal, Word, check_depth, quote

WORD_ENDS = " \t\n;&|()<>"

_BARE = re.compile(r"""[^ \t\n;&|()<>\\'"$`]+""")
_SINGLE_QUOTED = re.compile(r"'([^']*)'")
_QUOTED_TEXT = re.compile(r'[^\\"$`]+')
_ANSI_QUOTED = re.compile(r"\$'((?:[^'\\]|\\.)*+)'", re.DOTALL)
_ANSI_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "e": "\x1b", "\\": "\\", "'": "'", '"': '"'}
_BACKQUOTED = re.compile(r"`([^`\\]*)`")
_PARAMETER = re.compile(rf"\$({NAME}|[0-9@*#?$!-])")
# No `${!name}` and no `${name@P}`: both evaluate the variable's text.
_BRACED = re.compile(rf"\$\{{(?:#(?=\w))?({NAME}|[0-9]+|[@*#?])(?:\[([@*]|[\w$+ -]+)\])?")
_OPERATOR = re.compile(r":?[-+?=]|##?|%%?|//?|\^\^?|,,?|(?=\})")
_SLICE = re.compile(r":([\w$+: -]+)(?=\})")
# Bash unquotes strings inside `${...}` before it expands them, so only plain ones are safe.
_OPERAND_TEXT = re.compile(
    r"""[^\\'"$`{}<>]+|[<>](?![(\\])|\\[^\n]|"(?:[^\\'"$`{}<>]|\$\w|\$\{\w+\})*+"|'[^\\'"$`{}<>]*'"""
)
_BRACE_RANGE = re.compile(r"\{[0-9]+\.\.[0-9]+\}")
_MIXED_RANGE = re.compile(r"\{(?:[A-Z]\.\.[a-z]|[a-z]\.\.[A-Z])")
_ASSIGNED_TILDE = re.compile(rf"{NAME}\+?=(?:[^~]*:)?(?=~)")
_HIDDEN = "\0"  # Stands for a quoted character where only unquoted ones matter. No line holds it.


class _Kind(Enum):
    BARE = auto()
    QUOTED = auto()
    VALUE = auto()  # Unknown text that stays one argument.
    NUMBER = auto()
    FIELDS = auto()  # Unknown text that is split into arguments.


@dataclass(frozen=True, slots=True)
class _Part:
    kind: _Kind
    text: str = _HIDDEN


class Scanner:
    """A cursor over one line. A subclass says what to do with the commands inside substitutions."""

    def __init__(self, line: Line, effects: Effects, depth: int = 0) -> None:
        self.text = line.text
        self.posix = line.posix
        self.effects = effects
        self.depth = depth
        self.at = 0

    def substitution(self) -> None:
        """Read the `$(...)`, `<(...)` or `>(...)` at the cursor."""
        raise self.unsupported()

    def backquoted(self, text: str) -> None:
        raise self.unsupported()

    def sees(self, *texts: str) -> bool:
        return self.text.startswith(texts, self.at)

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self.text, self.at):
            self.at = match.end()
        return match

    def need(self, pattern: re.Pattern[str], advice: str = "write it more plainly") -> re.Match[str]:
        if match := self.take(pattern):
            return match
        raise self.unsupported(advice)

    def unsupported(self, advice: str = "write it more plainly") -> Refusal:
        place = quote(self.text[self.at : self.at + 30]) if self.at < len(self.text) else "its end"
        return Refusal(f"the syntax at {place} cannot be checked; {advice}")

    def bash_only(self) -> None:
        if self.posix:
            raise self.unsupported("sh reads it differently, so use bash -c")

    def at_word(self) -> bool:
        return self.text[self.at : self.at + 1] not in WORD_ENDS or self.sees("<(", ">(")

    def word(self, *, splits: bool = True) -> Word:
        """Read one word. The value of an assignment is neither split nor matched against files."""
        start = self.at
        parts: list[_Part] = []
        while self.at_word():
            if self.sees("\\\n"):
                if self.text[self.at + 2 : self.at + 3] not in " \t\n":
                    raise self.unsupported("put a space before the backslash that continues the line")
                break
            parts += self._unquoted()
        return _assemble(self.text[start : self.at], parts, splits)

    def _unquoted(self) -> list[_Part]:
        if bare := self.take(_BARE):
            return [_Part(_Kind.BARE, bare[0])]
        if self.sees("\\") and self.at + 1 < len(self.text):
            self.at += 2
            return [_Part(_Kind.QUOTED, self.text[self.at - 1])]
        if self.sees("'"):
            return [_Part(_Kind.QUOTED, self.need(_SINGLE_QUOTED, "close the quote")[1])]
        if self.sees('"'):
            return self._double_quoted()
        if self.sees("$'"):
            self.bash_only()
            return [_ansi(self.need(_ANSI_QUOTED, "close the quote")[1])]
        if self.sees("<(", ">("):
            self.bash_only()
            self.substitution()
            return [_Part(_Kind.QUOTED, "/dev/fd/"), _Part(_Kind.VALUE)]
        if self.sees('$"', "\\"):
            raise self.unsupported()
        return [self.expansion(quoted=False)]

    def _double_quoted(self) -> list[_Part]:
        self.at += 1
        parts = [_Part(_Kind.QUOTED, "")]
        while not self.sees('"'):
            if self.sees("$", "`"):
                part = self.expansion(quoted=True)
                parts.append(_Part(_Kind.QUOTED, "$") if part.kind is _Kind.BARE else part)
            elif self.sees("\\"):
                pair = self.text[self.at : self.at + 2]
                self.at += len(pair)
                escaped = pair[1:] if pair[1:] in '$`"\\\n' else pair
                parts.append(_Part(_Kind.QUOTED, escaped.strip("\n")))
            else:
                parts.append(_Part(_Kind.QUOTED, self.need(_QUOTED_TEXT, "close the quote")[0]))
        self.at += 1
        return parts

    def expansion(self, *, quoted: bool) -> _Part:
        """Read what the `$` or backquote at the cursor starts."""
        start = self.at
        if self.sees("$(("):
            self.at += 1
            self.arithmetic()
            return _Part(_Kind.NUMBER)
        if self.sees("$[", "$\\\n", "$(\\\n", "$$(", "$${"):
            raise self.unsupported()
        if self.sees("$("):
            self.substitution()
            return _Part(_Kind.VALUE if quoted else _Kind.FIELDS)
        if self.sees("`"):
            self.backquoted(self.need(_BACKQUOTED, "use $(...) in place of backquotes")[1])
        elif self.sees("${"):
            self._braced()
        elif not self.take(_PARAMETER):
            self.at += 1
            return _Part(_Kind.BARE, "$")
        elif self.text[start + 1] in "#?$!":
            return _Part(_Kind.NUMBER)
        # "$@" and "${list[@]}" give several arguments in spite of their quotes.
        return _Part(_Kind.VALUE if quoted and "@" not in self.text[start : self.at] else _Kind.FIELDS)

    def _braced(self) -> None:
        self.depth += 1
        check_depth(self.depth)
        name, subscript = self.need(_BRACED).groups()
        if subscript and subscript not in "@*":
            note_arithmetic(subscript, self.effects)
        if operator := self.take(_OPERATOR):
            if operator[0].endswith("="):
                self.effects.assigned.append((name, ANY_TEXT))
        else:
            note_arithmetic(self.need(_SLICE)[1], self.effects)
        while not self.sees("}"):
            if self.sees("${", "$(", "`") or _PARAMETER.match(self.text, self.at):
                self.expansion(quoted=True)
            else:
                self.need(_OPERAND_TEXT)
        self.at += 1
        self.depth -= 1

    def arithmetic(self) -> None:
        """Read the `((...))` at the cursor."""
        level = 0
        for end in range(self.at + 2, len(self.text)):
            level += {"(": 1, ")": -1}.get(self.text[end], 0)
            if level < 0:
                break
        if level >= 0 or not self.text.startswith("))", end):
            raise self.unsupported("put a space between parentheses that are not arithmetic")
        note_arithmetic(self.text[self.at + 2 : end], self.effects)
        self.at = end + 2


def _ansi(body: str) -> _Part:
    """Decode `$'...'`. Numeric escapes depend on the locale and may cut the word short, so stay unknown."""
    pieces = re.split(r"\\(.)", body, flags=re.DOTALL)
    if any(escape not in _ANSI_ESCAPES for escape in pieces[1::2]):
        return _Part(_Kind.VALUE)
    pieces[1::2] = [_ANSI_ESCAPES[escape] for escape in pieces[1::2]]
    return _Part(_Kind.QUOTED, "".join(pieces))


def _assemble(source: str, parts: list[_Part], splits: bool) -> Word:
    kinds = {part.kind for part in parts if part.text}
    text = "".join(part.text for part in parts)
    bare = "".join(part.text if part.kind is _Kind.BARE else _HIDDEN * len(part.text) for part in parts)
    # Braces expand first, and may assemble an expansion: `{$,}{x@P}`, or a backquote out of `{Z..a}`.
    if "{" in bare and ("$" in bare or _MIXED_RANGE.search(bare)):
        raise Refusal(f"the braces in {quote(source)} could expand into code; put them in quotes")
    # A line may set IFS to a digit, so even a number is split unless it is quoted.
    numbers_split = _Kind.NUMBER in kinds and not (source.count('"') == 2 and source[0] == source[-1] == '"')
    if splits and (_Kind.FIELDS in kinds or numbers_split):
        return Word(source, known=False, many=True, number=text == _HIDDEN and kinds == {_Kind.NUMBER})

    patterns = _pattern_marks(bare) if splits else []
    many = bool(patterns)
    marks = patterns + [at for at in (text.find(_HIDDEN), text.rfind(_HIDDEN)) if at >= 0]
    if source == "~" or source.startswith("~/"):
        if marks:
            return Word(source, False, "/", text[max(marks) + 1 :], many)
        return Word(text, False, "/", text[1:], home=True)
    if bare.startswith("~"):
        marks += [0, len(text)]
    elif tilde := _ASSIGNED_TILDE.match(bare):
        marks += [tilde.end(), len(text)]
    if not marks:
        return Word(text, number=text.isascii() and text.isdigit())
    number = (text == _HIDDEN and kinds == {_Kind.NUMBER}) or bool(_BRACE_RANGE.fullmatch(source))
    return Word(source, False, text[: min(marks)], text[max(marks) + 1 :], many, number)


def _pattern_marks(bare: str) -> list[int]:
    """Where globs and brace expansions begin and end. `{}` and `HEAD@{1}` are plain text."""
    marks = [at for char in "*?" for at in (bare.find(char), bare.rfind(char)) if at >= 0]
    first, last = bare.find("["), bare.rfind("]")
    if 0 <= first < last:
        marks += [first, last]
    first, last = bare.find("{"), bare.rfind("}")
    if 0 <= first < last and any(mark in bare[first:last] for mark in (",", "..", _HIDDEN)):
        marks += [first, last]
        if "~" in bare:  # `{~,x}/y` holds a tilde prefix of any length.
            marks.append(len(bare))
    return marks
