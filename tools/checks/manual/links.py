"""Finds links that lead nowhere, and pages that the index leaves out."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from .page import Fault, Page

INDEX = Path("docs/README.md")
PAGE_NAME = re.compile(r"\bdocs/[\w/-]+\.md\b")
NOT_OURS = {".git", "target", "node_modules", "vendor", "__pycache__"}


def source_files() -> Iterator[Path]:
    for folder, folders, names in os.walk("."):
        folders[:] = sorted(set(folders) - NOT_OURS)
        yield from (Path(folder, name) for name in sorted(names) if Path(folder, name).is_file())


def destination(page: Page, link: str) -> Path:
    file = link.partition("#")[0]
    return Path(os.path.normpath(page.path.parent / file)) if file else page.path


def broken_links(page: Page) -> Iterator[Fault]:
    for line, link in page.links:
        if re.match(r"[a-z]+:", link):
            continue
        path, anchor = destination(page, link), link.partition("#")[2]
        if not path.exists():
            yield Fault(page.path, line, f"{link}: there is no such file")
        elif anchor and path.suffix == ".md" and anchor not in Page.read(path).anchors:
            yield Fault(page.path, line, f"{link}: there is no such heading")


def missing_from_index() -> Iterator[Fault]:
    index = Page.read(INDEX)
    listed = {destination(index, link) for _, link in index.links} | {INDEX}
    for path in sorted(set(INDEX.parent.rglob("*.md")) - listed):
        yield Fault(path, 0, f"{INDEX} does not link to this page")


def stale_page_names() -> Iterator[Fault]:
    """Error messages, comments and scripts name pages too, by their path from the repository's root."""
    for path in source_files():
        if path.suffix != ".md":
            for line, text in enumerate(path.read_text(errors="replace").splitlines()):
                for name in PAGE_NAME.findall(text):
                    if not Path(name).exists():
                        yield Fault(path, line, f"{name}: there is no such page")
