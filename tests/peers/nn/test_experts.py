"""Mixtures of experts beyond plain parity: the balance loss, making experts of a dense model, and freezing."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

import reference
from runs import BATCHES, CLIP, SGD, assert_matches, only_error


def balance_loss(model, records):
    """Summed over the layers, and averaged over the samples."""
    total = 0
    for record in records:
        for logits in model(torch.tensor([record["input_ids"]]), output_router_logits=True).router_logits:
            probabilities = logits.softmax(-1)
            experts = probabilities.shape[1]
            choices = probabilities.topk(model.config.num_experts_per_tok).indices
            shares = torch.bincount(choices.flatten(), minlength=experts) / choices.numel()
            total = total + experts * (shares * probabilities.mean(0)).sum()
    return total / len(records)


@pytest.mark.parametrize(
    ("family", "layers", "setting", "weight"),
    [
        ("mixtral", 4, "model.config.router_aux_loss_coef=0.4", 0.4 * 2 / 4),
        ("qwen3_moe", 3, "model.balance_loss=0.3", 0.3),
    ],
)
def test_the_balance_loss_follows_its_formula(new_run, tiny_model, family, layers, setting, weight, record_property):
    run = new_run(tiny_model(family))
    run.train(setting, "train.micro_batch=3")
    wanted = reference.train(run.model, BATCHES, SGD, CLIP, side_loss=lambda *given: weight * balance_loss(*given))
    assert_matches(run, wanted, record_property)
    first = balance_loss(reference.load_model(run.model), BATCHES[0]).item() / layers
    assert run.column("balance_loss")[0] == pytest.approx(first, rel=1e-5)
    assert run.column("least_expert_load")[0] < 1 < run.column("most_expert_load")[0]
    run.keel("report", run.output, "-o", run.folder / "report.html")
    assert "Load of the busiest expert" in (run.folder / "report.html").read_text()


def test_experts_that_are_stored_as_one_tensor(new_run, tiny_model, tmp_path):
    model = reference.load_model(tiny_model("mixtral"))
    shutil.copy(tiny_model("mixtral") / "config.json", tmp_path)
    save_file(model.state_dict(), tmp_path / "model.safetensors")
    assert "model.layers.0.mlp.experts.gate_up_proj" in load_file(tmp_path / "model.safetensors")
    run = new_run(tmp_path)
    assert run.evaluate()["eval_loss"] == pytest.approx(reference.mean_loss(model, run.records).item(), abs=1e-5)


@pytest.mark.filterwarnings("ignore:Initializing zero-element")
@pytest.mark.parametrize(
    ("family", "layers", "made", "with_experts"),
    [
        ("mistral", "all", "mixtral", {0, 1, 2, 3}),
        ("llama3", "sparse", "qwen2_moe", {0, 2}),
        ("qwen2", "second_half", "qwen2_moe", {2, 3}),
        ("qwen3", [1], "qwen3_moe", {1}),
    ],
)
def test_a_dense_model_turned_into_experts(new_run, tiny_model, family, layers, made, with_experts):
    run = new_run(tiny_model(family), settings={"model.experts": 4, "model.expert_layers": layers})
    run.train("-n", 2, "parallel.expert=2", f"data.eval={run.data}")
    dense_loss = reference.mean_loss(reference.load_model(run.model), BATCHES[0]).item()
    assert run.column("loss")[0] == pytest.approx(dense_loss, abs=1e-5)

    model = reference.load_model(run.output / "model")
    assert model.config.model_type == made
    assert {i for i, layer in enumerate(model.model.layers) if hasattr(layer.mlp, "experts")} == with_experts
    assert run.column("eval_loss") == pytest.approx([reference.mean_loss(model, run.records).item()], abs=1e-5)


@pytest.mark.parametrize(
    "arguments",
    ["", "-n 4 parallel.pipeline=2 parallel.zero=3 parallel.expert=2", "-n 4 parallel.tensor=2 parallel.zero=1"],
)
def test_frozen_parameters_stay_and_the_others_learn_as_in_pytorch(new_run, tiny_model, arguments, record_property):
    settings = {"model.trainable": ["layers.2.", "layers.3.*mlp", "lm_head"], "model.freeze": ["q_proj", "down_proj"]}
    run = new_run(tiny_model("mixtral"), settings=settings | {"optimizer.momentum": 0.5})
    run.train(*arguments.split(), "train.stop_after=1")
    run.train(*arguments.split())

    def is_trained(name):
        chosen = any(part in name for part in ("layers.2.", "layers.3.mlp", "lm_head"))
        return chosen and "q_proj" not in name and "down_proj" not in name

    def make_optimizer(groups):
        return SGD(groups, momentum=0.5)

    wanted = reference.train(run.model, BATCHES, make_optimizer, CLIP, prepare=reference.train_only(is_trained))
    assert_matches(run, wanted, record_property)
    start, end = reference.weights_of(reference.load_model(run.model)), run.outcome().weights
    assert {name for name in start if not torch.equal(start[name], end[name])} == set(filter(is_trained, start))


def test_what_is_frozen_has_no_gradient_and_no_optimizer_state(new_run):
    run = new_run(settings={"model.trainable": "lm_head", "optimizer.name": "adamw", "train.precision": "bf16"})
    plan = run.plan()
    parts, head = plan["rank_kinds"][0]["parts"], reference.VOCABULARY * 32
    assert (parts["weights"], parts["gradients"], parts["optimizer"]) == (2 * plan["parameters"], 4 * head, 12 * head)
    assert f"{head:,} of them trained" in run.train("optimizer.lr=0.01").stdout
    assert run.measured_tensor_bytes() <= plan["tensor_bytes"]
    manifest = json.loads(next(run.output.glob("checkpoints/*/manifest.json")).read_text())
    assert set(manifest["tensors"]) - set(manifest["frozen"]) == {"lm_head.weight"}


@pytest.mark.parametrize(
    ("family", "arguments", "words"),
    [
        ("llama", "parallel.expert=2 -n 2", "the model has no experts"),
        ("mixtral", "parallel.expert=3 -n 3", "It can be 1, 2 or 4"),
        ("mixtral", "parallel.expert=2", "use -n 2"),
        ("mixtral", "model.experts=4", "has experts already"),
        ("mixtral", "model.freeze=experts.1.", "all of a layer's experts alike"),
        ("gpt2", "model.experts=4", "biases"),
        ("llama", "model.experts=4 model.expert_layers=[4]", "0 to 3"),
        ("llama", "model.experts=2 model.experts_per_token=3", "Lower it to 2"),
        ("llama", "model.freeze=atention", "no parameter's name contains that"),
        ("llama", "model.freeze=weight", "no parameter to train"),
    ],
)
def test_refusals(new_run, tiny_model, family, arguments, words):
    assert words in only_error(new_run(tiny_model(family)).train(*arguments.split(), status=2))
