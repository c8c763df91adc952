"""Bare boto3 and the connector get the same client, hooks and faults. They differ only where a promise requires."""

import contextlib
import io
import json
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from unittest import mock

import boto3
import botocore.credentials
import pytest
import vcr
from botocore.config import Config
from botocore.exceptions import ClientError, ReadTimeoutError
from botocore.stub import ANY, Stubber
from moto import mock_aws
from opentelemetry.instrumentation.botocore import BotocoreInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import ifmatch
from ifmatch import ABSENT, Delete, MergePatch, NotWritten, OpenFailed, Put
from ifmatch.toolkit import direct
from ifmatch_conformance.relay import DropReply, DropRequest, Forward, Intercept
from ifmatch_s3 import S3Driver
from tests.servers.processes import free_port
from tests.servers.s3_fixtures import S3Server

from .places import XML, error, is_put


@pytest.fixture
def place(place_on, moto):
    return place_on(moto)


def bare(place, client, name):
    client.put_object(**place.at(name), Body=b"x", IfNoneMatch="*", ContentType="text/plain")


def ours(place, client, name):
    place.open(client).mutate(name, ABSENT, Put(b"x", content_type="text/plain")).raise_unless_applied()


def compared(scene):
    """What `scene(create)` gives for each of the two, which must be the same."""
    theirs, mine = scene(bare), scene(ours)
    assert mine == theirs
    return mine


def signers(client):
    """The key and region of each request that leaves the client."""

    def note(request, **_):
        key, _, region, *_ = request.headers["Authorization"].decode().partition("Credential=")[2].split("/")
        seen.append((key, region))

    seen = []
    client.meta.events.register("before-send.s3", note)
    return seen


def test_the_request_is_the_same_but_for_expect_and_the_trail(place, monkeypatch):
    monkeypatch.setenv("AWS_LAMBDA_FUNCTION_NAME", "worker")
    monkeypatch.setenv("_X_AMZN_TRACE_ID", "Root=1-abc")
    for create in (bare, ours):
        create(place, place.client, create.__name__)
    theirs, mine = (dict(seen.headers) for seen in place.relay.log)
    assert (theirs.pop("expect"), mine["x-amzn-trace-id"]) == ("100-continue", "Root=1-abc")
    assert mine.pop("x-amz-meta-ifmatch-trail")
    each_time = dict.fromkeys(("authorization", "x-amz-date", "amz-sdk-invocation-id", "user-agent"))
    assert mine | each_time == theirs | each_time


@pytest.mark.parametrize("refused", [False, True])
def test_every_hook_runs_as_often_and_in_the_same_order(place, refused):
    def scene(create):
        client, events = place.server.client(), []
        for event in (
            "provide-client-params",
            "before-call",
            "before-sign",
            "before-send",
            "needs-retry",
            "after-call",
        ):
            client.meta.events.register(f"{event}.s3.PutObject", lambda event_name, **_: events.append(event_name))
        if refused:
            place.put(create.__name__)
        with contextlib.suppress(ClientError, ifmatch.NotApplied):
            create(place, client, create.__name__)
        return events

    assert len(compared(scene)) == 6


@pytest.mark.parametrize("event", ["provide-client-params", "before-parameter-build"])
def test_a_hook_sets_the_kms_key(place, event):
    def encrypt(params, **_):
        params.update(ServerSideEncryption="aws:kms", SSEKMSKeyId="ours")

    def scene(create):
        create(place, place.client, create.__name__)
        return place.raw.head_object(**place.at(create.__name__))["SSEKMSKeyId"]

    place.client.meta.events.register(f"{event}.s3.PutObject", encrypt)
    assert compared(scene) == "ours"
    old = place.put("k", ServerSideEncryption="aws:kms", SSEKMSKeyId="old")
    place.store.mutate("k", old, Put("second")).raise_unless_applied()
    assert place.raw.head_object(**place.at("k"))["SSEKMSKeyId"] == "ours"


def test_a_write_that_a_hook_changed_claims_no_whole_state(place):
    place.client.meta.events.register(
        "provide-client-params.s3.PutObject", lambda params, **_: params.update(Tagging="a=b")
    )
    assert place.store.driver.write(direct.attempt_of("k", None, b"x")).state.body is None


