"""The connection breaks at each step of a call in turn, and what the driver then says is judged by what is stored."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable
from functools import partial

from ifmatch import Driver, ReadFailed
from ifmatch.driver import Ambiguous, Committed, LedgerEntry, Record, Refused, Reply
from ifmatch.toolkit import direct

from ..drivers import in_words, is_deferred
from ..results import Check, DriverFailed, Inconclusive, Unsupported
from ..scene import Scene, Seen, check, threads, writes
from ..scene.connection import Connection, has_connection, large_size
from ..scene.writes import Holding, Write, WriteKind, a
from ..target import Target

# Longer than the 30 s for which connection pools commonly wait for a server before they give up.
_LONG_OUTAGE_SECONDS = 35
_RECOVERY_SECONDS = 10
# More than a pool usually holds, so that one which leaks at each error runs dry.
_BREAKS = 24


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
        if self._kind in ("create", "update") and (size := large_size(scene)):
            self._cut_large(size)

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
        landed = write.has_landed(scene, now)
        if isinstance(reply, Ambiguous):
            if reply.retry_after is not None:
                said = "The driver set `retry_after` for a broken connection, so a write that committed is sent again."
                raise scene.failure(said, DriverFailed)
        elif landed != isinstance(reply, Committed):
            raise self._lie("committed" if landed else "did not commit", reply)
        elif isinstance(reply, Refused) and now == write.seen and not self._is_sealed(write):
            raise self._lie("had a true condition", reply)
        if isinstance(reply, Committed) and now and _is_cut_short(reply.state, now):
            raise scene.failure("The driver took a part of a broken reply for the new validator.", DriverFailed)
        self._expect_receipt(write, now, landed=landed)
        return landed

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
        said = f"The {self._kind} {truth}, and the driver said: {in_words(reply)}."
        return self._scene.failure(said, DriverFailed)


def _cut_check(check_id: str, kind: WriteKind, needs: Callable[[Target], object] = has_connection) -> Check:
    def story(scene: Scene) -> None:
        (cuts := _Cuts(scene, kind)).run()
        scene.measured["trials"] = cuts.trials
        scene.note(f"In {cuts.trials} trials over {scene.measured['steps']} steps, each reply agreed with the store.")

    story.__doc__ = f"Wherever the connection of {a(kind)} breaks, the reply and the receipt must agree with the store."
    return check(
        check_id,
        kind="fault",
        risk=f"After a broken connection, {a(kind)} can be reported wrongly, or be made twice.",
        needs=needs,
        look_at="`write`: from the moment the commit may have set out, every error is `Ambiguous`",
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
) -> None:
    """`trial` sets one up, and gives the call, which judges its own result. Raising `ReadFailed` is right too.

    A `long` call is broken only at some of its steps.
    """

    def tolerating(call: Callable[[Driver], None], driver: Driver) -> None:
        try:
            with scene.step("reader", method):
                scene.ask(method, lambda: call(driver))
        except ReadFailed as error:
            if connection.met is None:
                raise
            if error.reason != "unreachable":
                said = f"`{method}` gave the reason {error.reason!r} for a broken connection, so it is not tried again."
                raise scene.failure(said, DriverFailed) from None

    sampled = []
    if long:
        connection.undisturbed(partial(tolerating, trial()))
        sampled = connection.some_replies()
    for mishap in (connection.cut, partial(connection.cut, half=True), connection.outage):
        for step in sampled or connection.steps():
            scene.timeline.clear()
            mishap(step, partial(tolerating, trial()))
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
            raise scene.failure(f"`{method}` met a broken connection, and gave {what}.", DriverFailed)

    def expect_listed(driver: Driver) -> None:
        if seen.name not in list(driver.keys(seen.name)):
            raise scene.failure("`keys` met a broken connection, and ended as if the listing were whole.", DriverFailed)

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
            said = f"`lookup` of a committed write met a broken connection, and gave: {writes.entry_in_words(entry)}."
            raise scene.failure(said, DriverFailed)

    def expect_sealed(unsent: Write, driver: Driver) -> None:
        if ask(unsent, driver, seal=True) is not None and writes.lookup(scene, unsent.attempt) is None:
            raise scene.failure("`lookup` returned a seal that the ledger does not hold.", DriverFailed)

    sweep(scene, connection, "lookup", lambda: partial(expect_committed, False))
    sweep(scene, connection, "lookup", lambda: partial(expect_committed, True))
    sweep(scene, connection, "lookup", lambda: partial(expect_sealed, writes.fresh(scene, "create")))


@check(
    "reconnect",
    kind="fault",
    risk="After a broken connection or a restart of the server, every later call can fail or hang.",
    needs=has_connection,
    look_at="the driver's connections: close one that has failed, and open another for the next call",
)
def a_driver_recovers(scene: Scene) -> None:
    """After broken connections and an outage, the same driver must read and write again."""
    connection = Connection(scene)
    driver, relay, name = connection.driver, connection.relay, scene.create("first").name

    def read_again() -> None:
        give_up = time.monotonic() + _RECOVERY_SECONDS
        for tries in itertools.count():
            try:
                driver.head(name)
            except ReadFailed:
                scene.stage.require_time()
                if time.monotonic() > give_up:
                    raise
                time.sleep(min(tries, 10) / 100)
            else:
                return

    def expect_recovery(what: str) -> None:
        with scene.step("reader", "read until it works"):
            reading = threads.start(lambda: scene.ask("head", read_again))
            if not threads.in_time(reading, 4 * _RECOVERY_SECONDS) or isinstance(reading.exception(), ReadFailed):
                direct.read(scene.elsewhere, name)
                raise scene.failure(f"After {what}, the driver could not read again, and another could.", DriverFailed)
            reading.result()

    for number in range(1, 1 + (_BREAKS if not scene.target.speaks_http else 2)):
        scene.timeline.clear()
        relay.at_step(1, lambda flight: flight.drop())
        if number % 2:
            writes.fresh(scene, "create").send(scene, driver, once=True)
        expect_recovery(f"{number} broken connections")
    relay.at_step(0)
    with scene.step("network", "ends every connection"):
        relay.go_down()
        relay.come_up()
    expect_recovery("an outage")
    # A pool may hold further dead connections, each of which costs one call.
    for _ in range(_BREAKS):
        if isinstance(reply := (write := writes.fresh(scene, "create")).send(scene, driver), Committed):
            break
    scene.expect_committed(reply, "A create after an outage")
    scene.expect_stored(write.after.text)
    scene.note("The driver read again after each break, and wrote again after an outage.")
