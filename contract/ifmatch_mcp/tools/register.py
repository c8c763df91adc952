"""Puts a store's tools on a server."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from mcp.server.mcpserver import Context, MCPServer
from mcp.types import ToolAnnotations

from ifmatch import OpenFailed, ReadFailed, Store
from ifmatch_gate import Gate

from .. import _sdk, arguments, results
from ..access.view import View
from ..access.writable import Rules
from ..approvals import with_approval
from ..callers import current_caller
from ..results import EarlyResult, Result, render
from .folder import folder_of, with_names
from .gated import Sender
from .service import Service


class _Spec(NamedTuple):
    arguments: type[arguments.Arguments]
    description: str
    hints: ToolAnnotations


_LOOKS = ToolAnnotations(read_only_hint=True)
_ADDS = ToolAnnotations(read_only_hint=False, destructive_hint=False, idempotent_hint=True)
_ALTERS = ToolAnnotations(read_only_hint=False, destructive_hint=True, idempotent_hint=True)

_TOOLS = {
    "list": _Spec(arguments.List, "List the names of documents. Then read one.", _LOOKS),
    "read": _Spec(arguments.Read, "Read a document. Gives its content, and the read_id that {p}edit needs.", _LOOKS),
    "create": _Spec(arguments.Create, "Create a new document. To change one that exists, read it and edit.", _ADDS),
    "edit": _Spec(
        arguments.Edit,
        "Change a document that you read, keeping other people's changes. JSON, YAML, TOML: each change is "
        "{{path, was, to}}. Text: {{old, new}}. On a conflict, read again and reconsider. Repeating the call is safe.",
        _ALTERS,
    ),
    "replace": _Spec(arguments.Replace, "Replace all of a document that you read in full. Prefer {p}edit.", _ALTERS),
    "delete": _Spec(
        arguments.Delete,
        "Delete a document that you read, if it is unchanged. It may need approval. Never use it to fix a conflict.",
        _ALTERS,
    ),
    "operation_status": _Spec(
        arguments.OperationStatus,
        "Find out whether a write happened, after an unknown outcome, a timeout or a cancelled call. "
        "With no arguments, gives your latest writes: check that `call` is the one you mean.",
        _LOOKS,
    ),
}


def add_tools(
    server: MCPServer[Any],
    store: Store,
    *,
    name: str | None = None,
    gate: Gate | None = None,
    writable: Iterable[str] = ("",),
    depends_on: Iterable[str] = (),
    schema: Mapping[str, Any] | None = None,
    redact: Iterable[str] = (),
    reveal_secrets: bool = False,
    replace: bool = False,
) -> None:
    """Add `list`, `read`, `create`, `edit` and `operation_status`, and `delete` if the gate's policy lists it.

    `name` goes in front of each tool's name, as in `flags_read`. `writable`, `depends_on` and `redact` are JSON
    Pointers, in which `*` stands for any one key or index. Raises `ifmatch.OpenFailed` for a setting that is wrong.
    """
    if not isinstance(store, Store):
        raise TypeError(f"add_tools takes a Store, as ifmatch.open(url) gives, not {type(store).__name__}")
    if name is not None and not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,31}", name):
        raise OpenFailed(f"The name {name!r} is not 1 to 32 ASCII letters, digits, _ and -, beginning with a letter.")
    prefix = f"{name}_" if name else ""
    view = View(store, redact, reveal_secrets=reveal_secrets, folder=folder_of(store))
    sender = Sender(store, prefix, view)
    if gate is not None:
        sender.use(gate)
    service = Service(store, Rules(view, writable, depends_on, schema), sender, replace=replace)
    offered = {"replace": replace, "delete": gate is not None and f"{prefix}delete" in gate.policy.methods}
    tools = [
        _sdk.raw_tool(
            prefix + tool,
            spec.description.format(p=prefix),
            spec.arguments.input_schema(),
            spec.hints,
            _handler(service, sender, tool, store),
            sender.use,
        )
        for tool, spec in _TOOLS.items()
        if offered.get(tool, True)
    ]
    _sdk.register(server, tools)


def _handler(service: Service, sender: Sender, tool: str, store: Store) -> _sdk.Handler:
    serve, model, folder = getattr(service, tool), _TOOLS[tool].arguments, folder_of(store)

    async def handle(sent: dict[str, Any], context: Context[Any, Any]) -> _sdk.Reply:
        async def attempt() -> Result:
            try:
                given = sent if folder is None else await with_names(folder, sent)
                found: Result = await serve(current_caller(store.actor), arguments.checked(model, given))
            except EarlyResult as early:
                return early.result
            except ReadFailed as error:
                return results.of_error(error)
            except Exception as error:
                logging.getLogger("ifmatch").error("The %s tool raised %s.", tool, type(error).__name__)
                return results.of_crash(error, "no" if tool in ("list", "read") else "unknown")
            return found

        if sender.runs is None:
            return render(await attempt())
        return await with_approval(sender.runs.gate, context, attempt)

    return handle
