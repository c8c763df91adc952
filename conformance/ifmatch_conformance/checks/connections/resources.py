"""The driver's connections and locks: shared safely between threads, held no longer than a call, and closed."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial

from ifmatch import ReadFailed
from ifmatch.driver import Committed, Rejected

from ...drivers import in_words
from ...results import Unsupported
from ...scene import Scene, check, threads, writes
from ...scene.connection import Connection, has_address
from ...target import Target

_THREADS = 8
# More than a pool usually holds, so that one which leaks on some path runs dry.
_REPEATS = 40
_CLOSING_SECONDS = 5
_PAUSED_LISTINGS = 6
_BURST = 16


@check(
    "threads",
    risk="One thread's write can be undone or committed by another's, or get another's answer.",
    contended=True,
    rests_on=("create-existing", "stale-update"),
    look_at="the driver's connections and fields: no two threads may share a transaction, a cursor or a result",
)
def threads_do_not_mix(scene: Scene) -> None:
    """Threads that share a driver, each with a resource of its own, must each get their own results."""
    rounds = 2 if scene.target.speaks_http else 60 if scene.stage.thorough else 12
    scenes = [Scene(scene.stage, scene.variant) for _ in range(_THREADS)]

    def work(own: Scene) -> None:
        own.driver = scene.driver
        try:
            seen = own.create("text")
            for number in range(1, rounds + 1):
                own.expect_committed(own.attempt(seen, text := "text" + "!" * number))
                own.rest()
                # A refusal is rolled back, which is what undoes another thread's work on a shared connection.
                own.expect_refused(own.attempt(None, "again"), "A create over an existing resource")
                own.expect_stored(text)
                seen = own.see()
        except Exception:
            scene.timeline[:] = own.timeline[-10:]
            raise

    threads.finish(threads.start(partial(work, own)) for own in scenes)
    scene.note(f"{_THREADS} threads each made {rounds} rounds of writes, refused writes and reads.")


def _can_open_more(target: Target) -> bool:
    return target.source is not None and not target.speaks_http


def _falls_to(connection: Connection, most: int, seconds: float) -> bool:
    """Whether the driver's connections become so few within this time, as closing one takes a moment."""
    give_up = time.monotonic() + seconds
    while connection.relay.connections > most and time.monotonic() < give_up:
        time.sleep(0.02)
    return connection.relay.connections <= most


def pause_listings(scene: Scene, prefix: str, after: int = 1) -> None:
    """A caller may take any time over a name, so a listing that has given `after` must not keep a connection."""
    try:
        scene.listed(prefix)
        connection = Connection(scene)
    except Unsupported:
        return
    paused: list[Iterator[str]] = []
    scene.cleanup.callback(paused.clear)

    def pause() -> None:
        paused.append(listing := iter(connection.driver.keys(prefix)))
        list(itertools.islice(listing, after))

    def adds_connections(call: Callable[[], object]) -> bool:
        connection.relay.settle()
        before = connection.relay.connections
        for _ in range(_PAUSED_LISTINGS):
            with scene.step("reader", "list"):
                scene.expect_in_time(partial(scene.ask, "keys", call), "A listing beside others that are paused")
        # The first may have had an idle one.
        return not _falls_to(connection, before + _PAUSED_LISTINGS - 2, seconds=1)

    # A pool that is still filling up adds connections for listings that run to their end too.
    if adds_connections(lambda: list(connection.driver.keys(prefix))):
        return
    try:
        if all(adds_connections(pause) for _ in range(2)):
            raise scene.failure(f"Each of {len(paused)} listings kept a connection while its caller had paused.")
    except ReadFailed as error:
        # Only a driver that fails again, while another is served, has run dry.
        scene.listed(prefix)
        try:
            scene.listed(prefix, driver=connection.driver)
        except ReadFailed:
            raise scene.failure(f"Beside {len(paused) - 1} paused listings, another ended in: {error}") from None
        raise


