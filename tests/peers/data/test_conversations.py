"""Conversations against transformers' apply_chat_template, and the model that is exported after them."""

import json
import re
from pathlib import Path

import pytest
import transformers
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

import reference
from conftest import ROOT
from conversations import PLAIN, TOOLS, WITH_SYSTEM, WITH_TOOLS, chat, chat_run, samples_of, save_model
from runs import only_error

CONVERSATIONS = PLAIN + WITH_SYSTEM


def smollm2(**changes):
    """The pipeline of its tokenizer.json, which AutoTokenizer would replace."""
    try:
        files = [hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", f"tokenizer{n}.json") for n in ("", "_config")]
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        pytest.skip(f"the hub does not give SmolLM2: {error}")
    config = json.loads(Path(files[1]).read_text())
    settings = {key: config[key] for key in ("bos_token", "eos_token", "chat_template")}
    return transformers.PreTrainedTokenizerFast(tokenizer_file=files[0], **settings | changes)


def answer_mask(tokenizer, messages):
    """The tokens that overlap what the model writes after each generation prompt, up to its end-of-turn token."""

    def text(count, **options):
        return tokenizer.apply_chat_template(messages[:count], tokenize=False, **options)

    spans = [
        (len(text(at, add_generation_prompt=True)), len(text(at + 1).rstrip("\n")))
        for at, message in enumerate(messages)
        if message["role"] == "assistant"
    ]
    offsets = tokenizer(text(len(messages)), add_special_tokens=False, return_offsets_mapping=True)["offset_mapping"]
    return [any(start < last and end > first for first, last in spans) for start, end in offsets]


def test_ids_and_labels_follow_the_models_own_template(new_run, tmp_path):
    tokenizer = smollm2()
    samples = samples_of(chat_run(new_run, save_model(tokenizer, tmp_path), CONVERSATIONS))
    for sample, messages in zip(samples, CONVERSATIONS, strict=True):
        assert sample.ids == tokenizer.apply_chat_template(messages)["input_ids"]
        assert sample.labelled == answer_mask(tokenizer, messages)


def test_a_base_model_is_exported_with_its_template_and_stop_token(new_run, tmp_path):
    base = smollm2(eos_token="<|endoftext|>", chat_template=None)
    (save_model(base, tmp_path) / "generation_config.json").unlink()
    run = chat_run(new_run, tmp_path, WITH_SYSTEM, {"data.template": "chatml"})
    chat_tokenizer = smollm2()
    for sample, messages in zip(samples_of(run), WITH_SYSTEM, strict=True):
        assert sample.ids == chat_tokenizer.apply_chat_template(messages)["input_ids"]

    run.train()
    exported = run.output / "model"
    assert transformers.AutoTokenizer.from_pretrained(exported).eos_token == "<|im_end|>"
    for config in (transformers.AutoConfig, transformers.GenerationConfig):
        assert config.from_pretrained(exported).eos_token_id == [base.eos_token_id, chat_tokenizer.eos_token_id]


def byte_model(folder, template=None):
    """A tiny model whose tokenizer has a token for each byte, and ChatML's two."""
    file = ROOT / "examples/quickstart/model/tokenizer.json"
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(file), chat_template=template)
    tokenizer.add_special_tokens({"eos_token": "</s>", "extra_special_tokens": ["<|im_start|>", "<|im_end|>"]})
    return save_model(tokenizer, folder)


OWN = """{% if messages[0].role != 'system' %}<|im_start|>system
Be kind.<|im_end|>
{% endif %}
{% for m in messages %}<|im_start|>{{ m.role }}{{ mood if mood is defined and m.role != 'system' }}
{{ m.content }}<|im_end|>
{% endfor %}{{ '<|im_start|>assistant' ~ (mood if mood is defined else '') ~ '\\n' if add_generation_prompt }}
"""


