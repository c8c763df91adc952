"""Leases. Their clock stands still until a test moves it, so a busy machine changes nothing."""

import asyncio
import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import ifmatch
from ifmatch import AsyncStore, BadDocument, LeaseHolder, LeaseLost, LeaseUnavailable, NotWritten, Store
from ifmatch.driver import Ambiguous, Rejected

from ..waiting import until
from .model import KINDS, Model

TTL = 60


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    clock = Clock()
    for module in ("site", "tenure"):
        monkeypatch.setattr(f"ifmatch._lease.{module}.clock", clock)
    monkeypatch.setattr("ifmatch._lease.tenure._LONGEST_SLEEP", 0.002)
    monkeypatch.setattr("ifmatch._lease.lease.RELEASE_SECONDS", 30)
    yield clock
    until(lambda: not lease_threads())


@pytest.fixture
def model():
    return Model("s3")


@pytest.fixture
def new_store(model):
    """Each stands for a process."""
    stores = []
    yield lambda: stores.append(Store(model)) or stores[-1]
    for each in stores:
        each.close()


@pytest.fixture
def hang(model):
    """Makes each coming write wait, before or after it commits, until `hang.ends` is set."""

    def before(_):
        hang.count += 1
        assert hang.ends.wait(30)

    def after(attempt):
        reply = model.deliver(attempt)
        before(attempt)
        return reply

    def hang(times=1, *, committed=False):
        model.faults.extend([after if committed else before] * times)

    hang.count, hang.ends = 0, threading.Event()
    yield hang
    hang.ends.set()


def lease_threads():
    return [each for each in threading.enumerate() if each.name == "ifmatch-lease"]


def stored(model):
    return json.loads(model.records["leader"].body)


def attempt(store, **options):
    """The lease, if one try gets it."""
    try:
        return store.lease("leader", **{"ttl": TTL, "timeout": 0} | options).acquire()
    except LeaseUnavailable:
        return None


def abandoned(model, ttl=TTL):
    """Leaves the document of a holder that has died, and gives its token."""
    with Store(model).lease("leader", ttl=ttl, holder="dead") as lease:
        record = model.records["leader"]
    model.records["leader"] = record
    return lease.token


def renew_at(clock, model, now):
    before, clock.now = stored(model), now
    until(lambda: stored(model) != before)
    until(lambda: len(lease_threads()) == 1)


@pytest.mark.parametrize("kind", KINDS)
def test_one_holder_at_a_time_and_a_token_that_rises(kind):
    model, tokens = Model(kind), []
    one, other = Store(model), Store(model)
    for store, rival in [(one, other), (other, one), (one, one)]:
        assert rival.lease_holder("leader") is None
        with store.lease("leader", ttl=TTL, holder="same") as lease:
            assert lease.held and rival.lease_holder("leader") == LeaseHolder("same", lease.token, TTL)
            with pytest.raises(LeaseUnavailable, match="'same' held it") as refusal:
                rival.lease("leader", holder="same", timeout=0).acquire()
            assert refusal.value.holder.token == lease.token
        assert not lease.held and lease.why_lost is None and stored(model)["holder"] is None
        tokens.append(lease.token)
    assert tokens == sorted(set(tokens))


def test_the_token_rises_when_the_wall_clock_goes_back(new_store, monkeypatch):
    with new_store().lease("leader") as first:
        monkeypatch.setattr(time, "time_ns", lambda: 0)
    assert attempt(new_store()).token == first.token + 1


def test_renewals_keep_a_rival_out_and_the_token_as_it_is(new_store, model, clock):
    lease, rival = attempt(new_store()), new_store()
    token = lease.token
    for now in range(25, 200, 25):
        assert attempt(rival) is None
        renew_at(clock, model, now)
    assert lease.held and lease.token == token == stored(model)["token"]
    assert new_store().read("leader").version.startswith("v2.")


@pytest.mark.parametrize("own_ttl", [1, 600])
def test_a_rival_waits_for_the_holders_ttl_from_its_own_first_look(new_store, model, clock, own_ttl):
    token, rival = abandoned(model), new_store()
    for clock.now in (1000, 1000 + TTL - 0.1):
        assert attempt(rival, ttl=own_ttl) is None
    clock.now = 1000 + TTL
    assert attempt(new_store()) is None
    assert attempt(rival, ttl=own_ttl).token > token


