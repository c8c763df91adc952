"""The history check: writers append unique ids under random faults, and one order must explain all that they saw."""

from __future__ import annotations

import threading
import time
from collections import Counter
from concurrent.futures import wait
from functools import partial

from ifmatch import Applied, Driver, NotWritten, Put, ReadFailed, Snapshot, Store, UnknownOutcome
from ifmatch.toolkit.masking import excerpt

from ..results import Failed, Inconclusive, Step
from ..scene import Scene, calls, check, threads
from ..scene.faults import Mishap, Simulated, Wire, open_wire
from ..scene.linearizability import Append, Entry, Read, Result, contradiction

_MISHAPS: tuple[Mishap, ...] = ("request dropped", "reply dropped", "reply cut", "delivered late", 429, 503)
_RESULTS: dict[type, Result] = {Applied: "applied", UnknownOutcome: "unknown"}
_START = "list:"
_LEAST_APPLIED = 3


class _Writers:
    def __init__(self, scene: Scene, wires: list[Wire]) -> None:
        self._scene = scene
        self._wires = wires
        self._most, self._seconds = (600, 30) if scene.stage.thorough else (60, 2)
        self.history: list[Entry] = []
        self._first_read = threading.Barrier(len(wires))
        self._began = scene.now()

    @property
    def appends(self) -> list[Append]:
        return [entry for entry in self.history if isinstance(entry, Append)]

    @property
    def faults(self) -> int:
        return sum(wire.struck for wire in set(self._wires))

    def run(self) -> None:
        """Write until there is enough to judge, and leave no request on its way."""
        for wire, writers in Counter(self._wires).items():
            wire.scatter(_MISHAPS, spared=writers, requests=2 * self._most)
        running = [
            threads.start(partial(self._write, f"writer {number}", wire.driver))
            for number, wire in enumerate(self._wires, 1)
        ]
        try:
            while wait(running, 0.05).not_done:
                self._deliver()
        finally:
            threads.finish(running)
        self._deliver()

    def _deliver(self) -> None:
        for wire in set(self._wires):
            wire.deliver()

    def _write(self, actor: str, driver: Driver) -> None:
        store = self._scene.store(driver)
        try:
            # All begin from one version, so that they contend however the threads are scheduled.
            seen = self.read(actor, store)
        finally:
            self._first_read.wait()
        number = 0
        while True:
            if seen is not None and seen.version is not None:
                number += 1
                self._append(actor, f"{actor[-1]}.{number}", store, seen)
            else:
                time.sleep(0.1)
            if self._is_over():
                return
            seen = self.read(actor, store)

    def read(self, actor: str, store: Store) -> Snapshot | None:
        scene = self._scene
        scene.stage.require_time()
        began = scene.now()
        try:
            seen = store.read(scene.name)
        except ReadFailed:
            return None
        self.history.append(Read(actor, began, scene.now(), self._ids(seen)))
        return seen

    def _ids(self, seen: Snapshot | None) -> tuple[str, ...]:
        text = self._scene.text_of(seen.body) if seen else "(missing)"
        return tuple(text.removeprefix(_START).split()) if text.startswith(_START) else (text,)

    def _append(self, actor: str, new: str, store: Store, seen: Snapshot) -> None:
        scene = self._scene
        change = Put(scene.body(" ".join([_START, *self._ids(seen), new])))
        began = scene.now()
        answer = calls.call(scene, f"append {new}", partial(store.mutate, scene.name, seen, change), actor=actor)
        self.history.append(Append(actor, began, scene.now(), new, _RESULTS.get(type(answer), "not written")))
        if isinstance(answer, NotWritten) and answer.reason == "throttled":
            scene.rest()  # or such appends could use up the check before the backend takes another

    def _is_over(self) -> bool:
        appends, spent = self.appends, self._scene.now() - self._began
        enough = sum(append.result == "applied" for append in appends) >= _LEAST_APPLIED and self.faults
        if enough:
            return len(appends) >= self._most or spent > self._seconds
        return len(appends) >= 4 * self._most or spent > self._seconds + 20


@check(
    "history",
    kind="fault",
    risk="With several writers and a bad network, an acknowledged write can be lost, repeated or reordered.",
    contended=True,
    rests_on=("stale-update", "race-update", "held-upload", "read-after-write"),
    look_at="`write` and `read`",
)
def one_order_explains_the_history(scene: Scene) -> None:
    """Appends by several writers under random faults must have one order that agrees with real time."""
    # Several writers share the way to the first endpoint. Each further driver gets a writer of its own.
    wires = [open_wire(scene)] * (2 if scene.stage.slow else 3)
    wires += [Simulated(scene, driver) for driver in (*scene.target.others[:1], *scene.target.endpoints[:4])]
    scene.create(_START)
    writers = _Writers(scene, wires)
    writers.run()
    scene.simulated = not wires[0].real
    writers.read("last reader", scene.store())
    *history, last = writers.history
    if not isinstance(last, Read) or last.actor != "last reader":
        raise Inconclusive("The final read failed.")
    results = [append.result for append in writers.appends]
    counts = {result.replace(" ", "_"): results.count(result) for result in ("applied", "not written", "unknown")}
    scene.measured |= {
        "operations": len(history),
        "writers": len(wires),
        "faults": writers.faults,
        **counts,
    }
    found = contradiction(history, last)
    scene.timeline[:] = map(_step, found.entries if found else ())
    if found:
        raise Failed(found.why)
    if counts["applied"] < _LEAST_APPLIED or not writers.faults:
        raise Inconclusive(f"Too little happened. Appends applied: {counts['applied']}. Faults: {writers.faults}.")
    scene.note(
        f"One order explains {len(history)} operations by {len(wires)} writers. Faults on the way: {writers.faults}. "
        f"Appends: {counts['applied']} applied, {counts['not_written']} not written and {counts['unknown']} unknown."
    )


def _step(entry: Entry) -> Step:
    if isinstance(entry, Append):
        return Step(entry.actor, f"append {entry.id}", entry.began, entry.ended, entry.result, culprit=True)
    shown = " ".join(["...", *entry.ids[-8:]] if len(entry.ids) > 8 else entry.ids)
    return Step(entry.actor, "read", entry.began, entry.ended, excerpt(f"[{shown}]", 120), culprit=True)
