"""Changes of leader while a fifth of the writes are faulted and holders are paused or killed, audited by a raw client.

Each holder appends its token and its own name to a fenced log. Holders also report to a local file, which has the
tokens that never reached the log and the moments at which each believed that it held the lease.
"""

import contextlib
import itertools
import json
import multiprocessing
import os
import random
import signal
import tempfile
import time
from collections import Counter
from pathlib import Path
from unittest import mock

from ifmatch import ABSENT, LeaseLost, LeaseUnavailable, MergePatch, NoChange, NotWritten, Put

from ..servers.backends import SERVERS, SITES, open_site
from .soak import _faulty_connections, _faulty_wire, _open_despite_faults

KINDS = ("s3", "kubernetes", "postgres")
PROCESSES = 4
TTL = 1
"""The shortest that Kubernetes can store."""
FATES = ["pause", "release", "pause", "kill", "pause", *["release"] * 15]
LONGEST_PAUSE = 5
"""A holder is woken once a successor has written, or after these seconds: it may have been stopped within a lock."""
FAULTS = ("tokens_twice", "fenced_writes_accepted", "lost_writes", "overlaps")


def soak(kind, server, changes, *, fates=FATES, flaw=None, ttl=TTL, seconds=1800):
    """Returns a count of what happened, and of each of `FAULTS`. `flaw` is "unchecked fence" or "unraised token"."""
    with SITES[kind](server) as site, tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as wire:
        with open_site(site, trust=True) as store:
            store.mutate("log", ABSENT, Put.json(site.document("log", {"fence": "0", "entries": ""})))
        through, faults = _faulty_connections(site, wire) if kind == "postgres" else _faulty_wire(server, site, wire)
        reports = Path(folder, "reports")
        reports.touch()
        arguments = through.url, through.env, through.options, reports, flaw, ttl
        events = _supervise(arguments, reports, changes, fates, time.monotonic() + seconds)
        wire.close()
        entries = json.loads(_raw_log(kind, server, site))["data"]["entries"].split()
    return _audit(events, entries) | Counter(faults=len(faults.hits))


def _supervise(arguments, reports, changes, fates, deadline):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "ifmatch_s3", "ifmatch_kubernetes", "ifmatch_postgres"])
    processes, paused, events, taken = {}, {}, [], context.RawValue("i", 0)

    def start():
        process = context.Process(target=_contend, args=(*arguments, fates, taken), daemon=True)
        process.start()
        processes[process.pid] = process

    def end(pid):
        process = processes.pop(pid)
        process.kill()
        process.join()
        paused.pop(pid, None)

    try:
        for _ in range(PROCESSES):
            start()
        with reports.open() as lines:
            line, last_write = "", 0
            while taken.value <= changes or paused:
                assert time.monotonic() < deadline, f"only {taken.value} holders in time"
                if not (line := line + lines.readline()).endswith("\n"):
                    ended = [each.exitcode for each in processes.values() if not each.is_alive()]
                    assert not ended, f"a holder has ended with status {ended[0]}"
                    time.sleep(0.005)
                else:
                    events.append(event := json.loads(line))
                    line, pid = "", event["pid"]
                    if event["what"] == "wrote":
                        last_write = max(last_write, event["took_at"])
                    elif event["what"] == "kill" and pid in processes:
                        end(pid)
                        start()
                    elif event["what"] == "pause" and pid in processes and taken.value <= changes:
                        os.kill(pid, signal.SIGSTOP)
                        paused[pid] = time.monotonic()
                for pid, since in list(paused.items()):
                    if last_write > since or time.monotonic() > since + LONGEST_PAUSE:
                        os.kill(pid, signal.SIGCONT)
                        del paused[pid]
            time.sleep(0.5)  # for the last to be woken
    finally:
        for pid in list(processes):
            end(pid)
    return [json.loads(each) for each in reports.read_text().splitlines()]


def _contend(url, env, options, reports, flaw, ttl, fates, taken):
    descriptor = os.open(reports, os.O_WRONLY | os.O_APPEND)

    def report(what, **more):
        os.write(descriptor, json.dumps({"what": what, "pid": os.getpid(), **more}).encode() + b"\n")

    def counted(write):
        return lambda attempt: report("request") or write(attempt)

    if flaw == "unraised token":
        mock.patch("ifmatch._lease.tenure.next_token", lambda highest: max(highest, 1)).start()
    data = _open_despite_faults(url, env, options)
    leases = _open_despite_faults(url.replace("/configmaps", "/leases.coordination.k8s.io"), env, options)
    for store in (data, leases):
        store.driver.write = counted(store.driver.write)
    while True:
        with contextlib.suppress(LeaseUnavailable), leases.lease("leader", ttl=ttl) as lease:
            number, taken.value = taken.value, taken.value + 1
            _lead(data, lease, fates[number % len(fates)], flaw, report)
        time.sleep(ttl / 5)  # so that the next holder is another process


