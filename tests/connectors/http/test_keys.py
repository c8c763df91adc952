"""Idempotency-Key, on the reference app and on servers that have only what the draft describes."""

import uuid

import pytest

import ifmatch
from ifmatch import ABSENT, Delete, MergePatch, NotWritten, Put
from ifmatch_conformance.relay import CutReply, DropReply, DropRequest, Forward, Intercept, Late, Relay, ReplaceReply
from tests.servers.http_fixtures import http_site

from .api import Reply

DAY = 86400


@pytest.fixture
def relay(http_app):
    with Relay(http_app.origin) as running:
        yield running


@pytest.fixture
def fresh(http_app, relay, connect):
    """Opens the same place on the reference app, as a new process would."""
    with http_site(http_app) as site:
        token = {"Authorization": f"Bearer {site.url}"}
        yield lambda **options: connect(url=site.behind(relay).url, **{"headers": token, **site.options, **options})


def committing(seen):
    return seen.method in ("PUT", "DELETE")


def test_no_key_is_sent_unless_it_was_declared(api, store):
    store.mutate("new", ABSENT, Put("x"), operation_id="op-1").raise_unless_applied()
    assert "Idempotency-Key" not in api.writes[0].headers
    assert store.guarantees.receipts == "none"


def test_ids_stay_text_and_distinct(api, connect):
    given = [("", "op-1"), ("ann", "op-1"), ("bob", "op-1"), ("", 'é", x="y'), ("", "é" * 255), ("", " op-1")]
    for number, (actor, operation_id) in enumerate(given):
        store = connect(actor=actor, idempotency_seconds=DAY)
        store.mutate(f"n{number}", ABSENT, Put("x"), operation_id=operation_id).raise_unless_applied()
    keys = [each.headers["Idempotency-Key"] for each in api.writes]
    assert keys[0] == '"op-1"' and len(set(keys)) == len(given)
    assert all(key.isascii() and key.count('"') == 2 and len(key) < 64 for key in keys)


def test_a_lost_reply_is_resent_under_its_key(api, connect):
    recorded = []

    @api.on("PUT")
    def replaying(request):
        recorded.append(recorded[0] if recorded else api.rightly(request))
        return [None, Reply(409), recorded[0]][len(recorded) - 1]

    store = connect(idempotency_seconds=DAY)
    outcome = store.mutate("doc", store.read("doc"), Put("x"))
    assert outcome.new_version == store.read("doc").version
    assert len({each.headers["Idempotency-Key"] for each in api.writes}) == 1


def test_still_running_ends_as_doubt(api, connect):
    store = connect(idempotency_seconds=DAY)
    seen = store.read("doc")
    api.put("doc", b"what the running request wrote")
    api.on("PUT")(lambda request: Reply(409))
    assert store.mutate("doc", seen, Put("x"), operation_id="7").status == "unknown_outcome"


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (b'{"title": "Idempotency-Key is already used"}', "operation_id_reused"),
        (b'{"error": "keys for idempotent requests cannot have different parameters"}', "operation_id_reused"),
        (b'{"detail": "title is already taken"}', "invalid"),
        (b'{"detail": "idempotency_key: extra fields are not permitted"}', "invalid"),
    ],
)
def test_422_is_reuse_only_where_it_says_so(api, connect, words, reason):
    api.on("PUT")(lambda request: Reply(422, body=words))
    with pytest.raises(NotWritten) as caught:
        connect(idempotency_seconds=DAY).mutate("new", ABSENT, Put("x"), operation_id="7")
    assert caught.value.reason == reason


@pytest.mark.parametrize("state", ["none", "sealed", "committed"])
def test_a_server_that_cannot_be_asked_gives_no_answer_and_gets_no_post(api, connect, state):
    api.put("doc", b'{"state": "%s", "request": "x", "etag": null, "retention_seconds": 1e9}' % state.encode())
    store = connect(idempotency_seconds=DAY)
    operation = store.operation("doc", store.read("doc"), Delete())
    assert store.resolve(operation).status == "unknown_outcome"
    assert api.writes == []


@pytest.mark.parametrize("fault", [DropReply(), ReplaceReply(502), DropRequest()], ids=lambda f: type(f).__name__)
def test_a_fault_ends_in_one_commit(fresh, relay, fault):
    store = fresh()
    store.mutate("doc", ABSENT, Put("a"))
    relay.inject(fault)
    outcome = store.update("doc", lambda seen: Put(seen.body + b"b"))
    seen = store.read("doc")
    assert (seen.body, outcome.new_version) == (b"ab", seen.version)


