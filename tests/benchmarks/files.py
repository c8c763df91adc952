"""Agent edits of a file beside a process that saves it like an editor; a listing of 100,000 names; one writer."""

import contextlib
import itertools
import json
import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import ifmatch

from . import counters
from .timing import medians, row, seconds

SPAWN = multiprocessing.get_context("spawn")


def _text(saves, edit):
    """Every save and edit has the same size."""
    return json.dumps({"saves": f"{saves:09}", "edit": f"{edit:09}"}).encode()


def _numbers(body):
    return map(int, json.loads(body).values())


def by_truncating(path, body):
    path.write_bytes(body)


def by_overwriting(path, body):
    with path.open("r+b") as file:
        file.write(body)


def by_renaming(path, body):
    path.with_suffix(".new").write_bytes(body)
    path.with_suffix(".new").replace(path)


SAVES = [by_truncating, by_overwriting, by_renaming]


def _edit_like_a_person(path, save, reloads, longest_pause, saved, stop, pipe):
    """Takes no lock. If it `reloads`, it looks for its last save before it makes the next."""
    dice, lost, edits, edit = random.Random(1), 0, set(), 0
    pipe.send("ready")
    while not stop.value and multiprocessing.parent_process().is_alive():
        if reloads:
            saves, edit = _numbers(path.read_bytes())
            lost += saves != saved.value
            edits.add(edit)
        save(path, _text(saved.value + 1, edit))
        saved.value += 1
        # Half of the saves come straight after the last.
        if longest_pause and dice.random() < 0.5:
            time.sleep(dice.uniform(0, longest_pause))
    pipe.send((lost, edits))


def beside_an_editor(save, edits, *, reloads=True, longest_pause=0.01, count="applied", most_seconds=900, under=None):
    """Edit until `edits` have ended as `count`, or with "tried" in any way. Returns the outcomes and the faults.

    A save is `lost` if the editor, or the agent after an edit, finds an older one. An edit has `leaked` if the editor
    saw it although it was refused.
    """
    saved, stop, (ours, theirs) = SPAWN.RawValue("q"), SPAWN.RawValue("b"), SPAWN.Pipe()
    found, refused, give_up = Counter(), set(), time.monotonic() + most_seconds
    with tempfile.TemporaryDirectory(dir=under) as folder, ifmatch.open(Path(folder).as_uri()) as store:
        (path := Path(folder, "doc.json")).write_bytes(_text(0, 0))
        arguments = (path, save, reloads, longest_pause, saved, stop, theirs)
        (editor := SPAWN.Process(target=_edit_like_a_person, args=arguments, daemon=True)).start()
        try:
            ours.recv()
            for edit in itertools.count(1):
                at_least, seen = saved.value, store.read(path.name)
                saves, _ = _numbers(seen.body)
                found["lost"] += saves < at_least
                if found[count] == edits or time.monotonic() > give_up:
                    break
                status = store.mutate(path.name, seen, ifmatch.Put(_text(saves, edit))).status
                found.update([status, "tried"])
                if status == "conflict":
                    refused.add(edit)
        finally:
            stop.value = True
        lost, seen_edits = ours.recv()
        editor.join()
        found.update(saves=saved.value, lost=lost, leaked=len(seen_edits & refused), litter=len(os.listdir(folder)) - 1)
    return found


def beside_a_tight_loop(save, edits, **options):
    """An editor that never pauses leaves no time for an edit while it runs. So both share one core, and the scheduler
    stops the editor wherever it likes. The folder is in memory, as a sync would hand the core back in every commit."""
    with contextlib.ExitStack() as stack:
        stack.callback(os.sched_setaffinity, 0, cores := os.sched_getaffinity(0))
        os.sched_setaffinity(0, [max(cores)])
        return beside_an_editor(save, edits, longest_pause=0, under="/dev/shm", **options)


_LIST = """
import sys, time, ifmatch
began, count = time.perf_counter(), sum(1 for _ in ifmatch.open(sys.argv[1]).keys())
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1]
print(count, f"names in {time.perf_counter() - began:.2f} s, at a peak of {int(peak) / 1024:.1f} MiB")
"""


def listing_in_a_new_process(url, env=None):
    done = subprocess.run([sys.executable, "-c", _LIST, url], env=os.environ | (env or {}), capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode().strip()


def listing():
    with tempfile.TemporaryDirectory() as folder:
        for start, end in itertools.pairwise([0, 10_000, 100_000, 300_000]):
            for number in range(start, end):
                Path(folder, f"a-name-of-an-ordinary-length-{number}.json").touch()
            print("Files, one directory:", listing_in_a_new_process(Path(folder).as_uri()), flush=True)


def one_writer():
    def by_hand():
        with open(path.with_suffix(".new"), "wb") as file:
            file.write(counters.incremented(path.read_bytes()))
            file.flush()
            os.fsync(file.fileno())
        path.with_suffix(".new").replace(path)
        os.fsync(directory := os.open(folder, os.O_RDONLY))
        os.close(directory)

    with tempfile.TemporaryDirectory() as folder, ifmatch.open(Path(folder).as_uri()) as store:
        (path := Path(folder, "doc.json")).write_bytes(counters.FIRST)
        took = medians(5, ours=seconds(counters.with_ifmatch(store, path.name), 100), peer=seconds(by_hand, 100))
    case = "Files, one update, beside an unguarded durable rename"
    row(case, took["ours"] * 1000, took["peer"] * 1000, "ms", more_is_better=False)


def run():
    for save, reloads in itertools.product(SAVES, [True, False]):
        for pace, edit in ("with pauses", beside_an_editor), ("with none", beside_a_tight_loop):
            found = edit(save, 10_000, reloads=reloads)
            print(f"{save.__name__}{', reloading' * reloads}, {pace}: {dict(found)}", flush=True)
            assert found["applied"] == 10_000 and not (found["lost"] or found["leaked"] or found["litter"])
    listing()
    one_writer()
