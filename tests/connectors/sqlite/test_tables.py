import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

import ifmatch
from ifmatch import ABSENT, Delete, JSONPatch, MergePatch, NotWritten, OpenFailed, Put, ReadFailed
from ifmatch.toolkit.names import check_name
from ifmatch_sqlite import adopt, release
from ifmatch_sqlite.tables import cells

from ...waiting import until_queued
from .app import USERS


def test_rows_are_documents(app):
    store = app.adopted()
    seen = store.read("1")
    assert seen.json() == {"id": 1, "name": "Ann", "age": 30, "team": None}
    version = store.mutate("1", seen, MergePatch({"age": None})).new_version
    assert store.mutate("1", seen, MergePatch({"name": "Stale"})).changed == ["/age"]
    unchanged = store.mutate("1", version, MergePatch({})).new_version
    assert version != unchanged == store.read("1").version
    assert store.mutate("3", ABSENT, Put.json({"name": "Cy"})).status == "applied"
    assert store.mutate("3", ABSENT, Put.json({"name": "Di"})).status == "conflict"
    assert store.mutate("2", store.read("2"), Delete()).status == "applied"
    assert app.query("SELECT * FROM users") == [(1, "Ann", None, None), (3, "Cy", 18, None)]
    assert list(store.keys()) == ["1", "3"]


@pytest.mark.parametrize(
    ("sql", "status"),
    [
        ("UPDATE users SET age = 31 WHERE id = 2", "applied"),
        ("UPDATE users SET age = 31 WHERE id = 1", "conflict"),
        ("UPDATE OR IGNORE users SET age = 31; UPDATE users SET age = 30", "conflict"),
        ("INSERT INTO users (id, name) VALUES (1, 'X') ON CONFLICT (id) DO UPDATE SET age = 1", "conflict"),
        ("INSERT OR IGNORE INTO users VALUES (1, 'X', 1, NULL)", "applied"),
        ("INSERT OR REPLACE INTO users VALUES (1, 'Ann', 30, NULL)", "target_missing_or_replaced"),
        ("INSERT OR REPLACE INTO users VALUES (9, 'Ann', 30, NULL)", "target_missing_or_replaced"),
        ("DELETE FROM users; INSERT INTO users (name, age) VALUES ('Ann', 30)", "target_missing_or_replaced"),
        ("UPDATE OR REPLACE users SET id = 1 WHERE id = 2", "target_missing_or_replaced"),
        ("UPDATE users SET id = 5 WHERE id = 1; UPDATE users SET id = 1 WHERE id = 5", "target_missing_or_replaced"),
        ("ALTER TABLE users ADD COLUMN plan DEFAULT 'free'", "conflict"),
        ("VACUUM", "applied"),
    ],
)
def test_a_scripts_write_retires_older_versions(app, sql, status):
    store = app.adopted()
    seen = store.read("1")
    app.script(sql)
    assert store.mutate("1", seen, Put.json({"name": "Mine"})).status == status