@pytest.mark.parametrize("change", [Put("{}"), MergePatch({"a": 2}), Delete()], ids=lambda c: type(c).__name__)
def test_a_new_process_gets_the_recorded_result(fresh, change):
    version = fresh().mutate("doc", ABSENT, Put.json({"a": 1})).new_version
    first = fresh().mutate("doc", version, change, operation_id="é 7").raise_unless_applied()
    fresh().update("doc", lambda seen: Put.json("a rival's"), create=True).raise_unless_applied()
    for again in (fresh().mutate("doc", version, change, operation_id="é 7"), fresh().resolve(first.operation)):
        assert (again.status, again.new_version, again.from_receipt) == ("applied", first.new_version, True)
    assert fresh().read("doc").json() == "a rival's"


def test_an_id_cannot_serve_another_request(fresh):
    fresh().mutate("doc", ABSENT, Put("B"), operation_id="7").raise_unless_applied()
    for name, body in (("doc", "C"), ("other", "B")):
        with pytest.raises(NotWritten, match="operation_id_reused"):
            fresh().mutate(name, ABSENT, Put(body), operation_id="7")
    with pytest.raises(NotWritten, match="operation_id_reused"):
        fresh().resolve(fresh().operation("doc", ABSENT, Put("C"), "7"))


def test_an_id_is_free_after_a_conflict(fresh):
    store = fresh()
    store.mutate("doc", ABSENT, Put("a"))
    current = store.mutate("doc", ABSENT, Put("b"), operation_id="7").current
    assert store.mutate("doc", current, Put("b"), operation_id="7").status == "applied"


def test_a_rebase_is_applied_once(fresh):
    fresh().mutate("doc", ABSENT, Put.json({"a": 1}))
    seen = fresh().read("doc")
    fresh().update("doc", lambda _: MergePatch({"b": 1}))
    first, again = (fresh().rebase(seen, MergePatch({"a": 2}), depends_on=[], operation_id="7") for _ in range(2))
    assert (first.status, again.status, again.new_version) == ("applied", "applied", first.new_version)


def test_a_late_write_is_found_by_resolve(fresh, relay):
    store = fresh()
    relay.inject(late := Late())
    with relay.inject(Intercept(503), times=None):
        outcome = store.mutate("doc", ABSENT, Put("x"))
    assert (outcome.status, outcome.current) == ("unknown_outcome", None)
    late.deliver()
    assert fresh().resolve(outcome.operation).new_version == store.read("doc").version


def test_a_sealed_id_shuts_out_a_late_write(fresh, relay):
    store = fresh()
    relay.inject(late := Late())
    relay.inject(DropRequest(), when=committing, times=None)
    with pytest.raises(NotWritten, match="never committed"):
        store.mutate("doc", ABSENT, Put("x"))
    late.deliver()
    assert store.read("doc") is None


@pytest.mark.parametrize(
    "fault",
    [DropRequest(), DropReply(), CutReply(), ReplaceReply(503), Intercept(429)],
    ids=lambda fault: type(fault).__name__,
)
def test_a_seal_that_fails_once_still_ends_the_doubt(fresh, relay, fault):
    store = fresh()
    fresh().mutate("doc", ABSENT, Put("a rival's"))
    relay.inject(DropRequest(), when=committing)
    relay.inject(fault, when=lambda seen: seen.method == "POST")
    assert store.mutate("doc", ABSENT, Put("mine")).status == "conflict"
    assert [seen.method for seen in relay.log].count("POST") == 2


def test_a_seal_is_asked_for_again_while_the_server_serves_reads(fresh, relay):
    store = fresh()
    fresh().mutate("doc", ABSENT, Put("a rival's"))
    relay.inject(DropRequest(), when=committing)
    relay.inject(DropRequest(), when=lambda seen: seen.method == "POST", times=4)
    assert store.mutate("doc", ABSENT, Put("mine")).status == "conflict"


def test_a_ledger_that_forgets_sooner_than_declared_proves_no_absence(fresh):
    store = fresh(idempotency_seconds=365 * DAY)
    assert store.resolve(store.operation("doc", ABSENT, Put("x"))).status == "unknown_outcome"
    done = store.mutate("doc", ABSENT, Put("x"))
    assert fresh(idempotency_seconds=365 * DAY).resolve(done.operation).status == "applied"


def test_a_saved_operation_is_sent_at_most_once(fresh):
    saved = ifmatch.Operation.from_json(fresh().operation("doc", ABSENT, Put("x")).to_json())
    outcomes = [fresh().mutate("doc", ABSENT, Put("x"), operation_id=saved) for _ in range(2)]
    assert [(each.status, each.from_receipt) for each in outcomes] == [("applied", False), ("applied", True)]


@pytest.fixture
def bob(fresh):
    """The same place and the same `actor`, with credentials that the server takes for another actor's."""
    return fresh(headers={"Authorization": f"Bearer {uuid.uuid4().hex}"})


