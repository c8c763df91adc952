"""One command from start to exit. However it is cut short, 1 and 2 promise that nothing was written."""

from __future__ import annotations

import gc
import os
import re
import signal
import sys
import time
from argparse import Namespace
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import NoReturn
from urllib.parse import unquote

from .. import _store
from .._errors import Error, NotWritten, OpenFailed, ReadFailed
from .._model.outcomes import Snapshot
from .._store import Store
from . import streams
from .endings import CONFLICT, DONE, NOT_WRITTEN, UNKNOWN, Ending, Write

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
_MADE_BY_OPENING = re.compile(r"(?is)(?!.*[?&]table=)(?:sqlite:///(.+)|postgres(?:ql)?://)")


class Job:
    def __init__(self, arguments: Namespace) -> None:
        self.arguments = arguments
        self.write: Write | None = None
        """Set before a write is handed to the store. From then on it may have been sent."""
        self.last_words: Callable[[Ending], list[str]] = lambda ending: []
        """Runs at every ending, with no signal in its way, and gives more lines to print."""
        self.clean_up = ExitStack()
        self._store: Store | None = None
        self._signal: int | None = None
        self._signalled = 0.0
        self._is_over = False

    def open(self, *, create: bool = False) -> Store:
        """Unless `create`, a mistyped URL leaves no new database or schema behind."""
        if self._store is not None:
            return self._store
        url = self.arguments.url
        must_exist = None if create else _MADE_BY_OPENING.match(url)
        if must_exist and must_exist[1] and _is_missing(path := unquote(must_exist[1].partition("?")[0])):
            raise Ending(CONFLICT, f"There is no store at {path!r}. `put --create` makes one.")
        gc.disable()  # loading an SDK makes many objects and no garbage
        try:
            self._store = _store.open(url, create=False) if must_exist else _store.open(url)
        except OpenFailed as error:
            if must_exist and "holds no ifmatch store" in str(error):
                raise Ending(CONFLICT, f"{error} `put --create` makes one.") from None
            raise
        finally:
            gc.freeze()  # so that no later collection visits them, least of all the slow one at exit
            gc.enable()
        self.clean_up.callback(self._store.close)
        if "logging" in sys.modules:
            _log_only_our_own()
        return self._store

    def read(self, *, needs_version: bool = False) -> Snapshot:
        name = self.arguments.name
        if (snapshot := self.open().read(name)) is None:
            raise Ending(CONFLICT, f"{name!r} does not exist.")
        if needs_version and snapshot.version is None:
            raise Ending(NOT_WRITTEN, f"The server gave no strong validator for {name!r}, so it has no version.")
        return snapshot

    def attend(self, perform: Callable[[Job], Ending]) -> Ending:
        try:
            try:
                for number in _SIGNALS:
                    if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                        signal.signal(number, self._on_signal)
                return perform(self)
            finally:
                self._is_over = True
        except BaseException as error:
            self._is_over = True
            return error if isinstance(error, Ending) else self._ending_after(error)

    def _on_signal(self, number: int, frame: object) -> None:
        """Supervisors often send two signals, so only one that comes later cuts the probe's clean-up short."""
        if not self._is_over and (self._signal is None or time.monotonic() > self._signalled + 1):
            self._signal, self._signalled = number, time.monotonic()
            raise KeyboardInterrupt

    def _ending_after(self, error: BaseException) -> Ending:
        if self._signal is not None:
            cause = f"Stopped by {signal.Signals(self._signal).name}."
        else:
            cause = str(error) if isinstance(error, Error) else _unexpected(error)
        if isinstance(error, NotWritten | ReadFailed) and not (self._store and self._store.unresolved()):
            return Ending(NOT_WRITTEN, str(error))
        if self.write is not None:
            doubt = f"Unknown outcome: the change to {self.write.document.name!r} may have been written, or may yet be."
            return Ending(UNKNOWN, f"{cause} {doubt}", *self.write.steps_after_doubt())
        if self._signal is not None:
            # A shell leaves a loop only if the command died of the signal.
            return Ending(-self._signal, f"{cause} Nothing was written.")
        return Ending(NOT_WRITTEN, cause)


def run(perform: Callable[[Job], Ending], arguments: Namespace) -> NoReturn:
    job = Job(arguments)
    ending = job.attend(perform)
    lines = [*ending.lines]
    with suppress(Exception):  # Python would exit with 1, which means a conflict
        lines += job.last_words(ending)
    if any('"$URL"' in line for line in lines):
        lines.append("Set URL to the store's URL first. It is not shown, as it may hold a credential.")
    if lines:
        streams.say(*lines)
    if ending.status == DONE and ending.version is not None:
        try:
            streams.write(f"{ending.version}\n".encode())
        except OSError as error:
            streams.say(f"It is written, but its version cannot be printed ({error.strerror}): {ending.version}")
    with suppress(Exception):  # what became of the write stands
        job.clean_up.close()
    if ending.status < 0:
        signal.signal(-ending.status, signal.SIG_DFL)
        signal.raise_signal(-ending.status)
    for number in _SIGNALS:  # Python drops its handlers while it shuts down
        signal.signal(number, signal.SIG_IGN)
    sys.exit(ending.status if ending.status >= 0 else 128 - ending.status)


def _is_missing(path: str) -> bool:
    try:
        os.stat(path)
    except (OSError, ValueError) as error:
        return isinstance(error, FileNotFoundError)
    return False


def _unexpected(error: BaseException) -> str:
    """Without its text, which in an SDK's error can hold a signed URL."""
    import traceback

    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"Stopped by an unexpected {type(error).__name__} at {os.path.basename(place.filename)}:{place.lineno}."


def _log_only_our_own() -> None:
    """An SDK's log lines can hold a signed URL. Ours name what a probe has left behind."""
    import logging

    class Saying(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.name == "ifmatch":
                streams.say(record.getMessage())

    logging.getLogger().addHandler(Saying())
