"""`StoreApp` and both route functions, before stores that fail and hooks that refuse."""

import asyncio
import gzip
import threading

import anyio
import httpx
import pytest
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.routing import Route

from ifmatch import Attributes, Delete, MergePatch, OpenFailed, Put, SetMetadata
from ifmatch.driver import Rejected
from ifmatch.testing import AsyncMemoryStore, MemoryStore
from ifmatch_http.server import StoreApp, anyone, respond, respond_sync

pytestmark = pytest.mark.anyio

CREATE = {"If-None-Match": "*"}
MERGE = {"Content-Type": "application/merge-patch+json"}
STEPS = {"Content-Type": "application/json-patch+json"}
KEY = {"Idempotency-Key": "7"}
METHODS = ["GET", "PUT", "PATCH", "DELETE", "POST"]


@pytest.fixture
def anyio_backend():
    return "asyncio"


def client_of(app):
    return httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1/")


def route(endpoint):
    return client_of(Starlette(routes=[Route("/{name:path}", endpoint, methods=METHODS)]))


def async_route(store, change=None, **options):
    async def endpoint(request):
        return await respond(request, store, request.path_params["name"], change, **{"actor": "anyone"} | options)

    return route(endpoint)


def sync_route(store, change=None, **options):
    def endpoint(request):
        return respond_sync(request, store, request.path_params["name"], change, **{"actor": "anyone"} | options)

    return route(endpoint)


def store_app(store, **options):
    return client_of(StoreApp(store, authenticate=anyone, **options))


@pytest.fixture(params=[store_app, async_route, sync_route])
def serve(request):
    return request.param


@pytest.fixture(params=[async_route, sync_route])
def own_route(request):
    return request.param


@pytest.fixture
def store():
    with MemoryStore("postgres", {"doc": {"n": 1}}) as made:
        yield made


def current(store):
    return {"If-Match": f'"{store.rival.read("doc").version}"'}


def stored(store):
    seen = store.rival.read("doc")
    return seen and seen.json()


def raising(error):
    def validate(proposal):
        raise error

    return validate


@pytest.mark.parametrize("backend", ["postgres", "s3-stamped", "kubernetes", "files"])
async def test_the_hook_sees_exactly_what_is_then_stored(serve, backend):
    seen = []

    async def validate(proposal):
        bodies = [each and each.body for each in (proposal.before, proposal.after)]
        seen.append((proposal.request.method, proposal.actor, proposal.resource, *bodies))

    with MemoryStore(backend) as store:
        web, before = serve(store, validate=validate), None
        for method, headers, body, after in [
            ("PUT", {"Content-Encoding": "gzip"}, gzip.compress(b'{"n":  1.10}'), b'{"n":  1.10}'),
            ("PATCH", MERGE, b'{"n": 2}', b'{"n":  2}'),
            ("PATCH", STEPS, b'[{"op": "replace", "path": "/n", "value": 3}]', b'{"n":  3}'),
            ("DELETE", {}, None, None),
        ]:
            reply = await web.request(
                method, "doc", content=body, headers=headers | (current(store) if before else CREATE)
            )
            now = store.read("doc")
            assert reply.is_success and seen.pop() == (method, "anyone", "doc", before, after)
            assert (now and now.body) == after
            before = after
            if method == "PATCH" and backend == "s3-stamped":
                assert now.version.startswith("v2.")


@pytest.mark.parametrize("method", ["PUT", "PATCH", "DELETE"])
@pytest.mark.parametrize("on_loop", [False, True])
@pytest.mark.parametrize(
    ("hook", "status", "words"),
    [
        (raising(ValueError("n is\ntoo \ud800high")), 422, "n is too"),
        (raising(HTTPException(403, "not yours")), 403, "not yours"),
        (lambda proposal: False, 422, "does not accept"),
    ],
)
async def test_a_refusal_is_a_4xx_and_writes_nothing(serve, store, method, on_loop, hook, status, words):
    async def async_hook(proposal):
        return hook(proposal)

    web = serve(store, validate=async_hook if on_loop else hook)
    request = web.build_request(method, "doc", json={"n": 2}, headers=MERGE | current(store) | KEY)
    reply = await web.send(request)
    assert (reply.status_code, words in reply.json()["detail"], stored(store)) == (status, True, {"n": 1})
    request.headers["Idempotency-Key"] = "8"
    assert (await serve(store, validate=lambda proposal: True).send(request)).status_code == 204


