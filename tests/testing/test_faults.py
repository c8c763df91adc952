"""The memory store, as a user's unit test meets it."""

import asyncio
import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import get_args

import pytest

from ifmatch import (
    ABSENT,
    Attributes,
    Delete,
    Guarantees,
    MergePatch,
    NoChange,
    NotWritten,
    OpenFailed,
    Put,
    ReadFailed,
    SetMetadata,
)
from ifmatch.driver import Reason
from ifmatch.testing import AsyncMemoryStore, MemoryStore, UnfiredFault
from ifmatch.testing._backends import BACKENDS, BackendName

OWN = Guarantees(unique_versions=True)
everywhere = pytest.mark.parametrize("backend", [*BACKENDS, OWN], ids=[*BACKENDS, "own"])
DOCUMENTS = {"doc": {"n": 0}}


def add_one(seen):
    return MergePatch({"n": seen.json()["n"] + 1})


def count(store):
    return store.rival.read("doc").json()["n"]


def write(store):
    return store.mutate("doc", store.rival.read("doc"), Put.json({"n": 1}))


@pytest.fixture(autouse=True)
def _nothing_backs_off(monkeypatch):
    def backoff(tries):
        pytest.fail("the store backed off")

    monkeypatch.setattr("ifmatch.toolkit.retries.backoff", backoff)


@everywhere
@pytest.mark.parametrize("call", ["mutate", "update", "rebase", "async mutate", "async update"])
@pytest.mark.parametrize(
    ("order", "status", "stored"),
    [
        (lambda faults: None, "applied", 1),
        (lambda faults: faults.rival_writes("doc", Put.json({"n": 7})), "conflict", 7),
        (lambda faults: faults.rival_writes("doc", Delete()), "target_missing_or_replaced", None),
        (lambda faults: faults.demand_condition(times=None), "missing_precondition", 0),
        (lambda faults: faults.unknown_outcome(committed=True), "unknown_outcome", 1),
        (lambda faults: faults.unknown_outcome(committed=False), "unknown_outcome", 0),
        (lambda faults: faults.refuse_write(), "forbidden", 0),
    ],
    ids=["applied", "conflict", "missing", "no condition", "committed", "not committed", "refused"],
)
def test_one_line_reaches_each_ending(backend, call, order, status, stored):
    async def run():
        async with AsyncMemoryStore(backend, DOCUMENTS) as store:
            seen, used = store.rival.read("doc"), store if call.startswith("async") else store.store
            order(store.faults)
            try:
                if call.endswith("mutate"):
                    outcome = used.mutate("doc", seen.version, add_one(seen))
                elif call == "rebase":
                    outcome = used.rebase(seen, add_one(seen), depends_on=[])
                else:
                    outcome = used.update("doc", add_one, attempts=1)
                found = (await outcome if used is store else outcome).status
            except NotWritten as error:
                found = error.reason
            seen = await store.read("doc")
            return found, seen and seen.json()["n"]

    assert asyncio.run(run()) == (status, stored)


@pytest.mark.parametrize(
    ("backend", "after_a_commit", "after_none"),
    [
        ("s3", "applied", "unknown_outcome"),
        ("http", "unknown_outcome", "unknown_outcome"),
        ("postgres", "applied", "unreachable"),
    ],
)
def test_the_unknown_branch_can_resolve_at_once_and_after_a_restart(backend, after_a_commit, after_none):
    for committed, expected in [(True, after_a_commit), (False, after_none)]:
        with MemoryStore(backend, DOCUMENTS) as store:
            store.faults.unknown_outcome(committed=committed)
            operation, restarted = write(store).operation, store.restarted()
            assert (store.unresolved(), restarted.unresolved()) == ([operation], [])
            for each in (restarted, store):
                try:
                    assert each.resolve(operation).status == expected
                except NotWritten as error:
                    assert error.reason == expected  # noqa: PT017


@everywhere
@pytest.mark.parametrize("committed", [True, False])
def test_an_idempotent_update_ends_as_unknown_too_and_then_finishes(backend, committed):
    def once(seen):
        return NoChange() if seen.json()["n"] else add_one(seen)

    with MemoryStore(backend, DOCUMENTS) as store:
        store.faults.unknown_outcome(committed=committed)
        statuses = [store.update("doc", once, idempotent=True).status for _ in range(2)]
        assert (statuses, count(store)) == (["unknown_outcome", "applied"], 1)


