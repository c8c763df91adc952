"""Files whose names say that they hold secrets. Every secret here is made up, and has `hunter` in it."""

import json
import os

import pytest

import ifmatch
from ifmatch import ABSENT, Put
from ifmatch_mcp.access.view import MASK

from .agents import Agent, change, gist, save, serve, store_methods
from .clients import command_client

pytestmark = pytest.mark.anyio

ENV = "HOST=hunter1\nexport PIN='hunter2'\n"
SHOWN = f"HOST={MASK}\nexport PIN={MASK}\n"
PEM = "-----BEGIN PRIVATE KEY-----\nhunterAAAA\nhunterB=\n-----END PRIVATE KEY-----"
ADD = {"old": "HOST=", "new": "PORT=80\nHOST="}


@pytest.fixture(params=["files", "sqlite"])
def store(request, tmp_path):
    with ifmatch.open(tmp_path.as_uri() if request.param == "files" else "sqlite://") as opened:
        yield opened


async def shown(agent, resource, **more):
    return (await agent("read", resource=resource, **more))["content"]


@pytest.mark.parametrize(
    "name", [".env", "my app/.env.local", "a=b/prod.ENV", ".env-prod", ".envrc", ".aws/credentials"]
)
async def test_settings_show_only_their_names(agent, agent_for, store, name):
    save(store, ENV, name)
    read = await agent("read", resource=name)
    assert (read["content"], read["redacted"]) == (SHOWN, True)
    assert await shown(agent, name, offset=6, read_id=read["read_id"]) == SHOWN[6:]
    assert gist(await agent("read", resource=name, path="/HOST")) == ("not_json", "no")
    assert await shown(agent_for(reveal_secrets=True), name) == ENV


@pytest.mark.parametrize("name", ["id_rsa", "tls/key (1).pem", "ann@host.key", ".netrc", ".pgpass"])
@pytest.mark.parametrize("body", [PEM, "hunter=2", "12345", '"hunter"', '["hunter"]'])
async def test_a_key_is_masked_whole(agent, store, name, body):
    save(store, body + "\n", name)
    assert await shown(agent, name) == MASK + "\n"


@pytest.mark.parametrize(
    "name", [".env.example", ".env.local.sample", ".env.dist", "config.env.js", "id_rsa.pub", ".env/notes", "env"]
)
async def test_other_files_are_shown(agent, store, name):
    save(store, ENV, name)
    assert await shown(agent, name) == ENV


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ('A="hunter\nhunter=2\n\nhunter\\"\nhunter=3" # hunter', "A=*"),
        ("A='hunter\nhunter=2'", "A=*"),
        ("A=`hunter\nhunter=2`", "A=*"),
        ('A = """\n"hunter"\nhunter=2\n"""', "A = *"),
        ("A=hunter\\\nhunter=2", "A=*"),
        ('odd-name="hunter\nhunter=2"', "*"),
        ("A=hunter's", "A=*"),
        ("# A=hunter\n#hunter=2\n# note: 'hunter", "*\n*\n*"),
        (f"A={PEM}", "A=*"),
        (PEM.replace("=\n", "="), "*"),
        ("hunterAAAA\nhunterB=\nhunter==", "*\n*\n*"),
        ("A: |\n  hunter=2", "*\n  *"),
        ("NO_VALUE=", "NO_VALUE="),
    ],
)
async def test_no_form_of_a_value_shows_through(agent, store, lines, expected):
    save(store, f"{lines}\nLAST=hunter\n", ".env")
    assert await shown(agent, ".env") == f"{expected}\nLAST=*\n".replace("*", MASK)


async def test_a_quote_that_never_closes_hides_the_rest(agent, store):
    save(store, 'A="hunter\nhunter=2\n', ".env")
    assert await shown(agent, ".env") == f"A={MASK}"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
async def test_a_line_is_added_beside_a_mask_and_the_other_bytes_stay(agent, store, encoding, end):
    save(store, ENV.replace("\n", end).encode(encoding), ".env")
    assert await shown(agent, ".env") == SHOWN
    assert gist(await agent.edit(ADD, resource=".env")) == ("applied", "yes")
    assert store.read(".env").body == f"PORT=80\n{ENV}".replace("\n", end).encode(encoding)
    assert "hunter" not in "".join(agent.heard)


@pytest.mark.parametrize(
    ("name", "kind", "body"),
    [
        (".env.yaml", None, "# hunter\npin: hunter\n"),
        (".env.yaml", None, "{pin: hunter} # hunter\n"),
        (".env.toml", None, 'pin = "hunter" # hunter\n'),
        (".env", "application/yaml", ENV),
        (".env", None, '{"pin": "hunter", "pin": "hunter"}'),
        (".env.json", None, '{"pin": "hunter", "more": [{"hunter": 1}]}'),
    ],
)
async def test_a_file_that_parses_does_not_show_through(name, kind, body):
    with ifmatch.open("sqlite://") as store:
        store.mutate(name, ABSENT, Put(body, content_type=kind)).raise_unless_applied()
        agent = Agent(serve(store))
        assert MASK in await shown(agent, name)
        await agent("read", resource=name, path="/pin")
        assert (await agent.edit(change("/pin", "guess", "x"), resource=name))["written"] == "no"
    assert "hunter" not in "".join(agent.heard)


