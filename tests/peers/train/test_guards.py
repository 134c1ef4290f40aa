"""A bad number never reaches the weights, and is traced to its block and record."""

import pytest
import torch

import planted
import reference
from models.test_parity import CLIP, SGD
from planted import RARE, incidents, records_with_rare_token
from runs import SETTINGS, contents, only_error

LAYOUTS = {
    "one rank": "",
    "tensor, pipeline": "-n 4 parallel.tensor=2 parallel.pipeline=2 train.precision=fp16 loss_scaling.initial=64",
    "data, sequence": "-n 4 parallel.tensor=2 parallel.sequence=true parallel.zero=3 memory.recompute=full",
    "context": "-n 2 parallel.context=2 kernels=portable train.micro_batch=3",
}


@pytest.fixture(scope="module")
def infinite_row(tmp_path_factory):
    return planted.save(tmp_path_factory.mktemp("infinite"), planted.infinite_embedding)


@pytest.fixture(scope="module")
def ruinous(tmp_path_factory):
    return planted.save(tmp_path_factory.mktemp("ruinous"), planted.ruinous_gradient)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_infinite_embedding_is_traced_to_its_record(new_run, infinite_row, layout):
    run = new_run(infinite_row, records_with_rare_token([12], position=-2))
    done = run.train(*LAYOUTS[layout].split())
    (incident,) = incidents(run)
    wanted = {"version": 1, "step": 2, "kind": "non_finite", "block": "embedding", "pass": "forward"}
    assert incident == wanted | {"records": [f"{run.data}:12"], "message": incident["message"]}
    assert f"{run.data}:12 (token id {RARE})" in incident["message"]
    assert done.stderr.count(incident["message"]) == 1
    assert run.column("skipped") == [False, True, False]

    first, _, third = reference.in_batches(run.records, SETTINGS["train.global_batch"])
    got, wanted = run.outcome(), reference.train(run.model, [first, third], SGD, CLIP)
    assert got.losses[::2] == pytest.approx(wanted.losses, rel=1e-3 if "fp16" in LAYOUTS[layout] else 1e-5)
    assert sum(int((~weight.isfinite()).sum()) for weight in got.weights.values()) == 1


def test_an_overflow_inside_a_later_stage_names_each_record_and_leaves_the_scale(new_run, tmp_path):
    settings = {"train.precision": "fp16", "loss_scaling.hysteresis": 1, "loss_scaling.initial": 64}
    run = new_run(planted.save(tmp_path, planted.overflow_in_layer_2), records_with_rare_token([2, 6]), settings)
    run.train("-n", 2, "parallel.pipeline=2", "train.micro_batch=7", "train.stop_after=2")
    incident = incidents(run)[0]
    assert (incident["step"], incident["block"], incident["pass"]) == (1, "layer 2", "forward")
    assert incident["records"] == [f"{run.data}:2", f"{run.data}:6"]
    assert "bf16" in incident["message"]
    assert run.column("loss_scale") == [64, 64]


@pytest.mark.parametrize(
    ("plant", "block", "arguments"),
    [
        (planted.infinite_embedding, "embedding", ""),
        (planted.overflow_in_layer_2, "layer 2", "-n 2 parallel.context=2"),
    ],
)
def test_a_fault_in_a_packed_sample_is_traced_to_its_own_record(new_run, tmp_path, plant, block, arguments):
    # Each sample holds ten records, and the 17th is the 7th of the second.
    records = [{"input_ids": [5, RARE if line == 17 else line, 6, 7]} for line in range(1, 71)]
    settings = {"train.precision": "fp16", "data.pack": True, "train.stop_after": 1}
    run = new_run(planted.save(tmp_path, plant), records, settings)
    run.train(*arguments.split())
    (incident,) = incidents(run)
    assert (incident["block"], incident["records"]) == (block, [f"{run.data}:17"])
    assert f"token id {RARE}" in incident["message"]


# The 8th batch of two has the rare token.
RUINOUS_RUN = {"train.global_batch": 2, "train.steps": 24, "optimizer.lr": 0.1, "optimizer.clip": 0}
RUINOUS_RUN |= {"checkpoint.every": 1, "checkpoint.keep": 1, "guards.patience": 3}


def ruinous_records(*lines):
    records = records_with_rare_token(lines, count=48, position=0)
    for line in lines:
        records[line - 1]["labels"] = list(records[line - 1]["input_ids"])
    return records


