import shutil
import sqlite3
from contextlib import closing
from itertools import count

import pytest

from support import Project, refusal, value

SHOP = """
CREATE TABLE items (id INTEGER PRIMARY KEY, name TEXT, extra);
INSERT INTO items VALUES (9007199254740993, 'pen', x'00ff'), (1, CAST(x'e9' AS TEXT), 9e999);
CREATE VIEW names AS SELECT name FROM items;
CREATE VIRTUAL TABLE notes USING fts5(body);
INSERT INTO notes VALUES ('blue ink');
CREATE VIRTUAL TABLE boxes USING rtree(id, low, high);
INSERT INTO boxes VALUES (1, 0, 2);
"""
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)"
NUMBERS = count()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The wall would let it write here, so what refuses is the engine."""
    with Project(tmp_path_factory.mktemp("data")) as project:
        with closing(sqlite3.connect(project.ws / "shop #1.db")) as db:
            db.executescript(SHOP)
        project.running = project.host({"data": {"base_path": "ws", "level": "write", "max_output": "1MB"}})
        yield project


@pytest.fixture
def query(site):
    return lambda sql, path=".", **csv: site.running.call("data_query", {"sql": sql, "path": path, "csv": csv})


@pytest.fixture
def sheet(site, query):
    def ask(content, sql="SELECT * FROM t", **csv):
        (folder := site.ws / f"sheet{next(NUMBERS)}").mkdir()
        (folder / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return query(sql, f"{folder}/t.csv", **csv)

    return ask


def rows(result):
    return value(result)["rows"]


def test_a_database_is_listed_and_read(site, query):
    tables = value(site.running.call("data_tables", {"path": "shop #1.db"}))["items"]
    assert [column["name"] for table in tables if table["name"] == "items" for column in table["columns"]] == ["id", "name", "extra"]  # fmt: skip
    for sql, expected in {
        "SELECT * FROM items": [[1, "\\xe9", "inf"], [9007199254740993, "pen", "x'00ff'"]],
        """SELECT "name", '"a"' FROM names WHERE name = 'pen'; -- "end""": [["pen", '"a"']],
        "SELECT body FROM notes('ink'), boxes, json_each('[1]') WHERE high > 1": [["blue ink"]],
        "SELECT count(*) FROM pragma_table_info('items')": [[3]],
    }.items():
        assert rows(query(sql, "shop #1.db")) == expected
    assert query("SELECT 1 FROM items WHERE 0", "shop #1.db").no_data
    assert "no such column" in refusal(query('SELECT "nmae" FROM items', "shop #1.db"), "tool_error")
    assert "SQLite 3" in value(site.running.health("data"))


def test_the_engine_refuses_every_write(site, query):
    site.write("ws/items.csv", "id\n1\n")
    before = {path: path.read_bytes() for path in site.ws.iterdir() if path.is_file()}
    for path in ("shop #1.db", "items.csv"):
        assert value(query("SELECT * FROM items", path))
        for sql in (
            *("DELETE FROM items", "WITH a AS (SELECT 1) UPDATE items SET id = 5 RETURNING id", "DROP TABLE items"),
            *("CREATE TEMP TABLE t (a)", "ATTACH 'new.db' AS new", "VACUUM INTO 'copy.db'", "VACUUM", "BEGIN"),
            *("PRAGMA query_only = OFF", "PRAGMA user_version = 7", "PRAGMA journal_mode = WAL", "ANALYZE"),
            *("UPDATE sqlite_master SET sql = ''", "SELECT load_extension('x')", "PRAGMA hard_heap_limit = 1"),
        ):
            assert "read-only" in refusal(query(sql, path), "denied"), sql
        assert "one statement" in refusal(query("SELECT 1; DELETE FROM items", path), "tool_error")
    assert not query("SELECT optimize(notes) FROM notes", "shop #1.db").ok
    assert {path: path.read_bytes() for path in site.ws.iterdir() if path.is_file()} == before
    assert rows(query("SELECT * FROM items", "items.csv")) == [[1]]


