"""A FastAPI service on PostgreSQL, as the conformance suite, the HTTP connector and a raw client see it."""

import sys
import uuid
from concurrent.futures import ThreadPoolExecutor

import httpx
import psycopg
import pytest

import ifmatch
from ifmatch import ABSENT, MergePatch, NotWritten, Put
from ifmatch_conformance import open_target, run
from ifmatch_http.server import StoreApp, anyone
from tests.pages import ROOT, blocks
from tests.servers.postgres_fixtures import postgres_site
from tests.servers.processes import free_port, running

CREATE = {"If-None-Match": "*"}
MERGE = {"Content-Type": "application/merge-patch+json"}
OPTIONS = {
    "documents": {"idempotency_seconds": 86400},
    "rows": {"idempotency_seconds": 86400, "sample": {"data": {}}, "field": "/data"},
}
CHECKS = [
    *("lost-update", "stale-update", "stale-delete", "create-existing", "update-missing"),
    *("replay", "operation-id-bound", "request-dropped", "reply-dropped", "late-delivery"),
]


@pytest.fixture(scope="module")
def origin(postgres, tmp_path_factory):
    port = free_port()
    origin = f"http://127.0.0.1:{port}"
    with postgres_site(postgres) as site:
        command = [sys.executable, "-m", "tests.service.app", port, site.url]
        folder, env = tmp_path_factory.mktemp("service"), {"PYTHONPATH": str(ROOT)}
        with running(command, folder, ready=lambda: httpx.get(origin), env=env):
            yield origin


@pytest.fixture(scope="module")
def web(origin):
    with httpx.Client(base_url=origin, timeout=60) as client:
        yield client


@pytest.fixture(params=OPTIONS)
def path(request):
    """Documents are served by an async route with a hook, and rows by a plain one."""
    return f"/{request.param}/{uuid.uuid4().hex}"


@pytest.mark.parametrize("route", OPTIONS)
def test_the_routes_pass_vetting(origin, route):
    with open_target(f"{origin}/{route}/", **OPTIONS[route]) as target:
        found = run(target, only=CHECKS)
    assert ({each: found[each].status for each in CHECKS}, found.verdict) == (dict.fromkeys(CHECKS, "pass"), "pass")


def test_the_connector_loses_no_update_among_rivals(origin, path):
    _, route, name = path.split("/")

    def count(times):
        with ifmatch.open(f"{origin}/{route}/", trust=times > 1, **OPTIONS[route]) as store:
            for _ in range(times):
                store.update(name, add_one, create=True).raise_unless_applied()
            return store.read(name).json()["stock"]

    def add_one(seen):
        return MergePatch({"stock": seen.json()["stock"] + 1}) if seen else Put.json({"stock": 1})

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(count, [5, 5, 5]))
    assert count(1) == 16


def test_the_connector_reports_the_hooks_refusal(origin):
    with ifmatch.open(f"{origin}/documents/", trust=True) as store, pytest.raises(NotWritten, match="not allowed"):
        store.mutate("refused", ABSENT, Put("forbidden"))


@pytest.mark.parametrize("call", ["mutate", "update"])
def test_the_connector_says_that_a_refusal_has_closed_its_id(origin, call):
    def write(body):
        with ifmatch.open(f"{origin}/documents/", trust=True, **OPTIONS["documents"]) as store:
            if call == "mutate":
                return store.mutate(call, ABSENT, Put(body), operation_id=call)
            return store.update(call, lambda seen: Put(body), create=True, operation_id=call)

    with pytest.raises(NotWritten, match=r"invalid.*not allowed.*new id"):
        write("forbidden")
    with pytest.raises(NotWritten, match="new id"):
        write("corrected")


