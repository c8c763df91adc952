"""Lost connections, locks, pools, poolers, standbys, passwords, forks and signals."""

import gc
import multiprocessing
import os
import signal
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import psycopg
import psycopg_pool
import pytest

import ifmatch
from ifmatch import ABSENT, Attributes, Delete, OpenFailed, Put, ReadFailed
from ifmatch.driver import Ambiguous
from ifmatch.toolkit import direct
from ifmatch_conformance.relay import Flight

from ...servers.postgres_fixtures import pgbouncer_before, postgres_server, standby_of
from ...servers.processes import free_port
from ...waiting import until
from .steps import add_one, lock_rows, refusal

SECRET = "s3cr3t-w0rd"


def sessions(app):
    return app.sql("SELECT pid FROM pg_stat_activity WHERE application_name = %s", app.schema)


def named(app, table=None):
    return f"{app.url(table)}&application_name={app.schema}"


def test_a_connection_lost_at_any_step_is_settled_and_the_write_is_made_once(app, table):
    relay = app.relay()
    store = app.open(app.url(table, port=relay.port))
    seen = store.read("a")
    relay.at_step(0)
    store.mutate("a", seen, add_one(seen)).raise_unless_applied()
    steps, from_receipt = relay.steps, []
    for step in range(1, steps + 1):
        seen = store.read("a")
        relay.at_step(step, Flight.drop)
        outcome = store.mutate("a", seen, add_one(seen)).raise_unless_applied()
        assert (store.read("a").json()["n"], store.read("a").version) == (step + 1, outcome.new_version)
        from_receipt.append(outcome.from_receipt)
    assert from_receipt == [False] * (steps - 1) + [True]


@pytest.mark.parametrize("call", ["read", "write"])
def test_connections_that_fail_before_anything_is_sent_are_made_again(app, table, call):
    def drop(flight):
        drops.append(flight.drop())
        if len(drops) < 4:
            relay.at_step(1, drop)

    relay, drops = app.relay(), []
    store = app.open(f"{app.url(table, port=relay.port)}&application_name={app.schema}")
    seen = store.read("a")
    app.sql("SELECT pg_terminate_backend(%s, 10000)", sessions(app)[0][0])
    relay.settle()
    relay.at_step(1, drop)
    assert store.read("a") == seen if call == "read" else store.mutate("a", seen, add_one(seen)).status == "applied"
    assert len(drops) == 4


def test_a_write_outlasts_many_broken_connections_if_one_was_made(app):
    def drop(flight):
        drops.append(flight.drop())
        if len(drops) < 8:
            relay.at_step(1, drop)

    app.table("id text PRIMARY KEY, n int", "INSERT INTO t VALUES ('a', 0)")
    relay, drops = app.relay(), []
    store = app.open(app.url("t", port=relay.port))
    seen = store.read("a")
    relay.at_step(1, drop)
    assert (store.mutate("a", seen, add_one(seen)).status, len(drops)) == ("applied", 8)


def test_a_write_takes_one_round_trip_for_a_document_and_four_for_a_row(app, table):
    relay = app.relay()
    store = app.open(app.url(table, port=relay.port))
    for change in (Put.json({"n": 1}), Delete()):
        seen, sent = store.read("a"), []

        def count(flight, sent=sent):
            relay.at_step(1, count)
            sent.append(flight.to_server)
            flight.forward()

        relay.at_step(1, count)
        store.mutate("a", seen, change).raise_unless_applied()
        assert sum(sent) == (4 if table else 1)


def test_a_session_that_is_ended_during_a_write_is_replaced(app, table):
    store, holder = app.open(named(app, table)), lock_rows(app, table)
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(store.update, "a", add_one)
        app.until_a_call_waits_for(holder)
        app.sql("SELECT pg_terminate_backend(%s, 10000)", sessions(app)[0][0])
        holder.rollback()
    assert (call.result().status, store.read("a").json()["n"]) == ("applied", 1)


def test_an_idle_connection_that_the_server_ended_is_not_used(app):
    store = app.open(named(app))
    app.sql("SELECT pg_terminate_backend(%s, 10000)", sessions(app)[0][0])
    assert store.driver.read("a") is None


def test_a_lock_that_is_not_freed_is_busy(app, table):
    store = app.open(app.url(table), timeout=0.5)
    seen, holder = store.read("a"), lock_rows(app, table)
    assert refusal(store.mutate, "a", seen, Delete()).reason == "busy"
    holder.rollback()
    assert store.read("a") == seen


def test_a_server_that_falls_silent_does_not_hang_the_call(app):
    relay, over = app.relay(), threading.Event()
    store = app.open(app.url(port=relay.port), timeout=0.5)
    relay.at_step(2, lambda _: over.wait(60))
    error = refusal(store.driver.read, "a", raises=ReadFailed)
    over.set()
    assert (error.reason, error.detail) == ("unreachable", "the server did not answer within 0.5 s")
    assert store.read("a") is None


