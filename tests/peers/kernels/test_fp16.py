"""fp16 and its loss scaling, against transformers in fp32 and PyTorch's GradScaler."""

import pytest
import torch

import planted
import reference
from models.test_parity import BATCHES, CLIP, SGD
from planted import incidents
from runs import only_error

FP16 = {"train.precision": "fp16"}


def master_weights(run):
    run.keel("export", run.output, run.folder / "master", "--precision", "fp32")
    return reference.weights_of(reference.load_model(run.folder / "master"))


def gradients_of(model, records, scale=1):
    (reference.mean_loss(model, records) * scale).backward()
    return {name: weight.grad.float() / scale for name, weight in model.named_parameters()}


def worst_error(got, wanted):
    return torch.stack([(got[name] - wanted[name]).norm() / wanted[name].norm() for name in wanted]).max().item()


@pytest.mark.parametrize(
    ("family", "arguments"),
    [
        ("llama", ""),
        ("gpt2", "kernels=portable"),
        ("qwen3", "-n 4 parallel.pipeline=2 parallel.context=2 parallel.zero=1 memory.recompute=full"),
    ],
)
def test_gradients_agree_with_transformers(new_run, tiny_model, family, arguments, record_property):
    # One unclipped SGD update at a rate of 1 subtracts the gradient.
    settings = {"train.steps": 1, "optimizer.lr": 1, "optimizer.clip": 0, "loss_scaling.static": 1024}
    run = new_run(tiny_model(family), settings=FP16 | settings)
    run.train(*arguments.split())
    start, end = reference.weights_of(reference.load_model(run.model)), master_weights(run)
    wanted = gradients_of(reference.load_model(run.model), BATCHES[0])
    theirs = gradients_of(reference.load_model(run.model).half(), BATCHES[0], scale=1024)
    record_property("keel", error := worst_error({name: start[name] - end[name] for name in start}, wanted))
    record_property("transformers in fp16", their_error := worst_error(theirs, wanted))
    assert error < min(1e-2, 1.25 * their_error)


def test_clipped_updates_follow_fp32(new_run, tiny_model, record_property):
    arguments = "-n 4 parallel.tensor=2 parallel.sequence=true parallel.zero=2 memory.offload=optimizer"
    run = new_run(tiny_model("llama3"), settings=FP16)
    run.train(*arguments.split())
    wanted = reference.train(run.model, BATCHES, SGD, CLIP)
    assert run.column("loss") == pytest.approx(wanted.losses, rel=1e-3)
    assert run.column("grad_norm") == pytest.approx(wanted.norms, rel=5e-3)
    start = reference.weights_of(reference.load_model(run.model))
    record_property("weights", error := reference.worst_weight_error(master_weights(run), wanted.weights, start))
    assert error < 0.01


def test_the_scale_moves_as_grad_scalers_does_and_survives_a_resume(new_run):
    settings = {"loss_scaling.initial": 2**22, "loss_scaling.window": 3, "loss_scaling.hysteresis": 1}
    run = new_run(settings=FP16 | settings | {"train.steps": 30, "optimizer.lr": 0.01})
    run.train("train.stop_after=14")
    run.train()
    scaler = torch.amp.GradScaler("cpu", init_scale=2**22, growth_interval=3)
    weight = torch.nn.Parameter(torch.zeros(()))
    optimizer = torch.optim.SGD([weight])
    for line in run.metrics():
        assert line["loss_scale"] == scaler.get_scale()
        assert line["loss"] is not None and (line["grad_norm"] is None) == line["skipped"]
        optimizer.zero_grad()
        scaler.scale(weight * (torch.inf if line["skipped"] else 1)).backward()
        scaler.step(optimizer)
        scaler.update()
    assert any(run.column("skipped")[14:]) and not all(run.column("skipped")[14:])
    assert incidents(run) == []
    run.keel("report", run.output, "-o", page := run.folder / "report.html")
    assert "Loss scale" in page.read_text()


def test_a_static_scale_that_overflows_is_named(new_run):
    run = new_run(settings=FP16 | {"loss_scaling.static": 2**30, "guards.patience": 2})
    error = only_error(run.train(status=4))
    assert "diverged" in error and "Lower loss_scaling.static" in error
    assert [incident["kind"] for incident in incidents(run)] == ["overflow", "overflow", "diverged"]


def test_a_sliding_scale_is_traced_to_its_block(new_run, tmp_path):
    def plant(weights):
        # Normalising so small a vector magnifies its gradient.
        weights["model.embed_tokens.weight"][planted.RARE] *= 1e-3

    records = planted.records_with_rare_token(range(3, 22), position=0)
    settings = FP16 | {"train.global_batch": 1, "train.steps": 9, "loss_scaling.initial": 4096, "optimizer.lr": 0}
    run = new_run(planted.save(tmp_path, plant, rms_norm_eps=1e-12), records, settings)
    run.train()
    (incident,) = incidents(run)
    assert (incident["kind"], incident["block"], incident["pass"]) == ("sliding_scale", "layer 0", "backward")
    assert incident["records"] == [f"{run.data}:{incident['step']}"]
    assert "from 4096 to 256" in incident["message"]
    assert run.column("loss_scale")[:7] == [4096, 4096, 4096, 4096, 2048, 1024, 512]


def test_attention_scores_and_norms_may_pass_the_range_of_fp16(new_run, tmp_path):
    def plant(weights):
        weights["model.embed_tokens.weight"] *= 4000
        for name in ("q_proj", "k_proj"):
            weights[f"model.layers.0.self_attn.{name}.weight"] *= 1000

    run = new_run(planted.save(tmp_path, plant), settings=FP16)
    wanted = reference.mean_loss(reference.load_model(run.model), run.records).item()
    assert run.evaluate()["eval_loss"] == pytest.approx(wanted, rel=1e-3)


def test_the_gradients_of_unlikely_tokens_do_not_underflow(new_run, tiny_model, record_property):
    # No record has a token above 100, so those tokens' logits have gradients of about 1 / (30,000 x 1,000 tokens).
    settings = {"loss_scaling.static": 1, "train.steps": 1, "train.global_batch": 25, "optimizer.clip": 0}
    model = tiny_model("llama", vocab_size=30_000, num_hidden_layers=1)
    records = [
        {"input_ids": ids, "labels": ids}
        for ids in torch.randint(101, (25, 40), generator=torch.manual_seed(0)).tolist()
    ]
    run = new_run(model, records, FP16 | settings | {"optimizer.lr": 4})
    run.train()
    start, got = reference.load_model(model).lm_head.weight[101:], master_weights(run)["lm_head.weight"][101:]
    wanted = reference.train(model, [run.records], lambda groups: torch.optim.SGD(groups, lr=4), 0)
    change = wanted.weights["lm_head.weight"][101:] - start
    record_property("error", error := ((got - start - change).norm() / change.norm()).item())
    assert error < 0.01
