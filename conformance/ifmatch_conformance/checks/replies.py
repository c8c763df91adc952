"""What a driver says beside yes or no: the state of a write, its conditions, its declarations and its proofs."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

import ifmatch
from ifmatch import Applied, BadDocument, Change, Delete, Driver, NotWritten, Put, Store, UnknownOutcome
from ifmatch.documents import pointers
from ifmatch.driver import NativeChange, Record, Rejected
from ifmatch.toolkit import direct

from ..results import Unsupported
from ..scene import Scene, Seen, calls, check, forks, writes
from ..scene.connection import has_address
from ..scene.process import ProcessDriver
from ..scene.writes import a
from ..source import Source

# Enough for a counter to reach two digits.
_VERSIONS = 11
_MADE_UP = ("a version that it has not reached", "another instance")


def _differences(given: Record, read: Record, *, whole: bool) -> list[str]:
    fields = ("token", "instance", "attributes", "trail", "body") if whole else ("token", "instance")
    return [field for field in fields if getattr(given, field) != getattr(read, field)]


@check(
    "write-state",
    risk="A writer that goes on from its own write can get false conflicts, or build on a state that was never stored.",
    rests_on=("validator-changes",),
    look_at="`Committed.state`, `head` and `read`: one state, described alike; `identity` and `unique_versions`",
)
def a_write_a_head_and_a_read_agree(scene: Scene) -> None:
    """The state that each kind of write returns, a head and a read must agree, and an instance must last a life."""
    declared = scene.guarantees
    for kind in writes.kinds_of(scene):
        scene.timeline.clear()
        write = writes.fresh(scene, kind)
        sent = copy.deepcopy((write.attempt.attributes, write.attempt.base))
        produced = write.commit(scene).state
        if (write.attempt.attributes, write.attempt.base) != sent:
            raise scene.failure(f"The driver changed the attempt of {a(kind)} in place.")
        if kind == "delete":
            scene.expect_stored(None)
            if scene.ask("head", lambda: direct.read(scene.driver, scene.name, whole=False)) is not None:
                raise scene.failure("`head` finds a resource that was deleted.")
            continue
        now, head = scene.see(), scene.head()
        if not write.has_landed(scene, now):
            raise scene.failure(f"{a(kind).capitalize()} was accepted, and is not stored.")
        _expect_same(scene, now, replace(head, body=now.record.body), "`head`", whole=True)
        if produced and direct.condition_in(produced):
            _expect_same(scene, now, produced, f"The state of {a(kind)}", whole=produced.body is not None)
        if declared.identity and not now.record.instance:
            raise scene.failure("Identity is declared, and a read gives no instance.")
        if write.seen and now.record.instance != write.seen.record.instance:
            raise scene.failure(
                f"{a(kind).capitalize()} changed the instance, so the resource seems to have been replaced."
            )
        if write.seen and now.record.token == write.seen.record.token:
            raise scene.failure(f"{a(kind).capitalize()} did not change the validator.")
    scene.timeline.clear()
    scene.expect_committed(writes.fresh(scene, "update", writes.FIRST).send(scene), "An update that changes nothing")
    scene.expect_stored(writes.FIRST)
    scene.note("After each kind of write, its state, a head and a read agreed.")


def _expect_same(scene: Scene, now: Seen, given: Record, what: str, *, whole: bool) -> None:
    if fields := _differences(given, now.record, whole=whole):
        # Only a second state of the same text can be a controller's doing, and the checks of races look for that.
        if scene.guarantees.server_owned and given.token != now.record.token:
            return
        raise scene.failure(f"{what} differs from a read in its {' and '.join(fields)}.")


@check(
    "other-conditions",
    risk="A write can be accepted under a version or an instance that is not the current one.",
    rests_on=("stale-update", "stale-delete", "update-missing"),
    look_at="`write`: every kind compares the whole token and the instance for equality; `unique_versions`",
)
def only_the_current_condition_is_accepted(scene: Scene) -> None:
    """Every kind of write must be refused under each older version, another resource's, and another instance."""
    declared, seen = scene.guarantees, scene.create("text")
    older, drivers = [], (scene.driver, scene.elsewhere)
    for number in range(1, 3 if scene.target.speaks_http else _VERSIONS):
        older.append(seen)
        write = writes.plan(scene, "update", seen, "text" + "!" * number)
        scene.expect_committed(write.send(scene, drivers[number % 2]))
        scene.rest()
        seen = scene.see()
    if len({each.record.token for each in (*older, seen)}) <= len(older):
        raise scene.failure("Writes by two drivers gave different bodies one validator.")
    young = scene.create("young")
    false = [(seen, each.record, "an older version") for each in (*older[:2], older[-1])]
    false.append((young, replace(young.record, token=seen.record.token), _MADE_UP[0]))
    if declared.identity:
        false.append((seen, replace(seen.record, instance=young.record.instance), _MADE_UP[1]))
    gone = scene.create("gone")
    scene.rival_removes()
    for current, record, what in (*false, (gone, gone.record, "its last version, after a delete")):
        if current is not gone and direct.condition_in(record) == current.condition:
            continue
        for kind in writes.kinds_of(scene)[1:]:
            scene.timeline.clear()
            write = writes.plan(scene, kind, replace(current, record=record), "false")
            reply = write.send(scene)
            # No read gives such a condition, so a server may also call it invalid.
            if not (what in _MADE_UP and isinstance(reply, Rejected) and reply.provider.status in (400, 422)):
                scene.expect_refused(reply, f"{a(kind).capitalize()} under {what}")
            if writes.Holding.of(scene.look(current.name)) != writes.Holding.of(None if current is gone else current):
                raise scene.failure(f"{a(kind).capitalize()} under {what} was refused, and changed the resource.")
    scene.notes[:] = ["Each kind of write was refused under each false condition."]


