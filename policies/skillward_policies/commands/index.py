"""Finds a rule whose facts all hold, in time that follows the command and not the number of rules."""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Set
from dataclasses import dataclass
from functools import cached_property

from skillward_policies.commands.arguments import Guess
from skillward_policies.commands.words import Word


@dataclass(frozen=True, slots=True)
class Match:
    rule: str
    cause: Word | None = None  # The run-time word without which the rule would not match.


class RuleIndex:
    """A trie over each rule's sorted facts. Add every rule before the first search."""

    def __init__(self) -> None:
        self._rule: str | None = None
        self._next: dict[str, RuleIndex] = {}

    def add(self, facts: Iterable[str], rule: str) -> None:
        node = self
        # The subcommand goes first, since it rules out the most.
        for fact in sorted(set(facts), key=lambda fact: (not fact.startswith(">"), fact)):
            node = node._next.setdefault(fact, RuleIndex())
        node._rule = node._rule or rule

    def find(self, facts: Set[str], guesses: Collection[Guess] = ()) -> Match | None:
        if self._rule is not None:
            return Match(self._rule)
        few, many = sorted((self._next.keys(), facts), key=len)
        steps: dict[str, Word | None] = {fact: None for fact in sorted(few) if fact in many}
        for fact in steps:
            if match := self._next[fact].find(facts, guesses):
                return match
        for guess in guesses:
            for fact in self._like(guess):
                if fact not in steps:
                    steps[fact] = None if guess.cause.known else guess.cause
                    if match := self._next[fact].find(facts, guesses):
                        return Match(match.rule, match.cause or steps[fact])
        return None

    def _like(self, guess: Guess) -> Iterator[str]:
        if len(guess.suffix) > 1:
            facts: Iterator[str] = (fact[::-1] for fact in _starting(self._backwards, guess.suffix[::-1]))
        else:
            facts = _starting(self._forwards, guess.prefix)
        return (fact for fact in facts if fact.startswith(guess.prefix) and fact.endswith(guess.suffix))

    @cached_property
    def _forwards(self) -> list[str]:
        return sorted(self._next)

    @cached_property
    def _backwards(self) -> list[str]:
        return sorted(fact[::-1] for fact in self._next)


def _starting(ordered: list[str], prefix: str) -> Iterator[str]:
    for at in range(bisect_left(ordered, prefix), len(ordered)):
        if not ordered[at].startswith(prefix):
            return
        yield ordered[at]
