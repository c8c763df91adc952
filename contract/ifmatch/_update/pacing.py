"""When a queue waits on purpose: to let other processes in, to let callers come back, and after doubt."""

from __future__ import annotations

import math
import time

from ..toolkit import retries

# Back-to-back commits leave no gap for another process to read and write, so a queue gives way after this many:
# often when it has just met a rival, and less with each second since. A rival that loses leaves no sign.
_STREAK_ALONE = 40
_STREAK_AMONG_RIVALS = 4
_STREAK_PER_SECOND = 2
_REST_TRIPS = 20
"""If a rival takes the gap, the queue leaves the next ones to others for this many round trips."""

_MOST_LINGER = 0.02
_WAKING_SECONDS = 0.0001
_MOST_PAUSE = 1.0


class Pacing:
    def __init__(self, *, backs_off: bool = True) -> None:
        self._backs_off = backs_off
        self.round_trip = 0.0
        """Of the last write."""
        self.expected = 0
        """How many callers the next write may hope for: callers in a loop come straight back."""
        self.linger_until = -math.inf
        """Until then, a write with fewer waits for them."""
        self.resume_at = -math.inf
        """Until then, the queue sends nothing."""
        self._streak = 0
        self._met_rival = -math.inf
        self._rests_until = -math.inf
        self._committed: str | None = None
        self._failures = 0

    def after_read(self, version: str | None) -> None:
        if self._committed not in (None, version):
            self._met_rival = time.monotonic()
        self._streak, self._committed = 0, None

    def after_commit(self, version: str | None, callers: int) -> bool:
        """Returns whether the next write may build on this one."""
        now = time.monotonic()
        self._streak, self._failures, self._committed = self._streak + 1, 0, version
        self.expected = callers
        self.linger_until = now + min(self.round_trip / 4 + callers * _WAKING_SECONDS, _MOST_LINGER)
        most = min(_STREAK_AMONG_RIVALS + (now - self._met_rival) * _STREAK_PER_SECOND - 1, _STREAK_ALONE)
        if self._streak < most:
            return True
        self._rests_until = now + self.round_trip * _REST_TRIPS
        if most < _STREAK_ALONE:  # the read that follows is a gap already, and a known rival gets one twice as long
            self.resume_at = now + min(self.round_trip, _MOST_PAUSE)
        return False

    def after_conflict(self) -> None:
        self._streak, self._met_rival = 0, time.monotonic()

    def after_failure(self) -> bool:
        """For calls that go on after doubt. Returns whether they may do so at once."""
        self._failures += 1
        if self._failures > 1 and self._backs_off:
            self.resume_at = time.monotonic() + min(retries.backoff(min(self._failures - 1, 8)), _MOST_PAUSE)
        return self._failures == 1

    def stand_back(self, losses: int, deadline: float) -> None:
        """Wait after a refusal. The wait shrinks with each loss, so the oldest loser tries most often."""
        now = time.monotonic()
        rest = max(min(self._rests_until - now, (deadline - now) / 2, _MOST_PAUSE), 0)
        time.sleep(rest + retries.jitter() * min(self.round_trip * max(4 - losses / 2, 0.5), _MOST_PAUSE))
