"""Backends that the checks were not written against: right ones of every shape pass, and broken ones do not."""

import hashlib
import itertools
import json
import threading
import time
from dataclasses import replace

import pytest

from ifmatch import Guarantees
from ifmatch.driver import Ambiguous, Committed, Refused, Rejected
from ifmatch.testing import MemoryDriver
from ifmatch_conformance import Target, run


class Memory(MemoryDriver):
    """A right backend whose requests never wait for anything, so that threads do not overlap by themselves."""

    def __init__(self, records=None, lock=None, **guarantees):
        super().__init__(Guarantees(**{"max_body": 100_000, **guarantees}))
        self.records = {} if records is None else records
        self.lock = lock or self.lock
        self.numbers = self._numbers


def is_racer(attempt):
    return b"racer" in getattr(attempt.change, "body", b"")


def not_passed(found):
    return {each.id: each.evidence for each in found.checks if each.status in ("fail", "inconclusive")}


@pytest.mark.parametrize(("unique", "receipts"), [(False, "none"), (False, "trail"), (True, "none")])
def test_a_right_backend_passes_and_is_left_empty(unique, receipts):
    driver = Memory(unique_versions=unique, receipts=receipts)
    found = run(Target(driver))
    assert not_passed(found) == {}
    assert found.verdict == "pass"
    assert found["aba"].status == ("pass" if unique else "unsupported")
    assert found["operation-id-bound"].status == ("unsupported" if receipts == "none" else "pass")
    assert "multipart-stale-update" not in found.statuses
    assert driver.records == {}


@pytest.mark.parametrize(
    "rank",
    [str, lambda name: [-byte for byte in name.encode()] + [0], lambda name: hashlib.sha256(name.encode()).digest()],
    ids=["rising", "falling", "hashed"],
)
@pytest.mark.parametrize("forgets", [False, True], ids=["right", "after-needs-the-prefix"])
def test_a_listing_resumes_in_any_order(rank, forgets):
    class Listed(Memory):
        def keys(self, prefix, after=""):
            names = sorted((name for name in list(self.records) if name.startswith(prefix)), key=rank)
            rest = [name for name in names if not after or rank(name) > rank(after)]
            wrong = forgets and after and not after.startswith(prefix)
            return iter(([] if rest else names) if wrong else rest)

    assert run(Target(Listed()), only=["listing-after"])["listing-after"].status == ("fail" if forgets else "pass")


def test_an_api_with_a_schema_passes_given_a_sample():
    class Schema(Memory):
        def sample(self, marker):
            return json.dumps({"priority": 1, "notes": [marker]}).encode()

        def write(self, attempt):
            if attempt.body:
                document = json.loads(attempt.body.read())
                if document.keys() != {"priority", "notes"} or len(document["notes"][0]) > 2000:
                    return Rejected("invalid", "the document does not fit the schema")
            return super().write(attempt)

    found = run(Target(Schema(), sample={"priority": 1, "notes": ["any text"]}, field="/notes/0"))
    assert not_passed(found) == {}
    assert found["race-large"].status == found["depends-on"].status == "unsupported"
    assert found["held-upload"].measured["bytes"] == 0


def test_a_backend_that_allows_one_write_per_interval_passes():
    class Paced(Memory):
        def __init__(self):
            super().__init__(unique_versions=True, receipts="trail")
            self.written = {}

        def write(self, attempt):
            body = attempt.body and attempt.body.read()
            with self.lock:
                if time.monotonic() < self.written.get(attempt.resource, 0) + 0.05:
                    return Rejected("throttled", "one write in 50 ms", retry_after=0)
                if not self.holds(attempt):
                    return Refused()
                self.written[attempt.resource] = time.monotonic()
                return self.commit(attempt, body)

    target = Target(Paced())
    target.write_interval = 0.05
    assert not_passed(run(target)) == {}


def test_a_controller_that_touches_every_new_resource_causes_no_failure():
    class Controlled(Memory):
        def read(self, resource):
            with self.lock:
                if (record := self.records.get(resource)) and resource not in touched:
                    touched.add(resource)
                    self.records[resource] = replace(record, token=str(next(self.numbers)))
            return record

    touched = set()
    only = ["validator-accepted", "create-after-delete", "new-version", "reply-cut", "stale-update", "replay"]
    found = run(Target(Controlled(unique_versions=True)), only=only)
    assert "fail" not in found.statuses.values()
    assert "such as a controller" in found["validator-accepted"].evidence


