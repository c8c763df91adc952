"""The one class that callers hold."""

from __future__ import annotations

import copy
import inspect
import time
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, overload

from . import _events
from ._errors import Error, NotWritten, OpenFailed, ReadFailed
from ._model import versions
from ._model.changes import Change, NoChange, Patch
from ._model.operations import Operation
from ._model.outcomes import Applied, Expected, MissingPrecondition, Outcome, Snapshot, UnknownOutcome
from ._probe.probe import Probe
from ._update.pending import PendingUpdate
from ._update.rebase import Rebase
from ._update.updates import Updates
from ._write import mutate, observed
from ._write.attempt import can_stamp
from ._write.loop import Backend
from ._write.memory import OperationMemory
from .driver import SCRATCH_PREFIX, Driver, Guarantees
from .toolkit import forks, names, urls

if TYPE_CHECKING:
    from ._lease.errors import LeaseHolder
    from ._lease.lease import Lease
    from ._lease.site import Sighting, Site
    from ._lease.tenure import Tenure

ATTEMPTS = 200
TIMEOUT = 30.0
TTL = 15.0

_T = TypeVar("_T", bound=Outcome | Snapshot | None)


def open(
    url: str,
    *,
    actor: str = "",
    trust: bool | Collection[str] = False,
    on_event: _events.Listener | None = None,
    trail: bool = True,
    share: bool = True,
    stamp: bool = False,
    **options: Any,
) -> Store:
    """The store at a URL. `options` go to its connector, and the rest to `Store`."""
    given = url
    url, in_url = urls.split_options(given)
    if in_url.trust:
        if trust:
            raise OpenFailed("Give `trust` in the URL or as an option, not both.")
        trust = in_url.trust
    driver = urls.connect(url, **options)
    try:
        store = Store(
            driver, actor=actor, trust=trust, on_event=on_event, trail=trail, share=share, stamp=stamp or in_url.stamp
        )
    except Error:
        driver.close()
        raise
    store.url, store._backend.probe.url = url, given
    return store


