"""One store's updates: from the caller's arguments into a queue, and from the queue's result to the caller."""

from __future__ import annotations

import threading
import time
from collections import OrderedDict
from dataclasses import replace

from .._errors import NestedUpdate, NotWritten
from .._model import operations, versions
from .._model.operations import Operation
from .._model.outcomes import Applied, Conflict, Outcome, TargetMissingOrReplaced, UnknownOutcome
from .._write import mutate, observed
from .._write.attempt import Request
from .._write.loop import Backend, Write
from ..toolkit import forks, signals
from .pending import ENCLOSING, PendingUpdate, Result
from .queue import Job, UpdateQueue
from .rebase import Rebase
from .shared_write import look_up

_NO_LEDGER = (
    "update(operation_id=...) needs a ledger, which this backend lacks. Keep the ids of finished jobs in the document, "
    "have the plan return NoChange() when it finds its own, and pass idempotent=True"
)


class Updates:
    def __init__(self, backend: Backend, *, share: bool) -> None:
        self._backend = backend
        self._share = share
        self._lock = threading.RLock()  # a finalizer or a signal handler may use the store
        self._queues: dict[str, UpdateQueue] = {}
        self._idle: OrderedDict[str, None] = OrderedDict()
        forks.watch(self)

    def forget_threads(self) -> None:
        ENCLOSING.set(())
        self._lock = threading.RLock()
        for queue in self._queues.values():
            queue.forget_threads()
        self._queues, self._idle = {}, OrderedDict()

    def run(self, call: PendingUpdate, operation_id: str | Operation | None) -> Outcome:
        """Take part on this thread until the call has its outcome."""
        queue, enclosing = None, ENCLOSING.get()
        try:
            try:
                if (queue := self.begin(call, operation_id)) is not None:
                    self._attend(queue, call)
            finally:
                call.left = True
                ENCLOSING.set(enclosing)
                if queue is not None:
                    self.leave(queue, call)
            result = self.conclude(call)
        except BaseException as error:
            self._interrupted(call, error)
            raise
        if isinstance(result, BaseException):
            raise result
        return result

    def begin(self, call: PendingUpdate, operation_id: str | Operation | None) -> UpdateQueue | None:
        """The queue for the call to `join`, or None if it has its result already. This does no I/O."""
        queue = self._queues.get(call.resource) if isinstance(call.resource, str) else None
        location = queue.location if queue else self._backend.locate(call.resource, NotWritten)
        call.store = self
        interrupts = _enter(call)
        if isinstance(call.plan, Rebase):
            self._begin_rebase(call, call.plan, location, operation_id)
        elif operation_id is not None:
            if self._backend.driver.guarantees.receipts != "ledger":
                raise NotWritten("unsupported", _NO_LEDGER)
            self._name(call, operation_id, location, None, operations.UPDATE)
            call.idempotent = True
        if call.result is not None:
            return None
        # A signal handler that has interrupted an update cannot wait for it.
        if not self._share or interrupts:
            return UpdateQueue(self._backend, call.resource, location)
        with self._lock:
            if (queue := self._queues.get(call.resource)) is None:
                queue = self._queues[call.resource] = UpdateQueue(self._backend, call.resource, location)
            queue.callers.add(call)
            self._idle.pop(call.resource, None)
            return queue

    def leave(self, queue: UpdateQueue, call: PendingUpdate) -> None:
        """An idle queue stays for a moment, so that the next call can build on its commit. Later calls clear it."""
        queue.leave(call)
        with self._lock:
            queue.callers.discard(call)
            # A queue that was dropped before a call joined it would leave that call to race the next queue's writes.
            idle = queue.idle_until() is not None and all(each.ended for each in queue.callers)
            if idle and self._queues.get(call.resource) is queue:
                self._idle[call.resource] = None
            self._drop_expired()
        queue.caller_returns()

    def conclude(self, call: PendingUpdate) -> Result:
        """The call's last word. Under a caller's id this may look for receipts."""
        result, named, memory = call.result, call.named, self._backend.memory
        assert result is not None
        if named is not None and (_is_no_change(result) or not isinstance(result, Applied | UnknownOutcome)):
            result = memory.in_turn(named.operation, lambda: self._unless_applied(call, named))
        result = call.in_view_of_doubt(result)
        if isinstance(result, UnknownOutcome) and call.doubt is not None:
            memory.unknown(result.operation)
        elif isinstance(result, BaseException):
            self._interrupted(call, result)
        elif isinstance(result, Conflict) and isinstance(call.plan, Rebase):
            result = replace(result, seen=call.plan.seen)
        return result

    def _drop_expired(self) -> None:
        while self._idle:
            resource = next(iter(self._idle))
            until = self._queues[resource].idle_until() if resource in self._queues else None
            if until is not None and until > time.monotonic():
                break
            if until is not None:
                del self._queues[resource]
            del self._idle[resource]

    def _interrupted(self, call: PendingUpdate, error: BaseException) -> None:
        if operation := call.sent or (call.doubt.operation if call.doubt is not None else None):
            self._backend.memory.interrupted(operation, error)

    def _attend(self, queue: UpdateQueue, call: PendingUpdate) -> None:
        queue.join(call)
        while call.result is None:
            if (turn := queue.take(call)) is None:
                if call.result is None and not call.wait():
                    queue.tick(call)
            elif turn.job is Job.PLAN:
                with queue.planning(turn) as planning:
                    if planning.result is None:
                        planning.returned(call.plan(planning.seen))
                queue.planned(turn, planning)
            else:
                queue.work(turn)

    def _begin_rebase(
        self, call: PendingUpdate, plan: Rebase, location: str, operation_id: str | Operation | None
    ) -> None:
        if (condition := versions.decode(location, plan.seen.version)) is None:
            call.result = mutate.no_version(call.resource, plan.seen)
            return
        call.instance = condition.instance
        if self._backend.driver.guarantees.base != "fresh":
            call.held = observed.held_by_caller(plan.seen)
        if operation_id is not None:
            self._name(call, operation_id, location, plan.seen.version, plan.intent())

    def _name(
        self, call: PendingUpdate, given: str | Operation, location: str, version: str | None, intent: tuple[str, ...]
    ) -> None:
        operation = mutate.identify(given, call.actor, call.resource, location, version, intent)
        condition = versions.decode(location, version)
        call.named = Request(operation, location, condition, named=True, doubt=isinstance(given, Operation))
        call.alone = True
        call.result = self._backend.memory.recall(replace(call.named))

    def _unless_applied(self, call: PendingUpdate, named: Request) -> Result:
        """The state may have moved because this very operation moved it, so any other answer waits for the receipts."""
        result = call.result
        assert result is not None
        try:
            if (applied := self._backend.memory.recall(named)) is not None:
                return applied
            if named.doubt:
                found = look_up(self._backend, named)
                gave_up = isinstance(result, BaseException) and not isinstance(result, NotWritten)
                return result if gave_up and not isinstance(found, Applied) else found
            if not (isinstance(result, BaseException) or _is_no_change(result)) and result.operation is not None:
                return result  # its own write has looked
            refusal = result if isinstance(result, Conflict | TargetMissingOrReplaced) else None
            current = observed.held_by_caller(refusal.current) if refusal is not None else None
            if (applied := Write(self._backend, named).find_receipt(current)) is not None:
                return applied
        except NotWritten as error:
            signals.reraise(error)
            return error
        return result if refusal is None else replace(refusal, operation=named.operation)


def _enter(call: PendingUpdate) -> bool:
    """Add the call to those that enclose this context. True if it has interrupted one for its resource."""
    enclosing, interrupts = [], False
    for each in ENCLOSING.get():
        if each.ended:
            continue
        enclosing.append(each)
        if each.store is call.store and each.resource == call.resource:
            if each.planning:
                raise NestedUpdate(
                    f"A plan for {call.resource!r} cannot update that resource itself. Return the change instead."
                )
            interrupts |= each.runner is threading.current_thread()
    ENCLOSING.set((*enclosing, call))
    return interrupts


def _is_no_change(result: Result) -> bool:
    return isinstance(result, Applied) and result.no_change