def test_wal_files_in_a_read_only_folder(walled):
    host = walled.host({"data": {"base_path": "ws"}})
    outside = walled.write("outside.csv", "a\ncanary\n")
    (walled.ws / "link.csv").symlink_to(outside)

    def total(path):
        return rows(host.call("data_query", {"sql": "SELECT sum(a) FROM t", "path": path}))[0][0]

    with closing(sqlite3.connect(walled.ws / "live.db", isolation_level=None)) as db:
        db.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (a); INSERT INTO t VALUES (1)")
        assert total("live.db") == 1
        db.executescript("INSERT INTO t VALUES (2); BEGIN; INSERT INTO t VALUES (100)")
        assert total("live.db") == 3
        for end in ("", "-wal"):
            shutil.copy(walled.ws / f"live.db{end}", walled.ws / f"copy.db{end}")
    assert total("live.db") == total("copy.db") == 3
    assert sorted(path.name for path in walled.ws.iterdir()) == ["copy.db", "copy.db-wal", "link.csv", "live.db"]
    assert [table["path"] for table in value(host.call("data_tables"))["items"]] == ["copy.db", "live.db"]
    refusal(host.call("data_query", {"sql": "SELECT * FROM link", "path": "link.csv"}), "denied")
    assert "no table link" in refusal(host.call("data_query", {"sql": "SELECT * FROM link"}), "tool_error")


def test_limits_end_the_query_and_not_the_worker(project, query):
    many = value(query(f"{ENDLESS} SELECT i FROM n"))
    assert (len(many["rows"]), many["truncated"]) == (1000, True)
    wide = value(query(f"{ENDLESS} SELECT zeroblob(100000) FROM n"))
    assert (len(wide["rows"]), wide["truncated"]) == (3, True)
    for sql in ("SELECT zeroblob(900000)", "SELECT randomblob(900000000)"):
        refusal(query(sql), "limit_exceeded")
    with open(project.ws / "huge.csv", "wb") as file:
        file.write(b"a\n")
        file.truncate(200_000_000)
    spilled = f"SELECT count(DISTINCT i || zeroblob(1000)) FROM ({ENDLESS} SELECT i FROM n LIMIT 5000)"
    assert rows(
        project.host({"data": {"base_path": "ws", "max_file_size": "100KB"}}).call("data_query", {"sql": spilled})
    ) == [[5000]]
    host = project.host({"data": {"base_path": "ws", "config": {"query_seconds": 0.05}}})
    assert "query_seconds" in refusal(host.call("data_query", {"sql": f"{ENDLESS} SELECT max(i) FROM n"}), "timeout")
    assert "skills.data.memory" in refusal(host.call("data_query", {"sql": "SELECT * FROM huge"}), "limit_exceeded")


def test_a_folders_files_are_joined_and_followed(site, query):
    site.write("ws/shop/People.csv", "id,name\n1,Ann\n")
    orders = site.write("ws/shop/2024 orders.tsv", "person\tsum\n1\t5\n")
    site.write("ws/shop/broken.csv", 'a\n"')
    names = [table["name"] for table in value(site.running.call("data_tables", {"path": "shop"}))["items"]]
    assert names == ["_2024_orders", "People", "broken"]
    join = "SELECT name, sum FROM people JOIN _2024_orders ON id = person"
    assert rows(query(join, "shop")) == [["Ann", 5]]
    orders.write_text("person\tsum\n1\t6\n")
    assert rows(query(join, "shop")) == [["Ann", 6]]
    orders.unlink()
    assert "Here: People, broken" in refusal(query(join, "shop"), "tool_error")


def test_one_files_encoding_is_not_applied_to_another(site, query):
    site.write("ws/mixed/new.csv", "id,name\n1,Zoë\n")
    (site.ws / "mixed/old.csv").write_text("id,city\n1,Köln\n", "cp1252")
    join = "SELECT name, city FROM new JOIN old USING (id)"
    assert "new, old" in refusal(query(join, "mixed", encoding="cp1252"), "invalid_arguments")
    assert rows(query(join, "mixed", encoding="cp1252", only=["OLD"])) == [["Zoë", "Köln"]]


