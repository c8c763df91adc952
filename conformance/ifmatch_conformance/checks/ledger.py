"""A declared ledger, straight through the driver. Each entry is made in one process and asked for in another."""

from __future__ import annotations

import itertools
import time
from contextlib import suppress
from dataclasses import replace

from ifmatch.driver import Committed, Receipt, Record, Refused, Rejected, Reply
from ifmatch.limits import MAX_OPERATION_ID
from ifmatch.toolkit import direct

from ..drivers import in_words
from ..results import Inconclusive, Unsupported
from ..scene import Scene, check, writes
from ..scene.crowd import crowd
from ..scene.process import ProcessDriver
from ..scene.writes import FIRST, Holding, Write, a, entry_in_words, lookup
from ..target import Target

# A backdated entry has this long left, which is more than a run takes or two clocks differ.
_SPARE_SECONDS = 3600
_MOST_BACKDATED_SECONDS = 10 * 365 * 24 * 3600
# Enough to set off a ledger that prunes at every hundredth write.
_PRUNING_WRITES = 130
# More than a ledger that is capped for each resource commonly keeps.
_REWRITES, _THOROUGH_REWRITES = 300, 1100
_UUID = "0f8fad5b-d9cb-469f-a165-70867728950e"


def _has_ledger(target: Target) -> bool:
    return target.guarantees.receipts == "ledger"


def _produced(scene: Scene, committed: Committed) -> Record | None:
    """The state after a write that nothing has followed yet."""
    if direct.condition_in(committed.state):
        return committed.state
    now = scene.look(strong=True)
    return now.record if now else None


def _expect_entry(scene: Scene, write: Write, produced: Record | None, when: str, *, seal: bool = False) -> None:
    entry = lookup(scene, write.attempt, seal=seal)
    if entry is None or not entry.committed:
        raise scene.failure(f"{when}, the lookup of a committed {write.kind} gave: {entry_in_words(entry)}.")
    if entry.request != write.receipt.request:
        raise scene.failure(f"{when}, the entry of {a(write.kind)} names another request than its receipt did.")
    if entry.state is None and direct.condition_in(produced) and not scene.target.speaks_http:
        raise scene.failure(f"{when}, the entry of {a(write.kind)} lacks the state that it produced.")
    _expect_state(scene, entry.state, produced, f"{when}, the entry of {a(write.kind)}")


def _expect_state(scene: Scene, given: Record | None, produced: Record | None, what: str) -> None:
    """A state that a ledger gives becomes the caller's `new_version`."""
    condition = direct.condition_in(given)
    other_body = given and produced and None not in (given.body, produced.body) and given.body != produced.body
    if other_body or (condition and condition != direct.condition_in(produced)):
        raise scene.failure(f"{what} gives another state than the one that this write produced.")


def _expect_untouched(scene: Scene, write: Write, what: str) -> None:
    if (found := Holding.of(scene.look(write.attempt.resource))) != write.before:
        raise scene.failure(f"{what} left {found}.")


def _expect_shut_out(scene: Scene, write: Write, what: str) -> None:
    """The write's condition is true, and its id is taken."""
    for driver in (scene.elsewhere, scene.driver):
        reply = write.send(scene, driver)
        _expect_untouched(scene, write, what)
        if not _says_reused(reply):
            scene.expect_refused(reply, what)


def _says_reused(reply: Reply) -> bool:
    return isinstance(reply, Rejected) and reply.reason == "operation_id_reused"


