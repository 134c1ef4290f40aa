"""Each optimizer follows its formulas, on any layout and across a resume."""

import json
from functools import partial
from unittest import mock

import peft
import pytest
import torch
from safetensors.torch import load_file

import optimizers
import reference
from nn.test_lora import LORA, adapter_of, load_in_peft, untrained
from plan.test_plan import FULL, LLAMA_2_7B
from runs import contents

RATES = {"lomo": 0.5, "adalomo": 0.05, "lion": 1e-3, "muon": 5e-3, "adamw": 2e-3}
CLIP, DECAY = 0.5, 0.1
BATCHES = reference.in_batches(reference.make_records(), 5)[:4]
# GPT-2's key bias has no gradient but rounding errors, which all of these but LOMO would magnify.
FROZEN = "c_attn.bias"


def settings_for(name):
    common = {"train.steps": len(BATCHES), "train.global_batch": 5, "optimizer.weight_decay": DECAY}
    return common | {"optimizer.name": name, "optimizer.lr": RATES[name]}


def muon_in_fp32():
    """torch.optim.Muon iterates in bf16 whatever the precision, and keel only in bf16 training."""
    return mock.patch.object(torch.Tensor, "bfloat16", torch.Tensor.clone)


def train_in_pytorch(folder, name, lr=None, batches=BATCHES):
    muon = optimizers.MuonWithAdamW(RATES["muon"])
    rules = {"lomo": optimizers.Lomo, "adalomo": optimizers.AdaLomo, "lion": optimizers.Lion}
    rules["adamw"] = partial(torch.optim.AdamW, betas=(0.9, 0.95))

    def prepare(model):
        muon.prepare(model)
        reference.train_only(lambda parameter: FROZEN not in parameter)(model)

    make = muon if name == "muon" else partial(rules[name], lr=lr or RATES[name])
    with muon_in_fp32():
        outcome = reference.train(folder, batches, make, CLIP, DECAY, prepare=prepare)
    assert min(outcome.norms) > CLIP, "clipping must be active"
    return outcome


def flat(weights):
    return torch.cat([weights[name].flatten() for name in sorted(weights)])


def assert_follows(run, name, record_property):
    got, wanted = run.outcome(), train_in_pytorch(run.model, name)
    assert got.losses == pytest.approx(wanted.losses, abs=1e-4, rel=0)
    assert got.norms == pytest.approx(wanted.norms, rel=1e-3)
    record_property("weights", error := run.weight_error(wanted))
    if name == "lion":
        # A rounding error can turn the sign of a number that is nearly zero.
        assert ((flat(got.weights) - flat(wanted.weights)).abs() > 1e-3 * RATES[name]).sum() <= 3
    else:
        assert error < 1e-3


@pytest.mark.parametrize("name", ["lomo", "adalomo", "lion", "muon"])
def test_alone_it_follows_its_formulas(new_run, tiny_model, name, record_property):
    run = new_run(tiny_model("llama3"), settings=settings_for(name))
    run.train()
    assert_follows(run, name, record_property)


@pytest.mark.parametrize("name", ["adalomo", "muon"])
def test_projections_that_are_stored_as_one_are_one_matrix(new_run, tiny_model, name, record_property):
    run = new_run(tiny_model("phi3"), settings=settings_for(name))
    run.train("-n", 2, "parallel.tensor=2")
    assert_follows(run, name, record_property)


@pytest.mark.parametrize("name", ["lomo", "adalomo", "lion", "muon"])
def test_sharded_and_resumed_on_another_layout_it_follows_them_too(new_run, tiny_model, name, record_property):
    run = new_run(tiny_model("gpt2"), settings=settings_for(name) | {"model.freeze": FROZEN})
    run.train("train.stop_after=2", "parallel.tensor=2", "parallel.zero=3", "-n", 4)
    offload = ["memory.offload=all", f"memory.offload_dir={run.folder / 'offload'}"]
    run.train("parallel.pipeline=2", "parallel.interleave=2", "train.micro_batch=2", *offload, "-n", 2)
    assert_follows(run, name, record_property)


