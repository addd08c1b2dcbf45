import json
import subprocess
import sys

from support import refusal


def test_every_protection_is_proved(every_wall):
    every_wall.policy({})
    done = every_wall.cli("doctor", "--json")
    report = json.loads(done.stdout)
    unproved = {line["protection"]: line["fix"] for line in report["protections"] if not line["proved"]}
    assert done.returncode == 0 and len(report["protections"]) == 10
    assert list(unproved) == ([] if report["machine"]["namespaces"] else ["carve-outs"])
    assert all("user namespaces" in fix for fix in unproved.values())


def test_a_missing_mechanism_stops_skills_and_names_the_fix(project):
    project.host({"files": {}}).close()  # so that its description is cached, and only the wall is in question
    project.wall = {"landlock_abi": 2}
    assert "Linux 6.2" in refusal(project.host({"files": {}}).call("files_list"), "unavailable")
    done = project.cli("doctor")
    assert done.returncode == 1 and "MISSING" in done.stdout and "Linux 6.2" in done.stdout


def test_on_another_system_policies_are_checked_and_skills_refused(project):
    """As near as Linux comes: its own modules and calls are taken away before Skillward is imported."""
    elsewhere = """
import asyncio, click, os, platformdirs, pydantic, rich.console, select, subprocess, sys, sysconfig
sysconfig.get_config_vars()
sys.platform = "darwin"
sys.modules.update(dict.fromkeys(["landlockpy", "pyseccomp", "fcntl", "resource", "termios", "skillward_sandbox.kernel"]))
del select.poll, select.epoll, os.pidfd_open, os.memfd_create, os.O_PATH, os.fork, os.register_at_fork
from skillward.cli import main
main()
"""

    def cli(*words):
        command = [sys.executable, "-c", elsewhere, "--policy", project.file, *words]
        return subprocess.run(command, env=project.environment, capture_output=True, text=True)

    project.policy({"files": {"base_path": "ws"}})
    checked, called, examined = cli("policy", "check"), cli("call", "files_list"), cli("doctor")
    assert (checked.returncode, checked.stderr) == (0, "")
    assert called.returncode == 1 and called.stderr.startswith("unavailable") and "WSL 2" in called.stderr
    assert examined.returncode == 1 and "WSL 2" in examined.stdout
    project.policy({"files": {"levl": "read"}})
    assert 'did you mean "level"' in cli("policy", "check").stderr
