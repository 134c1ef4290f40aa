"""Qwen's models with towers, against transformers' processors and models."""

import functools
import json

import peft
import pytest
import torch
import transformers
import yaml
from safetensors.torch import load_file

import qwen_vl
import reference
import vision
from adapters import LORA, adapter_of, assert_same_training, load_in_peft, train, untrained
from qwen_vl import CONVERSATIONS, FAMILIES
from runs import CLIP, SGD, assert_matches, only_error

SIZES = {"data.seq_length": 200, "train.global_batch": 3, "train.micro_batch": 2}
WHOLE = {"model.trainable": ["*", "tower"]}


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    return qwen_vl.Pictures(tmp_path_factory.mktemp("pictures"))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return functools.cache(lambda family: qwen_vl.save_model(tmp_path_factory.mktemp(family), family))


@pytest.fixture(scope="module")
def batches(pictures):
    def of(folder, conversations=CONVERSATIONS):
        processor = transformers.AutoProcessor.from_pretrained(folder)
        return reference.in_batches([pictures.inputs(processor, turns) for turns in conversations], 3)

    return of


@pytest.fixture(scope="module")
def wanted(saved, batches):
    return functools.cache(lambda family: reference.train(saved(family), batches(saved(family)), SGD, CLIP))


@pytest.fixture(scope="module")
def records(pictures):
    return [{"messages": pictures.messages(turns)} for turns in CONVERSATIONS]


def in_language_model(name):
    return "visual" not in name


@pytest.mark.parametrize("family", FAMILIES)
def test_updates_plan_and_export(new_run, saved, wanted, records, family, record_property):
    run = new_run(saved(family), records, SIZES | WHOLE)
    run.train()
    assert_matches(run, wanted(family), record_property)
    plan = run.plan("data.image_dir=.")
    assert run.measured_tensor_bytes() <= plan["tensor_bytes"]
    assert plan["parameters"] == reference.load_model(run.model).num_parameters()
    given, exported = (load_file(folder / "model.safetensors") for folder in (run.model, run.output / "model"))
    assert {name: tensor.shape for name, tensor in exported.items()} == {name: t.shape for name, t in given.items()}


@pytest.mark.parametrize(
    ("family", "layout"),
    [
        *((family, "-n 4 parallel.tensor=2 parallel.zero=3") for family in FAMILIES),
        *((family, "-n 4 parallel.pipeline=2 parallel.context=2") for family in FAMILIES),
        *(
            (family, "-n 8 parallel.expert=2 parallel.tensor=2 parallel.pipeline=2")
            for family in FAMILIES
            if "moe" in family
        ),
        ("qwen2_5_vl", "-n 2 parallel.tensor=2 parallel.sequence=true memory.recompute=full kernels=portable"),
        ("qwen3_vl", "-n 8 parallel.tensor=2 parallel.sequence=true parallel.pipeline=4 memory.recompute=full"),
        ("qwen3_vl", "-n 2 parallel.pipeline=2 parallel.interleave=2 memory.offload=all parallel.zero=3"),
    ],
)
def test_layouts(new_run, saved, wanted, records, family, layout, record_property):
    run = new_run(saved(family), records, SIZES | WHOLE)
    run.train(*layout.split())
    assert_matches(run, wanted(family), record_property)


@pytest.mark.parametrize(
    ("settings", "is_trained"),
    [
        ({}, in_language_model),
        ({"model.trainable": ["*", "projector"]}, lambda name: in_language_model(name) or "merger" in name),
        (
            WHOLE | {"model.freeze": ["projector", "language_model", "lm_head"]},
            lambda name: "merger" not in name and "visual" in name,
        ),
    ],
    ids=["by default", "the projector", "the tower"],
)
@pytest.mark.parametrize("family", ["qwen2_5_vl", "qwen3_vl"])
def test_frozen_parts(new_run, saved, batches, records, family, settings, is_trained, record_property):
    run = new_run(saved(family), records, SIZES | settings)
    run.train("-n", 2, "parallel.pipeline=2")
    outcome = reference.train(run.model, batches(run.model), SGD, CLIP, prepare=reference.train_only(is_trained))
    assert_matches(run, outcome, record_property)


@pytest.mark.parametrize("family", ["qwen3_vl", "qwen3_5"])
def test_text_alone_leaves_the_tower_as_it_was(new_run, saved, family, record_property):
    run = new_run(saved(family), settings={"optimizer.weight_decay": 0.1})
    run.train("-n", 2, "parallel.pipeline=2")
    text = reference.in_batches(run.records, 7)
    assert_matches(run, reference.train(run.model, text, SGD, CLIP, weight_decay=0.1), record_property)


@pytest.mark.parametrize("family", ["qwen2_5_vl", "qwen3_vl"])
def test_other_ways_to_write_the_records(new_run, saved, wanted, batches, pictures, family, record_property):
    def files(turns, ending):
        return [item for turn in turns[::2] for item in turn if item.endswith(ending)]

    def spelt(turns, image, video):
        def show(item):
            return image if item.endswith(".png") else video if item.endswith(".mkv") else item

        return [
            {"role": "assistant", "content": turn} if i % 2 else {"role": "user", "content": "".join(map(show, turn))}
            for i, turn in enumerate(turns)
        ]

    own = "<|vision_start|><|image_pad|><|vision_end|>"
    processed = [inputs for batch in batches(saved(family)) for inputs in batch]
    for forms in (
        [{"messages": spelt(turns, "<image>", "<video>")} for turns in CONVERSATIONS],
        [{"messages": spelt(turns, own, "<|video_pad|>")} for turns in CONVERSATIONS],
        [{name: inputs[name] for name in ("input_ids", "labels")} for inputs in processed],
    ):
        for record, turns in zip(forms, CONVERSATIONS, strict=True):
            record |= {"images": files(turns, ".png"), "videos": files(turns, ".mkv")}
        places = dict.fromkeys(["data.image_dir", "data.video_dir"], pictures.folder)
        run = new_run(saved(family), forms, SIZES | WHOLE | places)
        assert "not trained on" not in run.train().stderr
        assert_matches(run, wanted(family), record_property)


def test_positions_start_afresh_in_each_packed_record(new_run, saved, batches, records):
    packed = {"data.pack": True, "data.pack_whole": True, "data.isolate_documents": True, "data.seq_length": 256}
    run = new_run(saved("qwen3_5"), records, packed)
    every = [inputs for batch in batches(run.model) for inputs in batch]
    assert run.evaluate()["eval_loss"] == pytest.approx(
        reference.mean_loss(reference.load_model(run.model), every).item(), abs=1e-5
    )


@pytest.mark.parametrize(
    ("family", "images", "videos"),
    [
        ("qwen2_5_vl", {"max_pixels": 400, "resample": 2}, {"fps": 4, "max_frames": 9, "max_pixels": 300}),
        (
            "qwen2_5_vl",
            {"min_pixels": 900},
            {"do_sample_frames": False, "cap_pixels_per_frame": True, "max_video_tokens": 40},
        ),
        ("qwen2_5_vl", {"image_mean": [0.1, 0.2, 0.3]}, {"num_frames": 5}),
        ("qwen3_vl", {"size": {"longest_edge": 700}}, {"fps": 1.5, "size": {"longest_edge": 900}}),
        ("qwen3_vl", {"do_normalize": False}, {"num_frames": 3, "cap_pixels_per_frame": True, "max_video_tokens": 5}),
    ],
)
def test_changed_processors_go_with_the_export(new_run, saved, batches, records, family, images, videos):
    changes = {"data.image_processor": images, "data.video_processor": videos}
    run = new_run(saved(family), records, SIZES | changes | {"optimizer.lr": 0})
    run.train()
    model = reference.load_model(run.model)
    losses = [
        [reference.mean_loss(model, batch).item() for batch in batches(place)]
        for place in (run.output / "model", run.model)
    ]
    assert run.column("loss") == pytest.approx(losses[0], abs=1e-5, rel=0)
    assert losses[0] != pytest.approx(losses[1], abs=1e-3)


@pytest.mark.parametrize("family", FAMILIES)
def test_greedy_tokens(keel, pictures, tmp_path, family):
    model = qwen_vl.make_model(family, initializer_range=0.2)
    # Only printable letters are ever chosen.
    model.lm_head.weight.data[94:] = 0
    processor = transformers.AutoProcessor.from_pretrained(qwen_vl.save_model(tmp_path, family, model))
    inputs = pictures.inputs(processor, [["long.mkv", "0.png", "What?"]])
    ids = torch.tensor([inputs.pop("input_ids")])
    del inputs["labels"]
    new = reference.load_model(tmp_path).generate(ids, **inputs, max_new_tokens=16, do_sample=False)[0, ids.shape[1] :]
    files = ["--video", pictures.folder / "long.mkv", "--image", pictures.folder / "0.png"]
    assert (
        keel("generate", tmp_path, "--prompt", "What?", "--max-tokens", 16, *files).stdout
        == processor.decode(new) + "\n"
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_lora_is_pefts(new_run, saved, batches, records, family, record_property):
    start = untrained(new_run, saved(family), SIZES | LORA, records)
    model = load_in_peft(start)
    trained = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    assert all(map(in_language_model, trained))
    losses, norms = train(model, list(trained.values()), batches(start.model))
    run = new_run(start.model, records, SIZES | LORA)
    run.train("-n", 2, "parallel.tensor=2")
    weights = peft.get_peft_model_state_dict(model, save_embedding_layers=False)
    assert_same_training(run, losses, norms, weights, adapter_of(start), record_property)


def test_lora_on_the_tower_is_pefts(new_run, saved, batches, records, record_property):
    settings = SIZES | LORA | {"lora.targets": ["*tower*qkv", "*projector*fc2", "v_proj"]}
    start = untrained(new_run, saved("qwen3_vl"), settings, records)
    model = load_in_peft(start)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    assert len(trained) == 2 * (3 + 4 + 4)
    losses, norms = train(model, trained, batches(start.model))
    run = new_run(start.model, records, settings)
    run.train("-n", 2, "parallel.tensor=2")
    weights = peft.get_peft_model_state_dict(model, save_embedding_layers=False)
    assert_same_training(run, losses, norms, weights, adapter_of(start), record_property)


@pytest.mark.parametrize("suffix", ["mp4", "webm", "gif", "avi", "flv", "mpg"])
def test_a_videos_times_come_from_its_own_rate(new_run, tmp_path, suffix):
    """The tower is blind, so only the captions and the number of frames bear on the loss."""
    model = qwen_vl.make_model("qwen3_vl")
    model.model.visual.patch_embed.proj.weight.data.zero_()
    folder = qwen_vl.save_model(tmp_path / "model", "qwen3_vl", model)
    frames = [vision.photograph(32, 32, seed) for seed in range(75)]
    losses = []
    for name, options in [("exact.mkv", "-c:v ffv1"), (f"clip.{suffix}", "")]:
        record = {
            "video": str(vision.save_video(tmp_path / name, frames, options)),
            "prompt": "<video>",
            "text": "Yes.",
        }
        losses.append(new_run(folder, [record], SIZES).evaluate()["eval_loss"])
    assert losses[0] == losses[1]


@pytest.mark.parametrize("family", ["qwen2_5_vl", "qwen3_vl"])
def test_random_weights_have_the_statistics_of_transformers(new_run, saved, family):
    run = new_run(saved(family), settings={"model.init": "random", "optimizer.lr": 0, "train.steps": 1})
    run.train()
    got = reference.load_model(run.output / "model")
    for name, tensor in transformers.AutoModelForImageTextToText.from_config(got.config).state_dict().items():
        assert got.state_dict()[name].std().item() == pytest.approx(tensor.std().item(), rel=0.3), name


def test_a_released_config_has_no_text_config(new_run, wanted, records, tmp_path, record_property):
    config = json.loads((qwen_vl.save_model(tmp_path, "qwen2_5_vl") / "config.json").read_text())
    config = config.pop("text_config") | config
    rotary = config.pop("rope_parameters")
    config |= {
        "rope_theta": rotary["rope_theta"],
        "rope_scaling": {"type": "mrope", "mrope_section": rotary["mrope_section"]},
    }
    del config["vision_config"]["rope_parameters"]
    (tmp_path / "config.json").write_text(json.dumps(config))
    run = new_run(tmp_path, records, SIZES | WHOLE)
    run.train()
    assert_matches(run, wanted("qwen2_5_vl"), record_property)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (
            "data.image_processor.min_pixels=20000",
            "and a sample has room for 200 (lower data.image_processor.max_pixels)",
        ),
        ("data.image_processor.max_pixel=5", "`max_pixel` is 5, but it has no effect"),
        ("data.video_processor.max_pixels=5", "`max_pixels` is 5, but it has no effect"),
        ("data.image_processor.patch_size=8", "the tower's is 4"),
        ("data.image_processor.image_mean=1e300", "it must be a number"),
        ("data.video_processor.num_frames=1", "has too few frames"),
        ("model.config.vision_config.out_hidden_size=8", "the language model's hidden_size is 32"),
        ("model.config.rope_parameters.mrope_interleaved=false", "M-RoPE is always the other kind"),
    ],
)
def test_refusals(new_run, saved, records, change, said):
    run = new_run(saved("qwen3_vl"), records, SIZES | {"data.unusable": "refuse"})
    assert said in only_error(run.train(change, status=2))