@pytest.mark.parametrize(
    ("backend", "status", "lands"),
    [("s3", "unknown_outcome", True), ("gcs", "applied", False), ("sqlite", "applied", False)],
)
def test_a_held_request_lands_late_or_finds_its_twin_there(backend, status, lands, tmp_path):
    (file := tmp_path / "body").write_text('{"n": 1}')
    with MemoryStore(backend, DOCUMENTS) as store:
        held = store.faults.hold_request()
        assert store.mutate("doc", store.read("doc"), Put.file(file)).status == status
        file.unlink()
        assert (count(store), held.land(), count(store)) == (0 if lands else 1, lands, 1)
        with pytest.raises(UnfiredFault, match="holds no request"):
            held.land()


@pytest.mark.parametrize("reason", get_args(Reason))
def test_each_reason_of_a_refusal_reaches_the_caller_once(reason):
    with MemoryStore("gcs", DOCUMENTS) as store:
        store.faults.refuse_write(reason=reason)
        store.faults.refuse_read(reason=reason, times=2)
        for failure, call in [(ReadFailed, store.read), (ReadFailed, lambda name: list(store.keys()))]:
            with pytest.raises(failure, match=reason):
                call("doc")
        with pytest.raises(NotWritten, match=reason):
            write(store)
        assert (store.update("doc", add_one).status, list(store.keys())) == ("applied", ["doc"])


def test_a_rival_makes_update_plan_again():
    with MemoryStore("s3", DOCUMENTS) as store:
        store.faults.rival_writes("doc", add_one, times=3)
        planned = []
        store.update("doc", lambda seen: planned.append(seen.json()["n"]) or add_one(seen)).raise_unless_applied()
        assert (planned, count(store)) == ([0, 1, 2, 3], 4)


def test_faults_strike_in_order_and_only_their_own_requests():
    with MemoryStore("http") as store:
        store.faults.refuse_write("c", reason="busy")
        store.faults.lose_reply(after=1)
        store.faults.demand_condition(after=1)
        assert [store.mutate(name, ABSENT, Put("x")).status for name in "abde"] == [
            "applied",
            "unknown_outcome",
            "missing_precondition",
            "applied",
        ]
        with pytest.raises(NotWritten, match="busy"):
            store.mutate("c", ABSENT, Put("x"))


def test_a_block_ends_a_standing_fault():
    with MemoryStore("gcs", DOCUMENTS) as store:
        with store.faults.drop_request(times=None) as dropped:
            assert write(store).status == "unknown_outcome"
        assert (dropped.fired, write(store).status) == (4, "applied")


def test_a_fault_that_never_fired_fails_the_test():
    with pytest.raises(UnfiredFault, match=r"lose_reply\('typo'\) never fired.*fired 1 of 2"):  # noqa: PT012, SIM117
        with MemoryStore("s3", DOCUMENTS) as store:
            store.faults.lose_reply("typo")
            store.faults.drop_request(times=2)
            write(store)
    with pytest.raises(UnfiredFault, match="refuse_read"), store.faults.refuse_read():
        pass
    store.faults.refuse_write().cancel()
    store.close()

    async def run():
        async with AsyncMemoryStore("s3") as store:
            store.faults.lose_reply()

    with pytest.raises(UnfiredFault):
        asyncio.run(run())


def test_an_async_store_restarts_as_an_async_store():
    async def run():
        async with AsyncMemoryStore("s3", DOCUMENTS) as store:
            store.faults.unknown_outcome(committed=True)
            outcome = await store.update("doc", add_one)
            async with store.restarted() as again:
                return again.unresolved(), (await again.resolve(outcome.operation)).status

    assert asyncio.run(run()) == ([], "applied")


def test_an_unfired_fault_is_a_warning_where_it_cannot_be_raised():
    def fails():
        with MemoryStore("s3") as store, store.faults.lose_reply():
            raise KeyError

    with pytest.warns(RuntimeWarning, match="never fired"), pytest.raises(KeyError):
        fails()
    with pytest.warns(RuntimeWarning, match="never closed.*never fired"):  # noqa: PT031
        store = MemoryStore("s3")
        store.faults.lose_reply()
        del store
        gc.collect()