@check(
    "version-retired",
    risk="A request that is sent again can commit twice, or commit after it was ruled out.",
    rests_on=("stale-update", "aba"),
    look_at="`unique_versions`: each write makes a token that no state of this name has had, in any process",
)
def a_unique_version_is_used_once(scene: Scene) -> None:
    """Where versions are declared unique, no write by any driver, over several lives, may bring one back."""
    if not scene.guarantees.unique_versions:
        raise Unsupported("The connector declares that a version can come back.")
    pairs = [(scene.driver, scene.elsewhere)]
    if (source := scene.target.source) and not scene.target.speaks_http:
        # A counter starts again in each new driver, or in each new process.
        openers: list[Callable[[], Driver]] = [source.open]
        with suppress(Unsupported):
            scene.stage.process()
            openers.append(partial(ProcessDriver, source, scene.guarantees))
        for opener in openers:
            one, other = (scene.wrap(scene.cleanup.enter_context(closing(opener()))) for _ in range(2))
            pairs.append((one, other))
    scene.new_name()
    had = set()
    for pair in pairs:
        seen = None
        for text, driver in zip("ABAB", itertools.cycle(pair)):
            scene.expect_committed(writes.plan(scene, "update" if seen else "create", seen, text).send(scene, driver))
            scene.rest()
            if (seen := scene.see()).condition in had:
                raise scene.failure("A write produced a version that the resource had had before.")
            had.add(seen.condition)
        scene.rival_removes()
    scene.note(f"{len(had)} states, written by {2 * len(pairs)} drivers, each had a version of their own.")
    if source and len(pairs) > 2:  # another process can open the store
        _expect_forks_apart(scene, source)


def _expect_forks_apart(scene: Scene, source: Source) -> None:
    """A counter or a generator that the connector makes at its import is the same in each worker."""
    seen = scene.create("text")
    attempts = [scene.build(seen, text) for text in ("a worker's", "another worker's")]
    if scene.guarantees.receipts == "ledger":
        scene.target.ledger_entries.update((each.receipt.actor, each.receipt.operation_id) for each in attempts)
    with scene.step("workers", "fork, open the store and write, in turn"):
        states = forks.write_in_workers(source, attempts)
    if len(set(states)) < len(states):
        raise scene.failure("Two workers that were forked from one process produced the same version.")


