"""Bounded, jittered waits between attempts."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from typing import TypeVar

from .errors import ReadFailed

_T = TypeVar("_T")

READ_TRIES = 3

SECONDS = 20.0
"""No resend starts later than this after the end of the first attempt."""

FIRST_WAIT = 0.1


def jitter() -> float:
    """A number from 0 to 1. It leaves `random` alone, which programs seed alike in every process."""
    return int.from_bytes(os.urandom(2)) / 0xFFFF


def pause(tries: int, at_least: float = 0) -> None:
    """Wait after attempt number `tries`, about twice as long each time."""
    time.sleep(at_least + FIRST_WAIT * 2 ** (tries - 1) * (1 + jitter()) / 2)


def retried(read: Callable[[], _T]) -> _T:
    """The result of a read, which is tried again after a failure that may pass. Drivers use it for pages of keys."""
    for tries in range(1, READ_TRIES):
        try:
            return read()
        except ReadFailed as error:
            if error.reason not in ("unreachable", "throttled"):
                raise
        pause(tries)
    return read()
