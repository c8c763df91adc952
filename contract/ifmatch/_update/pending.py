"""One caller's `update` or `rebase`, from its arrival to its result."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from .._errors import NotWritten
from .._model.bodies import Body
from .._model.changes import Change
from .._model.operations import Operation
from .._model.outcomes import Applied, Conflict, Outcome, Snapshot, UnknownOutcome
from .._write.attempt import Request
from .._write.observed import Observed

PATIENCE = 0.1
"""For this many seconds a plan may keep others waiting. Then they go ahead of it."""

Result = Outcome | BaseException

ENCLOSING: ContextVar[tuple[PendingUpdate, ...]] = ContextVar("ifmatch_enclosing", default=())
"""The updates within which this context began. A task can outlive them, so some may have ended."""


@dataclass(slots=True)
class Planned:
    """What a plan made of one state: a change, or else an answer that stands only if that state was real."""

    seen: Snapshot | None
    change: Change | None = None
    body: Body | None = None
    """The whole body after the change, if it gives one."""
    answer: Result | None = None


class PendingUpdate:
    """The queue calls `wake` and `remind`. As written here they suit a caller that waits on its own thread."""

    has_thread = True

    def __init__(
        self,
        resource: str,
        plan: Callable[[Any], Any],
        actor: str,
        attempts: int,
        timeout: float,
        *,
        create: bool = False,
        idempotent: bool = False,
    ) -> None:
        if not callable(plan):
            raise TypeError(f"a plan is a function from a snapshot to a change, not {type(plan).__name__}")
        try:
            in_range = attempts >= 1 and timeout > 0
        except TypeError:
            in_range = False
        if not in_range:
            raise ValueError("`attempts` must be a number from 1, and `timeout` a number of seconds above 0")
        self.resource = resource
        self.plan = plan
        self.actor = actor
        self.attempts = attempts
        self.create = create
        self.idempotent = idempotent
        self.arrived = time.monotonic()
        self.deadline = self.arrived + timeout

        self.named: Request | None = None
        """If the caller chose the operation id, a request that only asks about it."""
        self.held: Observed | None = None
        """A snapshot from the caller that the first attempt can build on."""
        self.instance: str | None = None
        """The life of the resource that this call is about, once it has seen one."""

        self.alone = False
        """It needs a write of its own."""
        self.needs_read = False
        """It builds only on a state that was seen after it arrived."""
        self.mid_attempt = False
        """Its attempt began in time, so it may finish."""
        self.needs_seconds = 0.0
        """How long its plan may keep others waiting, if it is known to be slow."""
        self.was_slow = False
        """Others have gone ahead of its plan."""
        self.planning = False
        self.planned: Planned | None = None
        """A result that missed its write, and can join another if the state is the same."""

        self.replans = 0
        self.conflict: Conflict | None = None
        self.doubt: UnknownOutcome | None = None
        """An earlier write of this call that may have committed."""
        self.doubted_delete = False
        self.sent: Operation | None = None
        """The operation that holds its change, for as long as that may commit or have committed."""
        self.result: Result | None = None
        self.left = False
        """Its caller has stopped taking part. One assignment, so that no exception can prevent it."""

        self.runner: object = threading.current_thread()
        """What its plan runs on: a thread, an event loop or a pool."""
        self.store: object = None
        self._alarm = math.inf
        self._bell = threading.Lock()
        self._bell.acquire()

    @property
    def ended(self) -> bool:
        return self.left or self.result is not None

    def wake(self) -> None:
        """The call has a turn or a result. The queue's lock is held."""
        if self._bell.locked():
            self._bell.release()

    def remind(self, moment: float) -> None:
        """The queue wants a tick at that time."""
        self._alarm = moment
        self.wake()

    def wait(self) -> bool:
        """Sleep until woken. False if it is time for a tick."""
        if (until_alarm := self._alarm - time.monotonic()) <= 0:
            self._alarm = math.inf
            return False
        return self._bell.acquire(True, min(self.until_tick(), until_alarm))

    def until_tick(self) -> float:
        """The seconds for which it can leave the queue unwatched: more after a long wait, fewer near its deadline."""
        now = time.monotonic()
        usual = min(max(PATIENCE / 2, (now - self.arrived) / 8), 1.0)
        return usual if now >= self.deadline else min(usual, max((self.deadline - now) / 2, 0.002))

    @property
    def patience(self) -> float:
        return max(PATIENCE, self.needs_seconds)

    def may_replan(self) -> bool:
        """Whether attempts and time are left. If so, it spends one."""
        if self.replans + 1 >= self.attempts or time.monotonic() >= self.deadline:
            return False
        self.replans += 1
        return True

    def answer(self, result: Result) -> None:
        self.result = result
        self.wake()

    def expire(self) -> None:
        cause = f"the time ran out while this update of {self.resource!r} waited behind others"
        if self.was_slow:
            cause = f"the time ran out, as this update of {self.resource!r} has a slow plan and others went ahead of it"
        self.answer(NotWritten("busy", cause) if self.conflict is None else self.conflict)

    def in_view_of_doubt(self, result: Result) -> Result:
        """A refusal speaks for its own attempt alone, so after a doubtful one it cannot be the answer."""
        if self.doubt is None or isinstance(result, Applied) or not isinstance(result, Outcome | NotWritten):
            return result
        detail = (
            f"A write to {self.resource!r} may have committed, and planning again did not settle it "
            f"({result.detail.partition('. ')[0]}). Call update() again in the same way."
        )
        return replace(self.doubt, detail=detail)
