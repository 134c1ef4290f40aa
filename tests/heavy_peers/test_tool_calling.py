"""The example that turns a base model into a chat model that calls a tool."""

import json
import re

import transformers

import reference
from conftest import ROOT

EXAMPLE = ROOT / "examples/tool-calling"


def called(answer):
    match = re.fullmatch(r"<tool_call>\n(.*)\n</tool_call>", answer)
    try:
        return json.loads(match[1]) if match else None
    except json.JSONDecodeError:
        return None


def test_the_trained_model_calls_its_tool_and_stops(keel, tmp_path, record_property):
    places = [f"output.dir={tmp_path / 'out'}", f"data.cache_dir={tmp_path / 'cache'}"]
    keel("train", "examples/tool-calling/run.yaml", *places, cwd=ROOT, timeout=1200)
    folder = tmp_path / "out/model"
    tokenizer, model = transformers.AutoTokenizer.from_pretrained(folder), reference.load_model(folder)
    tools = json.loads((EXAMPLE / "tools.json").read_text())

    def answer(messages):
        inputs = tokenizer.apply_chat_template(messages, tools=tools, add_generation_prompt=True, return_tensors="pt")
        new = model.generate(**inputs, max_new_tokens=100, do_sample=False)[0, inputs["input_ids"].shape[1] :]
        assert tokenizer.decode(new[-1]) == "<|im_end|>"
        return tokenizer.decode(new[:-1])

    held = [json.loads(line)["messages"] for line in (EXAMPLE / "held.jsonl").read_text().splitlines()]
    answers = [answer([question]) for question, _ in held]
    right = sum(
        called(got) == wanted["tool_calls"][0]["function"] for got, (_, wanted) in zip(answers, held, strict=True)
    )
    record_property("right", right)
    assert right >= 0.8 * len(held)

    result = [{"role": "assistant", "content": answers[-1]}, {"role": "tool", "content": "06:40"}]
    answers.append(answer([held[-1][0], *result]))
    assert "06:40" in answers[-1]
    typed = "".join(f"/clear\n{question['content']}\n" for question, _ in held) + "/tool 06:40\n"
    done = keel("chat", tmp_path / "out", "--tools", EXAMPLE / "tools.json", stdin=typed)
    assert (done.stdout, done.stderr) == ("".join(text + "\n" for text in answers), "")
