"""A folder, a subset and a split give the records that `datasets` loads for them, in its order."""

import itertools
import json

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import transformers
from tokenizers import Tokenizer, models

from conversations import samples_of, save_model

SETTINGS = {"data.seq_length": 512, "train.steps": 1, "train.global_batch": 1}
CARD = """---
license: mit
configs:
- config_name: listed
  default: true
  data_files:
  - split: train
    path: [b/2.jsonl, "b/**/1*"]
  - {split: hard, path: b/3.*}
- {config_name: found, data_dir: a}
- {config_name: inside, data_dir: b, data_files: "*.jsonl"}
---
# Rows
"""
IN_CARD = ["a/train.jsonl", "a/dev.jsonl", "b/1.jsonl", "b/c/1.jsonl", "b/2.jsonl", "b/3.jsonl", "README.md"]
SHARDS = [f"data/{name}-0000{i}-of-00002.parquet" for name in ("train", "odd_one") for i in (0, 1)]
# The files, the subset and the splits to compare.
CASES = {
    "no splits": (["contest.jsonl", "sub/latest.jsonl", "Test.jsonl", "notes.txt", ".old/a.jsonl"], None, [None]),
    "shards": ([*SHARDS, "train.parquet"], None, [None, "odd_one", "train[15%:-25%]+odd_one[-6:]"]),
    "folders": (
        ["z/train/test.jsonl", "a-training/1.jsonl", "val_2/a.jsonl", "train.jsonl"],
        None,
        [None, "validation"],
    ),
    "names": (["my_train.jsonl", "train2.jsonl.gz", "sub/eval.jsonl.zst", "more.jsonl"], None, ["train[3:7]", "test"]),
    "two formats": (["train.jsonl", "train.parquet"], None, [None]),
    "default subset": (IN_CARD, None, [None, "hard"]),
    "subset by folder": (IN_CARD, "found", [None, "validation"]),
    "subset by both": (IN_CARD, "inside", [None]),
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    vocabulary = {f"<0x{byte:02X}>": byte for byte in range(256)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [], byte_fallback=True))
    wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="</s>")
    wrapped.chat_template = "{% for m in messages %}{{ m.role }}: {{ m.content }}</s>{% endfor %}"
    wrapped.chat_template += "{% if add_generation_prompt %}assistant: {% endif %}"
    return save_model(wrapped, tmp_path_factory.mktemp("model"))


def write_files(folder, names):
    numbers = itertools.count()
    for name in names:
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        rows = [{"input_ids": [1, next(numbers)]} for _ in range(5)]
        if name.endswith(".parquet"):
            pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=2)
            continue
        with pa.output_stream(path) as file:
            file.write((CARD if name == "README.md" else "".join(json.dumps(row) + "\n" for row in rows)).encode())


def samples(new_run, model, path, **keys):
    source = {"path": str(path)} | {key: value for key, value in keys.items() if value}
    return samples_of(new_run(model, [], SETTINGS), f"data.train={json.dumps(source)}")


def ids_of(samples):
    return [list(sample[0]) for sample in samples]


@pytest.mark.parametrize("case", CASES)
def test_a_folder_is_divided_as_datasets_divides_it(new_run, model, tmp_path, case):
    names, subset, splits = CASES[case]
    folder = tmp_path / "set"
    write_files(folder, names)
    for split in splits:
        wanted = datasets.load_dataset(str(folder), subset, split=split or "train", cache_dir=tmp_path / "cache")
        assert ids_of(samples(new_run, model, folder, subset=subset, split=split)) == list(wanted["input_ids"]), split


def test_a_saved_folder_gives_what_load_from_disk_does(new_run, model, tmp_path):
    rows = datasets.Dataset.from_list([{"input_ids": [1, i]} for i in range(30)])
    rows.train_test_split(0.2, seed=1).save_to_disk(tmp_path, num_shards={"train": 3, "test": 1})
    saved = datasets.load_from_disk(tmp_path)
    saved.map(lambda _: {"input_ids": [2, 2]})  # It leaves its own Arrow files in the folder.
    assert ids_of(samples(new_run, model, tmp_path)) == list(saved["train"]["input_ids"])
    assert ids_of(samples(new_run, model, tmp_path / "test", split="train[50%:]")) == saved["test"][3:]["input_ids"]


@pytest.mark.parametrize("saved_as", ["parquet", "arrow", "parquet with no Arrow schema"])
def test_values_of_mixed_shape_are_read_as_json(new_run, model, tmp_path, saved_as):
    answer = {"role": "assistant", "content": 'It says "no".\nAsk again.'}
    records = [
        {"messages": [{"role": "user", "content": [{"type": "text", "text": "And the sign?"}]}, answer]},
        {"messages": [{"role": "user", "content": "And the gate?"}, answer]},
    ]
    features = datasets.Features(messages=datasets.List({"role": datasets.Value("string"), "content": datasets.Json()}))
    rows = datasets.Dataset.from_list(records, features)
    if saved_as == "arrow":
        rows.save_to_disk(tmp_path)
    else:
        pq.write_table(rows.data.table, tmp_path / "rows.parquet", store_schema=saved_as == "parquet")
    assert samples(new_run, model, tmp_path) == samples_of(new_run(model, records, SETTINGS))
