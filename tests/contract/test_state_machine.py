"""Under any mix of faults and other writers, no outcome lies and nothing commits twice."""

import contextlib
import itertools
import json
import math
from dataclasses import dataclass, field

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from ifmatch import ABSENT, Applied, Delete, MergePatch, NoChange, NotWritten, Operation, Put, Store
from ifmatch._model import trail
from ifmatch._update.queue import UpdateQueue
from ifmatch._write import rules
from ifmatch._write.rules import Step

from .model import FAULTS, KINDS, Model

NAME = "doc"
BODIES = st.sampled_from([b'{"v": "A"}', b'{"v": "B"}'])
CHANGES = st.one_of(
    BODIES.map(Put),
    st.sampled_from("AB").map(lambda v: Put.json({"v": v})),
    st.just(Delete()),
    st.sampled_from("AB").map(lambda v: MergePatch({"v": v})),
)
OUTSIDER = ("edit", "revert", "delete", "recreate", "rival", "rival-revert", "old-rival", "flood", "deliver")
WIRE = st.lists(st.tuples(st.sampled_from([None, *FAULTS, "delay"]), st.sampled_from([None, *OUTSIDER])), max_size=3)
READ_FAULTS = st.sampled_from([0, 0, 0, 1, 4])


def restored(record):
    """An outside tool saves the JSON again. One that put back the very bytes of a stamp would not be seen."""
    return record.body.rstrip(b" \t")


@pytest.fixture(autouse=True)
def _short_trail(monkeypatch):
    monkeypatch.setattr(trail, "LENGTH", 4)


@dataclass
class Sent:
    operation: Operation
    send: object
    statuses: list = field(default_factory=list)
    in_this_process: bool = True