def test_a_waiting_rival_gets_it_after_a_release(new_store, model):
    lease = attempt(new_store())
    with ThreadPoolExecutor() as pool:
        looks = model.requests.count("read")
        waiting = pool.submit(new_store().lease("leader").acquire)
        until(lambda: model.requests.count("read") > looks + 2)
        assert not waiting.done() and lease.release()
        assert waiting.result(30).token > lease.token


def test_loss_is_noticed_on_time_while_every_renewal_hangs(new_store, model, clock, hang):
    calls = []
    lease, rival = attempt(new_store(), on_lost=lambda: calls.append(lease.held)), new_store()
    assert attempt(rival) is None
    hang(2)
    for count, clock.now in enumerate([20, 53.9], 1):
        until(lambda count=count: hang.count == count)
    assert lease.held and not lease.wait_lost(0.01)
    clock.now = 54
    assert not lease.held and lease.wait_lost(30) and "not renewed in time" in lease.why_lost
    until(lambda: calls)
    assert attempt(rival) is None
    clock.now = TTL
    successor = attempt(rival)
    hang.ends.set()
    until(lambda: len(lease_threads()) == 1)
    assert lease.release() and calls == [False] and not lease.held
    assert successor.held and rival.lease_holder("leader").token == successor.token > lease.token


def test_a_renewal_that_hangs_holds_up_neither_the_next_nor_the_release(new_store, model, clock, hang):
    lease = attempt(new_store())
    hang()
    clock.now = 20
    until(lambda: hang.count)
    before, clock.now = stored(model), 30
    until(lambda: stored(model) != before)
    until(lambda: len(lease_threads()) == 2)
    clock.now = 70
    assert lease.held and lease.release()
    hang.ends.set()
    until(lambda: not lease_threads())
    assert stored(model)["holder"] is None


@pytest.mark.parametrize(("reply_at", "held_until"), [(29, 20 + 54), (54, 54)])
def test_a_renewal_counts_from_before_it_was_sent_and_revives_nothing(
    new_store, model, clock, hang, reply_at, held_until
):
    lease = attempt(new_store())
    hang(committed=True)
    model.faults.extend(["forbid"] * 10)
    clock.now = 20
    until(lambda: hang.count)
    clock.now = reply_at
    hang.ends.set()
    until(lambda: len(lease_threads()) == (reply_at < held_until))
    if reply_at < held_until:
        clock.now = held_until - 0.1
        assert lease.held
    clock.now = held_until
    assert not lease.held


def test_a_renewal_of_unknown_outcome_extends_nothing(new_store, model, clock):
    lease = attempt(new_store())

    def commit_in_the_dark(write):
        model.deliver(write)
        model.failing_reads = 10**6
        return Ambiguous("timed out")

    model.faults.append(commit_in_the_dark)
    renew_at(clock, model, 20)
    clock.now = 54
    assert not lease.held and not lease.release()
    model.failing_reads = 0
    assert lease.release() and stored(model)["holder"] is None


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("fault", ["drop-request", "drop-reply", "delay", "raise-after-commit", "throttle"])
def test_a_fault_at_any_write_changes_nothing_for_the_caller(kind, fault, clock):
    model, tokens = Model(kind), []
    for _ in range(2):
        model.faults.append(fault)
        lease = attempt(Store(model))
        model.faults.append(fault)
        renew_at(clock, model, clock.now + 25)
        assert lease.held and stored(model)["token"] == lease.token
        model.faults.append(fault)
        assert lease.release()
        for late in model.in_flight:
            model.deliver(late)
        assert stored(model)["holder"] is None
        tokens.append(lease.token)
    assert tokens[0] < tokens[1]


