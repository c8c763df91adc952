"""A path is judged by the file that it leads to."""

import pytest

from ifmatch_gate import Call

from .world import REVERSIBLE

FILE = {"target": "{file_path}"}
OBSERVED = REVERSIBLE | FILE | {"observer": {"local_file": True}}


@pytest.fixture
def held(new_gate, tmp_path):
    """Whether capabilities cover a call that is made in `project`. In each, `@` is the folder above it."""
    root = tmp_path / "tree"
    for name in "project/build/inner", "project/bin", "outside":
        (root / name).mkdir(parents=True)
    links = {"alias": "project", "project/link": "outside", "project/dangling": "outside/new", "outside/f": "outside/g"}
    links |= {"project/near": "project/build", "project/build/out": "outside", "project/bin/tool": "outside/g"}
    (root / "outside/g").touch()
    for name, to in links.items():
        (root / name).symlink_to(root / to)

    def held(method, patterns, target, name="Write", argument="file_path"):
        capabilities = [{"method": name, "target": each.replace("@", str(root))} for each in patterns]
        call = Call(name, {argument: target.replace("@", str(root))}, folders=(str(root / "project"),))
        return "no capability" not in new_gate({name: method}, capabilities=capabilities).run("a").check(call).reason

    return held


@pytest.mark.parametrize("method", [OBSERVED, REVERSIBLE | FILE, {"class": "read"} | FILE], ids=range(3))
@pytest.mark.parametrize("project", ["@/project", "@/alias"])
def test_a_link_does_not_lead_out_of_a_capability(held, method, project):
    for name in "link/f", "link/new/f", "dangling", "near/out/f", "link/../f", "link/" + "./" * 3000 + "f":
        assert not held(method, [f"{project}/*"], f"{project}/{name}"), name
    for name in "f", "new/f", "near/f":
        assert held(method, [f"{project}/*"], f"{project}/{name}"), name
    assert held(method, ["*"], f"{project}/link/f")
    assert held(method, [f"{project}/link/f"], f"{project}/link/f")


def test_a_local_file_is_covered_by_whichever_way_it_is_reached(held):
    assert held(OBSERVED, ["@/project/*"], "@/alias/f")
    assert held(OBSERVED, ["@/alias/*"], "@/project/f")
    assert held(OBSERVED, ["@/project/*", "@/outside/*"], "@/project/link/f")
    assert not held(OBSERVED, ["@/project/*"], "@/project/link/../project/f")


@pytest.mark.parametrize(
    ("command", "allowed"),
    [
        ("rm build/inner/a build/a", True),
        ("rm build/*", True),
        ("rm build/out", True),
        ("rm build/out/", False),
        ("rm build/a build/out/f", False),
        ("rm build/*/f", False),
        ("rm build/[^i]ut/f", False),
        ("rm build/'out'/f", False),
        ("touch near/a", True),
        ("touch near/out", False),
        ("echo > @/alias/a", True),
        ("echo > @/alias/dangling", False),
        ("echo >> @/alias/link/a", False),
        ("bin/tool", True),
    ],
)
def test_nor_does_one_in_a_shell_command(held, command, allowed):
    patterns = ["rm build/*", "touch near/*", "echo*", "> @/alias/*", "bin/*"]
    assert held(REVERSIBLE | {"target": "{command}"}, patterns, command, "Bash", "command") == allowed


def test_the_closest_capability_governs_however_long_the_way_to_another(new_gate, tmp_path):
    (tmp_path / "p").mkdir()
    (alias := tmp_path / "a-long-way-round").symlink_to(tmp_path / "p")
    wide, narrow = ({"method": "Write", "target": each} for each in (f"{alias}/*", f"{tmp_path}/p/keys/*"))
    gate = new_gate({"Write": OBSERVED}, capabilities=[wide | {"max_affected_objects": 5}, narrow])
    assert "allows 1" in gate.run("a").check(Call("Write", {"file_path": f"{alias}/keys/f"}, count=2)).reason