@check(
    "ledger-replay",
    risk="A write that is sent again can commit twice, or be reported as a conflict although it committed.",
    needs=_has_ledger,
    look_at="`write` and `lookup`: record `attempt.receipt` for every kind of write, and look for it first",
)
def each_write_is_recorded_and_replayed(scene: Scene) -> None:
    """Every kind of write must get an entry that outlasts later writes, and a replay must get its result."""
    can_ask = writes.can_be_asked(scene)
    for kind in writes.kinds_of(scene):
        scene.timeline.clear()
        first = (write := writes.fresh(scene, kind)).commit(scene)
        if first.replayed:
            raise scene.failure(f"The first attempt of {a(kind)} was marked as `replayed`.")
        produced = _produced(scene, first)
        # With the resource as it was, a create's condition is true again, and so is a version made of the content.
        for when, text in (("At once", ...), ("After later writes", FIRST), ("After a delete", None)):
            if text is not ...:
                scene.rival_removes() if text is None else scene.rival_writes(text)
            if can_ask:
                _expect_entry(scene, write, produced, when)
            held = scene.look(strong=True)
            reply = write.send(scene, scene.elsewhere, actor="replay")
            what = f"{when}, the replay of a committed {kind}"
            if isinstance(reply, Refused) or _says_reused(reply):
                raise scene.failure(f"{what} was {in_words(reply)}.")
            replay = scene.expect_committed(reply, what)
            if scene.look(strong=True) != held:
                raise scene.failure(f"{what} wrote again.")
            if can_ask and not replay.replayed:
                raise scene.failure(f"{what} was not marked as `replayed`.")
            if can_ask and replay.state is None and direct.condition_in(first.state):
                raise scene.failure(f"{what} lacks the state that the first attempt gave.")
            _expect_state(scene, replay.state, produced, what)
    if can_ask:
        unchanged = writes.fresh(scene, "update", FIRST)
        _expect_entry(scene, unchanged, _produced(scene, unchanged.commit(scene)), "With the same bytes stored")
    scene.note(f"Each kind of write was replayed{' and looked up' if can_ask else ''}, also after later writes.")


@check(
    "ledger-refusal",
    risk="A write that was refused can later be reported as applied.",
    needs=_has_ledger,
    rests_on=("stale-update", "create-existing", "stale-delete", "update-missing"),
    look_at="`write`: roll the entry back when the condition is false",
)
def a_refusal_leaves_no_receipt(scene: Scene) -> None:
    """A refused write of any kind must not be recorded as committed, whether its resource had changed or gone."""
    for kind, left in itertools.product(writes.kinds_of(scene), ("theirs", None)):
        if kind == "create" and left is None:
            continue
        scene.timeline.clear()
        write = writes.fresh(scene, kind)
        scene.rival_removes() if left is None else scene.rival_writes(left)
        scene.expect_refused(write.send(scene), "A write under a false condition")
        # The next write on that connection commits whatever the refused one left open.
        writes.fresh(scene, "create").commit(scene)
        if (entry := lookup(scene, write.attempt)) and entry.committed:
            raise scene.failure(f"A refused {kind} has an entry that says committed.")
        scene.expect_refused(write.send(scene, scene.elsewhere, actor="replay"), "Its replay")
        scene.expect_stored(left, write.attempt.resource)


@check(
    "ledger-used-id",
    risk="A new write under an old operation id can be made, or be reported as applied and never be made.",
    needs=_has_ledger,
    look_at="`write`: an entry is keyed by actor and id alone, and is a replay only if its `request` is the same",
)
def a_used_id_takes_no_other_request(scene: Scene) -> None:
    """No other request of any kind, to any resource, may commit under a used id or change its entry."""
    can_ask = writes.can_be_asked(scene)
    for firsts_kind in ("create", "delete"):
        produced = _produced(scene, (first := writes.fresh(scene, firsts_kind)).commit(scene))
        same = scene.look(strong=True)
        others = [writes.plan(scene, "update" if same else "create", same, "another")]
        others += [writes.fresh(scene, kind, "another") for kind in writes.kinds_of(scene)]
        for other in (each.under(first.receipt) for each in others):
            _expect_shut_out(scene, other, "Another request under a used id")
            for seal in (False, True) if can_ask else ():
                entry = lookup(scene, other.attempt, seal=seal)
                if entry is None or entry.request == other.receipt.request:
                    found = "no entry" if entry is None else "the request that was asked about"
                    raise scene.failure(f"A lookup of another request under a used id gave {found}, not the first.")
        if can_ask:
            _expect_entry(scene, first, produced, "After other requests under its id")


