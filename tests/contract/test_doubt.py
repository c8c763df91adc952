"""What ends doubt, and what a caller can do when nothing does."""

import asyncio
import json
import threading
import time
from dataclasses import replace

import pytest

import ifmatch
from ifmatch import ABSENT, AsyncStore, Attributes, Delete, MergePatch, NoChange, NotWritten, Operation, Put, Store
from ifmatch.driver import Ambiguous, Rejected
from ifmatch.toolkit.formats import fit_trail

from .model import KINDS, Model

UNIQUE = [("gcs", False), ("kubernetes", False), ("s3", True)]


def stocked(kind, stamp=False):
    model = Model(kind)
    Store(model, stamp=stamp).mutate("doc", ABSENT, Put.json({"log": []})).raise_unless_applied()
    model.requests.clear()
    return model, Store(model, stamp=stamp)


def append(item):
    return lambda seen: Put.json({"log": [*seen.json()["log"], item]})


def once(item):
    return lambda seen: NoChange() if item in seen.json()["log"] else append(item)(seen)


def log(model):
    return json.loads(model.records["doc"].body)["log"]


def held_while(model, action):
    """The request is held up on its way, and something else happens meanwhile."""

    def fault(attempt):
        model.in_flight.append(attempt)
        later, model.faults = model.faults, type(model.faults)()
        action()
        model.faults = later
        return Ambiguous("timed out")

    return fault


def rival(model, stamp=False, times=1):
    return lambda: [Store(model, stamp=stamp).update("doc", append("rival")) for _ in range(times)]


@pytest.mark.parametrize(("kind", "stamp"), UNIQUE)
def test_a_rivals_entry_turns_doubt_into_a_conflict_and_update_plans_again(kind, stamp):
    model, store = stocked(kind, stamp)
    model.faults.append(held_while(model, rival(model, stamp, times=60)))
    assert store.update("doc", append("ours")).status == "applied"
    model.deliver(model.in_flight.pop())
    assert (log(model), store.unresolved()) == (["rival"] * 60 + ["ours"], [])


@pytest.mark.parametrize(("kind", "stamp"), UNIQUE)
@pytest.mark.parametrize("change", [Put("x"), Delete()])
def test_any_process_can_resolve_a_request_that_never_arrived_after_the_next_write(kind, stamp, change):
    model, store = stocked(kind, stamp)
    model.faults.extend(["drop-request"] * 4)
    outcome = store.mutate("doc", store.read("doc").version, change)
    assert (outcome.status, outcome.may_still_commit) == ("unknown_outcome", True)
    rival(model)()  # which need not stamp
    assert Store(model).resolve(Operation.from_json(outcome.operation.to_json())).status == "conflict"


@pytest.mark.parametrize(
    ("kind", "action", "may_still_commit"),
    [
        ("s3", rival, True),
        ("gcs", lambda model: rival(model, times=65), False),
        ("gcs", lambda model: lambda: model.overwrite("doc", b"{}", trail=model.records["doc"].trail), False),
    ],
    ids=["the version can come back", "the trail overflowed", "the rival left no entry"],
)
def test_nothing_less_is_proof(kind, action, may_still_commit):
    model, store = stocked(kind)
    model.faults.append(held_while(model, action(model)))
    outcome = store.update("doc", append("ours"))
    assert (outcome.status, outcome.may_still_commit) == ("unknown_outcome", may_still_commit)
    assert "idempotent=True" in outcome.detail and store.unresolved() == [outcome.operation]


def test_a_trail_copied_from_another_resource_proves_nothing():
    model, store = stocked("gcs")
    model.records["twin"] = model.records["doc"]
    Store(model).update("twin", append("twin"))

    def commit_and_be_copied_over(attempt):
        model.deliver(attempt)
        model.overwrite("doc", b"{}", trail=model.records["twin"].trail)
        return Ambiguous("timed out")

    model.faults.append(commit_and_be_copied_over)
    assert store.update("doc", append("ours")).status == "unknown_outcome"


@pytest.mark.parametrize(("verdict", "status"), [(True, "applied"), (False, "unknown_outcome")])
def test_a_driver_may_have_proof_of_its_own(verdict, status):
    model, store = stocked("kubernetes")
    model.rules_out = lambda attempt, found: verdict and attempt.condition.token != found.token
    model.faults.append(held_while(model, lambda: model.overwrite("doc", b'{"log": ["status"]}')))
    assert store.update("doc", append("ours")).status == status


