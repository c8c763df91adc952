"""The editor behind patches and the MCP tools: the right value, and every other byte as it was."""

import copy
import json
import sys
import tomllib

import jsonpatch
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from ifmatch import ABSENT, JSONPatch, MergePatch, NotWritten, Put, Store
from ifmatch.documents import formats, pointers
from ifmatch.documents.patches import patched
from ifmatch.limits import MAX_DEPTH

from .model import Model

KEYS = st.sampled_from(["a", "b", "é", '"}', "", "1", "a/b", "on", "x.y", "<<", "# c"])
STRINGS = [
    "],",
    "\\",
    "\n",
    "é",
    "no",
    "1e3",
    "a: b",
    "a\nb\n",
    "a\n\n b",
    "it's",
    "2020-01-01",
    "",
    " a",
    "- a",
    "a #b",
]
SCALARS = st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.sampled_from([1.5, 1e21, 1e-7, "\x7f\x85😀", *STRINGS])
LAYOUTS = [{}, {"indent": 2}, {"indent": "\t"}, {"separators": (",", ":")}, {"separators": (" ,\n", " : ")}]


def values(scalars):
    return st.recursive(
        scalars, lambda inner: st.lists(inner, max_size=4) | st.dictionaries(KEYS, inner, max_size=4), max_leaves=10
    )


VALUES, TOML_VALUES = values(SCALARS | st.none()), values(SCALARS)

YAML = """\
# head
---
a: 1   # one
b:
  # about c
  c: 'x'
  d:
  - 1
  -   k: v  # kv
      l: [1, "two", {m: n}]

  - - p
    - q
  -
    r: s
e: |  # text
  line

f: {}
g: [
  1,  # first
  2
]
h:
i: >-
  folded
  text
j:
    deep:
        - "z"
# foot
"""

TOML = '''\
# head
a = 1  # one
b.c = 'x'
b.d = [1, "two", { m = "n" }]
e = """
line
"""

[t]  # table
g = [
  1,  # first
  2,
]
"h i" = {}

# about u
[s.u]
k = { l = 1, m = [] }

[[p]]
n = 1
[p.q]
r = 2

[[p]]
n = 2

[t.late]
# foot
'''


def places(value, path=()):
    yield path, value
    if isinstance(value, dict | list):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from places(member, (*path, str(key)))


def random_patch(draw, value, new_values):
    """A few valid operations, and the value that the jsonpatch library makes with them."""
    patch = []
    for _ in range(draw(st.integers(1, 4))):
        every = list(places(value))
        op = draw(st.sampled_from(["add", "add", "remove", "replace", "copy", "move"])) if every[1:] else "add"
        step = {"op": op, "value": draw(new_values)}
        if op != "add":
            step["from" if op in ("copy", "move") else "path"] = pointers.join(draw(st.sampled_from(every[1:]))[0])
        if op == "move":
            every = list(places(jsonpatch.apply_patch(value, [{"op": "remove", "path": step["from"]}])))
        if "path" not in step:
            path, parent = draw(st.sampled_from([each for each in every if isinstance(each[1], dict | list)]))
            last = KEYS if isinstance(parent, dict) else st.sampled_from(["-", *map(str, range(len(parent) + 1))])
            step["path"] = pointers.join((*path, draw(last)))
        if not (op == "move" and f"{step['path']}/".startswith(f"{step['from']}/")):
            patch.append(step)
            value = jsonpatch.apply_patch(value, [copy.deepcopy(step)])
    return patch, value


def written(value):
    return json.dumps(value, sort_keys=True)


@given(st.lists(VALUES, min_size=1, max_size=4), st.sampled_from(LAYOUTS), st.data())
def test_any_patch_of_json_gives_the_value_that_another_library_does(items, layout, data):
    patch, expected = random_patch(data.draw, {"root": items}, VALUES)
    assert written(json.loads(patched(json.dumps({"root": items}, **layout).encode(), patch))) == written(expected)


@given(VALUES, VALUES, st.sampled_from(LAYOUTS))
def test_a_json_value_that_is_given_whole_keeps_its_order(old, new, layout):
    body = patched(json.dumps([old], **layout).encode(), [{"op": "replace", "path": "/0", "value": new}])
    assert json.dumps(json.loads(body)) == json.dumps([new])


