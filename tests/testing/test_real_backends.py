"""A memory store ends each scripted fault as the real connector does on a real server."""

import contextlib
import dataclasses
import itertools
from typing import NamedTuple

import pytest

import ifmatch
from ifmatch import ABSENT, Delete, NotWritten, Put, UnknownOutcome
from ifmatch.testing import Faults, MemoryStore
from ifmatch.testing._backends import BACKENDS
from ifmatch.testing._faults import FaultyDriver
from ifmatch.toolkit import direct
from ifmatch_conformance.relay import DropReply, DropRequest, Forward, Intercept, Late
from tests.servers.backends import FIXTURES, SITES, behind_tcp_relay, open_site, relay_to

REAL = {
    "s3-stamped": ("s3", {"stamp": True}),
    "http": ("http", {"idempotency_seconds": 0}),
    "http-ledger": ("http", {}),
}


class Script(NamedTuple):
    fault: str
    rival: tuple = ()
    """What it writes in turn. None deletes."""
    outside: bool = False


SCRIPTS = [
    Script("rival_writes", ("B",)),
    Script("rival_writes", ("A",)),
    Script("rival_writes", (None,)),
    Script("rival_writes", ("B", "A")),
    Script("rival_writes", (None, "A")),
    Script("lose_reply"),
    Script("lose_reply", ("B",)),
    Script("lose_reply", ("B",), outside=True),
    Script("lose_reply", (None,)),
    Script("drop_request"),
    Script("drop_request", ("B",)),
    Script("drop_request", ("B",), outside=True),
    Script("drop_request", (None, "B")),
    Script("hold_request"),
    Script("unknown_committed"),
    Script("unknown_held"),
    Script("refuse_write"),
    Script("demand_condition"),
]


class Side:
    """Plays a script on one resource, and says what a caller would have seen."""

    def __init__(self, store, rival, site):
        self.store, self.rival, self.site = store, rival, site

    def put(self, name, text):
        return Put.json(self.site.document(name, {"text": text}))

    def play(self, name, action, script):
        if action != "create":
            self.rival.mutate(name, ABSENT, self.put(name, "A")).raise_unless_applied()
        expected = self.store.read(name) or ABSENT
        change = Delete() if action == "delete" else self.put(name, "ours")
        with self.ordered(name, script) as land:
            outcome = ending(self.store.mutate, name, expected, change)
        seen = [described(outcome), self.text(name)]
        if land:
            land()
            seen.append(self.text(name))
        if isinstance(outcome, UnknownOutcome):
            seen.append(described(ending(self.store.resolve, outcome.operation)))
        return seen

    def text(self, name):
        seen = self.rival.read(name)
        return seen and seen.json()["data"]["text"]

    def plans(self, name, script):
        def plan(text):
            return lambda seen: self.put(name, text) if text else Delete() if seen else ifmatch.NoChange()

        return [plan(text) for text in script.rival]

    def interfere(self, name, script):
        for text, plan in zip(script.rival, self.plans(name, script), strict=True):
            if script.outside:
                direct.forced(self.rival.driver, direct.attempt_of(name, None, self.put(name, text).body))
            else:
                self.rival.update(name, plan, create=True).raise_unless_applied()


class InMemory(Side):
    @contextlib.contextmanager
    def ordered(self, name, script):
        faults, plans = self.store.faults, self.plans(name, script)
        if script.fault == "rival_writes":
            fault = faults.rival_writes(name, *plans)
        elif script.fault.startswith("unknown"):
            fault = faults.unknown_outcome(name, committed=script.fault == "unknown_committed")
        else:
            fault = getattr(faults, script.fault)(name, **({"then": plans, "outside": script.outside} if plans else {}))
        with fault:
            yield fault.land if script.fault in ("hold_request", "unknown_held") else None


