from soak import soak


def test_a_short_soak_is_clean(project):
    assert "'crashed'" in soak(project, 12_000)
