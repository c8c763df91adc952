"""The connection breaks or the server fails at each step of a call, and the driver's word is judged by the store."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from ifmatch import Driver, ReadFailed
from ifmatch.driver import Ambiguous, Committed, LedgerEntry, Record, Refused, Rejected, Reply
from ifmatch.toolkit import direct

from ...drivers import in_words, is_deferred
from ...relay import postgres
from ...results import Check, DriverFailed, Inconclusive, Unsupported
from ...scene import Scene, Seen, check, writes
from ...scene.connection import Connection, has_address, has_connection, large_size
from ...scene.writes import Holding, Write, WriteKind, a
from ...target import Target

# Longer than the 30 s for which connection pools commonly wait for a server before they give up.
_LONG_OUTAGE_SECONDS = 35
_PASSING = ("unreachable", "throttled", "busy")


def _is_cut_short(given: Record | None, stored: Seen) -> bool:
    token, whole = given and given.token, stored.record.token or ""
    return bool(token and token != whole and whole.startswith(token))


class _Cuts:
    """The trials of one kind of write. Each is on a resource of its own."""

    def __init__(self, scene: Scene, kind: WriteKind) -> None:
        self._scene, self._kind = scene, kind
        self._connection = Connection(scene)
        self._can_ask = writes.can_be_asked(scene)
        self._writes = writes.many(scene, kind)
        self.trials = 0

    def run(self) -> None:
        connection, scene = self._connection, self._scene
        write, send = self._next()
        reply = connection.undisturbed(send)
        if is_deferred(reply):
            raise Unsupported(f"The server puts {a(self._kind)} off, so no step of the call is the commit.")
        scene.expect_committed(reply, f"{a(self._kind).capitalize()} under a true condition")
        self._judge(write, reply)
        landed = {step: self._cut(step) for step in connection.steps()}
        commit = next((step for step, (at_the_cut, _) in landed.items() if at_the_cut), None)
        if commit is None:
            raise Inconclusive(f"No cut came between the commit of {a(self._kind)} and its reply.")
        scene.measured["steps"] = len(landed) - 1
        # A pool's own traffic can shift the steps, so only a resend that shows every time counts.
        if commit > 1 and landed[commit - 1][1] and all(self._cut(commit - 1) == (False, True) for _ in range(3)):
            raise scene.failure(
                f"The committing request was lost, and yet the {self._kind} landed: a hidden retry.", DriverFailed
            )
        for step in range(1, len(landed)):
            write, send = self._next()
            outage = partial(connection.outage, step, send)
            self._judge(write, outage(_LONG_OUTAGE_SECONDS) if step == commit else outage())
        for step in range(max(commit - 3, 1), commit + 1):
            for mishap in (partial(connection.cut, half=True), connection.late):
                write, send = self._next()
                self._judge(write, mishap(step, send))
        if self._kind != "metadata edit":
            for step in range(max(commit - 1, 1), commit + 1):
                self._mislead(step)
        for step in range(1, len(landed)):
            for write, reply in connection.errors_at(step, self._call):
                self._judge(write, reply)
        if has_address(scene.target) and self._kind in ("create", "update", "delete"):
            self._cut_futile()
        if self._kind in ("create", "update") and (size := large_size(scene)):
            self._cut_large(size)

    def _call(self) -> Callable[[Driver], tuple[Write, Reply]]:
        write, send = self._next()
        return lambda driver: (write, send(driver))

    def _disturbed(self, send: Callable[[Driver], Reply]) -> Iterator[Reply]:
        """The replies to one request that is sent again and again, and meets each mishap at each step."""
        for step in self._connection.steps():
            self.trials += 1
            yield from self._connection.errors_at(step, lambda: send, lasting=False)
            yield self._connection.cut(step, send)

    def _cut_futile(self) -> None:
        """A stale write and a replay take paths of their own, on which an error is no answer either."""
        scene, (write, send) = self._scene, self._next()
        scene.rival_writes("theirs")
        for reply in self._disturbed(send):
            if isinstance(reply, Committed):
                raise self._lie("had a false condition", reply)
            scene.expect_stored("theirs")
            scene.timeline.clear()
        if not self._can_ask:
            return
        self._expect_receipt(write, None, landed=False)
        write, send = self._next()
        first = write.commit(scene)
        for reply in self._disturbed(send):
            if isinstance(reply, Refused):
                raise self._lie("had committed before", reply)
            if isinstance(reply, Committed) and direct.condition_in(reply.state) != direct.condition_in(first.state):
                raise scene.failure(f"After {self._connection.mishap}, a replay gave another state.", DriverFailed)
            scene.timeline.clear()

    def _cut_large(self, size: int) -> None:
        """A body that is sent in pieces must still commit whole, or not at all."""
        self._writes = writes.many(self._scene, self._kind, size=size)
        write, send = self._next()
        reply = self._connection.undisturbed(send)
        steps = self._connection.some_replies()
        self._judge(write, reply)
        for step in steps:
            write, send = self._next()
            self._judge(write, self._connection.cut(step, send))

    def _next(self) -> tuple[Write, Callable[[Driver], Reply]]:
        self.trials += 1
        write = next(self._writes)
        return write, partial(write.send, self._scene, once=True)

    def _look(self) -> Seen | None:
        return self._scene.look(driver=self._scene.elsewhere)

    def _cut(self, step: int) -> tuple[bool, bool]:
        """Whether the write had landed at the cut, and whether it had in the end."""
        write, send = self._next()
        at_the_cut: list[Seen | None] = []
        reply = self._connection.cut(step, send, then=lambda: at_the_cut.append(self._look()))
        return any(Holding.of(seen) == write.after for seen in at_the_cut), self._judge(write, reply)

    def _mislead(self, step: int) -> None:
        """Before the driver learns of the cut, a rival undoes a write that landed, or makes one that did not."""
        write, send = self._next()
        landed: list[bool] = []

        def rival() -> None:
            landed.append(write.has_landed(self._scene, self._look()))
            self._scene.rest()
            self._connection.rival_stores((write.before if landed[0] else write.after).text)

        reply = self._connection.cut(step, send, then=rival)
        if landed and not self._scene.trouble:
            truth = "committed and was undone" if landed[0] else "was lost, a rival made the same change"
            if not isinstance(reply, Ambiguous) and landed[0] != isinstance(reply, Committed):
                raise self._lie(truth, reply)
            self._scene.expect_stored((write.before if landed[0] else write.after).text)

    def _judge(self, write: Write, reply: Reply) -> bool:
        """Whether the write landed."""
        scene, now = self._scene, self._look()
        landed, error = write.has_landed(scene, now), self._connection.error
        if isinstance(reply, Ambiguous):
            if reply.retry_after is not None and error in (None, postgres.SHUTDOWN):
                said = "The driver set `retry_after` for a broken connection, so a write that committed is sent again."
                raise scene.failure(said, DriverFailed)
        elif landed != isinstance(reply, Committed):
            raise self._lie("committed" if landed else "did not commit", reply)
        elif isinstance(reply, Refused) and now == write.seen and not self._is_sealed(write):
            raise self._lie("had a true condition", reply)
        elif isinstance(reply, Rejected) and reply.reason not in _PASSING and self._met_what_passes():
            raise self._lie("would succeed at another try", reply)
        if isinstance(reply, Committed) and now and _is_cut_short(reply.state, now):
            raise scene.failure("The driver took a part of a broken reply for the new validator.", DriverFailed)
        stays = has_address(scene.target) and not scene.guarantees.server_owned
        if (
            isinstance(reply, Committed)
            and now
            and stays
            and direct.condition_in(reply.state) not in (None, now.condition)
        ):
            raise scene.failure(f"The {self._kind} gave a state that the store does not hold.", DriverFailed)
        self._expect_receipt(write, now, landed=landed)
        return landed

    def _met_what_passes(self) -> bool:
        met, error = self._connection.met, self._connection.error
        return has_address(self._scene.target) and (error.passing if error else bool(met and not met.forwarded))

    def _is_sealed(self, write: Write) -> bool:
        return self._can_ask and writes.lookup(self._scene, write.attempt) is not None

    def _expect_receipt(self, write: Write, now: Seen | None, *, landed: bool) -> None:
        scene = self._scene
        if scene.guarantees.receipts == "trail" and now is not None:
            recorded = now.record.trail != (write.seen.record.trail if write.seen else "")
        elif self._can_ask:
            recorded = (entry := writes.lookup(scene, write.attempt)) is not None and entry.committed
        elif scene.guarantees.receipts == "ledger":
            again = write.send(scene, scene.elsewhere, actor="replay")
            landed, recorded = write.has_landed(scene, self._look()), isinstance(again, Committed)
            if not isinstance(again, Committed | Refused):
                return
        else:
            return
        # The server may have finished the write between the two reads.
        if recorded != landed and recorded != write.has_landed(scene, self._look()):
            found = "committed without its receipt" if landed else "did not commit, and has a receipt"
            raise scene.failure(f"The {self._kind} {found}. The two must commit in one transaction.", DriverFailed)

    def _lie(self, truth: str, reply: Reply) -> Exception:
        said = f"The {self._kind} {truth}, and after {self._connection.mishap} the driver said: {in_words(reply)}."
        return self._scene.failure(said, DriverFailed)


def _cut_check(check_id: str, kind: WriteKind, needs: Callable[[Target], object] = has_connection) -> Check:
    def story(scene: Scene) -> None:
        trials = 0
        for each in writes.kinds_of(scene)[::-1] if kind == "update" else [kind]:
            if each.startswith(kind):
                (cuts := _Cuts(scene, each)).run()
                trials += cuts.trials
        scene.measured["trials"] = trials
        scene.note(f"In {trials} trials over {scene.measured['steps']} steps, each reply agreed with the store.")

    story.__doc__ = f"Wherever the connection of {a(kind)} breaks, the reply and the receipt must agree with the store."
    return check(
        check_id,
        kind="fault",
        risk=f"After a broken connection, {a(kind)} can be reported wrongly, or be made twice.",
        needs=needs,
        look_at="`write`: from the moment the commit may have set out, every error is `Ambiguous`; before it, none is "
        '`Refused`, and one that can pass is "unreachable" or "busy". A transaction cannot go on over a new connection',
    )(story)


cut_create = _cut_check("cut-create", "create")
cut_update = _cut_check("cut-update", "update")
cut_delete = _cut_check("cut-delete", "delete")
cut_metadata = _cut_check(
    "cut-metadata", "metadata edit", lambda target: has_connection(target) and target.guarantees.metadata_covered
)


def sweep(
    scene: Scene,
    connection: Connection,
    method: str,
    trial: Callable[[], Callable[[Driver], None]],
    *,
    long: bool = False,
    lasting: bool = True,
) -> None:
    """`trial` sets one up, and gives the call, which judges its own result. Raising `ReadFailed` is right too.

    A `long` call is broken only at some of its steps. Without `lasting`, the server's errors are all of the kind
    that passes.
    """

    def tolerating(call: Callable[[Driver], None], driver: Driver) -> None:
        try:
            with scene.step("reader", method):
                scene.ask(method, lambda: call(driver))
        except ReadFailed as error:
            if connection.met is None:
                raise
            answered = connection.error
            if answered.passing and error.reason not in _PASSING if answered else error.reason != "unreachable":
                said = f"`{method}` gave the reason {error.reason!r} for {connection.mishap}, so it is not tried again."
                raise scene.failure(said, DriverFailed) from None

    sampled = []
    if long:
        connection.undisturbed(partial(tolerating, trial()))
        sampled = connection.some_replies()
    for mishap in (connection.cut, partial(connection.cut, half=True), connection.outage):
        for step in sampled or connection.steps():
            scene.timeline.clear()
            mishap(step, partial(tolerating, trial()))
    # A sampled step is a reply, and most errors stand in for that to the request before it.
    for step in [each - 1 for each in sampled] or connection.steps():
        for _ in connection.errors_at(step, lambda: partial(tolerating, trial()), lasting=lasting):
            scene.timeline.clear()
        if not connection.errors:
            break
    scene.note(f"`{method}` gave the truth or raised ReadFailed.")


@check(
    "cut-read",
    kind="fault",
    risk="After a broken connection, a resource can seem to be missing or cut short, and be overwritten for that.",
    needs=has_connection,
    look_at='`read`, `head` and `keys`: a broken connection is `ReadFailed("unreachable", ...)`',
)
def a_broken_read_is_no_answer(scene: Scene) -> None:
    """Wherever its connection breaks, a read, a head or a listing must give the truth or raise ReadFailed."""
    connection, seen = Connection(scene), scene.create("first", size=600)

    def expect(method: str, seen: Seen, driver: Driver) -> None:
        found: Record | None = getattr(driver, method)(seen.name)
        damaged = found is None or (method == "read" and scene.text_of(found.body or b"") != "first")
        if damaged or _is_cut_short(found, seen):
            what = "None, which means missing" if found is None else "a part of the resource"
            raise scene.failure(f"`{method}` met {connection.mishap}, and gave {what}.", DriverFailed)

    def expect_listed(driver: Driver) -> None:
        if seen.name not in list(driver.keys(seen.name)):
            raise scene.failure(
                f"`keys` met {connection.mishap}, and ended as if the listing were whole.", DriverFailed
            )

    sweep(scene, connection, "read", lambda: partial(expect, "read", seen))
    sweep(scene, connection, "head", lambda: partial(expect, "head", seen))
    if size := large_size(scene):
        large = scene.create("first", size=size)
        sweep(scene, connection, "read", lambda: partial(expect, "read", large), long=True)
    try:
        scene.listed(seen.name)
    except Unsupported:
        return
    sweep(scene, connection, "keys", lambda: expect_listed)


@check(
    "cut-lookup",
    kind="fault",
    risk="After a broken connection, a committed write can seem unrecorded, or an id sealed that can still commit.",
    needs=lambda target: has_connection(target) and target.guarantees.receipts == "ledger",
    look_at="`lookup`: raise `ReadFailed` after an error, and return a seal only once it is committed",
)
def a_broken_lookup_is_no_answer(scene: Scene) -> None:
    """Wherever its connection breaks, a lookup or a seal must give the ledger's entry or raise ReadFailed."""
    if not writes.can_be_asked(scene):
        raise Unsupported("The ledger cannot be asked, and answers only to the request itself.")
    connection = Connection(scene)
    (committed := writes.fresh(scene, "create")).commit(scene)

    def ask(write: Write, driver: Driver, *, seal: bool) -> LedgerEntry | None:
        return driver.lookup(write.attempt.resource, write.receipt, seal=seal)

    def expect_committed(seal: bool, driver: Driver) -> None:
        if (entry := ask(committed, driver, seal=seal)) is None or not entry.committed:
            said = f"`lookup` of a committed write met {connection.mishap}, and gave: {writes.entry_in_words(entry)}."
            raise scene.failure(said, DriverFailed)

    def expect_sealed(unsent: Write, driver: Driver) -> None:
        if ask(unsent, driver, seal=True) is not None and writes.lookup(scene, unsent.attempt) is None:
            raise scene.failure("`lookup` returned a seal that the ledger does not hold.", DriverFailed)

    # A ledger that may never be read gives None, for "no way to ask".
    sweep(scene, connection, "lookup", lambda: partial(expect_committed, False), lasting=False)
    sweep(scene, connection, "lookup", lambda: partial(expect_committed, True), lasting=False)
    sweep(scene, connection, "lookup", lambda: partial(expect_sealed, writes.fresh(scene, "create")))
