"""300 updates in FP8 and in bf16, on the bytes of Python's language reference."""

import random
from concurrent.futures import ThreadPoolExecutor
from pydoc_data.topics import topics

import pytest

from runs import write_records

LENGTH, BATCH, STEPS, HELD = 128, 8, 300, 256
MODEL = {"vocab_size": 256, "hidden_size": 96, "intermediate_size": 256, "max_position_embeddings": LENGTH}
SETTINGS = {
    "threads": 1,
    "model.init": "random",
    "data.seq_length": LENGTH,
    "train.steps": STEPS,
    "train.global_batch": BATCH,
    "train.micro_batch": BATCH,
    "train.precision": "bf16",
    "optimizer.name": "adamw",
    # At four times this rate the two runs take different paths; docs/internals/benchmarks.md has both.
    "optimizer.lr": 5e-4,
    "optimizer.clip": 1,
    "schedule.kind": "cosine",
    "schedule.warmup": 30,
}


def test_fp8_ends_within_a_hundredth_of_bf16(new_run, tiny_model, tmp_path, record_property):
    text = "".join(topics.values()).encode()
    records = [{"input_ids": list(text[end - LENGTH : end])} for end in range(LENGTH, len(text), LENGTH)]
    random.Random(0).shuffle(records)
    assert len(records) >= HELD + BATCH * STEPS
    held = write_records(tmp_path / "held.jsonl", records[:HELD])
    model = tiny_model("llama3", **MODEL, initializer_range=0.02)
    runs = [new_run(model, records[HELD:], SETTINGS | {"train.fp8": on, "data.eval": held}) for on in (False, True)]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda run: run.train(timeout=3600), runs))
    bf16, fp8 = ([sum(run.column("loss")[-20:]) / 20, run.column("eval_loss")[-1]] for run in runs)
    record_property("last 20 updates, and held text", {"bf16": bf16, "fp8": fp8})
    assert bf16[0] < 0.5 * runs[0].column("loss")[0]
    assert fp8 != bf16
    assert fp8 == pytest.approx(bf16, rel=0.01)
