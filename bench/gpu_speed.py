"""keel against transformers on the shape of Qwen2.5-1.5B, with bf16 weights and optimizer state."""

import math
import sys
from collections.abc import Iterator
from pathlib import Path

from gpu_runs import DROPPED_KERNEL, CheckError, Ranks, Setup, random_samples, read_lines

QWEN = {
    "hidden_size": 1536,
    "intermediate_size": 8960,
    "num_hidden_layers": 28,
    "num_attention_heads": 12,
    "num_key_value_heads": 2,
    "vocab_size": 151936,
}
TINY = QWEN | {"hidden_size": 96, "intermediate_size": 128, "num_hidden_layers": 2, "vocab_size": 512}
UPDATES = 3  # The first is not timed.
TARGET_RATIO = 1.3
SECONDS_FOR_PEER = 300  # It compiles with no cache.


def write_workload(setup: Setup, samples: int, updates: int = UPDATES) -> tuple[Path, int]:
    """Returns the run file, and the tokens in an update."""
    shape, length = (QWEN, 1024) if setup.on_gpu else (TINY, 32)
    run = setup.write_run(
        "qwen",
        shape | {"model_type": "qwen2", "tie_word_embeddings": True, "rope_theta": 1e6, "use_cache": False},
        random_samples([length] * samples * updates, shape["vocab_size"]),
        train={"steps": updates, "global_batch": samples, "precision": "bf16"},
        optimizer={"lr": 1e-4, "betas": [0.9, 0.95], "weight_decay": 0.1, "clip": 1.0, "state": "bf16"},
    )
    return run, samples * length


def measure(ranks: Ranks, output: Path, tokens: int) -> float:
    """Tokens a second. The program is ended after its last timed update, which spares a checkpoint of many GB."""
    with ranks:
        ranks.wait_for_updates(output, UPDATES)
    updates = read_lines(output / "metrics.jsonl")[:UPDATES]
    if any(u["tokens"] != tokens or u.get("skipped") or not math.isfinite(u["loss"] or math.nan) for u in updates):
        raise CheckError(f"it skipped tokens or diverged: {updates}")
    return float(tokens / min(update["seconds"] for update in updates[1:]))


def time_keel(setup: Setup, run: Path, tokens: int, name: str = "bf16", *settings: str) -> tuple[float, str]:
    output = run.parent / name
    ranks = Ranks(setup, ["train", run, f"output.dir={output}", *settings, *setup.settings])
    rate = measure(ranks, output, tokens)
    remark = ", without some of its kernels" * (DROPPED_KERNEL in ranks.output()) + ", on a tiny model" * (
        not setup.on_gpu
    )
    return rate, f"keel: {rate:,.0f} tokens/s, with {tokens:,} in an update{remark}"


def check_quick(setup: Setup) -> Iterator[tuple[str, bool]]:
    yield time_keel(setup, *write_workload(setup, 64))[1], True


def check_speed(setup: Setup) -> Iterator[tuple[str, bool]]:
    run, tokens = write_workload(setup, 512 if setup.on_gpu else 32)
    ours, finding = time_keel(setup, run, tokens)
    yield finding, True
    # llmq's published tokens/s for this workload on one H100 are 59,000, and 73,000 in FP8.
    yield "in FP8, " + time_keel(setup, run, tokens, "fp8", "train.fp8=true")[1], True
    # Compiling for a CPU would take minutes, and say nothing of a GPU.
    for mode in ("eager", "compiled") if setup.on_gpu else ("eager",):
        output = run.parent / mode
        arguments: list[str | Path] = [Path(__file__).with_name("gpu_peer.py"), run, output, mode]
        peer = Ranks(setup, arguments, program=sys.executable, most_seconds=SECONDS_FOR_PEER)
        theirs = measure(peer, output, tokens)
        ratio = ours / theirs
        target = f" (the target of {TARGET_RATIO} is {'met' if ratio >= TARGET_RATIO else 'missed'})" * setup.on_gpu
        yield f"transformers, {mode}: {theirs:,.0f} tokens/s; keel is {ratio:.2f} times as fast{target}", True
