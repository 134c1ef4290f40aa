"""Weights that torch.save wrote, which keel must read as torch.load does, and never run."""

import argparse
import io
import json
import random
import shutil
import zipfile
from functools import partial

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from runs import only_error

BIN = "pytorch_model.bin"
STATES = "mp_rank_00_model_states.pt"


def save_legacy(value, path, **options):
    torch.save(value, path, _use_new_zipfile_serialization=False, **options)


def save_rezipped(value, path, compression=zipfile.ZIP_STORED):
    """By Python's zipfile, with every size and offset in the zip64 fields that a file over 4 GiB has."""
    torch.save(value, written := io.BytesIO())
    with pytest.MonkeyPatch.context() as patch, zipfile.ZipFile(written) as source:
        patch.setattr(zipfile, "ZIP64_LIMIT", 0)
        with zipfile.ZipFile(path, "w", compression) as target:
            for name in source.namelist():
                target.writestr(name, source.read(name))


def scattered(tensors):
    """The same values as views of one storage, each at an offset, and transposed or with gaps."""
    storage = torch.zeros(sum(2 * tensor.numel() + 3 for tensor in tensors.values()), dtype=torch.float32)
    views, start = {}, 0
    for number, (name, tensor) in enumerate(tensors.items()):
        room = storage[start + 3 : (start := start + 3 + 2 * tensor.numel())]
        if number % 3 == 0:
            view = room[::2].view(tensor.shape)
        elif number % 3 == 1:
            view = room[: tensor.numel()].view(tensor.shape[::-1]).permute(*range(tensor.ndim)[::-1])
        else:
            view = room[: tensor.numel()].view(tensor.shape)
        views[name] = view.copy_(tensor)
    return views


def in_training_state(tensors):
    return {
        "args": argparse.Namespace(lr=1e-4, sizes={1, 2}, name="x" * 5000, huge=-(2**70)),
        "np_rng_state": np.random.RandomState(0).get_state(),
        "random_rng_state": random.Random(0).getstate(),
        "torch_rng_state": torch.get_rng_state(),
        "module": {name: torch.nn.Parameter(tensor) for name, tensor in tensors.items()},
        "optimizer": {"state": {0: {"step": torch.tensor(3), "exp_avg": torch.ones(5).double()}}},
    }


def write_sharded(tensors, folder):
    files = {name: f"pytorch_model-{number % 2}.bin" for number, name in enumerate(tensors)}
    for file, save in zip(sorted(set(files.values())), (torch.save, save_legacy), strict=True):
        save({name: tensors[name] for name in tensors if files[name] == file}, folder / file)
    (folder / f"{BIN}.index.json").write_text(json.dumps({"weight_map": files}))


def write_iteration(tensors, folder):
    (folder / "160000").mkdir()
    (folder / "latest_checkpointed_iteration.txt").write_bytes(b"160000\r\n")
    save_legacy(in_training_state(tensors), folder / "160000" / STATES)


FORMS = {
    "zip": (torch.bfloat16, lambda tensors, folder: torch.save(tensors, folder / BIN)),
    "zip64": (torch.float32, lambda tensors, folder: save_rezipped(scattered(tensors), folder / BIN)),
    "legacy": (torch.float32, lambda tensors, folder: save_legacy(scattered(tensors), folder / BIN, pickle_protocol=4)),
    "sharded": (torch.float16, write_sharded),
    "iteration": (torch.float16, write_iteration),
    "states": (
        torch.float64,
        lambda tensors, folder: torch.save(in_training_state(tensors), folder / STATES, pickle_protocol=5),
    ),
}


@pytest.fixture
def unweighted(tiny_model, tmp_path):
    """A model's tensors, and its folder without them."""
    shutil.copy(tiny_model("gpt2") / "config.json", tmp_path)
    return load_file(tiny_model("gpt2") / "model.safetensors"), tmp_path


def weights_as_read(new_run, folder, *arguments):
    run = new_run(folder, settings={"train.steps": 1, "optimizer.lr": 0})
    run.train(*arguments)
    return load_file(run.output / "model/model.safetensors")


@pytest.mark.parametrize("form", FORMS)
def test_every_value_is_read(new_run, unweighted, form):
    dtype, write = FORMS[form]
    tensors, folder = unweighted
    tensors = {name: tensor.to(dtype) for name, tensor in tensors.items()}
    # As in transformers' files, the tied output layer shares the embedding's storage.
    write(tensors | {"lm_head.weight": tensors["transformer.wte.weight"]}, folder)
    got = weights_as_read(new_run, folder, *(["-n", 2, "parallel.tensor=2"] if form == "legacy" else []))
    torch.testing.assert_close(got, {name: tensor.float() for name, tensor in tensors.items()}, rtol=0, atol=0)


@pytest.mark.parametrize("save", [torch.save, save_legacy])
def test_nothing_in_a_pickle_is_run(new_run, unweighted, save):
    tensors, folder = unweighted
    marker = folder / "marker"

    class Marking:
        def __reduce__(self):
            return open, (str(marker), "w")

    save({"extra": Marking()} | tensors, folder / BIN)
    torch.testing.assert_close(weights_as_read(new_run, folder), tensors, rtol=0, atol=0)
    assert not marker.exists()
    torch.load(folder / BIN, weights_only=False)["extra"].close()
    assert marker.exists()


DAMAGE = {
    "zip cut short": (torch.save, lambda data: data[:-100], "truncated"),
    "legacy cut in its data": (save_legacy, lambda data: data[:-1], "truncated"),
    "legacy cut in its pickle": (save_legacy, lambda data: data[:500], "truncated"),
    "overwritten": (torch.save, lambda data: data[:100] + b"\xff" * 300 + data[400:], "damaged"),
    "pointer": (torch.save, lambda _: b"version 1\noid sha256:" + b"0" * 64, "git lfs pull"),
    "compressed": (partial(save_rezipped, compression=zipfile.ZIP_DEFLATED), bytes, "compressed"),
    "no state dict": (lambda tensors, path: torch.save(list(tensors.values()), path), bytes, "no state dict"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_gets_one_error(new_run, unweighted, damage):
    save, edit, phrase = DAMAGE[damage]
    tensors, folder = unweighted
    save(tensors, folder / BIN)
    (folder / BIN).write_bytes(edit((folder / BIN).read_bytes()))
    error = only_error(new_run(folder).train(status=2))
    assert BIN in error
    assert phrase in error