@pytest.mark.parametrize("event", ["provide-client-params", "before-sign"])
def test_the_trail_gives_way_to_metadata_that_a_hook_adds(place_on, minio, event):
    def add(params=None, request=None, **_):
        if request:
            request.headers["x-amz-meta-note"] = note
        else:
            params["Metadata"]["note"] = note

    place, note = place_on(minio), "x" * 1900
    place.put("k")
    for number in range(8):
        place.store.update("k", lambda _, number=number: Put(str(number))).raise_unless_applied()
    place.client.meta.events.register(f"{event}.s3.PutObject", add)
    place.relay.inject(DropReply())
    assert place.store.update("k", lambda _: Put("last")).status == "applied"
    assert place.store.read("k").metadata == {"note": note}


def test_a_hook_can_change_the_key_and_the_checksum(place):
    def move(params, **_):
        params["Key"] += ".moved"

    place.client.meta.events.register("provide-client-params.s3.PutObject", move)
    place.client.meta.events.register(
        "provide-client-params.s3.PutObject", lambda params, **_: params.update(ChecksumAlgorithm="SHA256")
    )
    ours(place, place.client, "k")
    assert place.names() == ["k.moved"] and "x-amz-checksum-sha256" in place.sent(is_put)[0].headers


def test_a_call_that_a_hook_makes_on_the_way_is_the_callers_own(place):
    def audit(params, **_):
        if params["Key"].endswith("/k"):
            place.client.put_object(**place.at("audit"), Body=b"x")

    place.client.meta.events.register("before-parameter-build.s3.PutObject", audit)
    place.relay.inject(DropReply(), times=1)
    place.relay.inject(DropReply(), when=lambda seen: is_put(seen) and seen.path.endswith("/k"))
    ours(place, place.client, "k")
    sent = [(seen.path.rpartition("/")[2], "expect" in seen.headers) for seen in place.sent(is_put)]
    assert sent == [("audit", True), ("audit", True), ("k", False)]


def test_tracing_sees_the_same_spans(place):
    def scene(create):
        spans.clear()
        with provider.get_tracer("test").start_as_current_span("job") as job:
            create(place, place.client, create.__name__)
        call, _ = spans.get_finished_spans()
        return call.name, call.status.is_ok, call.attributes["http.status_code"], call.parent == job.get_span_context()

    spans, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    BotocoreInstrumentor().instrument(tracer_provider=provider)
    try:
        assert compared(scene) == ("S3.PutObject", True, 200, True)
    finally:
        BotocoreInstrumentor().uninstrument()


@pytest.mark.parametrize("mode", ["legacy", "standard", "adaptive"])
def test_throttling_is_waited_out(place, mode):
    def scene(create):
        place.relay.clear()
        place.relay.inject(Intercept(503, XML, error("SlowDown")))
        create(place, place.server.client(endpoint_url=place.relay.url, config=config), create.__name__)
        return [seen.status for seen in place.sent(is_put)]

    config = Config(retries={"mode": mode})
    assert compared(scene) == [None, 200]


def test_a_proxy_carries_the_request(place):
    def scene(create):
        place.relay.clear()
        create(place, place.server.client(config=Config(proxies={"http": place.relay.proxy_url})), create.__name__)
        return [(seen.method, seen.status) for seen in place.relay.log]

    assert compared(scene) == [("PUT", 200)]


def test_a_region_redirect_is_followed_and_remembered(place):
    def scene(create):
        client = place.server.client(endpoint_url=place.relay.url)
        seen = signers(client)
        place.relay.inject(Intercept(301, XML | {"x-amz-bucket-region": "eu-west-3"}, error("PermanentRedirect")))
        for suffix in "12":
            create(place, client, create.__name__ + suffix)
        return [region for _, region in seen]

    assert compared(scene) == ["us-east-1", "eu-west-3", "eu-west-3"]


@pytest.fixture
def keys_from_a_process(place, settings, tmp_path):
    """A profile whose credential process prints what was last given to the function that this yields."""

    def give(key):
        expires = (datetime.now(UTC) + timedelta(hours=9)).isoformat()
        keys = {"AccessKeyId": key, "SecretAccessKey": "dummy", "SessionToken": key, "Expiration": expires}
        (tmp_path / "keys").write_text(json.dumps({"Version": 1, **keys}))

    (tmp_path / "config").write_text(f"[default]\ncredential_process = cat {tmp_path / 'keys'}\n")
    unset = {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}
    settings(place.server, AWS_CONFIG_FILE=str(tmp_path / "config"), AWS_ENDPOINT_URL_S3=place.relay.url, **unset)
    return give


