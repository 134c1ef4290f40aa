"""Follows docs/tutorial.md as a reader would: it saves the page's files, and types its commands."""

import os
import re
import subprocess
from typing import NamedTuple

from conftest import ROOT

PAGE = (ROOT / "docs/tutorial.md").read_text()
BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```$", PAGE, re.DOTALL | re.MULTILINE)
FILES = dict(re.findall(r"Save\sthis\sas\s`(.+?)`:\n\n```\w+\n(.*?)```", PAGE, re.DOTALL))


class Step(NamedTuple):
    shown: list[str]  # The lines of output that the page has for the command.
    printed: str


def follow(program, folder, env=None):
    """A Step for each command, by the word after `keel`. In the block after a command, lines with `> ` are typed."""
    for name, text in FILES.items():
        (folder / name).write_text(text)
    places = {"PATH": f"{program.parent}:{os.environ['PATH']}"}
    steps = {}
    for (language, command), (_, following) in zip(BLOCKS, BLOCKS[1:], strict=False):
        if language != "sh":
            continue
        lines = following.splitlines()
        done = subprocess.run(
            ["bash", "-ec", command],
            input="".join(line[2:] + "\n" for line in lines if line.startswith("> ")),
            cwd=folder,
            env=os.environ | places | (env or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            timeout=1200,
        )
        assert done.returncode == 0, command + done.stdout
        shown = [line for line in lines if line and line != "..." and not line.startswith("> ")]
        steps[command.split()[1]] = Step(shown, done.stdout)
    assert len(steps) == sum(language == "sh" for language, _ in BLOCKS), "a command is repeated, or shows no output"
    return steps
