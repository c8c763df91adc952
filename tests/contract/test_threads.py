"""Sharing a write shows in nothing but speed: not to a plan, a lock, a clock or an audit of the results."""

import asyncio
import itertools
import multiprocessing
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

import ifmatch
from ifmatch import AsyncStore, Delete, JSONPatch, NoChange, NotWritten, Put, Store
from ifmatch.driver import Committed, Rejected

from ..waiting import until, until_queued
from .model import Model
from .test_update import append, queued, stocked


def test_a_plan_runs_on_its_callers_thread():
    _, store = stocked()
    local = threading.local()

    def caller(name):
        local.name = name
        return {store.update("doc", lambda seen: append([name, local.name])(seen)).status for _ in range(50)}

    with ThreadPoolExecutor(8) as pool:
        assert set().union(*pool.map(caller, range(8))) == {"applied"}
    assert sorted(store.read("doc").json()) == [[name, name] for name in range(8) for _ in range(50)]


def test_a_plan_may_wait_for_a_lock_that_another_caller_holds():
    _, store = stocked()
    lock, planning = threading.RLock(), threading.Event()

    def locking(item):
        def plan(seen):
            planning.set()
            with lock:
                return append(item)(seen)

        return plan

    with ThreadPoolExecutor(1) as pool:
        with lock:
            other = pool.submit(store.update, "doc", locking("other"))
            planning.wait(30)
            store.update("doc", locking("holder")).raise_unless_applied()
        other.result().raise_unless_applied()
    assert store.read("doc").json() == ["holder", "other"]


def test_a_slow_plan_misses_the_write_before_it_and_joins_the_next_without_running_again():
    model, store = stocked()
    release, runs = threading.Event(), []

    def slow(seen):
        runs.append(seen.json())
        release.wait(30)
        return append("slow")(seen)

    def quick(seen):
        behind.append(pool.submit(store.update, "doc", slow))
        until_queued(1)
        return append("quick")(seen)

    behind = []
    with ThreadPoolExecutor(1) as pool, pytest.MonkeyPatch.context() as patch:
        patch.setattr("ifmatch._update.pending.PATIENCE", 20)
        patch.setattr("ifmatch._update.shared_write._OPEN_SECONDS", 20)
        assert store.update("doc", quick, timeout=2).status == "applied"
        assert store.read("doc").json() == ["quick"]
        release.set()
        behind[0].result().raise_unless_applied()
    assert (runs, store.read("doc").json(), model.commits.total()) == ([["quick"]], ["quick", "slow"], 2)


def test_a_write_that_waits_for_a_caller_to_come_back_does_not_need_a_tick_to_give_up(monkeypatch):
    model, store = stocked()
    monkeypatch.setattr("ifmatch._update.pending.PendingUpdate.until_tick", lambda _: 30)
    monkeypatch.setattr("ifmatch._update.shared_write._OPEN_SECONDS", 20)
    monkeypatch.setattr("ifmatch._update.pacing._WAKING_SECONDS", 1)
    monkeypatch.setattr("ifmatch._update.pacing._MOST_LINGER", 0.3)
    monkeypatch.setattr("ifmatch._update.queue.UpdateQueue.idle_until", lambda _: None)  # so that the queue stays

    def with_company(seen):
        pool.submit(store.update, "doc", append("once"))
        until_queued(1)
        return append("first")(seen)

    with ThreadPoolExecutor(1) as pool:
        store.update("doc", with_company).raise_unless_applied()
        pool.submit(store.update, "doc", append("again")).result(timeout=20).raise_unless_applied()
    assert (store.read("doc").json(), model.commits.total()) == (["first", "once", "again"], 2)


def test_a_slow_plan_is_not_starved_by_quick_ones():
    _, store = stocked()
    done = threading.Event()

    def quick():
        for number in itertools.takewhile(lambda _: not done.wait(0.002), range(10_000)):
            store.update("doc", lambda seen, number=number: Put.json([*seen.json()[:1], number]))

    with ThreadPoolExecutor(2) as pool:
        for _ in range(2):
            pool.submit(quick)
        try:
            outcome = store.update("doc", lambda _: time.sleep(0.4) or Put.json(["slow"]), timeout=10)
        finally:
            done.set()
    assert (outcome.status, store.read("doc").json()[0]) == ("applied", "slow")


def test_a_call_whose_slow_plan_was_overtaken_says_so():
    _, store = stocked()

    def slow(seen):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(store.update, "doc", append("quick"), timeout=1).result()
        time.sleep(0.2)
        return append("slow")(seen)

    with pytest.raises(NotWritten, match=r"busy.*slow plan"):
        store.update("doc", slow, timeout=0.2)
    assert store.read("doc").json() == ["quick"]


