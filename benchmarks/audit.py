"""`stats`, `errors` and a filtered `audit` on a million records beside a thousand. With --kills, killing hosts."""

import argparse
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

from skillward import Error, Policy, Result
from skillward.audit import AuditLog
from skillward.home import Home
from skillward.ticket import Ticket
from skillward.vault import Vault
from skillward_plugins.protocol import Caller
from skillward_policies.decision import Decision

CALL = 40e-6  # the records come no faster than a host can make calls
TRACEBACK = 'Traceback (most recent call last):\n  File "/skills/shop.py", line {}, in find\nKeyError: {}\n'


def fill(folder, count):
    """Through the host's own writer: 40 tools, 1,000 users, 2% denials, 1% exceptions. One user made 20 calls."""
    chance, began = random.Random(1), time.monotonic()
    log = AuditLog(Home(folder), None, Vault(Policy(), None))
    log.adopt(Policy())
    for number in range(count):
        user = f"user{chance.randrange(1000)}" if number % (count // 20) else "rare"
        skill, luck, error = f"skill{chance.randrange(8)}", chance.random(), None
        if luck < 0.02:
            error = Error("denied", f"{skill} may not read /data/{number}", rule="paths.read")
        elif luck < 0.03:
            error = Error("tool_error", f"KeyError: {number}", TRACEBACK.format(number % 3, number))
        if number == count - 100:
            recently = datetime.now(UTC)
        party = SimpleNamespace(caller=Caller(user, (), "0123456789abcdef", user))
        ticket = Ticket(f"{skill}_tool{chance.randrange(5)}", {"query": f"item {number}"}, party, None)
        ticket.route = SimpleNamespace(key=skill, decision=Decision(True, "enabled"))
        ticket.began -= chance.lognormvariate(-6, 1)
        log.call(ticket, Result(None, "", error))
        if not number % 1000:
            time.sleep(max(0, began + number * CALL - time.monotonic()))
    log.close()
    return {"folder": folder, "recently": recently.isoformat()}


def seconds(log, command):
    began = time.perf_counter()
    words, environment = command.format(**log).split(), os.environ | {"SKILLWARD_HOME": str(log["folder"])}
    done = subprocess.run([sys.executable, "-m", "skillward", *words], env=environment, capture_output=True, check=True)
    assert done.stdout
    return time.perf_counter() - began


def row(name, small, large):
    print(f"| {name} | {small * 1000:,.0f} ms | {large * 1000:,.0f} ms | {large / small:.1f} |", flush=True)


def queries(temp, count, rounds):
    logs = [fill(temp / "small", 1000), fill(temp / "large", count)]
    row("The first `stats` after writing", *(seconds(log, "stats") for log in logs))
    for command in (
        "stats",
        "stats --skill skill3",
        "errors",
        "audit --user rare",
        "audit --outcome denied --last 20",
        "audit --since {recently}",
    ):
        times = [[seconds(log, command) for log in logs] for _ in range(rounds)]
        row(f"`{command}`", *map(statistics.median, zip(*times, strict=True)))
    sizes = [
        sum(path.stat().st_size for path in temp.glob(part)) / 1e6 for part in ("large/**/*.jsonl", "large/cache/*")
    ]
    for log in logs:
        shutil.rmtree(log["folder"] / "cache")
    row("The first `stats` with the index deleted", *(seconds(log, "stats") for log in logs))
    row("`audit verify`", *(seconds(log, "audit verify") for log in logs))
    print(f"The large log takes {sizes[0]:.0f} MB, and its index {sizes[1]:.0f} MB.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--kills", type=int, help="instead, kill one of two calling hosts so many times")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp:
        if options.kills:
            sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
            from killing import kill_hosts

            print(f"{options.kills} kills lost none of {kill_hosts(Path(temp), options.kills):,} returned calls")
        else:
            queries(Path(temp), options.records, options.rounds)


if __name__ == "__main__":
    main()
