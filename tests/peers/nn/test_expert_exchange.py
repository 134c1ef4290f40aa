"""The all-to-all of expert parallelism: its further rounds, overlap and bytes, and the grouped products behind it."""

import json

import pytest

import reference
from expert_traffic import (
    draw_choices,
    full_records,
    model_that_routes,
    sum_reports,
    traffic_of_a_pass,
    traffic_of_a_run,
)
from runs import CLIP, SGD, assert_matches
from transports import MEMORY, MPI, SIMULATED, name_of

RANKS, EXPERTS, TOP, LAYERS, LENGTH, HIDDEN = 4, 8, 2, 2, 40, 32
SHAPE = {"num_hidden_layers": LAYERS, "intermediate_size": 64}
SPREAD = {"parallel.expert": RANKS, "model.balance_loss": 0}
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


def train_and_count(run, env):
    (reports := run.folder / "reports").mkdir()
    run.train(*SIMULATED, "-n", RANKS, env=env | {"KEEL_SIMULATED_REPORT": str(reports)})
    return sum_reports(reports)


@pytest.fixture(scope="module")
def skewed(tmp_path_factory):
    """A model all of whose tokens choose expert 0, its records, and what transformers makes of them. The second
    micro-batch leaves one rank with no sample."""
    choices = draw_choices([reference.VOCABULARY], EXPERTS, TOP, first_load=EXPERTS / TOP)
    model = model_that_routes(tmp_path_factory.mktemp("skewed"), choices, EXPERTS, **SHAPE)
    records = full_records(21, LENGTH)
    return model, records, reference.train(model, reference.in_batches(records, 7), SGD, CLIP)


@pytest.mark.parametrize(("transport", "recompute"), [(MEMORY, "full"), (MPI, "selective")], ids=name_of)
def test_tokens_that_do_not_fit_take_a_further_round(new_run, skewed, transport, recompute, record_property):
    model, records, wanted = skewed
    run = new_run(model, records, SPREAD | {"memory.recompute": recompute})
    transport.train(run, RANKS)
    assert run.column("most_expert_load") == pytest.approx([EXPERTS / TOP] * 3)
    assert_matches(run, wanted, record_property)


@pytest.mark.parametrize(
    ("repeats", "recompute", "env", "calls"),
    [
        # Rank 0 is sent 160 tokens and then 120, and has room for 100. The first round takes 6 calls, and the next 8.
        # Last comes a check of the weights, in one round.
        (1, "none", {}, 3 * 2 * (6 + 8) + 6),
        # It is sent 16,800 and has room for 10,500, which go in two pieces. The first round sends its tokens again.
        (60, "selective", {}, 2 * (3 * (7 + 8) + 7)),
        # A plug-in with no all-to-all, whose kernels take only contiguous tensors.
        (1, "none", {"KEEL_SIMULATED_NO_ALLTOALL": "1", "KEEL_SIMULATED_KERNELS": "contiguous"}, 0),
    ],
    ids=["whole", "pieces", "plain plug-in"],
)
def test_further_rounds_on_a_device(new_run, skewed, repeats, recompute, env, calls, record_property):
    model, records, wanted = skewed
    repeated = [record for batch in reference.in_batches(records, 7) for record in batch * repeats]
    sizes = {"train.global_batch": 7 * repeats, "train.micro_batch": 7 * repeats // RANKS}
    run = new_run(model, repeated, SPREAD | sizes | {"memory.recompute": recompute})
    assert train_and_count(run, env)["all-to-alls"] == LAYERS * RANKS * calls
    assert_matches(run, wanted, record_property)
    assert run.measured_tensor_bytes() <= run.plan(*SIMULATED, "-n", RANKS)["tensor_bytes"]


@pytest.mark.parametrize("ranks", [1, RANKS])
def test_products_that_are_grouped_on_the_device(new_run, skewed, ranks, record_property):
    """The CUDA back end, emulated. Over four ranks, the busiest has two rounds and then too many copies for a chunk."""
    model, records, wanted = skewed
    settings = {"parallel.expert": ranks, "model.balance_loss": 0, "train.precision": "bf16"}
    grouped, plain = new_run(model, records, settings), new_run(model, records, settings)
    grouped.train("-n", ranks, "kernels=cuda", "device=cpu", "--profile")
    plain.train("-n", ranks)
    kernels = {event["name"] for event in json.loads((grouped.output / "profile/rank-0.json").read_text())}
    assert "grouped_product" in kernels
    assert "grouped_matmul" not in kernels
    record_property("weights", errors := [run.weight_error(wanted) for run in (grouped, plain)])
    assert errors[0] < 2 * errors[1]
    assert grouped.column("grad_norm") == pytest.approx(wanted.norms, rel=0.02)


@pytest.mark.parametrize(
    ("first_load", "micro_batch", "recompute", "rounds", "overlapped"),
    [
        # Of a token's four trips, its gradient's return overlaps products.
        (1, 1, "none", 1, 1 / 4),
        (1, 1, "selective", 1, 2 / 5),
        # In pieces, so does half of each of the others.
        (1, 103, "none", 1, 2.5 / 4),
        # A further round needs its tokens at once, to compute them again.
        (4, 1, "none", 2, 1 / 4),
    ],
)
def test_the_bytes_that_devices_send(new_run, tmp_path, first_load, micro_batch, recompute, rounds, overlapped):
    choices = draw_choices([reference.VOCABULARY], EXPERTS, TOP, first_load)
    records = full_records(1, LENGTH) * RANKS * micro_batch
    settings = {"train.global_batch": len(records), "train.micro_batch": micro_batch, "train.steps": 1}
    model = model_that_routes(tmp_path, choices, EXPERTS, **SHAPE)
    counts = train_and_count(new_run(model, records, SPREAD | settings | {"memory.recompute": recompute}), {})
    wanted = traffic_of_a_run(choices, records, RANKS, EXPERTS, 4 * HIDDEN, trips=4 if recompute == "none" else 5)
    sent = counts["all-to-all bytes"]
    assert wanted.rounds == rounds
    assert sent / LAYERS == pytest.approx(wanted.expected)
    assert sent / LAYERS <= 1.5 * wanted.exact
    # The routing's own bytes are a twentieth of all.
    assert counts["overlapped all-to-all bytes"] / sent == pytest.approx(overlapped, rel=0.05)


@pytest.mark.parametrize("ranks", [8, 64])
def test_the_plan_counts_the_bytes_for_qwen3_30b(new_run, tmp_path, ranks):
    """Against the arithmetic that the last test checks."""
    tokens, experts, top = 4096, QWEN3_30B["num_experts"], QWEN3_30B["num_experts_per_tok"]
    choices = draw_choices([ranks, tokens], experts, top)
    sent = traffic_of_a_pass(choices, ranks, experts, 2 * QWEN3_30B["hidden_size"]).expected
    (tmp_path / "config.json").write_text(json.dumps(QWEN3_30B))
    settings = {"data.seq_length": tokens, "train.global_batch": ranks, "train.precision": "bf16"}
    run = new_run(tmp_path, settings=settings | {"parallel.expert": ranks})
    run.data.unlink()
    planned = run.plan("-n", ranks, "--hardware", "h100")["bytes_sent"]["expert"] / QWEN3_30B["num_hidden_layers"]
    assert planned == pytest.approx(sent / ranks, rel=0.01)
