"""What happens to the database's files while a store has them open."""

import os
import shutil
import sqlite3
import sys
import time
from contextlib import closing

import pytest

from ifmatch import ABSENT, NotWritten, Put, ReadFailed
from ifmatch_sqlite import files

from .app import in_another_process, opened, run, script

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows does not let an open file be replaced")

NAMES = "SELECT name FROM ifmatch_documents ORDER BY 1"


def put(store, name):
    return store.mutate(name, ABSENT, Put("x" * 5000)).status


def shell(program, path):
    """From another process, as this one would drop its locks by closing the files."""
    run(f"import os, shutil, sys; db = sys.argv[1]\n{program}", path)


def stored(path):
    assert in_another_process(path, "PRAGMA integrity_check") == [("ok",)]
    return [name for (name,) in in_another_process(path, NAMES)]


BACK_UP = "for end in ('', '-wal'): shutil.copy(db + end, db + '.backup' + end)"
RESTORES = {
    "renamed over": "os.remove(db + '-shm')\nfor end in ('', '-wal'): os.replace(db + '.backup' + end, db + end)",
    "copied over": "for end in ('', '-wal'): shutil.copy(db + '.backup' + end, db + end)",
    "copied, with a new log": "shutil.copy(db + '.backup', db); os.replace(db + '.backup-wal', db + '-wal')",
}


@pytest.mark.parametrize("how", RESTORES)
@pytest.mark.parametrize("writes", [True, False])
def test_a_restored_backup_is_neither_missed_nor_harmed(path, how, writes):
    with opened(path) as store, opened(path) as other:
        put(store, "a")
        shell(BACK_UP, path)
        put(other, "b")
        shell(RESTORES[how], path)
        if writes:
            with pytest.raises(NotWritten, match=r"unreachable.*(replaced|overwritten)"):
                put(store, "c")
    assert stored(path) == ["a"]


@pytest.mark.parametrize("ending", ["store.close()", "del store; gc.collect()", ""], ids=["close", "collect", "exit"])
def test_the_old_log_is_not_copied_into_a_restored_backup(path, ending):
    with opened(path) as store:
        put(store, "a")
    program = f"""
import gc, os, shutil, sys, ifmatch
db = sys.argv[1]
shutil.copy(db, db + '.backup')
store = ifmatch.open('sqlite:///' + db)
store.mutate('b', ifmatch.ABSENT, ifmatch.Put('x'))
shutil.copy(db + '.backup', db); os.remove(db + '-wal'); os.remove(db + '-shm')
{ending}
"""
    run(program, path)
    assert stored(path) == ["a"]


def test_after_one_refusal_a_store_goes_on_with_a_backup_that_was_copied_in(path):
    with opened(path) as store, opened(path) as idle:
        put(store, "a")
        shell(BACK_UP, path)
        put(idle, "b")
        shell(RESTORES["copied over"], path)
        with pytest.raises(NotWritten):
            put(store, "c")
        assert (put(store, "d"), stored(path)) == ("applied", ["a", "d"])


@pytest.mark.parametrize("mode", ["WAL", "DELETE"])
@pytest.mark.parametrize(
    "how", ["os.remove(db)", "os.rename(db, db + '2')", "os.rename(here := os.path.dirname(db), here + '2')"]
)
def test_a_file_that_is_no_longer_at_its_path_gets_no_write(path, mode, how):
    opened(path).close()
    script(path, f"PRAGMA journal_mode = {mode}")
    with opened(path) as store:
        put(store, "a")
        shell(how, path)
        with pytest.raises(NotWritten, match="unreachable"):
            put(store, "b")
        with pytest.raises(ReadFailed, match="unreachable"):
            store.driver.read("a")
    assert not path.exists()


def test_a_link_that_now_points_elsewhere_gets_no_write(path, tmp_path):
    opened(tmp_path / "one.db").close()
    opened(tmp_path / "two.db").close()
    path.symlink_to("one.db")
    with opened(path) as store:
        assert put(store, "a") == "applied"
        path.unlink()
        path.symlink_to("two.db")
        with pytest.raises(NotWritten, match="replaced"):
            put(store, "b")


def test_pages_cached_from_an_overwritten_file_are_not_used(path):
    with opened(path) as store:
        put(store, "a")
        script(path, "PRAGMA wal_checkpoint(TRUNCATE)")
        shell("shutil.copy(db, db + '.backup')", path)
        version = store.mutate("a", store.read("a"), Put("newer")).new_version
        script(path, "PRAGMA wal_checkpoint(TRUNCATE)")
        assert store.read("a").body == b"newer"
        shell("shutil.copy(db + '.backup', db)", path)
        assert store.mutate("a", version, Put("newest")).status == "conflict"


def test_a_file_that_goes_during_the_commit_is_no_success_and_no_refusal(path):
    with opened(path) as store:
        moving = lambda statement: statement == "COMMIT" and path.rename(path.with_name("moved.db"))  # noqa: E731
        store.driver._database.read(lambda connection: connection.set_trace_callback(moving))
        assert put(store, "a") == "unknown_outcome"


def test_locks_that_a_close_dropped_are_taken_again(path):
    with opened(path) as store:
        put(store, "a")
        shutil.copy(path, path.with_name("backup.db"))
        put(store, "b")
        assert stored(path) == ["a", "b"]
        assert (put(store, "c"), stored(path)) == ("applied", ["a", "b", "c"])