def _lead(data, lease, fate, flaw, report):
    """A holder that is to be paused or killed keeps writing, so that the signal meets it anywhere in a write."""
    ours = {"token": lease.token, "tenure": os.urandom(4).hex(), "took_at": time.monotonic()}
    report("took", **ours)
    # Half of the holders go by the token alone, so that `held` cannot cover for it.
    by_token_alone = random.random() < 0.5

    def append(number):
        entry = f"{lease.token}/{ours['tenure']}/{number}"

        def plan(seen):
            log = seen.json()["data"]
            if log["entries"].endswith(entry) or f"{entry} " in log["entries"]:
                return NoChange()
            if flaw != "unchecked fence":
                if int(log["fence"]) > lease.token:
                    report("fenced")
                    if by_token_alone:
                        raise LeaseLost
                if not by_token_alone:
                    lease.fence(log["fence"])
            return MergePatch({"data": {"fence": str(lease.token), "entries": f"{log['entries']} {entry}"}})

        with contextlib.suppress(LeaseLost, NotWritten):
            if data.update("log", plan, idempotent=True).status == "applied":
                report("wrote", entry=entry, **ours)
        asked_at = time.monotonic()
        if lease.held:
            report("held", at=asked_at, **ours)

    append(0)
    if fate != "release":
        report(fate)
        for number in itertools.takewhile(lambda _: lease.held, range(1, 10)):
            append(number)
        append(10)
        if not lease.held:
            report("deposed")


def _raw_log(kind, server, site):
    place = site.url.partition("://")[2]
    if kind == "s3":
        with contextlib.closing(server.client()) as client:
            return client.get_object(Bucket=server.bucket, Key=f"{place.partition('/')[2]}/log")["Body"].read()
    if kind == "kubernetes":
        return json.dumps(server.must("GET", f"/api/v1/namespaces/{place}/log"))
    import psycopg

    with psycopg.connect(site.url) as connection:
        return connection.execute("SELECT body FROM ifmatch.ifmatch_documents WHERE name = 'log'").fetchone()[0]


def _audit(events, entries):
    def of(what):
        return [each for each in events if each["what"] == what]

    logged = [(int(token), tenure) for token, tenure, _ in (each.split("/") for each in entries)]
    tenures = {*logged, *((each["token"], each["tenure"]) for each in of("took"))}
    tokens = [token for token, _ in logged]
    # All share this machine's monotonic clock.
    took = sorted(of("took"), key=lambda each: each["token"])
    next_took = list(itertools.accumulate(reversed([each["took_at"] for each in took[1:]]), min))[::-1]
    succeeded_at = {each["tenure"]: at for each, at in zip(took, next_took, strict=False)}
    return Counter(
        changes=len(took) - 1,
        pauses=len(of("pause")),
        kills=len(of("kill")),
        deposed=len(of("deposed")),
        write_requests=len(of("request")),
        logged=len(entries),
        fenced=len(of("fenced")),
        tokens_twice=len(tenures) - len({token for token, _ in tenures}),
        fenced_writes_accepted=sum(map(int.__lt__, tokens, itertools.accumulate(tokens, max))),
        lost_writes=len({each["entry"] for each in of("wrote")} - {*entries}),
        overlaps=sum(each["at"] > succeeded_at.get(each["tenure"], each["at"]) for each in of("held")),
    )


def run(kinds=KINDS):
    for kind in kinds:
        with SERVERS[kind]() as server:
            found = _reported(kind, server, 1000)
            assert found["fenced"] and not any(found[each] for each in FAULTS)
            assert _reported(kind, server, 20, flaw="unchecked fence")["fenced_writes_accepted"]
            assert _reported(kind, server, 20, flaw="unraised token")["tokens_twice"]


def _reported(kind, server, changes, flaw=None):
    began, found = time.monotonic(), soak(kind, server, changes, flaw=flaw)
    counts = ", ".join(f"{name} {found[name]}" for name in dict.fromkeys([*found, *FAULTS]))
    print(f"{kind:11} {flaw or 'sound':16} {counts}; {time.monotonic() - began:.0f} s", flush=True)
    return found
