"""The audit log. `log.py` writes it, and `queries.py` reads it. Names load on first use, since each needs one side."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from skillward.audit.log import AuditLog as AuditLog
    from skillward.audit.queries import Bucket as Bucket
    from skillward.audit.queries import ErrorGroup as ErrorGroup
    from skillward.audit.queries import Filter as Filter
    from skillward.audit.queries import History as History
    from skillward.audit.queries import ToolStats as ToolStats
    from skillward.audit.records import Record as Record
    from skillward.audit.verifying import Fault as Fault
    from skillward.audit.verifying import Verification as Verification
else:
    __all__ = ["AuditLog", "Bucket", "ErrorGroup", "Fault", "Filter", "History", "Record", "ToolStats", "Verification"]

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        part = {"AuditLog": "log", "Fault": "verifying", "Verification": "verifying"}.get(name, "queries")
        return getattr(import_module(f"{__name__}.{part}"), name)
