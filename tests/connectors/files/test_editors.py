"""Programs that take no lock, at each moment of a commit."""

import errno
import fcntl
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import ifmatch
from ifmatch import ABSENT, Delete, NotWritten, Put, ReadFailed
from ifmatch_files import states, system, waiting
from tests.benchmarks import files
from tests.benchmarks.files import SAVES, by_renaming, by_truncating
from tests.waiting import until

from .leases import is_awaited

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="exchange and leases are Linux's")


@pytest.fixture
def around(monkeypatch):
    """Has things happen just before and just after the next call of a function of `system`, or of `os`."""

    def arrange(name, before=lambda: None, after=lambda: None, module=system):
        real = getattr(module, name)

        def once(*arguments, **options):
            monkeypatch.setattr(module, name, real)
            before()
            result = real(*arguments, **options)
            after()
            return result

        monkeypatch.setattr(module, name, once)

    return arrange


@pytest.mark.parametrize("save", SAVES)
@pytest.mark.parametrize("change", [Put("agent"), Delete()], ids=["update", "delete"])
def test_a_save_after_the_last_look_is_kept_even_with_the_same_size_and_time(store, folder, doc, around, save, change):
    def quickly():
        before = doc.stat()
        save(doc, b"saved")
        os.utime(doc, ns=(before.st_atime_ns, before.st_mtime_ns))

    seen = store.read("doc")
    around(*(("rename", quickly, int, os) if change == Delete() else ("exchange", quickly)))
    outcome = store.mutate("doc", seen, change)
    assert (outcome.status, outcome.current.body, doc.read_text()) == ("conflict", b"saved", "saved")
    assert os.listdir(folder) == ["doc"]


@pytest.mark.parametrize("save", SAVES)
def test_no_save_of_an_editor_in_a_loop_is_lost(save):
    found = files.beside_an_editor(save, 150, count="tried", most_seconds=5)
    assert (found["lost"], found["leaked"], found["litter"], found["unknown_outcome"]) == (0, 0, 0, 0)
    assert found["conflict"] and found["saves"]


def test_an_editor_that_opens_the_file_at_the_last_moment_keeps_it(folder, doc, around):
    with ifmatch.open(folder.as_uri(), timeout=0.05) as store:
        seen, editors = store.read("doc"), []
        around("exchange", lambda: editors.append(doc.open("r+")))
        with pytest.raises(NotWritten, match=r"busy.*open for writing"):
            store.mutate("doc", seen, Put("agent"))
    with editors[0] as editor:
        editor.write("saved")
    assert (doc.read_text(), os.listdir(folder)) == ("saved", ["doc"])


def test_a_save_that_reaches_the_old_file_during_the_sync_is_kept(store, folder, doc, around):
    def save_into_the_old_file():
        (old,) = folder.glob(".ifmatch-" + "?" * 16)
        old.write_text("saved")

    seen = store.read("doc")
    around("exchange", after=lambda: around("fsync", after=save_into_the_old_file, module=os))
    assert (store.mutate("doc", seen, Put("agent")).status, doc.read_text()) == ("conflict", "saved")


@pytest.mark.parametrize(
    ("command", "shown", "stored"), [("cat doc", "saved", "saved"), ("printf + >>doc", "", "saved+")]
)
@pytest.mark.parametrize("save", [by_renaming, by_truncating])
def test_whoever_opens_an_update_that_is_undone_never_sees_it(store, folder, doc, around, save, command, shown, stored):
    def open_it():
        children.append(subprocess.Popen(command, shell=True, cwd=folder, stdout=subprocess.PIPE, text=True))
        until(lambda: is_awaited(doc))

    seen, children = store.read("doc"), []
    around("exchange", lambda: save(doc, b"saved"), open_it)
    assert store.mutate("doc", seen, Put("agent")).status == "conflict"
    assert (children[0].communicate()[0], doc.read_text(), os.listdir(folder)) == (shown, stored, ["doc"])


