"""What a caller holds. Sync and async leases differ only in how they wait for their `Tenure`."""

from __future__ import annotations

import inspect
import os
import platform
import weakref
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from types import MethodType
from typing import Any, Self

from ..limits import MAX_TIMEOUT
from ..toolkit import signals
from .errors import LeaseLost
from .site import Site
from .tenure import RELEASE_SECONDS, Tenure

_SHORTEST_TTL = 0.1
_LONGEST_HOLDER = 200


class BaseLease:
    def __init__(
        self,
        site: Site,
        active: set[Tenure],
        ttl: float,
        holder: str | None,
        timeout: float | None,
        on_lost: Callable[[], object] | None,
    ) -> None:
        if not _is_seconds(ttl, _SHORTEST_TTL):
            raise ValueError(f"`ttl` is a number of seconds from {_SHORTEST_TTL} to {MAX_TIMEOUT}")
        if not (timeout is None or _is_seconds(timeout, 0)):
            raise ValueError(f"`timeout` is None, or a number of seconds from 0 to {MAX_TIMEOUT}")
        if not (holder is None or (isinstance(holder, str) and holder.isprintable() and holder)):
            raise ValueError("`holder` is a name of printable characters")
        if holder is not None and len(holder) > _LONGEST_HOLDER:
            raise ValueError(f"`holder` has at most {_LONGEST_HOLDER} characters")
        if not (on_lost is None or _is_plain_callback(on_lost)):
            raise TypeError("`on_lost` is a plain function that takes no arguments; a task can await wait_lost()")
        self.resource = site.resource
        self._site = site
        self._active = active
        self._ttl = ttl
        self._holder = holder
        self._timeout = timeout
        self._on_lost = on_lost
        self._tenure: Tenure | None = None
        """The last one that was acquired."""
        self._begun: Tenure | None = None

    @property
    def held(self) -> bool:
        """True until shortly before a rival may take over. Once false, it stays so until the next `acquire`."""
        return self._tenure is not None and self._tenure.held

    @property
    def token(self) -> int:
        """Above that of every earlier holder. It stays the same through renewals, and after the lease has ended."""
        token = self._last_tenure().token
        assert token is not None
        return token

    @property
    def why_lost(self) -> str | None:
        """None unless the lease ended before it was released."""
        return self._tenure.why_lost if self._tenure else None

    def fence(self, stored: int | str | None) -> int:
        """For a plan: from the token that a document holds, if any, the one to store. Raises `LeaseLost`."""
        token = self.token
        if not (stored is None or type(stored) is int or (isinstance(stored, str) and stored.isdecimal())):
            raise ValueError(f"a fence is a token, as a whole number or its digits, or None, and not {stored!r:.100}")
        if stored is not None and int(stored) > token:
            raise LeaseLost(f"A later holder of {self.resource!r} has written: its token is {stored}, above {token}.")
        if not self.held:
            raise LeaseLost(f"The lease {self.resource!r} is not held: {self.why_lost or 'it was released'}.")
        return token

    def _last_tenure(self) -> Tenure:
        if self._tenure is None:
            raise RuntimeError(f"The lease {self.resource!r} has not been acquired; use `with`, or acquire().")
        return self._tenure

    def _new_tenure(self, on_lost: Callable[[], object] | None) -> Tenure:
        holder = self._holder or f"{platform.node()}-{os.getpid()}"
        return Tenure(self._site, holder, self._ttl, on_lost, self._active)

    def _start(self, tenure: Tenure) -> float | None:
        """Returns how long to wait for it. A single try is waited for until it ends."""
        earlier, self._begun = self._begun, tenure
        if earlier is not None and earlier.is_wanted() and not earlier.is_given_up:
            self._begun = earlier
            raise RuntimeError(
                f"This lease of {self.resource!r} is in use until it is released. `with` acquires it by itself, and "
                "each thread or task needs its own from store.lease()."
            )
        tenure.start(once=self._timeout == 0)
        return self._timeout or None

    def _adopt(self, tenure: Tenure) -> Self:
        if (error := tenure.acquired.result() if tenure.acquired.done() else tenure.unavailable()) is not None:
            raise error
        self._tenure = tenure
        return self


class _WatchedExit:
    """An interrupt can come before the first line of `__exit__`. But a `with` statement takes that method before it
    enters, and drops it however it ends, which the renewing thread can see."""

    def __init__(self, function: Callable[..., None]) -> None:
        self._function = function

    def __get__(self, lease: Lease | None, owner: object = None) -> Callable[..., None]:
        if lease is None:
            return self._function
        method = MethodType(self._function, lease)
        lease._exit = weakref.ref(method)
        return method


class Lease(BaseLease):
    """From `Store.lease`. `with` acquires and releases it, and a thread renews it in between."""

    _exit: Callable[[], object] | None = None

    def acquire(self) -> Self:
        """Wait for the lease. Raises `LeaseUnavailable` at the timeout, and `NotWritten` if the store refuses."""
        tenure = self._new_tenure(self._on_lost)
        if self._exit is not None and self._exit():
            tenure.is_wanted = self._exit
        try:
            _is_done(tenure.acquired, self._start(tenure))
            return self._adopt(tenure)
        except BaseException as error:
            tenure.release()
            signals.reraise(error)  # one that interrupts the start of a thread can come out as a RuntimeError
            raise

    def release(self) -> bool:
        """Give it up, if it is still ours. False if the store did not confirm that: it then expires by itself."""
        if (tenure := self._tenure) is None:
            return True
        try:
            return release_all([tenure])
        except BaseException:  # an interrupt ends the wait, and not the release
            tenure.release()
            raise

    def wait_lost(self, timeout: float | None = None) -> bool:
        """Wait until `held` is false. Returns False if the timeout came first."""
        tenure = self._last_tenure()
        return not tenure.held or _is_done(tenure.ended, timeout) or not tenure.held

    __enter__ = acquire

    @_WatchedExit
    def __exit__(self, *exc_info: object) -> None:
        self.release()


def release_all(tenures: Iterable[Tenure]) -> bool:
    releases = [each.release() for each in tenures]
    return all(_is_done(each, RELEASE_SECONDS) and each.result() for each in releases)


def _is_done(future: Future[Any], timeout: float | None) -> bool:
    try:
        future.result(timeout)
    except (TimeoutError, RuntimeError) as error:  # an interrupt within the future's lock comes out as the latter
        signals.reraise(error)
    return future.done()


def _is_plain_callback(function: Callable[[], object]) -> bool:
    """Checked early, as the first call may be months away."""
    try:
        inspect.signature(function).bind()
    except TypeError:
        return False
    except ValueError:  # a built-in with no signature
        pass
    return not inspect.iscoroutinefunction(function)


def _is_seconds(given: object, least: float) -> bool:
    return isinstance(given, int | float) and not isinstance(given, bool) and least <= given <= MAX_TIMEOUT
