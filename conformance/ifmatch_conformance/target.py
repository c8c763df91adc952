"""A target: a driver, plus what only tests may have.

`open_target(url)` is enough for a backend that stores any JSON under any name. A subclass overrides what differs, and
every method is called from many threads at once. Register `from_url(url, **options) -> Target` in the entry point
group `ifmatch.targets`; see `ifmatch_conformance.targets` for the options.
"""

from __future__ import annotations

import ssl
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, Self

from ifmatch import Attributes, Delete, Driver, Guarantees, NotWritten
from ifmatch.documents import codec
from ifmatch.documents.samples import Sample
from ifmatch.driver import SCRATCH_PREFIX, Attempt, Committed, Condition, Record, Rejected, Reply
from ifmatch.toolkit import direct

from .drivers import Observed, in_words, is_deferred
from .results import Check
from .source import Source

if TYPE_CHECKING:
    from .relay import Relay

_DEFERRED_SECONDS = 3


class Target:
    upstream: str | None = None
    """The server's own address, as scheme://host:port. With it and `through`, faults happen on a real socket, so the
    SDK's hidden retries are under test too. It is for HTTP alone. Other protocols need only a `url` with a host
    and a port."""

    embedded = False
    """The backend runs inside the driver's process, so it has no connection to cut. Set this only if the target's own
    checks kill a writing process, which is then the one real fault."""

    client_certificate: str | None = None
    """The file of the client certificate in `upstream_tls`, if any. A relay then serves only clients that hold it."""

    nests_names = True
    """A name may hold a slash. False where that addresses a part of another resource, as in many HTTP APIs."""

    write_interval: float = 0
    """The seconds that the backend wants between two writes to one name. Races and faults wait that long first."""

    attributes: Attributes | None = None
    """Attributes that the backend stores, which a write must carry over. None leaves that check out."""

    def __init__(
        self,
        driver: Driver,
        *,
        url: str | None = None,
        options: Mapping[str, Any] | None = None,
        endpoints: Sequence[Driver] = (),
        sample: Mapping[str, Any] | str | bytes | None = None,
        field: str | None = None,
        sample_type: str | None = None,
    ) -> None:
        """
        `url` and `options` are what `driver` was opened with. From them the checks open more drivers: for racers, for
        the outside writer, in another process, and behind a relay. Without them `driver` plays every part.

        `endpoints` are further drivers for the same resources, such as one for each node. Racers spread over them all.

        `sample` is a valid document, and `field` a JSON Pointer into it. If that holds an object or nothing, as a
        ConfigMap's "/data" does, the checks add their own string fields there. If it holds a string, they pack their
        fields into that one string. A sample can also be a text of `sample_type` that says `{marker}` in a free place.
        The target closes every driver.
        """
        self.driver = driver
        self.endpoints = tuple(endpoints)
        self.sample = Sample(sample, field, sample_type)
        self.has_schema = sample is not None or type(self).document is not Target.document
        """The backend takes only documents of some shape, so the checks send no others."""
        self.source: Source | None = None
        self.others: tuple[Driver, ...] = ()
        """Drivers opened beside `driver`: one for racers, and one for the outside writer."""
        self.ledger_entries: set[tuple[str, str]] = set()
        """The actor and id of each entry that the current run may have made."""
        if url is not None:
            self.open_others(Source(url, options or {}))

    def open_others(self, source: Source) -> None:
        self.others = (source.open(), source.open())
        self.source = source

    def close_others(self) -> None:
        others, self.others, self.source = self.others, (), None
        for driver in others:
            driver.close()

    def observed(self, driver: Driver) -> Driver:
        """The driver, with the entries that it makes in a ledger counted."""
        return Observed(driver, self.ledger_entries) if self.guarantees.receipts == "ledger" else driver

    @property
    def outsider(self) -> Driver:
        return self.observed(self.others[-1] if self.others else self.driver)

    @property
    def guarantees(self) -> Guarantees:
        return self.driver.guarantees

    @property
    def speaks_http(self) -> bool:
        """A server of that kind is slower, and may reject a name or a body of its own accord."""
        return self.upstream is not None

    @property
    def max_body(self) -> int | None:
        """The largest body that the checks may send. They also step down when the server rejects a size."""
        return self.guarantees.max_body

    def identity(self) -> Mapping[str, str]:
        """Which server this is, for reports: "server" and "version" where known, and anything else. No credential."""
        return {}

    # Documents

    def name(self, label: str) -> str:
        """A valid scratch name. Labels are random, at most 20 characters of a-z, 0-9 and '-'."""
        return SCRATCH_PREFIX + label

    def document(self, name: str, fields: Mapping[str, str]) -> dict[str, Any]:
        """A valid document for the resource `name` that holds `fields`. Their keys are short lower-case words."""
        return self.sample.document(name, fields)

    def body(self, name: str, fields: Mapping[str, str]) -> bytes:
        return codec.dumps(self.document(name, fields)) if self.sample.is_json else self.sample.body(name, fields)

    def fields(self, body: bytes) -> dict[str, str]:
        """The string fields in a stored body, which may be more than were put there. Raises `BadDocument`."""
        return self.sample.fields(body)

    def pointer(self, key: str) -> str | None:
        """The JSON Pointer to one field, or None if the fields are packed, so that a patch cannot name one."""
        return self.sample.pointer(key)

    def attempt(
        self, name: str, condition: Condition | None, body: bytes | None, base: Record | None = None
    ) -> Attempt:
        """A put of the sample's content type, or with no body a delete, under a new operation id."""
        return direct.attempt_of(name, condition, body, base, Attributes(self.sample.content_type))

    # The outside writer, who knows nothing of ifmatch. It raises `NotWritten` if it cannot write.

    def overwrite(self, name: str, body: bytes) -> None:
        """Create or replace with no condition, and carry no trail over. By default: a fresh token on the body."""
        _require(direct.forced(self.outsider, self.attempt(name, None, body)))

    def remove(self, name: str) -> None:
        """Delete with no condition. A missing resource is no error."""
        reply = direct.forced(self.outsider, self.attempt(name, None, None))
        if not (is_deferred(reply) and self.goes(name)):
            _require(reply)

    def goes(self, name: str) -> bool:
        """Whether a resource is gone within a few seconds, after a delete that the server has put off."""
        give_up = time.monotonic() + _DEFERRED_SECONDS
        while (found := direct.read(self.driver, name, whole=False)) and time.monotonic() < give_up:
            time.sleep(0.05)
        return found is None

    def unguarded(self, attempt: Attempt) -> Reply:
        """The write without its condition, for the control and the variants. By default the outside writer makes it."""
        if isinstance(attempt.change, Delete):
            self.remove(attempt.resource)
        elif attempt.body is not None:
            self.overwrite(attempt.resource, attempt.body.read())
        else:
            return direct.forced(self.outsider, attempt)
        return Committed()

    # The wire

    def upstream_tls(self) -> ssl.SSLContext | None:
        """How a relay checks an https `upstream`, and any client certificate. None trusts the system's authorities."""
        return None

    def through(self, relay: Relay) -> Driver:
        """A new driver for the same resources, whose requests go through a running relay. The caller closes it."""
        raise NotImplementedError("a target that sets `upstream` also implements `through`")

    def commits(self, method: str, path: str) -> bool:
        """Whether an HTTP request is a committing one, and not a read or a part of an upload. `path` has the query."""
        return method not in ("GET", "HEAD", "OPTIONS")

    # What is the backend's own

    def checks(self) -> Sequence[Check]:
        """Checks of this backend's own paths, run with the common ones."""
        return ()

    def variants(self) -> Sequence[type[Any]]:
        """Subclasses of `Variant`: known-bad variants of this connector, which those checks catch."""
        return ()

    def clean_up(self, name: str) -> None:
        """Remove a scratch resource, if it exists, and all that it left, such as old versions and open uploads."""
        self.remove(name)
        self.driver.purge(name)

    def forget(self, entries: Collection[tuple[str, str]]) -> bool:
        """Remove ledger entries by actor and operation id, or return False. A report counts those that stay."""
        return False

    def backdate(self, entries: Collection[tuple[str, str]], seconds: float) -> bool:
        """Make these ledger entries look `seconds` older, or return False. No run can wait out a retention."""
        return False

    def other_store(self) -> AbstractContextManager[Driver | None]:
        """A driver for a separate store, at an address as like this one's as can be, or None. Nothing is written."""
        return nullcontext()

    def close(self) -> None:
        self.close_others()
        for driver in (self.driver, *self.endpoints):
            driver.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


def _require(reply: Reply) -> None:
    if not isinstance(reply, Committed):
        reason = reply.reason if isinstance(reply, Rejected) else "unreachable"
        raise NotWritten(reason, f"the outside writer's request was {in_words(reply)}", reply.provider)
