"""The wall: confine, start, limit and kill processes, and talk to them. It knows nothing of skills.

    host ── launcher         trusted; holds no plugin code and no secret               launcher.py
              └─ warden      trusted; outside the wall; measures, brokers and kills    warden.py
                   └─ template   confines itself (wall.py), then loads the plugin      template.py
                        └─ worker    a fork of the template, with its own temp folder

The host holds these through `handles.py`, and talks to a worker through `link.py`. The names below
are the rules that code inside the wall needs, to refuse early and to explain what the kernel refused.
"""

from skillward_policies.decision import Decision
from skillward_policies.grant import Grant, Level, Limits
from skillward_policies.hosts import UNIX, names_host

__all__ = ["UNIX", "Decision", "Grant", "Level", "Limits", "names_host"]
