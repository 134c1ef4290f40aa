"""Checkpoints, resuming, and what a run does to its output folder."""

import json
import shutil
import subprocess
import sys

import pytest

import reference
from conftest import ROOT
from runs import contents, only_error, write_records
from transports import C10D, MEMORY, MPI, name_of

LONG_RUN = {
    "optimizer.name": "adamw",
    "optimizer.lr": 0.01,
    "optimizer.weight_decay": 0.1,
    "schedule.kind": "cosine",
    "schedule.warmup": 2,
    "model.dropout": 0.1,
    "data.shuffle": True,
    "train.global_batch": 8,
    "train.steps": 5,
}


def assert_identical(run, unbroken):
    assert run.metrics() == unbroken.metrics()
    assert contents(run.output / "model") == contents(unbroken.output / "model")
    last = sorted((unbroken.output / "checkpoints").iterdir())[-1]
    assert contents(run.output / "checkpoints" / last.name) == contents(last)


@pytest.mark.parametrize(
    ("transport", "ranks", "arguments"),
    [
        (MEMORY, 1, ""),
        (MEMORY, 1, "train.precision=bf16"),
        (MEMORY, 2, ""),
        (MEMORY, 4, "parallel.zero=3 parallel.pipeline=2"),
        (MPI, 2, "parallel.pipeline=2"),
        (C10D, 2, "parallel.zero=3"),
    ],
    ids=name_of,
)
def test_stopping_at_every_update_changes_no_bit(new_run, tiny_model, transport, ranks, arguments):
    unbroken, run = (new_run(tiny_model("gpt2"), settings=LONG_RUN | {"eval.every": 2}) for _ in range(2))
    arguments = [*arguments.split(), f"data.eval={run.data}"]
    transport.train(unbroken, ranks, *arguments)
    for step in range(1, 5):
        transport.train(run, ranks, *arguments, f"train.stop_after={step}")
        assert run.column("step")[-1] == step
        assert not (run.output / "model").exists()
    transport.train(run, ranks, *arguments)
    assert_identical(run, unbroken)
    assert [line["step"] for line in run.metrics() if "eval_loss" in line] == [2, 4, 5]


@pytest.mark.parametrize("on_disk", [False, True])
def test_copies_of_a_shard_give_each_other_every_bit_that_they_read(new_run, on_disk):
    unbroken, run = (new_run(settings=LONG_RUN | {"train.steps": 2}) for _ in range(2))
    arguments = ["-n", 3, "parallel.zero=0", "train.precision=bf16", "optimizer.name=muon"]
    if on_disk:
        arguments += ["memory.offload=all", f"memory.offload_dir={run.folder / 'offload'}"]
    unbroken.train(*arguments)
    run.train(*arguments, "train.stop_after=1")
    run.train(*arguments)
    assert_identical(run, unbroken)


@pytest.mark.parametrize("layout", ["zero2", "simulated"])
def test_a_short_soak(program, layout):
    soak = [ROOT / "scripts/soak.py", "--program", program, "--layouts", layout, "--rounds", "3"]
    done = subprocess.run([sys.executable, *soak, "--faults", "kill", "limit", "flip"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_old_checkpoints_are_pruned(new_run):
    run = new_run(settings={"train.steps": 8, "checkpoint.every": 3, "checkpoint.keep": 2})
    run.train()
    assert sorted(path.name for path in (run.output / "checkpoints").iterdir()) == ["step-000006", "step-000008"]


def test_what_a_crash_left_after_the_checkpoint_is_redone(new_run):
    settings = LONG_RUN | {"checkpoint.every": 2}
    unbroken, run = (new_run(settings=settings) for _ in range(2))
    unbroken.train()
    run.train("train.stop_after=4")
    (run.output / "checkpoints/step-000004").rename(run.output / "checkpoints/step-000004.partial")
    with (run.output / "metrics.jsonl").open("a") as metrics:
        metrics.write('{"step": 5, "lo')
    run.train()
    assert_identical(run, unbroken)
    assert not list(run.output.rglob("*.partial"))


def test_a_finished_run_is_left_alone_and_can_be_extended(new_run):
    run = new_run()
    run.train()
    (run.output / "model/README.md").write_text("My model card")
    before = contents(run.output)
    assert "had already reached its end. To go on, raise train.steps" in run.train().stdout
    assert contents(run.output) == before

    longer = new_run(settings={"train.steps": 5})
    longer.train()
    run.train("train.steps=5")
    assert run.metrics() == longer.metrics()
    assert run.weight_error(longer.outcome()) == 0
    assert (run.output / "model/README.md").read_text() == "My model card"
    run.train("train.steps=5", "train.precision=bf16")
    assert json.loads((run.output / "model/config.json").read_text())["dtype"] == "bfloat16"
    assert "already at update 5" in only_error(run.train(status=2))


def test_the_recorded_run_file_resumes_the_run(new_run, keel):
    unbroken, run = (new_run(settings=LONG_RUN) for _ in range(2))
    unbroken.train()
    run.train("data.train=train.jsonl", "output.dir=out", "train.stop_after=2", cwd=run.folder)
    keel("train", run.output / "run.yaml", "train.stop_after=null")
    assert_identical(run, unbroken)


def test_a_different_run_is_refused(new_run, tiny_model):
    run = new_run()
    run.train("train.stop_after=1")
    before = contents(run.output)
    other_data = write_records(run.folder / "other.jsonl", reference.make_records(seed=1))
    for override, reason in [
        ("optimizer.lr=0.25", "optimizer.lr (the command line) is 0.25 but was 0.5"),
        (f"data.train={other_data}", "training samples changed"),
        (f"model.path={tiny_model('qwen2')}", "config.json changed"),
    ]:
        refusal = only_error(run.train(override, status=2))
        assert reason in refusal
        # An upgrade can change how files are read, but not a value that the user gave.
        assert ("If you changed nothing" in refusal) == reason.endswith("changed")
    assert contents(run.output) == before


def test_a_run_that_died_before_its_first_checkpoint_keeps_its_folder(new_run):
    run = new_run()
    run.train("train.stop_after=2")
    shutil.rmtree(run.output / "checkpoints")
    before = contents(run.output)
    assert "holds a different run" in only_error(run.train("optimizer.lr=0.25", status=2))
    assert contents(run.output) == before
    # With no update made there is nothing to lose.
    (run.output / "metrics.jsonl").write_text("")
    run.train("optimizer.lr=0.25")
    assert run.column("lr") == [0.25] * 3


@pytest.mark.parametrize("name", ["run.yaml", "metrics.jsonl", "training_loss.png", "model/config.json"])
def test_files_of_others_are_not_overwritten(new_run, name):
    run = new_run()
    (run.output / name).parent.mkdir(parents=True)
    (run.output / name).write_text("mine")
    assert "was not written by keel" in only_error(run.train(status=2))
    assert list(contents(run.output).values()) == [b"mine"]


def test_a_model_whose_checkpoints_are_gone_is_not_overwritten(new_run):
    run = new_run()
    run.train()
    assert "would rewrite" in only_error(run.train(f"model.path={run.output / 'model'}", status=2))
    shutil.rmtree(run.output / "checkpoints")
    assert "finished run" in only_error(run.train(status=2))
