"""The manual's generated pages are current, and all that it points to exists."""

import subprocess
import sys

from conftest import ROOT


def run_script(name, *arguments):
    return subprocess.run([sys.executable, ROOT / "scripts" / name, *arguments], capture_output=True, encoding="utf-8")


def test_the_generated_pages_are_current(program, tmp_path):
    done = run_script("write_reference.py", program, tmp_path)
    assert done.returncode == 0, done.stderr
    for name in ("settings.md", "commands.md"):
        assert (ROOT / "docs/reference" / name).read_text() == (tmp_path / name).read_text(), "run `make docs`"


def test_every_link_and_path_exists():
    done = run_script("check_docs.py")
    assert done.returncode == 0, done.stderr


def test_the_check_finds_each_kind_of_fault(tmp_path):
    docs = tmp_path / "docs"
    docs.mkdir()
    (docs / "a.md").write_text("# A `b`, c\n```\n# no heading\n[code](code.md)\n```\n")
    (tmp_path / "README.md").write_text(
        f"[good]({docs.name}/a.md#a-b-c) [far](https://example.org/x.md) `src/a.h` `src/*.h`\n"
        f"[page](b.md)\n[anchor]({docs.name}/a.md#no-heading)\n`src/b.h`\n`T::gone` (`src/a.h`), `f` (`src/a.h`)\n"
    )
    (tmp_path / "src").mkdir()
    (tmp_path / "src/a.h").write_text(f"// See {docs.name}/a.md and {docs.name}/c.md.\nvoid f();\n")
    done = run_script("check_docs.py", tmp_path)
    assert done.returncode == 1
    assert done.stderr.splitlines() == [
        "README.md:2: b.md does not exist",
        f"README.md:3: {docs.name}/a.md#no-heading does not exist",
        "README.md:4: src/b.h does not exist",
        "README.md:5: gone in src/a.h does not exist",
        f"src/a.h:1: {docs.name}/c.md does not exist",
    ]
