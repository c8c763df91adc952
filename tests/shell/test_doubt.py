"""Lost replies and signals: 1 and 2 are promises, and each next step runs."""

import json
import signal
import threading

import pytest

from ifmatch._shell.contents import IN_MEMORY
from ifmatch_conformance.relay import DropReply, DropRequest, Forward, Intercept

from ..servers.backends import relay_to
from .commands import HEEDING, Shell, finished, kept, next_steps

APPEND = '[{"op": "add", "path": "/-", "value": "it\'s"}]'


@pytest.mark.parametrize(("fault", "second"), [(DropReply, 1), (DropRequest, 0)])
def test_a_patch_in_doubt_names_a_step_that_applies_it_once(relayed, fault, second):
    shell, relay = relayed
    shell.create("-a b", b"[]")
    relay.inject(fault())
    done = shell("patch", "--", "-a b", APPEND)
    assert (done.returncode, done.stdout) == (3, b"")
    again, look = next_steps(done)
    assert shell.sh(again).returncode == second
    assert shell.sh(look).stdout == b'["it\'s"]'


def test_a_put_in_doubt_names_its_file_and_no_password(relayed):
    shell, relay = relayed
    shell.url = shell.env["URL"] = shell.url.replace("://", "://ann:hunter2@")
    (shell.folder / "my file").write_text("text")
    relay.inject(DropRequest())
    done = shell("put", "a\xa0b", "my file", "--create")
    assert (done.returncode, "hunter2" in done.stderr, "Set URL" in done.stderr) == (3, False, True)
    assert [shell.sh(step).returncode for step in next_steps(done)] == [0, 0]


@pytest.mark.parametrize(
    ("verb", "size", "is_piped"),
    [("put", 1, True), ("put", IN_MEMORY, True), ("patch", 1, True), ("patch", 999, False)],
)
def test_input_that_came_from_no_file_is_kept_for_the_next_step(relayed, verb, size, is_piped):
    shell, relay = relayed
    version, given = shell.create("a", b"{}"), json.dumps({"a": "x" * size})
    relay.inject(DropRequest())
    done = shell(verb, "a", "-" if is_piped else given, "--if-version", version, input=given.encode() * is_piped)
    assert (done.returncode, [shell.sh(step).returncode for step in next_steps(done)]) == (3, [0, 0])
    assert shell.read("a").body.replace(b" ", b"") == given.replace(" ", "").encode()


def test_if_the_input_cannot_be_kept_the_pasted_step_stores_nothing(relayed):
    shell, relay = relayed
    version = shell.create("a", b"old")
    relay.inject(DropRequest())
    no_folder = "import tempfile; tempfile.tempdir = 'absent'"
    done = shell("put", "a", "-", "--if-version", version, input=b"new", before=no_folder)
    assert (done.returncode, shell.sh(next_steps(done)[0]).returncode, shell.read("a").body) == (3, 1, b"old")


def test_a_delete_whose_reply_is_lost_is_unknown(relayed):
    shell, relay = relayed
    version = shell.create("a", b"x")
    relay.inject(DropReply())
    done = shell("delete", "a", "--if-version", version)
    assert (done.returncode, "is gone" in done.stderr) == (3, True)


def test_a_receipt_settles_a_lost_reply_and_a_stamp_a_lost_request(shell_on, moto, tmp_path):
    direct = shell_on("s3", "moto")
    with relay_to(moto, direct.site) as relay:
        shell = Shell(direct.site.behind(relay), tmp_path)
        shell.url += "?trust=all&stamp=true"
        relay.inject(DropReply())
        assert shell("put", "a", "-", "--create", input=b"[]").returncode == 0
        lost = relay.inject(DropRequest())
        assert (shell("patch", "a", APPEND).returncode, len(lost.hits)) == (0, 1)
    assert direct.read("a").json() == ["it's"]


def test_an_edit_in_doubt_keeps_the_merge(relayed):
    shell, relay = relayed
    shell.create("a.txt", "a\nb\nc\nd\n")
    editor = shell.editor(saves=b"A\nb\nc\nd\n", meanwhile=("a.txt", b"a\nb\nc\nD\n"))
    relay.inject(Forward())
    relay.inject(DropRequest())
    done = shell("edit", "a.txt", env=editor)
    assert (done.returncode, kept(done)) == (3, b"A\nb\nc\nd\n")
    assert [shell.sh(step).returncode for step in next_steps(done)] == [0, 0]
    assert shell.read("a.txt").body == b"A\nb\nc\nD\n"


def test_a_refused_edit_keeps_the_merge(relayed):
    shell, relay = relayed
    shell.create("a.txt", "a\nb\nc\nd\n")
    editor = shell.editor(saves=b"A\nb\nc\nd\n", meanwhile=("a.txt", b"a\nb\nc\nD\n"))
    relay.inject(Forward())
    relay.inject(Intercept(403, {"Content-Type": "text/plain"}, b"\x1b[2Jno"))
    done = shell("edit", "a.txt", env=editor)
    assert (done.returncode, kept(done), "\x1b" in done.stderr) == (2, b"A\nb\nc\nd\n", False)
    [step] = next_steps(done)
    assert (shell.sh(step).returncode, shell.read("a.txt").body) == (0, b"A\nb\nc\nD\n")


def signalled(shell, relay, method, number, *arguments, **options):
    """The signal comes when the server has answered a request, and the command has yet to hear."""
    answered, ended = threading.Event(), threading.Event()
    relay.inject(DropReply(after=lambda: (answered.set(), ended.wait(120))), when=lambda seen: seen.method == method)
    process = shell.start(*arguments, before=HEEDING, **options)
    try:
        assert answered.wait(120)
        process.send_signal(number)
        return finished(process)
    finally:
        ended.set()


@pytest.mark.parametrize(
    ("number", "given"),
    [(signal.SIGINT, ["patch", "a", APPEND]), (signal.SIGTERM, ["put", "a", "typed"]), (signal.SIGHUP, ["edit", "a"])],
)
def test_a_signal_after_the_request_is_unknown(relayed, number, given):
    shell, relay = relayed
    version, editor = shell.create("a", b"[]"), shell.editor(saves=b'["it\'s"]')
    condition = ["--if-version", version] * (given[0] == "put")
    done = signalled(shell, relay, "PUT", number, *given, *condition, env=editor)
    assert (done.returncode, shell.sh(next_steps(done)[0]).returncode) == (3, 1)
    assert shell.read("a").json() == ["it's"]


def test_ctrl_c_before_any_write_stops_the_calling_shell_too(relayed):
    shell, relay = relayed
    shell.create("a", b"[]")
    done = signalled(shell, relay, "GET", signal.SIGINT, "patch", "a", APPEND)
    assert (done.returncode, shell.read("a").json()) == (-signal.SIGINT, [])


def test_a_crash_after_the_commit_is_unknown(files):
    crash = "from ifmatch._write.loop import Write; Write._applied = lambda self: {}['signed-url']"
    done = files("put", "a", "-", "--create", input=b"x", before=crash)
    assert (done.returncode, files.read("a").body, "signed-url" in done.stderr) == (3, b"x", False)
