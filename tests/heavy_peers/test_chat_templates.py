"""Every chat template that the trl package ships, against transformers' apply_chat_template."""

import importlib.util
import itertools
import json
import os
import re
from pathlib import Path

import pytest
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers.utils import chat_template_utils

from conversations import (
    PLAIN,
    TOOLS,
    WITH_SYSTEM,
    WITH_TOOLS,
    calling,
    chat,
    chat_run,
    listed_samples,
    samples_of,
    save_model,
)

FOLDER = Path(importlib.util.find_spec("trl").origin).parent / "chat_templates"
MARKERS = re.compile(r"<[|｜][^<>\s'\"]+>|<[^<>\s'\"]+\|>|<\w+_of_\w+>|</?think>|\[/?[A-Z_]{4,}\]")


def thinking(key):
    first, last = (
        {"role": "assistant", "content": text, key: f"\nthoughts on {text}\n"} for text in ("Because.", "Yes.")
    )
    return [*chat("Why?"), first, *chat("Sure?"), last]


def in_parts(messages):
    return [message | {"content": [{"type": "text", "text": message["content"]}]} for message in messages]


INLINE = chat(
    "Why?", "<think>\nfirst thoughts\n</think>\n\nBecause.", "Sure?", "<think>\n\nlast thoughts</think>\nYes."
)
RECORDS = [
    *({"messages": messages} for messages in (*PLAIN, *WITH_SYSTEM, INLINE)),
    *({"messages": thinking(key)} for key in ("reasoning_content", "thinking", "reasoning")),
    *({"messages": messages, "tools": TOOLS} for messages in WITH_TOOLS),
    {"messages": thinking("reasoning_content"), "chat_template_kwargs": {"enable_thinking": True}},
    {"messages": PLAIN[1], "chat_template_kwargs": {"enable_thinking": False, "reasoning_effort": "high"}},
    {"messages": PLAIN[0], "documents": [{"title": "Atlas", "text": "Paris is in France."}]},
]


@pytest.fixture(autouse=True)
def fixed_date(monkeypatch):
    """keel trains with this one."""

    class Fixed(chat_template_utils.datetime):
        @classmethod
        def now(cls):
            return cls(2024, 7, 26)

    monkeypatch.setattr(chat_template_utils, "datetime", Fixed)


def make_tokenizer(name):
    """Its merges run across spaces and line breaks, so that many span the start of an answer."""
    template = (FOLDER / f"{name}.jinja").read_text()
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    special = ["<s>", "</s>", *sorted(set(MARKERS.findall(template)))]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=420 + len(special), special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    texts = [f"{message['role']}\n{message['content']}" for messages in PLAIN + WITH_SYSTEM for message in messages]
    tokenizer.train_from_iterator(texts, trainer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>", chat_template=template
    )


def apply(tokenizer, record, count=None, **options):
    """None if transformers refuses."""
    variables = {key: record.get(key) for key in ("tools", "documents")} | record.get("chat_template_kwargs", {})
    try:
        return tokenizer.apply_chat_template(record["messages"][:count], **variables, **options)
    except Exception:
        return None


def in_printable_form(tokenizer, record):
    """The record as it is if the template prints it, or else in the first other form that it does print."""

    def with_calls(change):
        return [change(message) if "tool_calls" in message else message for message in record["messages"]]

    def without_text(message):
        return message | {"content": message["content"] or None}

    def with_text_arguments(message):
        calls = json.loads(json.dumps(message["tool_calls"]))
        for call in calls:
            call["function"]["arguments"] = json.dumps(call["function"]["arguments"], ensure_ascii=False)
        return message | {"tool_calls": calls}

    forms = [record["messages"], with_calls(without_text), with_calls(with_text_arguments)]
    forms += [with_calls(lambda message: without_text(with_text_arguments(message))), in_parts(record["messages"])]
    if "Hi" not in (apply(tokenizer, {"messages": chat("Hi", "Yo")}, tokenize=False) or ""):
        forms = forms[-1:]
    texts = [(apply(tokenizer, record | {"messages": form}, tokenize=False), form) for form in forms]
    ports = [call["function"]["arguments"]["port"] for m in record["messages"] for call in m.get("tool_calls", [])]
    for text, form in texts:
        if text is not None and (
            not ports or text.count(ports[0]) > json.dumps(record["messages"][:3]).count(f" {ports[0]}?")
        ):
            return record | {"messages": form}
    return record | {"messages": forms[0]}


def check_marks(tokenizer, record, samples):
    (sample,) = samples
    wanted = apply(tokenizer, record, return_assistant_tokens_mask=True)
    assert sample.ids == wanted["input_ids"]
    assert sample.labelled[1:] == [bit == 1 for bit in wanted["assistant_masks"]][1:]