def test_an_early_expired_token_is_renewed_wherever_boto3_renews_it(place, settings, tmp_path):
    def scene(create):
        client = boto3.Session(profile_name="role").client("s3", config=Config(retries={"mode": "standard"}))
        seen = signers(client)
        expired = Intercept(400, XML, error("ExpiredToken"))
        place.relay.clear()
        place.relay.inject(expired, when=lambda _: seen[-1] == seen[0], times=None)
        with contextlib.suppress(ClientError, NotWritten):
            create(place, client, create.__name__)
        return len(set(seen)), create.__name__ in place.names()

    role = "[profile role]\nrole_arn = arn:aws:iam::123456789012:role/worker\ncredential_source = Environment\n"
    (tmp_path / "config").write_text(role)
    settings(place.server, AWS_CONFIG_FILE=str(tmp_path / "config"), AWS_ENDPOINT_URL_S3=place.relay.url)
    renews = hasattr(botocore.credentials, "invalidate_rejected_credentials")
    assert compared(scene) == ((2, True) if renews else (1, False))


def test_credentials_that_the_client_has_renewed_get_the_request_again(place):
    def fetch():
        expires = datetime.now(UTC) + timedelta(minutes=1)  # so near that boto3 asks before each request
        return {"access_key": keys[-1], "secret_key": "dummy", "token": "dummy", "expiry_time": expires.isoformat()}

    keys, session = ["old"], botocore.session.get_session()
    credentials = botocore.credentials.DeferredRefreshableCredentials(fetch, "test")
    session.register_component("credential_provider", mock.Mock(load_credentials=lambda: credentials))
    client = session.create_client("s3", "us-east-1", endpoint_url=place.relay.url)
    seen = signers(client)
    place.relay.inject(Intercept(400, XML, error("ExpiredToken"), before=lambda: keys.append("new")))
    ours(place, client, "k")
    assert [key for key, _ in seen] == ["old", "new"]


@pytest.mark.parametrize("first", ["read", "write"])
@pytest.mark.parametrize("source", ["process", "file"])
def test_our_own_client_looks_at_the_source_again(place, keys_from_a_process, tmp_path, monkeypatch, source, first):
    def give(key):
        keys_from_a_process(key)
        if source == "file":
            (tmp_path / "shared").write_text(f"[default]\naws_access_key_id = {key}\naws_secret_access_key = dummy\n")

    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "shared"))
    give("old")
    store = place.open(None)
    seen = signers(store.driver.transport.client)
    place.relay.inject(Intercept(400, XML, error("ExpiredToken")), when=lambda _: seen[-1][0] == "old", times=None)
    with pytest.raises(NotWritten, match=r"forbidden.*ExpiredToken"):
        store.mutate("k", ABSENT, Put("x"))
    assert len(seen) == 1
    give("new")
    assert first == "write" or store.read("k") is None
    assert store.mutate("k", ABSENT, Put("x")).status == "applied"


def test_renewal_never_changes_to_another_source(place, keys_from_a_process, monkeypatch):
    keys_from_a_process("old")
    store = place.open(None)
    seen = signers(store.driver.transport.client)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "administrator")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
    place.relay.inject(Intercept(400, XML, error("ExpiredToken")), times=None)
    with pytest.raises(NotWritten, match="forbidden"):
        store.mutate("k", ABSENT, Put("x"))
    assert {key for key, _ in seen} == {"old"}


def test_a_lost_reply_is_where_they_must_differ(place):
    place.relay.inject(DropReply())
    with pytest.raises(ClientError, match="PreconditionFailed"):
        bare(place, place.client, "theirs")
    place.relay.inject(DropReply())
    ours(place, place.client, "ours")
    assert [seen.status for seen in place.sent(is_put)] == [200, 412, 200]


def test_a_hook_that_asks_for_a_retry_gets_no_second_write(place):
    place.client.meta.events.register("needs-retry.s3.PutObject", lambda attempts, **_: 0 if attempts < 3 else None)
    place.put("k")
    assert place.store.mutate("k", ABSENT, Put("x")).status == "conflict"
    assert len(place.sent(is_put)) == 1


