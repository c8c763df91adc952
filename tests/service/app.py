"""A FastAPI service on PostgreSQL: `python -m tests.service.app PORT DATABASE_URL`."""

import sys
import time
from typing import Annotated

import psycopg
import uvicorn
from fastapi import Depends, FastAPI, Header, Request

import ifmatch
from ifmatch_http.server import respond, respond_sync

METHODS = ["GET", "HEAD", "PUT", "PATCH", "DELETE"]


async def caller(authorization: Annotated[str, Header()] = "guest"):
    """The token is the actor's name."""
    return authorization.removeprefix("Bearer ")


Caller = Annotated[str, Depends(caller)]


def nothing_forbidden(proposal):
    if proposal.after and b"forbidden" in proposal.after.body:
        raise ValueError("that word is not allowed")


def service(url):
    with psycopg.connect(url) as connection:
        connection.execute("CREATE TABLE secret_rows (id text PRIMARY KEY, data jsonb, stock int CHECK (stock >= 0))")
    app, documents, rows = FastAPI(), ifmatch.open(url), ifmatch.open(f"{url}?table=secret_rows")

    @app.api_route("/documents/{name:path}", methods=[*METHODS, "POST"])
    async def document(name: str, request: Request, user: Caller):
        return await respond(request, documents, name, actor=user, validate=nothing_forbidden, ledger_queries=True)

    @app.api_route("/rows/{key}", methods=METHODS)
    def row(key: str, request: Request, user: Caller):
        return respond_sync(request, rows, key, actor=user)

    @app.post("/rows/{key}/note")
    def note(key: str, body: dict[str, str], request: Request, user: Caller):
        change = ifmatch.MergePatch({"data": {"note": body["text"], "at": time.time_ns()}})
        return respond_sync(request, rows, key, change, actor=user, validate=nothing_forbidden)

    return app


if __name__ == "__main__":
    uvicorn.run(service(sys.argv[2]), host="127.0.0.1", port=int(sys.argv[1]), log_level="warning")
