"""One run: the checks on a target, within a deadline, and then the clean-up."""

from __future__ import annotations

import threading
import time
import traceback
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path

from ifmatch import Error, ReadFailed
from ifmatch.driver import Committed, Refused, Rejected
from ifmatch.toolkit import direct
from ifmatch.toolkit.masking import excerpt

from .checks import CHECKS
from .drivers import in_words
from .results import Check, CheckResult, DriverFailed, Ended, Failed, Progress, Run, Status, Unexpected
from .scene import DAMAGED, Scene, threads, told
from .scene.connection import has_connection
from .scene.stage import Stage
from .target import Target
from .variants import Variant

DEADLINE = 300.0
THOROUGH_DEADLINE = 1800.0

_LANES = 8
# Where writes to one name must keep an interval, a check spends most of its time waiting.
_PACED_LANES = 32
_ACCEPTS_UPDATES = "validator-accepted"
_ABOUT_ACCEPTING = (_ACCEPTS_UPDATES, "default-store")
# Google Cloud Storage allows one write a second to a name.
_USUAL_WRITE_INTERVAL = 1.0
# Requests under way get this long to end, so that none lands after the clean-up.
_GRACE_SECONDS = 10


class CouldNotRun(Error):
    """No check ran: an id is unknown, or a scratch resource cannot be written at all."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, raised again after the clean-up. In `run`, the checks that did not finish are inconclusive."""

    def __init__(self, run: Run) -> None:
        super().__init__()
        self.run = run


def checks_for(target: Target, only: Collection[str] = ()) -> list[Check]:
    """The checks of a run, in order. The control is always among them. Raises `CouldNotRun`."""
    known = [each for each in (*CHECKS, *target.checks()) if each.applies_to(target)]
    if unknown := sorted(set(only) - {each.id for each in known}):
        ids = ", ".join(each.id for each in known)
        raise CouldNotRun(f"This target has no check {', '.join(map(repr, unknown))}. Its checks are: {ids}.")
    return [each for each in known if not only or each.id in only or each.kind == "control"]


def run(
    target: Target,
    *,
    only: Collection[str] = (),
    thorough: bool = False,
    deadline: float | None = None,
    progress: Callable[[Progress], None] | None = None,
    variant: type[Variant] | None = None,
    fail_fast: bool = False,
) -> Run:
    """Run the checks, and remove what they wrote. The target stays open. Raises `CouldNotRun` and `Interrupted`.

    `only` names checks, and `thorough` gives races and histories more rounds. After `deadline` seconds, the checks that
    have not finished are inconclusive; with `fail_fast`, also after the first failure. `progress` is called from any
    thread, one call at a time.
    """
    checks = checks_for(target, only)
    seconds = (THOROUGH_DEADLINE if thorough else DEADLINE) if deadline is None else deadline
    started, began = datetime.now(UTC).isoformat(timespec="seconds"), time.monotonic()
    stage = Stage(target, thorough=thorough, seconds=seconds)
    target.ledger_entries.clear()
    performance = _Performance(stage, checks, variant, progress, fail_fast)
    playing: Future[None] = Future()
    try:
        threads.start(performance.play, playing)
        wait([playing], min(seconds, threading.TIMEOUT_MAX))
    except KeyboardInterrupt:
        stage.interrupted = True
    finally:
        results, left = _wind_up(stage, performance, playing)
    if playing.done():
        playing.result()
    settings = {"only": sorted(only), "thorough": thorough, "deadline": seconds, "endpoints": 1 + len(target.endpoints)}
    declared = asdict(target.guarantees) | {"native_changes": [k.__name__ for k in target.guarantees.native_changes]}
    real_faults = target.embedded or (has_connection(target) and not stage.unreached)
    entries = 0 if _forgets(target) else len(target.ledger_entries)
    seconds = time.monotonic() - began
    found = Run(results, started, seconds, performance.server, settings, declared, left, real_faults, entries)
    if stage.interrupted:
        raise Interrupted(found)
    return found


def _forgets(target: Target) -> bool:
    try:
        return not target.ledger_entries or target.forget(list(target.ledger_entries))
    except Error:
        return False


