"""What nginx and Apache do with conditions and compression, and what the connector makes of it."""

import gzip
import json
import os
import re
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

import ifmatch
from ifmatch import ABSENT, Delete, MergePatch, NotWritten, Put
from ifmatch._probe import checks
from ifmatch._probe.scratch import Scratch
from ifmatch._probe.threads import side_by_side
from tests.servers.http_fixtures import EVENT, http_site

TEXT = json.dumps({"text": "worth compressing " * 100})


def folder_of(server, site):
    return server.files / site.url.split("/")[-2]


def old_file(server, site):
    """Apache's tag is strong once a file is a second old."""
    (path := folder_of(server, site) / "doc").write_text(TEXT)
    os.utime(path, (time.time() - 60,) * 2)
    return path


@pytest.mark.parametrize("kind", ["create", "update", "delete"])
@pytest.mark.parametrize(("server", "cause"), [("http_nginx", "existing|stale-"), ("http_apache", "race-")])
def test_the_probe_keeps_writes_off(request, server, cause, kind):
    server = request.getfixturevalue(server)
    with http_site(server) as site, ifmatch.open(site.url) as store:
        path, seen = old_file(server, site), store.read("doc")
        write = {"create": ("new", ABSENT, Put("x")), "update": ("doc", seen, Put("x"))}
        with pytest.raises(NotWritten, match=f"unenforced.*this server (let|accepted).*({cause})"):
            store.mutate(*write.get(kind, ("doc", seen, Delete())))
        assert (list(path.parent.iterdir()), path.read_text()) == ([path], TEXT)


def test_the_probes_race_catches_apache_in_nearly_every_round(http_apache):
    # The probe is fooled only if all of its rounds are.
    with http_site(http_apache) as site, ifmatch.open(site.url) as store:
        scratch = Scratch(store.driver, lambda: False)

        def races():
            return sum(scratch.missing().write(checks.RACERS) > 1 for _ in range(30 // checks.RACES_AT_ONCE))

        assert sum(side_by_side([races] * checks.RACES_AT_ONCE)) >= 27


@pytest.mark.parametrize("server", ["http_nginx", "http_apache"])
def test_a_put_gets_no_tag_and_so_no_version(request, server):
    with http_site(request.getfixturevalue(server)) as site, ifmatch.open(site.url, trust=True) as store:
        outcome = store.mutate("doc", ABSENT, Put("x"))
        assert (outcome.status, outcome.new_version, store.read("doc").body) == ("applied", None, b"x")


def test_apaches_weak_tag_is_no_version(http_apache):
    with http_site(http_apache) as site, ifmatch.open(site.url, trust=True) as store:
        os.utime(old_file(http_apache, site), (time.time() + 60,) * 2)
        assert httpx.head(site.url + "doc").headers["ETag"].startswith("W/")
        assert store.mutate("doc", store.read("doc"), Put("x")).status == "missing_precondition"


def test_apaches_gzip_suffix_never_reaches_a_version(http_apache):
    with http_site(http_apache) as site, httpx.Client() as client:
        path, store = old_file(http_apache, site), ifmatch.open(site.url, client=client, trust=True)
        altered = client.get(site.url + "doc").headers["ETag"]
        assert altered.endswith('-gzip"')
        assert client.put(site.url + "doc", content="x", headers={"If-Match": altered}).status_code == 412
        assert store.mutate("doc", store.read("doc"), Put("ours")).status == "applied"
        assert path.read_text() == "ours"


@pytest.mark.parametrize("by_string", [False, True])
def test_a_file_that_apache_labels_by_its_name_stays_compressed(http_apache, by_string):
    with http_site(http_apache) as site, ifmatch.open(site.url, trust=True) as store:
        (path := folder_of(http_apache, site) / "doc.packed").write_bytes(gzip.compress(b"first"))
        os.utime(path, (time.time() - 60,) * 2)
        seen = store.read("doc.packed")
        store.mutate("doc.packed", seen.version if by_string else seen, Put(seen.body + b"!")).raise_unless_applied()
        assert gzip.decompress(path.read_bytes()) == httpx.get(site.url + "doc.packed").content == b"first!"


def test_reading_and_writing_through_nginx_with_gzip_on(http_nginx_gzip):
    with http_site(http_nginx_gzip) as site, httpx.Client(timeout=60) as client:
        store = ifmatch.open(site.url, client=client, **site.options)
        first = store.mutate("doc", ABSENT, Put(TEXT)).raise_unless_applied().new_version
        ordinary = client.get(site.url + "doc").headers
        assert (ordinary["Content-Encoding"], ordinary["ETag"][:2]) == ("gzip", "W/")
        assert store.read("doc").version == first
        assert store.mutate("doc", first, MergePatch({"n": 1})).status == "applied"
        assert store.mutate("doc", first, Put("stale")).current.json()["n"] == 1
        assert list(store.keys()) == ["doc"]
        assert store.mutate("doc", store.read("doc"), Delete()).status == "applied"


def test_no_update_is_lost_between_stores(http_app):
    def count(_):
        with ifmatch.open(site.url, trust=True) as store:
            for _ in range(10):
                plan = lambda seen: Put.json(seen.json() + 1 if seen else 1)  # noqa: E731
                store.update("count", plan, create=True, timeout=120).raise_unless_applied()

    with http_site(http_app) as site, ThreadPoolExecutor(4) as pool, ifmatch.open(site.url) as reader:
        list(pool.map(count, range(4)))
        assert reader.read("count").json() == 40


def test_couchdb_is_refused_once_and_its_waivers_let_every_write_through(http_couchdb):
    with http_site(http_couchdb) as site:
        with ifmatch.open(site.url, **site.options) as store, pytest.raises(NotWritten, match="unenforced") as caught:
            store.mutate("doc", ABSENT, Put.json({"n": 1}))
        [url] = re.findall(r"http://\S+", str(caught.value))
        assert url == site.url + "?trust=create-existing,update-missing"
        with ifmatch.open(url, **site.options) as store:
            first = store.mutate("doc", ABSENT, Put.json({"n": 1})).new_version
            store.update("doc", lambda seen: MergePatch({"n": 2})).raise_unless_applied()
            assert store.mutate("doc", first, Put.json({"n": 3})).current.json()["n"] == 2
            assert store.mutate("doc", store.read("doc"), Delete()).status == "applied"
        assert httpx.get(site.url + "_all_docs", **site.options).json()["rows"] == []


def test_radicale_asks_for_a_sample_and_passes_with_one(http_radicale):
    event = EVENT.replace("{name}", "doc")
    with http_site(http_radicale) as site:
        with ifmatch.open(site.url) as store, pytest.raises(NotWritten, match=r"\(invalid\).*400.*`sample`") as caught:
            store.mutate("doc.ics", ABSENT, Put(event))
        assert "trust" not in str(caught.value)
        with ifmatch.open(site.url, **site.options) as store:
            first = store.mutate("doc.ics", ABSENT, Put(event)).new_version
            store.update("doc.ics", lambda seen: Put(seen.body.replace(b"{marker}", b"Lunch"))).raise_unless_applied()
            assert b"Lunch" in store.mutate("doc.ics", first, Put(event)).current.body
            assert store.mutate("doc.ics", store.read("doc.ics"), Delete()).status == "applied"
        assert "VEVENT" not in httpx.get(site.url).text
