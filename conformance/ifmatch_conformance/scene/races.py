"""Racing several writes under one condition, and what counts as a race.

Threads that start together prove little, as the interpreter or a client's own lock can run them one after another. So
every other round is *lined up*: each request pauses half way through its body until the others have got as far, and
then all finish at once. The rounds between run free, and spread over separate drivers and endpoints.
"""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from ifmatch import Driver
from ifmatch.driver import Ambiguous, Attempt, Committed, Refused, Rejected, Reply

from ..drivers import in_words
from ..results import Inconclusive
from . import threads
from .faults import Wire, open_wire
from .scene import Scene, Seen, state, told

BEFORE = "before the race"

_BATCH = 4
# Each batch of new resources costs one wait for the backend's write interval.
_PACED_BATCH = 16
_SLOW_SECONDS = 1.5
# A server that locks at the head of one upload may read no other, and a driver may read its body under a lock.
_LINE_SECONDS = {True: 2.0, False: 0.03}


@dataclass(slots=True)
class Racer:
    actor: str
    text: str | None
    """None deletes."""
    attempt: Attempt
    delay: float = 0
    reply: Reply | None = None
    began: float = 0
    ended: float = 0

    def run(self, scene: Scene, driver: Driver) -> None:
        if self.delay:
            time.sleep(self.delay)
        action = "delete" if self.text is None else f"write {self.text!r}"
        self.began = scene.now()
        self.reply = scene.send(self.attempt, action, actor=self.actor, driver=driver, once=True)
        self.ended = scene.now()


def judge(scene: Scene, racers: list[Racer], before: str | None) -> Racer | None:
    """The winner, if there is one. Fails unless the replies and the stored state allow that at most one committed."""
    winners = [racer for racer in racers if isinstance(racer.reply, Committed)]
    stored = told(scene.look())
    doubtful = [racer.text for racer in racers if isinstance(racer.reply, Ambiguous)]
    if len(winners) < 2 and stored in ([winners[0].text] if winners else [before, *doubtful]):
        return winners[0] if winners else None
    shown = {racer.actor for racer in racers if racer in winners or racer.text == stored}
    for step in scene.timeline:
        step.culprit = step.actor in shown
    accepted = f"{len(winners)} of {len(racers)} writes under one condition were accepted"
    raise scene.failure(f"{accepted}, and the store holds {state(stored)}.")


def fits(scene: Scene, size: int) -> bool:
    """Whether the backend takes a body with so much padding, and gives it back whole."""
    # A server that hangs up on a body over its limit leaves no reply to read. Only twice is that no accident.
    for _ in range(2):
        scene.new_name()
        attempt = scene.build(None, "large", size=size)
        if attempt.body and attempt.body.size > (scene.target.max_body or attempt.body.size):
            return False
        if not isinstance(reply := scene.send(attempt, f"write {size} bytes"), Ambiguous):
            break
    declines = isinstance(reply, Rejected) and reply.reason in ("too_large", "invalid")
    # CalDAV calls its size limit a precondition, and Radicale answers 412 for it.
    declines |= isinstance(reply, Refused) and reply.provider.status == 412 and scene.look() is None
    if declines or isinstance(reply, Ambiguous):
        scene.note(f"A body of {size} bytes ended in: {in_words(reply)}.")
        return False
    scene.expect_committed(reply, "A create of a new name")
    scene.expect_stored("large")
    return True


Lineup = Callable[[Seen | None, int, int], list[Racer]]
"""From the state to race on, the number of racers and the number of the round, that round's racers."""


