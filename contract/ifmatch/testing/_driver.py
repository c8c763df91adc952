"""A backend in memory that keeps exactly the promises of its guarantees."""

from __future__ import annotations

import hashlib
import itertools
import os
import threading
from collections.abc import Iterator
from dataclasses import replace

from .._errors import BadDocument, NotWritten, ReadFailed
from .._model import encodings
from .._model.changes import NO_ATTRIBUTES, Attributes, Delete, NativeChange
from ..documents import codec
from ..driver import Attempt, Body, Committed, Driver, Guarantees, LedgerEntry, Receipt, Record, Refused, Reply
from ..limits import MAX_READ
from ..toolkit import ledgers
from ._backends import BackendName, backend_of


class MemoryDriver(Driver):
    """It has no faults. Where versions are not unique they come from the content, so A, B, A goes unseen."""

    backs_off = False

    def __init__(self, backend: BackendName | Guarantees) -> None:
        self._backend = backend_of(backend)
        self.guarantees = self._backend.guarantees
        self.records: dict[str, Record] = {}
        self.ledger: dict[tuple[str, str], LedgerEntry] = {}
        self.lock = threading.RLock()
        self._id = os.urandom(8).hex()
        self._numbers = itertools.count(1)

    def locate(self, resource: str) -> str:
        if self._backend.holds_objects and ("/" in resource or "%" in resource):
            raise ValueError(f"{resource!r} cannot name a Kubernetes object, as it holds '/' or '%'")
        return f"memory:{self._id}/{resource}"

    def read(self, resource: str) -> Record | None:
        with self.lock:
            record = self.records.get(resource)
        if record and len(record.body or b"") > MAX_READ:
            raise ReadFailed("too_large", f"{resource!r} is over {MAX_READ} bytes")
        return record

    def head(self, resource: str) -> Record | None:
        with self.lock:
            record = self.records.get(resource)
        return record and replace(record, body=None)

    def keys(self, prefix: str, after: str = "") -> Iterator[str]:
        with self.lock:
            return iter(sorted(name for name in self.records if name.startswith(prefix) and name > after))

    def write(self, attempt: Attempt) -> Reply:
        if isinstance(attempt.change, NativeChange):
            raise NotWritten("unsupported", f"a memory store cannot carry out {type(attempt.change).__name__}")
        body, receipt = attempt.body.read() if attempt.body else None, attempt.receipt
        key = receipt.actor, receipt.operation_id
        with self.lock:
            if key in self.ledger:
                return ledgers.replay(receipt, self.ledger[key])
            if not self.holds(attempt):
                return Refused()
            reply = self.commit(attempt, body)
            if self.guarantees.receipts == "ledger":
                self.ledger[key] = LedgerEntry(receipt.request, True, reply.state)
            return reply

    def lookup(self, resource: str, receipt: Receipt, *, seal: bool) -> LedgerEntry | None:
        key = receipt.actor, receipt.operation_id
        with self.lock:
            if seal and self.guarantees.receipts == "ledger":
                self.ledger.setdefault(key, LedgerEntry(receipt.request, False))
            return self.ledger.get(key)

    def rules_out(self, attempt: Attempt, found: Record) -> bool:
        # The same Kubernetes object, still there and unmarked, has not been deleted.
        return self._backend.holds_objects and isinstance(attempt.change, Delete)

    def holds(self, attempt: Attempt) -> bool:
        """Whether the attempt's condition is true."""
        old, condition = self.records.get(attempt.resource), attempt.condition
        return (old and (old.token, old.instance)) == (condition and (condition.token, condition.instance))

    def commit(self, attempt: Attempt, body: bytes | None) -> Committed:
        """Make the change, whatever its condition."""
        name = attempt.resource
        if isinstance(attempt.change, Delete):
            self.records.pop(name, None)
            return Committed(erased=True)
        old = self.records.get(name)
        attributes = attempt.attributes or (old.attributes if old else NO_ATTRIBUTES)
        if body is None:
            body = (old and old.body) or b""
        elif attempt.attributes is None:
            body = encodings.encode(Body(body), attributes.encoding).read()
        if attributes.metadata and not self._backend.keeps_metadata:
            raise NotWritten("unsupported", "this backend has no place for user metadata")
        if not (self._backend.holds_objects and _changes_no_object(old, body, attributes)):
            life = (old.instance if old else f"instance-{next(self._numbers)}") if self.guarantees.identity else None
            self.records[name] = Record(self._token(body, attributes), body, life, attributes, attempt.trail)
        # Given the body, an update that came soon enough would skip its read, and a test would depend on the clock.
        return Committed(replace(self.records[name], body=None))

    def _token(self, body: bytes, attributes: Attributes) -> str:
        if self.guarantees.unique_versions or self._backend.timed_versions:
            return str(next(self._numbers))
        covered = codec.dumps(attributes.to_json(), sort_keys=True) if self.guarantees.metadata_covered else b""
        return hashlib.sha256(covered + body).hexdigest()[:16]


def _changes_no_object(old: Record | None, body: bytes, attributes: Attributes) -> bool:
    """Raises `NotWritten` for a body that is no object."""
    try:
        new = codec.loads(body)
    except BadDocument as error:
        raise NotWritten(error.reason, error.detail) from None
    if not isinstance(new, dict):
        raise NotWritten("invalid", "a Kubernetes object is a JSON object")
    return old is not None and old.attributes == attributes and codec.same(new, codec.loads(old.body or b"{}"))
