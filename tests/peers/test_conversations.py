"""Conversations against transformers' apply_chat_template, and the model that is exported after them."""

import json
from pathlib import Path

import pytest
import transformers
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

from conversations import PLAIN, WITH_SYSTEM, chat_run, samples_of, save_model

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


def test_a_base_model_is_exported_with_its_templates_stop_token(new_run, tmp_path):
    base = smollm2(eos_token="<|endoftext|>", chat_template=None)
    (save_model(base, tmp_path) / "generation_config.json").unlink()
    run = chat_run(new_run, tmp_path, WITH_SYSTEM, {"data.template": "chatml"})
    chat_tokenizer = smollm2()
    for sample, messages in zip(samples_of(run), WITH_SYSTEM, strict=True):
        assert sample.ids == chat_tokenizer.apply_chat_template(messages)["input_ids"]

    exported = run.output / "model"
    assert transformers.AutoTokenizer.from_pretrained(exported).eos_token == "<|im_end|>"
    for config in (transformers.AutoConfig, transformers.GenerationConfig):
        assert config.from_pretrained(exported).eos_token_id == [base.eos_token_id, chat_tokenizer.eos_token_id]
