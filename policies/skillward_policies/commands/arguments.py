"""What a program's arguments mean, as facts that rules can be matched against.

A fact is a string: a flag (`-f`, `--force`), an operand or option value (`=main`), or a subcommand (`>push`).
Doubt is resolved against the command. Deny rules see every fact that could hold, and allow rules only
those that must.
"""

import posixpath
import re
from collections import deque
from dataclasses import dataclass, field

from skillward_policies.commands.grammars import Grammar
from skillward_policies.commands.words import Refusal, Word, Words

_MAX_READINGS = 16
_NO_OPTIONS = Grammar()


@dataclass(frozen=True, slots=True)
class Guess:
    """Any fact that starts and ends like this could hold, because of `cause`."""

    prefix: str
    suffix: str
    cause: Word


@dataclass(slots=True)
class Reading:
    """One way to read the arguments. There are several when the subcommand's place is in doubt."""

    written: list[str] = field(default_factory=list)  # One spelling of each fact: what a deny rule asks for.
    facts: set[str] = field(default_factory=set)  # Every spelling.
    guesses: list[Guess] = field(default_factory=list)
    certain: set[str] = field(default_factory=set)  # With positions and values: what an allow rule asks for.
    complete: bool = True  # Nothing so far was in doubt.
    subcommand: str = ""
    operands: list[Word] = field(default_factory=list)
    leading: list[tuple[str, Word | None]] = field(default_factory=list)  # Options before the subcommand.

    def fork(self) -> "Reading":
        return Reading(
            [*self.written], {*self.facts}, [*self.guesses], {*self.certain}, self.complete, "", [], self.leading
        )


def readings(grammar: Grammar | None, words: Words) -> list[Reading]:
    if grammar is None:
        return [_as_written(words)]
    return _Parser(grammar, Reading(), seeks_subcommand=grammar.subcommands is not None).read(words)


def _as_written(words: Words) -> Reading:
    """Without a grammar, any word may be a value, `--` included, and any letter a flag."""
    reading = Reading(complete=False)
    for word in words:
        if not word.could_be_option():
            _add_operand(reading, word)
            continue
        flag, equals, _ = word.start.partition("=")
        if equals:
            _add_operand(reading, word.after(len(flag) + 1))
        elif not word.known:
            _add_anything(reading, word)
        if flag.startswith("--"):
            reading.written.append(flag)
            if flag != "--":
                reading.guesses.append(Guess(flag, "", word))
        else:
            letters = [f"-{letter}" for letter in re.split(r"\W", flag[1:])[0]]
            # In a rule, `-xf` is taken for a cluster and `-delete` for one flag.
            reading.written += letters if 0 < len(letters) == len(flag) - 1 <= 3 else [flag]
            reading.facts.update(letters)
            if len(word.start) > 2:
                reading.facts.add("=" + _tidy(word.start[2:]))
        reading.facts.add(flag)
    return reading


