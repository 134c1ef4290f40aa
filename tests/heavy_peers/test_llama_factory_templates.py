"""keel on LLaMA-Factory's files, against the ids and labels that LLaMA-Factory's own code makes of the same records."""

import copy
import importlib.machinery
import importlib.util
import json
import sys
import types
from datetime import datetime
from pathlib import Path
from unittest import mock

import pytest
import transformers
from tokenizers import Tokenizer, models, normalizers, trainers

from conversations import Sample, listed_samples, save_model
from runs import write_records

NAMES = """alpaca chatml chatml_de deepseek deepseek3 deepseekr1 default empty llama2 llama2_zh llama3 llava ministral
mistral mistral_small openchat qwen qwen3 qwen3_nothink smollm smollm2 vicuna video_llava yi zephyr"""
MARKERS = """<|im_start|> <|im_end|> <|start_header_id|> <|end_header_id|> <|eot_id|> <|eom_id|> <|end_of_text|>
[INST] [/INST] [TOOL_CALLS] <｜User｜> <｜Assistant｜>"""
CITY = {"type": "string", "description": "Where, such as Zürich", "enum": ["Bern", "Zürich"]}
DAYS = {"type": "array", "items": {"type": "integer"}}
PARAMETERS = {"type": "object", "properties": {"city": CITY, "days": DAYS}, "required": ["city"]}
TOOLS = [
    {"name": "weather", "description": "Tells it.", "parameters": PARAMETERS},
    {"type": "function", "function": {"name": "time", "parameters": {"type": "object", "properties": {}}}},
]
CALL = {"name": "weather", "arguments": {"city": "Zürich", "days": [0, 1]}}


def record(*turns, system="", tools=""):
    roles = {"?": "human", "!": "gpt", ">": "function_call", "<": "observation"}
    messages = [{"from": roles[turn[0]], "value": turn[1:]} for turn in turns]
    return {"conversations": messages, "system": system, "tools": tools and json.dumps(tools)}


RECORDS = [
    record("?Indent this\n", "!    x = 1\n", "?  And é? ", "!\nNo. "),
    record("?Hello", "!Hi", system=" Be brief.\n"),
    record(
        "?Why?", "!<think>\nfirst\n</think>\n\nBecause.", "?Sure?", "!Yes.", "?So?", "!<think>\nlast\n</think>\n\nSo."
    ),
    record("?Odd?", "!\n<think>x</think>a<think>\n1\n</think>\n\nb<think>\n2", "?And?", "!No thought."),
    record("?Cold?", ">" + json.dumps(CALL, separators=(",", ":")), '<{"c": 12}', "!A little.", tools=TOOLS),
    record(
        "?Both?",
        ">" + json.dumps([CALL, {"name": "time", "arguments": {}}]),
        "<12",
        "!Yes",
        system="Help.",
        tools=TOOLS,
    ),
    record("?Cold?", "><think>\nI must look.\n</think>\n\n" + json.dumps(CALL), "<12", "!No.", tools=TOOLS[:1]),
]


def records_for(keys):
    """LLaMA-Factory fails on reasoning before a call where the system message is part of the prompt."""
    return RECORDS[:-1] if keys["template"] in ("llama2", "llama2_zh", "ministral", "mistral") else RECORDS


