"""Carries out write calls, on a worker thread, and one at a time for each resource."""

from __future__ import annotations

import logging
import secrets
import time
from collections.abc import Callable
from typing import Any

from ifmatch import (
    Applied,
    Change,
    Conflict,
    NotWritten,
    Outcome,
    Put,
    ReadFailed,
    Snapshot,
    Store,
    UnknownOutcome,
)
from ifmatch.documents import codec, pointers
from ifmatch.driver import Attributes
from ifmatch.toolkit import retries
from ifmatch.toolkit.masking import printable

from .. import limits, results
from ..access.content import Content
from ..access.writable import Rules
from ..edits import plans
from ..edits.history import History
from ..edits.plans import Plan
from ..memory.fair_cache import FairCache
from ..memory.others_changes import OthersChanges
from ..memory.read_ids import Read, ReadIds
from ..memory.write_calls import Call
from ..results import READ_AGAIN, EarlyResult, Result, refusal, result
from .gated import Sender, Sent

_log = logging.getLogger("ifmatch")


class Writer:
    def __init__(
        self, store: Store, rules: Rules, sender: Sender, reads: ReadIds, others: OthersChanges | None
    ) -> None:
        self._store = store
        self._rules = rules
        self._view = rules.view
        self._sender = sender
        self._reads = reads
        self._others = others
        self._histories: FairCache[History] = FairCache(limits.READS, limits.HISTORY_BYTES)

    def settle(self, call: Call) -> Result:
        """Look for proof of what became of a call that is in doubt. Nothing is sent."""
        if call.written == "unknown" and call.operation is not None:
            try:
                self._note(call, self._store.as_actor(call.caller).resolve(call.operation))
            except NotWritten as error:
                call.result = results.of_error(error)
            except Exception as error:
                _log.error("Looking up operation %s raised %s.", call.id, type(error).__name__)
        return call.result

    def change(self, call: Call, plan: Callable[[Read, History], Plan], stale: bool) -> Result:
        """`stale` says that another write went just ahead, so the read is most likely out of date."""
        if self.settle(call)["written"] != "no":
            return results.replayed(call.result)
        return self._recorded(call, lambda: self._follow(call, plan, stale))

    def create(self, call: Call, content: str) -> Result:
        """The same arguments are a retry while what they created still stands, and a new wish once it has gone."""
        earlier, operation = self.settle(call), call.operation
        if call.written != "no" and (answer := self._repeated_create(call)) is not None:
            return answer
        if call.written == "yes":
            call.id = secrets.token_hex(8)
        self._recorded(call, lambda: self._create(call, content))
        if call.written == "no" and earlier["written"] == "unknown":
            call.result, call.operation = earlier, operation
            return self.settle(call)
        return call.result

    def _recorded(self, call: Call, work: Callable[[], None]) -> Result:
        """Whatever goes wrong, the result says "no" only while no attempt may have committed."""
        call.sent, call.operation, call.result = False, None, results.unknown(call.id)
        try:
            work()
        except EarlyResult as early:
            call.result = early.result
        except Exception as error:
            # Not the text or the traceback's values: they could hold a redacted one.
            _log.error("The %s call %s raised %s.", call.tool, call.id, type(error).__name__)
            if not call.sent:
                call.result = results.of_crash(error, "no")
        return call.result

    def _follow(self, call: Call, make_plan: Callable[[Read, History], Plan], stale: bool) -> None:
        """Send the plan's change, and move it on to newer states for as long as the plan holds on them.

        `Store.update` cannot do this: the gate decides on each attempt, and an approved one must never be moved.
        """
        read = self._reads.find(call.caller, call.read_id)
        plan = make_plan(read, self._histories.get(call.caller, call.resource) or History())
        state, deadline = plan.seen, time.monotonic() + limits.WRITE_SECONDS
        if state.version is None:
            raise EarlyResult(results.no_version())
        for losses in range(limits.ATTEMPTS):
            began = time.monotonic()
            state = self._latest(state) if stale else state
            change = plan.change_for(state)
            outcome, approved = self._send(call, state, change)
            if not (isinstance(outcome, Conflict) and outcome.current and outcome.current.version):
                self._note(call, outcome)
                if isinstance(outcome, Applied):
                    self._applied(call, plan, state, change, seen_whole=read.whole)
                return
            call.sent, call.operation, state = False, None, outcome.current
            if approved or time.monotonic() > deadline:
                break
            if stale := losses > 0:
                time.sleep(retries.jitter() * min((time.monotonic() - began) * losses, 1))
        plan.change_for(state)
        call.result = plan.conflict(state, overlaps=False)

    def _latest(self, state: Snapshot) -> Snapshot:
        """A newer state of the same resource. For any other news, the write itself gives the right outcome."""
        try:
            found = self._store.read(state.resource)
        except ReadFailed:
            return state
        return found if found and found.version and found.instance == state.instance else state

    def _create(self, call: Call, content: str) -> None:
        change = plans.creation(self._rules, call.resource, content)
        outcome = self._send(call, None, change).outcome
        self._note(call, outcome)
        if isinstance(outcome, Applied):
            call.result = call.result | {"message": "Created it."}
            if self._others is not None:
                self._others.wrote(call.caller, call.resource, change.body)
            attributes = Attributes(change.content_type or change.default_type)
            created = self._view.content_at(call.resource, change.body, attributes.content_type)
            self._offer_read(call, created, attributes)
        if isinstance(outcome, Conflict) and outcome.current and self._holds(outcome.current, change.body):
            # A retry looks like this after a restart.
            aside = ", redacted values aside" if self._view.hides(self._view.content(outcome.current)) else ""
            message = f"It exists with this content{aside}. If you made this call before, that may be what created it."
            call.result = call.result | {"changed": [], "overlaps": False, "message": message, "written": "unknown"}

    def _holds(self, current: Snapshot, body: bytes) -> bool:
        """Compared under the masks, or a create would confirm a guess at a redacted value."""
        contents = (found := self._view.content(current)), found.with_body(body)
        if not all(each.is_json for each in contents):
            try:
                shown = [self._view.show(each)[0] for each in contents]
            except EarlyResult:
                return False
            return shown[0] == shown[1]
        stored, sent = self._view.value(found), self._view.quiet(self._view.value(contents[1]))
        return _contains(stored, sent) if self._view.server_owned else codec.same(stored, sent)

    def _repeated_create(self, call: Call) -> Result | None:
        """The answer to a repeated create, unless what the first one made is gone."""
        try:
            current = self._store.read(call.resource)
        except ReadFailed as error:
            message = f"An earlier, identical call may have been applied, and a read to check failed ({error.reason})."
            return result("unknown_outcome", "unknown", operation_id=call.id, message=message, next=READ_AGAIN)
        created = self._store.instance_of(call.resource, call.version)
        if current is None or created not in (None, current.instance):
            return None
        if call.version in (None, current.version):
            return results.replayed(call.result)
        return results.replayed(call.result, next="It has changed since. Read it to see what is there now.")

    def _send(self, call: Call, state: Snapshot | None, change: Change) -> Sent:
        bodies = [change.body] if isinstance(change, Put) else []
        if bodies and len(bodies[0]) > limits.DOCUMENT_BYTES:
            raise refusal("too_large", f"The document would be over {limits.DOCUMENT_BYTES} bytes.")
        try:
            return self._sender.send(call, state, change)
        except NotWritten as error:
            before = self._view.content(state) if state else self._view.content_at(call.resource)
            hides = any(map(self._view.hides, [before, *map(before.with_body, bodies)]))
            raise EarlyResult(results.of_error(error, hides=hides)) from None

    def _note(self, call: Call, outcome: Outcome) -> None:
        call.operation = outcome.operation if isinstance(outcome, UnknownOutcome) else None
        call.version = outcome.new_version if isinstance(outcome, Applied) else None
        call.result = results.of_outcome(outcome, call.id, creates=call.tool == "create")

    def _applied(self, call: Call, plan: Plan, replaced: Snapshot, change: Change, *, seen_whole: bool) -> None:
        call.result = call.result | {"message": printable(f"{plan.done} {call.result.get('message', '')}".strip())}
        if not isinstance(change, Put):
            return
        history = plan.history.after(plan.own_write(replaced.version, call.version))
        self._histories.put(call.caller, call.resource, history, history.size())
        if self._others is not None:
            self._others.saw(call.caller, plan.content(replaced))
            self._others.wrote(call.caller, call.resource, change.body)
        kept = plan.kept(replaced) if replaced.body != plan.seen.body else {}
        call.result = call.result | kept
        if seen_whole and (not kept or plan.history.led(plan.seen, replaced)):
            self._offer_read(call, plan.result.with_body(change.body), replaced.attributes)

    def _offer_read(self, call: Call, sent: Content, attributes: Attributes) -> None:
        """Give a `read_id` for the state that a write produced, if the caller knows all that is in it."""
        instance = self._store.instance_of(call.resource, call.version)
        snapshot = Snapshot(call.resource, sent.body, call.version, instance, attributes)
        if call.version is None or self._view.hides(sent):
            return
        if not self._store.driver.guarantees.opaque_bodies:
            # A backend that judges bodies may also have completed this one, with defaults or a trigger.
            found = self._latest(snapshot)
            if found is snapshot or found.version != call.version:
                return
            values = [self._view.quiet(each.value) for each in (sent, sent.with_body(found.body))]
            if not (found.body == sent.body or (sent.is_json and codec.same(*values))):
                return
            snapshot = found
        read_id = self._reads.issue(call.caller, snapshot, whole=True).id
        call.result = call.result | {"read_id": read_id, "next": "Done. A further edit can use this read_id."}


def _contains(stored: Any, sent: Any) -> bool:
    """Whether all that was sent is there. A cluster adds defaults of its own."""
    if isinstance(sent, dict):
        return all(_contains(pointers.get(stored, [key]), value) for key, value in sent.items())
    if isinstance(sent, list):
        return isinstance(stored, list) and len(stored) == len(sent) and all(map(_contains, stored, sent))
    return codec.same(stored, sent)
