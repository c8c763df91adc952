"""What is stored is what was sent: any body, by any change, with its attributes and its trail."""

from __future__ import annotations

import gzip
import hashlib
import tempfile
import zlib
from dataclasses import replace
from functools import partial
from pathlib import Path

import ifmatch
from ifmatch import Applied, Attributes, Change, Driver, JSONPatch, MergePatch, NotWritten, Put, SetMetadata
from ifmatch.documents import pointers
from ifmatch.driver import Committed, Rejected
from ifmatch.limits import MAX_READ
from ifmatch.toolkit import direct, formats
from ifmatch.toolkit.masking import excerpt

from ..drivers import in_words
from ..results import Unsupported
from ..scene import Scene, Seen, calls, check, told, writes
from ..scene.writes import a

_BYTES = {
    "an empty body": b"",
    "every byte": bytes(range(256)),
    "text with a NUL": b"a\x00b\x00",
    "Latin-1 text": "café".encode("latin-1"),
    "text with a BOM, CRLF and spaces around it": b"\xef\xbb\xbf one\r\ntwo \n\n",
    "text that looks like escapes": rb"\x41\101\\ '' %s ${a}",
    "text that looks like hexadecimal": rb"\x4142",
    "JSON with its own spacing, order and digits": b'{"b":  1.10, "a": 12345678901234567890, "b": "\\u00e9"}\n',
    "JSON's null": b"null",
    "gzip's bytes": gzip.compress(b"plain", mtime=0),
    "zlib's bytes": zlib.compress(b"plain"),
    "bytes that begin as xz does": b"\xfd7zXZ\x00plain",
    "bytes that begin as Zstandard does": b"\x28\xb5\x2f\xfdplain",
}
_TEXTS = (" é e\u0301 \U0001f600 '\" \\ \\n %s {0} <&> two\r\nlines\t", "1.10")
_METADATA = {
    "an empty value": {"note": ""},
    "values that look like other types": {"count": "007", "ratio": "1.10", "flag": "true", "owner": "null"},
    "spaces, signs and accents": {"note": _TEXTS[0], "pairs": "a=b,c=d;e&f"},
    "names that differ only in case or signs": {"note": "1", "Note": "2", "a.b": "3", "a_b": "4", "a-b": "5"},
    "names that attributes have too": {"content_type": "1", "encoding": "2", "metadata": "3"},
    "many names": {f"name{number}": str(number) for number in range(120)},
    **{f"a value of {size} characters": {"note": "x" * size} for size in (300, 1500, 70_000)},
}
_LARGEST = 8_000_000
# Past the 16 and 32 MiB at which servers and SDKs commonly stop. It is for a store that takes the largest quickly.
_HUGE, _QUICK_SECONDS = 34_000_000, 2
_ENCODINGS = ("deflate", "x-gzip", "GZIP", "identity")
_EXTRA = {"note": "kept", "count": 1, "none": None, "flag": False, "nested": {"list": [1, "two"], "empty": {}}}
_EXTRA |= {"no items": [], "id": 1234567890123456789, "time": 1799050469.123456}
_TYPES = ('text/plain; charset="UTF-8"; Format=flowed', "application/vnd." + "Long" * 70 + "+json")
_EDITED_SIZES = (100_000, 2_000_000)
_LONG_TRAIL = 80


def _difference(stored: bytes, sent: bytes) -> str:
    at = next((at for at, byte in enumerate(stored) if at == len(sent) or byte != sent[at]), len(stored))
    return f"{len(stored)} bytes for {len(sent)}, with {stored[at : at + 40]!r} for {sent[at : at + 40]!r} at byte {at}"


