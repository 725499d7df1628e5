"""The manual's code runs, its links lead somewhere, and its reference is current."""

import importlib.util
import os
import pathlib
import re
import runpy
from unittest import mock

import pytest

ROOT = pathlib.Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
HAS_TFF = importlib.util.find_spec("tensorflow_federated") is not None


def code_blocks(page):
    return re.findall(r"(?ms)^```python\n(.*?)^```", page.read_text())


@pytest.mark.parametrize("page", [*filter(code_blocks, PAGES)], ids=lambda page: page.name)
def test_code_blocks_run(page, tmp_path, monkeypatch):
    if (page.name == "tff.md") != HAS_TFF:
        pytest.skip("runs in the other environment")
    if page.name == "pfl.md":
        pytest.importorskip("pfl")
    monkeypatch.chdir(tmp_path)
    script = tmp_path / "page.py"  # A file, so that AutoGraph finds the source.
    script.write_text("\n".join(code_blocks(page)))
    with mock.patch.dict(os.environ):  # What a page sets must not reach later tests.
        runpy.run_path(str(script))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?ms)^```.*?^```|`[^`\n]*`", "", page.read_text())
    for link in re.findall(r"\]\((?!http)([^)\s]+)\)", prose):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert not [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme]


def test_the_reference_is_current():
    generated = runpy.run_path(str(ROOT / "docs" / "make_reference.py"))["reference"]()
    assert (ROOT / "docs" / "reference.md").read_text() == generated, "Run `make reference`."
