"""The reference app in front of stores that fail, wait or lack something."""

import asyncio
import dataclasses
import gzip
import threading

import httpx
import pytest
from starlette.exceptions import HTTPException
from starlette.responses import Response

import ifmatch
from ifmatch import ABSENT, Attributes, Delete, OpenFailed, Put, ReadFailed
from ifmatch.driver import Ambiguous, Committed, Rejected
from ifmatch.toolkit import formats
from ifmatch_conformance.variants import Wrapper
from ifmatch_files import FilesDriver
from ifmatch_http.server import StoreApp, anyone
from ifmatch_sqlite import SQLiteDriver
from tests.contract.model import Model
from tests.servers.http_fixtures import http_site

from .api import Reply

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("no_waits")]

CREATE = {"If-None-Match": "*"}
KEYED = CREATE | {"Idempotency-Key": "7"}


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def driver():
    """Its methods are there to be replaced."""
    inner = SQLiteDriver()
    yield Wrapper(inner)
    inner.close()


def client_of(driver, authenticate=anyone, **options):
    app = StoreApp(ifmatch.Store(driver), authenticate=authenticate, **options)
    return httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1/")


def unreachable(*arguments, **options):
    raise ReadFailed("unreachable", "/srv/private.db is away")


async def test_doubt_is_a_5xx_until_there_is_proof(driver):
    web = client_of(driver)

    def lost(attempt):
        driver.inner.write(attempt)
        return Ambiguous("no reply")

    driver.write, driver.lookup = lost, unreachable
    assert (await web.put("doc", headers=KEYED)).status_code == 504
    for reason in ("forbidden", "throttled", "invalid", "busy"):
        driver.write = lambda attempt, reason=reason: Rejected(reason, "no")
        assert (await web.put("doc", headers=KEYED)).status_code == 504
        assert (await client_of(driver).put("doc", headers=KEYED)).status_code == 503
    del driver.lookup
    for each in (web, client_of(driver)):
        assert (await each.put("doc", headers=KEYED)).status_code == 201


async def test_a_replayed_patch_is_no_412_while_the_ledger_is_away(driver):
    tag = (await client_of(driver).put("doc", json={}, headers=CREATE)).headers["ETag"]
    headers = {"If-Match": tag, "Idempotency-Key": "7", "Content-Type": "application/merge-patch+json"}
    assert (await client_of(driver).patch("doc", json={"a": 1}, headers=headers)).status_code == 204
    driver.lookup = unreachable
    assert (await client_of(driver).patch("doc", json={"a": 1}, headers=headers)).status_code == 503


async def test_a_store_with_no_ledger_promises_no_replay(driver):
    driver.guarantees = dataclasses.replace(driver.guarantees, receipts="trail", base="fresh")
    web = client_of(driver)
    refused = await web.put("doc", headers=KEYED)
    asked = await web.post("doc?operation=7", headers={"Ifmatch-Request": "a"})
    assert (refused.status_code, asked.status_code, "no ledger" in refused.text) == (501, 501, True)
    assert (await web.put("doc", headers=CREATE)).status_code == 201
    driver.write = lambda attempt: Ambiguous("no reply")
    assert (await web.put("other", headers=CREATE)).status_code == 504


async def test_a_waiting_write_holds_up_nothing_and_its_key_is_a_409(driver):
    web, began, release = client_of(driver), threading.Event(), threading.Event()

    def slow(attempt):
        began.set()
        assert release.wait(60)
        return driver.inner.write(attempt)

    driver.write = slow
    first = asyncio.create_task(web.put("doc", headers=KEYED))
    await asyncio.to_thread(began.wait, 60)
    assert [(await each).status_code for each in (web.get("doc"), web.put("doc", headers=KEYED))] == [404, 409]
    release.set()
    assert [(await each).status_code for each in (first, web.put("doc", headers=KEYED))] == [201, 201]


async def test_nothing_that_may_block_runs_on_the_loop(driver):
    threads = set()

    def noted(function):
        return lambda *arguments, **options: threads.add(threading.get_ident()) or function(*arguments, **options)

    for name in ("read", "head", "write", "keys", "lookup"):
        setattr(driver, name, noted(getattr(driver, name)))
    web = client_of(driver, noted(lambda request: "ann"))
    replies = [await web.put("doc", headers=KEYED), await web.put("doc", headers={**KEYED, "Idempotency-Key": "8"})]
    replies += [await web.get("doc"), await web.head("doc"), await web.get("")]
    replies += [await web.post("doc?operation=9", headers={"Ifmatch-Request": "a"})]
    assert [each.status_code for each in replies] == [201, 412, 200, 200, 200, 200]
    assert threads and threading.get_ident() not in threads


@pytest.mark.parametrize(
    ("reason", "status"),
    [("forbidden", 403), ("busy", 423), ("throttled", 429), ("unenforced", 501), ("unreachable", 503)],
)
async def test_the_backends_troubles_go_to_the_log_and_not_to_the_client(driver, caplog, reason, status):
    driver.write, driver.read = lambda attempt: Rejected(reason, "/srv/private.db is away"), unreachable
    write, read = await client_of(driver).put("doc", headers=CREATE), await client_of(driver).get("doc")
    assert (write.status_code, read.status_code) == (status, 503)
    assert "private" not in write.text + read.text and "private" in caplog.text


