"""The plans that ran one after another on a base, the one operation that they become, and what it means for each."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from .._errors import PASSING, NotWritten
from .._model import operations, versions
from .._model.changes import NO_ATTRIBUTES, Delete, Put, attributes_after, sets_attributes
from .._model.outcomes import Applied, Conflict, Outcome, Snapshot, TargetMissingOrReplaced, UnknownOutcome
from .._write.attempt import Request, asks_for_stamp
from .._write.loop import Backend, Write
from .._write.observed import Observed
from ..driver import Condition
from ..toolkit import signals
from .pending import PendingUpdate, Planned, Result

_OPEN_SECONDS = 0.05
"""It takes no more plans after this long, so that its first callers do not wait long for its last."""


class SharedWrite:
    def __init__(self, backend: Backend, location: str, base: Observed, call: PendingUpdate, planned: Planned) -> None:
        self.base = base
        self.members = {call: planned}
        """In order. Those that have no change are answered only if the write commits, as it vouches for their state."""
        self.request: Request | None = None
        """Set once the members are final."""
        self.result: Outcome | NotWritten | None = None
        self.void = False
        """A member left before it was sealed, so the others must plan again."""
        self.write: Write | None = None
        self.reminded = False
        self._backend = backend
        self._location = location
        self._first = self._last = call
        self._only_looked = False
        self._superseded: Applied | None = None
        self._closes = time.monotonic() + _OPEN_SECONDS
        # A caller's own snapshot may be of any age, so nobody else builds on it.
        if call.alone or base is call.held or not self._can_build_on(planned):
            self.close()

    @property
    def is_open(self) -> bool:
        return time.monotonic() < self._closes

    @property
    def is_intact(self) -> bool:
        return not any(call.ended for call in self.members)

    @property
    def has_ended(self) -> bool:
        """Asked between turns, when one that is sealed and not sent has lost the member that was to send it."""
        if self.result is not None or self.void or (self.request is not None and not self.request.sent):
            return True
        return self._first.ended and all(call.ended for call in self.members)

    def close(self) -> None:
        self._closes = -math.inf

    def admits(self, call: PendingUpdate) -> bool:
        """Whether the call's plan may run on this write's result. One that is known to be slow begins a write."""
        return self.is_open and call.actor == self._first.actor and not call.alone and not call.needs_seconds

    def snapshot(self) -> Snapshot:
        """The result so far."""
        stored, body, first = self.base.snapshot, self.members[self._last].body, self.members[self._first].change
        assert body is not None and first is not None
        attributes = stored.attributes if stored else attributes_after(first, None, creates=True) or NO_ATTRIBUTES
        return Snapshot(self._first.resource, body.read(), None, stored.instance if stored else None, attributes)

    def add(self, call: PendingUpdate, planned: Planned) -> bool:
        """False if the plan's result needs a stored state: a change that goes alone, or an outcome that shows one."""
        if planned.change is None and isinstance(planned.answer, Applied | BaseException):
            self.members[call] = planned
        elif self._can_build_on(planned):
            self.members[call] = planned
            self._last = call
        else:
            self.close()
        return call in self.members

    def build(self) -> Request:
        """Raises `NotWritten` for a file that cannot be read."""
        first, record, last = self._first, self.base.record, self.members[self._last]
        change, body = last.change, last.body
        assert change is not None
        if self._last is not first:
            assert body is not None
            stamp = asks_for_stamp(change, self._backend.stamp, first.resource, self.snapshot().attributes)
            change = Put(body.read(), content_type=None if record else self.snapshot().attributes.content_type)
            object.__setattr__(change, "stamp", stamp)
        condition = Condition(record.token, record.instance) if record and record.token else None
        version = self.base.snapshot.version if self.base.snapshot else None
        if first.named is not None:
            operation = replace(first.named.operation, expected_version=version)
        else:
            intent = operations.intent_of(change, body)
            operation = operations.issue(None, first.actor, first.resource, self._location, version, *intent)
        return Request(operation, self._location, condition, change, body, first.named is not None)

    def seal(self, request: Request) -> None:
        for call in self._writers():
            call.sent = request.operation
        self.request = request

    def send(self, pause: Callable[[int, float], None]) -> Outcome | NotWritten:
        """Commit it, or go on from where an interrupted member left off."""
        request, named = self.request, self._first.named
        assert request is not None
        request.doubt = request.sent
        members = self.members  # a closure over `self` would keep the bodies alive until the next collection
        self.write = write = Write(
            self._backend,
            request,
            self.base,
            pause=lambda: pause(max(call.replans for call in members), _deadline(request, members)),
            deadline=partial(_deadline, request, members),
        )
        try:
            if named is None:
                return write.run()
            return self._backend.memory.in_turn(named.operation, lambda: self._send_named(write, named))
        except NotWritten as error:
            signals.reraise(error)
            return error

    def answer_for(self, call: PendingUpdate) -> Result | None:
        """What the result means for a member. None if it must plan again."""
        result, planned = self.result, self.members[call]
        if isinstance(result, Applied):
            if planned.change is None:
                return planned.answer
            if call is self._last:
                return result
            if self._superseded is None:
                self._superseded = replace(result, new_version=None)
            return self._superseded
        if planned.change is None or result is None:
            return None
        if self._only_looked:
            return result
        if isinstance(result, UnknownOutcome):
            return self._after_doubt(call, result)
        if isinstance(result, NotWritten):
            return self._after_rejection(call, result)
        if self.base.began < call.arrived:
            call.needs_read = True  # it planned on a state that was older than the call, which costs it no attempt
            return None
        call.mid_attempt = False
        if isinstance(result, Conflict):
            call.conflict = result
        elif not (isinstance(result, TargetMissingOrReplaced) and (call.create or call.doubted_delete)):
            return result
        return None if call.may_replan() else result

    def release(self) -> None:
        """Once it is known not to have committed."""
        for call in self.members:
            call.sent = None

    def _send_named(self, write: Write, named: Request) -> Outcome:
        call = self._first
        if (applied := self._backend.memory.recall(named)) is not None:
            return applied
        if named.doubt and not (call.idempotent and self._backend.in_ledger_time(named.operation)):
            self._only_looked = True
            return look_up(self._backend, named)
        return write.run()

    def _after_doubt(self, call: PendingUpdate, result: UnknownOutcome) -> Result | None:
        if not call.idempotent or (call.named and not result.may_still_commit):
            return result
        pending = result.may_still_commit or (call.doubt is not None and call.doubt.may_still_commit)
        call.doubt, call.mid_attempt = replace(result, may_still_commit=pending), False
        call.doubted_delete = call.named is None and isinstance(self.members[call].change, Delete)
        if call.doubted_delete and self.base.snapshot is not None:
            call.instance = self.base.snapshot.instance
        if call is self._last and call.named is None and all(each.idempotent for each in self._writers()):
            # No caller has seen this id. One that ends in doubt has it remembered again.
            self._backend.memory.settled(result.operation, None)
        return None if call.may_replan() else result

    def _after_rejection(self, call: PendingUpdate, error: NotWritten) -> Result | None:
        shared = self._last is not self._first
        if error.reason in ("invalid", "too_large") and not shared and self.base.began < call.arrived:
            call.needs_read = True  # the fault may lie in the old state
            return None
        # The server objects to someone's change, or someone's time ended the waiting. Going alone shows whose.
        objects = error.reason in ("invalid", "too_large", "forbidden", "unsupported")
        has_time = self.request is not None and call.deadline > _deadline(self.request, self.members) + 1
        if shared and (objects or (error.reason in ("throttled", "busy") and has_time)):
            call.alone, call.mid_attempt = True, False
            return None
        sealed = call.named is None and self.write is not None and self.write.was_sealed
        if (sealed or (call.doubt is not None and error.reason in PASSING)) and call.may_replan():
            call.mid_attempt = False
            return None
        return NotWritten(error.reason, error.detail, error.provider)

    def _writers(self) -> list[PendingUpdate]:
        return [call for call, planned in self.members.items() if planned.change is not None]

    def _can_build_on(self, planned: Planned) -> bool:
        guarantees, body = self._backend.driver.guarantees, planned.body
        if not guarantees.opaque_bodies or body is None or body.data is None or sets_attributes(planned.change):
            return False
        return guarantees.max_body is None or body.size <= guarantees.max_body


def _deadline(request: Request, members: Iterable[PendingUpdate]) -> float:
    """No member's change is sent again after its time, unless that is what can end the others' doubt."""
    return (max if request.doubt else min)(call.deadline for call in members)


def look_up(backend: Backend, named: Request) -> Outcome:
    """For an operation in doubt that cannot be sent again. Its attempt may have been at any version."""
    condition = versions.decode(named.location, named.operation.expected_version)
    return Write(backend, replace(named, condition=condition)).run()
