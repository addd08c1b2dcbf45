"""The built-in skills on large inputs, each beside the same work done directly, with no wall.

python benchmarks/skills.py [memory] [files] [data] [--no-namespaces]
"""

import csv
import itertools
import os
import random
import re
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from rounds import compare

from skillward import Host
from skillward_plugins.builtin.memory.store import Store
from skillward_policies.model import Policy

RANDOM = random.Random(1)
WORDS = ["".join(RANDOM.choices("abcdefghiklmnoprstuvw", k=RANDOM.randint(3, 9))) for _ in range(20_000)]
WEIGHTS = list(itertools.accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))  # as in real prose


def sentence(words):
    return " ".join(RANDOM.choices(WORDS, cum_weights=WEIGHTS, k=words))


def caller(host):
    def call(tool, **arguments):
        result = host.call(tool, arguments)
        assert result.ok, result.text
        return result.value

    return call


def memory(folder, start):
    """100,000 entries. Directly: an FTS5 table with the same durability, stemming and ranking."""
    texts = [sentence(14) for _ in range(100_000)]
    with start({"memory": {}}) as host, closing(sqlite3.connect(folder / "direct.db", isolation_level=None)) as db:
        call = caller(host)
        call("memory_recall", query="")
        with closing(Store(next(folder.rglob("memory.sqlite")).parent, 10**8)) as store:
            store._db.execute("PRAGMA synchronous = OFF")  # only to fill it sooner
            for text in texts:
                store.add(text)
        db.executescript("PRAGMA journal_mode = WAL; CREATE VIRTUAL TABLE m USING fts5(text, tokenize=porter); BEGIN")
        db.executemany("INSERT INTO m VALUES (?)", zip(texts))
        db.execute("COMMIT")
        ranked = "SELECT rowid, text FROM m WHERE m MATCH ? ORDER BY bm25(m) LIMIT 10"
        for name, words in {"rare words": WORDS[3000:3003], "common words": WORDS[10:13]}.items():
            assert len(call("memory_recall", query=" ".join(words))) == 10
            compare(
                f"memory: recall, three {name}",
                lambda words=words: call("memory_recall", query=" ".join(words)),
                lambda words=words: db.execute(ranked, [" OR ".join(words)]).fetchall(),
                count=20,
                rounds=7,
            )
        compare(
            "memory: recall with no match (directly: LIKE)",
            lambda: call("memory_recall", query="zzz"),
            lambda: db.execute("SELECT text FROM m WHERE text LIKE '%zzz%' LIMIT 10").fetchall(),
            count=5,
            rounds=7,
        )
        compare(
            "memory: remember",
            lambda: call("memory_remember", text=sentence(14)),
            lambda: db.execute("INSERT INTO m VALUES (?)", [sentence(14)]),
            count=50,
            rounds=7,
        )
        ids = itertools.count(1)

        def erase():
            db.executescript(
                f"PRAGMA secure_delete = ON; DELETE FROM m WHERE rowid = {next(ids)};"
                "INSERT INTO m (m) VALUES ('optimize'); PRAGMA wal_checkpoint(TRUNCATE)"
            )

        compare("memory: forget, and erase", lambda: call("memory_forget", id=next(ids)), erase, count=1, rounds=5)


def files(folder, start):
    """50,000 files of 2 KB in 2,500 folders, 50 with a match, and a deny rule to check."""
    top, lines = folder / "tree", [sentence(7) + "\n" for _ in range(5000)]
    for number in range(50_000):
        file = top / f"{number // 1000}/{number // 20}/{number}.{'py' if number % 200 else 'md'}"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("".join(RANDOM.choices(lines, k=40)) + "def zz_needle_7():\n" * (number % 1000 == 0))
    pattern = r"def \w+_needle_[0-9]"

    def in_python():
        search, found = re.compile(pattern).search, []
        for parent, _, names in os.walk(top):
            for name in names:
                with open(os.path.join(parent, name), "rb") as file:
                    text = file.read().decode()
                found += filter(search, text.splitlines()) if search(text) else []
        return found

    def grep():
        return subprocess.run(["grep", "-rnE", pattern, top], capture_output=True, check=True).stdout.splitlines()

    with start({"files": {"base_path": top, "paths": {"deny": ["**/.env"]}}}) as host:
        call = caller(host)

        def search():
            return call("files_search", pattern=pattern)["items"]

        assert len(search()) == len(in_python()) == len(grep()) == 50
        compare("files: search (directly: os.walk and re)", search, in_python, count=1, rounds=5)
        compare("files: search (directly: grep -r)", search, grep, count=1, rounds=5)
        compare(
            "files: glob (directly: Path.glob)",
            lambda: call("files_glob", pattern="**/*.md"),
            lambda: list(top.glob("**/*.md")),
            count=1,
            rounds=5,
        )


def data(folder, start):
    """A CSV of 100 MB. Directly: csv and executemany, into a table in memory whose types are known."""
    (top := folder / "sheets").mkdir()
    notes = [sentence(5).replace(" ", ", ", 1) for _ in range(5000)]
    with open(top / "sales.csv", "w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "day", "region", "zip", "units", "price", "note"])
        for number in itertools.count(1):
            day, zip_code = f"2026-{number % 12 + 1:02}-{number % 28 + 1:02}", f"{RANDOM.randrange(10**5):05}"
            amounts = RANDOM.randrange(100), f"{RANDOM.random() * 500:.2f}"
            writer.writerow([number, day, WORDS[number % 20], zip_code, *amounts, RANDOM.choice(notes)])
            if number % 1000 == 0 and file.tell() >= 10**8:
                break
    sql = "SELECT region, count(*), round(sum(units * price)) FROM sales GROUP BY region"

    def load():
        db = sqlite3.connect(":memory:")
        db.execute("CREATE TABLE sales (id INTEGER, day TEXT, region TEXT, zip TEXT, units INTEGER, price REAL, note)")
        with open(top / "sales.csv", newline="") as file:
            db.executemany("INSERT INTO sales VALUES (?,?,?,?,?,?,?)", itertools.islice(csv.reader(file), 1, None))
        return db

    with start({"data": {"base_path": top}}) as host, closing(load()) as db:
        call = caller(host)

        def afresh():
            with host.conversation() as chat:
                caller(chat)("data_query", sql=sql)

        def directly():
            with closing(load()) as new:
                new.execute(sql).fetchall()

        assert call("data_query", sql=sql)["rows"] == list(map(list, db.execute(sql)))
        compare("data: first query, with loading", afresh, directly, count=1, rounds=3)
        for name, query in {"group by": sql, "sort all, take 1,000": "SELECT * FROM sales ORDER BY note"}.items():
            compare(
                f"data: later query, {name}",
                lambda query=query: call("data_query", sql=query),
                lambda query=query: db.execute(f"{query} LIMIT 1000").fetchall(),
                count=1,
                rounds=3,
            )


def main():
    wall = {"namespaces": "--no-namespaces" not in sys.argv}
    print("| Work | Skillward | Directly | Ratio |\n|---|---|---|---|")
    for part in [part for part in (memory, files, data) if part.__name__ in sys.argv] or (memory, files, data):
        with tempfile.TemporaryDirectory() as folder:
            part(Path(folder), lambda skills, home=f"{folder}/home": Host(Policy(skills=skills, wall=wall), home=home))


if __name__ == "__main__":
    main()