def test_a_resources_life(web, path):
    assert [web.get(path).status_code, web.put(path, json={"stock": 1}).status_code] == [404, 428]
    created = web.put(path, json={"stock": 1}, headers=CREATE)
    first = {"If-Match": web.get(path).headers["ETag"]}
    assert (created.status_code, created.headers["ETag"]) == (201, first["If-Match"])
    assert web.get(path, headers={"If-None-Match": first["If-Match"]}).status_code == 304
    keyed = MERGE | first | {"Idempotency-Key": path}
    done, again = (web.patch(path, json={"stock": 2}, headers=keyed) for _ in range(2))
    assert (done.status_code, again.status_code, again.headers["Idempotent-Replayed"]) == (204, 204, "true")
    assert done.headers["ETag"] == again.headers["ETag"] == web.head(path).headers["ETag"]
    assert web.patch(path, json={"stock": 3}, headers=keyed).status_code == 422
    assert web.patch(path, json={"stock": 2}, headers=keyed | {"Authorization": "Bearer eve"}).status_code == 412
    assert web.put(path, json={"stock": 4}, headers=first).status_code == 412
    assert web.get(path).json()["stock"] == 2
    last = {"If-Match": done.headers["ETag"]}
    assert [web.delete(path, headers=last).status_code for _ in range(2)] == [204, 404]


def test_a_routes_own_change_is_replayed_although_it_holds_the_time(web):
    headers = {"If-Match": web.put("/rows/noted", json={}, headers=CREATE).headers["ETag"]}
    texts = [("forbidden", "refused"), ("hello", "note"), ("hello", "note"), ("other", "note")]
    replies = [
        web.post("/rows/noted/note", json={"text": text}, headers=headers | {"Idempotency-Key": key})
        for text, key in texts
    ]
    assert [each.status_code for each in replies] == [422, 204, 204, 422]
    got = web.get("/rows/noted")
    assert (got.json()["data"]["note"], got.headers["ETag"]) == ("hello", replies[1].headers["ETag"])


@pytest.mark.parametrize("row", [{"stock": -1}, {"stock": "x"}, {"unknown": 1}, []])
def test_a_refusal_by_the_database_does_not_describe_it(web, row):
    reply = web.put("/rows/bad", json=row, headers=CREATE)
    assert (reply.status_code, web.get("/rows/bad").status_code) == (422, 404)
    assert reply.json()["detail"] == "Nothing was written (invalid). The server's log has the cause."


def test_a_name_that_no_row_can_have_is_the_clients_mistake(postgres):
    from fastapi.testclient import TestClient

    with postgres_site(postgres) as site:
        with psycopg.connect(site.url) as connection:
            connection.execute("CREATE TABLE orders (id int PRIMARY KEY); INSERT INTO orders VALUES (2)")
        with ifmatch.open(f"{site.url}?table=orders") as store:
            web = TestClient(StoreApp(store, authenticate=anyone))
            replies = [web.get(f"/{name}") for name in ("2", "3", "abc", "02", "9" * 30, "2/2")]
        assert [each.status_code for each in (*replies, web.get("/2"))] == [200, 404, 400, 400, 400, 400, 502]


def test_the_manuals_service(postgres, monkeypatch):
    from fastapi.testclient import TestClient

    namespace, ann = {}, {"Authorization": "Bearer token"}
    with postgres_site(postgres) as site:
        monkeypatch.setenv("DATABASE_URL", site.url)
        monkeypatch.setenv("TASKS_TOKEN", "token")
        for block in blocks("docs/http-server.md", "python"):
            if block.mark:
                exec(block.code, namespace)
        with namespace["store"], TestClient(namespace["app"], headers=ann) as web:
            assert web.get("/tasks/7", headers={"Authorization": "Bearer wrong"}).status_code == 401
            assert web.put("/tasks/7", json={}, headers=CREATE).status_code == 422
            tag = {"If-Match": web.put("/tasks/7", json={"title": "Ship"}, headers=CREATE).headers["ETag"]}
            assert "title" in web.patch("/tasks/7", json={"title": None}, headers=MERGE | tag).json()["detail"]
            assert web.delete("/tasks/7", headers=tag).status_code == 403
            closed = web.post("/tasks/7/close", headers=tag)
            assert web.get("/tasks/7").json() == {"title": "Ship", "closed_by": "agent"}
            assert web.delete("/tasks/7", headers={"If-Match": closed.headers["ETag"]}).status_code == 204