def test_a_long_wait_in_doubt_keeps_an_eye_on_the_trail():
    model, store = stocked("gcs")

    def rivals():
        rival(model)()
        looks = model.requests.count("head")
        while model.requests.count("head") == looks and time.monotonic() < resend:
            time.sleep(0.001)
        rival(model, times=70)()

    def throttle(_):
        threading.Timer(0.01, rivals).start()
        return Rejected("throttled", "later", retry_after=2)

    resend = time.monotonic() + 1.5
    model.faults.extend(["drop-request", throttle])
    assert store.update("doc", append("ours")).status == "applied"


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["doc", "new"])
def test_the_providers_own_throttle_is_sent_again_once_a_look_finds_nothing(kind, name):
    model, store = stocked(kind)
    model.faults.extend(["slow-down", "throttle", "slow-down", "slow-down", "slow-down"])
    assert store.update(name, lambda _: Put("x"), create=True).status == "applied"
    assert sum(model.commits.values()) == 2


def test_a_throttle_is_not_sent_again_when_others_have_brought_the_same_bytes_back():
    model, store = stocked("s3")

    def commit_and_be_undone(attempt):
        model.deliver(attempt)
        for number in range(70):
            Store(model).update("doc", lambda _, number=number: Put.json({"log": [number] * (number < 69)}))
        return Ambiguous("SlowDown", retry_after=0)

    model.faults.append(commit_and_be_undone)
    assert store.update("doc", append("ours")).status == "unknown_outcome"


def test_a_lost_delete_tells_missing_from_unreadable():
    for kind, unreadable, expected in [("gcs", 0, (True, False)), ("s3", 0, (True, True)), ("s3", 9, (False, True))]:
        model, store = stocked(kind)

        def lose(attempt, model=model, unreadable=unreadable):
            model.deliver(attempt)
            model.failing_reads = unreadable
            return Ambiguous("reset")

        model.faults.append(lose)
        outcome = store.mutate("doc", store.read("doc"), Delete())
        assert (outcome.current, outcome.missing, outcome.may_still_commit) == (None, *expected)


# Stamps


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_a_stamp_is_white_space_that_snapshots_leave_out(encoding):
    model = Model("s3")
    model.overwrite("doc", '{"n": 1}\n'.encode(encoding))
    store = Store(model, stamp=True)
    for n in (2, 3):
        version = store.update("doc", lambda _, n=n: MergePatch({"n": n})).new_version
        stored, seen = model.records["doc"].body, Store(model).read("doc")
        text = stored.decode(encoding)
        assert (text[:-48], set(text[-48:])) == (f'{{"n": {n}}}\n', {" ", "\t"})
        assert (seen.body, seen.version) == (text[:-48].encode(encoding), version)


def test_a_stamp_refuses_a_stale_write_after_a_b_a_and_after_a_recreation():
    model, store = stocked("s3", stamp=True)
    for steps in ([Put.json({"log": [1]})], [Delete()]):
        seen = store.read("doc")
        for change in [*steps, Put.json({"log": []})]:
            store.update("doc", lambda _, change=change: change, create=True).raise_unless_applied()
        assert store.read("doc").body == seen.body
        assert store.mutate("doc", seen, Put("stale")).status == "conflict"
    assert log(model) == []


def test_bytes_are_never_stamped_and_one_write_can_ask_for_a_stamp():
    model, store = stocked("s3", stamp=True)
    store.update("doc", lambda _: Put(b'{"log": []}'))
    assert model.records["doc"].body == b'{"log": []}'
    Store(model, trail=False).update("doc", lambda _: Put.json({"log": []}, stamp=True))
    assert (len(model.records["doc"].body), store.read("doc").body) == (11 + 48, b'{"log": []}')
    gcs, _ = stocked("gcs", stamp=True)
    assert gcs.records["doc"].body == b'{"log": []}'
    with pytest.raises(ifmatch.OpenFailed, match="keeps a trail"):
        Store(Model("http"), stamp=True)


