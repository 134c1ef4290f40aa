"""Every family's bf16 gradients, against the error that transformers makes in bf16.

An error is a tensor's distance from its gradient in fp32, at the same bf16 weights. On one batch a few roundings make
most of it, so either side's can be three times the other's by chance. Each tensor is therefore judged by the geometric
mean of that ratio over many batches.
"""

import random
import re
import statistics
from collections import defaultdict

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import reference
import transformer_xl as xl
import vision

BATCHES = 12
# The weights stand still, and the momentum in each checkpoint is that update's gradient.
GRADIENTS = {
    "train.precision": "bf16",
    "train.steps": BATCHES,
    "train.global_batch": 1,
    "optimizer.lr": 0,
    "optimizer.clip": 0,
    "optimizer.momentum": 1e-30,
    "checkpoint.every": 1,
    "checkpoint.keep": 0,
    "data.seq_length": 64,
}
# Every token visits every expert, or the error would be that of whichever choice rounding happens to turn.
ALL_OF_EIGHT = {"num_experts_per_tok": 8, "topk_group": 4}
ALL_EXPERTS = {
    **{family: {"num_experts_per_tok": 4} for family in ("mixtral", "qwen3_5_moe", "qwen2_moe", "gpt_oss")},
    "qwen3_moe": {"num_experts_per_tok": 6},
    "gemma4_moe": {"top_k_experts": 4},
    "deepseek_v3": ALL_OF_EIGHT,
    "glm4_moe": ALL_OF_EIGHT,
}


def view_of(name, exported):
    """Some families' files stack the experts, which a checkpoint holds apart."""
    if name in exported:
        return exported[name]
    experts, number, projection, kind = re.fullmatch(r"(.*experts)\.(\d+)\.(\w+)_proj\.(\w+)", name).groups()
    stack = f"{experts}.{'down' if projection == 'down' else 'gate_up'}_proj"
    is_interleaved = stack + "_bias" in exported
    own = exported[stack + "_bias" * (kind == "bias")][int(number)]
    own = own.t() if is_interleaved else own
    if projection == "down":
        return own
    return own[int(projection == "up") :: 2] if is_interleaved else own.chunk(2)[projection == "up"]


def gradients_of_keel(run):
    """Of each update, with the names and shapes of the exported tensors."""
    run.train()
    exported = load_file(run.output / "model/model.safetensors")
    updates = []
    for shard in sorted(run.output.glob("checkpoints/step-*/*.safetensors")):
        updates.append(gradients := {name: torch.zeros(tensor.shape) for name, tensor in exported.items()})
        for key, box in load_file(shard).items():
            slot, _, place = key.partition("/")
            if slot == "velocity":
                name, corner = place.split("@")
                ranges = zip(map(int, corner.split(",")), box.shape, strict=True)
                view_of(name, gradients)[tuple(slice(first, first + size) for first, size in ranges)] = box
    assert len(updates) == BATCHES
    return updates


def as_transformers_holds_them(updates, folder):
    """It renames and joins stored tensors as it loads them. Loading each number's own place shows where that goes."""
    sizes = [tensor.numel() for tensor in updates[0].values()]
    parts = zip(updates[0].items(), torch.arange(float(sum(sizes))).split(sizes), strict=True)
    save_file({name: part.view_as(like).clone() for (name, like), part in parts}, folder / "model.safetensors")
    places = reference.weights_of(reference.load_model(folder))
    flat = (torch.cat([tensor.flatten() for tensor in update.values()]) for update in updates)
    return [{name: numbers[place.long()] for name, place in places.items()} for numbers in flat]


def gradients_of(loss, weights):
    gradients = torch.autograd.grad(loss, list(weights.values()), allow_unused=True)
    return {name: tensor.float() for name, tensor in zip(weights, gradients, strict=True) if tensor is not None}


def gradients_of_transformers(folder, records, dtype):
    config = transformers.AutoConfig.from_pretrained(folder)
    # Only the eager form has a soft cap or sinks.
    model = reference.load_model(folder, dtype, "eager" if config.model_type in ("gemma2", "gpt_oss") else "sdpa")
    return [gradients_of(reference.mean_loss(model, [record]), dict(model.named_parameters())) for record in records]


