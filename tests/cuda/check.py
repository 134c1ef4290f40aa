"""Runs the CUDA build of keel with no GPU, over stand-ins for NVIDIA's libraries. See docs/internals/cuda.md."""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from cuda_runs import CheckError, Record, Run, after, expect, stand_ins_in

MEBIBYTE = 2**20
# The allocator takes memory in steps of 2 MiB. The plan leaves that rounding to its allowance for the runtime.
ROUNDING_BYTES = 8 * MEBIBYTE
# Each tensor then has a cudaMalloc of its own.
EXACT_BOUNDS = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
LAUNCHES = ("kernels", "products", "collectives")
QWEN = {
    "model_type": "qwen2",
    "hidden_size": 1536,
    "intermediate_size": 8960,
    "num_hidden_layers": 28,
    "num_attention_heads": 12,
    "num_key_value_heads": 2,
    "vocab_size": 151936,
    "tie_word_embeddings": True,
}
EXPERTS = {
    "model_type": "qwen3_moe",
    "hidden_size": 1024,
    "intermediate_size": 2048,
    "moe_intermediate_size": 384,
    "num_experts": 32,
    "num_experts_per_tok": 4,
    "num_hidden_layers": 4,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "head_dim": 128,
    "vocab_size": 32000,
}
# Two of the layers of Qwen3-30B-A3B.
QWEN3_30B = EXPERTS | {
    "hidden_size": 2048,
    "moe_intermediate_size": 768,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "num_hidden_layers": 2,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "vocab_size": 1000,
}
TINY = QWEN | {
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "vocab_size": 1000,
}
TINY_EXPERTS = EXPERTS | {"hidden_size": 128, "moe_intermediate_size": 64, "num_hidden_layers": 2, "vocab_size": 1000}
GPT2 = {"model_type": "gpt2", "n_embd": 128, "n_layer": 2, "n_head": 4, "vocab_size": 1001}
TRANSFORMER_XL = {
    "model_type": "transformer_xl",
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 64,
    "mem_length": 32,
    "vocab_size": 1000,
}
# The model, the ranks and the settings.
SMALL_RUNS = [
    (TINY, 1, "train.precision=fp32 optimizer.name=muon"),
    (GPT2, 1, "train.precision=fp16 memory.recompute=full"),
    (TINY, 1, "lora.rank=8 lora.dropout=0.1 kernels=portable"),
    (TRANSFORMER_XL, 1, "optimizer.name=sgd"),
    (TINY, 2, "parallel.zero=3 memory.offload=all"),
    (TINY, 4, "parallel.tensor=2 parallel.sequence=true parallel.pipeline=2 train.micro_batch=2"),
    (TINY, 4, "parallel.context=2 parallel.zero=1 optimizer.state=bf16"),
    (TINY_EXPERTS, 4, "parallel.expert=2 parallel.zero=2"),
]


class Runs:
    def __init__(self, build: Path, folder: Path) -> None:
        self.build, self.folder = build, folder

    def new(self, model: dict[str, Any], ranks: int, settings: str, length: int = 64, batch: int = 8) -> Run:
        run = Run(self.build, Path(tempfile.mkdtemp(dir=self.folder)), ranks, settings.split())
        run.write(model, length, batch)
        return run


def steady_update(record: Record) -> Counter[str]:
    """Rank 0's second: the first makes what is made once, and the last saves."""
    return record.ranks[0]["update 2"]


def describe(update: Counter[str]) -> str:
    launches = ", ".join(f"{update[kind]:,} {kind}" for kind in LAUNCHES)
    copies = sum(update[kind] for kind in ("copies", "fills", "uploads", "downloads"))
    total = sum(update[kind] for kind in LAUNCHES)
    return f"launches: {total:,} ({launches}); copies and fills: {copies:,}; waits: {update['waits']}"


def launches_of(kernel: str, update: Counter[str]) -> int:
    return sum(count for name, count in update.items() if kernel in name)


def compare_with_plan(run: Run, record: Record) -> Iterator[str]:
    plan = json.loads(run.succeed("plan", "--json").out)
    planned, peak = plan["tensor_bytes"], max(line["tensor_bytes"] for line in run.log("memory"))
    yield f"tensors: {planned / MEBIBYTE:,.1f} MiB planned, {peak / MEBIBYTE:,.1f} at the peak: {planned / peak:.4f}"
    allowed = plan["peak_bytes"] - max(kind["overhead"]["runtime"] for kind in plan["rank_kinds"])
    taken = max(counts["peak bytes"] for rank in record.ranks for counts in rank.values())
    yield f"with gaps and margin: {allowed / MEBIBYTE:,.1f} MiB planned, {taken / MEBIBYTE:,.1f} taken by cudaMalloc"
    expect(peak <= planned <= 1.1 * peak, "the plan is not from 1 to 1.1 times the allocator's peak")
    expect(taken <= allowed + ROUNDING_BYTES, "the allocator took more of the GPU than the plan allows")


