"""The answer that every rule gives."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Decision:
    """Whether something may happen, and the key of the skill's policy table that says so.

    A refusal reads `<skill> may not <action>: <reason>`. In `reason`, `{rule}` stands for the key's
    full name and its file, which only the caller knows.
    """

    allowed: bool
    rule: str
    action: str = ""
    reason: str = ""