@settings(max_examples=300)
@given(st.data())
def test_any_patch_of_yaml_gives_that_value_too(data):
    dumped = st.builds(
        lambda value, flow: yaml.safe_dump(json.loads(json.dumps({"root": value})), default_flow_style=flow),
        VALUES,
        st.sampled_from([False, None, True]),
    )
    text = data.draw(st.just(YAML) | dumped)
    patch, expected = random_patch(data.draw, yaml.safe_load(text), VALUES)
    after = patched(text.encode(), patch, "a.yaml")
    assert written(yaml.safe_load(after)) == written(expected)
    assert (b"# head" in after, b"# foot" in after) == (text is YAML,) * 2


@settings(max_examples=300)
@given(st.data())
def test_any_patch_of_toml_gives_that_value_too(data):
    patch, expected = random_patch(data.draw, tomllib.loads(TOML), TOML_VALUES)
    after = patched(TOML.encode(), patch, "a.toml").decode()
    assert written(tomllib.loads(after)) == written(expected) and "# head" in after and "# foot" in after


@pytest.mark.parametrize("layout", LAYOUTS[:4])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_what_is_added_to_json_takes_the_documents_layout(layout, newline):
    def saved(value):
        return f"{json.dumps(value, **layout)}\n".replace("\n", newline).encode()

    before = {"a": {"b": 1}, "c": [1], "d": {}, "e": 1, "f": 2}
    after = {"a": {"b": 1, "x": {"y": [1, 2]}}, "c": [1, {"z": 1}], "d": {"k": 1}, "f": [3]}
    patch = {"a": {"x": {"y": [1, 2]}}, "c": [1, {"z": 1}], "d": {"k": 1}, "e": None, "f": [3]}
    assert patched(saved(before), patch) == saved(after)


def add(path, value):
    return {"op": "add", "path": path, "value": value}


def put(path, value):
    return {"op": "replace", "path": path, "value": value}


def remove(path):
    return {"op": "remove", "path": path}