class LosesTheWrite(Memory):
    """Acknowledges every third update, and keeps the old body."""

    updates = itertools.count(1)

    def commit(self, attempt, body):
        lost = attempt.condition and body and next(self.updates) % 3 == 0
        return Committed() if lost else super().commit(attempt, body)


class RefusesAndWrites(Memory):
    """Writes, and only then compares."""

    def write(self, attempt):
        with self.lock:
            held, reply = self.holds(attempt), self.commit(attempt, attempt.change.body if attempt.body else None)
        return reply if held else Refused()


class RacesAfterTheBody(Memory):
    """Takes the whole body first, so no held upload can find its window."""

    def write(self, attempt):
        body = attempt.body and attempt.body.read()
        if not self.holds(attempt):
            return Refused()
        time.sleep(0.005)
        return self.commit(attempt, body)


class LoserSpoilsTheBody(Memory):
    """Stages every upload in one file, so that a refused racer's bytes can end up under the winner's version."""

    def write(self, attempt):
        reply = super().write(attempt)
        if isinstance(reply, Refused) and is_racer(attempt):
            self.records[attempt.resource] = replace(self.records[attempt.resource], body=attempt.change.body)
        return reply


class MixesLargeBodies(Memory):
    def commit(self, attempt, body):
        large = body and len(body) > 50_000
        return super().commit(attempt, body[:30_000] + b"0" * 64 + body[30_064:] if large else body)


@pytest.mark.parametrize(
    ("broken", "check_id"),
    [
        (LosesTheWrite, "history"),
        (RefusesAndWrites, "stale-update"),
        (RacesAfterTheBody, "race-update"),
        (RacesAfterTheBody, "race-create"),
        (LoserSpoilsTheBody, "race-update"),
        (MixesLargeBodies, "race-large"),
    ],
)
def test_a_broken_backend_that_is_no_variant_fails(broken, check_id):
    found = run(Target(broken()), only=[check_id])
    assert (found[check_id].status, found.verdict) == ("fail", "fail")
    assert any(step.culprit for step in found[check_id].timeline)


def test_a_lock_for_each_node_shows_only_across_endpoints():
    class Node(Memory):
        def commit(self, attempt, body):
            time.sleep(0.005)
            return super().commit(attempt, body)

    records, shared = {}, threading.Lock()
    assert run(Target(Node(records)), only=["race-update"]).verdict == "pass"
    assert run(Target(Node(records), endpoints=[Node(records)]), only=["race-update"]).verdict == "fail"
    found = run(Target(Node(records, shared), endpoints=[Node(records, shared)]), only=["race-update"])
    assert found.verdict == "pass"
    assert found["race-update"].measured["across_endpoints"] > 0


@pytest.mark.parametrize("admitted", ["none", "one"])
def test_a_backend_that_throttles_racers_is_inconclusive(admitted):
    class Throttling(Memory):
        def write(self, attempt):
            if is_racer(attempt) and (admitted == "none" or b"racer 1" not in attempt.change.body):
                return Rejected("throttled", "slow down", retry_after=0)
            return super().write(attempt)

    found = run(Target(Throttling()), only=["race-update", "race-create", "stale-update"])
    assert found.verdict == found["race-update"].status == found["race-create"].status == "inconclusive"
    assert "throttled" in found["race-update"].evidence
    assert found["stale-update"].status == "pass"


def test_a_racer_whose_reply_is_lost_may_be_the_winner():
    class Flaky(Memory):
        wins = itertools.count()

        def write(self, attempt):
            reply = super().write(attempt)
            lost = isinstance(reply, Committed) and is_racer(attempt) and next(self.wins) % 3 == 1
            return Ambiguous("reset") if lost else reply

    measured = (found := run(Target(Flaky()), only=["race-update"]))["race-update"].measured
    assert found.verdict == "pass"
    assert measured["overlapped"] < measured["rounds"]


def test_a_backend_that_is_slow_under_contention_gets_fewer_rounds_and_racers():
    class Slow(Memory):
        def write(self, attempt):
            if isinstance(reply := super().write(attempt), Refused) and is_racer(attempt):
                time.sleep(1.6)
            return reply

    found = run(Target(Slow()), only=["race-update"])
    assert found.verdict == "pass"
    assert found["race-update"].measured["racers"] == 2
    assert found["race-update"].measured["rounds"] <= 4


def test_thorough_runs_more_rounds():
    rounds = [run(Target(Memory()), only=["race-update"], thorough=t)["race-update"].measured["rounds"] for t in (0, 1)]
    assert rounds[1] > 3 * rounds[0]
