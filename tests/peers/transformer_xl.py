"""Transformer-XL, its streams and its training in plain PyTorch, as in docs/guides/transformer-xl.md."""

import json
import random
from typing import NamedTuple

import torch
from torch.nn import functional

from reference import Outcome

IGNORED = -100
CONFIG = {
    "model_type": "transformer_xl",
    "vocab_size": 101,
    "hidden_size": 32,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "max_position_embeddings": 16,
    "mem_length": 6,
    "hidden_dropout": 0.0,
    "attention_dropout": 0.0,
}


def make_weights(config):
    hidden, heads = config["hidden_size"], config["num_attention_heads"]
    shapes = {"word_embeddings.weight": (config["vocab_size"], hidden)}
    shapes |= {f"transformer.{name}": (heads, hidden // heads) for name in ("r_w_bias", "r_r_bias")}
    modules = {"final_layernorm": (hidden,)}
    for layer in range(config["num_hidden_layers"]):
        for name, shape in {
            "input_layernorm": (hidden,),
            "attention.query_key_value": (3 * hidden, hidden),
            "attention.relative": (hidden, hidden),
            "attention.dense": (hidden, hidden),
            "post_attention_layernorm": (hidden,),
            "mlp.dense_h_to_4h": (4 * hidden, hidden),
            "mlp.dense_4h_to_h": (hidden, 4 * hidden),
        }.items():
            modules[f"layers.{layer}.{name}"] = shape
    for name, shape in modules.items():
        shapes |= {f"transformer.{name}.weight": shape, f"transformer.{name}.bias": shape[:1]}
    generator = torch.Generator().manual_seed(0)
    return {
        name: 0.15 * torch.randn(shape, generator=generator) + name.endswith("layernorm.weight")
        for name, shape in shapes.items()
    }


def save_model(folder, weights, config=None):
    folder.mkdir(exist_ok=True)
    constants = {"transformer.position_embeddings.inv_freq": torch.ones(4)}
    torch.save({"module": weights | constants, "iteration": 160_000}, folder / "mp_rank_00_model_states.pt")
    if config:
        (folder / "config.json").write_text(json.dumps(config))
    return folder


def make_records(count=14, longest=45):
    generator = random.Random(0)
    records = []
    for _ in range(count):
        ids = [generator.randrange(CONFIG["vocab_size"]) for _ in range(generator.randint(2, longest))]
        prompt = generator.randrange(len(ids) // 2 + 1)
        records.append({"input_ids": ids, "labels": [IGNORED] * prompt + ids[prompt:]})
    return records


class Window(NamedTuple):
    tokens: torch.Tensor
    targets: torch.Tensor
    records: torch.Tensor


def cut_windows(records, length):
    rows = [
        (token, target, number)
        for number, record in enumerate(records)
        for token, target in zip(record["input_ids"][:-1], record["labels"][1:], strict=True)
    ]
    return [
        Window(*part.T) for part in torch.tensor(rows + [(0, IGNORED, -1)] * (len(rows) % length == 0)).split(length)
    ]


class Memory(NamedTuple):
    inputs: list
    records: torch.Tensor


def forward(weights, config, window, memory=None):
    """The logits, and the memory for the next window."""
    hidden, heads, span = config["hidden_size"], config["num_attention_heads"], config["max_position_embeddings"]

    def linear(name, x):
        return functional.linear(x, weights[f"transformer.{name}.weight"], weights[f"transformer.{name}.bias"])

    def norm(name, x):
        return functional.layer_norm(
            x, (hidden,), *(weights[f"transformer.{name}.{end}"] for end in ("weight", "bias"))
        )

    x = weights["word_embeddings.weight"][window.tokens]
    memory = memory or Memory([x[:0]] * config["num_hidden_layers"], window.records[:0])
    records = torch.cat([memory.records, window.records])
    distance = torch.arange(len(x))[:, None] + len(memory.records) - torch.arange(len(records))
    visible = (distance >= 0) & (distance < span) & (window.records[:, None] == records)
    angles = torch.arange(span)[:, None] * 10000 ** (-torch.arange(0, hidden, 2).double() / hidden)
    sinusoids = torch.cat([angles.sin(), angles.cos()], 1).to(x.dtype)
    last, inputs = slice(max(0, len(records) - config["mem_length"]), None), []
    for layer, earlier in enumerate(memory.inputs):
        at = f"layers.{layer}."
        rows = torch.cat([earlier, x])
        inputs.append(rows[last].detach())
        fused = linear(at + "attention.query_key_value", norm(at + "input_layernorm", rows))
        query, key, value = fused.unflatten(1, (3, heads, -1)).unbind(1)
        query = query[len(earlier) :]
        relative = linear(at + "attention.relative", sinusoids).unflatten(1, (heads, -1))[distance.clamp(0, span - 1)]
        scores = torch.einsum("ihw,jhw->hij", query + weights["transformer.r_w_bias"], key)
        scores = scores + torch.einsum("ihw,ijhw->hij", query + weights["transformer.r_r_bias"], relative)
        probabilities = (scores / (hidden // heads) ** 0.5).masked_fill(~visible, -10000).softmax(2)
        x = x + linear(at + "attention.dense", torch.einsum("hij,jhw->ihw", probabilities, value).flatten(1))
        wide = linear(at + "mlp.dense_h_to_4h", norm(at + "post_attention_layernorm", x))
        x = x + linear(at + "mlp.dense_4h_to_h", functional.gelu(wide, approximate="tanh"))
    return norm("final_layernorm", x) @ weights["word_embeddings.weight"].T, Memory(inputs, records[last])


def loss_sum(weights, config, window, memory):
    logits, memory = forward(weights, config, window, memory)
    return functional.cross_entropy(logits.double(), window.targets, reduction="sum"), memory


def count_targets(windows):
    return sum(int((window.targets != IGNORED).sum()) for window in windows)


def train(start, config, windows, streams, steps, make_optimizer, clip, rates=None, skipped=()):
    weights = {name: tensor.double().requires_grad_() for name, tensor in start.items()}
    optimizer = make_optimizer(list(weights.values()))
    memories, losses, norms = [None] * streams, [], []
    for step in range(steps):
        batch = [windows[(step + row * (len(windows) // streams)) % len(windows)] for row in range(streams)]
        memories = [None if window is windows[0] else memory for window, memory in zip(batch, memories, strict=True)]
        sums, memories = zip(
            *(loss_sum(weights, config, *pair) for pair in zip(batch, memories, strict=True)), strict=True
        )
        loss = sum(sums) / max(1, count_targets(batch))
        optimizer.zero_grad()
        loss.backward()
        losses.append(loss.item())
        norms.append(torch.nn.utils.clip_grad_norm_(weights.values(), clip).item())
        if step in skipped:
            memories = [None] * streams
            continue
        for group in optimizer.param_groups if rates else ():
            group["lr"] = rates[step]
        optimizer.step()
    return Outcome(losses, norms, {name: tensor.detach().float() for name, tensor in weights.items()})


def evaluate(weights, config, windows, streams):
    total = 0.0
    for indices in torch.arange(len(windows)).tensor_split(streams):
        memory = None
        for index in indices:
            loss, memory = loss_sum(weights, config, windows[index], memory)
            total += loss.item()
    return total / count_targets(windows)
