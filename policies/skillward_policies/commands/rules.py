"""Allow and deny rules, and the judgement of a line or an argument list against them."""

import re
from collections.abc import Iterator, Sequence

from skillward_policies.commands.arguments import Reading, readings
from skillward_policies.commands.git import check_git
from skillward_policies.commands.grammars import GRAMMARS, family
from skillward_policies.commands.index import RuleIndex
from skillward_policies.commands.interpreters import module_command, runs_any_code
from skillward_policies.commands.scanner import Scanner
from skillward_policies.commands.shell import BUILTINS, run_by_builtin
from skillward_policies.commands.syntax import commands_in
from skillward_policies.commands.variables import check_effects
from skillward_policies.commands.words import (
    MAX_LENGTH,
    NAME,
    Command,
    Effects,
    Line,
    Refusal,
    Word,
    Words,
    base_name,
    check_depth,
    plain_name,
    quote,
    spell,
)
from skillward_policies.commands.wrappers import SHELLS, TRANSPARENT_SHELLS, shell_call, started_by
from skillward_policies.decision import Decision

_MAX_RULE_WORDS = 64
_MAX_WORK = 4 * MAX_LENGTH  # Characters read, counted again inside each wrapper.
_BLANKS = re.compile(r"[ \t]*")
# Bash uses \x01 and \x7f to mark quoting, and a lone surrogate would reach it as an arbitrary byte.
_UNREADABLE = re.compile("[\0\x01\x7f\ud800-\udfff]")
_UNPASSABLE = re.compile("[\0\ud800-\udfff]")
_KEYWORDS = {"if", "then", "elif", "else", "fi", "while", "until", "for", "select", "in", "do", "done"}
_KEYWORDS |= {"case", "esac", "function", "coproc", "{", "}", "!", "[["}


def check_rule(text: str) -> None:
    """Raise ValueError if the rule is empty, cannot be parsed or can never match."""
    _rule_readings(_rule_words(text))


def _rule_words(text: str) -> Words:
    text = text.strip()
    if not text:
        raise ValueError('a rule cannot be empty; name a program, such as "git" or "git status"')
    if len(text) > MAX_LENGTH or _UNREADABLE.search(text):
        raise ValueError(f"the rule {quote(text)} is too long or holds a control character")
    scanner = Scanner(Line(text), Effects())
    words = []
    try:
        while scanner.at_word() and not scanner.sees("#", "\\\n"):
            words.append(scanner.word())
            scanner.take(_BLANKS)
    except Refusal:
        raise ValueError(f"the rule {quote(text)} has an open quote or a substitution") from None
    if scanner.at < len(text):
        problem = f"it holds {quote(text[scanner.at])}, and a rule names one command"
    elif pattern := next((word for word in words if not word.known and not word.home), None):
        problem = f"{quote(pattern.text)} is a wildcard or variable; a rule already covers further arguments"
    elif re.match(rf"{NAME}=|-", text) or text.split()[0] in _KEYWORDS or not base_name(words[0].text):
        problem = "it does not start with a program"
    elif len(words) > _MAX_RULE_WORDS or len(spell(words[1:])) > 2000:
        raise ValueError(f"the rule {quote(text)} is too long; a rule already covers further arguments")
    else:
        return words
    raise ValueError(f"the rule {quote(text)} can never match: {problem}")


def _rule_readings(words: Words) -> tuple[str, list[Reading]]:
    try:
        return _read(words)
    except Refusal as refusal:
        raise ValueError(f"the rule {quote(spell(words))} cannot be used: {refusal.reason}") from None


def _read(words: Words) -> tuple[str, list[Reading]]:
    """The name that deny rules know the program by, and what its arguments may mean."""
    name, arguments = family(base_name(words[0].text)), words[1:]
    if name.startswith("git-"):  # git-push is git push.
        name, arguments = "git", [Word(name.removeprefix("git-")), *arguments]
    grammar = GRAMMARS.get(name)
    # A wrapper's or builtin's entry covers only the options that come first.
    if name in BUILTINS or (grammar and grammar.wraps_after is not None):
        grammar = None
    return name, readings(grammar, arguments)


def _positions(words: Words) -> Iterator[str]:
    """The arguments as written, up to the first that is not known."""
    for place, word in enumerate(words[1 : _MAX_RULE_WORDS + 1]):
        if not word.known and not word.home:
            return
        yield f"{place}{'~' if word.home else ':'}{word.text}"


def _program(word: Word) -> str:
    # In quotes, `~` is a folder like any other.
    return plain_name("./" + word.text if word.known and word.text.startswith("~") else word.text)


