"""A run: one piece of an agent's work, through which all its calls go."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import TypeVar

from ifmatch import ABSENT, Change, Conflict, Expected, MissingPrecondition, NotWritten, Outcome, Snapshot, Store
from ifmatch.toolkit import formats

from .context import Context, require_name
from .decide import admit, assess, evidence, observe, rulings
from .decide.call import Call, Effect
from .decide.case import Case
from .decide.observe import Looks, Reader, Tools
from .decide.refusals import Halted, Refused, Repeated
from .errors import GateError
from .permit import DEFERRED, Permit
from .policy.capabilities import Capability, Grant
from .policy.values import Class
from .review.redaction import Redactor
from .state import receipts
from .state.account import Account
from .state.journal import RunRecord
from .state.records import Decision, Entry
from .state.storage import new_id
from .store_writes import Write
from .turns import Turn

MAX_GENERATIONS = 8
_REBASES = 50

_T = TypeVar("_T")


class Run:
    """Get one from `Gate.run`. It is safe to share between threads. Any failure inside the gate raises `Refused`."""

    def __init__(self, context: Context, record: RunRecord, *, recorded: bool = False) -> None:
        self.id = record.id
        self.actor = record.actor
        self._context = context
        self._record = record
        self._recorded = recorded

    def check(self, call: Call, *, through_store: bool = False, tools: Tools | None = None) -> Decision:
        """What would be decided now. It changes nothing, and is no leave to call.

        `through_store` judges it as a call for which the gate would save what it replaces.
        """
        try:
            with admit.failing_closed(self._context, self._record, call.method, record=False):
                case = assess.assess(self._context, self._load(), call)
                assess.examine(self._context, case, call, saves=through_store, tools=tools)
                journal = self._context.existing_journal()
                return rulings.rule(case, journal.look(self.actor) if journal else Account(), None, 0)
        except Refused as refused:
            return refused.decision

    def is_plain_read(self, call: Call) -> bool:
        """Whether the policy alone allows the call as a read, so that it needs neither a permit nor a receipt."""
        listed = self._context.policy.methods.get(call.method)
        if listed is None or not (listed.class_ == "read" or listed.reads):
            return False
        try:
            return _is_plain_read(assess.assess(self._context, self._load(), call))
        except Exception:  # `begin` meets it too, and says so
            return False

    def is_halted(self) -> bool:
        journal = self._context.existing_journal()
        return bool(journal and journal.look(self.actor).halts)

    def touches_the_gate(self, call: Call, *, writes: bool) -> bool:
        """For a call that is otherwise none of the gate's business. `begin` refuses it if so."""
        return assess.touches_the_gate(self._context, call, writes=writes)

    def begin(
        self, call: Call, *, operation_id: str | None = None, tools: Tools | None = None, asks: bool = False
    ) -> Permit:
        """Decide, and journal the intent. Make the call only if this returns, and then end the permit.

        `tools` serve the method's `observer` and `watch`. `asks` promises that you will put the permit's `request` to
        a person first if its approval's status is `asked`, which it can be only where the method has `elicitation`.
        Raises `Refused`, or `Repeated` if a call under this id was let through before and may have had an effect.
        """
        context, turn = self._context, None
        try:
            with admit.failing_closed(context, self._record, call.method):
                case = assess.assess(context, self._load(), call)
                turn = self._turn(case, call, tools)
                assess.examine(context, case, call, tools=tools)
                if _is_plain_read(case):
                    decision = rulings.rule(case, Account(), None, 0)
                    entry = Entry(id="", operation_id=operation_id or "", request=case.request, decision=decision)
                else:
                    self._start()
                    entry = admit.admit(context, case, operation_id, asks=asks)
                return Permit(context, entry, case, call, turn)
        except BaseException:
            if turn is not None:
                turn.end()
            raise

    def resume(self, call: Call, operation_id: str) -> Permit | None:
        """The permit that another process deferred, now that `call` has been made. None if there is none to end."""
        context = self._context
        entry = self.find(operation_id) if context.existing_journal() else None
        if entry is None or entry.receipt is None or entry.receipt.detail != DEFERRED:
            return None
        approval, action = entry.decision.approval, entry.decision.action
        if approval.status == "asked":
            approval = approval.model_copy(update={"status": "spent", "by": "the person at the client"})
            entry = entry.model_copy(update={"decision": entry.decision.model_copy(update={"approval": approval})})
        case = assess.assess(context, self._load(), call)
        made = case.action
        detail = None
        if (made.method, made.target, made.count) != (action.method, action.target, action.count):
            detail = (
                f"It was made on {made.count} in '{made.target}', and {action.count} in '{action.target}' was allowed."
            )
        elif assess.has_left_its_capability(context.policy, case):
            detail = f"No capability covers the file that '{made.target}' now leads to. A link may have changed."
        if detail:
            receipt = receipts.receipt(entry, context.now(), "mismatch", detail, matches_approval=False)
            raise Halted(context.journal().finish(entry, receipt), None)
        if entry.saved and (reader := Reader.of(context.policy.methods[call.method].observer, None)):
            before = observe.from_bytes(context.journal().records.get_blob(entry.saved.body))
            case.looks = Looks(reader, before, reader.expected(before, call.arguments))
        return Permit(context, entry, case, call)

    def call(
        self,
        call: Call,
        function: Callable[..., _T],
        *,
        observe: Callable[[_T], Effect] | None = None,
        operation_id: str | None = None,
        tools: Tools | None = None,
    ) -> _T:
        """`function(**call.arguments)`, between `begin` and its receipt. Raises `Halted` if the effect is wrong.

        `observe` gets the result, and answers from the system that owns the state.
        """
        if inspect.iscoroutinefunction(function):
            raise TypeError("run.call cannot await a function; use run.begin, and end its permit")
        permit = self.begin(call, operation_id=operation_id, tools=tools)
        try:
            result = function(**call.arguments)
        except BaseException as error:
            permit.fail(error)
            raise
        receipt = permit.finish(result) if observe is None else permit.observe(lambda: observe(result))
        if receipt.halts:
            raise Halted(receipt, result)
        return result

    def write(
        self,
        method: str,
        store: Store,
        resource: str,
        expected: Expected,
        change: Change,
        *,
        operation_id: str | None = None,
        depends_on: Iterable[str] | None = None,
        asked_class: Class | None = None,
        redact: Redactor | None = None,
    ) -> Outcome:
        """`store.mutate` as the policy's `method`, with the resource as its target. Raises `Refused` or `NotWritten`.

        With `depends_on` it is `store.rebase`, except that a write which needs approval is never rebased.
        """
        version = expected.version if isinstance(expected, Snapshot) else expected
        if version is not ABSENT and formats.condition_of(store.locate(resource), version) is None:
            return MissingPrecondition(
                detail=f"That is not a version of {resource!r}. Nothing was sent. Read it first."
            )
        try:
            write = Write.of(store, resource, expected, change, depends_on)
        except NotWritten:
            # Its file may have gone since an earlier attempt, of which "nothing was written" would be untrue.
            if operation_id and (earlier := self.find(operation_id)) and earlier.may_have_effect:
                raise Repeated(earlier) from None
            raise
        call = Call(method, target=resource, count=1, asked_class=asked_class)
        # Not `Store.update`: each attempt journals an intent and saves a version, which a plan must not do.
        turn = Turn(None, [write.asked.place])
        try:
            for _ in range(_REBASES):
                outcome, may_rebase = self._attempt(call, write, operation_id, redact)
                if not (may_rebase and isinstance(outcome, Conflict)):
                    break
        finally:
            turn.end()
        return outcome

    def find(self, operation_id: str) -> Entry | None:
        """The last call that any run of this actor made under an operation id, if one was let through."""
        journal = self._context.journal()
        return journal.attempts(self.actor, operation_id, journal.look(self.actor))[0]

    def child(self, capabilities: Iterable[Capability], *, minutes: float) -> Run:
        """A run with only these capabilities, for this long at most. Its calls also draw on this run's budgets."""
        policy, grants, wanted = self._context.policy, self._start().grants, tuple(capabilities)
        if not 0 < minutes <= 525_600:
            raise GateError("A child's capabilities last for more than 0 minutes, and at most a year.")
        if len(grants) >= MAX_GENERATIONS:
            raise GateError(f"Runs are nested at most {MAX_GENERATIONS} deep.")
        ours = grants[-1].capabilities if grants else policy.capabilities
        for each in wanted:
            held = assess.governing(policy, ours, each.method, each.target)
            if held is None or not _within(each, held, policy.server, policy.environment):
                raise GateError(f"Run {self.id} cannot hand on {each.method} on {each.target!r}: it holds less.")
        until = min([self._context.now() + timedelta(minutes=minutes), *(grant.expires_at for grant in grants)])
        grant = Grant(run=f"{self.id}/{new_id()[:12]}", capabilities=wanted, expires_at=until)
        return Run(self._context, self._context.journal().start(grant.run, self.actor, (*grants, grant)), recorded=True)

    def delegate(self, name: str) -> Run:
        """The child run of this name, with all of this run's capabilities. A review of this run includes it."""
        run_id = require_name(f"{self.id}/{name}", "run id")
        journal, grants = self._context.journal(), self._start().grants
        child = Run(self._context, RunRecord(id=run_id, actor=self.actor))
        child._adopt(journal.run(run_id) or journal.start(run_id, self.actor, grants))
        return child

    def _turn(self, case: Case, call: Call, tools: Tools | None) -> Turn | None:
        """A watch would take any other write for this call's, so a watched call goes alone."""
        policy = self._context.policy
        if case.block or not case.writes or tools is None:
            return None
        method = policy.methods[call.method]
        targets = case.targets.names if method.observer else ()
        return Turn((policy.server, policy.environment), targets, alone=method.watch is not None)

    def _attempt(
        self, call: Call, write: Write, operation_id: str | None, redact: Redactor | None
    ) -> tuple[Outcome, bool]:
        """The outcome, and whether a conflict may be met with another rebase."""
        context = self._context
        try:
            with admit.failing_closed(context, self._record, call.method):
                place = evidence.place(write.store)
                case = assess.assess(context, self._start(), call, place=place)
                assess.examine(context, case, call, place=place, saves=True)
                prepared = write.prepare(context, case, call.method, redact)
                entry = admit.admit(context, case, operation_id)
        except Repeated as repeated:
            return write.repeat(context, repeated.entry), False
        may_rebase = write.rebase is not None and not case.stale and not entry.decision.approval.required
        return write.send(context, entry, prepared), may_rebase

    def _load(self) -> RunRecord:
        """A root run holds the policy's capabilities, so only a child that is taken up by its id needs a read."""
        if "/" in self.id and not self._recorded:
            self._adopt(self._context.known_journal().known_run(self.id))
        return self._record

    def _start(self) -> RunRecord:
        self._load()
        if not self._recorded:
            journal = self._context.journal()
            self._adopt(journal.run(self.id) or journal.start(self.id, self.actor))
        return self._record

    def _adopt(self, record: RunRecord) -> None:
        if record.actor != self.actor:
            raise GateError(f"The run {self.id} belongs to another actor.")
        self._record, self._recorded = record, True


def _is_plain_read(case: Case) -> bool:
    return not (case.writes or case.block or case.approval.required)


def _within(wanted: Capability, held: Capability, server: str, environment: str) -> bool:
    here = wanted.server in (None, server) and wanted.environment in (None, environment)
    return here and wanted.max_affected_objects <= held.max_affected_objects
