"""The reference app, as any HTTP client sees it over a socket."""

import gzip
import json
import socket
import uuid

import httpx
import pytest

import ifmatch
from ifmatch import ABSENT, Put
from tests.servers.http_fixtures import http_site

CREATE = {"If-None-Match": "*"}
MERGE = {"Content-Type": "application/merge-patch+json"}
STEPS = {"Content-Type": "application/json-patch+json"}


@pytest.fixture(scope="module")
def shared_client():
    with httpx.Client(timeout=60) as client:
        yield client


@pytest.fixture
def web(http_app, shared_client):
    """A client of an empty folder, as an actor of its own."""
    with http_site(http_app) as site:
        shared_client.base_url = site.url
        shared_client.headers = {"Authorization": f"Bearer {uuid.uuid4().hex}"}
        yield shared_client


@pytest.fixture
def tags(web):
    """The stale and the current tag of "doc"."""
    stale = web.put("doc", json={"n": 0}, headers=CREATE).headers["ETag"]
    return {"stale": stale, "current": web.put("doc", json={"n": 1}, headers={"If-Match": stale}).headers["ETag"]}


def send(web, method, headers, name="doc"):
    return web.request(method, name, content=None if method == "DELETE" else b'{"n":2}', headers=MERGE | headers)


def test_a_resources_life(web):
    created = web.put("a/b c", content=b"one", headers=CREATE | {"Content-Type": "text/csv"})
    got, head = web.get("a/b c"), web.head("a/b c")
    assert (created.status_code, got.content, got.headers["Content-Type"]) == (201, b"one", "text/csv")
    assert created.headers["ETag"] == got.headers["ETag"] == head.headers["ETag"]
    assert (head.headers["Content-Type"], head.headers.get("Content-Length", "3")) == ("text/csv", "3")
    updated = web.put("a/b c", content=b"two", headers={"If-Match": got.headers["ETag"]})
    assert (updated.status_code, web.get("a/b c").headers["Content-Type"]) == (204, "text/csv")
    assert web.delete("a/b c", headers={"If-Match": updated.headers["ETag"]}).status_code == 204
    assert (web.get("a/b c").status_code, web.head("a/b c").status_code) == (404, 404)


@pytest.mark.parametrize("method", ["PUT", "PATCH", "DELETE"])
@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 428),
        ({"If-Match": "*"}, 428),
        ({"If-None-Match": "{stale}"}, 428),
        ({"If-Unmodified-Since": "Fri, 01 Jan 2100 00:00:00 GMT"}, 428),
        ({"If-Match": "{stale}"}, 412),
        ({"If-Match": "W/{current}"}, 412),
        ({"If-Match": ""}, 412),
        ({"If-Match": '""'}, 412),
        ({"If-Match": '"*"'}, 412),
        ({"If-Match": "no-quotes"}, 412),
        ({"If-Match": "*, {stale}"}, 412),
        ({"If-Match": '{stale}, "other", W/{current}'}, 412),
        ({"If-Match": "{current}", "If-None-Match": "*"}, 412),
        ({"If-Match": "{current}", "If-None-Match": "W/{current}"}, 412),
        ({"If-Match": "{current}", "If-None-Match": "no-quotes"}, 400),
        ({"If-Match": '"a",' * 33 + "{current}"}, 431),
        ({"If-Match": "{current}"}, 204),
        ({"If-Match": '"a,b" ,, {stale},{current} ,'}, 204),
        ({"If-Match": "{current}", "If-None-Match": "{stale}"}, 204),
    ],
    ids=lambda value: str(value)[:60],
)
def test_conditions(web, tags, method, headers, status):
    reply = send(web, method, {name: value.format(**tags) for name, value in headers.items()})
    assert reply.status_code == status
    assert (web.get("doc").headers.get("ETag") == tags["current"]) == (status != 204)
    if status != 204:
        assert reply.headers["Content-Type"] == "application/problem+json" and "ETag" not in reply.headers
    if status == 428:
        assert "send its ETag in If-Match" in reply.json()["detail"]


@pytest.mark.parametrize(("method", "status"), [("PUT", 412), ("PATCH", 428), ("DELETE", 428)])
def test_only_a_put_creates_and_only_once(web, tags, method, status):
    assert send(web, method, CREATE).status_code == status


