"""What only a cluster does. test_cluster.py runs this, cut off. The last test ends a node."""

import itertools
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from ray_rig import BIG, KEY, PASSWORD, held, is_held
from skillward import Policy
from skillward.cluster import driver, parcels, uplink
from skillward.cluster.desk import Desk
from skillward.cluster.messages import Seal, Terms
from skillward.cluster.node import Node
from skillward_policies.decision import Decision
from skillward_sandbox.handles import Unavailable
from support import ANYTHING, Project, eventually, refusal, run, value


def chat_on(rig, number):
    chats = (rig.host.conversation("ada") for _ in range(200))
    return next(chat for chat in chats if rig.node_of(chat) == number)


def test_conversations_spread_and_stay_in_processes_that_are_not_rays(rig):
    for number in (1, 2):
        with chat_on(rig, number) as chat:
            assert {rig.node_of(chat) for _ in range(5)} == {number}
            assert (
                value(
                    run(
                        chat,
                        "import sys, os; result = [x for x in (*sys.modules, *os.environ) if x.lower().startswith('ray')]",
                    )
                )
                == []
            )
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_no_rule_opens_rays_ports_or_files(rig):
    rays = {c.laddr.port for c in psutil.net_connections() if c.status == "LISTEN" and c.laddr.ip != "127.0.0.1"}
    named = [f"127.0.0.2:{port}" for port in (*rays, rig.site.port)]
    assert len(rays) > 5
    hosts = {"allow": ["*", "127.0.0.0/8", *named, f"127.0.0.1:{rig.site.port}"]}
    rig.add("wide", hosts=hosts)
    rig.add("homely", hosts=hosts, paths={"read": [str(rig.nodes.root)]})
    assert rig.node_of(rig.host, "wide") and rig.node_of(rig.host, "homely") is None
    for skill in ("wide", "homely"):
        assert rig.connect(skill, "127.0.0.1", rig.site.port) == "connected"
        for address, port in [*itertools.product(("127.0.0.2", "127.0.0.3"), rays), ("127.0.0.1", rig.closed_port)]:
            assert "ConnectionDenied" in rig.connect(skill, address, port), port
            assert "Ray" in rig.project.audit("connection")[-1]["message"]
        assert not run(rig.host, f"import os; os.listdir('{rig.nodes.temp}/session_latest/logs')", f"{skill}_run").ok
    assert value(run(rig.host, f"result = bool(open('{rig.nodes.root}/1.log').read())", "homely_run"))
    raylet = str((rig.nodes.temp / "session_latest/sockets/raylet").resolve())
    rig.add("homely", hosts={"allow": [f"unix:{raylet}"]})
    assert "Ray's own" in refusal(run(rig.host, "", "homely_run"), "unavailable")


def test_rays_ports_are_closed_on_each_address_of_the_node_that_asks(rig, monkeypatch):
    """It only asks, and connects to nothing."""
    desk, allowed = Desk(rig.host._live.services), Decision(True, "hosts.allow", "connect to 93.184.216.34:10002")
    grant = replace(desk.grant("any", rig.host.skill("any").rules, {}), allow_hosts=("*",))
    log = uplink.HostsLog(SimpleNamespace(ask=lambda topic, *details: desk.connection(*details)))
    log.connection(grant, None, "93.184.216.34:10002", allowed)
    monkeypatch.setattr(uplink, "own_addresses", lambda: ["93.184.216.34"], raising=False)
    with pytest.raises(PermissionError, match="Ray uses"):
        log.connection(grant, None, "93.184.216.34:10002", allowed)


def test_a_silent_head_holds_up_no_connection(rig, monkeypatch):
    monkeypatch.setattr(driver, "_PATIENCE", 0.3, raising=False)
    (head,) = [process for process in rig.nodes.processes(1) if process.name() == "gcs_server"]
    assert rig.connect("any", "127.0.0.1", rig.site.port) == "connected"
    with ThreadPoolExecutor(1) as thread:
        head.suspend()
        try:
            driver.DRIVER._next_look = 0
            assert thread.submit(rig.connect, "any", "127.0.0.1", rig.site.port).result(8) == "connected"
        finally:
            head.resume()
    monkeypatch.undo()
    driver.DRIVER._next_look = 0
    eventually(lambda: driver.DRIVER.known(rig.host.policy.cluster) and not driver.DRIVER._problem)


def test_ray_keeps_no_secret_and_has_asked_for_no_public_address(rig):
    assert value(rig.host.call("kit_leak")) == "[secret]" * 10_000
    assert value(rig.host.call("kit_echo", {"value": BIG})) == BIG
    kept = []
    for file in (Path(folder, name) for folder, _, names in os.walk(rig.nodes.root) for name in names):
        with suppress(FileNotFoundError):  # workers come and go meanwhile, and so do Ray's processes and sockets
            kept += [file.read_bytes()] if file.is_file() and "code" not in file.parts else []
    stores = 0
    for process in (*rig.nodes.processes(1), *rig.nodes.processes(2)):
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            if process.name() == "raylet":  # its object store, which is what it spills
                fds = Path(f"/proc/{process.pid}/fd").iterdir()
                kept.append(next(fd for fd in fds if "/plasma" in os.path.realpath(fd) and fd.is_file()).read_bytes())
                assert len(kept[-1]) - kept[-1].count(0) < 50_000  # to use it after its node's death ends the host
                stores += 1
            kept.append(repr((process.cmdline(), process.environ())).encode())
    assert stores == 2
    assert not list(rig.nodes.temp.glob("session_latest/logs/dashboard.*"))  # which would ask for a cloud's metadata
    for text in (PASSWORD, KEY, BIG[:60], "8.8.8.8"):
        assert not any(text.encode() in data for data in kept), text


