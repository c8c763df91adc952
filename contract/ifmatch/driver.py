"""What a connector implements.

A driver translates and classifies; `Store` owns every rule. So a driver retries nothing, sends one committing
request for one `Attempt`, and says what it saw. It is called from many threads at once.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from ._errors import NO_REPLY, Provider, ReadFailed, Reason
from ._model.bodies import CHUNK, Body
from ._model.changes import NO_ATTRIBUTES, Attributes, Change, NativeChange, Put
from ._model.leases import LeaseForm, LeaseRecord
from ._model.records import Condition, Receipt, Record

__all__ = [
    "CHUNK",
    "NO_ATTRIBUTES",
    "SCRATCH_PREFIX",
    "Ambiguous",
    "Attempt",
    "Attributes",
    "Body",
    "Committed",
    "Condition",
    "Driver",
    "Guarantees",
    "LeaseForm",
    "LeaseRecord",
    "LedgerEntry",
    "NativeChange",
    "NeedsCondition",
    "Provider",
    "Reason",
    "Receipt",
    "Record",
    "Refused",
    "Rejected",
    "Reply",
]

SCRATCH_PREFIX = "ifmatch-probe-"
"""How the names of the probe's scratch resources begin."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Guarantees:
    """What a backend promises and needs. Each default is the cautious one, and the conformance suite tests the rest."""

    unique_versions: bool = False
    """A version never comes back, even when the content does."""
    identity: bool = False
    """Each life of a resource has its own `instance`, and every write enforces it."""
    metadata_covered: bool = False
    """A metadata edit changes the version, so `SetMetadata` is safe."""
    receipts: Literal["ledger", "trail", "none"] = "none"
    ledger_seconds: float = 0
    """The least time for which the ledger keeps an id."""
    proven: bool = False
    """The backend is known to enforce conditions, so `Store` does not probe it."""
    probe_races: bool = False
    """The probe also runs a few short races, as servers of this kind often check and then write."""
    base: Literal["fresh", "snapshot", "unused"] = "fresh"
    """Where an update's attributes and trail come from: a read just before it, any read of that version, or nowhere,
    because the backend keeps them by itself."""
    max_body: int | None = None
    multipart_from: int | None = None
    """The size from which a body goes in several requests. That path is probed by itself."""
    native_changes: tuple[type[NativeChange], ...] = ()
    opaque_bodies: bool = False
    """The backend stores any bytes, without judging or completing them, so updates may share a write."""
    server_owned: tuple[str, ...] = ()
    """JSON Pointers to the fields that the server writes by itself. In all three lists, `*` stands for any one part."""
    bookkeeping: tuple[str, ...] = ()
    """Those of `server_owned` that tell a reader nothing."""
    secret: tuple[str, ...] = ()
    """The fields that hold secrets in every resource of this store."""
    waivers: tuple[str, ...] = ()
    """Ids of this driver's own risks, which an owner accepts by naming them in `trust`. See `Attempt.waived`."""

    def __post_init__(self) -> None:
        if self.receipts == "trail" and self.base == "unused":
            raise ValueError("a trail is carried forward from a read, so `base` cannot be 'unused'")


@dataclass(frozen=True, slots=True)
class Attempt:
    """One conditional write."""

    resource: str
    condition: Condition | None
    """None creates: the resource must not exist."""
    change: Change
    """What the caller asked for. Most drivers need only tell `Delete` from the rest."""
    body: Body | None
    """What to store, with any patch applied and already encoded. None for `Delete`, `SetMetadata`, native changes."""
    receipt: Receipt
    attributes: Attributes | None = None
    """All that the resource has afterwards. None, where `base` is "unused", leaves them as they are: a driver that
    stores an encoding must then encode the body itself."""
    trail: str = ""
    """ASCII to store with the body, if not empty. `toolkit.formats.fit_trail` shortens it."""
    base: Record | None = None
    """The read from which the attributes came."""
    multipart: bool = False
    """Send it in several requests, whatever its size."""
    waived: frozenset[str] = frozenset()
    """Those of `Guarantees.waivers` that the owner named. `trust=True` names none: it only skips the probe."""


@dataclass(frozen=True, slots=True)
class Committed:
    """The provider said that this request took effect."""

    state: Record | None = None
    """What this very write produced, never a later read. Give it a body only if the whole record is what a read
    would return: waiting updates then build on it without one."""
    provider: Provider = NO_REPLY
    replayed: bool = False
    """The ledger answered for an earlier attempt."""
    terminating: bool = False
    """A delete was accepted, and the resource stays until its finalizers have run."""
    erased: bool = False
    """A delete left no old version and no marker, so the probe need not call `purge`."""


