"""Fails if a link, source path or function in the Markdown files, or a page that a source names, does not exist."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FOLDERS = ("bench", "cmake", "docs", "examples", "include", "packaging", "scripts", "src", "tests")
SOURCE_SUFFIXES = {"", ".cmake", ".cpp", ".cu", ".h", ".py", ".txt", ".yaml"}
# It names installed files, and those of earlier releases.
HISTORY = "CHANGELOG.md"

LINK = re.compile(r"\]\((?!\w+:)([^)#\s]*)(?:#([^)\s]+))?\)")
SOURCE_PATH = re.compile(rf"(?<![\w/.<-])(?:{'|'.join(FOLDERS)})/[\w./*-]*[\w/*]")
# "`Type::function` (`src/file.cpp`)"
NAME_IN_FILE = re.compile(r"`(?:\w+::)*(\w+)`\s\(`(src/[\w./]+)`\)")
PAGE_PATH = re.compile(r"(?<![\w/])docs/[\w/-]+\.md")


def files_of(root: Path) -> Iterator[Path]:
    yield from sorted(path for path in root.iterdir() if path.is_file() and not path.name.startswith("."))
    for folder in FOLDERS:
        for parent, children, names in os.walk(root / folder):
            # Runs and builds that were made in place are no part of the sources.
            children[:] = sorted(set(children) - {"build", "runs", "stored"})
            yield from (Path(parent, name) for name in sorted(names))


def prose_of(page: Path) -> str:
    """Its text with the code blocks left blank."""
    text = page.read_text(encoding="utf-8")
    return re.sub(r"^ *```.*?^ *```", lambda block: "\n" * block[0].count("\n"), text, flags=re.MULTILINE | re.DOTALL)


def anchors_of(page: Path) -> set[str]:
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page: Path) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(prose_of(page).splitlines(), 1):
        for path, anchor in LINK.findall(line):
            target = page.parent / path if path else page
            if not target.exists():
                yield number, path
            elif anchor and target.suffix == ".md" and anchor not in anchors_of(target):
                yield number, f"{path}#{anchor}"


def missing_paths(file: Path, pattern: re.Pattern[str], root: Path) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(file.read_text(encoding="utf-8", errors="replace").splitlines(), 1):
        yield from ((number, path) for path in pattern.findall(line) if not any(root.glob(path.rstrip("/"))))


def missing_names(page: Path, root: Path) -> Iterator[tuple[int, str]]:
    text = prose_of(page)
    for match in NAME_IN_FILE.finditer(text):
        name, file = match[1], root / match[2]
        if file.is_file() and not re.search(rf"\b{name}\b", file.read_text(encoding="utf-8")):
            yield text.count("\n", 0, match.start()) + 1, f"{name} in {match[2]}"


def faults(root: Path) -> Iterator[str]:
    for file in files_of(root):
        found: list[tuple[int, str]] = []
        if file.suffix == ".md":
            found += [*broken_links(file), *missing_names(file, root)]
            if file.name != HISTORY:
                found += missing_paths(file, SOURCE_PATH, root)
        elif file.suffix in SOURCE_SUFFIXES:
            found += missing_paths(file, PAGE_PATH, root)
        yield from (f"{file.relative_to(root)}:{number}: {name} does not exist" for number, name in sorted(set(found)))


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(sys.argv[1]) if len(sys.argv) > 1 else ROOT)) or None)