def test_a_table_that_was_rebuilt_gets_no_write_until_it_is_adopted_again(app):
    store = app.adopted()
    seen = store.read("1")
    app.script("CREATE TABLE n (id INTEGER PRIMARY KEY, name, age, team); INSERT INTO n SELECT * FROM users;")
    app.script("DROP TABLE users; ALTER TABLE n RENAME TO users; UPDATE users SET age = 99")
    with pytest.raises(NotWritten, match=r"unenforced.*adopt"):
        store.mutate("1", seen, MergePatch({"name": "Mine"}))
    with pytest.raises(ReadFailed, match="adopt"):
        store.read("1")
    adopt(app.path, "users")
    assert store.mutate("1", seen, MergePatch({"name": "Mine"})).status == "target_missing_or_replaced"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (MergePatch({"name": "Bo"}), "UNIQUE"),
        (MergePatch({"name": None}), "NOT NULL"),
        (MergePatch({"age": -1}), "CHECK"),
        (MergePatch({"team": 7}), "FOREIGN KEY"),
        (MergePatch({"id": 2}), "key column 'id'"),
        (MergePatch({"nmae": "x"}), "no column 'nmae'"),
        (MergePatch({"age": 2**63}), "'age' cannot hold"),
        (MergePatch({"name": ["a"]}), "'name' cannot hold"),
        (Put("[]"), "JSON object"),
        (Put("name=x"), "not JSON"),
    ],
)
def test_what_the_table_rejects_is_invalid_and_nothing_is_written(app, change, cause):
    store = app.adopted(USERS.replace("UNIQUE", "UNIQUE ON CONFLICT REPLACE"))
    seen = store.read("1")
    with pytest.raises(NotWritten, match=cause) as caught:
        store.mutate("1", seen, change)
    assert (caught.value.reason, store.read("1"), list(store.keys())) == ("invalid", seen, ["1", "2"])


def test_a_write_that_a_trigger_ignores_is_not_applied(app):
    store = app.adopted(USERS + "CREATE TRIGGER frozen BEFORE DELETE ON users BEGIN SELECT RAISE(IGNORE); END;")
    with pytest.raises(NotWritten, match="ignored"):
        store.mutate("1", store.read("1"), Delete())


def test_odd_names_and_values_survive_a_round_trip(app):
    table = 'my "odd"; table'
    store = app.adopted(
        """CREATE TABLE "my ""odd""; table" (
            "a b" TEXT, key0 BLOB, "revision", "se""lect" BLOB, "é?" REAL, raw TEXT, n, twice AS (n * 2),
            PRIMARY KEY ("a b", key0)
        ) WITHOUT ROWID;
        INSERT INTO "my ""odd""; table" VALUES ('x/..', x'00ff', NULL, x'80', 9e999, CAST(x'ff' AS TEXT), 1)""",
        table,
    )
    everything = 'SELECT key0, revision, "se""lect", "é?", hex(raw), twice FROM "my ""odd""; table"'
    (name,) = store.keys()
    seen = store.read(name)
    assert (name, seen.json()['se"lect']) == ("x%2F../%x00ff", {"$base64": "gA=="})
    store.mutate(name, seen, Put.json(seen.json() | {"n": 2**62 - 1})).raise_unless_applied()
    assert app.query(everything) == [(b"\0\xff", None, b"\x80", float("inf"), "FF", 2**63 - 2)]
    with pytest.raises(NotWritten, match="'twice' is generated"):
        store.mutate(name, store.read(name), MergePatch({"twice": 5}))
    store.mutate(name, store.read(name), Put(seen.body)).raise_unless_applied()
    assert store.read(name).body == seen.body


def test_keys_are_paged_and_rows_without_a_key_are_left_out(app):
    store = app.adopted(
        "CREATE TABLE t (k PRIMARY KEY); INSERT INTO t VALUES (NULL), ('7'), (7.5);"
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 2500) INSERT INTO t SELECT i FROM n",
        "t",
    )
    names = list(store.keys())
    assert len(set(names)) == len(names) == 2502
    assert [store.read(name).json()["k"] for name in ("7", "%37", "7.5")] == [7, "7", 7.5]


CELLS = st.text("%/.\\x0179e-é\n") | st.binary(max_size=3) | st.integers(-(2**63), 2**63 - 1) | st.floats(-1e300, 1e300)


@given(st.lists(CELLS, min_size=1, max_size=3), st.booleans())
def test_every_key_has_a_valid_name_that_leads_back_to_it(key, textual):
    kinds = [textual and isinstance(cell, str | bytes) for cell in key]
    name = cells.name_of(key, kinds)
    check_name(name)
    assert repr(cells.key_of(name, kinds)) == repr(key)