async def test_a_json_object_keeps_its_names_and_takes_new_fields(agent, store):
    save(store, {"db": {"pin": 12345}}, "credentials")
    assert gist(await agent.edit({"path": "/db/port", "to": 80}, resource="credentials")) == ("applied", "yes")
    assert json.loads(await shown(agent, "credentials")) == {"db": {"pin": MASK, "port": MASK}}
    assert store.read("credentials").json() == {"db": {"pin": 12345, "port": 80}}


@pytest.mark.parametrize(
    "changes",
    [
        [{"old": f"HOST={MASK}", "new": "HOST=x"}],
        [{"old": "HOST=", "new": f"COPY={MASK}\nHOST="}],
        [{"old": "HOST=", "new": "HOST=x"}],
        [{"old": "HOST=", "new": 'OPEN="\nHOST='}],
        [{"old": "HOST=", "new": ""}, {"old": "\nexport", "new": "=x\nexport"}],
    ],
)
async def test_a_value_is_not_changed_uncovered_or_replaced_by_its_mask(agent_for, store, changes):
    save(store, ENV, ".env")
    agent = agent_for(replace=True)
    assert gist(await agent.edit(*changes, resource=".env")) == ("redacted", "no")
    assert gist(await agent("replace", read_id=await agent.read_id(".env"), content="A=1")) == ("partial_read", "no")
    assert store.read(".env").body == ENV.encode()


def edits(*pairs):
    return [{"old": old, "new": new} for old, new in pairs]


@pytest.mark.parametrize(
    "calls",
    [
        [edits(("A=GUESS", "A=x"))],
        [edits(("A=", "COPY=GUESS\nA=x"))],
        [edits(("A=", "A=GUESS\nA=")), edits(("NO_VALUE=", "NO_VALUE=1"))],
        [edits(("A=", "{GUESS: 1,\n"), ("NO_VALUE=", ": 1}"))],
        ["A=GUESS\n\nNO_VALUE=\n"],
    ],
    ids=["quoted", "copied", "merged", "repeated as a key", "created"],
)
async def test_a_right_guess_gets_the_answer_of_a_wrong_one(agent, store, calls):
    answers = []
    for guess in '"hunter2"', '"letmein"':
        save(store, 'A="hunter2"\n\nNO_VALUE=\n', ".env")
        read_id = await agent.read_id(".env")
        for call in json.loads(json.dumps(calls).replace("GUESS", json.dumps(guess)[1:-1])):
            is_create = isinstance(call, str)
            sent = agent("create", resource=".env", content=call) if is_create else agent.edit(*call, read_id=read_id)
            answers.append(await sent | {"operation_id": ""})
    assert answers[: len(calls)] == answers[len(calls) :] and answers[-1]["status"] != "applied"


async def test_a_conflict_quotes_no_value(agent, store):
    save(store, {"pin": "hunter1"}, ".env.json")
    read_id = await agent.read_id(".env.json")
    save(store, {"pin": "hunter1", "new": "hunter2"}, ".env.json")
    found = await agent.edit({"path": "/new", "to": 1}, read_id=read_id)
    assert found["changed"] == ["/new"] and MASK in found["message"] and "hunter" not in "".join(agent.heard)


@pytest.mark.parametrize("name", [".env", "my app/.env"])
@pytest.mark.parametrize("body", ['\ufeffA="hunter\r\nhunter=2"\r\n', '{"A": ["hunter"], "B": 1234567}'])
async def test_an_approver_sees_no_value(agent_for, gate_for, store, name, body):
    save(store, body, name)
    gate = gate_for(store_methods() | {"delete": {"class": "irreversible"}})
    agent = agent_for(gate=gate)
    assert gist(await agent("delete", read_id=await agent.read_id(name))) == ("needs_approval", "no")
    (request,) = gate.pending()
    assert "A" in request.diff and MASK in request.diff
    assert "hunter" not in request.text() and "1234567" not in request.diff


async def test_the_journal_masks_what_a_link_leads_to(gate_for, tmp_path):
    (tmp_path / ".env").write_text(ENV)
    (tmp_path / "notes.txt").symlink_to(".env")
    gate = gate_for(store_methods())
    with ifmatch.open(tmp_path.as_uri()) as store:
        agent = Agent(serve(store, gate=gate))
        assert gist(await agent.edit({"old": "HOST", "new": "PEER"}, resource="notes.txt")) == ("applied", "yes")
    journal = repr(gate.review())
    assert f"PEER={MASK}" in journal and "hunter" not in journal


async def test_a_folder_on_stdio_masks_its_files_and_the_links_to_them(tmp_path):
    (tmp_path / ".env").write_text(ENV)
    (tmp_path / "notes.txt").symlink_to(".env")
    env = {"PYTHONPATH": os.environ.get("PYTHONPATH", "")}  # the client would leave it out
    async with command_client("python-stdio", [str(tmp_path)], tmp_path, env) as (client, _):
        agent = Agent(client)
        for name in ".env", "notes.txt", str(tmp_path / ".env"):
            assert await shown(agent, name) == SHOWN
        assert gist(await agent.edit(ADD, resource="notes.txt")) == ("applied", "yes")
    assert (tmp_path / ".env").read_text() == f"PORT=80\n{ENV}" and "hunter" not in "".join(agent.heard)