@pytest.mark.parametrize("kind", ["s3", "http"])
def test_an_acquisition_in_doubt_does_not_take_a_namesakes_token_for_its_own(kind, monkeypatch):
    model, won = Model(kind), []
    monkeypatch.setattr(time, "time_ns", lambda: 0)  # so both ask for the same token

    def overtaken(_):
        won.append(attempt(Store(model), holder="same"))
        return Ambiguous("timed out")

    model.faults.append(overtaken)
    assert attempt(Store(model), holder="same") is None
    assert won[0].held and stored(model)["holder"] == "same" and won[0].release()


def test_an_acquisition_whose_reply_comes_after_a_takeover_is_not_believed(new_store, model, clock, hang):
    hang(committed=True)
    with ThreadPoolExecutor() as pool:
        slow, rival = pool.submit(attempt, new_store()), new_store()
        until(lambda: hang.count)
        assert attempt(rival) is None
        clock.now = TTL
        successor = attempt(rival)
        hang.ends.set()
        assert slow.result(30) is None and successor.held


def test_an_acquisition_counts_from_before_it_was_sent(new_store, model, clock):
    model.faults.extend([lambda _: setattr(clock, "now", 10), *["forbid"] * 10])
    lease = attempt(new_store())
    clock.now = 53.9
    assert lease.held
    clock.now = 54
    assert not lease.held


def test_a_ttl_that_is_too_short_for_the_store_is_named(new_store, model, clock):
    model.faults.extend([lambda _: setattr(clock, "now", clock.now + 31)] * 5)
    with pytest.raises(LeaseUnavailable, match="over half of the ttl"):
        new_store().lease("leader", ttl=TTL).acquire()


def test_the_timeout_holds_while_a_write_hangs_and_what_lands_later_is_freed(new_store, model, hang):
    hang()
    with pytest.raises(LeaseUnavailable, match="did not answer"):
        new_store().lease("leader", timeout=1).acquire()
    until(lambda: hang.count)
    hang.ends.set()
    until(lambda: not lease_threads())
    assert stored(model)["holder"] is None


def test_waiting_outlasts_an_outage_and_not_a_refusal(new_store, model):
    model.faults.extend([lambda _: Rejected("unreachable", "down")] * 3 + [None, None, "forbid"])
    with new_store().lease("leader") as lease:
        assert lease.held
    with pytest.raises(NotWritten, match="forbidden"):
        new_store().lease("leader").acquire()


def test_a_release_is_safe_to_repeat_and_leaves_a_successor_alone(new_store, model, clock):
    calls, store = [], new_store()
    lease = attempt(store, holder="same", on_lost=lambda: calls.append(1))
    model.faults.append("forbid")
    assert not lease.release() and not lease.held
    clock.now = TTL
    successor = attempt(store, holder="same")
    assert lease.release() and lease.release() and lease.wait_lost()
    assert successor.held and store.lease_holder("leader").token == successor.token and not calls


def test_on_lost_may_release(new_store, model, clock):
    answers = []
    lease = attempt(new_store(), on_lost=lambda: answers.append(lease.release()))
    clock.now = 54
    until(lambda: answers)
    assert answers == [True] and stored(model)["holder"] is None


def test_an_on_lost_that_tries_to_exit_is_not_silent(new_store, clock, monkeypatch):
    reports = []
    monkeypatch.setattr(threading, "excepthook", lambda report: reports.append(report.exc_value))
    attempt(new_store(), on_lost=sys.exit)
    clock.now = 54
    until(lambda: reports)
    assert "cannot end the process" in str(reports[0])


def test_a_deleted_document_ends_the_lease_and_tokens_still_rise(new_store, model, clock):
    lease, watcher = attempt(new_store()), new_store()
    assert attempt(watcher) is None
    del model.records["leader"]
    clock.now = 20
    assert lease.wait_lost(30) and "deleted" in lease.why_lost and lease.release() and not model.records
    for clock.now in (50, 50 + TTL - 0.1):  # it may have renewed just before the deletion
        assert attempt(watcher) is None
    clock.now = 50 + TTL
    second = attempt(watcher)
    del model.records["leader"]
    assert attempt(new_store()).token > second.token > lease.token


def test_a_restored_backup_gives_no_token_twice(new_store, model):
    attempt(new_store()).release()
    backup, lease = model.records["leader"], attempt(new_store())
    lease.release()
    model.records["leader"] = backup
    assert attempt(new_store()).token > lease.token