@pytest.mark.parametrize(
    ("name", "family", "layout"),
    [
        ("adalomo", "mixtral", "parallel.context=2 parallel.expert=2 parallel.zero=1 memory.recompute=full"),
        ("muon", "qwen3_moe", "parallel.expert=2 parallel.zero=2 memory.offload=optimizer"),
    ],
)
def test_with_dropout_and_experts_the_layout_changes_nothing(new_run, tiny_model, name, family, layout):
    settings = settings_for(name) | {"model.dropout": 0.2}
    alone, spread = (new_run(tiny_model(family), settings=settings) for _ in range(2))
    alone.train("train.micro_batch=5")
    spread.train(*layout.split(), "-n", 2)
    assert spread.weight_error(alone.outcome()) < 1e-3


def test_an_adapter_is_trained_as_in_peft(new_run, tiny_model):
    settings = settings_for("adalomo") | LORA
    begun = untrained(new_run, tiny_model("llama3"), settings)
    run = new_run(begun.model, settings=settings)
    run.train("parallel.tensor=2", "parallel.sequence=true", "-n", 2)
    model = load_in_peft(begun)
    groups = [{"params": [p for p in model.parameters() if p.requires_grad], "weight_decay": DECAY}]
    optimizer = optimizers.AdaLomo(groups, lr=RATES["adalomo"])
    for batch in BATCHES:
        optimizer.zero_grad()
        reference.mean_loss(model, batch).backward()
        torch.nn.utils.clip_grad_norm_(groups[0]["params"], CLIP)
        optimizer.step()
    assert (
        reference.worst_weight_error(adapter_of(run), peft.get_peft_model_state_dict(model), adapter_of(begun)) < 1e-3
    )


def test_both_of_lomos_passes_have_the_dropout_that_sgd_has(new_run, tiny_model):
    settings = settings_for("lomo") | {"model.dropout": 0.2}
    lomo, sgd = (new_run(tiny_model("qwen3"), settings=settings) for _ in range(2))
    lomo.train("checkpoint.every=1", "-n", 2)
    sgd.train("optimizer.name=sgd")
    assert lomo.weight_error(sgd.outcome()) < 1e-3


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_lomo_keeps_changes_that_are_too_small_for_its_weights(new_run, tmp_path, precision):
    dtype, lr = {"bf16": (torch.bfloat16, 2e-3), "fp16": (torch.float16, 2.5e-4)}[precision]
    model = reference.make_model("llama3").to(dtype)
    model.save_pretrained(tmp_path)
    settings = {"train.precision": precision, "optimizer.lr": lr, "loss_scaling.static": 128}
    run = new_run(tmp_path, settings=settings_for("lomo") | settings)
    run.train()
    start = flat(reference.weights_of(model.float()))
    wanted = flat(train_in_pytorch(tmp_path, "lomo", lr).weights) - start
    # Where the whole run's change is less than half a step of the format, rounding to the nearest loses it.
    lost = (start + wanted).to(dtype) == start
    assert lost.float().mean() > 0.5
    got = flat(run.outcome().weights) - start
    assert got[lost] @ wanted[lost] / wanted[lost].square().sum() == pytest.approx(1, abs=0.1)


def test_an_overflow_never_reaches_lomos_weights(new_run, tiny_model):
    scaling = {"train.precision": "fp16", "loss_scaling.initial": 2**40, "train.steps": 2}
    run = new_run(tiny_model("llama3"), settings=settings_for("adalomo") | scaling)
    run.train()
    assert run.column("skipped") == [True, True]
    start = flat(reference.weights_of(reference.load_model(run.model)))
    assert torch.equal(flat(run.outcome().weights), start.half().float())


def saved_moments(run):
    (shard,) = sorted((run.output / "checkpoints").iterdir())[-1].glob("*.safetensors")
    return {name: tensor for name, tensor in load_file(shard).items() if not name.startswith("weight/")}


def test_bf16_state_is_rounded_without_bias(new_run):
    exact, narrow = (new_run(settings=settings_for("adamw") | {"train.steps": 1}) for _ in range(2))
    exact.train()
    narrow.train("optimizer.state=bf16")
    wanted, got = flat(saved_moments(exact)).abs(), flat(saved_moments(narrow)).abs()
    assert got.dtype == torch.bfloat16
    below = (wanted.view(torch.int32) & ~0xFFFF).view(torch.float32)
    step = (below.view(torch.int32) + 0x10000).view(torch.float32) - below
    way, went_up = (wanted - below) / step, got > below
    assert torch.equal(got.float(), below + went_up * step)
    for quarter in range(4):
        among = (way * 4).floor() == quarter
        assert went_up[among].float().mean() == pytest.approx(way[among].mean(), abs=0.02)