def assert_within_twice(ours, theirs, exact, record_property):
    ratios = defaultdict(list)
    for own, other, wanted in zip(ours, theirs, exact, strict=True):
        for name, gradient in wanted.items():
            if gradient.any():
                ratios[name].append(((own[name] - gradient).norm() / (other[name] - gradient).norm()).item())
            else:
                assert not own[name].any(), name
    means = {name: statistics.geometric_mean(each) for name, each in ratios.items()}
    record_property("median", statistics.median(means.values()))
    record_property("worst", max((mean, name) for name, mean in means.items()))
    assert {name: mean for name, mean in means.items() if not mean < 2} == {}


def assert_within_twice_transformers(run, records, record_property):
    ours = as_transformers_holds_them(gradients_of_keel(run), run.output / "model")
    theirs, exact = (gradients_of_transformers(run.model, records, dtype) for dtype in (torch.bfloat16, torch.float32))
    assert_within_twice(ours, theirs, exact, record_property)


def random_ids(count, seed):
    return random.Random(seed).choices(range(vision.IMAGE_ID), k=count)


@pytest.mark.parametrize("family", reference.FAMILIES | reference.RECENT_FAMILIES)
def test_text_gradients_are_within_twice_the_error(new_run, tmp_path, family, record_property):
    reference.make_model(family, **ALL_EXPERTS.get(family, {})).bfloat16().save_pretrained(tmp_path)
    records = [dict.fromkeys(["input_ids", "labels"], random_ids(40, seed)) for seed in range(BATCHES)]
    assert_within_twice_transformers(new_run(tmp_path, records, GRADIENTS), records, record_property)


@pytest.mark.parametrize("with_videos", [False, True], ids=["llava", "video_llava"])
def test_media_gradients_are_within_twice_the_error(new_run, tmp_path, with_videos, record_property):
    folder = vision.save_llava(tmp_path / "model", with_videos=with_videos)
    reference.load_model(folder, torch.bfloat16).save_pretrained(folder)
    ours, theirs = [], []
    for seed in range(BATCHES):
        picture, *frames = (vision.photograph(40, 30, 10 * seed + i) for i in range(1 + vision.FRAMES))
        picture.save(image := tmp_path / f"{seed}.png")
        files, slots = {"image": str(image)}, [vision.IMAGE_ID] * vision.PATCHES
        inputs = {"pixel_values_images" if with_videos else "pixel_values": vision.pixel_values([picture])}
        if with_videos:
            files["video"] = str(vision.save_video(tmp_path / f"{seed}.mkv", frames))
            inputs["pixel_values_videos"] = vision.pixel_values(frames)[None]
            slots += [vision.VIDEO_ID] * vision.FRAMES * (vision.PATCHES + 1)
        words = random_ids(14, seed)
        record = {"input_ids": slots + words, "labels": [-100] * len(slots) + words}
        ours.append(record | files)
        theirs.append(record | inputs)
    run = new_run(folder, ours, GRADIENTS | {"model.trainable": ["*", "tower"]})
    assert_within_twice_transformers(run, theirs, record_property)


def test_transformer_xl_gradients_are_within_twice_the_error(new_run, tmp_path, record_property):
    """transformers has dropped this family, so the peer is the version in plain PyTorch."""
    length = xl.CONFIG["max_position_embeddings"]
    start = {name: tensor.bfloat16().float() for name, tensor in xl.make_weights(xl.CONFIG).items()}
    records = [dict.fromkeys(["input_ids", "labels"], random_ids(BATCHES * length + 1, 0))]

    def gradients_in(dtype):
        weights = {name: tensor.to(dtype).detach().requires_grad_() for name, tensor in start.items()}
        memory = None
        for window in xl.cut_windows(records, length)[:BATCHES]:
            loss, memory = xl.loss_sum(weights, xl.CONFIG, window, memory)
            yield gradients_of(loss / length, weights)

    run = new_run(xl.save_model(tmp_path, start, xl.CONFIG), records, GRADIENTS | {"data.seq_length": length})
    theirs, exact = gradients_in(torch.bfloat16), gradients_in(torch.float32)
    assert_within_twice(gradients_of_keel(run), theirs, exact, record_property)
