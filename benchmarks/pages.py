"""Markdown for the pages that the benchmarks write."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

ROOT = Path(__file__).parents[1]


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def marked(name: str, text: str) -> str:
    """Text between markers, by which `rewrite` finds it again."""
    return f"<!-- {name} -->\n\n{text.strip()}\n\n<!-- end of {name} -->"


def find(page: str, name: str) -> str | None:
    """The marked text of that name, with its markers."""
    found = re.search(f"<!-- {name} -->.*?<!-- end of {name} -->", page, re.DOTALL)
    return found[0] if found else None


def rewrite(path: Path, name: str, text: str) -> None:
    page = path.read_text(encoding="utf-8")
    if not (old := find(page, name)):
        raise SystemExit(f"{path}: has no markers for {name!r}; add these:\n{marked(name, '')}")
    path.write_text(page.replace(old, marked(name, text)), encoding="utf-8")