def test_a_log_that_was_deleted_while_the_locks_were_gone_gets_no_write(path):
    with opened(path) as store:
        put(store, "a")
        path.read_bytes()
        assert stored(path) == ["a"]
        with pytest.raises(NotWritten, match="deleted"):
            put(store, "b")
        assert (put(store, "c"), stored(path)) == ("applied", ["a", "c"])


@pytest.mark.parametrize("first", ["read", "update", "another store's write"])
def test_the_next_write_tells_of_a_lost_log_whoever_found_it(path, first):
    with opened(path) as store, opened(path) as other:
        put(store, "a")
        shell("os.remove(db + '-wal')", path)
        if first == "read":
            assert store.read("a") is None
        elif first != "update":
            with pytest.raises(NotWritten, match="deleted"):
                put(other, "b")
        with pytest.raises(NotWritten, match="recent commits may have gone"):
            store.update("b", lambda _: Put("x"), create=True) if first == "update" else put(store, "b")
        assert (put(store, "c"), stored(path)) == ("applied", ["c"])


@pytest.fixture
def settled(path, monkeypatch):
    """A store whose folder has long been as it is, so that its writes no longer look at the log's own times."""
    monkeypatch.setattr(files, "_SETTLED_SECONDS", 0.05)
    with opened(path) as store, monkeypatch.context() as patch:
        put(store, "a")
        shell(BACK_UP, path)
        time.sleep(0.1)
        put(store, "b")
        asked, stat = [], files.stat
        patch.setattr(files, "stat", lambda file: asked.append(file) or stat(file))
        assert (put(store, "c"), f"{path}-wal" in asked) == ("applied", False)
        yield store


@pytest.mark.parametrize(
    "how",
    [
        "os.remove(db + '-wal')",
        "os.replace(shutil.copy(db + '-wal', db + '.same'), db + '-wal')",
        "shutil.copy(db + '.backup-wal', db + '-wal')",
        "was = os.stat(here := os.path.dirname(db)); os.remove(db + '-wal'); os.utime(here, ns=(was.st_mtime_ns,) * 2)",
    ],
    ids=["deleted", "replaced by a copy", "overwritten", "deleted, with the folder's time put back"],
)
def test_a_log_that_changes_in_a_settled_folder_gets_no_write(settled, path, how):
    shell(how, path)
    with pytest.raises(NotWritten, match="deleted or overwritten"):
        put(settled, "d")


def test_a_log_that_goes_from_a_settled_folder_during_the_commit_is_no_success(settled, path):
    removing = lambda statement: statement == "COMMIT" and os.remove(f"{path}-wal")  # noqa: E731
    settled.driver._database.read(lambda connection: connection.set_trace_callback(removing))
    with pytest.raises(NotWritten, match="never committed"):
        put(settled, "d")
    assert "d" not in stored(path)


def test_the_log_is_still_checked_once_the_first_connection_has_closed(path):
    with opened(path) as store:
        put(store, "a")
        shell(BACK_UP, path)
        database = store.driver._database
        database.read(lambda _: store.read("a"))  # which opens a second
        first, _ = database._pool._connections
        first.reusable = False
        assert store.read("a").body
        assert (first in database._pool._connections, put(store, "b")) == (False, "applied")
        shell(RESTORES["copied over"], path)
        with pytest.raises(NotWritten, match="overwritten"):
            put(store, "c")


def test_a_switch_to_wal_mode_is_followed(path):
    script(path, "CREATE TABLE theirs (a)")
    with opened(path) as store:
        put(store, "a")
        in_another_process(path, "PRAGMA journal_mode = WAL")
        put(store, "b")
        os.remove(f"{path}-wal")
        with pytest.raises(NotWritten, match="deleted"):
            put(store, "c")


@pytest.mark.parametrize("page_size", [512, 65536])
def test_others_commits_and_checkpoints_are_not_taken_for_a_replaced_log(path, page_size):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(f"PRAGMA page_size = {page_size}; PRAGMA journal_mode = WAL; CREATE TABLE theirs (a)")
    with opened(path) as store:
        for mode in ("PASSIVE", "FULL", "RESTART", "TRUNCATE"):
            for sql in ("INSERT INTO theirs VALUES (1)", f"PRAGMA wal_checkpoint({mode})", "VACUUM"):
                script(path, sql)
                assert put(store, f"{mode} {sql}") == "applied"


@pytest.mark.parametrize("mode", ["WAL", "DELETE"])
def test_a_read_only_database_can_be_read(tmp_path, mode):
    path = tmp_path / "store.db"
    with opened(path) as store:
        put(store, "a")
    script(path, f"PRAGMA journal_mode = {mode}")
    program = """
import os, shutil, sys, tempfile, ifmatch, ifmatch_sqlite
ifmatch.open('sqlite://').close()  # imports all that it needs
folder = tempfile.mkdtemp()
db = shutil.copy(sys.argv[1], folder)
os.chmod(db, 0o444); os.chmod(folder, 0o555)
if root := os.geteuid() == 0:
    os.seteuid(65534)
with ifmatch.Store(ifmatch_sqlite.from_url('sqlite:///' + db)) as store:  # this user may not see the entry points
    print(*store.keys(), len(store.read('a').body))
    try:
        store.mutate('b', ifmatch.ABSENT, ifmatch.Put('x'))
    except ifmatch.NotWritten as error:
        print(error.reason, *os.listdir(folder))
if root:
    os.seteuid(0)
os.chmod(folder, 0o700); shutil.rmtree(folder)
"""
    assert run(program, path).split() == ["a", "5000", "forbidden", "store.db"]
