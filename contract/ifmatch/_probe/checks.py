"""The probe's checks, and which kind of write needs which. Each holds if the server does the right thing."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from .._model.changes import Delete, SetMetadata
from ..driver import Attempt, Guarantees
from .scratch import Scratch
from .threads import side_by_side

# For the same number of requests, more races catch a short window more often than more racers do.
RACERS = 4
RACES_AT_ONCE = 3
RACES_IN_TURN = 2
MULTIPART = "multipart-"


def _create_existing(scratch: Scratch, multipart: bool) -> bool:
    resource = scratch.created()
    refused = resource.refuses(None, resource.fresh_put(), multipart=multipart)
    return refused and resource.refuses_as_read(None, multipart=multipart)


def _stale_update(scratch: Scratch, multipart: bool) -> bool:
    resource, stale = scratch.superseded()
    # With the bytes already stored, as a server may wave a failed condition through when it sees no change.
    refused = resource.refuses(stale, resource.last_put, multipart=multipart)
    return refused and resource.refuses_as_read(stale, multipart=multipart)


def _update_missing(scratch: Scratch, multipart: bool) -> bool:
    resource = scratch.missing()
    return resource.refuses(scratch.borrowed_condition(), resource.fresh_put(), multipart=multipart)


def _stale_delete(scratch: Scratch, _: bool) -> bool:
    def changed() -> bool:
        resource, stale = scratch.superseded()
        return resource.refuses(stale, Delete())

    def missing() -> bool:
        return scratch.missing().refuses(scratch.borrowed_condition(), Delete())

    return all(side_by_side([changed, missing]))


def _stale_metadata(scratch: Scratch, _: bool) -> bool:
    resource, stale = scratch.superseded()
    # Letters alone, as Azure takes no hyphen in a metadata name and some proxies drop a header with an underscore.
    return resource.refuses(stale, SetMetadata({"ifmatchprobe": "stale"}))


def _race_create(scratch: Scratch, _: bool) -> bool:
    def races() -> bool:
        return all(scratch.missing().write(RACERS) == 1 for _ in range(RACES_IN_TURN))

    return all(side_by_side([races] * RACES_AT_ONCE))


def _race_update(scratch: Scratch, _: bool) -> bool:
    def races() -> bool:
        resource = scratch.created()
        return all(resource.write(RACERS) == 1 for _ in range(RACES_IN_TURN))

    return all(side_by_side([races] * RACES_AT_ONCE))


class _Check(NamedTuple):
    holds: Callable[[Scratch, bool], bool]
    otherwise: str


_CHECKS = {
    "create-existing": _Check(_create_existing, "let a create replace an existing resource"),
    "stale-update": _Check(_stale_update, "accepted an update with a stale version"),
    "update-missing": _Check(_update_missing, "let an update create a missing resource, so a deleted one could return"),
    "stale-delete": _Check(_stale_delete, "accepted a delete with a stale version"),
    "stale-metadata": _Check(_stale_metadata, "accepted a metadata edit with a stale version"),
    "race-create": _Check(_race_create, "let several racing creates win"),
    "race-update": _Check(_race_update, "let several racing updates of one version win"),
}
_BY_KIND = {"create": ["create-existing"], "update": ["stale-update", "update-missing"], "delete": ["stale-delete"]}

IDS = (*_CHECKS, *(MULTIPART + each for each in _BY_KIND["create"] + _BY_KIND["update"]))


def holds(check_id: str, scratch: Scratch) -> bool:
    return _CHECKS[check_id.removeprefix(MULTIPART)].holds(scratch, check_id.startswith(MULTIPART))


def failure_of(check_id: str) -> str:
    return f"{_CHECKS[check_id.removeprefix(MULTIPART)].otherwise} ({check_id})"


def needed_for(attempt: Attempt, guarantees: Guarantees) -> list[str]:
    kind = "create" if attempt.condition is None else "delete" if isinstance(attempt.change, Delete) else "update"
    needed = needed_for_kind(kind, guarantees, multipart=attempt.multipart)
    return [*needed, "stale-metadata"] if isinstance(attempt.change, SetMetadata) else needed


def needed_for_kind(kind: str, guarantees: Guarantees, *, multipart: bool = False) -> list[str]:
    needed = [MULTIPART + each if multipart else each for each in _BY_KIND[kind]]
    if guarantees.probe_races:
        needed.append("race-create" if kind == "create" else "race-update")
    return needed


def needed_for_any_write(guarantees: Guarantees) -> list[str]:
    applies = {
        "race-": guarantees.probe_races,
        "stale-metadata": guarantees.metadata_covered,
        MULTIPART: guarantees.multipart_from is not None,
    }
    return [each for each in IDS if all(wanted for start, wanted in applies.items() if each.startswith(start))]
