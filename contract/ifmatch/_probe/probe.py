"""Runs the checks that a write needs, remembers their verdicts, and refuses the write if one fails."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

from .._errors import PASSING, NotWritten, ReadFailed
from ..driver import SCRATCH_PREFIX, Attempt, Driver
from ..toolkit import retries
from . import checks
from .scratch import Scratch, Stopped
from .threads import Task, side_by_side
from .waivers import Waivers

_TRIES = 4
_CLEAN_UP_SECONDS = 5
"""How long a call that has its answer or was interrupted, or `close`, waits for scratch resources to be removed."""


class Probe:
    def __init__(self, driver: Driver, trust: bool | Collection[str]) -> None:
        self.url: str | None = None
        """The store's URL, from which a refusal makes the one with the waivers."""
        self._driver = driver
        self._waivers = Waivers(trust, driver.guarantees)
        self._held: dict[str, bool] = {}
        self._errors: dict[str, tuple[float, NotWritten]] = {}
        """Why a check last could not run, and when."""
        self.forget_threads()

    def forget_threads(self) -> None:
        self._turn = threading.Lock()
        self._running: set[Task[None]] = set()
        self._cleaning: tuple[Task[None], ...] = ()

    def with_waivers(self, attempt: Attempt) -> Attempt:
        return replace(attempt, waived=self._waivers.for_driver) if self._waivers.for_driver else attempt

    def waived(self, check_ids: Collection[str]) -> set[str]:
        """Those of these checks that the owner has named, and so expects the backend to fail."""
        return {*check_ids} - {*self._waivers.without_waived(check_ids)}

    def require(self, attempt: Attempt, deadline: Callable[[], float]) -> bool:
        """Raise `NotWritten` unless this kind of write is safe here. Returns whether finding out took time.

        At the monotonic `deadline()` it stops waiting, and the checks go on for the next call. If they hold, their
        clean-up runs beside the write, which then calls `wait_for_clean_up`.
        """
        if self._waivers.skip_probe:
            return False
        return self._require(checks.needed_for(attempt, self._driver.guarantees), deadline)

    def require_kinds(self, *kinds: str) -> None:
        """As `require`, for work that must not begin unless its later writes are safe too."""
        needed = [each for kind in kinds for each in checks.needed_for_kind(kind, self._driver.guarantees)]
        if not self._waivers.skip_probe and self._require(needed, lambda: math.inf):
            self.wait_for_clean_up()

    def _require(self, check_ids: list[str], deadline: Callable[[], float]) -> bool:
        needed = self._waivers.without_waived(check_ids)
        if all(self._held.get(each) for each in needed):
            return False
        asked_at = time.monotonic()
        if self._unsettled(needed, asked_at):
            self._in_background(partial(self._settle, needed, asked_at), deadline())
        if self._failed(needed):
            raise self._refusal(needed)
        for each in needed:
            if each not in self._held:
                raise self._could_not_run(each, asked_at)
        return True

    def wait_for_clean_up(self, deadline: float = math.inf) -> None:
        deadline = min(deadline, time.monotonic() + _CLEAN_UP_SECONDS)
        for task in self._cleaning:
            task.wait(deadline)

    def close(self) -> None:
        """Give checks that are running the time to clean up, while the driver is still open."""
        deadline = time.monotonic() + _CLEAN_UP_SECONDS
        for task in self._running.copy():
            task.wait(deadline)
        self.wait_for_clean_up(deadline)

    def _in_background(self, work: Callable[[Callable[[], bool]], None], deadline: float) -> None:
        began = stopped = False

        def run() -> None:
            nonlocal began
            self._running.add(task)
            try:
                with self._turn:
                    began = True
                    work(lambda: stopped)
            finally:
                self._running.discard(task)

        task = Task(run)
        try:
            if not task.start():
                task.run()
            ended = task.wait(deadline)
        except BaseException:
            stopped = True
            if began:  # if not, it stops before it sends anything
                task.wait(time.monotonic() + _CLEAN_UP_SECONDS)
            raise
        if ended:
            task.result()

    def _settle(self, needed: list[str], asked_at: float, is_stopped: Callable[[], bool]) -> None:
        """The needed checks, side by side. If one fails, all the others too, so that one refusal can name them all."""
        scratch = Scratch(self._driver, is_stopped)
        try:
            for _ in ("needed", "others"):
                side_by_side([partial(self._check, each, scratch) for each in self._unsettled(needed, asked_at)])
        except Stopped:
            pass
        finally:
            clean_up = Task(scratch.clean_up)
            self._cleaning = (*(each for each in self._cleaning if not each.ended), clean_up)
            if not (all(self._held.get(each) for each in needed) and not is_stopped() and clean_up.start()):
                clean_up.run()

    def _unsettled(self, needed: list[str], asked_at: float) -> list[str]:
        """A check that could not run is left to the next call, and for a refusal only if its fault may pass."""
        refusing = bool(self._failed(needed))

        def is_open(check_id: str) -> bool:
            when, error = self._errors.get(check_id, (-math.inf, None))
            hopeless = refusing and error is not None and error.reason not in PASSING
            return check_id not in self._held and when < asked_at and not hopeless

        return list(filter(is_open, self._for_any_write() if refusing else needed))

    def _check(self, check_id: str, scratch: Scratch) -> None:
        give_up = time.monotonic() + retries.SECONDS
        for tries in range(1, _TRIES + 1):
            try:
                # A request with no reply may yet commit, so each try has resources of its own.
                self._held[check_id] = checks.holds(check_id, scratch)
                return
            except (NotWritten, ReadFailed) as error:
                if error.reason not in PASSING or tries == _TRIES or time.monotonic() > give_up:
                    self._errors[check_id] = time.monotonic(), NotWritten(error.reason, error.detail, error.provider)
                    return
            retries.pause(tries)

    def _for_any_write(self) -> list[str]:
        return self._waivers.without_waived(checks.needed_for_any_write(self._driver.guarantees))

    def _failed(self, check_ids: list[str]) -> list[str]:
        return [each for each in check_ids if self._held.get(each) is False]

    def _refusal(self, needed: list[str]) -> NotWritten:
        failed, everything = self._failed(needed), self._for_any_write()
        others = [each for each in self._failed(everything) if each not in failed]
        others = [each for each in others if each.removeprefix(checks.MULTIPART) not in {*failed, *others} - {each}]
        parts = [f"on a scratch resource, this server {'; it '.join(map(checks.failure_of, failed))}"]
        if others:
            parts.append(f"Other writes would be refused too, as it {'; it '.join(map(checks.failure_of, others))}")
        if unknown := [each for each in everything if each not in self._held]:
            parts.append(f"These checks could not run: {', '.join(unknown)}")
        advice = self._waivers.advice(self._failed(everything) + failed, self.url)
        parts.append(f"Use or upgrade to a server that passes `ifmatch vet`, or accept what it does {advice}")
        return NotWritten("unenforced", ". ".join(parts))

    def _could_not_run(self, check_id: str, asked_at: float) -> NotWritten:
        what = "the check that this server enforces conditions"
        when, error = self._errors.get(check_id, (-math.inf, None))
        if error is None or when < asked_at:
            return NotWritten("busy", f"{what} had not finished when the call's time ran out")
        detail = f"{what} could not run: {error.detail}"
        if error.reason == "forbidden":
            detail += f". It creates, reads and deletes {SCRATCH_PREFIX}* in this store"
        return NotWritten(error.reason, detail, error.provider)
