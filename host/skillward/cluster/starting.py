"""Making this machine a node: `ray start`, less all that Ray does by default outside the cluster."""

import os
from collections.abc import Sequence

# For the host and the nodes. Values go within Ray's messages (of up to 512 MB), and not through its object store:
# Ray ends any process that turns to the store of a node that has died, and that would be the application's.
SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_max_direct_call_object_size": "500000000",
    "RAY_task_rpc_inlined_bytes_limit": "500000000",
}


def start_node(address: str, options: Sequence[str]) -> None:
    """Runs until it is interrupted. Ray has no setting for two of these three, so the extra pins its version."""
    # Ray's other processes then take loopback for their own address, unless they are told it.
    os.environ.update(SETTINGS, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    from ray._private import node, ray_constants, services
    from ray.scripts.scripts import start

    ray_constants.ENABLE_RAY_CLUSTER = True  # or this one would refuse to join a head
    # It would ask the route to a public address, even when it is given its own.
    services.get_node_ip_address = lambda address=None, own=address: own  # type: ignore[misc]
    # The dashboard's process asks each cloud's metadata address where it is, even with reports and dashboard off.
    node.Node.start_api_server = lambda *_, **__: None  # type: ignore[method-assign]
    start([f"--node-ip-address={address}", "--block", "--disable-usage-stats", *options], "skillward node")