@check(
    "nothing-held",
    risk="After a refusal or an abandoned listing, other writers can wait for ever, or the driver run dry.",
    needs=_can_open_more,
    look_at="every path out of `write`, `lookup` and `keys`: end the transaction, and give the connection back",
)
def no_call_leaves_anything_held(scene: Scene) -> None:
    """No call may leave a lock that stops another process, or use up the driver's connections."""
    if (source := scene.target.source) is None:
        raise Unsupported("The URL opens another store each time.")
    driver = scene.wrap(scene.cleanup.enter_context(closing(source.open())))
    stale = [writes.fresh(scene, kind) for kind in writes.kinds_of(scene)]
    for write in stale:
        scene.name = write.attempt.resource
        scene.rival_writes("theirs")
    (done := writes.fresh(scene, "create")).commit(scene)

    def begin_listing() -> None:
        with suppress(ReadFailed):
            next(iter(driver.keys(done.attempt.resource)), None)

    calls: list[tuple[str, writes.Write, Callable[[], object]]]
    calls = [(f"a refused {each.kind}", each, partial(each.send, scene, driver)) for each in stale]
    calls += [
        ("a replay", done, partial(done.send, scene, driver)),
        ("a read", done, partial(scene.look, done.attempt.resource, driver=driver)),
        ("a read of a missing resource", done, partial(scene.look, scene.new_name(), driver=driver)),
        ("a lookup", done, partial(writes.lookup, scene, done.attempt, driver, seal=True)),
        ("an abandoned listing", done, begin_listing),
    ]
    for number, (what, write, call) in enumerate(calls):
        for _ in range(_REPEATS):
            scene.timeline.clear()
            scene.expect_in_time(call, f"{what.capitalize()}, after many like it,")
        rival = writes.plan(scene, "update", scene.see(write.attempt.resource), f"text {number}")
        # Under the id of a refused write, so that it needs that row of a ledger too.
        rival = rival if write is done else rival.under(write.receipt)
        reply = scene.expect_in_time(partial(rival.send, scene, scene.elsewhere), f"After {what}, another's write")
        if isinstance(reply, Rejected) and reply.reason != "operation_id_reused":
            # Unless the server is merely busy, the same write gets through at once on a resource of its own.
            writes.fresh(scene, "create").commit(scene)
            if not isinstance(rival.send(scene, scene.elsewhere), Committed):
                raise scene.failure(f"After {what}, another's write was {in_words(reply)}.")
        scene.rest()
    scene.note(f"After each of {len(calls)} kinds of call, repeated {_REPEATS} times, both drivers could go on.")
    if has_address(scene.target):
        pause_listings(scene, done.attempt.resource)


@check(
    "close",
    risk="A program that opens many stores can run the server out of connections, or one close can stop the others.",
    needs=has_address,
    look_at="`close`: release all that this driver opened, and nothing that another did",
)
def close_releases_connections(scene: Scene) -> None:
    """Closing a driver must end its connections, and leave the store and other drivers as they were."""
    connection = Connection(scene)
    creates = [writes.fresh(scene, "create") for _ in range(_BURST)]
    for reply in threads.finish(threads.start(partial(each.send, scene, connection.driver)) for each in creates):
        scene.expect_committed(reply, "A create of a new name")
    # Any method may have connections of its own.
    scene.look(driver=connection.driver)
    for seal in (False, True):
        writes.lookup(scene, creates[0].attempt, connection.driver, seal=seal)
    with suppress(Unsupported):
        scene.listed(scene.name, driver=connection.driver)
    with scene.step("writer", "close the driver"):
        connection.close()
    if not _falls_to(connection, 0, _CLOSING_SECONDS):
        still = connection.relay.connections
        raise scene.failure(f"{_CLOSING_SECONDS} s after `close`, {still} of the driver's connections were open.")
    try:
        scene.expect_stored("ours")
    except ReadFailed as error:
        scene.look(driver=scene.elsewhere)
        raise scene.failure(f"After one driver was closed, another in its process failed: {error}") from None
    scene.note("Every connection ended, and the other drivers went on.")
