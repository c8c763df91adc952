"""The updates that wait for one resource, and whose turn it is.

There is no leader and no background thread. One call at a time has the *turn*, to read, to run its own plan or to
commit, and does that on its own thread. `_advance` then works out from the queue's state alone who is next.

An exception can end a thread at any line. So each change of state is ordered such that `_advance` can be run again
after half of it, and nothing depends on a caller cleaning up: every waiting call also ticks now and then, which passes
over a caller that has left and goes ahead of a plan that is slow.

No `while` stands directly within a `try` or a `with`, here or in the write: on Python 3.13.0, a signal at the end of
the loop's body skips the handler.
"""

from __future__ import annotations

import math
import threading
import time
from collections import OrderedDict
from collections.abc import Container
from dataclasses import dataclass, field
from enum import Enum, auto

from .._errors import PASSING, NotWritten, ReadFailed
from .._model.changes import Delete
from .._model.outcomes import Applied, Conflict, TargetMissingOrReplaced, UnknownOutcome
from .._write import observed
from .._write.loop import Backend
from .._write.observed import Observed
from ..toolkit import signals
from .pacing import Pacing
from .pending import PendingUpdate, Planned
from .plans import Planning
from .shared_write import SharedWrite

_IDLE_BODY = 4 * 2**20
"""The most bytes that a queue with no callers keeps for the next."""

_SHORTEST_EDIT = 0.001
"""No metadata edit takes fewer seconds. Our own requests do not show how quick one is, as they carry a body."""


class Job(Enum):
    READ = auto()
    PLAN = auto()
    COMMIT = auto()


@dataclass(slots=True, eq=False)
class Turn:
    call: PendingUpdate
    job: Job
    base: Observed | None = None
    write: SharedWrite | None = None
    since: float = field(default_factory=time.monotonic)
    woken: bool = False
    begun: bool = False

    @property
    def is_stuck(self) -> bool:
        """Its call has long been waiting for a thread."""
        return not self.begun and time.monotonic() - self.since > self.call.patience