def test_the_server_frees_the_row_of_a_client_that_stalls_in_a_transaction(app):
    app.table("id text PRIMARY KEY, n int", "INSERT INTO t VALUES ('a', 0)")
    relay = app.relay()
    store, other = app.open(app.url("t", port=relay.port), timeout=0.5), app.open(app.url("t"), timeout=20)
    seen, outcomes = store.read("a"), []
    # Keeps the server's end open, after the UPDATE has locked the row.
    relay.at_step(5, lambda _: outcomes.append(other.update("a", add_one).status))
    store.mutate("a", seen, add_one(seen))
    until(lambda: outcomes)
    assert (outcomes, other.read("a").json()["n"]) == (["applied"], 1)


def test_many_threads_share_a_few_connections_which_end_with_the_store(app):
    store = ifmatch.open(named(app), max_connections=2)
    with ThreadPoolExecutor(12) as pool:
        statuses = set(pool.map(lambda n, store=store: store.mutate(f"n{n}", ABSENT, Put("x")).status, range(120)))
    assert (statuses, len(sessions(app)) <= 2) == ({"applied"}, True)
    del store
    gc.collect()
    until(lambda: not sessions(app))


@pytest.mark.parametrize("cursors", [psycopg.Cursor, psycopg.ClientCursor, psycopg.RawCursor])
def test_the_callers_pool_gets_its_connection_back_as_it_was(app, table, cursors):
    settings = {"row_factory": psycopg.rows.dict_row, "cursor_factory": cursors, "prepare_threshold": 0}
    with psycopg_pool.ConnectionPool(f"postgresql://{app.database}", kwargs=settings, min_size=1) as pool:

        def state():
            with pool.connection() as connection:
                query = "SELECT pg_backend_pid(), array_agg(setting) FROM pg_settings WHERE name !~ 'plpgsql'"
                return connection.autocommit, connection.execute(query).fetchall()

        before = state()
        with ifmatch.open("postgresql://?" + app.url(table).partition("?")[2], pool=pool) as store:
            seen = store.read("a")
            assert [store.mutate("a", seen, add_one(seen)).status for _ in range(2)] == ["applied", "conflict"]
            assert list(store.keys()) == ["a"]
        assert state() == before
        assert "where to connect" in str(refusal(ifmatch.open, app.url(), pool=pool, raises=OpenFailed))
    assert app.open(app.url(table)).read("a").json()["n"] == 1


def test_the_callers_cursor_class_sees_the_write(app):
    queries = []

    class Traced(psycopg.Cursor):
        def execute(self, query, *arguments, **options):
            queries.append(query)
            return super().execute(query, *arguments, **options)

    with psycopg_pool.ConnectionPool(f"postgresql://{app.database}", kwargs={"cursor_factory": Traced}) as pool:
        app.open(f"postgresql://?schema={app.schema}", pool=pool).mutate("a", ABSENT, Put("x"))
    assert "ifmatch_write" in queries[-1]


def test_behind_pgbouncer_nothing_is_lost_and_no_setting_stays(app, table, pgbouncer):
    port = pgbouncer.rpartition(":")[2]
    stores = [app.open(app.url(table, port=port)) for _ in range(6)]
    with ThreadPoolExecutor(6) as pool:
        outcomes = list(pool.map(lambda store: store.update("a", add_one, attempts=1000), stores * 10))
    assert ({each.status for each in outcomes}, stores[0].read("a").json()["n"]) == ({"applied"}, 60)
    with psycopg.connect(app.url(port=port).partition("?")[0], autocommit=True, prepare_threshold=None) as other:
        query = "SELECT name FROM pg_settings WHERE source = 'session' AND name ~ 'timeout|commit|Interval|bytea'"
        assert [other.execute(f"{query} UNION SELECT name FROM pg_prepared_statements").fetchall() for _ in "abc"] == [
            []
        ] * 3


def test_pgbouncers_word_that_it_lost_the_server_is_no_proof_of_a_failure(app):
    relay = app.relay()
    with pgbouncer_before(f"vet@127.0.0.1:{relay.port}") as front:
        store = app.open(app.url(port=front.rpartition(":")[2]))
        relay.settle()
        relay.at_step(2, Flight.drop)
        attempt = direct.attempt_of("a", None, b"x", None, Attributes())
        reply = store.driver.write(attempt)
        assert (type(reply), store.read("a").body) == (Ambiguous, b"x")
        # Early releases of psycopg 3.2 report the closed connection, and not the error that came before it.
        assert reply.provider.code == "08P01" or (reply.provider.code is None and psycopg.__version__ < "3.3")
        assert store.driver.write(attempt).replayed