@pytest.mark.parametrize("layout", ["", "-n 2 parallel.pipeline=2"])
def test_divergence_leaves_a_checkpoint_that_works(new_run, ruinous, layout):
    run = new_run(ruinous, ruinous_records(15), RUINOUS_RUN)
    error = only_error(run.train(*layout.split(), status=4))
    (kept,) = (run.output / "checkpoints").iterdir()
    assert "diverged" in error and str(kept) in error
    assert kept.name == "step-000007"
    assert run.evaluate()["eval_loss"] < 5
    spike = incidents(run)[0]
    assert (spike["step"], spike["kind"], spike["block"]) == (8, "gradient_spike", "head")
    assert "lm_head.weight" in spike["message"] and "optimizer.clip" in spike["message"]
    assert incidents(run)[-1]["kind"] == "diverged"


def test_a_rollback_equals_training_without_those_batches(new_run, ruinous):
    settings = RUINOUS_RUN | {"guards.rollbacks": 1, "checkpoint.every": 5}
    run = new_run(ruinous, ruinous_records(15), settings)
    arguments = ["-n", 2, "parallel.zero=2"]
    run.train(*arguments)
    assert run.column("step") == list(range(1, 25))
    left_out = [line["step"] for line in run.metrics() if line["skipped"]]
    assert left_out == list(range(8, left_out[-1] + 1)) and left_out[-1] < 14
    assert [incident["kind"] for incident in incidents(run)].count("rollback") == 1
    batches = [batch for step, batch in enumerate(reference.in_batches(run.records, 2), 1) if step not in left_out]
    wanted = reference.train(run.model, batches, lambda groups: torch.optim.SGD(groups, lr=0.1), 0)
    assert run.weight_error(wanted) < 1e-3


def test_rollbacks_are_bounded_across_a_resume(new_run, ruinous):
    settings = RUINOUS_RUN | {"guards.rollbacks": 1, "checkpoint.every": 0}
    run = new_run(ruinous, ruinous_records(15, 37), settings)
    run.train("train.stop_after=16")
    saved = contents(run.output / "checkpoints")
    assert "guards.rollbacks" in only_error(run.train(status=4))
    assert contents(run.output / "checkpoints") == saved
    run.train("guards.rollbacks=2")
    assert [line["skipped"] for line in run.metrics() if line["step"] in (7, 8, 18, 19, 24)] == [0, 1, 0, 1, 0]
    assert len({str(incident) for incident in incidents(run)}) == len(incidents(run))


def test_a_loss_that_stays_high_is_divergence(new_run):
    settings = {"optimizer.name": "adamw", "optimizer.lr": 10, "train.steps": 30, "guards.high_loss_patience": 5}
    run = new_run(settings=settings | {"checkpoint.every": 1})
    assert "blind guess" in only_error(run.train(status=4))
    assert run.column("skipped") == [False] * 6
    assert not list(run.output.glob("checkpoints/step-*"))


def test_a_stop_does_not_replace_a_good_checkpoint_with_ruined_weights(new_run):
    settings = {"optimizer.name": "adamw", "optimizer.lr": 10, "train.steps": 30, "schedule.warmup": 1}
    run = new_run(settings=settings | {"checkpoint.every": 1, "checkpoint.keep": 1})
    assert "blind guess" in run.train("train.stop_after=4").stderr
    assert sorted(folder.name for folder in (run.output / "checkpoints").iterdir()) == ["step-000001", "step-000004"]
    assert "good checkpoint is " + str(run.output / "checkpoints/step-000001") in only_error(
        run.train("guards.high_loss_patience=8", status=4)
    )


def test_a_run_that_ends_in_ruins_keeps_its_good_checkpoint(new_run):
    settings = {"optimizer.name": "adamw", "optimizer.lr": 10, "train.steps": 8, "schedule.warmup": 1}
    run = new_run(settings=settings | {"checkpoint.every": 1, "checkpoint.keep": 1})
    assert "step-000001" in only_error(run.train(status=4))
    assert not (run.output / "model").exists()


def test_a_rollback_that_leaves_no_update_is_no_success(new_run):
    settings = {"train.precision": "fp16", "loss_scaling.static": 1e9, "guards.rollbacks": 1, "guards.patience": 3}
    assert "no update is left" in only_error(new_run(settings=settings).train(status=4))


def test_harder_data_is_not_divergence(new_run):
    records = [{"input_ids": [5, 6] * 8}] * 40 + [{"input_ids": [5, word]} for word in range(10, 16)]
    settings = {"train.global_batch": 1, "train.steps": 46, "guards.high_loss_patience": 3, "guards.spike": 0}
    run = new_run(records=records, settings=settings | {"optimizer.lr": 0.2})
    run.train()
    losses = run.column("loss")
    assert min(losses[40:43]) > max(4.62, 2 * sum(losses[:40]) / 40)
    assert incidents(run) == []
