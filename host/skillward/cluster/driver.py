"""This process's one connection to Ray, and what Ray says of the cluster's nodes."""

import logging
import os
import socket
import sys
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic
from typing import Any

import psutil

from skillward.cluster.starting import SETTINGS
from skillward_policies.serving import Cluster
from skillward_sandbox.handles import Unavailable

_log = logging.getLogger("skillward")
_FRESH = 1.0  # how long an answer is used again, be it a failure
_PATIENCE = 3.0  # with the head


@dataclass(frozen=True)
class Member:
    id: str
    address: str
    ports: frozenset[int]
    labels: Mapping[str, str]
    resources: Mapping[str, float]
    session: str  # a path within its session folder


class Driver:
    def __init__(self) -> None:
        self._last_seen: list[Member] = []
        self._lock = threading.Lock()
        self._joined: str | None = None
        self._inherited = False
        self._problem: str | None = None
        self._next_look = 0.0

    def members(self, cluster: Cluster) -> list[Member]:
        """The nodes that are alive. Connects if need be, and raises `Unavailable`."""
        with self._lock:
            if self._joined not in (None, cluster.address):
                raise Unavailable(f"a process can use one Ray cluster, and this one uses {self._joined}")
            if monotonic() > self._next_look:
                try:
                    self._last_seen, self._problem = self._look(cluster), None
                except Exception as error:  # Ray's have no common class
                    self._problem = f"the Ray cluster at {cluster.address} cannot be used: {error}"
                self._next_look = monotonic() + _FRESH
            if self._problem:
                raise Unavailable(self._problem)
            return self._last_seen

    def known(self, cluster: Cluster) -> list[Member]:
        """The nodes as they were last seen. Skills go on without the head, so nobody waits twice for a silent one."""

        def look() -> None:
            with suppress(Unavailable):
                self.members(cluster)

        if self._problem is None:
            look()
        elif monotonic() > self._next_look and not self._lock.locked():
            threading.Thread(target=look, name="skillward", daemon=True).start()
        return self._last_seen

    def after_fork(self) -> None:
        self._inherited = self._joined is not None or self._lock.locked()
        self._lock, self._next_look = threading.Lock(), 0.0

    def _look(self, cluster: Cluster) -> list[Member]:
        if self._inherited:
            raise Unavailable("its connection does not survive a fork; make no call before you fork")
        socket.create_connection(cluster.head, timeout=_PATIENCE).close()  # Ray would keep trying for minutes
        if self._joined is None:
            with ThreadPoolExecutor(1) as thread:  # in the main one, Ray would replace the handler for SIGTERM
                thread.submit(_join, cluster).result()
            self._joined = cluster.address
        from ray._private.worker import global_worker

        head: Any = global_worker.gcs_client  # type: ignore[attr-defined]
        return [
            Member(
                node.node_id.hex(),
                node.node_manager_address,
                frozenset(port for field, port in node.ListFields() if field.name.endswith("_port")),
                dict(node.labels),
                dict(node.resources_total),
                node.raylet_socket_name,
            )
            for node in head.get_all_node_info(timeout=_PATIENCE).values()  # `ray.nodes` would wait for ever
            if node.state == node.ALIVE
        ]


class _NoFolders(list[str]):
    """Ray would have its workers import from this process's working directory, where a skill may be able to write."""

    def extend(self, folders: object) -> None:
        pass


def _join(cluster: Cluster) -> None:
    if not any(process.info["name"] == "raylet" for process in psutil.process_iter(["name"])):
        raise Unavailable("this machine is not one of its nodes; join it with `skillward node`")
    # Or a call after Ray's shutdown would start a cluster of its own.
    os.environ.update(SETTINGS, RAY_ENABLE_AUTO_CONNECT="0")
    # Ray would end the application's process when its head has been gone for a minute.
    os.environ.setdefault("RAY_gcs_rpc_server_reconnect_timeout_s", str(10**9))
    on_exception = sys.excepthook
    import ray
    from ray._private import ray_constants, worker

    sys.excepthook = on_exception  # Ray's reports to the head, and would hang a crashing process while that is gone
    if ray.is_initialized():
        theirs = ray.get_runtime_context().gcs_address
        if theirs != cluster.address:
            raise Unavailable(f"the application has connected Ray to {theirs}; give that as cluster.address")
        return
    ray_constants.ENABLE_RAY_CLUSTER = False  # or it asks the route to a public address, to learn its own
    # Its notices would go to standard output, which may carry JSON or MCP.
    worker.print_to_stdstream = lambda data, ignore_prefix: _log.warning("Ray: %s", " ".join(data["lines"]))
    job = ray.job_config.JobConfig()
    job._py_driver_sys_path = _NoFolders()
    ray.init(cluster.address, job_config=job, log_to_driver=False, logging_level=logging.ERROR)


DRIVER = Driver()
os.register_at_fork(after_in_child=DRIVER.after_fork)
