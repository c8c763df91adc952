"""A backend in memory that logs its commits, and whose requests can be lost, delayed or answered falsely."""

from collections import Counter, deque
from dataclasses import replace

from ifmatch import Attributes, Delete, Guarantees, Provider, ReadFailed
from ifmatch.driver import Ambiguous, Committed, NeedsCondition, Refused, Rejected
from ifmatch.testing import MemoryDriver
from ifmatch.toolkit.direct import attempt_of

_UNIQUE = {"unique_versions": True, "metadata_covered": True, "base": "snapshot"}
_LEDGER = {"receipts": "ledger", "ledger_seconds": 3600}
KINDS = {
    "s3": Guarantees(proven=True, receipts="trail", opaque_bodies=True),
    "gcs": Guarantees(proven=True, receipts="trail", opaque_bodies=True, **_UNIQUE),
    "kubernetes": Guarantees(proven=True, receipts="trail", identity=True, **_UNIQUE),
    "sqlite": Guarantees(proven=True, identity=True, opaque_bodies=True, **_LEDGER, **_UNIQUE | {"base": "unused"}),
    "http": Guarantees(proven=True, base="snapshot"),
    "http-idempotent": Guarantees(proven=True, base="snapshot", **_LEDGER),
}

FAULTS = (
    *("drop-request", "delay", "drop-reply", "raise-after-commit"),
    *("throttle", "slow-down", "slow-down-after-commit", "forbid", "needs-condition"),
)


class Model(MemoryDriver):
    backs_off = True

    def __init__(self, kind="s3", **changes):
        super().__init__(replace(KINDS[kind], **changes))
        self.can_be_asked = kind == "sqlite"
        self.commits = Counter()
        """By operation id and request."""
        self.requests = []
        self.faults = deque()
        """One for each coming write: a name, None, or a function that is given the attempt and may reply for it."""
        self.failing_reads = 0
        self.in_flight = []

    def locate(self, resource):
        return f"model://{resource}"

    def read(self, resource):
        return self._fetch("read", resource)

    def head(self, resource):
        record = self._fetch("head", resource)
        return record and replace(record, body=None)

    def lookup(self, resource, receipt, *, seal):
        if not self.can_be_asked:
            return None
        self._fetch("lookup", resource)
        return super().lookup(resource, receipt, seal=seal)

    def write(self, attempt):
        self.requests.append("write")
        fault = self.faults.popleft() if self.faults else None
        if callable(fault):
            return fault(attempt) or self.deliver(attempt)
        match fault:
            case None:
                return self.deliver(attempt)
            case "throttle":
                return Rejected("throttled", "slow down", Provider(429, "SlowDown", "r1"), retry_after=0)
            case "slow-down" | "slow-down-after-commit":
                if fault != "slow-down":
                    self.deliver(attempt)
                return Ambiguous("SlowDown", Provider(503, "SlowDown"), retry_after=0)
            case "forbid":
                return Rejected("forbidden", "no", Provider(403))
            case "needs-condition":
                return NeedsCondition("use If-Match", Provider(428))
            case "delay":
                self.in_flight.append(attempt)
            case "drop-reply":
                self.deliver(attempt)
            case "raise-after-commit":
                self.deliver(attempt)
                raise OSError("https://user:secret@host")
        return Ambiguous("timed out")

    def deliver(self, attempt):
        with self.lock:
            receipt = attempt.receipt
            entry = self.ledger.get((receipt.actor, receipt.operation_id))
            if entry and entry.request != receipt.request and not self.can_be_asked:
                return Rejected("operation_id_reused", "422")
            reply = super().write(attempt)
            if entry:
                return reply
            if isinstance(reply, Refused):
                return Refused(Provider(412, "PreconditionFailed", "r2"))
            self.commits[receipt.operation_id, receipt.request] += 1
            return Committed(reply.state, Provider(200))

    def commit(self, attempt, body):
        if isinstance(attempt.change, Delete):
            return super().commit(attempt, body)
        old = self.records.get(attempt.resource)
        body, attributes = old.body if body is None else body, attempt.attributes or old.attributes
        return Committed(self.overwrite(attempt.resource, body, attributes, attempt.trail))

    def overwrite(self, resource, body, attributes=None, trail=""):
        """What a writer who knows nothing of ifmatch does."""
        super().commit(replace(attempt_of(resource, None, body, None, attributes or Attributes()), trail=trail), body)
        return self.records[resource]

    def _fetch(self, kind, resource):
        self.requests.append(kind)
        if self.failing_reads:
            self.failing_reads -= 1
            raise ReadFailed("forbidden", "denied")
        return self.records.get(resource)