async def test_authentication_comes_before_everything(driver):
    async def authenticate(request):
        if request.method != "GET" and request.headers.get("X-User") == "reader":
            raise HTTPException(403, "read only")
        return request.headers.get("X-User")

    web = client_of(driver, authenticate, challenge='Basic realm="docs"')
    for method, path in [("GET", "doc"), ("GET", ""), ("PUT", "doc"), ("POST", "doc?operation=7"), ("GET", "a%00")]:
        reply = await web.request(method, path, headers=CREATE)
        assert (reply.status_code, reply.headers["WWW-Authenticate"]) == (401, 'Basic realm="docs"')
    statuses = [(await web.put("doc", headers=CREATE | {"X-User": who})).status_code for who in ("", "reader", "ann")]
    assert statuses == [401, 403, 201]


@pytest.mark.parametrize("refusal", [HTTPException(403), Response(status_code=401), (None, "expired")])
@pytest.mark.parametrize("path", ["doc", ""])
async def test_a_refusal_that_is_returned_and_not_raised_lets_nobody_in(driver, refusal, path):
    ifmatch.Store(driver).mutate("doc", ABSENT, Put("private"))
    with pytest.raises(TypeError, match="`authenticate` returned"):
        await client_of(driver, lambda request: refusal).get(path)


async def test_authentication_is_a_choice_that_must_be_made(driver):
    with pytest.raises(TypeError, match="authenticate"):
        StoreApp(ifmatch.Store(driver))
    with pytest.raises(OpenFailed, match="anyone"):
        StoreApp(ifmatch.Store(driver), authenticate=None)


async def test_the_size_limit_holds_however_a_body_comes(driver):
    web = client_of(driver, max_body=100)

    async def endless():
        while True:
            yield b"x" * 10

    packed = {"content": gzip.compress(b"x" * 101), "headers": CREATE | {"Content-Encoding": "gzip"}}
    for request in ({"content": b"x" * 101}, {"content": endless()}, packed):
        assert (await web.put("doc", **{"headers": CREATE} | request)).status_code == 413
    assert (await web.put("doc", content=b"x" * 100, headers=CREATE)).status_code == 201


async def test_what_http_does_not_show_is_kept(driver):
    store, kept = ifmatch.Store(driver), Attributes("text/plain", "gzip", {"team": "a"})
    store.mutate("doc", ABSENT, Put("old", attributes=kept))
    got = await client_of(driver).get("doc")
    assert (got.text, got.headers.get("Content-Encoding")) == ("old", None)
    await client_of(driver).put("doc", content="new", headers={"If-Match": got.headers["ETag"]})
    seen = store.read("doc")
    assert (seen.body, seen.attributes) == (b"new", kept)


async def test_a_name_is_not_trimmed_to_another(driver):
    assert (await client_of(driver).put("doc%0A", headers=CREATE)).status_code == 400


async def test_a_listing_is_whole_or_says_that_it_is_not(driver):
    def names(prefix):
        yield from map(str, range(2500))
        if prefix:
            unreachable()

    driver.keys = names
    web = client_of(driver)
    assert (await web.get("")).text.split() == [*(f'"{n}"' for n in range(2500)), "null"]
    assert "null" not in (await web.get("?prefix=a")).text
    driver.keys = unreachable
    assert (await web.get("")).status_code == 503


async def test_a_head_of_a_folder_does_not_list_it_to_the_end(driver):
    names = map(str, range(5000))
    driver.keys = lambda prefix: names
    assert ((await client_of(driver).head("")).status_code, "4999" in names) == (200, True)


async def test_a_directorys_name_is_the_clients_mistake(tmp_path):
    (tmp_path / "folder").mkdir()
    assert (await client_of(FilesDriver(tmp_path)).get("folder")).status_code == 400


async def test_an_app_in_front_of_another_replays_and_guesses_nothing(http_app):
    with http_site(http_app) as site, ifmatch.open(site.url, **site.options) as behind:
        label = {"Ifmatch-Request": "mine"}
        headers = CREATE | label | {"Idempotency-Key": site.url}
        first, again = [await client_of(behind.driver).put("doc", headers=headers) for _ in range(2)]
        assert (again.status_code, again.headers["ETag"]) == (201, first.headers["ETag"])
        asked = await client_of(behind.driver).get("doc", params={"operation": site.url}, headers=label)
        assert asked.status_code == 501


async def test_a_delete_that_finalizers_hold_says_so(driver, api, store):
    tag = (await client_of(driver).put("doc", headers=CREATE)).headers["ETag"]
    driver.write = lambda attempt: Committed(terminating=True)
    reply = await client_of(driver).delete("doc", headers={"If-Match": tag})
    api.on("DELETE")(lambda request: Reply(reply.status_code, dict(reply.headers)))
    assert store.mutate("doc", store.read("doc"), Delete()).terminating


async def test_a_stamped_document_has_one_tag_however_it_is_asked_for():
    model = Model("s3")
    ifmatch.Store(model, stamp=True).mutate("doc", ABSENT, Put.json({"n": 1})).raise_unless_applied()
    web = client_of(model)
    tag = (await web.get("doc")).headers["ETag"]
    assert tag.startswith('"v2.') and (await web.head("doc")).headers["ETag"] == tag
    stale = formats.version_of(model.locate("doc"), "other", None)
    assert (await web.put("doc", json=2, headers={"If-Match": f'"{stale}", {tag}'})).status_code == 204
