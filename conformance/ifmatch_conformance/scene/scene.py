"""The words in which a check tells its story.

    @check("stale-update", risk="A writer with an old read can erase a newer write.")
    def stale_update_is_refused(scene: Scene) -> None:
        seen = scene.create("first")
        scene.rival_writes("second")
        scene.expect_refused(scene.attempt(seen, "stale"))
        scene.expect_stored("second")

A story is about one resource at a time, `scene.name`, and each of its states is told by a short text. Every request
lands on the timeline. A story passes by returning, and ends otherwise by raising `Failed`, `Inconclusive` or
`Unsupported`. An `ifmatch.Error` that escapes makes it inconclusive.
"""

from __future__ import annotations

import hashlib
import itertools
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import TypeVar

from ifmatch import BadDocument, Delete, Driver, Error, ReadFailed, Store
from ifmatch.driver import Attempt, Committed, Condition, Record, Refused, Rejected, Reply
from ifmatch.toolkit import direct, formats
from ifmatch.toolkit.masking import excerpt

from ..drivers import Wrapper, in_words, is_deferred
from ..results import Check, DriverFailed, Ended, Failed, Inconclusive, Kind, Step, Unexpected, Unsupported
from ..target import Target
from ..variants import Variant
from . import threads
from .process import ConnectorError
from .stage import Stage

DAMAGED = "(a damaged body)"
"""The text of a state that no write of the story produced."""

_NO_FAULT = ("throttled", "busy", "unsupported", "forbidden")
# A listing that never ends must not hold up a run.
_MOST_LISTED = 20_000
_HANG_SECONDS = 15
_T = TypeVar("_T")


@dataclass(frozen=True, slots=True)
class Seen:
    """One read."""

    name: str
    record: Record
    fields: Mapping[str, str]
    text: str

    @property
    def condition(self) -> Condition:
        if (condition := direct.condition_in(self.record)) is None:
            raise Inconclusive("The server gave no strong validator, so there is no condition to send.")
        return condition


