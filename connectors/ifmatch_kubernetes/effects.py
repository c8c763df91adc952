"""What the server would make of a write: a part that it ignores, no change at all, or a new generation.

Nothing here does I/O. `before` is the object that the update replaces: whole, as metadata alone, or empty if unknown.
"""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import ROUND_CEILING, Decimal
from typing import Any

from kubernetes.utils import parse_quantity

from ifmatch import NotWritten, Put
from ifmatch.documents import codec, pointers
from ifmatch.driver import Attempt
from ifmatch.toolkit.masking import excerpt

from .attributes import EXTRA, MANAGER, TRAIL, is_whole, section
from .kinds import Kind, Place
from .payloads import OF_ONE_STATE, is_edit

_Field = tuple[str, ...]

_IDENTITY = ("apiVersion", "kind", "metadata")
_SENDER = ("username", "uid", "groups", "extra")
# The built-in kinds whose registry is known to raise `generation` at each change of the spec. Others can have a
# generation that never moves: a ConfigMap keeps whichever it was created with.
_COUNTING = {
    "apps": ("daemonsets", "deployments", "replicasets", "statefulsets"),
    "batch": ("cronjobs", "jobs"),
}


def check_nothing_is_ignored(document: dict[str, Any], before: Mapping[str, Any], attempt: Attempt, kind: Kind) -> None:
    """The server answers 200 to an edit of a part that this path does not write, and drops that edit."""
    if not is_whole(before) or (isinstance(attempt.change, Put) and attempt.change.attributes):
        return
    for pointer, cure in _unwritten(document, before, kind).items():
        path = pointers.split(pointer)
        new, old = (_present(pointers.get(each, path)) for each in (document, before))
        if not codec.same(new, old) and _is_asked_for(path, pointers.get(document, path), attempt):
            raise NotWritten("invalid", f"the change to {excerpt('.'.join(path))} cannot be made here; {cure}")


def fields_that_may_be_off(document: dict[str, Any], before: Mapping[str, Any], kind: Kind) -> set[_Field]:
    """The fields that the write may be the first to use. The server silently drops one whose feature gate is off.

    It keeps one that the object has already, and a custom resource has no gates.
    """
    place = kind.place
    if kind.is_custom or _holds_data(place) or place.subresource == "scale":
        return set()
    if place.holds("certificatesigningrequests", "certificates.k8s.io") and not place.subresource:
        # The server puts the sender's own identity there.
        document = {"spec": {key: value for key, value in section(document, "spec").items() if key not in _SENDER}}
    added = {field for field in set(_fields(document)) - set(_fields(before)) if field[0] not in _IDENTITY}
    return {
        field for field in added if not kind.has_status or (field[0] == "status") == (place.subresource == "status")
    }


def check_none_is_dropped(fields: set[_Field], result: Mapping[str, Any]) -> None:
    if dropped := fields - set(_fields(result)):
        name = excerpt(".".join(min(dropped)))
        raise NotWritten("invalid", f"the server would drop {name}; its feature gate is off, or a webhook removes it")


def shows_undone_update(now: Mapping[str, Any], before: Mapping[str, Any]) -> bool:
    """Whether, in one generation, we came to own other fields: the server notes a change before it undoes it."""

    def owned(document: Mapping[str, Any]) -> list[dict[str, Any]]:
        entries = section(document, "metadata").get("managedFields") or ()
        ours = (each for each in entries if each.get("manager") == MANAGER and not each.get("subresource"))
        found = (
            {key: value for key, value in section(each, "fieldsV1").items() if key != "f:metadata"} for each in ours
        )
        return [each for each in found if each]

    return owned(now) != owned(before)


def needs_whole_object(document: dict[str, Any], before: Mapping[str, Any], kind: Kind) -> bool:
    """Whether the metadata in `before` leave open if the update changes anything, or a part that is ignored."""
    if kind.place.subresource or kind.has_status:
        return True
    if not codec.same(_metadata(document), _metadata(before)):
        return False
    # The large objects are ConfigMaps and Secrets, whose managedFields list the keys of their data.
    owners = section(before, "metadata").get("managedFields")
    if not (owners and _holds_data(kind.place)):
        return True
    old_keys = {key[2:] for owner in owners for key in section(section(owner, "fieldsV1"), "f:data") if key != "."}
    return old_keys == section(_with_string_data(document), "data").keys()


def moves_nothing(document: dict[str, Any], before: Mapping[str, Any], kind: Kind) -> bool | None:
    """Whether a receipt would be all that moves the version, or a Deployment's generation.

    None if only the server can say, as the two differ only in what it may fill in or respell.
    """
    if not is_whole(before):
        return False
    new, old = _counted(_with_string_data(document), kind), _counted(before, kind)
    if codec.same(new, old):
        return True
    # The server puts a label on every Namespace, and fills in no other metadata and no data.
    exact = ("data", "binaryData") if _holds_data(kind.place) else ()
    exact_metadata = () if kind.place.holds("namespaces") else ("metadata",)
    if any(not codec.same(_present(new.get(key)), _present(old.get(key))) for key in (*exact, *exact_metadata)):
        return False
    return None if _may_become(new, old) else False


