"""The bare SDK and the driver, given the same client, hooks and faults. They differ only where a write could double."""

import time
from datetime import datetime
from types import SimpleNamespace

import pytest
import responses
import vcr
from google.api_core import exceptions

from ifmatch import ABSENT, NotWritten, Put, ReadFailed
from ifmatch.toolkit import direct
from ifmatch_conformance.relay import DropReply, Intercept

from .paths import LARGE
from .test_clients import Tokens


@pytest.fixture(autouse=True)
def no_request_in_the_background(monkeypatch):
    """The SDK fetches a bucket's metadata on a thread, and a double or a cassette would see that too."""
    monkeypatch.setenv("DISABLE_GCS_PYTHON_CLIENT_OTEL_BUCKET_METADATA", "true")


@pytest.fixture
def sides(own_place):
    """The SDK's and the driver's ways to create an object and to read one's metadata, on one client behind a proxy."""
    place, tokens = own_place(), Tokens()
    client = place.client(credentials=tokens, extra_headers={"x-goog-custom-audit-job": "nightly"})
    store = place.open(client=client)

    def blob(name):
        return client.bucket(place.server.bucket).blob(place.prefix + name)

    sdk = SimpleNamespace(
        create=lambda: blob("sdk").upload_from_string(b"x", if_generation_match=0, checksum=None),
        head=lambda: blob("old").reload(),
    )
    ours = SimpleNamespace(
        create=lambda: store.mutate("ours", ABSENT, Put(b"x")).raise_unless_applied(),
        head=lambda: direct.read(store.driver, "old", whole=False).token,
    )
    place.write("old")
    replies = []
    client._http.hooks["response"].append(lambda reply, **_: replies.append(reply))
    return SimpleNamespace(place=place, tokens=tokens, client=client, sdk=sdk, ours=ours, replies=replies)


@pytest.fixture(params=["sdk", "ours"])
def side(request, sides):
    return getattr(sides, request.param)


def heard(sides):
    return [(each.request.method, each.request.headers["authorization"], each.status_code) for each in sides.replies]


def test_the_proxy_and_the_headers_are_the_clients(sides):
    sides.sdk.create()
    sides.ours.create()
    theirs, ours = (sent.headers for sent in sides.place.relay.log)
    assert heard(sides)[0] == heard(sides)[1]
    for name in "user-agent", "x-goog-custom-audit-job":
        assert ours[name].strip() == theirs[name].strip()


def test_a_token_that_has_expired(sides, side):
    side.head()
    sides.tokens.expiry = datetime.fromisoformat("2020-01-01")
    side.create()
    assert heard(sides) == [("GET", "Bearer token-1", 200), ("POST", "Bearer token-2", 200)]


@pytest.mark.parametrize(("call", "method"), [("create", "POST"), ("head", "GET")])
def test_a_token_that_is_refused_early(sides, side, call, method):
    sides.place.relay.inject(Intercept(401), when=lambda sent: True)
    getattr(side, call)()
    assert heard(sides) == [(method, "Bearer token-1", 401), (method, "Bearer token-2", 200)]


@pytest.mark.parametrize("call", ["create", "head"])
def test_throttling(sides, side, call):
    sides.place.relay.inject(Intercept(429), when=lambda sent: True)
    getattr(side, call)()
    assert [status for *_, status in heard(sides)] == [429, 200]


def test_a_read_waits_as_long_as_the_server_asks(sides):
    sides.place.relay.inject(Intercept(429, {"Retry-After": "1"}), when=lambda sent: True)
    began = time.monotonic()
    sides.ours.head()
    assert time.monotonic() - began >= 1


def test_a_read_follows_a_redirect(sides, side):
    moved = sides.place.outsider.api_endpoint + "/storage/v1" + sides.place.blob("old").path
    sides.place.relay.inject(Intercept(307, {"Location": moved}), when=lambda sent: True)
    side.head()
    assert [status for *_, status in heard(sides)] == [307, 200]


def test_only_the_sdk_takes_a_write_to_another_address(sides):
    sides.place.relay.inject(
        Intercept(307, {"Location": "/moved"}), when=lambda sent: sent.path != "/moved", times=None
    )
    with pytest.raises(NotWritten, match="307"):
        sides.ours.create()
    assert sides.place.methods() == ["POST"]
    with pytest.raises(exceptions.NotFound):
        sides.sdk.create()


def test_only_the_sdk_takes_its_own_commit_for_a_conflict(sides):
    sides.place.relay.inject(DropReply())
    sides.ours.create()
    sides.place.relay.inject(DropReply())
    with pytest.raises(exceptions.PreconditionFailed):
        sides.sdk.create()


def test_the_sessions_hooks_see_each_request_and_reply(sides, side):
    seen = []
    sides.client._http.hooks["response"].append(lambda reply, **_: seen.append(reply.json()["size"]))
    sides.client._http.auth = lambda request: request.headers.update({"x-signed": "yes"}) or request
    side.create()
    assert (seen, sides.place.relay.log[0].headers["x-signed"]) == (["1"], "yes")


def test_a_hook_that_raises_does_not_hide_the_servers_answer(sides):
    sides.client._http.hooks["response"].append(lambda reply, **_: reply.raise_for_status())
    store = sides.place.open(client=sides.client)
    assert store.mutate("old", ABSENT, Put(b"")).status == "conflict"
    assert store.read("missing") is None


def test_responses_answers_in_the_servers_place(sides, side):
    address = f"{sides.client.api_endpoint}/upload/storage/v1/b/{sides.place.server.bucket}/o"
    with responses.RequestsMock() as double:
        double.post(address, json={"generation": "7", "metageneration": "1"})
        side.create()
        assert len(double.calls) == 1
    assert sides.place.methods() == []


def test_vcr_records_and_then_answers_in_the_servers_place(sides, side, tmp_path):
    sides.client._http.proxies = {}
    side.head()  # so that the pool holds a real connection
    for mode in "all", "none":
        with vcr.use_cassette(tmp_path / "cassette.yaml", record_mode=mode) as cassette:
            side.create()  # which the server would refuse the second time
    assert cassette.play_count == 1


def test_a_cassette_serves_a_replay_that_is_slower_than_its_recording(own_place, tmp_path):
    place = own_place()
    place.write("doc")
    place.relay.delay = 0.05
    for mode, pause in ("all", 0), ("none", 0.1):
        with vcr.use_cassette(tmp_path / "cassette.yaml", record_mode=mode) as cassette:
            store = place.open(client=place.server.client(place.relay.url))
            for _ in range(2):
                store.update("doc", lambda seen: Put(seen.body + b"!")).raise_unless_applied()
                time.sleep(pause)
    assert cassette.all_played


def test_a_requester_pays_bucket(own_place):
    place = own_place(billing={"requesterPays": True})
    with pytest.raises(ReadFailed, match="requester pays"):
        place.store.read("doc")
    place.outsider.bucket(place.server.bucket, "mine").blob(place.prefix + "doc").upload_from_string(b"x")
    store = place.open(user_project="mine", trust=False)
    assert store.update("doc", lambda seen: Put(seen.body + LARGE)).status == "applied"
    assert list(store.keys()) == ["doc"]
