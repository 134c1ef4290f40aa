"""keel against transformers on the shape of Qwen2.5-1.5B, with bf16 weights and optimizer state."""

import math
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpu_runs import DROPPED_KERNEL, CheckError, Setup, random_samples, read_lines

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
SECONDS_FOR_EACH = 150
TARGET_RATIO = 1.3


def measure(name: str, command: Sequence[str | Path], output: Path, tokens: int) -> float:
    """Tokens a second. The command is ended after its last timed update, which spares a checkpoint of many GB."""
    log = output.with_suffix(".log")
    deadline = time.monotonic() + SECONDS_FOR_EACH
    with log.open("w") as sink:
        process = subprocess.Popen(command, stdout=sink, stderr=sink, start_new_session=True)
    try:
        while process.poll() is None and time.monotonic() < deadline:
            if len(read_lines(output / "metrics.jsonl")) >= UPDATES:
                break
            time.sleep(0.2)
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    updates = read_lines(output / "metrics.jsonl")[:UPDATES]
    if len(updates) < UPDATES or DROPPED_KERNEL in log.read_text():
        raise CheckError(f"{name} failed, or took over {SECONDS_FOR_EACH} s:\n{log.read_text()[-3000:]}")
    if any(u["tokens"] != tokens or u.get("skipped") or not math.isfinite(u["loss"] or math.nan) for u in updates):
        raise CheckError(f"{name} skipped tokens or diverged: {updates}")
    return float(tokens / min(update["seconds"] for update in updates[1:]))


def check_speed(setup: Setup, settings: Sequence[str]) -> Iterator[tuple[str, bool]]:
    shape, length, samples = (QWEN, 1024, 512) if setup.on_gpu else (TINY, 32, 32)
    run = setup.write_run(
        "qwen",
        shape | {"model_type": "qwen2", "tie_word_embeddings": True, "rope_theta": 1e6, "use_cache": False},
        random_samples([length] * samples * UPDATES, shape["vocab_size"]),
        train={"steps": UPDATES, "global_batch": samples, "micro_batch": 16, "precision": "bf16"},
        optimizer={"lr": 1e-4, "betas": [0.9, 0.95], "weight_decay": 0.1, "clip": 1.0, "state": "bf16"},
    )
    tokens = samples * length
    ours = measure("keel", [setup.programs / "keel", "train", run, *settings], run.parent / "out", tokens)
    size = "" if setup.on_gpu else ", on a tiny model"
    yield f"keel: {ours:,.0f} tokens/s, with {tokens:,} in an update{size}", True
    # Compiling for a CPU would take minutes, and say nothing of a GPU.
    for mode in ("eager", "compiled") if setup.on_gpu else ("eager",):
        output = run.parent / mode
        peer: list[str | Path] = [sys.executable, Path(__file__).with_name("gpu_peer.py"), run, output, mode]
        theirs = measure(f"transformers, {mode},", peer, output, tokens)
        ratio = ours / theirs
        target = f" (the target of {TARGET_RATIO} is {'met' if ratio >= TARGET_RATIO else 'missed'})" * setup.on_gpu
        yield f"transformers, {mode}: {theirs:,.0f} tokens/s; keel is {ratio:.2f} times as fast{target}", True
