"""Conversations to test with, and the samples that keel makes of a data file."""

import itertools
import json
from typing import NamedTuple

import reference


def chat(*contents, system=None):
    messages = [] if system is None else [{"role": "system", "content": system}]
    roles = itertools.cycle(["user", "assistant"])
    return messages + [{"role": next(roles), "content": content} for content in contents]


PLAIN = [
    chat("What is the capital of France?", "Paris."),
    chat(
        "你好，请写一个函数。", "好的 👍🏽\n```python\ndef f(x):\n\treturn x\n```", "Why?", "(Because.)", "And?", "42"
    ),
    chat("  padded\u00a0\n", "\n\nstarts with line breaks ", "\tagain ", " ends with some\n\n"),
]
WITH_SYSTEM = [
    chat("Hello there", "Hi!", "Goodbye", "See you.", system="Answer briefly."),
    chat("\n padded ", "Yes", system=" padded too \n"),
    chat("Hello", "Hi", system=""),
]
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "get_tide",
            "description": "When the tide is high at a port, é <b>.",
            "parameters": {
                "type": "object",
                "properties": {
                    "port": {"type": "string", "description": "Its name."},
                    "days": {"type": "integer", "description": "How far ahead."},
                },
                "required": ["port"],
            },
        },
    }
]


def calling(*ports, content=""):
    """An answer that calls the tool for each port, and the results."""
    calls = [
        {
            "id": f"tide{n:05}",
            "type": "function",
            "function": {"name": "get_tide", "arguments": {"port": port, "days": 2}},
        }
        for n, port in enumerate(ports)
    ]
    results = [{"role": "tool", "name": "get_tide", "tool_call_id": call["id"], "content": "at six"} for call in calls]
    return [{"role": "assistant", "content": content, "tool_calls": calls}, *results]


WITH_TOOLS = [
    [*chat("Tide at Brest?"), *calling("Brest"), {"role": "assistant", "content": "It is high at six."}],
    [*chat("Tide at Cork?", system="Be exact."), calling("Cork")[0]],
    [
        *chat("Hello", "Good day.", "Both ports?"),
        *calling("Oban", 'São "Tomé"', content="Let me look."),
        {"role": "assistant", "content": "Six for both."},
        *chat("Thanks", "You are welcome."),
    ],
    chat("No tide today", "Very well."),
]


class Sample(NamedTuple):
    ids: list[int]
    labelled: list[bool]
    line: int
    closing: list[int]  # the stop token, where the template prints none

    def answers(self):
        """The runs of labelled ids."""
        runs = itertools.groupby(zip(self.ids, self.labelled, strict=True), key=lambda pair: pair[1])
        return [[token for token, _ in run] for labelled, run in runs if labelled]


def save_model(tokenizer, folder):
    """A one-layer model with that tokenizer."""
    fields = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "max_position_embeddings": 2048}
    ends = {"eos_token_id": tokenizer.eos_token_id, "vocab_size": len(tokenizer)}
    reference.make_model("llama", **fields, **ends).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def chat_run(new_run, model, conversations, settings=None):
    """A Run of one update on the conversations."""
    short = {"data.seq_length": 2048, "train.steps": 1, "train.global_batch": 1}
    return new_run(model, [{"messages": messages} for messages in conversations], short | (settings or {}))


def listed_samples(listing):
    """Those of `keel check --json`."""
    return [
        Sample(
            shown["input_ids"],
            [label != -100 for label in shown["labels"][: len(shown["input_ids"])]],
            int(shown["origin"].rpartition(":")[2]),
            shown["labels"][len(shown["input_ids"]) :],
        )
        for shown in listing["samples"]
    ]


def samples_of(run, *arguments):
    return listed_samples(json.loads(run.keel("check", run.file, "--json", "--samples", 1000, *arguments).stdout))
