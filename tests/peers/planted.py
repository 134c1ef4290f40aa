"""Models and data with one fault planted, for the guards to find."""

import json

import torch

import reference

RARE = 77  # Only the marked records have this token.


def records_with_rare_token(lines, count=21, position=1):
    """Ordinary records, of which those on `lines`, counted from 1, have the rare token at `position`."""
    records = reference.make_records(count)
    for line, record in enumerate(records, 1):
        for key in ("input_ids", "labels"):
            record[key] = [RARE + 1 if token == RARE else token for token in record[key]]
        if line in lines:
            record["input_ids"][position] = RARE
    return records


def save(folder, plant, **fields):
    """An untied Llama, after `plant(weights by name)`."""
    model = reference.make_model("llama", **fields)
    with torch.no_grad():
        plant(dict(model.named_parameters()))
    model.save_pretrained(folder)
    return folder


def infinite_embedding(weights):
    weights["model.embed_tokens.weight"][RARE, 5] = torch.inf


def reserve_channel(weights):
    """Only the rare token has anything in channel 0, and nothing reads or writes it."""
    for name, weight in weights.items():
        if name.endswith(("o_proj.weight", "down_proj.weight")):
            weight[0] = 0
        elif weight.ndim == 2:
            weight[:, 0] = 0
    weights["model.embed_tokens.weight"][RARE, 0] = 1


def overflow_in_layer_2(weights):
    """The rare token's values pass fp16's range there."""
    reserve_channel(weights)
    weights["model.layers.2.input_layernorm.weight"][0] = 1000
    weights["model.layers.2.self_attn.v_proj.weight"][:, 0] = 1000


def ruinous_gradient(weights):
    """The rare token's loss is ordinary, but it gives the output layer a gradient that ruins it."""
    reserve_channel(weights)
    weights["model.norm.weight"][0] = 1e15


def incidents(run):
    path = run.output / "incidents.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
