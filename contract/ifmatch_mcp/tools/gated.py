"""The way from a tool to its store: direct, or through the gate."""

from __future__ import annotations

import contextlib
import secrets
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from pydantic import BaseModel

import ifmatch_gate
from ifmatch import (
    ABSENT,
    Applied,
    Change,
    Conflict,
    Delete,
    Error,
    Expected,
    NotWritten,
    OpenFailed,
    Operation,
    Outcome,
    Snapshot,
    Store,
    UnknownOutcome,
)
from ifmatch_gate import Entry, Gate, Refused, Run
from ifmatch_gate.state.storage import RECORD_NAME

from .. import results
from ..access.view import View
from ..callers import Runs
from ..memory.write_calls import Call
from ..results import EarlyResult, result

_RECREATES = "This name was deleted through these tools, so a person must approve creating it again. "


class Sent(NamedTuple):
    outcome: Outcome
    approved: bool = False
    """A person approved this very version and change, so it is never moved to another."""


class Sender:
    def __init__(self, store: Store, prefix: str, view: View) -> None:
        """A tool's method in the policy is its full name, which begins with `prefix`."""
        self._store = store
        self._prefix = prefix
        self._view = view
        self.runs: Runs | None = None

    def use(self, gate: Gate) -> None:
        if self.runs is None:
            self.runs = Runs(gate)
        elif self.runs.gate is not gate:
            raise OpenFailed("These tools are behind another gate already. Pass the same one to add_tools and guard.")

    @contextlib.contextmanager
    def reading(self, caller: str, tool: str, target: str) -> Iterator[Store]:
        permit = None
        if self.runs is not None:
            if RECORD_NAME.search(target):
                message = "That is one of the gate's own records, which hold copies that are not redacted."
                raise EarlyResult(result("blocked", "no", message=message, next="Leave it alone."))
            try:
                permit = self.runs.of(caller).begin(
                    ifmatch_gate.Call(self._prefix + tool, target=target, is_resource=True)
                )
            except Refused as refused:
                raise EarlyResult(results.of_refusal(refused.decision)) from None
        try:
            yield self._store.as_actor(caller)
        finally:
            if permit is not None:
                permit.finish()

    def send(self, call: Call, state: Snapshot | None, change: Change) -> Sent:
        """One attempt. It raises `NotWritten` or `EarlyResult` only if nothing was written."""
        store, attempt_id = self._store.as_actor(call.caller), f"{call.id}-{secrets.token_hex(4)}"
        expected = state or ABSENT
        if self.runs is not None:
            return self._through_gate(self.runs, call, store, expected, change, attempt_id)
        call.operation, call.sent = store.operation(call.resource, expected, change, attempt_id), True
        return Sent(store.mutate(call.resource, expected, change, operation_id=attempt_id))

    def _through_gate(
        self, runs: Runs, call: Call, store: Store, expected: Expected, change: Change, attempt_id: str
    ) -> Sent:
        run, deletions = runs.of(call.caller), Deletions(runs.gate, store, call.resource)
        # To delete and create again would get round any conflict, so a person has to approve that create.
        recreates = expected is ABSENT and deletions.any()
        if deletes := isinstance(change, Delete):
            deletions.add(attempt_id)
        like = self._view.content(expected) if isinstance(expected, Snapshot) else self._view.content_at(call.resource)
        call.sent = may_have_written = True
        try:
            outcome = run.write(
                self._prefix + call.tool,
                store,
                call.resource,
                expected,
                change,
                operation_id=attempt_id,
                asked_class="irreversible" if recreates else None,
                redact=partial(self._view.for_approver, like),
            )
            may_have_written = isinstance(outcome, Applied | UnknownOutcome)
        except Refused as refused:
            may_have_written = False
            raise EarlyResult(results.of_refusal(refused.decision, _RECREATES if recreates else "")) from None
        except NotWritten:
            may_have_written = False
            raise
        except Exception:
            # The store knows the write by an id of the gate's.
            if (entry := _entry(run, attempt_id)) and entry.operation:
                call.operation = Operation.from_json(entry.operation)
            raise
        finally:
            if deletes and not may_have_written:
                deletions.withdraw(attempt_id)
        if recreates and isinstance(outcome, Applied):
            deletions.clear()
        entry = _entry(run, attempt_id) if isinstance(outcome, Conflict) else None
        return Sent(outcome, entry is not None and entry.decision.approval.status == "spent")


def _entry(run: Run, attempt_id: str) -> Entry | None:
    with contextlib.suppress(Error):
        return run.find(attempt_id)
    return None


class _Deleted(BaseModel):
    operations: frozenset[str] = frozenset()
    """The deletes that may have committed since the name was last created."""


class Deletions:
    """Whether a name was deleted through the tools. It is in the gate's state, for every caller and replica."""

    def __init__(self, gate: Gate, store: Store, resource: str) -> None:
        self._gate = gate
        self._location = store.locate(resource)

    def any(self) -> bool:
        with _or_blocked():
            record = self._gate.records.get(self._name, _Deleted)
        return record is not None and bool(record.operations)

    def add(self, operation_id: str) -> None:
        """Called before the delete is sent, so that no crash can lose the note."""
        with _or_blocked():
            self._update(lambda operations: operations | {operation_id})

    def withdraw(self, operation_id: str) -> None:
        # A note that stays only makes a later create ask for approval.
        with contextlib.suppress(Error):
            self._update(lambda operations: operations - {operation_id})

    def clear(self) -> None:
        with contextlib.suppress(Error):
            self._update(lambda _: frozenset())

    @property
    def _name(self) -> str:
        return self._gate.records.name("mcp-deleted", self._location)

    def _update(self, change: Callable[[frozenset[str]], frozenset[str]]) -> None:
        self._gate.records.update(
            self._name, _Deleted, lambda record, _: _Deleted(operations=change((record or _Deleted()).operations))
        )


@contextlib.contextmanager
def _or_blocked() -> Iterator[None]:
    try:
        yield
    except Error:
        message = "The gate's own state cannot be read or written."
        raise EarlyResult(result("blocked", "no", message=message, next="Tell the user.")) from None
