"""The manual and the examples run as they are written."""

import re

import pytest
from reference import ROOT
from scripts import in_a_folder_with_the_data, python_blocks, run_example

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = sorted(ROOT.glob("examples/*.py"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_of_a_page_runs(page):
    blocks, namespace = python_blocks(page), {"__name__": "__main__"}
    ferries = ROOT / "examples/ferries.py"
    if page.name == "README.md" and len(blocks) == 1 and blocks[0][1] in ferries.read_text(encoding="utf-8"):
        run_example(ferries.name)  # the same program, word for word, and too slow to run twice
        return
    with in_a_folder_with_the_data():
        for line, code in blocks:
            exec(compile("\n" * line + code, page, "exec"), namespace)


@pytest.mark.parametrize("example", [example.name for example in EXAMPLES])
def test_an_example_runs(example):
    run_example(example)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_of_a_page_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