class CommandRules:
    """A skill's `commands.allow` and `commands.deny`. Raises ValueError as `check_rule` does."""

    def __init__(self, allow: Sequence[str] = (), deny: Sequence[str] = ()) -> None:
        self._allow: dict[str, RuleIndex] = {}
        self._deny: dict[str, RuleIndex] = {}
        programs = []
        for text in allow:
            words = _rule_words(text)
            programs.append(words[0].text)
            index = self._allow.setdefault(_program(words[0]), RuleIndex())
            index.add(_positions(words), text)
            first = _rule_readings(words)[1][0]
            if first.complete and not any(word.is_one_of("--") for word in words):
                index.add(first.certain, text)
        for text in deny:
            words = _rule_words(text)
            name, found = _rule_readings(words)
            for reading in found:
                self._deny.setdefault(name, RuleIndex()).add(reading.written, spell(words))
        self.programs: tuple[str, ...] = tuple(dict.fromkeys(programs))

    def runs_any_code(self) -> tuple[str, ...]:
        """The allowed programs that can run any code, so that no rule on arguments binds them."""
        return tuple(program for program in self.programs if runs_any_code(program))

    def judge_line(self, line: str) -> Decision:
        """Judge every command in a line for `bash --noprofile --norc -c`."""
        return self._decide(line, Line(line))

    def judge_argv(self, argv: Sequence[str]) -> Decision:
        """Judge a program that is started without a shell."""
        return self._decide(" ".join(argv), Command([Word(argument) for argument in argv]))

    def _decide(self, text: str, start: Command | Line) -> Decision:
        try:
            if len(text) > MAX_LENGTH:
                raise Refusal(f"it is longer than {MAX_LENGTH:,} characters; put long text in a file")
            if not text.strip():
                raise Refusal("the command is empty")
            if _UNPASSABLE.search(text):
                raise Refusal("it holds a NUL or is not valid Unicode")
            _Judgement(self._allow, self._deny).judge(start)
        except Refusal as refusal:
            want = ("commands.allow", refusal.wanted) if refusal.wanted else None
            return Decision(False, refusal.rule, f"run {quote(refusal.subject or text)}", refusal.reason, want)
        return Decision(True, "commands.allow")


class _Judgement:
    """One walk through a line and all that it starts."""

    def __init__(self, allow: dict[str, RuleIndex], deny: dict[str, RuleIndex]) -> None:
        self.allow = allow
        self.deny = deny
        self.effects = Effects()
        self.work = 0
        # Held back, because advice to add an allow rule is wrong if a deny rule matches further on.
        self.not_allowed: Refusal | None = None

    def judge(self, start: Command | Line) -> None:
        self._visit(start, 0, posix=False)
        check_effects(self.effects)
        if self.not_allowed:
            raise self.not_allowed

    def _visit(self, item: Command | Line, depth: int, *, posix: bool) -> None:
        check_depth(depth)
        self.work += len(item.text if isinstance(item, Line) else spell(item.words))
        if self.work > _MAX_WORK:
            raise Refusal("it wraps too much text in too many commands; split it into simpler ones")
        if isinstance(item, Line):
            if _UNREADABLE.search(item.text):
                raise Refusal("it holds a control character; write it as an escape for printf")
            for command in commands_in(item, self.effects, depth):
                self._visit(command, depth, posix=item.posix)
        elif item.words:
            for inner in self._command(item, posix):
                self._visit(inner, depth + 1, posix=posix)

    def _command(self, command: Command, posix: bool) -> Iterator[Command | Line]:
        """Judge one command, and give those that it starts."""
        words = command.words
        if not words[0].known and not words[0].home:
            raise Refusal(f"the program {quote(words[0].text)} is known only at run time; write its name out")
        name, found = self._check_deny(words)
        if command.in_shell and words[0].text in BUILTINS:
            yield from run_by_builtin(words[0].text, words[1:], self.effects, posix=posix)
        elif name in SHELLS:
            call = shell_call(name, words[1:])
            if call.reads_files or _program(words[0]) not in TRANSPARENT_SHELLS:
                self._check_allow(words, found)
            yield from [call.line] if call.line else []
        elif not (command.in_shell and spell(words) == "time"):  # Alone, it stands for the keyword.
            self._check_allow(words, found)
            if name == "git":
                self._check_git(words, found)
            if name == "python" and (module := module_command(words[1:])):
                self._check_deny(module)
            yield from started_by(name, words[1:], self.effects)

    def _check_deny(self, words: Words) -> tuple[str, list[Reading]]:
        name, found = _read(words)
        for reading in found if name in self.deny else []:
            index = self.deny[name]
            guesses = {(guess.prefix, guess.suffix): guess for guess in reading.guesses}.values()
            match = index.find(reading.facts) or index.find(reading.facts, guesses)
            if match and match.cause:
                raise Refusal(
                    f"{quote(match.cause.text)} is known only at run time and could make it "
                    f"{quote(match.rule)}, which is denied by {{rule}}; write it out, or start file "
                    'names with ./ (as in "./$name" or ./*.txt)',
                    subject=spell(words),
                    rule="commands.deny",
                )
            if match:
                raise Refusal("denied by {rule}", subject=match.rule, rule="commands.deny")
        return name, found

    def _check_allow(self, words: Words, found: list[Reading]) -> None:
        index = self.allow.get(_program(words[0]))
        if self.not_allowed or (index and index.find({*_positions(words), *found[0].certain})):
            return
        wanted = words[0].text
        if index and found[0].complete and found[0].subcommand:
            wanted += " " + found[0].subcommand
        elif index and all(word.known for word in words):
            wanted = spell(words)
        least = f"{words[0].text} {found[0].subcommand}" if found[0].complete and found[0].subcommand else wanted
        reason = f"add {quote(wanted)} to {{rule}} to allow it"
        if index:
            reason = f"it fits no rule for {quote(words[0].text)}; {reason}"
        self.not_allowed = Refusal(reason, subject=spell(words) if index else wanted, wanted=least)

    def _check_git(self, words: Words, found: list[Reading]) -> None:
        index = self.allow.get(_program(words[0]))
        has_own_rules = "git" in self.deny or bool(index and not index.find(set()))
        if has_own_rules or self.deny:
            for reading in found:
                check_git(reading, has_own_rules=has_own_rules)