@check(
    "rules-out",
    risk="A write that committed can be taken for one that did not, and so be made a second time.",
    look_at="`rules_out`: True only for a record that cannot follow a commit of that attempt",
)
def a_committed_write_is_not_ruled_out(scene: Scene) -> None:
    """No state that follows a committed write may be taken for proof that it did not commit."""
    if not scene.guarantees.unique_versions:
        raise Unsupported("Versions are not declared unique, so `rules_out` is never asked.")
    for kind in writes.kinds_of(scene):
        if kind not in ("create", "delete"):
            scene.timeline.clear()
            (write := writes.fresh(scene, kind)).commit(scene)
            for what, text in (("its own state", None), ("a rival's", "theirs"), ("a rival's undoing", writes.FIRST)):
                if text:
                    scene.rival_writes(text)
                if scene.driver.rules_out(write.attempt, scene.see().record):
                    raise scene.failure(
                        f"{a(kind).capitalize()} committed, and `rules_out` took {what} for proof that it did not."
                    )
    scene.note("No later state ruled a committed write out.")


@check(
    "declarations",
    risk="Tools above the driver can hide or pass over the wrong fields, or show a secret.",
    look_at="`Guarantees`",
)
def declarations_are_well_formed(scene: Scene) -> None:
    """The declared fields, sizes and times must be well formed, and agree with one another."""
    declared = scene.guarantees
    for name in ("server_owned", "bookkeeping", "secret"):
        try:
            for pointer in getattr(declared, name):
                pointers.split(pointer)
        except BadDocument:
            raise scene.failure(f"`{name}` must be a tuple of JSON Pointers, and holds {pointer!r}.") from None
    if stray := [each for each in declared.bookkeeping if not _is_within(each, declared.server_owned)]:
        raise scene.failure(f"`bookkeeping` holds {stray[0]!r}, which is not `server_owned`.")
    if (written := scene.target.pointer("text")) and _is_within(written, declared.server_owned):
        raise scene.failure(f"`server_owned` covers {written!r}, which the checks write.")
    if declared.opaque_bodies and declared.server_owned:
        raise scene.failure("A backend that writes fields by itself has no `opaque_bodies`.")
    if declared.ledger_seconds and declared.receipts != "ledger":
        raise scene.failure("`ledger_seconds` is set, and `receipts` is not 'ledger', so no ledger is used.")
    if any(size is not None and size <= 0 for size in (declared.max_body, declared.multipart_from)):
        raise scene.failure("`max_body` and `multipart_from` are None, or a number of bytes above 0.")
    if not all(isinstance(kind, type) and issubclass(kind, NativeChange) for kind in declared.native_changes):
        raise scene.failure("`native_changes` must hold subclasses of NativeChange.")
    if has_address(scene.target) and not scene.driver.backs_off:
        raise scene.failure("`backs_off` is False, so `Store` would try a failing server again with no pause.")
    scene.note("The declarations agree with one another.")


def _is_within(pointer: str, patterns: tuple[str, ...]) -> bool:
    path = tuple(pointers.split(pointer))
    return any(pointers.covers(tuple(pointers.split(each)), path) for each in patterns)


@check(
    "default-store",
    kind="connector",
    risk="The library refuses these writes unless the owner waives its probe.",
    rests_on=(
        *("create-existing", "stale-update", "update-missing", "stale-delete", "stale-metadata"),
        *("race-create", "race-update", "validator-accepted"),
    ),
    contended=True,
    look_at="`sample` or `sample_for`, whose bodies the probe writes; `probe_races`",
)
def a_default_store_can_write(scene: Scene) -> None:
    """A `Store` with nothing waived must create, update and delete, so its probe must find nothing wrong."""
    store, name = Store(scene.driver, actor=scene.stage.actor), scene.new_name()
    if not scene.guarantees.proven and len({scene.driver.sample_for(name, marker).body for marker in "xy"}) == 1:
        raise scene.failure("`sample` gives the same body for different markers.")
    first = Put(scene.body("first"), content_type=scene.target.sample.content_type)
    changes: list[tuple[str, Change, str | None]]
    changes = [("create", first, "first"), ("update", Put(scene.body("second")), "second"), ("delete", Delete(), None)]
    for what, change, left in changes:
        if change is not first:
            scene.rest()
            scene.see()
        expected = ifmatch.ABSENT if change is first else calls.snapshot(scene, store)
        result = calls.call(scene, what, partial(store.mutate, name, expected, change))
        if isinstance(result, NotWritten) and result.reason in ("unenforced", "invalid"):
            raise scene.failure(f"A default Store refuses to {what}. {result}")
        if not (left is None and isinstance(result, UnknownOutcome) and scene.target.goes(name)):
            calls.expect(scene, result, Applied, f"The {what}")
        scene.expect_stored(left)
    scene.note("A default Store created, updated and deleted.")