def test_a_skill_leaves_only_if_nothing_ties_it_and_gets_the_node_that_it_asks_for(rig, tmp_path):
    with Project(tmp_path) as project:
        names = ("racked", "homely", "tied", "choosy")
        project.write("skills/several.py", "".join(ANYTHING.replace("NAME", n).replace("Anything", n) for n in names))
        skills = {
            "racked": {"placement": {"stateless": True, "labels": {"rack": "2"}, "resources": {"seat": 1}}},
            "homely": {},
            "tied": {"base_path": "ws", "placement": {"stateless": True, "labels": {"rack": "2"}}},
            "choosy": {"placement": {"stateless": True, "labels": {"rack": "9"}}},
        }
        host = project.host(skills, cluster={"address": rig.nodes.address, "temp_dir": str(rig.nodes.temp)})
        assert {rig.node_of(host.conversation(), "racked") for _ in range(6)} == {2}
        assert "placement.stateless = false" in refusal(run(host, "ctx.state_dir", "racked_run"), "unavailable")
        assert rig.node_of(host, "homely") is None and run(host, "ctx.state_dir", "homely_run").ok
        assert "not in cluster.shared_paths" in refusal(run(host, "", "tied_run"), "unavailable")
        assert "no node of the cluster has {'rack': '9'}" in refusal(run(host, "", "choosy_run"), "unavailable")
        assert {(f.skill, f.severity) for f in host.check()} == {("homely", "warning"), ("tied", "error")}
        project.policy(skills)
        assert "restart" in (host.reload() or host.policy_error)


def test_a_node_that_lacks_a_protection_or_a_shared_folder_gets_no_work(tmp_path):
    node, seal = Node(), Seal()
    seal.meet(node.greet(seal.public)[0])
    assert "does not share" in node.admit(seal.close(Terms(Policy(), None, [str(tmp_path / "mark")])))
    weak = Policy(wall={"namespaces": False, "landlock_abi": 1})
    assert "cannot prove files" in node.admit(seal.close(Terms(weak, None, [])))


def test_a_plugins_files_are_checked_on_arrival_and_before_they_are_used_again(rig, tmp_path):
    secret = rig.project.write("elsewhere", "not the plugin's")
    (rig.project.root / "skills/edited/link").symlink_to(secret)
    entries = parcels.pack(rig.host.skill("edited").source, lambda file: False)
    (rig.project.root / "skills/edited/link").unlink()
    assert not any(entry.data == b"not the plugin's" for entry in entries)
    folder = tmp_path / parcels.content_hash(entries)
    for wrong, message in ((entries[1:], "changed on their way"), ([entries[0]._replace(name="../x")], "outside")):
        with pytest.raises(Unavailable, match=message):
            parcels.unpack(folder, lambda wrong=wrong: wrong)
    assert not list(tmp_path.iterdir())
    parcels.unpack(folder, lambda: entries)
    parcels.unpack(folder, pytest.fail)
    (folder / "kit.py").write_text("tampered")
    parcels.unpack(folder, lambda: entries)
    assert "class Kit" in (folder / "kit.py").read_text()


def test_losing_a_node_under_load_loses_no_record_and_gives_no_wrong_answer(rig):
    doomed, keyed, safe = chat_on(rig, 2), chat_on(rig, 2), chat_on(rig, 1)
    assert [value(chat.call("kit_count")) for chat in (doomed, safe)] == [1, 1]
    lock, over, answers, numbers = rig.project.write("ws/doomed"), threading.Event(), {}, itertools.count(10**6)

    before = len(rig.project.audit())

    def load(chat):
        while not over.is_set():
            answers[number] = chat.call("kit_echo", {"value": (number := next(numbers))})

    def once():
        return keyed.call("any_run", {"code": held("doomed")}, idempotency_key="once")

    with ThreadPoolExecutor(5) as threads:
        loads, first = [threads.submit(load, chat) for chat in (doomed, doomed, safe, safe)], threads.submit(once)
        try:
            eventually(lambda: lock.read_text() and len(answers) > 50)
            rig.nodes.kill(2)
            assert "was not rerun" in refusal(first.result(), "unavailable")
            assert rig.node_of(doomed) == 1
            goal = len(answers) + 50
            eventually(lambda: len(answers) > goal)
        finally:
            over.set()
    assert [each.result() for each in loads] and once().replayed and lock.read_text() == "ran\n" and not is_held(lock)

    assert all(
        result.value == number if result.ok else result.error.code == "unavailable"
        for number, result in answers.items()
    )
    records = [r for r in rig.project.audit()[before:] if r["tool"] == "kit_echo"]
    assert sorted((r["arguments"]["value"], r["outcome"]) for r in records) == [
        (number, "ok" if result.ok else "unavailable") for number, result in sorted(answers.items())
    ]
    assert any("was restarted" in (result.notice or "") for result in (*answers.values(), doomed.call("kit_count")))
    assert value(safe.call("kit_count")) == 2