def test_the_fused_cuda_update_of_bf16_state_draws_what_the_cpu_does(new_run, tiny_model, record_property):
    settings = settings_for("adamw") | {"optimizer.state": "bf16", "device": "cpu", "train.steps": 3}
    plain, fused = (new_run(tiny_model("llama3"), settings=settings) for _ in range(2))
    plain.train()
    fused.train("train.stop_after=2", "kernels=cuda", "parallel.tensor=2", "parallel.zero=1", "-n", 4)
    fused.train("kernels=cuda", "--profile")
    assert "adamw_rounded" in (fused.output / "profile/rank-0.json").read_text()
    # The gradients differ in their last bits. With other draws, about half of the moments would differ.
    record_property("equal", equal := (flat(saved_moments(plain)) == flat(saved_moments(fused))).float().mean().item())
    assert equal > 0.98


def test_bf16_state_draws_the_same_on_any_layout_and_after_a_resume(new_run, tiny_model, record_property):
    settings = settings_for("adamw") | {"optimizer.state": "bf16", "model.freeze": FROZEN}
    alone, resumed, spread = (new_run(tiny_model("gpt2"), settings=settings) for _ in range(3))
    alone.train()
    record_property("from_fp32_state", rounding := alone.weight_error(train_in_pytorch(alone.model, "adamw")))
    assert 5e-4 < rounding < 1e-2
    resumed.train("train.stop_after=2")
    resumed.train()
    assert contents(resumed.output / "model") == contents(alone.output / "model")
    spread.train("train.stop_after=2", "parallel.tensor=2", "parallel.zero=3", "-n", 4)
    spread.train("memory.offload=optimizer")
    record_property("weights", error := spread.weight_error(alone.outcome()))
    assert error < rounding / 4


@pytest.mark.parametrize("name", ["lomo", "adalomo"])
def test_llama_2_7b_is_planned_at_two_and_a_half_bytes_a_parameter(new_run, tmp_path, name, record_property):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA_2_7B))
    settings = {"train.precision": "bf16", "train.global_batch": 1, "data.seq_length": 16, "memory.limit": "80GiB"}
    plan = new_run(tmp_path, settings=settings_for(name) | settings).plan()
    record_property("bytes", each := plan["peak_bytes"] / plan["parameters"])
    assert 2 < each <= 2.5


@pytest.mark.parametrize(
    ("name", "layout"), [("lomo", ""), ("adalomo", "parallel.zero=3 -n 2"), ("adalomo", "parallel.zero=3 -n 3")]
)
def test_a_run_takes_the_memory_of_its_plan(new_run, tiny_model, name, layout):
    settings = settings_for(name) | {"train.precision": "bf16", "train.global_batch": 4, "train.steps": 2}
    run = new_run(tiny_model("llama3", hidden_size=128, intermediate_size=384), FULL, settings)
    planned = run.plan(*layout.split())["tensor_bytes"]
    run.train(*layout.split())
    assert run.measured_tensor_bytes() == pytest.approx(planned, rel=0.01)


@pytest.mark.parametrize(
    ("name", "idle"),
    [
        ("lion", {"momentum", "eps"}),
        ("muon", set()),
        ("lomo", {"momentum", "eps", "betas", "state"}),
    ],
)
def test_settings_that_an_optimizer_ignores_are_named(new_run, keel, name, idle):
    given = {"momentum": 0.5, "eps": 1e-6, "betas": [0.8, 0.9], "state": "bf16"}
    run = new_run(settings=settings_for(name) | {f"optimizer.{key}": value for key, value in given.items()})
    warnings = keel("check", run.file).stderr
    assert {key for key in given if f"optimizer.{key} " in warnings} == idle


@pytest.mark.parametrize("name", ["muon", "lomo", "adalomo"])
def test_the_layout_search_takes_an_optimizer_of_whole_tensors(new_run, tiny_model, name):
    run = new_run(tiny_model("llama"), settings={"optimizer": {"name": name}})
    assert json.loads(run.keel("plan", run.file, "-n", "2", "parallel=auto", "--json").stdout)["fits"]
