"""A call is held at each of its steps in turn, while a rival in another process makes a whole call of its own.

Unlike a race, this leaves nothing to chance: a gap between two requests is found however short it is.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from typing import TypeVar

from ifmatch import Driver, ReadFailed
from ifmatch.driver import Ambiguous, Committed, LedgerEntry, Record, Refused, Rejected, Reply
from ifmatch.toolkit import direct

from ...drivers import in_words
from ...results import Check, DriverFailed, Inconclusive, Unexpected
from ...scene import Scene, check, threads, writes
from ...scene.connection import Connection, has_address, has_connection, large_size
from ...scene.process import ProcessDriver
from ...scene.writes import FIRST, Holding, Write, WriteKind, a
from ...target import Target

_T = TypeVar("_T")


# Longer than the lock timeouts that connectors commonly set.
_LONG_WAIT_SECONDS = 11
# Enough to come round to each connection of a usual pool.
_LATER_WRITES = 12


def _connect(scene: Scene) -> Connection:
    """With the time of a usual write measured, which decides how long a step waits for its rival."""
    connection = Connection(scene)
    for _ in range(2):
        connection.undisturbed(partial(writes.fresh(scene, "create").send, scene))
    return connection


def _trials(
    scene: Scene, connection: Connection, kind: WriteKind, rival_for: Callable[[Write], Callable[[], _T]], size: int = 0
) -> Iterator[tuple[Write, Reply, _T]]:
    """For each step of a write, or a few of a large one: the write, its reply, and what the rival's call gave."""
    supply = writes.many(scene, kind, size=size)
    if size:
        connection.undisturbed(partial(next(supply).send, scene))
    for step in connection.some_replies() if size else connection.steps(gaps=True):
        write = next(supply)
        reply, given = connection.overtaken(step, partial(write.send, scene, once=True), rival_for(write))
        if given:
            scene.measured["trials"] = int(scene.measured.get("trials", 0)) + 1
            yield write, reply, given[0]


def _as_rival(scene: Scene, write: Write) -> Callable[[], tuple[Write, Reply]]:
    return lambda: (write, write.send(scene, scene.elsewhere, actor="rival", once=True))


def _expect_clear(scene: Scene, *replies: Reply) -> None:
    """To lose to a rival is no error."""
    for reply in replies:
        problem = None if isinstance(reply, Committed | Refused) else scene.unclear(reply, "A write that met another")
        if isinstance(problem, Unexpected):
            raise problem


def _contest(scene: Scene, connection: Connection, kind: WriteKind, rivals_kind: WriteKind, size: int = 0) -> None:
    def rival_for(write: Write) -> Callable[[], tuple[Write, Reply]]:
        return _as_rival(scene, writes.plan(scene, rivals_kind, write.seen, "theirs"))

    decided = False
    for ours, reply, (theirs, rivals_reply) in _trials(scene, connection, kind, rival_for, size):
        both = (ours, reply), (theirs, rivals_reply)
        winners = [write.after for write, said in both if isinstance(said, Committed)]
        possible = winners or [ours.before, *(write.after for write, said in both if isinstance(said, Ambiguous))]
        now = scene.look(driver=scene.elsewhere)
        all_refused = isinstance(reply, Refused) and isinstance(rivals_reply, Refused) and now == ours.seen
        if len(winners) > 1 or Holding.of(now) not in possible or all_refused:
            for step in scene.timeline:
                step.culprit = step.actor in ("writer", "rival")
            raise scene.failure(
                f"Under one condition, the {kind} was {in_words(reply)}, the rival's {rivals_kind} was "
                f"{in_words(rivals_reply)}, and the store holds {Holding.of(now)}."
            )
        _expect_clear(scene, reply, rivals_reply)
        decided |= bool(winners)
    if not decided:
        raise Inconclusive(f"Neither the {kind} nor its rival was ever accepted.")


def _expect_own_state(scene: Scene, connection: Connection, kind: WriteKind) -> None:
    """A rival overwrites whatever it finds, so at the later steps it follows our commit."""

    def overwrite() -> None:
        scene.rest()
        connection.rival_stores("the rival's")

    for _, reply, _ in _trials(scene, connection, kind, lambda _: overwrite):
        if isinstance(reply, Committed) and reply.state and (now := scene.look()) and now.text == "the rival's":
            rivals_body = reply.state.body is not None and reply.state.body == now.record.body
            if rivals_body or (direct.condition_in(reply.state) and reply.state.token == now.record.token):
                raise scene.failure(f"The {kind} gave the rival's later state as its own.", DriverFailed)


