"""Turning skills on and off from the console. This writes `enabled`, and never a grant."""

import threading
from collections.abc import Mapping

from skillward.host import Host, config_folder, find_policy
from skillward.revision import Revision

_writing = threading.Lock()


def set_enabled(host: Host, switches: Mapping[str, bool]) -> None:
    """With no policy yet, this starts one where `skillward enable` would, so that the change outlasts the console."""
    with _writing:
        if switches and not host.policy.file:
            Revision(file := config_folder() / "policy.toml", {}).save()
            host._live.reload(find_policy(file))
        host._set_enabled(switches)
