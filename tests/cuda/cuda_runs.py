"""Runs keel over the stand-ins, and reads what they recorded."""

import json
import os
import subprocess
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

UPDATES = 3
SECONDS_FOR_RUN = 1200


class CheckError(Exception):
    pass


def expect(holds: object, complaint: str) -> None:
    if not holds:
        raise CheckError(complaint)


class Record:
    """What the stand-ins of one run left in their folder."""

    def __init__(self, folder: Path) -> None:
        self.faults = (folder / "faults").read_text().splitlines() if (folder / "faults").exists() else []
        # For each rank, the counts of `start`, `update 1` and so on. The last update's include saving.
        self.ranks: list[dict[str, Counter[str]]] = []
        for file in folder.glob("*.counts"):
            stretches: dict[str, Counter[str]] = defaultdict(Counter)
            for line in file.read_text().splitlines():
                stretch, what, count = line.split("\t")
                # The last update is read again, to check the weights that it left.
                stretches[stretch][what] = max(stretches[stretch][what], int(count))
            if any(stretch.startswith("update") for stretch in stretches):
                self.ranks.append(stretches)
        self.ranks.sort(key=gpus_used)
        # For each communicator, each member's calls.
        self.calls: dict[str, dict[int, list[str]]] = defaultdict(dict)
        for file in folder.glob("*.calls"):
            communicator, rank = file.stem.rsplit("-", 1)
            self.calls[communicator][int(rank)] = file.read_text().splitlines()

    def mismatches(self) -> list[str]:
        """Where the members of a communicator made calls that do not belong together."""
        found = []
        for name, members in self.calls.items():
            shared = {
                rank: [c for c in calls if not c.startswith(("ncclSend", "ncclRecv"))]
                for rank, calls in members.items()
            }
            pairs = [(f"ranks 0 and {rank}", shared[0], calls) for rank, calls in shared.items()]
            pairs += [
                (
                    f"the sends of rank {a} to {b}",
                    after(f"ncclSend {b} ", members[a]),
                    after(f"ncclRecv {a} ", members[b]),
                )
                for a in members
                for b in members
            ]
            for who, ours, theirs in pairs:
                differing = [
                    pair for pair in zip([*ours, "nothing"], [*theirs, "nothing"], strict=False) if pair[0] != pair[1]
                ]
                found += [f"{who} of {name}: `{a}` against `{b}`" for a, b in differing[:1]]
        return found

    def endings(self) -> set[str]:
        return {calls[-1] for members in self.calls.values() for calls in members.values()}


def after(prefix: str, calls: list[str]) -> list[str]:
    return [call.removeprefix(prefix) for call in calls if call.startswith(prefix)]


def gpus_used(stretches: dict[str, Counter[str]]) -> list[int]:
    return sorted(int(gpu) for counts in stretches.values() for gpu in after("context on GPU ", list(counts)))


@dataclass(frozen=True)
class Outcome:
    status: int
    out: str
    printed: str
    record: Record


@dataclass(frozen=True)
class Run:
    build: Path
    folder: Path  # Empty, and this run's own.
    ranks: int
    settings: list[str]

    def write(self, model: dict[str, Any], length: int, batch: int) -> None:
        samples = ([(sample + 7 * i) % model["vocab_size"] for i in range(length)] for sample in range(batch * UPDATES))
        data = self.folder / "data.jsonl"
        data.write_text("".join(json.dumps({"input_ids": s, "labels": s}) + "\n" for s in samples))
        run = {
            "plugins": str(self.build / "tests/libkeel_device_stand_in.so"),
            "device": "stand_in",
            "model": {"config": model, "init": "random"},
            "data": {
                "train": str(data),
                "cache_dir": str(self.folder / "cache"),
                "seq_length": length,
                "transforms": "count_updates",
            },
            "train": {"steps": UPDATES, "global_batch": batch},
            "output": {"dir": str(self.folder / "out")},
        }
        (self.folder / "run.yaml").write_text(json.dumps(run))
        for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
            (self.folder / name).symlink_to(stand_ins_in(self.build))

    def shorten_samples(self, every: int) -> None:
        data = self.folder / "data.jsonl"
        records = [json.loads(line) for line in data.read_text().splitlines()]
        records[::every] = [{key: ids[:-1] for key, ids in record.items()} for record in records[::every]]
        data.write_text("".join(json.dumps(record) + "\n" for record in records))

    def keel(self, command: str, *arguments: str, variables: dict[str, str] | None = None) -> Outcome:
        records = self.folder / f"record-{len(list(self.folder.glob('record-*')))}"
        records.mkdir()
        environment = os.environ | {
            "LD_PRELOAD": str(stand_ins_in(self.build)),
            "LD_LIBRARY_PATH": os.pathsep.join(filter(None, [str(self.folder), os.environ.get("LD_LIBRARY_PATH")])),
            "KEEL_STAND_INS_FOLDER": str(records),
        }
        words = [str(self.build / "bin/keel"), command, str(self.folder / "run.yaml"), "-n", str(self.ranks)]
        try:
            done = subprocess.run(
                [*words, *self.settings, *arguments],
                env=environment | (variables or {}),
                capture_output=True,
                text=True,
                timeout=SECONDS_FOR_RUN,
            )
        except subprocess.TimeoutExpired as late:
            raise CheckError(f"keel {command} did not end in {SECONDS_FOR_RUN} s: {late.stderr!r}") from None
        outcome = Outcome(done.returncode, done.stdout, done.stdout + done.stderr, Record(records))
        (records / "printed").write_text(outcome.printed)
        expect(
            not outcome.record.faults,
            "\n".join(["the stand-ins refused:", *outcome.record.faults[:5], outcome.printed]),
        )
        return outcome

    def succeed(self, command: str, *arguments: str, variables: dict[str, str] | None = None) -> Outcome:
        outcome = self.keel(command, *arguments, variables=variables)
        expect(outcome.status == 0, f"keel {command} ended with status {outcome.status}:\n{outcome.printed}")
        return outcome

    def train(self, variables: dict[str, str] | None = None) -> Record:
        """Expects it to take every update, save, export and shut down, each rank on its own GPU alone."""
        record = self.succeed("train", variables=variables).record
        applied = [line["step"] for line in self.log("metrics") if "loss" in line and not line.get("skipped")]
        expect(applied == list(range(1, UPDATES + 1)), f"it applied the updates {applied}")
        saved = {path.relative_to(self.folder / "out").parts[0] for path in self.folder.glob("out/**/*.safetensors")}
        expect("checkpoints" in saved and saved & {"model", "adapter"}, f"it left tensors only in {saved}")
        gpus = [gpus_used(rank) for rank in record.ranks]
        expect(gpus == [[rank] for rank in range(self.ranks)], f"the ranks have contexts on the GPUs {gpus}")
        expect(not record.mismatches(), "\n".join(record.mismatches()))
        expect(
            record.endings() == ({"destroy"} if self.ranks > 1 else set()), f"NCCL's last calls are {record.endings()}"
        )
        return record

    def log(self, name: str) -> list[dict[str, Any]]:
        return [json.loads(line) for line in (self.folder / "out" / f"{name}.jsonl").read_text().splitlines()]


def stand_ins_in(build: Path) -> Path:
    return build / "tests/libkeel_cuda_stand_ins.so"