@check(
    "ledger-scope",
    risk="One caller's operation can be taken for another's, and so be refused or reported as applied.",
    needs=_has_ledger,
    look_at="the ledger's key: the actor and the operation id, each whole and compared exactly",
)
def ids_and_actors_are_kept_apart(scene: Scene) -> None:
    """Operations whose actors or ids differ, however little, must each commit and have their own entry."""
    can_ask, stem = writes.can_be_asked(scene), scene.new_name()
    long = stem.ljust(MAX_OPERATION_ID - 1, "x")
    ids = ["id", "ID", "id ", "i_", "i%", "id'\"\\;--", "idé", "ide\u0301", "1", "01", f"{long}1", f"{long}2"]
    # A column of another type than text takes several spellings for one value.
    spellings = [_UUID, _UUID.upper(), _UUID.replace("-", ""), "2.5", "2.50"]
    keys = [(stem, each) for each in ids + spellings]
    keys += [(actor, stem) for actor in spellings]
    keys += [(actor, "id") for actor in (stem.upper(), f"{stem} ", f"{stem}'é", f"{long}1", f"{long}2")]
    keys += [("", stem), (stem, stem)]
    for joint in ("", ":", "/", "|", "-", " "):
        keys += [(f"{stem}{joint}a", "b"), (stem, f"a{joint}b")]
    committed = []
    for actor, operation_id in keys:
        scene.timeline.clear()
        write = writes.fresh(scene, "create").under(Receipt(actor, operation_id, ""))
        what = f"A create by {actor.replace(stem, 'name')[-20:]!r} under {operation_id.replace(stem, 'name')[-20:]!r}"
        reply = write.send(scene)
        if isinstance(reply, Refused) or _says_reused(reply) or (isinstance(reply, Committed) and reply.replayed):
            raise scene.failure(f"{what}, an id that this actor had not used, was taken for another operation.")
        committed.append((write, _produced(scene, scene.expect_committed(reply, what))))
        scene.expect_stored("ours")
    for write, produced in committed if can_ask else ():
        _expect_entry(scene, write, produced, "Beside operations with a like actor or id")
    strangers = replace(committed[0][0].attempt, receipt=Receipt(f"{stem}-stranger", "id", ""))
    if lookup(scene, strangers) is not None:
        raise scene.failure("A lookup gave the entry of another actor.")
    scene.note(f"{len(keys)} operations with like actors and ids were kept apart.")


@check(
    "ledger-seal",
    risk="A write that was reported as never made can still commit, or one that committed be reported as not made.",
    needs=_has_ledger,
    alone=True,
    look_at="`lookup`: with `seal`, commit an entry if there is none; without it, change nothing",
)
def a_sealed_id_never_commits(scene: Scene) -> None:
    """A seal must shut out every kind of write under its id, and a plain lookup or a late seal must change nothing."""
    if not writes.can_be_asked(scene):
        raise Unsupported("The ledger cannot be asked, and answers only to the request itself.")
    sealed = 0
    for kind in writes.kinds_of(scene):
        scene.timeline.clear()
        write = writes.fresh(scene, kind)
        if entry := lookup(scene, write.attempt, scene.driver):
            raise scene.failure(f"A lookup of an unused id, with no `seal`, gave: {entry_in_words(entry)}.")
        produced = _produced(
            scene,
            scene.expect_committed(
                write.send(scene, scene.elsewhere), f"{a(kind).capitalize()} whose id was only looked up"
            ),
        )
        for driver in (scene.driver, scene.elsewhere):
            if (entry := lookup(scene, write.attempt, driver)) is None:
                raise scene.failure(f"The lookup of a committed {kind} gave no entry.")
        _expect_entry(scene, write, produced, "With `seal`", seal=True)
        _expect_entry(scene, write, produced, "After a seal")
        write = writes.fresh(scene, kind)
        if (entry := lookup(scene, write.attempt, scene.driver, seal=True)) is None:
            if lookup(scene, write.attempt) is not None:
                raise scene.failure("A seal was recorded, and `lookup` did not return it.")
            continue
        sealed += 1
        for when in ("The seal of an unused id", "A later lookup", "A second seal"):
            if entry is None or entry.committed or entry.request != write.receipt.request:
                found = entry_in_words(entry) + (" for another request" if entry and not entry.committed else "")
                raise scene.failure(f"{when} gave: {found}.")
            _expect_shut_out(scene, write, "A write under a sealed id")
            entry = lookup(scene, write.attempt, seal=when == "A later lookup")
    if not sealed:
        raise Unsupported("The ledger seals no id, so a write that never arrived stays unknown.")