def test_plans_that_update_each_others_resources_both_finish():
    model, store = stocked()
    model.overwrite("other", b"[]")
    both = threading.Barrier(2, timeout=30)

    def nesting(outer, inner):
        runs = itertools.count()

        def plan(seen):
            if next(runs) == 0:
                both.wait()
                store.update(inner, append("inner")).raise_unless_applied()
            return append("outer")(seen)

        return store.update(outer, plan).status

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(nesting, ["doc", "other"], ["other", "doc"])) == ["applied"] * 2
    assert [sorted(store.read(name).json()) for name in ("doc", "other")] == [["inner", "outer"]] * 2


def test_a_plan_may_update_the_same_name_on_another_endpoint():
    (_, here), (_, there) = stocked(), stocked()
    here.update("doc", lambda seen: append(there.update("doc", append(1)).status)(seen))
    assert (here.read("doc").json(), there.read("doc").json()) == (["applied"], [1])


def test_each_actor_keeps_its_own_write(patient):
    model, store = stocked("sqlite")
    store.update = lambda name, plan, actor="": Store.update(store.as_actor(actor), name, plan)
    futures = queued(model, store, *[(append(actor), {"actor": actor}) for actor in "aab"])
    first, second, third = (each.result().operation for each in futures)
    assert (first.actor, third.actor, first) == ("a", "b", second)
    assert [actor for actor, _ in model.ledger] == ["", "a", "b"]


def test_a_body_past_the_limit_is_refused_although_the_next_plan_would_shrink_it(patient):
    model = Model("gcs", max_body=50)
    model.overwrite("doc", b"[]")
    store = Store(model)
    _, large, small = queued(model, store, append("a"), append("x" * 50), lambda _: Put("[]"))
    assert (large.exception().reason, small.result().status) == ("too_large", "applied")


def test_a_throttle_is_not_waited_out_past_a_members_time(patient):
    model, store = stocked()
    later = [lambda _: Rejected("throttled", "later", retry_after=2)] * 2
    short, long = queued(model, store, (append("short"), {"timeout": 1.9}), append("long"), faults=later)
    assert short.exception().reason in ("throttled", "busy") and long.result().status == "applied"
    assert store.read("doc").json() == ["first", "long"]


def test_a_member_that_leaves_before_the_write_is_sealed_takes_its_change_along(patient):
    _, store = stocked()
    sent = []

    def slow(seen):
        if not sent:
            sent.append(seen.json())
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            until(lambda: sent[-1] == "left")
        return append("stays")(seen)

    def first(seen):
        others.append(pool.submit(store.update, "doc", slow))
        until_queued(1)
        return append("leaves")(seen)

    others = []
    with ThreadPoolExecutor(1) as pool:
        with pytest.raises(KeyboardInterrupt):
            store.update("doc", first)
        sent.append("left")
    assert (sent[0], others[0].result().status) == (["leaves"], "applied")
    assert (store.read("doc").json(), store.unresolved()) == (["stays"], [])


# The same mixed calls with and without sharing, audited against the backend's own history.


class Refusal(Exception):
    pass


@dataclass
class Call:
    name: str
    actor: str
    kind: str
    began: int = 0
    ended: int = 0
    saw: object = None
    """What its plan saw the last time."""
    result: object = None

    def plan(self, seen):
        self.saw = items = seen.json() if seen else None
        if self.kind == "slow":
            time.sleep(0.012)
        if self.kind == "raises" and len(items or ()) % 2:
            raise Refusal(self.name)
        if self.kind == "no change" and len(items or ()) % 2:
            return NoChange()
        if self.kind == "bad patch" and seen:
            return JSONPatch([{"op": "remove", "path": "/nowhere"}])
        if self.kind == "patch" and seen:
            return JSONPatch([{"op": "add", "path": "/-", "value": self.name}])
        if self.kind == "delete" and seen:
            return Delete()
        after = [*(items or ()), self.name]
        return Put.json(after, content_type=f"a/{self.name}") if self.kind == "typed" else Put.json(after)


KINDS_OF_CALL = ["put"] * 6 + ["patch"] * 3 + ["slow", "raises", "no change", "bad patch", "typed", "delete", "judged"]