def moves_generation_or_nothing(document: dict[str, Any], before: Mapping[str, Any], kind: Kind) -> bool:
    """Whether the update, if it was stored and changed anything, raised the object's generation.

    The server raises it for a change to the spec, or in a custom resource to anything but the metadata. So this holds
    for an update that leaves the metadata alone. It does not for one that changes both: the server may undo the change
    to the spec, by a default or a webhook, and store the rest.
    """
    place = kind.place
    if place.subresource or not (kind.is_custom or place.plural in _COUNTING.get(place.group, ())):
        return False
    new, old = _metadata(document), _metadata(before)
    if _counts_annotations(place):
        new, old = new | {"annotations": None}, old | {"annotations": None}
    owners = section(document, "metadata").get("managedFields")
    return codec.same(new, old) and owners in (None, section(before, "metadata").get("managedFields"))


def _unwritten(document: dict[str, Any], before: Mapping[str, Any], kind: Kind) -> dict[str, str]:
    """The fields that an update by this path leaves as they are, each with what to do about it."""
    place = kind.place
    found = dict.fromkeys(
        ("/metadata/generation", "/metadata/creationTimestamp", "/metadata/deletionTimestamp"),
        "only the server sets it",
    )
    if place.subresource:
        written = "status" if place.subresource == "status" else "spec"
        parts = sorted((document.keys() | before.keys()) - {*_IDENTITY, written})
        paths = [*([part] for part in parts), *(["metadata", key] for key in ("annotations", *EXTRA))]
        return found | dict.fromkeys(map(pointers.join, paths), f"{place.url} writes only the {written}")
    if kind.has_status:
        found["/status"] = f"write it through {place.url}/status"
    if place.holds("namespaces"):
        found["/spec/finalizers"] = f"write it through {place.url}/finalize"
    if place.holds("certificatesigningrequests", "certificates.k8s.io"):
        found["/spec"] = "it is fixed when the request is created"
    return found


def _fields(value: Any, path: _Field = ()) -> Iterator[_Field]:
    """The paths, without list positions, of the values that are set outside any metadata."""
    if isinstance(value, dict):
        for key in value.keys() - {"metadata"}:
            yield from _fields(value[key], (*path, key))
    elif isinstance(value, list):
        for item in value:
            yield from _fields(item, path)
    elif value:
        yield path


def _is_asked_for(path: Sequence[str], new: Any, attempt: Attempt) -> bool:
    """Whether a difference at `path` is the caller's wish, and not what a body merely lacks or brings along."""
    is_patch = not isinstance(attempt.change, Put)
    if len(path) == 1:
        return is_patch or _present(new) is not None
    if path[1] in OF_ONE_STATE:
        return is_edit(attempt) and (_present(new) is not None or (is_patch and path[1] == "deletionTimestamp"))
    return new is not pointers.MISSING or is_edit(attempt)


def _counted(document: Mapping[str, Any], kind: Kind) -> dict[str, Any]:
    """The parts of an object in which a change earns a receipt."""
    metadata = _metadata(document)
    if _counts_annotations(kind.place):
        return {"spec": document.get("spec"), "metadata": metadata.get("annotations")}
    left_out = (*_IDENTITY, "status") if kind.has_status else _IDENTITY
    return {key: value for key, value in document.items() if key not in left_out} | {"metadata": metadata}


def _counts_annotations(place: Place) -> bool:
    """A Deployment, unlike other kinds, takes an edit of its annotations for a new generation."""
    return place.holds("deployments", "apps")


def _holds_data(place: Place) -> bool:
    return place.holds("configmaps") or place.holds("secrets")


def _metadata(document: Mapping[str, Any]) -> dict[str, Any]:
    """What a writer decides of an object's metadata."""
    metadata = section(document, "metadata")
    annotations = {key: value for key, value in section(metadata, "annotations").items() if key != TRAIL}
    given = metadata | {"annotations": annotations}
    return {key: value for key, value in given.items() if value and key not in OF_ONE_STATE}


def _with_string_data(document: dict[str, Any]) -> dict[str, Any]:
    """A Secret as the server stores it."""
    if document.get("kind") != "Secret" or not (texts := section(document, "stringData")):
        return document
    folded = {key: b64encode(str(text).encode(errors="replace")).decode() for key, text in texts.items()}
    rest = {key: value for key, value in document.items() if key != "stringData"}
    return rest | {"data": section(document, "data") | folded}


def _may_become(new: Any, old: Any) -> bool:
    """Whether the server may turn `new` into `old`, by a default, by dropping an empty value, or as a quantity."""
    if new in (None, "", [], {}) or (not new and old is None):
        return True
    if isinstance(new, dict):
        known = old if isinstance(old, dict) else {}
        return all(_may_become(value, known.get(key)) for key, value in new.items())
    if isinstance(new, list):
        return isinstance(old, list) and len(new) == len(old) and all(map(_may_become, new, old))
    if codec.same(new, old):
        return True
    with suppress(ValueError, ArithmeticError, TypeError):
        return isinstance(old, str) and _thousandths(str(new)) == _thousandths(old)
    return False


def _thousandths(quantity: str) -> Decimal:
    """The server rounds a resource's quantity up to these."""
    exact: Decimal = parse_quantity(quantity)  # type: ignore[no-untyped-call]
    return (exact * 1000).to_integral_value(ROUND_CEILING)


def _present(value: Any) -> Any:
    """None for a value that is missing or empty, as the server does not tell those apart."""
    return None if value is pointers.MISSING else value or None