@pytest.mark.parametrize(
    ("hook", "error"),
    [
        (lambda proposal: "n is too high", TypeError),
        (lambda proposal: 0, TypeError),
        (raising(HTTPException(204)), TypeError),
        (raising(KeyError("n")), KeyError),
    ],
)
async def test_a_broken_hook_lets_nothing_through(serve, store, hook, error):
    with pytest.raises(error):
        await serve(store, validate=hook).put("doc", json={}, headers=current(store) | KEY)
    assert stored(store) == {"n": 1}
    assert (await serve(store).put("doc", json={}, headers=current(store) | KEY)).status_code == 204


async def test_a_hook_cannot_edit_the_document(serve, store):
    def validate(proposal):
        proposal.after.json()["n"] = 9
        return proposal.after.json() == {"n": 2}

    assert (await serve(store, validate=validate).put("doc", json={"n": 2}, headers=current(store))).status_code == 204
    assert stored(store) == {"n": 2}


async def test_a_rival_cannot_slip_between_the_hook_and_the_commit(serve, store):
    store.faults.rival_writes("doc", MergePatch({"locked": True}))
    web = serve(store, validate=lambda proposal: "locked" not in proposal.before.json())
    replies = [await web.patch("doc", json={"n": 2}, headers=MERGE | current(store)) for _ in range(2)]
    assert ([each.status_code for each in replies], stored(store)) == ([412, 422], {"n": 1, "locked": True})


async def test_a_listed_version_that_comes_back_is_not_written_unjudged(serve):
    with MemoryStore("s3", {"doc": {"locked": True}}) as store:
        locked = current(store)["If-Match"]
        store.rival.update("doc", lambda seen: Put.json({}))

        def validate(proposal):
            store.rival.update("doc", lambda seen: Put.json({"locked": True}))
            return "locked" not in proposal.before.json()

        web, both = serve(store, validate=validate), f"{locked}, {current(store)['If-Match']}"
        for tags in (locked, both):
            assert (await web.put("doc", json=1, headers={"If-Match": tags})).status_code == 412
        assert stored(store) == {"locked": True}


async def test_a_replay_is_not_judged_again(serve, store):
    refuses = serve(store.restarted(), validate=lambda proposal: False)
    for name, headers, status in [("doc", current(store), 204), ("new", CREATE, 201)]:
        request = refuses.build_request("PUT", name, json=2, headers=headers | {"Idempotency-Key": name})
        first, again = await serve(store).send(request), await refuses.send(request)
        assert (again.status_code, again.headers["ETag"]) == (status, first.headers["ETag"])


@pytest.mark.parametrize("committed", [True, False])
@pytest.mark.parametrize("validate", [None, lambda proposal: None])
async def test_an_unknown_outcome_is_a_504_and_its_retry_applies_once(serve, store, committed, validate):
    web = serve(store, validate=validate)
    request = web.build_request("PATCH", "doc", json={"n": 2}, headers=MERGE | current(store) | KEY)
    store.faults.unknown_outcome(committed=committed)
    assert [(await web.send(request)).status_code for _ in range(3)] == [504, 204, 204]
    assert (stored(store), store.unresolved()) == ({"n": 2}, [])


async def test_a_hook_refuses_a_retry_only_once_the_first_attempt_cannot_land(serve, store):
    refuses, held = serve(store, validate=lambda proposal: False), store.faults.unknown_outcome(committed=False)
    request = refuses.build_request("PUT", "doc", json=2, headers=current(store) | KEY)
    assert (await serve(store).send(request)).status_code == 504
    store.driver.lookup = lambda *arguments, **options: None
    assert (await refuses.send(request)).status_code == 504
    del store.driver.lookup
    assert ((await refuses.send(request)).status_code, held.land(), stored(store)) == (422, False, {"n": 1})


REFUSING = [
    ({"validate": lambda proposal: False}, 422),
    ({"validate": raising(HTTPException(412, "not now"))}, 412),
    ({"max_body": 1}, 413),
]


