"""Tiny models with towers, and pictures for them."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file
from transformers.models.clip.image_processing_pil_clip import CLIPImageProcessorPil
from transformers.models.clip.modeling_clip import CLIPAttention

import reference

SIDE = 24
PATCHES = 9
FRAMES = 4
IMAGE_ID, VIDEO_ID = 99, 100
TOWER = {
    "hidden_size": 24,
    "intermediate_size": 40,
    "num_hidden_layers": 3,
    "num_attention_heads": 3,
    "image_size": SIDE,
    "patch_size": 8,
}
BYTE_TOKENIZER = Path(__file__).resolve().parents[2] / "examples/quickstart/model"


def make_processor(**fields):
    return CLIPImageProcessorPil(**{"size": {"shortest_edge": SIDE}, "crop_size": SIDE} | fields)


def save_llava(folder, family="llama3", with_videos=False):
    common = {"text_config": reference.make_model(family).config, "image_token_index": IMAGE_ID}
    common["vision_config"] = transformers.CLIPVisionConfig(**TOWER)
    if with_videos:
        config = transformers.VideoLlavaConfig(**common, video_token_index=VIDEO_ID, num_frames=FRAMES)
    else:
        config = transformers.LlavaConfig(**common)
    reference.unsettle(transformers.AutoModelForImageTextToText.from_config(config)).save_pretrained(folder)
    make_processor().save_pretrained(folder)
    return folder


def save_language_model(folder, **fields):
    """With a token for each byte."""
    sizes = {"vocab_size": 257, "bos_token_id": None, "eos_token_id": 256, "max_position_embeddings": 128}
    reference.make_model("llama3", **sizes | fields).save_pretrained(folder)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(BYTE_TOKENIZER / name, folder)
    return folder


def attend_across_frames(layer, arguments):
    """What LanguageBind does before a CLIP layer."""
    by_place = arguments[0].transpose(0, 1) + layer.temporal_embedding
    by_place = by_place + layer.temporal_attn(layer.temporal_layer_norm1(by_place))[0]
    return by_place.transpose(0, 1), *arguments[1:]


def save_tower(folder, timed=False):
    """Returns the tower, which takes one video at a time if it is `timed`."""
    torch.manual_seed(1 + timed)
    fields = {"add_time_attn": True, "num_frames": FRAMES} if timed else {}
    tower = transformers.CLIPVisionModel(transformers.CLIPVisionConfig(**TOWER, **fields, attn_implementation="eager"))
    for layer in tower.encoder.layers if timed else []:
        layer.temporal_embedding = torch.nn.Parameter(0.3 * torch.randn(1, FRAMES, TOWER["hidden_size"]))
        layer.temporal_attn = CLIPAttention(tower.config)
        layer.temporal_layer_norm1 = torch.nn.LayerNorm(TOWER["hidden_size"])
        layer.register_forward_pre_hook(attend_across_frames)
    reference.unsettle(tower).config.save_pretrained(folder)
    weights = {f"vision_model.{name}": tensor for name, tensor in tower.state_dict().items()}
    save_file(weights, folder / "model.safetensors")
    make_processor().save_pretrained(folder)
    return tower


def photograph(width, height, seed=0):
    """Smooth colours with some grain."""
    generator = np.random.default_rng(seed)
    coarse = Image.fromarray(generator.integers(0, 256, (4, 5, 3), np.uint8)).resize((width, height), Image.BICUBIC)
    grain = generator.integers(-12, 13, (height, width, 1))
    return Image.fromarray(np.clip(np.asarray(coarse) + grain, 0, 255).astype(np.uint8))


def save_video(path, frames, options="-c:v ffv1 -pix_fmt bgr0"):
    size = f"{frames[0].width}x{frames[0].height}"
    command = ["ffmpeg", "-v", "error", "-f", "rawvideo", "-pix_fmt", "rgb24", "-s", size, "-i", "-"]
    subprocess.run([*command, *options.split(), path], input=b"".join(frame.tobytes() for frame in frames), check=True)
    return path


def evenly_spaced(frames, count=FRAMES):
    return [frames[i * (len(frames) - 1) // (count - 1)] for i in range(count)]


def pixel_values(pictures, processor=None):
    return (processor or make_processor())(images=pictures, return_tensors="pt")["pixel_values"]


def spoil_unnoticed(file):
    """Its size and its time stay, so the token cache takes it to be unchanged."""
    before = file.stat()
    file.write_bytes(bytes(before.st_size))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
