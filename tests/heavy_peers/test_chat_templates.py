"""Real models' chat templates, as the trl package ships them, against transformers' apply_chat_template."""

import importlib.util
import re
from pathlib import Path

import pytest
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from conversations import PLAIN, WITH_SYSTEM, chat, chat_run, samples_of, save_model
from runs import only_error

FOLDER = Path(importlib.util.find_spec("trl").origin).parent / "chat_templates"
MARKERS = re.compile(r"<[|｜][^<>\s'\"]+[|｜]>|<\w+_of_turn>|\[/?INST\]")
REASONING = [
    chat("Why?", "<think>\nfirst thoughts\n</think>\n\nBecause.", "Sure?", "<think>\n\nlast thoughts</think>\nYes."),
    [*chat("Why?"), {"role": "assistant", "content": "Because.", "reasoning_content": "\nthoughts\n"}],
]
EVERYTHING = PLAIN + WITH_SYSTEM
# The template's file, its stop token, and the conversations that it takes.
TEMPLATES = [
    ("smollm2", "<|im_end|>", EVERYTHING),
    ("qwen2", "<|im_end|>", EVERYTHING),
    ("qwen2_5", "<|im_end|>", EVERYTHING),
    ("qwen3", "<|im_end|>", EVERYTHING + REASONING),
    ("qwen3_v2", "<|im_end|>", EVERYTHING + REASONING),
    ("qwen3_instruct_2507", "<|im_end|>", EVERYTHING),
    ("qwen3_thinking_2507", "<|im_end|>", EVERYTHING + REASONING),
    ("llama3", "<|eot_id|>", EVERYTHING),
    ("llama3_1", "<|eot_id|>", EVERYTHING),
    ("llama3_2", "<|eot_id|>", EVERYTHING),
    ("mistral", "</s>", EVERYTHING),
    ("mistral_v3", "</s>", PLAIN),
    ("deepseek_r1_distill", "<｜end▁of▁sentence｜>", EVERYTHING),
    ("gemma", "<end_of_turn>", PLAIN),
    ("phi3", "<|end|>", EVERYTHING),
]


def make_tokenizer(name):
    """Its merges run across spaces and line breaks, so that many span the start of an answer."""
    template = (FOLDER / f"{name}.jinja").read_text()
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    special = ["<s>", "</s>", *sorted(set(MARKERS.findall(template)))]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=420, special_tokens=special, initial_alphabet=alphabet)
    texts = [f"{message['role']}\n{message['content']}" for messages in EVERYTHING for message in messages]
    tokenizer.train_from_iterator(texts, trainer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>", chat_template=template
    )


def wanted_ids(tokenizer, messages):
    return tokenizer.apply_chat_template(messages, date_string="26 Jul 2024")["input_ids"]


@pytest.mark.parametrize(("name", "stop", "conversations"), TEMPLATES, ids=[row[0] for row in TEMPLATES])
def test_the_models_own_template(new_run, tmp_path, name, stop, conversations):
    tokenizer = make_tokenizer(name)
    samples = samples_of(chat_run(new_run, save_model(tokenizer, tmp_path), conversations))
    for sample, messages in zip(samples, conversations, strict=True):
        assert sample.ids == wanted_ids(tokenizer, messages)
        answers = [message["content"] for message in messages if message["role"] == "assistant"]
        for ids, answer in zip(sample.answers(), answers, strict=True):
            assert tokenizer.convert_ids_to_tokens(ids[-1]) == stop
            text = answer.split("</think>")[-1].strip()
            # Without the first token, which may span the start, nothing but the answer is labelled.
            rest = re.sub(r"^.*</think>", "", tokenizer.decode(ids[1:-1]), flags=re.DOTALL)
            assert text in tokenizer.decode(ids)
            assert text.endswith(rest.strip().lstrip("\ufffd"))


@pytest.mark.parametrize(("setting", "name"), [("qwen", "qwen2_5"), ("llama3", "llama3")])
def test_a_named_template_is_its_models(new_run, tmp_path, setting, name):
    tokenizer = make_tokenizer(name)
    run = chat_run(new_run, save_model(tokenizer, tmp_path), EVERYTHING, {"data.template": setting})
    assert [sample.ids for sample in samples_of(run)] == [wanted_ids(tokenizer, messages) for messages in EVERYTHING]


def test_what_a_template_does_to_reasoning_is_never_guessed(new_run, tmp_path):
    run = chat_run(new_run, save_model(make_tokenizer("deepseek_r1_distill"), tmp_path), REASONING)
    assert "train.jsonl:1: a message holds `</think>`" in only_error(run.train(status=2))
