"""Paths, rules and redaction on YAML and TOML."""

import json

import pytest

from ifmatch.documents import formats
from ifmatch_mcp.access.view import MASK

from .agents import change, gist, save, store_methods

pytestmark = pytest.mark.anyio

TEXTS = {
    "values.yaml": "# chart\nowner: ann\n\ndb:\n  port: 1  # keep\n  pin: hunter2\n",
    "app.toml": '# chart\nowner = "ann"\n\n[db]\nport = 1  # keep\npin = "hunter2"\n',
}
SECRET = "apiVersion: v1\nkind: Secret\nmetadata:\n  name: db\nstringData:\n  pin: hunter2\n"
BUNDLE = f"{SECRET}---\nkind: Deployment\nreplicas: 1\n"


@pytest.fixture(params=sorted(TEXTS))
def name(request, store):
    save(store, TEXTS[request.param], request.param)
    return request.param


def body(store, name):
    return store.read(name).body.decode()


async def test_an_edit_by_path_keeps_comments_and_a_change_on_the_next_line(agent, store, name):
    read = await agent("read", resource=name)
    assert read["content"] == TEXTS[name] and (await agent("read", resource=name, path="/db/port"))["content"] == "1"
    save(store, TEXTS[name].replace("hunter2", "x"), name)
    found = await agent.edit(change("/db/port", 1, 5), read_id=read["read_id"])
    assert (gist(found), found["changed"]) == (("applied", "yes"), ["/db/pin"])
    assert body(store, name) == TEXTS[name].replace("hunter2", "x").replace("1", "5")
    found = await agent.edit(change("/db/pin", "hunter2", "y"), read_id=read["read_id"])
    assert (gist(found), found["changed"][0]) == (("conflict", "no"), "/db/pin")


async def test_the_rules_hold_for_paths_and_for_text(agent_for, store, name):
    schema = {"properties": {"db": {"properties": {"port": {"maximum": 9}}}}}
    agent = agent_for(writable=["/db/port"], schema=schema, depends_on=["/owner"])
    for each, reason in [
        (change("/owner", "ann", "bo"), "not_writable"),
        ({"old": "ann", "new": "bo"}, "not_writable"),
        (change("/db/port", 1, 10), "schema"),
        ({"old": "1", "new": "10"}, "schema"),
        ({"old": "1", "new": "["}, "not_json"),
    ]:
        assert gist(await agent.edit(each, resource=name)) == (reason, "no")
    assert gist(await agent.edit({"old": "1", "new": "3"}, resource=name)) == ("applied", "yes")
    read_id = await agent.read_id(name)
    save(store, body(store, name).replace("ann", "bo"), name)
    for each in change("/db/port", 3, 4), {"old": "3", "new": "4"}:
        found = await agent.edit(each, read_id=read_id)
        assert (gist(found), found["overlaps"]) == (("conflict", "no"), False)


async def test_a_redacted_value_is_masked_in_place_and_cannot_be_touched_or_guessed(agent_for, store, name):
    agent = agent_for(redact=["/db/pin"])
    shown = (await agent("read", resource=name))["content"]
    assert shown == TEXTS[name].replace('"hunter2"', "hunter2").replace("hunter2", f'"{MASK}"')
    for each in change("/db/pin", MASK, "x"), {"old": MASK, "new": "x"}, {"old": "pin", "new": "open"}:
        assert gist(await agent.edit(each, resource=name)) == ("redacted", "no")
    assert gist(await agent.edit({"old": "hunter2", "new": "x"}, resource=name)) == ("was_mismatch", "no")
    for each in change("/db/port", 1, 5), {"old": "keep", "new": "kept"}:
        assert gist(await agent.edit(each, resource=name)) == ("applied", "yes")
    assert body(store, name) == TEXTS[name].replace("1", "5").replace("keep", "kept")
    assert "hunter2" not in "".join(agent.heard)


async def test_an_approver_sees_the_change_and_no_redacted_value(agent_for, gate_for, name):
    gate = gate_for(store_methods() | {"edit": {"class": "irreversible"}})
    asked = await agent_for(redact=["/db/pin"], gate=gate).edit(change("/db/port", 1, 5432), resource=name)
    shown = gate.request(asked["approval_id"]).text()
    assert "5432" in shown and "hunter2" not in shown


async def test_an_object_that_replaces_the_document_keeps_its_format(agent_for, store, name):
    agent = agent_for(replace=True)
    content = {"owner": "bo", "db": {"port": 1, "pin": "hunter2"}}
    assert gist(await agent("replace", read_id=await agent.read_id(name), content=content)) == ("applied", "yes")
    assert body(store, name) == TEXTS[name].replace("ann", "bo")


