"""Glob patterns, matched a name at a time, so that a walk enters only the folders that can hold a match."""

import fnmatch
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

from skillward_plugins import SkillError

_MAX_FORMS = 100
_CHOICE = re.compile(r"\{([^{}]*,[^{}]*)\}")


@dataclass(frozen=True)
class Glob:
    """What is left to match of each form of a pattern. False if nothing can match any more."""

    forms: frozenset[tuple[str, ...]]

    @classmethod
    def parse(cls, pattern: str) -> "Glob":
        forms = [tuple(name for name in form.split("/") if name not in ("", ".")) for form in _expanded(pattern)]
        if pattern.startswith("/") or any(".." in form for form in forms):
            problem = "a glob starts at `path`: put the folder there, and leave out a leading / and any .."
            raise SkillError(problem, "invalid_arguments")
        return cls._of(forms)

    @classmethod
    def _of(cls, forms: Iterable[tuple[str, ...]]) -> "Glob":
        found: set[tuple[str, ...]] = set()
        for form in filter(None, forms):
            while len(form) > 1 and form[0] == "**" and form not in found:  # which also matches no folder at all
                found.add(form)
                form = form[1:]
            found.add(form)
        return cls(frozenset(found))

    def __bool__(self) -> bool:
        return bool(self.forms)

    @cached_property
    def matches(self) -> Callable[[str], object]:
        """Whether an entry of this folder is a match."""
        return re.compile("|".join(fnmatch.translate(form[0]) for form in self.forms if len(form) == 1) or "(?!)").match

    def below(self, folder: str) -> "Glob":
        fitting = (form for form in self.forms if fnmatch.fnmatchcase(folder, form[0]))
        rest = self._of(form if form[0] == "**" else form[1:] for form in fitting)
        return self if rest == self else rest


def _expanded(pattern: str) -> list[str]:
    forms = [pattern]
    for index in range(_MAX_FORMS):
        while index < len(forms) <= _MAX_FORMS and (choice := _CHOICE.search(form := forms[index])):
            forms[index : index + 1] = (
                form[: choice.start()] + word + form[choice.end() :] for word in choice[1].split(",")
            )
    if len(forms) > _MAX_FORMS:
        raise SkillError(f"a glob's braces may give {_MAX_FORMS} forms at most", "invalid_arguments")
    return forms
