"""Measure every target, with namespaces and without, and draw the chart. It needs the `bench` extra and bubblewrap."""

import argparse
import compileall
import tempfile
from pathlib import Path

import calls
import inside
import interfaces
import processes
from rounds import Bench

ROOT = Path(__file__).parent.parent
PARTS = {
    "calls": calls.rows,
    "processes": processes.rows,
    "stdio": interfaces.over_stdio,
    "http": interfaces.over_http,
    "commands": interfaces.commands,
    "memory": interfaces.memory,
    "inside": inside.rows,
    "monty": calls.beside,
    "sandlock": processes.beside,
    "edits": interfaces.edits,
}


def draw(walled, bare, file):
    from matplotlib import pyplot, ticker

    pairs = [pair for pair in zip(walled, bare, strict=True) if pair[0].target][::-1]
    pyplot.rcParams.update({"svg.fonttype": "none", "font.size": 9})
    figure, axes = pyplot.subplots(figsize=(9, 0.27 * len(pairs) + 1), layout="constrained")
    places = range(len(pairs))
    axes.scatter([row.target for row, _ in pairs], places, marker="|", s=160, color="#c0392b", label="target")
    axes.scatter([row.ratio for row, _ in pairs], places, color="#1f5fa8", label="with namespaces")
    axes.scatter([row.ratio for _, row in pairs], places, facecolor="none", edgecolor="#1f5fa8", label="without")
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set_yticks(places, [row.name.replace("`", "") for row, _ in pairs])
    axes.set(xscale="log", xlabel="Skillward over the peer (lower is better)")
    axes.xaxis.set(major_locator=ticker.LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}")
    axes.grid(axis="y", alpha=0.25)
    axes.legend(loc="upper left")
    figure.savefig(file, metadata={"Creator": None, "Date": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, help="These parts, with namespaces, and no chart.")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--chart", type=Path, default=ROOT / "docs/performance.svg")
    options, results = parser.parse_args(), []
    for folder in ("policies", "sandbox", "plugins", "host"):  # as an install does, and has done for the peers
        compileall.compile_dir(ROOT / folder, quiet=1)
    for namespaces in (True,) if options.only else (True, False):
        print(
            f"\n{'With' if namespaces else 'Without'} namespaces: work; peer, ours (p99), theirs (p99), ratio, target"
        )
        with tempfile.TemporaryDirectory() as folder:
            bench = Bench(folder, namespaces, options.rounds)
            results.append([row for name in options.only or PARTS for row in PARTS[name](bench)])
    if not options.only:
        draw(*results, options.chart)


if __name__ == "__main__":
    main()
