"""Conversations to test with, and the samples that keel makes of a data file."""

import itertools
import struct
from typing import NamedTuple

import numpy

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


class Sample(NamedTuple):
    ids: list[int]
    labelled: list[bool]

    def answers(self):
        """The runs of labelled ids."""
        runs = itertools.groupby(zip(self.ids, self.labelled, strict=True), key=lambda pair: pair[1])
        return [[token for token, _ in run] for labelled, run in runs if labelled]


def read_token_cache(folder):
    """The unpacked samples of the folder's one entry, whose layout docs/token-cache.md gives."""
    (entry,) = folder.glob("*.tokens")
    data = entry.read_bytes()
    version, width, index, count = struct.unpack_from("4q", data, 8)
    assert (version, width) == (6, 2)
    samples = []
    for offset, *_, size, _, documents, first_target, _ in struct.iter_unpack("4q4iQ", data[index:]):
        ids = numpy.frombuffer(data, numpy.uint16, size * (2 if first_target < 0 else 1), offset + 4 * documents)
        predicts = ids[size:] != 0xFFFF if first_target < 0 else numpy.arange(size) >= first_target
        samples.append(Sample(ids[:size].tolist(), [False, *predicts[:-1].tolist()]))
    assert len(samples) == count
    return samples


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


def samples_of(run, *arguments):
    run.train(*arguments)
    return read_token_cache(run.folder / "cache")
