"""What a user might write in Python. It is also a plug-in, and imports no more than a rank needs."""

import os
import signal
import subprocess
import time

import torch
from torch.nn import functional

CLASS_WEIGHTS = torch.linspace(0.5, 1.5, 101)


def focal(logits, targets):
    losses = functional.cross_entropy(logits, targets, reduction="none")
    return CLASS_WEIGHTS[targets] * (1 - (-losses).exp()) ** 2 * losses


def filled(shape, seed):
    return torch.nn.Parameter(0.1 * torch.randn(shape, generator=torch.Generator().manual_seed(seed)))


class Mlp(torch.nn.Module):
    """Two of its layers are the model's own, and the rest is new."""

    replaces = "mlp"

    def __init__(self, config, layer):
        super().__init__()
        self.up_proj = torch.nn.Linear(config.hidden_size, config.intermediate_size, bias=False)
        self.down_proj = torch.nn.Linear(config.intermediate_size, config.hidden_size, bias=False)
        self.norm = torch.nn.LayerNorm(config.intermediate_size)
        self.shift = filled(config.intermediate_size, layer)
        self.gain = torch.nn.Parameter(torch.tensor(0.5))
        self.register_buffer("ramp", torch.linspace(1, 2, config.hidden_size), persistent=False)
        self.register_buffer("order", torch.arange(config.hidden_size).roll(layer))

    def forward(self, x):
        x = x + 0.1 * functional.conv1d(x[..., self.order].mT, self.ramp[:, None, None], groups=len(self.ramp)).mT
        return self.gain * self.ramp * self.down_proj(self.norm(functional.gelu(self.up_proj(x) + self.shift)))


class Mixer(torch.nn.Module):
    """Attention of one head, added to the layer's result."""

    def __init__(self, config, layer):
        super().__init__()
        self.weight = filled((3 * config.hidden_size, config.hidden_size), layer)

    def forward(self, x, positions, mask):
        queries, keys, values = functional.linear(x, self.weight)[:, None].chunk(3, -1)
        keys = keys * (1 + positions / 10).to(x.dtype)[:, None, :, None]
        return functional.scaled_dot_product_attention(queries, keys, values, mask)[:, 0]


class Layer(Mixer):
    replaces = "layer"

    def forward(self, x, positions, mask):
        return x + super().forward(x, positions, mask)


def faulty(logits, targets):
    if os.environ.get("RANK", "0") == os.environ["FAULTY_RANK"] and not logits.is_meta:
        time.sleep(float(os.environ.get("SLEEP", 0)))
        while "SPIN" in os.environ:
            pass
        raise ZeroDivisionError("no luck")
    return focal(logits, targets)


def patient(completions):
    # Only the main thread may do this.
    signal.signal(signal.SIGALRM, signal.SIG_IGN)
    if os.environ["RANK"] == os.environ["FAULTY_RANK"]:
        subprocess.Popen(["sleep", "1000"]).wait()
    return [0] * len(completions)


def register(registry, options):
    registry.loss("focal", focal)
    registry.loss("broken", faulty)
    registry.reward("patient", patient)
    registry.metric("top_two", lambda logits, targets: (logits.topk(2).indices == targets[:, None]).any(1))
    registry.block("layer", lambda config, layer: Layer(config, layer) if layer == 1 else None)
    registry.dataset("counting", lambda path: [{"input_ids": list(range(3, 5 + i))} for i in range(int(path))])
    if "stop_at" in options:
        registry.callback("stop", lambda metrics, last=options["stop_at"]: metrics["step"] >= last)
