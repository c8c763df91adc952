"""A driver behind the TCP relay, whose calls can be cut or held at any step, whatever protocol it speaks."""

from __future__ import annotations

import copy
import itertools
import math
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager
from typing import TypeVar
from urllib.parse import urlsplit

from ifmatch import Driver, Error
from ifmatch.toolkit import direct

from ..relay import Flight, TCPRelay, postgres
from ..results import Inconclusive, Unsupported
from ..target import Target
from . import threads
from .faults import open_relay
from .races import fits
from .scene import Scene, state

_T = TypeVar("_T")
_R = TypeVar("_R")

_MOST_STEPS = 80
_SAMPLED_STEPS = 6
# Over 8 MiB, as the pieces in which drivers send and fetch a body are seldom larger.
_LARGE = 8_500_000
_SLOW_SECONDS = 3
_OUTAGE_SECONDS = 0.2
_LATE_SECONDS = 0.5
_HOOK_SECONDS = 20
# A right server may make a rival wait for the held call, so the wait ends after several times a usual call.
_USUAL_CALLS, _LEAST_PATIENCE, _MOST_PATIENCE = 4, 0.1, 1.0


def has_connection(target: Target) -> bool:
    return target.upstream is not None or has_address(target)


def has_address(target: Target) -> bool:
    """Whether drivers get behind the relay by their URL alone."""
    return not target.speaks_http and target.source is not None and target.source.address is not None


def large_size(scene: Scene) -> int:
    """The padding of a body that a driver may move in pieces, or 0. Over HTTP, the checks of uploads cover those."""
    if not has_address(scene.target):
        return 0
    size, began = min(_LARGE, int((scene.target.max_body or 2 * _LARGE) * 0.9)), scene.now()
    if not fits(scene, size):
        return 0
    if scene.now() - began > _SLOW_SECONDS and not scene.stage.thorough:
        scene.note("The server is slow with large bodies, so those are left to --thorough.")
        return 0
    return size


