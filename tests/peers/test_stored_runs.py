"""What earlier releases stored still opens. Each folder in stored/ holds a run that one of them stopped halfway."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file


@pytest.mark.parametrize("stored", sorted((Path(__file__).parent / "stored").iterdir()), ids=lambda path: path.name)
def test_an_earlier_release_s_run_resumes(keel, tmp_path, stored):
    folder = shutil.copytree(stored, tmp_path / "run")
    keel("export", "out", "halfway", cwd=folder)
    assert "Resuming from" in keel("train", "run.yaml", cwd=folder).stdout
    keel("train", "run.yaml", "output.dir=anew", cwd=folder)

    def losses(name):
        return [json.loads(line)["loss"] for line in (folder / name / "metrics.jsonl").read_text().splitlines()]

    assert losses("out") == pytest.approx(losses("anew"), abs=1e-5)
    weights = [load_file(folder / name / "model/model.safetensors") for name in ("out", "anew")]
    torch.testing.assert_close(*weights, atol=1e-4, rtol=0)
