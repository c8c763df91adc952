"""A resource as a read, or the reply to a write, showed it."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass

from .._model import encodings, stamps, trail, versions
from .._model.outcomes import Snapshot
from ..driver import Driver, Record
from ..toolkit import retries


@dataclass(frozen=True, slots=True)
class Observed:
    """Times are monotonic."""

    record: Record | None
    """None if the resource was missing."""
    snapshot: Snapshot | None
    """None if it was missing, or if only its head was read."""
    began: float = -math.inf
    """When the request left. The resource was in this state at some moment since."""
    fresh_until: float = -math.inf
    """It counts as a read made just before a write for one round trip after it arrived."""

    @property
    def whole(self) -> bool:
        return self.record is None or self.snapshot is not None


def read(driver: Driver, resource: str, location: str, *, whole: bool = True, deadline: float = math.inf) -> Observed:
    fetch = driver.read if whole else driver.head
    began, record = retries.retried(lambda: (time.monotonic(), fetch(resource)), deadline, backs_off=driver.backs_off)
    now = time.monotonic()
    return Observed(record, snapshot_of(record, resource, location) if whole else None, began, now + (now - began))


def snapshot_of(record: Record | None, resource: str, location: str) -> Snapshot | None:
    if record is None or record.body is None:
        return None
    body = encodings.decode(record.body, record.attributes.encoding)
    unstamped = stamps.removed(body, trail.stamp_in(record.trail))
    version = versions.encode(location, record.token, record.instance, stamped=unstamped is not None)
    snapshot = Snapshot(resource, body if unstamped is None else unstamped, version, record.instance, record.attributes)
    object.__setattr__(snapshot, "_record", record)
    return snapshot


def held_by_caller(snapshot: object) -> Observed | None:
    """A snapshot that the caller passed back, which is of unknown age."""
    return Observed(snapshot._record, snapshot) if isinstance(snapshot, Snapshot) and snapshot._record else None
