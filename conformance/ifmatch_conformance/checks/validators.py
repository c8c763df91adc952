"""Validators and reads: a version names one state, and a read gives the latest."""

from __future__ import annotations

import time
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

from ifmatch import ReadFailed
from ifmatch.driver import Committed, Condition, Refused
from ifmatch.toolkit import direct
from ifmatch.toolkit.masking import excerpt

from ..results import Inconclusive, Unsupported
from ..scene import Scene, Seen, check, state, threads, told
from ..scene.faults import Wire, open_wire
from ..scene.process import ProcessDriver

_QUICK_WRITES = 8
_CLOCK_WAIT_SECONDS = 2


def _expect_one_body_each(scene: Scene, reads: list[Seen]) -> None:
    texts: dict[Condition, str] = {}
    for seen in reads:
        condition = direct.condition_in(seen.record)
        if condition and (other := texts.setdefault(condition, seen.text)) != seen.text:
            scene.timeline[:] = scene.timeline[-40:]
            for step in scene.timeline:
                step.culprit = step.result.endswith(f" at {excerpt(condition.token, 60)}")
            raise scene.failure(f"The validator {condition.token} was given for {state(other)} and {state(seen.text)}.")


@check(
    "validator-changes",
    risk="After two quick writes an old version still matches, so a stale write gets through.",
    look_at="`Record.token`: each new body needs another",
)
def validator_changes_with_the_body(scene: Scene) -> None:
    """Quick writes of the same size must each get a new validator. One made of the size and the second does not."""
    reads = [scene.create("text 0")]
    for number in range(1, 6):
        scene.rival_writes(f"text {number}")
        reads += filter(None, [scene.look(strong=number == 5)])
    _expect_one_body_each(scene, reads)
    scene.note(f"No strong validator was given for two of {len(reads)} bodies of one size.")


@check(
    "validator-accepted",
    risk="No conditional write can succeed, which tempts callers to drop the condition.",
    look_at="`Record.token` from `read` and `head`, which comes back as `condition.token`",
)
def validator_is_accepted_as_given(scene: Scene) -> None:
    """The server must give a strong validator, and accept it exactly as it gave it."""
    seen = scene.create("first")
    if direct.condition_in(seen.record) is None:
        raise scene.failure("The server gives no strong validator.")
    scene.expect_committed(scene.attempt(seen, "second"), "An update with the validator from a read")
    now = scene.see()
    with scene.step("writer", "read the head"):
        head = direct.read(scene.driver, scene.name, strong=True, whole=False)
    if head is None or direct.condition_in(head) is None:
        raise scene.failure("A read of the head gives no strong validator, though a whole read does.")
    now = replace(now, record=replace(now.record, token=head.token, instance=head.instance))
    scene.expect_committed(scene.attempt(now, "third"), "An update with the validator from the head")
    scene.expect_stored("third")
    scene.note("The validators from a read and from a head were accepted.")


@check(
    "validator-returned",
    risk="A writer that goes on from its own write gets false conflicts, as in lease renewal.",
    look_at="`Committed.state`",
)
def returned_validator_works(scene: Scene) -> None:
    """The validator that a write returns must work for the next write."""
    # A controller can write in between now and then, so only a refusal in every try counts.
    for _ in range(3):
        if _goes_on_from_each_write(scene):
            scene.note("The validators that a create and an update returned each worked for the next write.")
            return
    raise scene.failure("The validator that a write returned was refused for the next write, in each of three tries.")


def _goes_on_from_each_write(scene: Scene) -> bool:
    scene.new_name()
    produced = scene.expect_committed(scene.attempt(None, "first"), "A create of a new name").state
    for text in ("second", "the third"):
        if produced is None or direct.condition_in(produced) is None:
            raise Unsupported("A write returns no strong validator, so the next write needs a read first.")
        reply = scene.attempt(Seen(scene.name, produced, {}, ""), text)
        if isinstance(reply, Refused):
            return False
        produced = scene.expect_committed(reply).state
    scene.expect_stored("the third")
    return True


def _judge_return(scene: Scene, seen: Seen, what: str, *, declared: bool) -> None:
    scene.see()
    reply = scene.attempt(seen, "stale")
    if isinstance(reply, Committed) and not declared:
        raise Unsupported(f"{what} was accepted. The connector declares that a version can come back.")
    scene.expect_refused(reply, what)
    scene.expect_stored("A")


@check(
    "aba",
    risk="A change that was made and undone goes unseen, and a request that was resent can commit twice.",
    rests_on=("stale-update",),
    look_at="`unique_versions`: a token is from `os.urandom` or a counter, and not from the content or the time",
)
def a_version_does_not_come_back(scene: Scene) -> None:
    """Where versions are declared unique, one from before A, B, A must be refused, and none may rest on the clock."""
    seen = scene.create("A")
    scene.rival_writes("not A")
    scene.rival_writes("A")
    _judge_return(scene, seen, "A version from before A, B, A", declared=scene.guarantees.unique_versions)
    if scene.guarantees.unique_versions and not scene.target.speaks_http:
        _expect_no_clock_in_versions(scene)


