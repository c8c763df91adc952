"""One acquisition of a lease, from the wait for it to its release.

The holder counts from before it asks for a record to be stored, and believes for a little less than its ttl. A rival
counts from after it first read that record, waits for the whole ttl, and replaces the record only if it is still there.
So the holder stops before the rival starts, whatever either's clock shows. No two renewals store the same record, and
an outcome that is not `applied` extends nothing.

All of it runs on threads of its own. A caller, sync or async, only waits for futures, so that an interrupt or a
cancellation cuts no step short. Each renewal has its own thread, so that one that hangs delays neither the next nor
the notice of loss.
"""

from __future__ import annotations

import math
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from .._errors import PASSING, BadDocument, Error, NotWritten
from .._model.outcomes import MissingPrecondition, UnknownOutcome
from ..driver import LeaseRecord
from ..toolkit import forks, retries, signals
from .errors import LeaseUnavailable, holder_in
from .site import Sighting, Site, clock

RELEASE_SECONDS = 5.0
"""The longest that a caller waits for the store to take a release."""

# Parts of the ttl.
_BELIEVED = 0.9  # the rest is for clocks that run at different rates
_RENEW_AFTER = 1 / 3
_RETRY_AFTER = 1 / 6
_SLOWEST_ACQUISITION = 1 / 2

_MOST_SLOW = 5
_TRY_SECONDS = 30.0
_LONGEST_SLEEP = 1.0  # a sleep does not count the time for which the machine is suspended


