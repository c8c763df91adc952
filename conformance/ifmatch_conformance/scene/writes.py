"""One write of each kind, as `Store` would hand it to a driver, so that a story can be told for every kind."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import ifmatch
from ifmatch import Change, Delete, Driver, NotWritten, Put, SetMetadata, Store
from ifmatch.driver import Attempt, Committed, LedgerEntry, Receipt, Record, Rejected, Reply
from ifmatch.toolkit import retries

from ..drivers import Wrapper
from ..results import Inconclusive
from .scene import Scene, Seen, state

WriteKind = Literal["create", "update", "delete", "metadata edit", "update without attributes"]

WITHOUT_ATTRIBUTES: WriteKind = "update without attributes"
"""What a version alone gives where `base` is "unused". Drivers often have a path of their own for it."""
FIRST = "first"
_LABEL = "reviewer"


@dataclass(frozen=True, slots=True)
class Holding:
    """What a resource holds, as far as these writes can change it."""

    text: str | None
    label: str | None = None

    @classmethod
    def of(cls, seen: Seen | None) -> Holding:
        return cls(None) if seen is None else cls(seen.text, seen.record.attributes.metadata.get(_LABEL))

    def __str__(self) -> str:
        return state(self.text) + (f" with the metadata {self.label!r}" if self.label else "")


@dataclass(frozen=True, slots=True)
class Write:
    kind: WriteKind
    seen: Seen | None
    attempt: Attempt
    after: Holding

    @property
    def before(self) -> Holding:
        return Holding.of(self.seen)

    @property
    def receipt(self) -> Receipt:
        return self.attempt.receipt

    def under(self, other: Receipt) -> Write:
        """The same request, under the actor and operation id of another receipt."""
        receipt = replace(other, request=self.receipt.request)
        return replace(self, attempt=replace(self.attempt, receipt=receipt))

    def send(self, scene: Scene, driver: Driver | None = None, *, actor: str = "writer", once: bool = False) -> Reply:
        return scene.send(self.attempt, self.kind, actor=actor, driver=driver, once=once)

    def commit(self, scene: Scene) -> Committed:
        committed = scene.expect_committed(self.send(scene), f"{a(self.kind).capitalize()} under a true condition")
        scene.rest()
        return committed

    def has_landed(self, scene: Scene, now: Seen | None) -> bool:
        """Fails if a read shows neither the state before this write nor the one after it."""
        if (found := Holding.of(now)) not in (self.before, self.after):
            raise scene.failure(f"The {self.kind} left {found}, and not {self.before} or {self.after}.")
        return found == self.after


def a(kind: WriteKind) -> str:
    """The kind with its article, for evidence."""
    return f"an {kind}" if kind.startswith("update") else f"a {kind}"


def kinds_of(scene: Scene) -> list[WriteKind]:
    kinds: list[WriteKind] = ["create", "update", "delete"]
    if scene.guarantees.metadata_covered:
        kinds.append("metadata edit")
    if scene.guarantees.base == "unused":
        kinds.append(WITHOUT_ATTRIBUTES)
    return kinds


def plan(scene: Scene, kind: WriteKind, seen: Seen | None, text: str = "ours", *, size: int = 0) -> Write:
    """A write to `seen` or, for a create, to the scene's resource. Nothing is sent."""
    name, before = seen.name if seen else scene.name, Holding.of(seen)
    if kind == "delete":
        return Write(kind, seen, attempt_for(scene, name, seen, Delete()), Holding(None))
    if kind == "metadata edit":
        edit = attempt_for(scene, name, seen, SetMetadata({_LABEL: text}))
        return Write(kind, seen, edit, replace(before, label=text))
    body = scene.body(text, size=size, name=name)
    put = Put(body, content_type=None if seen else scene.target.sample.content_type)
    attempt = attempt_for(scene, name, seen, put, by_version=kind == WITHOUT_ATTRIBUTES)
    return Write(kind, seen, attempt, replace(before, text=text))


def fresh(scene: Scene, kind: WriteKind, text: str = "ours") -> Write:
    """A write to a resource of its own."""
    if kind == "create":
        scene.new_name()
    return plan(scene, kind, None if kind == "create" else scene.create(FIRST), text)


def many(scene: Scene, kind: WriteKind, *, size: int = 0) -> Iterator[Write]:
    """`fresh` again and again, each time on an empty timeline."""
    waits = scene.target.write_interval or scene.target.speaks_http
    for seen in scene.starts(FIRST, creates=kind == "create", batch=4 if waits else 1):
        scene.timeline.clear()
        yield plan(scene, kind, seen, size=size)


def attempt_for(scene: Scene, name: str, seen: Seen | None, change: Change, *, by_version: bool = False) -> Attempt:
    """What `Store` would send for a change, with its attributes, trail and receipt."""
    catcher = _Catcher(scene.driver, seen.record if seen else None)
    store = Store(catcher, actor=scene.stage.actor, trust=True)
    snapshot = store.read(name)
    expected = snapshot.version if snapshot and snapshot.version and by_version else snapshot
    try:
        store.mutate(name, expected or ifmatch.ABSENT, change)
    except NotWritten:
        if catcher.attempt is None:
            raise
    if catcher.attempt is None:
        raise Inconclusive("The server gave no strong validator, so there is no condition to send.")
    return catcher.attempt


def lookup(scene: Scene, attempt: Attempt, driver: Driver | None = None, *, seal: bool = False) -> LedgerEntry | None:
    """Ask the ledger about an attempt, by default from another process."""
    asked = driver or scene.elsewhere
    with scene.step("reader", "seal the id" if seal else "look up the id") as step:
        entry = scene.ask(
            "lookup", lambda: retries.retried(lambda: asked.lookup(attempt.resource, attempt.receipt, seal=seal))
        )
        step.result = entry_in_words(entry)
        return entry


def entry_in_words(entry: LedgerEntry | None) -> str:
    return "no entry" if entry is None else "committed" if entry.committed else "sealed"


def can_be_asked(scene: Scene) -> bool:
    """Whether `lookup` shows anything. Some ledgers answer only to the request itself."""
    if scene.guarantees.receipts != "ledger":
        return False
    (write := fresh(scene, "create")).commit(scene)
    return any(lookup(scene, write.attempt, driver) for driver in (scene.driver, scene.elsewhere))


class _Catcher(Wrapper):
    """Shows `Store` one state, and keeps its attempt."""

    attempt: Attempt | None = None

    def __init__(self, inner: Driver, record: Record | None) -> None:
        super().__init__(inner)
        self._record = record

    def read(self, resource: str) -> Record | None:
        return self._record

    head = read

    def write(self, attempt: Attempt) -> Reply:
        self.attempt = attempt
        return Rejected("invalid", "not sent")
