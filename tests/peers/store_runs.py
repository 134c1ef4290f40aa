"""Writes the runs of tests/peers/stored/ with a released keel: python store_runs.py PROGRAM stored/RELEASE

Each run gets a folder with its inputs, `out/` as the release left it, and `wanted/`: the release's export of that
state, and the metrics and the result that it gave when it ran on. The program sees its folder as /mnt, so that no path
of this machine is stored.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import tokenizers
import transformers

import reference
from runs import write_records

SHAPE = {"vocab_size": 24, "hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 2}
LLAMA = SHAPE | {"model_type": "llama", "intermediate_size": 6, "num_key_value_heads": 1, "initializer_range": 0.3}
MIXTRAL = LLAMA | {"model_type": "mixtral", "intermediate_size": 4, "num_local_experts": 3, "num_experts_per_tok": 2}
XL = SHAPE | {"model_type": "transformer_xl", "max_position_embeddings": 8, "mem_length": 4}
WORDS = ["one", "two", "three", "four", "five"]
PIECES = ["<unk>", "<s>", "</s>", *" \nabefhinorstuvw", "er", "st"]
TEMPLATE = (
    "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)

IDS = [[(row * row + 3 * place * (row + 1)) % 13 + 3 for place in range(3 + row % 6)] for row in range(10)]
TOKENS = [{"input_ids": ids} for ids in IDS]
MASKED = [{"input_ids": ids, "assistant_masks": [0, 0] + [1] * (len(ids) - 2)} for ids in IDS]
CHATS = [
    {"messages": [{"role": "user", "content": f"{side} {asked}"}, {"role": "assistant", "content": answer}]}
    for low, high in zip(WORDS[:-1], WORDS[1:], strict=True)
    for side, asked, answer in [("after", low, high), ("before", high, low)]
]

COMMON = {
    "model": {"init": "random", "config": LLAMA},
    "data": {"train": "train.jsonl", "seq_length": 12, "cache_dir": "cache"},
    "train": {"steps": 6, "global_batch": 3},
    "optimizer": {"lr": 0.02, "weight_decay": 0.1},
    "schedule": {"kind": "cosine", "warmup": 2},
    "output": {"dir": "out"},
}
PRETRAINED = {"model": {"path": "base"}}
LORA = PRETRAINED | {"lora": {"rank": 2, "dropout": 0.1, "targets": ["q_proj", "down_proj"]}}
HALFWAY = ["train.stop_after=3"]
# The records, the sections that replace the common ones, and what stops the run.
RUNS = {
    "zero3": (TOKENS, {"parallel": {"zero": 3}, "launch": {"ranks": 3}}, HALFWAY),
    "experts": (TOKENS, {"model": {"init": "random", "config": MIXTRAL, "balance_loss": 0.05}}, HALFWAY),
    "lora": (TOKENS, LORA, HALFWAY),
    "fp16": (
        TOKENS,
        {"train": COMMON["train"] | {"precision": "fp16"}, "loss_scaling": {"initial": 64, "window": 2}},
        HALFWAY,
    ),
    "muon": (TOKENS, {"optimizer": {"name": "muon", "lr": 0.02}}, HALFWAY),
    "adalomo": (TOKENS, {"optimizer": {"name": "adalomo", "lr": 0.02}}, HALFWAY),
    "transformer-xl": (
        TOKENS,
        {"model": {"init": "random", "config": XL}, "data": COMMON["data"] | {"seq_length": 4}},
        HALFWAY,
    ),
    "conversations": (CHATS, PRETRAINED | {"data": COMMON["data"] | {"seq_length": 48}}, HALFWAY),
    "finished": (TOKENS, {"schedule": {"kind": "constant"}}, ["train.steps=3"]),
    "finished-lora": (TOKENS, LORA | {"schedule": {"kind": "constant"}}, ["train.steps=3"]),
    "assistant-masks": (MASKED, {}, HALFWAY),
}


def save_base(folder, has_tokenizer):
    fields = {key: value for key, value in LLAMA.items() if key != "model_type"}
    reference.make_model("llama", **fields, pad_token_id=None).save_pretrained(folder)
    if has_tokenizer:
        vocabulary = {piece: number for number, piece in enumerate(PIECES)}
        pairs = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [("e", "r"), ("s", "t")], unk_token="<unk>"))
        special = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>", "chat_template": TEMPLATE}
        transformers.PreTrainedTokenizerFast(tokenizer_object=pairs, **special).save_pretrained(folder)


def run_in(folder, program, *arguments):
    script = 'mount --bind "$0" /mnt && cd /mnt && exec "$@"'
    subprocess.run(["unshare", "-rm", "sh", "-c", script, folder, program, *arguments], check=True)


def store(program, folder, records, sections, stop):
    folder.mkdir(parents=True)
    write_records(folder / "train.jsonl", records)
    settings = COMMON | sections
    (folder / "run.yaml").write_text("".join(f"{key}: {json.dumps(value)}\n" for key, value in settings.items()))
    if "path" in settings["model"]:
        save_base(folder / "base", records is CHATS)
    run_in(folder, program, "train", "run.yaml", *stop)
    shutil.rmtree(folder / "cache")
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(folder, Path(scratch) / "run")
        run_in(copy, program, "export", "out", "export")
        run_in(copy, program, "train", "run.yaml")
        wanted = folder / "wanted"
        wanted.mkdir()
        shutil.copy(copy / "export/model.safetensors", wanted / "export.safetensors")
        shutil.copy(copy / "out/metrics.jsonl", wanted)
        (result,) = copy.glob("out/*/*model.safetensors")
        shutil.copy(result, wanted / "result.safetensors")


if __name__ == "__main__":
    for name, run in RUNS.items():
        store(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve() / name, *run)