def test_the_set_up_prints_its_sql_and_can_be_undone(app):
    def command(*arguments):
        return subprocess.run([sys.executable, "-m", "ifmatch_sqlite", *arguments], capture_output=True, text=True)

    app.script(USERS)
    before = app.query("SELECT * FROM sqlite_master")
    with pytest.raises(OpenFailed, match="not adopted"):
        app.open("users")
    sql = command("adopt", app.path, "users", "--print").stdout
    assert app.query("SELECT * FROM sqlite_master") == before
    app.script(sql)
    assert app.open("USERS").read("1").json()["name"] == "Ann"
    assert command("adopt", app.path, "users").stdout == "'users' is already adopted.\n"
    assert command("release", app.path, "users").stdout == "'users' is now released.\n"
    assert app.query("SELECT * FROM sqlite_master") == before
    failed = command("adopt", app.path, "usres")
    assert (failed.returncode, "no table 'usres'" in failed.stderr) == (2, True)


def test_releasing_one_table_keeps_the_ledger_of_another(app):
    store = app.adopted()
    adopt(app.path, "teams")
    outcome = store.mutate("1", store.read("1"), Delete())
    release(app.path, "teams")
    assert app.open("users").resolve(outcome.operation).status == "applied"


@pytest.mark.parametrize(("table", "cause"), [("plain", "no PRIMARY KEY"), ("v", "a view"), ("gone", "no table")])
def test_what_cannot_be_adopted_is_named(app, table, cause):
    app.script("CREATE TABLE plain (a); CREATE VIEW v AS SELECT 1")
    with pytest.raises(OpenFailed, match=cause):
        adopt(app.path, table)
    with pytest.raises(OpenFailed, match="unable to open"):
        adopt(app.path.with_name("typo.db"), table)
    assert not app.path.with_name("typo.db").exists()


@pytest.mark.parametrize(
    ("columns", "first", "then_sees"),
    [
        ("n INT DEFAULT 5, m INT", {"m": 1}, {"id": 1, "n": 5, "m": 1}),
        ("n INT, m AS (n * 2)", {"id": 1, "n": 3, "m": None}, {"id": 1, "n": 3, "m": 6}),
        ("n INT, m INT", {"id": 1, "n": 3, "m": None}, {"id": 1, "n": 3, "m": 6}),
    ],
    ids=["default", "generated", "trigger"],
)
def test_a_waiting_plan_sees_the_row_as_the_table_fills_it_in(app, columns, first, then_sees, patient):
    store = app.adopted(f"CREATE TABLE t (id INTEGER PRIMARY KEY, {columns})", "t")
    if "id" in first:
        app.script("INSERT INTO t (id) VALUES (1)")
    if columns == "n INT, m INT":
        app.script("CREATE TRIGGER doubling AFTER UPDATE OF n ON t BEGIN UPDATE t SET m = n * 2; END")
    seen, waiting = [], []

    def second(row):
        seen.append(row.json())
        return MergePatch({"n": 9})

    def leading(_):
        waiting.append(pool.submit(store.update, "1", second))
        until_queued(1)
        return Put.json(first)

    with ThreadPoolExecutor(1) as pool:
        store.update("1", leading, create=True).raise_unless_applied()
    assert (waiting[0].result().status, seen) == ("applied", [then_sees])


def test_a_replay_is_applied_though_a_constraint_would_now_refuse_it(app):
    store, row = app.adopted(), Put.json({"name": "Cy"})
    first = store.mutate("3", ABSENT, row, operation_id="7")
    app.script("DELETE FROM users WHERE id = 3; UPDATE users SET name = 'Cy' WHERE id = 1")
    again = app.open("users").mutate("3", ABSENT, row, operation_id="7")
    assert (again.new_version, again.from_receipt, store.read("3")) == (first.new_version, True, None)


def test_updates_share_a_write_only_on_documents(app):
    with ifmatch.open("sqlite://") as documents:
        assert documents.driver.guarantees.opaque_bodies and not app.adopted().driver.guarantees.opaque_bodies


