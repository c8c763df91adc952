"""Opening a store while the connection breaks, while another driver sets it up, or with the wrong credentials."""

from __future__ import annotations

import os
from concurrent.futures import Future
from contextlib import closing, suppress
from functools import partial

from ifmatch.toolkit import direct

from ...relay import Flight, TCPRelay, postgres
from ...results import DriverFailed, Unsupported
from ...scene import Scene, check, threads
from ...scene.connection import Connection, has_address
from ...source import Source

_OPENING_SECONDS, _MOST_STEPS = 5, 40
# A right server may make the second opening wait for the first.
_PATIENCE_SECONDS = 0.2


def _location(scene: Scene, source: Source, what: str, *, reads: bool = False, secret: str = "") -> str | None:
    """None if the driver raises, or waits for its server, which it may."""

    def open_it() -> str | Exception:
        try:
            with closing(source.open()) as driver:
                if reads:
                    direct.read(driver, scene.name, whole=False)
                return driver.locate(scene.name)
        except Exception as error:
            return error

    with scene.step("writer", f"open {what}") as step:
        result = opening.result() if threads.in_time(opening := threads.start(open_it), _OPENING_SECONDS) else None
        if isinstance(result, str):
            return result
        step.result = "waits" if result is None else type(result).__name__
    if source.shows_password(str(result)) or (secret and secret in str(result)):
        raise scene.failure(f"The error of opening {what} holds the URL's password, and so would a log.", DriverFailed)
    return None


@check(
    "cut-open",
    kind="fault",
    risk="A store that is opened during a fault can show its password, or bind its versions to another location.",
    needs=has_address,
    look_at="`from_url` and the constructor: raise `OpenFailed`, without the URL, if the store cannot be set up",
)
def a_broken_opening_gives_no_driver(scene: Scene) -> None:
    """Wherever the connection breaks while a store is opened, that must fail, or give the usual driver."""
    source = scene.target.source
    assert source is not None and source.address is not None
    scene.new_name()
    relay = scene.cleanup.enter_context(TCPRelay(*source.address))
    source = source.at(("127.0.0.1", relay.port))
    if (usual := _location(scene, source, "behind a relay")) is None:
        raise Unsupported("The driver could not be opened behind a relay on 127.0.0.1.")

    def expect_usual(what: str) -> None:
        if _location(scene, source, what) not in (None, usual):
            raise scene.failure(f"A store that was opened {what} has other locations.", DriverFailed)

    for number in range(1, _MOST_STEPS):
        relay.settle()
        relay.at_step(number, Flight.drop)
        expect_usual(f"with step {number} lost")
        if not relay.cancel():
            break
    relay.go_down()
    expect_usual("while its server was away")
    scene.note("Each opening failed without showing a password, or gave the usual locations.")


def _overtake(scene: Scene, relay: TCPRelay, source: Source, step: int) -> list[str | None]:
    """What two openings gave, of which one came at this step of the other. Nothing, if it has no such step."""
    rivals: list[Future[str | None]] = []

    def hold(flight: Flight) -> None:
        rivals.append(threads.start(partial(_location, scene, source, "beside it")))
        threads.in_time(rivals[0], _PATIENCE_SECONDS)
        flight.forward()

    relay.at_step(step, hold)
    ours = _location(scene, source, f"an empty store, pausing at step {step}")
    relay.cancel()
    return [ours, *threads.finish(rivals)] if rivals else []


@check(
    "overtaken-open",
    risk="Two programs that first open a store together can give it two ids, and then refuse each other's versions.",
    needs=has_address,
    look_at="the constructor: set the store up, with its id, under a lock or a unique key",
)
def a_store_is_set_up_once(scene: Scene) -> None:
    """With another opening between any two steps of its first, a store must still give each name one location."""
    server, source, name = scene.stage.postgres(), scene.target.source, scene.create("first").name
    assert source is not None and source.address is not None
    relay = scene.cleanup.enter_context(TCPRelay(*source.address))
    source, schema = source.at(("127.0.0.1", relay.port)), scene.stage.actor
    relay.rewrite = partial(postgres.in_schema, schema)

    def is_the_old_store() -> bool:
        with suppress(Exception), closing(source.open()) as driver:
            return driver.head(name) is not None
        return False

    if not threads.in_time(asking := threads.start(is_the_old_store), _OPENING_SECONDS) or asking.result():
        raise Unsupported("No empty store can be had, as the driver uses TLS or does not go by the search path.")
    with server.schema(schema):
        if _location(scene, source, "an empty store", reads=True) is None:
            raise Unsupported("The driver does not set up an empty schema by itself.")
    for step in range(2, _MOST_STEPS, 2):
        scene.timeline.clear()
        with server.schema(schema):
            if not (found := _overtake(scene, relay, source, step)):
                break
            # One of the two may fail, as long as it leaves the store in order.
            later = _location(scene, source, "it again") or _location(scene, source, "it once more")
            if later is None or set(found) - {None, later}:
                left = "that cannot be opened" if later is None else "whose drivers give a name different locations"
                raise scene.failure(f"Two first openings left a store {left}.", DriverFailed)
    scene.note("Whenever the second opening came, the store got one set of locations.")


@check(
    "credentials",
    kind="connector",
    risk="A password can reach a log, or a caller act with another's permissions.",
    needs=has_address,
    look_at="`from_url` and the constructor: give only the type of an SDK's error, and keep connections on the driver",
)
def credentials_stay_with_their_driver(scene: Scene) -> None:
    """A URL with other credentials must not use an open driver's connections, and its error must not quote them."""
    connection, source, secret = Connection(scene), scene.target.source, os.urandom(8).hex()
    assert source is not None
    scene.new_name()
    # So the made-up credentials never reach the server, which might lock an account for them.
    connection.relay.admit_none()
    source = source.at(("127.0.0.1", connection.relay.port))
    strangers = source.with_login("ifmatch-probe", secret)
    if _location(scene, strangers, "as another user", reads=True, secret=secret) and source.has_login:
        raise scene.failure("A driver with made-up credentials read through the connections of another.")
    for sign in ("%zz", " "):
        what = f"with {sign!r} in the password"
        _location(scene, source.with_login("ifmatch-probe", secret + sign + secret), what, reads=True, secret=secret)
    scene.note("Made-up credentials got no connection, and no error quoted them.")
