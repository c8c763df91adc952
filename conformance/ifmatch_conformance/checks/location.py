"""A location binds versions and saved operations to one resource of one store."""

from __future__ import annotations

import re
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from urllib.parse import unquote, urlsplit

from ifmatch import Error
from ifmatch.toolkit import direct

from ..relay import TCPRelay
from ..results import Inconclusive, Unsupported
from ..scene import Scene, check, threads
from ..scene.connection import Connection, has_address, has_connection
from ..scene.process import ProcessDriver
from ..source import Source

# A shorter number, such as a database's OID, is the same on many servers.
_ID_CHARACTERS = 8
_OPENING_SECONDS = 5


def _ids_in(store: str, url: str) -> set[str]:
    """The parts of a store's name that look generated, and did not come from the URL."""
    spelled = unquote(url).lower()
    parts = {part for part in re.findall(r"[0-9a-z]+", store.lower()) if part not in spelled}
    ids = {part for part in parts if re.search(r"\d", part) or len(part) >= 2 * _ID_CHARACTERS}
    return ids if len("".join(ids)) >= _ID_CHARACTERS else set()


def _expect_one_store(scene: Scene, source: Source, here: str, behind_relay: str) -> None:
    """Only one store is at hand, so what tells it from others is judged by its name at two ports."""
    ids, path = _ids_in(here, source.url), re.findall(r"\w+", unquote(urlsplit(source.url).path).lower())
    has_path = all(word in unquote(here).lower() for word in path)
    if here != behind_relay:
        if ids and ids <= _ids_in(behind_relay, source.url):
            raise scene.failure("The location holds the store's id, and yet changes with the store's address.")
        if not (ids or has_path):
            raise scene.failure("The location holds neither an id nor the URL's path, so a server's stores share it.")
    elif not ids:
        raise scene.failure("The location holds neither an id nor the port, so a store on another server shares it.")
    elif not has_path:
        with suppress(Unsupported):
            if ids == {scene.stage.postgres().cluster_id()}:
                raise scene.failure("The location holds only the cluster's id, so all of its databases share it.")


def _expect_no_password(scene: Scene, source: Source, name: str) -> None:
    """A digest hides a password, and still changes with it. So one character of it is spelled as an escape."""
    password = urlsplit(source.url).password or ""
    if not (password[:1].isascii() and password[:1].isalnum()):
        return
    respelled = replace(source, url=source.url.replace(f":{password}@", f":%{ord(password[0]):X}{password[1:]}@", 1))
    with suppress(Error), closing(respelled.open()) as driver:
        if driver.locate(name) != scene.driver.locate(name):
            raise scene.failure("The location depends on the URL's password, and so changes when that does.")


def _expect_own_connections(scene: Scene, source: Source) -> None:
    """For a driver that went round the relay. If a new process does not, it used another driver's connections."""
    assert source.address is not None
    with TCPRelay(*source.address) as relay, suppress(Error, Inconclusive):
        with closing(ProcessDriver(source.at(("127.0.0.1", relay.port)), scene.guarantees)) as driver:
            direct.read(driver, scene.name, whole=False)
            reached = bool(relay.steps)
        if reached:
            raise scene.failure("A driver for another address used the first one's connections, and so its store.")


def _expect_own_store(scene: Scene, source: Source, connection: Connection) -> None:
    """The relay takes no new connection, so a driver for another path can read only through the first one's."""
    connection.relay.admit_none()
    if (other := source.at(("127.0.0.1", connection.relay.port)).beside("0")) is None:
        return

    def finds(name: str) -> bool:
        with suppress(Exception), closing(other.open()) as driver:
            return driver.head(name) is not None
        return False

    if threads.in_time(finding := threads.start(partial(finds, scene.name)), _OPENING_SECONDS) and finding.result():
        raise scene.failure("A driver for a URL with another path used the first one's connections, and so its store.")


def _expect_no_request(scene: Scene, connection: Connection) -> None:
    # A pool can have traffic of its own, but not during each of several calls.
    for _ in range(5):
        connection.undisturbed(lambda driver: driver.locate(scene.new_name()))
        if not connection.relay.steps:
            return
    raise scene.failure("`locate` sends a request.")


@check(
    "location",
    risk="A version or a saved operation can be refused in another process, or be accepted for another resource.",
    look_at="`locate`: the store's own id or whole address, and the name, with no I/O and no password",
)
def a_location_is_the_same_everywhere(scene: Scene) -> None:
    """A resource's location must name its store, differ from another's, be the same in each process and take no I/O."""
    other, name, source = scene.new_name(), scene.new_name(), scene.target.source
    location = scene.driver.locate(name)
    if location in (name, scene.driver.locate(other)):
        raise scene.failure("The location does not hold both the store and the name.")
    if source and source.shows_password(location):
        raise scene.failure("The location holds the URL's password, so it shows it, and changes when that does.")
    scene.rival_writes("first")
    for where, driver in (("after a write", scene.driver), ("in another process", scene.elsewhere)):
        if driver.locate(name) != location:
            raise scene.failure(f"The resource has another location {where}.")
    scene.note("The location was the same for each driver.")
    with scene.target.other_store() as other_store:
        if other_store is not None:
            if other_store.locate(name) == location:
                raise scene.failure("Two stores give a name one location, so a version of one passes for the other's.")
            scene.note("Another store gave the name another location.")
    if not has_connection(scene.target):
        return
    try:
        connection = Connection(scene)
    except Unsupported:
        if source:
            _expect_own_connections(scene, source)
        return
    _expect_no_request(scene, connection)
    if source and has_address(scene.target):
        here, behind_relay = (each.locate(name).replace(name, "") for each in (scene.driver, connection.driver))
        _expect_one_store(scene, source, here, behind_relay)
        if here != behind_relay:
            _expect_no_password(scene, source, name)
        scene.name = name
        _expect_own_store(scene, source, connection)
