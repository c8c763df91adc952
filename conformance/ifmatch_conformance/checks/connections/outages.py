"""A server that fails or is away for a while must leave a driver fit for the calls that follow."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from ifmatch import ReadFailed
from ifmatch.driver import Ambiguous, Committed, Rejected
from ifmatch.toolkit import direct

from ...relay import Flight, postgres
from ...results import DriverFailed
from ...scene import Scene, check, threads, writes
from ...scene.connection import Connection, has_address, has_connection

_RECOVERY_SECONDS = 10
# More than a pool usually holds, so that one which leaks at each error runs dry.
_BREAKS = 40
_CALLS_IN_OUTAGE, _OUTAGE_SECONDS = 120, 2


def _expect_no_password(scene: Scene, said: object, what: str) -> None:
    if (source := scene.target.source) and source.shows_password(str(said)):
        raise scene.failure(f"The error of {what} holds the URL's password, and so would a log.", DriverFailed)


def _expect_recovery(scene: Scene, connection: Connection, name: str, what: str) -> None:
    def read_again() -> None:
        give_up = time.monotonic() + _RECOVERY_SECONDS
        for tries in itertools.count():
            try:
                connection.driver.head(name)
            except ReadFailed as error:
                _expect_no_password(scene, error, "a read")
                scene.stage.require_time()
                if time.monotonic() > give_up:
                    raise
                time.sleep(min(tries, 10) / 100)
            else:
                return

    with scene.step("reader", "read until it works"):
        reading = threads.start(lambda: scene.ask("head", read_again))
        if not threads.in_time(reading, 4 * _RECOVERY_SECONDS) or isinstance(reading.exception(), ReadFailed):
            direct.read(scene.elsewhere, name)
            raise scene.failure(f"After {what}, the driver could not read again, and another could.", DriverFailed)
        reading.result()


def _call_in_outage(scene: Scene, connection: Connection, name: str) -> None:
    """Each call fails to connect. A driver that waits for the server gets through only one, once that is back."""
    write, give_up = writes.fresh(scene, "create"), time.monotonic() + _OUTAGE_SECONDS

    def call() -> None:
        for _ in range(_CALLS_IN_OUTAGE // 2):
            try:
                if scene.ask("read", partial(connection.driver.read, name)) is None:
                    raise scene.failure("While the server was away, `read` gave None, for missing.", DriverFailed)
            except ReadFailed as error:
                _expect_no_password(scene, error, "a read")
            if time.monotonic() > give_up:
                return
            scene.timeline.clear()
            if isinstance(reply := write.send(scene, connection.driver, once=True), Rejected | Ambiguous):
                _expect_no_password(scene, reply.detail, "a write")

    calling = threads.start(call)
    threads.in_time(calling, _OUTAGE_SECONDS)
    connection.relay.come_up()
    if threads.in_time(calling, _RECOVERY_SECONDS):
        calling.result()


def _outlast_errors(scene: Scene, connection: Connection, name: str) -> None:
    """An error leaves the connection open, and perhaps in a transaction that takes no more statements."""
    calls: list[Callable[[], Callable[..., object]]] = [
        lambda: partial(writes.fresh(scene, "create").send, scene, once=True),
        lambda: lambda driver: driver.read(name),
        lambda: lambda driver: list(driver.keys(name)),
        lambda: partial(writes.lookup, scene, writes.fresh(scene, "create").attempt, seal=True),
    ]
    for error, call in itertools.product(connection.errors, calls):
        for step in connection.steps():
            scene.timeline.clear()
            with suppress(ReadFailed):
                scene.ask("read", partial(connection.failing, step, call(), error=error))
            if connection.error:
                _expect_recovery(scene, connection, name, connection.mishap)
                break


def _expect_same_settings(scene: Scene, connection: Connection, name: str) -> None:
    """Each write is cut where it first names itself, so the next call needs a new connection."""
    relay, found = connection.relay, []

    def note_settings() -> None:
        write = writes.fresh(scene, "create")

        def act(flight: Flight) -> None:
            if flight.to_server and any(each.encode() in flight.data for each in (scene.name, write.receipt.request)):
                found.append(postgres.settings_at(flight))
                flight.drop()
            else:
                relay.at_step(1, act)
                flight.forward()

        relay.at_step(1, act)
        write.send(scene, connection.driver, once=True)
        relay.at_step(0)

    note_settings()
    note_settings()
    _expect_recovery(scene, connection, name, "a broken connection")
    note_settings()
    for one, other in itertools.pairwise(filter(None, found)):
        if one != other:
            said = " and another with ".join(", ".join(sorted(each)) for each in (one - other, other - one))
            raise scene.failure(f"On different connections, one write ran with {said}.", DriverFailed)


@check(
    "reconnect",
    kind="fault",
    risk="After a broken connection or a restart of the server, every later call can fail or hang.",
    needs=has_connection,
    look_at="the driver's connections: close one that has failed, and open another, set up alike, for the next call",
)
def a_driver_recovers(scene: Scene) -> None:
    """After the server's errors, broken connections and an outage, the same driver must read and write again."""
    connection, name = Connection(scene), scene.create("first").name
    if scene.stage.is_postgres:
        _expect_same_settings(scene, connection, name)
    _outlast_errors(scene, connection, name)
    driver, relay = connection.driver, connection.relay
    for number in range(1, 1 + (_BREAKS if not scene.target.speaks_http else 2)):
        scene.timeline.clear()
        relay.at_step(1, Flight.drop)
        if number % 2:
            writes.fresh(scene, "create").send(scene, driver, once=True)
        _expect_recovery(scene, connection, name, f"{number} broken connections")
    relay.at_step(0)
    with scene.step("network", "ends every connection, and takes no new one"):
        relay.go_down()
    if has_address(scene.target):
        _call_in_outage(scene, connection, name)
    relay.come_up()
    _expect_recovery(scene, connection, name, "an outage")
    # A pool may hold further dead connections, each of which costs one call.
    for _ in range(_BREAKS):
        if isinstance(reply := (write := writes.fresh(scene, "create")).send(scene, driver), Committed):
            break
    scene.expect_committed(reply, "A create after an outage")
    scene.expect_stored(write.after.text)
    scene.note("The driver read again after each break, and wrote again after an outage.")
