"""Queues of `update` calls, one for each resource that has callers at this moment.

There are no background threads. One caller at a time *leads* a lane: it serves the queue from the front, a round at a
time, until its own call is answered, and then wakes the next caller to take over.
"""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextvars import copy_context
from typing import Any

from .changes import Change
from .operations import Operation
from .outcomes import Conflict, Outcome
from .readings import Reading

_LONGEST_WAIT = threading.TIMEOUT_MAX


class Call:
    """One caller's `update` or `rebase`."""

    def __init__(self, plan: Callable[[Any], Change], actor: str, attempts: int, timeout: float, create: bool) -> None:
        if not callable(plan):
            raise TypeError(f"a plan is a function from a snapshot to a change, not {type(plan).__name__}")
        try:
            in_range = attempts >= 1 and timeout > 0
        except TypeError:
            in_range = False
        if not in_range:
            raise ValueError("`attempts` must be a number from 1, and `timeout` a number of seconds above 0")
        self.plan = plan
        self.actor = actor
        self.attempts = attempts
        self.create = create
        self.arrived = time.monotonic()
        self.deadline = self.arrived + timeout
        self.context = copy_context()
        self.alone = False
        self.operation: Operation | None = None
        """Set where the caller named the operation, which then goes alone."""
        self.held: Reading | None = None
        """A snapshot from the caller that the first attempt can build on."""
        self.instance: str | None = None
        """The life of the resource that this call is about, once it has seen one."""
        self.conflicts = 0
        self.conflict: Conflict | None = None
        self.result: Outcome | BaseException | None = None
        self._bell: threading.Lock | None = None

    def answer(self, result: Outcome | BaseException) -> None:
        self.result = result
        self.wake()

    def wake(self) -> None:
        if self._bell is not None and self._bell.locked():
            try:
                self._bell.release()
            except RuntimeError:  # another thread rang first
                return


class Lane:
    def __init__(self, resource: str, location: str, leader: Call, lock: threading.Lock) -> None:
        self.resource = resource
        self.location = location
        self._lock = lock
        self.waiting: deque[Call] = deque()
        """Only the leader takes calls from the front, and it needs no lock for that."""
        self._leader = leader
        self._awaited = 0
        self._filled: threading.Lock
        self.state: Reading | None = None
        """What the last round learnt, for the calls that were waiting on it."""
        self.streak = 0
        """Commits in a row that built on one another, with no read between."""
        self.rivals_until = 0.0
        """Until then, a conflict is recent enough to say that other processes want the resource."""
        self.round_trip = 0.0

    def put_back(self, calls: Sequence[Call]) -> None:
        with self._lock:
            self.waiting.extendleft(reversed(calls))

    def linger(self, count: int, seconds: float) -> None:
        """Wait until `count` calls are queued, or for `seconds`."""
        with self._lock:
            if len(self.waiting) >= count:
                return
            self._awaited, self._filled = count, threading.Lock()
            self._filled.acquire()
        self._filled.acquire(True, seconds)
        self._awaited = 0

    def _withdraw(self, call: Call) -> bool:
        """False if the leader has the call."""
        try:
            self.waiting.remove(call)
        except ValueError:
            return False
        return True


class Lanes:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lanes: dict[str, Lane] = {}

    def forget_threads(self) -> None:
        self._lock, self._lanes = threading.Lock(), {}

    def run(self, resource: str, location: str, call: Call, serve: Callable[[Lane], None]) -> None:
        """Return once `call` has a result, or has left the queue because its time ran out."""
        with self._lock:
            lane = self._lanes.get(resource)
            if lane is None:
                lane = self._lanes[resource] = Lane(resource, location, call, self._lock)
            else:
                call._bell = threading.Lock()
                call._bell.acquire()
            lane.waiting.append(call)
            if len(lane.waiting) == lane._awaited:
                lane._awaited = 0
                lane._filled.release()
        try:
            while call.result is None:
                if lane._leader is call:
                    serve(lane)
                    if call.result is None and time.monotonic() >= call.deadline:
                        return
                elif not self._wait(lane, call):
                    return
        finally:
            if call.result is None or lane._leader is call:
                self._leave(lane, call)

    def _wait(self, lane: Lane, call: Call) -> bool:
        """Sleep until woken. False if the call's time ran out while it was still queued."""
        assert call._bell is not None
        # Past its deadline, a call that is part of a write in progress waits for that write's end.
        left = call.deadline - time.monotonic()
        if call._bell.acquire(True, 0.01 if left < 0.01 else left if left < _LONGEST_WAIT else _LONGEST_WAIT):
            return True
        with self._lock:
            return not lane._withdraw(call)

    def _leave(self, lane: Lane, call: Call) -> None:
        with self._lock:
            if call.result is None:
                # An interrupted caller may be part of a write in progress, and must not be planned again.
                call.attempts = 0
                lane._withdraw(call)
            if lane._leader is not call:
                return
            while lane.waiting and lane.waiting[0].attempts == 0:
                lane.waiting.popleft()
            if lane.waiting:
                lane._leader = lane.waiting[0]
                lane._leader.wake()
            else:
                self._lanes.pop(lane.resource, None)  # not there if a plan forked, and this is its child
