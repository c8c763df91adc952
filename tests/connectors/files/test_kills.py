"""A process that is killed at each step of a commit, while a person saves at each earlier one."""

import contextlib
import itertools
import os
import shutil
import signal
import socket
import sys
import threading

import pytest

from ifmatch import ABSENT, Delete, Put
from ifmatch_files import system
from tests.benchmarks.files import by_renaming, by_truncating
from tests.waiting import until

from .leases import is_awaited

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="exchange and leases are Linux's"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]

STEPS = [(os, "link"), (os, "rename"), (os, "unlink"), (os, "ftruncate"), (os, "fsync"), (system, "_rename")]


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    """What a killed process wrote stays in the kernel, synced or not."""
    monkeypatch.setattr(os, "fsync", lambda _: None)
    monkeypatch.setattr("ifmatch_files.states._SAVE_SECONDS", 0)


@contextlib.contextmanager
def stepped(call):
    """Runs `call` in a child, which stops before each step and gives its name. The child is killed on the way out."""

    def stopping(name, real):
        def step(*arguments, **options):
            theirs.send(name.encode())
            theirs.recv(1)
            return real(*arguments, **options)

        return step

    def steps():
        while name := ours.recv(100).decode():
            yield name
            ours.send(b"!")

    ours, theirs = socket.socketpair()
    if (child := os.fork()) == 0:
        try:
            for module, name in STEPS:
                setattr(module, name, stopping(name, getattr(module, name)))
            call()
            os._exit(0)
        finally:
            os._exit(1)
    theirs.close()
    try:
        yield steps()
    finally:
        os.kill(child, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        ours.close()
    assert status in (0, -signal.SIGKILL)


def kill(call, doc, saves, at):
    """`saves` has a save and its bytes by step. Returns the steps up to the kill, or None if the call ended first."""
    editors, taken = [], []
    with stepped(call) as steps:
        for number, name in enumerate(itertools.islice(steps, at + 1)):
            taken.append(name)
            if number in saves:
                editors.append(threading.Thread(target=saves[number][0], args=(doc, saves[number][1])))
                editors[-1].start()
                editors[-1].join(0.005)
                until(lambda: not editors[-1].is_alive() or (doc.exists() and is_awaited(doc)))
    for editor in editors:
        editor.join()
    return taken if len(taken) > at else None


def start(store, doc, job):
    """Puts the folder as it was, and gives the call."""
    shutil.rmtree(doc.parent)
    doc.parent.mkdir()
    if job != "create":
        doc.write_bytes(b"first")
    seen = store.read("doc") or ABSENT
    return lambda: store.mutate("doc", seen, Delete() if job == "delete" else Put("the agent's"))


def contents(folder):
    """The file's bytes, and those of the saves that were kept beside it. There must be nothing else."""
    found = {path.name: path.read_bytes() for path in folder.iterdir()}
    body = found.pop("doc", None)
    assert all(name.startswith("doc.ifmatch-saved-") for name in found)
    return body, sorted(found.values())


@pytest.mark.parametrize("nameless", [True, False])
@pytest.mark.parametrize("job", ["create", "update", "delete"])
def test_with_no_save_a_kill_leaves_one_version_and_the_next_read_tidies_up(
    store, folder, doc, job, nameless, monkeypatch
):
    if not nameless:
        monkeypatch.setattr(system, "open_nameless", lambda *_: None)
    before, after = {"create": (None, b"the agent's"), "update": (b"first", b"the agent's")}.get(job, (b"first", None))
    found = []
    for at in itertools.count():
        if not (taken := kill(start(store, doc, job), doc, {}, at)):
            break
        seen = store.read("doc")
        if not nameless and job != "delete" and "rename" not in taken[:-1]:
            (draft,) = folder.glob(".ifmatch-*")
            draft.unlink()
        assert contents(folder) == (seen and seen.body, [])
        found.append(seen and seen.body)
    assert [body for body, _ in itertools.groupby(found)] == [before, after]


@pytest.mark.parametrize("save", [by_renaming, by_truncating])
@pytest.mark.parametrize("job", ["create", "update", "delete"])
def test_a_save_at_any_step_outlives_a_kill_at_any_later_one(store, folder, doc, job, save):
    stranded = 0
    for saved_at in itertools.count():
        for at in itertools.count(saved_at):
            call = start(store, doc, job)
            if not kill(call, doc, {saved_at: (save, b"saved")}, at):
                break
            left = doc.read_bytes() if doc.exists() else None
            assert left in (b"saved", b"the agent's", None)
            stranded += left != b"saved"
            assert call().status == "conflict"
            assert (store.read("doc").body, contents(folder)) == (b"saved", (b"saved", [])), (saved_at, at)
        if at == saved_at:
            break
    assert stranded or job == "create"


def step_of_the_commit(store, doc, job):
    with stepped(start(store, doc, job)) as steps:
        return list(steps).index("rename" if job == "delete" else "_rename")


@pytest.mark.parametrize("second", [by_renaming, by_truncating])
@pytest.mark.parametrize("first", [by_renaming, by_truncating])
@pytest.mark.parametrize("job", ["update", "delete"])
def test_a_save_during_the_undo_outlives_a_kill_at_any_later_step(store, folder, doc, job, first, second):
    commit = step_of_the_commit(store, doc, job)
    for saved_at in itertools.count(commit + 1):
        for at in itertools.count(saved_at):
            saves = {commit: (first, b"the older save"), saved_at: (second, b"later")}
            if not kill(start(store, doc, job), doc, saves, at):
                break
            assert doc.read_bytes() in (b"the older save", b"later"), (saved_at, at)
            store.update("doc", lambda seen: Put(seen.body + b"+")).raise_unless_applied()
            body, kept = contents(folder)
            assert body == b"later+" or (body, kept) == (b"the older save+", [b"later"]), (saved_at, at)
        if at == saved_at:
            break
    assert saved_at > commit + 2


def strand(store, doc, job, save=by_renaming):
    """Leaves a save aside, as a kill just after the commit does."""
    commit = step_of_the_commit(store, doc, job)
    assert kill(start(store, doc, job), doc, {commit: (save, b"saved")}, commit + 1)
    (aside,) = doc.parent.glob(".ifmatch-" + "?" * 16)
    assert aside.read_bytes() == b"saved"
    return aside


@pytest.mark.parametrize("saves", [False, True])
@pytest.mark.parametrize("job", ["update", "delete"])
def test_the_recovery_can_be_killed_too_and_can_meet_a_save(store, folder, doc, job, saves):
    for at in itertools.count():
        strand(store, doc, job)
        killed = kill(lambda: store.read("doc"), doc, {0: (by_renaming, b"later")} if saves else {}, at)
        store.read("doc")
        body, kept = contents(folder)
        assert sorted([body, *kept]) == [b"later"] * saves + [b"saved"]
        if not killed:
            break
    assert at > 2


@pytest.mark.parametrize("job", ["update", "delete"])
def test_a_stranded_save_is_kept_beside_one_that_came_after_the_kill(store, folder, doc, job):
    strand(store, doc, job)
    doc.write_bytes(b"later")
    assert (store.read("doc").body, contents(folder)) == (b"later", (b"later", [b"saved"]))


@pytest.mark.parametrize("name", ["doc", "a b/c d\N{NO-BREAK SPACE}"])
def test_a_listing_shows_a_save_that_a_killed_delete_left_aside(store, folder, name):
    commit, doc = step_of_the_commit(store, folder / "doc", "delete"), folder / name
    doc.parent.mkdir(exist_ok=True)
    doc.write_bytes(b"first")
    seen = store.read(name)
    assert kill(lambda: store.mutate(name, seen, Delete()), doc, {commit: (by_renaming, b"saved")}, commit + 1)
    assert not doc.exists()
    assert (list(store.keys()), doc.read_bytes(), list(doc.parent.iterdir())) == ([name], b"saved", [doc])


def test_a_listing_finishes_a_killed_delete(store, folder, doc):
    commit = step_of_the_commit(store, doc, "delete")
    assert kill(start(store, doc, "delete"), doc, {}, commit + 1)
    assert (list(store.keys()), list(folder.iterdir())) == ([], [])


@pytest.mark.parametrize("text", [None, b"", b"\xff none none"])
def test_without_its_journal_a_leftover_is_kept(store, folder, doc, text):
    journal = folder / f"{strand(store, doc, 'delete').name}.journal"
    journal.unlink() if text is None else journal.write_bytes(text)
    store.mutate("doc", ABSENT, Put("new")).raise_unless_applied()
    assert contents(folder) == (b"new", [b"saved"])


def test_a_leftover_that_an_editor_still_has_open_is_not_removed(store, folder, doc):
    commit = step_of_the_commit(store, doc, "update")
    with contextlib.ExitStack() as stack:
        editors = []
        opens = {commit: (lambda *_: editors.append(stack.enter_context(doc.open("r+b"))), None)}
        assert kill(start(store, doc, "update"), doc, opens, commit + 1)
        store.read("doc")
        editors[0].write(b"saved")
    assert contents(folder) == (b"saved", [])