@pytest.mark.parametrize(
    ("columns", "keys"),
    [
        ("k INTEGER PRIMARY KEY", "(-3), (1), (2), (9), (10), (11), (100)"),
        ("k PRIMARY KEY", "(-9e999), (2), (2.5), (10), (9e999), ('10'), ('inf'), (''), (x''), (x'00')"),
        ("k TEXT COLLATE NOCASE PRIMARY KEY", "('a'), ('B'), ('c'), ('D'), ('e')"),
        ("k TEXT COLLATE NOCASE, PRIMARY KEY (k COLLATE BINARY)", "('a'), ('A'), ('b'), ('B'), ('0')"),
        ("k TEXT, j INT, PRIMARY KEY (k DESC, j)", "('a', 9), ('a', 10), ('a/b', 1), ('a!', 1), ('b', -1)"),
    ],
)
def test_a_listing_resumes_exactly_after_every_name(app, monkeypatch, columns, keys):
    monkeypatch.setattr("ifmatch_sqlite.tables.driver.PAGE", 2)
    store = app.adopted(f"CREATE TABLE t ({columns}); INSERT INTO t VALUES {keys}", "t")
    names = list(store.keys())
    assert len(set(names)) == len(names) == keys.count("(")
    for index, name in enumerate(names):
        store.mutate(name, store.read(name), Delete()).raise_unless_applied()
        assert list(store.keys()) == names[index + 1 :]
    app.script(f"INSERT INTO t VALUES {keys}")
    for index, name in enumerate(names):
        assert list(store.keys(after=name)) == names[index + 1 :]


def test_keys_with_stray_bytes_do_not_end_a_listing(app, monkeypatch):
    monkeypatch.setattr("ifmatch_sqlite.tables.driver.PAGE", 2)
    strays = ", ".join(f"(CAST(x'62ff3{digit}' AS TEXT))" for digit in range(5))
    store = app.adopted(f"CREATE TABLE t (k TEXT PRIMARY KEY); INSERT INTO t VALUES ('a'), {strays}, ('c')", "t")
    assert list(store.keys()) == ["a", "c"]


VALUES = ["0042", "1e3", " 7", "1.50", "text", "a\0b", 42, 2**53 + 1, 1.5, 2.0, 1e300, True, {"$base64": "AP8="}]


@pytest.mark.parametrize(
    "declared",
    ["(id PRIMARY KEY, v STRING)", "(id PRIMARY KEY, v DATETIME)", "(id PRIMARY KEY, v VARCHAR(1))"]
    + [f"(id PRIMARY KEY, v {kind})" for kind in ("", "INTEGER", "REAL", "BLOB")]
    + [f"(id INT PRIMARY KEY, v {kind}) STRICT" for kind in ("INT", "REAL", "TEXT", "BLOB", "ANY")],
)
def test_a_value_is_kept_as_given_or_refused(app, declared):
    store = app.adopted(f"CREATE TABLE t {declared}; INSERT INTO t VALUES (0, NULL)", "t")
    kept = []
    for number, value in enumerate(VALUES, 1):
        for name, expected in [(str(number), ABSENT), ("0", store.read("0"))]:
            before = store.read(name)
            try:
                store.mutate(name, expected, Put.json({"v": value})).raise_unless_applied()
            except NotWritten as error:
                assert (error.reason, store.read(name)) == ("invalid", before)  # noqa: PT017
            else:
                stored = store.read(name).json()["v"]
                assert stored == value and not isinstance(value, bool)
                kept.append(value)
    assert kept
    if "STRING" in declared:
        assert "text" in kept and 42 in kept and "0042" not in kept


