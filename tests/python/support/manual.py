"""The README and the pages of docs/, as samples, links and headings."""

import functools
import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

from command import ROOT
from markdown_it import MarkdownIt

README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/*.md"))]
MARK = re.compile(r"<!--\s*(setup|excerpt|tested by|needs|not run):(.*?)-->", re.DOTALL)


@dataclass
class Sample:
    page: Path
    line: int
    language: str  # empty if the block names none
    code: str
    marks: dict  # from the comments above it: see docs/testing.md

    def __str__(self):
        return f"{self.page.name}:{self.line}"


@functools.cache
def tokens_of(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def samples_of(page):
    marks = {}
    for token in tokens_of(page):
        if token.type == "html_block":
            found = MARK.findall(token.content)
            assert len(found) == token.content.count("<!--"), f"{page}: {token.content}"
            marks |= {kind: textwrap.dedent(text).strip() for kind, text in found}
        elif token.type in ("fence", "code_block"):
            yield Sample(page, token.map[0] + 1, token.info.strip(), token.content, marks)
            marks = {}
        else:
            assert not marks, f"{page}: no sample follows {marks}"


def links_of(page):
    parts = [part for token in tokens_of(page) for part in token.children or []]
    return [target for part in parts if (target := part.attrGet("href") or part.attrGet("src"))]


def anchors_of(page):
    """As GitHub makes them from headings."""
    tokens = tokens_of(page)
    titles = [
        title.content
        for opening, title in zip(tokens, tokens[1:], strict=False)
        if opening.type == "heading_open"
    ]
    return {re.sub(r"[^\w\- ]", "", title).lower().replace(" ", "-") for title in titles}


def is_excerpt(code, source):
    """Whether the lines stand in the source in order, with gaps only where they show one."""

    def flat(text):
        return "".join(f"\n{line.strip()}" for line in text.splitlines() if line.strip()) + "\n"

    rest = flat(source)
    for part in re.split(r"^\s*(?:\.\.\.|/\* \.\.\. \*/)$", code, flags=re.MULTILINE):
        _, found, rest = rest.partition(flat(part))
        if not found:
            return False
        rest = "\n" + rest
    return True
