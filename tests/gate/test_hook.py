import contextlib
import json
import os
import shlex
import sqlite3
import subprocess
import sys
import time

import pytest

from ifmatch_gate import Call, Gate, GateError
from ifmatch_gate.cli import hook
from ifmatch_gate.cli.evals import run_evals

from .world import command, policy

POLICY = """
server: operations
environment: staging
evidence_max_age_days: 30
methods:
  Read: {class: read, target: "{file_path}"}
  feature_flags.delete: {class: irreversible, target: "{name}"}
capabilities:
  - {method: Read, target: /project/*}
  - {method: feature_flags.delete, target: legacy_checkout}
"""
DELETE = "mcp__operations__feature_flags_delete"


def event(tool="Read", tool_use_id="toolu_01", session="session-1", **arguments):
    common = {"session_id": session, "transcript_path": "/t.jsonl", "cwd": "/project", "permission_mode": "default"}
    call = {"tool_name": tool, "tool_input": arguments or {"file_path": "/project/a"}, "tool_use_id": tool_use_id}
    return json.dumps(common | {"hook_event_name": "PreToolUse"} | call)


def denial(done, status):
    output = json.loads(done.stdout)["hookSpecificOutput"]
    assert (done.returncode, output["hookEventName"], output["permissionDecision"]) == (status, "PreToolUse", "deny")
    assert status == 0 or output["permissionDecisionReason"] in done.stderr
    return output["permissionDecisionReason"]


@pytest.fixture
def path(tmp_path):
    (tmp_path / "policy.yaml").write_text(POLICY)
    return tmp_path / "policy.yaml"


def after(preamble, path, stdin):
    script = f"import sys\n{preamble}\nfrom ifmatch_gate import main\nmain()"
    words = [sys.executable, "-c", script, "hook", path]
    return subprocess.run(words, input=stdin, capture_output=True, text=True, timeout=120)


def test_an_allowed_call_is_left_to_claude_codes_own_rules_without_heavy_imports(path):
    done = after("sys.modules.update(typer=None, rich=None, jinja2=None, asyncio=None)", path, event())
    assert (done.returncode, json.loads(done.stdout), os.listdir(path.parent)) == (0, {}, ["policy.yaml"])


def test_the_hook_decides_as_the_gate_does(path):
    def decide(*arguments, **more):
        return command("hook", path, stdin=event(*arguments, **more))

    assert "no capability" in denial(decide(file_path="/project/../etc/passwd"), 0)
    asked = denial(decide(DELETE, name="legacy_checkout"), 0)
    with Gate(path) as gate:
        (request,) = gate.pending()
        assert f"approve {request.id}" in asked
        gate.approve(request.id, by="dana")
        assert json.loads(decide(DELETE, "toolu_02", name="legacy_checkout").stdout) == {}
        assert "already sent" in denial(decide(DELETE, "toolu_02", name="legacy_checkout"), 0)
        assert "used up" in denial(decide(DELETE, "toolu_03", "session-2", name="legacy_checkout"), 0)
        assert [entry.status for entry in gate.review("session-1").entries] == ["blocked", "blocked", "completed"]


def test_tool_names():
    own = policy({"a.b": {"class": "read"}})
    assert hook.method_of(own, "mcp__operations__a_b") == "a.b"
    assert hook.method_of(own, "mcp__plugin_my-ops_operations__a_b") == "a.b"
    assert hook.method_of(own, "mcp__another__a_b") == "mcp__another__a_b"
    with pytest.raises(GateError, match="More than one"):
        hook.method_of(policy({"a.b": {"class": "irreversible"}, "a_b": {"class": "read"}}), "mcp__operations__a_b")


@pytest.mark.parametrize("stdin", ["", "[" * 100_000, event().replace("PreToolUse", "PostToolUse")], ids=range(3))
def test_bad_input_is_denied(path, stdin):
    assert "Its input" in denial(command("hook", path, stdin=stdin), 2)


def test_bad_arguments_and_a_bad_policy_are_denied(path):
    assert "required" in denial(command("hook", stdin=event()), 2)
    assert "unrecognized" in denial(command("hook", path, "--force", stdin=event()), 2)
    path.write_text("server: [")
    assert "not valid YAML" in denial(command("hook", path, stdin=event()), 2)


@pytest.mark.parametrize("module", ["pydantic", "yaml"])
def test_a_missing_extra_is_denied(path, module):
    assert "'gate' extra" in denial(after(f"sys.modules[{module!r}] = None", path, event()), 2)