def check_update(record: Record, waits: int, kernel: str) -> Iterator[str]:
    update = steady_update(record)
    yield f"an update's {describe(update)}"
    expect(update["waits"] == waits, f"it should wait {waits} times")
    expect(update["allocations"] == 0, f"it called cudaMalloc {update['allocations']} times")
    expect(any(kernel in name for name in update), f"it launched no {kernel}")


def check_stand_ins(runs: Runs) -> Iterator[str]:
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("refusals.py"), stand_ins_in(runs.build)],
        env=os.environ | {"KEEL_STAND_INS_FOLDER": str(runs.folder)},
        capture_output=True,
        text=True,
        timeout=300,
    )
    expect(done.returncode == 0, done.stderr)
    record = Record(runs.folder)
    expect(len(record.faults) == int(done.stdout), f"of {done.stdout} mistakes they recorded {record.faults}")
    expect(len(record.mismatches()) == 1, f"of one pair of collectives that differ they found {record.mismatches()}")
    yield f"they refuse {len(record.faults)} mistakes, and notice collectives that differ"


def check_dense(runs: Runs) -> Iterator[str]:
    run = runs.new(QWEN, 1, "train.micro_batch=16 optimizer.state=bf16", length=1024, batch=32)
    record = run.train()
    yield from check_update(record, waits=1, kernel="of cuDNN")
    update = steady_update(record)
    # A layer stores 12 tensors, and the embedding and the last norm are the other two.
    layers, micro_batches = QWEN["num_hidden_layers"], 2
    for kernel, wanted in [
        ("RoundedAdamWKernel", 12 * layers + 2),
        ("ActivateKernel", layers * micro_batches),  # None in the backward pass.
        ("StripSumsKernel", layers * micro_batches),  # For the biases, and none for the norms.
    ]:
        launched = launches_of(kernel, update)
        expect(launched == wanted, f"it launched {kernel} {launched} times, and not {wanted}")
    yield from compare_with_plan(run, record)


def check_attention(runs: Runs) -> Iterator[str]:
    layers = 2
    qwen = QWEN | {"num_hidden_layers": layers, "intermediate_size": 256, "vocab_size": 1000}
    gpt2 = GPT2 | {"n_embd": 768, "n_head": 12}
    for model, length, per_layer in [
        (qwen, 2048, {"of cuDNN": 2, "flash_fwd": 1}),
        (gpt2, 1024, {"KeyGradientKernel": 2}),
    ]:
        run = runs.new(model, 1, "train.micro_batch=8 data.shuffle=false", length=length, batch=16)
        # The data chooses the kernel, so the plan must cover both. One of each update's two micro-batches is uneven.
        run.shorten_samples(every=16)
        record = run.train()
        update = steady_update(record)
        yield f"{model['model_type']}, by the kernels {' and '.join(per_layer)}:"
        yield from check_update(record, waits=1, kernel=next(iter(per_layer)))
        for kernel, count in per_layer.items():
            expect(launches_of(kernel, update) == layers * count, f"not every layer launched {kernel}")
        expect(update["cuDNN compilations"] == 0, "cuDNN compiled a kernel again")
        yield from compare_with_plan(run, record)


def check_fp8(runs: Runs) -> Iterator[str]:
    layers, micro_batches = 4, 2
    model = QWEN | {"num_hidden_layers": layers, "vocab_size": 32000}
    run = runs.new(model, 1, "train.micro_batch=16 train.fp8=true", length=1024, batch=16 * micro_batches)
    record = run.train()
    yield from check_update(record, waits=1, kernel="QuantizeRows")
    update = steady_update(record)
    # A layer has four joined projections.
    expect(update["FP8 products"] == 2 * 4 * layers * micro_batches, f"it had {update['FP8 products']} FP8 products")
    transposed = launches_of("QuantizeColumns", update)
    expect(transposed == 4 * layers, f"it quantised {transposed} transposed weights, and not each one once")
    yield from compare_with_plan(run, record)


def check_experts(runs: Runs) -> Iterator[str]:
    # With expert parallelism a layer reads the counts of the exchange, in each of two micro-batches. Its own experts'
    # counts it reads only if they may not fit in one chunk, as here. The last wait is for the loss.
    for setting, waits in [("parallel.zero=3", 1), ("parallel.expert=2", 2 * 2 * EXPERTS["num_hidden_layers"] + 1)]:
        run = runs.new(EXPERTS, 2, f"train.micro_batch=8 {setting}", length=1024, batch=32)
        record = run.train()
        yield f"with {setting}:"
        yield from check_update(record, waits=waits, kernel="grouped_gemm")
        yield from compare_with_plan(run, record)


