"""The options of a wrapper or builtin. They decide where its command starts, so none may be in doubt."""

from collections import deque

from skillward_policies.commands.grammars import Grammar, Option
from skillward_policies.commands.words import Refusal, Word, Words, quote, unknown


def leading_options(name: str, grammar: Grammar, words: Words) -> tuple[dict[str, list[Word]], Words]:
    """Each option's values under its first spelling, and the words after the options."""
    found: dict[str, list[Word]] = {}
    rest = deque(words)
    while rest and rest[0].could_be_option():
        word = rest.popleft()
        if word.is_one_of("--"):
            break
        option, value = _last_option(name, grammar, word, found)
        if option.needs_value and value is None and rest:
            value = rest.popleft()
        if value is not None and value.many:
            raise unknown(value, "more than one argument")
        found.setdefault(option.spellings[0], []).extend([] if value is None else [value])
    return found, list(rest)


def _last_option(name: str, grammar: Grammar, word: Word, found: dict[str, list[Word]]) -> tuple[Option, Word | None]:
    """The option that ends a word, and its attached value. Earlier ones in a cluster go into `found`."""
    long, equals, _ = word.start.partition("=")
    if long.startswith("--"):
        flags = [(long, len(long) + 1 if equals else None)]
    else:
        flags = [(f"-{letter}", end) for end, letter in enumerate(word.start[1:], start=2)]
    for index, (flag, end) in enumerate(flags, start=1):
        options = grammar.named(flag)
        if len(options) != 1:
            raise Refusal(f"the option {quote(flag)} of {name} cannot be checked; leave it out")
        if options[0].may_have_value and end is not None and (equals or end < len(word.start)):
            return options[0], word.after(end)
        if index == len(flags) and word.known:
            return options[0], None
        found.setdefault(options[0].spellings[0], [])
    raise unknown(word, f"an option of {name}")
