"""What a run may touch in its output folder, and what it must keep there."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from conftest import ROOT
from processes import ENDLESS
from runs import contents, only_error
from transports import C10D, MEMORY, MPI, name_of

SAVING = {"checkpoint.every": 1, "checkpoint.keep": 2, "output.plot": True, "output.tensorboard": True}


def saved_steps(output):
    return sorted(int(path.name.removeprefix("step-")) for path in (output / "checkpoints").iterdir())


def empty(folder):
    for path in folder.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()


@pytest.mark.parametrize(
    ("fate", "transport", "ranks"),
    [("moved", MPI, 2), ("moved", C10D, 2), ("removed", MEMORY, 2), ("removed", C10D, 2), ("emptied", MEMORY, 1)],
    ids=name_of,
)
def test_a_run_touches_only_the_folder_that_it_locked(new_run, program, fate, transport, ranks):
    run = new_run(settings=ENDLESS | SAVING)
    moved = run.folder / "moved"
    with transport.start(program, run, ranks) as first:
        first.wait_for_update()
        held = list(first.processes())
        subprocess.run(["kill", "-STOP", *map(str, held)], check=True)
        {"moved": lambda path: path.rename(moved), "removed": shutil.rmtree, "emptied": empty}[fate](run.output)
        run.train("train.steps=2")
        second = contents(run.output)
        subprocess.run(["kill", "-CONT", *map(str, held)], check=True)
        if fate == "moved":
            lines = (moved / "metrics.jsonl").read_text().count("\n")
            first.wait_for(lambda: (moved / "metrics.jsonl").read_text().count("\n") > lines + 3)
            first.process.terminate()
            assert first.end(0) == []
            assert saved_steps(moved)[-1] == (moved / "metrics.jsonl").read_text().count("\n")
        else:
            (message,) = first.end(1)
            assert f"{run.output} was removed or emptied" in message
    assert contents(run.output) == second


def test_the_best_checkpoint_stays_across_resumes(new_run):
    # It learns to repeat 5, which helps on the held-out sample only until it has lost all doubt.
    records = [{"input_ids": [5] * 8}]
    run = new_run(records=records, settings={"train.global_batch": 1, "train.steps": 12, "optimizer.lr": 0.3})
    held_out = run.folder / "held-out.jsonl"
    held_out.write_text('{"input_ids": [5, 5, 5, 9]}\n')
    settings = [f"data.eval={held_out}", "eval.every=1", "checkpoint.every=1", "checkpoint.keep=2"]
    run.train(*settings, "train.stop_after=10")
    run.train(*settings)
    losses = run.column("eval_loss")
    best = 1 + losses.index(min(losses))
    assert best < 9
    assert saved_steps(run.output) == [best, 11, 12]

    # Lower losses on other samples do not make it any worse.
    run.train(*settings, f"data.eval={run.data}", "train.steps=15")
    assert run.column("eval_loss")[-1] < min(losses)
    assert saved_steps(run.output) == [best, 14, 15]


def test_the_command_that_a_refusal_gives_has_no_credential(new_run, keel):
    run = new_run()
    flags = ["--model_name_or_path", run.model, "--train_file", run.data, "--output_dir", run.output, "--max_steps", 1]
    flags += ["--token", "hf_first", "--hub_token=hf_second", f"data.cache_dir={run.folder / 'cache'}"]
    run.train()
    refusal = only_error(keel("train", *flags, status=2))
    assert f"keel train --model_name_or_path {run.model} " in refusal and "data.cache_dir=" in refusal
    assert "hf_first" not in refusal and "hf_second" not in refusal


@pytest.fixture(scope="module")
def many_tensors(new_run, tiny_model):
    run = new_run(tiny_model("qwen3_moe", num_experts=100), settings={"train.steps": 1, "train.global_batch": 1})
    run.train()
    return run


def test_an_export_reads_in_proportion_to_the_checkpoint(many_tensors, program, tmp_path):
    with subprocess.Popen([program, "export", many_tensors.output, tmp_path, "--file-size", "20KB"]) as keel:
        os.waitid(os.P_PID, keel.pid, os.WEXITED | os.WNOWAIT)
        read = int(Path(f"/proc/{keel.pid}/io").read_text().split()[1])
    assert keel.returncode == 0
    # Once to verify it and once to copy it, and what the program reads as it starts.
    assert read < 3 * sum(map(len, contents(many_tensors.output / "checkpoints").values()))


def test_an_export_that_is_stopped_leaves_nothing(many_tensors, program, tmp_path):
    export = tmp_path / "export"
    command = [program, "export", many_tensors.output, export, "--file-size", "1KB"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as keel:
        while not export.exists():
            assert keel.poll() is None
        keel.terminate()
        assert b"Nothing was exported" in keel.communicate()[1]
    assert keel.returncode == -signal.SIGTERM
    assert not export.exists()


def test_thousands_of_small_tensors_stay_within_the_plan_on_a_resume(program):
    command = [sys.executable, ROOT / "bench/many_tensors.py", "--keel", program, "--layers", "6"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