LEASE = {"ifmatch_lease": 1, "holder": None, "claim": None, "token": 5, "ttl": 1, "renewal": ""}
OTHERS = [{}, [], {"holder": None, "token": 1}, LEASE | {"token": "5"}, LEASE | {"ttl": -1}, {"ifmatch_lease": 2}]


@pytest.mark.parametrize("body", [b"", b"\xff text", *(json.dumps(each).encode() for each in OTHERS)])
def test_a_document_that_is_no_lease_is_left_alone(new_store, model, body):
    model.overwrite("leader", body)
    for call in (lambda: new_store().lease("leader").acquire(), lambda: new_store().lease_holder("leader")):
        with pytest.raises(BadDocument, match="newer format" if b": 2" in body else "not a lease"):
            call()
    assert "write" not in model.requests


def test_other_members_are_kept_and_a_document_that_replaces_the_lease_is_too(new_store, model, clock):
    model.overwrite("leader", json.dumps(LEASE | {"note": "ours"}).encode())
    lease = attempt(new_store())
    assert stored(model)["note"] == "ours"
    model.overwrite("leader", b"{}")
    clock.now = 20
    assert lease.wait_lost(30) and "not a lease" in lease.why_lost
    lease.release()
    assert stored(model) == {}


def test_a_backend_that_could_not_renew_safely_gets_no_lease():
    class IgnoresIfMatch(Model):
        def deliver(self, write):
            if write.condition and (old := self.records.get(write.resource)):
                object.__setattr__(write.condition, "token", old.token)
            return super().deliver(write)

    for trust in (False, {"stale-update"}):
        model = IgnoresIfMatch("http", proven=False)
        with Store(model, trust=trust) as store, pytest.raises(NotWritten, match=r"unenforced.*stale-update"):
            store.lease("leader").acquire()
        assert "leader" not in model.records


def test_the_fence(new_store):
    with new_store().lease("leader") as lease:
        token = lease.token
        assert {lease.fence(each) for each in (None, 0, token - 1, token, str(token))} == {token}
        for higher in (token + 1, str(token + 1)):
            with pytest.raises(LeaseLost, match="later holder"):
                lease.fence(higher)
        for bad in (1.5, True, "", "x", []):
            with pytest.raises(ValueError, match="a fence is"):
                lease.fence(bad)
    with pytest.raises(LeaseLost, match="released"):
        lease.fence(None)


def test_one_lease_is_acquired_again_only_after_its_release(new_store):
    lease = new_store().lease("leader")
    assert not lease.held and lease.release()
    with pytest.raises(RuntimeError, match="not been acquired"):
        _ = lease.token
    with lease:
        first = lease.token
        with pytest.raises(RuntimeError, match="in use"):
            lease.acquire()
        assert lease.held
    with lease:
        assert lease.held and lease.token > first


@pytest.mark.parametrize(
    "options",
    [
        *({"ttl": each} for each in (0, -1, "15", None, True, float("nan"), float("inf"))),
        *({"timeout": each} for each in (-1, "1", float("nan"))),
        *({"holder": each} for each in ("", 1, "a\nb", "x" * 201)),
        *({"on_lost": each} for each in (1, asyncio.sleep, divmod)),
    ],
    ids=str,
)
def test_a_bad_option_is_named(new_store, options):
    with pytest.raises((TypeError, ValueError), match=f"`{next(iter(options))}`"):
        new_store().lease("leader", **options)


def test_closing_the_store_releases_and_ends_a_wait(model):
    store = Store(model)
    lease = attempt(store)
    with ThreadPoolExecutor() as pool:
        looks = model.requests.count("read")
        waiting = pool.submit(Store.lease(other := Store(model), "leader").acquire)
        until(lambda: model.requests.count("read") > looks)
        other.close()
        assert isinstance(waiting.exception(30), LeaseUnavailable)
    store.close()
    assert not lease.held and stored(model)["holder"] is None


def test_ctrl_c_during_an_acquisition_leaves_nothing_renewing(new_store, model, hang):
    def interrupt(_):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        assert hang.ends.wait(30)

    model.faults.append(interrupt)
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            new_store().lease("leader").acquire()
    finally:
        signal.signal(signal.SIGINT, earlier)
    hang.ends.set()
    until(lambda: not lease_threads())
    assert stored(model)["holder"] is None