def test_a_body_that_another_tool_wrote_under_a_stamps_record_is_not_trusted():
    model, store = stocked("s3", stamp=True)
    model.overwrite("doc", b'{"log": []}' + b" " * 48, trail=model.records["doc"].trail)
    seen = store.read("doc")
    model.faults.append("drop-request")
    assert (len(seen.body), store.mutate("doc", seen.version, Put("x")).status) == (11 + 48, "unknown_outcome")


def test_stamps_do_not_pile_up_where_there_is_no_room_for_their_record():
    model, store = stocked("s3", stamp=True)
    deliver = model.deliver
    model.deliver = lambda attempt: deliver(replace(attempt, trail=fit_trail(attempt.trail, 5)))
    for n in range(3):
        version = store.update("doc", lambda _, n=n: MergePatch({"log": [n]})).new_version
    assert (len(model.records["doc"].body), store.read("doc").version) == (12 + 48, version)


def test_options_can_stand_in_the_url():
    with ifmatch.open("sqlite://?stamp=true&trust=all") as store:
        assert store.url == "sqlite://"
    for query, cause in [("stamp=maybe", "true or false"), ("trust=stale-updat", "stale-update")]:
        with pytest.raises(ifmatch.OpenFailed, match=cause):
            ifmatch.open(f"sqlite://?{query}")


# Idempotent plans


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("fault", ["drop-request", "drop-reply", "delay"])
def test_an_idempotent_create_update_and_delete_each_reach_an_end(kind, fault):
    model = Model(kind)
    store = Store(model, trail=False)
    for plan, create, body in [
        (lambda seen: NoChange() if seen else Put.json({"log": []}), True, b'{"log": []}'),
        (once("x"), False, b'{"log": ["x"]}'),
        (lambda _: Delete(), False, None),
    ]:
        model.faults.extend([fault] * 6)
        assert store.update("doc", plan, create=create, idempotent=True).status == "applied"
        model.faults.clear()
        while model.in_flight:
            model.deliver(model.in_flight.pop())
        assert getattr(model.records.get("doc"), "body", None) == body
    assert (sum(model.commits.values()), store.unresolved()) == (3, [])


@pytest.mark.parametrize("kind", ["kubernetes", "gcs", "s3", "http"])
@pytest.mark.parametrize("recreated", [True, False])
def test_an_idempotent_delete_is_about_a_state_that_its_own_call_saw(kind, recreated):
    store = Store(model := Model(kind))
    model.faults.append(lambda _: time.sleep(0.1))  # the next update may then build on this commit for as long
    store.update("doc", lambda _: Put("first"), create=True).raise_unless_applied()
    del model.records["doc"]
    if recreated:
        model.overwrite("doc", b"second")
    model.faults.append("drop-reply")
    outcome = store.update("doc", lambda _: Delete(), idempotent=True)
    assert (outcome.status, store.read("doc")) == ("applied" if recreated else "target_missing_or_replaced", None)


def test_an_idempotent_delete_leaves_the_next_instance_alone():
    model, store = stocked("kubernetes")

    def lose(attempt):
        model.deliver(attempt)
        model.overwrite("doc", b"another's")
        return Ambiguous("reset")

    model.faults.append(lose)
    assert store.update("doc", lambda _: Delete(), idempotent=True).status == "applied"
    assert model.records["doc"].body == b"another's"


@pytest.mark.parametrize("then", ["conflict", "forbid", "needs-condition", "missing", "unreadable", "bad patch"])
def test_once_in_doubt_an_idempotent_update_promises_nothing(then):
    model, store = stocked("http")

    def meanwhile():
        model.failing_reads = 9 * (then == "unreadable")
        if then == "missing":
            del model.records["doc"]
        if then == "bad patch":
            model.overwrite("doc", b"not JSON")

    second = (lambda _: model.overwrite("doc", b"{}") and None) if then == "conflict" else then
    model.faults.extend([held_while(model, meanwhile), second])
    outcome = store.update("doc", lambda _: MergePatch({"a": 1}), idempotent=True, attempts=2)
    assert (outcome.status, outcome.may_still_commit) == ("unknown_outcome", True)
    assert store.unresolved() == [outcome.operation]


