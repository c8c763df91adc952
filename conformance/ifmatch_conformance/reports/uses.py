"""Verdicts by use: a store that fails one check can still be sound for work that never takes that path."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from ..results import Run, Status


@dataclass(frozen=True, slots=True)
class Use:
    id: str
    title: str
    pattern: str
    """How the work uses a store."""
    needs: tuple[str, ...]
    """Each of these must pass, where the backend has that path at all."""
    whole_contract: bool = False
    """No other check may fail either."""
    needs_real_faults: bool = False
    """It rests on what the driver says after a fault, which a simulated one cannot show."""


@dataclass(frozen=True, slots=True)
class Fitness:
    use: Use
    status: Status
    because: tuple[str, ...] = ()
    """The checks that keep it from passing."""


REAL_FAULTS = "real faults"
"""Stands among the ids of `Fitness.because` after a run whose faults were all simulated."""

_CREATES = ("create-existing", "race-create", "overtaken-create", "held-upload", "read-after-write")
_UPDATES = (
    "stale-update",
    "race-update",
    "overtaken-update",
    "read-consistent",
    "validator-changes",
    "validator-accepted",
    "validator-returned",
)
_NUMBERED_FILES = ("aborted-upload", "held-upload-read", "listing", "listing-pages", "awkward-bodies")
_ONE_REQUEST_RACES = ("race-update", "race-large", "race-processes")
NEVER_SENT_BY_IFMATCH = ("copy-stale-update",)
# Where one of these is unsupported, the work cannot be done. Another lack, such as no ETag from a PUT, costs no safety.
_OPERATIONS = ("create-existing", "stale-update", "create-after-delete", "listing")

USES = (
    # Terraform takes its lock with If-None-Match, and releases it with a plain delete.
    Use(
        "lock-files",
        "Lock files (Terraform, OpenTofu)",
        "Create a file only if it is absent, delete it, and create it again.",
        (*_CREATES, "create-after-delete"),
    ),
    # Delta asks for mutual exclusion on create, files that appear whole, and consistent listing.
    Use(
        "table-commits",
        "Table commits (Delta)",
        "Create each numbered commit once, whole, at any size.",
        (*_CREATES, *_NUMBERED_FILES, "race-large", "multipart-create-existing", "race-multipart"),
    ),
    # SlateDB creates numbered manifests, and its collector advances a boundary file with If-Match.
    Use(
        "manifests",
        "Manifests (SlateDB)",
        "Create each numbered manifest once, and advance a boundary file by compare-and-swap.",
        (*_CREATES, *_UPDATES, *_NUMBERED_FILES),
    ),
    # `Store.lease` releases by an update, and never deletes.
    Use(
        "leases",
        "Leases",
        "Create a lease, and renew, release or take it by an update, each only if nobody else has since.",
        (*_CREATES, *_UPDATES, "history", "cut-create", "cut-update"),
        needs_real_faults=True,
    ),
    Use(
        "agent-edits",
        "Agent edits",
        "Read, think and write back through ifmatch, with an honest outcome for every write.",
        ("create-existing", "stale-update"),
        whole_contract=True,
        needs_real_faults=True,
    ),
)


def fitness(use: Use, run: Run, offered: Collection[str]) -> Fitness:
    """`offered` has the ids of all the target's checks. One that did not run is inconclusive."""
    statuses: dict[str, Status] = dict.fromkeys(offered, "inconclusive")
    statuses |= run.statuses
    controls = [each.id for each in run.checks if each.kind == "control"]
    needs = statuses.keys() - {*controls, *NEVER_SENT_BY_IFMATCH} if use.whole_contract else use.needs
    relevant = {
        check_id: status
        for check_id, status in statuses.items()
        if check_id in needs and (status != "unsupported" or (check_id in use.needs and check_id in _OPERATIONS))
    }
    # A blind suite casts doubt on what passed, and says nothing against the store.
    relevant |= {check_id: "inconclusive" for check_id in controls if statuses[check_id] != "pass"}
    # A race is lost by chance. Where one write path is seen to check and then write, a pass on its twin may be luck.
    for check in run.checks:
        if check.id in _ONE_REQUEST_RACES and check.status == "fail" and not check.caused_by:
            relevant.setdefault(check.id, "inconclusive")
    if use.needs_real_faults and not run.real_faults:
        relevant[REAL_FAULTS] = "inconclusive"
    worst: Status
    for worst in ("fail", "unsupported", "inconclusive"):
        if because := tuple(check_id for check_id, status in relevant.items() if status == worst):
            return Fitness(use, worst, because)
    return Fitness(use, "pass")
