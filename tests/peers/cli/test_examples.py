"""The examples, as their README runs them."""

import json

import pytest
import torch
import transformers

import reference
from conftest import ROOT

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def run_example(keel, name, folder, *overrides):
    places = [f"output.dir={folder / 'out'}", f"data.cache_dir={folder / 'cache'}"]
    keel("train", f"examples/{name}/run.yaml", *places, *overrides, cwd=ROOT)
    return [json.loads(line) for line in (folder / "out/metrics.jsonl").read_text().splitlines()]


def greedy_text(folder, prompt):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    inputs = tokenizer(prompt, return_tensors="pt", return_token_type_ids=False)
    tokens = reference.load_model(folder).generate(**inputs, max_new_tokens=40, do_sample=False)
    return tokenizer.decode(tokens[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)


def test_quick_start(keel, tmp_path):
    metrics = run_example(keel, "quickstart", tmp_path, "train.steps=100")
    assert metrics[-1]["loss"] < metrics[0]["loss"] / 2
    text = keel("generate", tmp_path / "out", "--prompt", "The keel", "--max-tokens", 40).stdout
    assert text == greedy_text(tmp_path / "out/model", "The keel") + "\n"


def test_question_answer(keel, tmp_path, record_property):
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM2)
        model = reference.load_model(SMOLLM2)
    except OSError as error:
        pytest.skip(f"{SMOLLM2} cannot be downloaded: {error}")

    def read(name):
        return list(map(json.loads, (ROOT / "examples/question-answer" / name).read_text().splitlines()))

    def loss_on(records):
        losses = []
        for record in records:
            ids = torch.tensor([*tokenizer.encode(record["prompt"] + record["text"]), tokenizer.eos_token_id])
            unlabelled = len(tokenizer.encode(record["prompt"]))
            with torch.no_grad():
                logits = model(ids[None]).logits[0, unlabelled - 1 : -1]
            # Over a vocabulary of 49,152, PyTorch's fp32 softmax is itself off by nearly 1e-5.
            losses.append(torch.nn.functional.cross_entropy(logits.double(), ids[unlabelled:], reduction="none"))
        return torch.cat(losses).mean().item()

    metrics = run_example(keel, "question-answer", tmp_path, "data.shuffle=false")
    first_loss, held_out_loss = loss_on(read("train.jsonl")[:8]), loss_on(read("held.jsonl"))
    record_property("losses", (metrics[0]["loss"], first_loss, held_out_loss, metrics[-1]["eval_loss"]))
    assert metrics[0]["loss"] == pytest.approx(first_loss, abs=1e-5, rel=0)
    assert metrics[-1]["eval_loss"] < 0.8 * held_out_loss

    prompt = read("held.jsonl")[0]["prompt"]
    text = keel("generate", tmp_path / "out/model", "--raw", "--prompt", prompt, "--max-tokens", 40).stdout
    assert text == greedy_text(tmp_path / "out/model", prompt) + "\n"
    assert text.startswith("Aye")