@pytest.mark.parametrize(("options", "status"), REFUSING)
@pytest.mark.parametrize("label", [{}, {"Ifmatch-Request": "mine"}])
async def test_a_refusal_in_another_process_shuts_out_the_first_attempt(serve, store, options, status, label):
    web, held = serve(store), store.faults.unknown_outcome(committed=False)
    request = web.build_request("PUT", "doc", json=22, headers=current(store) | KEY | label)
    assert (await web.send(request)).status_code == 504
    assert (await serve(store.restarted(), **options).send(request)).status_code == status
    assert (held.land(), stored(store)) == (False, {"n": 1})
    for again in (await web.send(request), await web.put("doc", json=3, headers=current(store) | KEY)):
        assert (again.status_code, "Send a new key" in again.text) == (422, True)


@pytest.mark.parametrize(("dropped", "options"), [("", {"max_body": 1}), ("If-Match", {}), ("Content-Type", {})])
async def test_a_retry_that_cannot_be_read_is_no_4xx_if_its_key_has_committed(serve, store, dropped, options):
    request = serve(store).build_request("PATCH", "doc", json={"n": 2}, headers=MERGE | current(store) | KEY)
    assert (await serve(store).send(request)).status_code == 204
    request.headers.pop(dropped, None)
    reply = await serve(store.restarted(), **options).send(request)
    assert (reply.status_code, "has committed" in reply.text) == (504, True)


async def test_a_refused_create_cannot_land_once_the_name_is_free_again(serve, store):
    held = store.faults.unknown_outcome(committed=False)
    assert (await serve(store).put("new", headers=CREATE | KEY)).status_code == 504
    await serve(store).put("new", headers=CREATE)
    assert (await serve(store.restarted()).put("new", headers=CREATE | KEY)).status_code == 412
    store.rival.update("new", lambda seen: Delete())
    assert (held.land(), store.read("new")) == (False, None)


async def test_a_stale_version_leaves_its_key_free(serve, store):
    stale = current(store)
    store.rival.update("doc", lambda seen: Put.json(2))
    replies = [await serve(store).put("doc", json=3, headers=tag | KEY) for tag in (stale, current(store))]
    assert [each.status_code for each in replies] == [412, 204]


@pytest.mark.parametrize("reason", ["busy", "throttled"])
async def test_a_refusal_that_may_pass_promises_nothing_and_leaves_the_key_free(serve, store, reason):
    store.faults.refuse_write(reason=reason)
    assert [(await serve(store).put("new", headers=CREATE | KEY)).status_code for _ in range(2)] == [503, 201]


async def test_a_key_that_the_store_has_closed_is_not_called_an_outage(serve, store):
    store.faults.drop_request(times=None)
    for _ in range(2):
        assert "Send a new key" in (await serve(store).put("new", headers=CREATE | KEY)).text


async def test_a_key_needs_a_ledger(serve):
    async with AsyncMemoryStore("s3") as store:
        reply = await serve(store).put("doc", headers=CREATE | KEY)
        assert (reply.status_code, "no ledger" in reply.text, await store.read("doc")) == (501, True, None)


@pytest.mark.parametrize(("reason", "status"), [("invalid", 422), ("too_large", 413), ("unsupported", 501)])
async def test_a_backends_words_stay_in_the_log(serve, store, caplog, reason, status):
    store.driver.write = lambda attempt: Rejected(reason, "db.internal says no")
    reply = await serve(store).put("new", headers=CREATE)
    assert (reply.status_code, "internal" in reply.text, "internal" in caplog.text) == (status, False, True)


async def test_a_patch_that_does_not_fit_says_why_and_reaches_no_hook(serve, store):
    web = serve(store, validate=raising(AssertionError()))
    reply = await web.patch("doc", json=[{"op": "remove", "path": "/x"}], headers=STEPS | current(store))
    assert (reply.status_code, "/x" in reply.text) == (422, True)


