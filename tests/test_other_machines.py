"""The wall's tests again, as the other kind of user, and where the kernel really refuses namespaces."""

import os
import re
import subprocess
import sys
import tempfile

import pytest

from support import MACHINE, ROOT

OTHER_USER = (
    ["unshare", "--mount", sys.executable, ROOT / "tests/sandbox/ordinary_user.py"]
    if os.geteuid() == 0
    else ["unshare", "--map-root-user"]
)
# The setting belongs to the user namespace that `unshare` has just made, and ends with it.
NO_NAMESPACES = [
    "unshare",
    "--map-root-user",
    "sh",
    "-c",
    'echo 0 >/proc/sys/user/max_user_namespaces && exec "$@"',
    "-",
]
MACHINES = {
    "other user": (
        OTHER_USER,
        [
            *(f"tests/sandbox/test_{name}.py" for name in ("forbidden", "carve_outs", "separation", "ordinary_code")),
            "tests/sandbox/test_limits.py::test_a_limit_holds_over_the_tree",
        ],
        "namespaces",
    ),
    "no namespaces": (
        NO_NAMESPACES,
        ["tests/sandbox/test_forbidden.py", "tests/host/test_doctor.py"],
        "none",
    ),
}


@pytest.mark.parametrize("name", MACHINES if MACHINE.namespaces else [])
def test_the_wall_holds(name):
    wrapper, tests, first_wall = MACHINES[name]
    with tempfile.TemporaryDirectory() as temp:
        os.chmod(temp, 0o777)
        pytest_again = [
            sys.executable,
            "-m",
            "pytest",
            "-p",
            "no:cacheprovider",
            f"--basetemp={temp}/t",
            *tests,
        ]
        path = os.pathsep.join([os.path.dirname(sys.executable), os.defpath])
        environment = {
            "PATH": path,
            "HOME": temp,
            "HYPOTHESIS_STORAGE_DIRECTORY": temp,
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        done = subprocess.run([*wrapper, *pytest_again], cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr
    assert f"walls tested: {first_wall}," in done.stdout
    assert re.search(r"= \d{3,} passed in", done.stdout)
