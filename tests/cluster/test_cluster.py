"""The cluster's rules that need no Ray; and the files that do, run where no route leads out."""

import subprocess
import sys
from pathlib import Path

import pytest

from ray_nodes import cut_off
from skillward import Policy
from skillward.cluster.fence import objection
from skillward.cluster.placement import why_it_stays
from skillward.home import Home
from support import ROOT


def test_on_two_nodes(tmp_path):
    files = [str(Path(__file__).with_name(name)) for name in ("behaviour.py", "nodes.py")]
    command = cut_off(
        sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", f"--basetemp={tmp_path}/t", *files
    )
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr


def test_only_a_rule_for_one_port_opens_the_clusters_network_and_none_opens_rays_ports():
    def verdict(address, port, *allow):
        return objection(address, port, allow, ["10.0.0.2", "93.184.216.34"], {6379, 41000})[:7]

    for machine in ("127.0.0.1", "::1", "0.0.0.0", "::ffff:10.0.0.2", "93.184.216.34"):
        for port in (6379, 41000, 8265, 10001, 19999):
            assert verdict(machine, port, f"*:{port}", "*") == "Ray use"
        assert verdict(machine, 5432, "*", "localhost", "10.0.0.0/8:5000-6000") == "Ray may"
        assert not verdict(machine, 5432, f"[{machine}]:5432" if ":" in machine else f"{machine}:5432")
        assert verdict(machine, 5432, "0.0.0.0/0", "::/0", "example.com:5432") == "Ray may"  # another host's port
    assert not verdict("::1", 5432, "localhost:5432")
    assert not objection("10.0.0.9", 5432, ["10.0.0.0/8", "db.internal:5432"], [], (), "db.internal")
    assert verdict("10.0.0.9", 6379, "10.0.0.0/8") == "Ray may"  # a node's other interface, or one that has just joined
    assert not verdict("10.0.0.9", 6379, "10.0.0.0/8:6379") and not verdict("93.184.216.35", 10002, "*")


def test_a_skill_stays_with_whatever_is_not_shared(project):
    (project.ws / "out").symlink_to(project.root / "skills")
    cluster = {"address": "head:6379", "shared_paths": [project.ws], "shared_hosts": ["localhost:5432"]}

    def reason(home=project.ws / "home", **table):
        policy = Policy(skills={"s": table}, cluster=cluster)
        return why_it_stays("s", policy.rules("s"), policy.cluster, Home(home)) or ""

    assert not reason(base_path=project.ws / "{user}", hosts={"allow": ["127.0.0.1:5432", "*", "10.0.0.0/8"]})
    assert "stateless" in reason(project.home) and not reason(project.home, placement={"stateless": True})
    for path in (project.root, project.ws / "out", project.root / "{user}"):
        assert "shared_paths" in reason(paths={"read": [path]})
    for rule in ("localhost", "127.0.0.1:80", "[::1]:80", "0.0.0.0/0", "unix:/run/db.sock"):
        assert "shared_hosts" in reason(hosts={"allow": [rule]})
    assert "listens" in reason(hosts={"listen": True}) and "MCP" in reason(mcp={"command": "server"})


@pytest.mark.parametrize("address", ["auto", "head", "ray://head:10001", "head:0", "::1:6379"])
def test_an_address_is_a_host_and_a_port(address):
    with pytest.raises(ValueError, match="write HOST:PORT"):
        Policy(cluster={"address": address})


def test_a_local_host_imports_none_of_it(project):
    project.policy({})
    code = f"import sys, skillward.cli; skillward.Host({str(project.file)!r}).check(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], env=project.environment, text=True).split()
    assert "skillward.live" in modules and not {"ray", "skillward.cluster"} & set(modules)
