"""An update whose caller is a task. It waits in the same queue as any other, and holds no thread while it waits.

An async plan runs on the caller's loop. Reads, commits and plain plans run on a worker, in the caller's context, and
need nothing from the loop.
"""

from __future__ import annotations

import asyncio
import inspect
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import Context, copy_context
from typing import Any

from .._errors import NotWritten
from .._model.operations import Operation
from .._update.pending import ENCLOSING, PendingUpdate
from .._update.plans import Planning
from .._update.queue import Job, Turn, UpdateQueue
from .._update.updates import Updates
from .workers import Workers


class _Worker(threading.local):
    """A worker that hands a turn to another task's call does that turn too, as neither has a thread of its own."""

    queue: UpdateQueue | None = None
    next: TaskUpdate | None = None


_worker = _Worker()


class TaskUpdate(PendingUpdate):
    has_thread = False
    _queue: UpdateQueue | None = None
    _task: asyncio.Task[None] | None = None
    _awaits_plan = False
    """A plain plan has returned an awaitable, so it needs the loop too."""

    def start(
        self,
        updates: Updates,
        operation_id: str | Operation | None,
        workers: Workers,
        on_result: Callable[[TaskUpdate], None],
    ) -> None:
        """`on_result` is called on any thread, and must not block."""
        self._updates, self._workers, self._on_result = updates, workers, on_result
        # A plain plan that waits for this call is holding a worker, and others like it may hold the rest.
        self._nested = any(each.planning and isinstance(each.runner, Workers) for each in ENCLOSING.get())
        self._loop = asyncio.get_running_loop()
        self.runner = self._loop if inspect.iscoroutinefunction(self.plan) else workers
        self._delivered = False
        self.context = copy_context()
        try:
            self._queue = self.context.run(updates.begin, self, operation_id)
        except Exception as error:
            self.result = error
        if self._queue is None:
            self.wake()
            return
        self._timer = self._loop.call_later(self.until_tick(), self.keep_time)
        self._queue.join(self)

    def keep_time(self) -> None:
        """On the loop: tick, or tidy up once there is a result."""
        if self._queue is None:
            return
        self._timer.cancel()
        if not self._delivered:
            self._queue.tick(self)
        if self.result is None:
            self._timer = self._loop.call_later(self.until_tick(), self.keep_time)
        else:
            self._updates.leave(self._queue, self)

    def give_up_if_loop_closed(self) -> None:
        """A loop that closes drops its tasks without a word, so whoever waits for this call has to look."""
        if self._queue is not None and self.result is None and self._loop.is_closed():
            if self.runner is self._loop or self._awaits_plan:
                self._abandon()
            self._queue.tick(self)

    def wake(self) -> None:
        if self.result is not None:
            if not self._delivered:
                self._delivered = True
                self._on_result(self)
                self.context = Context()  # the old one names this call, and so would keep it and its bodies alive
        elif self.runner is self._loop and self._queue is not None and self._queue.is_to_plan(self):
            self._run_on_loop(self._plan_on_loop)
        elif _worker.queue is self._queue and _worker.next is None:
            _worker.next = self
        else:
            self._submit(self._serve)

    def remind(self, moment: float) -> None:
        def tick_then(queue: UpdateQueue | None = self._queue) -> None:
            time.sleep(max(moment - time.monotonic(), 0))
            assert queue is not None
            queue.tick(self)

        self._submit(tick_then)

    def _submit(self, work: Callable[[], None]) -> None:
        self._workers.submit(work, own_thread=self._nested)

    def _serve(self) -> None:
        """Do turns up to a commit. The thread then goes back to the pool, where other resources may wait for it."""
        call: TaskUpdate | None = self
        _worker.queue, job = self._queue, None
        while call is not None and job is not Job.COMMIT:
            job = call.context.copy().run(call._do_turn)
            call, _worker.next = _worker.next, None
        _worker.queue = None
        if call is not None:
            call._submit(call._serve)

    def _do_turn(self) -> Job | None:
        queue = self._queue
        assert queue is not None
        try:
            turn = queue.take(self, (Job.READ, Job.COMMIT) if self.runner is self._loop else tuple(Job))
            if turn is not None and turn.job is Job.PLAN:
                self._plan_on_worker(queue, turn)
            elif turn is not None:
                queue.work(turn)
        except BaseException as error:
            queue.fail(self, error)
            return None
        return turn.job if turn else None

    def _plan_on_worker(self, queue: UpdateQueue, turn: Turn) -> None:
        with queue.planning(turn) as planning:
            if planning.result is None:
                if inspect.isawaitable(change := self.plan(planning.seen)):
                    self._awaits_plan = True
                    self._run_on_loop(lambda queue: self._await_plan(queue, turn, planning, lambda: change))
                    return
                planning.returned(change)
        queue.planned(turn, planning)

    async def _plan_on_loop(self, queue: UpdateQueue) -> None:
        if (turn := queue.take(self, (Job.PLAN,))) is not None:
            planning = queue.planning(turn)
            await self._await_plan(queue, turn, planning, lambda: self.plan(planning.seen))

    async def _await_plan(
        self, queue: UpdateQueue, turn: Turn, planning: Planning, run: Callable[[], Awaitable[Any]]
    ) -> None:
        with planning:
            if planning.result is None:
                planning.returned(await run())
        queue.planned(turn, planning)

    def _run_on_loop(self, work: Callable[[UpdateQueue], Coroutine[Any, Any, None]]) -> None:
        """In a task of its own, so that to cancel the caller does not cancel the plan."""
        queue = self._queue
        assert queue is not None

        def ended(task: asyncio.Task[None]) -> None:
            if self._task is task:
                self._task = None
            if task.cancelled():
                self._abandon()
            elif (error := task.exception()) is not None:
                queue.fail(self, error)

        def begin() -> None:
            self._task = task = self._loop.create_task(work(queue))
            task.add_done_callback(ended)

        try:
            self._loop.call_soon_threadsafe(begin, context=self.context.copy())
        except RuntimeError:
            self._submit(self._abandon)

    def _abandon(self) -> None:
        assert self._queue is not None
        self._queue.abandon(self, NotWritten("invalid", "the plan was cancelled, or its event loop has ended"))