class Writers(RuleBasedStateMachine):
    def __init__(self, kind):
        super().__init__()
        self.model = Model(kind.removesuffix("-stamped"))
        self.stamp = kind.endswith("-stamped")
        self.store = Store(self.model, stamp=self.stamp)
        self.store.mutate(NAME, ABSENT, Put.json({"v": "A"}))
        self.history = [self.model.records[NAME]]
        self.jobs = {}
        self.seen = [self.store.read(NAME)]
        self.sent = []
        self.ids = map(str, itertools.count())

    @rule()
    def read(self):
        self.seen.append(self.store.read(NAME) or ABSENT)

    @rule(back=st.integers(1, 2), whole=st.booleans(), change=CHANGES, wire=WIRE, bad_reads=READ_FAULTS)
    def mutate(self, back, whole, change, wire, bad_reads):
        self.read()
        seen = self.seen[-back]
        expected = seen if whole or seen is ABSENT else seen.version
        change = Put(b'{"v": "A"}') if seen is ABSENT else change
        operation = self.store.operation(NAME, expected, change, next(self.ids))
        self.sent.append(Sent(operation, lambda given: self.store.mutate(NAME, expected, change, operation_id=given)))
        self.call(self.sent[-1], lambda: self.sent[-1].send(operation.id), wire, bad_reads)

    @rule(wire=WIRE, rebase=st.booleans(), bad_reads=READ_FAULTS)
    def update(self, wire, rebase, bad_reads):
        marker, before = next(self.ids), sum(self.model.commits.values())
        patch = MergePatch({f"m{marker}": 1})
        self.arm([(fault, None) for fault, _ in wire], bad_reads)
        delayed = len(self.model.in_flight)
        try:
            if rebase and self.seen[-1] is not ABSENT:
                status = self.store.rebase(self.seen[-1], patch, depends_on=[], operation_id=marker).status
            else:
                status = self.store.update(NAME, lambda _: patch, attempts=3).status
        except NotWritten:
            status = "not_written"
        self.arm([], 0)
        while len(self.model.in_flight) > delayed:
            self.model.deliver(self.model.in_flight.pop())
        commits = sum(self.model.commits.values()) - before
        assert commits in {"applied": [1], "unknown_outcome": [0, 1]}.get(status, [0])

    @rule(wire=WIRE, bad_reads=READ_FAULTS, delete=st.booleans())
    def idempotent_update(self, wire, bad_reads, delete):
        marker, before = f"m{next(self.ids)}", sum(self.model.commits.values())

        def plan(seen):
            return Delete() if delete else NoChange() if marker in seen.json() else MergePatch({marker: 1})

        self.arm([(fault, None) for fault, _ in wire], bad_reads)
        delayed = len(self.model.in_flight)
        try:
            status = self.store.update(NAME, plan, idempotent=True).status
        except NotWritten:
            status = "not_written"
        self.arm([], 0)
        while len(self.model.in_flight) > delayed:
            self.model.deliver(self.model.in_flight.pop())
        commits = sum(self.model.commits.values()) - before
        assert commits in {"applied": [1], "unknown_outcome": [0, 1]}.get(status, [0])
        # A call that builds on the last commit cannot tell whether a delete came before its write or after it.
        is_stopped = bad_reads or {"forbid", "needs-condition"} & {fault for fault, _ in wire}
        assert status != "unknown_outcome" or is_stopped or (not delete and NAME not in self.model.records)

    @precondition(lambda self: self.model.guarantees.receipts == "ledger")
    @rule(job=st.sampled_from("xy"), wire=WIRE, bad_reads=READ_FAULTS)
    def deliver_a_message(self, job, wire, bad_reads):
        self.arm(wire, bad_reads)
        with contextlib.suppress(NotWritten):
            outcome = self.store.update(NAME, lambda _: Put.json({"v": next(self.ids)}), create=True, operation_id=job)
            self.jobs[job] = self.jobs.get(job) or outcome.status == "applied"
        self.arm([], 0)

    @precondition(lambda self: self.sent)
    @rule(back=st.integers(0, 2), how=st.sampled_from(["id", "saved", "resolve"]), wire=WIRE, bad_reads=READ_FAULTS)
    def come_again(self, back, how, wire, bad_reads):
        sent = self.sent[-1 - back % len(self.sent)]
        saved = Operation.from_json(sent.operation.to_json())
        if how == "resolve":
            self.call(sent, lambda: self.store.resolve(saved), [], bad_reads)
        # To send again after a refusal is a new request, which the refusal's promise does not cover.
        elif set(sent.statuses) <= {"applied", "unknown_outcome"}:
            given = saved.id if how == "id" and sent.in_this_process else saved
            self.call(sent, lambda: sent.send(given), wire, bad_reads)

    @rule()
    def restart(self):
        self.store = Store(self.model, stamp=self.stamp)
        for sent in self.sent:
            sent.in_this_process = False

    @rule(action=st.sampled_from(OUTSIDER))
    def outsider(self, action):
        model = self.model
        if current := model.records.get(NAME):
            self.history.append(current)
        if action in ("delete", "recreate"):
            model.records.pop(NAME, None)
        if action == "edit":
            model.overwrite(NAME, b'{"v": "outside"}')
        elif action in ("revert", "recreate"):
            earlier = self.history[-2 if action == "revert" and len(self.history) > 1 else -1]
            model.overwrite(NAME, restored(earlier), trail=earlier.trail if action == "revert" else "")
        elif action == "deliver" and model.in_flight:
            model.deliver(model.in_flight.pop(0))
        elif action == "old-rival" and current:
            # Release 0.1.0 sees no entries in format 2, and carries over those of format 1.
            kept = current.trail[1:] if current.trail.startswith("1:") else ""
            model.overwrite(NAME, b'{"v": "old"}', trail=f"1:{next(self.ids):0>24}{kept.replace(':', '.')}")
        elif action in ("rival", "rival-revert", "flood"):
            kept = model.faults.copy(), model.failing_reads
            self.arm([], 0)
            rival = Store(model, actor="rival", stamp=self.stamp)
            for _ in range(trail.LENGTH if action == "flood" else 1):
                rival.update(NAME, lambda _: Put.json({"v": next(self.ids)}), create=True)
            if action != "rival" and current:
                rival.update(NAME, lambda _: Put.json(json.loads(current.body)))
            model.faults, model.failing_reads = kept

    def arm(self, wire, bad_reads):
        def step(fault, action):
            def around(attempt):
                self.model.faults.appendleft(fault)
                reply = self.model.write(attempt)
                self.outsider(action)
                return reply

            # After its own throttle reply a provider is trusted not to have committed unless a look shows it. Nothing
            # shows a commit that has no receipt and the same bytes, or that someone has undone in the meantime.
            if fault == "slow-down-after-commit" and (action or self.model.guarantees.receipts == "none"):
                fault = "slow-down"
            return around if action else fault

        self.model.faults.clear()
        self.model.faults.extend(step(*each) for each in wire)
        self.model.failing_reads = bad_reads

    def call(self, sent, work, wire, bad_reads):
        self.arm(wire, bad_reads)
        try:
            sent.statuses.append(work().status)
        except NotWritten:
            sent.statuses.append("not_written")
        self.arm([], 0)

    @invariant()
    def no_outcome_lies(self):
        for sent in self.sent:
            commits = self.model.commits[sent.operation.id, sent.operation.request]
            assert commits <= 1
            for status in sent.statuses:
                assert status == "unknown_outcome" or commits == (status == "applied"), sent
        for job in "xy":
            commits = sum(count for (name, _), count in self.model.commits.items() if name == job)
            assert commits == 1 if self.jobs.get(job) else commits <= 1

    def teardown(self):
        """Whatever is still on its way arrives, at every state that the resource ever had."""
        for earlier in [None, *self.history, "gone"]:
            if earlier == "gone":
                self.model.records.pop(NAME, None)
            elif earlier:
                self.model.overwrite(NAME, restored(earlier))
            self.model.in_flight = [each for each in self.model.in_flight if not self.lands(each)]
            if self.stamp and earlier not in (None, "gone"):
                again = Put.json(json.loads(earlier.body))
                Store(self.model, stamp=True).mutate(NAME, self.store.read(NAME), again)
                self.model.in_flight = [each for each in self.model.in_flight if not self.lands(each)]
        self.no_outcome_lies()

    def lands(self, attempt):
        return type(self.model.deliver(attempt)).__name__ == "Committed"


