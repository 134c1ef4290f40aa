"""Learning rates against the schedulers of DeepSpeed and megatron-core, at every update."""

import json

import pytest
import torch
from deepspeed.runtime import lr_schedules
from megatron.core.optimizer_param_scheduler import OptimizerParamScheduler

STEPS = 24


def rates_of(optimizer, advance):
    """As both engines do it: an update at the current rate, then a step of the scheduler."""
    rates = []
    for _ in range(STEPS):
        rates.append(optimizer.param_groups[0]["lr"])
        advance()
    return rates


def train(run, *arguments):
    places = [f"model.path={run.model}", f"data.train={run.data}", f"output.dir={run.output}"]
    run.keel("train", *arguments, *places, f"data.cache_dir={run.folder}", f"train.steps={STEPS}")
    return run.column("lr")


@pytest.mark.parametrize(
    ("kind", "params"),
    [
        ("WarmupLR", {"warmup_min_lr": 1e-4, "warmup_max_lr": 3e-3, "warmup_num_steps": 7}),
        ("WarmupLR", {"warmup_num_steps": 1, "warmup_type": "linear"}),
        ("WarmupDecayLR", {"total_num_steps": 20, "warmup_min_lr": 1e-4, "warmup_num_steps": 5}),
        (
            "WarmupDecayLR",
            {"total_num_steps": 40, "warmup_max_lr": 0.02, "warmup_num_steps": 9, "warmup_type": "linear"},
        ),
        ("WarmupCosineLR", {"total_num_steps": STEPS, "warmup_num_steps": 6}),
        (
            "WarmupCosineLR",
            {"total_num_steps": 30, "warmup_num_steps": 4, "warmup_min_ratio": 0.2, "cos_min_ratio": 0.1},
        ),
    ],
)
def test_deepspeed(new_run, kind, params):
    run = new_run()
    config = {"optimizer": {"type": "AdamW", "params": {"lr": 0.01}}, "scheduler": {"type": kind, "params": params}}
    (run.folder / "deepspeed.json").write_text(json.dumps(config))
    optimizer = torch.optim.AdamW([torch.zeros(1)], lr=0.01)
    wanted = rates_of(optimizer, getattr(lr_schedules, kind)(optimizer, **params).step)
    assert train(run, run.folder / "deepspeed.json") == pytest.approx(wanted, rel=1e-9, abs=1e-15)


@pytest.mark.parametrize("warmup", [0, 0.23])
@pytest.mark.parametrize("style", ["constant", "linear", "cosine", "inverse-square-root"])
def test_megatron(new_run, style, warmup):
    batch, decay = 3, 19
    optimizer = torch.optim.SGD([torch.zeros(1)])
    scheduler = OptimizerParamScheduler(
        optimizer,
        init_lr=2e-4,
        max_lr=0.01,
        min_lr=1e-3,
        lr_warmup_steps=warmup * decay * batch,
        lr_decay_steps=decay * batch,
        lr_decay_style=style,
        start_wd=0.01,
        end_wd=0.01,
        wd_incr_steps=STEPS * batch,
        wd_incr_style="constant",
    )
    flags = f"--lr 0.01 --min-lr 1e-3 --lr-warmup-init 2e-4 --lr-warmup-fraction {warmup} --lr-decay-iters {decay}"
    got = train(new_run(), *flags.split(), "--lr-decay-style", style, "--global-batch-size", batch)
    assert got == pytest.approx(rates_of(optimizer, lambda: scheduler.step(batch)), rel=1e-9)