def _expect_no_clock_in_versions(scene: Scene) -> None:
    """A version made of the driver's clock repeats only where writes are quicker than they may be here."""
    if (source := scene.target.source) is None:
        return
    try:
        process = ProcessDriver(source, scene.guarantees, predictable=True)
    except Inconclusive:
        return
    with closing(process):
        driver, seen = scene.wrap(process), scene.create("text")
        given = {seen.condition}
        for number in range(_QUICK_WRITES):
            attempt = scene.build(seen, text := f"text {number}")
            sending = threads.start(partial(scene.send, attempt, f"write {text!r}", driver=driver))
            # A driver may wait for the clock's next tick, or refuse to write by a clock that lags. Both are safe.
            if not threads.in_time(sending, _CLOCK_WAIT_SECONDS) or not isinstance(sending.result(), Committed):
                return
            scene.rest()
            if (seen := scene.see()).condition in given:
                raise scene.failure("With the driver's clock slowed and `random` seeded, a version came back.")
            given.add(seen.condition)
    scene.note(f"With the driver's clock slowed, {_QUICK_WRITES} writes each got a new version.")


@check(
    "recreate",
    risk="A write meant for a deleted resource can land on a new one with the same name.",
    rests_on=("stale-update",),
    look_at="`unique_versions`, `identity` and `Record.instance`",
)
def a_recreated_resource_is_another(scene: Scene) -> None:
    """Where versions are declared unique or to have identity, one from before a recreation must be refused."""
    seen, declared = scene.create("A"), scene.guarantees
    scene.rival_removes()
    scene.rival_writes("A")
    what = "A version from before a delete and a create of the same bytes"
    _judge_return(scene, seen, what, declared=declared.unique_versions or declared.identity)
    if declared.identity:
        now = scene.see()
        if not now.record.instance or now.record.instance == seen.record.instance:
            raise scene.failure("Identity is declared, and the new resource has no instance of its own.")
        mixed = replace(now, record=replace(now.record, instance=seen.record.instance))
        scene.expect_refused(scene.attempt(mixed, "stale"), "An update with the new validator and the old instance")
        scene.expect_refused(scene.attempt(mixed, None), "A delete with the new validator and the old instance")
        scene.expect_stored("A")


@check(
    "read-after-write",
    risk="A client can act on a state that was already replaced, such as a lock that is taken.",
    alone=True,
    look_at="`read`: no cache, replica or old transaction",
)
def a_read_gives_the_last_write(scene: Scene) -> None:
    """Once a write is acknowledged, a read from any endpoint must show it. If not, a cache or a replica lags."""
    readers = list(dict.fromkeys([*scene.drivers, scene.elsewhere]))
    tokens: dict[str, str | None] = {}

    def expect_everywhere(text: str | None) -> None:
        for number, driver in enumerate(readers, 1):
            seen = scene.look(actor=f"reader {number}", driver=driver)
            if (found := told(seen)) != text:
                raise scene.failure(f"After a write of {state(text)}, reader {number} got {state(found)}.")
            head = scene.ask("head", partial(direct.read, driver, scene.name, whole=False))
            token = head.token if head else None
            if (head is None) != (text is None) or (token and tokens.setdefault(token, text) != text):
                raise scene.failure(f"After a write of {state(text)}, reader {number} got the head of an older state.")

    scene.new_name()
    expect_everywhere(None)
    scene.expect_committed(scene.attempt(None, "first"), "A create of a new name")
    expect_everywhere("first")
    if not scene.stage.refuses_true_updates:
        scene.expect_committed(scene.attempt(scene.see(), "second"))
        expect_everywhere("second")
    scene.rival_writes("the third")
    expect_everywhere("the third")
    scene.rival_removes()
    expect_everywhere(None)
    scene.note(f"Each write showed at once to {len(readers)} reader(s).")


@check(
    "read-consistent",
    risk="An old body can come with a new version, so that a stale edit passes the condition.",
    rests_on=("validator-changes",),
    look_at="`read`: the body and the token from one statement or one reply",
)
def body_and_version_are_one_state(scene: Scene) -> None:
    """The body and the validator of a read must belong together, whatever is written meanwhile."""
    wire = open_wire(scene)
    reads = [scene.create("first")]
    # A read can take several requests. A rival writes after the first, then in a new read after the second, and so on.
    for nth in range(1, 5):
        requests = _read_with_a_write_after(scene, wire, nth, reads)
        _expect_one_body_each(scene, reads)
        if requests <= nth:
            break

    writing = threads.start(partial(_keep_writing, scene))
    try:
        while not writing.done():
            # A driver that will not give a torn read may give up while the writes keep coming.
            with suppress(ReadFailed):
                reads.append(scene.look() or _vanished(scene))
            time.sleep(0.005)
    finally:
        writing.result()
    reads.append(scene.see())
    _expect_one_body_each(scene, reads)
    scene.measured["reads"] = len(reads)
    scene.note(f"In {len(reads)} reads among writes, each validator went with one body.")


def _keep_writing(scene: Scene) -> None:
    ends = time.monotonic() + (10 if scene.stage.thorough else 0.5)
    for number in range(200 if scene.stage.thorough else 20):
        scene.rival_writes("one of many writes" + "!" * number)
        if time.monotonic() > ends:
            return


def _read_with_a_write_after(scene: Scene, wire: Wire, nth: int, reads: list[Seen]) -> int:
    """Returns how many requests the read took."""
    requests = 0

    def answered() -> None:
        nonlocal requests
        requests += 1
        if requests == nth:
            scene.rival_overtakes("a rival's" + "!" * nth)

    wire.after_read(answered)
    reads.append(scene.look(driver=wire.driver) or _vanished(scene))
    wire.calm()
    reads.append(scene.see())
    return requests


def _vanished(scene: Scene) -> Seen:
    raise scene.failure("A resource was missing while it was being overwritten.")
