"""Measures tokenising: its speed beside the `tokenizers` library, its memory, and a token file of over 4 GB."""

import argparse
import fcntl
import importlib.metadata
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

from measure import BenchmarkError

ROOT = Path(__file__).resolve().parent.parent
BYTE_MODEL = ROOT / "examples/quickstart/model"
RECORD_CHARACTERS = 4000
MEGABYTE = 10**6


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: int  # Of the largest process.


@dataclass(frozen=True)
class Bench:
    build: Path
    tokenizer: Path
    folder: Path
    lock: Path | None

    @property
    def corpus(self) -> Path:
        return self.folder / "corpus.jsonl"

    @property
    def log(self) -> Path:
        return self.folder / "log"

    @contextmanager
    def cores(self) -> Iterator[None]:
        with (self.lock or self.folder / "lock").open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield

    def run(self, program: str, *arguments: str | Path) -> Cost:
        """A child's peak starts at this process's size, so nothing large is held here while memory is measured."""
        with self.cores(), self.log.open("w") as sink:
            start = time.perf_counter()
            process = subprocess.Popen([self.build / program, *arguments], stdout=sink, stderr=sink)
            _, status, usage = os.wait4(process.pid, 0)
            cost = Cost(time.perf_counter() - start, 1024 * usage.ru_maxrss)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode != 0:
            raise BenchmarkError(f"{program} ended with status {process.returncode}:\n{self.log.read_text()[-4000:]}")
        return cost

    @contextmanager
    def preprocessed(self, inputs: Sequence[Path], tokenizer: Path, *flags: str) -> Iterator[tuple[Path, Cost]]:
        """Yields the prefix of the token files, which are then deleted."""
        with tempfile.TemporaryDirectory(dir=self.folder) as name:
            places: list[str | Path] = ["--input", *inputs, "--output-prefix", f"{name}/out", "--tokenizer", tokenizer]
            yield Path(name, "out_text_document"), self.run("bin/keel", "preprocess", *places, *flags)


def source_texts() -> Iterator[str]:
    """The Python files of transformers, cut into records."""
    package = Path(str(importlib.metadata.distribution("transformers").locate_file("transformers")))
    for path in sorted(package.rglob("*.py")):
        text = path.read_text(encoding="utf-8")
        for start in range(0, len(text), RECORD_CHARACTERS):
            yield text[start : start + RECORD_CHARACTERS]


def time_library(folder: Path, batch: int, ids_file: Path) -> float:
    """Times only the library's calls, and checks that it gives the ids that keel wrote."""
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    texts = list(source_texts())
    written = np.fromfile(ids_file, np.uint16 if tokenizer.get_vocab_size() < 65_500 else np.int32)
    seconds = 0.0
    ids: list[int] = []
    for first in range(0, len(texts), batch):
        start = time.perf_counter()
        encodings = tokenizer.encode_batch_fast(texts[first : first + batch])
        seconds += time.perf_counter() - start
        for encoding in encodings:
            ids += encoding.ids
    if not np.array_equal(written, ids):
        raise BenchmarkError("keel and the library give different ids")
    return seconds


def measure_speed(bench: Bench) -> None:
    ours, theirs = [], []
    for batch in (100, 1000, 100_000):
        with bench.preprocessed([bench.corpus], bench.tokenizer) as (prefix, cost):
            with bench.cores(), ProcessPoolExecutor(1) as process:
                seconds = process.submit(time_library, bench.tokenizer, batch, prefix.with_suffix(".bin")).result()
            print(f"keel preprocess {cost.seconds:.2f} s; encode_batch_fast, up to {batch:,} a call, {seconds:.2f} s")
        ours.append(cost.seconds)
        theirs.append(seconds)
    megabytes = sum(len(text.encode()) for text in source_texts()) / MEGABYTE
    median, best = statistics.median(ours), min(theirs)
    print(
        f"{megabytes:.1f} MB of text on {len(os.sched_getaffinity(0))} cores, same ids: keel's median "
        f"{megabytes / median:.1f} MB/s, the library's best {megabytes / best:.1f} MB/s: {best / median:.1f} times"
    )


def build_token_cache(bench: Bench, data: Path) -> Cost:
    """One update of a model so small that the rest of the run is the cache's."""
    with tempfile.TemporaryDirectory(dir=bench.folder) as name:
        shape = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
        vocabulary = json.loads((bench.tokenizer / "config.json").read_text())["vocab_size"]
        Path(name, "config.json").write_text(json.dumps({"model_type": "llama", "vocab_size": vocabulary} | shape))
        settings = {
            "model": {"path": name, "init": "random", "tokenizer": str(bench.tokenizer)},
            "data": {"train": str(data), "seq_length": 128, "cache_dir": f"{name}/cache"},
            "train": {"steps": 1, "global_batch": 1},
            "output": {"dir": f"{name}/out"},
        }
        Path(name, "run.yaml").write_text(json.dumps(settings))
        return bench.run("bin/keel", "train", Path(name, "run.yaml"))


