import asyncio
import contextvars
import gc
import multiprocessing
import threading
import time
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from ifmatch import AsyncStore, Attributes, Delete, JSONPatch, MergePatch, NestedUpdate, NotWritten, Put, Store
from ifmatch._model.bodies import FileBody
from ifmatch._update.pacing import Pacing
from ifmatch._write.memory import APPLIED_KEPT
from ifmatch.driver import Ambiguous, Rejected

from ..waiting import until, until_queued
from .model import KINDS, Model

pytestmark = pytest.mark.usefixtures("patient")


def append(item):
    return lambda seen: Put.json([*seen.json(), item])


def stocked(kind="gcs", **options):
    model = Model(kind)
    model.overwrite("doc", b"[]")
    return model, Store(model, **options)


def queued(model, store, *calls, faults=()):
    """Run the calls as one waiting group, in order, behind a write that appends "first". Returns their futures."""
    release = threading.Event()
    model.faults.extend([lambda _: release.wait(30) and None, *faults])
    with ThreadPoolExecutor(len(calls) + 1) as pool:
        pool.submit(store.update, "doc", append("first"))
        until(lambda: "write" in model.requests)
        futures = []
        for call in calls:
            plan, options = call if isinstance(call, tuple) else (call, {})
            futures.append(pool.submit(contextvars.copy_context().run, store.update, "doc", plan, **options))
            until_queued(len(futures))
        release.set()
    return futures


def was_interrupted(future):
    return future.exception() is not None


def fail(_):
    raise KeyError("mine")


@pytest.mark.parametrize("kind", KINDS)
def test_an_uncontended_update_is_a_read_and_a_write(kind):
    model, store = stocked(kind)
    slow_read = model.read
    model.read = lambda name: time.sleep(0.2) or slow_read(name)
    assert store.update("doc", append(1)).new_version == store.read("doc").version
    assert model.requests == ["read", "write", "read"]


def test_after_a_slow_plan_the_attributes_are_read_again_where_the_condition_misses_them():
    model, store = stocked("s3")

    def plan(seen):
        model.overwrite("doc", seen.body, Attributes(metadata={"owner": "B"}))
        time.sleep(0.5)
        return Put("new")

    store.update("doc", plan).raise_unless_applied()
    assert store.read("doc").metadata == {"owner": "B"}


def test_a_conflict_is_planned_again_until_the_attempts_end():
    model, store = stocked()
    seen = []

    def plan(snapshot):
        seen.append(snapshot.body)
        model.overwrite("doc", b"%d" % len(seen))
        return Put("mine")

    outcome = store.update("doc", plan, attempts=3)
    assert (outcome.status, outcome.current.body, seen) == ("conflict", b"3", [b"[]", b"1", b"2"])
    assert store.update("doc", plan, attempts=10**9, timeout=0.05).status == "conflict"
    assert not model.commits


def test_an_unknown_outcome_is_never_planned_again():
    model, store = stocked("http")
    model.faults.append("drop-reply")
    outcome = store.update("doc", append(1))
    assert (outcome.status, store.read("doc").json()) == ("unknown_outcome", [1])


def test_it_creates_only_when_asked():
    model, store = stocked("kubernetes")
    assert store.update("new", fail).status == "target_missing_or_replaced"
    assert store.update("new", lambda seen: Put.json([seen]), create=True).status == "applied"
    assert store.read("new").json() == [None]

    def replace_it(seen):
        del model.records["doc"]
        model.overwrite("doc", b"[]")
        return Put("mine")

    assert store.update("doc", replace_it).status == "target_missing_or_replaced"
    assert store.read("doc").body == b"[]"


def test_a_plan_must_return_a_change(store):
    with pytest.raises(TypeError, match="not NoneType"):
        store.update("doc", lambda _: None, create=True)


@pytest.mark.parametrize("kind", ["gcs", "sqlite"])
def test_waiting_plans_share_one_write_that_builds_on_the_last_commit(kind):
    model, store = stocked(kind)
    versions = []

    def noting(item):
        return lambda seen: versions.append(seen.version) or append(item)(seen)

    a, b, c = (each.result() for each in queued(model, store, noting("a"), noting("b"), noting("c")))
    assert model.requests == ["read", "write", "write"]
    assert store.read("doc").json() == ["first", "a", "b", "c"]
    assert a.operation == b.operation == c.operation
    assert [a.new_version, b.new_version, c.new_version] == [None, None, store.read("doc").version]
    assert versions[0] is not None and versions[1:] == [None, None]