class Races:
    """The rounds of one check. It adapts to the server: one that takes seconds for a round gets few, of two racers."""

    def __init__(self, scene: Scene, drivers: list[Driver] | None = None) -> None:
        """With `drivers`, every round runs free on those."""
        self._scene = scene
        self._drivers = drivers or scene.drivers
        self._lines_up = drivers is None
        self._wire: Wire = open_wire(scene)
        self._counts: Counter[str] = Counter()
        self._unclear = ""

    def writers(self, *, size: int = 0, multipart: bool = False) -> Lineup:
        def lineup(seen: Seen | None, racers: int, _: int) -> list[Racer]:
            texts = [f"racer {number + 1}" for number in range(racers)]
            return [Racer(text, text, self._scene.build(seen, text, size=size, multipart=multipart)) for text in texts]

        return lineup

    def run(self, lineup: Lineup, *, creates: bool, racers: int, rounds: int, seconds: float, least: int = 2) -> None:
        """Up to `rounds` rounds in about `seconds`. Inconclusive unless `least` of them were real races."""
        scene = self._scene
        if scene.stage.thorough:
            rounds, seconds, least = rounds * 10, seconds * 10, least * 2
        real, spent = 0, 0.0
        batch = min(rounds, _PACED_BATCH if scene.target.write_interval else _BATCH)
        for number, seen in enumerate(scene.starts(BEFORE, creates=creates, batch=batch)):
            # The field grows by steps, so that the first slow round is a small one.
            field = lineup(seen, 2 if scene.stage.slow else min(racers, 2 << self._counts["rounds"] // 3), number)
            # Until one has counted, every round is lined up.
            real += self._round(field, seen, lined_up=self._lines_up and (number % 2 == 0 or not real))
            spent += _seconds(field)
            spread = not scene.target.endpoints or self._counts["across_endpoints"]
            if real >= least and spread and (number + 1 >= rounds or spent > seconds):
                return
            if number + 1 >= rounds + 4 * least or (spent > 4 * seconds and number + 1 >= 2 * least):
                break
        if real >= least:
            raise Inconclusive("Requests to different endpoints never overlapped.")
        cause = f"racers got {self._unclear}" if self._unclear else "the requests did not overlap"
        raise Inconclusive(f"Only {real} rounds were real races, of the {least} needed: {cause}.")

    def report(self) -> None:
        counts, scene = self._counts, self._scene
        where = "on the wire" if self._wire.real else "inside the driver"
        scene.note(
            f"One write won in each of {counts['overlapped']} rounds in which up to {counts['racers']} requests "
            f"overlapped. In {counts['lined_up']} of them the requests were held together {where}."
        )
        if len(scene.drivers) > 1:
            scene.note(f"{counts['across_endpoints']} were spread over {len(scene.drivers)} separate drivers.")

    def _round(self, field: list[Racer], seen: Seen | None, *, lined_up: bool) -> bool:
        """Race once, and say whether it was a real race."""
        scene, counts = self._scene, self._counts
        scene.timeline.clear()
        on_the_wire = lined_up and self._wire.real
        drivers = [self._wire.driver] if on_the_wire else self._drivers
        line = _Line(len(field), _LINE_SECONDS[self._wire.real])

        def run(number: int, racer: Racer) -> None:
            if lined_up:
                racer.attempt, racer.delay = self._wire.hold(racer.attempt, line.pause), 0
            line.start(behind=lined_up and not on_the_wire and racer.attempt.body is None)
            racer.run(scene, drivers[(number + counts["rounds"] // 2 - 1) % len(drivers)])

        threads.finish(threads.start(partial(run, *each)) for each in enumerate(field))
        self._wire.calm()
        small = all(racer.attempt.body is None or racer.attempt.body.size < 2**16 for racer in field)
        scene.stage.slow |= small and _seconds(field) > _SLOW_SECONDS
        counts.update(rounds=1)
        counts["racers"] = max(counts["racers"], len(field))
        scene.measured |= counts
        winner = judge(scene, field, told(seen))
        real = any(self._contested(winner, racer) for racer in field if winner) and (line.met or not on_the_wire)
        if real:
            counts.update(overlapped=1, lined_up=int(lined_up), across_endpoints=int(len(drivers) > 1))
            scene.measured |= counts
        for racer in field:
            if racer.reply and not isinstance(racer.reply, Committed | Refused):
                self._unclear = in_words(racer.reply)
        return real

    def _contested(self, winner: Racer, loser: Racer) -> bool:
        """Whether the server weighed this write while the winner's was under way. A throttle weighs nothing."""
        reply = loser.reply
        weighed = isinstance(reply, Refused) or (
            # S3's 409 says that two writes met. So does a 429 from a backend that allows one write per interval.
            isinstance(reply, Rejected)
            and reply.retry_after is not None
            and (reply.reason != "throttled" or self._scene.target.write_interval > 0)
        )
        return weighed and loser.began < winner.ended and winner.began < loser.ended


def _seconds(field: list[Racer]) -> float:
    return max(racer.ended for racer in field) - min(racer.began for racer in field)


class _Line:
    """Starts the racers together, and holds each at the middle of its body for the others."""

    def __init__(self, racers: int, seconds: float) -> None:
        self._start = threading.Barrier(racers)
        self._middle = threading.Barrier(racers, timeout=seconds)
        self._one_is_held = threading.Event()
        self.met = False
        """Two requests were seen to be unfinished at one moment."""

    def start(self, *, behind: bool) -> None:
        """A racer that cannot be held, as it has no body, starts `behind` one that is."""
        self._start.wait()
        if behind:
            self._one_is_held.wait(1)

    def pause(self) -> bool:
        self._one_is_held.set()
        if self._middle.n_waiting:
            self.met = True
        with suppress(threading.BrokenBarrierError):
            self._middle.wait()
            self.met = True
        return True
