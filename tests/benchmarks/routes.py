"""A FastAPI route that calls `respond`, beside one written by hand on the same store: CPU time for each request."""

import asyncio
import json
import time

from fastapi import FastAPI, Request, Response
from starlette.concurrency import run_in_threadpool

import ifmatch
from ifmatch_http.server import respond, respond_sync

from .timing import medians, row

METHODS = ["GET", "PUT", "PATCH"]
SIZES = {"100 B": (1, 200), "100 kB": (1_000, 10), "5 MB": (50_000, 1)}
"""Items in the document, and requests in a round."""


def check(document):
    if not isinstance(document["n"], int):
        raise ValueError("n is a number")


def by_hand(store, request, body):
    """No more than a careful author would write: the body is JSON, and the condition and the key reach the store."""
    if request.method == "GET":
        seen = store.read("doc")
        return Response(seen.body, headers={"ETag": f'"{seen.version}"'}, media_type="application/json")
    version, value = request.headers["if-match"].strip('"'), json.loads(body)
    if request.method == "PATCH":
        version = store.read("doc")
        value = json.loads(version.body) | value
        body = json.dumps(value)
    if "validate" in request.query_params:
        check(value)
    key = request.headers.get("idempotency-key")
    outcome = store.as_actor("ann").mutate("doc", version, ifmatch.Put(body), operation_id=key).raise_unless_applied()
    return Response(status_code=204, headers={"ETag": f'"{outcome.new_version}"'})


def service(store):
    app = FastAPI()

    def hook_for(request):
        return (lambda proposal: check(proposal.after.json())) if "validate" in request.query_params else None

    @app.api_route("/hand", methods=METHODS)
    async def hand(request: Request):
        return await run_in_threadpool(by_hand, store, request, await request.body())

    @app.api_route("/async", methods=METHODS)
    async def on_loop(request: Request):
        return await respond(request, store, "doc", actor="ann", validate=hook_for(request))

    @app.api_route("/sync", methods=METHODS)
    def on_thread(request: Request):
        return respond_sync(request, store, "doc", actor="ann", validate=hook_for(request))

    return app


async def call(app, method, path, query, headers, body):
    """Straight through ASGI, so that no client's time hides a gap. Returns the ETag."""
    sent = []

    async def receive():
        return {"type": "http.request", "body": body}

    async def send(message):
        sent.append(message)

    scope = {"type": "http", "method": method, "path": path, "query_string": query, "headers": list(headers.items())}
    await app(scope, receive, send)
    assert sent[0]["status"] < 300, sent
    return dict(sent[0]["headers"])[b"etag"]


def contestant(runner, app, path, method, variant, document, times):
    body = {"GET": b"", "PUT": document, "PATCH": b'{"n": 2}'}[method]
    kind = b"application/merge-patch+json" if method == "PATCH" else b"application/json"

    async def measure():
        tag = await call(app, "GET", "/hand", b"", {}, b"")
        began = time.process_time()
        for _ in range(times):
            headers = {b"if-match": tag, b"content-type": kind}
            headers |= {b"idempotency-key": b"%d" % time.time_ns()} if variant == "key" else {}
            tag = await call(app, method, path, variant.encode(), headers, body)
        return (time.process_time() - began) / times * 1000

    return lambda: runner.run(measure())


def run():
    for size, (items, times) in SIZES.items():
        item = {"title": "Ship the release", "price": 12.5, "tags": ["red", "blue"], "owner": {"id": 7, "name": "Ann"}}
        document = json.dumps({"n": 1, "items": [item] * items}).encode()
        with ifmatch.open("sqlite://") as store, asyncio.Runner() as runner:
            store.mutate("doc", ifmatch.ABSENT, ifmatch.Put(document, content_type="application/json"))
            app = service(store)
            for method, variant in [
                ("GET", ""),
                ("PUT", ""),
                ("PUT", "key"),
                ("PUT", "validate"),
                ("PATCH", "validate"),
            ]:
                paths = ("hand", "async", "sync")
                found = medians(
                    5, **{p: contestant(runner, app, f"/{p}", method, variant, document, times) for p in paths}
                )
                for path in paths[1:]:
                    row(f"{method} {variant}, {size}, {path}", found[path], found["hand"], "ms", more_is_better=False)
