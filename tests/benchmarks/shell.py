"""The document commands, from start to exit."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from ifmatch import ABSENT, Put

from ..servers.backends import SERVERS, SITES, open_site

_PROGRAM = str(Path(sys.executable).with_name("ifmatch"))
_LIMIT_MS = 200
_NAMES = 1000
_ROUNDS = 3


def _document(records):
    value = {"first": 0, "items": [{"id": n, "text": f"item {n} " * 4} for n in range(records)], "last": 0}
    return json.dumps(value, indent=2).encode()


def _cpu():
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def _timed(command, env, prepare=lambda: ()):
    """Milliseconds of wall and CPU time. `prepare` gives the last arguments, and is not timed."""
    samples = []
    for _ in range(_ROUNDS + 1):
        arguments = prepare()
        began, used = time.perf_counter(), _cpu()
        subprocess.run([*command, *arguments], env=env, check=True, capture_output=True)
        samples.append((time.perf_counter() - began, _cpu() - used))
    return [1e3 * sorted(each)[_ROUNDS // 2] for each in zip(*samples[1:], strict=True)]


def _commands(site, store, env, body, folder):
    def fresh():
        seen = store.read("doc.json")
        return store.mutate("doc.json", seen or ABSENT, Put(body)).raise_unless_applied().new_version

    def timed(verb, *arguments, conditional=False, **settings):
        prepare = lambda: ["--if-version", fresh()][: 2 * conditional]  # noqa: E731
        return _timed([_PROGRAM, verb, site.url, "doc.json", *arguments], env | settings, prepare)

    (path := Path(folder, "doc.json")).write_bytes(body.replace(b'"first": 0', b'"first": 1'))
    rival = f"""{_PROGRAM} patch {site.url} doc.json '{{"last": 1}}'"""
    yield "get", timed("get")
    yield "put", timed("put", path, conditional=True)
    yield "patch", timed("patch", '{"last": 1}')
    yield "edit", timed("edit", VISUAL=f"cp {path}")
    yield "edit that merges, with its rival's patch", timed("edit", VISUAL=f"{rival}; cp {path}")
    yield "delete", timed("delete", conditional=True)


def _row(case, wall, cpu, note=""):
    print(f"{case:66} {wall:7.0f} ms {cpu:7.0f} ms of CPU{note}", flush=True)


def run(backends=("sqlite", "files", "s3")):
    with tempfile.TemporaryDirectory() as folder:
        settings = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
        settings["PYTHONPYCACHEPREFIX"] = folder
        _row("Python with nothing to do", *_timed([sys.executable, "-c", ""], settings))
        for backend in backends:
            with SERVERS[backend]() as server, SITES[backend](server) as site, open_site(site, trust=True) as store:
                if backend == "s3":  # MinIO fails the probe, which AWS's own endpoint does not get
                    site = replace(site, url=f"{site.url}?trust=all")
                env = settings | site.env
                for body in _document(10), _document(50_000):
                    for case, (wall, cpu) in _commands(site, store, env, body, folder):
                        limited = (backend, case) == ("sqlite", "get")
                        note = f"  (under {_LIMIT_MS} ms: {'holds' if wall < _LIMIT_MS else 'MISSED'})" * limited
                        _row(f"{backend}, {len(body) / 1e3:,.0f} kB: {case}", wall, cpu, note)
                for number in range(_NAMES):
                    store.mutate(f"many/{number}", ABSENT, Put(b"")).raise_unless_applied()
                _row(f"{backend}, {_NAMES:,} names: ls", *_timed([_PROGRAM, "ls", site.url], env))
