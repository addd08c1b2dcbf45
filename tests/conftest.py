import pytest
from hypothesis import settings

pytest.register_assert_rewrite("support")

from support import EVERY_WALL, MACHINE, WALLS, Project  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_report_header():
    return f"Landlock ABI {MACHINE.landlock_abi}; walls tested: {', '.join(EVERY_WALL)}"


@pytest.fixture
def project(tmp_path):
    """With the best wall that this machine has."""
    with Project(tmp_path) as project:
        yield project


@pytest.fixture(params=WALLS)
def walled(request, tmp_path):
    """With namespaces, and without."""
    with Project(tmp_path, WALLS[request.param]) as project:
        yield project


@pytest.fixture(params=EVERY_WALL)
def every_wall(request, tmp_path):
    """Those two, and each as on an older kernel."""
    with Project(tmp_path, EVERY_WALL[request.param]) as project:
        yield project