class _Parser:
    def __init__(self, grammar: Grammar, reading: Reading, *, seeks_subcommand: bool = False) -> None:
        self.grammar = grammar
        self.reading = reading
        self.seeks_subcommand = seeks_subcommand
        self.in_doubt = False  # The next word may be the value of the one before.
        self.rest: deque[Word] = deque()

    def read(self, words: Words, *, options_ended: bool = False) -> list[Reading]:
        found: list[Reading] = []
        self.rest.extend(words)
        while self.rest:
            word = self.rest.popleft()
            doubted, self.in_doubt = self.in_doubt, False
            if self.grammar.loose and word.could_be("true", "false", "null"):
                doubted = True
            if doubted or not word.known:
                self.reading.complete = False
            is_option = word.could_be_option() and not options_ended
            if is_option and word.is_one_of("--"):
                options_ended = not doubted
                self.in_doubt = doubted
            elif is_option:
                self._option(word, doubted)
            if is_option and word.start:
                continue
            self.in_doubt |= doubted and word.many
            if self.seeks_subcommand:
                found += self._subcommand(word, options_ended and self.grammar.loose)
                if len(found) > _MAX_READINGS:
                    raise Refusal("its subcommand is unclear; put the subcommand before the options")
                if not (doubted or is_option or word.many):
                    return found
            self._operand(word)
        self._add_implied()
        return [*found, self.reading]

    def _subcommand(self, word: Word, options_ended: bool) -> list[Reading]:
        reading = self.reading.fork()
        loose = self.grammar.loose
        if not word.known:
            # An alias could stand for any subcommand, so the word's known start tells nothing.
            reading.guesses.append(Guess(">", "", word))
            _add_anything(reading, word)
            return [reading]
        name = re.sub("[A-Z]", lambda upper: "-" + upper[0].lower(), word.text) if loose else word.text
        reading.subcommand = self.grammar.aliases.get(name, name)
        reading.written.append(">" + reading.subcommand)
        reading.facts.add(">" + reading.subcommand)
        if loose and name not in self.grammar.aliases:
            reading.guesses.append(Guess(">" + name, "", word))
            aliases = self.grammar.aliases.items()
            reading.facts.update(">" + full for alias, full in aliases if alias.startswith(name))
        if reading.complete:
            reading.certain.add(">" + reading.subcommand)
        inner = self.grammar if loose else (self.grammar.subcommands or {}).get(reading.subcommand, _NO_OPTIONS)
        return _Parser(inner, reading).read(self.rest, options_ended=options_ended)

    def _operand(self, word: Word) -> None:
        if self.reading.complete:
            self.reading.certain.add(f"{len(self.reading.operands)}={word.text}")
        self.reading.operands.append(word)
        _add_operand(self.reading, word)

    def _option(self, word: Word, doubted: bool) -> None:
        flag, equals, _ = word.start.partition("=")
        if self.grammar.loose and equals:  # npm reads `--silent=publish` as `--silent publish`.
            self.rest.appendleft(word.after(len(flag) + 1))
            word, equals = Word(flag), ""
        if self.grammar.loose and len(flag) > 2 and not flag.startswith("--"):
            self._flag("-" + flag.lstrip("-"), word, None, doubted=True)
        if not flag.startswith("--"):
            self._cluster(word, doubted)
        elif equals:
            self._flag(flag, word, word.after(len(flag) + 1), doubted)
        elif word.known:
            self._flag(flag, word, None, doubted)
        else:
            self._unknown_option(word)
        self.in_doubt |= word.many

    def _cluster(self, word: Word, doubted: bool) -> None:
        for end, letter in enumerate(word.start[1:], start=2):
            option = self.grammar.options.get(f"-{letter}")
            if option and option.may_have_value and (end < len(word.start) or not word.known):
                self._flag(f"-{letter}", word, word.after(end), doubted)
                # If the attached value turns out empty, the next word is taken in its place.
                self.in_doubt |= end == len(word.start)
                if not self.grammar.loose:
                    return
            else:
                self._flag(f"-{letter}", word, None, doubted or self.in_doubt)
        if not word.known:
            self._unknown_option(word)

    def _unknown_option(self, word: Word) -> None:
        _add_anything(self.reading, word)
        if self.seeks_subcommand:
            self.reading.leading.append(("", word))
        self.in_doubt = True

    def _flag(self, flag: str, word: Word, value: Word | None, doubted: bool) -> None:
        reading = self.reading
        options = self.grammar.named(flag)
        option = options[0] if len(options) == 1 else None
        reading.written.append(option.spellings[0] if option else flag)
        reading.facts.update([flag], *(each.spellings for each in options))
        exact = flag in self.grammar.options
        if not exact and flag.startswith("--"):
            reading.guesses.append(Guess(flag, "", word))
        # An abbreviation may also be the whole name of an option that the table lacks.
        if value is None and not (option and exact and not option.needs_value):
            if option and exact and not doubted and self.rest and self._is_value(self.rest[0]):
                value = self.rest.popleft()
            else:
                self.in_doubt = True
        if value is not None:
            _add_operand(reading, value)
        if self.seeks_subcommand:
            shown = value if value is not None or not self.in_doubt or not self.rest else self.rest[0]
            reading.leading.append((option.spellings[0] if option else flag, shown))
        if reading.complete and option and exact and (value is None or value.known):
            reading.certain.add(f"{reading.subcommand} {option.spellings[0]}={value.text if value else ''}")
        elif not option or not exact:
            reading.complete = False

    def _is_value(self, word: Word) -> bool:
        return not word.many and not (self.grammar.loose and word.could_be_option())

    def _add_implied(self) -> None:
        facts = self.reading.facts
        for pattern, meaning in self.grammar.implies.items():
            matches = [re.fullmatch(pattern, fact.removeprefix("="), re.DOTALL) for fact in facts]
            meanings = [match.expand(meaning) for match in matches if match]
            if " " in pattern and all(_fact(part) in facts for part in pattern.split()):
                meanings.append(meaning)
            for part in " ".join(meanings).split():
                facts.update([_fact(part)], *(option.spellings for option in self.grammar.named(part)))
        # A word that starts like `+branch` or `:branch`, or in an unknown way, may imply any of them.
        hidden = (word for word in self.reading.operands if not word.known and word.prefix[:1] in "+:")
        if word := next(hidden, None):
            for meaning in self.grammar.implies.values():
                names = [name for option in self.grammar.named(meaning) for name in option.spellings]
                self.reading.guesses += [Guess(name, name, word) for name in names or [_fact(meaning)]]


def _fact(argument: str) -> str:
    return argument if argument.startswith("-") else "=" + argument


def _tidy(path: str) -> str:
    """`build/`, `./build` and `build` are one operand."""
    return posixpath.normpath(re.sub("^/+", "/", path)) if path else path


def _add_operand(reading: Reading, word: Word) -> None:
    if word.known or word.home:
        reading.written.append("=" + _tidy(word.text))
        reading.facts.add("=" + _tidy(word.text))
    if word.known:
        return
    # The unknown part may hold `/../`, which would cancel all of a path's start but its root.
    prefix = "/" if word.prefix.startswith("/") else ""
    ending = word.suffix.rpartition("/")[2]
    reading.guesses.append(Guess("=" + prefix, "" if ending in (".", "..") else ending, word))


def _add_anything(reading: Reading, word: Word) -> None:
    reading.guesses += [Guess("-", "", word), Guess("=", "", word)]
