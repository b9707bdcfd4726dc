"""The manual's pages, and the examples, links and headings in them."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[2]
PAGES = ["README.md", *sorted(page.relative_to(ROOT).as_posix() for page in ROOT.glob("docs/*.md"))]


@dataclass(frozen=True)
class Example:
    language: str
    """A fence's own, "shell" for an indented block, or "inline" for backticks."""
    text: str
    line: int


@cache
def _tokens(page):
    return MarkdownIt().enable("table").parse((ROOT / page).read_text(encoding="utf-8"))


def examples(page):
    for token in _tokens(page):
        if token.type in ("fence", "code_block"):
            yield Example(token.info or "shell", token.content, token.map[0] + 1)
        for child in token.children or ():
            if child.type == "code_inline":
                yield Example("inline", child.content, token.map[0] + 1)


def links(page):
    children = [child for token in _tokens(page) for child in token.children or ()]
    return [child.attrs.get("href") or child.attrs["src"] for child in children if child.type in ("link_open", "image")]


def anchors(page):
    """As GitHub makes them of the headings."""
    tokens = _tokens(page)
    titles = [tokens[index + 1].children for index, token in enumerate(tokens) if token.type == "heading_open"]
    texts = ["".join(part.content for part in title).lower() for title in titles]
    return {re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in texts}