def _overtaken(
    check_id: str, kind: WriteKind, rests_on: tuple[str, ...], needs: Callable[[Target], object] = has_connection
) -> Check:
    def story(scene: Scene) -> None:
        connection = _connect(scene)
        # A server can ignore the condition of one kind of write alone, and only that kind's check is to fail then.
        _contest(scene, connection, kind, kind if kind == "create" else "update")
        if kind in ("delete", "metadata edit"):
            _contest(scene, connection, "update", kind)
            _contest(scene, connection, kind, kind)
        if kind == "update" and writes.WITHOUT_ATTRIBUTES in writes.kinds_of(scene):
            _contest(scene, connection, writes.WITHOUT_ATTRIBUTES, kind)
            _expect_own_state(scene, connection, writes.WITHOUT_ATTRIBUTES)
        if kind in ("create", "update") and (size := large_size(scene)):
            _contest(scene, connection, kind, kind, size)
        if kind != "delete":
            _expect_own_state(scene, connection, kind)
        scene.note(f"In {scene.measured['trials']} trials, at most one write won, and each reply was true.")

    story.__doc__ = f"Of {a(kind)} and a rival's write between any two of its steps, at most one may win."
    return check(
        check_id,
        risk=f"{a(kind).capitalize()} and a write by another process can both be told yes, and one is lost.",
        needs=needs,
        rests_on=rests_on,
        look_at="`write`: the backend must compare in the statement that writes, or under a lock of its own",
    )(story)


def _own_process(scene: Scene) -> Driver:
    """A driver in another process that no other check uses, so that its next call gets the connection of its last."""
    assert scene.target.source is not None
    with suppress(Inconclusive):
        return scene.wrap(scene.cleanup.enter_context(closing(ProcessDriver(scene.target.source, scene.guarantees))))
    return scene.elsewhere


def _expect_undone(scene: Scene, write: Write, reply: Reply, driver: Driver) -> None:
    """In some databases a lock timeout leaves the transaction open, and the connection's next write commits it."""
    for _ in range(_LATER_WRITES):
        writes.fresh(scene, "create").send(scene, driver, actor="rival")
    # Before the read, as an ambiguous write may still commit.
    entry = writes.lookup(scene, write.attempt) if scene.guarantees.receipts == "ledger" else None
    what = f"{a(write.kind).capitalize()} that met a lock was {in_words(reply)}. After its driver's later writes,"
    landed = Holding.of(scene.look(write.attempt.resource)) == write.after
    if landed and isinstance(reply, Rejected):
        raise scene.failure(f"{what} it is stored.")
    if entry and entry.committed and not landed:
        raise scene.failure(f"{what} its entry says committed, and it is not stored.")


@check(
    "lock-wait",
    risk="While another writer holds a lock, a true condition can be called false, or a resource missing.",
    needs=has_address,
    rests_on=("overtaken-update",),
    look_at='`write`, `read` and `lookup`: a lock that cannot be had is "busy", never `Refused` or None, and the '
    "transaction that waited for it must be rolled back",
)
def a_lock_is_no_answer(scene: Scene) -> None:
    """Beside a write that stalls at any step and never commits, other calls must wait, be busy or tell the truth."""
    connection = _connect(scene)

    def unless_busy(call: Callable[[], object]) -> object:
        try:
            return call()
        except ReadFailed as error:
            return error

    def trial(kind: WriteKind, rivals_kind: WriteKind, step: int, seconds: float | None = None) -> bool:
        """Whether the rivals were still waiting when the stalled write ended."""
        scene.timeline.clear()
        ours = writes.fresh(scene, kind)
        theirs = writes.plan(scene, rivals_kind, ours.seen, "theirs")
        beside, rival = f"Beside a stalled {kind}", _own_process(scene) if seconds else scene.elsewhere
        calls: list[Callable[[], object]] = [
            partial(theirs.send, scene, rival, actor="rival", once=True),
            partial(scene.look, driver=scene.elsewhere),
            partial(writes.lookup, scene, ours.attempt, seal=True) if scene.guarantees.receipts == "ledger" else dict,
        ]
        results, waited = connection.abandoned(
            step,
            partial(ours.send, scene, once=True),
            lambda: threads.finish(threads.start(partial(unless_busy, call)) for call in calls),
            seconds,
        )
        for reply, found, entry in results:
            if found is None and None not in (ours.before.text, ours.after.text, theirs.after.text):
                raise scene.failure(f"{beside}, a read gave None for a resource that exists.")
            if isinstance(reply, Refused) and scene.look(driver=scene.elsewhere) == ours.seen:
                raise scene.failure(f"{beside} that never committed, {a(rivals_kind)} was refused on a true condition.")
            if isinstance(entry, LedgerEntry) and entry != writes.lookup(scene, ours.attempt):
                raise scene.failure(f"{beside}, a seal gave an entry that the ledger does not hold.")
            if isinstance(reply, Rejected | Ambiguous):
                _expect_undone(scene, theirs, reply, rival)
        return waited

    if blocking := [step for step in connection.steps(gaps=True) if trial("update", "update", step)]:
        trial("update", "update", blocking[-1], _LONG_WAIT_SECONDS)
    pairs: list[tuple[WriteKind, WriteKind]] = [("create", "create"), ("delete", "update")]
    pairs += [("update", each) for each in writes.kinds_of(scene) if each not in ("create", "update")]
    for pair in pairs:
        for step in connection.steps(gaps=True):
            trial(*pair, step)
    held_up = f"others up at {len(blocking)} of its steps" if blocking else "nobody up"
    scene.note(f"A stalled update held {held_up}, and no answer was false.")


