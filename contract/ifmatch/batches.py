"""Async updates of one resource that arrive together wait on one thread, so a group is not limited by the threads."""

from __future__ import annotations

import asyncio
import threading
import time
from concurrent.futures import Future
from contextvars import copy_context
from functools import partial

from . import events, forks
from .calls import Calls
from .groups import PLANNING
from .lanes import Call, Lane
from .outcomes import Outcome
from .workers import Workers

_RECHECK_SECONDS = 0.05


class Batch:
    def __init__(self, resource: str) -> None:
        self.resource = resource
        self.calls: list[Call] = []
        self.lane: Lane | None = None
        """None while the batch waits for a thread."""

    def expire_at_deadline(self, call: Call, loop: asyncio.AbstractEventLoop) -> asyncio.TimerHandle:
        """The batch's thread may be busy with an earlier call, so the loop keeps the time."""
        return loop.call_later(max(call.deadline - time.monotonic(), _RECHECK_SECONDS), self._expire, call, loop)

    def _expire(self, call: Call, loop: asyncio.AbstractEventLoop) -> None:
        if self.lane is not None:
            self.lane.expire(call)
        if call.result is None:
            self.expire_at_deadline(call, loop)


class Batches:
    def __init__(self, calls: Calls, on_event: events.Listener | None, planners: Workers, reporters: Workers) -> None:
        self._calls = calls
        self._on_event = on_event
        self._planners = planners
        self._reporters = reporters
        self.forget_threads()
        forks.watch(self)

    def forget_threads(self) -> None:
        self._lock = threading.Lock()
        self._open: dict[str | Call, Batch] = {}

    def submit(self, resource: str, call: Call) -> tuple[Future[Outcome], Batch]:
        """Start an update, in the batch that is waiting for a thread if there is one."""
        running: Future[Outcome] = Future()
        if (listener := self._on_event) is None:
            call.on_answer = partial(_deliver, running)
        else:
            context = copy_context()
            call.on_answer = lambda done: context.run(self._hand_over, listener, resource, running, done)
        # A call from within a plan needs a thread at once, and the check of what it is nested in.
        mixes = self._calls.shares and type(resource) is str and not any(PLANNING.get())
        key = resource if mixes else call
        with self._lock:
            if (batch := self._open.get(key)) is None:
                batch = Batch(resource)
                self._planners.submit(partial(self._attend, key, batch))
                self._open[key] = batch
            batch.calls.append(call)
        return running, batch

    def _attend(self, key: str | Call, batch: Batch) -> None:
        with self._lock:
            if self._open.get(key) is not batch:
                return  # its submission failed
            del self._open[key]
        try:
            batch.lane = self._calls.enqueue(batch.resource, batch.calls)
        except BaseException as error:
            for call in batch.calls:
                call.answer(error)
            return
        for call in batch.calls:
            try:
                batch.lane.attend(call, self._calls.serve)
            except BaseException as error:
                if call.result is None:
                    call.answer(error)

    def _hand_over(self, listener: events.Listener, resource: str, running: Future[Outcome], call: Call) -> None:
        """A listener may be slow or use the store, so it does not run on the thread that leads the lane."""

        def report() -> None:
            try:
                events.notify(
                    listener, "update", resource, call.result, time.monotonic() - call.arrived, call.conflicts
                )
            finally:
                _deliver(running, call)

        try:
            self._reporters.submit(report)
        except RuntimeError:  # the interpreter is ending, and starts no more work
            report()


def _deliver(running: Future[Outcome], call: Call) -> None:
    assert call.result is not None
    if isinstance(call.result, BaseException):
        running.set_exception(call.result)
    else:
        running.set_result(call.result)
