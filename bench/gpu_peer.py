"""Trains the run file of gpu_speed.py with transformers in bf16, and writes metrics.jsonl as keel does."""

import argparse
import json
import time
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from gpu_runs import read_lines
from peer import make_optimizer

# transformers holds the logits of a micro-batch in fp32, several times over: 5 GB each at this size.
MICRO_BATCH = 8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("mode", choices=("eager", "compiled"))
    arguments = parser.parse_args()
    run = json.loads(arguments.run.read_text())
    samples = torch.tensor([line["input_ids"] for line in read_lines(Path(run["data"]["train"]))])

    torch.manual_seed(0)
    config = AutoConfig.from_pretrained(run["model"]["path"])
    with torch.device(run["device"]):
        model = AutoModelForCausalLM.from_config(config, attn_implementation="sdpa", dtype=torch.bfloat16).train()
    optimizer = make_optimizer(model, run["optimizer"])
    if arguments.mode == "compiled":
        # The layers share one compilation, which takes a fraction of the whole model's time.
        for layer in model.model.layers:
            layer.compile()
        model.loss_function = torch.compile(model.loss_function)

    arguments.output.mkdir()
    for batch in samples.split(run["train"]["global_batch"]):
        start = time.perf_counter()
        parts = batch.to(run["device"]).split(MICRO_BATCH)
        total = torch.zeros((), device=run["device"])
        for ids in parts:
            loss = model(input_ids=ids, labels=ids).loss / len(parts)
            loss.backward()
            total += loss.detach()
        torch.nn.utils.clip_grad_norm_(model.parameters(), run["optimizer"]["clip"])
        optimizer.step()
        optimizer.zero_grad()
        # Reading the loss waits for the update.
        line = {"loss": total.item(), "tokens": batch.numel(), "seconds": time.perf_counter() - start}
        with (arguments.output / "metrics.jsonl").open("a") as metrics:
            print(json.dumps(line), file=metrics)


if __name__ == "__main__":
    main()
