"""Bounded waits, and calls that no signal can cut short."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from ifmatch import ReadFailed
from ifmatch.toolkit import retries, signals

_T = TypeVar("_T")

_SHORTEST, _LONGEST = 0.0002, 0.02


class Patience:
    """One call's time for waiting on other programs, neither of whose locks can be waited on with a limit."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.waited = 0.0

    @property
    def is_used_up(self) -> bool:
        return self.waited >= self._seconds

    def mark(self) -> float:
        return time.monotonic() - self.waited

    def wait(self, why: str, since: float | None = None) -> None:
        """Pause before another try, or raise `ReadFailed` once the time is used up.

        All the time `since` a mark counts, as a try that hashes a large file takes far longer than the pause.
        """
        if self.is_used_up:
            raise ReadFailed("busy", why)
        since = self.mark() if since is None else since
        time.sleep(min(_SHORTEST + self.waited / 8, _LONGEST) * (0.5 + retries.jitter()))
        self.waited = time.monotonic() - since

    def give_up(self) -> None:
        self._seconds = 0


def uninterrupted(work: Callable[[Patience], _T], timeout: float) -> _T:
    """Run `work` to its end, so that no lock stays held and no exchange stays unchecked.

    Signal handlers run only on the main thread. There the work goes to another, which waits for nothing more once
    its caller has been interrupted.
    """
    patience = Patience(timeout)
    if threading.current_thread() is not threading.main_thread():
        return work(patience)
    result: Future[_T] = Future()

    def run() -> None:
        try:
            result.set_result(work(patience))
        except BaseException as error:
            result.set_exception(error)

    try:
        try:
            threading.Thread(target=run, name="ifmatch-files", daemon=False).start()
        except RuntimeError as error:  # the interpreter is shutting down, or has no thread to spare
            signals.reraise(error)
            run()
        return result.result()
    finally:
        patience.give_up()
