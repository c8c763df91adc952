"""The outcome or error, in words, for a write that the rules did not call applied."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .._errors import NO_REPLY, NotWritten, Provider, ReadFailed
from .._model import operations
from .._model.changes import Delete
from .._model.outcomes import Conflict, MissingPrecondition, Outcome, Snapshot, TargetMissingOrReplaced, UnknownOutcome
from ..driver import Ambiguous, LedgerEntry, NeedsCondition, Refused, Rejected, Reply
from . import rules
from .attempt import Request
from .observed import Observed
from .rules import Facts, Proof, Sight, Step


class Evidence(NamedTuple):
    replies: Sequence[Reply]
    facts: Facts
    proof: Proof
    entry: LedgerEntry | None
    seen: Snapshot | None
    """What the write was based on."""
    latest: Observed | None
    unreadable: ReadFailed | None


def outcome_of(step: Step, request: Request, evidence: Evidence) -> Outcome:
    """Raises `NotWritten` for the steps that are no outcome."""
    operation, latest, name = request.operation, evidence.latest, repr(request.operation.resource)
    last = evidence.replies[-1] if evidence.replies else None
    provider = last.provider if last else NO_REPLY
    current = latest.snapshot if latest else None
    if step is Step.UNKNOWN:
        return _unknown(request, evidence, provider)
    taken = isinstance(last, Rejected) and last.reason == "operation_id_reused" and step is Step.NOT_WRITTEN
    if taken and evidence.proof is not Proof.SEALED and operations.is_update(operation, request.location):
        detail = (
            f"The server has an earlier request under the id {operation.id!r}, and cannot say whether it committed. "
            f"Decide from what {name} holds."
        )
        return UnknownOutcome(operation, current, may_still_commit=False, detail=detail, provider=provider)
    if step is Step.CONFLICT:
        if isinstance(last, Refused) and last.source is not None:
            what = f"The source {last.source!r} changed or went since it was read"
        else:
            what = f"{name} changed since it was read" if request.condition else f"{name} already exists"
        detail = f"{what}. Nothing was written. Decide again from the current state."
        return Conflict(current, operation, evidence.seen, detail=detail, provider=provider)
    if step is Step.GONE:
        what = "was deleted and created again" if latest and latest.record else "no longer exists"
        detail = f"{name} {what}. Nothing was written."
        return TargetMissingOrReplaced(current, operation, detail=detail, provider=provider)
    if step is Step.NO_CONDITION and isinstance(last, NeedsCondition):
        detail = f"The server got no condition that it can use. Nothing was written. {last.detail}".strip()
        return MissingPrecondition(operation, detail=detail, provider=provider)
    raise reused(request, evidence.entry) if step is Step.REUSED else _not_written(last, evidence)


def reused(request: Request, entry: LedgerEntry | None) -> NotWritten:
    """`entry` is what the ledger holds under the id. Otherwise a trail holds it, and has only commits."""
    return operations.reused(request.operation, committed=entry is None or entry.committed)


def _unknown(request: Request, evidence: Evidence, provider: Provider) -> UnknownOutcome:
    operation, latest, facts = request.operation, evidence.latest, evidence.facts
    sight = Sight.UNREADABLE if latest is None else rules.sight_of(request.condition, latest.record)
    is_update = operations.is_update(operation, request.location)
    pending = is_update or rules.may_still_commit(facts, sight)
    missing = latest is not None and latest.record is None
    cause = next((f" ({each.detail})" for each in evidence.replies if isinstance(each, Ambiguous)), "")
    future = "or may yet" if pending else "and no longer can"
    if is_update:
        step = "Call update() again with the same operation_id, which applies it once."
    elif missing and isinstance(request.change, Delete):
        step = "The resource is gone, by this delete or by another."
    elif latest is None:
        step = "The resource cannot be read now. Do not plan the write again; use resolve() later."
    elif facts.in_ledger_time or (facts.unique and pending):
        step = "Do not plan it again. Repeat the mutate() with this operation, or use resolve() after the next write."
    else:
        found = "resolve() finds it if it lands with a receipt" if pending and facts.receipts else "No receipt tells"
        step = f"{found}. To finish the job, use update(idempotent=True) with a plan that knows its own change."
    detail = f"The write to {operation.resource!r} may have committed, {future}{cause}. {step}"
    current = latest.snapshot if latest else None
    return UnknownOutcome(operation, current, missing, pending, detail=detail, provider=provider)


def _not_written(last: Reply | None, evidence: Evidence) -> NotWritten:
    if evidence.proof is Proof.SEALED:
        closed = "the operation never committed, and its id is now closed; use a new id"
        if isinstance(last, Rejected) and not evidence.facts.doubt:  # a server closes the id of a write that it rejects
            return NotWritten(last.reason, f"{last.detail}; {closed}", last.provider)
        return NotWritten("unreachable", closed)
    if isinstance(last, Rejected):
        return NotWritten(last.reason, last.detail, last.provider)
    if (error := evidence.unreadable) and not (last and evidence.latest):
        when = "the condition was refused, and the read to learn why" if last else "the read before the write"
        return NotWritten(error.reason, f"{when} failed: {error.detail}", error.provider)
    if last is None:
        return NotWritten("unsupported", "the server now gives no strong validator, so the patch has no sure base")
    return NotWritten(
        "unsupported",
        "the server keeps refusing the very version that it serves. A proxy may be rewriting its validators, "
        "as compression does; `ifmatch vet` shows which",
        last.provider,
    )