@pytest.mark.parametrize(
    "settings",
    [
        {"data.template": "chatml"},
        {"data.template": "qwen", "data.system": ""},
        {"data.template": "default", "data.system": 'Say "{{ é }}"\n'},
        {"data.template": {"user": "Q {{ 1 }} {% {content}\n", "assistant": "A: {content}<|im_end|>{eos}"}},
        {"data.system": "", "data.template_kwargs": {"mood": {"calm": [True, None]}}},
    ],
    ids=["named", "no-system", "system", "parts", "own"],
)
def test_the_export_renders_what_was_trained(new_run, tmp_path, settings):
    records = [{"messages": messages} for messages in PLAIN]
    if settings.get("data.template") == "chatml":
        records += [{"messages": messages, "tools": TOOLS} for messages in WITH_TOOLS]
    run = new_run(byte_model(tmp_path, OWN), records, {"data.seq_length": 1024, "train.steps": 1} | settings)
    run.train()
    exported = transformers.AutoTokenizer.from_pretrained(run.output / "model")
    for sample, record in zip(samples_of(run), records, strict=True):
        assert sample.ids == exported.apply_chat_template(record["messages"], tools=record.get("tools"))["input_ids"]
        assert not re.search("Be kind|You are Qwen", exported.decode(sample.ids))
    if settings.get("data.system") == "":
        again = new_run(run.output / "model", records, {"data.seq_length": 1024})
        assert samples_of(again) == samples_of(run)


def test_a_dated_default_system_message_stays_out_on_any_day(keel, new_run, tmp_path):
    dated = OWN.replace("Be kind.", "It is {{ strftime_now('%A %d %B %Y') }}, or {{ strftime_now('%y%m%d') }}.")
    (run := chat_run(new_run, byte_model(tmp_path, dated), PLAIN[:1], {"data.system": ""})).train()
    exported = transformers.AutoTokenizer.from_pretrained(run.output / "model")
    (sample,) = samples_of(run)
    assert sample.ids == exported.apply_chat_template(PLAIN[0])["input_ids"]
    assert "It is" not in exported.decode(sample.ids)
    for model in (run.output, run.output / "model"):
        assert keel("generate", model, "--prompt", "Hi", "--echo", "--max-tokens", 1).stdout.startswith(
            "<|im_start|>user"
        )


def test_chat_and_generate_answer_as_transformers_does(keel, new_run, tmp_path):
    wide = {"model.init": "random", "model.config": {"hidden_size": 48, "intermediate_size": 96}}
    fast = {"optimizer.name": "adamw", "optimizer.lr": 0.01, "train.steps": 60, "train.global_batch": 1}
    talk = chat("Hi", "Ahoy", "Tide?", "Six", system="Be brief")
    run = chat_run(new_run, byte_model(tmp_path), [talk], wide | fast | {"data.template": "chatml"})
    run.train()
    tokenizer = transformers.AutoTokenizer.from_pretrained(run.output / "model")
    inputs = tokenizer.apply_chat_template(talk[:-1], add_generation_prompt=True, return_tensors="pt")
    tokens = reference.load_model(run.output / "model").generate(**inputs, max_new_tokens=20, do_sample=False)
    assert tokenizer.decode(tokens[0, inputs["input_ids"].shape[1] :]) == "Six<|im_end|>"

    done = keel("chat", run.output, "--system", "Be brief", stdin="Hi\r\n\nTide?\n/clear\nHi\n/exit\nHi\n")
    assert (done.stdout, done.stderr) == ("Ahoy\nSix\nAhoy\n", "")
    prompt = tokenizer.apply_chat_template(talk[:2], add_generation_prompt=True, tokenize=False)
    assert keel("generate", run.output, "--system", "Be brief", "--prompt", "Hi", "--echo").stdout == prompt + "Ahoy\n"
    assert keel("generate", run.output, "--raw", "--prompt", prompt).stdout == "Ahoy\n"
    assert "has no chat template" in only_error(keel("chat", tmp_path, status=2))
    assert "--raw turns that off" in only_error(keel("generate", run.output, "--raw", "--system", "x", status=2))