async def test_a_replacement_keeps_a_comment_that_a_person_added(agent_for, store, name):
    agent = agent_for(replace=True)
    await agent.read_id(name)
    save(store, TEXTS[name] + "# note\n", name)
    assert gist(await agent("replace", read_id=await agent.read_id(name), content=TEXTS[name])) == ("would_undo", "no")


@pytest.mark.parametrize(
    ("text", "cause"), [("a: &x\n  n: 1\nb: *x\n", "anchor"), ("a:\n  n: 1\n---\nb: 2\n", "several YAML documents")]
)
async def test_what_has_no_exact_path_is_refused_with_the_cause_and_edited_as_text(agent, store, text, cause):
    save(store, text, "a.yaml")
    found = await agent.edit(change("/a/n", 1, 5), resource="a.yaml")
    assert gist(found) == ("not_exact", "no") and cause in found["message"]
    assert gist(await agent.edit({"old": "n: 1", "new": "n: 5"}, resource="a.yaml")) == ("applied", "yes")


async def test_a_field_can_be_added_under_an_empty_yaml_key(agent, store):
    save(store, "labels:\nn: 1\n", "a.yaml")
    await agent.edit({"path": "/labels/team", "to": "web"}, resource="a.yaml")
    assert body(store, "a.yaml") == "labels:\n  team: web\nn: 1\n"


MANIFEST = {"kind": "Secret", "data": {"pin": "hunter2"}}


@pytest.mark.parametrize(
    ("resource", "text"),
    [
        ("s.yaml", SECRET),
        ("secret", SECRET),
        ("s.yaml", BUNDLE),
        ("s.yaml", "{{- if .x }}\n" + SECRET + "{{- end }}\n"),
        ("s.yaml", "shared: &p hunter2\nkind: Secret\ndata:\n  pin: *p\n"),
        ("s.yaml", "shared: &p\n  pin: hunter2\nkind: Secret\ndata:\n  <<: *p\n"),
        ("s.yaml", "objects:\n- kind: Secret\n  data:\n    pin: |\n      hunter2\n"),
        ("s.toml", '[[objects]]\nkind = "Secret"\ndata.pin = "hunter2"\n'),
        ("s.json", json.dumps([MANIFEST])),
        ("s.json", json.dumps({"kind": "Template", "objects": [MANIFEST]})),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
async def test_a_secret_is_masked_wherever_it_is_saved(agent, store, resource, text, encoding):
    save(store, text.encode(encoding), resource)
    found = await agent("read", resource=resource)
    assert found["redacted"] and MASK in found["content"] and "pin" in found["content"]
    await agent("read", resource=resource, path="/shared")
    await agent.edit(change("/shared", "guess", "x"), resource=resource)
    assert "hunter2" not in "".join(agent.heard)


@pytest.mark.parametrize("resource", ["all.yaml", "all"])
async def test_text_beside_a_secret_can_be_edited_but_not_so_as_to_uncover_it(agent, store, resource):
    save(store, BUNDLE, resource)
    for old, new in ("kind: Secret", "kind: Open"), ("stringData", "other"), ("  pin", "x: 1\npin"):
        assert (await agent.edit({"old": old, "new": new}, resource=resource))["status"] == "refused"
    assert gist(await agent.edit({"old": "replicas: 1", "new": "replicas: 2"}, resource=resource)) == ("applied", "yes")
    assert body(store, resource) == BUNDLE.replace("replicas: 1", "replicas: 2")
    assert "hunter2" not in "".join(agent.heard)


@pytest.mark.parametrize("settings", [{}, {"schema": {"type": "object"}}, {"redact": ["/db/pin"]}, {"redact": ["/x"]}])
async def test_an_edit_by_path_parses_no_text_twice(agent_for, store, name, settings, monkeypatch):
    agent, parser, parsed = agent_for(**settings), formats._parser, []
    read_id = await agent.read_id(name)
    monkeypatch.setattr(formats, "_parser", lambda format: lambda text: parsed.append(text) or parser(format)(text))
    assert gist(await agent.edit(change("/db/port", 1, 5), read_id=read_id)) == ("applied", "yes")
    # YAML is read back. In TOML a new value cannot change what is around it.
    assert parsed == [TEXTS[name], body(store, name)][: 2 if name.endswith("yaml") else 1]
