"""The paths that coding agents send for the files of a folder."""

import pytest

import ifmatch

from .agents import Agent, change, gist, serve, store_methods

pytestmark = pytest.mark.anyio


@pytest.fixture
def folder(tmp_path):
    inside, outside = tmp_path / "my projét", tmp_path / "my projét-old"
    for each in inside / "src", inside / ".git", outside:
        each.mkdir(parents=True)
        (each / "a.json").write_text('{"n": 1}')
    (tmp_path / "link").symlink_to(inside)
    (inside / "out").symlink_to(outside)
    return inside


@pytest.fixture
def store(folder):
    with ifmatch.open(folder.as_uri()) as opened:
        yield opened


@pytest.mark.parametrize("start", ["{folder}", "{folder.parent}/link", "."])
async def test_a_path_inside_the_folder_stands_for_its_name(agent, folder, start):
    start = start.format(folder=folder)
    read = await agent("read", resource=f"{start}/src/a.json")
    assert (read["resource"], read["content"]) == ("src/a.json", '{"n": 1}')
    found = await agent("edit", read_id=read["read_id"], resource=f"{start}/src/a.json", changes=[change("/n", 1, 2)])
    assert gist(found) == ("applied", "yes") and (folder / "src/a.json").read_text() == '{"n": 2}'
    assert gist(await agent("create", resource=f"{start}/src/b.txt", content="b")) == ("applied", "yes")
    assert (await agent("operation_status", resource=f"{start}/src/b.txt"))["call"] == "create src/b.txt"
    assert (await agent("list", prefix=f"{start}/src", after=f"{start}/src/a.json"))["resources"] == ["src/b.txt"]


async def test_the_folders_own_path_lists_all_of_it(agent, folder):
    for prefix in str(folder), f"{folder}/":
        assert (await agent("list", prefix=prefix))["resources"] == ["src/a.json"]


@pytest.mark.parametrize(
    "path",
    ["{}-old/", "{}/../{name}-old/", "{}/out/", "{}/.git/", "{}/src/../../", "{}/{}-old/", "./../{name}-old/", "/\0/"],
)
async def test_no_path_leaves_the_folder(agent, folder, path):
    path, before = path.format(folder, folder, name=folder.name), set(folder.parent.rglob("*"))
    read = await agent("read", resource=f"{path}a.json")
    assert read["status"] in ("refused", "read_failed") and "content" not in read
    assert (await agent("create", resource=f"{path}new", content="x"))["written"] == "no"
    assert not (await agent("list", prefix=path)).get("resources")
    assert set(folder.parent.rglob("*")) == before


async def test_the_gate_judges_the_name(agent_for, gate_for, folder):
    agent = agent_for(gate=gate_for(store_methods(), target="src/a*"))
    assert (await agent("read", resource=f"{folder}/src/a.json"))["status"] == "ok"
    assert (await agent("read", resource=f"{folder}/src/b.json"))["status"] == "blocked"


async def test_another_kind_of_store_takes_no_path(folder):
    with ifmatch.open(f"sqlite:///{folder}/store.db") as store:
        assert (await Agent(serve(store))("create", resource=f"{folder}/a", content="x"))["written"] == "no"
