"""train.fp8, against its formula in plain PyTorch."""

import json
import random
from functools import partial
from unittest import mock

import pytest
import torch
from safetensors.torch import load_file
from torch.nn import functional
from transformers.models.mixtral.modeling_mixtral import MixtralExperts
from transformers.pytorch_utils import Conv1D

import reference
import transformer_xl as xl
from runs import SGD, only_error
from transports import SIMULATOR

FP8 = {"train.fp8": True}
ONE_GRADIENT = FP8 | {"train.steps": 1, "train.global_batch": 4, "optimizer.clip": 0, "data.seq_length": 12}
SHALLOW = {"num_hidden_layers": 2}


def in_fp8(rows):
    scales = (rows.abs().amax(-1, keepdim=True).double().clamp(min=1e-12) / 448).log2().ceil().exp2().float()
    return (rows / scales).to(torch.float8_e4m3fn).float() * scales


class Fp8Product(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight):
        context.save_for_backward(x, weight)
        return in_fp8(x) @ in_fp8(weight).T

    @staticmethod
    def backward(context, gradient):
        x, weight = context.saved_tensors
        return in_fp8(gradient) @ in_fp8(weight.T).T, gradient.flatten(0, -2).T @ x.flatten(0, -2)


def weigh_before_down_proj(experts, x, chosen, weights):
    """transformers weighs an expert's result instead, which is the same until down_proj's input is quantised."""
    out = torch.zeros_like(x)
    for number, (gate_up, down) in enumerate(zip(experts.gate_up_proj, experts.down_proj, strict=True)):
        rows, places = torch.where(chosen == number)
        if len(rows):
            gate, up = functional.linear(x[rows], gate_up).chunk(2, -1)
            wide = experts.act_fn(gate) * up * weights[rows, places, None]
            out = out.index_add(0, rows, functional.linear(wide, down))
    return out


def train_with(product, run):
    """One update in transformers, where `product(x, weight)` multiplies for the layers' projections and experts."""
    plain = functional.linear

    def linear(x, weight, bias=None):
        is_head_or_router = len(weight) in (reference.VOCABULARY, 4)
        if is_head_or_router:
            return plain(x, weight, bias)
        return product(x, weight) + (0 if bias is None else bias)

    with (
        mock.patch.object(functional, "linear", linear),
        mock.patch.object(Conv1D, "forward", lambda layer, x: linear(x, layer.weight.T, layer.bias)),
        mock.patch.object(MixtralExperts, "forward", weigh_before_down_proj),
    ):
        return reference.train(run.model, [run.records], SGD, 0)


def short_records(seed):
    records = reference.make_records(ONE_GRADIENT["train.global_batch"], seed)
    return [{"input_ids": record["input_ids"][:12], "labels": record["input_ids"][:12]} for record in records]


def assert_agrees_on_a_batch(error_for_seed, record_property):
    """Where two fp32 numbers that differ by rounding lie either side of a step of e4m3, the rest of that sample differs
    by FP8's own error. That is rare in so small a batch, so another is then tried. A wrong product spoils them all."""
    errors = []
    for seed in range(4):
        errors.append(error_for_seed(seed))
        if errors[-1] < 1e-3:
            break
    record_property("weights", errors)
    assert errors[-1] < 1e-3, errors


def assert_agrees(new_run, model, arguments, peer, record_property):
    runs = []

    def error_for_seed(seed):
        runs.append(run := new_run(model, short_records(seed), ONE_GRADIENT))
        assert "failed its check" not in run.train(*arguments.split()).stderr
        return run.weight_error(peer(run))

    assert_agrees_on_a_batch(error_for_seed, record_property)
    return runs[-1]


@pytest.mark.parametrize(
    ("family", "fields", "arguments"),
    [
        ("qwen2", SHALLOW, "train.micro_batch=1"),
        ("qwen2", SHALLOW, "train.micro_batch=4 memory.recompute=full"),
        ("qwen2", SHALLOW, "-n 4 parallel.tensor=2 parallel.sequence=true parallel.zero=3"),
        ("qwen2", SHALLOW, "-n 4 parallel.pipeline=2 parallel.context=2 parallel.zero_bubble=true"),
        ("gpt2", {"n_layer": 2}, "device=cpu kernels=cuda"),
        ("phi3", SHALLOW, "-n 2 parallel.tensor=2"),
        ("mixtral", SHALLOW, "-n 4 parallel.expert=2 parallel.tensor=2 parallel.zero=1"),
    ],
)
def test_any_layout_has_the_gradients_of_the_formula(new_run, tiny_model, family, fields, arguments, record_property):
    by_formula = partial(train_with, Fp8Product.apply)
    run = assert_agrees(new_run, tiny_model(family, **fields), arguments, by_formula, record_property)
    assert run.weight_error(reference.train(run.model, [run.records], SGD, 0)) > 0.03
    if "kernels" not in arguments:
        assert run.measured_tensor_bytes() <= run.plan(*arguments.split())["tensor_bytes"]