def repeat_lines(source: Path, target: Path, size: int) -> None:
    with source.open("rb") as lines, target.open("wb") as file:
        while file.tell() < size:
            if file.write(lines.readline()) == 0:
                lines.seek(0)


def measure_memory(bench: Bench) -> None:
    data = bench.folder / "repeated.jsonl"
    for megabytes in (100, 1000):
        repeat_lines(bench.corpus, data, megabytes * MEGABYTE)
        with bench.preprocessed([data], bench.tokenizer, "--append-eod") as (_, preprocessing):
            costs = {"keel preprocess": preprocessing}
        costs["keel train, building the token cache"] = build_token_cache(bench, data)
        for name, cost in costs.items():
            print(f"{megabytes:,} MB, {name}: peak {cost.peak_bytes / 2**20:.0f} MiB, {cost.seconds:.1f} s")
    data.unlink()


def check_large_file(bench: Bench) -> None:
    """Works out from the texts alone what Megatron's order gives, with a tokenizer whose ids are the bytes."""
    length, count, seed, end_token = 512, 4000, 1234, 256
    # Some texts spell the end token. No UTF-8 holds the byte that stands in for it here.
    marked = (np.frombuffer(text.encode().replace(b"<|end|>", b"\xff") + b"\xff", np.uint8) for text in source_texts())
    documents = [np.where(ids == 0xFF, np.uint16(end_token), ids) for ids in marked]
    copies = int(4.5 * 2**30) // sum(document.nbytes for document in documents) + 1
    lengths = np.tile([len(document) for document in documents], copies)
    with bench.preprocessed([bench.corpus] * copies, BYTE_MODEL, "--append-eod") as (prefix, writing):
        size = prefix.with_suffix(".bin").stat().st_size
        settings = [f"data.train={prefix}", f"data.seq_length={length}", f"data.cache_dir={prefix.parent}"]
        settings += [f"train.seed={seed}", f"train.global_batch={count}", "train.steps=1"]
        first, again = (bench.run("tests/dump_samples", "257", str(end_token), *settings) for _ in range(2))

    random = np.random.RandomState(seed)
    order = random.permutation(len(lengths))
    ends = np.cumsum(lengths[order])
    file_offsets = 2 * (np.cumsum(lengths) - lengths)
    starts = length * random.permutation((int(ends[-1]) - 1) // length)[:count]
    beyond = 0
    for start, line in zip(starts, bench.log.read_text().splitlines(), strict=True):
        low, high = np.searchsorted(ends, [start, start + length], side="right")
        stream = np.concatenate([documents[number % len(documents)] for number in order[low : high + 1]])
        wanted = stream[start - ends[low] + lengths[order[low]] :][: length + 1].tolist()
        sample = json.loads(line)
        if (sample["tokens"], sample["targets"]) != (wanted[:-1], wanted[1:]):
            raise BenchmarkError(f"the sample at token {start:,} of the shuffled stream is wrong")
        beyond += int(file_offsets[order[low]] >= 2**32)
    print(f"{size:,} bytes of ids, written in {writing.seconds:.0f} s")
    print(f"{count:,} of {count:,} samples are right, {beyond} of them from beyond 4 GiB")
    print(f"opening and reading them: {first.seconds:.1f} s at first, {again.seconds:.1f} s with the indices cached")


# Memory comes before the part that makes this process large.
PARTS = {"speed": measure_speed, "memory": measure_memory, "large": check_large_file}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS, help="by default, all")
    parser.add_argument("--tokenizer", default="openai-community/gpt2", metavar="MODEL", help="a folder or a hub id")
    parser.add_argument("--build", type=Path, default=ROOT / "build", metavar="FOLDER")
    parser.add_argument("--lock", type=Path, metavar="FILE", help="flock this for each run, on a shared machine")
    arguments = parser.parse_args()
    for program in ("bin/keel", "tests/dump_samples"):
        if not (arguments.build / program).is_file():
            parser.error(f"{arguments.build / program} is missing; `cmake --build build` builds it")
    if shutil.disk_usage(tempfile.gettempdir()).free < 6 * 2**30:
        parser.error(f"{tempfile.gettempdir()} has less than 6 GiB free; set TMPDIR to another folder")
    tokenizer = Path(arguments.tokenizer)
    if not tokenizer.is_dir():
        files = ["config.json", "tokenizer.json", "tokenizer_config.json"]
        tokenizer = Path(snapshot_download(arguments.tokenizer, allow_patterns=files))

    with tempfile.TemporaryDirectory() as name:
        bench = Bench(arguments.build, tokenizer, Path(name), arguments.lock)
        with bench.corpus.open("w", encoding="utf-8") as file:
            file.writelines(json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in source_texts())
        for part, measure in PARTS.items():
            if part in (arguments.parts or PARTS):
                measure(bench)


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(f"error: {error}")
