"""Skills are apart from each other, and so are the users of one skill."""

import builtins
import os
import socket
import sys

import pytest

from support import ANYTHING, refusal, run, value

LEAVE = """
import contextlib, os, signal, tempfile
signal.signal(signal.SIGUSR1, lambda *_: globals().update(signalled=True))
places = [tempfile.gettempdir(), str(ctx.state_dir), os.getcwd(), os.path.dirname(tempfile.gettempdir()) + "/import"]
places += SHARED_MEMORY
files = [open(f"{place}/skillward-test-secret", "w") for place in places]
result = {"files": [file.name for file in files], "pid": os.getpid(), "fd": files[0].fileno()}
"""
SEARCH = """
import os, signal
def works(action):
    try:
        action()
    except OSError:
        return False
    return True
result = [path for path in found["files"] if works(lambda: open(path))]
if found["pid"] != os.getpid():  # which it can be, in a namespace of its own
    result += ["descriptor"] * works(lambda: open(f"/proc/{found['pid']}/fd/{found['fd']}"))
    result += ["signal"] * works(lambda: os.kill(found["pid"], signal.SIGUSR1))
"""


@pytest.mark.parametrize("other", ["skill", "user"])
def test_nothing_is_shared(every_wall, other):
    for name in ("any", "other"):
        every_wall.write(f"skills/{name}_plugin.py", ANYTHING.replace("NAME", name))
    host = every_wall.host({"any": {"level": "write", "base_path": "ws/{user}"}, "other": {}})
    first = host.conversation(user="u1")
    shared_memory = repr(["/dev/shm"] * host.machine().namespaces)
    found = value(run(first, LEAVE.replace("SHARED_MEMORY", shared_memory)))
    search = f"found = {found!r}\n{SEARCH}"

    assert value(run(first, search)) == found["files"]
    if other == "skill":
        assert value(run(first, search, "other_run")) == []
    else:
        assert value(run(host.conversation(user="u2"), search)) == []
    assert value(run(first, "result = 'signalled' in globals()")) is False


def test_conversations_of_one_user_share_state_but_no_memory_or_temp_files(walled):
    host = walled.anything()
    first, second = host.conversation(user="u1"), host.conversation(user="u1")
    temp = value(run(first, "import tempfile; kept = 1; (ctx.state_dir / 'f').touch(); result = tempfile.mkstemp()[1]"))
    assert value(run(second, "result = 'kept' in globals(), (ctx.state_dir / 'f').exists()")) == [False, True]
    refusal(run(second, f"open({temp!r})"), "denied")


def test_keeping_temp_folders_apart_stops_no_move_within_the_grant(project):
    project.wall = {"namespaces": False}  # with them, these lie on different mounts
    host = project.anything(level="execute", base_path="ws", commands={"allow": ["true"]})
    code = """
        import itertools, os, pathlib, tempfile
        result = 0
        for source, target in itertools.permutations([tempfile.gettempdir(), str(ctx.state_dir), os.getcwd()], 2):
            pathlib.Path(source, "moved").touch()
            os.rename(f"{source}/moved", f"{target}/moved")
            result += 1
    """
    assert value(run(host, code)) == 6


def test_no_user_name_leads_to_another_folder(project):
    host = project.anything(base_path="ws/{user}")
    users = ["u1", "../ws/u1", "..", ".", "u1/", "u1/x", "@default", "%2E.", "é" * 200, "é" * 201, "*", None]
    folders = [value(run(host.conversation(user), "import os; result = os.getcwd()")) for user in users]
    assert len(set(folders)) == len(users)
    assert {folder.rpartition("/")[0] for folder in folders} == {str(project.ws)}


def test_a_worker_inherits_nothing_of_the_host(walled, monkeypatch):
    monkeypatch.setenv("HOST_SECRET", "canary")
    with open(walled.write("held"), "rb") as held:
        os.set_inheritable(held.fileno(), True)
        host = walled.anything()
        assert "canary" not in str(value(run(host, "import os, sys; result = dict(os.environ), sys.orig_argv")))
        descriptors = "result = [os.readlink(p) for n in range(256) if os.path.lexists(p := f'/proc/self/fd/{n}')]"
        kinds = {target.partition(":")[0] for target in value(run(host, descriptors))}
    assert kinds == {"/dev/null", "pipe", "socket", "anon_inode"}


def test_a_worker_has_no_capabilities(walled):
    code = """
        import ctypes
        libc, sets = ctypes.CDLL(None), (ctypes.c_uint32 * 6)(*[1] * 6)
        result = libc.capget((ctypes.c_uint32 * 2)(0x20080522, 0), sets), list(sets), libc.prctl(39, 0, 0, 0, 0)
    """
    assert value(run(walled.anything(), code)) == [0, [0] * 6, 1]


def test_plugin_code_never_runs_in_the_host(walled):
    """The plugin marks every process that imports it, and would leave a file wherever it could."""
    walled.plugin(
        "marker",
        f"""
        import builtins, contextlib, os, socket, subprocess
        builtins.PLUGIN_RAN_HERE = True
        with contextlib.suppress(OSError):
            open({str(walled.root / "escaped")!r}, "w")

        @skill("marker")
        class Marker:
            @tool
            def check(self) -> bool:
                return builtins.PLUGIN_RAN_HERE
        """,
    )
    host = walled.host({"marker": {}})
    assert [tool.name for tool in host.tools()] == ["marker_check"]
    assert value(host.call("marker_check")) is True
    assert not hasattr(builtins, "PLUGIN_RAN_HERE")
    assert not (walled.root / "escaped").exists()
    assert not [name for name in sys.modules if name == "marker" or name.startswith("skillward_plugins.builtin")]


def test_plain_calls_meet_the_wall_and_the_denial_explains_itself(every_wall):
    outside = every_wall.write("outside", "canary")
    every_wall.write("ws/inside", "granted")
    host = every_wall.anything(level="execute", base_path="ws", commands={"allow": ["cat"]})

    assert value(run(host, "result = open('inside').read()")) == "granted"
    message = refusal(run(host, "open('../outside')"), "denied")
    assert f'add "{outside}" to skills.any.paths.read in policy.json' in message
    assert "paths.write" in refusal(run(host, "open('../outside', 'w')"), "denied")

    assert value(run(host, "import subprocess; result = subprocess.check_output(['cat', 'inside'])")) == b"granted"
    assert 'add "id" to skills.any.commands.allow' in refusal(run(host, "subprocess.run(['id'])"), "denied")

    assert value(run(host, "import socket; a, b = socket.socketpair(); a.send(b'x'); result = b.recv(1)")) == b"x"
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
        assert address in refusal(run(host, f"socket.socket().connect({server.getsockname()})"), "denied")
        fetch = f"import urllib.request; urllib.request.urlopen('http://{address}')"
        assert address in refusal(run(host, fetch), "denied")


@pytest.mark.parametrize(
    ("rules", "writes", "runs"),
    [
        ({}, False, False),
        ({"level": "write"}, True, False),
        ({"level": "execute"}, True, True),
        ({"level": "execute", "read_only": True}, False, True),
    ],
)
def test_the_level_is_a_ceiling(walled, rules, writes, runs):
    host = walled.anything(base_path="ws", commands={"allow": ["true"]}, **rules)
    assert run(host, "open('new', 'w')").ok == writes
    assert run(host, "import subprocess; subprocess.run(['true'])").ok == runs
    assert run(host, "ctx.run(['true'])").ok == runs