@pytest.mark.parametrize(
    ("key", "name", "row"),
    [("STRING", "0042", {}), ("INT", "07", {}), ("TEXT", "7", {"k": 7}), ("INT", "7", {"k": "7"})],
)
def test_a_key_is_kept_as_given_or_refused(app, key, name, row):
    store = app.adopted(f"CREATE TABLE t (k {key} PRIMARY KEY)", "t")
    with pytest.raises(NotWritten, match=r"invalid.*'k'"):
        store.mutate(name, ABSENT, Put.json(row))
    assert app.query("SELECT * FROM t") == []


def test_a_key_is_not_reported_as_respelt(app):
    store = app.adopted("CREATE TABLE t (k TEXT COLLATE NOCASE PRIMARY KEY); INSERT INTO t VALUES ('Ann')", "t")
    with pytest.raises(NotWritten, match="'k' would hold another value"):
        store.mutate("ann", store.read("ann"), MergePatch({"k": "ann"}))


def test_digits_that_a_real_would_drop_are_refused(app):
    store = app.adopted("CREATE TABLE t (k PRIMARY KEY, v REAL)", "t")
    store.mutate("1", ABSENT, Put('{"v": 1.10}')).raise_unless_applied()
    with pytest.raises(NotWritten, match="'v' would hold another value"):
        store.mutate("2", ABSENT, Put('{"v": 0.12345678901234567890}'))


@pytest.mark.parametrize(
    ("trigger", "change"),
    [
        ("AFTER UPDATE OF name ON users BEGIN UPDATE users SET name = upper(name)", MergePatch({"name": "x"})),
        ("AFTER UPDATE OF age ON users BEGIN UPDATE users SET age = 0", MergePatch({"age": None})),
        ("AFTER UPDATE OF name ON users BEGIN UPDATE users SET age = 0", MergePatch({"name": "x", "age": 30})),
        (
            "AFTER UPDATE OF name ON users BEGIN UPDATE users SET age = 0",
            JSONPatch([{"op": "add", "path": "/name", "value": "x"}, {"op": "replace", "path": "/age", "value": 30}]),
        ),
        ("AFTER UPDATE ON users BEGIN DELETE FROM users WHERE id = 1", MergePatch({"age": 1})),
        ("AFTER UPDATE OF age ON users BEGIN UPDATE users SET id = 9 WHERE id = 1", MergePatch({"age": 1})),
        ("BEFORE UPDATE ON users BEGIN DELETE FROM teams; SELECT RAISE(IGNORE)", MergePatch({"age": 1})),
        ("AFTER UPDATE ON users BEGIN SELECT RAISE(FAIL, 'no')", MergePatch({"age": 1})),
        ("AFTER UPDATE ON users BEGIN SELECT RAISE(ROLLBACK, 'no')", MergePatch({"age": 1})),
        ("AFTER DELETE ON users BEGIN INSERT INTO users VALUES (1, 'gone', 0, NULL)", Delete()),
    ],
)
def test_a_write_that_a_trigger_would_alter_is_undone(app, trigger, change):
    store = app.adopted(f"{USERS} INSERT INTO teams VALUES (1); CREATE TRIGGER theirs {trigger}; END")
    seen, before = store.read("1"), app.query("SELECT * FROM users, teams")
    with pytest.raises(NotWritten, match="invalid"):
        store.mutate("1", seen, change)
    assert (store.read("1"), app.query("SELECT * FROM users, teams")) == (seen, before)


def test_a_trigger_that_skips_ours_cannot_keep_a_version_alive(app):
    store = app.adopted()
    for event in ("INSERT", "UPDATE", "DELETE"):
        app.script(f"CREATE TRIGGER on_{event} AFTER {event} ON users BEGIN SELECT RAISE(IGNORE); END")
    first = store.read("1")
    for age in (31, 30):
        store.mutate("1", store.read("1"), MergePatch({"age": age})).raise_unless_applied()
    assert store.mutate("1", first, Delete()).status == "conflict"
    seen = store.read("1")
    app.script("UPDATE users SET age = 50")
    assert store.mutate("1", seen, Delete()).status == "conflict"
    store.mutate("1", store.read("1"), Delete()).raise_unless_applied()
    store.mutate("1", ABSENT, Put(first.body)).raise_unless_applied()
    assert store.read("1").instance != first.instance


