"""The time between a decision and its receipt."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ifmatch.documents import codec
from ifmatch.toolkit.masking import excerpt

from .context import Context, excerpted
from .decide import approvals, observe
from .decide.assess import describe
from .decide.call import MAX_TARGET, Call, Effect, Unclear, effect_in, parsed, says
from .decide.case import Case
from .errors import NoEffect, ToolFailed, cause_of
from .review.request import Request
from .state import receipts
from .state.records import Copy, Entry, Receipt
from .turns import Turn

DEFERRED = "The client has reported no result. The call was declined or cancelled, is running, or ran unseen."

_HALTING = ("mismatch", "unknown")
_WORST_FIRST = (*_HALTING, "applied", "unobserved")
_NAMED_OBJECTS = 10


class _Finding(NamedTuple):
    result: str
    detail: str
    fields: dict[str, Any]


class Permit:
    """Leave to make one call. End it with `finish` or `fail`, which never raise; the first to be called stands.

    A permit that is never ended is unresolved, and halts the run after the policy's `receipt_minutes`.
    """

    def __init__(self, context: Context, entry: Entry, case: Case, call: Call, turn: Turn | None = None) -> None:
        self.decision = entry.decision
        self.operation_id = entry.operation_id
        self._context, self._entry, self._case, self._call, self._turn = context, entry, case, call, turn
        self._method = context.policy.methods[call.method]
        self._reads = entry.decision.action.reversibility_class == "read"
        self._lock = threading.RLock()
        self._receipt: Receipt | None = None
        self._replaced: observe.Replaced | None = None

    @property
    def is_journalled(self) -> bool:
        """A read that needs no approval is not, and its permit need not be ended."""
        return bool(self._entry.id)

    @property
    def request(self) -> Request:
        """The call as an approver would see it."""
        return approvals.of_case(self._context, self._case, self.decision)

    def finish(self, result: Any = None, *, effect: Effect | None = None) -> Receipt:
        """The call returned. Its effect is `effect`, or else what the policy's `observed` finds in `result`."""
        observed = self._method.observed
        if effect is not None:
            return self.observe(lambda: effect)
        if observed is not None:
            return self.observe(lambda: effect_in(result, observed))
        return self._conclude(None)

    def finish_file(self, result: Any, replaced: observe.Replaced) -> Receipt:
        """As `finish`, for a tool that wrote some time after the gate saved its file."""
        looks, first = self._case.looks, self._entry.saved
        if looks and len(looks.before) == 1:
            self._replaced = replaced
        receipt = self.finish(result)
        journal = self._context.journal()
        if first and self._entry.saved != first and (journal.entry(self._entry.id) or self._entry).saved != first:
            for part in journal.records.part_names(first.body):
                journal.records.delete(part)
        return receipt

    def observe(self, look: Callable[[], Effect]) -> Receipt:
        """The call returned, and `look` asks the system for its effect. If it cannot say, the effect is unknown."""
        return self._end("no_effect", "It only read.") if self._reads else self._conclude(look)

    def leave_unobserved(self, detail: str = "Nothing reported its effect.") -> Receipt:
        """The call goes ahead where the gate cannot see it."""
        return self._end("unobserved", detail)

    def defer(self) -> Receipt:
        """Another process may give the receipt, through `Run.resume`. Nothing halts if none does."""
        return self._end("unobserved", DEFERRED)

    def fail(self, error: BaseException, *, words: str = "") -> Receipt:
        """The call raised. Unless that is `NoEffect` or one of `no_effect_errors`, its effect is unknown: a halt.

        `words` are searched for those errors, in place of the error's own.
        """
        if isinstance(error, NoEffect) or self._reads:
            return self._end("no_effect", "It failed, and changed nothing.")
        is_named = says(
            f"{type(error).__name__}: {words or error}", self._method.no_effect_errors, self._call.arguments
        )
        answered = isinstance(error, ToolFailed)
        is_unchanged = self.is_unchanged() if is_named or answered else None
        if is_unchanged is False:
            return self._end("unknown", "It failed, and the gate cannot see that all is as it was.")
        if is_named:
            return self._end("no_effect", "It failed with an error that, as the policy declares, has no effect.")
        if is_unchanged and self._case.looks and self._case.looks.reader:
            # What the tool began may yet arrive, so this is no promise that nothing was written.
            return self._end("unobserved", "It failed, and the gate read its target again and found no change.")
        how = "answered an error" if answered else f"raised {type(error).__name__}"
        return self._end("unknown", f"It {how}, so its effect is unknown.")

    def lose(self, cause: str) -> Receipt:
        """The call was sent, and no answer will come."""
        return (
            self._end("no_effect", "It only read.")
            if self._reads
            else self._end("unknown", f"{cause} Its effect is unknown.")
        )

    def is_unchanged(self) -> bool | None:
        """Whether all that the gate read before the call still reads the same. None if it read nothing."""
        looks = self._case.looks
        if looks is None or not (looks.reader or looks.watched):
            return None
        try:
            after = looks.reader.read_again(looks.before) if looks.reader else ()
            is_same = observe.version(after) == observe.version(looks.before)
            return is_same and (looks.watched is None or looks.watched.changes().objects == 0)
        except Exception:
            return False

    def _conclude(self, look: Callable[[], Effect] | None) -> Receipt:
        with self._lock:
            if self._receipt is not None:
                return self._receipt
            findings = sorted(self._findings(look), key=lambda each: _WORST_FIRST.index(each.result))
            if not findings:
                return self.leave_unobserved()
            fields = {name: value for each in reversed(findings) for name, value in each.fields.items()}
            result = findings[0].result
            if result == "unknown":
                fields["matches_approval"] = None
            # Beside a halt, "found what was allowed" would read as an all-clear.
            told = [each for each in findings if each.result in _HALTING or result not in _HALTING]
            return self._end(result, " ".join(each.detail for each in told), **fields)

    def _findings(self, look: Callable[[], Effect] | None) -> Iterator[_Finding]:
        looks = self._case.looks
        steps: list[Callable[[], _Finding | None]] = []
        steps += [self._compare_replaced] if self._replaced else []
        steps += [self._read_again] if looks and looks.reader else []
        steps += [self._list_again] if looks and looks.watched else []
        steps += [lambda: self._reported(look())] if look else []
        for step in steps:
            try:
                if finding := step():
                    yield finding
            except Exception as error:
                cause = f"{error}." if isinstance(error, Unclear) else cause_of(error)
                yield _Finding("unknown", f"Its effect could not be observed: {cause}", {})

    def _reported(self, effect: Effect) -> _Finding:
        action = self.decision.action
        matches = type(effect.count) is int and effect.count == action.count
        matches = matches and effect.target in (None, *self._case.targets.names)
        target = None if effect.target is None else excerpted(self._shown(effect.target[:MAX_TARGET]))
        detail = f"It affected {effect.count:d}" + ("" if target is None else f" in '{target}'")
        detail += ", as allowed." if matches else f", and {action.count} in '{action.target}' was allowed."
        reference = effect.audit_event_ref and excerpt(effect.audit_event_ref, 200)
        seen = {"observed_target": target, "observed_count": effect.count, "audit_event_ref": reference}
        return _judged(matches, detail, "reported", **seen)

    def _compare_replaced(self) -> _Finding | None:
        looks, replaced = self._case.looks, self._replaced
        assert looks is not None and replaced is not None
        differs = replaced.differs_from(looks.before[0])
        if differs is None:
            detail = "Whether the file changed between the first read and the write is not known."
            return _Finding("unobserved", f"{detail} The saved copy would lack such an edit.", {})
        if not differs:
            return None
        detail = "The file was changed after the gate read it, and before the call wrote it. "
        if newer := replaced.in_place_of(looks.before[0]):
            looks.before = (newer,)
            body = self._context.journal().records.put_blob(observe.to_bytes(looks.before))
            saved = Copy(version=observe.version(looks.before), attributes={}, body=body)
            self._entry = self._entry.model_copy(update={"saved": saved})
            detail += "The saved copy is now the changed text, as the tool reported it."
        else:
            detail += "The saved copy is from before that change."
        if newer and replaced.is_kept and not self.decision.approval.required:
            return _Finding("unobserved", detail, {})
        return _judged(False, detail, "reported")

    def _read_again(self) -> _Finding:
        looks = self._case.looks
        assert looks is not None and looks.reader is not None
        after = looks.reader.read_again(looks.before)
        diff = describe(self._context, self._call.method, looks.before, after)
        self._entry = self._entry.model_copy(update={"diff": excerpted(diff)})
        seen = {"new_version": observe.version(after), "observed_target": self.decision.action.target}
        said = "The gate read the target before and after, which is not atomic, and found"
        if looks.expected is not None:
            matches = looks.reader.fulfils(after, looks.expected)
            return _judged(
                matches, f"{said} {'what' if matches else 'something else than'} was allowed.", "observed", **seen
            )
        if seen["new_version"] == observe.version(looks.before):
            return _Finding("unobserved", f"{said} no change.", seen)
        return _Finding(
            "applied", f"{said} a change. The policy has no `expect` for it.", seen | {"evidence": "observed"}
        )

    def _list_again(self) -> _Finding:
        looks, allowed = self._case.looks, self.decision.action.count or 1
        assert looks is not None and looks.watched is not None
        gone, new, count = looks.watched.changes()
        if count is None:
            return _Finding("unobserved", "The watch's one line changed, and its objects cannot be counted.", {})
        if not count:
            return _Finding("unobserved", "No watched object changed.", {})
        detail = f"Of the watched objects {count} changed, and {allowed} may."
        if count > allowed:
            redact = self._context.redactor(self._call.method)
            names = [excerpt(_as_text(redact(parsed(each))), 100) for each in list(gone or new)[:_NAMED_OBJECTS]]
            detail += f" {'Gone or changed' if gone else 'New'}: {', '.join(names)}{', ...' * (count > len(names))}."
            detail += " A restore puts back only the call's own target." if gone and looks.reader else ""
        return _judged(count <= allowed, detail, "observed", observed_count=count)

    def _shown(self, text: str) -> str:
        return self._context.shown(self._call.method, text)

    def _end(self, result: str, detail: str, **fields: Any) -> Receipt:
        with self._lock:
            if self._receipt is None:
                receipt = receipts.receipt(self._entry, self._context.now(), result, detail, **fields)
                self._receipt = self._context.journal().finish(self._entry, receipt) if self.is_journalled else receipt
                if self._turn is not None:
                    self._turn.end()
            return self._receipt


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else codec.dumps(value).decode()


def _judged(matches: bool, detail: str, evidence: str, **fields: Any) -> _Finding:
    fields |= {"matches_approval": matches, "evidence": evidence}
    return _Finding("applied" if matches else "mismatch", detail, fields)
