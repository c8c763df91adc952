"""The three-way merge of texts."""

import pytest

from ifmatch.documents import merge
from ifmatch.documents.merge import merged

from .file_cases import FileCase
from .merge_cases import Case
from .record_cases import RecordCase


def test_a_random_merge_holds_both_changes_where_their_authors_made_them():
    applied = 0
    for seed in range(10_000):
        case = Case(seed)
        if (found := merged(*case.bodies(), case.name)) is not None:
            assert found == case.right(), seed
            applied += 1
    # git merge-file merges 6,987 of these.
    assert applied > 0.9 * 6987


@pytest.mark.parametrize("seed", [12432, 17342, 18189, 40566, 46572, 52250, 147721, 152593, 179414, 301746, 490413])
def test_a_block_that_was_copied_or_replaced_in_flat_text_misleads_no_merge(seed):
    case = Case(seed)
    assert merged(*case.bodies(), case.name) in (None, case.right())


def test_a_change_stays_in_its_record_when_that_is_copied_and_edited():
    applied = 0
    for seed in range(3000):
        case = RecordCase(seed)
        if not case.is_rename() and (found := merged(*case.bodies(), case.name)) is not None:
            assert found == case.right(), seed
            applied += 1
    # git merge-file merges 2,278 of these, 68 of them wrongly.
    assert applied > 0.8 * 2278


def test_a_change_stays_in_its_place_in_a_flat_list():
    applied = 0
    for seed in range(2000):
        case = FileCase(seed)
        if (found := merged(*case.bodies(), case.name)) is not None:
            assert found == case.right(), seed
            applied += 1
    # git merge-file merges 1,443 of these, 30 of them wrongly.
    assert applied > 0.85 * 1443


def lines(text):
    return text.replace("|", "\n").encode() + b"\n"


@pytest.mark.parametrize(
    ("name", "base", "ours", "theirs"),
    [
        ("a", "web:|  m: 256|side:|  c: 1", "web:|  m: 512|side:|  c: 1", "web:|  m: 1Gi|side:|  m: 256|  c: 1"),
        ("a", "w:| a| b| m| c", "w:| a| b| M| c", "w:| a| B| N| C|s:| a| b| m| c"),
        ("a.ini", "[w]|a|b|m|c", "[w]|a|b|M|c", "[w]|a|[s]|b|m|c"),
        ("a.md", "# w|a|b|m|c", "# w|a|b|M|c", "# s|a|b|m|c"),
        ("a", "x|a|m|b|y", "x|a|M|b|y", "x|a|m|b|a|m|b|y"),
        ("a", "FROM a|CD x|RUN m|AS 1", "FROM a|CD x|RUN M|AS 1", "FROM a|CD y|RUN n|AS 2|FROM b|CD x|RUN m|AS 1"),
        ("a", "a|b|c", "A|b|c", "a|B|c"),
        ("a", "a|b", "a|b|ours", "a|b|theirs"),
        ("a.yaml", "a: 1|b: 2|c: 3", "k: 1|a: 1|b: 2|c: 3", "a: 1|b: 2|c: 3|k: 2"),
        ("a", "a: 1|b: 2|c: 3", "k: 1|a: 1|b: 2|c: 3", "a: 1|b: 2|c: 3|k: 2"),
        ("a.yaml", "x: 0|---|a: 1|b: 2", "x: 0|---|k: 1|a: 1|b: 2", "x: 0|---|a: 1|b: 2|k: 2"),
        ("a.yaml", "a: &x 1|b: 2|c: 3", "a: 1|b: 2|c: 3", "a: &x 1|b: 2|c: 3|d: *x"),
        ("a.toml", "a=1|b=2|c=3", "k=1|a=1|b=2|c=3", "a=1|b=2|c=3|k=2"),
        ("a.json", '{|"a":1,|"b":2,|"c":3}', '{|"k":1,|"a":1,|"b":2,|"c":3}', '{|"a":1,|"b":2,|"k":2,|"c":3}'),
    ],
)
def test_changes_that_touch_or_whose_place_is_in_doubt_conflict(name, base, ours, theirs):
    assert merged(lines(base), lines(ours), lines(theirs), name) is None
    assert merged(lines(base), lines(theirs), lines(ours), name) is None


@pytest.mark.parametrize("replacement", ["api|port 80", "api", "api|port 80|cpu 1|debug off"])
def test_a_change_is_not_carried_into_a_block_that_replaced_its_own_and_ends_alike(replacement):
    base = "db|cpu 2||web|tier 1|memory 256|timeout 30|retries 3"
    theirs = base.replace("web|tier 1|memory 256", replacement)
    assert merged(lines(base), lines(base.replace("retries 3", "retries 9")), lines(theirs), "a.log") is None


@pytest.mark.parametrize(
    ("name", "base", "ours", "theirs"),
    [
        ("a.py", "def f(a):|  x = 1|  y = 2|  z = 3", ("z = 3", "z = 4"), ("(a)", "(a, b)")),
        ("a.yaml", "web:|  a: 1|  b: 2|  c: 3", ("c: 3", "c: 4"), ("web:", "web:  # public")),
        ("a.md", "# Tool||## Use|a|b|c", ("|b|", "|B|"), ("Tool", "Tool 2")),
        ("a.md", "# A|```sh|# build|make|```|a|b|c||# B", ("|b|", "|B|"), ("# build", "# compile")),
        ("a.md", "# A|```|[tool]|x = 1|```|a|b|c", ("|b|", "|B|"), ("[tool]", "[lint]")),
    ],
)
def test_a_change_that_leaves_the_others_place_as_it_was_merges(name, base, ours, theirs):
    sides, both = [lines(base.replace(*each)) for each in (ours, theirs)], base.replace(*theirs).replace(*ours)
    assert merged(lines(base), *sides, name) == merged(lines(base), *sides[::-1], name) == lines(both)


def test_functions_of_one_name_are_told_apart_by_their_parameters():
    base = "void f(int a) {| x;| y;| z;|}|void f(long a) {| w;|}"
    theirs = "void f(long a) {| x;| y;| z;|}"
    assert merged(lines(base), lines(base.replace(" y;", " Y;")), lines(theirs), "a.c") is None


def test_the_result_is_saved_as_their_text_is():
    theirs = "\ufeffa\r\nb\r\nC\r\nd\n"
    found = merged(lines("a|b|c|d"), lines("A|new|b|c|d"), theirs.encode("utf-16-be"))
    assert found.decode("utf-16-be") == theirs.replace("a", "A\r\nnew")


def test_our_change_of_line_ends_or_of_binary_data_is_not_dropped():
    assert merged(b"a\nb\nc\n", b"A\r\nb\r\nc\r\n", b"a\nb\nC\n") is None
    assert merged(b"a\nb\nc\n", b"\xff\nb\nc\n", b"a\nb\nC\n") is None


def test_a_template_that_never_parsed_still_merges():
    base = "{{- if .x }}|a: 1|b: 2|c: 3|{{- end }}"
    sides = (lines(each) for each in (base, base.replace("1", "5"), base.replace("3", "7")))
    assert merged(*sides, "a.yaml") == lines(base.replace("1", "5").replace("3", "7"))


def test_a_side_that_changed_too_many_lines_conflicts(monkeypatch):
    sides = [lines(each) for each in ("a|b|c|d|e", "A|b|c|d|e", "a|b|C|D|E")]
    assert merged(*sides) == lines("A|b|C|D|E")
    monkeypatch.setattr(merge, "MAX_MERGED_LINES", 2)
    assert merged(*sides) is None
