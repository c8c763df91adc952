"""An application's own table as a store."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from ifmatch import ABSENT, Delete, MergePatch, OpenFailed, Put, ReadFailed
from ifmatch.documents import codec
from ifmatch.driver import Condition, Refused
from ifmatch.toolkit import direct

from .steps import refusal

USERS = "id int PRIMARY KEY, name text, price int", "INSERT INTO t VALUES (7, 'Ann', 2)"
ODD_SESSION = {
    "TimeZone": "Asia/Kathmandu",
    "DateStyle": "German",
    "IntervalStyle": "sql_standard",
    "extra_float_digits": "-5",
    "bytea_output": "escape",
    "standard_conforming_strings": "off",
}
DEEP = "[" * 300 + "]" * 300

VALUES = [
    ("numeric", "123456789012345678901234567890.123456789000", "123456789012345678901234567890.123456789000"),
    ("numeric(6,2)", "1.1", "1.10"),
    ("numeric", "NaN", '"NaN"'),
    ("numeric", "9" * 5000, f'"{"9" * 5000}"'),
    ("bigint", "-9223372036854775808", "-9223372036854775808"),
    ("float8", "0.30000000000000004", "0.30000000000000004"),
    ("float8", "1e23", "1e+23"),
    ("float8", "-0", "-0.0"),
    ("float8", "-Infinity", '"-Infinity"'),
    ("real", "0.1", "0.1"),
    ("bool", "f", "false"),
    ("text", "", '""'),
    ("text", "100% \\ 'é' \n 😀", "\"100% \\\\ 'é' \\n 😀\""),
    ("char(5)", "ab", '"ab"'),
    ("bytea", "\\x00ff5c", '{"$base64": "AP9c"}'),
    ("timestamptz", "2027-01-02 03:04:05.000001+02", '"2027-01-02T01:04:05.000001+00:00"'),
    ("timestamptz", "0044-03-15 12:00:00+00 BC", '"0044-03-15T12:00:00+00:00 BC"'),
    ("timestamp", "infinity", '"infinity"'),
    ("timestamp", "2027-01-02 03:04:05", '"2027-01-02T03:04:05"'),
    ("date", "2027-01-02", '"2027-01-02"'),
    ("interval", "-1 mon +2 days -00:00:00.5", '"P-1M2DT-0.5S"'),
    ("inet", "10.0.0.1", '"10.0.0.1"'),
    ("int4range", "[1,5)", '"[1,5)"'),
    ("pair", "(,)", '"(,)"'),
    ("mood", "glad", '"glad"'),
    ("amounts", "{1.50}", "[1.50]"),
    ("int[]", "{{1,NULL},{3,4}}", "[[1, null], [3, 4]]"),
    ("int[]", "[0:1]={1,2}", '"[0:1]={1,2}"'),
    ("int[]", "{}", "[]"),
    ("text[]", '{"NULL",NULL,"","a\\"b\\\\,{}"}', '["NULL", null, "", "a\\"b\\\\,{}"]'),
    ("bytea[]", '{"\\\\x00"}', '[{"$base64": "AA=="}]'),
    ("timestamptz[]", '{"2027-01-02 03:04:05+00"}', '["2027-01-02T03:04:05+00:00"]'),
    ("jsonb[]", '{"[1]","null",NULL}', '[[1], {"$json": "null"}, null]'),
    ("jsonb[]", "{{1},{2}}", '"{{1},{2}}"'),
    ("box[]", "{(1,1),(0,0);(2,2),(0,0)}", '"{(1,1),(0,0);(2,2),(0,0)}"'),
    ("jsonb", '{"a": [1.10, null, 0.12345678901234567890]}', '{"a": [1.10, null, 0.12345678901234567890]}'),
    ("jsonb", "null", '{"$json": "null"}'),
    ("jsonb", '{"$json": "1"}', '{"$json": "{\\"$json\\": \\"1\\"}"}'),
    ("jsonb", DEEP, f'{{"$json": "{DEEP}"}}'),
    ("json", '{"a":1,"a":2}', '{"$json": "{\\"a\\":1,\\"a\\":2}"}'),
    ("jsonb", None, "null"),
]


@pytest.mark.parametrize("settings", [{}, ODD_SESSION], ids=["usual", "odd"])
def test_values_are_shown_and_written_back_exactly(app, settings):
    app.sql("CREATE TYPE pair AS (a int, b int); CREATE TYPE mood AS ENUM ('glad')")
    app.sql("CREATE DOMAIN amount AS numeric; CREATE DOMAIN amounts AS amount[]")
    columns = [f"c{number} {kind}" for number, (kind, _, _) in enumerate(VALUES)]
    store = app.table(", ".join(["id int PRIMARY KEY", *columns]), **settings)
    app.sql(f"INSERT INTO t VALUES (1{', %s' * len(VALUES)})", *(text for _, text, _ in VALUES))
    app.sql("INSERT INTO t (id) VALUES (3)")
    row = store.read("1").json()
    del row["id"]
    assert [codec.dumps(value).decode() for value in row.values()] == [shown for _, _, shown in VALUES]
    store.mutate("2", ABSENT, Put.json(row)).raise_unless_applied()
    store.update("3", lambda _: Put.json(row)).raise_unless_applied()
    assert len(set(app.sql(f"SELECT ({', '.join(row)})::text FROM t"))) == 1


def test_a_column_that_a_write_leaves_alone_keeps_its_bytes(app):
    store = app.table("id int PRIMARY KEY, j json, n int", "INSERT INTO t VALUES (1, '{ \"a\" :1e2 }', 0)")
    store.update("1", lambda seen: Put.json(seen.json() | {"n": 1})).raise_unless_applied()
    assert app.sql("SELECT j::text, n FROM t") == [('{ "a" :1e2 }', 1)]


def test_a_value_is_kept_or_refused_and_never_converted(app):
    kept = [
        ("numeric(6,2)", "1.5"),
        ("int", "2.0"),
        ("float8", "2"),
        ("uuid", '"A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11"'),
        ("timestamptz", '"2027-01-02T03:04:05.120000+02:00"'),
        ("timestamptz[]", '["2027-01-02T03:04:05Z"]'),
        ("time", '"03:04"'),
        ("jsonb", '{"b": 1e2, "a": null}'),
    ]
    refused = [
        ("numeric(6,2)", "1.005"),
        ("int", '"0042"'),
        ("int", "2.5"),
        ("int", "true"),
        ("bigint", "9007199254740993.0"),
        ("smallint", "40000"),
        ("real", "0.123456789"),
        ("float8", "9007199254740993"),
        ("bool", '"yes"'),
        ("bool", "1"),
        ("text", "5"),
        ("text", '{"a": 1}'),
        ("text", '"a\\u0000"'),
        ("text", '"\\ud800"'),
        ("varchar(3)", '"abc  "'),
        ("varchar(3)", '"abcd"'),
        ("name", f'"{"x" * 70}"'),
        ("bytea", '"abc"'),
        ("bytea", '{"$base64": "é"}'),
        ("timestamptz", '"2027-01-02T03:04:05"'),
        ("timestamptz", '"2027-01-02T03:04:05.0000001Z"'),
        ("timestamptz", '"now"'),
        ("timestamp", '"2027-01-02T03:04:05+02:00"'),
        ("timestamp(0)", '"2027-01-02T03:04:05.5"'),
        ("date", '"2027-01-02T03:04:05"'),
        ("int[]", "[[1], [2, 3]]"),
        ("int[]", "[[]]"),
        ("int[]", "1"),
        ("jsonb", '"\\u0000"'),
    ]
    columns = [f"c{number} {kind}" for number, (kind, _) in enumerate(kept + refused)]
    store = app.table(", ".join(["id int PRIMARY KEY", *columns]))
    for number, case in enumerate(kept + refused):
        arguments = str(number), ABSENT, Put(f'{{"c{number}": {case[1]}}}')
        if case in kept:
            assert store.mutate(*arguments).status == "applied", case
        else:
            assert refusal(store.mutate, *arguments).reason == "invalid", case
    assert app.sql("SELECT count(*) FROM t") == app.sql("SELECT count(*) FROM ifmatch_ledger") == [(len(kept),)]


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE t SET name = name",
        "UPDATE t SET name = 'B'; UPDATE t SET name = 'Ann'",
        "DELETE FROM t; INSERT INTO t VALUES (7, 'Ann', 2)",
        "TRUNCATE t; INSERT INTO t VALUES (7, 'Ann', 2)",
        "SET session_replication_role = replica; UPDATE t SET price = 200",
        "ALTER TABLE t ADD note text DEFAULT 'new'",
        "ALTER TABLE t DROP price",
        "ALTER TABLE t RENAME price TO cost",
        "ALTER TABLE t RENAME price TO cost; ALTER TABLE t RENAME cost TO price",
        "ALTER TABLE t ALTER price TYPE bigint USING price * 100",
        "ALTER TABLE t ALTER id TYPE text",
        "ALTER TABLE t RENAME TO old; CREATE TABLE t (LIKE old INCLUDING ALL); INSERT INTO t TABLE old",
    ],
)
def test_any_write_or_migration_retires_the_version(app, statement):
    store = app.table(*USERS)
    seen = store.read("7")
    app.sql(statement)
    # The store learns of a migration in the first of these.
    for change in (MergePatch({"name": "An"}), Delete(), MergePatch({"price": 3})):
        assert store.mutate("7", seen, change).status == "conflict"
    assert store.update("7", lambda _: MergePatch({"name": "An"})).new_version == store.read("7").version


def test_a_version_from_after_a_migration_holds_in_a_store_that_has_not_met_it(app):
    store = app.table(*USERS)
    for statement, change in [
        ("ALTER TABLE t ADD note text", MergePatch({"note": "new"})),
        ("ALTER TABLE t ALTER price TYPE jsonb USING '2'", MergePatch({"price": {"a": 1}})),
        ("ALTER TABLE t DROP note", Delete()),
    ]:
        app.sql(statement)
        assert store.mutate("7", app.open(app.url("t")).read("7"), change).status == "applied"


def test_a_renamed_label_retires_the_version_and_upkeep_does_not(app):
    app.sql("CREATE TYPE mood AS ENUM ('glad')")
    store = app.table("id int PRIMARY KEY, m mood", "INSERT INTO t VALUES (1, 'glad')")
    seen = store.read("1")
    for statement in (
        "SELECT FROM t FOR UPDATE",
        "VACUUM (FREEZE, ANALYZE) t",
        "VACUUM FULL t",
        "CREATE INDEX ON t (m)",
    ):
        app.sql(statement)
    assert app.open(app.url("t", **ODD_SESSION)).read("1").version == seen.version
    before = app.sql("SELECT xmin::text FROM t")
    app.sql("ALTER TYPE mood RENAME VALUE 'glad' TO 'sad'")
    assert store.mutate("1", seen, Delete()).status == "conflict"
    assert store.mutate("1", seen, MergePatch({"m": "sad"})).status == "conflict"
    assert app.sql("SELECT xmin::text FROM t") == before


@pytest.mark.parametrize("level", ["read%5C%20committed", "serializable"])
@pytest.mark.parametrize("statement", ["UPDATE t SET price = 200", "ALTER TABLE t ALTER price TYPE bigint USING 200"])
def test_a_write_that_waits_for_the_applications_is_a_conflict(app, statement, level):
    store = app.table(*USERS, default_transaction_isolation=level)
    seen, holder = store.read("7"), app.connect(autocommit=False)
    holder.execute(statement)
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(store.mutate, "7", seen, MergePatch({"price": 3}))
        app.until_a_call_waits_for(holder)
        holder.commit()
    assert (call.result().status, call.result().current.json()["price"]) == ("conflict", 200)


def test_a_write_that_changes_nothing_still_replaces_its_version(app):
    store = app.table(*USERS)
    seen = store.read("7")
    assert [store.mutate("7", seen, Put(seen.body)).status for _ in range(2)] == ["applied", "conflict"]


def test_a_write_whose_id_was_closed_is_undone(app):
    store = app.table(*USERS)
    seen = store.read("7")
    attempt = direct.attempt_of("7", Condition(store.driver.read("7").token, None), b'{"name": "Bob"}', None, None)
    store.driver.lookup("7", attempt.receipt, seal=True)
    assert (store.driver.write(attempt), store.read("7")) == (Refused(), seen)


def test_constraints_give_invalid_and_quote_no_row(app):
    store = app.table(
        "id int PRIMARY KEY, mail text UNIQUE NOT NULL, stock int CHECK (stock >= 0),"
        " boss int REFERENCES t INITIALLY DEFERRED",
        "INSERT INTO t VALUES (1, 'private', 0, NULL), (2, 'b', 0, 1)",
    )
    before = app.sql("SELECT xmin::text, * FROM t")
    for name, change, code in [
        ("1", MergePatch({"stock": -1}), "23514"),
        ("1", MergePatch({"mail": "b"}), "23505"),
        ("1", MergePatch({"mail": None}), "23502"),
        ("1", MergePatch({"boss": 9}), "23503"),
        ("1", Delete(), "23503"),
        ("3", Put.json({"mail": "b"}), "23505"),
        ("1", MergePatch({"id": 5}), None),
        ("3", Put.json({"id": 5, "mail": "c"}), None),
        ("1", MergePatch({"nothing": 5}), None),
        ("1", Put("[1]"), None),
    ]:
        error = refusal(store.mutate, name, store.read(name) or ABSENT, change)
        assert (error.reason, error.provider.code, "private" in str(error)) == ("invalid", code, False)
    assert app.sql("SELECT xmin::text, * FROM t") == before


@pytest.mark.parametrize(
    ("when", "body", "deferred"),
    [
        ("BEFORE UPDATE", "NEW.name := lower(NEW.name); RETURN NEW", False),
        ("BEFORE UPDATE", "NEW.id := 8; RETURN NEW", False),
        ("BEFORE UPDATE", "RETURN NULL", False),
        ("BEFORE UPDATE", "RAISE 'no'", False),
        ("AFTER UPDATE", "UPDATE t SET name = 'x'; RETURN NULL", True),
        ("AFTER UPDATE", "DELETE FROM t; RETURN NULL", False),
        ("BEFORE DELETE", "UPDATE t SET name = 'deleted'; RETURN NULL", False),
        ("AFTER DELETE", "INSERT INTO t SELECT OLD.*; RETURN NULL", True),
    ],
)
def test_a_trigger_that_thwarts_the_write_is_undone_with_it(app, when, body, deferred):
    store = app.table(*USERS)
    app.trigger(when, body, deferred=deferred)
    seen, change = store.read("7"), Delete() if "DELETE" in when else MergePatch({"name": "Bob"})
    assert (refusal(store.mutate, "7", seen, change).reason, store.read("7")) == ("invalid", seen)


@pytest.mark.parametrize("deferrals", [1, 2, 9])
def test_a_trigger_that_keeps_deferring_its_work_cannot_alter_the_row_at_commit(app, deferrals):
    store = app.table(*USERS)
    app.sql("CREATE TABLE jobs (wait int)")
    app.sql(
        "CREATE FUNCTION work() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$ BEGIN "
        "SET CONSTRAINTS ALL DEFERRED; IF NEW.wait > 0 THEN INSERT INTO jobs VALUES (NEW.wait - 1); "
        "ELSE UPDATE t SET name = 'x'; END IF; RETURN NULL; END $$"
    )
    app.sql("CREATE CONSTRAINT TRIGGER w AFTER INSERT ON jobs INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION work()")
    app.trigger("AFTER UPDATE", f"INSERT INTO jobs VALUES ({deferrals}); RETURN NULL")
    refusal(store.update, "7", lambda _: MergePatch({"name": "Bob"}))
    assert (app.sql("SELECT name FROM t"), app.sql("SELECT * FROM jobs")) == ([("Ann",)], [])


def test_a_patch_gets_each_value_that_it_names_even_one_that_the_row_had(app):
    columns = "id int PRIMARY KEY, a int, b int, twice int GENERATED ALWAYS AS (a * 2) STORED"
    store = app.table(columns, "INSERT INTO t VALUES (7, 1, 1)")
    app.trigger("BEFORE UPDATE", "NEW.b = NEW.b + 1; RETURN NEW")
    for patch in ({"a": 8, "b": 1}, {"a": 8, "twice": 2}, {"twice": None}):
        assert refusal(store.mutate, "7", store.read("7"), MergePatch(patch)).reason == "invalid"
    assert store.mutate("7", store.read("7"), MergePatch({"a": 3, "twice": 6})).status == "applied"
    assert app.sql("SELECT * FROM t") == [(7, 3, 2, 6)]


def test_a_trigger_may_defer_its_own_foreign_keys(app):
    store = app.table(*USERS, "CREATE TABLE log (who int REFERENCES t DEFERRABLE)")
    app.trigger("AFTER UPDATE", "SET CONSTRAINTS ALL DEFERRED; INSERT INTO log VALUES (7); RETURN NULL", deferred=True)
    store.update("7", lambda _: MergePatch({"name": "Bob"})).raise_unless_applied()
    assert app.sql("SELECT * FROM log") == [(7,)]


def test_a_trigger_may_fill_in_other_columns_and_sees_the_sessions_own_settings(app):
    store = app.table(*USERS, TimeZone="Asia/Tokyo")
    app.trigger("BEFORE UPDATE", "NEW.name := current_setting('TimeZone'); RETURN NEW")
    outcome = store.update("7", lambda _: MergePatch({"price": 3}))
    assert (store.read("7").version, store.read("7").json()["name"]) == (outcome.new_version, "Asia/Tokyo")


def test_defaults_and_generated_columns(app):
    store = app.table("id int PRIMARY KEY, n int DEFAULT 4, twice int GENERATED ALWAYS AS (2 * n) STORED")
    store.mutate("1", ABSENT, Put.json({})).raise_unless_applied()
    store.update("1", lambda seen: MergePatch({"n": seen.json()["n"] + 1})).raise_unless_applied()
    assert store.read("1").json() == {"id": 1, "n": 5, "twice": 10}
    assert "generated" in str(refusal(store.update, "1", lambda _: MergePatch({"twice": 1})))
    store.update("1", lambda _: Put.json({})).raise_unless_applied()
    assert store.read("1").json() == {"id": 1, "n": None, "twice": None}


def test_row_level_security_holds(app):
    app.table(
        "id int PRIMARY KEY, tenant text, locked bool",
        "INSERT INTO t VALUES (1, 'a', false), (2, 'b', false), (3, 'a', true)",
        "ALTER TABLE t ENABLE ROW LEVEL SECURITY",
        "CREATE POLICY own ON t USING (tenant = current_setting('app.tenant'))",
        "CREATE POLICY edit ON t AS RESTRICTIVE FOR UPDATE USING (NOT locked)",
        "CREATE POLICY remove ON t AS RESTRICTIVE FOR DELETE USING (NOT locked)",
    )
    role = app.role("SELECT ON ifmatch_meta", "SELECT, INSERT, UPDATE, DELETE ON t, ifmatch_ledger")
    store, owner = app.open(app.url("t", user=role, **{"app.tenant": "a"})), app.open(app.url("t"))
    before = app.sql("SELECT xmin::text, * FROM t")
    assert (list(store.keys()), store.read("2")) == (["1", "3"], None)
    for change in (Put.json({"tenant": "a"}), Delete()):
        assert store.mutate("2", owner.read("2").version, change).status == "target_missing_or_replaced"
        assert refusal(store.mutate, "3", store.read("3"), change).reason == "forbidden"
    assert refusal(store.update, "1", lambda _: MergePatch({"tenant": "b"})).reason == "forbidden"
    assert refusal(store.mutate, "4", ABSENT, Put.json({"tenant": "b"})).reason == "forbidden"
    assert refusal(store.mutate, "2", ABSENT, Put.json({"tenant": "a"})).reason == "invalid"
    assert app.sql("SELECT xmin::text, * FROM t") == before
    assert store.update("1", lambda _: Delete()).status == "applied"


def test_a_role_needs_to_update_only_the_columns_that_it_changes(app):
    app.table(*USERS)
    role = app.role("SELECT ON ifmatch_meta", "ALL ON ifmatch_ledger", "SELECT, UPDATE (price) ON t")
    store = app.open(app.url("t", user=role))
    for _ in range(2):
        store.update("7", lambda _: MergePatch({"price": 3})).raise_unless_applied()
    assert refusal(store.update, "7", lambda _: MergePatch({"name": "B"})).reason == "forbidden"


def test_names_and_their_order_in_a_partitioned_table_with_odd_identifiers(app, monkeypatch):
    for module in ("driver", "rows"):
        monkeypatch.setattr(f"ifmatch_postgres.tables.{module}.PAGE", 2)
    app.sql(
        'CREATE TABLE "A%s {}" ("k%s" text COLLATE "C", cells int, "v""%" int,'
        ' PRIMARY KEY ("k%s", cells) INCLUDE ("v""%"))'
        ' PARTITION BY LIST (cells); CREATE TABLE rest PARTITION OF "A%s {}" DEFAULT'
    )
    store = app.open(app.url("%22A%25s%20{}%22"))
    names = ["%/1", "%25s'%5C/1", "%2E./1", "a%2Fb/9", "a%2Fb/10"]
    for name in names:
        store.mutate(name, ABSENT, Put.json({'v"%': 1})).raise_unless_applied()
        store.update(name, lambda _: MergePatch({'v"%': 2})).raise_unless_applied()
    assert (list(store.keys()), list(store.keys("a", after="a%2Fb/9"))) == (names, names[-1:])
    for wrong in ("a%2Fb/09", "%61%2Fb/9", "a", "a/x", "%00/1", "%FF/1"):
        assert refusal(store.read, wrong, raises=ReadFailed).reason == "invalid"
        assert refusal(store.mutate, wrong, ABSENT, Put.json({})).reason == "invalid"
    assert refusal(store.mutate, "new/01", ABSENT, Put.json({})).reason == "invalid"


@pytest.mark.parametrize("kind", ["char(5)", "code", "bpchar"])
def test_a_padded_key_has_one_name_which_is_its_value(app, monkeypatch, kind):
    for module in ("driver", "rows"):
        monkeypatch.setattr(f"ifmatch_postgres.tables.{module}.PAGE", 2)
    app.sql("CREATE DOMAIN code AS char(5)")
    store = app.table(
        f'id {kind} COLLATE "C" PRIMARY KEY, n int', "INSERT INTO t VALUES (' '), (' a'), ('. '), ('ab ')"
    )
    store.mutate("cd", ABSENT, Put.json({"id": "cd"})).raise_unless_applied()
    names = list(store.keys())
    assert names == ["%", " a", "%2E", "ab", "cd"]
    assert [store.read(name).json()["id"] for name in names] == ["", " a", ".", "ab", "cd"]
    assert refusal(store.read, "ab   ", raises=ReadFailed).reason == "invalid"
    for padded in ("ab ", "ef ", "ef   "):
        assert refusal(store.mutate, padded, ABSENT, Put.json({})).reason == "invalid"
    for name in names:
        store.update(name, lambda _: MergePatch({"n": 1})).raise_unless_applied()
        store.update(name, lambda _: Delete()).raise_unless_applied()
    assert app.sql("SELECT * FROM t") == []


@pytest.mark.parametrize("name", ["missing", "keyless", "a_view", "parent"])
def test_what_has_no_versioned_rows_is_refused_before_anything_is_created(app, name):
    app.sql("CREATE TABLE keyless (a int); CREATE VIEW a_view AS SELECT 1 AS a")
    app.sql("CREATE TABLE parent (a int PRIMARY KEY); CREATE TABLE child () INHERITS (parent)")
    assert name in str(refusal(app.open, app.url(name), raises=OpenFailed))
    assert app.sql("SELECT to_regclass('ifmatch_meta')") == [(None,)]


def test_a_dropped_table_is_not_a_missing_row(app):
    store = app.table(*USERS)
    app.sql("DROP TABLE t")
    assert "does not exist" in str(refusal(store.read, "7", raises=ReadFailed))


def test_no_value_of_a_row_is_in_the_text_of_a_statement(app):
    """The server logs that text if the statement fails, and shows it to monitoring meanwhile."""
    store = app.table("id int PRIMARY KEY, secret text", "CREATE TABLE heard (query text)")
    app.trigger("AFTER INSERT OR UPDATE", "INSERT INTO heard VALUES (current_query()); RETURN NULL")
    store.mutate("1", ABSENT, Put.json({"secret": "hunter2"})).raise_unless_applied()
    store.update("1", lambda _: MergePatch({"secret": "hunter3"})).raise_unless_applied()
    heard = [query for (query,) in app.sql("SELECT query FROM heard")]
    assert len(heard) == 2 and not any("hunter" in query for query in heard)
