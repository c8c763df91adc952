"""Turning a request into the attempt that a driver sends: the patch applied, attributes and trail carried over."""

from __future__ import annotations

import time
from dataclasses import dataclass

from .._errors import NotWritten
from .._model import encodings, stamps, trail
from .._model.bodies import Body
from .._model.changes import (
    Change,
    Delete,
    NativeChange,
    NoChange,
    Patch,
    Put,
    SetMetadata,
    attributes_after,
    sets_attributes,
)
from .._model.operations import Operation
from .._model.outcomes import Snapshot
from ..documents import formats, patches
from ..driver import Attempt, Attributes, Condition, Guarantees
from .observed import Observed


@dataclass(slots=True)
class Request:
    """What a caller asked for. With no `change` it only asks what became of the operation."""

    operation: Operation
    location: str
    condition: Condition | None
    change: Change | None = None
    body: Body | None = None
    """A `Put`'s bytes, or a patch's result once it is known."""
    named: bool = False
    """The caller chose the id, so another call may have used it."""
    doubt: bool = False
    """Some attempt of this operation may have committed, or may yet."""
    sent: bool = False
    """An attempt has been handed to the driver."""

    @property
    def needs_old_body(self) -> bool:
        return self.body is None and isinstance(self.change, Patch)

    def needs_read(self, guarantees: Guarantees, base: Observed | None) -> bool:
        """Whether the attempt needs more of the state that it replaces than `base` holds."""
        if self.condition is None:
            return False
        if self.needs_old_body and (base is None or base.snapshot is None):
            return True
        if guarantees.base == "fresh":
            return base is None or time.monotonic() > base.fresh_until
        if isinstance(self.change, Delete):
            return False
        return base is None and (guarantees.base == "snapshot" or sets_attributes(self.change))


def check_change(change: object, guarantees: Guarantees, *, creates: bool) -> None:
    """Refuse what could not be sent whatever the resource holds."""
    if isinstance(change, Put):
        return
    name = type(change).__name__
    if isinstance(change, NoChange):
        raise TypeError("NoChange is what a plan returns to `update`; with nothing to write, do not call `mutate`")
    if not isinstance(change, Change):
        raise TypeError(f"a change is a Put, Delete, MergePatch, JSONPatch or SetMetadata, not {name}")
    if isinstance(change, NativeChange) and not isinstance(change, guarantees.native_changes):
        raise NotWritten("unsupported", f"this connector does not take {name}")
    if creates and not isinstance(change, NativeChange):
        raise NotWritten("invalid", f"{name} needs the version of an existing resource; to create one, use Put")
    if isinstance(change, SetMetadata) and not guarantees.metadata_covered:
        raise NotWritten("unsupported", "this backend's versions ignore metadata, so SetMetadata cannot be guarded")


def patched(snapshot: Snapshot, patch: Patch) -> Body:
    return Body(patches.patched(snapshot.body, patch.patch, snapshot.resource, snapshot.attributes.content_type))


def can_stamp(guarantees: Guarantees) -> bool:
    """Whether versions come from the bytes alone, and there is a trail to record a stamp in."""
    return guarantees.receipts == "trail" and not (guarantees.unique_versions or guarantees.metadata_covered)


def asks_for_stamp(change: Change, store_stamps: bool, resource: str, attributes: Attributes | None) -> bool:
    """A store stamps only JSON, as YAML parsers refuse tabs."""
    store_stamps = (
        store_stamps and formats.format_of(resource, attributes.content_type if attributes else None) == "json"
    )
    if isinstance(change, Put):
        return change.stamp or (store_stamps and change.default_type == "application/json")
    return store_stamps and isinstance(change, Patch)


def build(
    request: Request, guarantees: Guarantees, base: Observed | None, *, leaves_trail: bool, stamp: bool
) -> Attempt:
    change, receipt, condition = request.change, request.operation.receipt, request.condition
    assert change is not None
    record = base.record if base and condition else None
    if isinstance(change, Delete):
        return Attempt(request.operation.resource, condition, change, None, receipt, base=record)
    if request.body is None and isinstance(change, Patch):
        assert base is not None and base.snapshot is not None
        request.body = patched(base.snapshot, change)
    attributes = attributes_after(change, record.attributes if record else None, creates=condition is None)
    body, new_stamp = request.body, ""
    if body and can_stamp(guarantees) and asks_for_stamp(change, stamp, request.operation.resource, attributes):
        new_stamp = stamps.new()
        body = Body(stamps.added(body.read(), new_stamp))
    body = body and encodings.encode(body, attributes.encoding if attributes else None)
    if body and guarantees.max_body is not None and body.size > guarantees.max_body:
        raise NotWritten("too_large", f"the body is {body.size} bytes, and this store takes {guarantees.max_body}")
    entry = trail.entry(receipt, request.location, condition) if leaves_trail and guarantees.receipts == "trail" else ""
    return Attempt(
        request.operation.resource,
        condition,
        change,
        body,
        receipt,
        attributes,
        trail.extend(record.trail if record else "", entry, new_stamp),
        record,
        body is not None and guarantees.multipart_from is not None and body.size >= guarantees.multipart_from,
    )