def test_a_plan_that_gives_up_after_doubt_says_so():
    model, store = stocked("http")
    model.faults.append("drop-reply")
    with pytest.raises(KeyError) as caught:
        store.update("doc", lambda seen: Put.json({"n": seen.json()["log"]}), idempotent=True)
    (operation,) = store.unresolved()
    assert operation.id in caught.value.__notes__[0]


def test_an_idempotent_update_outlasts_an_outage():
    model, store = stocked("http")
    read, down = model.read, [20]

    def flaky(name):
        if model.commits.total() > 1 and down[0]:
            down[0] -= 1
            raise ifmatch.ReadFailed("unreachable", "down")
        return read(name)

    model.read = model.head = flaky
    model.faults.append("drop-reply")
    outcome = store.update("doc", once("x"), idempotent=True)
    assert (outcome.status, outcome.no_change, down, log(model)) == ("applied", True, [0], ["x"])


def test_no_change_sends_nothing_and_is_only_for_plans():
    model, store = stocked("gcs")
    outcome = store.update("doc", lambda _: NoChange())
    assert (outcome.status, outcome.no_change, outcome.new_version, model.requests) == ("applied", True, None, ["read"])
    with pytest.raises(TypeError, match="what a plan returns"):
        store.mutate("doc", store.read("doc"), NoChange())


# An id for an update


def test_a_redelivered_message_is_applied_once_whatever_its_plan_now_makes_of_the_state():
    model, store = stocked("sqlite")
    first = store.update("doc", append("m"), operation_id="m")
    for plan in (append("m"), lambda _: 1 / 0, lambda _: MergePatch({"log": {"a": 1}}), lambda _: Delete(), once("m")):
        again = Store(model).update("doc", plan, operation_id="m")
        assert (again.status, again.from_receipt, again.new_version) == ("applied", True, first.new_version)
    assert log(model) == ["m"]
    store.update("doc", lambda _: Delete())
    assert Store(model).update("doc", append("m"), operation_id="m").status == "applied"
    assert Store(model).update("doc", append("m"), operation_id="other").status == "target_missing_or_replaced"
    assert asyncio.run(AsyncStore(Store(model)).update("doc", append("m"), operation_id="m")).from_receipt


def test_a_plan_with_nothing_to_do_hides_neither_a_reused_id_nor_the_end_of_doubt():
    model, store = stocked("sqlite")
    model.faults.extend(["delay"] * 8)
    assert store.update("doc", once("m"), operation_id="m", attempts=1).status == "unknown_outcome"
    assert store.update("doc", lambda _: NoChange(), operation_id="m").status == "unknown_outcome"
    model.deliver(model.in_flight.pop())
    assert (store.update("doc", once("m"), operation_id="m").from_receipt, store.unresolved()) == (True, [])
    with pytest.raises(NotWritten, match="already committed"):
        Store(model).update("other", lambda _: NoChange(), create=True, operation_id="m")
    assert Store(model).update("doc", once("m"), operation_id="new").no_change


def test_a_message_that_was_left_in_doubt_is_still_applied_when_it_comes_again():
    model, store = stocked("sqlite")
    model.faults.extend(["delay"] * 8)
    outcome = store.update("doc", append("m"), operation_id="m", attempts=2)
    assert (outcome.status, Store(model).resolve(outcome.operation).status) == ("unknown_outcome",) * 2
    rival(model)()
    assert Store(model).update("doc", append("m"), operation_id="m").status == "applied"
    for attempt in model.in_flight:
        model.deliver(attempt)
    assert (log(model), store.resolve(outcome.operation).status) == (["rival", "m"], "applied")


def test_a_server_that_cannot_say_whose_request_holds_the_id_leaves_it_unknown():
    model, store = stocked("http-idempotent")
    store.update("doc", append("m"), operation_id="m")
    model.faults.append(lambda _: Rejected("operation_id_reused", "422"))
    assert (Store(model).update("doc", append("m"), operation_id="m").status, log(model)) == ("unknown_outcome", ["m"])


@pytest.mark.parametrize("kind", ["s3", "gcs", "http"])
def test_without_a_ledger_an_id_is_refused_with_the_recipe(kind):
    model, store = stocked(kind)
    with pytest.raises(NotWritten, match=r"unsupported.*NoChange.*idempotent=True"):
        store.update("doc", append("m"), operation_id="m")
    assert model.requests == []


