"""`Store` for asyncio. The logic is `Store`'s own, run on worker threads."""

from __future__ import annotations

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from concurrent.futures import Future
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any, Literal, Self, TypeVar, overload

from .. import _events, _store
from .._errors import OpenFailed
from .._lease.errors import LeaseHolder
from .._model.changes import Change, NoChange, Patch
from .._model.operations import Operation
from .._model.outcomes import Expected, Outcome, Snapshot
from .._store import ATTEMPTS, TIMEOUT, TTL, Store
from .._update.rebase import Rebase
from ..driver import Guarantees
from .lease import AsyncLease
from .update import TaskUpdate
from .workers import Workers
from .writes import CancelledWrite, Running, Writes

_PAGE = 1000
_IN_LISTENER = ContextVar("ifmatch_in_listener", default=False)

_T = TypeVar("_T")
_Planned = Change | NoChange | Awaitable[Change | NoChange]


class AsyncStore:
    """A `Store` whose calls never block the event loop. A cancelled write still finishes: see `cancelled_writes`."""

    def __init__(self, store: Store, *, threads: int = 64) -> None:
        if not isinstance(store, Store):
            raise OpenFailed(f"AsyncStore takes a Store, not {type(store).__name__}; AsyncStore.open takes a URL.")
        if not (isinstance(threads, int) and threads > 0):
            raise OpenFailed("`threads` is a whole number above 0.")
        self.store = store
        self._workers = Workers(threads, "ifmatch")
        self._planners = Workers(threads, "ifmatch-update")  # so that slow plans leave threads for other calls
        self._writes = Writes()

    @classmethod
    async def open(cls, url: str, *, threads: int = 64, **options: Any) -> Self:
        """Takes the options of `ifmatch.open`."""
        return cls(await asyncio.to_thread(_store.open, url, **options), threads=threads)

    @property
    def guarantees(self) -> Guarantees:
        return self.store.guarantees

    def as_actor(self, actor: str) -> Self:
        """This same store and its threads, with another scope for operation ids."""
        view = object.__new__(type(self))
        vars(view).update(vars(self), store=self.store.as_actor(actor))
        return view

    async def read(self, resource: str) -> Snapshot | None:
        return await self._run(self.store.read, resource)

    async def keys(self, prefix: str = "", after: str = "") -> AsyncIterator[str]:
        # Lazy, so that nothing runs on the loop.
        names = itertools.chain.from_iterable(map(self.store.keys, [prefix], [after]))
        while True:
            page: list[str] = await self._run(list, itertools.islice(names, _PAGE))
            for name in page:
                yield name
            if len(page) < _PAGE:
                return

    async def mutate(
        self,
        resource: str,
        expected_version: Expected,
        intended_change: Change,
        expected_instance: str | None = None,
        operation_id: str | Operation | None = None,
    ) -> Outcome:
        work = partial(self.store.mutate, resource, expected_version, intended_change, expected_instance, operation_id)
        running = Running(resource, operation_id, None)
        self._submit(partial(self._writes.run, running, work))
        return await self._writes.outcome(running)

    async def operation(
        self, resource: str, expected_version: Expected, intended_change: Change, operation_id: str | None = None
    ) -> Operation:
        return await self._run(self.store.operation, resource, expected_version, intended_change, operation_id)

    async def resolve(self, operation: Operation) -> Outcome:
        return await self._run(self.store.resolve, operation)

    def unresolved(self) -> list[Operation]:
        return self.store.unresolved()

    @overload
    async def update(
        self,
        resource: str,
        plan: Callable[[Snapshot], _Planned],
        *,
        create: Literal[False] = False,
        idempotent: bool = ...,
        operation_id: str | Operation | None = ...,
        attempts: int = ...,
        timeout: float = ...,
    ) -> Outcome: ...

    @overload
    async def update(
        self,
        resource: str,
        plan: Callable[[Snapshot | None], _Planned],
        *,
        create: bool,
        idempotent: bool = ...,
        operation_id: str | Operation | None = ...,
        attempts: int = ...,
        timeout: float = ...,
    ) -> Outcome: ...

    async def update(
        self,
        resource: str,
        plan: Callable[[Any], _Planned],
        *,
        create: bool = False,
        idempotent: bool = False,
        operation_id: str | Operation | None = None,
        attempts: int = ATTEMPTS,
        timeout: float = TIMEOUT,
    ) -> Outcome:
        """As `Store.update`. A plain plan runs on a worker thread, and an async one on this loop."""
        call = TaskUpdate(resource, plan, self.store.actor, attempts, timeout, create=create, idempotent=idempotent)
        return await self._update("update", call, operation_id)

    async def rebase(
        self,
        snapshot: Snapshot,
        patch: Patch,
        *,
        depends_on: Iterable[str],
        operation_id: str | Operation | None = None,
        attempts: int = ATTEMPTS,
        timeout: float = TIMEOUT,
    ) -> Outcome:
        plan = Rebase(snapshot, patch, depends_on)
        call = TaskUpdate(snapshot.resource, plan, self.store.actor, attempts, timeout)
        return await self._update("rebase", call, operation_id)

    def lease(
        self,
        resource: str,
        *,
        ttl: float = TTL,
        holder: str | None = None,
        timeout: float | None = None,
        on_lost: Callable[[], object] | None = None,
    ) -> AsyncLease:
        """As `Store.lease`, for `async with`."""
        return AsyncLease(self.store._lease_site(resource), self.store._tenures, ttl, holder, timeout, on_lost)

    async def lease_holder(self, resource: str) -> LeaseHolder | None:
        return await self._run(self.store.lease_holder, resource)

    async def cancelled_writes(self) -> list[CancelledWrite]:
        """Wait for the writes whose callers were cancelled, and say how each of the latest ended, oldest first."""
        return await self._writes.cancelled()

    async def close(self) -> None:
        """Let every write finish, and close the store."""
        await self._writes.finish()
        await self._run(self.store.close)
        self._workers.close()
        self._planners.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    async def _update(self, name: _events.Call, call: TaskUpdate, operation_id: str | Operation | None) -> Outcome:
        running = Running(call.resource, operation_id, call.give_up_if_loop_closed)
        call.start(self.store._updates, operation_id, self._planners, partial(self._finish, name, running))
        try:
            return await self._writes.outcome(running)
        finally:
            if running.result is not None:
                call.keep_time()

    def _finish(self, name: _events.Call, running: Running, call: TaskUpdate) -> None:
        """On any thread, which a listener or a look for receipts must not hold up."""
        conclude = partial(self._conclude, name, call)
        if self.store._on_event is None and call.named is None:
            self._writes.run(running, conclude)
        else:
            call.context.copy().run(self._submit, partial(self._writes.run, running, conclude))

    def _conclude(self, name: _events.Call, call: TaskUpdate) -> Outcome:
        result = self.store._updates.conclude(call)
        if (listener := self.store._on_event) is not None:
            _IN_LISTENER.set(True)
            _events.notify(listener, name, call.resource, result, time.monotonic() - call.arrived, call.replans)
        if isinstance(result, BaseException):
            raise result
        return result

    async def _run(self, function: Callable[..., _T], *arguments: Any) -> _T:
        running: Future[_T] = Future()
        self._submit(partial(_fulfil, running, partial(function, *arguments)))
        return await asyncio.wrap_future(running)

    def _submit(self, work: Callable[[], None]) -> None:
        # A listener that waits for this call is holding a worker, and others like it may hold the rest.
        self._workers.submit(partial(copy_context().run, work), own_thread=_IN_LISTENER.get())


def _fulfil(running: Future[_T], work: Callable[[], _T]) -> None:
    if running.set_running_or_notify_cancel():
        try:
            result = work()
        except BaseException as error:
            running.set_exception(error)
        else:
            running.set_result(result)
