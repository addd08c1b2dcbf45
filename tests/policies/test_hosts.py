"""Address guards, as pure decisions. Nothing here connects to anything."""

import pytest

from skillward_policies.hosts import HostRules

NOT_PUBLIC = """127.0.0.1 127.9.9.9 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.169.254 100.64.0.1 192.0.0.192 198.18.0.1
    224.0.0.1 255.255.255.255 :: ::1 fe80::1 fd00:ec2::254 fec0::1 ff02::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a9fe:a9fe
    64:ff9b:1::1 2002:a00:1:: 2001::1"""


@pytest.mark.parametrize("address", NOT_PUBLIC.split())
def test_an_address_that_is_not_public_needs_its_own_rule(address):
    rules = HostRules(["*", "api.test"])
    assert not rules.judge(address, 80).allowed
    refused = rules.judge("api.test", 80, address)
    assert not refused.allowed
    assert HostRules(["api.test", refused.want[1]]).judge("api.test", 80, address).allowed


@pytest.mark.parametrize(
    ("allow", "deny", "allowed", "refused"),
    [
        (["API.Test."], [], ["api.test 1", "api.test 443"], ["x.api.test 1", "api.test.evil.test 1", "8.8.8.8 1"]),
        (["*.a.test:443"], [], ["x.a.test 443", "x.y.a.test 443"], ["a.test 443", "xa.test 443", "x.a.test 80"]),
        (["a.test:8000-8002"], [], ["a.test 8000", "a.test 8002"], ["a.test 8003"]),
        (["bücher.test"], [], ["xn--bcher-kva.test 1"], ["bucher.test 1"]),
        (
            ["*"],
            ["*.bad.test", "8.8.4.0/24", "*:25"],
            ["a.test 1", "8.8.8.8 1"],
            ["x.bad.test 1", "8.8.4.4 1", "8.8.8.8 25"],
        ),
        (
            ["10.0.0.0/8:5432"],
            ["10.0.0.1"],
            ["10.9.9.9 5432"],
            ["10.9.9.9 22", "10.0.0.1 5432", "::ffff:10.0.0.1 5432"],
        ),
        (["localhost:80"], [], ["localhost 80", "127.0.0.1 80", "::1 80"], ["127.0.0.2 80", "localhost 81"]),
        (["[::1]:80", "fd00::/8"], [], ["::1 80", "fd00::5 9"], ["::1 81", "127.0.0.1 80"]),
        (["*", "unix:/run/a"], [], ["unix:/run/a 1"], ["unix:/run/b 1"]),
    ],
)
def test_rules(allow, deny, allowed, refused):
    rules = HostRules(allow, deny)
    assert [case for case in allowed + refused if rules.judge(case.split()[0], int(case.split()[1])).allowed] == allowed


def test_a_denied_address_stays_closed_under_any_name():
    decision = HostRules(["*"], ["8.8.4.4"]).judge("alias.test", 443, "8.8.4.4")
    assert (decision.allowed, decision.rule, decision.want) == (False, "hosts.deny", None)


def test_only_an_allowed_name_is_looked_up():
    rules = HostRules(["*.a.test:443"], ["no.a.test", "half.a.test:80"])
    assert [rules.may_look_up(name) for name in ("x.a.test", "half.a.test", "no.a.test", "b.test")] == [
        True,
        True,
        False,
        False,
    ]
