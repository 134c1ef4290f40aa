"""Several ranks on the one GPU, through the real NCCL: their gradients, a resume, and the loss of a rank."""

import signal
import subprocess
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from gpu_parity import Comparison
from gpu_runs import CheckError, Ranks, Setup, random_samples, read_lines

# The family, the ranks and their settings. Groups of over two ranks are split from the first communicator.
LAYOUTS = [
    ("qwen2", 2, "parallel.zero=0"),
    ("qwen2", 2, "parallel.zero=3 train.precision=bf16"),
    ("qwen2", 2, "parallel.tensor=2 parallel.sequence=true"),
    ("qwen2", 2, "parallel.pipeline=2 train.micro_batch=1"),
    ("qwen2", 2, "parallel.context=2 train.precision=bf16"),
    ("mixtral", 2, "parallel.expert=2 parallel.zero=1"),
    ("qwen2", 6, "parallel.tensor=2 parallel.zero=2"),
]
TINY = {"model_type": "llama", "vocab_size": 500, "hidden_size": 64, "intermediate_size": 128}
TINY |= {"num_hidden_layers": 2, "num_attention_heads": 4}
TIMEOUT = 5
RANK_LOST = 5


def check_resume(setup: Setup, run: Path) -> tuple[str, bool]:
    whole, parts = run.parent / "whole", run.parent / "parts"
    setup.keel("train", run, "train.steps=6", f"output.dir={whole}")
    setup.keel("train", run, "train.steps=6", f"output.dir={parts}", "train.stop_after=3", "parallel.zero=3", ranks=2)
    setup.keel("train", run, "train.steps=6", f"output.dir={parts}", "parallel.tensor=2", ranks=2)
    losses = [[line["loss"] for line in read_lines(folder / "metrics.jsonl")] for folder in (whole, parts)]
    difference = max(abs(a - b) for a, b in zip(*losses, strict=True))
    return f"saved under ZeRO-3, resumed under tensor 2: one rank's losses within {difference:.1e}", difference < 1e-5


def check_lost_rank(setup: Setup, run: Path, sent: signal.Signals) -> tuple[str, bool]:
    output = run.parent / sent.name
    settings = ["train.steps=100000", "parallel.zero=3", f"parallel.timeout={TIMEOUT}", f"output.dir={output}"]
    with Ranks(setup, ["train", run, *settings], 2) as ranks:
        ranks.wait_for_updates(output, 3)
        ranks.processes[1].send_signal(sent)
        start = time.monotonic()
        status = ranks.processes[0].wait(timeout=12 * TIMEOUT)
        seconds = time.monotonic() - start
        errors = [line for line in ranks.output().splitlines() if line.startswith("error:")]
    return (
        f"{sent.name} to rank 1: status {status} after {seconds:.1f} s, {' '.join(errors)}",
        status == RANK_LOST and len(errors) == 1 and "rank 1" in errors[0] and seconds < 2 * TIMEOUT,
    )


def check_nccl(setup: Setup) -> Iterator[tuple[str, bool]]:
    comparisons = {family: Comparison(setup, family) for family in {family for family, _, _ in LAYOUTS}}
    for family, ranks, settings in LAYOUTS:
        yield comparisons[family].judge(settings, ranks)
    train = {"global_batch": 4, "micro_batch": 1, "precision": "fp32"}
    run = setup.write_run("tiny", TINY, random_samples([32] * 24, 500), train=train)
    checks = [partial(check_resume, setup, run)]
    # On CPUs keel starts the ranks itself, and tests/peers/comm/test_watchdog.py loses them.
    if setup.on_gpu:
        checks += [partial(check_lost_rank, setup, run, sent) for sent in (signal.SIGKILL, signal.SIGSTOP)]
    for check in checks:
        try:
            yield check()
        except (CheckError, subprocess.TimeoutExpired) as error:
            yield str(error), False
