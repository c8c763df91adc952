import json

import pytest

from ifmatch.driver import Rejected
from ifmatch_mcp.access.view import MASK

from .agents import change, gist, patch, save, stored

pytestmark = pytest.mark.anyio

HIDDEN = "hunter2"
DOCUMENT = {
    "db": {"host": "h", "login": {HIDDEN: HIDDEN}},
    "users": [{"pin": HIDDEN}],
    "row": ["a", HIDDEN, "c"],
    "n": 1,
}
REDACT = ["/db/login", "/users/*/pin", "/row/1"]


@pytest.fixture
def agent(agent_for, store):
    save(store, DOCUMENT)
    agent = agent_for(redact=REDACT, replace=True)
    yield agent
    assert HIDDEN not in "".join(agent.heard)


async def test_reads_are_masked_whole_and_in_parts(agent):
    read = await agent("read", resource="task")
    masked = {"db": {"host": "h", "login": MASK}, "users": [{"pin": MASK}], "row": ["a", MASK, "c"], "n": 1}
    assert json.loads(read["content"]) == masked and read["redacted"]
    assert json.loads((await agent("read", resource="task", path="/db/login"))["content"]) == MASK
    assert (await agent("read", resource="task", offset=20))["content"] == read["content"][20:]


async def test_an_edit_beside_a_mask_keeps_the_real_value(agent, store):
    assert gist(await agent.edit(change("/db/host", "h", "i"), {"path": "/users/-", "to": {"pin": "new"}})) == (
        "applied",
        "yes",
    )
    assert stored(store)["db"] == {"host": "i", "login": {HIDDEN: HIDDEN}}
    assert stored(store)["users"] == [{"pin": HIDDEN}, {"pin": "new"}]


@pytest.mark.parametrize(
    "guess",
    [
        lambda value: ("edit", {"changes": [change("/users/0/pin", value, "x")]}),
        lambda value: ("edit", {"changes": [change("/users/0", {"pin": value}, {})]}),
        lambda value: ("edit", {"changes": [{"path": "/row", "was": ["a", value, "c"]}, {"path": "/open", "to": 1}]}),
        lambda value: ("edit", {"changes": [{"old": value, "new": "x"}]}),
        lambda value: ("read", {"resource": "task", "path": f"/db/login/{value}"}),
        lambda value: ("edit", {"changes": [{"path": f"/db/login/{value}", "to": 1}]}),
        lambda value: ("create", {"resource": "task", "content": DOCUMENT | {"row": ["a", value, "c"]}}),
    ],
)
async def test_a_right_guess_gets_the_answer_of_a_wrong_one(agent, store, guess):
    before, answers = store.read("task"), set()
    for value in HIDDEN, "letmein":
        tool, arguments = guess(value)
        found = await agent(tool, **arguments, **({"read_id": await agent.read_id()} if tool == "edit" else {}))
        answers.add(json.dumps(found | {"operation_id": ""}).replace(value, "?"))
        agent.heard.pop()  # it may repeat the caller's own guess
    assert len(answers) == 1 and store.read("task") == before


@pytest.mark.parametrize(
    "each",
    [
        {"path": "/row/0", "was": "a"},
        change("/users/0/pin", MASK, "x"),
        change("/db", {"host": "h", "login": MASK}, {"host": "i"}),
        {"path": "/copy", "to": {"pin": MASK}},
    ],
    ids=["shifted out of its index", "overwritten", "dropped with its parent", "mask as a value"],
)
async def test_a_hidden_value_cannot_be_moved_lost_or_replaced_by_its_mask(agent, store, each):
    assert gist(await agent.edit(each)) == ("redacted", "no")
    assert stored(store) == DOCUMENT


async def test_a_mask_is_not_copied_into_a_new_document(agent):
    content = (await agent("read", resource="task"))["content"]
    for spelling in content, content.replace("[red", "\\u005bred"):
        assert gist(await agent("create", resource="copy", content=spelling)) == ("redacted", "no")


async def test_a_conflict_names_a_hidden_field_and_nothing_inside_it(agent, store):
    read_id = await agent.read_id()
    patch(store, {"n": 5, "db": {"login": {HIDDEN: f"{HIDDEN}!"}}})
    found = await agent.edit(change("/n", 1, 2), read_id=read_id)
    assert found["changed"] == ["/n", "/db/login"] and MASK in found["message"]


