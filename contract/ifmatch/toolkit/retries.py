"""Bounded, jittered waits between attempts."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TypeVar

from .._errors import ReadFailed
from . import signals

_T = TypeVar("_T")

READ_TRIES = 3
TRIED_AGAIN = ("unreachable", "throttled")

SECONDS = 20.0
"""No resend starts later than this after the end of the first attempt."""

FIRST_WAIT = 0.1


def jitter() -> float:
    """A number from 0 to 1. It leaves `random` alone, which programs seed alike in every process."""
    return int.from_bytes(os.urandom(2)) / 0xFFFF


def backoff(tries: int) -> float:
    """The seconds to wait after attempt number `tries`, about twice as many each time."""
    return FIRST_WAIT * 2.0 ** (tries - 1) * (1 + jitter()) / 2


def pause(tries: int, at_least: float = 0) -> None:
    time.sleep(at_least + backoff(tries))


def retried(read: Callable[[], _T], deadline: float = math.inf, *, backs_off: bool = True) -> _T:
    """The result of a read, which is tried again after a failure that may pass, until that monotonic time at most."""
    deadline = min(deadline, time.monotonic() + SECONDS)
    tries = 0
    while True:
        tries += 1
        try:
            return read()
        except ReadFailed as error:
            signals.reraise(error)
            passing = error.reason in TRIED_AGAIN
            if not passing or tries == READ_TRIES or time.monotonic() + error.retry_after > deadline:
                raise
            if backs_off:
                pause(tries, error.retry_after)


def paged(fetch: Callable[[str], tuple[Iterable[_T], str | None]]) -> Iterator[_T]:
    """The items of a listing. `fetch(token)` gives a page and the next page's token; the first token is empty."""
    token: str | None = ""
    while token is not None:
        items, following = retried(partial(fetch, token))
        yield from items
        token = following or None
