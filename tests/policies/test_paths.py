import os

import pytest

from skillward_policies.paths import Patterns, anchor, within


@pytest.mark.parametrize(
    ("pattern", "matches", "misses"),
    [
        (
            "**/.env",
            [".env", "a/b/.env", ".env/inner", "new\nline/.env"],
            ["x.env", ".env2", "../other/.env"],
        ),
        ("*.pem", ["a.pem", "a/.pem"], ["a.pem2"]),
        ("keys/*.pem", ["keys/a.pem"], ["keys/sub/a.pem", "x/keys/a.pem"]),
        ("./top", ["top"], ["a/top"]),
        ("a/**", ["a", "a/b/c"], ["ab"]),
        ("a/**/z", ["a/z", "a/b/c/z"], ["a/bz"]),
        ("id_[a-r]s?", ["id_rsa"], ["id_zsa", "id_rs/a"]),
        ("x[!0-9]", ["xa"], ["x1"]),
        ("a+(b", ["a+(b"], ["aab"]),
    ],
)
def test_patterns(pattern, matches, misses):
    base = "/w[1]/s*"
    denied = Patterns(map(os.path.normpath, anchor(pattern, [base])))
    assert [path for path in matches + misses if denied.match(os.path.normpath(f"{base}/{path}"))] == matches


def test_no_patterns_match_nothing():
    assert not Patterns([]).match("/a")


def test_a_sibling_with_the_same_prefix_is_outside():
    assert [within(path, "/ws") for path in ("/ws", "/ws/a", "/ws2/a", "/")] == [True, True, False, False]
    assert within("/a", "/")