overtaken_create = _overtaken("overtaken-create", "create", ("create-existing",))
overtaken_update = _overtaken("overtaken-update", "update", ("stale-update", "validator-changes"))
overtaken_delete = _overtaken("overtaken-delete", "delete", ("stale-delete", "update-missing"))
overtaken_metadata = _overtaken(
    "overtaken-metadata",
    "metadata edit",
    ("stale-metadata",),
    lambda target: has_connection(target) and target.guarantees.metadata_covered,
)


@check(
    "overtaken-read",
    risk="A read can mix two states, so that a write puts back an old body or old attributes under a new version.",
    needs=has_connection,
    rests_on=("validator-changes",),
    look_at="`read` and `head`: take every field of the `Record` from one statement or one reply",
)
def a_read_is_of_one_state(scene: Scene) -> None:
    """With a rival's write between any two steps of a read or a head, every field must come from one state."""
    connection = _connect(scene)

    def rewrite(states: list[Record]) -> None:
        """Changes all that a record has: the instance and the body, and then the attributes and the trail."""
        if scene.guarantees.identity:
            connection.rival_stores(None)
        connection.rival_stores("the second")
        for kind in (each for each in writes.kinds_of(scene) if each in ("update", "metadata edit")):
            states.append((seen := scene.see(driver=scene.elsewhere)).record)
            writes.plan(scene, kind, seen, "the third one").send(scene, scene.elsewhere, actor="rival")
            scene.rest()
        states.append(scene.see(driver=scene.elsewhere).record)

    def read(method: str, driver: Driver) -> Record | None:
        with scene.step("reader", method):
            return scene.ask(method, lambda: getattr(driver, method)(scene.name))  # type: ignore[no-any-return]

    for method in ("read", "head"):
        supply = scene.starts(FIRST, creates=False, batch=3)
        for step in connection.steps(gaps=True):
            seen = next(supply)
            assert seen is not None
            scene.timeline.clear()
            states = [seen.record]
            try:
                found, _ = connection.overtaken(step, partial(read, method), partial(rewrite, states))
            except ReadFailed:  # a driver may give up rather than mix two states
                continue
            if found is None and not scene.guarantees.identity:
                raise scene.failure(f"`{method}` gave None for a resource that was being overwritten.")
            agreements = [_agree(found, each) for each in states if found and each.token == found.token]
            if agreements and not any(agreements):
                raise scene.failure(f"`{method}` gave the validator of one state with other fields of another.")
    if has_address(scene.target):
        _expect_reads_apart(scene, connection, read)
    if size := large_size(scene):
        _overtake_large_read(scene, connection, size, partial(read, "read"))
    scene.note("Each read and each head gave one state.")


def _expect_reads_apart(scene: Scene, connection: Connection, read: Callable[[str, Driver], Record | None]) -> None:
    """A read that begins after a write may not be given the answer of one that is still on its way."""

    def write_and_read(method: str) -> Record | None:
        connection.rival_stores("the second")
        with suppress(ReadFailed):
            return read(method, connection.driver)
        return None

    for method in ("read", "head"):
        for step in connection.steps(gaps=True):
            scene.timeline.clear()
            old = scene.create(FIRST).record
            with suppress(ReadFailed):
                _, later = connection.overtaken(step, partial(read, method), partial(write_and_read, method))
                if any(each and each.token == old.token != scene.see().record.token for each in later):
                    raise scene.failure(f"A `{method}` that began after a write gave what an earlier one had fetched.")


