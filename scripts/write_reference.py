"""Writes the pages of docs/reference/ that come from the program: write_reference.py PROGRAM FOLDER."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

NOTICE = "<!-- `make docs` writes this page from the program. Do not edit it. -->"

SETTINGS_PREFACE = """\
# Settings

These are the keys of a [run file](cli.md#run-files-and-overrides), as `keel settings` prints them. A key marked as
fixed cannot change when a run resumes, and one that is fixed by default takes `train.allow_changes`.
"""

COMMANDS_PREFACE = """\
# Commands

This is what `keel COMMAND --help` prints. [The command line](cli.md) covers overrides and exit statuses.
"""


def output_of(program: str, *arguments: str) -> str:
    return subprocess.run([program, *arguments], check=True, capture_output=True, encoding="utf-8").stdout


def entries_of(help_text: str) -> list[str]:
    """Its lines, with those that continue a flag's description joined to the flag's."""
    return re.split(r"\n(?! {20})", re.sub(r" +\n", "\n", help_text).strip())


def fenced(entries: list[str]) -> str:
    text = re.sub(r"^OPTIONS:$(?!\n )", "", "\n".join(entries), flags=re.MULTILINE)
    return "```text\n" + re.sub(r"\n{3,}", "\n\n", text).strip("\n") + "\n```\n"


def commands_page(program: str) -> str:
    names = re.findall(r"^  (\w+)", output_of(program, "--help").split("SUBCOMMANDS:")[1], re.MULTILINE)
    with ThreadPoolExecutor(2) as pool:
        texts = pool.map(lambda name: entries_of(output_of(program, name, "--help")), names)
        helps = dict(zip(names, texts, strict=True))
    # What all the commands that take run files share is printed once.
    launching = [name for name, entries in helps.items() if any("KEY=VALUE" in entry for entry in entries)]
    shared = [entry for entry in helps["train"] if all(entry in helps[name] for name in launching)]
    sections = [COMMANDS_PREFACE]
    for name, (summary, *entries) in helps.items():
        hidden = set(shared) - {"", "OPTIONS:"} if name in launching else set()
        own = [entry for entry in entries if entry not in hidden and not entry.startswith("  -h,")]
        sections += [f"## keel {name}\n", f"{summary}.\n", fenced(own)]
        if name in launching:
            sections.append("It also takes the [launch flags](#launch-flags).\n")
    sections += ["## Launch flags\n", fenced([entry for entry in shared if not entry.startswith("  -h,")])]
    return "\n".join(sections)


def main(program: str, folder: Path) -> None:
    pages = {
        "settings.md": f"{SETTINGS_PREFACE}\n{output_of(program, 'settings')}",
        "commands.md": commands_page(program),
    }
    for name, text in pages.items():
        (folder / name).write_text(f"{NOTICE}\n\n{text}", encoding="utf-8")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(sys.argv[1], Path(sys.argv[2]))
