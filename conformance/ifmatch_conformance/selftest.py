"""The suite proves itself: each known-bad variant is put in front of a right target, and must be caught."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from ifmatch import Guarantees
from ifmatch.testing import MemoryDriver

from .runner import CouldNotRun, checks_for, run
from .target import Target
from .variants import VARIANTS, Variant

_KEEPS_A_TRAIL = Guarantees(unique_versions=True, metadata_covered=True, receipts="trail", base="snapshot")


@dataclass(frozen=True, slots=True)
class Trial:
    variant: str
    fault: str
    expected: tuple[str, ...]
    """The checks that must fail on it. They pass on the target itself."""
    caught_by: tuple[str, ...]
    """Those that did."""

    @property
    def caught(self) -> bool:
        return self.caught_by == self.expected


@dataclass(frozen=True, slots=True)
class Selftest:
    trials: tuple[Trial, ...]

    @property
    def passed(self) -> bool:
        return all(trial.caught for trial in self.trials)


def selftest(
    target: Target | None = None,
    progress: Callable[[Trial], None] | None = None,
    *,
    variants: Iterable[type[Variant]] | None = None,
) -> Selftest:
    """Try each variant that is a fault on the target, by default a temporary one. Raises as `run` does."""
    if target is None:
        return _on_builtin_targets(progress, list(VARIANTS if variants is None else variants))
    known = {each.id for each in checks_for(target)}
    variants = [*VARIANTS, *target.variants()] if variants is None else variants
    wanted = {each: [c for c in each.caught_by if c in known] for each in variants if each.applies_to(target)}
    if not any(wanted.values()):
        return Selftest(())
    # A check that fails with no variant, too, would prove nothing by failing with one.
    sound = run(target, only={check_id for ids in wanted.values() for check_id in ids})
    if sound.verdict != "pass":
        first = next(each for each in sound.checks if each.status == sound.verdict)
        raise CouldNotRun(f"Variants need a right target, and this one does not pass {first.id}. {first.evidence}")
    trials = []
    for variant, ids in wanted.items():
        if expected := tuple(each for each in ids if sound[each].status == "pass"):
            found = run(target, only=expected, variant=variant)
            fault = (inspect.getdoc(variant) or "").partition("\n")[0]
            trials.append(Trial(variant.id, fault, expected, tuple(c for c in expected if found[c].status == "fail")))
            if progress:
                progress(trials[-1])
    return Selftest(tuple(trials))


def builtin_target() -> Target:
    """A temporary SQLite store to which every variant applies, but those of a trail."""
    from .targets.sqlite import from_url

    target = from_url("sqlite://")
    # SQLite takes a body of any size in one step, and so treats a multipart attempt as any other.
    target.driver.guarantees = replace(target.guarantees, multipart_from=2**24)
    return target


def _on_builtin_targets(progress: Callable[[Trial], None] | None, variants: list[type[Variant]]) -> Selftest:
    with builtin_target() as ledger, Target(MemoryDriver(_KEEPS_A_TRAIL)) as trail:
        first = selftest(ledger, progress, variants=variants)
        rest = selftest(trail, progress, variants=[each for each in variants if not each.applies_to(ledger)])
    return Selftest(first.trials + rest.trials)
