"""`ls`, `get`, `put`, `patch` and `delete`, as a script uses them."""

import json
import os
import random
import signal
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import ifmatch
from ifmatch._shell import arguments, contents
from ifmatch_conformance.cli import app

from ..pages import blocks
from .commands import finished

LARGE = random.Random(1).randbytes(contents.IN_MEMORY + 70_001)


@pytest.mark.parametrize("backend", ["sqlite", "files"])
def test_a_document_from_create_to_delete(shell_on, backend):
    shell, body = shell_on(backend), b'\xef\xbb\xbf{"a": 1,\r\n "b": "\xc3\xa9"}'
    created = shell("put", "dir/a.json", "-", "--create", input=body)
    got = shell("get", "dir/a.json", "--version-to", "v")
    assert (got.returncode, got.stdout, (shell.folder / "v").read_bytes()) == (0, body, created.stdout)
    assert shell("put", "dir/a.json", "-", "--create", input=b"{}").returncode == 1
    first = created.stdout.strip()
    patched = shell("patch", "dir/a.json", '{"a": 2}', "--if-version", first)
    for stale in (["put", "dir/a.json", os.devnull], ["patch", "dir/a.json", "{}"], ["delete", "dir/a.json"]):
        done = shell(*stale, "--if-version", first)
        assert (done.returncode, done.stdout) == (1, b""), done
    assert shell.read("dir/a.json").body == body.replace(b"1", b"2")
    assert shell("ls", "dir/").stdout == b"dir/a.json\n"
    deleted = shell("delete", "dir/a.json", "--if-version", patched.stdout)
    assert (deleted.returncode, deleted.stdout, deleted.stderr, shell.read("dir/a.json")) == (0, b"", "", None)
    assert (shell("get", "dir/a.json").returncode, shell("patch", "dir/a.json", "{}").returncode) == (1, 1)


@pytest.mark.parametrize(
    "given",
    [
        ["put", "a", os.devnull],
        ["put", "a", os.devnull, "--force"],
        ["put", "a", os.devnull, "--if-version", ""],
        ["put", "a", os.devnull, "--if-version", "*"],
        ["put", "a", "absent", "--create"],
        ["patch", "a", '{"n": 2}', "--if-version", ""],
        ["patch", "a", '{"n": 2, "n": 3}'],
        ["patch", "a", "[1]"],
        ["patch", "a", '[{"op": "test", "path": "/n", "value": 2}]'],
        ["delete", "a"],
        ["get", "../a"],
    ],
    ids=" ".join,
)
def test_what_cannot_run_ends_with_2_and_writes_nothing(shell, given):
    version = shell.create("a", b'{"n": 1}')
    done = shell(*given)
    assert (done.returncode, done.stdout, shell.read("a").version) == (2, b"", version)
    assert done.stderr.startswith("ifmatch: ") and "unexpected" not in done.stderr


@pytest.mark.parametrize("form", ["large", "- < large", "- < <(cat large)", "/dev/stdin < large", "<(cat large)"])
def test_a_large_input_of_any_kind_is_stored_whole(files, form):
    (files.folder / "large").write_bytes(LARGE)
    assert files.sh(f'ifmatch put "$URL" a --create {form} && ifmatch get "$URL" a | cmp - large').returncode == 0
    assert list(files.temporary.iterdir()) == []


def test_standard_input_is_read_from_where_it_stands(files):
    (files.folder / "large").write_bytes(b"header\n" + LARGE)
    assert files.sh('{ read -r; ifmatch put "$URL" a - --create; } < large').returncode == 0
    assert files.read("a").body == LARGE


def test_closed_input_is_no_empty_document(files):
    assert (files.sh('ifmatch put "$URL" a - --create <&-').returncode, files.read("a")) == (2, None)


@pytest.mark.parametrize(
    ("name", "file", "body", "expected"),
    [
        ("a.YML", "in", b"a: 1", "application/yaml"),
        ("a", "in.toml", b"a = 1", "application/toml"),
        ("a.html", "in.txt", b"<p>", "text/html; charset=utf-8"),
        ("a.tar.gz", "in", b"\x1f\x8b", "application/gzip"),
        ("a.json", "in", b"1", "application/json"),
        ("a", "in", b"{}", "application/json"),
        ("a", "in", b"\xff\x00\x80", "application/octet-stream"),
    ],
)
def test_a_create_chooses_a_content_type(shell, name, file, body, expected):
    (shell.folder / file).write_bytes(body)
    shell("put", name, file, "--create")
    assert shell.read(name).attributes.content_type == expected


def test_an_update_keeps_the_content_type(shell):
    version = shell.create("a.json", b"{}", content_type="application/geo+json")
    assert shell("put", "a.json", "-", "--if-version", version, input=b"[]").returncode == 0
    assert shell.read("a.json").attributes.content_type == "application/geo+json"


def test_patches_keep_the_comments_of_yaml_and_toml(files):
    files.create("a.yaml", b"# top\r\ntag: '1.0'  # pinned\r\n")
    files.create("a.toml", b"ports = [80]  # open\n")
    files("patch", "a.yaml", '{"tag": "1.1"}')
    files("patch", "a.toml", "-", input=b'\xef\xbb\xbf[{"op": "add", "path": "/ports/-", "value": 443}]\r\n')
    assert files.read("a.yaml").body == b"# top\r\ntag: '1.1'  # pinned\r\n"
    assert files.read("a.toml").body == b"ports = [80, 443]  # open\n"