@pytest.mark.parametrize(("method", "status"), [("PUT", 412), ("PATCH", 404), ("DELETE", 404)])
@pytest.mark.parametrize("condition", ["{current}", "*"])
def test_a_deleted_resource_stays_deleted(web, tags, method, status, condition):
    web.delete("doc", headers={"If-Match": tags["current"]})
    assert send(web, method, {"If-Match": condition.format(**tags)}).status_code == status
    assert web.get("doc").status_code == 404


def test_a_tag_of_another_resource_matches_nothing(web, tags):
    web.put("twin", json={"n": 1}, headers=CREATE)
    assert send(web, "PUT", {"If-Match": tags["current"]}, "twin").status_code == 412


@pytest.mark.parametrize("method", ["GET", "HEAD"])
def test_conditional_reads(web, tags, method):
    asked = [{"If-None-Match": f"W/{tags['current']}"}, {"If-None-Match": tags["stale"]}]
    asked += [{"If-Match": tags["stale"]}, {"If-Match": tags["current"]}, {"If-Match": "*"}]
    assert [web.request(method, "doc", headers=each).status_code for each in asked] == [304, 200, 412, 200, 200]


@pytest.mark.parametrize(
    ("headers", "body", "status", "after"),
    [
        (MERGE, '\ufeff{"é": 1.10}\r\n', 204, '{"n":1,"é":1.10}'),
        (STEPS, '[{"op": "replace", "path": "/n", "value": 2}]', 204, '{"n":2}'),
        (STEPS, '[{"op": "test", "path": "/n", "value": 2}]', 422, "test"),
        (STEPS, '[{"op": "remove", "path": "/x"}]', 422, "bad path"),
        (STEPS, "{}", 422, "array"),
        (MERGE, "{", 400, "not JSON"),
        (MERGE, "[" * 10_000, 400, "nested"),
        ({"Content-Type": "application/json"}, "{}", 415, "merge-patch"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_patches(web, tags, headers, body, status, after):
    reply = web.patch("doc", content=body, headers=headers | {"If-Match": tags["current"]})
    assert reply.status_code == status
    assert web.get("doc").text == (after if status == 204 else '{"n":1}')
    assert status == 204 or after in reply.json()["detail"]


@pytest.mark.parametrize(
    ("headers", "body", "status"),
    [
        ({"Content-Encoding": "gzip"}, gzip.compress(b"plain"), 201),
        ({"Content-Encoding": "gzip"}, b"plain", 400),
        ({"Content-Encoding": "br"}, b"plain", 415),
        ({"Content-Encoding": "base64"}, b"cGxhaW4=", 415),
        ({"Content-Encoding": "Identity"}, b"plain", 201),
        ({"Content-Range": "bytes 0-4/10"}, b"plain", 400),
    ],
    ids=["gzip", "not gzip", "br", "unregistered", "identity", "range"],
)
def test_a_body_is_stored_as_it_was_meant_or_not_at_all(web, headers, body, status):
    assert web.put("new", content=body, headers=CREATE | headers).status_code == status
    assert (web.get("new").content == b"plain") == (status == 201)


@pytest.mark.parametrize(("length", "reply"), [(10, b""), (10**12, b"HTTP/1.1 413")])
def test_a_body_that_does_not_come_writes_nothing(web, length, reply):
    url = web.base_url.join("new")
    with socket.create_connection((url.host, url.port), 60) as raw:
        head = f"PUT {url.path} HTTP/1.1\r\nHost: a\r\nIf-None-Match: *\r\nContent-Length: {length}\r\n\r\n"
        raw.sendall(head.encode() + b"half")
        if not reply:
            raw.shutdown(socket.SHUT_WR)
        assert raw.recv(12) == reply
    assert web.get("new").status_code == 404


def test_stored_content_cannot_run_and_nothing_is_cached(web):
    web.put("page", content=b"<script>1</script>", headers=CREATE | {"Content-Type": "text/html"})
    for reply in (web.get("page"), web.head("page"), web.get("missing"), web.get(""), web.put("page")):
        assert reply.headers["Content-Security-Policy"].startswith("sandbox; default-src 'none'")
        assert reply.headers["X-Content-Type-Options"] == "nosniff"
        assert reply.headers["Cache-Control"] == "no-store, no-transform"


@pytest.mark.parametrize("name", ["a/%2e%2e/b", "a//b", "a%00", "a%FF", "a%5C..%5Cb", "x" * 1025])
def test_a_bad_name_is_a_400(web, name):
    assert web.put(name, content=b"x", headers=CREATE).status_code == 400


def test_other_methods(web):
    assert web.post("doc").status_code == web.put("folder/", headers=CREATE).status_code == 405
    assert "merge-patch" in web.options("doc").headers["Accept-Patch"]


def test_listing_and_odd_names(web):
    stored = ["50%", "a b/é", "a b/😀?#", 'q"\u2028', "z\\y;x", "%2e%2e"]
    with ifmatch.open(str(web.base_url), trust=True) as store:
        for name in stored:
            store.mutate(name, ABSENT, Put(name)).raise_unless_applied()
        assert {name: store.read(name).body.decode() for name in store.keys()} == {n: n for n in stored}
        assert list(store.keys("a b/é")) == ["a b/é"]
        listed = list(store.keys())
        for index, name in enumerate(listed):
            assert list(store.keys(after=name)) == listed[index + 1 :]
        assert list(store.keys("a b/", after="a b/é")) == ["a b/😀?#"]
    assert web.get("", params={"after": "../up"}).status_code == 400
    assert [json.loads(line) for line in web.get("a b/").text.splitlines()] == ["é", "😀?#", None]


@pytest.mark.parametrize("method", ["PUT", "PATCH", "DELETE"])
@pytest.mark.parametrize("condition", ["{current}", "{stale}, {current}"])
def test_a_replay_gets_the_first_reply(web, tags, method, condition):
    headers = {"If-Match": condition.format(**tags), "Idempotency-Key": '"a \\"key\\""'}
    first, again = send(web, method, headers), send(web, method, headers)
    assert (first.status_code, again.status_code) == (204, 204)
    assert first.headers.get("ETag") == again.headers.get("ETag") == web.get("doc").headers.get("ETag")
    assert (first.headers.get("Idempotent-Replayed"), again.headers["Idempotent-Replayed"]) == (None, "true")


@pytest.mark.parametrize(
    "other",
    [
        {"url": "other"},
        {"content": b"C"},
        {"headers": {"If-Match": '"1"', "Idempotency-Key": "7"}},
        {"headers": CREATE | {"Idempotency-Key": '"7"', "Content-Type": "a/b"}},
    ],
)
def test_a_key_with_another_request_is_a_422(web, other):
    request = {"url": "new", "content": b"B", "headers": CREATE | {"Idempotency-Key": "7"}}
    assert web.put(**request).status_code == 201
    reply = web.put(**request | other)
    assert (reply.status_code, web.get("new").content, web.get("other").status_code) == (422, b"B", 404)
    assert "already used" in reply.text


def test_keys_are_scoped_to_the_actor(web):
    headers = CREATE | {"Idempotency-Key": "7", "Ifmatch-Request": "mine"}
    tag = web.put("new", content=b"x", headers=headers).headers["ETag"]
    eve = {"Authorization": f"Bearer {uuid.uuid4().hex}"}
    assert web.put("new", content=b"x", headers=headers | eve).status_code == 412
    ours, hers = (web.get("new?operation=7", headers={"Ifmatch-Request": "mine"} | who).json() for who in ({}, eve))
    assert ours == {"state": "committed", "request": "mine", "etag": tag, "retention_seconds": 7 * 86400}
    assert hers["state"] == "none"


def test_a_get_seals_nothing_and_a_post_does(web):
    label = {"Ifmatch-Request": "mine"}
    states = [web.request(each, "new?operation=7", headers=label).json()["state"] for each in ("GET", "POST", "GET")]
    assert states == ["none", "sealed", "sealed"]
    assert web.put("new", content=b"x", headers=CREATE | label | {"Idempotency-Key": "7"}).status_code == 422
    assert web.get("new").status_code == 404


@pytest.mark.parametrize(
    "headers",
    [
        *({"Idempotency-Key": key} for key in ("", '""', "a, b", '"open', "x" * 256, "é".encode())),
        {"Ifmatch-Request": "without-its-key"},
        {"Idempotency-Key": "7", "Ifmatch-Request": "a.b"},
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_key_that_cannot_be_kept_is_refused(web, headers):
    assert web.put("new", content=b"x", headers=CREATE | headers).status_code == 400


@pytest.mark.parametrize("kind", ["application/json", "Application/JSON; charset=utf-8", "application/fhir+json"])
@pytest.mark.parametrize(
    ("body", "status"), [("{not json", 400), ("", 400), ("NaN", 400), ('\ufeff{"a":1.10}\r\n', 201)]
)
def test_what_is_labelled_json_must_be_json(web, kind, body, status):
    assert web.put("new", content=body, headers=CREATE | {"Content-Type": kind}).status_code == status
    got = web.get("new")
    assert got.content == body.encode() if status == 201 else got.status_code == 404