def test_a_plans_exception_reaches_its_own_caller_alone():
    model, store = stocked()
    a, b, c = queued(model, store, append("a"), fail, append("c"))
    assert (a.result().status, type(b.exception()), c.result().status) == ("applied", KeyError, "applied")
    assert store.read("doc").json() == ["first", "a", "c"]


def test_a_plan_that_gave_up_on_a_state_that_was_never_stored_runs_again():
    model, store = stocked()

    def unless_a(seen):
        return fail(seen) if "a" in seen.json() else append("b")(seen)

    a, b = queued(model, store, append("a"), unless_a, faults=["forbid"])
    assert (a.exception().reason, b.result().status) == ("forbidden", "applied")
    assert store.read("doc").json() == ["first", "b"]


def test_a_change_that_the_server_rejects_reaches_its_own_caller_alone():
    model, store = stocked()
    schema = [lambda attempt: Rejected("invalid", "bad item") if b"bad" in attempt.body.read() else None] * 4
    a, b, c = queued(model, store, append("a"), append("bad"), append("c"), faults=schema)
    assert (a.result().status, b.exception().reason, c.result().status) == ("applied", "invalid", "applied")
    assert store.read("doc").json() == ["first", "a", "c"]


def test_a_delete_goes_alone_and_what_follows_finds_nothing():
    model, store = stocked()
    a, gone, b = (each.result() for each in queued(model, store, append("a"), lambda _: Delete(), append("b")))
    assert [a.status, gone.status, b.status] == ["applied", "applied", "target_missing_or_replaced"]
    assert a.operation != gone.operation and store.read("doc") is None


def test_a_group_shares_its_doubt_and_its_resolution():
    model, store = stocked("s3")
    futures = queued(model, store, append("a"), append("b"), faults=["delay"])
    assert [each.result().status for each in futures] == ["unknown_outcome"] * 2
    model.deliver(model.in_flight.pop())
    assert [store.resolve(each.result().operation).status for each in futures] == ["applied"] * 2


def test_a_plan_sees_its_own_callers_context():
    model, store = stocked()
    who = contextvars.ContextVar("who")
    update = store.update

    def as_caller(resource, plan, name="first"):
        who.set(name)
        return update(resource, plan)

    store.update = as_caller
    queued(model, store, *[(lambda seen: append(who.get())(seen), {"name": name}) for name in "abc"])
    assert store.read("doc").json() == ["first", "a", "b", "c"]


@pytest.mark.parametrize("share", [True, False])
def test_a_nested_update_raises_for_the_same_resource_and_works_for_another(share):
    _, store = stocked(share=share)
    with pytest.raises(NestedUpdate):
        store.update("doc", lambda _: store.update("doc", append(1)))

    def with_log(seen):
        store.update("log", lambda _: Put("x"), create=True).raise_unless_applied()
        return append(2)(seen)

    assert store.update("doc", with_log).status == "applied"


def test_a_caller_whose_time_ends_in_the_queue_is_never_written():
    model, store = stocked()
    waited = []

    def hold(_):
        with ThreadPoolExecutor(1) as pool:
            waited.append(pool.submit(store.update, "doc", append("late"), timeout=0.05).exception())

    model.faults.append(hold)
    store.update("doc", append("first"))
    store.update("doc", append("next"))
    assert isinstance(waited[0], NotWritten) and waited[0].reason == "busy"
    assert store.read("doc").json() == ["first", "next"]


@pytest.mark.parametrize("arrives", [True, False])
def test_when_the_sender_of_a_shared_write_is_interrupted_another_member_finishes_it(arrives):
    model, store = stocked()

    def interrupt(attempt):
        if arrives:
            model.deliver(attempt)
        raise KeyboardInterrupt

    other, sender = sorted(queued(model, store, append("a"), append("b"), faults=[interrupt]), key=was_interrupted)
    assert isinstance(sender.exception(), KeyboardInterrupt)
    assert other.result().status == "applied" and store.read("doc").json() == ["first", "a", "b"]
    assert [store.resolve(each).status for each in store.unresolved()] == ["applied"]
    assert store.unresolved() == []


@pytest.mark.parametrize("kind", KINDS)
def test_many_threads_and_stores_lose_and_double_nothing(kind):
    model, _ = stocked(kind)
    stores = [Store(model), Store(model), Store(model, share=False)]
    model.faults.extend([None, None, "drop-reply", None, lambda _: Ambiguous("lost"), "throttle"] * 30)
    with ThreadPoolExecutor(12) as pool:
        statuses = list(pool.map(lambda n: stores[n % 3].update("doc", append(n), attempts=10**6).status, range(300)))
    stored = stores[0].read("doc").json()
    assert len(stored) == len(set(stored))
    assert set(statuses) <= {"applied", "unknown_outcome"}
    assert {n for n, status in enumerate(statuses) if status == "applied"} <= set(stored)