def test_a_file_reads_the_same_however_it_was_saved(sheet):
    for content, options in [
        ("name,price\nZoë,1234.5\nBob,\n", {}),
        ('\ufeff"name";"price"\r\nZoë;1.234,50\r\n;\r\n\r\nBob;\r\n', {}),
        ("name\tprice\t\rZoë\t1,234.5\t\rBob\tNA\t", {}),
        ("sep=|\nname|price\nZoë|1234,5\nBob|\n", {}),
        ('name, price\n"Zoë", 1234.5\nBob, \n', {}),
        ("Prices,\n,\nname,price\nZoë,1234.5\nBob,\n", {}),
        ("name,price\nZoë,1234.5\nBob\n", {"ragged": "pad"}),
        ("name,price\nZoë,1234.5\nBob,\nTotal,1234.5\n", {"total_row": "skip"}),
        ("name,price\nZoë,1234.5\nBob,\n".encode("utf-16"), {"encoding": "utf-16"}),
    ]:
        table = value(sheet(content, **options))
        assert (table["columns"], table["rows"]) == (["name", "price"], [["Zoë", 1234.5], ["Bob", None]]), content
    odd = value(sheet('a,A,,a_2,"x""; --"\n"l1\r\nl2","q""q",1,2,3\n'))
    assert (odd["columns"], odd["rows"]) == (["a", "A_3", "column3", "a_2", 'x"; --'], [["l1\r\nl2", 'q"q', 1, 2, 3]])
    assert rows(sheet("n\n12\xa0\n 3\n", "SELECT max(n) FROM t")) == [[12]]
    assert rows(sheet("x,1\ny,2\n", header_line=0)) == [["x", 1], ["y", 2]]
    assert value(sheet("land,2020,2021\nx,1,2\n"))["columns"] == ["land", "2020", "2021"]


def test_what_is_unclear_is_refused_with_its_cause(sheet):
    for content, cause in {
        b"a,b\ncaf\xe9,1\n": "csv.encoding",
        "a,b\n".encode("utf-16-le"): "UTF-16",
        'a,b\n"x\ny",1\n1,2,3\n': "but 3 at line 4",
        "a,b\n1,2\n3\n": "but 1 at line 3",
        'a,b\n1,2\n"x,1\n2,3\n': "never closed in the row at line 3",
        "Report\na,b\n1,2\n3,4\n": "csv.header_line: 2",
        "x,1\ny,2\n": "csv.header_line: 0",
        "a,b\nx,1\nTotal,1\n": "csv.total_row",
        "a,b\n" + "1,2\n" * 110_000 + "1,\0\n": "NUL",
        "": "no rows",
    }.items():
        assert cause in refusal(sheet(content), "tool_error")
    refusal(sheet("a\n", encoding="zlib"), "invalid_arguments")


def test_a_first_row_of_data_is_not_taken_for_names(sheet):
    for content in ("Ann,Paris\nBob,Rome\n", "Ann,a@x.org\nBob,b@x.org\n", "Ann,NA\nBob,3\n", "1,2,N/D\n4,5,6\n", "city\ntown\ncity\n"):  # fmt: skip
        assert "csv.header_line: 0 if it has no header, or 1" in refusal(sheet(content), "tool_error"), content
        assert len(rows(sheet(content, header_line=0))) == content.count("\n")
    for content in ("1,N/D\n3,4\n", "Ann,?\nBob,3\n", "Ann,1990,2005\nBob,1985,2010\n", "Ann,1,2\nBob,3,5\n", "Ann,Paris,unknown\nBob,Paris,3\n", "Ann,1/2/2020,none\nBob,3/4/2020,5\n"):  # fmt: skip
        assert "may be column names or a row of data" in refusal(sheet(content), "tool_error"), content
    for content in ("Wer,2021,Summe\nAnn,5,5\n", "Wer,0,1,2,3\nAnn,5,5,5,5\n", "Wo,1/22/20\nBonn,4\n", "city,name,size\nBonn,name,20\n"):  # fmt: skip
        assert len(rows(sheet(content))) == 1, content
    for content in ("Name,Home\nAnn,Paris\n", "Wer,Wann\nAnn,2020-01-01\n", "stadt,land\nBonn,DE\n", ",Wer\n0,Ann\n"):
        assert len(rows(sheet(content))) == 1, content
    assert "first row" in value(sheet("Name,Home\nAnn,Paris\n"))["notes"][0]


