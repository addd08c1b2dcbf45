import os

import pytest


@pytest.fixture(scope="session")
def rigs(tmp_path_factory):
    """One cluster for all tests."""
    from ray_nodes import Nodes
    from ray_rig import Rig
    from support import Project

    with (
        Nodes(2) as nodes,
        Project(tmp_path_factory.mktemp("local")) as one,
        Project(tmp_path_factory.mktemp("ray")) as two,
    ):
        # Ray's workers must import nothing from the host's working directory, where a skill can write.
        os.chdir(two.write("ws/msgspec.py", "raise SystemExit('imported outside the wall')").parent)
        yield {"local": Rig(one, None), "cluster": Rig(two, nodes)}


@pytest.fixture
def rig(request, rigs):
    return rigs[getattr(request, "param", "cluster")]
