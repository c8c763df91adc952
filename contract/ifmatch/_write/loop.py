"""One call's part in an operation: the I/O around the rules."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from .._errors import NO_REPLY, PASSING, NotWritten, ReadFailed
from .._model import operations, trail, versions
from .._model.outcomes import Applied, Outcome
from .._probe.probe import Probe
from ..driver import Ambiguous, Attempt, Committed, Driver, LedgerEntry, Record, Refused, Rejected, Reply
from ..toolkit import direct, names, retries, signals
from . import endings, observed, rules
from .attempt import Request, build
from .memory import OperationMemory
from .observed import Observed
from .rules import Facts, Proof, Sight, Step

_MOST_THROTTLES = 7
_MOST = {Ambiguous: 4, Refused: 3}
"""How many other replies of each kind end the resending."""
_MOST_SEALS = 3
_UNFINISHED = (Step.SEND, Step.LOOK, Step.SEAL)

_Failure = TypeVar("_Failure", NotWritten, ReadFailed)


@dataclass(frozen=True, slots=True)
class Backend:
    """A driver, how one `Store` writes through it, and what that store has learnt."""

    driver: Driver
    probe: Probe
    memory: OperationMemory
    leaves_trail: bool
    stamp: bool

    def locate(self, resource: str, failure: type[_Failure]) -> str:
        try:
            names.check_name(resource)
            return self.driver.locate(resource)
        except ValueError as error:
            signals.reraise(error)
            raise failure("invalid", str(error)) from None

    def in_ledger_time(self, operation: operations.Operation) -> bool:
        """Whether a ledger would still hold the id. The margin is for clocks that differ, and for slow requests."""
        guarantees = self.driver.guarantees
        return guarantees.receipts == "ledger" and time.time() - operation.issued_at < guarantees.ledger_seconds * 0.9


class Write:
    """Sends and looks, as the rules say, until they name an outcome."""

    def __init__(
        self,
        backend: Backend,
        request: Request,
        base: Observed | None = None,
        *,
        pause: Callable[[], None] | None = None,
        deadline: Callable[[], float] = lambda: math.inf,
    ) -> None:
        """`base` shows the expected version. `pause` runs between a refusal and its look. No resend starts after
        `deadline()`."""
        self._backend = backend
        self._driver = backend.driver
        self._guarantees = backend.driver.guarantees
        self._request = request
        self._base = base
        self._seen = base.snapshot if base else None
        self._pause = pause
        self._deadline = deadline
        self._unique = self._guarantees.unique_versions or versions.is_stamped(request.operation.expected_version)
        self._only_throttled = not request.doubt
        """All the doubt comes from the provider's own throttle replies."""
        self._attempt: Attempt | None = None
        self._probed = False
        self._replies: list[Reply] = []
        self._sent_at = self._resend_at = -math.inf
        self._resends_end = math.inf
        self._proof = Proof.NONE
        self._entry: LedgerEntry | None = None
        # Every process that gets an update's id may use it, so no caller closes it.
        self._may_seal = not (request.named and operations.is_update(request.operation, request.location))
        self._seals = 0
        self._unreadable: ReadFailed | None = None
        self.latest: Observed | None = None
        """The last look at the resource."""
        self.round_trip = 0.0
        """How long the last attempt took."""

    def run(self) -> Outcome:
        request, memory = self._request, self._backend.memory
        try:
            step = self._last_step()
            if self._probed:
                self._backend.probe.wait_for_clean_up(self._deadline())
            if step is Step.APPLIED:
                return self._applied()
            if step is Step.UNKNOWN:
                memory.unknown(request.operation)
            elif request.doubt:
                memory.settled(request.operation, None)
        except BaseException as error:
            # An interrupt can come between any two lines, so whatever was sent is in doubt.
            if request.doubt or request.sent:
                memory.unknown(request.operation)
                memory.interrupted(request.operation, error)
            self._backend.probe.wait_for_clean_up()
            raise
        found = endings.Evidence(
            self._replies, self._facts(), self._proof, self._entry, self._seen, self.latest, self._unreadable
        )
        return endings.outcome_of(step, request, found)

    def find_receipt(self, state: Observed | None) -> Applied | None:
        """For a refusal made outside this class: the outcome, if the operation has in fact been applied."""
        self._proof = self._find_proof(state, seal=False)
        if self._proof is Proof.OTHER:
            raise endings.reused(self._request, self._entry)
        return self._applied() if self._proof is Proof.OURS else None

    def committed(self, fresh_for: float) -> Observed | None:
        """The state that this write produced, if the driver gave all of it."""
        last, request = self._last, self._request
        if not isinstance(last, Committed) or last.replayed or last.state is None or last.state.token is None:
            return None
        try:
            snapshot = observed.snapshot_of(last.state, request.operation.resource, request.location)
        except ReadFailed:
            return None
        fresh_until = self._sent_at + self.round_trip + fresh_for
        return Observed(last.state, snapshot, self._sent_at, fresh_until) if snapshot else None

    @property
    def was_sealed(self) -> bool:
        """The ledger has closed the id, so only another operation can make this change."""
        return self._proof is Proof.SEALED

    @property
    def _last(self) -> Reply | None:
        return self._replies[-1] if self._replies else None

    def _last_step(self) -> Step:
        step = Step.LOOK if self._request.doubt else self._send()
        while step in _UNFINISHED:
            step = self._send() if step is Step.SEND else self._look_back(seal=step is Step.SEAL)
        return step

    def _facts(self) -> Facts:
        request, last = self._request, self._last
        can_build = request.change is not None and not (request.needs_old_body and self._base is None)
        may_send = can_build and not isinstance(last, Committed)
        if last is not None and may_send:
            ends = self._resends_end if isinstance(last, Refused) else min(self._resends_end, self._deadline())
            may_send = self._has_tries_left(last) and max(self._resend_at, time.monotonic()) < ends
        in_ledger_time = self._backend.in_ledger_time(request.operation)
        return Facts(
            receipts=self._guarantees.receipts != "none",
            unique=self._unique and request.condition is not None,
            doubt=request.doubt,
            named=request.named,
            in_ledger_time=in_ledger_time,
            last=last,
            may_send=may_send,
            may_seal=self._may_seal,
            only_throttled=request.doubt and self._only_throttled and self._has_same_trail(),
        )

    def _has_tries_left(self, last: Reply) -> bool:
        if rules.retry_after(last) is not None:
            return sum(rules.retry_after(each) is not None for each in self._replies) < _MOST_THROTTLES
        alike = sum(type(each) is type(last) and rules.retry_after(each) is None for each in self._replies)
        return alike < _MOST.get(type(last), 0)

    def _has_same_trail(self) -> bool:
        """Other writes may have brought the same bytes back, and pushed ours out of the trail."""
        before, now = self._attempt.base if self._attempt else None, self.latest.record if self.latest else None
        return before is None or (now is not None and now.trail == before.trail)

    def _send(self) -> Step:
        if (wait := self._resend_at - time.monotonic()) > 0:
            # Rivals push entries out of the trail meanwhile, so a long wait in doubt is broken by looks.
            unwatched = max(16 * self.round_trip, 0.02)
            if wait > unwatched and self._request.doubt and self._guarantees.receipts == "trail":
                time.sleep(unwatched)
                return Step.LOOK
            time.sleep(wait)
        try:
            if (step := self._prepare()) is not Step.SEND:
                return step
            assert self._attempt is not None
            self._request.sent, self._sent_at = True, time.monotonic()
            reply = direct.send(self._driver, self._attempt)
            self.round_trip = time.monotonic() - self._sent_at
        except NotWritten as error:
            signals.reraise(error)
            reply = Rejected(error.reason, error.detail, error.provider)
        self._note(reply)
        return rules.after_reply(reply, self._facts())

    def _note(self, reply: Reply) -> None:
        self._replies.append(reply)
        now, retry_after = time.monotonic(), rules.retry_after(reply)
        self._resends_end = min(self._resends_end, now + retries.SECONDS)
        if isinstance(reply, Ambiguous):
            self._request.doubt = True
            self._only_throttled &= retry_after is not None
        # One lost request says nothing of the server's load, and the look that follows takes a round trip anyway.
        backs_off = retry_after is not None or (isinstance(reply, Ambiguous) and len(self._replies) > 1)
        pause = retries.backoff(len(self._replies)) if backs_off and self._driver.backs_off else 0
        self._resend_at = now + (retry_after or 0) + pause

    def _prepare(self) -> Step:
        """Build the attempt, unless a read that it needs ends the write."""
        request, backend = self._request, self._backend
        if self._attempt is not None and self._guarantees.base != "fresh":
            return Step.SEND
        if request.needs_read(self._guarantees, self._base):
            if (step := self._look(whole=request.needs_old_body)) is not Step.SEND:
                return step
        elif request.named and self._in_trail(self._base) is not Proof.NONE:
            return self._judge(self._base)
        attempt = build(request, self._guarantees, self._base, leaves_trail=backend.leaves_trail, stamp=backend.stamp)
        if backend.probe.require(attempt, self._deadline):
            self._probed = True
            return self._prepare()
        self._attempt = backend.probe.with_waivers(attempt)
        return Step.SEND

    def _look_back(self, *, seal: bool) -> Step:
        refused = isinstance(self._last, Refused)
        if refused and self._pause and not self._request.doubt:
            self._pause()
        self._may_seal &= not seal
        self._seals += seal
        return self._look(whole=refused or self._request.needs_old_body, seal=seal)

    def _look(self, *, whole: bool, seal: bool = False) -> Step:
        step = self._judge(self._read(whole=whole), seal=seal)
        if step in (Step.CONFLICT, Step.GONE, Step.UNKNOWN) and not whole and self.latest and not self.latest.whole:
            return self._judge(self._read(whole=True))
        return step

    def _read(self, *, whole: bool) -> Observed | None:
        resource = self._request.operation.resource
        try:
            return observed.read(self._driver, resource, self._request.location, whole=whole)
        except ReadFailed as error:
            self._unreadable = error
            if whole and error.reason in ("too_large", "invalid", "unsupported"):
                return self._read(whole=False)
        except Exception as error:
            signals.reraise(error)
            self._unreadable = ReadFailed("unreachable", f"the connector raised {type(error).__name__}")
        return None

    def _judge(self, state: Observed | None, *, seal: bool = False) -> Step:
        request = self._request
        self.latest = state
        sight = Sight.UNREADABLE if state is None else rules.sight_of(request.condition, state.record)
        proof = self._find_proof(state, seal=seal)
        if proof is Proof.NONE and request.doubt and (self._proof is Proof.BEATEN or self._is_beaten(state, sight)):
            proof = Proof.BEATEN
        self._proof = proof
        if not request.needs_old_body:
            self._base = state or self._base
        elif state and state.snapshot and sight is Sight.EXPECTED:
            self._base = state
        if sight is Sight.UNREADABLE and request.needs_read(self._guarantees, self._base):
            return rules.after_look(self._facts()._replace(may_send=False), proof, sight)
        return rules.after_look(self._facts(), proof, sight)

    def _find_proof(self, state: Observed | None, *, seal: bool) -> Proof:
        request = self._request
        receipt = request.operation.receipt
        if self._guarantees.receipts == "trail":
            return self._in_trail(state)
        if self._guarantees.receipts == "none" or not (request.named or request.doubt):
            return Proof.NONE
        try:
            self._entry = retries.retried(
                lambda: self._driver.lookup(request.operation.resource, receipt, seal=seal),
                backs_off=self._driver.backs_off,
            )
        except Exception as error:  # a ledger that cannot be asked proves nothing, and unsays nothing
            signals.reraise(error)
            # A seal is the last way to end the doubt, and a server that has just served the resource is not down.
            if seal and state is not None and isinstance(error, ReadFailed) and error.reason in PASSING:
                self._may_seal = self._seals < _MOST_SEALS and time.monotonic() < self._deadline()
        if self._entry is None:
            return Proof.NONE
        if self._entry.request != receipt.request:
            return Proof.OTHER
        return Proof.OURS if self._entry.committed else Proof.SEALED

    def _in_trail(self, state: Observed | None) -> Proof:
        held = state.record.trail if state and state.record else ""
        found = trail.find(held, self._request.operation.receipt)
        return Proof.NONE if found is None else Proof.OURS if found else Proof.OTHER

    def _is_beaten(self, state: Observed | None, sight: Sight) -> bool:
        """Whether a write other than ours, which left no receipt here, is the one that replaced our version."""
        condition, record = self._request.condition, state and state.record
        if not (self._unique and condition and record and sight in (Sight.CHANGED, Sight.GONE)):
            return False
        if trail.shows_replaced(record.trail, self._request.location, condition):
            return True
        try:
            return sight is Sight.CHANGED and bool(self._attempt and self._driver.rules_out(self._attempt, record))
        except Exception as error:
            signals.reraise(error)
            return False

    def _applied(self) -> Applied:
        request, last = self._request, self._last
        replied = last if isinstance(last, Committed) else None
        state = replied.state if replied else self._entry.state if self._entry else None
        applied = Applied(
            self._version_of(state) if state else None,
            request.operation,
            replied is None or replied.replayed,
            replied is not None and replied.terminating,
            provider=last.provider if last else NO_REPLY,
        )
        # Under an id that no caller chose, a ledger's own entry is memory enough.
        if request.named or request.doubt or self._guarantees.receipts != "ledger":
            self._backend.memory.settled(request.operation, applied)
        return applied

    def _version_of(self, state: Record) -> str | None:
        # A driver that gives the whole record shows whether there was room to record the stamp.
        stored = state.trail if state.body is not None or self._attempt is None else self._attempt.trail
        stamped = bool(trail.stamp_in(stored))
        try:
            return versions.encode(self._request.location, state.token, state.instance, stamped=stamped)
        except ReadFailed:  # the write stands all the same
            return None