@pytest.mark.parametrize("body", ['{"row": ["a", "hunter2",]}', '{"row": ["a", "hunter2"], "row": []}'])
async def test_what_cannot_be_masked_is_not_shown(agent, store, body):
    read_id = await agent.read_id()
    save(store, body)
    assert gist(await agent("read", resource="task")) == ("not_json", "no")
    assert gist(await agent.edit(change("/n", 1, 2), read_id=read_id)) == ("conflict", "no")


@pytest.mark.parametrize(
    "schema",
    [
        {"maxProperties": 4},
        {"properties": {"db": {"properties": {"login": {"additionalProperties": {"maxLength": 1}}}}}},
    ],
)
async def test_a_schema_error_quotes_no_hidden_value(agent_for, store, schema):
    save(store, DOCUMENT)
    found = await agent_for(redact=REDACT, schema=schema).edit({"path": "/m", "to": 1})
    assert gist(found) == ("schema", "no") and HIDDEN not in str(found) and "'max" in found["message"]


async def test_the_stores_own_words_are_withheld(agent, store, monkeypatch):
    monkeypatch.setattr(store.driver, "write", lambda attempt: Rejected("invalid", f"bad: {attempt.body.read()}"))
    assert gist(await agent.edit(change("/n", 1, 2))) == ("invalid", "no")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
async def test_a_secret_saved_in_any_store_is_masked_by_default(agent_for, store, encoding):
    save(store, json.dumps({"apiVersion": "v1", "kind": "Secret", "stringData": {"key": HIDDEN}}).encode(encoding))
    agent = agent_for()
    assert gist(await agent.edit(change("/kind", "Secret", "Open"))) == ("redacted", "no")
    assert HIDDEN not in "".join(agent.heard)
    assert HIDDEN in (await agent_for(reveal_secrets=True)("read", resource="task"))["content"]


async def test_secrets_in_a_saved_list_are_masked_by_default(agent_for, store):
    items = [{"kind": "ConfigMap", "data": {"key": "shown"}}, {"kind": "Secret", "data": {"key": HIDDEN}}]
    save(store, {"kind": "List", "items": items})
    agent = agent_for()
    assert gist(await agent.edit(change("/items/1/kind", "Secret", "Open"))) == ("redacted", "no")
    assert gist(await agent.edit(change("/items/0/data/key", "shown", "new"))) == ("applied", "yes")
    assert HIDDEN not in "".join(agent.heard) and "shown" in "".join(agent.heard)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_a_secret_with_a_stray_comma_is_not_shown(agent_for, store, encoding):
    save(store, f'{{"kind": "Secret", "data": {{"key": "{HIDDEN}"}},}}'.encode(encoding))
    assert gist(await agent_for()("read", resource="task")) == ("not_json", "no")
    save(store, 'Set "kind": "Secret" in it.'.encode(encoding))
    assert gist(await agent_for()("read", resource="task")) == ("ok", "no")


async def test_kubectls_copy_of_a_redacted_field_is_masked_too(agent_for, store):
    manifest = {"kind": "ConfigMap", "data": {"key": HIDDEN}}
    annotations = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps(manifest)}
    save(store, manifest | {"metadata": {"annotations": annotations}})
    found = await agent_for(redact=["/data/key"])("read", resource="task")
    assert "ConfigMap" in found["content"] and HIDDEN not in found["content"]


@pytest.mark.parametrize(
    ("resource", "text"),
    [
        ("a.json", '{"kind": "\\u0053ecret", "data": {"p": "hunter2"}}'),
        ("a.yaml", 'kind: "Secre\\x74"\ndata:\n  p: hunter2\n'),
        ("a.toml", "kind = 'Secret'\n[data]\np = 'hunter2'\n[a typo\n"),
    ],
)
async def test_neither_an_escape_nor_a_typo_uncovers_a_secret(agent_for, store, resource, text):
    save(store, text, resource)
    assert HIDDEN not in json.dumps(await agent_for()("read", resource=resource))


@pytest.mark.parametrize("guess", [HIDDEN, "letmein"])
async def test_a_copy_of_a_templates_secret_does_not_let_the_original_change(agent_for, store, guess):
    save(store, f"kind: Secret\ndata:\n  p: {HIDDEN}\n", "a.tpl")
    found = await agent_for().edit({"old": "  p: ", "new": f"  q: {guess}\n  p: x"}, resource="a.tpl")
    assert gist(found) == ("redacted", "no")
