"""CPython's own tests, from the interpreter's installation, give the same results as a skill as outside."""

import json
import subprocess
import sys

import pytest

from support import WALLS, Project, run, value

MODULES = "json re decimal csv sqlite3 zipfile tempfile shutil pathlib threading"
SUITE = """
import importlib, unittest
from test import support
support.use_resources, support.verbose = [], 0

class Outcomes(unittest.TestResult):
    passed = ()
    def addSuccess(self, test):
        self.passed += ((test, ""),)

outcomes = Outcomes()
unittest.defaultTestLoader.loadTestsFromModule(importlib.import_module("test.test_MODULE")).run(outcomes)
kinds = {"passed": outcomes.passed, "skipped": outcomes.skipped, "failed": outcomes.failures + outcomes.errors}
result = {test.id(): [kind, why[-600:]] for kind, tests in kinds.items() for test, why in tests}
"""


# What the policy below does not grant, and the words in which a test that needs it reports that.
NOT_GRANTED = {
    "writing Python's installation": "requires write access to the installed location",
    "an unlisted program": "ziptestdata/exe_with_z",
}


def outside(module, folder):
    """With no wall, and no capabilities: root's would pass tests that are about root, and skip others."""
    (folder / "temp").mkdir()
    code = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"  # a background job ignores it
        "from skillward_sandbox.kernel import drop_privileges; drop_privileges()"
        f"{SUITE.replace('MODULE', module)}import json; json.dump(result, open('results.json', 'w'))"
    )
    environment = {
        "PATH": "/usr/bin:/bin",
        "LANG": "C.UTF-8",
        "HOME": folder / "temp",
        "TMPDIR": folder / "temp",
    }
    subprocess.run([sys.executable, "-c", code], cwd=folder, env=environment, capture_output=True, check=True)
    return json.loads((folder / "results.json").read_text())


@pytest.mark.parametrize("module", MODULES.split())
def test_the_same_results(module, tmp_path_factory):
    expected = outside(module, tmp_path_factory.mktemp("outside"))
    assert sum(kind == "passed" for kind, _ in expected.values()) > 50
    for name, wall in WALLS.items():
        with Project(tmp_path_factory.mktemp(name), wall) as project:
            commands = {"allow": ["python", "tar", "zip", "unzip"]}
            host = project.anything(level="execute", base_path="ws", timeout="5m", commands=commands)
            got = value(run(host, SUITE.replace("MODULE", module)))
        assert got.keys() == expected.keys()
        different = {test: why for test, (kind, why) in got.items() if kind != expected[test][0]}
        print(f"test_{module}, wall {name}: {len(got)} tests, {len(different)} differ")
        assert {
            test: why for test, why in different.items() if not any(map(why.__contains__, NOT_GRANTED.values()))
        } == {}
