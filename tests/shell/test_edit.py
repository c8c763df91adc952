"""`edit` merges, and never loses what was typed."""

import contextlib
import json
import os
import pty
import random
import re
import signal
import sqlite3
import subprocess
import termios
from pathlib import Path

import pytest

import ifmatch_sqlite
from ifmatch import Guarantees, Snapshot
from ifmatch._shell import conflicts
from ifmatch._shell.contents import IN_MEMORY
from ifmatch._shell.merging import Overlap, View

from ..connectors.kubernetes import kinds
from ..servers.sites import Site
from ..waiting import until
from .commands import HEEDING, Shell, finished, kept, marked_file, next_steps, resolved

BASE, OURS, THEIRS = b"a\nb\nc\nd\n", b"A\nb\nc\nd\n", b"a\nb\nc\nD\n"
WAITS = "touch waiting; while [ ! -e go ]; do sleep 0.02; done"


@pytest.mark.parametrize("backend", ["sqlite", "files"])
def test_it_merges_with_what_changed_meanwhile(shell_on, backend):
    shell = shell_on(backend)
    shell.create("dir/a.txt", BASE)
    editor = shell.editor(
        saves=OURS, meanwhile=("dir/a.txt", THEIRS), then='ls -ld "$1" "${1%/*}" > modes; touch "$1~"'
    )
    done, stored = shell("edit", "dir/a.txt", env=editor), shell.read("dir/a.txt")
    assert (done.returncode, stored.body, done.stdout.decode()) == (0, b"A\nb\nc\nD\n", stored.version + "\n")
    assert re.fullmatch(r"drwx------.*\n-rw-------.*/a\.txt\n", (shell.folder / "modes").read_text())
    assert list(shell.temporary.iterdir()) == []


def test_visual_goes_first_and_may_have_arguments(shell):
    shell.create("a", BASE)
    assert shell("edit", "a", env={"VISUAL": "sed -i.old -e 's/^a$/A/'", "EDITOR": "false"}).returncode == 0
    assert shell.read("a").body == OURS


@pytest.mark.parametrize("saves", [None, b"a\nb\n"])
def test_no_change_means_no_write(shell, saves):
    version = shell.create("a", b"\xef\xbb\xbfa\r\nb\r\n")
    done = shell("edit", "a", env=shell.editor(saves=saves))
    assert (done.returncode, shell.read("a").version, list(shell.temporary.iterdir())) == (0, version, [])


