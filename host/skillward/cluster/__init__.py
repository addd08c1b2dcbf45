"""Running skills on a Ray cluster. Only a host whose policy has `cluster.address` imports this.

The host is a Ray driver, and keeps every decision. On each node a `Node` actor holds a `LocalRunner`, so plugin code
runs behind the same wall, and never in a process of Ray's. Ray itself is imported when it is first needed.
"""

import importlib.util
from collections.abc import Callable
from functools import partial

from skillward.cluster.fence import FencedLog
from skillward.cluster.runner import ClusterRunner
from skillward_policies.model import PolicyError
from skillward_policies.serving import Cluster


def check_extra() -> None:
    if not importlib.util.find_spec("ray"):
        raise PolicyError("a cluster needs Skillward's `ray` extra, which is not installed")


def parts(cluster: Cluster) -> tuple[type[ClusterRunner], Callable[..., FencedLog]]:
    """What a host makes in place of its `LocalRunner` and its `AuditLog`."""
    check_extra()
    return ClusterRunner, partial(FencedLog, cluster)
