"""The operator's web console. `gate.py` admits a request, `app.py` routes it, and `static/` is the page."""

from skillward.console.app import Console
from skillward.console.gate import Keys

__all__ = ["Console", "Keys"]