def _backdate(scene: Scene, entered: list[Write]) -> float:
    """Brings entries near the end of their time, if that can be done, and writes on. Returns the seconds added."""
    seconds = min(scene.guarantees.ledger_seconds - _SPARE_SECONDS, _MOST_BACKDATED_SECONDS)
    entries = [(each.receipt.actor, each.receipt.operation_id) for each in entered]
    if seconds <= 0:
        return 0
    if not (moved := scene.target.backdate(entries, seconds)):
        with suppress(Unsupported):
            moved = scene.stage.postgres().backdate(entries, seconds)
    if not moved:
        return 0
    for write in itertools.islice(writes.many(scene, "create"), _PRUNING_WRITES):
        scene.expect_committed(write.send(scene), "A create of a new name")
    return seconds


def _outlast_rewrites(scene: Scene) -> None:
    """An entry must stay however many writes to its own resource follow it."""
    stage = scene.stage
    give_up = time.monotonic() + (120 if stage.thorough else 0.5 if scene.target.speaks_http else 5)
    (first := writes.fresh(scene, "update")).commit(scene)
    count = 0
    while count < (_THOROUGH_REWRITES if stage.thorough else _REWRITES) and time.monotonic() < give_up:
        scene.timeline.clear()
        writes.plan(scene, "update", scene.see(), f"text {count}").commit(scene)
        count += 1
    reply = first.send(scene, scene.elsewhere, actor="replay")
    if stage.age > scene.guarantees.ledger_seconds:
        return
    if isinstance(reply, Refused):
        raise scene.failure(f"After {count} more writes to its resource, the entry of an update was gone.")
    scene.expect_committed(reply, "A replay")
    scene.note(f"An entry outlasted {count} writes to its own resource.")


@check(
    "ledger-retention",
    risk="An entry can go before its declared time, and a write that is sent again then commits twice.",
    needs=_has_ledger,
    contended=True,
    look_at="`ledger_seconds`, and whatever prunes the ledger: by age alone",
)
def entries_last(scene: Scene) -> None:
    """Entries and seals must last their time, through deletes, many writes and another driver's opening and closing."""
    declared = scene.guarantees.ledger_seconds
    if declared <= 0:
        raise Unsupported("`ledger_seconds` is 0, so Store never counts on an entry being there.")
    unsent = writes.fresh(scene, "create")
    was_sealed = lookup(scene, unsent.attempt, seal=True) is not None
    orphans = []
    for kind in writes.kinds_of(scene):
        (write := writes.fresh(scene, kind)).commit(scene)
        scene.rival_removes()
        orphans.append(write)
    backdated = _backdate(scene, [unsent, *orphans])
    creates = crowd(scene)
    if source := scene.target.source:
        with scene.step("another driver", "open, write and close"):
            driver = source.open()
            try:
                writes.fresh(scene, "create").send(scene, scene.wrap(driver))
            finally:
                driver.close()
        if backdated:
            # In another time zone, which a ledger that prunes by its client's local time is off by.
            with scene.step("another process", "open"), suppress(Inconclusive):
                ProcessDriver(source, scene.guarantees).close()
    if scene.stage.age + backdated > declared:
        raise Unsupported(f"The run has taken longer than the {declared:g} s for which entries are kept.")
    for attempt in itertools.islice(creates, 3):
        if isinstance(reply := scene.send(attempt, "replay a create", driver=scene.elsewhere), Refused):
            raise scene.failure(f"After {len(creates)} writes in {scene.stage.age:.0f} s, an entry was gone.")
        scene.expect_committed(reply, "A replay")
    when = f"At an age of {backdated:.0f} s out of {declared:g} s, and after" if backdated else "After"
    for write in orphans:
        what = f"{when} another driver was opened, the replay of {a(write.kind)} whose resource is gone"
        if isinstance(reply := write.send(scene, scene.elsewhere, actor="replay"), Refused):
            raise scene.failure(f"{what} was refused, so its entry had gone too.")
        scene.expect_committed(reply, what)
        if scene.look(write.attempt.resource):
            raise scene.failure(f"{what} wrote again.")
    if was_sealed:
        _expect_shut_out(scene, unsent, "A write under an id that was sealed a while ago")
    scene.measured.update(writes=len(creates), backdated_seconds=backdated)
    scene.note(f"The oldest entries outlasted {len(creates)} writes.")
    if backdated:
        scene.note(f"Entries that were backdated by {backdated:.0f} s stayed too.")
    else:
        scene.note("No entry could be backdated, so pruning by age was not tried.")
    _outlast_rewrites(scene)