def test_a_fault_that_could_not_do_as_ordered_fails_the_test():
    store = MemoryStore("gcs", DOCUMENTS)
    store.faults.rival_writes("doc", lambda seen: seen.json()["typo"])
    assert write(store).status == "applied"
    with pytest.raises(UnfiredFault, match="rival's write") as raised:
        store.faults.check()
    assert isinstance(raised.value.__cause__, KeyError)
    store.faults.unknown_outcome(committed=True)
    store.mutate("doc", ABSENT, Put("x"))
    with pytest.raises(UnfiredFault, match="could not commit"):
        store.close()


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda faults: MemoryStore("s4"), OpenFailed, "s3-stamped"),
        (lambda faults: MemoryStore("s3", ["doc"]), OpenFailed, "dict"),
        (lambda faults: MemoryStore("s3", on_event=1), OpenFailed, "on_event"),
        (lambda faults: faults.rival_writes("doc"), TypeError, "change"),
        (lambda faults: faults.rival_writes("doc", {"n": 1}), TypeError, "Put.json"),
        (lambda faults: faults.lose_reply(then="doc"), TypeError, "Put.json"),
        (lambda faults: faults.lose_reply(2), TypeError, "name"),
        (lambda faults: faults.lose_reply(times=0), ValueError, "times"),
        (lambda faults: faults.refuse_write(reason="nope"), ValueError, "forbidden"),
    ],
)
def test_a_mistake_is_named(call, error, words):
    with MemoryStore("s3") as store, pytest.raises(error, match=words):
        call(store.faults)


def test_what_sets_the_backends_apart():
    assert set(BACKENDS) == set(get_args(BackendName))
    with MemoryStore("kubernetes", DOCUMENTS) as cluster, MemoryStore("s3", DOCUMENTS) as bucket:
        seen = cluster.read("doc")
        assert cluster.mutate("doc", seen, Put('{ "n": 0 }')).new_version == seen.version
        assert seen.instance and not bucket.read("doc").instance
        assert bucket.mutate("doc", seen.version, Delete()).status == "missing_precondition"
        for name, body in [("new", "[]"), ("new", "text"), ("a/b", "{}")]:
            with pytest.raises(NotWritten, match="invalid"):
                cluster.mutate(name, ABSENT, Put(body))
        with pytest.raises(NotWritten, match="unsupported"):
            bucket.mutate("doc", bucket.read("doc"), SetMetadata({"a": "b"}))
    with pytest.raises(NotWritten, match="metadata"):
        MemoryStore("files", {"doc": Put("x", attributes=Attributes(metadata={"a": "b"}))})


def test_documents_options_and_encodings():
    events, packed = [], Put("old", attributes=Attributes("text/plain", "gzip"))
    with MemoryStore("sqlite", {"a": b"\0", "b": "é", "c": [1], "d": packed}, on_event=events.append) as store:
        store.mutate("d", store.read("d").version, Put("new")).raise_unless_applied()
        assert [store.read(name).body for name in store.keys(after="a")] == ["é".encode(), b"[1]", b"new"]
        assert [each.call for each in events[:2]] == ["read", "mutate"]


@pytest.mark.parametrize("backend", ["s3-stamped", "kubernetes", "postgres"])
def test_threads_among_faults_lose_nothing(backend):
    with MemoryStore(backend, DOCUMENTS) as store, ThreadPoolExecutor(4) as pool:
        for number in range(5):
            store.faults.rival_writes("doc", add_one, after=number * 4)
            store.faults.lose_reply(after=number * 4 + 2)
        assert {each.status for each in pool.map(lambda _: store.update("doc", add_one), range(120))} == {"applied"}
        assert count(store) == 125


def test_it_needs_nothing_but_the_standard_library():
    program = (
        "import sys; before = set(sys.modules); from ifmatch.testing import MemoryStore;"
        f"[MemoryStore(name, {DOCUMENTS}) for name in {list(BACKENDS)}]; print(*set(sys.modules) - before)"
    )
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names == {"ifmatch"}
