"""Transactions on one file, and the wait for its locks."""

from __future__ import annotations

import os
import sqlite3
import time
import weakref
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from ifmatch import OpenFailed, ReadFailed
from ifmatch.driver import Ambiguous, Rejected
from ifmatch.toolkit import signals
from ifmatch.toolkit.names import checked_timeout
from ifmatch.toolkit.retries import jitter, retried

from . import files, replies
from .connection import Connection, File, LogReplaced
from .pool import Pool, is_forking
from .replies import Failure

_T = TypeVar("_T")

Work = Callable[[sqlite3.Connection], _T]
"""It may run more than once. It must not keep a cursor or a blob in a variable: a traceback would keep that alive, and
with it a lock."""

TIMEOUT = 30.0

_FIRST_PAUSE, _LONGEST_PAUSE = 0.001, 0.025


class Database:
    def __init__(self, path: str | os.PathLike[str], *, timeout: float = TIMEOUT, durable: bool = True) -> None:
        if path == ":memory:" or not isinstance(path, str | os.PathLike) or "\0" in os.fspath(path):
            raise OpenFailed("A SQLite store needs the path of a file. Give none, or sqlite://, for a temporary one.")
        self.path = os.path.abspath(path)
        self._timeout = 0 if timeout == 0 else checked_timeout(timeout)
        self._file = File(self.path, os.path.realpath(self.path), durable)
        self._pool = Pool(self._file)
        self._finalizer = weakref.finalize(self, self._pool.abandon)

    def create(self) -> None:
        """Make the file if there is none, in WAL mode, where readers do not wait. Other files keep their mode."""

        def choose_mode(connection: sqlite3.Connection) -> None:
            if not connection.execute("SELECT 1 FROM sqlite_master LIMIT 1").fetchone():
                connection.execute("PRAGMA journal_mode = WAL")

        if files.stat(self.path) is None:
            try:
                self._file.connect("mode=rwc").close()
            except sqlite3.Error as error:
                signals.reraise(error)
                raise self._unusable(f"{self.path}: {error}") from None
        self.set_up(choose_mode, writes=False)

    def set_up(self, work: Work[_T], *, writes: bool) -> _T:
        """Run a step of opening or adopting, whose every failure is `OpenFailed`."""
        try:
            result = self.write(work) if writes else retried(partial(self.read, work))
        except ReadFailed as error:
            signals.reraise(error)
            raise self._unusable(error.detail) from None
        if isinstance(result, Rejected | Ambiguous):
            raise self._unusable(result.detail)
        return result

    def read(self, work: Work[_T]) -> _T:
        """Run `work`, or raise `ReadFailed`. It begins a transaction itself if it needs more than one statement."""
        try:
            return _while_busy(partial(self._read, work), time.monotonic() + self._timeout)
        except Exception as error:
            if (reply := replies.rejection(error, self.path)) is None:
                raise
            raise ReadFailed(reply.reason, reply.detail, reply.provider) from None

    def write(self, work: Work[_T], *, tells_of_loss: bool = False) -> _T | Rejected | Ambiguous:
        """Run `work` in one transaction, which any exception undoes.

        With `tells_of_loss` it is rejected, once, if an earlier call found the log gone. A read is tried again, and so
        would hide that.
        """
        lock = self._pool.writing
        # Only the lock can say whether this thread holds it. `threading.Condition` asks it so too.
        is_held: Callable[[], bool] = lock._is_owned  # type: ignore[attr-defined]
        # A signal handler cannot wait for the write that it has interrupted.
        nested = is_held()
        deadline = time.monotonic() + (0 if nested else self._timeout)
        in_doubt = False

        def transaction(connection: Connection) -> _T:
            nonlocal in_doubt
            connection.check()
            # In WAL mode a deferred transaction fails at once if anyone commits between its read and its write.
            connection.sql.execute("BEGIN IMMEDIATE")
            result = work(connection.sql)
            in_doubt = True
            try:
                # With a rollback journal a commit waits for readers, and keeps new ones out only while it stays open.
                _while_busy(partial(_commit, connection), deadline, unless=is_forking)
            except sqlite3.Error as error:
                in_doubt = not replies.stopped_commit(error)
                raise
            connection.confirm()
            return result

        def in_turn() -> _T:
            if not (nested or lock.acquire(True, self._timeout)):
                raise Failure("busy", f"other threads kept {self.path} locked for {self._timeout:g} s")
            if tells_of_loss and self._pool.lost_log:
                raise LogReplaced(self.path)
            return _while_busy(partial(self._pool.lend, transaction), deadline, unless=lambda: in_doubt)

        def end_turn() -> None:
            if not nested and is_held():  # an interrupt may have come before `acquire`
                lock.release()

        try:
            return signals.with_clean_up(in_turn, end_turn)
        except Exception as error:
            if (reply := replies.rejection(error, self.path)) is None:
                raise
            if tells_of_loss and isinstance(error, LogReplaced) and not in_doubt:
                self._pool.lost_log = False
            return Ambiguous(reply.detail, reply.provider) if in_doubt else reply

    def close(self) -> None:
        self._pool.close()
        self._finalizer.detach()  # a signal handler's exception would be lost in it

    def _read(self, work: Work[_T]) -> _T:
        try:
            return self._pool.lend(lambda connection: connection.read(work))
        except sqlite3.Error as error:
            if not replies.needs_write_access(error) or not files.is_file(self.path) or self._file.has_log():
                raise
        # In WAL mode even a reader must make the log, which a read-only folder forbids. With none, the file is whole.
        return self._pool.lend(lambda connection: connection.read(work), immutable=True)

    def _unusable(self, cause: str) -> OpenFailed:
        if files.stat(folder := os.path.dirname(self.path)) is None:
            cause = f"there is no folder {folder}"
        return OpenFailed(f"Cannot use this SQLite database: {cause}.")


def _commit(connection: Connection) -> None:
    if connection.inherited:
        raise Failure("unsupported", "this process was forked during the write, which is left to its parent")
    connection.sql.execute("COMMIT")


def _while_busy(attempt: Callable[[], _T], deadline: float, *, unless: Callable[[], bool] = lambda: False) -> _T:
    """Try again until the lock is free or the time is up."""
    pause = _FIRST_PAUSE
    while True:
        try:
            return attempt()
        except (sqlite3.Error, Failure) as error:
            if not replies.is_busy(error) or time.monotonic() >= deadline or unless():
                raise
        time.sleep(pause * (1 + jitter()) / 2)
        pause = min(2 * pause, _LONGEST_PAUSE)