class OverHTTP(Side):
    @contextlib.contextmanager
    def ordered(self, name, script):
        with contextlib.ExitStack() as stack:

            def go_down():
                stack.enter_context(self.relay.inject(DropRequest(), when=lambda seen: True, times=None))

            def interfere():
                self.interfere(name, script)

            fault = {
                "rival_writes": Forward(before=interfere),
                "lose_reply": DropReply(after=interfere),
                "drop_request": DropRequest(after=interfere),
                "hold_request": Late(),
                "unknown_committed": DropReply(after=go_down),
                "unknown_held": Late(after=go_down),
                "refuse_write": Intercept(403),
                "demand_condition": Intercept(428),
            }[script.fault]
            with self.relay.inject(fault) as injection:
                yield getattr(fault, "deliver", None)
            assert injection.hits


class OverTCP(Side):
    """A document's write is one round trip: step 1 is the request, and step 2 the reply."""

    @contextlib.contextmanager
    def ordered(self, name, script):
        held, holds = [], script.fault in ("hold_request", "unknown_held")

        def act(flight):
            if holds:
                flight.hold()
                held.append(flight)
            elif script.fault != "rival_writes":
                flight.drop()
            self.interfere(name, script)
            if script.fault == "rival_writes":
                flight.forward()
            elif script.fault.startswith("unknown"):
                self.relay.go_down(flight)

        self.relay.settle()
        self.relay.at_step(2 if script.fault in ("lose_reply", "unknown_committed") else 1, act)
        yield (lambda: held[0].deliver()) if holds else None
        assert self.relay.cancel()
        self.relay.come_up()


class Embedded(InMemory):
    """With no wire, the memory store's own faults stand before the real driver."""

    def __init__(self, store, rival, site):
        def write(name, plan, outside):
            rival.update(name, plan, create=True).raise_unless_applied()

        faults = Faults(store.driver, write)
        store = ifmatch.Store(FaultyDriver(store.driver, faults), on_event=lambda event: faults._away.clear())
        store.faults = faults
        super().__init__(store, rival, site)


def ending(call, *arguments):
    try:
        return call(*arguments)
    except NotWritten as error:
        return error


def described(outcome):
    if isinstance(outcome, UnknownOutcome):
        return outcome.status, outcome.may_still_commit, outcome.missing, outcome.current is None
    return outcome.reason if isinstance(outcome, NotWritten) else outcome.status


@pytest.fixture(params=BACKENDS)
def sides(request, monkeypatch):
    monkeypatch.setattr("ifmatch.toolkit.retries.FIRST_WAIT", 0)
    kind, options = REAL.get(request.param, (request.param, {}))
    server = request.getfixturevalue(FIXTURES[kind]) if kind in FIXTURES else None
    with contextlib.ExitStack() as stack:
        site = through = stack.enter_context(SITES[kind](server))
        side, relay = Embedded, None
        if site.upstream:
            side, relay = OverHTTP, stack.enter_context(relay_to(server, site))
            through = site.behind(relay)
        elif server:
            side, (relay, through) = OverTCP, stack.enter_context(behind_tcp_relay(site))
        real = side(*(stack.enter_context(open_site(each, trust=True, **options)) for each in (through, site)), site)
        real.relay = relay
        memory = stack.enter_context(MemoryStore(request.param))
        yield request.param, InMemory(memory, memory.rival, site), real


def can_be_compared(backend, action, script):
    if backend == "postgres" and script.fault in ("refuse_write", "demand_condition"):
        return False  # a relay that knows no protocol cannot make up an answer
    # The reference server's tags never come back. Those of other servers do, and nothing else is promised.
    return not (backend.startswith("http") and action != "create" and script.rival[-1:] == ("A",))


def test_guarantees_and_outcomes_are_the_real_connectors(sides):
    backend, memory, real = sides
    # A connector is `proven` on its provider's own endpoint, and a native change belongs to its connector.
    proven = real.store.guarantees.proven or backend in ("s3", "s3-stamped", "gcs", "azure")
    assert memory.store.guarantees == dataclasses.replace(real.store.guarantees, proven=proven, native_changes=())
    cases = [
        case for case in itertools.product(["create", "update", "delete"], SCRIPTS) if can_be_compared(backend, *case)
    ]
    found = {case: [side.play(f"doc-{number}", *case) for side in (memory, real)] for number, case in enumerate(cases)}
    assert {case: both for case, both in found.items() if both[0] != both[1]} == {}
