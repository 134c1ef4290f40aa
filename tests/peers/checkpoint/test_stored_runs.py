"""What earlier releases stored still opens. store_runs.py wrote the folders in stored/, which are never edited."""

import json
import shlex
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from runs import contents, only_error

STORED = Path(__file__).parents[1] / "stored"
RUNS = sorted(str(path.parent.relative_to(STORED)) for path in STORED.glob("*/*/wanted"))
# Their files give other samples today.
READ_DIFFERENTLY = ["126baa1/assistant-masks"]


def column(folder, key):
    return [json.loads(line).get(key) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def result_of(output):
    (path,) = output.glob("*/*model.safetensors")
    return load_file(path)


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_run_exports_and_resumes_as_it_did_in_its_release(keel, tmp_path, name):
    folder = shutil.copytree(STORED / name, tmp_path / "run")
    output, wanted = folder / "out", folder / "wanted"
    keel("export", "out", "export", cwd=folder)
    exported = [load_file(path) for path in (folder / "export/model.safetensors", wanted / "export.safetensors")]
    # Only merging adapters computes anything.
    torch.testing.assert_close(*exported, atol=1e-6 if "lora" in name else 0, rtol=0)
    if name in READ_DIFFERENTLY:
        return

    assert "Resuming from out/checkpoints/step-000003" in keel("train", "run.yaml", cwd=folder).stdout
    rounding = 2e-3 if "fp16" in name else 1e-5
    for key in ("step", "tokens", "skipped", "loss_scale"):
        assert column(output, key) == column(wanted, key)
    assert column(output, "lr") == pytest.approx(column(wanted, "lr"), rel=1e-12)
    assert column(output, "loss") == pytest.approx(column(wanted, "loss"), abs=rounding)
    torch.testing.assert_close(result_of(output), load_file(wanted / "result.safetensors"), atol=5 * rounding, rtol=0)


@pytest.mark.parametrize("name", [name for name in RUNS if "finished" in name])
def test_a_finished_run_is_known_as_finished(keel, tmp_path, name):
    folder = shutil.copytree(STORED / name, tmp_path / "run")
    assert "Finished 3 updates" in keel("train", "run.yaml", "train.steps=3", cwd=folder).stdout
    assert contents(folder / "out") == contents(STORED / name / "out")


@pytest.mark.parametrize("name", ["126baa1/assistant-masks", "126baa1/lora"])
def test_a_run_whose_samples_have_changed_is_refused_with_a_command_that_goes_on(keel, tmp_path, name):
    folder = shutil.copytree(STORED / name, tmp_path / "run")
    data = folder / "train.jsonl"
    data.write_text("".join(data.read_text().splitlines(keepends=True)[1:]))
    refusal = only_error(keel("train", "run.yaml", "output.dir=out", "eval={every: 2}", cwd=folder, status=2))
    assert "the training samples changed" in refusal
    assert "may read the same files differently" in refusal and "CHANGELOG.md" in refusal
    assert contents(folder / "out") == contents(STORED / name / "out")
    went_on = keel(*shlex.split(refusal.rpartition(": keel ")[2]), cwd=folder).stdout
    assert "Taking the weights of out/checkpoints/step-000003" in went_on
    assert column(folder / "out-2", "step") == [1, 2, 3, 4, 5, 6]


def test_the_best_checkpoint_of_a_stored_run_stays(keel, tmp_path):
    folder = shutil.copytree(STORED / "126baa1/muon", tmp_path / "run")
    with (folder / "out/metrics.jsonl").open("a") as metrics:
        metrics.write('{"step": 3, "eval_loss": 0.5}\n')
    keel("train", "run.yaml", "data.eval=train.jsonl", "eval.every=1", "checkpoint={every: 1, keep: 1}", cwd=folder)
    assert sorted(path.name for path in (folder / "out/checkpoints").iterdir()) == ["step-000003", "step-000006"]


def test_a_run_from_before_the_first_release_resumes(keel, tmp_path):
    folder = shutil.copytree(STORED / "version-1", tmp_path / "run")
    keel("export", "out", "halfway", cwd=folder)
    assert "Resuming from" in keel("train", "run.yaml", cwd=folder).stdout
    keel("train", "run.yaml", "output.dir=anew", cwd=folder)
    assert column(folder / "out", "loss") == pytest.approx(column(folder / "anew", "loss"), abs=1e-5)
    torch.testing.assert_close(result_of(folder / "out"), result_of(folder / "anew"), atol=1e-4, rtol=0)
