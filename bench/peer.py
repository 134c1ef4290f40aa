"""Trains a benchmark's run file with transformers and PyTorch, and writes metrics.jsonl as keel does."""

import argparse
import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoConfig, AutoModelForCausalLM

from workloads import UNLABELLED, Sample


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--experts", help="transformers' experts_implementation")
    parser.add_argument("--micro-batch", type=int, help="instead of the run file's")
    parser.add_argument("--ranks", type=int, default=1, help="above 1, shard with FSDP2")
    parser.add_argument("--rank", type=int, default=0)
    parser.add_argument("--reshard", action="store_true", help="FSDP2's reshard_after_forward")
    parser.add_argument("--deepspeed", action="store_true", help="shard with DeepSpeed's ZeRO-3 instead")
    return parser.parse_args()


def connect(arguments: argparse.Namespace) -> None:
    store = dist.FileStore(str(arguments.output / "store"), arguments.ranks)
    dist.init_process_group("gloo", store=store, rank=arguments.rank, world_size=arguments.ranks)


def shard(model: Any, arguments: argparse.Namespace, in_bf16: bool) -> None:
    mesh = init_device_mesh("cpu", (arguments.ranks,))
    policy = MixedPrecisionPolicy(torch.bfloat16, torch.float32) if in_bf16 else MixedPrecisionPolicy()
    for layer in model.model.layers:
        fully_shard(layer, mesh=mesh, mp_policy=policy, reshard_after_forward=arguments.reshard)
    # The root's backward pass follows its forward pass at once, so resharding it could only lose time.
    fully_shard(model, mesh=mesh, mp_policy=policy, reshard_after_forward=False)


def add_adapters(model: Any, settings: dict[str, Any]) -> Any:
    # Imported here, so that it adds nothing to the other comparisons' memory.
    from peft import LoraConfig, get_peft_model

    config = LoraConfig(
        r=settings["rank"], lora_alpha=settings["alpha"], target_modules="all-linear", task_type="CAUSAL_LM"
    )
    return get_peft_model(model, config)


def make_optimizer(model: Any, settings: dict[str, Any]) -> Any:
    trained = [p for p in model.parameters() if p.requires_grad]
    groups = [
        {"params": [p for p in trained if p.ndim > 1], "weight_decay": settings["weight_decay"]},
        {"params": [p for p in trained if p.ndim == 1], "weight_decay": 0},
    ]
    return torch.optim.AdamW(groups, lr=settings["lr"], betas=settings["betas"], fused=True)


def collate(samples: list[Sample]) -> dict[str, Any]:
    """Padding on the right needs no mask under causal attention, which keeps SDPA on its fastest path."""
    return {
        key: pad_sequence([torch.tensor(getattr(s, key)) for s in samples], batch_first=True, padding_value=filler)
        for key, filler in (("input_ids", 0), ("labels", UNLABELLED))
    }


# From a rank's micro-batches, and the number that divides their summed loss, to that loss. It makes one update.
Update = Callable[[list[list[Sample]], float], float]


def loss_of(model: Any, samples: list[Sample], divisor: float) -> Any:
    return model(**collate(samples), num_items_in_batch=torch.tensor(divisor)).loss


def pytorch_update(model: Any, run: dict[str, Any], arguments: argparse.Namespace) -> Update:
    in_bf16 = run["train"]["precision"] == "bf16"
    if arguments.ranks > 1:
        shard(model, arguments, in_bf16)
    optimizer = make_optimizer(model, run["optimizer"])

    def update(micro_batches: list[list[Sample]], divisor: float) -> float:
        total = 0.0
        for samples in micro_batches:
            with torch.autocast("cpu", torch.bfloat16, enabled=in_bf16):
                loss = loss_of(model, samples, divisor)
            loss.backward()
            total += loss.item()
        torch.nn.utils.clip_grad_norm_(model.parameters(), run["optimizer"]["clip"])
        optimizer.step()
        optimizer.zero_grad()
        return total

    return update


def deepspeed_update(model: Any, run: dict[str, Any], arguments: argparse.Namespace) -> Update:
    rank, ranks = str(arguments.rank), str(arguments.ranks)
    # With LOCAL_SIZE, as its own launcher sets it, DeepSpeed may sum through shared memory.
    os.environ.update(DS_ACCELERATOR="cpu", RANK=rank, LOCAL_RANK=rank, WORLD_SIZE=ranks, LOCAL_SIZE=ranks)
    import deepspeed

    config = {
        "train_micro_batch_size_per_gpu": run["train"]["micro_batch"],
        "gradient_clipping": run["optimizer"]["clip"],
        "bf16": {"enabled": run["train"]["precision"] == "bf16"},
        "zero_optimization": {"stage": 3},
    }
    engine, *_ = deepspeed.initialize(model=model, optimizer=make_optimizer(model, run["optimizer"]), config=config)

    def update(micro_batches: list[list[Sample]], divisor: float) -> float:
        total = 0.0
        for samples in micro_batches:
            engine.set_gradient_accumulation_boundary(samples is micro_batches[-1])
            loss = loss_of(engine, samples, divisor)
            engine.backward(loss)
            total += loss.item()
        engine.step()
        return total

    return update


def main() -> None:
    arguments = parse_arguments()
    run = json.loads(arguments.run.read_text())
    samples = [Sample(**json.loads(line)) for line in Path(run["data"]["train"]).read_text().splitlines()]
    global_batch = run["train"]["global_batch"]
    micro_batch = arguments.micro_batch or run["train"]["micro_batch"]

    torch.manual_seed(0)
    config = AutoConfig.from_pretrained(run["model"]["path"])
    choices = {"attn_implementation": "sdpa", "experts_implementation": arguments.experts, "dtype": torch.float32}
    model = AutoModelForCausalLM.from_config(config, **choices).train()
    if "lora" in run:
        model = add_adapters(model, run["lora"])
    if arguments.ranks > 1:
        connect(arguments)
    update = (deepspeed_update if arguments.deepspeed else pytorch_update)(model, run, arguments)
    if arguments.compile:
        # Told beforehand that shapes vary, it compiles once, in the update that is not timed.
        shapes_vary = len({len(sample.input_ids) for sample in samples}) > 1
        model.compile(dynamic=shapes_vary)

    lines = []
    for first in range(0, len(samples), global_batch):
        start = time.perf_counter()
        batch = samples[first : first + global_batch]
        # FSDP2 and DeepSpeed average the ranks' gradients.
        divisor = sum(sample.labelled for sample in batch) / arguments.ranks
        own = batch[arguments.rank :: arguments.ranks]
        loss = update([own[at : at + micro_batch] for at in range(0, len(own), micro_batch)], divisor)
        tokens = sum(len(sample.input_ids) for sample in batch)
        lines.append(json.dumps({"loss": loss, "tokens": tokens, "seconds": time.perf_counter() - start}) + "\n")

    if arguments.rank == 0:
        (arguments.output / "metrics.jsonl").write_text("".join(lines))
    if arguments.ranks > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
