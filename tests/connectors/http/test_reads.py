import gzip
import zlib

import pytest

from ifmatch import ABSENT, Attributes, Delete, NotWritten, Put, ReadFailed
from ifmatch.limits import MAX_READ
from ifmatch.toolkit import retries

from .api import Reply


def test_every_request_asks_for_the_origins_own_bytes(api, store):
    store.mutate("doc", store.read("doc").version, Put("x")).raise_unless_applied()
    assert api.methods == ["GET", "HEAD", "PUT"]
    for request in api.requests:
        assert request.headers.get_all("Accept-Encoding") == ["identity"]
        assert request.headers["Cache-Control"] == (None if request.method == "PUT" else "no-cache, no-transform")


@pytest.mark.parametrize("tag", ['W/"1"', 'w/"1"', "*", "", '""', '"a", "b"', "a,b", None])
def test_a_tag_that_names_no_one_state_is_no_version(api, store, tag):
    api.stored["/base/doc"].headers["ETag"] = tag
    seen = store.read("doc")
    assert (seen.body, seen.version) == (b'{"n": 1}', None)
    assert store.mutate("doc", seen, Put("x")).status == "missing_precondition"
    assert api.writes == []


@pytest.mark.parametrize("tag", ['"plain"', "unquoted-17", '"with, comma"', '"caf\xe9"', '"\xc3\xa9"', '"a\\b"'])
def test_a_tag_goes_back_exactly_as_it_came(api, store, tag):
    api.stored["/base/doc"].headers["ETag"] = tag
    assert store.mutate("doc", store.read("doc").version, Put("x")).status == "applied"
    assert api.writes[0].headers["If-Match"] == tag


@pytest.mark.parametrize("status", [404, 410])
def test_missing(api, store, status):
    api.quirk = lambda request: Reply(status)
    assert store.read("doc") is None


@pytest.mark.parametrize(
    ("status", "reason"),
    [
        (401, "forbidden"),
        (403, "forbidden"),
        (429, "throttled"),
        (503, "unreachable"),
        (202, "invalid"),
        (203, "invalid"),
        (206, "invalid"),
        (304, "invalid"),
    ],
)
def test_no_other_status_means_missing_or_found(api, store, status, reason):
    api.quirk = lambda request: Reply(status, {"ETag": '"1"', "X-Request-Id": "r-7"})
    with pytest.raises(ReadFailed) as caught:
        store.read("doc")
    assert (caught.value.reason, caught.value.provider.status) == (reason, status)
    assert caught.value.provider.request_id == "r-7"


@pytest.mark.parametrize("status", [200, 404])
def test_a_cached_reply_is_refused(api, store, status):
    api.quirk = lambda request: Reply(status, {"ETag": '"1"', "Age": "30"})
    with pytest.raises(ReadFailed, match="a cache answered"):
        store.read("doc")


def test_a_cache_miss_is_taken(api, store):
    api.stored["/base/doc"].headers["Age"] = "0"
    assert store.read("doc").json() == {"n": 1}


