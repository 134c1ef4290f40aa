"""Bad input gets exit status 2 and one message, before training, with nothing written."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

import reference
from runs import only_error


def assert_refused(run, arguments, *phrases):
    message = only_error(run.train(*arguments, status=2))
    for phrase in phrases:
        assert phrase in message
    assert not (run.output / "metrics.jsonl").exists()
    assert not (run.output / "run.yaml").exists()


def edit_config(**fields):
    def edit(folder):
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | fields))

    return edit


def edit_bytes(name, change):
    return lambda folder: (folder / name).write_bytes(change((folder / name).read_bytes()))


def edit_norm(change):
    def edit(folder):
        tensors = {name: tensor.clone() for name, tensor in load_file(folder / WEIGHTS).items()}
        save_file(tensors | {"model.norm.weight": change(tensors["model.norm.weight"])}, folder / WEIGHTS)

    return edit


WEIGHTS = "model.safetensors"
DAMAGED_MODELS = {
    "no weights": (lambda folder: (folder / WEIGHTS).unlink(), [WEIGHTS, "model.init=random"]),
    "misnamed weights": (lambda folder: (folder / WEIGHTS).rename(folder / "pytorch_model.bin"), ["pytorch_model.bin"]),
    "truncated data": (edit_bytes(WEIGHTS, lambda data: data[:-10]), [WEIGHTS, "truncated"]),
    "truncated header": (edit_bytes(WEIGHTS, lambda data: data[:100]), [WEIGHTS, "truncated"]),
    "empty weights": (edit_bytes(WEIGHTS, lambda data: b""), [WEIGHTS, "truncated"]),
    "pointer": (edit_bytes(WEIGHTS, lambda data: b"version 1\noid sha256:00\n"), ["git lfs pull"]),
    "web page": (edit_bytes(WEIGHTS, lambda data: b"<!doctype html>"), [WEIGHTS, "not a safetensors file"]),
    "integer weights": (edit_norm(lambda weight: weight.to(torch.int8)), ["model.norm.weight", "I8"]),
    "no config": (lambda folder: (folder / "config.json").unlink(), ["no config.json"]),
    "broken config": (edit_bytes("config.json", lambda data: data[:-5]), ["config.json", "line"]),
    "architecture": (edit_config(model_type="bert"), ["model_type", "bert", "llama"]),
    "head": (edit_config(architectures=["LlamaForSequenceClassification"]), ["architectures", "LlamaForCausalLM"]),
    "rotary scaling": (edit_config(rope_parameters={"rope_type": "spiral"}), ["rope_type", "spiral", "longrope"]),
    "activation": (edit_config(hidden_act="mish"), ["hidden_act", "mish"]),
    "quantised": (edit_config(quantization_config={"bits": 4}), ["quantization_config"]),
    "other width": (edit_config(intermediate_size=64), ["mlp", "[32, 54]", "[32, 64]"]),
    "more layers": (edit_config(num_hidden_layers=5), ["lack", "model.layers.4"]),
    "settings by layer": (edit_config(per_layer_config={"1": {"hidden_act": "relu"}}), ["per_layer_config"]),
}


@pytest.mark.parametrize("damage", DAMAGED_MODELS)
def test_damaged_model(new_run, tiny_model, tmp_path, damage):
    edit, phrases = DAMAGED_MODELS[damage]
    folder = shutil.copytree(tiny_model(), tmp_path / "model")
    edit(folder)
    assert_refused(new_run(folder), [], *phrases)


@pytest.mark.parametrize("arguments", [[], ["-n", "2"]], ids=["one", "two"])
def test_missing_shard(new_run, tmp_path, arguments):
    reference.make_model("llama").save_pretrained(tmp_path, max_shard_size="40KB")
    shard = sorted(tmp_path.glob("model-*.safetensors"))[1]
    shard.unlink()
    assert_refused(new_run(tmp_path), arguments, shard.name, "missing")


@pytest.mark.parametrize("arguments", [[], ["-n", "2"]], ids=["one", "two"])
@pytest.mark.parametrize(
    ("line", "phrase"),
    [
        ('{"input_ids": [1, 2,', "train.jsonl:22"),
        ('{"input_ids": [1, 101], "labels": [1, 2]}', "101"),
        ('{"input_ids": [1, 2], "labels": [1]}', "labels"),
    ],
)
def test_broken_record(new_run, line, phrase, arguments):
    run = new_run()
    run.data.write_text(run.data.read_text() + line + "\n")
    assert_refused(run, arguments, "train.jsonl:22", phrase)


def test_text_for_a_model_with_no_tokenizer(new_run):
    assert_refused(new_run(records=[{"text": "hello"}]), [], "model.tokenizer")


def test_samples_longer_than_the_positions(new_run, tiny_model):
    assert_refused(new_run(tiny_model("gpt2", n_positions=16)), [], "data.seq_length", "16 or less")


def test_misspelt_key_in_the_file(new_run):
    assert_refused(new_run(settings={"optimizer.wieght_decay": 0.1}), [], "run.yaml:", "`optimizer.weight_decay`")


@pytest.mark.parametrize(
    ("arguments", "phrases"),
    [
        (["train.step=3"], ["train.step", "`train.steps`"]),
        (["train.steps=many"], ["train.steps", "whole number"]),
        (["data.eval=absent.jsonl"], ["absent.jsonl"]),
        (["train.precision=fp16", "loss_scaling.minimum=1e6"], ["loss_scaling.minimum", "loss_scaling.initial"]),
        (["device=cuda"], ["device=cpu"]),
        (["--no-such-flag"], ["no_such_flag", "remove it"]),
        (["parallel.tensor=2"], ["2 ranks", "-n 2"]),
        (["parallel.tensor=2", "parallel.pipeline=2", "-n", "6"], ["= 4 ranks", "6 ranks", "-n 4 or -n 8"]),
        (["parallel.tensor=3", "-n", "3"], ["4 attention heads", "1, 2 or 4"]),
        (["parallel.pipeline=5", "-n", "5"], ["5 stages", "4 layers"]),
        (["parallel.pipeline=2", "parallel.interleave=3", "-n", "2"], ["6 stages", "4 layers"]),
        (["parallel.zero=3", "parallel.shard_within=3", "-n", "4"], ["groups of 3", "1, 2 or 4"]),
        (["-n", "2", "--machines", "2"], ["--hostfile"]),
        (["model.style=gpt2"], ["model.style", "llama model"]),
    ],
    ids=lambda value: " ".join(value),
)
def test_bad_command_line(new_run, arguments, phrases):
    assert_refused(new_run(), arguments, *phrases)
