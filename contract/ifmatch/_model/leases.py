"""What a lease's document says, and the form that it has unless a driver supplies another.

Format 1 is a JSON object with `"ifmatch_lease": 1` and the members of `LeaseRecord`. Other members are kept.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from .._errors import BadDocument
from .._signals import reraise
from .changes import Put
from .outcomes import Snapshot

_FORMAT = 1
_MARK = "ifmatch_lease"


class LeaseRecord(NamedTuple):
    holder: str | None
    """None while the lease is free."""
    claim: str | None
    """Random for each acquisition, so that holders of one name are still rivals. None if ifmatch is not the holder."""
    token: int
    """The last one given, or 0."""
    ttl: float
    """For how many seconds a rival must see this record unchanged. 0 if the holder named no time."""
    renewal: str
    """Differs after each renewal, and means nothing else."""


class LeaseForm:
    """Between a record and a document. A backend with leases of its own has a subclass."""

    def parse(self, snapshot: Snapshot) -> LeaseRecord:
        """Raises `BadDocument` for a document that is no lease, which is then left as it is."""
        try:
            document = snapshot.json()
        except BadDocument as error:
            reraise(error)
            document = None
        match document:
            case {
                "ifmatch_lease": 1,
                "holder": str() | None as holder,
                "claim": str() | None as claim,
                "token": int(token),
                "ttl": int(ttl) | float(ttl),
                "renewal": str(renewal),
            } if token >= 0 and 0 <= ttl < math.inf:
                return LeaseRecord(holder, claim, token, ttl, renewal)
            case {"ifmatch_lease": int(number)} if number > _FORMAT:
                raise BadDocument("unsupported", f"{snapshot.resource!r} is a lease of a newer format; upgrade ifmatch")
        raise BadDocument("invalid", f"{snapshot.resource!r} is not a lease, and was left as it is; use another name")

    def put(self, record: LeaseRecord, seen: Snapshot | None) -> Put:
        """The change that stores `record` in place of `seen`, which `parse` has accepted."""
        return Put.json((seen.json() if seen else {}) | {_MARK: _FORMAT, **record._asdict()}, stamp=True)
