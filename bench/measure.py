"""Runs a contender once, and reads its speed and memory."""

import json
import math
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from contenders import Contender
from workloads import Workload


class BenchmarkError(Exception):
    pass


@dataclass(frozen=True)
class Measurement:
    tokens_per_second: float
    gflops: float
    peak_bytes: int  # Of the fullest process.

    def __str__(self) -> str:
        return f"{self.tokens_per_second:.0f} tokens/s, {self.peak_bytes / 1e9:.2f} GB"


def run_processes(contender: Contender, run_file: Path, output: Path, log: Path) -> int:
    """Returns the largest resident size of the processes and their descendants, in bytes."""
    environment = {key: value for key, value in os.environ.items() if not key.startswith("MALLOC_")}
    environment |= contender.environment
    running = {}
    peak_kilobytes = 0
    try:
        with log.open("w") as sink:
            for command in contender.commands(run_file, output):
                process = subprocess.Popen(command, env=environment, stdout=sink, stderr=sink)
                running[process.pid] = process
        while running:
            pid, status, usage = os.wait4(-1, 0)
            code = running.pop(pid).returncode = os.waitstatus_to_exitcode(status)
            if code != 0:
                raise BenchmarkError(f"{contender.name} ended with status {code}:\n{log.read_text()[-4000:]}")
            peak_kilobytes = max(peak_kilobytes, usage.ru_maxrss)
    finally:
        # The other ranks would wait for one that failed.
        for process in running.values():
            process.terminate()
            process.wait()
    return 1024 * peak_kilobytes


class Track:
    """A workload written to a folder, for contenders to run on."""

    def __init__(self, workload: Workload, updates: int, folder: Path) -> None:
        workload.write(folder, updates)
        samples = workload.draw(updates)
        batches = [samples[first : first + workload.samples] for first in range(0, len(samples), workload.samples)]
        self._folder = folder
        self._tokens = [sum(len(sample.input_ids) for sample in batch) for batch in batches]
        self._operations = [sum(map(workload.operations, batch)) for batch in batches]

    def measure(self, contender: Contender) -> Measurement:
        with tempfile.TemporaryDirectory(dir=self._folder) as name:
            output = Path(name)
            peak_bytes = run_processes(contender, self._folder / "run.yaml", output, self._folder / "log")
            updates = [json.loads(line) for line in (output / "metrics.jsonl").read_text().splitlines()]
        tokens = [update["tokens"] for update in updates]
        if tokens != self._tokens:
            raise BenchmarkError(f"{contender.name} trained on {tokens} tokens, not {self._tokens}")
        if any(update.get("skipped") or not math.isfinite(update["loss"] or math.nan) for update in updates):
            raise BenchmarkError(f"{contender.name} skipped an update or diverged: {updates}")
        # The first update compiles. Of the others the fastest counts: a busy host or a heap that is still growing
        # only ever slows one down, and would pass a peer off as weaker than it is.
        best = max(range(1, len(updates)), key=lambda index: tokens[index] / updates[index]["seconds"])
        seconds = updates[best]["seconds"]
        return Measurement(tokens[best] / seconds, self._operations[best] / seconds / 1e9, peak_bytes)


def measure_peak_gflops(program: Path, precision: str) -> float:
    return float(subprocess.run([program, precision], check=True, capture_output=True, text=True).stdout)
