"""Tiny Qwen models with towers, their processors, and conversations about pictures."""

import copy

import numpy as np
import tokenizers
import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers.video_utils import VideoMetadata

import reference
import vision

SPECIAL = ["<|im_start|>", "<|im_end|>", "<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
TEMPLATE = """{% for message in messages %}<|im_start|>{{ message.role }}
{% if message.content is string %}{{ message.content }}{% else %}{% for part in message.content %}
{%- if part.type == 'text' %}{{ part.text }}{% else %}<|vision_start|><|{{ part.type }}_pad|><|vision_end|>{% endif %}
{%- endfor %}{% endif %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""
START, END, FIRST_VISION_ID = 256, 257, 258
FRAME_RATE = 5
PATCHING = {"patch_size": 4, "temporal_patch_size": 2}
TOWER = PATCHING | {"depth": 3, "hidden_size": 24, "intermediate_size": 40, "num_heads": 2, "out_hidden_size": 32}
WINDOWS = {"window_size": 16, "fullatt_block_indexes": [1], "tokens_per_second": 3}
POSITIONS = {"num_position_embeddings": 25}
INTERLEAVED = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 1, 1], "mrope_interleaved": True}
HALF_TURNED = {"rope_parameters": INTERLEAVED | {"partial_rotary_factor": 0.5}}
FAMILIES = {
    "qwen2_5_vl": (
        {"rope_parameters": {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [1, 2, 1]}},
        WINDOWS,
    ),
    "qwen3_vl": (
        {"head_dim": 12, "rope_parameters": INTERLEAVED | {"mrope_section": [3, 2, 1]}},
        POSITIONS | {"deepstack_visual_indexes": [0, 1, 2]},
    ),
    "qwen3_vl_moe": (
        reference.EXPERTS | reference.QWEN_EXPERTS | {"rope_parameters": INTERLEAVED},
        POSITIONS | {"deepstack_visual_indexes": [1]},
    ),
    "qwen3_5": (reference.DELTA_NETS | HALF_TURNED, POSITIONS),
    "qwen3_5_moe": (reference.DELTA_NETS | reference.SHARED_EXPERT | HALF_TURNED, POSITIONS),
}


def make_tokenizer():
    """With a token for each byte."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    inner = tokenizers.Tokenizer(tokenizers.models.BPE({letter: i for i, letter in enumerate(alphabet)}, []))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = tokenizers.decoders.ByteLevel()
    inner.add_special_tokens(SPECIAL)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=inner, eos_token="<|im_end|>")


def make_processor(family):
    images = transformers.Qwen2VLImageProcessor(**PATCHING, size={"shortest_edge": 256, "longest_edge": 1500})
    if family == "qwen2_5_vl":
        size = {"shortest_edge": 256, "longest_edge": 500}
        videos = transformers.Qwen2VLVideoProcessor(**PATCHING, size=size, do_sample_frames=True, fps=2)
        return transformers.Qwen2_5_VLProcessor(images, make_tokenizer(), videos, TEMPLATE)
    videos = transformers.Qwen3VLVideoProcessor(**PATCHING, size={"shortest_edge": 256, "longest_edge": 2500})
    return transformers.Qwen3VLProcessor(images, make_tokenizer(), videos, TEMPLATE)


def make_model(family, **fields):
    text, tower = copy.deepcopy(FAMILIES[family])
    common = {"vocab_size": 263, "max_position_embeddings": 256, "bos_token_id": None, "eos_token_id": END}
    ids = ["vision_start_token_id", "vision_end_token_id", "image_token_id", "video_token_id"]
    config = transformers.AutoConfig.for_model(
        family,
        text_config=reference.LLAMA_SHAPE | common | {"initializer_range": 0.1} | text | fields,
        vision_config=TOWER | tower | {"initializer_range": 0.1},
        **{name: FIRST_VISION_ID + i for i, name in enumerate(ids)},
    )
    torch.manual_seed(0)
    return reference.unsettle(transformers.AutoModelForImageTextToText.from_config(config))


def save_model(folder, family, model=None):
    model = model or make_model(family)
    model.save_pretrained(folder)
    make_processor(family).save_pretrained(folder)
    if family == "qwen3_vl_moe":
        # As it is released: [experts, in, out].
        tensors = load_file(folder / "model.safetensors")
        for name, tensor in model.state_dict().items():
            if ".experts." in name:
                tensors[name] = tensor.transpose(1, 2).contiguous()
        save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


class Pictures:
    """Files of several sizes, and what each holds."""

    def __init__(self, folder):
        self.folder, self.contents = folder, {}
        for seed, size in enumerate([(50, 37), (21, 61), (9, 7), (24, 24), (90, 11)]):
            self.contents[f"{seed}.png"] = vision.photograph(*size, seed)
            self.contents[f"{seed}.png"].save(folder / f"{seed}.png")
        for name, size, count in [("long.mkv", (30, 21), 15), ("odd.mkv", (14, 33), 13)]:
            frames = [vision.photograph(*size, seed) for seed in range(count)]
            vision.save_video(
                folder / name, frames, f"-c:v ffv1 -pix_fmt bgr0 -vf setpts=N/{FRAME_RATE}/TB -r {FRAME_RATE}"
            )
            self.contents[name] = np.stack(frames)

    def part(self, item):
        if item not in self.contents:
            return {"type": "text", "text": item}
        return {"type": "image" if item.endswith(".png") else "video", "path": str(self.folder / item)}

    def messages(self, turns):
        """Each question is a list of texts and file names."""
        return [
            {"role": "assistant", "content": turn} if i % 2 else {"role": "user", "content": list(map(self.part, turn))}
            for i, turn in enumerate(turns)
        ]

    def inputs(self, processor, turns):
        """What the processor makes of a conversation. The answers have labels."""
        text = processor.apply_chat_template(self.messages(turns), add_generation_prompt=len(turns) % 2 == 1)
        shown = [item for turn in turns[::2] for item in turn if item in self.contents]
        images = [self.contents[name] for name in shown if name.endswith(".png")]
        videos = [self.contents[name] for name in shown if name.endswith(".mkv")]
        options = {"images": images} if images else {}
        if videos:
            metadata = [VideoMetadata(len(video), FRAME_RATE) for video in videos]
            options |= {"videos": videos, "video_metadata": metadata}
        inputs = dict(processor(text=[text], return_tensors="pt", **options))
        ids = inputs.pop("input_ids")[0].tolist()
        labels = [-100] * len(ids)
        for start in [at for at, token in enumerate(ids) if token == START][1 : len(turns) : 2]:
            answer = slice(start + 1 + len("assistant\n"), ids.index(END, start) + 1)
            labels[answer] = ids[answer]
        return inputs | {"input_ids": ids, "labels": labels}


CONVERSATIONS = [
    [["0.png", "What?"], "A boat."],
    [["Only words."], "Yes."],
    [["See ", "long.mkv", " and ", "2.png"], "It tacks."],
    [["1.png", "3.png", "Two?"], "Two.", ["And ", "4.png"], "Thin."],
    [["odd.mkv"], "Waves."],
    [["3.png", "Is it?"], "No"],
    [["Bare"], "So it is, with no picture at all."],
    [["2.png", "odd.mkv", "Both"], "Aye."],
    [["4.png"], "A line."],
]