@pytest.mark.parametrize("clause", ["ON CONFLICT IGNORE", "on /* why */ conflict\nreplace"])
def test_a_conflict_clause_neither_drops_a_write_nor_another_row(app, clause):
    store = app.adopted(USERS.replace("NOT NULL UNIQUE", f"NOT NULL {clause} DEFAULT '' UNIQUE {clause}"))
    before = app.query("SELECT * FROM users")
    for name, change in [("3", Put.json({"name": "Bo"})), ("1", MergePatch({"name": "Bo"})), ("1", Put.json({}))]:
        with pytest.raises(NotWritten, match="constraint failed"):
            store.mutate(name, store.read(name) or ABSENT, change)
    assert app.query("SELECT * FROM users") == before


@pytest.mark.parametrize("when", ["BEFORE", "AFTER"])
@pytest.mark.parametrize("clause", ["IGNORE", "REPLACE"])
def test_a_trigger_keeps_its_own_conflict_clause(app, when, clause):
    schema = f"CREATE TABLE t (k PRIMARY KEY, u UNIQUE ON CONFLICT {clause}); CREATE TABLE dirty (k PRIMARY KEY);"
    schema += "INSERT INTO t VALUES (1, 'a'), (2, 'b'); INSERT INTO dirty VALUES (0);"
    for event in ("INSERT", "UPDATE"):
        schema += f"CREATE TRIGGER on_{event} {when} {event} ON t BEGIN INSERT OR {clause} INTO dirty VALUES (0); END;"
    store = app.adopted(schema, "t")
    assert store.mutate("1", store.read("1"), MergePatch({"u": "c"})).status == "applied"
    assert store.mutate("3", ABSENT, Put.json({"u": "d"})).status == "applied"
    for name in ("1", "4"):
        with pytest.raises(NotWritten, match="invalid"):
            store.mutate(name, store.read(name) or ABSENT, Put.json({"u": "b"}))
    assert app.query("SELECT * FROM t ORDER BY k") == [(1, "c"), (2, "b"), (3, "d")]


def test_a_patch_gets_the_generated_value_that_it_names_or_nothing(app):
    store = app.adopted("CREATE TABLE t (k PRIMARY KEY, a, twice AS (a * 2)); INSERT INTO t VALUES (1, 1)", "t")
    for patch in ({"a": 8, "twice": 2}, {"twice": None}):
        with pytest.raises(NotWritten, match="'twice' is generated"):
            store.mutate("1", store.read("1"), MergePatch(patch))
    for change in (MergePatch({"a": 2}), MergePatch({"a": 3, "twice": 6}), Put.json({"a": 4, "twice": 6})):
        assert store.mutate("1", store.read("1"), change).status == "applied"
    assert app.query("SELECT * FROM t") == [(1, 4, 8)]


@pytest.mark.parametrize("value", ["zeroblob(9e6)", "CAST(zeroblob(9e6) AS TEXT)", "zeroblob(6e5)"])
def test_a_row_that_is_too_large_is_refused_by_its_length(app, monkeypatch, value):
    store = app.adopted("CREATE TABLE t (k PRIMARY KEY, a, b); INSERT INTO t VALUES (1, 0, 0)", "t")
    seen = store.read("1")
    app.script(f"UPDATE t SET a = {value}, b = {value}")
    monkeypatch.setattr("ifmatch_sqlite.tables.rows.MAX_READ", 10**6)
    tracemalloc.start()
    try:
        with pytest.raises(ReadFailed, match="too_large"):
            store.read("1")
        assert store.mutate("1", seen, Put.json({})).status == "conflict"
        assert tracemalloc.get_traced_memory()[1] < 500_000
    finally:
        tracemalloc.stop()
