"""The first half of a decision: all that the policy and the evidence say about a call, whatever came before it."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import timedelta
from functools import partial
from typing import Any

from ifmatch import BadDocument
from ifmatch.documents import codec
from ifmatch.toolkit.formats import digest
from ifmatch.toolkit.masking import excerpt, printable

from ..context import Context, excerpted
from ..errors import GateError
from ..policy.capabilities import Capability, Covers, closest, matches
from ..policy.model import SAVED_VERSIONS, Method, Policy
from ..policy.values import CLASSES, Category, Class, stamp, stricter
from ..review import diffs
from ..review.redaction import fills_a_secret_file, names_a_secret_file
from ..state.account import Charge, budget_key
from ..state.journal import RunRecord
from ..state.records import Approval
from ..state.storage import MAX_COPY
from . import guesses, links, observe, shell
from .call import MAX_TARGET, Call, Unclear, count_of, guesses_count, targets_of, texts_in
from .case import Blocked, Case, Unsaved
from .evidence import Inquiry
from .observe import Looks, Tools
from .own_files import OwnFiles

MAX_ARGUMENTS = 16 * 2**20


def assess(context: Context, run: RunRecord, call: Call, *, place: str | None = None) -> Case:
    """The call against the policy. It reads no state. `place` names the store, for a write through one."""
    case = Case.blank(context, run, call.method)
    try:
        method = _understand(context, case, call, place)
        case.charges = tuple(_charges(context, run, case, call, method, place))
    except Blocked as blocked:
        case.block = blocked.verdict
    return case


def examine(
    context: Context,
    case: Case,
    call: Call,
    *,
    place: str | None = None,
    saves: bool = False,
    tools: Tools | None = None,
) -> None:
    """Complete a case that the policy does not block, with a look at its targets and at its recovery evidence."""
    if case.block is not None or not case.writes:
        case.recovery = case.recovery.model_copy(update={"state": "not_checked" if case.block else "not_needed"})
        return
    method = context.policy.methods[call.method]
    try:
        if place is None and (method.observer or method.watch):
            _look(context, case, call, method, tools)
        _require_evidence(Inquiry(context, call.method, method, case.targets.names, place, saves, case.looks), case)
    except Blocked as blocked:
        case.block = blocked.verdict


def governing(
    policy: Policy, capabilities: tuple[Capability, ...], name: str, target: str, covers: Covers = matches
) -> Capability | None:
    if (method := policy.methods.get(name)) is None:
        return None
    ours = (each for each in capabilities if each.method == name)
    held = (each for each in ours if each.holds(policy.server, policy.environment, method.class_))
    return closest(held, target, covers, links.resolved_pattern if covers is links.covers_file else str)


def _covers(call: Call, method: Method, *, in_shell: bool) -> Covers:
    if in_shell:
        return partial(shell.covers, folders=call.folders)
    if method.observer and method.observer.local_file and not call.is_resource:
        return links.covers_file
    return partial(links.covers_name, folders=call.folders)


def has_left_its_capability(policy: Policy, case: Case) -> bool:
    """For a call on local files that was allowed earlier."""
    name = case.action.method
    if not ((method := policy.methods.get(name)) and method.observer and method.observer.local_file):
        return False
    return not all(governing(policy, policy.capabilities, name, each, links.covers_file) for each in case.parts)


def touches_the_gate(context: Context, call: Call, *, writes: bool, commands: tuple[str, ...] = ()) -> bool:
    if not call.folders:
        return False
    sources = (each.recovery.restore_source for each in context.policy.methods.values())
    urls = [url for url in (context.state_url, *sources) if url and url != SAVED_VERSIONS]
    return OwnFiles(context.policy.path, urls).named_by(call, writes=writes, commands=commands)


def _understand(context: Context, case: Case, call: Call, place: str | None) -> Method:
    method = context.policy.methods.get(call.method)
    known: dict[str, Any] = {}
    commands: tuple[str, ...] = ()
    try:
        exact = codec.dumps(dict(call.arguments), sort_keys=True)
        if len(exact) > MAX_ARGUMENTS:
            raise Unclear(f"its arguments are over {MAX_ARGUMENTS} bytes")
        case.request = digest(call.method, exact.decode(), repr(call.target), repr(call.count))
        arguments = codec.loads(exact)
        files = {each for each in texts_in([call.target, arguments]) if names_a_secret_file(each)}
        redact = context.redactor(call.method, targets=files)
        case.arguments = printable(codec.dumps(redact(arguments)).decode())
        known["arguments"] = excerpted(case.arguments)
        if method is not None:
            known["reversibility_class"] = _class(case, call, method.class_)
            if place is not None and method.class_ == "read":
                raise Unclear("it is a write, and the policy lists the method as a read")
            case.targets = targets = targets_of(call, method)
            if place is None and not call.is_resource:
                commands = tuple(each for each in targets.names if guesses.is_command(call.method, method, each))
            _divide(context, case, call, method, commands)
            if place is None and case.reading.issuperset(case.parts):
                known["reversibility_class"] = _class(case, call, "read")
            case.writes = known["reversibility_class"] != "read"
            known["count"] = count = count_of(call, method, targets)
    except (Unclear, BadDocument) as error:
        raise Blocked(f"The gate cannot judge this call: {error}.", "Correct the call.", "a well-formed call") from None
    else:
        if touches_the_gate(context, call, writes=case.writes, commands=commands):
            step = "Leave those to the operator. If you need an approval, tell the person for whom you work."
            raise Blocked("It names the gate's own command, policy or state.", step, "a call that leaves them alone")
        if method is None:
            raise Blocked(
                f"The policy does not list the method '{case.action.method}'.",
                "Use a listed method, or ask the policy's owner to list this one.",
                "the method, with its class, in the policy",
            )
        # A resource's name is taken literally, whatever it holds.
        written = [] if place is not None else [each for each in case.parts if each not in case.reading]
        wild = any(guesses.has_wildcard(method, each, command=bool(commands)) for each in written)
        writes = method.class_ != "read" and (place is not None or bool(written))
        bulk = count > context.policy.bulk_above or wild
        known["categories"] = categories = _categories(context.policy, method, writes=writes, bulk=bulk)
        if writes and wild and method.wildcards is None:
            case.remarks += " Its target seems to hold a wildcard; the method's `wildcards` in the policy can say."
        if count > 1 and guesses_count(call, method):
            case.remarks += (
                " Its argument `count` is taken for a number of objects; `count: 1` in the policy ends that."
            )
        reasons = (*(["irreversible"] if known["reversibility_class"] == "irreversible" else []), *categories)
        case.approval = Approval(required=bool(reasons), reasons=reasons, elicitation=method.elicitation)
        return method
    finally:
        names = case.targets.names or ([str(call.target)[:MAX_TARGET]] if call.target else [])
        known["target"] = excerpted(", ".join(context.shown(call.method, each) for each in names)) or None
        case.action = case.action.model_copy(update=known)


def _divide(context: Context, case: Case, call: Call, method: Method, commands: tuple[str, ...]) -> None:
    """Find the parts of a case. A command is taken whole where a capability spells it out."""
    only_reads: dict[str, bool] = {}
    for target in case.targets.names:
        parts, covers = [target], _covers(call, method, in_shell=target in commands)
        if target in commands:
            # With this mark in front, only the capability `*` covers it.
            parts = shell.parts(target, bash=call.method != "PowerShell") or [shell.UNPARSED + target]
            case.in_shell = case.in_shell.union(parts)
        found = {
            part: not part.startswith(shell.UNPARSED) and any(covers(each, part) for each in method.reads)
            for part in parts
        }
        whole = target in commands and governing(context.policy, context.policy.capabilities, call.method, target)
        only_reads |= {target: all(found.values())} if whole and not whole.target.endswith("*") else found
    case.parts, case.fills_a_file = tuple(only_reads), any(map(fills_a_secret_file, commands))
    case.reading = frozenset(part for part, reads in only_reads.items() if reads)


def _class(case: Case, call: Call, listed: Class) -> Class:
    asked = call.asked_class or listed
    if asked not in CLASSES:
        raise Unclear(f"a class is one of {', '.join(CLASSES)}")
    case.remarks = ""
    if stricter(listed, asked):
        case.remarks += f" The caller calls it {asked}; the policy's class, {listed}, stands."
    if call.offered_state is not None:
        case.remarks += " State offered by the model is no restore source."
    return asked if stricter(asked, listed) else listed


def _categories(policy: Policy, method: Method, *, writes: bool, bulk: bool) -> tuple[Category, ...]:
    found = list(method.categories)
    if writes and policy.is_production:
        found.append("production_data")
    if writes and bulk:
        found.append("bulk")
    return tuple(dict.fromkeys(found))


def _charges(
    context: Context, run: RunRecord, case: Case, call: Call, method: Method, place: str | None
) -> Iterator[Charge]:
    """Each part needs a capability from the policy and from each grant since, and the call draws on all of them."""
    policy, count = context.policy, case.action.count or 1
    levels = [("", policy.capabilities, case.at + timedelta(hours=policy.count_window_hours))]
    for holder, capabilities, until in levels + [(each.run, each.capabilities, each.expires_at) for each in run.grants]:
        if until <= case.at:
            reason = f"The capabilities of run {holder} expired at {stamp(until)}."
            raise Blocked(reason, "Hand the work back to the parent run.", "a new child run from the parent")
        covered: dict[Capability, list[str]] = {}
        for part in case.parts:
            covers = _covers(call, method, in_shell=part in case.in_shell)
            capability = governing(policy, capabilities, call.method, part, covers)
            if capability is None:
                raise _no_capability(context, case, call, part, covers)
            covered.setdefault(capability, []).append(part)
        for capability, parts in covered.items():
            # Where the targets are the objects, a capability answers for its own.
            share = min(count, len(parts)) if count == case.targets.most else count
            if share > capability.max_affected_objects:
                raise _too_many(_what(context, case, parts[0]), share, capability)
            if method.class_ == "read" or (place is None and case.reading.issuperset(parts)):
                continue
            is_one = count == 1 and parts[0] in case.targets.names and guesses.is_one_object(method, parts[0])
            written = digest(place or "", *parts)[:12] if place or is_one else None
            key, limit = budget_key(holder, capability), capability.window_limit
            yield Charge(key=key, count=share, limit=limit, until=until, object=written)


def _what(context: Context, case: Case, part: str) -> str:
    return f"{case.action.method} on '{excerpt(case.shown(context, part), 200)}' in {context.policy.environment}"


def _no_capability(context: Context, case: Case, call: Call, part: str, covers: Covers) -> Blocked:
    what, step = (
        _what(context, case, part),
        "Keep to the targets that the run holds, or ask the policy's owner for this one.",
    )
    reason = f"The run has no capability for {what}."
    patterns = [each.target for each in context.policy.capabilities if each.method == call.method]
    as_text = shell.covers if part in case.in_shell else matches
    if part.startswith(shell.UNPARSED):
        reason += " The gate cannot tell the parts of this shell command."
        step = "Write it as simpler commands."
    elif any(as_text(each, part) and not covers(each, part) for each in patterns):
        reason += " A symbolic link leads out of what the capability covers."
    elif part in case.in_shell and any(matches(each, part) and not shell.covers(each, part) for each in patterns):
        reason += " A `*` in a program's name, a variable's value or a path covers only that, written out plainly."
        reason += " Nor does one cover arguments by which a builtin could set or run something."
    elif part not in case.targets.names:
        reason += " Each part of a shell command needs one; `shell: false` in the policy says that this is none."
    elif case.targets.guessed:
        names = excerpt(", ".join(case.targets.guessed), 100)
        reason += f" By its name, {names} is a target too; a list as the method's `target` names them exactly."
    return Blocked(reason, step, f"a capability for {what}")


def _too_many(what: str, count: int, capability: Capability) -> Blocked:
    return Blocked(
        f"The call would affect {count} objects, and the capability allows {capability.max_affected_objects}.",
        "Narrow the call, or ask the policy's owner for a larger count. Splitting it does not raise the budget.",
        f"a capability for {what} with max_affected_objects of {count} or more",
    )


def _look(context: Context, case: Case, call: Call, method: Method, tools: Tools | None) -> None:
    try:
        case.looks = looks = Looks.take(method, tools, case.targets.names, call.arguments)
        body = observe.to_bytes(looks.before)
        if len(body) > MAX_COPY:
            raise Unclear(f"its state is over {MAX_COPY} bytes, the most that the gate saves")
    except (Unclear, BadDocument, GateError) as error:
        step, cause = "Check the target's name. If it is right, tell the operator.", str(error).rstrip(".")
        raise Blocked(f"The target cannot be read first: {cause}.", step, "a read of the target") from None
    if looks.reader is not None:
        case.unsaved = Unsaved(observe.version(looks.before), body)
        case.undo = {"observer": call.method, "address": looks.reader.address}
        case.describe = lambda: describe(context, call.method, looks.before, looks.expected)


def describe(context: Context, method: str, before: observe.Observation, after: observe.Observation | None) -> str:
    """The diff between two observations or, with no second, the first as it stands."""
    redact = context.redactor(method, targets=[each.target for each in before])
    found = []
    for index, old in enumerate(before):
        target = context.shown(method, old.target)
        if after is None:
            found.append(diffs.unchanged(target, old.body, redact))
        else:
            found.append(diffs.of_states(target if len(before) > 1 else None, old.body, after[index].body, redact))
    return "\n".join(filter(None, found))


def _require_evidence(inquiry: Inquiry, case: Case) -> None:
    method = inquiry.method
    # Asking for "irreversible" is no way round the evidence that the policy's own class needs.
    case.recovery, gaps = inquiry.examine({method.class_, case.action.reversibility_class or method.class_})
    if state := inquiry.state_read():
        bound = "these arguments and the target as it was read; that comparison is not atomic"
        case.exact, case.approval = state, case.approval.model_copy(update={"bound_to": bound})
    if gaps:
        needed = list(dict.fromkeys(gap.needed for gap in gaps))
        raise Blocked(
            f"Its recovery is not proven: {'; '.join(dict.fromkeys(gap.found for gap in gaps))}.",
            f"Leave the target as it is, and ask {method.recovery.recovery_owner or 'the operator'} for "
            f"{', and '.join(needed)}.",
            *needed,
        )
