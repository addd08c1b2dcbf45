"""Which skills may leave the host's machine. One stays unless all that it keeps or reaches is the same everywhere."""

import ipaddress
import os
from collections.abc import Iterable, Iterator

from skillward.checks import Finding
from skillward.home import Home
from skillward.skills import Skill
from skillward_policies.decision import table_of
from skillward_policies.hosts import UNIX, parse_rule
from skillward_policies.layering import covers_host
from skillward_policies.paths import fixed_part, within_any
from skillward_policies.rules import SkillRules
from skillward_policies.serving import Cluster

CANNOT_LEAVE = "its placement asks for a node, but it must stay on the host, since "
_THIS_MACHINE = tuple(map(ipaddress.ip_network, ("127.0.0.0/8", "0.0.0.0/32", "::/127")))


def is_shared(path: str, cluster: Cluster) -> bool:
    return within_any(os.path.realpath(path), list(map(os.path.realpath, cluster.shared_paths)))


def why_it_stays(key: str, rules: SkillRules, cluster: Cluster, home: Home) -> str | None:
    if rules.mcp.command:
        return "its MCP server is a program on this machine"
    for path in (*rules.granted, *filter(os.path.isabs, rules.commands.folders)):
        if not is_shared(fixed_part(path), cluster):
            return f"{path} is not in cluster.shared_paths"
    for rule in rules.hosts.allow:
        if _is_local(rule) and not (rule in cluster.shared_hosts or covers_host(cluster.shared_hosts, rule)):
            return f'"{rule}" would be another service on each node, and is not in cluster.shared_hosts'
    if rules.hosts.listen:
        return "it listens on this machine"
    if not (rules.placement.stateless or is_shared(str(home.root), cluster)):
        return (
            f"it may keep files in its state folder: set {table_of(key)}.placement.stateless if it keeps none, "
            "or put SKILLWARD_HOME in one of cluster.shared_paths"
        )
    return None


def remarks(skills: Iterable[Skill], cluster: Cluster, home: Home) -> Iterator[Finding]:
    for skill in (skill for skill in skills if skill.status == "enabled"):
        assert skill.key and skill.rules
        if reason := why_it_stays(skill.key, skill.rules, cluster, home):
            if skill.rules.placement.labels or skill.rules.placement.resources:
                yield Finding("error", skill.name, CANNOT_LEAVE + reason)
            else:
                yield Finding("warning", skill.name, f"it stays on the host, since {reason}")


def _is_local(rule: str) -> bool:
    if isinstance(host := parse_rule(rule).host, str):
        return host == "localhost" or host.startswith(UNIX)
    return any(host.overlaps(network) for network in _THIS_MACHINE)
