"""The rules that code inside the wall needs, to refuse early and to explain what the kernel refused."""

from skillward_policies.decision import Decision
from skillward_policies.grant import Grant, Level, Limits
from skillward_policies.hosts import UNIX, names_host

__all__ = ["UNIX", "Decision", "Grant", "Level", "Limits", "names_host"]
