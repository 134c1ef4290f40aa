"""The all-to-all of expert parallelism: its further rounds, its bytes, and the grouped products behind it."""

import json

import pytest
import torch

import reference
from runs import CLIP, SGD, assert_matches
from transports import C10D, SIMULATED, TRANSPORTS, name_of

RANKS, EXPERTS, TOP, LAYERS, LENGTH, HIDDEN = 4, 8, 2, 2, 40, 32
QWEN3_30B = {
    "model_type": "qwen3_moe",
    "hidden_size": 2048,
    "intermediate_size": 6144,
    "moe_intermediate_size": 768,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "num_hidden_layers": 2,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "head_dim": 128,
    "vocab_size": 151936,
    "max_position_embeddings": 40960,
}


def draw_choices(shape, experts, top, first_load=1):
    """[*shape, top]. Expert 0 is chosen `first_load` times as often as under an even load, and the others evenly."""
    generator = torch.Generator().manual_seed(0)
    scores = torch.rand(*shape, experts, generator=generator)
    scores[..., 0] = torch.where(scores[..., 0] < first_load * top / experts, 2, -1)
    return scores.topk(top).indices


def traffic(choices, experts, token_bytes):
    """For choices [ranks, tokens, top], what all ranks send for one layer's two passes: keel's bytes and rounds, and
    the bytes of an exact all-to-all, which sends a token once for each choice, out and back in both passes."""
    ranks, tokens, top = choices.shape
    homes = choices // (experts // ranks)
    counts = torch.zeros(ranks, tokens, ranks).scatter_(2, homes, 1).sum(1).long().tolist()
    capacity = min(ranks * tokens, min(top, ranks) * tokens * 5 // 4)
    sent, rounds = 0, 1
    for receiver in range(ranks):
        number, filled = 1, 0
        for sender in range(ranks):
            count = counts[sender][receiver]
            number, filled = (number + 1, count) if filled + count > capacity else (number, filled + count)
            # A token travels five times, and its choices, weights and their gradients once. Later rounds save nothing.
            sent += (sender != receiver) * count * (5 * token_bytes + 4 * top * (3 if number == 1 else 5))
        rounds = max(rounds, number)
    return sent, rounds, 4 * token_bytes * (homes != torch.arange(ranks).view(-1, 1, 1)).sum().item()


def model_that_routes(folder, choices):
    """In every layer, token i goes to the experts choices[i], by a margin that rounding and training do not cross."""
    model = reference.make_model("mixtral", num_local_experts=EXPERTS, num_hidden_layers=LAYERS, intermediate_size=64)
    with torch.no_grad():
        model.model.embed_tokens.weight[:, :EXPERTS] = torch.zeros(len(choices), EXPERTS).scatter_(1, choices, 8)
        for layer in model.model.layers:
            layer.mlp.gate.weight.mul_(0.3)[:, :EXPERTS] = 0.5 * torch.eye(EXPERTS)
    model.save_pretrained(folder)
    return folder


def full_records(count, seed=0):
    rows = torch.randint(reference.VOCABULARY, (count, LENGTH), generator=torch.Generator().manual_seed(seed))
    return [{"input_ids": ids, "labels": ids} for ids in rows.tolist()]


def train_and_count(run, *arguments):
    """Each simulated device's counts."""
    (reports := run.folder / "reports").mkdir()
    run.train(*SIMULATED, "-n", RANKS, *arguments, env={"KEEL_SIMULATED_REPORT": str(reports)})
    return [json.loads(path.read_text()) for path in sorted(reports.iterdir())]


@pytest.fixture(scope="module")
def skewed(tmp_path_factory):
    """A model all of whose tokens choose expert 0, its records, and what transformers makes of them. The second
    micro-batch leaves one rank with no sample."""
    choices = draw_choices([reference.VOCABULARY], EXPERTS, TOP, first_load=EXPERTS / TOP)
    model, records = model_that_routes(tmp_path_factory.mktemp("skewed"), choices), full_records(21)
    return model, records, reference.train(model, reference.in_batches(records, 7), SGD, CLIP)


@pytest.mark.parametrize("transport", TRANSPORTS, ids=name_of)
def test_tokens_that_do_not_fit_take_a_further_round(new_run, skewed, transport, record_property):
    model, records, wanted = skewed
    run = new_run(model, records, {"parallel.expert": RANKS, "model.balance_loss": 0})
    if transport is C10D:
        # Rank 0 is sent 160 tokens and then 120, and has room for 100. The first round takes 7 calls, and the next 8.
        assert [device["all-to-alls"] for device in train_and_count(run)] == [3 * 2 * LAYERS * (7 + 8)] * RANKS
    else:
        transport.train(run, RANKS, "memory.recompute=full")
    assert run.column("most_expert_load") == pytest.approx([EXPERTS / TOP] * 3)
    assert_matches(run, wanted, record_property)
    if transport is C10D:
        assert run.measured_tensor_bytes() <= run.plan(*SIMULATED, "-n", RANKS)["tensor_bytes"]


@pytest.mark.parametrize("ranks", [1, RANKS])
def test_products_that_are_grouped_on_the_device(new_run, skewed, ranks, record_property):
    """The CUDA back end, emulated. Over four ranks, the busiest has two rounds and then too many copies for a chunk."""
    model, records, wanted = skewed
    settings = {"parallel.expert": ranks, "model.balance_loss": 0, "train.precision": "bf16"}
    grouped, plain = new_run(model, records, settings), new_run(model, records, settings)
    grouped.train("-n", ranks, "kernels=cuda", "--profile")
    plain.train("-n", ranks)
    kernels = {event["name"] for event in json.loads((grouped.output / "profile/rank-0.json").read_text())}
    assert "grouped_product" in kernels
    assert "grouped_matmul" not in kernels
    record_property("weights", errors := [run.weight_error(wanted) for run in (grouped, plain)])
    assert errors[0] < 2 * errors[1]
    assert grouped.column("grad_norm") == pytest.approx(wanted.norms, rel=0.02)


@pytest.mark.parametrize(("first_load", "rounds"), [(1, 1), (4, 2)])
def test_the_bytes_that_devices_send(new_run, tmp_path, first_load, rounds, record_property):
    choices = draw_choices([reference.VOCABULARY], EXPERTS, TOP, first_load)
    (record,) = full_records(1)
    settings = {"parallel.expert": RANKS, "train.global_batch": RANKS, "train.steps": 1}
    devices = train_and_count(new_run(model_that_routes(tmp_path, choices), [record] * RANKS, settings))
    sent, taken, exact = traffic(choices[record["input_ids"]].expand(RANKS, -1, -1), EXPERTS, 4 * HIDDEN)
    assert taken == rounds
    assert sum(device["all-to-all bytes"] for device in devices) == LAYERS * sent
    record_property("share of an exact all-to-all", sent / exact)
    assert sent <= 1.5 * exact


@pytest.mark.parametrize("ranks", [8, 64])
def test_the_bytes_for_qwen3_30b(new_run, tmp_path, ranks, record_property):
    """By the arithmetic that the last test checks, and by the rehearsal."""
    tokens, experts, top = 4096, QWEN3_30B["num_experts"], QWEN3_30B["num_experts_per_tok"]
    for first_load in (4, 1):
        choices = draw_choices([ranks, tokens], experts, top, first_load)
        sent, rounds, exact = traffic(choices, experts, 2 * QWEN3_30B["hidden_size"])
        record_property(
            f"load {first_load}", f"{sent // ranks} bytes a rank in {rounds} rounds; {exact // ranks} exact"
        )
        assert sent <= 1.5 * exact
    assert rounds == 1

    (tmp_path / "config.json").write_text(json.dumps(QWEN3_30B))
    settings = {"data.seq_length": tokens, "train.global_batch": ranks, "train.precision": "bf16"}
    run = new_run(tmp_path, settings=settings | {"parallel.expert": ranks})
    run.data.unlink()
    planned = run.plan("-n", ranks, "--hardware", "h100")["bytes_sent"]["expert"] / QWEN3_30B["num_hidden_layers"]
    record_property("planned", planned)
    assert planned == pytest.approx(sent / ranks, rel=0.01)