def test_racing_patches_each_apply_once(files):
    files.create("a", b"[]")
    racers = [files.start("patch", "a", json.dumps([{"op": "add", "path": "/-", "value": n}])) for n in range(6)]
    assert [finished(each).returncode for each in racers] == [0] * 6
    assert sorted(files.read("a").json()) == list(range(6))


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ('ifmatch get "$URL" absent --version-to v', 1),
        ("ifmatch get nothing://here a --version-to v", 2),
        ('ifmatch get "$URL" a --version-to v >&-', 2),
        ('set -o pipefail; ifmatch get "$URL" a --version-to v | head -c 1', 128 + signal.SIGPIPE),
    ],
)
def test_a_failed_get_leaves_no_version(files, command, status):
    (files.folder / "v").write_text(files.create("a", LARGE))
    done = files.sh(command)
    assert (done.returncode, (files.folder / "v").exists()) == (status, False)
    assert bool(done.stderr) == (status <= 2)


def test_a_version_that_cannot_be_saved_stops_get_before_the_body(files):
    files.create("a", b"x")
    done = files("get", "a", "--version-to", "absent/v")
    assert (done.returncode, done.stdout) == (2, b"")


def test_a_write_is_done_even_if_nobody_can_be_told(files):
    reader, writer = os.pipe()
    os.close(reader)
    done = files("put", "a", "-", "--create", input=b"x", stdout=writer, stderr=writer)
    os.close(writer)
    assert (done.returncode, files.read("a").body) == (0, b"x")


def test_only_a_create_makes_a_database(shell):
    assert [shell("ls").returncode, shell("get", "a").returncode, shell("patch", "a", "{}").returncode] == [1, 1, 1]
    assert list(Path(urlsplit(shell.url).path).parent.iterdir()) == []


def test_a_terminal_gets_no_control_characters(shell):
    shell.create("a\u202e\x9b", b"one\r\n\x1b]0;title\x07\xff\ttwo\n")
    assert shell.on_terminal("ls") == b"a\\u202e\\x9b\n"
    assert shell.on_terminal("get", "a\u202e\x9b") == b"one\n\\x1b]0;title\\x07\\xff\ttwo\n"
    assert shell("ls").stdout.decode() == "a\u202e\x9b\n"
    assert "\x1b" not in shell("get", "a", "\x1b[2J").stderr


@pytest.mark.parametrize(
    "command",
    [
        "ifmatch {url}",
        "ifmatch get {url} a {url}",
        "ifmatch get a {url}",
        'ifmatch put "$URL" a {url} --create',
        "ifmatch get {url} a",
    ],
)
def test_no_password_is_printed(shell, command):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        done = shell.sh(command.format(url=f"'postgresql://ann:hunter2\\@127.0.0.1:{refusing.getsockname()[1]}/db'"))
    assert (done.returncode, "hunter2" in done.stderr) == (2, False)


def test_the_plain_install_is_enough(shell):
    only = (
        "import sys\n"
        "INSTALLED = {*sys.stdlib_module_names, 'ifmatch', 'ifmatch_sqlite', 'ifmatch_s3'}\n"
        "class Only:\n"
        "    def find_spec(name, *rest):\n"
        "        if name.partition('.')[0] not in INSTALLED:\n"
        "            raise ModuleNotFoundError(f'No module named {name!r}')\n"
        "sys.meta_path.insert(0, Only)"
    )
    assert shell("put", "a", "-", "--create", input=b'{"a": 1, "b": 1}', before=only).returncode == 0
    editor = shell.editor(saves=b'{"a": 2, "b": 1}', meanwhile=("a", b'{"a": 1, "b": 2}'))
    assert shell("edit", "a", env=editor, before=only).returncode == 0
    assert shell("get", "a", before=only).stdout == b'{"a": 2, "b": 2}'
    shell.url = "s3://bucket"
    done = shell("ls", before=only)
    assert (done.returncode, "'s3' extra" in done.stderr) == (2, True)


def test_one_help_lists_every_command(shell):
    assert {each.callback.__name__: each.callback.__doc__.splitlines()[0] for each in app.registered_commands} == (
        arguments.SUITE
    )
    listed = shell.sh("ifmatch --help").stdout.decode()
    assert all(f"\n    {name} " in listed for name in ["ls", "get", "put", "patch", "delete", "edit", *arguments.SUITE])
    assert b"--junit" in shell.sh("ifmatch vet --help").stdout
    assert subprocess.check_output([sys.executable, "-m", "ifmatch", "--version"]).startswith(b"ifmatch 0.")


def test_the_manual_runs(shell):
    done = shell.sh("set -e\n" + "\n".join(block.code for block in blocks("docs/shell.md", "sh")))
    assert done.returncode == 0, done.stderr
    with ifmatch.open(f"sqlite:///{shell.folder}/config.db") as store:
        assert list(store.keys()) == ["values.yaml"]
        assert store.read("values.yaml").body == b"image:\n  tag: '1.2'  # pinned\nreplicas: 4\nports: [80, 443]\n"