def labelled_spans(tokenizer, sample):
    """For each run of labels: the sample's text, the start and end of the run's first token, and the run's end."""
    text = tokenizer.decode(sample.ids)
    encoded = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
    assert encoded["input_ids"] == sample.ids
    runs = itertools.groupby(zip(encoded["offset_mapping"], sample.labelled, strict=True), key=lambda pair: pair[1])
    offsets = [[offset for offset, _ in run] for labelled, run in runs if labelled]
    return [(text, *run[0], run[-1][1]) for run in offsets]


def check_answers(tokenizer, record, samples):
    """Each sample is the conversation up to an answer, and each answer is labelled once, after its own prompt.

    Returns how many answers follow a prompt that the finished conversation tells otherwise.
    """
    spans = [span for sample in samples for span in labelled_spans(tokenizer, sample)]
    ends = [at + 1 for at, message in enumerate(record["messages"]) if message["role"] == "assistant"]
    assert len(spans) == len(ends)
    wanted, retold = [], 0
    for end in ends:
        prompt = apply(tokenizer, record, end - 1, add_generation_prompt=True, tokenize=False)
        whole = apply(tokenizer, record, end, tokenize=False)
        asked = record["messages"][end - 2]["content"]
        asked = (asked if isinstance(asked, str) else asked[0]["text"]).strip()
        turn = prompt.rfind(asked)
        if turn > 0 and not whole.startswith(prompt[:turn]):
            whole = prompt[:turn] + whole[whole.rindex(asked) :]
            retold += 1
        wanted.append(whole)
        start = len(os.path.commonprefix([prompt, whole]))
        # The `<` of a marker that only the prompt has is not the `<` that the answer starts with.
        start = min([start, *(found.start() for found in MARKERS.finditer(prompt) if start < found.end())])
        starting_here = [span for span in spans if span[1] <= start < span[2]]
        ((text, *_, stop),) = [span for span in starting_here if span[0][:start] == whole[:start]]
        assert text[:stop].startswith(whole) or whole.startswith(text[:stop])
        # Nothing of the answer is left unlabelled.
        assert not re.search(r"\w", MARKERS.sub("", whole[stop:]).replace("</s>", "").replace("assistant", ""))
    assert {text for text, *_ in spans} <= set(wanted)
    return retold


def check_records(new_run, tmp_path, tokenizer, record_property):
    settings = {"data.seq_length": 8192, "data.unusable": "keep"}
    run = new_run(save_model(tokenizer, tmp_path), RECORDS, settings)
    listing = json.loads(run.keel("check", run.file, "--json", "--samples", 1000).stdout)
    samples = listed_samples(listing)
    refused = {finding["line"] for finding in listing["sources"][0]["findings"] if finding["kind"] == "unrendered"}
    has_marks = re.search(r"\{%-?\s*generation", tokenizer.chat_template)
    retold = 0
    for line, given in enumerate(RECORDS, 1):
        record = in_printable_form(tokenizer, given)
        assert (apply(tokenizer, record) is None) == (line in refused), line
        if line not in refused:
            own = [sample for sample in samples if sample.line == line]
            retold += (check_marks if has_marks else check_answers)(tokenizer, record, own) or 0
    record_property("retold", retold)
    record_property("compared", len(RECORDS) - len(refused))
    record_property("has_marks", bool(has_marks))


@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("*.jinja")))
def test_ids_and_labels_equal_transformers(new_run, tmp_path, name, record_property):
    check_records(new_run, tmp_path, make_tokenizer(name), record_property)


def test_smollm3_with_its_own_tokenizer(new_run, tmp_path, record_property):
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM3-3B")
    except OSError as error:
        pytest.skip(f"the hub does not give SmolLM3: {error}")
    check_records(new_run, tmp_path, tokenizer, record_property)


@pytest.mark.parametrize(
    ("name", "lost"), [("gptoss", [1]), ("deepseekv3_v3", [2]), ("gemma4_v10", []), ("glm4moe", []), ("qwen3_6", [])]
)
def test_a_call_that_the_template_drops_is_a_finding(new_run, tmp_path, name, lost):
    """gpt-oss prints only an answer's first call, and DeepSeek-V3 none beside text."""
    firsts = calling("Oban", "Cork"), calling("Oban", content="Let me look.")
    records = [{"messages": [*chat("Tides?"), *first, calling("Brest")[0]], "tools": TOOLS} for first in firsts]
    run = new_run(save_model(make_tokenizer(name), tmp_path), records, {"data.seq_length": 8192})
    findings = json.loads(run.keel("check", run.file, "--json", "data.unusable=keep").stdout)["sources"][0]["findings"]
    assert [finding["line"] for finding in findings if finding["kind"] == "lost_call"] == lost


