"""Conditional writes with honest outcomes."""

from typing import TYPE_CHECKING

from ._errors import BadDocument, Error, NestedUpdate, NotWritten, OpenFailed, Provider, ReadFailed
from ._events import Event
from ._model.changes import Attributes, Change, Delete, JSONPatch, MergePatch, NoChange, Patch, Put, SetMetadata
from ._model.operations import Operation
from ._model.outcomes import (
    Applied,
    Conflict,
    Expected,
    MissingPrecondition,
    NotApplied,
    Outcome,
    Snapshot,
    TargetMissingOrReplaced,
    UnknownOutcome,
)
from ._model.versions import ABSENT
from ._store import Store
from ._store import open as open  # not in __all__, where `import *` would hide the built-in
from ._update.rebase import rebase_conflict
from .documents.pointers import changed_fields
from .driver import Driver, Guarantees
from .toolkit.extras import lazy_exports

if TYPE_CHECKING:
    from ._async.lease import AsyncLease
    from ._async.store import AsyncStore
    from ._async.writes import CancelledWrite
    from ._lease.errors import LeaseHolder, LeaseLost, LeaseUnavailable
    from ._lease.lease import Lease
else:  # only the programs that use them pay for importing asyncio and futures
    __getattr__ = lazy_exports(
        __name__,
        "",
        {
            "_async.lease": ["AsyncLease"],
            "_async.store": ["AsyncStore"],
            "_async.writes": ["CancelledWrite"],
            "_lease.errors": ["LeaseHolder", "LeaseLost", "LeaseUnavailable"],
            "_lease.lease": ["Lease"],
        },
    )

__all__ = [
    "ABSENT",
    "Applied",
    "AsyncLease",
    "AsyncStore",
    "Attributes",
    "BadDocument",
    "CancelledWrite",
    "Change",
    "Conflict",
    "Delete",
    "Driver",
    "Error",
    "Event",
    "Expected",
    "Guarantees",
    "JSONPatch",
    "Lease",
    "LeaseHolder",
    "LeaseLost",
    "LeaseUnavailable",
    "MergePatch",
    "MissingPrecondition",
    "NestedUpdate",
    "NoChange",
    "NotApplied",
    "NotWritten",
    "OpenFailed",
    "Operation",
    "Outcome",
    "Patch",
    "Provider",
    "Put",
    "ReadFailed",
    "SetMetadata",
    "Snapshot",
    "Store",
    "TargetMissingOrReplaced",
    "UnknownOutcome",
    "changed_fields",
    "rebase_conflict",
]
