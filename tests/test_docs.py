"""The manual's links, and the source's references to its pages."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
SOURCE_FOLDERS = ["raynmt", "tests", "benchmarks", "jobs"]
SOURCE_SUFFIXES = {".py", ".yaml", ".html", ".c", ".h", ".toml"}


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """GitHub's: a heading in lower case, without punctuation, and with a hyphen for each space."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def relative_links(page):
    return re.findall(r"\]\((?!https?://)([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page)))


def test_every_relative_link_and_anchor_resolves():
    links = [(page, link) for page in PAGES for link in relative_links(page)]
    assert any("#" in link for _, link in links)
    assert [f"{page.name}: {link}" for page, link in links if not resolves(page, link)] == []


def test_the_readme_links_to_every_page_and_every_image_is_shown():
    readme, *others = PAGES
    assert {ROOT / link for link in relative_links(readme)} >= set(others)
    assert {page.parent / link for page in PAGES for link in relative_links(page)} >= set(ROOT.glob("docs/images/*"))


def test_every_page_that_the_source_names_exists():
    files = [*ROOT.iterdir(), *(file for folder in SOURCE_FOLDERS for file in (ROOT / folder).rglob("*"))]
    named = [
        (file, link)
        for file in files
        if file.suffix in SOURCE_SUFFIXES
        for link in re.findall(r"\bdocs/[\w-]+\.md(?:#[\w-]+)?", file.read_text(encoding="utf-8", errors="replace"))
    ]
    assert named
    readme = ROOT / "README.md"
    assert [f"{file.relative_to(ROOT)}: {link}" for file, link in named if not resolves(readme, link)] == []
