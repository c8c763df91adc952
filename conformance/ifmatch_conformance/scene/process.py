"""A driver in another process, which shares no lock, cache or counter with this one."""

from __future__ import annotations

import itertools
import os
import pickle
import random
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, BinaryIO

from ifmatch import Driver, Error, Guarantees, NotWritten, ReadFailed
from ifmatch.driver import Attempt, Body, LedgerEntry, Receipt, Record, Reply
from ifmatch.toolkit import urls

from ..results import Inconclusive
from ..source import Source
from . import threads

# Writes that are up to 200 ms apart then share a millisecond, and none share a microsecond.
_SLOWER = 200


def python(program: str, environment: Mapping[str, str] = os.environ) -> dict[str, Any]:
    """The arguments for `subprocess` that run a program in a Python which imports what this one does."""
    path = os.pathsep.join(map(os.path.abspath, sys.path))
    return {"args": [sys.executable, "-P", "-c", program], "env": {**environment, "PYTHONPATH": path}}


class ConnectorError(Exception):
    """Stands for an exception of the connector's own in the other process. The message is its type."""


class ProcessDriver(Driver):
    """Calls go through pipes, any number at once. Raises `Inconclusive` if the process cannot open the driver.

    Its time zone is 14 hours ahead of UTC. With `predictable`, `time.time` and `time.time_ns` crawl there, as they
    seem to on a much faster machine, and `random` is seeded alike before each call, as programs do.
    """

    def __init__(self, source: Source, guarantees: Guarantees, *, predictable: bool = False) -> None:
        self.guarantees = guarantees
        self._numbers = itertools.count()
        self._waiting: dict[int, Future[Any]] = {}
        self._ended = False
        self._lock = threading.Lock()
        environment = {**source.environment, "TZ": "AHEAD-14"}
        self._child = subprocess.Popen(
            **python(f"from {__name__} import serve; serve(predictable={predictable})", environment),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            # Ctrl-C is for this process, which still has requests to finish.
            start_new_session=True,
        )
        self._listening = threads.start(self._listen)
        try:
            self._call("open", source.url, **source.options)
        except Exception as error:
            self.close()
            cause = error if isinstance(error, Error | ConnectorError) else type(error).__name__
            raise Inconclusive(f"Another process could not open the URL with the same options: {cause}") from None

    def locate(self, resource: str) -> str:
        return self._call("locate", resource)  # type: ignore[no-any-return]

    def read(self, resource: str) -> Record | None:
        return self._call("read", resource)  # type: ignore[no-any-return]

    def head(self, resource: str) -> Record | None:
        return self._call("head", resource)  # type: ignore[no-any-return]

    def write(self, attempt: Attempt) -> Reply:
        plain = replace(attempt, body=attempt.body and Body(attempt.body.read()))
        return self._call("write", plain)  # type: ignore[no-any-return]

    def lookup(self, resource: str, receipt: Receipt, *, seal: bool) -> LedgerEntry | None:
        return self._call("lookup", resource, receipt, seal=seal)  # type: ignore[no-any-return]

    def rules_out(self, attempt: Attempt, found: Record) -> bool:
        return bool(self._call("rules_out", attempt, found))

    def close(self) -> None:
        self._child.kill()
        self._listening.result()
        with suppress(OSError), self._child:
            pass

    def _call(self, method: str, /, *arguments: object, **options: object) -> Any:
        assert self._child.stdin is not None
        future: Future[Any] = Future()
        with self._lock:
            if self._ended:
                raise Inconclusive("The other process has ended.")
            self._waiting[number := next(self._numbers)] = future
            self._child.stdin.write(pickle.dumps((number, method, arguments, options)))
            self._child.stdin.flush()
        return future.result()

    def _listen(self) -> None:
        assert self._child.stdout is not None
        for number, result, error in _messages(self._child.stdout):
            future = self._waiting.pop(number)
            future.set_exception(error) if error else future.set_result(result)
        with self._lock:
            self._ended = True
        for future in self._waiting.values():
            future.set_exception(Inconclusive("The other process has ended."))


class _SlowClock:
    def __init__(self) -> None:
        self._began, self._ticks = time.time_ns(), time.perf_counter_ns()

    def time_ns(self) -> int:
        return self._began + (time.perf_counter_ns() - self._ticks) // _SLOWER

    def time(self) -> float:
        return self.time_ns() / 1e9


def serve(*, predictable: bool) -> None:
    """The other process. It ends with its parent's pipe."""
    if predictable:
        clock = _SlowClock()
        time.time, time.time_ns = clock.time, clock.time_ns
    # What the connector prints must not get among the answers.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    lock, drivers = threading.Lock(), []

    def answer(number: int, method: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
        if predictable:
            random.seed(0)
        try:
            if method == "open":
                drivers.append(urls.connect(*arguments, **options))
            result = None if method == "open" else getattr(drivers[0], method)(*arguments, **options)
            message = pickle.dumps((number, result, None))
        except Exception as error:
            # Only the type: the text of an SDK's error can hold a signed URL.
            known = type(error) in (ReadFailed, NotWritten)
            message = pickle.dumps((number, None, error if known else ConnectorError(type(error).__name__)))
        with lock:
            _send(answers, message)

    for request in _messages(sys.stdin.buffer):
        threads.start(partial(answer, *request))
    os._exit(0)


def _send(pipe: BinaryIO, message: bytes) -> None:
    pipe.write(message)
    pipe.flush()


def _messages(pipe: Any) -> Iterator[Any]:
    with suppress(Exception):  # the end of the pipe, perhaps within a message
        while True:
            yield pickle.load(pipe)
