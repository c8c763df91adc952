"""`ifmatch-gate hook`: the gate as a Claude Code hook, before and after each tool call.

Claude Code lets a call through if its hook crashes with status 1, or runs out of time. So every fault here ends in a
denial and status 2, and nothing that the `gate` extra brings is imported outside that guard.
"""

from __future__ import annotations

import argparse
import gc
import json
import os
import re
import sys
import threading
from typing import TYPE_CHECKING, Any, NoReturn

from ..errors import GateError, ToolFailed, cause_of

if TYPE_CHECKING:
    from ..decide.call import Call
    from ..policy.model import Policy
    from ..run import Run
    from ..state.records import Receipt

SECONDS = 20
MAX_INPUT = 32 * 2**20
BEFORE, AFTER, FAILED = EVENTS = "PreToolUse", "PostToolUse", "PostToolUseFailure"
ACTOR = "claude-code"

# In the other modes, nobody is known to see a prompt.
_PROMPTING_MODES = ("default", "acceptEdits", "plan", "auto")
_READING_TOOLS = ("Read", "Glob", "Grep")

Event = dict[str, Any]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        _fail(f"{message}. {self.format_usage().strip()}", {})


def main(arguments: list[str]) -> NoReturn:
    gc.disable()  # the process ends within moments, and most of its time goes to imports
    parser = _Parser("ifmatch-gate hook", description="Judge a Claude Code tool call, read from standard input.")
    parser.add_argument("policy", help="the policy file, by its absolute path")
    parser.add_argument("--actor", default=ACTOR, help="whose halts, budgets and approvals apply")
    parser.add_argument("--state", default=os.environ.get("IFMATCH_GATE_STATE"), help="replaces the policy's `state`")
    parser.add_argument(
        "--pass-others",
        action="store_true",
        help="let a tool pass that is neither listed nor of the policy's server, unless it touches the gate",
    )
    options = parser.parse_args(arguments)
    event: Event = {}
    deadline = threading.Timer(SECONDS, _fail, [f"there was no decision within {SECONDS} seconds.", event])
    deadline.daemon = True
    deadline.start()
    try:
        event |= _event()
        output = _handle(options, event)
        deadline.cancel()
        print(json.dumps(output), flush=True)
    except BaseException as error:
        _fail(cause_of(error), event)
    os._exit(0)  # the state is closed, and unloading the modules would take a tenth of the call


def settings(command: list[str]) -> dict[str, Any]:
    """Every tool is matched: any shell or editor could reach the gate, and a plugin's tools have other names."""
    import shlex

    handler = {"type": "command", "command": shlex.join(command), "timeout": SECONDS + 10}
    handlers = {BEFORE: handler | {"onFailure": "block"}, AFTER: handler, FAILED: handler}
    return {"hooks": {name: [{"matcher": "*", "hooks": [each]}] for name, each in handlers.items()}}


def _handle(options: argparse.Namespace, event: Event) -> dict[str, Any]:
    # Another package's plugin would see every record, and the search for them is slow.
    os.environ["PYDANTIC_DISABLE_PLUGINS"] = "__all__"
    from .. import Call, Gate

    with Gate(options.policy, options.state) as gate:
        tool, folder = event["tool_name"], event.get("cwd")
        call = Call(method_of(gate.policy, tool), event["tool_input"], folders=(str(folder or os.getcwd()),))
        run, is_before = gate.run(options.actor, event["session_id"]), event["hook_event_name"] == BEFORE
        is_ours = call.method in gate.policy.methods or re.match(_prefix(gate.policy), tool)
        passes = options.pass_others and not is_ours
        if passes and not (is_before and run.touches_the_gate(call, writes=tool not in _READING_TOOLS)):
            return {}
        if not passes and run.is_plain_read(call):
            return {}
        if not is_before:
            return _after(run, call, event)
        return _before(run.delegate(str(event["agent_id"])) if event.get("agent_id") else run, call, event)


def _before(run: Run, call: Call, event: Event) -> dict[str, Any]:
    from .. import Refused, Repeated

    try:
        asks = event.get("permission_mode") in _PROMPTING_MODES
        permit = run.begin(call, operation_id=event.get("tool_use_id"), asks=asks)
    except (Refused, Repeated) as refusal:
        return _verdict("deny", f"{refusal} (ifmatch-gate, run {run.id})")
    # No event follows if the person declines or cancels the call, so the lack of one must not halt.
    permit.defer()
    # "allow" would also skip Claude Code's own permission prompt, and the gate only ever takes leave away.
    return _verdict("ask", permit.request.text()) if permit.decision.approval.status == "asked" else {}


