"""Opening a store when that cannot work: the connection breaks, or the credentials are not the right ones."""

from __future__ import annotations

import os
from contextlib import closing

from ifmatch.toolkit import direct

from ..relay import Flight, TCPRelay
from ..results import DriverFailed, Unsupported
from ..scene import Scene, check, threads
from ..scene.connection import Connection, has_address
from ..source import Source

_OPENING_SECONDS, _MOST_STEPS = 5, 40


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