def test_a_standby_is_refused_at_opening_and_when_it_takes_the_primarys_address(monkeypatch):
    monkeypatch.setattr("ifmatch.toolkit.retries.FIRST_WAIT", 0.001)
    with postgres_server() as primary:
        # The address comes from a variable, so that it can change under an open store.
        monkeypatch.setenv("PGPORT", primary.rpartition(":")[2])
        store = ifmatch.open("postgresql://vet@127.0.0.1/postgres")
        with store, standby_of(primary) as standby:
            assert "standby" in str(refusal(ifmatch.open, f"postgresql://{standby}/postgres", raises=OpenFailed))
            with ifmatch.open(f"postgresql://{standby},{primary.partition('@')[2]}/postgres") as either:
                assert either.mutate("a", ABSENT, Put("x")).status == "applied"
            monkeypatch.setenv("PGPORT", standby.rpartition(":")[2])
            with psycopg.connect(f"postgresql://{primary}/postgres") as admin:
                admin.execute(
                    "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE application_name = %s",
                    ["ifmatch"],
                )
            assert "standby" in str(refusal(store.read, "a", raises=ReadFailed))
            assert "standby" in str(refusal(store.mutate, "b", ABSENT, Put("x")))
            monkeypatch.setenv("PGPORT", primary.rpartition(":")[2])
            assert store.read("a").body == b"x"


@pytest.mark.parametrize(
    ("url", "says"),
    [
        ("guarded:{secret}@{host}/postgres", "password authentication failed"),
        ("guarded@{host}/postgres?password={secret}", "password authentication failed"),
        ("vet:{secret}@{host}/nowhere", '"nowhere" does not exist'),
        ("vet:{secret}@127.0.0.1:{closed}/postgres", "refused"),
        ("vet:x@{secret}@{host}/postgres", "Percent-encode"),
        ("vet:{secret}/x@{host}/postgres", "Percent-encode"),
        ("vet:x?{secret}@{host}/postgres", "Percent-encode"),
        ("vet:{secret}%zz@{host}/postgres", "cannot read"),
        ("vet:{secret}%ff@{host}/postgres", "cannot read"),
        ("vet:{secret}@[{host}/postgres", "cannot read"),
        ("vet@{host}/postgres?password=x&{secret}=y", "cannot read"),
        ("vet:{secret}@{host}/postgres?schema=a$$b", "`schema`"),
    ],
)
def test_an_error_names_its_cause_and_never_the_password(app, url, says):
    url = url.format(secret=SECRET, host=f"127.0.0.1:{app.connection.info.port}", closed=free_port())
    error = link = refusal(ifmatch.open, f"postgres://{url}", raises=OpenFailed)
    assert says in str(error)
    while link:
        assert SECRET not in "".join(traceback.format_exception(link))
        link = link.__context__


def test_a_role_that_may_only_read_reads(app):
    app.open().mutate("a", ABSENT, Put("x"))
    assert "may not create" in str(
        refusal(app.open, app.url(user=app.role()).replace("=app_", "=new_"), raises=OpenFailed)
    )
    store = app.open(app.url(user=app.role("SELECT ON ifmatch_meta, ifmatch_documents")))
    assert refusal(store.mutate, "a", store.read("a"), Delete()).reason == "forbidden"


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_during_a_write_harms_neither_process(app, table):
    store, holder = app.open(named(app, table), max_connections=1), lock_rows(app, table)

    def child():
        store.mutate("b", ABSENT, Put.json({"n": 5})).raise_unless_applied()
        store.close()
        gc.collect()

    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(store.update, "a", add_one)
        app.until_a_call_waits_for(holder)
        [before], process = sessions(app), multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join(60)
        holder.rollback()
    assert (process.exitcode, call.result().status, before in sessions(app)) == (0, "applied", True)
    assert [store.read(name).json()["n"] for name in "ab"] == [1, 5]


@pytest.mark.parametrize("kind", [KeyboardInterrupt, TimeoutError, RuntimeError])
def test_a_signal_handlers_exception_ends_a_wait_and_the_write_can_be_resolved(app, table, kind):
    store = app.open(app.url(table), max_connections=1, timeout=10)
    seen, holder = store.read("a"), lock_rows(app, table)

    def handler(number, frame):
        raise kind("from the handler")

    usual = signal.signal(signal.SIGUSR1, handler)
    app.stack.callback(signal.signal, signal.SIGUSR1, usual)
    threading.Thread(target=lambda: (app.until_a_call_waits_for(holder), os.kill(os.getpid(), signal.SIGUSR1))).start()
    with pytest.raises(kind, match="from the handler"):
        store.mutate("a", seen, add_one(seen))
    [operation] = store.unresolved()
    refusal(store.resolve, operation)
    holder.rollback()
    assert store.update("a", add_one).status == "applied"
    assert store.read("a").json()["n"] == 1
