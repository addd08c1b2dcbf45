"""Finds every simple command in a line.

tree-sitter gives the structure: lists, pipes, loops and where each substitution ends. It cannot be trusted
with words. It files `push` in `git >f push` under the redirection, splits a word at a line continuation, and
misses backquotes in here documents. So a cursor follows the tree and reads each word again by bash's rules:

1. Every character is passed by the cursor, as a blank, a comment, a token that the tree names, or a word.
2. Wherever the cursor and the tree fall out of step, the line is refused.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from skillward_policies.commands.heredocs import HereDocument, read_bodies
from skillward_policies.commands.scanner import Scanner
from skillward_policies.commands.tree import parse
from skillward_policies.commands.variables import note_condition
from skillward_policies.commands.words import ANY_TEXT, NAME, Command, Effects, Line, Refusal, Word, check_depth

if TYPE_CHECKING:
    from tree_sitter import Node

_SEQUENCES = {"program", "list", "pipeline", "redirected_statement", "negated_command", "do_group"}
_SEQUENCES |= {"elif_clause", "else_clause", "case_item"}
_BLOCKS = {"subshell", "compound_statement", "if_statement", "while_statement", "case_statement"}
_BLOCKS |= {"for_statement", "c_style_for_statement"}
_SIMPLE = {"command", "declaration_command", "unset_command", "variable_assignment", "variable_assignments"}
_SIMPLE |= {"test_command", "file_redirect", "heredoc_redirect", "herestring_redirect"}

_END = r"(?=[ \t\n;&|()]|[<>](?![(\\])|\\\n[ \t]|\Z)"
_RESERVED = re.compile(
    rf"(?:if|then|elif|else|fi|while|until|for|select|in|do|done|case|esac|function|coproc|[{{}}!]|\[\[){_END}"
)
_OPERATOR = re.compile(r";;&|;;|;&|;|&&|&(?!>)|\|\||\|&|\||\((?!\()|\)")
# A continuation needs a blank beside it. Without one it could join two operators into a third.
_BLANKS = re.compile(r"(?:[ \t]|(?<=[ \t\n])\\\n|\\\n(?=[ \t]))*+")
_COMMENT = re.compile(r"#[^\n]*")
_REDIRECTION = re.compile(r"(?:[0-9](?=[<>]))?(<<<|<<-|<<|<&|>&|>>|>\||<>|&>>|&>|[<>](?!\())")
_ODD_DESCRIPTOR = re.compile(r"[0-9]{2,}|\{.+\}", re.DOTALL)
_DESCRIPTOR = re.compile(rf"(?:[0-9]+|-|/dev/null){_END}")
_DELIMITER = re.compile(rf"""(?:(\w[\w.-]*)|\\(\w[\w.-]*)|'([\w. -]+)'|"([\w. -]+)"){_END}""")
_ASSIGNMENT = re.compile(rf"({NAME})(\+?)=")
_ARRAY_END = re.compile(rf"\){_END}")
_SUBSCRIPTED = re.compile(rf"{NAME}\[")
_TIME = re.compile(rf"time(?:[ \t]+-p)?{_END}")
_EXPORT = re.compile(r"(?:export|readonly)[ \t]")
_LOOP_NAME = re.compile(rf"{NAME}{_END}")
_IN = re.compile(rf"in{_END}")
_CONDITION_OPERATOR = re.compile(r"&&|\|\|?|[()]|[<>](?!\()")


def commands_in(line: Line, effects: Effects, depth: int) -> list[Command]:
    """Every command that the line could run, whichever branches it takes."""
    check_depth(depth)
    root = parse(line.text)
    reader = _Reader(line, effects, depth, root)
    reader.follow(root.children)
    reader.skip_lines()
    if reader.at < len(line.text) or reader.documents:
        raise reader.unsupported()
    return reader.commands


class _Reader(Scanner):
    def __init__(self, line: Line, effects: Effects, depth: int, root: Node) -> None:
        super().__init__(line, effects, depth)
        self.root = root
        self.commands: list[Command] = []
        self.documents: list[HereDocument] = []
        self.document_ends: set[int] = set()
        self.in_substitution = False
        self.token_before = ""

    def follow(self, nodes: list[Node]) -> None:
        # A stack, because `a && b && c ...` is a tree as deep as the list is long.
        pending = nodes[::-1]
        while pending:
            node = pending.pop()
            if node.end_byte > self.at:
                self.skip_lines()
            if node.type == "heredoc_end" and node.end_byte not in self.document_ends:
                raise self.unsupported("end the here document with a word that none of its lines starts with")
            if node.type == "heredoc_redirect" and node.start_byte < self.at:
                pending += node.children[::-1]  # The tree keeps the rest of the line in here.
            elif node.end_byte <= self.at:
                continue
            elif node.type in _SEQUENCES or (node.start_byte < self.at and node.type in _SIMPLE):
                if node.type == "case_item":
                    self._patterns()
                pending += node.children[::-1]
            elif node.start_byte != self.at:
                raise self.unsupported()
            elif node.type in _BLOCKS:
                self._block(node)
            elif node.type in _SIMPLE:
                self._simple_command()
                pending += node.children[::-1]  # Whatever the cursor did not cover is refused there.
            elif node.type == "function_definition":
                raise Refusal("a function changes what a name means; write its commands out")
            else:
                self._token(node)

    def skip_lines(self) -> None:
        while True:
            self.take(_BLANKS)
            self.take(_COMMENT)
            if not self.sees("\n"):
                return
            self.at += 1
            self.document_ends.update(read_bodies(self, self.documents, self.in_substitution))
            self.documents.clear()

    def _token(self, node: Node) -> None:
        token = None if node.is_named else self.take(_OPERATOR) or self.take(_RESERVED)
        if not token or token[0] != node.type or self.text.startswith("!(", node.start_byte):
            self.at = node.start_byte
            raise self.unsupported()
        self.token_before = node.type

    def _block(self, node: Node) -> None:
        self.depth += 1
        check_depth(self.depth)
        if self.sees("(("):
            self.bash_only()
            self.arithmetic()
        elif node.type in ("for_statement", "c_style_for_statement"):
            self._loop_header()
        elif node.type == "case_statement":
            self.need(_RESERVED)
            self.take(_BLANKS)
            self.word()
        self.follow(node.children)
        self.depth -= 1

    def _loop_header(self) -> None:
        if not self.sees("for"):
            raise self.unsupported("use a for loop")
        self.need(_RESERVED)
        self.take(_BLANKS)
        if self.sees("(("):
            self.bash_only()
            self.arithmetic()
            return
        name = self.need(_LOOP_NAME)[0]
        self.take(_BLANKS)
        values = self._words() if self.take(_IN) else [ANY_TEXT]
        self.effects.assigned += [(name, value) for value in values]

    def _patterns(self) -> None:
        """Read `a|b)` in a case statement."""
        if self.token_before not in ("in", ";;", ";&", ";;&"):
            raise self.unsupported()
        self.token_before = ""
        self.at += self.sees("(")
        while True:
            patterns = self._words()
            if len(patterns) != 1 or patterns[0].is_one_of("esac") or not self.sees("|", ")"):
                raise self.unsupported()
            self.at += 1
            if self.text[self.at - 1] == ")":
                return

    def _more_words(self) -> bool:
        self.take(_BLANKS)
        if self.sees("\\\n"):
            raise self.unsupported("put a space before the backslash that continues the line")
        return self.at_word() and not self.sees("#")

    def _words(self) -> list[Word]:
        words = []
        while self._more_words():
            words.append(self.word())
        return words

    def _simple_command(self) -> None:
        if self.sees("[[ "):
            self._condition()
            return
        if self.take(_TIME):
            self.commands.append(Command([Word("time")], in_shell=True))
            self.take(_BLANKS)
        words: list[Word] = []
        exports = bool(_EXPORT.match(self.text, self.at)) and not self.posix
        while self._more_words() or _REDIRECTION.match(self.text, self.at):
            start = self.at
            if redirection := self.take(_REDIRECTION):
                self._redirection(redirection[1])
            elif words:
                words.append(self.word(splits=not (exports and _ASSIGNMENT.match(self.text, self.at))))
            elif assignment := self.take(_ASSIGNMENT):
                self._assignment(assignment[1], appends=bool(assignment[2]))
            elif _RESERVED.match(self.text, self.at) or _SUBSCRIPTED.match(self.text, self.at):
                raise self.unsupported()
            else:
                words.append(self.word())
            # To bash these are no arguments, and `{name}>file` assigns to a variable.
            if self.sees("<", ">") and _ODD_DESCRIPTOR.fullmatch(self.text, start, self.at):
                raise self.unsupported("use a descriptor from 0 to 9")
        if self.sees("("):
            raise self.unsupported("quote the parenthesis")
        if words:
            self.commands.append(Command(words, in_shell=True))

    def _assignment(self, name: str, *, appends: bool) -> None:
        if appends or self.sees("("):
            self.bash_only()
        if not self.sees("("):
            value = self.word(splits=False)
            self.effects.assigned.append((name, ANY_TEXT if appends and not value.number else value))
            return
        self.at += 1
        while self._more_words() or self.sees("\n"):
            if self.sees("[") or self.documents:  # `[subscript]=value` is arithmetic.
                raise self.unsupported()
            if self.sees("\n"):
                self.skip_lines()
            else:
                self.word()
        self.need(_ARRAY_END)
        self.effects.assigned.append((name, ANY_TEXT))

    def _redirection(self, operator: str) -> None:
        if operator in ("&>", "&>>", "<<<"):
            self.bash_only()
        if not self._more_words():
            raise self.unsupported()
        if operator in ("<<", "<<-"):
            match = self.need(_DELIMITER, "end the here document with a plain word such as EOF")
            delimiter = next(filter(None, match.groups()))
            self.documents.append(HereDocument(delimiter, bool(match[1]), operator == "<<-", self.at))
        elif operator in ("<&", ">&"):
            # Bash expands any other word here twice.
            self.need(_DESCRIPTOR, "name a descriptor, or use &> for a file")
        elif self.word().start.startswith(("/dev/tcp/", "/dev/udp/")) and operator != "<<<":
            raise Refusal("/dev/tcp and /dev/udp open network connections; use an allowed program for that")

    def _condition(self) -> None:
        self.bash_only()
        self.at += len("[[")
        words: list[Word] = []
        level = 0
        while True:
            self.take(_BLANKS)
            start = self.at
            if operator := self.take(_CONDITION_OPERATOR):
                level += {"(": 1, ")": -1}.get(operator[0], 0)
                words.append(Word(operator[0]))
            elif self._more_words():
                words.append(self.word(splits=False))
                if self.text[start : self.at] == "]]":
                    break
            else:
                raise self.unsupported("keep the condition on one line")
        if level or self.text[start - 1] not in " \t":  # As part of a pattern, `]]` ends nothing.
            raise self.unsupported()
        note_condition(words, self.effects)

    def substitution(self) -> None:
        start = self.at
        opening = self.root.descendant_for_byte_range(start + 1, start + 2)
        node = opening.parent if opening and opening.type in ("$(", "<(", ">(") else None
        if not node or self.text.startswith("(", start + 2):
            raise self.unsupported("assign the substitution to a variable first")
        outer = self.documents, self.in_substitution
        self.documents, self.in_substitution = [], True
        self.depth += 1
        check_depth(self.depth)
        self.at += 2
        self.follow(node.children)
        # Shells differ on whether a newline in here starts the body of an outer here document.
        crosses = outer[0] and "\n" in self.text[start : self.at]
        if self.at != node.end_byte or self.documents or crosses:
            raise self.unsupported()
        self.depth -= 1
        self.documents, self.in_substitution = outer

    def backquoted(self, text: str) -> None:
        self.commands += commands_in(Line(text, self.posix), self.effects, self.depth + 1)
