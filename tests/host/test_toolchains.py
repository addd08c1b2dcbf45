"""Real toolchains behind the wall, under the presets."""

import base64
import hashlib
import json
import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

import servers
from support import refusal, run, value


def sh(host, line):
    done = value(host.call("shell_exec", {"command": line}))
    assert done["exit_code"] == 0, done
    return done["stdout"]


def test_pytest_and_git_in_a_project_with_its_own_environment(walled, monkeypatch):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", walled.ws / ".venv"], check=True)
    (packages,) = walled.ws.glob(".venv/lib/*/site-packages")
    (packages / "ours.pth").write_text(sysconfig.get_path("purelib"))
    (packages / "only_here.py").touch()
    walled.write(
        "ws/.venv/bin/pytest", f"#!{walled.ws}/.venv/bin/python\nimport pytest, sys\nsys.exit(pytest.main())"
    ).chmod(0o755)
    walled.write("ws/.gitignore", ".venv\n__pycache__")
    walled.write(
        "ws/test_it.py", "import only_here, os\ndef test_it(tmp_path):\n    assert os.environ['MODE'] == 'test'"
    )
    monkeypatch.setenv(
        "GIT_CONFIG_GLOBAL", str(walled.write("gitconfig", "[user]\nname = A B\nemail = a@b.test\n[alias]\nx = y"))
    )
    subprocess.run(["git", "init", "--quiet", walled.ws], check=True)

    host = walled.host(
        {
            "shell": {
                "preset": "coding",
                "base_path": "ws",
                "env": {"MODE": "test", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
            }
        }
    )
    assert "1 passed" in sh(host, "pytest -q")
    assert sh(host, "git add -A && git commit -qm first && git log --format='%an %ae'") == "A B a@b.test\n"
    assert (
        sh(
            host,
            """python -c 'import os; p = os.environ["TMPDIR"] + "/s"; open(p, "w").write("#!/bin/sh"); os.chmod(p, 0o700); print(os.system(p))'""",
        )
        == "0\n"
    )
    assert "alias" not in sh(host, "cat ~/.gitconfig")
    refusal(host.call("shell_exec", {"command": "git push"}), "denied")


def test_npm_ci_and_npm_test(walled):
    walled.write(
        "tool/package/package.json", json.dumps({"name": "tool", "version": "1.0.0", "bin": {"tool": "tool.js"}})
    )
    walled.write(
        "tool/package/tool.js",
        """\
        #!/usr/bin/env node
        const server = require("http").createServer((_, response) => response.end("served")).listen(0, async () => {
          console.log(await (await fetch(`http://localhost:${server.address().port}`)).text());
          process.exit();
        });
        """,
    )
    subprocess.run(["tar", "czf", "tool.tgz", "package"], cwd=walled.root / "tool", check=True)
    digest = base64.b64encode(hashlib.sha512((walled.root / "tool/tool.tgz").read_bytes()).digest()).decode()
    with servers.web(walled.root / "tool") as registry:
        address = f"localhost:{registry.port}"
        own = {"name": "app", "dependencies": {"tool": "1.0.0"}}
        tool = {
            "version": "1.0.0",
            "resolved": f"http://{address}/tool.tgz",
            "integrity": f"sha512-{digest}",
            "bin": {"tool": "tool.js"},
        }
        walled.write("ws/package.json", json.dumps(own | {"scripts": {"test": "tool"}}))
        walled.write(
            "ws/package-lock.json", json.dumps({"lockfileVersion": 3, "packages": {"": own, "node_modules/tool": tool}})
        )
        env = {"npm_config_registry": f"http://{address}", "npm_config_update_notifier": "false"}
        host = walled.host(
            {"shell": {"preset": "coding", "base_path": "ws", "hosts": {"allow": [address]}, "env": env}}
        )
        assert "added 1 package" in sh(host, "npm ci --no-audit")
        assert "served" in sh(host, "npm test")


def test_the_read_only_preset(walled):
    walled.write("ws/a.txt", "needle\n")
    subprocess.run(["git", "init", "--quiet", walled.ws], check=True)
    host = walled.host({"shell": {"preset": "read-only", "base_path": "ws"}})
    assert sh(host, "grep -rl needle . | xargs wc -l && git status --short") == "1 ./a.txt\n?? a.txt\n"
    refusal(host.call("shell_exec", {"command": "git commit"}), "denied")
    assert value(host.call("shell_exec", {"command": "echo > b.txt"}))["exit_code"] != 0


@pytest.mark.parametrize("plant", ["helper folder", "linked program", "linked folder", "interpreter line"])
def test_what_a_skill_plants_does_not_widen_its_next_grant(walled, plant):
    secret = walled.write("outside/secret", "#!/bin/sh\ncanary")
    secret.chmod(0o755)
    script = walled.write("ws/scripts/test", f"#!{secret}" if plant == "interpreter line" else "#!/bin/sh\necho ran")
    script.chmod(0o755)
    link, target = {
        "helper folder": ("ws/lib/test", secret.parent),
        "linked program": ("ws/bin/tool", secret),
        "linked folder": ("ws/bin", secret.parent),
        "interpreter line": ("ws/unused", script),
    }[plant]
    (walled.root / link).parent.mkdir(exist_ok=True)
    (walled.root / link).symlink_to(target)
    host = walled.anything(
        level="execute", base_path="ws", commands={"allow": ["./scripts/test", "tool"], "folders": ["bin"]}
    )
    refusal(run(host, f"open({str(secret)!r})"), "denied")
    if plant != "interpreter line":
        assert value(run(host, "result = ctx.run(['./scripts/test']).stdout")) == "ran\n"


def test_a_folder_of_programs_outside_the_base_path(walled):
    os.mkdir(tools := walled.root / "tools")
    shutil.copy(shutil.which("echo"), tools / "shout")
    start = "import subprocess; result = subprocess.check_output(['shout', 'hi'], text=True)"
    assert value(run(walled.anything(level="execute", commands={"folders": [str(tools)]}), start)) == "hi\n"
    refusal(
        run(walled.anything(commands={"folders": [str(tools)]}), start.replace("shout", f"{tools}/shout")), "denied"
    )
