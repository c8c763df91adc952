"""A service's own judgement of a write, made on the one version that the write can replace."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from anyio import from_thread
from starlette.exceptions import HTTPException
from starlette.requests import Request

from ifmatch import (
    Attributes,
    Change,
    Delete,
    JSONPatch,
    MergePatch,
    Put,
    SetMetadata,
    Snapshot,
    Store,
)
from ifmatch.documents import patches
from ifmatch.toolkit import direct
from ifmatch.toolkit.masking import excerpt

_LONGEST_REASON = 2000


@dataclass(frozen=True, slots=True)
class Proposal:
    """A write that has not been sent. If it commits, it turns exactly `before` into `after`."""

    request: Request
    actor: str
    resource: str
    before: Snapshot | None
    """None for a create."""
    after: Snapshot | None
    """What would be stored, with any patch applied and no version yet. None for a delete."""


Validate = Callable[[Proposal], Awaitable[bool | None] | bool | None]
"""Refuses by raising `ValueError` or returning False, for a 422, or by raising Starlette's `HTTPException`."""


@dataclass(frozen=True, slots=True)
class _Unstored(Snapshot):
    """Parsing is most of what a large PUT costs, so the first `json()` takes the value from the check of its body."""

    _parsed: list[object] = field(default_factory=list, init=False, repr=False, compare=False)

    def json(self) -> Any:
        return self._parsed.pop() if self._parsed else Snapshot.json(self)


def validated(
    validate: Validate,
    request: Request,
    store: Store,
    resource: str,
    before: Snapshot | None,
    change: Change,
    value: object,
) -> Change:
    """The change to send, once the hook has let it pass. Raises `NotWritten` for a patch that does not fit.

    `value` is a `Put`'s body if that has been parsed already, or else None.
    """
    after = _after(resource, before, change)
    if after and value is not None:
        after._parsed.append(value)
    _judge(validate, Proposal(request, store.actor, resource, before, after))
    if after is None:
        return change
    if isinstance(change, Put) and change.path is not None:  # the file may change, and these bytes cannot
        return Put(after.body, content_type=change.content_type, attributes=change.attributes)
    # This saves patching twice. Elsewhere a patch means more than its result: it gets a stamp, or the backend reads it.
    if (
        isinstance(change, MergePatch | JSONPatch)
        and store.guarantees.opaque_bodies
        and store.guarantees.unique_versions
    ):
        return Put(after.body)
    return change


def _after(resource: str, before: Snapshot | None, change: Change) -> _Unstored | None:
    if isinstance(change, Delete):
        return None
    if given := direct.body_of(change):
        body = given.read()
    elif before and isinstance(change, MergePatch | JSONPatch):
        body = patches.patched(before.body, change.patch, resource, before.attributes.content_type)
    elif before and isinstance(change, SetMetadata):
        body = before.body
    else:
        raise TypeError(f"What {type(change).__name__} would store is not known here, so it cannot be validated.")
    attributes = direct.attributes_after(change, before.attributes if before else None, creates=before is None)
    return _Unstored(resource, body, None, before.instance if before else None, attributes or Attributes())


def _judge(validate: Validate, proposal: Proposal) -> None:
    try:
        verdict = validate(proposal)
        if inspect.isawaitable(verdict):
            verdict = from_thread.run(_awaited, verdict)
    except ValueError as error:
        raise HTTPException(422, f"Nothing was written: {excerpt(str(error), _LONGEST_REASON)}") from None
    except HTTPException as error:
        if error.status_code < 400:
            raise TypeError(f"`validate` refused a write with {error.status_code}, which is no error.") from error
        raise
    if verdict is False:
        raise HTTPException(422, "Nothing was written: this service does not accept the change.")
    # An error's text, a response or an edited document: to ignore any of them would store what the hook did not want.
    if verdict is not None and verdict is not True:
        raise TypeError(f"`validate` returned {type(verdict).__name__}. Return None to accept, or raise ValueError.")


async def _awaited(verdict: Awaitable[bool | None]) -> bool | None:
    return await verdict
