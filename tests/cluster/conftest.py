import pytest


@pytest.fixture(scope="session")
def rigs(tmp_path_factory):
    """One cluster for all tests."""
    from rig import Rig

    from ray_nodes import Nodes
    from support import Project

    with (
        Nodes(2) as nodes,
        Project(tmp_path_factory.mktemp("local")) as one,
        Project(tmp_path_factory.mktemp("ray")) as two,
    ):
        yield {"local": Rig(one, None), "cluster": Rig(two, nodes)}


@pytest.fixture
def rig(request, rigs):
    return rigs[getattr(request, "param", "cluster")]