class UpdateQueue:
    def __init__(self, backend: Backend, resource: str, location: str) -> None:
        self._backend = backend
        self._resource = resource
        self.location = location
        self._pacing = Pacing(backs_off=backend.driver.backs_off)
        self._shortest_trip = math.inf
        self.forget_threads()

    def forget_threads(self) -> None:
        self._lock = threading.RLock()
        self.waiting: OrderedDict[PendingUpdate, None] = OrderedDict()
        self.callers: set[PendingUpdate] = set()
        """Those that were given this queue and have not left, whether or not they have joined it yet."""
        self._overtaken: set[PendingUpdate] = set()
        self._turn: Turn | None = None
        self._write: SharedWrite | None = None
        self._base: Observed | None = None
        """The latest known state."""
        self._reuse_until = -math.inf
        """A call that arrives by then builds on that state, with no read."""

    def idle_until(self) -> float | None:
        """If it has no callers, the time after which it holds nothing worth keeping."""
        if self.waiting or self._overtaken or self._turn or self._write:
            return None
        return max(self._reuse_until, self._pacing.resume_at)

    def join(self, call: PendingUpdate) -> None:
        with self._lock:
            call.mid_attempt = self.idle_until() is not None
            self.waiting[call] = None
            self._advance(call)

    def leave(self, call: PendingUpdate) -> None:
        with self._lock:
            self.waiting.pop(call, None)
            self._overtaken.discard(call)
            write = self._write
            if write and call in write.members:
                write.void |= write.request is None
            elif write and self._turn is None and not self.waiting:
                return  # the write is waiting for more plans, and this call has no part in it
            self._advance(None)
            snapshot = self._base and self._base.snapshot
            if snapshot and len(snapshot.body) > _IDLE_BODY and self.idle_until() is not None:
                self._base = None

    def caller_returns(self) -> None:
        """It may now edit the metadata, or tell someone to, and then update again. A wait for the lock would count."""
        if self._backend.driver.guarantees.base == "fresh":
            self._reuse_until = min(self._reuse_until, time.monotonic() + _SHORTEST_EDIT)

    def fail(self, call: PendingUpdate, error: BaseException) -> None:
        """For a call with no thread of its own, to which an exception could go."""
        with self._lock:
            call.left = True
            self.leave(call)
            if call.result is None:
                call.answer(error)

    def abandon(self, call: PendingUpdate, error: NotWritten) -> None:
        """For a call whose plan can run no more. If its change is in a write already, that write answers it."""
        with self._lock:
            if not (self._write and call in self._write.members):
                self.fail(call, error)

    def is_to_plan(self, call: PendingUpdate) -> bool:
        return self._turn is not None and self._turn.call is call and self._turn.job is Job.PLAN

    def take(self, call: PendingUpdate, jobs: Container[Job] = tuple(Job)) -> Turn | None:
        """The call's turn, if it has one that has not begun. It is woken again for a job that is not in `jobs`."""
        with self._lock:
            if call in self._overtaken and not (call.planning or call.ended):
                self._requeue(call)
                self._advance(call)
            turn = self._turn
            if turn is None or turn.call is not call or turn.begun or self._expired(call):
                return None
            if turn.job not in jobs:
                call.wake()
                return None
            turn.begun, turn.since = True, time.monotonic()
            call.planning = turn.job is Job.PLAN
            return turn

    def tick(self, call: PendingUpdate) -> None:
        """Keep a waiting call's time."""
        with self._lock:
            turn = self._turn
            if call.result is not None:
                call.wake()
            elif not self._expired(call) and turn and self._may_overtake(call, turn):
                self._overtake(turn)
            self._advance(call)

    def work(self, turn: Turn) -> None:
        """Do a turn to read or to commit."""
        if turn.job is Job.READ:
            self._read(turn.call)
        else:
            assert turn.write is not None
            self._commit(turn.write)
        with self._lock:
            if self._turn is turn:
                self._turn = None
            self._advance(turn.call)

    def planning(self, turn: Turn) -> Planning:
        """Begin a turn to plan. `planned` ends it."""
        call, base = turn.call, turn.base
        assert base is not None
        seen = turn.write.snapshot() if turn.write else base.snapshot
        planning = Planning(call, self.location, self._backend.driver.guarantees, seen, stored=turn.write is None)
        if base.snapshot and base.began >= call.arrived and (call.instance is None or call.create):
            call.instance = base.snapshot.instance
        return planning

    def planned(self, turn: Turn, planning: Planning) -> None:
        call, base, planned = turn.call, turn.base, planning.result
        assert base is not None and planned is not None
        with self._lock:
            call.planning = False
            if planned.answer is not None and turn.write is None and base.began >= call.arrived:
                call.answer(planned.answer)
            elif self._turn is not turn:
                # A slow plan gets the time that it needs. One that misses even so may be waiting for another caller.
                call.needs_seconds = 0 if call.needs_seconds else 2 * (time.monotonic() - turn.since)
                call.planned, call.was_slow = planned, True
                self._requeue(call)
            elif turn.write is not None:
                if not turn.write.add(call, planned):
                    call.planned = planned
            elif planned.answer is not None or _deletes_unseen(call, planned, base):
                call.needs_read = True
            else:
                self._write = SharedWrite(self._backend, self.location, base, call, planned)
            if self._write and call in self._write.members:
                self.waiting.pop(call, None)
            if self._turn is turn:
                self._turn = None
            self._advance(call)

    def _advance(self, present: PendingUpdate | None) -> None:
        """Give the next turn, if the last has ended. `present` is the call whose thread this is."""
        if self._turn is None or self._turn.call.ended:
            self._turn = None
            if self._write is not None and self._write.has_ended:
                self._settle(self._write)
            self._turn = self._next_turn(present)
        if (turn := self._turn) is not None and not turn.woken:
            if not (turn.call is present and present.has_thread):
                turn.call.wake()
            turn.woken = True

    def _next_turn(self, present: PendingUpdate | None) -> Turn | None:
        call, write = self._first_waiting(), self._write
        if write is None:
            if call is None:
                return None
            base = self._base_for(call)
            return Turn(call, Job.READ if base is None else Job.PLAN, base)
        if write.request is None and call is not None and write.admits(call):
            return Turn(call, Job.PLAN, write.base, write)
        if call is None and self._lingers(write):
            return None
        if present is None or present.ended or present not in write.members:
            present = max((each for each in write.members if not each.ended), key=lambda each: each.has_thread)
        return Turn(present, Job.COMMIT, write=write)

    def _first_waiting(self) -> PendingUpdate | None:
        while self.waiting:
            call = next(iter(self.waiting))
            if not (call.ended or call.mid_attempt) and time.monotonic() >= call.deadline:
                call.expire()
            if not (call.ended or (self._write and call in self._write.members)):
                return call
            del self.waiting[call]
        return None

    def _base_for(self, call: PendingUpdate) -> Observed | None:
        base = self._base
        if base and (base.began >= call.arrived or (call.arrived <= self._reuse_until and not call.needs_read)):
            return base
        return None if call.needs_read else call.held

    def _lingers(self, write: SharedWrite) -> bool:
        """A short wait lets the callers of the last write share this one, and not the one after."""
        pacing = self._pacing
        if write.request or len(write.members) >= pacing.expected or time.monotonic() >= pacing.linger_until:
            return False
        if write.is_open and not write.reminded:
            next(iter(write.members)).remind(pacing.linger_until)
            write.reminded = True
        return write.is_open

    def _expired(self, call: PendingUpdate) -> bool:
        """Answer a call whose time has run out, unless its attempt is in progress."""
        if call.ended or call.planning or time.monotonic() < call.deadline:
            return call.ended
        turn, write = self._turn, self._write
        member = write is not None and call in write.members
        if member and write and write.request is not None:
            return False
        if (member or (turn and turn.call is call)) and not (turn and turn.is_stuck):
            return False
        call.expire()
        self.leave(call)
        return True

    def _may_overtake(self, call: PendingUpdate, turn: Turn) -> bool:
        if turn.call is call or call.planning:
            return False
        if not turn.begun:
            return turn.is_stuck and call.runner is not turn.call.runner
        waited = time.monotonic() - turn.since
        return turn.job is Job.PLAN and waited >= min(turn.call.patience, (call.deadline - turn.since) / 2)

    def _overtake(self, turn: Turn) -> None:
        if turn.job is not Job.COMMIT:
            turn.call.mid_attempt = False
            self._overtaken.add(turn.call)
            self.waiting.pop(turn.call, None)
            if not turn.begun:  # the calls that need the same thread are as stuck
                for call in [each for each in self.waiting if each.runner is turn.call.runner]:
                    self.waiting.move_to_end(call)
        if turn.write is not None:
            turn.write.close()
        self._turn = None

    def _requeue(self, call: PendingUpdate) -> None:
        self.waiting[call] = None
        self.waiting.move_to_end(call, last=False)
        self._overtaken.discard(call)

    def _read(self, call: PendingUpdate) -> None:
        call.mid_attempt = True
        if (pause := min(self._pacing.resume_at, call.deadline) - time.monotonic()) > 0:
            time.sleep(pause)
        try:
            base = observed.read(self._backend.driver, self._resource, self.location, deadline=call.deadline)
        except ReadFailed as error:
            if call.doubt is not None and error.reason in PASSING and call.may_replan():
                call.mid_attempt = False
                self._pacing.after_failure()
                return
            with self._lock:
                call.answer(
                    NotWritten(error.reason, f"the read before the plan failed: {error.detail}", error.provider)
                )
            return
        self._pacing.after_read(base.snapshot.version if base.snapshot else None)
        self._base, self._reuse_until = base, time.monotonic()
        self._shortest_trip = min(self._shortest_trip, self._reuse_until - base.began)

    def _commit(self, write: SharedWrite) -> None:
        if write.request is None:
            try:
                request = write.build()
            except NotWritten as error:
                signals.reraise(error)
                write.result = error
                return
            with self._lock:
                if not write.is_intact:
                    write.void = True
                    return
                self._base = None
                write.seal(request)
        result = write.send(self._pacing.stand_back)
        assert write.write is not None
        self._pacing.round_trip = write.write.round_trip or self._pacing.round_trip
        self._base, self._reuse_until = self._learnt_from(write, result)
        write.result = result

    def _learnt_from(self, write: SharedWrite, result: object) -> tuple[Observed | None, float]:
        """The state for the next write to build on, and until when a new call may use it."""
        sent, pacing, now = write.write, self._pacing, time.monotonic()
        assert sent is not None
        latest = sent.latest if sent.latest and sent.latest.whole else None
        if isinstance(result, Applied):
            if not pacing.after_commit(result.new_version, len(write.members) + len(self.waiting)):
                return None, now + pacing.round_trip  # the queue must stay, or its pacing would miss a rival
            if self._backend.driver.guarantees.base != "fresh":
                return sent.committed(0), now + pacing.round_trip
            # The condition misses a metadata edit, so the gap between two calls must be too short to hold a whole one.
            trip = self._shortest_trip = min(self._shortest_trip, pacing.round_trip)
            return sent.committed(trip), now + trip / 2
        if isinstance(result, Conflict | TargetMissingOrReplaced):
            pacing.after_conflict()
            return latest, now
        in_doubt = isinstance(result, UnknownOutcome)
        if any(call.doubt is not None or (call.idempotent and in_doubt) for call in write.members):
            return (latest if pacing.after_failure() else None), now
        return None, now

    def _settle(self, write: SharedWrite) -> None:
        """Answer or requeue the members of a write that has ended."""
        sent = write.request is not None and write.request.sent
        if not (isinstance(write.result, Applied | UnknownOutcome) or (sent and write.result is None)):
            write.release()
        again = []
        for call in write.members:
            if call.result is not None:
                call.wake()
            elif not call.left:
                if (answer := write.answer_for(call)) is None:
                    again.append(call)
                else:
                    call.answer(answer)
        for call in reversed(again):
            self._requeue(call)
        self._write = None


def _deletes_unseen(call: PendingUpdate, planned: Planned, base: Observed) -> bool:
    """After doubt, an idempotent delete is done if what it was sent against is gone. That must not predate the call."""
    return call.idempotent and isinstance(planned.change, Delete) and base.began < call.arrived