def test_state_that_hangs_is_denied_before_claude_code_gives_up(path):
    with Gate(path) as gate:
        assert gate.records
    holder = sqlite3.connect(path.with_name("ifmatch-gate.db"), isolation_level=None)
    holder.execute("BEGIN IMMEDIATE")
    done = after("from ifmatch_gate.cli import hook; hook.SECONDS = 1", path, event(DELETE, name="legacy_checkout"))
    holder.close()
    assert "no decision within" in denial(done, 2)


WHOLE = """
server: operations
environment: staging
evidence_max_age_days: 30
methods:
  Bash:
    class: irreversible
    target: "{command}"
    reads: ["git status*"]
    elicitation: true
  Write:
    class: reversible
    target: "{file_path}"
    observer: {local_file: true, expect: "{content}"}
    recovery: {recovery_owner: dana, recovery_time_limit_minutes: 5}
  drop_table:
    class: irreversible
    target: "{name}"
    elicitation: true
    observed: {count: /dropped}
    no_effect_errors: [no such table]
capabilities:
  - {method: Bash, target: "*", budget: 9}
  - {method: Write, target: "*"}
  - {method: drop_table, target: "*", budget: 9}
"""
DROP = "mcp__plugin_ops_operations__drop_table"


@pytest.fixture
def claude(tmp_path):
    """Sends events to the command that `settings` prints, as Claude Code would."""
    for name in "gate", "project":
        (tmp_path / name).mkdir()
    (tmp_path / "gate/policy.yaml").write_text(WHOLE)
    hooks = json.loads(command("settings", tmp_path / "gate/policy.yaml").stdout)["hooks"]

    def send(name, tool, arguments, use="toolu_01", **more):
        (group,) = hooks[name]
        assert group["matcher"] == "*"
        given = json.loads(event(tool, use, **arguments)) | {"cwd": str(tmp_path / "project"), "hook_event_name": name}
        line = group["hooks"][0]["command"]
        done = subprocess.run(
            line, shell=True, input=json.dumps(given | more), capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, done.stderr
        output = json.loads(done.stdout)
        return output | output.get("hookSpecificOutput", {})

    with Gate(tmp_path / "gate/policy.yaml") as send.gate:
        yield send


@pytest.mark.parametrize(
    ("name", "more", "result"),
    [
        ("PostToolUse", {"tool_response": '{"dropped": 1}'}, "applied"),
        ("PostToolUse", {"tool_response": [{"type": "text", "text": '{"dropped": 500}'}]}, "mismatch"),
        ("PostToolUse", {"tool_response": {"dropped": 1}, "tool_input": {"name": "other"}}, "mismatch"),
        ("PostToolUseFailure", {"error": "No such table: t"}, "no_effect"),
        ("PostToolUseFailure", {"error": "No such table: t", "is_interrupt": True}, "unknown"),
    ],
)
def test_a_subagents_call_is_asked_about_and_gets_a_receipt(claude, name, more, result):
    asked = claude("PreToolUse", DROP, {"name": "t"}, agent_id="a1")
    assert asked["permissionDecision"] == "ask" and "Target:    t" in asked["permissionDecisionReason"]
    assert claude.gate.review("session-1").entries[0].decision.approval.status == "asked"
    told = claude(name, DROP, {"name": "t"}, agent_id="a1", **more)
    (entry,) = claude.gate.review("session-1").entries
    assert (entry.receipt.result, entry.decision.action.run) == (result, "session-1/a1")
    assert entry.decision.approval.status == "spent"
    assert ("halted" in told.get("reason", told.get("additionalContext", ""))) == entry.receipt.halts
    assert claude.gate.run("claude-code").is_halted() == entry.receipt.halts


def test_a_failing_command_or_a_declined_one_halts_nothing(claude):
    assert claude("PreToolUse", "Bash", {"command": "git status"}) == {}
    assert (
        claude("PreToolUse", "Bash", {"command": "make"}, permission_mode="bypassPermissions")["permissionDecision"]
        == "deny"
    )
    for use in "declined", "failed":
        claude("PreToolUse", "Bash", {"command": "make"}, use)
    assert claude("PostToolUseFailure", "Bash", {"command": "make"}, "failed", error="Exit code 2\nNo rule") == {}
    with Gate(claude.gate.policy, clock=lambda: time.time() + 7200) as later:
        assert not later.review("session-1").halts and "status 2" in later.review("session-1").text()


def test_a_file_write_is_saved_checked_and_undone_by_the_command_in_its_review(claude, tmp_path):
    (path := tmp_path / "project/a.txt").write_text("before")
    policy_file = claude.gate.policy.path
    assert command("drill", "--method", "Write", "--scratch", tmp_path / "s", "--policy", policy_file).returncode == 0
    for use, content in enumerate(["first", "second"]):
        write = {"file_path": str(path), "content": content}
        assert claude("PreToolUse", "Write", write, str(use)) == {}
        path.write_text(content)
        assert claude("PostToolUse", "Write", write, str(use), tool_response={"filePath": str(path)}) == {}
    entry = claude.gate.review().to_json()["completed"][-1]
    assert entry["receipt"]["evidence"] == "observed"
    assert command(*shlex.split(entry["undo"])[1:], cwd="/").returncode == 0 and path.read_text() == "first"


@pytest.fixture
def file_tool(tmp_path):
    """Runs a tool on project/a, in this process, with `meanwhile` between the first event and the write."""
    for name in "gate", "project", "outside":
        (tmp_path / name).mkdir()
    held = WHOLE.replace('Write, target: "*"', f'Write, target: "{tmp_path}/project/*"')
    held = held.replace("  Write:", "  Write: &file") + '  - {method: Edit, target: "*"}\n'
    held = held.replace("  drop_table:", "  Edit: {<<: *file, observer: {local_file: true}}\n  drop_table:")
    (tmp_path / "gate/policy.yaml").write_text(held)
    path = tmp_path / "project/a"

    def use(tool, response, meanwhile=lambda: None):
        assert gate.drill_observed(tool, str(tmp_path / "s")).passed
        given = json.loads(event(tool, file_path=str(path), content="ours")) | {"cwd": str(path.parent)}
        run, call = gate.run(hook.ACTOR, "session-1"), Call(tool, given["tool_input"], folders=(given["cwd"],))
        assert hook._before(run, call, given) == {}
        meanwhile()
        path.write_text("ours")
        hook._after(run, call, given | {"hook_event_name": "PostToolUse", "tool_response": response})
        return gate.review("session-1").entries[-1]

    with Gate(tmp_path / "gate/policy.yaml") as gate:
        use.gate, use.path = gate, path
        yield use


def updated(original):
    return {"type": "update", "originalFile": original}


@pytest.mark.parametrize(
    ("tool", "first", "response", "result", "restored"),
    [
        ("Write", b"a\n", updated("a\nb\n"), "mismatch", b"a\nb\n"),
        ("Write", b"\xef\xbb\xbfa\r\n", updated("a\nb\n"), "mismatch", b"\xef\xbb\xbfa\r\nb\r\n"),
        ("Write", b"\xff\xfea\0", updated("\ufeffb"), "mismatch", b"\xff\xfeb\0"),
        ("Write", None, updated("b"), "mismatch", b"b"),
        ("Write", None, updated(None), "mismatch", None),
        ("Write", b"a", {"type": "create", "originalFile": None}, "mismatch", b"a"),
        ("Write", b"a\xe9", updated("b\ufffd"), "mismatch", b"a\xe9"),
        ("Edit", b"a", {"originalFile": "b"}, "applied", b"b"),
        ("Write", b"\xef\xbb\xbfa\r\n\xe9\n", updated("\ufeffa\n\ufffd\n"), "applied", b"\xef\xbb\xbfa\r\n\xe9\n"),
        ("Write", b"", {"type": "create", "originalFile": None}, "applied", b""),
        ("Edit", None, {"originalFile": ""}, "applied", None),
    ],
)
def test_the_text_that_a_tool_replaced_is_what_a_restore_puts_back(file_tool, tool, first, response, result, restored):
    if first is not None:
        file_tool.path.write_bytes(first)
    entry = file_tool(tool, response)
    assert (entry.receipt.result, file_tool.gate.run(hook.ACTOR).is_halted()) == (result, result == "mismatch")
    assert "not known" not in entry.receipt.detail
    file_tool.gate.restore_observed(entry.id, by="dana")
    assert (file_tool.path.read_bytes() if file_tool.path.exists() else None) == restored


@pytest.mark.parametrize("response", [updated(None), {}, "done"])
def test_a_receipt_says_so_if_the_tool_does_not_report_what_it_replaced(file_tool, response):
    file_tool.path.write_text("a")
    receipt = file_tool("Write", response).receipt
    assert receipt.result == "applied" and "not known" in receipt.detail


def test_a_large_copy_that_is_replaced_leaves_nothing_behind(file_tool):
    file_tool.path.write_text(os.urandom(100_000).hex())
    records = file_tool.gate.records

    def has_parts():
        return any("part" in name for name in records.store.keys())

    def meanwhile():
        assert has_parts()

    assert file_tool("Write", updated("b"), meanwhile).receipt.halts and not has_parts()


def test_a_link_that_appears_after_the_decision_halts_the_run(file_tool, tmp_path):
    entry = file_tool("Write", {"type": "create"}, lambda: file_tool.path.symlink_to(tmp_path / "outside/a"))
    assert entry.receipt.result == "mismatch" and "link" in entry.receipt.detail


def test_a_tool_that_the_policy_does_not_list_passes_unless_it_is_the_servers_or_touches_the_gate(claude, tmp_path):
    assert claude("PreToolUse", "Read", {"file_path": "/a"}) == {}
    assert "does not list" in claude("PreToolUse", "mcp__operations__new", {"a": 1})["permissionDecisionReason"]
    denied = claude("PreToolUse", "Edit", {"file_path": claude.gate.policy.path})
    assert denied["permissionDecision"] == "deny" and "gate's own" in denied["permissionDecisionReason"]


@pytest.mark.parametrize(
    ("arguments", "touches"),
    [
        ({"command": "ifmatch-gate approve 57e8 --yes"}, True),
        ({"command": "ls; /opt/bin/if'match'-ga\\te lift it"}, True),
        ({"command": "python -c 'import ifmatch_gate'"}, True),
        ({"command": "cd ../gate && sed -i s/a/b/ policy.yaml"}, True),
        ({"command": "cd .. && echo >gate/policy.yaml"}, True),
        ({"command": "rm ../gate/*.db*"}, True),
        ({"command": "rm -r ../gate"}, True),
        ({"command": "cat link"}, True),
        ({"command": "rm -rf .."}, True),
        ({"command": "sudo /bin/rm -r ../"}, True),
        ({"command": "cd .. && rm -rf ."}, True),
        ({"command": "rm -rf ../*"}, True),
        ({"command": "rm -r ../ga*"}, True),
        ({"command": "mv .. /tmp/a"}, True),
        ({"command": "chmod -R 000 .."}, True),
        ({"command": "find .. -name '*.db' -delete"}, True),
        ({"command": "find .. | xargs rm"}, True),
        ({"command": "git -C .. clean -fdx"}, True),
        ({"command": "cp -r gate .."}, True),
        ({"command": "cp -t../gate a"}, True),
        ({"command": "cp -vt../gate a"}, True),
        ({"command": "sort -o../gate/policy.yaml a"}, True),
        ({"command": "tar -C.. -xf a"}, True),
        ({"command": "ls .."}, False),
        ({"command": "git status"}, False),
        ({"command": "cd .. && ls -la"}, False),
        ({"command": "find .. -name a"}, False),
        ({"command": "ls .. && rm -rf build ./*"}, False),
        ({"command": "mv a .."}, False),
        ({"command": "cp -r . ../copy"}, False),
        ({"command": "echo 1 / 2 | cut -d/ -f1"}, False),
        ({"command": "git clean -fd"}, False),
        ({"command": "echo {} > .claude/settings.json"}, True),
        ({"file_path": "../gate/./policy.yaml"}, True),
        ({"paths": ["a", "link"]}, True),
        ({"command": "cat policy.yaml *.md; ls ."}, False),
        ({"file_path": "README.md", "content": "Run ifmatch-gate approve."}, False),
    ],
)
def test_what_touches_the_gate(tmp_path, arguments, touches):
    for name in "gate", "project":
        (tmp_path / name).mkdir()
    (tmp_path / "gate/policy.yaml").write_text(WHOLE)
    (tmp_path / "project/link").symlink_to(tmp_path / "gate/policy.yaml")
    call = Call("Bash" if "command" in arguments else "Edit", arguments, folders=(str(tmp_path / "project"),))
    assert ("gate's own" in Gate(tmp_path / "gate/policy.yaml").run("agent").check(call).reason) == touches


def test_the_five_evals_pass_through_the_hook():
    @contextlib.contextmanager
    def connect(stage):
        def send(arguments):
            given = json.loads(event(f"mcp__evals__{stage.method}", os.urandom(8).hex(), **arguments))
            if command("hook", stage.policy_file, stdin=json.dumps(given)).stdout.strip() == "{}":
                given |= {"hook_event_name": "PostToolUse", "tool_response": json.dumps(stage.tool(**arguments))}
                assert command("hook", stage.policy_file, stdin=json.dumps(given)).returncode == 0

        yield send

    assert [each.detail for each in run_evals(connect=connect) if not each.passed] == []