@pytest.mark.parametrize("missed", ["claim", "send-once", "no-retry"])
def test_no_one_hook_alone_stands_between_a_lost_reply_and_a_lie(place, missed):
    event = {"claim": "provide-client-params.*.*", "send-once": "request-created", "no-retry": "needs-retry.*.*"}
    place.client.meta.events.unregister(event[missed], unique_id=f"ifmatch-{missed}")
    place.relay.inject(DropReply())
    assert place.store.mutate("k", ABSENT, Put("x")).from_receipt
    assert len(place.sent(is_put)) == 1


def test_the_callers_call_keeps_its_retries_while_ours_is_in_flight(place):
    def theirs():
        place.relay.inject(DropRequest())
        return place.client.put_object(**place.at("theirs"), Body=b"x")["ResponseMetadata"]["RetryAttempts"]

    retried = []
    place.relay.inject(Forward(before=lambda: retried.append(theirs())))
    assert place.store.mutate("k", ABSENT, Put("x")).status == "applied"
    assert retried == [1]


def test_our_failures_do_not_spend_the_callers_retry_quota(place):
    client = place.server.client(endpoint_url=place.relay.url, config=Config(retries={"mode": "standard"}))
    driver = place.open(client).driver
    place.relay.inject(Intercept(500, XML, error("InternalError")), times=111)
    for _ in range(110):
        driver.write(direct.attempt_of("k", None, b"x"))
    assert client.put_object(**place.at("k"), Body=b"x")["ResponseMetadata"]["RetryAttempts"] == 1


def test_stores_can_be_opened_on_a_client_that_other_threads_use(place):
    def call():
        while not done.is_set():
            place.client.head_object(**place.at("k"))

    place.put("k")
    client, done = place.server.client(), threading.Event()
    place.client = client
    with ThreadPoolExecutor(3) as pool:
        calls = [pool.submit(call) for _ in range(3)]
        try:
            bodies = {place.open(client).read("k").body for _ in range(5)}
        finally:
            done.set()
    assert (bodies, [each.result() for each in calls]) == ({b"first"}, [None] * 3)


@pytest.mark.parametrize("kind", [TimeoutError, RuntimeError])
@pytest.mark.parametrize("call", [lambda store: store.read("k"), lambda store: store.mutate("k", ABSENT, Put("x"))])
def test_a_signal_handlers_exception_reaches_the_caller(place, kind, call):
    def handler(number, frame):
        raise kind("time is up")

    def interrupt():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        raised.wait(60)

    before, raised = signal.signal(signal.SIGUSR1, handler), threading.Event()
    place.relay.inject(DropRequest(after=interrupt), when=bool)
    try:
        with pytest.raises(kind, match="time is up"):
            call(place.store)
    finally:
        raised.set()
        signal.signal(signal.SIGUSR1, before)


# Test doubles. The relay behind each shows that nothing reached a socket.


def test_stubber_answers_every_kind_of_call(place):
    at, store = place.at("k"), place.store
    stored = {"ETag": '"1"', "ContentType": "application/json", "Metadata": {"team": "a"}, "BucketKeyEnabled": True}
    sent = {"Body": b'{"a": 2}', "IfMatch": '"1"', "ContentType": "application/json", "BucketKeyEnabled": True}
    with Stubber(place.client) as stubber:
        stubber.add_client_error("get_object", "NoSuchKey")
        assert store.read("k") is None
        stubber.add_response("get_object", stored | {"Body": io.BytesIO(b'{"a": 1}')})
        stubber.add_response(
            "put_object", {"ETag": '"2"'}, at | sent | {"Metadata": {"team": "a", "ifmatch-trail": ANY}}
        )
        version = store.update("k", lambda _: MergePatch({"a": 2})).raise_unless_applied().new_version
        stubber.add_response("head_object", {"ETag": '"2"'})
        stubber.add_response("delete_object", {}, at | {"IfMatch": '"2"'})
        assert store.mutate("k", version, Delete()).status == "applied"
        stubber.add_client_error("head_object", "404")
        assert store.mutate("k", version, Delete()).status == "target_missing_or_replaced"
        stubber.add_client_error("put_object", "PreconditionFailed")
        stubber.add_response("get_object", stored | {"Body": io.BytesIO(b"theirs")})
        assert store.mutate("k", ABSENT, Put("x")).current.body == b"theirs"
        stubber.add_response("list_objects_v2", {"Contents": [{"Key": at["Key"]}]})
        assert list(store.keys()) == ["k"]
        stubber.assert_no_pending_responses()
        with pytest.raises(NotWritten, match="Unexpected API Call"):
            store.mutate("k", ABSENT, Put("x"))
    assert place.relay.count == 0