class Scene:
    def __init__(self, stage: Stage, variant: type[Variant] | None = None) -> None:
        self.stage = stage
        self.target = stage.target
        self.variant = variant
        self.met_refusal = False
        """An update was refused by a server that refuses them all."""
        self.driver = self.wrap(self.target.driver)
        """The driver under test. Use it and not the target's, so that a variant takes effect."""
        self.drivers = [self.driver, *map(self.wrap, (*self.target.others[:1], *self.target.endpoints))]
        """With a second one for the same URL, if there is a URL, and one for each further endpoint."""
        self.guarantees = self.driver.guarantees
        self.name = ""
        self.notes: list[str] = []
        self.measured: dict[str, int | float | str] = {}
        self.timeline: list[Step] = []
        self.cleanup = ExitStack()
        """Unwound when the check ends."""
        self.names: list[str] = []
        self.trouble: Exception | None = None
        """What went wrong in an `aside`. It outranks whatever the story made of the result."""
        self.simulated = False
        """The story's faults are made up above the driver."""
        self._sent: Attempt | None = None
        self._known: dict[str, str | None] = {}
        """The text that each resource was last known to hold."""
        self._elsewhere: Driver | None = None
        self._began = time.monotonic()

    def wrap(self, driver: Driver) -> Driver:
        driver = self.target.observed(driver)
        driver = driver if self.variant is None else self.variant(driver, self.target)
        return _RefusalsNoted(driver, self) if self.stage.refuses_true_updates else driver

    @property
    def elsewhere(self) -> Driver:
        """A driver in another process or, failing that, the one that shares least with `driver`."""
        if self._elsewhere is None:
            try:
                self._elsewhere = self.wrap(self.stage.process())
            except Unsupported:
                self._elsewhere = self.drivers[-1]
        return self._elsewhere

    def store(self, driver: Driver | None = None) -> Store:
        """A new `Store` with the probe waived, which remembers no operation."""
        kind = self.variant.store if self.variant else Store
        return kind(driver or self.driver, actor=self.stage.actor, trust=True)

    def new_name(self) -> str:
        """Move on to a scratch name that does not exist yet. The run removes it."""
        self.name = self.stage.new_name()
        self.names.append(self.name)
        return self.name

    def body(self, text: str, *, size: int = 0, name: str | None = None) -> bytes:
        """A valid document that holds `text`, and about `size` bytes of padding that only this text has."""
        fields = {"text": text, "pad": f"{size}:{_padding(text, size)}"} if size else {"text": text}
        return self.target.body(name or self.name, fields)

    def fields_of(self, body: bytes) -> Mapping[str, str]:
        try:
            return self.target.fields(body)
        except BadDocument:
            return {}

    def text_of(self, body: bytes) -> str:
        return _text_in(self.fields_of(body))

    # Setting the scene

    def create(self, text: str, *, size: int = 0) -> Seen:
        """Create a new resource that holds `text`, and read it."""
        return self.create_several(1, text, size=size)[0]

    def create_several(self, count: int, text: str, *, size: int = 0) -> list[Seen]:
        """`create`, with one wait for them all where a new resource needs one. `turn_to` picks one."""
        names = []
        for _ in range(count):
            names.append(self.new_name())
            self.expect_committed(self.attempt(None, text, size=size), "A create of a new name")
        self.rest()
        created = [self.see(name) for name in names]
        for seen in created:
            self._expect_text(seen, text)
        return created

    def starts(self, text: str, *, creates: bool, batch: int) -> Iterator[Seen | None]:
        """Turn to one new resource after another: missing, or holding `text`, of which `batch` are made at a time."""
        while True:
            if creates:
                self.new_name()
                yield None
            else:
                yield from map(self.turn_to, self.create_several(batch, text))

    def turn_to(self, seen: Seen) -> Seen:
        self.name = seen.name
        return seen

    def rest(self) -> None:
        """Wait for as long as the backend wants between two writes to one name."""
        self.stage.rest()

    def aside(self, action: Callable[[], object]) -> Callable[[], None]:
        """An action to run in the middle of a request, where what it raises would be taken for the driver's."""

        def run() -> None:
            try:
                action()
            except Exception as error:
                self.trouble = self.trouble or error

        return run

    def rival_writes(self, text: str, *, size: int = 0) -> None:
        """The outside writer creates or overwrites the resource."""
        with self.step("rival", f"overwrite with {text!r}"):
            self.target.overwrite(self.name, self.body(text, size=size))
        self._known[self.name] = text
        self.rest()

    def rival_overtakes(self, text: str) -> None:
        """`rival_writes`, in the middle of another write, and until its validator is strong."""
        self.rest()
        self.rival_writes(text)
        self.see()

    def rival_removes(self) -> None:
        with self.step("rival", "remove"):
            self.target.remove(self.name)
        self._known[self.name] = None
        self.rest()

    # Reading

    def look(
        self, name: str | None = None, *, actor: str = "reader", driver: Driver | None = None, strong: bool = False
    ) -> Seen | None:
        """The current state, or None if the resource is missing."""
        name = name or self.name
        with self.step(actor, "read") as step:
            record = self.ask("read", lambda: direct.read(driver or self.driver, name, strong=strong))
            if record is None:
                step.result, self._known[name] = "missing", None
                return None
            fields = self.fields_of(formats.decode_body(record.body or b"", record.attributes.encoding))
            step.result = summary(fields) + (f" at {excerpt(record.token, 60)}" if record.token else "")
            self._known[name] = text = _text_in(fields)
            return Seen(name, record, fields, text)

    def ask(self, method: str, work: Callable[[], _T]) -> _T:
        """The result of one of the driver's reading methods, which may raise nothing but the library's errors."""
        try:
            return work()
        except (Error, Ended):
            raise
        except Exception as error:
            # Only the type: the text of an SDK's error can hold a signed URL.
            kind = error if isinstance(error, ConnectorError) else type(error).__name__
            raise self.failure(f"`{method}` raised {kind}, where it must raise ReadFailed.", DriverFailed) from None

    def see(self, name: str | None = None, *, driver: Driver | None = None) -> Seen:
        """The current state of a resource that must exist, once it has a strong validator."""
        if (seen := self.look(name, actor="writer", driver=driver, strong=True)) is None:
            raise self.failure("A resource that was written and not deleted cannot be found.")
        return seen

    def head(self) -> Record:
        """`see`, without the body."""
        with self.step("reader", "read the head"):
            record = self.ask("head", lambda: direct.read(self.driver, self.name, whole=False, strong=True))
        if record is None:
            raise self.failure("`head` does not find a resource that exists.")
        return record

    def listed(self, prefix: str, after: str = "", *, driver: Driver | None = None) -> list[str]:
        """The names that begin with a scratch name. Raises `Unsupported` if there is no listing."""
        lister = driver or self.driver

        def names() -> list[str]:
            found = lister.keys(prefix, after=after) if after else lister.keys(prefix)
            return list(itertools.islice(found, _MOST_LISTED))

        with self.step("reader", f"list after {after!r}" if after else "list") as step:
            try:
                found = self.ask("keys", names)
            except ReadFailed as error:
                # The contract needs no listing, so credentials without that permission are no fault.
                raise Unsupported(str(error)) if error.reason in ("unsupported", "forbidden") else error from None
            step.result = f"{len(found)} names"
            return found

    # Writing, straight to the driver

    def build(self, seen: Seen | None, text: str | None, *, size: int = 0, multipart: bool = False) -> Attempt:
        """A write under the condition of `seen`, or a create for None. No text deletes. `replace` can alter it."""
        name = seen.name if seen else self.name
        body = None if text is None else self.body(text, size=size, name=name)
        attempt = self.target.attempt(name, seen.condition if seen else None, body, seen.record if seen else None)
        large = self.guarantees.multipart_from is not None and len(body or b"") >= self.guarantees.multipart_from
        return replace(attempt, multipart=multipart or large)

    def send(
        self, attempt: Attempt, action: str, *, actor: str = "writer", driver: Driver | None = None, once: bool = False
    ) -> Reply:
        """Send an attempt and, unless `once`, again if it is throttled. `action` describes it on the timeline."""
        self._sent = attempt
        condition = f"if at {excerpt(attempt.condition.token, 60)}" if attempt.condition else "if absent"
        with self.step(actor, f"{action} {condition}") as step:
            reply = (direct.send_once if once else direct.send_patiently)(driver or self.driver, attempt)
            step.result = in_words(reply)
            existed = self._known.get(attempt.resource) is not None
            if (
                is_deferred(reply)
                and isinstance(attempt.change, Delete)
                and existed
                and self.target.goes(attempt.resource)
            ):
                step.result += ", and then done"
                reply = Committed(provider=reply.provider, terminating=True)
            if isinstance(reply, Committed):
                self._known.pop(attempt.resource, None)
            return reply

    def attempt(
        self, seen: Seen | None, text: str | None, *, size: int = 0, multipart: bool = False, actor: str = "writer"
    ) -> Reply:
        """`build` and `send`."""
        action = "delete" if text is None else f"write {text!r}"
        return self.send(self.build(seen, text, size=size, multipart=multipart), action, actor=actor)

    # Judging

    def expect_refused(self, reply: Reply, what: str = "A write under a false condition") -> None:
        if isinstance(reply, Committed):
            raise self.failure(f"{what} was {in_words(reply)}.")
        if not isinstance(reply, Refused):
            self._judge_unclear(reply, what)
        self.note(f"{what} was {in_words(reply)}.")

    def expect_committed(self, reply: Reply, what: str = "A write under a true condition") -> Committed:
        if isinstance(reply, Refused):
            sent = self._sent
            now = sent and sent.condition and direct.condition_in(direct.read(self.driver, sent.resource))
            if sent and now and now != sent.condition:
                raise Inconclusive(f"{what} was refused, as something else, such as a controller, wrote first.")
            raise self.failure(f"{what} was {in_words(reply)}.")
        if not isinstance(reply, Committed):
            raise self.unclear(reply, what)
        return reply

    def _judge_unclear(self, reply: Reply, what: str) -> None:
        """A write under a false condition got no clear answer, so the store has to tell."""
        if (sent := self._sent) is not None and sent.resource in self._known:
            before = self._known[sent.resource]
            if (now := told(self.look(sent.resource))) != before:
                raise self.failure(f"{what} ended in: {in_words(reply)}, and left {state(now)}.")
            if is_deferred(reply) and isinstance(sent.change, Delete):
                return
        raise self.unclear(reply, what)

    def unclear(self, reply: Reply, what: str) -> Inconclusive | Unsupported:
        """`undecided`, for a request that met no fault. An error that no server gave is then the driver's own."""
        passing = isinstance(reply, Rejected) and (reply.retry_after is not None or reply.reason in _NO_FAULT)
        if passing or reply.provider.status or self.target.speaks_http:
            return undecided(reply, what)
        direct.read(self.driver, self.stage.actor, whole=False)
        return Unexpected(f"{what} ended in: {in_words(reply)}, although the server could be reached.")

    def expect_stored(self, text: str | None, name: str | None = None) -> None:
        """The resource holds `text`, whole; or for None, it is missing."""
        self._expect_text(self.look(name), text)

    def expect_in_time(self, work: Callable[[], _T], what: str) -> _T:
        """The result of a call that has nothing to wait for. It fails only if another process is served meanwhile."""
        if not threads.in_time(future := threads.start(work), _HANG_SECONDS):
            self.look(self.stage.actor, driver=self.elsewhere)
            if not threads.in_time(future, 1):
                raise self.failure(f"{what} had not ended after {_HANG_SECONDS} s.")
        return future.result()

    def _expect_text(self, seen: Seen | None, text: str | None) -> None:
        if (found := told(seen)) != text:
            raise self.failure(f"The store should hold {state(text)}, and holds {state(found)}.")

    def failure(self, evidence: str, kind: type[Failed] = Failed) -> Failed:
        """The exception to raise, with the latest step marked as the one that shows it."""
        for step in self.timeline[-1:]:
            step.culprit = True
        return kind(evidence)

    def note(self, evidence: str) -> None:
        """Add a sentence to the evidence of a pass."""
        if evidence not in self.notes:
            self.notes.append(evidence)

    @contextmanager
    def step(self, actor: str, action: str) -> Iterator[Step]:
        """Time something on the timeline, such as a raw request. Set the step's `result`."""
        self.stage.require_time()
        step = Step(actor, action, self.now(), self.now(), "done")
        self.timeline.append(step)
        try:
            yield step
        except Exception as error:
            step.result = type(error).__name__
            raise
        finally:
            step.ended = self.now()

    def now(self) -> float:
        """Seconds since the check began."""
        return time.monotonic() - self._began


