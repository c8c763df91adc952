"""A lease's document in one store, and for how long that store has seen it unchanged."""

from __future__ import annotations

import sys
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from .._errors import NotWritten
from .._model.changes import NoChange, Put
from .._model.outcomes import Applied, Outcome, Snapshot
from .._probe.probe import Probe
from ..driver import LeaseForm, LeaseRecord

_MOST_SIGHTINGS = 10_000
_NEEDED_CHECKS = ("create-existing", "stale-update", "race-create", "race-update")


def clock() -> float:
    """Monotonic seconds that go on while the machine is suspended, as `time.monotonic` does only on Windows."""
    if sys.platform == "linux":
        return time.clock_gettime(time.CLOCK_BOOTTIME)
    if sys.platform == "darwin":
        return time.clock_gettime(time.CLOCK_MONOTONIC)
    return time.monotonic()


class Sighting(NamedTuple):
    """The last record that was seen. Each sighting is true by itself, so threads may overwrite one another's."""

    record: LeaseRecord
    missing: bool
    """The document has since been deleted. Its holder may not know, so the record still counts."""
    since: float
    """When it was first seen so. That is after its holder began to count."""
    highest_token: int


@dataclass(frozen=True, slots=True)
class Site:
    resource: str
    update: Callable[..., Outcome]
    probe: Probe
    form: LeaseForm
    sightings: OrderedDict[str, Sighting]
    """The store's own, so that one lease's watching counts for the next that tries."""

    @property
    def sighting(self) -> Sighting | None:
        return self.sightings.get(self.resource)

    def check_enforced(self) -> None:
        """Raise `NotWritten` unless conditions hold here. A waiver lets other writes through, and no lease."""
        if waived := self.probe.waived(_NEEDED_CHECKS):
            cause = f"`trust` waives {' and '.join(sorted(waived))} here, so a lease could have two holders"
            raise NotWritten("unenforced", cause)
        self.probe.require_kinds("create", "update")

    def change(
        self, decide: Callable[[LeaseRecord | None, Sighting | None], LeaseRecord | None], timeout: float
    ) -> tuple[Outcome, LeaseRecord | None]:
        """Store what `decide` makes of the current record. Gives the outcome, and the record if it was stored."""
        planned: LeaseRecord | None = None

        def plan(seen: Snapshot | None) -> Put | NoChange:
            nonlocal planned
            record = self.form.parse(seen) if seen else None
            planned = decide(record, self._note(record))
            return NoChange() if planned is None else self.form.put(planned, seen)

        outcome = self.update(self.resource, plan, create=True, idempotent=True, timeout=timeout)
        if not isinstance(outcome, Applied) or outcome.no_change:
            return outcome, None
        self._note(planned)
        return outcome, planned

    def _note(self, record: LeaseRecord | None) -> Sighting | None:
        last = self.sighting
        if (known := record or (last.record if last else None)) is None:
            return None
        if last is not None and (last.record, last.missing) == (known, record is None):
            return last
        highest = max(known.token, last.highest_token if last else 0)
        self.sightings[self.resource] = sighting = Sighting(known, record is None, clock(), highest)
        with suppress(KeyError):
            self.sightings.move_to_end(self.resource)
            if len(self.sightings) > _MOST_SIGHTINGS:
                self.sightings.popitem(last=False)
        return sighting
