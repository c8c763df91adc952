"""Lets one thread at a time build and sign a request, which is most of a request's work.

The interpreter lock would allow no more. But threads that wait for that lock wake every 5 ms, and take it from each
other at every system call. Here they sleep, and go in order. Nothing but speed depends on this.
"""

from __future__ import annotations

import sys
import threading

PATIENCE = 0.25
"""After this many seconds a thread goes ahead. The one inside may be fetching credentials, or lost to a fork."""

_HAS_INTERPRETER_LOCK: bool = getattr(sys, "_is_gil_enabled", lambda: True)()


class Turnstile:
    def __init__(self) -> None:
        self._lock = threading.Lock()

    def enter(self) -> threading.Lock | None:
        """The lock to release once the request is signed, if this thread got it."""
        lock = self._lock
        if _HAS_INTERPRETER_LOCK and lock.acquire(timeout=PATIENCE):
            return lock
        if self._lock is lock:
            self._lock = threading.Lock()
        return None