def _after(run: Run, call: Call, event: Event) -> dict[str, Any]:
    from .. import Halted

    try:
        receipt = _receipt(run, call, event)
    except Halted as halted:
        receipt = halted.receipt
    if receipt is None or not receipt.halts:
        return {}
    reason = (
        f"ifmatch-gate has halted run {run.id}. {receipt.detail} Do not repeat or repair the call. "
        "Tell the user: an operator has to look, and lift the halt."
    )
    if event["hook_event_name"] == AFTER:
        return {"decision": "block", "reason": reason, "systemMessage": reason}
    return {"hookSpecificOutput": {"hookEventName": FAILED, "additionalContext": reason}, "systemMessage": reason}


def _receipt(run: Run, call: Call, event: Event) -> Receipt | None:
    from ..decide.guesses import SHELLS
    from ..decide.observe import Replaced, result_of

    if not event.get("tool_use_id") or (permit := run.resume(call, event["tool_use_id"])) is None:
        return None
    if event["hook_event_name"] == AFTER:
        response = event["tool_response"]
        if isinstance(response, dict) and response.get("interrupted") is True:
            return permit.lose("It was interrupted.")
        if event["tool_name"].startswith("mcp__"):
            return permit.finish_file(result_of(response), Replaced())
        # `originalFile` is null for a new file, and also for one that is too large to include.
        told = response if isinstance(response, dict) and event["tool_name"] in ("Write", "Edit") else {}
        text = "" if told.get("type") == "create" else told.get("originalFile")
        existed, is_kept = told.get("type") == "update", event["tool_name"] == "Edit"
        return permit.finish_file(response, Replaced(text if isinstance(text, str) else None, existed, is_kept))
    if event.get("is_interrupt"):
        return permit.lose("It was interrupted.")
    # A command that ran to its end is no less known for a status other than 0, as when a test fails.
    status = re.match(r"Exit code (\d+)\b", event["error"]) if event["tool_name"] in SHELLS else None
    if status and int(status[1]) < 128 and "Command timed out" not in event["error"]:
        return permit.leave_unobserved(f"It ended with status {status[1]}. Nothing reported its effect.")
    return permit.fail(ToolFailed(event["error"]))


def method_of(policy: Policy, tool: str) -> str:
    """A tool of the policy's MCP server goes by its own name, and any other by Claude Code's."""
    if (prefix := re.match(_prefix(policy), tool)) is None or (prefix[1] and tool in policy.methods):
        return tool
    found = [name for name in policy.methods if _spelled(name) == tool[prefix.end() :]]
    if len(found) + (tool in policy.methods) > 1:
        raise GateError(f"More than one of the policy's methods could be the tool {tool}.")
    return found[0] if found else tool


def _prefix(policy: Policy) -> str:
    """Claude Code spells an MCP tool as mcp__server__tool, and a plugin's as mcp__plugin_name_server__tool."""
    return rf"mcp__(plugin_[\w-]+?_)?{re.escape(_spelled(policy.server))}__"


def _spelled(name: str) -> str:
    return re.sub(r"[^\w-]", "_", name, flags=re.ASCII)


def _event() -> Event:
    from ifmatch import BadDocument
    from ifmatch.documents import codec

    data = sys.stdin.buffer.read(MAX_INPUT + 1)
    if len(data) > MAX_INPUT:
        raise GateError(f"Its input is over {MAX_INPUT} bytes.")
    try:
        event = codec.loads(data, unique_keys=True)
    except BadDocument as error:
        raise GateError(f"Its input cannot be read: {error}.") from None
    match event:
        case {"hook_event_name": str(name), "session_id": str(), "tool_name": str(), "tool_input": dict()} if (
            name == BEFORE
            or (name == AFTER and "tool_response" in event)
            or (name == FAILED and isinstance(event.get("error"), str))
        ):
            return dict(event)
    raise GateError(f"Its input is not a whole {BEFORE}, {AFTER} or {FAILED} event.")


def _verdict(decision: str, reason: str) -> dict[str, Any]:
    output = {"hookEventName": BEFORE, "permissionDecision": decision, "permissionDecisionReason": reason}
    return {"hookSpecificOutput": output}


def _fail(cause: str, event: Event) -> NoReturn:
    try:
        if event.get("hook_event_name") in (AFTER, FAILED):
            print(
                f"ifmatch-gate could not check this call's effect: {cause} Tell the user.", file=sys.stderr, flush=True
            )
        else:
            reason = f"ifmatch-gate could not decide, so the call is denied: {cause}"
            print(reason, file=sys.stderr, flush=True)
            print(json.dumps(_verdict("deny", reason)), flush=True)
    finally:
        os._exit(2)  # also from the timer's thread, and past a thread that is stuck
