"""One run, judged. Every form of report says these same things."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.metadata import version

from ifmatch.driver import SCRATCH_PREFIX

from ..results import ONLY_SIMULATED, CheckResult, Kind, Run, Verdict
from . import address
from .uses import USES, Fitness, fitness

EXIT_STATUS: Mapping[Verdict, int] = {"pass": 0, "fail": 1, "inconclusive": 3}

GROUPS: Mapping[Kind, tuple[str, str]] = {
    "backend": ("Backend", "requests straight to the server"),
    "connector": ("Connector", "a rival writes between our read and our commit"),
    "fault": ("Faults", "requests and replies are lost, cut, late or throttled"),
    "control": ("Control", "with its condition dropped, a write must lose an update"),
}

FITNESS_WORDS = {"pass": "fit", "fail": "unfit", "unsupported": "unsupported", "inconclusive": "undecided"}

CANNOT_SHOW = (
    "A run on a healthy store cannot show what happens in a failover, a partition or a power cut, under replication "
    "lag, or on nodes that it did not reach. Races are sampled, so a rare one can be missed. A writer that sends no "
    "condition can still overwrite."
)


@dataclass(frozen=True)
class Report:
    url: str
    """Already redacted."""
    run: Run
    offered: tuple[str, ...] = ()
    """The ids of all the target's checks, also those that `--only` left out."""
    accepted: Mapping[str, str] = field(default_factory=dict)
    """The checks whose failure the team accepts, each with its reason."""
    interrupted: bool = False
    title: str = ""
    """The name that `--label` gave the run."""
    use: str | None = None
    """The id of the one use that decides the exit status."""

    @property
    def tool_version(self) -> str:
        return version("ifmatch")

    @property
    def server(self) -> str:
        return " ".join(filter(None, map(self.run.server.get, ("server", "version"))))

    @property
    def date(self) -> str:
        return self.run.started[:16].replace("T", " ") + " UTC"

    def is_accepted(self, check: CheckResult) -> bool:
        """Whoever accepts a check's failure accepts that it cannot decide."""
        return check.id in self.accepted and check.status in ("fail", "inconclusive")

    def label(self, check: CheckResult) -> str:
        return "accepted" if self.is_accepted(check) else check.status

    @property
    def groups(self) -> list[tuple[str, str, list[CheckResult]]]:
        by_kind = {kind: [each for each in self.run.checks if each.kind == kind] for kind in GROUPS}
        return [(*GROUPS[kind], checks) for kind, checks in by_kind.items() if checks]

    @property
    def failures(self) -> list[CheckResult]:
        """New ones before accepted ones, and causes before their effects."""
        failed = (each for each in self.run.checks if each.status == "fail")
        return sorted(failed, key=lambda each: (self.is_accepted(each), each.kind != "backend", bool(each.caused_by)))

    @property
    def no_longer_failing(self) -> list[str]:
        return [each.id for each in self.run.checks if each.id in self.accepted and each.status == "pass"]

    @cached_property
    def uses(self) -> list[Fitness]:
        """Accepting a failure does not make a store fit."""
        return [fitness(use, self.run, self.offered) for use in USES]

    @property
    def decision(self) -> Verdict:
        """The verdict with the accepted failures set aside, which the exit status gives."""
        if self.deciding_use is None:
            return self._forgiven.verdict
        return "fail" if (status := self.deciding_use.status) == "unsupported" else status

    @cached_property
    def deciding_use(self) -> Fitness | None:
        return next((fitness(use, self._forgiven, self.offered) for use in USES if use.id == self.use), None)

    @property
    def _forgiven(self) -> Run:
        checks = (replace(each, status="pass") if self.is_accepted(each) else each for each in self.run.checks)
        return replace(self.run, checks=tuple(checks))

    @property
    def waivers(self) -> list[str]:
        return address.waivers(self.run)

    @property
    def url_to_use(self) -> str | None:
        """None after a part of a run, and where no waiver makes up for what failed."""
        whole = set(self.offered) <= set(self.run.statuses) and not self.interrupted
        if not (whole and (self.decision == "pass" or address.has_only_side_failures(self.run, self.accepted))):
            return None
        return self.url + (f"?trust={','.join(self.waivers)}" if self.waivers else "")

    @property
    def advice(self) -> str:
        """What goes with `url_to_use`."""
        if self.url_to_use is None:
            return "No URL is recommended, as checks that an application relies on did not pass or did not run."
        return "Each waiver lets that kind of write through, at the risk given for its check." if self.waivers else ""

    @property
    def notices(self) -> list[str]:
        """What a reader must know about this run, besides its results."""
        notices, run = [], self.run
        if not run.real_faults:
            notices.append(ONLY_SIMULATED)
        elif any(each.simulated for each in run.checks):
            real = "connections were cut" if "cut-update" in self.offered else "a writing process was killed"
            notices.append(f"Checks marked * had their faults simulated above the driver. For real faults, {real}.")
        if any(each.measured.get("backdated_seconds") == 0 for each in run.checks):
            notices.append("No ledger entry could be made to look older, so a ledger that prunes too early would pass.")
        if run.ledger_entries:
            kept = f"at least {run.guarantees.get('ledger_seconds', 0):,.0f} s"
            notices.append(
                f"The run left up to {run.ledger_entries:,} entries in the ledger, which is to keep them for {kept}. "
                f"Their actors or ids begin with {SCRATCH_PREFIX}."
            )
        return notices

    @property
    def headline(self) -> str:
        if use := self.deciding_use:
            if use.status == "pass" and use not in self.uses:
                return f"NO NEW FAILURE FOR {use.use.id.upper()}"
            return f"{FITNESS_WORDS[use.status]} for {use.use.id}".upper()
        if self.decision == "pass" and self.run.verdict != "pass":
            return "NO NEW FAILURE"
        return self.decision.upper()

    @property
    def tally(self) -> str:
        counts = Counter(map(self.label, self.run.checks))
        words = {"fail": "failed", "inconclusive": "inconclusive", "accepted": "accepted", "pass": "passed"}
        parts = [f"{counts[label]} {words.get(label, label)}" for label in (*words, "unsupported") if counts[label]]
        tally = f"{', '.join(parts)} in {self.run.seconds:.1f} s"
        if left_out := len(set(self.offered) - set(self.run.statuses)):
            tally += f"; {left_out} not run"
        return f"{tally}; interrupted" if self.interrupted else tally
