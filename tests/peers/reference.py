"""Tiny models, data for them, and the training that transformers and PyTorch make of both."""

import random
from typing import NamedTuple

import torch
import transformers

# A prime, so that no number of tensor ranks divides it.
VOCABULARY = 101
LLAMA_SHAPE = {
    "hidden_size": 32,
    "intermediate_size": 54,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
}
NO_DROPOUT = {"attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0}
LLAMA3_ROTARY = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
# transformers takes its balance loss over a whole batch, and only if it is asked to.
EXPERTS = {"num_experts_per_tok": 2, "router_aux_loss_coef": 0.0}
QWEN_EXPERTS = {"num_experts": 6, "num_experts_per_tok": 3, "moe_intermediate_size": 18, "mlp_only_layers": [1]}
FAMILIES = {
    "llama": ("llama", LLAMA_SHAPE | {"num_key_value_heads": 4, "pad_token_id": 3}),
    "llama3": ("llama", LLAMA_SHAPE | {"tie_word_embeddings": True, "rope_parameters": LLAMA3_ROTARY}),
    "mistral": ("mistral", LLAMA_SHAPE | {"sliding_window": 7, "num_key_value_heads": 1}),
    "qwen2": ("qwen2", LLAMA_SHAPE | {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 2}),
    "qwen3": ("qwen3", LLAMA_SHAPE | {"head_dim": 12, "tie_word_embeddings": True}),
    "gpt2": ("gpt2", {"n_embd": 32, "n_layer": 4, "n_head": 4, "n_positions": 64} | NO_DROPOUT),
    "mixtral": ("mixtral", LLAMA_SHAPE | EXPERTS | {"num_local_experts": 4}),
    "qwen3_moe": ("qwen3_moe", LLAMA_SHAPE | EXPERTS | QWEN_EXPERTS),
}

transformers.logging.disable_progress_bar()


def make_model(family, **fields):
    model_type, shape = FAMILIES[family]
    common = {"vocab_size": VOCABULARY, "initializer_range": 0.1, "bos_token_id": 1, "eos_token_id": 2}
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(model_type, **common | shape | fields)
    )
    return unsettle(model)


def unsettle(model):
    # Norms of one and biases of zero would hide their being left out.
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter.data += 0.1 * torch.randn_like(parameter)
    return model


def make_records(count=21, seed=0):
    """Samples of unequal length, with unequal numbers of labels."""
    generator = random.Random(seed)
    records = []
    for _ in range(count):
        ids = [generator.randrange(VOCABULARY) for _ in range(generator.randint(2, 40))]
        unlabelled = generator.randrange(len(ids) - 1)
        records.append({"input_ids": ids, "labels": [-100] * unlabelled + ids[unlabelled:]})
    return records


def load_model(folder, dtype=torch.float32, attention="eager"):
    has_towers = hasattr(transformers.AutoConfig.from_pretrained(folder), "vision_config")
    kind = transformers.AutoModelForImageTextToText if has_towers else transformers.AutoModelForCausalLM
    model, report = kind.from_pretrained(
        folder,
        dtype=dtype,
        attn_implementation=attention,
        experts_implementation="eager",
        output_loading_info=True,
    )
    assert not any(report.values()), report
    return model


def weights_of(model):
    return {name: parameter.detach().clone() for name, parameter in model.named_parameters()}


def mean_loss(model, records):
    """Over the labelled tokens of all the records, each of which is computed alone."""
    counts = [sum(label != -100 for label in record["labels"][1:]) for record in records]
    losses = [
        model(
            **{name: torch.as_tensor([value] if isinstance(value, list) else value) for name, value in record.items()}
        ).loss
        for record in records
    ]
    return sum(loss * count for loss, count in zip(losses, counts, strict=True)) / sum(counts)


class Outcome(NamedTuple):
    losses: list
    norms: list
    weights: dict


def train(folder, batches, make_optimizer, clip, weight_decay=0.0, make_schedule=None, prepare=None, side_loss=None):
    model = load_model(folder)
    if prepare:
        prepare(model)
    groups = [
        {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": weight_decay},
        {"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": 0.0},
    ]
    optimizer = make_optimizer(groups)
    schedule = make_schedule(optimizer) if make_schedule else None
    losses, norms = [], []
    for batch in batches:
        optimizer.zero_grad()
        loss = mean_loss(model, batch)
        (loss + side_loss(model, batch) if side_loss else loss).backward()
        losses.append(loss.item())
        norms.append(torch.nn.utils.clip_grad_norm_(model.parameters(), clip or float("inf")).item())
        optimizer.step()
        if schedule:
            schedule.step()
    return Outcome(losses, norms, weights_of(model))


def train_only(is_trained):
    """A `prepare` for train()."""

    def prepare(model):
        for name, parameter in model.named_parameters():
            parameter.requires_grad_(is_trained(name))

    return prepare


def in_batches(records, size):
    return [records[first : first + size] for first in range(0, len(records), size)]


def worst_weight_error(got, wanted, start):
    """The largest error, tensor by tensor, relative to the wanted change."""
    assert got.keys() == wanted.keys()
    errors = [
        (got[name] - wanted[name]).norm() / ((wanted[name] - start[name]).norm() + 1e-3 * wanted[name].norm())
        for name in wanted
    ]
    return torch.stack(errors).max().item()
