from dataclasses import replace

import pytest

from skillward_policies.protections import Machine, Protection, missing

FULL = Machine(linux=True, landlock_abi=6, seccomp=True, broker=True, namespaces=True, supervision=True)


@pytest.mark.parametrize(
    ("changes", "lacking", "fix"),
    [
        ({}, "", ""),
        ({"namespaces": False, "landlock_abi": 3}, "carve-outs", "user namespaces"),
        ({"broker": False, "landlock_abi": 3}, "hosts", "listener"),
        ({"namespaces": False, "broker": False, "landlock_abi": 5}, "signals carve-outs hosts", "namespaces"),
        ({"landlock_abi": 2}, "files programs privacy", "Linux 6.2"),
        ({"seccomp": False, "broker": False}, "metadata programs network privacy hosts", "libseccomp"),
        ({"supervision": False}, "limits lifetime", "/proc"),
    ],
)
def test_what_is_missing_comes_with_its_fix(changes, lacking, fix):
    found = missing(replace(FULL, **changes), set(Protection))
    assert list(found) == lacking.split()
    assert fix in "".join(found.values())


def test_another_system_lacks_everything():
    found = missing(Machine(), set(Protection))
    assert found.keys() == set(Protection)
    assert all("WSL 2" in fix for fix in found.values())
