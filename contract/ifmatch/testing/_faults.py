"""What a test orders to go wrong, and the driver that makes it happen between a `Store` and its backend."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self, TypeVar, get_args

from .._errors import ReadFailed, Reason
from .._model.changes import Change, NoChange
from ..driver import (
    SCRATCH_PREFIX,
    Ambiguous,
    Attempt,
    Body,
    Committed,
    Driver,
    LedgerEntry,
    NeedsCondition,
    Receipt,
    Record,
    Rejected,
    Reply,
)
from ..toolkit import direct, retries, signals

RivalChange = Change | Callable[[Any], Change | NoChange]
"""A change, or a plan that is given the current snapshot, or None if the resource is missing."""
RivalChanges = RivalChange | Sequence[RivalChange]
Rival = Callable[[str, RivalChange, bool], None]
"""Makes a change to a resource, as an outside tool if the last argument is true."""

_T = TypeVar("_T")
_AWAY = "the memory store is away until the call in doubt has returned"


class UnfiredFault(AssertionError):
    """A fault did not happen as it was ordered, so the test did not try what it was written for."""


class Fault:
    """One order. As a context manager it ends with the block, and raises `UnfiredFault` there if it was not met."""

    def __init__(self, name: str, resource: str | None, times: int | None, after: int) -> None:
        if not (resource is None or isinstance(resource, str)):
            raise TypeError(f"{name} takes a resource's name first, not {type(resource).__name__}")
        if not (times is None or (isinstance(times, int) and times > 0)) or not (isinstance(after, int) and after >= 0):
            raise ValueError("`times` is a whole number above 0, or None for every time, and `after` is 0 or more")
        self.fired = 0
        """How many requests it has struck."""
        self._name = f"{name}({'' if resource is None else repr(resource)})"
        self._resource = resource
        self._times = times
        self._to_skip = after
        self._cancelled = False
        self._failure: UnfiredFault | None = None
        self._held: list[Callable[[], Reply]] = []

    def __repr__(self) -> str:
        return self._name

    def land(self) -> bool:
        """Let the requests that it holds reach the backend now. Returns whether any of them changed the resource."""
        held, self._held = self._held, []
        if not held:
            raise UnfiredFault(f"{self} holds no request.")
        replies = [send() for send in held]
        return any(isinstance(reply, Committed) and not reply.replayed for reply in replies)

    def cancel(self) -> None:
        """End it. It need not have fired."""
        self._cancelled = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        unmet = self._unmet()
        # A block that raised may be inside `pytest.raises`, so an unmet fault is left for the store to report.
        if kind is None or unmet is None:
            self._failure = None
            self.cancel()
        if kind is None and unmet:
            raise unmet

    def _is_for(self, resource: str) -> bool:
        if self._cancelled or self.fired == self._times:
            return False
        return resource == self._resource or (self._resource is None and not resource.startswith(SCRATCH_PREFIX))

    def _unmet(self) -> UnfiredFault | None:
        if self._failure is not None:
            return self._failure
        if self._cancelled or self.fired >= (self._times or 1):
            return None
        if self.fired:
            return UnfiredFault(f"{self} fired {self.fired} of {self._times} times.")
        return UnfiredFault(f"{self} never fired: no request of its kind came after it was set.")


class Faults:
    """Each request meets the oldest fault that is waiting for it. A request that `Store` sends again counts anew.

    Every method takes the `resource` to strike, or None for any; how many `times`, or None for every time; and how many
    requests to let through first, as `after`.
    """

    def __init__(self, backend: Driver, rival: Rival) -> None:
        self._backend = backend
        self._rival = rival
        self._lock = threading.RLock()
        self._for_writes: dict[Fault, Callable[[Attempt], Reply]] = {}
        self._for_reads: dict[Fault, Reason] = {}
        self._away: set[str] = set()
        self._tries = threading.local()
        """The failures that await a thread's retries of a refused read."""

    def rival_writes(
        self, resource: str, *changes: RivalChange, outside: bool = False, times: int | None = 1, after: int = 0
    ) -> Fault:
        """Another writer makes these changes just before a write arrives. An `outside` tool drops the trail."""
        if not changes:
            raise TypeError("rival_writes takes a resource's name and then a change, such as Put.json(value)")
        fault = Fault("rival_writes", resource, times, after)
        interfere = self._interference(fault, changes, outside)

        def strike(attempt: Attempt) -> Reply:
            interfere(resource)
            return self._backend.write(attempt)

        return self._order(fault, strike)

    def drop_request(
        self,
        resource: str | None = None,
        *,
        then: RivalChanges = (),
        outside: bool = False,
        times: int | None = 1,
        after: int = 0,
    ) -> Fault:
        """A write never arrives, and no reply comes. A rival makes the changes in `then` before the store can look."""
        return self._silence(Fault("drop_request", resource, times, after), lambda attempt: None, then, outside)

    def lose_reply(
        self,
        resource: str | None = None,
        *,
        then: RivalChanges = (),
        outside: bool = False,
        times: int | None = 1,
        after: int = 0,
    ) -> Fault:
        """A write arrives, and commits if its condition holds, and no reply comes."""
        arrive = partial(direct.send_once, self._backend)
        return self._silence(Fault("lose_reply", resource, times, after), arrive, then, outside)

    def hold_request(
        self,
        resource: str | None = None,
        *,
        then: RivalChanges = (),
        outside: bool = False,
        times: int | None = 1,
        after: int = 0,
    ) -> Fault:
        """No reply comes, and the write arrives only at the fault's `land()`."""
        fault = Fault("hold_request", resource, times, after)
        return self._silence(fault, partial(self._hold, fault), then, outside)

    def unknown_outcome(
        self, resource: str | None = None, *, committed: bool, times: int | None = 1, after: int = 0
    ) -> Fault:
        """A reply is lost, or a request held, and the resource cannot be reached until that call has returned."""
        fault = Fault("unknown_outcome", resource, times, after)

        def happen(attempt: Attempt) -> None:
            if not committed:
                self._hold(fault, attempt)
            elif not isinstance(reply := direct.send_once(self._backend, attempt), Committed):
                fault._failure = UnfiredFault(f"{fault} met a write that could not commit ({type(reply).__name__}).")
            self._away.add(attempt.resource)

        return self._silence(fault, happen, (), False)

    def refuse_write(
        self, resource: str | None = None, *, reason: Reason = "forbidden", times: int | None = 1, after: int = 0
    ) -> Fault:
        """A write is turned away for good, which gives `NotWritten(reason)`."""
        rejected = Rejected(_checked(reason), "the test ordered this refusal")
        return self._order(Fault("refuse_write", resource, times, after), lambda attempt: rejected)

    def demand_condition(self, resource: str | None = None, *, times: int | None = 1, after: int = 0) -> Fault:
        """A write is answered as by a server that got no condition, which gives `missing_precondition`."""
        return self._order(Fault("demand_condition", resource, times, after), lambda attempt: NeedsCondition())

    def refuse_read(
        self, resource: str | None = None, *, reason: Reason = "unreachable", times: int | None = 1, after: int = 0
    ) -> Fault:
        """A read fails with `ReadFailed(reason)`, and so do the store's own retries of it."""
        fault = Fault("refuse_read", resource, times, after)
        with self._lock:
            self._for_reads[fault] = _checked(reason)
        return fault

    def check(self) -> None:
        """Raise `UnfiredFault` if any fault has not happened as ordered. Each is reported once, and then ends."""
        with self._lock:
            unmet = {fault: error for fault in [*self._for_writes, *self._for_reads] if (error := fault._unmet())}
            for fault in unmet:
                fault._failure = None
                fault.cancel()
        if unmet:
            cause = next((error.__cause__ for error in unmet.values() if error.__cause__), None)
            raise UnfiredFault(" ".join(map(str, unmet.values()))) from cause

    def _order(self, fault: Fault, strike: Callable[[Attempt], Reply]) -> Fault:
        with self._lock:
            self._for_writes[fault] = strike
        return fault

    def _silence(self, fault: Fault, happen: Callable[[Attempt], object], then: RivalChanges, outside: bool) -> Fault:
        interfere = self._interference(fault, then if isinstance(then, Sequence) else [then], outside)

        def strike(attempt: Attempt) -> Reply:
            happen(attempt)
            interfere(attempt.resource)
            return Ambiguous(f"no reply came, as {fault} ordered")

        return self._order(fault, strike)

    def _hold(self, fault: Fault, attempt: Attempt) -> None:
        sent = replace(attempt, body=attempt.body and Body(attempt.body.read()))  # its file may be gone when it lands
        fault._held.append(partial(direct.send_once, self._backend, sent))

    def _interference(self, fault: Fault, changes: Sequence[RivalChange], outside: bool) -> Callable[[str], None]:
        for change in changes:
            if not (isinstance(change, Change) or callable(change)):
                raise TypeError(f"a rival makes a change, such as Put.json(value), or a plan, not {change!r:.60}")

        def interfere(resource: str) -> None:
            try:
                for change in changes:
                    self._rival(resource, change, outside)
            except Exception as error:  # `Store` would take it for a lost reply
                signals.reraise(error)
                fault._failure = UnfiredFault(f"The rival's write in {fault} failed: {error!r}")
                fault._failure.__cause__ = error

        return interfere

    def _take(self, orders: dict[Fault, _T], resource: str) -> _T | None:
        with self._lock:
            waiting = [fault for fault in orders if fault._is_for(resource)]
            due = next((fault for fault in waiting if not fault._to_skip), None)
            for fault in waiting:
                fault._to_skip = max(fault._to_skip - 1, 0)
            if due is None:
                return None
            due.fired += 1
            return orders[due]

    def _write(self, attempt: Attempt) -> Reply:
        if attempt.resource in self._away:
            return Rejected("unreachable", _AWAY)
        return (self._take(self._for_writes, attempt.resource) or self._backend.write)(attempt)

    def _reach(self, resource: str) -> None:
        if resource in self._away:
            raise ReadFailed("unreachable", _AWAY)

    def _read(self, resource: str) -> None:
        self._reach(resource)
        if repeats := getattr(self._tries, "left", None):
            raise ReadFailed(repeats.pop(), "the test ordered this refusal")
        if (reason := self._take(self._for_reads, resource)) is not None:
            self._tries.left = [reason] * (retries.READ_TRIES - 1) if reason in retries.TRIED_AGAIN else None
            raise ReadFailed(reason, "the test ordered this refusal")


