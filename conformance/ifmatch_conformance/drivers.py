"""Drivers that stand in front of another, and a driver's replies in words."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ifmatch import Driver, Put
from ifmatch.driver import (
    Ambiguous,
    Attempt,
    Committed,
    LeaseForm,
    LedgerEntry,
    Receipt,
    Record,
    Refused,
    Rejected,
    Reply,
)
from ifmatch.toolkit.masking import excerpt


class Wrapper(Driver):
    """A driver that passes everything on to `inner`, and leaves it open."""

    def __init__(self, inner: Driver) -> None:
        self.inner = inner
        self.guarantees, self.backs_off = inner.guarantees, inner.backs_off

    def locate(self, resource: str) -> str:
        return self.inner.locate(resource)

    def read(self, resource: str) -> Record | None:
        return self.inner.read(resource)

    def head(self, resource: str) -> Record | None:
        return self.inner.head(resource)

    def write(self, attempt: Attempt) -> Reply:
        return self.inner.write(attempt)

    def keys(self, prefix: str, after: str = "") -> Iterator[str]:
        # A driver need not take `after`.
        return self.inner.keys(prefix, after=after) if after else self.inner.keys(prefix)

    def lookup(self, resource: str, receipt: Receipt, *, seal: bool) -> LedgerEntry | None:
        return self.inner.lookup(resource, receipt, seal=seal)

    def rules_out(self, attempt: Attempt, found: Record) -> bool:
        return self.inner.rules_out(attempt, found)

    def sample(self, marker: str) -> bytes:
        return self.inner.sample(marker)

    def sample_for(self, resource: str, marker: str) -> Put:
        return self.inner.sample_for(resource, marker)

    def lease_form(self) -> LeaseForm:
        return self.inner.lease_form()

    def purge(self, resource: str) -> None:
        self.inner.purge(resource)


class Observed(Wrapper):
    """Notes the ledger entries that may have been made through a driver, and is otherwise that driver."""

    def __init__(self, inner: Driver, entries: set[tuple[str, str]]) -> None:
        super().__init__(inner)
        self._entries = entries

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner, name)

    def write(self, attempt: Attempt) -> Reply:
        reply = None
        try:
            return (reply := self.inner.write(attempt))
        finally:
            if not isinstance(reply, Refused | Rejected):
                self._entries.add((attempt.receipt.actor, attempt.receipt.operation_id))

    def lookup(self, resource: str, receipt: Receipt, *, seal: bool) -> LedgerEntry | None:
        if seal:
            self._entries.add((receipt.actor, receipt.operation_id))
        return self.inner.lookup(resource, receipt, seal=seal)


def is_deferred(reply: Reply) -> bool:
    """Whether the server will act later: a 202, or a delete that waits for finalizers."""
    return reply.terminating if isinstance(reply, Committed) else reply.provider.status == 202


def in_words(reply: Reply) -> str:
    """A reply, for evidence and timelines."""
    said = " ".join(str(part) for part in (reply.provider.status, reply.provider.code) if part)
    match reply:
        case Committed():
            words = "accepted"
        case Refused():
            words = "refused"
        case Rejected():
            words = f"not written ({reply.reason}: {reply.detail})"
        case Ambiguous():
            words = f"no verdict ({reply.detail})"
        case _:
            words = "asked for a condition"
    return excerpt(f"{words} [{said}]" if said else words, 300)