CHANNELS = """{% for m in messages %}
{% if '<|im_' in m.content %}{{ raise_exception('markers in a text') }}{% endif %}
{% if m.role == 'tool' and not loop.previtem.tool_calls %}{{ raise_exception('no call') }}{% endif %}
{% if m.role != 'assistant' %}{{ m.role[0] }}:{{ m.content }}{{ tools | length if tools and loop.first }};
{% else %}a:{{ 'think<|im_start|>' + m.thinking + '<|im_end|>' if m.thinking and loop.last }}
{%- for call in m.tool_calls %}{{ call.function.name }}{{ call.function.arguments | tojson }}{% else %}
{{- 'say<|im_start|>' + m.content }}{% endfor %}{{ eos_token if loop.last else '<|im_end|>' }}{% endif %}
{% endfor %}{{ 'a:' if add_generation_prompt }}"""


def test_a_chat_reads_reasoning_and_calls_back_for_a_template_with_channels(keel, new_run, tmp_path):
    call = {"type": "function", "function": {"name": "get_tide", "arguments": {"days": 2}}}
    talk = [
        *chat("Tide?"),
        {"role": "assistant", "content": "", "thinking": "Hm", "tool_calls": [call]},
        {"role": "tool", "content": "6"},
        {"role": "assistant", "content": "Six", "thinking": "So"},
        *chat("Sure?", "Yes"),
    ]
    wide = {"model.init": "random", "model.config": {"hidden_size": 48, "intermediate_size": 96}}
    fast = {"optimizer.name": "adamw", "optimizer.lr": 0.01, "train.steps": 150, "train.global_batch": 3}
    settings = wide | fast | {"data.seq_length": 128}
    (run := new_run(byte_model(tmp_path, CHANNELS), [{"messages": talk, "tools": TOOLS}], settings)).train()
    (tmp_path / "tools.json").write_text(json.dumps(TOOLS))
    done = keel("chat", run.output, "--tools", tmp_path / "tools.json", stdin="Tide?\n/tool 6\nSure?\n")
    assert done.stdout.splitlines() == [
        'think<|im_start|>Hm<|im_end|>get_tide{"days": 2}',
        "think<|im_start|>So<|im_end|>say<|im_start|>Six",
        "say<|im_start|>Yes",
    ]


def test_a_marker_that_takes_in_the_answers_white_space_is_not_labelled(new_run, tmp_path):
    """Phi-3's markers do."""
    file = ROOT / "examples/quickstart/model/tokenizer.json"
    turns = "{% for m in messages %}<|{{ m.role }}|>\n{{ m.content }}<|end|>\n{% endfor %}"
    template = turns + "{{ '<|assistant|>\n' if add_generation_prompt else eos_token }}"
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(file), chat_template=template, eos_token="</s>")
    markers = [transformers.AddedToken(f"<|{name}|>", rstrip=True) for name in ("user", "assistant", "end")]
    tokenizer.add_tokens(markers, special_tokens=True)
    talk = chat("Hi", "\n Ahoy", "Tide?", "Six")
    (sample,) = samples_of(chat_run(new_run, save_model(tokenizer, tmp_path), [talk]))
    assert sample.ids == tokenizer.apply_chat_template(talk)["input_ids"]
    assert tokenizer.batch_decode(sample.answers()) == ["Ahoy<|end|>", "Six<|end|>"]


def test_check_shows_samples_and_names_each_unused_field_once(new_run, tmp_path):
    records = [{"instruction": f"Q{n}", "context": "The mill", "output": "\x1b[2J"} for n in range(5)]
    run = new_run(byte_model(tmp_path), records, {"data.template": "chatml"})
    listing = run.keel("check", run.file, "--samples", 2).stdout
    assert listing.count('"context"') == 1
    assert listing.count("  | <|im_start|>assistant\n  | «\\x1b[2J<|im_end|>»\n") == 2
    assert "  |" not in map(str.rstrip, listing.splitlines())
    assert '("context")' in run.train().stderr
