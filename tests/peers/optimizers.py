"""Optimizers that PyTorch lacks, written from their formulas."""

import torch


class Rule(torch.optim.Optimizer):
    """Its `advance` changes one parameter in place."""

    def __init__(self, groups, lr):
        super().__init__(groups, {"lr": lr})
        self.count = 0

    @torch.no_grad()
    def step(self):
        self.count += 1
        for group in self.param_groups:
            for p in group["params"]:
                if p.grad is not None:
                    self.advance(p, p.grad, self.state[p], group["lr"], group["weight_decay"])


class Lomo(Rule):
    def advance(self, p, g, state, lr, decay):
        p.copy_(p * (1 - lr * decay) - lr * g)


def rms(x):
    return x.square().mean().sqrt().item()


class AdaLomo(Rule):
    def advance(self, p, g, state, lr, decay):
        kept = 1 - self.count**-0.8
        squares = g.double().square() + 1e-30

        def average(name, new):
            state[name] = kept * state.get(name, 0) + (1 - kept) * new
            return state[name]

        if p.ndim == 1:
            v = average("v", squares)
        else:
            r, c = average("r", squares.mean(1)), average("c", squares.mean(0))
            v = torch.outer(r, c) / r.mean()
        u = g / v.sqrt()
        a = lr * max(1e-3, rms(p))
        p.copy_(p * (1 - a * decay) - a * u / max(1, rms(u)))


class Lion(Rule):
    def advance(self, p, g, state, lr, decay):
        m = state.get("m", 0)
        p.copy_(p * (1 - lr * decay) - lr * (0.9 * m + 0.1 * g).sign())
        state["m"] = 0.99 * m + 0.01 * g


class MuonWithAdamW:
    """torch.optim.Muon for the layers' matrices. It is both the `prepare` and the `make_optimizer` of train()."""

    def __init__(self, lr):
        self.lr = lr

    def prepare(self, model):
        tables = [module for module in model.modules() if isinstance(module, torch.nn.Embedding)]
        self.outside_layers = {module.weight for module in [*tables, model.get_output_embeddings()]}

    def __call__(self, groups):
        matrices, vectors = groups
        inside = matrices | {"params": [p for p in matrices["params"] if p not in self.outside_layers]}
        outside = matrices | {"params": [p for p in matrices["params"] if p in self.outside_layers]}
        self.parts = [
            torch.optim.Muon([inside], lr=self.lr, adjust_lr_fn="match_rms_adamw"),
            torch.optim.AdamW([outside, vectors], lr=self.lr, betas=(0.9, 0.95)),
        ]
        return self

    def zero_grad(self):
        for part in self.parts:
            part.zero_grad()

    def step(self):
        for part in self.parts:
            part.step()
