"""A lease for asyncio. It waits on the loop, and is renewed on threads, like any other."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, Self

from .._lease.lease import BaseLease
from .._lease.tenure import RELEASE_SECONDS


class AsyncLease(BaseLease):
    """From `AsyncStore.lease`. As `Lease`, with `async with`; `on_lost` runs on the loop."""

    _ended: asyncio.Event

    async def acquire(self) -> Self:
        on_lost = self._on_lost and partial(_call_on, asyncio.get_running_loop(), self._on_lost)
        tenure = self._new_tenure(on_lost)
        try:
            await _is_set(_event_of(tenure.acquired), self._start(tenure))
            self._ended = _event_of(tenure.ended)
            return self._adopt(tenure)
        except BaseException:
            tenure.release()
            raise

    async def release(self) -> bool:
        if self._tenure is None:
            return True
        released = self._tenure.release()
        return await _is_set(_event_of(released), RELEASE_SECONDS) and released.result()

    async def wait_lost(self, timeout: float | None = None) -> bool:
        tenure = self._last_tenure()
        return not tenure.held or await _is_set(self._ended, timeout) or not tenure.held

    __aenter__ = acquire

    async def __aexit__(self, *exc_info: object) -> None:
        await self.release()


def _event_of(future: Future[Any]) -> asyncio.Event:
    loop, event = asyncio.get_running_loop(), asyncio.Event()
    future.add_done_callback(lambda _: _call_on(loop, event.set))
    return event


def _call_on(loop: asyncio.AbstractEventLoop, function: Callable[[], object]) -> None:
    with suppress(RuntimeError):  # the loop has closed
        loop.call_soon_threadsafe(function)


async def _is_set(event: asyncio.Event, seconds: float | None) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()
