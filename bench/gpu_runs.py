"""What the parts of gpu_check.py share: writing a run, and running keel on it."""

import json
import random
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# What keel says when it drops a kernel at start-up.
DROPPED_KERNEL = "failed its check"


class CheckError(Exception):
    pass


@dataclass(frozen=True)
class Setup:
    programs: Path
    device: str
    folder: Path  # Empty, and this check's own.

    @property
    def on_gpu(self) -> bool:
        return self.device == "cuda"

    def write_run(self, name: str, config: dict[str, Any], samples: list[list[int]], **sections: Any) -> Path:
        """Leaves config.json, data.jsonl and run.yaml, which is JSON too, in a new folder. Returns the run file."""
        folder = self.folder / name
        folder.mkdir()
        (folder / "config.json").write_text(json.dumps(config))
        (folder / "data.jsonl").write_text("".join(json.dumps({"input_ids": s, "labels": s}) + "\n" for s in samples))
        data = {"train": str(folder / "data.jsonl"), "cache_dir": str(folder / "cache"), "shuffle": False}
        run = {
            "model": {"path": str(folder), "init": "random"},
            "data": data | {"seq_length": max(map(len, samples))},
            "output": {"dir": str(folder / "out")},
            "device": self.device,
        }
        (folder / "run.yaml").write_text(json.dumps(run | sections))
        return folder / "run.yaml"

    def keel(self, *arguments: str | Path) -> str:
        """Returns its standard output."""
        done = subprocess.run([self.programs / "keel", *arguments], capture_output=True, text=True)
        if done.returncode != 0 or DROPPED_KERNEL in done.stdout + done.stderr:
            raise CheckError(f"keel ended with status {done.returncode}:\n{(done.stdout + done.stderr)[-3000:]}")
        return done.stdout


def random_samples(lengths: Sequence[int], vocabulary: int) -> list[list[int]]:
    generator = random.Random(0)
    return [generator.choices(range(vocabulary), k=length) for length in lengths]


def read_lines(path: Path) -> list[dict[str, Any]]:
    """The finished lines of a JSON Lines file, which may be being written."""
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []
