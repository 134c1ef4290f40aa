"""Models that see images and videos."""

import os
import random

import pytest
import torch
import transformers
from PIL import Image, ImageDraw
from safetensors.torch import load_file

import reference
import vision
from runs import CLIP, SGD, assert_matches, only_error
from vision import FRAMES, IMAGE_ID, PATCHES, VIDEO_ID

LONG = {"data.seq_length": 64}


def make_records(folder, image_name="pixel_values", with_videos=False):
    """As keel takes them, and as transformers does. Some have two images, and some no media."""
    generator = random.Random(0)
    ours, theirs = [], []
    for number in range(21):
        words = [generator.randrange(IMAGE_ID) for _ in range(generator.randint(4, 14))]
        files, inputs, slots = {}, {}, []
        if with_videos and number % 4 == 1:
            frames = [vision.photograph(40, 30, 100 * number + i) for i in range(6)]
            files["video"] = vision.save_video(folder / f"{number}.mkv", frames).name
            inputs["pixel_values_videos"] = vision.pixel_values(vision.evenly_spaced(frames))[None]
            slots += [VIDEO_ID] * FRAMES * (PATCHES + 1)
        if pictures := [vision.photograph(30 + number, 35, 2 * number + i) for i in range(number % 3 - bool(files))]:
            files["image"] = [f"{number}-{i}.png" for i in range(len(pictures))]
            for picture, name in zip(pictures, files["image"], strict=True):
                picture.save(folder / name)
            inputs[image_name] = vision.pixel_values(pictures)
            slots += [IMAGE_ID] * PATCHES * len(pictures)
        record = {"input_ids": words[:2] + slots + words[2:], "labels": [-100] * (2 + len(slots)) + words[2:]}
        ours.append(record | files)
        theirs.append(record | inputs)
    return ours, reference.in_batches(theirs, 7)


def in_folder(folder):
    return LONG | {"data.image_dir": folder, "data.video_dir": folder}


def outside_towers(name):
    return "tower" not in name


@pytest.mark.parametrize(
    ("family", "arguments"),
    [
        ("llama3", ""),
        ("llama", "kernels=portable"),
        ("qwen3_moe", "-n 4 parallel.tensor=2 parallel.sequence=true parallel.expert=2 parallel.zero=3"),
        ("mixtral", "-n 4 parallel.context=2 parallel.pipeline=2 memory.recompute=full"),
    ],
)
def test_llava_matches_transformers(new_run, tmp_path, family, arguments, record_property):
    records, batches = make_records(tmp_path)
    run = new_run(vision.save_llava(tmp_path / "model", family), records, in_folder(tmp_path))
    run.train(*arguments.split())
    wanted = reference.train(run.model, batches, SGD, CLIP, prepare=reference.train_only(outside_towers))
    assert_matches(run, wanted, record_property)
    assert run.measured_tensor_bytes() <= run.plan(*arguments.split())["tensor_bytes"]


@pytest.mark.parametrize("arguments", ["", "-n 4 parallel.tensor=2 parallel.context=2 parallel.zero=2"])
def test_video_llava_with_trained_towers_matches_transformers(new_run, tmp_path, arguments, record_property):
    records, batches = make_records(tmp_path, "pixel_values_images", with_videos=True)
    settings = in_folder(tmp_path) | {"model.trainable": ["*", "tower"], "model.freeze": "tower*k_proj.bias"}
    run = new_run(vision.save_llava(tmp_path / "model", with_videos=True), records, settings)
    run.train(*arguments.split())
    # A key's bias has no effect, so its gradient is rounding alone.
    trained = reference.train_only(lambda name: "k_proj.bias" not in name)
    assert_matches(run, reference.train(run.model, batches, SGD, CLIP, prepare=trained), record_property)
    assert run.measured_tensor_bytes() <= run.plan(*arguments.split())["tensor_bytes"]


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    """A language model and two towers, as settings, and the video tower itself."""
    folder = tmp_path_factory.mktemp("parts")
    vision.save_tower(folder / "image")
    settings = {"model.vision_tower": folder / "image", "model.video_tower": folder / "video"}
    return vision.save_language_model(folder / "text"), settings, vision.save_tower(folder / "video", timed=True)


def test_an_assembled_model_loads_in_transformers_and_says_the_same(new_run, parts, tmp_path):
    text, towers, _ = parts
    vision.photograph(50, 40).save(file := tmp_path / "a.png")
    records = [{"prompt": "What is <image>?", "text": " A boat.", "image": str(file)}]
    settings = {"model.vision_tower": towers["model.vision_tower"], "train.steps": 20, "optimizer.lr": 0.1}
    run = new_run(text, records, LONG | settings)
    run.train(f"data.eval={run.data}")

    model = reference.load_model(run.output / "model")
    tokenizer = transformers.AutoTokenizer.from_pretrained(run.output / "model")
    prompt = tokenizer.encode("What is ") + [model.config.image_token_id] * PATCHES + tokenizer.encode("?")
    answer = [*tokenizer.encode(" A boat."), 256]
    pixels = vision.pixel_values([Image.open(file)], vision.CLIPImageProcessorPil.from_pretrained(run.output / "model"))
    record = {"input_ids": prompt + answer, "labels": [-100] * len(prompt) + answer, "pixel_values": pixels}
    assert run.column("eval_loss") == pytest.approx([reference.mean_loss(model, [record]).item()], abs=1e-5)
    wanted = model.generate(torch.tensor([prompt]), pixel_values=pixels, max_new_tokens=8, do_sample=False)
    said = run.keel("generate", run.output, "--prompt", "What is <image>?", "--image", file, "--max-tokens", 8).stdout
    assert said == tokenizer.decode(wanted[0, len(prompt) :], skip_special_tokens=True) + "\n"


def test_attention_across_frames(new_run, parts, tmp_path):
    text, towers, video_tower = parts
    frames = [vision.photograph(40, 30, i) for i in range(FRAMES)]
    ids = [5, -201, 6, 7, 8]
    record = {"input_ids": ids, "labels": ids, "video": str(vision.save_video(tmp_path / "a.mkv", frames))}
    settings = {"model.trainable": "video_tower", "train.steps": 1, "optimizer.clip": 0, "optimizer.lr": 1}
    run = new_run(text, [record], LONG | towers | settings)
    run.train()

    saved = load_file(run.output / "model/model.safetensors")
    x = video_tower(vision.pixel_values(frames), output_hidden_states=True).hidden_states[-2].flatten(0, 1)
    x = (
        torch.nn.functional.gelu(x @ saved["video_projector.linear_1.weight"].T)
        @ saved["video_projector.linear_2.weight"].T
    )
    language = reference.load_model(text)
    words = language.get_input_embeddings()(torch.tensor([5, 6, 7, 8]))
    labels = torch.tensor([[-100] * (1 + len(x)) + [6, 7, 8]])
    loss = language(inputs_embeds=torch.cat([words[:1], x, words[1:]])[None], labels=labels).loss
    loss.backward()
    assert run.column("loss") == pytest.approx([loss.item()], abs=1e-5)
    start = {name: tensor for name, tensor in video_tower.named_parameters() if tensor.grad is not None}
    wanted = {name: tensor - tensor.grad for name, tensor in start.items()}
    assert "encoder.layers.1.temporal_embedding" in wanted
    got = {name: saved[f"video_tower.vision_model.{name}"] for name in wanted}
    assert reference.worst_weight_error(got, wanted, start) < 1e-3


COLOURS = {"r": (230, 30, 30), "g": (30, 230, 30), "b": (40, 40, 240)}
MOVES = {"<": -1, ">": 1}


def draw_square(colour, x, y):
    picture = Image.new("RGB", (vision.SIDE, vision.SIDE))
    ImageDraw.Draw(picture).rectangle((x - 4, y - 4, x + 4, y + 4), COLOURS[colour])
    return picture


def draw_scenes(folder, x, y):
    """Images whose answer is a square's colour, and videos whose answer is that and the way it moves."""
    scenes = []
    for colour in COLOURS:
        draw_square(colour, x, y).save(file := folder / f"{x}-{y}{colour}.png")
        scenes.append(("image", file, colour))
        for move, way in MOVES.items():
            frames = [draw_square(colour, x + way * step, y) for step in (-6, -2, 2, 6)]
            frames[0].save(file := folder / f"{x}-{y}{colour}{way}.gif", save_all=True, append_images=frames[1:])
            scenes.append(("video", file, colour + move))
    return scenes


def conversation(question, answer):
    return {"conversations": [{"from": "human", "value": question}, {"from": "gpt", "value": answer}]}


def test_ranks_that_lack_a_modality_train_experts_under_zero_3(new_run, parts, tmp_path):
    text, towers = vision.save_language_model(tmp_path / "text", num_hidden_layers=2), parts[1]
    unseen = draw_scenes(tmp_path, 11, 12)
    seen = [scene for x in (10, 12, 13) for y in (10, 11, 13) for scene in draw_scenes(tmp_path, x, y)]
    records = [conversation(f"<{kind}>", answer) | {kind: str(file)} for kind, file, answer in seen]
    records += [conversation("1+1", "2")] * 12
    settings = {"model.experts": 4, "data.template": {"user": "{content}?", "assistant": "{content}{eos}"}}
    # With a sample or two for each rank, most ranks of an update lack images, or videos, or both.
    settings |= {
        "train.steps": 300,
        "train.global_batch": 7,
        "train.micro_batch": 2,
        "data.shuffle": True,
        "schedule.kind": "cosine",
    }
    settings |= {"optimizer.name": "adamw", "optimizer.lr": 0.005, "optimizer.eps": 1e-5, "schedule.warmup": 10}
    alone, run = (new_run(text, records, LONG | towers | settings) for _ in range(2))
    alone.train("train.stop_after=5")
    run.train("-n", 4, "parallel.zero=3", "parallel.expert=2")
    assert len(run.column("loss")) == 300
    assert run.column("loss")[:5] == pytest.approx(alone.column("loss"), rel=1e-5)
    assert run.column("grad_norm")[:5] == pytest.approx(alone.column("grad_norm"), rel=1e-4)

    def describe(kind, file):
        return run.keel("generate", run.output, "--prompt", f"<{kind}>", f"--{kind}", file, "--max-tokens", 3).stdout

    assert [describe(kind, file) for kind, file, _ in unseen] == [answer + "\n" for _, _, answer in unseen]


def test_three_stages(new_run, parts, tmp_path):
    text, towers, _ = parts
    records = [{"prompt": "?", "text": said, kind: str(file)} for kind, file, said in draw_scenes(tmp_path, 12, 12)]
    stages = [
        towers | {"model.trainable": "projector"},
        {},
        {"model.experts": 4, "model.trainable": ["mlp", "projector"]},
    ]
    model, weights, changes = text, load_file(text / "model.safetensors"), []
    weights = {f"language_model.{name}": tensor for name, tensor in weights.items()}
    for settings in stages:
        run = new_run(model, records, LONG | settings)
        run.train()
        model, before, weights = run.output, weights, load_file(run.output / "model/model.safetensors")
        changes.append(
            {name for name in before.keys() & weights.keys() if not torch.equal(before[name], weights[name])}
        )
    assert not changes[0]
    assert changes[1] == {name for name in before if "tower" not in name}
    assert changes[2] == {name for name in changes[1] if "projector" in name or ".1.mlp" in name or ".3.mlp" in name}


def test_bad_media_are_named_and_skipped_or_refused(new_run, tmp_path):
    records, _ = make_records(tmp_path)
    model = vision.save_llava(tmp_path / "model")
    clean = new_run(
        model, [record for line, record in enumerate(records, 1) if line not in (2, 5, 8)], in_folder(tmp_path)
    )
    clean.train()
    (tmp_path / "1-0.png").rename(tmp_path / "away.png")
    (tmp_path / "4-0.png").write_bytes((tmp_path / "4-0.png").read_bytes()[:200])
    records[7]["image"] *= 2
    run = new_run(model, records, in_folder(tmp_path))

    assert f"train.jsonl:2: the image {tmp_path}/1-0.png is missing" in only_error(
        run.train("data.unusable=refuse", "-n", 2, status=2)
    )
    warnings = run.train("-n", 2).stderr
    for words in (
        "skipped 3 records",
        "1-0.png is missing), 5 (",
        "4-0.png is damaged",
        "8 (it has 2 images, but 9 <image>",
    ):
        assert words in warnings
    assert run.column("loss") == pytest.approx(clean.column("loss"), rel=1e-5)
    (tmp_path / "away.png").rename(tmp_path / "1-0.png")
    assert "1-0.png" not in run.keel("check", run.file, "--samples", 0).stdout
    assert "more than data.max_pixels" in run.keel("check", run.file, "data.max_pixels=1500").stdout


def test_all_ranks_leave_out_a_file_that_spoils_after_the_audit(new_run, tmp_path):
    records, _ = make_records(tmp_path)
    model = vision.save_llava(tmp_path / "model")
    run = new_run(model, records[:7], in_folder(tmp_path))
    clean = new_run(model, records[:1] + records[2:7], in_folder(tmp_path))
    clean.train()
    run.keel("check", run.file)
    vision.spoil_unnoticed(tmp_path / "1-0.png")
    done = run.train("-n", 4, "parallel.pipeline=2", "parallel.zero=3")
    assert f"train.jsonl:2: the image {tmp_path}/1-0.png" in done.stderr
    assert run.column("loss") == pytest.approx(clean.column("loss"), rel=1e-5)


def test_another_picture_in_a_files_place_stops_the_run(new_run, tmp_path):
    records, _ = make_records(tmp_path)
    run = new_run(vision.save_llava(tmp_path / "model"), records[:7], in_folder(tmp_path))
    picture, other = tmp_path / "1-0.png", (tmp_path / "2-0.png").read_bytes()
    # With the same size and time, as the audit saw them, only training can notice.
    size = max(picture.stat().st_size, len(other))
    picture.write_bytes(picture.read_bytes().ljust(size, b"\0"))
    run.keel("check", run.file)
    before = picture.stat()
    picture.write_bytes(other.ljust(size, b"\0"))
    os.utime(picture, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert f"train.jsonl:2: the image {picture} has changed" in only_error(run.train(status=2))


def test_pictures_are_never_dropped_in_silence(new_run, parts):
    text, towers, _ = parts
    asked = {"prompt": "<image>?", "text": "A boat."}
    assert "takes only text" in only_error(new_run(text, [asked | {"image": "a.png"}]).train(status=2))
    run = new_run(text, [asked | {"picture": "a.png"}], towers)
    assert (
        "train.jsonl:1: kept: it has <image> or <video>, but names no file"
        in run.keel("check", run.file, "--samples", 0).stdout
    )
    for part, words in [({}, "names no file"), ({"url": "a.png"}, "a.png is missing")]:
        messages = [
            {"role": "user", "content": [{"type": "image"} | part]},
            {"role": "assistant", "content": "A boat."},
        ]
        run = new_run(text, [{"messages": messages}], towers | {"data.template": "vicuna"})
        assert words in only_error(run.train(status=2))
