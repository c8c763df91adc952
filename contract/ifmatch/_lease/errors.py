"""Who holds a lease, and what a lease raises."""

from __future__ import annotations

from dataclasses import dataclass

from .._errors import Error
from ..driver import LeaseRecord


@dataclass(frozen=True, slots=True)
class LeaseHolder:
    """Whom a lease's document names. One that has died is named until a rival takes over."""

    name: str
    token: int | None
    """None for a holder that does not use ifmatch, such as client-go."""
    ttl: float


def holder_in(record: LeaseRecord | None) -> LeaseHolder | None:
    if record is None or record.holder is None:
        return None
    return LeaseHolder(record.holder, record.token if record.claim else None, record.ttl)


class LeaseUnavailable(Error):
    """The lease was not acquired. `holder` is who had it at the last look, if anyone."""

    def __init__(self, message: str, holder: LeaseHolder | None = None) -> None:
        super().__init__(message)
        self.holder = holder


class LeaseLost(Error):
    """Raised by `Lease.fence`: the lease is not held, or a later holder has written."""