@pytest.mark.parametrize(("encoding", "end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_the_step_after_a_conflict_stores_nothing_until_it_is_resolved(shell, encoding, end):
    def lines(letters):
        return "".join(letter + end for letter in letters).encode(encoding)

    shell.create("a", lines("abcd"))
    done = shell("edit", "a", env=shell.editor(saves=OURS, meanwhile=("a", lines("xbcD"))))
    assert (done.returncode, kept(done)) == (1, lines("Abcd"))
    [put] = next_steps(done)
    pasted = shell.sh(put)
    assert (pasted.returncode, "line 1 " in pasted.stderr, shell.read("a").body) == (2, True, lines("xbcD"))
    marked = marked_file(done)
    marked.write_bytes(resolved(marked.read_bytes().decode(encoding), 1).encode(encoding))
    assert (shell.sh(put).returncode, shell.read("a").body) == (0, lines("AbcD"))


def test_a_document_that_was_created_again_is_not_replaced_by_a_paste(shell):
    version = shell.create("a", BASE)
    again = f'ifmatch delete "$URL" a --if-version {version}; echo new | ifmatch put "$URL" a - --create'
    done = shell("edit", "a", env=shell.editor(saves=OURS, then=again))
    assert (done.returncode, kept(done)) == (1, OURS)
    assert ([shell.sh(step).returncode for step in next_steps(done)], shell.read("a").body) == ([2], b"new\n")


@pytest.mark.parametrize("rest", [b"\x80\x81\x82", b"x" * IN_MEMORY + b"\n"], ids=["binary", "large"])
def test_where_markers_cannot_be_used_the_step_is_to_edit_again(shell, rest):
    shell.create("a", rest + b"a")
    done = shell("edit", "a", env=shell.editor(saves=rest + b"b", meanwhile=("a", rest + b"c")))
    assert (done.returncode, kept(done) == rest + b"b") == (1, True)
    diff, edit = next_steps(done)
    assert (shell.sh(diff).returncode, shell.sh(f"EDITOR=true {edit}").returncode) == (1, 0)
    assert shell.read("a").body[-1:] == b"c"


def test_only_our_own_markers_are_refused(shell):
    gits = b"<<<<<<< HEAD\na\n=======\nb\n>>>>>>> main\n"
    assert shell("put", "a", "-", "--if-version", shell.create("a", b"a"), input=gits).returncode == 0
    done = shell("edit", "a", env=shell.editor(saves=conflicts.marked(gits, b"ours", b"theirs")))
    assert (done.returncode, shell.read("a").body) == (2, gits)


def test_the_markers_hold_all_three_texts_and_lose_no_line():
    dice = random.Random(1)

    def edited(lines, new):
        lines = [each for line in lines for each in dice.choices([[line], [], [new], [line, new]], [9, 1, 1, 1])[0]]
        return "".join(lines)

    for _ in range(500):
        lines = dice.choices(["a\n", "b\n", "c\n", "d\n", "\n"], k=dice.randrange(1, 12))
        base, ours, theirs = "".join(lines), edited(lines, "ours\n"), edited(lines, "theirs\n")
        marked = conflicts.marked(base.encode(), ours.encode(), theirs.encode())
        assert (conflicts.first_marker(marked) is None) == (ours == base)
        assert resolved(marked.decode(), 3) == theirs
        assert resolved(marked.decode(), 1).count("ours") == ours.count("ours")
        unopposed = conflicts.marked(base.encode(), ours.encode(), base.encode()).decode()
        assert (resolved(unopposed, 1), resolved(unopposed, 2)) == (ours, base)


@pytest.mark.parametrize(
    ("encoding", "left"), [("utf-8", ""), ("utf-8", "\n"), ("utf-8-sig", ""), ("utf-16", ""), ("utf-16", "\r\n")]
)
def test_an_emptied_file_cancels_the_edit(shell, encoding, left):
    version = shell.create("a.yaml", "a: 1\n".encode(encoding))
    done = shell("edit", "a.yaml", env=shell.editor(saves=left.encode(encoding)))
    assert (done.returncode, shell.read("a.yaml").version, next_steps(done)) == (2, version, [])
    assert list(shell.temporary.iterdir()) == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_text_that_was_saved_in_a_legacy_encoding_is_kept_and_not_written(shell, encoding):
    version, saves = shell.create("a", "café\n".encode(encoding)), "cafés\n".encode("cp1252")
    done = shell("edit", "a", env=shell.editor(saves=saves))
    assert (done.returncode, shell.read("a").version) == (2, version)
    assert (kept(done), "no longer Unicode" in done.stderr) == (saves, True)


def test_a_final_newline_that_the_editor_adds_is_no_conflict(shell):
    shell.create("a", BASE.rstrip())
    done = shell("edit", "a", env=shell.editor(saves=OURS, meanwhile=("a", THEIRS.rstrip())))
    assert (done.returncode, shell.read("a").body) == (0, b"A\nb\nc\nD")


@pytest.mark.parametrize(
    ("then", "status"),
    [
        ("exit 1", 2),
        ("kill -KILL $$", 2),
        ('ifmatch delete "$URL" a --if-version {version}', 1),
    ],
    ids=["editor fails", "editor crashes", "deleted"],
)
def test_the_text_is_kept_with_a_command_that_saves_it(shell, then, status):
    version = shell.create("a", b"a\r\n")
    done = shell("edit", "a", env=shell.editor(saves=b"b\n", then=then.format(version=version)))
    assert (done.returncode, kept(done)) == (status, b"b\r\n")
    assert shell.read("a") is None or shell.read("a").body == b"a\r\n"
    assert (shell.sh(next_steps(done)[-1]).returncode, shell.read("a").body) == (0, b"b\r\n")


def test_a_typo_that_breaks_the_document_is_not_written(shell):
    version = shell.create("a.json", b'{"a": 1}')
    done = shell("edit", "a.json", env=shell.editor(saves=b'{"a": 2,}'))
    assert (done.returncode, kept(done), shell.read("a.json").version) == (2, b'{"a": 2,}', version)
    assert "Correct it" in done.stderr


def test_a_crash_of_the_command_keeps_the_text(shell):
    shell.create("a", BASE)
    crash = "from ifmatch._shell.merging import View; View.moved_onto = None"
    done = shell("edit", "a", env=shell.editor(saves=OURS), before=crash)
    assert (done.returncode, kept(done)) == (2, OURS)


def test_a_crashed_editors_swap_file_stays(shell):
    shell.create("a", BASE)
    done = shell("edit", "a", env=shell.editor(then='echo unsaved > "$1.swp"; exit 1'))
    [swap] = shell.temporary.glob("*/*")
    assert (done.returncode, swap.read_text(), str(swap.parent) in done.stderr.splitlines()[-1]) == (
        2,
        "unsaved\n",
        True,
    )


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_signal_keeps_even_what_the_editor_saves_later(shell, number):
    version = shell.create("a", BASE)
    editor = shell.editor(then=f'exec >&- 2>&-; {WAITS}; echo late > "$1"; touch ended')
    with open(log := shell.folder / "log", "wb") as stderr:
        process = shell.start("edit", "a", env=editor, before=HEEDING, stdout=subprocess.DEVNULL, stderr=stderr)
    try:
        until((shell.folder / "waiting").exists)
        process.send_signal(number)
        assert process.wait(120) == -number
    finally:
        (shell.folder / "go").touch()
    until((shell.folder / "ended").exists)
    path = Path(re.search(r"Editing 'a' in (.*)", log.read_text())[1])
    assert (path.read_text(), shell.read("a").version) == ("late\n", version)
    assert (f"{path} --if-version {version}" in log.read_text()) == (number != signal.SIGKILL)


def test_on_a_terminal_ctrl_c_is_the_editors(shell):
    shell.create("a", BASE)
    editor = shell.editor(saves=OURS, then=f"set +e; trap 'touch go' INT; {WAITS}; exit 0")
    ours, theirs = pty.openpty()
    own_terminal = f"{HEEDING}; import fcntl; fcntl.ioctl(0, {termios.TIOCSCTTY}, 0)"
    process = shell.start("edit", "a", env=editor, before=own_terminal, stdin=theirs, start_new_session=True)
    try:
        until((shell.folder / "waiting").exists)
        os.write(ours, b"\x03")
        assert (finished(process).returncode, shell.read("a").body) == (0, OURS)
    finally:
        (shell.folder / "go").touch()
        os.close(ours)
        os.close(theirs)


def test_a_row_is_indented_and_merged_by_column(tmp_path):
    path = tmp_path / "app.db"
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as app:
        app.execute("CREATE TABLE users (id TEXT PRIMARY KEY, name, role, upper AS (upper(name)))")
        ifmatch_sqlite.adopt(path, "users")
        shell = Shell(Site(f"sqlite:///{path}?table=users"), tmp_path)
        assert shell("put", "a.txt", "-", "--create", input=b'{"name": "ann", "role": "dev"}').returncode == 0
        rival = """ifmatch patch "$URL" a.txt '{"role": "ops"}'"""
        done = shell("edit", "a.txt", env=shell.editor(then=f'{rival}; sed s/ann/anna/ shown > "$1"'))
        assert (done.returncode, app.execute("SELECT * FROM users").fetchall()) == (
            0,
            [("a.txt", "anna", "ops", "ANNA")],
        )
    assert b'\n  "name": "ann",\n' in (tmp_path / "shown").read_bytes()


def test_a_kubernetes_object_is_edited_without_the_servers_fields(shell_on):
    shell = shell_on("kubernetes")
    manifest = json.dumps({"data": {"a": "one", "b": "two"}}).encode()
    assert shell("put", "app.yaml", "-", "--create", input=manifest).returncode == 0
    rival = """ifmatch patch "$URL" app.yaml '{"data": {"b": "%s"}}'"""
    done = shell("edit", "app.yaml", env=shell.editor(then=f'{rival % "2"}; sed s/one/1/ shown > "$1"'))
    assert (done.returncode, shell.read("app.yaml").json()["data"]) == (0, {"a": "1", "b": "2"})
    assert not re.search(b"resourceVersion|managedFields", (shell.folder / "shown").read_bytes())
    done = shell("edit", "app.yaml", env=shell.editor(then=f'{rival % "3"}; sed s/\\"2\\"/\\"4\\"/ shown > "$1"'))
    assert (done.returncode, '"/data/b"' in done.stderr) == (1, True)
    marked_file(done).write_text(resolved(marked_file(done).read_text(), 1))
    assert (shell.sh(next_steps(done)[-1]).returncode, shell.read("app.yaml").json()["data"]["b"]) == (0, "4")


def test_the_put_after_a_failed_edit_keeps_a_status_that_has_no_subresource(shell_on, kubernetes):
    definition = kinds.definition("chores", "Chore", group="shell.example.com")
    del definition["spec"]["versions"][0]["subresources"]
    kubernetes.must("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
    until(lambda: kubernetes.call("GET", "/apis/shell.example.com/v1/chores")[0] == 200)
    shell = shell_on("kubernetes")
    shell.url = shell.url.replace("configmaps", "chores.v1.shell.example.com")
    manifest = json.dumps({"spec": {"a": "one"}, "status": {"done": True}}).encode()
    until(lambda: shell("put", "sweep", "-", "--create", input=manifest).returncode == 0)
    done = shell("edit", "sweep", env=shell.editor(then='sed s/one/two/ shown > "$1"; exit 1'))
    assert (done.returncode, shell.sh(next_steps(done)[-1]).returncode) == (2, 0)
    stored = json.loads(shell("get", "sweep").stdout)
    assert (stored["spec"], stored["status"]) == ({"a": "two"}, {"done": True})


def view_of(name, body):
    return View(Snapshot(name, body, "v"), Guarantees(opaque_bodies=True))


@pytest.mark.parametrize(
    ("stored", "typed", "expected"),
    [
        (b"\xef\xbb\xbfa\r\nb\r\n", b"a\nc\n", b"\xef\xbb\xbfa\r\nc\r\n"),
        (b"a\r\n", b"a\r\nb\n", b"a\r\nb\r\n"),
        (b"a\nb\n", b"\xef\xbb\xbfa\r\nc\r\n", b"a\nc\n"),
        (b"a\r\nb\nc\r\n", b"a\nb\nC\n", b"a\r\nb\nC\r\n"),
        ("a\n".encode("utf-16"), b"b\n", "b\n".encode("utf-16")),
        (b"\xff\x00\r\n", b"\xfe\x01\n", b"\xfe\x01\n"),
        (b"token", b"another\n", b"another"),
        (b"a\r\nb", b"a\r\nb\r\n", b"a\r\nb"),
        (b"a\r\nb\nc", b"A\r\nb\nc\n", b"A\r\nb\nc"),
        (b"a\rb", b"a\rb\n", b"a\rb"),
        (b"a: 1", b"a: 1\nb: |\n  text\n", b"a: 1\nb: |\n  text\n"),
        (b"a\n", b"a\n\n", b"a\n\n"),
    ],
)
def test_the_mark_and_the_line_ends_survive_the_editor(stored, typed, expected):
    assert view_of("a", stored).as_saved(typed) == expected


@pytest.mark.parametrize(
    ("name", "base", "ours", "theirs", "expected"),
    [
        ("a", b'{"a":1,"b":1}', b'{"a":2,"b":1}', b'{"a":1,"c":3}', b'{"a":2,"c":3}'),
        ("a", b'{"a":1,"b":1}', b'{ "a": 2, "b":1 }', b'{"a":1,"b":3}', b'{ "a": 2, "b":3 }'),
        ("a.yaml", b"a: 1\nb: 1\n", b"a: 2 # why\nb: 1\n", b"a: 1\nb: 2\n", b"a: 2 # why\nb: 2\n"),
        ("a.yaml", b"a: 1\nb: 1\n", b"a: 2\nb: 1\n", b"a: 1\nb: 2 # why\n", b"a: 2\nb: 2 # why\n"),
        ("a.yaml", b"a: 1\nb: 1\n", b"a: 2 # ours\nb: 1\n", b"a: 1\nb: 2 # theirs\n", None),
        ("a", b'{"n":1}', b'{"n":2}', b'{"n":2}', None),
        ("a", b'{"a":{"n":1}}', b'{"a":{"n":2}}', b"{}", None),
        ("a", b'["x","y"]', b'["x","Y"]', b'["y","x"]', None),
        ("a", b'{"n":1}', b'{"n":2}', b"broken", None),
        ("a", b"\xff\x00\x01", b"\xff\x00\x02", b"\xff\x01\x01", None),
    ],
)
def test_lines_that_touch_merge_by_field_if_nothing_is_lost(name, base, ours, theirs, expected):
    with contextlib.nullcontext() if expected else pytest.raises(Overlap):
        assert view_of(name, base).moved_onto(Snapshot(name, theirs, "w"), ours) == expected
