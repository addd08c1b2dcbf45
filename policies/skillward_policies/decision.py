"""The answer that every rule gives."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Decision:
    """Whether something may happen, and the key of the skill's policy table that says so.

    In `reason`, `{rule}` stands for the key's full name and its file, which only the caller knows.
    """

    allowed: bool
    rule: str
    action: str = ""
    reason: str = ""

    def explain(self, skill: str, policy: str) -> str:
        """A refusal in one sentence: who may not do what, and where to change that."""
        reason = self.reason.replace("{rule}", f"skills.{skill}.{self.rule} in {policy}")
        return f"{skill} may not {self.action}: {reason}"


def format_size(size: float) -> str:
    """A size as the policy file would spell it."""
    unit, scale = next(((u, s) for u, s in (("GB", 1e9), ("MB", 1e6), ("KB", 1e3)) if size >= s), ("B", 1))
    return f"{size / scale:.4g}{unit}"
