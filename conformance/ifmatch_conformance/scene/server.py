"""Which server stands behind a URL, told by how its driver greets it, so that no other is sent a foreign protocol."""

from __future__ import annotations

from contextlib import closing, suppress

from ifmatch import Error
from ifmatch.toolkit import direct

from ..relay import Flight, TCPRelay, postgres
from ..target import Target


def is_postgres(target: Target, scratch_name: str) -> bool:
    source, greetings = target.source, []

    def note(flight: Flight) -> None:
        greetings.append(flight.data if flight.to_server else b"")
        flight.forward()

    if source and source.address and not target.speaks_http:
        with TCPRelay(*source.address) as relay, suppress(Error):
            relay.at_step(1, note)
            with closing(source.open(("127.0.0.1", relay.port))) as driver:
                direct.read(driver, scratch_name, whole=False)
    return any(map(postgres.is_greeting, greetings))