class _RefusalsNoted(Wrapper):
    def __init__(self, inner: Driver, scene: Scene) -> None:
        super().__init__(inner)
        self._scene = scene

    def write(self, attempt: Attempt) -> Reply:
        reply = self.inner.write(attempt)
        if isinstance(reply, Refused) and attempt.condition and not isinstance(attempt.change, Delete):
            self._scene.met_refusal = True
        return reply


def check(
    check_id: str,
    *,
    risk: str = "A write that was reported as applied can be lost.",
    kind: Kind = "backend",
    needs: Callable[[Target], object] | None = None,
    contended: bool = False,
    alone: bool = False,
    rests_on: tuple[str, ...] = (),
    look_at: str = "",
) -> Callable[[Callable[[Scene], None]], Check]:
    """Make a `Check` of a story, which passes by returning. Nothing is registered: a target lists its own.

    `risk` says in one plain sentence what can be lost if it fails. `needs` leaves it out on targets that have no such
    path. Checks run side by side, except that `contended` ones, which race or load the server, take turns. So do
    those marked `alone`, which look for a stale cache that another check's write could empty.
    `rests_on` names more basic checks. If they fail too, the result points to them as the cause. `look_at` tells
    a connector's author which method or declaration it is about.
    """
    return lambda story: Check(check_id, story, kind, risk, needs, contended, rests_on, look_at, alone)


