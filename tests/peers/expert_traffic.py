"""Models whose routing is known beforehand, and what their all-to-alls should send."""

import json
from typing import NamedTuple

import torch

import reference


def draw_choices(shape, experts, top, first_load=1):
    """[*shape, top]. Expert 0 is chosen `first_load` times as often as under an even load, and the others evenly."""
    generator = torch.Generator().manual_seed(0)
    scores = torch.rand(*shape, experts, generator=generator)
    scores[..., 0] = torch.where(scores[..., 0] < first_load * top / experts, 2, -1)
    return scores.topk(top).indices


def model_that_routes(folder, choices, experts, **fields):
    """In every layer, token i goes to the experts choices[i], by a margin that rounding and training do not cross."""
    vocabulary, top = choices.shape
    fields |= {"vocab_size": vocabulary, "num_local_experts": experts, "num_experts_per_tok": top}
    model = reference.make_model("mixtral", **fields)
    with torch.no_grad():
        model.model.embed_tokens.weight[:, :experts] = torch.zeros(vocabulary, experts).scatter_(1, choices, 8)
        for layer in model.model.layers:
            layer.mlp.gate.weight.mul_(0.3)[:, :experts] = 0.5 * torch.eye(experts)
    model.save_pretrained(folder)
    return folder


def full_records(count, length, vocabulary=reference.VOCABULARY):
    rows = torch.randint(vocabulary, (count, length), generator=torch.Generator().manual_seed(0))
    return [{"input_ids": ids, "labels": ids} for ids in rows.tolist()]


class Traffic(NamedTuple):
    """What all ranks send for one layer, forward and backward."""

    expected: float  # keel's bytes. A sender's share of each round is not rounded here.
    exact: int  # By an all-to-all with no padding, which sends a token once for each choice, out and back in each pass.
    rounds: int


def traffic_of_a_pass(choices, ranks, experts, token_bytes, trips=4):
    """For the first ranks' choices [senders, tokens, top]. A token of the first round travels `trips` times, and its
    choices, weights and their gradients once. Later rounds save nothing."""
    senders, tokens, top = choices.shape
    homes = choices // (experts // ranks)
    counts = torch.zeros(senders, tokens, ranks).scatter_(2, homes, 1).sum(1).double()
    capacity = min(ranks * tokens, min(top, ranks) * tokens * 5 // 4)
    arrivals = counts.sum(0)
    in_first = (capacity / arrivals).clamp(max=1)
    each = in_first * (trips * token_bytes + 4 * top * 3) + (1 - in_first) * (5 * token_bytes + 4 * top * 5)
    return Traffic(
        expected=(counts * (1 - torch.eye(senders, ranks)) * each).sum().item(),
        exact=4 * token_bytes * (homes != torch.arange(senders).view(-1, 1, 1)).sum().item(),
        rounds=int((arrivals.max() / capacity).ceil()),
    )


def traffic_of_a_run(choices, records, ranks, *sizes, **options):
    """Of one update on the records, after which rank 0 checks the weights on the first of them."""
    taken = choices[torch.tensor([record["input_ids"] for record in records])]
    update = traffic_of_a_pass(taken.view(ranks, -1, taken.shape[2]), ranks, *sizes, **options)
    check = traffic_of_a_pass(taken[:1], ranks, *sizes, **options)
    return Traffic(update.expected + check.expected, update.exact + check.exact, update.rounds)


def sum_reports(folder):
    """Of the simulated devices' counts."""
    devices = [json.loads(path.read_text()) for path in folder.iterdir()]
    return {name: sum(device[name] for device in devices) for name in devices[0] if name != "operators"}