PACKAGE = '{\n  "version": "1.0.0",\n\n  "files": ["dist", "src"],\n  "node": "\\u003e=18", "n": 1.10\n}\n'
EXACT = {
    ("package.json", PACKAGE): [
        (put("/version", "1.0.1"), "1.0.0", "1.0.1"),
        (put("/node", ">=18"), "", ""),
        (add("/files/1", {"a": [1]}), '"dist", ', '"dist", {"a": [1]}, '),
        (remove("/files/0"), '"dist", ', ""),
        (put("/files", ["dist", "lib"]), '"src"', '"lib"'),
    ],
    ("values.yaml", YAML): [
        (put("/a", 2), "a: 1 ", "a: 2 "),
        (put("/a", "no"), "a: 1 ", 'a: "no" '),
        (put("/a", {"x": ["y"]}), "a: 1   # one\n", 'a:   # one\n  x:\n  - "y"\n'),
        (put("/b/c", "it's"), "'x'", "'it''s'"),
        (remove("/b/c"), "  c: 'x'\n", ""),
        (add("/b/d/1", {"u": 1, "v": 2}), "  - 1\n", "  - 1\n  - u: 1\n    v: 2\n"),
        (remove("/b/d/1/k"), "k: v  # kv\n      ", ""),
        (add("/b/d/1/l/-", 3), "{m: n}]", "{m: n}, 3]"),
        (put("/e", "one\ntwo\n"), "  line\n", "  one\n  two\n"),
        (add("/f/k", 1), "f: {}\n", "f:\n  k: 1\n"),
        (add("/g/-", 3), "  2\n", "  2,\n  3\n"),
        (remove("/g/1"), "1,  # first\n  2\n", "1  # first\n"),
        (put("/h", 1), "h:\n", "h: 1\n"),
        (add("/j/deep/-", "w"), '- "z"\n', '- "z"\n        - "w"\n'),
        (add("/k", None), "# foot", "k: null\n# foot"),
    ],
    ("workflow.yml", "on: [push]\nports:\n  - 22:22\nday: 2020-01-01\nref: !Ref x\nold: &a 1\nnew: *a"): [
        (add("/on/-", "pull_request"), "push", "push, pull_request"),
        (put("/ports/0", "23:22"), "22:22", '"23:22"'),
        (put("/day", "2021-02-03"), "2020-01-01", "2021-02-03"),
        ({"op": "copy", "from": "/ref", "path": "/copy"}, "*a", "*a\ncopy: !Ref x"),
    ],
    ("emptied.yaml", "a:  # on a\n  # why\n  b: 1\nc:\n- d: 1\n  # between\n  e: 2\n# next\n- 3\n"): [
        (remove("/a/b"), "a:  # on a\n  # why\n  b: 1\n", "a: {}  # on a\n  # why\n"),
        (put("/c/0", {}), "- d: 1\n  # between\n  e: 2\n", "- {}\n  # between\n"),
        (put("/c", []), "c:\n- d: 1\n  # between\n  e: 2\n# next\n- 3\n", "c: []\n# next\n"),
    ],
    ("list.yaml", "- 1\n# between\n- 2\n"): [(put("", []), "- 1\n# between\n- 2\n", "[]\n# between\n")],
    ("long-keys.yaml", "a:\n  ? b\n  : 1\n  c: 2\n"): [
        (remove("/a/b"), "  ? b\n  : 1\n", ""),
        (add("/a/d", {"e": 3}), "c: 2\n", "c: 2\n  d:\n    e: 3\n"),
        (put("/a/b", [4]), ": 1\n", ":\n    - 4\n"),
    ],
    ("pyproject.toml", TOML): [
        (put("/a", 2), "a = 1 ", "a = 2 "),
        (put("/b/c", "y"), "'x'", "'y'"),
        (add("/b/z", {"k": 1}), "}]\n", "}]\nb.z = { k = 1 }\n"),
        (put("/e", "one\ntwo\n"), "line\n", "one\ntwo\n"),
        (add("/t/g/-", 3), "  2,\n", "  2,\n  3,\n"),
        (remove("/t/g/0"), "  1,  # first\n", ""),
        (add("/t/new", True), "= {}\n", "= {}\nnew = true\n"),
        (add("/s/v", {"k": 1}), "[] }\n", "[] }\n\n[s.v]\nk = 1\n"),
        (add("/p/-", {"n": 3}), "n = 2\n", "n = 2\n\n[[p]]\nn = 3\n"),
        (remove("/p/0"), "\n[[p]]\nn = 1\n[p.q]\nr = 2\n", ""),
    ],
    ("dates.toml", "at = 1979-05-27 07:32:00Z\nn = [1_000, +1.50, inf]"): [
        ({"op": "test", "path": "/at", "value": "1979-05-27 07:32:00Z"}, "", ""),
        (put("/at", "2020-01-01"), "1979-05-27 07:32:00Z", "2020-01-01"),
        (put("/n/0", 5), "1_000", "5"),
    ],
}


@pytest.mark.parametrize(
    ("name", "text", "step", "old", "new"), [(*doc, *case) for doc in EXACT for case in EXACT[doc]]
)
def test_only_the_bytes_of_the_change_differ_however_the_file_was_saved(name, text, step, old, new):
    assert not old or text.count(old) == 1
    for bom, encoding, newline in [("", "utf-8", "\n"), ("\ufeff", "utf-8", "\r\n"), ("\ufeff", "utf-16-be", "\n")]:
        before, after = (
            (bom + each).replace("\n", newline).encode(encoding) for each in (text, text.replace(old, new))
        )
        assert patched(before, [step], name).decode(encoding) == after.decode(encoding)


def test_each_line_keeps_its_own_end():
    body = b"a: 1\r\nb: 2\nc: 3\r\nd: 4\r\n"
    assert patched(body, {"a": None, "b": 5, "e": 6}, "a.yml") == b"b: 5\nc: 3\r\nd: 4\r\ne: 6\r\n"


@pytest.mark.parametrize(("name", "after"), [("a.yaml", "# none\nk:\n  l: 1\n"), ("a.toml", "# none\n\n[k]\nl = 1\n")])
def test_a_file_of_comments_is_an_empty_object(name, after):
    assert patched(b"# none\n", {"k": {"l": 1}}, name).decode() == after


