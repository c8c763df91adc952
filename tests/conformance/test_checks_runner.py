"""A run: its control, its causes, its deadline and its clean-up."""

import dataclasses
import json
import signal
import subprocess
import sys
import threading
import time

import pytest

from ifmatch import OpenFailed, ReadFailed
from ifmatch._probe.checks import IDS as PROBE_IDS
from ifmatch.driver import SCRATCH_PREFIX, Record, Refused, Rejected
from ifmatch_conformance import CheckResult, CouldNotRun, Run, Target, check, run, runner, variants
from ifmatch_conformance.checks import CHECKS
from ifmatch_conformance.reports.address import WAIVABLE

from .test_checks_memory import Memory


def with_checks(driver, *checks):
    target = Target(driver)
    target.checks = lambda: checks
    return target


def test_the_suite_notices_a_control_that_loses_nothing():
    target = Target(Memory())
    target.unguarded = target.driver.write
    found = run(target, only=["lost-update"])
    assert found.statuses == {"lost-update": "pass", "unguarded-control": "inconclusive"}
    assert found.verdict == "inconclusive"


@pytest.mark.parametrize(
    ("statuses", "verdict"),
    [(["pass", "unsupported"], "pass"), (["pass", "inconclusive"], "inconclusive"), (["inconclusive", "fail"], "fail")],
)
def test_a_fail_outranks_an_inconclusive(statuses, verdict):
    control = CheckResult("unguarded-control", "pass", "", "control")
    checks = tuple(CheckResult(status, status, "") for status in statuses)
    assert Run((*checks, control)).verdict == verdict
    assert Run(checks).verdict != "pass"


def test_a_connector_check_points_to_the_backend_check_that_explains_it():
    found = run(Target(Memory()), only=["lost-update"], variant=variants.Unguarded)
    assert found["lost-update"].caused_by == ("stale-update",)
    assert "stale-update" in found["lost-update"].evidence
    assert "stale-update" not in found.statuses


def test_a_broken_backend_is_not_blamed_for_a_fault_of_the_driver():
    class Both(variants.clients.HiddenRetry):
        def __init__(self, inner, target):
            super().__init__(variants.servers.UnguardedCreate(inner, target), target)

    found = run(Target(Memory()), only=["reply-dropped", "create-existing"], variant=Both)
    assert found["reply-dropped"].status == found["create-existing"].status == "fail"
    assert found["reply-dropped"].caused_by == ()


def test_a_failure_has_a_risk_and_a_timeline_and_is_json():
    found = run(Target(Memory()), only=["race-update"], variant=variants.servers.CheckThenWrite)
    result = json.loads(json.dumps(dataclasses.asdict(found)))["checks"][0]
    first, second, *_ = (step for step in result["timeline"] if step["culprit"])
    assert first["actor"] != second["actor"]
    assert first["began"] <= second["began"] < first["ended"]
    assert "lost" in result["risk"]


def test_ids_are_unique_and_rest_on_checks_that_exist():

    ids = [each.id for each in CHECKS]
    assert len(ids) == len(set(ids))
    assert set(PROBE_IDS) | {basic for each in CHECKS for basic in each.rests_on} <= set(ids)


def test_progress_tells_each_beginning_and_end():
    told = []
    run(Target(Memory()), only=["stale-update", "race-create"], progress=told.append)
    assert [each.done for each in told if each.result] == [1, 2, 3]
    assert {each.check_id for each in told if not each.result} == {"stale-update", "race-create", "unguarded-control"}


def test_an_unknown_id_is_refused_before_anything_is_sent():
    with pytest.raises(CouldNotRun, match=r"no check 'stale-updat'.*stale-update"):
        run(Target(type("Untouchable", (Memory,), {"read": None, "write": None})()), only=["stale-updat"])


@pytest.mark.parametrize("method", ["read", "write"])
def test_a_store_that_cannot_be_used_could_not_run(method):
    def forbidden(self, _):
        if method == "read":
            raise ReadFailed("forbidden", "no entry")
        return Rejected("forbidden", "no entry")

    with pytest.raises(CouldNotRun, match="no entry"):
        run(Target(type("Locked", (Memory,), {method: forbidden})()))


