"""What a check is, how it ends, and what a run found. `dataclasses.asdict` of a result gives JSON values.

Evidence, timelines and the server's identity can hold a server's own words. They are free of control characters and
credentials, and a report must still escape them.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

Status = Literal["pass", "fail", "unsupported", "inconclusive"]
Verdict = Literal["pass", "fail", "inconclusive"]
Kind = Literal["backend", "connector", "fault", "control"]
"""Straight to the driver; through `Store`; through `Store` with a fault on the wire; or the unguarded control."""

ONLY_SIMULATED = (
    "Faults could only be simulated above the driver, so nothing shows what it says when a connection "
    "breaks. For real ones, open the target from a URL that has the server's host and port."
)


class Ended(Exception):
    """A check reached a status other than pass. The message is the evidence."""

    status: ClassVar[Status]


class Failed(Ended):
    """What was seen cannot happen on a right backend with a right connector."""

    status = "fail"


class DriverFailed(Failed):
    """A failure that no fault of the backend could explain."""


class Inconclusive(Ended):
    """The check could not see enough: it was throttled, its requests did not overlap, or its time ran out."""

    status = "inconclusive"


class Unexpected(Inconclusive):
    """The driver reported an error although nothing was wrong. Once can be an accident, and twice is a failure."""


class Unsupported(Ended):
    """The connector declares that it lacks this, and refuses it loudly."""

    status = "unsupported"


@dataclass(frozen=True, slots=True)
class Check:
    id: str
    story: Callable[[Any], None]
    """Takes a `Scene`."""
    kind: Kind
    risk: str
    needs: Callable[[Any], object] | None
    """Takes a `Target`."""
    contended: bool
    rests_on: tuple[str, ...]
    look_at: str = ""
    alone: bool = False

    @property
    def claim(self) -> str:
        """The first sentence of the story's docstring."""
        return " ".join((inspect.getdoc(self.story) or "").split()).partition(". ")[0].removesuffix(".") + "."

    def applies_to(self, target: object) -> bool:
        return self.needs is None or bool(self.needs(target))


@dataclass(slots=True)
class Step:
    """One timed operation on a timeline. Times are seconds since the check began."""

    actor: str
    action: str
    began: float
    ended: float
    result: str = ""
    culprit: bool = False
    """It is one of the operations that show the failure."""


@dataclass(frozen=True, slots=True)
class CheckResult:
    id: str
    status: Status
    evidence: str
    """What was seen, in a sentence or two."""
    kind: Kind = "backend"
    claim: str = ""
    """What must hold, in one sentence."""
    risk: str = ""
    """What can be lost if the check fails, in one plain sentence."""
    seconds: float = 0
    measured: Mapping[str, int | float | str] = field(default_factory=dict)
    """Counts behind the evidence, such as rounds and racers."""
    timeline: tuple[Step, ...] = ()
    """In order of beginning. After a race or a history, only the round or the operations that matter."""
    caused_by: tuple[str, ...] = ()
    """The more basic checks that fail, and can explain why this one did not pass."""
    look_at: str = ""
    """For a connector's author: the method or declaration that the check is about."""
    simulated: bool = False
    """Its faults were made up above the driver, so the driver's own handling of them was not tried."""


@dataclass(frozen=True, slots=True)
class Progress:
    """A check began (`result` is None) or ended. Several can be under way at once."""

    check_id: str
    done: int
    total: int
    result: CheckResult | None = None


@dataclass(frozen=True, slots=True)
class Run:
    checks: tuple[CheckResult, ...]
    started: str = ""
    """ISO 8601, in UTC."""
    seconds: float = 0
    server: Mapping[str, str] = field(default_factory=dict)
    """From `Target.identity`."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    guarantees: Mapping[str, Any] = field(default_factory=dict)
    """What the connector declares."""
    left_behind: tuple[str, ...] = ()
    """Scratch resources that could not be removed."""
    real_faults: bool = True
    """False if no fault could reach the driver itself."""
    ledger_entries: int = 0
    """How many entries the run may have left in the backend's ledger, where they stay until they expire."""

    @property
    def verdict(self) -> Verdict:
        return verdict_of(self.checks)

    @property
    def statuses(self) -> dict[str, Status]:
        return {each.id: each.status for each in self.checks}

    def __getitem__(self, check_id: str) -> CheckResult:
        return {each.id: each for each in self.checks}[check_id]


def verdict_of(checks: Iterable[CheckResult]) -> Verdict:
    """A fail outranks an inconclusive, and nothing passes unless the unguarded control lost its update."""
    found = {(each.kind, each.status) for each in checks}
    statuses = {status for _, status in found}
    if "fail" in statuses:
        return "fail"
    return "pass" if "inconclusive" not in statuses and ("control", "pass") in found else "inconclusive"