def test_context_ranks_that_share_a_memory_have_the_gradients_of_one(new_run, tmp_path, record_property):
    config = xl.CONFIG | {"num_hidden_layers": 1}
    start = xl.make_weights(config)
    # The first update has a rate of 0, and only fills the memory.
    settings = FP8 | {"data.seq_length": 16, "train.global_batch": 2, "train.steps": 2, "schedule.warmup": 1}

    def trained(seed, *arguments):
        records = [{"input_ids": random.Random(seed).choices(range(config["vocab_size"]), k=80)}]
        (run := new_run(xl.save_model(tmp_path, start, config), records, settings)).train(*arguments)
        return load_file(run.output / "model/model.safetensors")

    assert_agrees_on_a_batch(
        lambda seed: reference.worst_weight_error(trained(seed, "-n", 2, "parallel.context=2"), trained(seed), start),
        record_property,
    )


def test_kept_weights_follow_the_updates_and_a_resume(new_run):
    settings = FP8 | {"train.precision": "bf16"}
    kept, converted_anew = (new_run(settings=settings) for _ in range(2))
    kept.train()
    converted_anew.train("memory.recompute=selective", "train.stop_after=1")
    assert "FP8 is emulated" in converted_anew.train("memory.recompute=selective").stdout
    assert kept.column("loss") == converted_anew.column("loss")
    assert kept.evaluate()["eval_loss"] != kept.evaluate("train.fp8=false")["eval_loss"]
    kept.train("train.fp8=false", "train.steps=4")
    assert len(kept.column("loss")) == 4


def test_lora_on_the_simulated_device_follows_the_cpu(new_run):
    settings = FP8 | {"train.precision": "bf16", "lora.rank": 4, "kernels": "portable"}
    on_cpu, on_device = (new_run(settings=settings) for _ in range(2))
    on_cpu.train()
    assert "warning" not in on_device.train(f"plugins={SIMULATOR}", "device=simulated").stderr
    assert on_device.column("loss") == pytest.approx(on_cpu.column("loss"), rel=5e-3)
    (plain := new_run(settings=settings | {"train.fp8": False})).train()
    assert plain.column("loss")[0] != on_cpu.column("loss")[0]


def weight_bytes(plan):
    return plan["rank_kinds"][0]["parts"]["weights"]


def test_the_plan_counts_the_kept_weights_and_the_faster_products(new_run, tmp_path):
    hidden, width, layers = 2048, 8192, 2
    config = {"model_type": "llama", "hidden_size": hidden, "intermediate_size": width, "num_hidden_layers": layers}
    (tmp_path / "config.json").write_text(json.dumps(config | {"num_attention_heads": 16, "vocab_size": 256}))
    settings = {"model.init": "random", "train.precision": "bf16", "data.seq_length": 2048, "train.micro_batch": 4}
    run = new_run(tmp_path, settings=settings | {"train.global_batch": 32})
    plain, fp8 = (run.plan("--hardware", "h100", f"train.fp8={on}") for on in ("false", "true"))
    weights = layers * (4 * hidden * hidden + 3 * hidden * width)
    assert (weight_bytes(fp8) - weight_bytes(plain)) / weights == pytest.approx(2, rel=0.01)
    assert weight_bytes(run.plan("--hardware", "h100", "train.fp8=true", "memory.recompute=full")) == weight_bytes(
        plain
    )
    assert 1.1 < plain["estimated_seconds"] / fp8["estimated_seconds"] < 1.5
    # With room for the state but not for the kept weights, the search gives those up.
    small = ["--hardware", "h100", "train.fp8=true", "data.seq_length=64", "train.micro_batch=1"]
    limit = run.plan(*small)["peak_bytes"] - weights // 2
    assert run.plan(*small, f"memory.limit={limit}", "parallel.auto=true")["chosen"] == {
        "memory.recompute": "selective"
    }


def test_what_cannot_keep_a_promise_is_refused(new_run, tiny_model):
    run = new_run(tiny_model("mistral"), settings=FP8)
    for arguments, wanted in [
        ("-n 2 parallel.tensor=2", "must not be above the model's 1 key/value head"),
        ("train.precision=fp16", "Set that to bf16"),
        ("model.quantize=int4", "Remove one"),
        ("--hardware a100 train.precision=bf16", "needs a GPU of sm_89 or later"),
        ("--hardware rtx-4090", "needs bf16"),
    ]:
        line = only_error(run.keel("plan", run.file, *arguments.split(), status=2))
        assert wanted in line and "train.fp8" in line
