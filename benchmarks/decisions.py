"""How long a decision on a command line takes with 10 rules and with 1,000.

Run `python benchmarks/decisions.py`. It fails if any line takes more than twice as long with 1,000.
"""

import sys
import timeit
from functools import partial

from skillward_policies.commands import CommandRules

LINES = [
    "git status",
    "git -C repo push origin main",
    "cd src && git status --short | head -n 5",
    "find . -name '*.pyc' -exec rm {} +",
    'tool build ./*.py -- "$target"',
    "touch file",
]
ALLOW = ["git", "head", "find", "rm", "tool build"]
DENY = ["git push", "rm -rf", "sudo"]
# Most further rules name the programs in the lines, so that a look-up by program alone would not pass.
MORE_ALLOW = ["program{0}", "tool task{0}"]
MORE_DENY = ["git task{0}", "git status --option{0}", "rm --option{0} path{0}", "head file{0}"]


def rules(count: int) -> CommandRules:
    spare = count - len(ALLOW) - len(DENY)
    allow = [MORE_ALLOW[n % len(MORE_ALLOW)].format(n) for n in range(spare // 2)]
    deny = [MORE_DENY[n % len(MORE_DENY)].format(n) for n in range(spare - len(allow))]
    return CommandRules(ALLOW + allow, DENY + deny)


def microseconds(line: str, *rule_sets: CommandRules) -> list[float]:
    """The best of many short rounds, taken in turn so that other load falls on each set alike."""
    timers = [timeit.Timer(partial(each.judge_line, line)) for each in rule_sets]
    rounds = [[timer.timeit(50) / 50 * 1e6 for timer in timers] for _ in range(30)]
    return [min(times) for times in zip(*rounds, strict=True)]


def main() -> int:
    few, many = rules(10), rules(1000)
    worst = 0.0
    print(f"{'line':44}{'verdict':>8}{'10 rules':>11}{'1,000 rules':>13}{'ratio':>7}")
    for line in LINES:
        decision = few.judge_line(line)
        if decision != many.judge_line(line):
            sys.exit(f"the two sets of rules disagree on {line!r}, so their times cannot be compared")
        short, long = microseconds(line, few, many)
        worst = max(worst, long / short)
        verdict = "allowed" if decision.allowed else "refused"
        print(f"{line:44}{verdict:>8}{short:8.0f} µs{long:10.0f} µs{long / short:7.2f}")
    return int(worst > 2)


if __name__ == "__main__":
    sys.exit(main())
