"""The wall: confine, start, limit and kill processes, and talk to them. It knows nothing of skills.

    host ── launcher         trusted; holds no plugin code and no secret               launcher.py
              └─ warden      trusted; outside the wall; measures, brokers and kills    warden.py
                   └─ template   confines itself (wall.py), then loads the plugin      template.py
                        └─ worker    a fork of the template, with its own temp folder

The host holds these through `handles.py`, and talks to a worker through `link.py`.
"""