def test_a_table_stays_loaded_while_other_paths_are_queried(site, query):
    def loaded():
        return rows(query("SELECT total_changes() FROM kept", "one"))

    site.write("ws/one/kept.csv", "n\n1\n")
    site.write("ws/two/other.csv", "n\n2\n")
    site.write("ws/three/KEPT.csv", "n\n3\n")
    [[before]] = loaded()
    assert rows(query("SELECT n FROM other", "two")) == [[2]]
    assert loaded() == [[before + 1]]  # the other file's one row
    assert "no table other" in refusal(query("SELECT n FROM other", "one"), "tool_error")
    assert rows(query("SELECT n FROM kept", "three")) == [[3]]
    assert query("SELECT name FROM sqlite_schema", "two").no_data


def test_no_value_is_changed_by_its_type(sheet):
    kept = [
        *(["007", "12"], ["+4930123", "5"], ["9223372036854775808", "1"], ["9007199254740993", "0.5"]),
        *(["1.10", "1.9"], ["1E5", "2E3"], ["0.12345678901234567891", "1.5"], ["1.0e+999", "1.0"], ["1_000", "2"]),
        *(["612 345 678", "699 111 222"], ["192.168.100.200", "10.100.100.100"], ["2,3", "4,5"], ["NA", "US"]),
    ]
    numbers = [[9223372036854775807, -5], [0.30000000000000004, 1e-07], [19.9, 5.0]]
    lines = [",".join(f'"{column[row]}"' for column in kept + numbers) for row in (0, 1)]
    header = ",".join(f"c{index}" for index in range(len(kept + numbers)))
    assert list(map(list, zip(*rows(sheet("\n".join([header, *lines]))), strict=True))) == kept + numbers
    late = "a,b\n" + "1,1\n" * 10_001 + "007,2.5\n"
    assert rows(sheet(late, "SELECT DISTINCT * FROM t")) == [["1", 1.0], ["007", 2.5]]


def test_numbers_kept_as_text_give_no_wrong_answer(sheet):
    prices = "p\n3.10\n12.5\n9\n"
    assert rows(sheet(prices, "SELECT p FROM t WHERE p > 4 OR p = 3.1 ORDER BY p")) == [["3.10"], ["9"], ["12.5"]]
    assert rows(sheet("v\n1.1\n1.10\n", "SELECT count(DISTINCT v) FROM t")) == [[2]]
    assert "CAST" in refusal(sheet(prices, "SELECT p FROM t GROUP BY p HAVING max(p) > 99"), "tool_error")
    messy = 'cost,n,day\n$5,"1,200",31/01/2024\n$7,"3,400",01/02/2024\n'
    for sql in ("SELECT sum(cost) FROM t", 'SELECT 2 * t."cost" FROM t', "SELECT 1 FROM t WHERE n > 5", "SELECT max(day) FROM t"):  # fmt: skip
        assert "CAST" in refusal(sheet(messy, sql), "tool_error")
    for sql in ("SELECT sum(c) FROM (SELECT cost c FROM t)", 'SELECT day AS "the day", n FROM t ORDER BY "the day"'):
        assert "CAST" in refusal(sheet(messy, sql), "tool_error")
    cleaned = "SELECT sum(CAST(replace(cost, '$', '') AS REAL)), sum(n) FROM t"
    assert rows(sheet(messy, cleaned, decimal=".")) == [[12.0, 4600]]
