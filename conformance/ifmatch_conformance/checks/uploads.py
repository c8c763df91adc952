"""Something else happens while half of our body is sent: a rival comes, or the connection or the body fails."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import TypeVar

from ifmatch import NotWritten
from ifmatch.driver import CHUNK, Body, Committed, Refused, Rejected

from ..drivers import in_words
from ..results import Inconclusive
from ..scene import Scene, Seen, check, state, threads, told, undecided, writes
from ..scene.faults import Wire, open_wire
from ..scene.races import Racer, fits, judge

_T = TypeVar("_T")

_SIZES = (256_000, 4_000)
# Nothing tells a client that the server has acted on half a request, or on its end.
_SETTLE_SECONDS = 0.15
# A right server may make the other request wait for the upload to end.
_PATIENCE_SECONDS = 1.0
# More than a pool usually holds, so that one which leaks at each failure runs dry.
_FAILURES = 40


def _uploads(scene: Scene) -> Iterator[tuple[Seen | None, Racer]]:
    """An update and then a create, each with the state that it replaces."""
    size = next((size for size in _SIZES if fits(scene, size)), 0)
    scene.measured["bytes"] = size
    for seen in (scene.create("first"), None):
        if seen is None:
            scene.new_name()
        scene.timeline.clear()
        yield seen, Racer("uploader", "held", scene.build(seen, "held", size=size))


def _while_held(scene: Scene, wire: Wire, upload: Racer, other: Callable[[], _T], *, finish: bool) -> tuple[_T, bool]:
    """Run `other` with the upload half sent. Returns its result, and whether it came before the upload went on."""
    started: list[tuple[Future[_T], bool]] = []

    def pause() -> bool:
        time.sleep(_SETTLE_SECONDS)
        future = threads.start(other)
        started.append((future, threads.in_time(future, _PATIENCE_SECONDS)))
        return finish

    upload.attempt = wire.hold(upload.attempt, pause)
    upload.run(scene, wire.driver)
    if not started:
        assert upload.reply is not None
        raise Inconclusive(f"The upload was never held. It was {in_words(upload.reply)}.")
    future, in_time = started[0]
    return future.result(), in_time


@check(
    "held-upload",
    risk="A slow upload can erase a write that was committed while it was on its way.",
    rests_on=("stale-update", "create-existing"),
    look_at="`write`: the backend must compare when it commits",
)
def the_condition_counts_at_the_commit(scene: Scene) -> None:
    """Of an upload and a rival who commits half way through it, at most one may win.

    If both do, the server checks the condition when the request begins, and not when it commits.
    """
    wire, elsewhere = open_wire(scene), scene.drivers[-1] if scene.target.endpoints else scene.elsewhere
    for seen, upload in _uploads(scene):
        rival = Racer("rival", "rival", scene.build(seen, "rival"))
        _while_held(scene, wire, upload, partial(rival.run, scene, elsewhere), finish=True)
        winner = judge(scene, [upload, rival], told(seen))
        assert rival.reply is not None
        if winner is None or (isinstance(rival.reply, Rejected) and rival.reply.reason == "throttled"):
            raise undecided(rival.reply, "The rival's write")
        scene.note(
            "The rival committed, and the held upload did not."
            if winner is rival
            else "The rival was kept out until the held upload had committed."
        )


@check(
    "held-upload-read",
    risk="A reader can get half a document, or one that is never committed.",
    look_at="`write`: nothing may show before the commit",
)
def a_reader_sees_no_half_upload(scene: Scene) -> None:
    """A read in the middle of an upload must give the old state, whole. If not, the server writes in place."""
    wire = open_wire(scene)
    for seen, upload in _uploads(scene):
        found, in_time = _while_held(scene, wire, upload, scene.look, finish=True)
        old = told(seen)
        if (text := told(found)) not in ([old] if in_time else [old, "held"]):
            raise scene.failure(f"With half of an upload sent, a read gave {state(text)} in place of {state(old)}.")
        assert upload.reply is not None
        scene.expect_committed(upload.reply, "The held upload")
        scene.expect_stored("held")
        scene.note("A read gave the old state." if text == old else "A read waited for the upload to end.")


@check(
    "aborted-upload",
    risk="A connection that breaks during an upload can destroy the stored document.",
    look_at="`write`: nothing may change before the whole body is there",
)
def an_aborted_upload_changes_nothing(scene: Scene) -> None:
    """An upload that breaks off must leave the old state whole, and its version good."""
    wire = open_wire(scene)
    for seen, upload in _uploads(scene):
        _while_held(scene, wire, upload, lambda: None, finish=False)
        if isinstance(upload.reply, Committed):
            raise scene.failure("An upload that broke off was reported as committed.")
        time.sleep(_SETTLE_SECONDS)
        scene.expect_stored(told(seen))
        scene.expect_committed(scene.attempt(seen, "next"), "The write after an aborted upload")
        scene.expect_stored("next")
    scene.note("An update and a create that broke off half way changed nothing, and the next write was accepted.")


class _Interrupt(KeyboardInterrupt):
    """Stands for a Ctrl-C, and cannot be taken for a real one."""


class _FailingBody(Body):
    """As a file that changes while it is read: it gives its first half, and then raises."""

    def __init__(self, whole: Body, failure: Callable[[], BaseException]) -> None:
        self.data, self.size = None, whole.size
        self._half, self._failure = Body(whole.read()[: whole.size // 2]), failure

    def chunks(self, size: int = CHUNK) -> Iterator[bytes]:
        yield from self._half.chunks(size)
        raise self._failure()


@check(
    "failed-body",
    risk="After a file that changes or a Ctrl-C, half a write can stay: its bytes, its ledger entry or its locks.",
    needs=lambda target: not target.speaks_http,
    look_at="`write`: every exception, and not only the SDK's, undoes the write, frees its connection and goes on up",
)
def a_body_that_fails_leaves_nothing(scene: Scene) -> None:
    """A write whose body raises half way must change nothing, leave no entry, and hold nothing."""
    source, can_ask = scene.target.source, writes.can_be_asked(scene)
    driver = scene.wrap(scene.cleanup.enter_context(closing(source.open()))) if source else scene.driver

    def send(write: writes.Write, failure: Callable[[], BaseException]) -> None:
        assert write.attempt.body is not None
        scene.timeline.clear()
        attempt = replace(write.attempt, body=_FailingBody(write.attempt.body, failure))
        try:
            reply = scene.send(attempt, f"{write.kind} with a body that raises", driver=driver, once=True)
        except _Interrupt:
            return
        if isinstance(reply, Committed | Refused) or failure is _Interrupt:
            raised = "an interrupt" if failure is _Interrupt else "NotWritten"
            raise scene.failure(f"The body of {writes.a(write.kind)} raised {raised}. It was {in_words(reply)}.")

    for failure in (partial(NotWritten, "invalid", "the file changed while it was being read"), _Interrupt):
        for write in [writes.fresh(scene, kind) for kind in writes.kinds_of(scene)]:
            if write.attempt.body is None:
                continue
            for _ in range(_FAILURES if write.kind == "create" else 1):
                scene.expect_in_time(partial(send, write, failure), "A write after others whose body raised")
            # The next write on that connection commits whatever the failed one left open.
            after = writes.fresh(scene, "create")
            scene.expect_committed(scene.expect_in_time(partial(after.send, scene, driver), "The next write"))
            if write.has_landed(scene, scene.look(write.attempt.resource, driver=scene.elsewhere)):
                raise scene.failure(f"{writes.a(write.kind).capitalize()} whose body raised was stored.")
            if can_ask and (entry := writes.lookup(scene, write.attempt)) and entry.committed:
                raise scene.failure(f"{writes.a(write.kind).capitalize()} whose body raised has a committed entry.")
            again = writes.plan(scene, write.kind, write.seen, "next") if write.seen else None
            if again:
                reply = scene.expect_in_time(partial(again.send, scene, scene.elsewhere), "Another's write")
                scene.expect_committed(reply, "Another's write after one whose body raised")
    scene.note("Writes whose body raised left nothing, and the next ones were accepted.")