def test_a_named_template_is_exported_so_that_it_takes_pictures(new_run, saved, batches, records, pictures):
    run = new_run(saved("qwen3_5"), records, SIZES | {"data.template": "chatml", "optimizer.lr": 0})
    run.train()
    model = reference.load_model(run.model)
    losses = [reference.mean_loss(model, batch).item() for batch in batches(run.output / "model")]
    assert run.column("loss") == pytest.approx(losses, abs=1e-5, rel=0)
    again = new_run(run.output / "model", records, SIZES | {"optimizer.lr": 0})
    again.train()
    assert again.column("loss") == run.column("loss")


@pytest.mark.parametrize("released", [{}, {"min_pixels": 256, "max_pixels": 10**6}], ids=["no file", "older names"])
def test_the_runs_limits_hold_whatever_the_folder_has(new_run, batches, records, tmp_path, released):
    (qwen_vl.save_model(tmp_path, "qwen3_vl") / "processor_config.json").unlink()
    if released:
        (tmp_path / "preprocessor_config.json").write_text(json.dumps(released))
    limits = {"size": {"shortest_edge": 256, "longest_edge": 900}}
    run = new_run(
        tmp_path, records, SIZES | {"data.image_processor": limits, "data.video_processor": limits, "optimizer.lr": 0}
    )
    run.train()
    images = transformers.AutoProcessor.from_pretrained(run.output / "model").image_processor
    assert (images.size.longest_edge, images.image_mean[0] == 0.5) == (900, not released)
    losses = [
        reference.mean_loss(reference.load_model(tmp_path), batch).item() for batch in batches(run.output / "model")
    ]
    assert run.column("loss") == pytest.approx(losses, abs=1e-5, rel=0)


@pytest.mark.parametrize("family", ["qwen2_5_vl", "qwen3_vl"])
def test_llama_factorys_keys_for_pictures(keel, saved, tmp_path, family):
    (tmp_path / "dataset_info.json").write_text(
        json.dumps({"photos": {"file_name": "photos.json", "columns": {"images": "images", "videos": "videos"}}})
    )
    keys = {"model_name_or_path": str(saved(family)), "dataset": "photos", "dataset_dir": str(tmp_path), "stage": "sft"}
    keys |= {"template": family.replace("2_5", "2"), "finetuning_type": "full", "image_max_pixels": 1000}
    keys |= {"video_max_pixels": 4096, "freeze_language_model": True, "freeze_multi_modal_projector": False}
    (tmp_path / "sft.yaml").write_text(json.dumps(keys))
    settings = yaml.safe_load(keel("import", tmp_path / "sft.yaml", "data.template=auto").stdout)
    limit = {"max_pixels": 4096} if family == "qwen2_5_vl" else {"max_video_tokens": 4, "cap_pixels_per_frame": True}
    assert settings["data"]["image_processor"] == {"max_pixels": 1000}
    assert settings["data"]["video_processor"] == {"fps": 2, "max_frames": 128} | limit
    assert (settings["model"]["trainable"], settings["model"]["freeze"]) == (
        ["*", "projector"],
        ["language_model", "lm_head"],
    )