def next_token(highest: int) -> int:
    """At least the microseconds since 1970, so that it also rises past a count that was deleted or rolled back."""
    return max(highest + 1, time.time_ns() // 1000)


class Tenure:
    def __init__(
        self, site: Site, holder: str, ttl: float, on_lost: Callable[[], object] | None, active: set[Tenure]
    ) -> None:
        """It is in `active` for as long as it waits or renews."""
        self._site = site
        self._holder = holder
        self._ttl = ttl
        self._on_lost = on_lost
        self._active = active
        self._claim = os.urandom(12).hex()
        self.token: int | None = None
        self.acquired: Future[BaseException | None] = _pending()
        """Its result is the error, if there was one."""
        self.ended: Future[None] = _pending()
        self.is_wanted: Callable[[], object] = lambda: True
        self.is_given_up = False
        self._counted_from = -math.inf
        self._endings: list[str | None] = []
        """The first counts: the cause of a loss, or None for a release. No lock, as signal handlers add to it."""
        self._trouble = "the store did not answer"
        self._in_doubt = False
        self._may_be_named = False
        """The document may name this claim, now or later."""
        self._bell: SimpleQueue[None] = SimpleQueue()
        self._keeper: threading.Thread | None = None
        self._stopped = threading.Event()
        forks.watch(self)

    def forget_threads(self) -> None:
        """The lease stays the parent's, so the child neither believes in it nor releases it."""
        self._endings.append("it belongs to the process from which this one was forked")
        self.is_given_up, self._may_be_named = True, False
        self._active.discard(self)
        self.ended = _done(None)

    @property
    def held(self) -> bool:
        if self.token is None or self._endings:
            return False
        if clock() >= self._counted_from + self._ttl * _BELIEVED:
            self._end(f"it was not renewed in time ({self._trouble})")
        return not self._endings

    @property
    def why_lost(self) -> str | None:
        return self._endings[0] if not self.held and self._endings else None

    def start(self, *, once: bool) -> None:
        self._keeper = self._thread(lambda: self._keep(once))
        self._keeper.start()

    def unavailable(self) -> LeaseUnavailable:
        sighting = self._site.sighting
        holder = holder_in(sighting.record) if sighting and sighting.record.claim != self._claim else None
        message = f"The lease {self._site.resource!r} was not acquired"
        if holder is None:
            return LeaseUnavailable(f"{message}: {self._trouble}.")
        return LeaseUnavailable(
            f"{message}: {holder.name!r} held it at the last look. A holder that has died is replaced once this store "
            f"has seen no renewal for {holder.ttl or self._ttl:g} s.",
            holder,
        )

    def release(self) -> Future[bool]:
        """Stop at once, and then free the document if it names this claim. The result says whether that is settled."""
        self._end(self.why_lost)
        self.is_given_up = True
        if not self._may_be_named:
            return _done(True)
        released: Future[bool] = _pending()
        in_callback = threading.current_thread() is self._keeper
        try:
            self._thread(lambda: released.set_result(self._free(wait=not in_callback))).start()
        except RuntimeError as error:  # the interpreter is ending, and starts no more threads
            signals.reraise(error)
            return _done(self._free(wait=False))
        return released

    def _keep(self, once: bool) -> None:
        self._active.add(self)
        try:
            self._acquire(once)
            self.acquired.set_result(None)
            self._renew_until_ended()
        except BaseException as error:
            self._end(f"renewing failed with {type(error).__name__}" if self.acquired.done() else None)
            if not self.acquired.done():
                self.acquired.set_result(error)
        try:
            self.ended.set_result(None)
            if self._on_lost is not None and self.token is not None and self.why_lost is not None:
                self._on_lost()
        except SystemExit as error:  # which a thread would drop in silence, while the old leader went on
            raise RuntimeError("`on_lost` runs on a thread, where sys.exit() cannot end the process.") from error
        finally:
            self._active.discard(self)
            self._stopped.set()

    def _acquire(self, once: bool) -> None:
        slow = 0
        while not self._endings and slow < _MOST_SLOW:
            began, taken = self._try(once)
            if taken is None:
                if once:
                    break
                slow = 0
                self._sleep(self._until_next_look())
            elif clock() - began < self._ttl * _SLOWEST_ACQUISITION:
                self._counted_from, self.token = began, taken.token
                self._trouble = "the store did not answer, or this process was paused"
                return
            else:
                slow, self._in_doubt = slow + 1, True
                self._trouble = f"a write took over half of the ttl of {self._ttl:g} s"
        raise self.unavailable()

    def _try(self, once: bool) -> tuple[float, LeaseRecord | None]:
        """When it began, and the record that it stored, if any."""
        try:
            self._site.check_enforced()
            began = clock()
            outcome, taken = self._site.change(self._taken, _TRY_SECONDS)
            if isinstance(outcome, MissingPrecondition):
                raise NotWritten("unsupported", f"a lease needs a version to renew. {outcome.detail}")
        except NotWritten as error:
            self._trouble = error.detail
            if error.reason in PASSING and not once:
                return clock(), None
            if self._in_doubt:
                raise self.unavailable() from error
            raise
        self._in_doubt |= isinstance(outcome, UnknownOutcome)
        self._trouble = f"the last try ended as {outcome.status}"
        return began, taken

    def _taken(self, record: LeaseRecord | None, sighting: Sighting | None) -> LeaseRecord | None:
        if record is not None and record.claim == self._claim:
            token = record.token  # an earlier try did commit, and nobody else has been given its token
        elif self._must_wait(sighting) > 0:
            return None
        else:
            token = next_token(sighting.highest_token if sighting else 0)
        self._may_be_named = True  # before the test, as `release` does these two in the other order
        return None if self._endings else self._record(token)

    def _must_wait(self, sighting: Sighting | None) -> float:
        if sighting is None or sighting.record.holder is None or sighting.record.claim == self._claim:
            return 0
        return sighting.since + (sighting.record.ttl or self._ttl) - clock()

    def _until_next_look(self) -> float:
        usual = min(self._ttl * _RETRY_AFTER, _LONGEST_SLEEP) * (1 + retries.jitter()) / 2
        return left if 0 < (left := self._must_wait(self._site.sighting)) < usual else usual

    def _renew_until_ended(self) -> None:
        tried = -math.inf
        while self.held:
            due = max(self._counted_from + self._ttl * _RENEW_AFTER, tried + self._ttl * _RETRY_AFTER)
            if not self.is_wanted():
                self.release()
            elif (now := clock()) >= due:
                tried = now
                self._thread(self._renew).start()
            else:
                self._sleep(min(due, self._counted_from + self._ttl * _BELIEVED) - now)

    def _renew(self) -> None:
        began = clock()
        try:
            outcome, renewed = self._site.change(self._renewed, self._ttl)
        except Exception as error:
            self._trouble = str(error) if isinstance(error, Error) else f"the connector raised {type(error).__name__}"
            if isinstance(error, BadDocument):
                self._end(error.detail)
            return
        if renewed is None:
            self._trouble = f"the last renewal ended as {outcome.status}"
        elif self.held:
            self._counted_from = max(self._counted_from, began)

    def _renewed(self, record: LeaseRecord | None, _: Sighting | None) -> LeaseRecord | None:
        if record is None:
            self._end("its document was deleted")
        elif record.holder is None:
            self._end("someone else has freed it")
        elif (record.claim, record.token) != (self._claim, self.token):
            self._end(f"{record.holder!r} has taken it")
        elif self.held:
            return self._record(record.token)
        return None

    def _free(self, *, wait: bool) -> bool:
        def freed(record: LeaseRecord | None, _: Sighting | None) -> LeaseRecord | None:
            if record is None or record.claim != self._claim:
                return None
            return self._record(record.token)._replace(holder=None, claim=None)

        if wait:  # for an acquisition that is on its way, and for `on_lost`
            self._stopped.wait()
        with suppress(Exception):  # the lease then expires by itself
            self._site.change(freed, RELEASE_SECONDS)[0].raise_unless_applied()
            self._may_be_named = False
        return not self._may_be_named

    def _record(self, token: int) -> LeaseRecord:
        return LeaseRecord(self._holder, self._claim, token, self._ttl, os.urandom(8).hex())

    def _end(self, why_lost: str | None) -> None:
        self._endings.append(why_lost)
        self._bell.put(None)

    def _sleep(self, seconds: float) -> None:
        with suppress(Empty):
            self._bell.get(timeout=min(max(seconds, 0), _LONGEST_SLEEP))

    def _thread(self, work: Callable[[], object]) -> threading.Thread:
        return threading.Thread(target=work, name="ifmatch-lease", daemon=True)


def _pending() -> Future[Any]:
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()
    return future


def _done(result: object) -> Future[Any]:
    future = _pending()
    future.set_result(result)
    return future