async def test_waiting_hooks_starve_neither_reads_nor_their_own_threads(serve, store):
    if serve is sync_route:
        anyio.to_thread.current_default_thread_limiter().total_tokens = 100  # the routes themselves hold these
    waiting, release = [], asyncio.Event()

    async def validate(proposal):
        waiting.append(proposal)
        await release.wait()
        await run_in_threadpool(int)

    web = serve(store, validate=validate)
    writes = asyncio.gather(*(web.put(str(number), headers=CREATE) for number in range(70)))
    async with asyncio.timeout(60):
        while len(waiting) < 64:
            await asyncio.sleep(0.01)
        assert (await web.get("doc")).status_code == 200
        release.set()
        assert {each.status_code for each in await writes} == {201}


async def test_a_plain_hook_runs_off_the_loop(serve, store):
    threads = []
    await serve(store, validate=lambda proposal: threads.append(threading.get_ident())).put("new", headers=CREATE)
    assert threads and threading.get_ident() not in threads


async def test_a_routes_own_change_needs_a_condition_that_fits_it(own_route, store):
    assert (await own_route(store, Put("x")).post("new")).status_code == 428
    assert (await own_route(store, MergePatch({})).put("new", headers=CREATE)).status_code == 428
    assert (await own_route(store, Put("x")).post("new", headers=CREATE)).status_code == 201
    web, headers = own_route(store, Delete()), current(store)
    assert [(await web.post("doc", headers=headers)).status_code for _ in range(2)] == [204, 404]


async def test_a_key_is_bound_to_all_that_a_route_could_have_used(own_route, store):
    web, headers = own_route(store, MergePatch({"n": 2})), current(store) | KEY
    requests = [("POST", "doc", b"a"), ("POST", "doc", b"a"), ("POST", "doc", b"b"), ("POST", "doc?x", b"a")]
    replies = [
        await web.request(*each[:2], content=each[2], headers=headers) for each in [*requests, ("PUT", "doc", b"a")]
    ]
    assert [each.status_code for each in replies] == [204, 204, 422, 422, 422]


async def test_a_key_works_after_a_form_has_used_the_body_up(store):
    async def endpoint(request):
        return await respond(request, store, "new", Put((await request.form())["text"]), actor="ann")

    replies = [await route(endpoint).post("", data={"text": text}, headers=CREATE | KEY) for text in "aab"]
    assert [each.status_code for each in replies] == [201, 201, 422]


async def test_a_hook_judges_a_files_bytes_and_a_metadata_change(own_route, store, tmp_path):
    (file := tmp_path / "body").write_text("1")
    seen = []

    def validate(proposal):
        seen.append((proposal.after.body, proposal.after.attributes))
        file.write_text("2")

    for change in (Put.file(file), SetMetadata({"a": "b"})):
        await own_route(store, change, validate=validate).post("doc", headers=current(store))
        assert seen.pop() == (b"1", store.read("doc").attributes) and stored(store) == 1
    assert store.read("doc").attributes == Attributes("application/json", metadata={"a": "b"})


async def test_a_route_shows_no_listing_and_no_ledger_unless_asked(own_route, store):
    label = {"Ifmatch-Request": "mine"}
    assert (await own_route(store).get("")).status_code == 400
    assert (await own_route(store).get("doc?operation=7", headers=label)).json() == {"n": 1}
    assert (await own_route(store).post("doc?operation=7", headers=label)).status_code == 405
    asked = await own_route(store, ledger_queries=True).post("doc?operation=7", headers=label)
    assert (asked.json()["state"], asked.headers["Cache-Control"]) == ("sealed", "no-store, no-transform")


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"actor": None}, OpenFailed, "actor"),
        ({"actor": ""}, OpenFailed, "actor"),
        ({"actor": 7}, OpenFailed, "actor"),
        ({"validate": "yes"}, OpenFailed, "validate"),
        ({"change": {"n": 2}}, TypeError, "Put.json"),
    ],
)
async def test_a_mistake_in_a_route_is_named(own_route, store, options, error, words):
    with pytest.raises(error, match=words):
        await own_route(store, **options).put("new", headers=CREATE)
    assert (await own_route(store, actor=None).get("new")).status_code == 404


async def test_the_plain_function_refuses_to_block_the_loop(store):
    async def endpoint(request):
        return respond_sync(request, store, "doc")

    with pytest.raises(RuntimeError, match="await respond"):
        await route(endpoint).get("")
