"""Work on daemon threads, so that a request that hangs can outlast neither the deadline nor the process."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, TypeVar

_T = TypeVar("_T")


def start(work: Callable[[], _T], into: Future[_T] | None = None) -> Future[_T]:
    """`into` is for a caller that needs the future even if a Ctrl-C comes while the thread starts."""
    future: Future[_T] = into or Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="ifmatch check", daemon=True).start()
    return future


def finish(futures: Iterable[Future[_T]]) -> list[_T]:
    """Every result. All have ended before any exception is raised, so none writes after the clean-up."""
    futures = list(futures)
    for future in futures:
        future.exception()
    return [future.result() for future in futures]


def share(items: Iterable[_T], work: Callable[[_T], object], lanes: int) -> list[Future[None]]:
    """Start `work` on each item, in order, `lanes` at a time."""
    remaining = iter(list(items))

    def lane() -> None:
        for item in remaining:
            work(item)

    return [start(lane) for _ in range(lanes)]


def in_time(future: Future[_T], seconds: float) -> bool:
    """Whether the work has ended after that long, at most."""
    return bool(wait([future], seconds).done)


def first_of(*futures: Future[Any]) -> None:
    wait(futures, return_when=FIRST_COMPLETED)
