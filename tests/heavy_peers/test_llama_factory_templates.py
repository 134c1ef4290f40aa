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

from conversations import save_model
from runs import write_records

NAMES = """alpaca chatml chatml_de deepseek deepseek3 deepseekr1 default empty gemma2 gemma3 gemma4 gemma4n glm4_7
glm4_moe gpt_oss llama2 llama2_zh llama3 llava ministral ministral3 mistral mistral_small moonlight olmo openchat phi
phi4 phi4_mini qwen qwen2_vl qwen3 qwen3_5 qwen3_5_nothink qwen3_6 qwen3_nothink qwen3_vl qwen3_vl_nothink smollm
smollm2 vicuna video_llava yi zephyr"""
MARKERS = """<|im_start|> <|im_end|> <|start_header_id|> <|end_header_id|> <|eot_id|> <|eom_id|> <|end_of_text|>
[INST] [/INST] [TOOL_CALLS] <｜User｜> <｜Assistant｜> <eos> <start_of_turn> <end_of_turn> <|turn> <turn|> <|channel>
<channel|> <|user|> <|assistant|> <|observation|> <|start|> <|message|> <|channel|> <|end|>"""
CITY = {"type": "string", "description": "Where, such as Zürich", "enum": ["Bern", "Zürich"]}
DAYS = {"type": "array", "items": {"type": "integer"}}
PARAMETERS = {"type": "object", "properties": {"city": CITY, "days": DAYS}, "required": ["city"]}
TOOLS = [
    {"name": "weather", "description": "Tells it.", "parameters": PARAMETERS},
    {"type": "function", "function": {"name": "time", "parameters": {"type": "object", "properties": {}}}},
]
CALL = {"name": "weather", "arguments": {"city": "Zürich", "days": [0, 1]}}
ODD_TOOL = {
    "name": "box",
    "parameters": {"properties": {"size": {}}},
    "response": {"type": "object", "description": "Its lid."},
}
ODD_CALL = {"name": "box", "arguments": {"size": {"b": [1.5, None, 'a "b"'], "C": True}, "Lid": False, "lid": ""}}


def record(*turns, system="", tools=""):
    roles = {"?": "human", "!": "gpt", ">": "function_call", "<": "observation"}
    messages = [{"from": roles[turn[0]], "value": turn[1:]} for turn in turns]
    return {"conversations": messages, "system": system, "tools": tools and json.dumps(tools, ensure_ascii=False)}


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
    record("?Box?", ">" + json.dumps(ODD_CALL), tools=[ODD_TOOL]),
    record("?Cold?", "><think>\nI must look.\n</think>\n\n" + json.dumps(CALL), "<12", "!No.", tools=TOOLS[:1]),
]


def records_for(factory, keys):
    """With the template's own words around reasoning."""
    template = factory.template.TEMPLATES[keys["template"]]
    # LLaMA-Factory fails on reasoning before a call where the system message is part of the prompt.
    records = RECORDS[:-1] if isinstance(template, factory.template.Llama2Template) else RECORDS
    if keys == {"template": "phi4_mini"}:
        # It prints the record's own spelling of the tools, and keel always the bare one.
        bare = [[tool.get("function", tool) for tool in json.loads(one["tools"] or "[]")] for one in records]
        records = [
            one | {"tools": record(tools=tools or "")["tools"]} for one, tools in zip(records, bare, strict=True)
        ]
    text = json.dumps(records)
    for usual, own in zip(("<think>\n", "\n</think>\n\n"), template.thought_words, strict=True):
        text = text.replace(json.dumps(usual)[1:-1], json.dumps(own)[1:-1])
    return json.loads(text)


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
    for line, one in enumerate(records_for(factory, keys), 1):
        turns = [{"role": roles[turn["from"]], "content": turn["value"]} for turn in one["conversations"]]
        ids, labels = processor._encode_data_example(turns[:-1], turns[-1:], one["system"], one["tools"], [], [], [])
        samples.append({"line": line, "input_ids": ids, "labels": [-100, *labels[1:]]})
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
    return [
        {"line": int(shown["origin"].rpartition(":")[2]), "input_ids": shown["input_ids"], "labels": shown["labels"]}
        for shown in json.loads(done.stdout)["samples"]
    ]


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
        {"template": "qwen3_5", "enable_thinking": False},
        {"template": "gemma4", "mask_history": True},
        {"template": "gemma4", "enable_thinking": False, "default_system": ""},
        {"template": "gemma2", "cutoff_len": 60},
        {"template": "gemma3", "tool_format": "gemma4"},
        {"template": "glm4_moe", "mask_history": True, "cutoff_len": 90},
        {"template": "glm4_7", "enable_thinking": False},
        {"template": "gpt_oss", "mask_history": True},
        {"template": "gpt_oss", "tool_format": "qwen3_5"},
        {"template": "phi4_mini", "tool_format": "glm4_moe"},
    ],
    ids=lambda keys: " ".join(map(str, keys.values())),
)
def test_ids_and_labels(keel, factory, model, tmp_path, keys):
    description = {
        "formatting": "sharegpt",
        "columns": {"messages": "conversations", "system": "system", "tools": "tools"},
    }
    samples = keel_samples(keel, model, tmp_path, keys, records_for(factory, keys), description)
    assert samples == factory_samples(factory, model, keys)


@pytest.mark.parametrize("name", ["qwen", "llama3", "smollm2", "qwen3_5", "gemma2", "gemma3", "gemma4", "phi", "phi4"])
def test_the_template_picks_the_end_of_a_text_in_pretraining(keel, factory, model, tmp_path, name):
    keys = {"template": name, "stage": "pt", "packing": False}
    processor = factory.processor.PretrainDatasetProcessor(**prepared(factory, model, keys))
    (wanted,) = processor.preprocess_dataset({"_prompt": [[{"content": "Some text."}]]})["input_ids"]
    (sample,) = keel_samples(keel, model, tmp_path, keys, [{"text": "Some text."}], {"columns": {"prompt": "text"}})
    assert sample["input_ids"] == wanted