@dataclass(frozen=True, slots=True)
class Refused:
    """The condition was false, the target is missing, or `lookup` has another entry under this id."""

    provider: Provider = NO_REPLY
    source: str | None = None
    """Names the other resource, if it was the condition on a native change's source that failed."""


@dataclass(frozen=True, slots=True)
class NeedsCondition:
    """The server wants a condition that it did not get (428)."""

    detail: str = ""
    provider: Provider = NO_REPLY


@dataclass(frozen=True, slots=True)
class Rejected:
    """This request certainly did not and will not commit, for a cause other than its condition."""

    reason: Reason
    detail: str
    provider: Provider = NO_REPLY
    retry_after: float | None = None
    """Set it (0 if the server named no time) to have `Store` back off and resend: a 429, or S3's 409."""


@dataclass(frozen=True, slots=True)
class Ambiguous:
    """Sending began and no verdict came back: a timeout, a reset, or a 5xx other than 501."""

    detail: str
    provider: Provider = NO_REPLY
    retry_after: float | None = None
    """Set it (0 if the server named no time) only for the provider's own throttle or request-timeout reply, such as
    S3's SlowDown. `Store` then resends, even a create, once a look finds the resource untouched."""


Reply = Committed | Refused | NeedsCondition | Rejected | Ambiguous


@dataclass(frozen=True, slots=True)
class LedgerEntry:
    """What a ledger holds under an actor and an operation id."""

    request: str
    committed: bool
    """False for a sealed id, under which nothing can commit any more."""
    state: Record | None = None
    """The token and instance that the write produced."""


class Driver(ABC):
    """Subclass this, set `guarantees`, and write `locate`, `read` and `write`. The rest is optional."""

    guarantees: Guarantees
    backs_off = True
    """False where there is no server to spare, as in a test double. `Store` then tries again with no pause."""

    @abstractmethod
    def locate(self, resource: str) -> str:
        """The resource's full name, to which its versions are bound. The same in every process, and without I/O.

        `Store` has already refused names that could leave a prefix. Raise `ValueError` for others that cannot be.
        """

    @abstractmethod
    def read(self, resource: str) -> Record | None:
        """The current state, or None only if it certainly does not exist.

        Raise `ReadFailed` otherwise: "too_large" past `ifmatch.limits.MAX_READ`. `Store` retries "unreachable" (which
        includes a 5xx) and "throttled".
        """

    @abstractmethod
    def write(self, attempt: Attempt) -> Reply:
        """Send one committing request. Raising `NotWritten` means `Rejected`; raising anything else, `Ambiguous`."""

    def head(self, resource: str) -> Record | None:
        """`read` without the body."""
        return self.read(resource)

    def keys(self, prefix: str, after: str = "") -> Iterator[str]:
        """The names that begin with `prefix`, fetched a page at a time, in an order of the driver's own.

        With `after`, only those that follow that name in this order, whether or not it still exists. A caller may
        take any time over a name, so hold no connection meanwhile.
        """
        raise ReadFailed("unsupported", "this backend cannot list its resources")

    def lookup(self, resource: str, receipt: Receipt, *, seal: bool) -> LedgerEntry | None:
        """The ledger's entry under the receipt's actor and id, or None if there is none or no way to ask.

        With `seal`, a ledger that has none records, if it can, that the id never commits, and returns that entry.
        After a failure that may pass, raise `ReadFailed` as `read` does, and `Store` asks again.
        """
        return None

    def rules_out(self, attempt: Attempt, found: Record) -> bool:
        """Whether `found`, a later version of the same instance, proves that `attempt` did not commit.

        A wrong True makes `update` apply a change twice. It is asked only where versions are unique.
        """
        return False

    def sample(self, marker: str) -> bytes:
        """A body that the backend accepts, for the probe. Different markers give different bodies."""
        return b'{"ifmatch_probe": "%s"}' % marker.encode()

    def sample_for(self, resource: str, marker: str) -> Put:
        """`sample`, for a backend whose bodies must hold their resource's name, or are not JSON."""
        return Put(self.sample(marker), content_type="application/json")

    def lease_form(self) -> LeaseForm:
        """How a lease is stored here. Raise `NotWritten` where none can be."""
        return LeaseForm()

    def purge(self, resource: str) -> None:  # noqa: B027
        """Remove what a conditional delete left of a probe's scratch resource, such as its old versions."""

    def close(self) -> None:  # noqa: B027
        """Release what the driver opened. A client that the caller supplied stays open."""