@pytest.mark.parametrize("kind", ["s3", "gcs", "sqlite"])
def test_an_id_that_comes_again_after_a_fresh_read_is_said_to_have_committed(kind):
    model, store = stocked(kind)
    for each in (store, store, Store(model)):
        seen = each.read("doc")
        try:
            each.mutate("doc", seen, append("m")(seen), operation_id="m").raise_unless_applied()
        except NotWritten as error:
            assert "has already committed" in str(error) and "use a new id" not in str(error)  # noqa: PT017
    assert log(model) == ["m"]


# One round trip


@pytest.fixture
def far(monkeypatch):
    """A model whose requests take so long that the next call comes well within one of them."""

    def make(kind):
        model, store = stocked(kind)
        for name in ("read", "write"):
            call = getattr(model, name)
            monkeypatch.setattr(model, name, lambda given, call=call: time.sleep(0.15) or call(given))
        store.update("doc", append(0))
        model.requests.clear()
        return model, store

    return make


@pytest.mark.parametrize("kind", ["s3", "kubernetes"])
def test_an_update_that_follows_a_commit_needs_no_read_until_a_round_trip_has_passed(far, kind, monkeypatch):
    monkeypatch.setattr("ifmatch._update.queue._SHORTEST_EDIT", 0.1)  # for a busy machine
    model, store = far(kind)
    store.update("doc", append(1))
    model.overwrite("doc", model.records["doc"].body, Attributes(metadata={"owner": "B"}))
    time.sleep(0.5)
    store.update("doc", append(2))
    assert (model.requests, model.records["doc"].attributes.metadata) == (["write", "read", "write"], {"owner": "B"})


@pytest.mark.parametrize("in_task", [False, True])
def test_a_metadata_edit_between_two_updates_is_kept_although_it_is_quicker_than_their_requests(far, in_task):
    model, store = far("s3")  # as with a large body, whose requests take much longer than setting a tag

    async def main():
        shared = AsyncStore(store)
        for number in (1, 2):
            await shared.update("doc", append(number)) if in_task else store.update("doc", append(number))
            assert model.records["doc"].attributes.metadata == ({} if number == 1 else {"owner": "B"})
            model.overwrite("doc", model.records["doc"].body, Attributes(metadata={"owner": "B"}))
            time.sleep(0.003)

    asyncio.run(main())


def test_the_read_before_a_plan_does_not_wait_out_a_throttle_past_the_timeout(monkeypatch):
    model, store = stocked("gcs")
    throttles, read = [ifmatch.ReadFailed("throttled", "429", retry_after=3)], model.read

    def throttled(resource):
        if throttles:
            raise throttles.pop()
        return read(resource)

    monkeypatch.setattr(model, "read", throttled)
    with pytest.raises(NotWritten) as caught:
        store.update("doc", append(1), timeout=2)
    assert (caught.value.reason, log(model)) == ("throttled", [])


@pytest.mark.parametrize("first", [lambda _: NoChange(), lambda _: 1 / 0, append(1)], ids=["none", "raises", "stale"])
def test_the_last_commit_never_decides_an_answer_or_costs_an_attempt(far, first):
    model, store = far("gcs")
    model.overwrite("doc", b'{"log": ["outside"]}')
    outcome = store.update("doc", lambda seen: (first if seen.json()["log"] == [0] else append(1))(seen), attempts=1)
    assert (outcome.status, log(model)) == ("applied", ["outside", 1])


def test_a_writer_in_a_loop_leaves_gaps_for_other_processes():
    model, store = stocked("gcs")
    for number in range(200):
        store.update("doc", append(number))
    assert "w" * 41 not in "".join(each[0] for each in model.requests)


def test_a_rival_that_wrote_in_a_gap_gets_more_gaps():
    model, store = stocked("gcs")
    read, write = model.read, model.write

    def read_after_a_rival(name):
        model.overwrite(name, b'{"log": []}')
        return read(name)

    model.read, model.write = read_after_a_rival, lambda attempt: time.sleep(0.03) or write(attempt)
    for number in range(80):
        store.update("doc", append(number))
    assert "w" * 20 not in "".join(each[0] for each in model.requests)[45:]