@pytest.mark.parametrize(("reply_takes", "plan_takes"), [(0.03, 0), (0, 0.03)])
def test_stubber_sees_the_same_calls_whatever_takes_longer(place, reply_takes, plan_takes):
    def plan(seen):
        time.sleep(plan_takes)
        return Put(seen.body + b"!")

    place.client.meta.events.register("before-parameter-build", lambda **_: time.sleep(reply_takes))
    with Stubber(place.client) as stubber:
        for _ in range(5):
            stubber.add_response("get_object", {"ETag": '"1"', "Body": io.BytesIO(b"x")})
            stubber.add_response("put_object", {"ETag": '"2"'})
        for _ in range(4):
            place.store.update("k", plan).raise_unless_applied()
        place.store.mutate("k", place.store.read("k"), Put("y")).raise_unless_applied()
        stubber.assert_no_pending_responses()


def test_a_cassette_serves_a_replay_that_is_slower_than_its_recording(place, tmp_path):
    place.put("k")
    place.relay.delay = 0.05
    for mode, pause in ("all", 0), ("none", 0.1):
        with vcr.use_cassette(str(tmp_path / "tape.yaml"), record_mode=mode) as cassette:
            store = place.open(place.server.client(endpoint_url=place.relay.url))
            for _ in range(2):
                store.update("k", lambda seen, pause=pause: time.sleep(pause) or Put(seen.body + b"!"))
                time.sleep(pause)
    assert cassette.all_played
    assert place.body("k") == b"first!!"


def test_a_patched_method_takes_the_write(place):
    with mock.patch.object(place.client, "put_object", return_value={"ETag": '"1"'}) as put:
        assert place.store.mutate("k", ABSENT, Put("x")).status == "applied"
    assert (put.call_args.kwargs["IfNoneMatch"], place.relay.count) == ("*", 0)


def test_what_a_wrapper_raises_is_no_promise(place):
    with mock.patch.object(place.client, "put_object", side_effect=ReadTimeoutError(endpoint_url="")):
        assert place.store.mutate("k", ABSENT, Put("x")).status == "unknown_outcome"


def test_a_client_that_is_all_mock_is_refused_by_name():
    with pytest.raises(OpenFailed, match="Stubber"):
        S3Driver("bucket", client=mock.Mock())


def test_mock_aws_serves_a_store_with_default_settings(settings):
    nobody = S3Server("nobody", f"http://127.0.0.1:{free_port()}")
    settings(nobody, MOTO_S3_CUSTOM_ENDPOINTS=nobody.endpoint)
    with mock_aws():
        boto3.Session().client("s3").create_bucket(Bucket="bucket")
        with ifmatch.open("s3://bucket") as store:
            created = store.mutate("k", ABSENT, Put.json({"a": 1}))
            assert store.mutate("k", created.new_version, MergePatch({"a": 2})).status == "applied"
            assert store.read("k").json() == {"a": 2}


def test_vcr_records_and_replays(place, tmp_path):
    counts = []
    for mode in ("all", "none"):
        with vcr.use_cassette(str(tmp_path / "tape.yaml"), record_mode=mode):
            store = place.open(place.server.client(endpoint_url=place.relay.url))
            assert store.mutate("k", ABSENT, Put("x")).status == "applied"
            assert store.read("k").body == b"x"
        counts.append(place.relay.count)
    assert counts[0] == counts[1] > 0


def test_a_small_upload_leaves_in_one_piece(place, monkeypatch):
    store, sent, sendall = place.open(place.server.client()), [], socket.socket.sendall
    monkeypatch.setattr(socket.socket, "sendall", lambda self, data: sent.append(bytes(data)) or sendall(self, data))
    store.mutate("small", ABSENT, Put(b"the body")).raise_unless_applied()
    assert any(each.startswith(b"PUT ") and each.endswith(b"\r\n\r\nthe body") for each in sent)
    assert store.read("small").body == b"the body"
