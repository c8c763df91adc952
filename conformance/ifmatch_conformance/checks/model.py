"""A long run of calls by several drivers in turn, compared with a model. It finds what a driver keeps to itself."""

from __future__ import annotations

import random
from contextlib import suppress
from dataclasses import dataclass, field

from ifmatch import Driver
from ifmatch.driver import Committed, Receipt, Refused, Rejected, Reply
from ifmatch.toolkit import direct

from ..drivers import in_words
from ..results import Unsupported
from ..scene import Scene, Seen, check, writes
from ..scene.writes import Holding, Write, a

# Few, and of one length, so that states come back and look alike.
_TEXTS = ("one", "two", "six")
_NAMES = 3
_CALLS, _SECONDS = 700, 4
_SHOWN_STEPS = 24


@dataclass
class _Entry:
    request: str
    reply: Committed | None
    """None for a seal."""


@dataclass
class _Resource:
    now: Seen | None = None
    earlier: list[Seen] = field(default_factory=list)


class _Walk:
    def __init__(self, scene: Scene) -> None:
        self._scene, self._random = scene, random.Random(0)
        self._drivers = [scene.driver, scene.driver, *scene.drivers[1:2], scene.elsewhere]
        self._stem = scene.new_name()
        self._resources = {scene.stage.adopt(f"{self._stem}-{n}"): _Resource() for n in range(_NAMES)}
        self._planned: list[Write] = []
        self._entries: dict[tuple[str, str], _Entry] = {}
        self._calls = [self._write_true] * 4 + [self._write_any] * 2 + [self._read, self._head]
        with suppress(Unsupported):
            scene.listed(self._stem)
            self._calls.append(self._list)
        if writes.can_be_asked(scene) and scene.guarantees.ledger_seconds > scene.stage.ends_in:
            self._calls += [self._send_again] * 2 + [self._reuse_id, self._look_up, self._look_up]

    def step(self) -> None:
        del self._scene.timeline[:-_SHOWN_STEPS]
        # A driver's memory of a name matters most just after it has used that name.
        if self._scene.name not in self._resources or self._random.random() < 0.2:
            self._scene.name = self._random.choice(list(self._resources))
        self._random.choice(self._calls)(self._random.choice(self._drivers))

    @property
    def _resource(self) -> _Resource:
        return self._resources[self._scene.name]

    def _plan(self, seen: Seen | None) -> Write:
        kind = self._random.choice(writes.kinds_of(self._scene)[1:]) if seen else "create"
        self._planned.append(write := writes.plan(self._scene, kind, seen, self._random.choice(_TEXTS)))
        return write

    def _recent(self) -> Write:
        """A write that was planned before, and perhaps sent."""
        if not self._planned or self._random.random() < 0.2:
            self._plan(self._resource.now)
        return self._random.choice(self._planned[-6:])

    def _write_true(self, driver: Driver) -> None:
        self._send(self._plan(self._resource.now), driver)

    def _write_any(self, driver: Driver) -> None:
        self._send(self._plan(self._random.choice([None, *self._resource.earlier[-4:]])), driver)

    def _send_again(self, driver: Driver) -> None:
        self._send(self._recent(), driver)

    def _reuse_id(self, driver: Driver) -> None:
        receipt = self._recent().receipt
        self._send(self._plan(self._resource.now).under(receipt), driver)

    def _send(self, write: Write, driver: Driver) -> None:
        scene = self._scene
        scene.name = write.attempt.resource
        resource, entry = self._resource, self._entries.get(_key(write.receipt))
        is_true = write.attempt.condition == (resource.now and resource.now.condition)
        reply = write.send(scene, driver, actor=self._actor(driver))
        if entry and entry.reply and entry.request == write.receipt.request:
            self._expect(reply, Committed, f"The replay of a committed {write.kind}")
            if isinstance(reply, Committed) and _condition(entry.reply) not in (None, _condition(reply)):
                raise scene.failure(f"The replay of {a(write.kind)} gave another state than the first attempt did.")
        elif entry:
            self._expect(reply, Refused, f"{a(write.kind).capitalize()} under an id that was used or sealed")
        elif not is_true:
            self._expect(reply, Refused, f"{a(write.kind).capitalize()} under a false condition")
        else:
            self._expect(reply, Committed, f"{a(write.kind).capitalize()} under a true condition and an unused id")
            assert isinstance(reply, Committed)
            self._entries[_key(write.receipt)] = _Entry(write.receipt.request, reply)
            self._move_on(write, reply)

    def _expect(self, reply: Reply, wanted: type[Committed | Refused], what: str) -> None:
        says_reused = isinstance(reply, Rejected) and reply.reason == "operation_id_reused"
        if not isinstance(reply, Committed | Refused) and not says_reused:
            raise self._scene.unclear(reply, what)
        if isinstance(reply, Committed) != (wanted is Committed):
            raise self._scene.failure(f"{what} was {in_words(reply)}.")

    def _move_on(self, write: Write, reply: Committed) -> None:
        scene, resource = self._scene, self._resource
        now = scene.look(driver=scene.elsewhere, strong=True)
        if Holding.of(now) != write.after:
            raise scene.failure(f"{a(write.kind).capitalize()} was accepted, and left {Holding.of(now)}.")
        if now and _condition(reply) not in (None, now.condition):
            raise scene.failure(f"{a(write.kind).capitalize()} gave another state than a read then did.")
        if resource.now:
            resource.earlier.append(resource.now)
        if now and scene.guarantees.unique_versions and any(now.condition == old.condition for old in resource.earlier):
            raise scene.failure("A write produced a version that the resource had had before.")
        resource.now = now

    def _read(self, driver: Driver) -> None:
        if self._scene.look(driver=driver, actor=self._actor(driver)) != self._resource.now:
            raise self._scene.failure("A read differs from what the last accepted write left.")

    def _head(self, driver: Driver) -> None:
        scene, now = self._scene, self._resource.now
        with scene.step(self._actor(driver), "read the head"):
            head = scene.ask("head", lambda: direct.read(driver, scene.name, whole=False))
        found, wanted = (each and (each.token, each.instance, each.attributes) for each in (head, now and now.record))
        if found != wanted:
            raise scene.failure("A head differs from what the last accepted write left.")

    def _list(self, driver: Driver) -> None:
        driver = self._scene.driver if driver is self._scene.elsewhere else driver  # the other process does not list
        wanted = [name for name, resource in self._resources.items() if resource.now]
        if sorted(found := self._scene.listed(self._stem + "-", driver=driver)) != wanted:
            raise self._scene.failure(f"A listing gave {len(found)} names, and not just the {len(wanted)} that exist.")

    def _look_up(self, driver: Driver) -> None:
        write, seal = self._recent(), self._random.random() < 0.3
        found = writes.lookup(self._scene, write.attempt, driver, seal=seal)
        if seal and found:
            self._entries.setdefault(_key(write.receipt), _Entry(write.receipt.request, None))
        entry = self._entries.get(_key(write.receipt))
        if (found and (found.request, found.committed)) != (entry and (entry.request, entry.reply is not None)):
            truth = "an id with no commit and no seal" if entry is None else "a commit" if entry.reply else "a seal"
            other = " for another request" if found and entry and found.request != entry.request else ""
            raise self._scene.failure(f"The lookup of {truth} gave: {writes.entry_in_words(found)}{other}.")

    def _actor(self, driver: Driver) -> str:
        return f"driver {list(dict.fromkeys(self._drivers)).index(driver) + 1}"