def _write_bytes(scene: Scene, seen: Seen | None, data: bytes, what: str, driver: Driver | None = None) -> bool:
    """Whether the backend took them. It then must give them back."""
    scene.timeline.clear()
    name, opaque = seen.name if seen else scene.new_name(), scene.guarantees.opaque_bodies
    attempt = writes.attempt_for(scene, name, seen, Put(data, content_type="application/octet-stream"))
    reply = scene.send(attempt, f"write {what}", driver=driver)
    declines = isinstance(reply, Rejected) and reply.reason in ("invalid", "unsupported", "too_large")
    if declines and opaque:
        raise scene.failure(f"Opaque bodies are declared, and {what} was {in_words(reply)}.")
    if declines or (not opaque and not isinstance(reply, Committed) and reply.provider.status):
        scene.expect_stored(told(seen), name)
        return False
    scene.expect_committed(reply, f"A write of {what}")
    stored = found.record.body if (found := scene.look(name)) else None
    if type(stored) is not bytes:
        given = f"a body of the type {type(stored).__name__}" if found else "None"
        raise scene.failure(f"After a write of {what}, a read gives {given}.")
    # A backend that judges bodies may spell a document in its own way.
    if stored != data and (opaque or not data.startswith((b"{", b"null"))):
        raise scene.failure(f"A write of {what} was accepted, and a read gives {_difference(stored, data)}.")
    return True


def _is_listed(scene: Scene) -> bool:
    try:
        return scene.name in scene.listed(scene.name)
    except Unsupported:
        return False


def _expect_found(scene: Scene, what: str, *, lists: bool) -> None:
    """No body, not even an empty one, may be taken for a folder's marker or for what a delete leaves."""
    if scene.ask("head", lambda: direct.read(scene.driver, scene.name, whole=False)) is None:
        raise scene.failure(f"`head` does not find a resource that holds {what}.")
    if lists and not _is_listed(scene):
        raise scene.failure(f"A resource that holds {what} is not listed.")