ANCHORS = "base: &b {x: 1}\nuse: *b\nmore:\n  <<: *b\n  y: 2\n"
LAUGHS = "a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("name", "text", "step", "cause"),
    [
        ("a.yaml", ANCHORS, put("/base/x", 2), "unsupported.*anchor"),
        ("a.yaml", ANCHORS, put("/use/x", 2), "unsupported.*anchor"),
        ("a.yaml", ANCHORS, put("/more/x", 2), "unsupported.*anchor"),
        ("a.yaml", ANCHORS, remove("/base"), "unsupported.*anchor"),
        ("a.yaml", "a: 1\n---\na: 2\n", put("/a", 3), "unsupported.*several documents"),
        ("a.yaml", "a: !Ref x\n", put("/a", "y"), "unsupported.*tag"),
        ("a.yaml", "a: !If [x]\n", {"op": "move", "from": "/a", "path": "/b"}, "unsupported.*tag"),
        ("a.yaml", "a: [k: v]\n", add("/a/0/l", 1), "unsupported.*read back"),
        ("a.yaml", "a: 1\na: 2\n", put("/a", 3), "invalid.*'a' appears twice"),
        ("a.yaml", "a: 1\n b: secret\n", put("/a", 3), "invalid.*not YAML.*line 2"),
        ("a.yaml", "a: &a [*a]\n", put("/a", 3), "invalid.*alias"),
        ("a.yaml", LAUGHS, put("/a0", 3), "too_large.*aliases"),
        ("a.yaml", "- " * 100_000, put("/0", 3), "too_large.*nested"),
        ("a.toml", "a = 1\n", put("/a", None), "invalid.*no null"),
        ("a.toml", "a = 1\n", put("/a", 2**63), "invalid.*64 bits"),
        ("a.toml", "a = secret\n", put("/a", 2), "invalid.*not TOML.*line 1"),
        ("a.toml", "a = {b.c = 1}\n", add("/a/b/d", 2), "unsupported.*dotted keys"),
        ("a.toml", "a." * 100_000 + "a = 1", put("/a", 2), "too_large.*nested"),
        ("a.toml", "a = " + "[" * 100_000, put("/a", 2), "too_large.*nested"),
        ("a.json", "[[]]", add("/0/0", json.loads("[" * (MAX_DEPTH - 1) + "]" * (MAX_DEPTH - 1))), "too_large.*nested"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_cannot_be_edited_exactly_is_refused_with_the_cause(name, text, step, cause):
    with pytest.raises(NotWritten) as caught:
        patched(text.encode(), [step], name)
    reason, _, words = cause.partition(".*")
    assert caught.match(words) and caught.value.reason == reason and "secret" not in str(caught.value)


def test_a_field_beside_an_anchor_can_be_edited():
    assert patched(ANCHORS.encode(), {"more": {"y": 3}}, "a.yaml").decode() == ANCHORS.replace("y: 2", "y: 3")


def test_json_under_a_yaml_name_stays_json():
    assert patched(b'{"a": 1}', {"b": "text"}, "app.yaml") == b'{"a": 1, "b": "text"}'


@pytest.mark.parametrize(
    ("name", "content_type", "format"),
    [
        ("a.YML", "application/json", "yaml"),
        ("a", "application/x-yaml; charset=utf-8", "yaml"),
        ("a", "application/openapi+yaml", "yaml"),
        ("a.txt", "application/toml", "toml"),
        ("a.json", "text/yaml", "json"),
        ("yaml", "text/plain", "json"),
        ("a.yaml/b", None, "json"),
    ],
)
def test_the_name_or_else_the_content_type_gives_the_format(name, content_type, format):
    assert formats.format_of(name, content_type) == format


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "yaml", None)
    monkeypatch.delitem(sys.modules, "ifmatch.documents._yaml", raising=False)
    monkeypatch.delattr("ifmatch.documents._yaml", raising=False)
    with pytest.raises(NotWritten, match="needs the 'documents' extra"):
        patched(b"a: 1", {"a": 2}, "a.yaml")


@pytest.mark.parametrize(
    ("name", "content_type", "text"),
    [("a.yaml", None, "a: 1  # x\nb: 2\n"), ("a", "text/yaml", "a: 1\nb: 2\n"), ("a.toml", None, "a = 1 # x\nb = 2\n")],
)
def test_a_store_patches_rebases_and_compares_yaml_and_toml(store, name, content_type, text):
    store.mutate(name, ABSENT, Put(text, content_type=content_type))
    seen = store.read(name)
    store.mutate(name, seen.version, MergePatch({"a": 3})).raise_unless_applied()
    assert store.mutate(name, seen, MergePatch({"b": 4})).changed == ["/a"]
    assert store.rebase(seen, MergePatch({"a": 9}), depends_on=[]).status == "conflict"
    assert store.rebase(seen, JSONPatch([put("/b", 4)]), depends_on=[]).status == "applied"
    assert store.read(name).body.decode() == text.replace("1", "3").replace("2", "4")


@pytest.mark.parametrize(
    ("name", "content_type", "text"),
    [("a.yaml", None, "a: 1\n"), ("a", "text/yaml", "a: 1\n"), ("a", None, '{"a": 1}')],
)
def test_a_store_that_stamps_adds_blanks_only_to_json(name, content_type, text):
    model = Model("s3")
    store = Store(model, stamp=True)
    store.mutate(name, ABSENT, Put(text, content_type=content_type))
    store.update(name, lambda _: MergePatch({"a": 2})).raise_unless_applied()
    assert (model.read(name).body == text.replace("1", "2").encode()) == text.startswith("a")


WEB, SIDE = {"name": "web", "image": "a", "env": [{"name": "A", "value": "1"}]}, {"name": "side", "image": "a"}


@pytest.mark.parametrize(
    ("before", "theirs", "ours", "after"),
    [
        ([1], [1, 2], [add("/-", 3), add("/-", 4)], [1, 2, 3, 4]),
        ([1, 2], [1, 2, 3], [put("/0", 9)], [9, 2, 3]),
        ([WEB], [WEB | {"env": []}], [put("/0/image", "b")], [WEB | {"env": [], "image": "b"}]),
        ([WEB], [WEB | {"image": "b"}, SIDE], [remove("/0/env/0")], [WEB | {"image": "b", "env": []}, SIDE]),
        ([WEB, SIDE], [SIDE, WEB], [put("/0/image", "b")], None),
        ([WEB], [WEB | {"image": "c"}], [put("/0/image", "b")], None),
        ([WEB], [WEB | {"image": "c"}], [remove("/0")], None),
        ([{"host": "a", "port": 1}], [{"host": "b", "port": 1}], [put("/0/port", 2)], None),
        ([1, 2], [1, 1, 2], [put("/0", 9)], None),
        ([WEB], [WEB, SIDE], [add("/-", SIDE | {"image": "b"})], None),
        ([1, 2, 3], [1, 5, 3], [remove("/0"), put("/0", 9)], None),
        ([1], [1, 2], [add("/-", 3), put("/1", 9)], None),
        ([1], {"a": 1}, [add("/-", 3)], None),
    ],
)
def test_rebase_moves_through_an_array_only_where_the_item_is_known(store, before, theirs, ours, after):
    store.mutate("doc", ABSENT, Put.json(before))
    seen = store.read("doc")
    store.mutate("doc", seen, Put.json(theirs))
    assert store.rebase(seen, JSONPatch(ours), depends_on=[]).status == ("applied" if after else "conflict")
    assert store.read("doc").json() == (after or theirs)


def test_many_paths_into_one_array_compare_each_item_about_once(monkeypatch):
    calls = []
    for name, function in ("same", pointers.same), ("dumps", pointers.dumps):
        monkeypatch.setattr(pointers, name, lambda *given, f=function, **more: calls.append(1) or f(*given, **more))
    before = [*range(2000)]
    paths = [(str(index),) for index in range(500)] + [("-",)] * 500
    assert pointers.moved(before, [*before, -1], paths) == []
    assert len(calls) < 4 * len(before)


@pytest.mark.parametrize(
    ("before", "after", "holds"),
    [("axxb", "xxbc", False), ("xxab", "cxxa", False), ("xxxx", "axxb", True), ("axx", "xxc", False)],
)
def test_an_item_with_a_twin_is_not_known_by_its_index_once_items_have_shifted(before, after, holds):
    assert (pointers.moved(list(before), list(after), [("1",)]) == []) is holds
