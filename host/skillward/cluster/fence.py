"""Keeping skills from Ray's ports. Whoever can use one runs code outside the wall, on every node.

Ray listens on every interface, and picks some ports by chance. So in the cluster's network a rule opens only the one
port that it names, and on the cluster's machines it cannot name one of Ray's.
"""

import errno
import socket
from collections.abc import Container, Iterable, Sequence

import psutil

from skillward.audit import AuditLog
from skillward.cluster.driver import DRIVER
from skillward.home import Home
from skillward.vault import Vault
from skillward_policies.decision import Decision
from skillward_policies.grant import Grant
from skillward_policies.hosts import UNIX, HostRules, is_public, parse_address, parse_rule
from skillward_policies.serving import Cluster
from skillward_sandbox.egress import resolve

_DASHBOARD, _CLIENTS_AND_WORKERS = 8265, range(10001, 20000)


def own_addresses() -> list[str]:
    cards = psutil.net_if_addrs().values()
    return [each.address for card in cards for each in card if each.family != socket.AF_PACKET]


def objection(
    address: str, port: int, allow: Iterable[str], machines: Iterable[str], rays: Container[int], name: str = ""
) -> str:
    """Why a connection that `allow` admits must not be made, if it must not. `rays` are the ports that Ray reports."""
    target = parse_address(address)
    assert target
    is_ours = target.is_loopback or target.is_unspecified or target in map(parse_address, machines)
    if is_ours and (port in rays or port in _CLIENTS_AND_WORKERS or port == _DASHBOARD):
        return f"Ray uses port {port} on the cluster's machines, so no rule opens it; move that service to another"
    if is_ours or not is_public(target):
        exact = HostRules(rule for rule in allow if len(parse_rule(rule).ports) == 1)
        if not any(exact.judge(host, port).allowed for host in (address, name or address)):
            return f"Ray may listen there, so a rule must name the one port: add one with :{port} to {{rule}}"
    return ""


class FencedLog(AuditLog):
    """Each connection is recorded here before it is made, on whichever machine. So here it can still be stopped."""

    def __init__(self, cluster: Cluster, home: Home, policy_file: str | None, vault: Vault) -> None:
        super().__init__(home, policy_file, vault)
        self._cluster = cluster
        self._head: Sequence[str] = ()

    def connection(
        self, grant: Grant, user: str | None, address: str, decision: Decision, node: Sequence[str] = ()
    ) -> None:
        """`node` has the addresses of the node that asks. Ray knows one, and no firewall stands before the others."""
        is_open = decision.allowed and not address.startswith(UNIX)
        if is_open and (reason := self._objection(grant, address, decision, node)):
            refusal = Decision(False, decision.rule, decision.action, reason)
            super().connection(grant, user, address, refusal)
            raise PermissionError(errno.EPERM, grant.explain(refusal))
        super().connection(grant, user, address, decision)

    def _objection(self, grant: Grant, address: str, decision: Decision, node: Sequence[str]) -> str:
        host, _, port = address.rpartition(":")
        members, (head, head_port) = DRIVER.known(self._cluster), self._cluster.head
        self._head = self._head or resolve(head)
        machines = [*own_addresses(), *node, *self._head, *(member.address for member in members)]
        rays = {head_port}.union(*(member.ports for member in members))
        allow = [address] if decision.rule == "hosts.listen" else grant.allow_hosts  # its own listener
        name = decision.action.split()[-1].rpartition(":")[0]  # as the skill asked for it
        return objection(host.strip("[]"), int(port), allow, machines, rays, name.strip("[]"))