def _expect_small_edits(scene: Scene, size: int) -> None:
    """Neither a write nor a read may take a body for the one before, because its length and its ends are the same."""
    data = bytearray(hashlib.shake_128().digest(size))
    scene.new_name()
    _write_bytes(scene, None, bytes(data), f"{size} bytes")
    for driver in (scene.driver, scene.elsewhere):
        scene.rest()
        data[size // 2] = (data[size // 2] + 1) % 256
        _write_bytes(scene, scene.see(), bytes(data), f"{size} bytes, of which only the middle one is new", driver)


def _expect_no_unbounded_read(scene: Scene) -> None:
    """Over HTTP, the toolkit's `read_body` keeps this limit."""
    attempt = scene.target.attempt(scene.new_name(), None, bytes(MAX_READ + 1))
    if not isinstance(scene.send(attempt, f"write {MAX_READ + 1} bytes"), Committed):
        return
    try:
        with scene.step("reader", "read"):
            scene.ask("read", partial(direct.read, scene.driver, scene.name))
    except ifmatch.ReadFailed as error:
        if error.reason != "too_large":
            raise
    else:
        raise scene.failure('`max_body` lets in a body over MAX_READ, and `read` does not refuse it as "too_large".')


@check(
    "awkward-bodies",
    risk="A body can be stored changed or cut short, and be reported as applied.",
    look_at="`write`, `read`, `head` and `keys`: a body is bytes, which may be empty; `opaque_bodies` and `max_body`",
)
def a_body_comes_back_as_written(scene: Scene) -> None:
    """An accepted body must come back as it was written, and where bodies are declared opaque, any must be accepted."""
    updates = not scene.stage.refuses_true_updates
    for text in _TEXTS:
        scene.timeline.clear()
        seen = scene.create(text)
        if updates:
            scene.expect_committed(scene.attempt(seen, text[::-1]))
            scene.expect_stored(text[::-1])
    scene.note("Documents with awkward text came back whole.")
    if scene.target.has_schema and not scene.guarantees.opaque_bodies:
        return
    bodies, largest = dict(_BYTES), scene.guarantees.max_body
    if largest and scene.guarantees.opaque_bodies:
        size = min(largest, _LARGEST)
        bodies[f"{size} bytes, which `max_body` allows"] = hashlib.shake_128().digest(size)
    taken, lists = 0, _is_listed(scene)
    for what, data in bodies.items():
        began = scene.now()
        if _write_bytes(scene, None, data, what):
            taken += 1
            _expect_found(scene, what, lists=lists)
    is_quick = scene.stage.thorough or (scene.now() - began < _QUICK_SECONDS and not scene.target.speaks_http)
    allowed = min(largest or 0, scene.target.max_body or 0)
    if scene.guarantees.opaque_bodies and (size := min(allowed, _HUGE)) > _LARGEST and is_quick:
        _write_bytes(scene, None, hashlib.shake_128().digest(size), f"{size} bytes, which `max_body` allows")
        if allowed > MAX_READ and not scene.target.speaks_http:
            _expect_no_unbounded_read(scene)
    for seen, (what, data) in zip(scene.create_several(len(bodies) * updates, "first"), bodies.items(), strict=False):
        _write_bytes(scene, seen, data, what)
    if updates and scene.guarantees.opaque_bodies:
        sizes = _EDITED_SIZES[:1] if scene.target.speaks_http else _EDITED_SIZES
        for size in sorted({min(each, largest or each) for each in sizes}):
            _expect_small_edits(scene, size)
    scene.note(f"The backend took {taken} of {len(bodies)} awkward bodies, and gave those back unchanged.")


def _apply(
    scene: Scene, change: Change, what: str, *, creates: bool = False, driver: Driver | None = None
) -> calls.CallResult:
    """Through `Store`, under a bare version, which leaves it to the driver's `base` whether anything is read."""
    store = scene.store(driver)
    if not creates:
        scene.rest()
        scene.see()
    version = ifmatch.ABSENT if creates else calls.snapshot(scene, store).version
    return calls.call(scene, what, partial(store.mutate, scene.name, version, change))


def _expect_applied(scene: Scene, change: Change, what: str, *, creates: bool = False) -> None:
    result = _apply(scene, change, what.lower(), creates=creates)
    calls.expect(scene, result, Applied, what)


@check(
    "every-change",
    kind="connector",
    risk="A patch or a file can be reported as applied while something else is stored.",
    look_at="`write`: store `attempt.body.read()`, since `attempt.change` and `body.data` need not hold the bytes",
)
def every_change_is_stored(scene: Scene) -> None:
    """A body from a file, a merge patch and a JSON Patch must each be stored."""
    _write_in_every_way(scene, content_type=scene.target.sample.content_type)


def _write_in_every_way(scene: Scene, *, content_type: str | None = None, attributes: Attributes | None = None) -> None:
    """To a new resource, which is created with this type or these attributes."""
    with tempfile.TemporaryDirectory(prefix="ifmatch-") as folder:
        scene.new_name()
        for text, creates in (("created from a file", True), ("updated from a file", False)):
            (path := Path(folder, text)).write_bytes(scene.body(text))
            put = Put.file(path, content_type=content_type, attributes=attributes) if creates else Put.file(path)
            _expect_applied(scene, put, "A write from a file", creates=creates)
            scene.expect_stored(text)
    scene.note("A create and an update from a file were stored.")
    if (pointer := scene.target.pointer("text")) is None:
        return
    _expect_applied(scene, JSONPatch([{"op": "replace", "path": pointer, "value": "patched"}]), "A JSON Patch")
    scene.expect_stored("patched")
    if not any(part.isdigit() for part in pointers.split(pointer)):
        patch: object = "merged"
        for part in reversed(pointers.split(pointer)):
            patch = {part: patch}
        assert isinstance(patch, dict)
        _expect_applied(scene, MergePatch(patch), "A merge patch")
        scene.expect_stored("merged")
    scene.note("So was each patch.")


def _expect_attributes(scene: Scene, wanted: Attributes, what: str) -> None:
    for method, record in (("read", scene.see().record), ("head", scene.head())):
        found = record.attributes
        # A controller may add metadata of its own.
        ours = {key: value for key, value in found.metadata.items() if key in (*wanted.metadata, "team", "stage")}
        if (found.content_type, found.encoding, ours) != (wanted.content_type, wanted.encoding, wanted.metadata):
            described = (
                f"{found.content_type}, the encoding {found.encoding} and the metadata {excerpt(str(ours), 200)}"
            )
            raise scene.failure(f"After {what}, `{method}` gives {described}, and not what was written.")
        if any(found.extra.get(key, ...) != value for key, value in wanted.extra.items()):
            raise scene.failure(f"After {what}, `{method}` lacks what the attributes had in `extra`.")


def _is_declined(result: calls.CallResult) -> bool:
    return isinstance(result, NotWritten) and result.reason in ("unsupported", "invalid", "too_large")


def _write_metadata(scene: Scene, change: Change, wanted: Attributes, what: str, *, creates: bool = False) -> bool:
    """Whether the backend took it. It then must give it back."""
    result = _apply(scene, change, what, creates=creates)
    if _is_declined(result):
        return False
    calls.expect(scene, result, Applied, what.capitalize())
    try:
        _expect_attributes(scene, wanted, what)
    except ifmatch.ReadFailed as error:
        if error.reason != "invalid":
            raise
        raise scene.failure(f"After {what}, a read ended in: {error}") from None
    return True


def _expect_awkward_metadata(scene: Scene, plain: Attributes) -> None:
    """Each kind of write may refuse metadata, but not change or drop what it accepts."""
    for what, metadata in _METADATA.items():
        wanted = replace(plain, metadata=metadata)
        for kind in (each for each in writes.kinds_of(scene) if each not in ("delete", writes.WITHOUT_ATTRIBUTES)):
            scene.timeline.clear()
            scene.new_name()
            if kind != "create":
                bare = Put(scene.body("first"), attributes=replace(plain, metadata={}))
                _expect_applied(scene, bare, "A create with attributes", creates=True)
            change = SetMetadata(metadata) if kind == "metadata edit" else Put(scene.body("ours"), attributes=wanted)
            said = f"{a(kind)} whose metadata has {what}"
            if _write_metadata(scene, change, wanted, said, creates=kind == "create") and kind == "create":
                _write_metadata(scene, Put(scene.body("second")), wanted, f"{said}, and a write of the body alone")
    scene.note("Awkward metadata was refused, or came back unchanged.")


def _expect_attributes_alone(scene: Scene, attributes: Attributes) -> None:
    """An update must store its attributes even if its body is the stored one, and even if they are empty."""
    scene.timeline.clear()
    scene.new_name()
    body = scene.body("first")
    _expect_applied(scene, Put(body, attributes=attributes), "A create with attributes", creates=True)
    other = replace(attributes, metadata={"stage": "alone"})
    _write_metadata(scene, Put(body, attributes=other), other, "an update of the attributes with the same body")
    bare = Attributes(attributes.content_type if scene.target.has_schema else None)
    result = _apply(scene, Put(scene.body("second"), attributes=bare), "write with empty attributes")
    if _is_declined(result):
        return
    calls.expect(scene, result, Applied, "An update with empty attributes")
    # A server may choose a content type where none is given.
    chosen = scene.see().record.attributes.content_type
    _expect_attributes(scene, Attributes(chosen), "an update with empty attributes")
    if scene.guarantees.metadata_covered:
        _write_metadata(scene, SetMetadata({"stage": "one"}), Attributes(chosen, metadata={"stage": "one"}), "an edit")
        _write_metadata(scene, SetMetadata({"stage": None}), Attributes(chosen), "an edit that leaves no metadata")


def _expect_awkward_attributes(scene: Scene, plain: Attributes) -> None:
    """A type is kept as it was spelled, and `extra`, where it is kept at all, as the JSON that it was."""
    awkward = [replace(plain, content_type=each) for each in _TYPES if not scene.target.has_schema]
    for wanted in [*awkward, replace(plain, extra=_EXTRA)] if plain.extra else awkward:
        scene.timeline.clear()
        scene.new_name()
        put, said = Put(scene.body("first"), attributes=wanted), "a create with awkward attributes"
        if _write_metadata(scene, put, wanted, said, creates=True):
            _write_metadata(scene, Put(scene.body("second")), wanted, f"{said}, and a write of the body alone")


@check(
    "attributes-stored",
    kind="connector",
    risk="A content type or metadata can be dropped by a write that is reported as applied.",
    look_at="`write`, `read` and `head`: `attempt.attributes` is all that the resource has, and None keeps what it had",
)
def attributes_are_stored(scene: Scene) -> None:
    """Attributes that a create, an update or a metadata edit gives must be stored, and kept by later writes."""
    target, covered = scene.target, scene.guarantees.metadata_covered
    usual = target.attributes.content_type if target.attributes else None
    given = Attributes(usual or (None if target.has_schema else "application/vnd.ifmatch+json"))
    given = replace(given, content_type=given.content_type or target.sample.content_type)
    given = replace(given, metadata={"team": "a 'b' \\ %s" + "é" * (not target.speaks_http), "stage": "one"})
    with_extra = [] if target.speaks_http else [replace(given, extra={"note": "kept"})]
    for attributes in (*with_extra, given, replace(given, metadata={})):
        scene.new_name()
        result = _apply(scene, Put(scene.body("first"), attributes=attributes), "create with attributes", creates=True)
        if not (isinstance(result, NotWritten) and result.reason in ("unsupported", "invalid")):
            break
    else:
        raise Unsupported("The backend refuses the attributes of this check.")
    calls.expect(scene, result, Applied, "A create with attributes")
    kept = scene.see().record.attributes
    if not (covered or kept.metadata or target.attributes):
        # A server may choose the content type by itself.
        if kept.content_type != attributes.content_type:
            raise Unsupported("The backend keeps no attributes that it is given.")
        attributes = replace(attributes, metadata={}) if target.speaks_http else attributes
    # What `extra` can hold is the connector's choice.
    attributes = attributes if "note" in kept.extra else replace(attributes, extra={})
    _expect_attributes(scene, attributes, "a create")
    _expect_applied(scene, Put(scene.body("second")), "A write of the body")
    _expect_attributes(scene, attributes, "a write of the body alone")
    if attributes.metadata:
        attributes = replace(attributes, metadata={"stage": "two"})
        _expect_applied(scene, Put(scene.body("another"), attributes=attributes), "A write with other attributes")
        _expect_attributes(scene, attributes, "an update with other attributes")
        # What a write keeps is what is stored by then, and not what its driver last saw or wrote.
        attributes = replace(attributes, metadata={"stage": "three"})
        theirs = Put(scene.body("a rival's own"), attributes=attributes)
        result = _apply(scene, theirs, "write with other attributes elsewhere", driver=scene.elsewhere)
        calls.expect(scene, result, Applied, "Another driver's write with other attributes")
        _expect_applied(scene, Put(scene.body("the third")), "A write of the body")
        _expect_attributes(scene, attributes, "another driver's attributes and then a write of the body alone")
    for edit in ({"team": "back", "stage": None}, {"team": None}) if covered else ():
        _expect_applied(scene, SetMetadata(edit), "A metadata edit")
        attributes = replace(attributes, metadata={key: value for key, value in edit.items() if value})
        _expect_attributes(scene, attributes, "a metadata edit")
        scene.expect_stored("the third")
    scene.note("Attributes were stored by each write that gave them, and kept by the others.")
    if not target.has_schema and not target.speaks_http:
        _expect_applied(scene, Put(scene.body("typed"), content_type="application/json"), "A write with a type")
        _expect_attributes(scene, replace(attributes, content_type="application/json"), "a change of the content type")
    if kept.metadata:
        _expect_attributes_alone(scene, replace(attributes, metadata=given.metadata))
    # HTTP itself folds the case of a header's name and trims its value.
    if kept.metadata and not target.speaks_http and (scene.stage.thorough or not target.write_interval):
        _expect_awkward_metadata(scene, attributes)
        _expect_awkward_attributes(scene, attributes)


def _expect_bytes_encoded(scene: Scene) -> None:
    """What a body looks like must not decide whether it is compressed, as readers go by the stored encoding alone."""
    for what in ("gzip's bytes", "an empty body", "every byte"):
        result = _apply(scene, Put(_BYTES[what]), f"write {what}")
        calls.expect(scene, result, Applied, f"A write of {what}")
        record = scene.see().record
        if (found := formats.decode_body(record.body or b"", record.attributes.encoding)) != _BYTES[what]:
            raise scene.failure(f"After a write of {what} to a compressed resource, a read gives {found[:40]!r}.")


def _expect_other_encodings(scene: Scene, compressed: Attributes) -> None:
    """Each spelling names its own bytes, and the state that a write returns has them as they are stored."""
    for encoding in ("gzip", *_ENCODINGS):
        scene.timeline.clear()
        scene.new_name()
        put = Put(scene.body("first"), attributes=replace(compressed, encoding=encoding))
        if _is_declined(result := _apply(scene, put, f"create with {encoding}", creates=True)):
            continue
        calls.expect(scene, result, Applied, f"A create with {encoding}")
        for kind in (each for each in writes.kinds_of(scene) if each.startswith("update")):
            scene.rest()
            produced = writes.plan(scene, kind, scene.see(), kind).commit(scene).state
            scene.expect_stored(kind)
            if produced and produced.body is not None and produced != scene.see().record:
                raise scene.failure(f"{a(kind).capitalize()} under {encoding} gave another state than a read does.")


@check(
    "encoding",
    kind="connector",
    risk="A body and its Content-Encoding can disagree, so that no reader can decode it.",
    rests_on=("attributes-stored",),
    look_at='`write`: where `base` is "unused" and `attempt.attributes` is None, encode the body as the stored one is',
)
def body_and_encoding_agree(scene: Scene) -> None:
    """A resource that is stored compressed must stay readable after each kind of change."""
    if scene.target.has_schema:
        raise Unsupported("The backend takes only documents of its own schema.")
    scene.new_name()
    compressed = Attributes("application/json", "gzip")
    result = _apply(scene, Put(scene.body("first"), attributes=compressed), "create with gzip", creates=True)
    if isinstance(result, NotWritten) and result.reason in ("unsupported", "invalid"):
        raise Unsupported(f"The backend refuses a Content-Encoding: {result.detail}.")
    calls.expect(scene, result, Applied, "A create with a Content-Encoding")
    kept = scene.see().record.attributes
    if kept.encoding is None and (scene.target.speaks_http or kept.content_type is None):
        raise Unsupported("The backend keeps no Content-Encoding.")
    scene.expect_stored("first")
    _expect_applied(scene, Put(scene.body("second")), "A write of the body")
    try:
        scene.expect_stored("second")
        # An HTTP server may choose an encoding for each reply.
        if not scene.target.speaks_http and scene.head().attributes.encoding != scene.see().record.attributes.encoding:
            raise scene.failure("`head` gives another encoding than `read` does.")
        if scene.guarantees.metadata_covered:
            if not _is_declined(result := _apply(scene, SetMetadata({"stage": "one"}), "edit the metadata")):
                calls.expect(scene, result, Applied, "A metadata edit")
            scene.expect_stored("second")
        plain = Put(scene.body("plain"), attributes=replace(compressed, encoding=None))
        _expect_applied(scene, plain, "A write that ends the compression")
        scene.expect_stored("plain")
        _write_in_every_way(scene, attributes=compressed)
        if scene.guarantees.opaque_bodies and not scene.target.speaks_http:
            _expect_bytes_encoded(scene)
        if not scene.target.speaks_http:
            _expect_other_encodings(scene, compressed)
    except ifmatch.ReadFailed as error:
        if error.reason != "invalid":
            raise
        raise scene.failure(f"After an update of a compressed resource: {error}") from None
    scene.note("A compressed resource was readable after each change.")


@check(
    "trail-stored",
    risk="A write whose reply was lost can stay unknown, or be taken for one that never committed.",
    needs=lambda target: target.guarantees.receipts == "trail",
    look_at="`write`, `read` and `head`: store `attempt.trail` with every write, and shorten it only with `fit_trail`",
)
def the_trail_is_stored(scene: Scene) -> None:
    """Each kind of write must store its trail, or as much of a long one as fits, apart from the user's metadata."""

    def expect_trail(write: writes.Write) -> Seen:
        write.commit(scene)
        now, sent = scene.see(), write.attempt.trail
        for method, record in (("read", now.record), ("head", scene.head())):
            if not record.trail or record.trail != formats.fit_trail(sent, len(record.trail)):
                found = "another trail than was sent, or one cut in the wrong place" if record.trail else "no trail"
                raise scene.failure(f"After {a(write.kind)}, `{method}` gives {found}.")
            if record.trail in record.attributes.metadata.values():
                raise scene.failure(f"`{method}` gives the trail among the user's metadata.")
        return now

    seen = expect_trail(writes.fresh(scene, "create"))
    if scene.guarantees.metadata_covered:
        seen = expect_trail(writes.plan(scene, "metadata edit", seen))
    # Store makes the trail that so many writes would have left, though none of them is sent.
    for number in range(_LONG_TRAIL):
        trail = writes.plan(scene, "update", seen, f"text {number}").attempt.trail
        seen = replace(seen, record=replace(seen.record, trail=trail))
    stored = expect_trail(writes.plan(scene, "update", seen, "last")).record.trail
    scene.measured["characters"] = len(stored)
    scene.note(f"Each write stored its trail, and {len(stored)} characters of one that had {len(trail)}.")