class FaultyDriver(Driver):
    backs_off = False

    def __init__(self, backend: Driver, faults: Faults) -> None:
        self.guarantees = backend.guarantees
        self._backend = backend
        self._faults = faults

    def locate(self, resource: str) -> str:
        return self._backend.locate(resource)

    def read(self, resource: str) -> Record | None:
        self._faults._read(resource)
        return self._backend.read(resource)

    def head(self, resource: str) -> Record | None:
        self._faults._read(resource)
        return self._backend.head(resource)

    def keys(self, prefix: str, after: str = "") -> Iterator[str]:
        retries.retried(partial(self._faults._read, prefix), backs_off=False)
        yield from self._backend.keys(prefix, after)

    def write(self, attempt: Attempt) -> Reply:
        return self._faults._write(attempt)

    def lookup(self, resource: str, receipt: Receipt, *, seal: bool) -> LedgerEntry | None:
        self._faults._reach(resource)
        return self._backend.lookup(resource, receipt, seal=seal)

    def rules_out(self, attempt: Attempt, found: Record) -> bool:
        return self._backend.rules_out(attempt, found)


def _checked(reason: Reason) -> Reason:
    if reason not in get_args(Reason):
        raise ValueError(f"{reason!r:.60} is no reason. Give one of: {', '.join(get_args(Reason))}")
    return reason
