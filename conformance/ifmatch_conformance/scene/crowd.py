"""More resources than a listing has on a page, and more ledger entries than a small cache holds."""

from __future__ import annotations

import time
from dataclasses import replace

from ifmatch.driver import Attempt, Committed
from ifmatch.toolkit import direct

from . import threads
from .scene import Scene, undecided

# Pages commonly hold 100, 500 or 1,000 names.
_WANTED = 1100
# Past the 10,000 entries at which a ledger may be capped.
_THOROUGH_WANTED = 11_000
_AT_LEAST = 8
_WRITERS = 4


def crowd(scene: Scene) -> list[Attempt]:
    """The creates, oldest first, of as many resources as there is time for. Their names begin alike.

    A run makes them once, so only `contended` checks, which take turns, may ask.
    """
    stage, target = scene.stage, scene.target
    if stage.crowd:
        return stage.crowd
    # Over HTTP each takes three slow requests with its clean-up, and the server does the paging.
    give_up = time.monotonic() + (120 if stage.thorough else 0.5 if target.speaks_http else 10)
    stem, created = scene.new_name(), []

    def create(number: int) -> None:
        if number >= _AT_LEAST and time.monotonic() > give_up:
            return
        stage.require_time()
        # Not in the order of their names, so that a listing cannot pass by the order of writing.
        name = stage.adopt(f"{stem}-{number * 7919 % 100_000:05}")
        attempt = target.attempt(name, None, scene.body("one of many", name=name))
        attempt = replace(attempt, receipt=replace(attempt.receipt, actor=stage.actor))
        if not isinstance(reply := direct.send_patiently(scene.driver, attempt), Committed):
            raise undecided(reply, "A create of a new name")
        created.append(attempt)

    with scene.step("writer", "create many resources") as step:
        wanted = _THOROUGH_WANTED if stage.thorough and not target.speaks_http else _WANTED
        threads.finish(threads.share(range(wanted), create, _WRITERS))
        step.result = f"{len(created)} created"
    stage.crowd = created
    return created