def _overtake_large_read(
    scene: Scene, connection: Connection, size: int, read: Callable[[Driver], Record | None]
) -> None:
    """Each state has the same size and other bytes throughout, so pieces of two show only as a damaged body."""
    began, seen = scene.now(), scene.create("text 0", size=size)
    seconds = 1 + 3 * (scene.now() - began)
    connection.undisturbed(read)
    for number, step in enumerate(connection.some_replies(), 1):
        scene.timeline.clear()
        rival = _as_rival(scene, writes.plan(scene, "update", seen, f"text {number}", size=size))
        try:
            found, _ = connection.overtaken(step, read, rival, seconds)
        except ReadFailed:
            seen = scene.see()
            continue
        if found is None:
            raise scene.failure("`read` gave None for a large resource that was being overwritten.")
        states = [seen.record, (seen := scene.see()).record]
        agreements = [_agree(found, each) for each in states if each.token == found.token]
        if agreements and not any(agreements):
            raise scene.failure("`read` of a large body gave the validator of one state with pieces of another.")


def _agree(found: Record, state: Record) -> bool:
    same_body = found.body is None or found.body == state.body
    described = [(each.instance, each.attributes.metadata, each.trail) for each in (found, state)]
    return same_body and described[0] == described[1]


@check(
    "overtaken-id",
    risk="Two processes that use one operation id can both commit, or a write can commit after its id was sealed.",
    needs=lambda target: has_connection(target) and target.guarantees.receipts == "ledger",
    rests_on=("ledger-used-id", "ledger-seal"),
    look_at="`write` and `lookup`: claim the id with an insert under a unique key, in the transaction of the write",
)
def one_use_of_an_id_wins(scene: Scene) -> None:
    """With a seal, a duplicate or another request under its id between any two steps of a write, one use may win."""
    connection = _connect(scene)

    def other_request(write: Write) -> Callable[[], tuple[Write, Reply]]:
        other = writes.fresh(scene, "create").under(write.receipt)
        scene.name = write.attempt.resource
        return _as_rival(scene, other)

    for ours, reply, (theirs, rivals_reply) in _trials(scene, connection, "update", other_request):
        landed = [each.has_landed(scene, scene.look(each.attempt.resource)) for each in (ours, theirs)]
        told = [isinstance(each, Committed) for each in (reply, rivals_reply)]
        if all(landed) or any(yes and not stored for yes, stored in zip(told, landed, strict=True)):
            raise scene.failure(
                f"Two requests under one id were {in_words(reply)} and {in_words(rivals_reply)}, and {sum(landed)} "
                "of them landed."
            )
    for ours, reply, (_, rivals_reply) in _trials(scene, connection, "update", partial(_as_rival, scene)):
        stored = (now := scene.see()).record.token
        given = {each.state.token for each in (reply, rivals_reply) if isinstance(each, Committed) and each.state}
        if not ours.has_landed(scene, now) or len(given - {None}) > 1:
            raise scene.failure(
                f"One request, sent twice, was {in_words(reply)} and {in_words(rivals_reply)}, with {len(given)} "
                f"new validators. The store holds {Holding.of(now)} at {stored}."
            )
        _expect_clear(scene, reply, rivals_reply)
    scene.note("Of two requests under one id, one at most committed, and a duplicate committed once.")
    if writes.can_be_asked(scene):
        _contest_seals(scene, connection)


def _contest_seals(scene: Scene, connection: Connection) -> None:
    def seal(write: Write, driver: Driver | None = None) -> LedgerEntry | None:
        try:
            return writes.lookup(scene, write.attempt, driver, seal=True)
        except ReadFailed as error:
            if error.reason in ("busy", "throttled") or error.provider.status:
                return None
            raise Unexpected(f"A seal that met a write under its id ended in: {error}") from None

    def judge(write: Write, reply: Reply, entry: LedgerEntry | None) -> None:
        landed = write.has_landed(scene, scene.look(driver=scene.elsewhere))
        last = writes.lookup(scene, write.attempt)
        claims = [each.committed for each in (entry, last) if each is not None]
        claims += [] if isinstance(reply, Ambiguous) else [isinstance(reply, Committed)]
        if any(claim != landed for claim in claims):
            raise scene.failure(
                f"The {write.kind} was {in_words(reply)} and {'landed' if landed else 'did not land'}. The seal gave: "
                f"{writes.entry_in_words(entry)}, and a later lookup: {writes.entry_in_words(last)}."
            )
        _expect_clear(scene, reply)

    for kind in writes.kinds_of(scene):
        for write, reply, entry in _trials(scene, connection, kind, lambda write: partial(seal, write)):
            judge(write, reply, entry)
    supply = writes.many(scene, "create")
    for step in connection.steps(gaps=True):
        write = next(supply)
        entry, replies = connection.overtaken(step, partial(seal, write), _as_rival(scene, write))
        for _, reply in replies:
            judge(write, reply, entry)
    scene.note("No write committed beside a seal of its id.")