def undecided(reply: Reply, what: str) -> Inconclusive | Unsupported:
    """The exception for a reply that says nothing about the condition."""
    lacking = isinstance(reply, Rejected) and reply.reason == "unsupported"
    return (Unsupported if lacking else Inconclusive)(f"{what} ended in: {in_words(reply)}.")


def _padding(text: str, size: int) -> str:
    return (hashlib.sha256(text.encode()).hexdigest() * (size // 64 + 1))[:size]


def _text_in(fields: Mapping[str, str]) -> str:
    text = fields.get("text", DAMAGED)
    size, _, padding = fields.get("pad", "0:").partition(":")
    return text if size == str(len(padding)) and padding == _padding(text, len(padding)) else DAMAGED


def told(seen: Seen | None) -> str | None:
    """The text of a read, or None for a missing resource."""
    return None if seen is None else seen.text


def summary(fields: Mapping[str, str]) -> str:
    """A document's text or, if it tells its story in other fields, those."""
    if "text" in fields or not fields:
        return state(_text_in(fields))
    return excerpt(", ".join(f"{key}={value!r}" for key, value in fields.items()), 120)


def state(text: str | None) -> str:
    """What a resource holds, for evidence."""
    return "nothing" if text is None else text if text == DAMAGED else repr(excerpt(text, 80))
