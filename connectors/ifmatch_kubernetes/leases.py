"""A lease as a coordination.k8s.io Lease, written as client-go's leader election writes it.

client-go replaces the whole spec and keeps the annotations, so one of those holds what the spec has no place for.
Format 1 of it is `1:TOKEN:CLAIM`. The claim also ends our holderIdentity, so client-go never takes that for its own.
"""

from __future__ import annotations

import math
import re
from datetime import UTC, datetime, timedelta
from typing import Any

from ifmatch import BadDocument, Put, Snapshot
from ifmatch.driver import LeaseForm, LeaseRecord

from .attributes import section

ANNOTATION = "ifmatch/lease"
_FORMAT_1 = re.compile(r"1:(\d{1,30}):(\w*)", re.ASCII)
_INT32 = 2**31


class KubernetesLeaseForm(LeaseForm):
    def parse(self, snapshot: Snapshot) -> LeaseRecord:
        if not (ours := _FORMAT_1.fullmatch(snapshot.metadata.get(ANNOTATION, "1:0:"))):
            cause = f"the annotation {ANNOTATION} of {snapshot.resource!r} is damaged, or from a newer ifmatch"
            raise BadDocument("unsupported", cause)
        spec = section(snapshot.json(), "spec")
        identity = spec.get("holderIdentity") or ""
        claim = ours[2] if ours[2] and identity.endswith(f"_{ours[2]}") else None
        return LeaseRecord(
            (identity.removesuffix(f"_{claim}") if claim else identity) or None,
            claim,
            int(ours[1]),
            spec.get("leaseDurationSeconds") or 0,
            f"{spec.get('acquireTime')} {spec.get('renewTime')} {spec.get('leaseTransitions')}",
        )

    def put(self, record: LeaseRecord, seen: Snapshot | None) -> Put:
        document: dict[str, Any] = seen.json() if seen else {"metadata": {}}
        spec, now = section(document, "spec"), datetime.now(UTC)
        if record.holder is None:
            spec |= {"holderIdentity": "", "leaseDurationSeconds": 1, "acquireTime": _text(now)}
        else:
            identity = f"{record.holder}_{record.claim}"
            if spec.get("holderIdentity") == identity:
                now = _in_a_later_second(now, spec.get("renewTime"))
            else:
                transitions = (spec.get("leaseTransitions", 0) + 1) % _INT32 if seen else 0
                spec |= {"holderIdentity": identity, "acquireTime": _text(now), "leaseTransitions": transitions}
            spec["leaseDurationSeconds"] = math.ceil(record.ttl)
        document["spec"] = spec | {"renewTime": _text(now)}
        document["metadata"].setdefault("annotations", {})[ANNOTATION] = f"1:{record.token}:{record.claim or ''}"
        return Put.json(document, stamp=True)


def _in_a_later_second(now: datetime, last: str | None) -> datetime:
    """client-go compares records to the whole second, so it would not see a renewal within the same one."""
    return max(now, datetime.fromisoformat(last).replace(microsecond=0) + timedelta(seconds=1)) if last else now


def _text(moment: datetime) -> str:
    return moment.strftime("%Y-%m-%dT%H:%M:%S.%fZ")