def test_an_interrupt_before_the_first_line_of_the_exit_leaves_nothing_renewing(new_store, model):
    def interrupt(frame, event, _):
        if frame.f_code.co_qualname == "Lease.__exit__":
            raise KeyboardInterrupt

    tracer = sys.gettrace()
    try:
        with pytest.raises(KeyboardInterrupt), new_store().lease("leader") as lease:
            sys.settrace(interrupt)
    finally:
        sys.settrace(tracer)
    until(lambda: not lease_threads())
    assert not lease.held and stored(model)["holder"] is None


def test_a_lease_that_is_entered_without_a_with_statement_is_kept(new_store, model, clock):
    lease = new_store().lease("leader", ttl=TTL)
    assert hasattr(lease, "__exit__")
    with contextlib.ExitStack() as stack:
        stack.enter_context(lease)
        renew_at(clock, model, 25)
        assert hasattr(lease, "__exit__")
        renew_at(clock, model, 50)
        assert lease.held
    assert stored(model)["holder"] is None


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_neither_holds_nor_releases(new_store, model):
    store = new_store()
    with store.lease("leader") as lease:
        if (child := os.fork()) == 0:
            try:
                is_right = not lease.held and lease.wait_lost() and lease.release() and not attempt(store)
                store.close()
                os._exit(0 if is_right and stored(model)["holder"] else 1)
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0 and lease.held


def test_a_task_waits_is_cancelled_and_leaves_nothing_renewing(model, hang):
    async def lead(store, entered):
        async with store.lease("leader"):
            entered.set()
            await asyncio.sleep(30)

    async def main():
        async with AsyncStore(Store(model)) as store:
            hang()
            task = asyncio.create_task(lead(store, asyncio.Event()))
            await asyncio.to_thread(until, lambda: hang.count)
            task.cancel()
            await asyncio.wait([task])
            hang.ends.set()
            await asyncio.to_thread(until, lambda: not lease_threads())
            assert task.cancelled() and stored(model)["holder"] is None

            task = asyncio.create_task(lead(store, entered := asyncio.Event()))
            await entered.wait()
            assert (await store.lease_holder("leader")).name.endswith(f"-{os.getpid()}")
            for timeout in (0, 0.05):
                with pytest.raises(LeaseUnavailable):
                    await store.lease("leader", timeout=timeout).acquire()
            task.cancel()
            await asyncio.wait([task])
            assert task.cancelled() and await store.lease_holder("leader") is None

    asyncio.run(main())


def test_a_task_hears_of_a_loss_on_its_loop(model, clock):
    async def main():
        calls = []
        async with AsyncStore(Store(model)) as store:
            async with store.lease("leader", on_lost=lambda: calls.append(threading.current_thread())) as lease:
                assert not await lease.wait_lost(0.01)
                asyncio.get_running_loop().call_soon(setattr, clock, "now", 15)
                assert await lease.wait_lost(30) and not lease.held
            assert calls == [threading.current_thread()]

    asyncio.run(main())


STOPS_ITSELF = """
import ifmatch, os, signal, sys
with ifmatch.open(sys.argv[1]) as store, store.lease("leader", ttl=2) as lease:
    os.kill(os.getpid(), signal.SIGSTOP)
    print(lease.held, lease.token)
"""


def test_a_stopped_process_knows_at_once_that_it_was_replaced(tmp_path, monkeypatch):
    monkeypatch.undo()
    url = f"sqlite:///{tmp_path}/store.db"
    with subprocess.Popen([sys.executable, "-c", STOPS_ITSELF, url], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
            began = time.monotonic()
            with ifmatch.open(url) as store, store.lease("leader", ttl=TTL, timeout=30) as lease:
                assert time.monotonic() - began >= 2
                process.send_signal(signal.SIGCONT)
                held, token = process.communicate(timeout=30)[0].split()
                assert held == "False" and int(token) < lease.token == store.lease_holder("leader").token
        finally:
            process.kill()