def _wind_up(
    stage: Stage, performance: _Performance, playing: Future[None]
) -> tuple[tuple[CheckResult, ...], tuple[str, ...]]:
    stage.ends = min(stage.ends, time.monotonic())
    try:
        wait([playing], _GRACE_SECONDS)
    except KeyboardInterrupt:
        stage.interrupted = True
    results, unfinished = performance.close()
    stage.close()
    # Ctrl-C during the clean-up lets it finish. A second one gives it up.
    cleaning: Future[list[str]] = Future()
    try:
        left = threads.start(stage.clean_up if performance.wrote else list, cleaning).result()
    except KeyboardInterrupt:
        stage.interrupted = True
        left = cleaning.result()
    return results, tuple(dict.fromkeys(left + unfinished))


class _Performance:
    def __init__(
        self,
        stage: Stage,
        checks: list[Check],
        variant: type[Variant] | None,
        progress: Callable[[Progress], None] | None,
        fail_fast: bool,
    ) -> None:
        self._fail_fast = fail_fast
        self.server: Mapping[str, str] = {}
        self.wrote = False
        self._stage = stage
        self._checks = checks
        self._variant = variant
        self._progress = progress
        self._lock = threading.Lock()
        self._results: dict[str, CheckResult] = {}
        self._drivers_own: set[str] = set()
        self._unexpected: set[str] = set()
        self._under_way: set[Scene] = set()

    def play(self) -> None:
        if throttled := self._try_out():
            self._results = {each.id: _result(each, "inconclusive", throttled) for each in self._checks}
            return
        # An identity is a nicety, and a server that will not give one can still be checked.
        with suppress(Exception):
            identity = self._stage.target.identity() or self._stage.postgres().identity()
            self.server = {key: excerpt(value, 200) for key, value in identity.items()}
        lanes, turn_takers = (_PACED_LANES, _PACED_LANES) if self._stage.target.write_interval else (_LANES, 1)
        in_turn = [each for each in self._checks if each.contended or each.alone]
        threads.finish(threads.share((each for each in self._checks if each not in in_turn), self._take, lanes))
        threads.finish(threads.share(in_turn, self._take_turn, turn_takers))
        self._find_causes()

    def close(self) -> tuple[tuple[CheckResult, ...], list[str]]:
        """The results so far, and the names that a request which still hangs may yet write."""
        with self._lock:
            self._progress = None
            why = self._stage.why_over or ""
            results = (self._results.get(each.id) or _result(each, "inconclusive", why) for each in self._checks)
            return tuple(results), [name for scene in self._under_way for name in scene.names]

    def _try_out(self) -> str | None:
        """Raise `CouldNotRun` unless a scratch resource can be written. A throttle is returned, in words."""
        target, name = self._stage.target, self._stage.actor
        try:
            for driver in (target.driver, *target.endpoints):
                direct.read(driver, name)
        except ReadFailed as error:
            if error.reason == "throttled":
                return str(error)
            raise CouldNotRun(f"The checks cannot run. {error}") from None
        self.wrote = True
        reply = direct.send_patiently(
            target.observed(target.driver), target.attempt(name, None, target.body(name, {"text": "first"}))
        )
        # A refusal is for the checks to judge.
        if isinstance(reply, Committed | Refused):
            self._require_free_field(name)
            with suppress(Exception):  # what goes wrong here goes wrong again in a check, which says so
                self._try_other_drivers(name)
                self._try_update(name)
            return None
        why = f"A create of the scratch resource {name} ended in: {in_words(reply)}."
        if isinstance(reply, Rejected) and reply.reason == "throttled":
            return why
        raise CouldNotRun(f"The checks cannot run. {why}")

    def _require_free_field(self, name: str) -> None:
        with suppress(Ended, ReadFailed):
            if told(Scene(self._stage).look(name)) == DAMAGED:
                raise CouldNotRun(
                    "The checks cannot run, as the server did not keep the text that was put in a scratch document. "
                    "Give a sample document, and a field in it that takes any text."
                )

    def _try_other_drivers(self, name: str) -> None:
        """Some URLs open a new, temporary store each time."""
        target = self._stage.target
        for other in target.others[:1]:
            if other.locate(name) != target.driver.locate(name) and direct.read(other, name) is None:
                target.close_others()

    def _try_update(self, name: str) -> None:
        """Find out whether the server limits the writes to one name, and whether it accepts any update."""
        scene, target = Scene(self._stage, self._variant), self._stage.target
        scene.name = name
        attempt = scene.build(seen := scene.see(), "second")
        reply = direct.send_once(scene.driver, attempt)
        if isinstance(reply, Rejected) and reply.reason == "throttled":
            target.write_interval = target.write_interval or _USUAL_WRITE_INTERVAL
        elif isinstance(reply, Refused):
            self._stage.refuses_true_updates = scene.see().condition == seen.condition

    def _take_turn(self, check: Check) -> None:
        with self._stage.turn:
            self._take(check)

    def _take(self, check: Check) -> None:
        self._tell(check, None)
        result = self._perform(check)
        # One reset connection need not spoil a run. Races and histories have their own further rounds.
        again = check.id in self._unexpected or not (check.contended or result.caused_by)
        if result.status == "inconclusive" and again and not self._stage.why_over:
            result = self._perform(check)
        if result.status == "fail" and self._fail_fast:
            self._stage.stopped_by = self._stage.stopped_by or check.id
        self._tell(check, result)

    def _tell(self, check: Check, result: CheckResult | None) -> None:
        with self._lock:
            if result:
                self._results[check.id] = result
            if self._progress:
                self._progress(Progress(check.id, len(self._results), len(self._checks), result))

    def _perform(self, check: Check) -> CheckResult:
        scene = Scene(self._stage, self._variant)
        with self._lock:
            self._under_way.add(scene)
        ending: Exception | None = None
        try:
            self._stage.require_time()
            with scene.cleanup:
                check.story(scene)
        except Exception as error:
            ending = error
        with self._lock:
            self._under_way.remove(scene)
            if isinstance(ending, Unexpected):
                ending = Failed(str(ending)) if check.id in self._unexpected else ending
                self._unexpected.add(check.id)
            if isinstance(ending, DriverFailed):
                self._drivers_own.add(check.id)
        result = _result(check, *_judged(scene.trouble or ending, scene))
        # On the wire, a fault can hide the refusal.
        hidden = self._stage.refuses_true_updates and check.kind == "fault" and result.status == "inconclusive"
        if (scene.met_refusal or hidden) and check.id not in _ABOUT_ACCEPTING and check.kind != "control":
            evidence = f"The server refuses an update even under a true condition ({_ACCEPTS_UPDATES})."
            result = replace(result, status="inconclusive", evidence=evidence, caused_by=(_ACCEPTS_UPDATES,))
        result = replace(result, simulated=scene.simulated)
        timeline = sorted(scene.timeline, key=lambda step: step.began)
        return replace(result, seconds=scene.now(), measured=scene.measured, timeline=tuple(timeline))

    def _find_causes(self) -> None:
        """Point each result that did not pass to the basic checks that fail. A failure has them run, if left out."""
        known = {each.id: each for each in checks_for(self._stage.target)}
        seen = dict(self._results)
        for check in self._checks:
            result = seen[check.id]
            if result.status in ("pass", "unsupported") or result.caused_by or check.id in self._drivers_own:
                continue
            basics = [each for each in check.rests_on if each in (known if result.status == "fail" else seen)]
            seen |= {each: self._perform(known[each]) for each in basics if each not in seen}
            if causes := tuple(each for each in basics if seen[each].status == "fail"):
                evidence = f"{result.evidence} The likely cause: the backend also fails {', '.join(causes)}."
                self._results[check.id] = replace(result, evidence=evidence, caused_by=causes)


def _judged(ending: Exception | None, scene: Scene) -> tuple[Status, str]:
    if ending is None:
        return "pass", " ".join(scene.notes)
    if isinstance(ending, Ended):
        return ending.status, str(ending)
    if isinstance(ending, Error):
        return "inconclusive", str(ending)
    # Only the type and the place: the text of an SDK's error can hold a signed URL.
    frame = traceback.extract_tb(ending.__traceback__)[-1]
    return "inconclusive", f"{type(ending).__name__} was raised at {Path(frame.filename).name}:{frame.lineno}."


def _result(check: Check, status: Status, evidence: str) -> CheckResult:
    evidence = excerpt(evidence, 2000)
    return CheckResult(check.id, status, evidence, check.kind, check.claim, check.risk, look_at=check.look_at)