@pytest.mark.parametrize("share", [True, False])
@pytest.mark.parametrize("kind", ["gcs", "kubernetes", "sqlite"])
@pytest.mark.parametrize("seed", range(3))
def test_callers_cannot_tell_whether_writes_were_shared(monkeypatch, share, kind, seed):
    monkeypatch.setattr("ifmatch._update.pending.PATIENCE", 0.005)
    dice, clock, model = random.Random(seed), itertools.count(1), Model(kind)
    scripts = [
        [Call(f"c{caller}-{n}", dice.choice("aaab"), dice.choice(KINDS_OF_CALL)) for n in range(25)]
        for caller in range(12)
    ]
    judged = {call.name for script in scripts for call in script if call.kind == "judged" and kind == "kubernetes"}
    history, deliver, lock = [(0, None, None, None)], model.deliver, threading.Lock()

    def judging(attempt):
        time.sleep(0.0005)
        after = ifmatch.Snapshot("doc", attempt.body.read(), None).json() if attempt.body else None
        if after and after[-1] in judged:
            return Rejected("invalid", "the backend objects")
        with lock:
            if isinstance(reply := deliver(attempt), Committed):
                history.append((next(clock), after, attempt.receipt, Store(model).read("doc")))
        return reply

    model.deliver = judging
    store = Store(model, share=share)
    shared, options = AsyncStore(store, threads=3), {"create": True, "attempts": 10**6, "timeout": 100}

    def on_a_thread(script):
        for call in script:
            call.began = next(clock)
            try:
                call.result = store.as_actor(call.actor).update("doc", call.plan, **options)
            except (Refusal, NotWritten) as error:
                call.result = error
            call.ended = next(clock)

    async def as_a_task(script, plain):
        for call in script:

            async def plan(seen, call=call):
                await asyncio.sleep(0)
                return call.plan(seen)

            call.began = next(clock)
            running = shared.as_actor(call.actor).update("doc", call.plan if plain else plan, **options)
            (call.result,) = await asyncio.gather(running, return_exceptions=True)
            call.ended = next(clock)

    async def tasks():
        await asyncio.gather(*(as_a_task(script, number % 2) for number, script in enumerate(scripts[6:])))

    with ThreadPoolExecutor(6) as pool:
        threads = pool.map(on_a_thread, scripts[:6])
        asyncio.run(tasks())
        list(threads)
    audit([call for script in scripts for call in script], history, judged)
    writes = sum(isinstance(call.result, ifmatch.Applied) and not call.result.no_change for s in scripts for call in s)
    assert (len(history) - 1 < writes) == (share and model.guarantees.opaque_bodies)


def audit(calls, history, judged):
    """Each call took effect once and alone, at one moment within its own time, on the state that its plan saw."""
    commits = {receipt.operation_id: number for number, (_, _, receipt, _) in enumerate(history) if receipt}
    moments = []
    for (began, before, _, _), (ended, after, _, _) in itertools.pairwise([*history, (float("inf"), None, None, None)]):
        moments.append((began, ended, before))
        moments += [(ended, ended, after[:size]) for size in range(len(before or ()) + 1, len(after or ()))]
    stored = {name for _, items, _, _ in history for name in items or ()}
    for call in calls:
        result = call.result
        if isinstance(result, ifmatch.Applied) and not result.no_change:
            number = commits[result.operation.id]
            at, after, receipt, snapshot = history[number]
            before = history[number - 1][1]
            assert call.began < at < call.ended and result.operation.actor == receipt.actor == call.actor
            assert call.name not in judged
            if after is None:
                assert (call.kind, call.saw) == ("delete", before)
                continue
            assert after.count(call.name) == 1 and after[: after.index(call.name)] == (call.saw or [])
            assert call.name not in (before or ()) and after[: len(before or ())] == (before or [])
            assert result.new_version == (snapshot.version if after[-1] == call.name else None)
            assert call.kind != "typed" or snapshot.attributes.content_type == f"a/{call.name}"
            continue
        assert call.name not in stored
        if call.name in judged:
            assert result.reason == "invalid"
            continue
        assert isinstance(result, {"raises": Refusal, "no change": ifmatch.Applied, "bad patch": NotWritten}[call.kind])
        assert call.kind != "raises" or result.args == (call.name,)
        assert any(state == call.saw and since < call.ended and call.began < till for since, till, state in moments)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_process_that_a_plan_has_forked_is_not_part_of_that_plan():
    _, store = stocked()
    child = multiprocessing.get_context("fork").Process(target=store.update, args=["doc", append("child")], daemon=True)

    def plan(seen):
        child.start()
        child.join(30)
        return append("parent")(seen)

    store.update("doc", plan).raise_unless_applied()
    assert child.exitcode == 0