@pytest.mark.parametrize("during_the_undo", [False, True])
def test_of_two_saves_around_the_exchange_the_later_stays(store, folder, doc, around, during_the_undo):
    def later():
        by_renaming(doc, b"later")

    seen = store.read("doc")
    around(
        "exchange",
        lambda: by_truncating(doc, b"saved"),
        (lambda: around("exchange", later)) if during_the_undo else later,
    )
    assert store.mutate("doc", seen, Put("agent")).status == "conflict"
    assert (doc.read_text(), os.listdir(folder)) == ("later", ["doc"])


@pytest.mark.parametrize(
    ("command", "shown", "stored"), [("cat doc", "later", "later"), ("printf + >>doc", "", "later+")]
)
def test_an_editor_that_renames_never_finds_its_older_save(store, folder, doc, around, command, shown, stored):
    def open_it():
        children.append(subprocess.Popen(command, shell=True, cwd=folder, stdout=subprocess.PIPE, text=True))
        until(lambda: children[0].poll() is not None or is_awaited(doc))

    def save_again_during_the_undo():
        around("exchange", lambda: by_renaming(doc, b"later"), open_it)

    seen, children = store.read("doc"), []
    around("exchange", lambda: by_renaming(doc, b"the older save"), save_again_during_the_undo)
    assert store.mutate("doc", seen, Put("agent")).status == "conflict"
    assert (children[0].communicate()[0], doc.read_text(), os.listdir(folder)) == (shown, stored, ["doc"])


def test_a_removal_a_create_and_a_chmod_at_the_last_moment_all_stand(store, folder, doc, around):
    around("exchange", lambda: doc.chmod(0o751))
    assert store.mutate("doc", store.read("doc"), Put("agent")).status == "applied"
    assert (doc.read_text(), doc.stat().st_mode & 0o777) == ("agent", 0o751)
    around("exchange", doc.unlink)
    assert store.mutate("doc", store.read("doc"), Put("again")).status == "target_missing_or_replaced"
    assert os.listdir(folder) == []
    around("move_if_free", lambda: doc.write_text("saved"))
    assert store.mutate("doc", ABSENT, Put("agent")).status == "conflict"
    assert (doc.read_text(), os.listdir(folder)) == ("saved", ["doc"])


def test_a_save_that_cannot_be_put_back_is_kept_under_a_name_that_the_outcome_gives(store, folder, doc, around):
    seen = store.read("doc")
    around("rename", lambda: doc.write_text("saved"), lambda: doc.write_text("new"), module=os)
    outcome = store.mutate("doc", seen, Delete())
    (kept,) = folder.glob("doc.ifmatch-saved-*")
    assert (outcome.status, doc.read_text(), kept.read_text()) == ("unknown_outcome", "new", "saved")
    assert kept.name in outcome.detail


def test_without_leases_a_displaced_save_is_put_back_and_the_outcome_is_unknown(store, doc, around, monkeypatch):
    monkeypatch.setattr(system, "lease", lambda *_, **__: None)
    seen = store.read("doc")
    around("exchange", lambda: by_truncating(doc, b"saved"))
    assert (store.mutate("doc", seen, Put("agent")).status, doc.read_text()) == ("unknown_outcome", "saved")


def test_without_leases_a_displaced_save_is_kept_if_the_next_may_be_based_on_the_update(
    store, folder, doc, around, monkeypatch
):
    monkeypatch.setattr(system, "lease", lambda *_, **__: None)
    seen = store.read("doc")
    around("exchange", lambda: by_renaming(doc, b"saved"), lambda: by_renaming(doc, doc.read_bytes() + b"+"))
    assert store.mutate("doc", seen, Put("agent")).status == "unknown_outcome"
    assert [path.read_text() for path in sorted(folder.iterdir())] == ["agent+", "saved"]