def check_layer(runs: Runs) -> Iterator[str]:
    run = runs.new(QWEN3_30B, 2, "train.micro_batch=1 parallel.expert=2 optimizer.name=sgd", length=4096, batch=2)
    stretches = run.train({"KEEL_STAND_INS_MARK_PRODUCTS": "1"}).ranks[0]
    # A layer has two grouped products going forward and four going back. From one layer's first to the next one's,
    # all of a layer's work is done once. These are of the last update.
    last = [stretches[f"product {n}"] for n in sorted(map(int, after("product ", list(stretches))))[-12:]]
    forward, backward = sum(last[:2], Counter[str]()), sum(last[4:8], Counter[str]())
    yield f"a layer of Qwen3-30B-A3B, forward: {describe(forward)}"
    yield f"backward: {describe(backward)}"
    expect(min(forward["collectives"], backward["collectives"]) >= 4, "the exchange was not counted")
    expect(sum((forward + backward)[kind] for kind in LAUNCHES) <= 100, "that is over 100 launches")


def check_settings(runs: Runs) -> Iterator[str]:
    for model, ranks, settings in SMALL_RUNS:
        record = runs.new(model, ranks, settings).train(EXACT_BOUNDS)
        expect(steady_update(record)["allocations"] > 0, "the allocator still cached, so bounds were not exact")
        unaligned = steady_update(record)["unaligned products"]
        expect(unaligned == 0, f"with {settings}, {unaligned} products cannot take cuBLAS's aligned kernels")
        late = sum(counts["peers connected"] for rank in record.ranks for at, counts in rank.items() if at != "start")
        expect(late == 0, f"with {settings}, NCCL took buffers for {late} peers after the free memory was measured")
        splits = record.ranks[0]["start"]["communicators split"]
        yield f"{model['model_type']} -n {ranks} {settings}: {len(record.calls)} communicators, {splits} split"
    run = runs.new(TINY, 2, "")
    run.settings.append(f"data.eval={run.folder / 'data.jsonl'}")
    run.succeed("train", "train.stop_after=1")
    expect("update 1" not in run.train(EXACT_BOUNDS).ranks[0], "it did not resume")
    expect(any("eval_loss" in line for line in run.log("metrics")), "it did not evaluate")
    yield "qwen2 -n 2 resumes and evaluates"


def check_failures(runs: Runs) -> Iterator[str]:
    for trouble, status, wanted in [
        ("full 1 update 1", 3, r"rank 1: the device is out of memory.*Tried to allocate"),
        ("hung 1 update 2", 5, r"rank 1 .*its device has finished no work.*rank 0 waiting .* of group"),
    ]:
        run = runs.new(TINY, 2, "parallel.zero=3 parallel.timeout=10", length=256)
        outcome = run.keel("train", variables={"KEEL_STAND_INS_TROUBLE": trouble})
        errors = re.findall(r"^error: (.*)", outcome.printed, re.MULTILINE)
        expect(
            outcome.status == status and len(errors) == 1 and re.match(wanted, errors[0]),
            f"`{trouble}` ended with status {outcome.status}:\n{outcome.printed}",
        )
        yield f"`{trouble}` ends with status {status}: {errors[0]}"
    # With no values, the real start-up check drops kernels on every rank.
    printed = runs.new(TINY, 2, "").succeed("train", "device=cuda").printed
    expect(re.search(r"on rank 1 on .* failed the start-up check", printed), f"rank 1 was not named:\n{printed}")
    yield "a run trains without the kernels that failed their check, and rank 1's are reported too"


PARTS: dict[str, Callable[[Runs], Iterator[str]]] = {
    "stand-ins": check_stand_ins,
    "settings": check_settings,
    "failures": check_failures,
    "experts": check_experts,
    "attention": check_attention,
    "fp8": check_fp8,
    "layer": check_layer,
    "dense": check_dense,
}


def passes(part: str, build: Path) -> bool:
    print(f"## {part}\n", flush=True)
    start = time.monotonic()
    folder = Path(tempfile.mkdtemp(prefix="keel-cuda-check-"))
    try:
        for finding in PARTS[part](Runs(build, folder)):
            print(f"- {finding}", flush=True)
        shutil.rmtree(folder)
    except CheckError as error:
        print(f"- FAILED: {error}\n  Its runs and their records are in {folder}.")
        return False
    finally:
        for tensors in folder.rglob("*.safetensors"):
            tensors.unlink()
        print(f"\n{time.monotonic() - start:.0f} s\n", flush=True)
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; by default, all")
    parser.add_argument("--build", type=Path, required=True, help="the folder of the CUDA build")
    arguments = parser.parse_args()
    for part in set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part `{part}`; choose from {', '.join(PARTS)}")
    if not stand_ins_in(arguments.build).is_file():
        parser.error(f"{stand_ins_in(arguments.build)} is missing; `make cuda-check` builds it")
    failed = [part for part in arguments.parts or PARTS if not passes(part, arguments.build.resolve())]
    if failed:
        sys.exit(f"error: failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
