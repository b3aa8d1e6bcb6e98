"""The manual's links lead somewhere, the README lists each page, and each public name is in it."""

import re

import pytest

import bridge_client
import bridge_server
from tests.support.processes import ROOT

README = ROOT / "README.md"
DOCS = sorted(ROOT.glob("docs/*.md"))


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def links(page):
    """Each relative link, as the file and the anchor that it names."""
    for target in re.findall(r"\]\(([^):]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [README, *DOCS], ids=lambda page: page.name)
def test_links_and_anchors_resolve(page):
    dead = [
        (path.name, anchor)
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert dead == []


def test_the_readme_links_to_every_page():
    assert {page.resolve() for page in DOCS} <= {path for path, _ in links(README)}


@pytest.mark.parametrize("package", [bridge_client, bridge_server], ids=["client", "server"])
def test_every_public_name_is_described(package):
    code = " ".join(span for page in DOCS for span in re.findall(r"`(.+?)`", prose(page)))
    assert [name for name in package.__all__ if not re.search(rf"\b{name}\b", code)] == []
