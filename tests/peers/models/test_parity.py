"""Losses, gradients and updates against transformers and torch.optim."""

import json
from functools import partial

import pytest
import torch
import transformers

import reference
from runs import BATCHES, CLIP, SGD, assert_matches


def assert_same_loss(run):
    wanted = reference.mean_loss(reference.load_model(run.model), run.records).item()
    assert run.evaluate()["eval_loss"] == pytest.approx(wanted, abs=1e-5, rel=0)


@pytest.mark.parametrize("arguments", [[], ["-n", "2"], ["kernels=portable"]], ids=["one", "two", "portable"])
@pytest.mark.parametrize("family", reference.FAMILIES)
def test_three_clipped_sgd_updates(new_run, tiny_model, family, arguments, record_property):
    run = new_run(tiny_model(family))
    run.train(*arguments)
    wanted = reference.train(run.model, BATCHES, SGD, CLIP)
    assert min(wanted.norms) > CLIP
    assert_matches(run, wanted, record_property)
    assert run.column("tokens") == [sum(len(record["input_ids"]) for record in batch) for batch in BATCHES]


def test_adamw(new_run, tiny_model, record_property):
    options = {"lr": 0.01, "betas": (0.8, 0.9), "eps": 1e-6}
    settings = {f"optimizer.{key}": value for key, value in options.items()}
    settings |= {"optimizer.name": "adamw", "optimizer.weight_decay": 0.3, "train.steps": 6}
    run = new_run(tiny_model("llama3"), settings=settings)
    run.train()
    wanted = reference.train(run.model, BATCHES * 2, partial(torch.optim.AdamW, **options), CLIP, weight_decay=0.3)
    assert_matches(run, wanted, record_property)


def test_sgd_with_momentum_and_decay_and_no_clipping(new_run, record_property):
    settings = {"optimizer.momentum": 0.9, "optimizer.weight_decay": 0.1, "optimizer.clip": 0, "optimizer.lr": 0.1}
    run = new_run(settings=settings)
    run.train()
    wanted = reference.train(run.model, BATCHES, partial(torch.optim.SGD, lr=0.1, momentum=0.9), 0, weight_decay=0.1)
    assert_matches(run, wanted, record_property)


@pytest.mark.parametrize(
    ("family", "fields"),
    [
        ("llama", {"rope_parameters": {"rope_type": "linear", "factor": 4.0, "rope_theta": 100.0}}),
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 100.0}}),
        ("qwen2", {"rope_parameters": reference.LLAMA3_ROTARY | {"factor": 2.0}}),
        ("qwen2", {"rope_parameters": {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}}),
        ("llama", {"attention_bias": True, "mlp_bias": True, "hidden_act": "gelu", "head_dim": 6}),
        ("mistral", {"sliding_window": None, "rms_norm_eps": 0.01}),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True, "activation_function": "relu", "n_inner": 50}),
        ("gpt2", {"scale_attn_weights": False, "tie_word_embeddings": False}),
    ],
)
def test_config_fields(new_run, tiny_model, family, fields):
    assert_same_loss(new_run(tiny_model(family, **fields)))


def test_config_as_transformers_4_writes_it(new_run, tmp_path):
    model = reference.make_model("llama3")
    model.save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    config["rope_scaling"] = config.pop("rope_parameters")
    config |= {"rope_theta": config["rope_scaling"].pop("rope_theta"), "torch_dtype": config.pop("dtype")}
    (tmp_path / "config.json").write_text(json.dumps(config))
    run = new_run(tmp_path)
    assert run.evaluate()["eval_loss"] == pytest.approx(reference.mean_loss(model, run.records).item(), abs=1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_sharded_weights(new_run, tmp_path, dtype):
    reference.make_model("qwen2").to(dtype).save_pretrained(tmp_path, max_shard_size="20KB")
    assert len(list(tmp_path.glob("model-*.safetensors"))) > 2
    assert_same_loss(new_run(tmp_path))


def test_weights_of_the_bare_model(new_run, tmp_path):
    reference.make_model("gpt2").transformer.save_pretrained(tmp_path)
    assert_same_loss(new_run(tmp_path))


@pytest.mark.parametrize("family", ["llama3", "gpt2"])
def test_bf16_follows_fp32(new_run, tiny_model, family):
    run = new_run(tiny_model(family), settings={"train.precision": "bf16"})
    run.train()
    wanted = reference.train(run.model, BATCHES, SGD, CLIP)
    assert run.column("loss") == pytest.approx(wanted.losses, rel=5e-3)
    assert run.column("grad_norm") == pytest.approx(wanted.norms, rel=3e-2)
    assert transformers.AutoModelForCausalLM.from_pretrained(run.output / "model").dtype == torch.bfloat16


def test_bf16_keeps_updates_that_are_below_its_resolution(new_run, keel, tmp_path):
    run = new_run(settings={"train.precision": "bf16", "optimizer.lr": 1e-3})
    run.train()
    keel("export", run.output, tmp_path / "master", "--precision", "fp32")
    start, got = (reference.weights_of(reference.load_model(folder)) for folder in (run.model, tmp_path / "master"))
    wanted = reference.train(run.model, BATCHES, partial(torch.optim.SGD, lr=1e-3), CLIP).weights
    for name in wanted:
        assert (got[name] - wanted[name]).norm() < 0.1 * (wanted[name] - start[name]).norm(), name


@pytest.mark.parametrize("family", ["llama", "qwen3", "gpt2"])
def test_random_weights_have_the_statistics_of_transformers(new_run, tmp_path, family):
    config = reference.make_model(family, initializer_range=0.05).config
    config.save_pretrained(tmp_path)
    run = new_run(tmp_path, settings={"model.init": "random", "optimizer.lr": 0, "train.steps": 1})
    run.train()
    got = run.outcome().weights
    for name, wanted in reference.weights_of(transformers.AutoModelForCausalLM.from_config(config)).items():
        assert got[name].mean().item() == pytest.approx(wanted.mean().item(), abs=0.01), name
        assert got[name].std().item() == pytest.approx(wanted.std().item(), rel=0.15), name
        assert torch.equal(got[name] == 0, wanted == 0), name


def test_dropout_acts_in_training_alone(new_run, tiny_model):
    run = new_run(tiny_model("gpt2", attn_pdrop=0.3, resid_pdrop=0.3, embd_pdrop=0.3), BATCHES[0])
    assert_same_loss(run)
    run.train("optimizer.lr=0", "train.steps=40")
    model = reference.load_model(run.model).train()
    with torch.no_grad():
        wanted = torch.stack([reference.mean_loss(model, run.records) for _ in range(40)])
    got = torch.tensor(run.column("loss"))
    assert got.mean().item() == pytest.approx(wanted.mean().item(), abs=wanted.std().item())
    assert got.std().item() == pytest.approx(wanted.std().item(), rel=0.5)