class Store:
    """Reads and conditional writes on one backend. Safe to share between threads."""

    def __init__(
        self,
        driver: Driver,
        *,
        actor: str = "",
        trust: bool | Collection[str] = False,
        on_event: _events.Listener | None = None,
        trail: bool = True,
        share: bool = True,
        stamp: bool = False,
    ) -> None:
        """
        `actor` is the scope of operation ids. `trust` waives the probe, or the named checks of it. `trail=False` adds
        no receipts to resources. `share=False` gives each `update` a read and a write of its own. `stamp` ends
        stored JSON with random white space, where that is what keeps a version from coming back.
        """
        if not hasattr(driver, "guarantees") or isinstance(driver, Store):
            raise OpenFailed(
                f"Store takes a connector's driver, not {type(driver).__name__}; ifmatch.open takes a URL."
            )
        if not (on_event is None or callable(on_event)):
            raise OpenFailed("`on_event` is a function that takes an Event.")
        if stamp and not (driver.guarantees.unique_versions or can_stamp(driver.guarantees)):
            raise OpenFailed("`stamp` needs a backend that keeps a trail and makes its versions from the bytes, as S3.")
        self.driver = driver
        self.actor = _checked_actor(actor)
        self.url: str | None = None
        """What `open` was given, less the store's own options."""
        self._backend = Backend(driver, Probe(driver, trust), OperationMemory(), trail, stamp)
        self._updates = Updates(self._backend, share=share)
        forks.watch(self._backend.probe, self._backend.memory)
        self._on_event = on_event
        self._tenures: set[Tenure] = set()
        self._sightings: OrderedDict[str, Sighting] = OrderedDict()

    @property
    def guarantees(self) -> Guarantees:
        return self.driver.guarantees

    def as_actor(self, actor: str) -> Self:
        """This same store, with another scope for operation ids. A server calls it for each authenticated caller."""
        view = copy.copy(self)
        view.actor = _checked_actor(actor)
        return view

    def read(self, resource: str) -> Snapshot | None:
        """The current state, or None if the resource does not exist. Raises `ReadFailed`."""
        return self._observed("read", resource, self._read, resource)

    def keys(self, prefix: str = "", after: str = "") -> Iterator[str]:
        """The names that begin with `prefix`, a page at a time, in the backend's own order. Raises `ReadFailed`.

        With `after`, the listing resumes after that name.
        """
        try:
            names.check_prefix(prefix)
            if after != "":
                names.check_name(after)
        except ValueError as error:
            raise ReadFailed("invalid", str(error)) from None
        if not after:
            listed = self.driver.keys(prefix)
        elif "after" in inspect.signature(self.driver.keys).parameters:
            listed = self.driver.keys(prefix, after=after)
        else:
            listed = _following(after, self.driver.keys(prefix))
        return (name for name in listed if not name.startswith(SCRATCH_PREFIX))

    def locate(self, resource: str) -> str:
        """The resource's full name, to which its versions are bound. Raises `NotWritten` for a name that cannot be."""
        return self._backend.locate(resource, NotWritten)

    def instance_of(self, resource: str, version: str | None) -> str | None:
        """The instance that a version of the resource names. None if it names none, or is no version of it."""
        condition = versions.decode(self.locate(resource), version)
        return condition.instance if condition else None

    def mutate(
        self,
        resource: str,
        expected_version: Expected,
        intended_change: Change,
        expected_instance: str | None = None,
        operation_id: str | Operation | None = None,
    ) -> Outcome:
        """Make a change if the resource is still at the expected version. Raises `NotWritten`.

        Repeating a call with the same `operation_id` never applies it twice. After a crash, pass the saved `Operation`.
        """
        arguments = (
            self._backend,
            self.actor,
            resource,
            expected_version,
            intended_change,
            expected_instance,
            operation_id,
        )
        return self._observed("mutate", resource, mutate.mutate, *arguments)

    def operation(
        self, resource: str, expected_version: Expected, intended_change: Change, operation_id: str | None = None
    ) -> Operation:
        """The operation that `mutate` would send, to be saved first. Nothing is sent."""
        request = mutate.request_for(
            self._backend, self.actor, resource, expected_version, intended_change, operation_id
        )
        if isinstance(request, MissingPrecondition):
            raise NotWritten("invalid", request.detail)
        return request.operation

    def resolve(self, operation: Operation) -> Outcome:
        """What became of a write that may have been sent. It is not sent again.

        Where a ledger has no entry for it, the id is closed for good, and the answer is the one that a refusal would
        have got: a conflict, a missing target or, if the version still holds, `NotWritten`.
        """
        if not isinstance(operation, Operation):
            raise TypeError(f"resolve takes an Operation, such as outcome.operation, not {type(operation).__name__}")
        return self._observed("resolve", operation.resource, mutate.resolve, self._backend, operation)

    def unresolved(self) -> list[Operation]:
        """This actor's writes that ended as unknown, or that an exception cut short, until `resolve` settles each."""
        return self._backend.memory.unresolved(self.actor)

    @overload
    def update(
        self,
        resource: str,
        plan: Callable[[Snapshot], Change | NoChange],
        *,
        create: Literal[False] = False,
        idempotent: bool = ...,
        operation_id: str | Operation | None = ...,
        attempts: int = ...,
        timeout: float = ...,
    ) -> Outcome: ...

    @overload
    def update(
        self,
        resource: str,
        plan: Callable[[Snapshot | None], Change | NoChange],
        *,
        create: bool,
        idempotent: bool = ...,
        operation_id: str | Operation | None = ...,
        attempts: int = ...,
        timeout: float = ...,
    ) -> Outcome: ...

    def update(
        self,
        resource: str,
        plan: Callable[[Any], Change | NoChange],
        *,
        create: bool = False,
        idempotent: bool = False,
        operation_id: str | Operation | None = None,
        attempts: int = ATTEMPTS,
        timeout: float = TIMEOUT,
    ) -> Outcome:
        """Read, call `plan(snapshot)` for a change, and write it; after a conflict, plan again on the new state.

        A plan may run several times, always on this thread. It gives up by raising. With `create`, it gets None for a
        missing resource. When `attempts` or `timeout` run out, the last conflict is returned.

        An `idempotent` plan returns `NoChange()` once it finds its work done, so it also runs again after a lost reply.
        With a ledger, an `operation_id` is applied once, whichever processes are given it.
        """
        call = PendingUpdate(resource, plan, self.actor, attempts, timeout, create=create, idempotent=idempotent)
        return self._observed("update", resource, self._updates.run, call, operation_id, queued=call)

    def rebase(
        self,
        snapshot: Snapshot,
        patch: Patch,
        *,
        depends_on: Iterable[str],
        operation_id: str | Operation | None = None,
        attempts: int = ATTEMPTS,
        timeout: float = TIMEOUT,
    ) -> Outcome:
        """Apply a patch to the current version, if `depends_on` and the fields that it touches are as in `snapshot`."""
        plan = Rebase(snapshot, patch, depends_on)
        call = PendingUpdate(snapshot.resource, plan, self.actor, attempts, timeout)
        return self._observed("rebase", snapshot.resource, self._updates.run, call, operation_id, queued=call)

    def lease(
        self,
        resource: str,
        *,
        ttl: float = TTL,
        holder: str | None = None,
        timeout: float | None = None,
        on_lost: Callable[[], object] | None = None,
    ) -> Lease:
        """A lease that has one holder at a time. `with` waits for it, renews it in the background, and releases it.

        A rival takes over after `ttl` seconds without a renewal. `timeout` bounds the wait, and 0 tries once.
        """
        from ._lease.lease import Lease

        return Lease(self._lease_site(resource), self._tenures, ttl, holder, timeout, on_lost)

    def lease_holder(self, resource: str) -> LeaseHolder | None:
        """Whom a lease names as its holder, or None if it is free. Raises `ReadFailed`."""
        from ._lease.errors import holder_in

        form, snapshot = self.driver.lease_form(), self.read(resource)
        return holder_in(form.parse(snapshot) if snapshot else None)

    def close(self) -> None:
        try:
            if self._tenures:
                from ._lease.lease import release_all

                release_all(list(self._tenures))
            self._backend.probe.close()
        finally:
            self.driver.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _lease_site(self, resource: str) -> Site:
        from ._lease.site import Site

        self.locate(resource)
        view = copy.copy(self)
        view._updates = Updates(self._backend, share=False)  # so that no renewal queues behind one that hangs
        return Site(resource, view.update, self._backend.probe, self.driver.lease_form(), self._sightings)

    def _read(self, resource: str) -> Snapshot | None:
        return observed.read(self.driver, resource, self._backend.locate(resource, ReadFailed)).snapshot

    def _observed(
        self,
        name: _events.Call,
        resource: str,
        work: Callable[..., _T],
        *arguments: Any,
        queued: PendingUpdate | None = None,
    ) -> _T:
        if self._on_event is None:
            return work(*arguments)
        began = time.monotonic()
        listener = self._on_event

        def notify(result: object) -> None:
            _events.notify(listener, name, resource, result, time.monotonic() - began, queued.replans if queued else 0)

        try:
            answer = work(*arguments)
        except BaseException as error:
            notify(error)
            raise
        try:
            notify(answer)
        except BaseException as error:
            if isinstance(answer, Applied | UnknownOutcome):
                self._backend.memory.interrupted(answer.operation, error)
            raise
        return answer


def _checked_actor(actor: object) -> str:
    if not (isinstance(actor, str) and actor.isprintable()):
        raise OpenFailed("An actor is a string of printable characters.")
    return actor


def _following(after: str, listed: Iterator[str]) -> Iterator[str]:
    """For a driver that cannot resume a listing. Its order is unknown, so only the name itself marks the place."""
    if after not in listed:
        raise ReadFailed("unsupported", f"this connector resumes only after a name that exists, and {after!r} does not")
    yield from listed
