"""One update's gradients from the CUDA back end, against transformers' on the same device."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers

from gpu_runs import CheckError, Setup, random_samples, read_lines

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
    # Tokens go to every expert, so that rounding cannot change a choice.
    "mixtral": SHAPE | {"num_local_experts": 4, "num_experts_per_tok": 4, "router_aux_loss_coef": 0.0},
    "gpt2": {"vocab_size": VOCABULARY + 1, "n_embd": 128, "n_layer": 2, "n_head": 2, "bos_token_id": 1}
    | {"eos_token_id": 2, "attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0},
}
# One SGD update at this rate dwarfs the weights, so that even a bf16 export gives the gradient back.
RATE = 4096
FP16_RATE = 64  # keel refuses weights that overflow fp16 activations.
# What the first family also runs with.
VARIANTS = [
    "train.precision=bf16 memory.offload=optimizer",
    "train.precision=bf16 memory.offload=all",
    "train.precision=fp16 loss_scaling.static=256",
]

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


def worst_error(got: Gradients, wanted: Gradients) -> float:
    return float(torch.stack([(got[name] - wanted[name]).norm() / wanted[name].norm() for name in wanted]).max())


class Comparison:
    """A small random model of one family, and transformers' gradients for it."""

    def __init__(self, setup: Setup, family: str) -> None:
        transformers.logging.disable_progress_bar()
        self.setup, self.family = setup, family
        samples = random_samples(LENGTHS, VOCABULARY)
        # Room for four times the tokens lets all experts' rows form one group.
        train = {"steps": 1, "global_batch": len(samples), "micro_batch": 4 * len(samples), "precision": "fp32"}
        schedule = {"kind": "constant", "warmup": 0}
        self.run = setup.write_run(
            family, {}, samples, train=train, optimizer={"name": "sgd", "clip": 0}, schedule=schedule
        )
        save_random_model(family, self.run.parent)
        self.wanted = peer_gradients(self.run.parent, samples, setup.device, torch.float32)
        peer_error = worst_error(peer_gradients(self.run.parent, samples, setup.device, torch.bfloat16), self.wanted)
        self.bounds = {"fp32": 1e-3, "bf16": 2 * peer_error, "fp16": peer_error / 2}

    def judge(self, settings: str, ranks: int = 1) -> tuple[str, bool]:
        precision = dict(word.split("=") for word in settings.split()).get("train.precision", "fp32")
        rate = FP16_RATE if precision == "fp16" else RATE
        output = Path(tempfile.mkdtemp(dir=self.run.parent))
        title = f"{self.family}, {settings}" + f", {ranks} ranks" * (ranks > 1)
        fixed = ["model.init=pretrained", "kernels=cuda", f"optimizer.lr={rate}", f"output.dir={output}"]
        try:
            self.setup.keel("train", self.run, *fixed, *settings.split(), ranks=ranks)
        except CheckError as error:
            return f"{title}: {error}", False
        before, after = (dict(load(f, torch.float32).named_parameters()) for f in (self.run.parent, output / "model"))
        worst = worst_error({name: (before[name] - after[name]).detach() / rate for name in before}, self.wanted)
        wanted_norm = float(torch.stack([gradient.norm() for gradient in self.wanted.values()]).norm())
        norm_error = abs(read_lines(output / "metrics.jsonl")[0]["grad_norm"] / wanted_norm - 1)
        bound = self.bounds[precision]
        return (
            f"{title}: worst tensor {worst:.1e}, norm {norm_error:.1e} (bound {bound:.1e})",
            worst <= bound and norm_error <= bound,
        )


def check_parity(setup: Setup) -> Iterator[tuple[str, bool]]:
    for number, family in enumerate(MODELS):
        comparison = Comparison(setup, family)
        for settings in ["train.precision=fp32", "train.precision=bf16", *(VARIANTS if number == 0 else [])]:
            yield comparison.judge(settings)