@pytest.mark.parametrize("caller", ["thread", "task", "async plan"])
def test_a_finished_update_frees_its_change_with_no_collection(caller):
    store, changes = Store(Model()), weakref.WeakValueDictionary()

    def plan(_):
        changes["put"] = change = Put("large")
        return change

    async def async_plan(seen):
        return plan(seen)

    gc.disable()
    try:
        if caller == "thread":
            outcome = store.update("doc", plan, create=True)
        else:
            outcome = asyncio.run(
                AsyncStore(store).update("doc", plan if caller == "task" else async_plan, create=True)
            )
        assert outcome.status == "applied"
        until(lambda: not changes)
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("commits", "timeout", "least", "most"), [(1, 30, 0, 0.04), (40, 30, 0.19, 0.24), (40, 0.1, 0.04, 0.09)]
)
def test_a_store_that_has_had_its_turn_stands_back_longer_within_its_timeout(
    monkeypatch, commits, timeout, least, most
):
    clock = SimpleNamespace(monotonic=lambda: 0, sleep=(slept := []).append)
    monkeypatch.setattr("ifmatch._update.pacing.time", clock)
    pacing = Pacing()
    pacing.round_trip = 0.01
    for _ in range(commits):
        pacing.after_commit("version", 1)
    pacing.stand_back(0, timeout)
    assert least <= slept[0] <= most


def test_memory_does_not_grow_with_the_resources_touched(store):
    def touch(numbers):
        for number in numbers:
            store.update(f"doc-{number}", lambda _: Put("{}"), create=True)
            store.update(f"doc-{number}", lambda _: MergePatch({"a": 1}))
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        warm = touch(range(1000, 1000 + APPLIED_KEPT))
        assert touch(range(3000, 4500)) - warm < 60_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", ["kubernetes", "http"])
def test_where_the_backend_judges_bodies_each_plan_gets_its_own_write_and_its_own_verdict(kind):
    model, store = stocked(kind)
    in_stock = [lambda attempt: Rejected("invalid", "CHECK") if b"-5" in attempt.body.read() else None] * 3
    take, restock, last = queued(model, store, lambda _: Put("[-5]"), lambda _: Put("[3]"), append(4), faults=in_stock)
    assert take.exception().reason == "invalid" and store.read("doc").json() == [3, 4]
    assert restock.result().operation != last.result().operation and restock.result().new_version


def test_a_conflict_in_a_group_shows_a_state_that_was_stored():
    model, store = stocked()
    seen, update = store.read("doc"), store.update
    edit = JSONPatch([{"op": "add", "path": "/-", "value": "b"}])
    store.update = lambda name, plan: update(name, plan) if plan else store.rebase(seen, edit, depends_on=[""])
    _, refused = (each.result() for each in queued(model, store, append("a"), None))
    assert (refused.status, refused.current) == ("conflict", store.read("doc"))


def test_a_change_that_the_connector_cannot_make_reaches_its_own_caller_alone():
    model, store = stocked()
    no_nulls = [lambda attempt: Rejected("unsupported", "null") if b"null" in attempt.body.read() else None] * 4
    a, b, c = queued(model, store, append("a"), append(None), append("c"), faults=no_nulls)
    assert (a.result().status, b.exception().reason, c.result().status) == ("applied", "unsupported", "applied")


def test_a_file_that_cannot_be_read_fails_its_own_caller_alone(tmp_path, monkeypatch):
    def unreadable(*_):
        raise NotWritten("invalid", "cannot read it")

    monkeypatch.setattr(FileBody, "chunks", unreadable)
    (tmp_path / "file").touch()
    model, store = stocked()
    a, b = queued(model, store, fail, lambda _: Put.file(tmp_path / "file"))
    assert (type(a.exception()), b.exception().reason) == (KeyError, "invalid")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_does_not_wait_for_its_parents_threads():
    model, store = stocked()
    release = threading.Event()
    model.faults.append(lambda _: release.wait(30) and None)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: store.update("doc", append("child"), timeout=5).raise_unless_applied(), daemon=True
    )
    with ThreadPoolExecutor(1) as pool:
        pool.submit(store.update, "doc", append("parent"))
        until(lambda: not model.faults)
        child.start()
        child.join(20)
        release.set()
    assert child.exitcode == 0