def explore(kind, examples, **options):
    run_state_machine_as_test(
        lambda: Writers(kind), settings=settings(max_examples=examples, stateful_step_count=15, **options)
    )


@pytest.mark.parametrize("kind", [*KINDS, "s3-stamped"])
def test_no_outcome_lies(kind):
    explore(kind, 250)


@pytest.mark.parametrize("kind", [*KINDS, "s3-stamped"])
def test_no_outcome_lies_if_each_update_builds_on_the_last_commit(monkeypatch, kind):
    """Otherwise that is left to chance here, as it lasts only for a round trip."""
    usual = UpdateQueue._learnt_from

    def learnt_from(queue, write, result):
        base, until = usual(queue, write, result)
        return base, math.inf if isinstance(result, Applied) else until

    monkeypatch.setattr(UpdateQueue, "_learnt_from", learnt_from)
    monkeypatch.setattr(UpdateQueue, "caller_returns", lambda _: None)
    explore(kind, 150)


@pytest.mark.parametrize("lie", [Step.CONFLICT, Step.APPLIED, Step.NOT_WRITTEN, Step.SEND])
def test_the_machine_catches_a_rule_that_ends_doubt_without_proof(monkeypatch, lie):
    def in_doubt(facts, sight):
        return Step.UNKNOWN if lie is Step.SEND and not facts.may_send else lie

    monkeypatch.setattr(rules, "_in_doubt", in_doubt)
    with pytest.raises(AssertionError):
        explore("s3", 300, phases=[Phase.generate], report_multiple_bugs=False)


@pytest.mark.parametrize(
    ("kind", "place", "lie"),
    [
        ("s3", "ifmatch._model.versions.is_stamped", lambda version: True),
        ("gcs", "ifmatch._model.trail.shows_replaced", lambda *_: True),
        ("s3-stamped", "ifmatch._model.stamps.new", lambda: "AAAAAAAA"),
    ],
    ids=["a version that comes back", "mere absence", "a stamp that repeats"],
)
def test_the_machine_catches_a_false_proof_of_never(monkeypatch, kind, place, lie):
    monkeypatch.setattr(place, lie)
    with pytest.raises(AssertionError):
        explore(kind, 1000, phases=[Phase.generate], report_multiple_bugs=False)
