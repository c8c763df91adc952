"""The manual's examples run, and its links lead somewhere."""

import re
import subprocess
import sys

import pytest

from .pages import ROOT, blocks

PAGES = sorted(str(path.relative_to(ROOT)) for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def runnable(page):
    return [block.code for block in blocks(page, "python") if not block.mark]


@pytest.mark.parametrize("page", [page for page in PAGES if runnable(page)])
def test_the_examples_run(page, tmp_path):
    (tmp_path / "page.py").write_text("\n".join(runnable(page)), encoding="utf-8")
    done = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


def test_the_tutorial_prints_what_it_shows_and_needs_no_extra(tmp_path):
    page = "docs/tutorial.md"
    code = [
        "import sys; before = set(sys.modules)",
        *runnable(page),
        "loaded = {name.partition('.')[0] for name in set(sys.modules) - before} - sys.stdlib_module_names",
        "assert {name for name in loaded if name[0] != '_'} == {'ifmatch', 'ifmatch_sqlite'}, loaded",
    ]
    done = subprocess.run([sys.executable, "-c", "\n".join(code)], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout == "".join(block.code for block in blocks(page, "text"))


def test_the_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert not [page for page in PAGES if page != "README.md" and f"]({page}" not in readme]


@pytest.mark.parametrize("page", PAGES)
def test_each_other_example_has_a_test_that_reads_its_page(page):
    for block in blocks(page, "python"):
        if block.mark:
            named = re.search(r"tests/\S+\.py", block.mark)
            tests = [ROOT / named[0]] if named else ROOT.glob("tests/**/test_*.py")
            assert any(page in test.read_text(encoding="utf-8") for test in tests), block


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files_and_headings(page):
    text = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", (ROOT / page).read_text(encoding="utf-8"))
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