def test_a_write_that_returns_no_reply_is_named():
    with pytest.raises(CouldNotRun, match="`write` returned NoneType"):
        run(Target(type("Silent", (Memory,), {"write": lambda self, attempt: None})()))


def test_a_server_that_drops_unknown_fields_asks_for_a_sample():
    class Strict(Memory):
        def commit(self, attempt, body):
            return super().commit(attempt, body and b'{"priority": 1}')

    with pytest.raises(CouldNotRun, match="sample document"):
        run(Target(driver := Strict()))
    assert driver.records == {}


def test_a_store_that_throttles_everything_is_inconclusive():
    class Busy(Memory):
        def write(self, attempt):
            return Rejected("throttled", "slow down")

    assert set(run(Target(Busy())).statuses.values()) == {"inconclusive"}


def test_only_scratch_names_are_touched():
    class Watched(Memory):
        def read(self, resource):
            touched.add(resource)
            return super().read(resource)

        def write(self, attempt):
            touched.add(attempt.resource)
            return super().write(attempt)

    touched, theirs = set(), {"task.json": Record("1", b"{}"), f"{SCRATCH_PREFIX}of-another-run": Record("1", b"{}")}
    run(Target(driver := Watched(dict(theirs))))
    assert driver.records == theirs
    assert touched.isdisjoint(theirs) and all(name.startswith(SCRATCH_PREFIX) for name in touched)


def test_what_cannot_be_removed_is_named():
    target = Target(driver := Memory())
    target.clean_up = lambda name: None
    assert set(run(target, only=["create-existing"]).left_behind) == set(driver.records) != set()


def test_an_error_in_a_check_is_inconclusive_and_its_text_stays_out():
    @check("leaky")
    def leaky(scene):
        """Raises as an SDK might."""
        raise RuntimeError("https://host/?signature=hunter2")

    result = run(with_checks(Memory(), leaky), only=["leaky"])["leaky"]
    assert result.status == "inconclusive"
    assert "RuntimeError" in result.evidence and "hunter2" not in result.evidence


def test_a_servers_words_lose_their_control_characters():
    class Loud(Memory):
        def write(self, attempt):
            stale = attempt.body and b"stale" in attempt.change.body
            return Rejected("invalid", "\x1b[2Jwiped") if stale else super().write(attempt)

    result = run(Target(Loud()), only=["stale-update"])["stale-update"]
    assert "wiped" in result.evidence
    assert all(text.isprintable() for text in [result.evidence, *(step.result for step in result.timeline)])


def test_a_request_that_hangs_ends_at_the_deadline_and_its_name_is_reported(monkeypatch):
    @check("hangs")
    def hangs(scene):
        """Never gets its answer."""
        names.append(scene.create("first").name)
        answered.wait()

    names, answered = [], threading.Event()
    monkeypatch.setattr(runner, "_GRACE_SECONDS", 0.1)
    try:
        found = run(with_checks(driver := Memory(), hangs), only=["hangs", "race-create"], deadline=2)
    finally:
        answered.set()
    assert found["hangs"].status == found["race-create"].status == "inconclusive"
    assert "time ran out" in found["hangs"].evidence
    assert (found.left_behind, driver.records) == (tuple(names), {})


def test_ctrl_c_cleans_up_and_keeps_the_finished_checks():
    @check("interrupted", contended=True)
    def interrupted(scene):
        """Writes until the run is stopped."""
        scene.create("first")
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        while True:
            scene.rival_writes("more")

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(runner.Interrupted) as stop:
            run(with_checks(driver := Memory(), interrupted), only=["stale-update", "interrupted"])
    finally:
        signal.signal(signal.SIGINT, before)
    assert stop.value.run.statuses == {
        "stale-update": "pass",
        "unguarded-control": "pass",
        "interrupted": "inconclusive",
    }
    assert driver.records == {}