@pytest.mark.parametrize(("coding", "pack"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
def test_a_body_compressed_against_our_wish_is_read_and_saved_plain(api, store, coding, pack):
    @api.on("GET", "HEAD")
    def compressing(request):
        reply = api.rightly(request)
        return Reply(200, reply.headers | {"Content-Encoding": coding}, pack(reply.body))

    assert store.update("doc", lambda seen: Put.json({"n": seen.json()["n"] + 1})).status == "applied"
    assert (api.body("doc"), api.writes[0].headers["Content-Encoding"]) == (b'{"n": 2}', None)
    assert store.read("doc").json() == {"n": 2}


def test_what_follows_a_deflate_stream_is_not_dropped(api, store):
    api.on("GET")(lambda _: Reply(200, {"ETag": '"1"', "Content-Encoding": "deflate"}, zlib.compress(b"half") * 2))
    with pytest.raises(ReadFailed, match="more follows its end"):
        store.read("doc")


def test_a_stored_encoding_agrees_with_its_body(api, store):
    store.mutate("packed", ABSENT, Put("text", attributes=Attributes("text/plain", "gzip"))).raise_unless_applied()
    assert gzip.decompress(api.body("packed")) == b"text"
    store.update("packed", lambda seen: Put(seen.body + b"!")).raise_unless_applied()
    assert api.body("packed") == b"text!"
    assert "Content-Encoding" not in api.stored["/base/packed"].headers


def test_where_there_are_no_ranges_a_compressed_files_name_tells(api, store):
    api.put("doc.json.gz", gzip.compress(b"[]"))

    @api.on("GET", "HEAD")
    def labelling_by_name(request):
        reply = api.rightly(request)
        return Reply(200, reply.headers | {"Content-Encoding": "gzip"}, reply.body)

    store.update("doc.json.gz", lambda seen: Put.json([*seen.json(), 1])).raise_unless_applied()
    assert store.read("doc.json.gz").json() == [1]


def test_a_tag_that_compression_altered_is_not_called_a_conflict(api, store):
    @api.on("GET", "HEAD")
    def like_apache(request):
        reply = api.rightly(request)
        tag = reply.headers["ETag"][:-1] + '-gzip"'
        return Reply(200, {"ETag": tag, "Content-Encoding": "gzip"}, gzip.compress(reply.body))

    with pytest.raises(NotWritten, match="keeps refusing the very version"):
        store.mutate("doc", store.read("doc"), Put("x"))


def test_an_unknown_encoding_is_named(api, store):
    api.put("doc", b"\x1b\x00", content_encoding="br")
    with pytest.raises(ReadFailed, match="'br'"):
        store.read("doc")


def test_a_body_past_the_limit_is_refused_by_its_length(api, store):
    # None of the body is sent, so a read of it would wait for the timeout.
    api.quirk = lambda request: Reply(200, {"Content-Length": MAX_READ + 1})
    with pytest.raises(ReadFailed) as caught:
        store.read("doc")
    assert (caught.value.reason, api.methods) == ("too_large", ["GET"])


def test_a_body_of_no_stated_length_is_refused_as_it_passes_the_limit(api, store, monkeypatch):
    monkeypatch.setattr("ifmatch.limits.MAX_READ", 1000)
    endless = b"3e9\r\n" + b"x" * 1001 + b"\r\n"
    api.quirk = lambda request: Reply(200, {"Content-Length": None, "Transfer-Encoding": "chunked"}, endless)
    with pytest.raises(ReadFailed) as caught:
        store.read("doc")
    assert caught.value.reason == "too_large"


def test_a_body_that_breaks_off_is_no_snapshot(api, store):
    api.quirk = lambda request: Reply(200, {"Content-Length": 100, "Connection": "close", "ETag": '"1"'}, b"half")
    with pytest.raises(ReadFailed) as caught:
        store.read("doc")
    assert caught.value.reason == "unreachable"


def test_a_write_by_snapshot_is_one_request(api, store):
    seen = store.read("doc")
    api.requests.clear()
    store.mutate("doc", seen, Put("x")).raise_unless_applied()
    assert api.methods == ["PUT"]


def test_a_write_by_version_downloads_no_body_and_a_delete_reads_nothing(api, store):
    version = store.read("doc").version
    api.requests.clear()
    version = store.mutate("doc", version, Put("x")).new_version
    store.mutate("doc", version, Delete()).raise_unless_applied()
    assert api.methods == ["HEAD", "PUT", "DELETE"]


@pytest.mark.parametrize(
    "reply", [Reply(405), Reply(501), Reply(404), Reply(403), Reply(200), Reply(200, {"ETag": '"r1"'})], ids=str
)
def test_a_server_without_a_full_head_is_asked_by_get(api, store, reply):
    api.on("HEAD")(lambda request: reply)
    version = store.read("doc").version
    api.requests.clear()
    for body in "ab":
        version = store.mutate("doc", version, Put(body)).raise_unless_applied().new_version
    assert api.methods == ["HEAD", "GET", "PUT", "GET", "PUT"]
    assert api.stored["/base/doc"].headers["Content-Type"] == "application/json"


def test_the_get_that_stands_in_for_head_leaves_a_large_body_unread(api, store):
    api.on("HEAD")(lambda request: Reply(405))
    api.on("GET")(lambda request: Reply(200, {"Content-Length": 10**7, "ETag": '"1"'}))
    assert store.driver.head("doc").token == '"1"'


@pytest.mark.parametrize("reply", [Reply(200, {"Content-Type": "text/html"}, b"<li>doc"), Reply(404), Reply(405)])
def test_another_servers_index_is_no_listing(api, store, reply):
    api.quirk = lambda request: reply
    with pytest.raises(ReadFailed) as caught:
        list(store.keys())
    assert caught.value.reason == "unsupported"


def test_a_listing_that_was_cut_short_is_an_error(api, store):
    api.quirk = lambda request: Reply(200, {"Content-Type": "application/vnd.ifmatch.keys"}, b'"a"\n"b"\n')
    with pytest.raises(ReadFailed, match="broke off"):
        list(store.keys())


def test_a_listing_that_has_not_begun_is_tried_again(api, store):
    replies = iter([Reply(503), Reply(200, {"Content-Type": "application/vnd.ifmatch.keys"}, b'"a"\n"b"\nnull\n')])
    api.quirk = lambda request: next(replies)
    assert list(store.keys()) == ["a", "b"]


def test_a_server_that_ignores_after_repeats_no_name(api, store):
    api.quirk = lambda request: Reply(200, {"Content-Type": "application/vnd.ifmatch.keys"}, b'"a"\n"b"\nnull\n')
    with pytest.raises(ReadFailed, match="cannot resume"):
        list(store.keys(after="a"))


@pytest.mark.parametrize("status", [429, 503, 421, 425])
@pytest.mark.parametrize("read", [lambda store: store.read("doc"), lambda store: store.driver.head("doc")])
def test_a_read_waits_as_long_as_the_server_asks(api, store, monkeypatch, status, read):
    waits = []
    monkeypatch.setattr(retries.time, "sleep", waits.append)
    api.quirk = lambda request: api.rightly(request) if waits else Reply(status, {"Retry-After": "7"})
    assert retries.retried(lambda: read(store)) and waits == [7]
