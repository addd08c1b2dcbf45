import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import Project, refusal, value


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Project(tmp_path_factory.mktemp("memory")) as project:
        project.running = project.host({"memory": {"isolation": "shared"}})
        yield project


class User:
    def __init__(self, host, name):
        self.chat = host.conversation(name)

    def __call__(self, tool, **arguments):
        return self.chat.call(f"memory_{tool}", arguments)

    def recall(self, query, **more):
        return [memory["text"] for memory in value(self("recall", query=query, **more)) or []]


def test_each_user_has_their_own_and_forgetting_erases(site):
    ann, bob = User(site.running, "ann"), User(site.running, "bob")
    saved = value(ann("remember", text="The safe is behind the xylophonequartz"))
    assert value(ann("remember", text=saved["text"])) == saved
    assert bob("recall", query="safe").no_data and bob("forget", id=saved["id"]).no_data
    assert value(ann("recall", query="safe")) == [saved]
    assert not ann("forget", id=saved["id"]).no_data
    assert not any(b"xylophonequartz" in file.read_bytes() for file in site.home.rglob("memory.sqlite*"))
    assert ann("recall", query="safe").no_data
    assert value(ann("remember", text="new"))["id"] != saved["id"]
    refusal(ann("remember", text=" \n"), "invalid_arguments")
    assert "memories: 0" in value(site.running.health("memory"))


FACTS = {
    "What is the use of it, when the day is long?": ["?", "what is the"],
    "The wifi password is on the fridge": ["what is the wifi password?", 'wifi" OR (NEAR* -x:^', "passwords", "idg"],
    "Prefers C++ at work": ["c++", "prefer"],
    "Takes vitamin D and writes C#": ["c#", "D"],
    "Zoë lives on Große Straße in İzmir": ["zoe", "ZOE\u0308", "strasse", "izmir"],
    "我的猫叫小白，住在東京": ["猫", "東京", "小白在哪里", "猫喜欢什么"],  # noqa: RUF001
    "京都でコーヒーを飲むiPhone": ["京都", "ｺｰﾋｰ", "iphone"],
    "ฉันชอบกินข้าวผัด": ["ข้าว", "ผัด", "ฉ"],
    "고양이는 생선을 좋아한다": ["고양이", "생선"],
    "मुझे हिन्दी पसंद है": ["हिन्दी"],
    "يُحِبُّ القَهْوَة": ["القهوة", "قهوة"],
    "Любит зелёный ЧАЙ": ["чай", "зеленый"],
    "Friday is 🍕 day, 100% of the time": ["🍕", "%", "100"],
}


def test_the_best_match_comes_first_in_any_script(site):
    user = User(site.running, "polyglot")
    for text in FACTS:
        value(user("remember", text=text))
    for text, queries in FACTS.items():
        assert {query: user.recall(query)[:1] for query in queries} == {query: [text] for query in queries}
    assert user.recall("", limit=2) == list(FACTS)[:-3:-1]
    assert user.recall("where is the zebra") == user.recall("_") == user.recall("แมว") == []
    assert len(user.recall("fridge wifi work")) == 2 and "wifi" in user.recall("work fridge wifi")[0]
    assert user.recall(" ".join(map(str, range(100_000)))) == [list(FACTS)[-1]]


def test_any_text_finds_itself(site):
    user = User(site.running, "fuzz")

    @settings(max_examples=25)
    @given(st.text(st.sampled_from("\"'*^:()-+#{}\0 aN") | st.characters(codec="utf-8"), min_size=1).filter(str.strip))
    def check(text):
        saved = value(user("remember", text=text))
        assert user.recall(text) == [text]
        value(user("forget", id=saved["id"]))

    check()


def test_two_hosts_write_at_once_and_it_lasts(walled):
    hosts = [walled.host({"memory": {}}) for _ in range(2)]

    def fill(number):
        user = User(hosts[number % 2], "ann")
        return [value(user("remember", text=f"note {number} {index}"))["id"] for index in range(10)]

    with ThreadPoolExecutor() as pool:
        assert sorted(id for ids in pool.map(fill, range(4)) for id in ids) == list(range(1, 41))
    hosts[0].close()
    assert len(User(hosts[1], "ann").recall("note", limit=100)) == 40


def test_a_full_newer_or_damaged_store_is_refused_and_kept(project):
    host = project.host({"memory": {"max_file_size": "300KB", "isolation": "call"}})
    user = User(host, "ann")
    results = [user("remember", text=" ".join(f"w{n}x{i}" for i in range(2000))) for n in range(8)]
    assert "max_file_size" in refusal(results[-1], "limit_exceeded")
    value(user("forget", id=1))
    assert len(user.recall("w1x7")) == 1
    host.close()
    [file] = project.home.rglob("memory.sqlite")
    with closing(sqlite3.connect(file)) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (1,)
        db.execute("PRAGMA user_version = 2")
    user = User(project.host({"memory": {}}), "ann")
    assert "upgrade" in refusal(user("recall", query="a"), "unavailable")
    file.write_bytes(b"damaged" * 100)
    assert "not a database" in refusal(user("remember", text="a"), "unavailable")
    assert file.read_bytes() == b"damaged" * 100