@pytest.mark.parametrize("work", ["play", "clean_up"])
def test_ctrl_c_while_a_thread_starts_still_cleans_up(monkeypatch, work):
    start = runner.threads.start

    def interrupted(job, *into):
        future = start(job, *into)
        if getattr(job, "__name__", None) == work:
            future.exception()
            raise KeyboardInterrupt
        return future

    monkeypatch.setattr(runner.threads, "start", interrupted)
    with pytest.raises(KeyboardInterrupt) as stop:
        run(Target(driver := Memory()), only=["stale-update"])
    assert (stop.type, driver.records) == (runner.Interrupted, {})


@pytest.mark.parametrize(
    ("sample", "field"),
    [([], None), ({"a": 1}, "/a"), ({"a": "text"}, "/a/b"), ({"a": []}, "/a/0"), ({}, "a")],
)
def test_a_field_that_is_not_free_is_refused(sample, field):
    with pytest.raises(OpenFailed, match=r"sample document|free field"):
        Target(Memory(), sample=sample, field=field)


@pytest.mark.parametrize("field", [None, "/data", "/spec/new/deep", "/spec/note", "/items/0"])
def test_fields_come_back_from_a_document_that_keeps_the_sample(field):
    sample = {"kind": 7, "data": {}, "spec": {"note": "free"}, "items": [{"n": 1}]}
    target = Target(Memory(), sample=sample, field=field)
    body = target.body("name", {"title": 'Entwurf "é"'})
    assert target.fields(body) == {"title": 'Entwurf "é"'}
    assert json.loads(body)["kind"] == 7
    assert sample == {"kind": 7, "data": {}, "spec": {"note": "free"}, "items": [{"n": 1}]}


def test_only_the_suite_needs_pytest():
    code = "import sys, ifmatch_conformance as c; c.run, c.Target, c.open_target; sys.exit('pytest' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_waivers_that_a_report_offers_are_those_of_the_probe():
    assert set(WAIVABLE) == set(PROBE_IDS)


def test_a_bare_driver_has_no_real_faults():
    found = run(Target(Memory()), only=["reply-dropped", "race-processes"])
    assert (found.real_faults, found["reply-dropped"].simulated) == (False, True)
    assert found["race-processes"].status == "unsupported"


def test_contended_checks_take_turns_and_give_theirs_up_to_wait_for_the_backend():
    def story(scene):
        """Works, waits until the other has begun, and works again."""
        for _ in range(2):
            working.append(scene)
            time.sleep(0.05)
            most.append(len(working))
            working.remove(scene)
            begun.add(scene)
            while len(begun) < 2:
                scene.stage.require_time()
                scene.rest()
            scene.rest()

    working, most, begun = [], [], set()
    target = with_checks(Memory(), *(check(name, contended=True)(story) for name in "ab"))
    target.write_interval = 0.01
    assert (run(target, only=["a", "b"], deadline=20).verdict, most) == ("pass", [1] * 4)


def test_a_check_marked_alone_begins_when_the_others_have_ended():
    def quiet(scene):
        """Notes that it began."""
        events.append("began")

    def busy(scene):
        """Writes, and notes that it ended."""
        scene.create_several(20, "first")
        events.append("ended")

    events = []
    target = with_checks(Memory(), check("a", alone=True)(quiet), check("b")(busy))
    assert (run(target, only=["a", "b"]).verdict, events) == ("pass", ["ended", "began"])


def test_fail_fast_stops_at_the_first_failure():
    found = run(Target(Memory()), variant=variants.Unguarded, fail_fast=True)
    assert (found.verdict, found["history"].status) == ("fail", "inconclusive")
    assert "stopped at the failure" in found["history"].evidence


@pytest.mark.parametrize(("errors", "status"), [(1, "pass"), (2, "fail")])
def test_an_error_that_no_server_gave_fails_the_second_time(errors, status):
    class Clumsy(Memory):
        def write(self, attempt):
            reply = super().write(attempt)
            return Rejected("invalid", "duplicate key") if isinstance(reply, Refused) and left and left.pop() else reply

    left = [True] * errors
    assert run(Target(Clumsy()), only=["create-existing"])["create-existing"].status == status