@pytest.mark.parametrize("bob_has_the_key", [False, True])
def test_another_server_side_actor_never_hears_that_a_commit_did_not_happen(fresh, bob, bob_has_the_key):
    if bob_has_the_key:
        bob.mutate("his", ABSENT, Put("x"), operation_id="7").raise_unless_applied()
    done = fresh().mutate("doc", ABSENT, Put("x"), operation_id="7").raise_unless_applied()
    for _ in range(2):
        assert bob.resolve(done.operation).status == "unknown_outcome"
        assert bob.mutate("doc", ABSENT, Put("x"), operation_id=done.operation).status == "unknown_outcome"
        fresh().mutate("doc", ABSENT, Put("x"), operation_id="7").raise_unless_applied()
    assert fresh().resolve(done.operation).status == "applied"


def test_another_actors_seal_shuts_out_a_late_write_too(fresh, relay, bob):
    relay.inject(late := Late())
    with relay.inject(Intercept(503), times=None):
        outcome = fresh().mutate("doc", ABSENT, Put("x"))
    with pytest.raises(NotWritten, match="never committed"):
        bob.resolve(outcome.operation)
    assert ([each.status for each in late.deliver()], bob.read("doc")) == ([422], None)


def test_the_first_sender_cannot_seal_what_another_actor_committed(fresh, bob):
    store = fresh()
    seen = store.mutate("doc", ABSENT, Put("in the way")).new_version
    operation = store.mutate("doc", ABSENT, Put("x"), operation_id="7").operation
    store.mutate("doc", seen, Delete()).raise_unless_applied()
    bob.mutate("doc", ABSENT, Put("x"), operation_id="7").raise_unless_applied()
    assert fresh().resolve(operation).status == "unknown_outcome"


def add_one(seen):
    return Put.json(seen.json() + 1)


@pytest.mark.parametrize("fault", [None, DropRequest(), DropReply(), ReplaceReply(502)], ids=lambda f: type(f).__name__)
def test_an_update_under_an_id_is_applied_once_across_processes(fresh, relay, fault):
    fresh().mutate("doc", ABSENT, Put.json(0))
    if fault:
        relay.inject(fault, when=committing)
    first = fresh().update("doc", add_one, operation_id="message-1").raise_unless_applied()
    fresh().update("doc", add_one).raise_unless_applied()
    again = fresh().update("doc", add_one, operation_id="message-1")
    assert (again.status, again.new_version, again.from_receipt) == ("applied", first.new_version, True)
    assert fresh().read("doc").json() == 2
    with pytest.raises(NotWritten, match="operation_id_reused"):
        fresh().update("other", lambda _: Put.json(0), create=True, operation_id="message-1")


@pytest.mark.parametrize("rivals_id", ["message-1", "message-2"])
def test_an_update_under_an_id_meets_a_rival_just_before_its_write(fresh, relay, rivals_id):
    fresh().mutate("doc", ABSENT, Put.json(0))
    rival, store = fresh(), fresh()
    wins = Forward(before=lambda: rival.update("doc", lambda _: Put.json(10), operation_id=rivals_id))
    relay.inject(wins, when=committing)
    assert store.update("doc", add_one, operation_id="message-1").status == "applied"
    assert store.read("doc").json() == (10 if rivals_id == "message-1" else 11)


def test_a_late_attempt_of_an_update_adds_nothing_to_its_repeat(fresh, relay):
    fresh().mutate("doc", ABSENT, Put.json(0))
    relay.inject(late := Late(), when=committing)
    with relay.inject(Intercept(503), when=committing, times=None):
        assert fresh().update("doc", add_one, operation_id="message-1", attempts=1).status == "unknown_outcome"
    fresh().update("doc", add_one, operation_id="message-1").raise_unless_applied()
    late.deliver()
    assert fresh().read("doc").json() == 1


def test_an_id_that_is_repeated_after_a_fresh_read_is_said_to_have_committed(fresh):
    fresh().mutate("doc", ABSENT, Put.json(0), operation_id="7").raise_unless_applied()
    with pytest.raises(NotWritten, match=r"operation_id_reused.*committed"):
        fresh().mutate("doc", fresh().read("doc"), Put.json(1), operation_id="7")


def test_the_probes_writes_have_keys_and_no_label(api, connect):
    connect(idempotency_seconds=DAY, trust=False).mutate("new", ABSENT, Put("x")).raise_unless_applied()
    assert len(api.writes) > 1 and all("Idempotency-Key" in each.headers for each in api.writes)
    assert [each.path for each in api.writes if "Ifmatch-Request" in each.headers] == ["/base/new"]
