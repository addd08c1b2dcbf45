"""The answer that every rule gives."""

from dataclasses import dataclass

# A key of a skill's table, and the value to set or add there: ("hosts.allow", "example.com:443").
Want = tuple[str, str]

APPLICATION = "(application)"  # stands where a skill's key would, for the application's own tools


def table_of(skill: str) -> str:
    return "application" if skill == APPLICATION else f"skills.{skill}"


@dataclass(frozen=True, slots=True)
class Decision:
    """Whether something may happen, and the key of the skill's policy table that says so.

    In `reason`, `{rule}` stands for the key's full name and its file, which only the caller knows.
    A refusal has a `want` if it is for lack of a rule, and not because a rule forbids.
    """

    allowed: bool
    rule: str
    action: str = ""
    reason: str = ""
    want: Want | None = None

    def explain(self, skill: str, policy: str) -> str:
        """The decision in one sentence: who may or may not do what, and where that is set."""
        reason = (self.reason or "allowed by {rule}").replace("{rule}", f"{table_of(skill)}.{self.rule} in {policy}")
        who = "the application" if skill == APPLICATION else skill
        return f"{who} {'may' if self.allowed else 'may not'} {self.action}: {reason}"


def format_size(size: float) -> str:
    """A size as the policy file would spell it."""
    unit, scale = next(((u, s) for u, s in (("GB", 1e9), ("MB", 1e6), ("KB", 1e3)) if size >= s), ("B", 1))
    return f"{size / scale:.4g}{unit}"