@pytest.fixture(scope="module")
def factory():
    """Its template and processor modules, without the packages that the rest of it imports."""
    folder = Path(importlib.util.find_spec("llamafactory").origin).parent
    stand_ins = {name: types.ModuleType(name) for name in ("llamafactory.data", "torchaudio")}
    stand_ins["llamafactory.data"].__path__ = [str(folder / "data")]
    stand_ins["torchaudio"].__spec__ = importlib.machinery.ModuleSpec("torchaudio", None)
    sys.modules.update(stand_ins)
    modules = {
        name: importlib.import_module(f"llamafactory.data.{name}") for name in ("template", "processor", "tool_utils")
    }
    del sys.modules["torchaudio"]
    with mock.patch.object(modules["tool_utils"], "datetime", mock.Mock(now=lambda: datetime(2024, 7, 26))):
        yield types.SimpleNamespace(**modules)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """As Llama 2's, its tokenizer starts every piece with a space, so the ids show where the text was cut."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>"))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    alphabet = [*map(chr, range(33, 127)), "\n", *"你是一个乐于助人的手。"]
    special = ["<unk>", "<s>", "</s>", *MARKERS.split()]
    trainer = trainers.BpeTrainer(vocab_size=260, special_tokens=special, initial_alphabet=alphabet)
    tokenizer.train_from_iterator([turn["value"] for one in RECORDS for turn in one["conversations"]], trainer)
    fast = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>")
    return save_model(fast, tmp_path_factory.mktemp("model"))


def prepared(factory, model, keys):
    defaults = {"cutoff_len": 2048, "enable_thinking": True, "preserve_thinking": False, "packing": False}
    unset = dict.fromkeys(["tool_format", "default_system", "train_on_prompt", "mask_history"])
    arguments = types.SimpleNamespace(**defaults | unset | keys)
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(model)
    with mock.patch.dict(factory.template.TEMPLATES, copy.deepcopy(factory.template.TEMPLATES)):
        template = factory.template.get_template_and_fix_tokenizer(tokenizer, arguments)
    # There are no pictures here.
    template.mm_plugin = factory.template.get_mm_plugin(name="base")
    return {"template": template, "tokenizer": tokenizer, "processor": None, "data_args": arguments}


def factory_samples(factory, model, keys):
    processor = factory.processor.SupervisedDatasetProcessor(**prepared(factory, model, keys))
    roles = {"human": "user", "gpt": "assistant", "function_call": "function", "observation": "observation"}
    samples = []
    for line, one in enumerate(records_for(keys), 1):
        turns = [{"role": roles[turn["from"]], "content": turn["value"]} for turn in one["conversations"]]
        ids, labels = processor._encode_data_example(turns[:-1], turns[-1:], one["system"], one["tools"], [], [], [])
        assert all(label in (-100, token) for token, label in zip(ids, labels, strict=True))
        samples.append(Sample(ids, [False] + [label != -100 for label in labels[1:]], line, []))
    return samples


def keel_samples(keel, model, folder, keys, records, description):
    write_records(folder / "records.jsonl", records)
    (folder / "dataset_info.json").write_text(json.dumps({"mine": {"file_name": "records.jsonl", **description}}))
    places = {"model_name_or_path": model, "dataset_dir": folder, "output_dir": folder / "out"}
    short = {"stage": "sft", "finetuning_type": "full", "dataset": "mine", "max_steps": 1, "cutoff_len": 2048}
    lines = [f"{key}: {json.dumps(value, default=str)}\n" for key, value in (places | short | keys).items()]
    (folder / "factory.yaml").write_text("".join(lines))
    overrides = [f"data.cache_dir={folder / 'cache'}", "model.freeze=null"]
    done = keel("check", folder / "factory.yaml", "--json", "--samples", 1000, *overrides)
    return listed_samples(json.loads(done.stdout))


@pytest.mark.parametrize(
    "keys",
    [
        *({"template": name} for name in NAMES.split()),
        {"template": "qwen3", "enable_thinking": False},
        {"template": "qwen3", "mask_history": True},
        {"template": "qwen3", "mask_history": True, "preserve_thinking": True},
        {"template": "deepseekr1", "mask_history": True, "enable_thinking": False},
        {"template": "qwen", "train_on_prompt": True, "default_system": ""},
        {"template": "qwen3", "cutoff_len": 70},
        {"template": "vicuna", "cutoff_len": 200, "mask_history": True},
        {"template": "llama2", "default_system": "Be kind."},
        {"template": "qwen", "tool_format": "llama3"},
        {"template": "vicuna", "tool_format": "qwen"},
        {"template": "mistral", "tool_format": "default"},
    ],
    ids=lambda keys: " ".join(map(str, keys.values())),
)
def test_ids_and_labels(keel, factory, model, tmp_path, keys):
    description = {
        "formatting": "sharegpt",
        "columns": {"messages": "conversations", "system": "system", "tools": "tools"},
    }
    assert keel_samples(keel, model, tmp_path, keys, records_for(keys), description) == factory_samples(
        factory, model, keys
    )


@pytest.mark.parametrize("name", ["qwen", "llama3", "smollm2"])
def test_the_template_picks_the_end_of_a_text_in_pretraining(keel, factory, model, tmp_path, name):
    keys = {"template": name, "stage": "pt", "packing": False}
    processor = factory.processor.PretrainDatasetProcessor(**prepared(factory, model, keys))
    (wanted,) = processor.preprocess_dataset({"_prompt": [[{"content": "Some text."}]]})["input_ids"]
    (sample,) = keel_samples(keel, model, tmp_path, keys, [{"text": "Some text."}], {"columns": {"prompt": "text"}})
    assert sample.ids == wanted
