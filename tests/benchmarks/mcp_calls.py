"""Times `read` and `edit` beside bare SDK tools that do the same read or write: python -m tests.benchmarks.mcp_calls

All four tools are on one stdio server and one SQLite store. The bare `edit` reads, sets a field and writes. It checks
no `was`, and remembers nothing. It loads and dumps YAML with libyaml, and TOML with tomllib and tomli-w, so it keeps no
comment or layout.
"""

import itertools
import json
import sys
import tempfile
import time
import tomllib
from functools import partial

import tomli_w
import yaml
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from mcp.server.mcpserver import MCPServer

import ifmatch
from ifmatch_mcp import add_tools, limits
from tests.pages import ROOT

from .timing import medians, row

SIZES = {"200 B": (2, 300), "35 kB": (400, 300), "900 kB": (10_000, 40)}
SIZES |= {
    f"{size} of .{ending}": each
    for size, each in {"35 kB": (400, 40), "900 kB": (10_000, 5)}.items()
    for ending in ("yaml", "toml")
}
"""The items in a document, and the rounds to time."""

FORMATS = {
    "yaml": (partial(yaml.load, Loader=yaml.CSafeLoader), partial(yaml.dump, Dumper=yaml.CSafeDumper)),
    "toml": (tomllib.loads, tomli_w.dumps),
}


def codec_of(name):
    return FORMATS.get(name.rpartition(".")[2], (json.loads, json.dumps))


def document(name, items):
    rows = [
        {"id": n, "title": f"Task number {n}", "count": 0, "hours": n / 4, "tags": ["a", "b"]} for n in range(items)
    ]
    return ifmatch.Put(codec_of(name)[1]({"items": rows}))


def server_on(store):
    server = MCPServer("benchmark", log_level="WARNING")
    add_tools(server, store)

    @server.tool()
    def bare_read(resource: str) -> str:
        return store.read(resource).body.decode()[: limits.PART]

    @server.tool()
    def bare_edit(resource: str, item: int, to: int) -> str:
        snapshot, (load, dump) = store.read(resource), codec_of(resource)
        found = load(snapshot.body.decode())
        found["items"][item]["count"] = to
        body = dump(found)
        return store.mutate(resource, snapshot, ifmatch.Put(body)).raise_unless_applied().status

    return server


def time_calls(call, name, items, rounds):
    """`call(tool, arguments)` gives the seconds that a call took, and its result. Edits are in the middle item."""
    counts, bare_counts, item = itertools.count(), itertools.count(1), items // 2

    def edit():
        read_id, count = call("read", {"resource": name})[1]["read_id"], next(counts)
        change = {"path": f"/items/{item}/count", "was": count, "to": count + 1}
        return call("edit", {"read_id": read_id, "changes": [change]})[0]

    def bare_edit():
        call("bare_read", {"resource": f"bare {name}"})
        return call("bare_edit", {"resource": f"bare {name}", "item": item, "to": next(bare_counts)})[0]

    return medians(
        rounds,
        read=lambda: call("read", {"resource": name})[0],
        bare_read=lambda: call("bare_read", {"resource": f"bare {name}"})[0],
    ) | medians(rounds, edit=edit, bare_edit=bare_edit)


def measure(sizes=SIZES):
    """For each size of document, each tool's median seconds."""
    with tempfile.TemporaryDirectory() as folder, start_blocking_portal() as portal:
        url = f"sqlite:///{folder}/store.db"
        with ifmatch.open(url) as store:
            for (name, (items, _)), prefix in itertools.product(sizes.items(), ("", "bare ")):
                store.mutate(prefix + name, ifmatch.ABSENT, document(name, items)).raise_unless_applied()

        async def timed(tool, arguments):
            began = time.perf_counter()
            reply = await client.call_tool(tool, arguments)
            assert not reply.is_error, reply
            return time.perf_counter() - began, reply.structured_content

        server = StdioServerParameters(command=sys.executable, args=["-m", __spec__.name, url], cwd=ROOT)
        # Checking results against the bare tools' output schemas would slow those alone.
        with portal.wrap_async_context_manager(Client(server, validate_tool_results=False)) as client:
            return {
                name: time_calls(lambda *given: portal.call(timed, *given), name, *size) for name, size in sizes.items()
            }


def run():
    for size, found in measure().items():
        for tool in "read", "edit":
            ours, bare = found[tool] * 1000, found[f"bare_{tool}"] * 1000
            case, note = f"MCP {tool}, {size}, against a bare SDK tool", f"costs {ours / bare:.2f}x"
            row(case, ours, bare, "ms", more_is_better=False, at_least=0.667, note=note)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        # A sync at each commit would hide the tools' own cost.
        server_on(ifmatch.open(sys.argv[1], durable=False)).run()
    else:
        run()
