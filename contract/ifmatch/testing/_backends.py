"""The backends that a memory store can stand for. The core imports no connector, so a test keeps these equal."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

from .._errors import OpenFailed
from ..driver import Guarantees
from ..toolkit import ledgers

BackendName = Literal[
    "s3", "s3-stamped", "gcs", "azure", "kubernetes", "http", "http-ledger", "sqlite", "postgres", "files"
]


@dataclass(frozen=True, slots=True)
class Backend:
    """What a connector declares, and what its server does besides."""

    guarantees: Guarantees
    stamp: bool = False
    timed_versions: bool = False
    """Every write gives a new version, although that is not promised."""
    keeps_metadata: bool = True
    holds_objects: bool = False
    """As on Kubernetes: a body is a JSON object, and a write that changes nothing moves no version."""


_MIB = 2**20
_S3 = Guarantees(
    receipts="trail",
    proven=True,
    max_body=5 * 2**40,
    multipart_from=16 * _MIB,
    opaque_bodies=True,
    waivers=("hidden-tags", "hidden-acls", "hidden-locks", "object-owner", "annotations"),
)
_UNIQUE = replace(_S3, unique_versions=True, metadata_covered=True, multipart_from=8 * _MIB)
_GCS = replace(_UNIQUE, base="snapshot", waivers=("hidden-acl",))
_AZURE = replace(_UNIQUE, max_body=50_000 * 8 * _MIB, waivers=("hidden-tags", "default-retention", "data-lake-acl"))
_BOOKKEEPING = ("/metadata/managedFields", "/metadata/resourceVersion")
_KUBERNETES = Guarantees(
    unique_versions=True,
    identity=True,
    metadata_covered=True,
    receipts="trail",
    proven=True,
    base="snapshot",
    max_body=3 * _MIB,
    server_owned=(*_BOOKKEEPING, "/metadata/generation", "/status"),
    bookkeeping=_BOOKKEEPING,
)
_HTTP = Guarantees(probe_races=True, base="snapshot")
_DATABASE = replace(ledgers.GUARANTEES, metadata_covered=True, opaque_bodies=True)
_FILES = Guarantees(proven=True, base="unused", opaque_bodies=True, waivers=("hard-links",))

BACKENDS: dict[BackendName, Backend] = {
    "s3": Backend(_S3),
    "s3-stamped": Backend(_S3, stamp=True),
    "gcs": Backend(_GCS),
    "azure": Backend(_AZURE),
    "kubernetes": Backend(_KUBERNETES, holds_objects=True),
    "http": Backend(_HTTP, keeps_metadata=False),
    "http-ledger": Backend(replace(_HTTP, receipts="ledger", ledger_seconds=24 * 3600), keeps_metadata=False),
    "sqlite": Backend(_DATABASE),
    "postgres": Backend(_DATABASE),
    "files": Backend(_FILES, timed_versions=True, keeps_metadata=False),
}


def backend_of(given: BackendName | Guarantees) -> Backend:
    if isinstance(given, Guarantees):
        return Backend(given)
    if not (isinstance(given, str) and given in BACKENDS):
        raise OpenFailed(f"{given!r:.60} is no backend. Give a Guarantees, or one of: {', '.join(BACKENDS)}.")
    return BACKENDS[given]