@pytest.mark.parametrize(
    ("name", "stops"),
    [
        ("qwen3_5_think", "<|im_end|>"),
        ("qwen2_5_vl", "<|im_end|>"),
        ("gemma3", "<end_of_turn>"),
        ("gemma4_v10", "<turn|> <|tool_response>"),
        ("phi3_5", "<|end|>"),
        ("phi4", "<|im_end|>"),
        ("phi4_mini", "<|end|>"),
        ("olmo3_instruct", "<|im_end|>"),
        ("olmo3_think", "<|im_end|>"),
        ("deepseekv3_v3", "<｜end▁of▁sentence｜>"),
        ("glm4moe", "<|user|> <|observation|>"),
        ("gptoss", "<|return|> <|call|>"),
    ],
)
def test_the_export_stops_where_a_turn_ends(new_run, tmp_path, name, stops):
    tokenizer = make_tokenizer(name)
    (run := chat_run(new_run, save_model(tokenizer, tmp_path), PLAIN[:1])).train()
    ids = transformers.GenerationConfig.from_pretrained(run.output / "model").eos_token_id
    assert tokenizer.convert_ids_to_tokens(ids) == ["</s>", *stops.split()]


@pytest.mark.parametrize(
    ("name", "field"),
    [
        ("gptoss", "thinking"),
        ("gemma4_v5", "reasoning_content"),
        ("glm4moe", "reasoning_content"),
        ("qwen3_5_think", "reasoning_content"),
        ("mistral_medium_3_5", "reasoning_content"),
        ("olmo3_instruct", None),
    ],
)
def test_a_chat_goes_on_after_reasoning_and_a_call(keel, new_run, tmp_path, name, field):
    """A model that knows one conversation by heart writes each of its answers, and stops."""
    call, result = calling("Brest")
    talk = [*chat("Tide?"), call, result, {"role": "assistant", "content": "Six."}, *chat("Sure?", "Quite.")]
    for at, thought in ((1, "Look"), (3, "Tell"), (5, "Nod")):
        talk[at] = talk[at] | ({field: thought} if field else {})
    tokenizer = make_tokenizer(name)
    # Each line of the template's long instructions is then one token.
    opening = apply(tokenizer, {"messages": talk[:1], "tools": TOOLS}, tokenize=False).partition("Tide?")[0]
    lines = {line for piece in MARKERS.split(opening) for line in piece.splitlines() if len(line) > 24}
    tokenizer.add_tokens(sorted(lines))
    # The date is today's in a chat.
    tokenizer.chat_template = tokenizer.chat_template.replace("strftime_now(", "(")
    wide = {"model.init": "random", "model.config": {"hidden_size": 64, "intermediate_size": 128}}
    fast = {"optimizer.name": "adamw", "optimizer.lr": 0.005, "train.steps": 300, "train.global_batch": 3}
    records = [{"messages": talk, "tools": TOOLS}]
    run = new_run(save_model(tokenizer, tmp_path), records, wide | fast | {"data.seq_length": 1024, "threads": 1})
    run.train()
    answers = [answer + sample.closing for sample in samples_of(run) for answer in sample.answers()]
    stops = transformers.GenerationConfig.from_pretrained(run.output / "model").eos_token_id
    stops = stops if isinstance(stops, list) else [stops]
    wanted = [tokenizer.decode(list(itertools.takewhile(lambda id: id not in stops, ids))) for ids in answers]
    (tmp_path / "tools.json").write_text(json.dumps(TOOLS))
    done = keel("chat", run.output, "--tools", tmp_path / "tools.json", stdin="Tide?\n/tool at six\nSure?\n")
    assert len(wanted) == 3
    assert (done.stdout, done.stderr) == ("".join(text + "\n" for text in wanted), "")


@pytest.mark.parametrize(("setting", "name"), [("qwen", "qwen2_5"), ("llama3", "llama3")])
def test_a_named_template_is_its_models(new_run, tmp_path, setting, name):
    tokenizer = make_tokenizer(name)
    run = chat_run(new_run, save_model(tokenizer, tmp_path), PLAIN + WITH_SYSTEM, {"data.template": setting})
    wanted = [tokenizer.apply_chat_template(messages)["input_ids"] for messages in PLAIN + WITH_SYSTEM]
    assert [sample.ids for sample in samples_of(run)] == wanted
