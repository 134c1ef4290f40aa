"""Tiny models, data for them, and the training that transformers and PyTorch make of both."""

import copy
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
SLIDING = {"sliding_window": 7, "layer_types": ["sliding_attention", "full_attention"] * 2}
DELTA_NETS = {
    "head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 12,
    "layer_types": ["linear_attention", "linear_attention", "full_attention", "linear_attention"],
}
SHARED_EXPERT = {"num_experts": 4, "moe_intermediate_size": 18, "shared_expert_intermediate_size": 22} | EXPERTS
GEMMA = LLAMA_SHAPE | SLIDING | {"head_dim": 12, "final_logit_softcapping": 2.0}
GEMMA4 = GEMMA | {"global_head_dim": 16, "vocab_size_per_layer_input": 260, "hidden_size_per_layer_input": 6}
GEMMA4_EXPERTS = {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 18}
YARN = {"rope_type": "yarn", "rope_theta": 500.0, "factor": 4.0, "original_max_position_embeddings": 16}
BY_LAYER_TYPE = {"full_attention": YARN, "sliding_attention": {"rope_type": "default", "rope_theta": 100.0}}
LONGROPE = {
    "original_max_position_embeddings": 20,
    "partial_rotary_factor": 0.75,
    "rope_parameters": {"rope_type": "longrope", "short_factor": [1.0, 1.5, 2.0], "long_factor": [2.0, 5.0, 9.0]},
}
SIGMOID_EXPERTS = {
    "n_routed_experts": 8,
    "n_group": 4,
    "topk_group": 2,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 18,
    "n_shared_experts": 2,
    "first_k_dense_replace": 1,
    "routed_scaling_factor": 1.5,
}
LATENT = {
    "num_key_value_heads": 4,
    "q_lora_rank": 14,
    "kv_lora_rank": 10,
    "qk_nope_head_dim": 8,
    "qk_rope_head_dim": 4,
    "v_head_dim": 10,
    "rope_parameters": YARN | {"mscale": 0.7, "mscale_all_dim": 1.2},
}
# models/test_families.py covers these.
RECENT_FAMILIES = {
    "qwen3_5": ("qwen3_5_text", LLAMA_SHAPE | DELTA_NETS),
    "qwen3_5_moe": ("qwen3_5_moe_text", LLAMA_SHAPE | DELTA_NETS | SHARED_EXPERT),
    "gemma2": ("gemma2", GEMMA | {"attn_logit_softcapping": 0.5, "query_pre_attn_scalar": 9}),
    "gemma3": ("gemma3_text", GEMMA | {"rope_parameters": BY_LAYER_TYPE, "query_pre_attn_scalar": 9}),
    "gemma4": ("gemma4_text", GEMMA4 | {"num_kv_shared_layers": 2, "use_double_wide_mlp": True}),
    # With tied embeddings, a token's second and third experts come within rounding of each other in the third update.
    "gemma4_moe": (
        "gemma4_text",
        GEMMA4
        | GEMMA4_EXPERTS
        | {"attention_k_eq_v": True, "num_global_key_value_heads": 1, "tie_word_embeddings": False},
    ),
    "phi3": ("phi3", LLAMA_SHAPE | LONGROPE | {"sliding_window": 30, "pad_token_id": 3}),
    "olmo3": ("olmo3", LLAMA_SHAPE | SLIDING | {"rope_parameters": BY_LAYER_TYPE}),
    "smollm3": ("smollm3", LLAMA_SHAPE | {"no_rope_layer_interval": 2, "pad_token_id": 3}),
    "ministral3": (
        "ministral3",
        LLAMA_SHAPE | {"head_dim": 12, "rope_parameters": YARN | {"llama_4_scaling_beta": 0.5}},
    ),
    "deepseek_v3": ("deepseek_v3", LLAMA_SHAPE | SIGMOID_EXPERTS | LATENT),
    "glm4_moe": ("glm4_moe", LLAMA_SHAPE | SIGMOID_EXPERTS | {"attention_bias": True, "use_qk_norm": True}),
    "qwen2_moe": ("qwen2_moe", LLAMA_SHAPE | SHARED_EXPERT | {"mlp_only_layers": [1]}),
    "gpt_oss": (
        "gpt_oss",
        LLAMA_SHAPE
        | SLIDING
        | EXPERTS
        | {"router_aux_loss_coef": 0.9, "head_dim": 12, "num_local_experts": 4, "rope_parameters": YARN},
    ),
}

transformers.logging.disable_progress_bar()


def make_model(family, **fields):
    model_type, shape = copy.deepcopy((FAMILIES | RECENT_FAMILIES)[family])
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
    for name, tensor in model.state_dict().items():
        if name.endswith(("e_score_correction_bias", "layer_scalar", "down_proj_bias")):
            tensor += 0.1 * torch.randn_like(tensor)
        # Some of gpt-oss's units reach their clamps, and a delta net remembers more than a token or two.
        if name.endswith("gate_up_proj_bias"):
            tensor[:, :8] += 7 * torch.randn_like(tensor[:, :8]).sign()
        # Gemma 4 does not scale its scores. With gains of 1, transformers' own fp32 is 1e-3 from its fp64.
        if name.endswith("q_norm.weight") and "gemma4" in model.config.model_type:
            tensor *= 0.25
        if name.endswith("A_log"):
            tensor[1:] -= 5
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
