"""The writes that an `AsyncStore` has begun. Each goes on if the task that waits for it is cancelled."""

from __future__ import annotations

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field

from .._model.operations import Operation
from .._model.outcomes import Outcome
from ..toolkit import forks

CANCELLED_KEPT = 1024
_CHECK_SECONDS = 0.1


@dataclass(frozen=True, slots=True)
class CancelledWrite:
    """A write whose caller stopped waiting, and how it ended."""

    resource: str
    operation_id: str | None
    """The id that the caller gave, if any."""
    result: Outcome | BaseException


@dataclass(slots=True, eq=False)
class Running:
    resource: str
    operation_id: str | Operation | None
    check: Callable[[], None] | None
    """Ends a write that cannot go on. It is called now and then while another task waits for the write."""
    result: Outcome | BaseException | None = None
    waiters: list[asyncio.Future[None]] = field(default_factory=list)


class Writes:
    def __init__(self) -> None:
        self.forget_threads()
        forks.watch(self)

    def forget_threads(self) -> None:
        self._lock = threading.RLock()
        self._unfinished: set[Running] = set()
        self._cancelled: deque[Running] = deque(maxlen=CANCELLED_KEPT)
        self._ready: dict[asyncio.AbstractEventLoop, list[asyncio.Future[None]]] = {}

    def run(self, running: Running, work: Callable[[], Outcome]) -> None:
        """On any thread: do the rest of a write, and wake the tasks that wait for it."""
        try:
            running.result = work()
        except BaseException as error:
            running.result = error
        running.check = None
        self._unfinished.discard(running)
        for waiter in running.waiters:
            self._resume(waiter)

    async def outcome(self, running: Running) -> Outcome:
        self._unfinished.add(running)
        try:
            await _ended(running)
        except asyncio.CancelledError:
            self._cancelled.append(running)
            raise
        finally:
            if running.result is not None:  # it may have ended before it was added
                self._unfinished.discard(running)
        assert running.result is not None
        if isinstance(running.result, BaseException):
            raise running.result
        return running.result

    async def cancelled(self) -> list[CancelledWrite]:
        cancelled = list(self._cancelled)
        await _all_ended(cancelled)
        return [_reported(running) for running in cancelled]

    async def finish(self) -> None:
        await _all_ended(self._unfinished.copy())

    def _resume(self, waiter: asyncio.Future[None]) -> None:
        """The tasks that shared a write wake their loop once, and so come back together."""
        loop = waiter.get_loop()
        with self._lock:
            ready = self._ready.setdefault(loop, [])
            ready.append(waiter)
            if len(ready) > 1:
                return
        try:
            loop.call_soon_threadsafe(self._set_ready, loop)
        except RuntimeError:  # the loop has closed
            self._ready.pop(loop, None)

    def _set_ready(self, loop: asyncio.AbstractEventLoop) -> None:
        with self._lock:
            ready = self._ready.pop(loop, [])
        for waiter in ready:
            if not waiter.done():
                waiter.set_result(None)


async def _ended(running: Running) -> None:
    """Wait without passing a cancellation on."""
    # It is listed before the look at the result, which `run` sets before it looks at the list.
    running.waiters.append(waiter := asyncio.get_running_loop().create_future())
    if running.result is None:
        await waiter


async def _all_ended(writes: Collection[Running]) -> None:
    while unfinished := [running for running in writes if running.result is None]:
        for running in unfinished:
            if check := running.check:
                check()
        with suppress(TimeoutError):
            async with asyncio.timeout(_CHECK_SECONDS):
                for running in unfinished:
                    await _ended(running)


def _reported(running: Running) -> CancelledWrite:
    given = running.operation_id
    assert running.result is not None
    return CancelledWrite(running.resource, given.id if isinstance(given, Operation) else given, running.result)