class Connection:
    """Each method makes one call of the driver, and meets its step with that number, if it has so many."""

    driver: Driver
    opened: Driver
    """`driver`, with no variant in front."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self.met: Flight | None = None
        """The step that the last call was met at."""
        self.error: postgres.ServerError | None = None
        """What the server was made to answer in the last call."""
        self._worn = self._is_open = False
        self._usual_seconds = _MOST_PATIENCE
        self._elsewhere = scene.elsewhere
        if (upstream := scene.target.upstream) is not None:
            self._http = open_relay(scene, upstream)
            address = "127.0.0.1", self._http.port
        else:
            assert scene.target.source is not None and scene.target.source.address is not None
            address = scene.target.source.address
        self.relay = scene.cleanup.enter_context(TCPRelay(*address))
        scene.cleanup.callback(self.close)
        try:
            self._open()
        except Error as error:
            raise self._unreached(f"could not be opened behind a relay on 127.0.0.1: {error}") from None
        if not self.relay.steps:
            raise self._unreached("does not connect to the host and port of its URL.")

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            self.opened.close()

    def steps(self, *, gaps: bool = False) -> Iterator[int]:
        """1, 2, 3 and so on, until a call has ended before its step came.

        With `gaps`, 1, 2, 4, 6: to the server, a reply that is held and the next request are the same pause.
        """
        for number in itertools.chain([1], itertools.count(2, 2 if gaps else 1)):
            if number > _MOST_STEPS:
                raise Inconclusive(f"One call took more than {_MOST_STEPS} steps.")
            yield number
            if self.met is None:
                return

    def some_replies(self) -> list[int]:
        """A few replies of the last call, evenly spread, and its last. It is for calls with any number of steps."""
        replies = self.relay.steps // 2
        return sorted({2 * math.ceil(replies * part / _SAMPLED_STEPS) for part in range(1, _SAMPLED_STEPS + 1)} - {0})

    def undisturbed(self, work: Callable[[Driver], _T]) -> _T:
        call = self._ordered(0, Flight.forward, work)
        began = self._scene.now()
        result = call()
        self._usual_seconds = min(self._usual_seconds, self._scene.now() - began)
        return result

    def cut(
        self, number: int, work: Callable[[Driver], _T], *, half: bool = False, then: Callable[[], object] | None = None
    ) -> _T:
        """The step is lost, or its second half. `then` runs before the driver learns of it."""

        def act(flight: Flight) -> None:
            with self._step(number, flight, "cuts in half" if half else "drops"):
                flight.drop(half=half)
            if then:
                self._scene.aside(lambda: self._beside(then))()

        return self._ordered(number, act, work)()

    @property
    def errors(self) -> tuple[postgres.ServerError, ...]:
        """Those that this server can be made to answer."""
        return postgres.ERRORS if self._scene.stage.is_postgres else ()

    @property
    def mishap(self) -> str:
        """What the last call met, for evidence."""
        return f"the server's error {self.error.words!r}" if self.error else "a broken connection"

    def errors_at(
        self, number: int, trial: Callable[[], Callable[[Driver], _T]], *, lasting: bool = True
    ) -> Iterator[_T]:
        """Each of the errors that the server could answer at this step, in a call that `trial` sets up."""
        for error in self.errors:
            if error.passing or lasting:
                yield self.failing(number, trial(), error=error)
                if self.error is None or (self.met and not self.met.to_server):
                    return

    def failing(self, number: int, work: Callable[[Driver], _T], *, error: postgres.ServerError) -> _T:
        """The server answers with an error, if it could at that step."""

        def act(flight: Flight) -> None:
            # The driver may have its answer before `answer_with` returns.
            self.error = error
            if postgres.answer_with(error, flight):
                with self._scene.step("server", f"fails at step {number}") as step:
                    step.result = error.words
            else:
                self.error = None

        return self._ordered(number, act, work)()

    def outage(self, number: int, work: Callable[[Driver], _T], seconds: float = _OUTAGE_SECONDS) -> _T:
        """The step is lost, and the server cannot be reached until the call has ended, or for `seconds`."""
        down: Future[None] = Future()

        def act(flight: Flight) -> None:
            with self._step(number, flight, "goes down at"):
                self.relay.go_down(spare=flight)
                flight.drop()
            down.set_result(None)

        try:
            return self._call_until(down, seconds, self.relay.come_up, number, act, work)
        finally:
            # A pool may wait for seconds before it connects again.
            self._worn = has_address(self._scene.target)

    def late(self, number: int, work: Callable[[Driver], _T]) -> _T:
        """The connection ends, and the step's request reaches the server only after the call."""
        held: Future[None] = Future()

        def act(flight: Flight) -> None:
            with self._step(number, flight, "delays"):
                flight.hold() if flight.to_server else flight.drop()
            held.set_result(None)

        def deliver() -> None:
            if self.met and self.met.held:
                with self._scene.step("network", "delivers the request"):
                    self.met.deliver()

        return self._call_until(held, _LATE_SECONDS, deliver, number, act, work)

    def overtaken(
        self, number: int, work: Callable[[Driver], _T], rival: Callable[[], _R], seconds: float | None = None
    ) -> tuple[_T, list[_R]]:
        """The step waits for a rival, unless the server makes the rival wait. Gives its result too, if it ran.

        `seconds` is for a rival that takes longer than a usual call.
        """
        started: list[Future[_R]] = []

        def act(flight: Flight) -> None:
            with self._step(number, flight, "holds"):
                started.append(threads.start(rival))
                threads.in_time(started[0], seconds or self._patience)
            flight.forward()

        try:
            result = self._ordered(number, act, work)()
        finally:
            rivals = threads.finish(started)
        return result, rivals

    def abandoned(
        self, number: int, work: Callable[[Driver], object], rival: Callable[[], _R], seconds: float | None = None
    ) -> tuple[list[_R], bool]:
        """As `overtaken`, but the step is then lost. Gives the rival's result, and whether it had to wait so long."""
        started: list[Future[_R]] = []
        waited: list[bool] = []

        def act(flight: Flight) -> None:
            with self._step(number, flight, "holds and then drops"):
                started.append(threads.start(rival))
                give_up = self._scene.now() + (seconds or self._patience)
                while not threads.in_time(started[0], 0.02) and self._scene.now() < give_up:
                    self._scene.stage.require_time()
                waited.append(not started[0].done())
                flight.drop()

        try:
            self._ordered(number, act, work)()
        finally:
            rivals = threads.finish(started)
        return rivals, any(waited)

    @property
    def _patience(self) -> float:
        return min(max(_LEAST_PATIENCE, _USUAL_CALLS * self._usual_seconds), _MOST_PATIENCE)

    def rival_stores(self, text: str | None) -> None:
        """The outside writer, who must not wait for a lock that the held call has in this process."""
        scene = self._scene
        if scene.target.upstream:
            scene.rival_removes() if text is None else scene.rival_writes(text)
            return
        with scene.step("rival", f"store {state(text)}"):
            attempt = scene.target.attempt(scene.name, None, None if text is None else scene.body(text))
            reply = direct.forced(self._elsewhere, attempt)
        scene.expect_committed(reply, "The rival's write")

    def _call_until(
        self,
        struck: Future[None],
        seconds: float,
        end: Callable[[], None],
        number: int,
        act: Callable[[Flight], None],
        work: Callable[[Driver], _T],
    ) -> _T:
        """`end` runs when the call is over or, as it may be waiting for just that, `seconds` after it was struck."""
        call = threads.start(self._ordered(number, act, work))
        try:
            threads.first_of(call, struck)
            threads.in_time(call, seconds)
        finally:
            end()
        return call.result()

    def _ordered(self, number: int, act: Callable[[Flight], object], work: Callable[[Driver], _T]) -> Callable[[], _T]:
        """The call, ready to be made on a connection that is open and idle, so that each has the same steps."""
        self._scene.stage.require_time()
        self.relay.at_step(0)
        try:
            if not self._worn:
                self._warm()
        except Error:
            self._worn = True
        if self._worn:
            self.close()
            self._open()
        self.met, self.error, acted = None, None, threading.Event()

        def meet(flight: Flight) -> None:
            self.met = flight
            self._scene.aside(lambda: act(flight))()
            acted.set()

        def call() -> _T:
            try:
                return work(self.driver)
            finally:
                # A driver need not wait for its last step, such as a farewell before it disconnects.
                if self.relay.cancel():
                    acted.wait()

        self.relay.settle()
        self.relay.at_step(number, meet)
        return call

    def _open(self) -> None:
        target = self._scene.target
        if target.upstream is None:
            assert target.source is not None
            self.opened = target.source.open(("127.0.0.1", self.relay.port))
        else:
            front = copy.copy(self._http)
            front.port, front.proxy_url = self.relay.port, f"http://127.0.0.1:{self.relay.port}"
            front.url = f"{urlsplit(front.url).scheme}://127.0.0.1:{self.relay.port}"
            self.opened = target.through(front)
        self.driver, self._worn, self._is_open = self._scene.wrap(self.opened), False, True
        self._warm()

    def _warm(self) -> None:
        self._scene.ask("head", lambda: direct.read(self.opened, self._scene.stage.actor, whole=False))

    def _unreached(self, why: str) -> Exception:
        if self._scene.target.upstream:
            return Inconclusive(f"The driver {why}")
        # It is the relay's doing only if the server can be reached without it.
        direct.read(self._scene.driver, self._scene.stage.actor, whole=False)
        self._scene.stage.unreached = True
        return Unsupported(f"The driver {why}")

    def _step(self, number: int, flight: Flight, verb: str) -> AbstractContextManager[object]:
        return self._scene.step("network", f"{verb} step {number}, {'a request' if flight.to_server else 'a reply'}")

    def _beside(self, work: Callable[[], object]) -> None:
        if not threads.in_time(future := threads.start(work), _HOOK_SECONDS):
            raise Inconclusive("Another driver could not go on while this one's call was under way.")
        future.result()
