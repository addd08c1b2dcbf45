"""How long a decision on a command, a host or a path takes with 10 rules and with 1,000.

Run `python benchmarks/decisions.py`. It fails if any takes more than twice as long with 1,000.
"""

import sys
import timeit
from functools import partial

from skillward_policies.grant import Grant

# Most further rules are near misses, so that a look-up by program, domain or folder alone would not pass.
RULES = {
    "allow_commands": (["git", "head", "find", "rm", "tool build"], ["program{0}", "tool task{0}"]),
    "deny_commands": (["git push", "rm -rf"], ["git task{0}", "git status --option{0}", "rm --option{0} path{0}"]),
    "allow_hosts": (["*.api.test:443", "10.0.0.0/8"], ["h{0}.api.test", "*.d{0}.test", "eu.api.test:1{0}"]),
    "deny_hosts": (["bad.api.test"], ["x{0}.api.test", "10.9.{1}.{2}"]),
    "read": (["/project"], ["/project{0}", "/data/{0}/files"]),
    "deny": (["/project/**/.env"], ["/project/**/*.x{0}", "/project/src/d{0}/*.py", "/project/**/key{0}*"]),
}
QUESTIONS = {
    "git status": lambda grant: grant.judge_command("git status"),
    "git -C repo push origin main": lambda grant: grant.judge_command("git -C repo push origin main"),
    "cd src && git status -s | head": lambda grant: grant.judge_command("cd src && git status -s | head"),
    "find . -name '*.pyc' -exec rm {} +": lambda grant: grant.judge_command("find . -name '*.pyc' -exec rm {} +"),
    "connect to eu.api.test:443": lambda grant: grant.hosts.judge("eu.api.test", 443, "10.1.1.1"),
    "connect to other.test:80": lambda grant: grant.hosts.judge("other.test", 80),
    "read /project/src/app/main.py": lambda grant: grant.judge_path("/project/src/app/main.py", write=False),
    "read /project/src/.env": lambda grant: grant.judge_path("/project/src/.env", write=False),
    "read /etc/hostname": lambda grant: grant.judge_path("/etc/hostname", write=False),
}


def grant_with(count):
    """Half of `count` rules allow and half deny, for each of commands, hosts and paths."""
    fields = {
        name: (*fixed, *(more[n % len(more)].format(n, *divmod(n, 256)) for n in range(count // 2 - len(fixed))))
        for name, (fixed, more) in RULES.items()
    }
    return Grant("bench", "policy", None, "execute", **fields | {"read": frozenset(fields["read"])})


def main():
    grants, worst = (grant_with(10), grant_with(1000)), 0.0
    print(f"{'':36}{'verdict':>8}{'10 rules':>11}{'1,000 rules':>13}{'ratio':>7}")
    for name, ask in QUESTIONS.items():
        decision, same = map(ask, grants)
        assert decision == same, name
        timers = [timeit.Timer(partial(ask, grant)) for grant in grants]
        # The best of many short rounds, taken in turn so that other load falls on both alike.
        rounds = [[timer.timeit(50) / 50 * 1e6 for timer in timers] for _ in range(30)]
        few, many = map(min, zip(*rounds, strict=True))
        worst = max(worst, many / few)
        print(
            f"{name:36}{'allowed' if decision.allowed else 'refused':>8}{few:8.1f} µs{many:10.1f} µs{many / few:7.2f}"
        )
    return int(worst > 2)


if __name__ == "__main__":
    sys.exit(main())
