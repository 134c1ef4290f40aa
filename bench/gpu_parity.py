"""One update's gradients from the CUDA back end, against transformers' on the same device."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers

from gpu_runs import Setup, random_samples, read_lines

VOCABULARY = 1000
LENGTHS = (2, 150, 17, 64, 33)
SHAPE = {
    "vocab_size": VOCABULARY,
    "initializer_range": 0.05,
    "hidden_size": 128,
    "intermediate_size": 176,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
MODELS: dict[str, dict[str, Any]] = {
    "qwen2": SHAPE | {"tie_word_embeddings": True},
    "qwen3": SHAPE | {"head_dim": 128},
    "mistral": SHAPE | {"sliding_window": 24},
    # Tokens visit every expert, so that rounding cannot change a choice.
    "mixtral": SHAPE | {"num_local_experts": 4, "num_experts_per_tok": 4, "router_aux_loss_coef": 0.0},
    "gpt2": {"vocab_size": VOCABULARY + 1, "n_embd": 128, "n_layer": 2, "n_head": 2, "bos_token_id": 1}
    | {"eos_token_id": 2, "attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0},
}
# One SGD update at this rate dwarfs the weights, so that even a bf16 export gives the gradient back.
RATE = 4096
FP16_RATE = 64  # keel refuses weights that overflow fp16 activations.
# What the first family also runs with.
VARIANTS = [("bf16", "memory.offload=optimizer"), ("bf16", "memory.offload=all"), ("fp16", "loss_scaling.static=256")]

Gradients = dict[str, Any]


def load(folder: Path, dtype: Any) -> Any:
    choices = {"attn_implementation": "eager", "experts_implementation": "eager", "dtype": dtype}
    return transformers.AutoModelForCausalLM.from_pretrained(folder, **choices)


def save_random_model(family: str, folder: Path) -> None:
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(family, **MODELS[family]))
    for parameter in model.parameters():
        # Norms of one and biases of zero would hide their being left out. Both precisions get the same weights.
        parameter.data = (parameter.data + (parameter.ndim == 1) * 0.1 * torch.randn_like(parameter)).bfloat16().float()
    model.save_pretrained(folder)


def peer_gradients(folder: Path, samples: list[list[int]], device: str, dtype: Any) -> Gradients:
    model = load(folder, dtype).to(device)
    for sample in samples:
        ids = torch.tensor([sample], device=device)
        (model(input_ids=ids, labels=ids).loss * (len(sample) - 1) / sum(len(s) - 1 for s in samples)).backward()
    return {name: parameter.grad.float().cpu() for name, parameter in model.named_parameters()}


def keel_gradients(setup: Setup, run: Path, precision: str, extra: str) -> tuple[Gradients, float]:
    """And their norm, as keel reports it."""
    output = run.parent / f"{precision}{extra}"
    # Room for four times the tokens lets all experts' rows form one group.
    settings = ["model.init=pretrained", "kernels=cuda", f"train.micro_batch={4 * len(LENGTHS)}", *extra.split()]
    rate = FP16_RATE if precision == "fp16" else RATE
    setup.keel("train", run, *settings, f"optimizer.lr={rate}", f"train.precision={precision}", f"output.dir={output}")
    before, after = (dict(load(folder, torch.float32).named_parameters()) for folder in (run.parent, output / "model"))
    gradients = {name: (before[name] - after[name]).detach() / rate for name in before}
    return gradients, read_lines(output / "metrics.jsonl")[0]["grad_norm"]


def worst_error(got: Gradients, wanted: Gradients) -> float:
    return float(torch.stack([(got[name] - wanted[name]).norm() / wanted[name].norm() for name in wanted]).max())


def check_parity(setup: Setup) -> Iterator[tuple[str, bool]]:
    transformers.logging.disable_progress_bar()
    samples = random_samples(LENGTHS, VOCABULARY)
    for number, family in enumerate(MODELS):
        run = setup.write_run(
            family,
            {},
            samples,
            train={"steps": 1, "global_batch": len(samples)},
            optimizer={"name": "sgd", "clip": 0},
            schedule={"kind": "constant", "warmup": 0},
        )
        save_random_model(family, run.parent)
        wanted = peer_gradients(run.parent, samples, setup.device, torch.float32)
        wanted_norm = float(torch.stack([gradient.norm() for gradient in wanted.values()]).norm())
        peer_error = worst_error(peer_gradients(run.parent, samples, setup.device, torch.bfloat16), wanted)
        bounds = {"fp32": 1e-3, "bf16": 2 * peer_error, "fp16": peer_error / 2}
        for precision, extra in [("fp32", ""), ("bf16", ""), *(VARIANTS if number == 0 else [])]:
            got, norm = keel_gradients(setup, run, precision, extra)
            errors = (worst_error(got, wanted), abs(norm / wanted_norm - 1))
            yield (
                f"{family}, {f'{precision} {extra}'.strip()}: worst tensor {errors[0]:.1e}, norm {errors[1]:.1e} "
                f"(bound {bounds[precision]:.1e})",
                all(error <= bounds[precision] for error in errors),
            )