def test_a_read_waits_for_a_save_that_is_under_way(store, doc, monkeypatch):
    monkeypatch.setattr("ifmatch_files.states._SAVE_SECONDS", 60)
    with ThreadPoolExecutor(1) as pool:
        with doc.open("w") as editor:
            reading = pool.submit(store.read, "doc")
            time.sleep(0.1)
            editor.write("saved")
        assert reading.result().body == b"saved"


def test_a_log_that_is_kept_open_can_be_read(store, doc):
    os.utime(doc, (1, 1))
    with doc.open("a"):
        assert store.read("doc").body == b"first"


@pytest.mark.parametrize("appends", [False, True])
def test_the_time_that_a_large_log_takes_to_hash_counts_as_waiting(store, doc, monkeypatch, appends):
    os.utime(doc, (1, 1))
    seen, token_of, hashed = store.read("doc"), states.token_of, []

    def six_seconds_each(*arguments):
        hashed.append(log.write(b"line\n" if appends else b""))
        assert len(hashed) < 20
        return token_of(*arguments)

    monkeypatch.setattr(states, "token_of", six_seconds_each)
    monkeypatch.setattr(waiting, "time", SimpleNamespace(monotonic=lambda: 6 * len(hashed), sleep=lambda _: None))
    with doc.open("ab", buffering=0) as log, pytest.raises((NotWritten, ReadFailed), match="busy"):
        store.read("doc") if appends else store.mutate("doc", seen, Put("agent"))


def test_a_lock_that_is_not_released_is_busy(folder, doc):
    fcntl.flock(directory := os.open(folder, os.O_RDONLY), fcntl.LOCK_EX)
    with ifmatch.open(folder.as_uri(), timeout=0.05) as store, pytest.raises(NotWritten, match=r"busy.*lock"):
        store.mutate("doc", store.read("doc"), Put("agent"))
    os.close(directory)


@pytest.mark.parametrize("kind", [KeyboardInterrupt, TimeoutError])
def test_a_signal_at_the_exchange_reaches_the_caller_and_the_save_is_still_put_back(store, folder, doc, around, kind):
    def handler(*_):
        handled.set()
        raise kind

    def interrupt():
        until(lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1) or handled.wait(1))

    seen, handled, old = store.read("doc"), threading.Event(), signal.signal(signal.SIGUSR1, handler)
    around("exchange", lambda: doc.write_text("saved"), interrupt)
    try:
        with pytest.raises(kind):
            store.mutate("doc", seen, Put("agent"))
    finally:
        signal.signal(signal.SIGUSR1, old)
    assert len(store.unresolved()) == 1
    store.update("doc", lambda now: Put(now.body + b"+")).raise_unless_applied()
    assert (doc.read_text(), os.listdir(folder)) == ("saved+", ["doc"])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_that_is_forked_during_a_write_holds_nothing(folder, doc, around):
    def fork():
        if (child := os.fork()) == 0:
            os.write(started, b"!")
            signal.pause()
        children.append(child)
        os.read(waiting, 1)

    (waiting, started), children = os.pipe(), []
    around("exchange", fork)
    try:
        with ifmatch.open(folder.as_uri(), timeout=1) as store:
            for text in ("second", "third"):
                store.mutate("doc", store.read("doc"), Put(text)).raise_unless_applied()
    finally:
        os.kill(children[0], signal.SIGKILL)
        os.waitpid(children[0], 0)


@pytest.mark.parametrize("change", [Put("agent"), Delete()], ids=["update", "delete"])
def test_a_failure_of_the_disk_after_the_commit_is_unknown(store, doc, monkeypatch, change):
    def sync(file):
        if os.path.isdir(f"/proc/self/fd/{file}"):
            raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(system, "sync", sync)
    assert store.mutate("doc", store.read("doc"), change).status == "unknown_outcome"


def test_a_full_disk_writes_nothing(store, folder, doc, monkeypatch):
    def sync(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(system, "sync", sync)
    with pytest.raises(NotWritten, match=r"too_large.*No space left"):
        store.mutate("doc", store.read("doc"), Put("agent"))
    assert (doc.read_text(), os.listdir(folder)) == ("first", ["doc"])