def _key(receipt: Receipt) -> tuple[str, str]:
    return receipt.actor, receipt.operation_id


def _condition(reply: Committed) -> object:
    return direct.condition_in(reply.state)


@check(
    "model",
    risk="A driver can answer from what it remembers, after another driver has made that untrue.",
    # A server that writes fields by itself moves versions at times that no model knows.
    needs=lambda target: not (target.speaks_http or target.write_interval or target.guarantees.server_owned),
    alone=True,
    rests_on=(
        *("stale-update", "stale-delete", "create-existing", "update-missing", "other-conditions", "write-state"),
        *("read-after-write", "listing", "ledger-replay", "ledger-refusal", "ledger-used-id", "ledger-seal"),
    ),
    look_at="whatever the driver or a connection keeps between calls; the last step of the timeline names the method",
)
def every_call_agrees_with_a_model(scene: Scene) -> None:
    """In a long run of writes, replays, reads, listings and lookups by several drivers, each answer must be true."""
    walk, times = _Walk(scene), 10 if scene.stage.thorough else 1
    calls, give_up = 0, scene.now() + times * _SECONDS
    while calls < times * _CALLS and scene.now() < give_up:
        walk.step()
        calls += 1
    scene.measured["calls"] = calls
    scene.note(f"Each of {calls} calls gave what the model did.")
