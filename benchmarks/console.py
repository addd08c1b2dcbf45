"""The console's pages in Chromium, with 1,000 skills and a million audit records."""

import argparse
import os
import statistics
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from audit import fill

from skillward import Host

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from consoles import Running, chromium

PLUGIN = '''
from skillward import skill, tool

@skill("NAME")
class Skill:
    """Does one thing."""

    @tool
    def add(self, a: int = 1, b: int = 2) -> int:
        """Add two numbers."""
        return a + b
'''


def project(root, count):
    """A tenth are Python files, and the rest SKILL.md packages. All are enabled."""
    names = [f"skill{number}" for number in range(count)]
    for folder in ("tools", "packages"):
        (root / folder).mkdir()
    for name in names[: count // 10]:
        (root / f"tools/{name}.py").write_text(PLUGIN.replace("NAME", name))
    for name in names[count // 10 :]:
        (root / "packages" / name).mkdir()
        (root / "packages" / name / "SKILL.md").write_text(
            f"---\nname: {name}\ndescription: Does one thing.\n---\nDo it."
        )
    tables = "".join(f"[skills.{name}]\n" for name in names)
    (policy := root / "policy.toml").write_text(f'plugins = ["tools", "packages"]\nconsole.edit = "tools"\n{tables}')
    with Host(policy, home=root / "home", watch=False) as host:
        host.skill("files")  # so that every description is cached
    return policy


def steps(page, url):
    """Each step's name, what the operator does, and what they then wait to see."""

    def load(address):
        return lambda: (page.goto("about:blank"), page.goto(f"{url}/#{address}"))

    def press(name):
        return lambda: page.click(f"button:text-is('{name}')")

    yield "Load Skills", load("skills"), ".row"
    yield "Filter them", lambda: page.fill("[type=search]", "skill77"), ".foot:has-text(' of ')"
    yield "Open one", lambda: page.click(".row"), ".rules"
    yield "Disable it", press("Disable"), "button:text-is('Enable')"
    yield "Enable it", press("Enable"), "button:text-is('Disable')"
    yield "Load Tools", load("tools"), ".row"
    yield "Load Activity", load("activity"), "body:has(.chart):has(.record)"
    yield "Load a file in the Editor", load("editor?name=skill1.py"), ".code"
    yield "Save it", press("Save"), "h3:text-is('Saved')"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--skills", type=int, default=1000)
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=5)
    options, times = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as temp, chromium() as browser:
        policy, home = project(Path(temp), options.skills), Path(temp, "home")
        fill(home, options.records)
        command = [sys.executable, "-m", "skillward", "--policy", policy, "console"]
        with closing(Running(command, os.environ | {"SKILLWARD_HOME": str(home)}, home)) as console:
            (page := browser.new_page()).goto(console.link)
            page.wait_for_selector(".row")
            for _ in range(options.rounds):
                for name, act, sight in steps(page, console.url):
                    began = time.perf_counter()
                    act()
                    page.locator(sight).first.wait_for()
                    times.setdefault(name, []).append(time.perf_counter() - began)
    for name, seconds in times.items():
        print(f"| {name} | {statistics.median(seconds):.2f} s |")


if __name__ == "__main__":
    main()
