"""Connections to one file, lent to one thread at a time, and closed before a fork.

A signal handler can raise between any two bytecodes. So a connection never leaves the pool's list: a thread marks it
with its loan in one atomic step, and the clean-up, which is safe to repeat, finds it by that mark.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from ifmatch.toolkit import forks
from ifmatch.toolkit.signals import with_clean_up

from .connection import Connection, File, LogReplaced
from .files import FileId, Log
from .replies import Failure

_T = TypeVar("_T")

_IDLE_KEPT = 8
_FORK_WAIT_SECONDS = 5

_pools: set[Pool] = set()
_forks_under_way: list[None] = []
_unsafe_after_fork: set[FileId | None] = set()


def is_forking() -> bool:
    return bool(_forks_under_way)


class Pool:
    def __init__(self, file: File) -> None:
        self._file = file
        self._closed = False
        self._connections: list[Connection] = []
        self._loans: dict[object, int] = {}
        """The thread of each loan."""
        self.writing = threading.RLock()
        """A wait for SQLite's lock is a series of sleeps, so the writers of one process queue here first."""
        self.lost_log = False
        """Commits may have gone with a log, and no writer has been told."""
        _pools.add(self)
        forks.watch(self)

    def lend(self, work: Callable[[Connection], _T], *, immutable: bool = False) -> _T:
        """Run `work` on a connection, and roll back whatever it leaves open."""
        loan = object()
        try:
            return with_clean_up(lambda: work(self._borrow(loan, immutable)), partial(self._end, loan))
        except LogReplaced:
            for pool in tuple(_pools):
                if pool._file.id == self._file.id:
                    pool.lost_log = True
                    pool.close_idle()
            raise
        finally:
            if self._closed:
                self.close()

    def close(self) -> None:
        """A connection that is in use is closed when it comes back."""
        self._closed = True
        self.close_idle()
        if not self._loans:
            _pools.discard(self)

    def close_idle(self) -> None:
        loan = object()

        def claim_all() -> None:
            self._loans[loan] = threading.get_ident()
            for connection in tuple(self._connections):
                if connection.claim.setdefault("loan", loan) is loan:
                    connection.reusable = False

        with_clean_up(claim_all, partial(self._end, loan))

    def abandon(self) -> None:
        """For a store that is collected, or still open at exit."""
        self.close_idle()
        _pools.discard(self)

    def forget_threads(self) -> None:
        in_use = [connection for connection in self._connections if connection.claim]
        self._connections = [connection for connection in self._connections if not connection.claim]
        self._loans, self.writing = {}, threading.RLock()
        for connection in in_use:
            connection.inherited = True
            _unsafe_after_fork.add(self._file.id)
            _never_close(connection)

    def _borrow(self, loan: object, immutable: bool) -> Connection:
        self._loans[loan] = threading.get_ident()  # first, so that a fork either waits for it or is seen below
        if self._closed:
            raise Failure("invalid", "the store is closed")
        if is_forking():
            raise Failure("busy", "the process is forking")
        for connection in () if immutable else tuple(self._connections):
            if connection.claim.setdefault("loan", loan) is loan:
                break
        else:
            connection = Connection(self._file, self._open_log, immutable=immutable)
            connection.claim["loan"] = loan
            self._connections.append(connection)
        if self._file.id in _unsafe_after_fork:
            raise Failure(
                "unsupported",
                f"this process was forked during a transaction on {self._file.path}, so SQLite cannot lock that file "
                "here. Fork between calls, or start processes with 'spawn'",
            )
        return connection

    def _end(self, loan: object) -> None:
        for connection in tuple(self._connections):
            if connection.claim.get("loan") is loan:
                connection.roll_back()
                if connection.reusable and not self._has_enough_idle():
                    connection.claim.clear()
                else:
                    connection.close()
                    self._connections.remove(connection)
        self._loans.pop(loan, None)

    def _has_enough_idle(self) -> bool:
        connections = tuple(self._connections)
        return len(connections) > _IDLE_KEPT and sum(not each.claim for each in connections) >= _IDLE_KEPT

    def _open_log(self) -> Log | None:
        for connection in tuple(self._connections):
            if connection.reusable and connection.log:
                return connection.log
        return None

    def _holds_up_fork(self) -> bool:
        """Whether a loan or a connection is left, other than those of this very thread, which cannot end now."""
        threads = set(self._loans.copy().values())
        threads.update(self._loans.get(each.claim.get("loan"), 0) for each in tuple(self._connections))
        return bool(threads - {threading.get_ident()})


def _close_before_fork() -> None:
    """SQLite keeps its record of locks in memory, so a child that inherits a connection believes that it holds them."""
    deadline = time.monotonic() + _FORK_WAIT_SECONDS
    for pool in tuple(_pools):
        pool.close_idle()
        while pool._holds_up_fork() and time.monotonic() < deadline:
            time.sleep(0.001)
            pool.close_idle()


def _never_close(connection: Connection) -> None:
    """Not even at exit, where closing it would roll back the parent's transaction in the files that both share."""
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(connection))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_close_before_fork)
    # These run first, and being built in, cannot be interrupted.
    os.register_at_fork(
        before=partial(_forks_under_way.append, None),
        after_in_parent=_forks_under_way.pop,
        after_in_child=_forks_under_way.clear,
    )
