"""Ordinary Python works behind every wall, under default limits."""

import subprocess

import pytest

from support import EVERY_WALL, Project, run, value

PROGRAMS = {
    "process pool": """
        from concurrent.futures import ProcessPoolExecutor
        with ProcessPoolExecutor() as pool:
            result = list(pool.map(abs, [-1, -2])) == [1, 2]
    """,
    "multiprocessing": """
        import multiprocessing as mp
        counter, queue, event = mp.Value("i", 0), mp.Queue(), mp.Event()
        def work():
            event.wait()
            for _ in range(200):
                with counter.get_lock():
                    counter.value += 1
            queue.put("done")
        workers = [mp.Process(target=work) for _ in range(3)]
        [worker.start() for worker in workers]
        event.set()
        answers = [queue.get() for _ in workers]
        [worker.join() for worker in workers]
        with mp.Pool(2) as pool:
            result = (counter.value, answers, pool.map(abs, [-3])) == (600, ["done"] * 3, [3])
    """,
    "a manager, over its own Unix socket": """
        import multiprocessing as mp
        with mp.Manager() as manager:
            shared = manager.dict()
            (worker := mp.Process(target=shared.update, args=[{"a": 1}])).start()
            worker.join()
            result = dict(shared) == {"a": 1}
    """,
    "numpy": "import numpy; result = bool((numpy.ones((300, 300)) @ numpy.ones((300, 300)) == 300).all())",
    "pandas": """
        import pandas
        pandas.DataFrame({"k": ["a", "a"], "v": [1, 2]}).to_csv("frame.csv")
        result = pandas.read_csv("frame.csv").groupby("k").v.sum().to_dict() == {"a": 3}
    """,
    "tempfile": """
        import os, tempfile
        with tempfile.NamedTemporaryFile(dir=tempfile.mkdtemp()) as file, tempfile.TemporaryFile() as unnamed:
            result = os.path.exists(file.name) and unnamed.write(b"x") == 1
    """,
    "git": """
        import subprocess
        result = subprocess.run("git status >/dev/null", shell=True).returncode == 0
    """,
    "sqlite3": """
        import sqlite3
        database = sqlite3.connect("data.db")
        database.executescript("pragma journal_mode=wal; create table t(x); insert into t values (7)")
        result = database.execute("select x from t").fetchall() == [(7,)]
        database.close()
    """,
    "zoneinfo": """
        import datetime, zoneinfo
        result = datetime.datetime(2020, 7, 1, tzinfo=zoneinfo.ZoneInfo("Europe/Paris")).tzname() == "CEST"
    """,
    "threads": """
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(16) as pool:
            result = sum(pool.map(abs, range(100))) == 4950
    """,
    "asyncio in a sync tool": """
        import asyncio
        async def main():
            process = await asyncio.create_subprocess_exec("git", "--version", stdout=-1)
            return await asyncio.to_thread(bool, (await process.communicate())[0])
        result = asyncio.run(main())
    """,
    "copy2": """
        import os, shutil
        open("a", "w").close()
        os.chmod("a", 0o640); os.utime("a", (5, 5)); os.setxattr("a", "user.tag", b"v")
        copy = os.stat(shutil.copy2("a", "b"))
        result = (copy.st_mode & 0o777, copy.st_mtime, os.getxattr("b", "user.tag")) == (0o640, 5, b"v")
    """,
    "chmod +x": """
        import os
        open("tool", "w").close()
        result = ctx.run(["chmod", "+x", "tool"]).exit_code == 0 and os.access("tool", os.X_OK)
    """,
    "signals to its own": """
        import os, signal, subprocess
        child = subprocess.Popen(["sh", "-c", "read x"], stdin=-1, start_new_session=True)
        os.killpg(child.pid, signal.SIGTERM)
        caught = []
        signal.signal(signal.SIGUSR1, lambda *_: caught.append(1))
        signal.raise_signal(signal.SIGUSR1)
        result = child.wait() == -signal.SIGTERM and caught == [1]
    """,
    "the machine's facts": """
        import getpass, mimetypes, os, platform, ssl, uuid
        facts = getpass.getuser(), os.cpu_count(), platform.platform(), uuid.uuid4(), mimetypes.guess_type("a.png")[0]
        result = all(facts) and ssl.create_default_context().cert_store_stats()["x509"] > 0
    """,
}


@pytest.fixture(scope="module", params=EVERY_WALL)
def host(request, tmp_path_factory):
    with Project(tmp_path_factory.mktemp("ordinary"), EVERY_WALL[request.param]) as project:
        subprocess.run(["git", "init", "--quiet", project.ws], check=True)
        yield project.anything(level="execute", base_path="ws", git="write", commands={"allow": ["git", "sh", "chmod"]})


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_works(host, name):
    assert value(run(host, PROGRAMS[name])) is True


def test_a_library_that_starts_a_thread_on_import(every_wall):
    every_wall.plugin(
        "threaded",
        """
        import queue, threading
        asked, answered = queue.Queue(), queue.Queue()
        threading.Thread(target=lambda: [answered.put(n * 2) for n in iter(asked.get, None)], daemon=True).start()

        @skill("threaded")
        class Threaded:
            @tool
            def double(self, n: int) -> int:
                asked.put(n)
                return answered.get()
        """,
    )
    host = every_wall.host({"threaded": {}})
    assert [value(chat.call("threaded_double", {"n": 4})) for chat in (host, host.conversation())] == [8, 8]


def test_a_file_opened_on_import_is_not_shared_by_workers(walled):
    walled.plugin(
        "reader",
        """
        FILE = open(__file__, "rb", buffering=0)

        @skill("reader")
        class Reader:
            @tool
            def start(self) -> str:
                return FILE.read(4).decode()
        """,
    )
    host = walled.host({"reader": {"isolation": "call"}})
    assert [value(host.call("reader_start")) for _ in range(2)] == ["from", "from"]


def test_forks_draw_different_random_numbers(project):
    project.plugin(
        "dice",
        """
        import random, numpy.random

        @skill("dice")
        class Dice:
            @tool
            def roll(self) -> list[float]:
                return [random.random(), numpy.random.random()]
        """,
    )
    host = project.host({"dice": {"isolation": "call"}})
    assert len({number for _ in range(3) for number in value(host.call("dice_roll"))}) == 6
