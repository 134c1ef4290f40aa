"""The layout never changes the result."""

import itertools
import math
import random
import re

import pytest
import torch

import reference

FEATURES = {
    "family": list(reference.FAMILIES),
    "data": [1, 2, 3],
    "parallel.tensor": [1, 2, 4],
    "parallel.sequence": [False, True],
    "parallel.pipeline": [1, 2, 3],
    "parallel.interleave": [1, 2],
    "parallel.zero_bubble": [False, True],
    "parallel.context": [1, 2],
    "parallel.expert": [1, 2],
    "parallel.zero": [0, 1, 2, 3],
    "parallel.shard_within": ["all", 2],
    "parallel.overlap": [True, False],
    "memory.recompute": ["none", "selective", "full"],
    "memory.recompute_layers": [None, 1],
    "memory.offload": ["none", "optimizer", "all"],
    "on_disk": [False, True],
    "model.dropout": [0, 0.2],
    "train.micro_batch": [1, 3],
}
WITH_EXPERTS = ("mixtral", "qwen3_moe")
PLAIN = {feature: values[0] for feature, values in FEATURES.items()}
THREE_AXES = PLAIN | {
    "family": "llama3",
    "data": 2,
    "parallel.tensor": 2,
    "parallel.sequence": True,
    "parallel.pipeline": 2,
    "parallel.zero": 3,
    "memory.recompute": "full",
}
# Momentum gives SGD a state to shard, offload and save, and unlike Adam hides no error in a gradient's scale.
TRAINING = {"optimizer.momentum": 0.5, "optimizer.weight_decay": 0.01}


def count_ranks(case):
    return math.prod(case[axis] for axis in ("data", "parallel.tensor", "parallel.pipeline", "parallel.context"))


def is_meaningful(case):
    """It can run on up to 8 ranks, and each of its features has an effect."""
    replicas = case["data"] * case["parallel.context"]
    return (
        count_ranks(case) <= 8
        and (case["parallel.tensor"] > 1 or not case["parallel.sequence"])
        and (case["parallel.pipeline"] == 2 or case["parallel.interleave"] == 1)
        and (case["parallel.pipeline"] > 1 or not case["parallel.zero_bubble"])
        and (case["parallel.expert"] == 1 or (replicas % 2 == 0 and case["family"] in WITH_EXPERTS))
        and (replicas > 1 or case["parallel.zero"] == 0)
        and (case["parallel.shard_within"] == "all" or (replicas in (4, 6) and case["parallel.zero"] > 0))
        and (case["memory.recompute"] != "none" or case["memory.recompute_layers"] is None)
        and (case["memory.offload"] != "none" or not case["on_disk"])
    )


def cover_all_pairs():
    """A few cases in which every two values that can meet do meet, picked greedily from a seeded pool."""
    generator = random.Random(0)
    drawn = ({feature: generator.choice(values) for feature, values in FEATURES.items()} for _ in range(100_000))
    pool = [(case, set(itertools.combinations(case.items(), 2))) for case in drawn if is_meaningful(case)]
    missing = set().union(*(pairs for _, pairs in pool)) - set(itertools.combinations(THREE_AXES.items(), 2))
    cases = [THREE_AXES]
    while missing:
        case, pairs = max(pool, key=lambda entry: len(entry[1] & missing))
        cases.append(case)
        missing -= pairs
    return cases


CASES = cover_all_pairs()


def name_of(case):
    changed = {key.rpartition(".")[2]: value for key, value in case.items() if value != PLAIN[key]}
    return ",".join(f"{key}={value}" for key, value in changed.items())


def settings_of(case):
    return TRAINING | ({"model.balance_loss": 0.05} if case["family"] in WITH_EXPERTS else {})


def arguments_of(case, run):
    overrides = [f"{key}={value}" for key, value in case.items() if "." in key and value != PLAIN[key]]
    if case["on_disk"]:
        overrides.append(f"memory.offload_dir={run.folder / 'offload'}")
    return [*overrides, "-n", count_ranks(case)]


@pytest.fixture(scope="module")
def one_process(new_run, tiny_model):
    outcomes = {}

    def get(case):
        key = case["family"], case["model.dropout"]
        if key not in outcomes:
            run = new_run(tiny_model(case["family"]), settings=settings_of(case) | {"train.micro_batch": 7})
            run.train(f"model.dropout={case['model.dropout']}")
            outcomes[key] = run.outcome()
            assert min(outcomes[key].norms) > 0.5, "clipping must be active"
        return outcomes[key]

    return get


def assert_matches(run, wanted, record_property):
    record_property("weights", error := run.weight_error(wanted))
    assert run.column("loss") == pytest.approx(wanted.losses, rel=1e-5)
    assert run.column("grad_norm") == pytest.approx(wanted.norms, rel=1e-4)
    assert error < 1e-3


def test_the_cases_hold_every_pair_of_features():
    for first, second in itertools.combinations(FEATURES, 2):
        assert any(case[first] != PLAIN[first] and case[second] != PLAIN[second] for case in CASES), (first, second)


@pytest.mark.parametrize("case", CASES, ids=name_of)
def test_layout_matches_one_process(new_run, tiny_model, one_process, case, record_property):
    run = new_run(tiny_model(case["family"]), settings=settings_of(case))
    done = run.train(*arguments_of(case, run), f"data.eval={run.data}")
    assert "no effect" not in done.stderr
    assert run.measured_tensor_bytes() <= run.plan(*arguments_of(case, run))["tensor_bytes"]
    assert_matches(run, one_process(case), record_property)
    wanted_loss = reference.mean_loss(reference.load_model(run.output / "model"), run.records).item()
    assert run.column("eval_loss") == pytest.approx([wanted_loss], rel=1e-5)


@pytest.mark.parametrize(
    ("family", "arguments"),
    [
        ("gpt2", "parallel.tensor=2 parallel.sequence=true parallel.context=2 parallel.overlap_pieces=3"),
        ("qwen3", "parallel.tensor=2 parallel.pipeline=2 parallel.zero_bubble=true parallel.overlap_pieces=3"),
        ("mixtral", "parallel.pipeline=2 parallel.zero_bubble=true parallel.zero=3 memory.whole_gradients=0.5"),
    ],
)
def test_pieces_and_whole_gradients_match_one_process(
    new_run, tiny_model, one_process, family, arguments, record_property
):
    case = PLAIN | {"family": family, "model.dropout": 0.2}
    run = new_run(tiny_model(family), settings=settings_of(case) | {"model.dropout": 0.2})
    assert "no effect" not in run.train("-n", 4, *arguments.split()).stderr
    assert run.measured_tensor_bytes() <= run.plan("-n", 4, *arguments.split())["tensor_bytes"]
    assert_matches(run, one_process(case), record_property)


@pytest.mark.parametrize("family", ["qwen3_moe", "gpt2"])
def test_resuming_on_other_layouts(new_run, tiny_model, family, record_property):
    settings = {"optimizer.name": "adamw", "optimizer.lr": 0.01, "optimizer.eps": 1e-4, "model.dropout": 0.1}
    settings |= {"data.shuffle": True, "schedule.kind": "cosine", "train.steps": 8}
    unbroken, run = (new_run(tiny_model(family), settings=settings) for _ in range(2))
    unbroken.train()
    legs = [
        THREE_AXES,
        PLAIN | {"data": 3, "parallel.zero": 2, "memory.offload": "all", "on_disk": True},
        PLAIN,
        PLAIN | {"parallel.tensor": 4, "parallel.context": 2, "parallel.zero": 1},
    ]
    if family in WITH_EXPERTS:
        legs[1] |= {"parallel.expert": 3}
    for leg, case in enumerate(legs, 1):
        run.train(*arguments_of(case, run), f"train.stop_after={2 * leg}")
    assert run.column("tokens") == unbroken.column("tokens")
    assert run.column("lr") == unbroken.column("lr")
    assert_matches(run, unbroken.outcome(), record_property)


@pytest.mark.parametrize("family", ["mistral", "gpt2"])
def test_random_weights_do_not_depend_on_the_layout(new_run, tiny_model, family):
    settings = {"model.init": "random", "optimizer.lr": 0, "train.steps": 1}
    alone, spread = (new_run(tiny_model(family), settings=settings) for _ in range(2))
    alone.train()
    spread.train(*arguments_of(THREE_AXES, spread))
    torch.testing.assert_close(spread.outcome().weights, alone.outcome().weights, rtol=0, atol=0)


@pytest.mark.parametrize(
    "case",
    [
        THREE_AXES | {"parallel.interleave": 2},
        PLAIN | {"data": 4, "parallel.context": 2, "parallel.zero": 3, "parallel.shard_within": "node"},
        PLAIN | {"parallel.context": 4, "parallel.tensor": 2, "parallel.sequence": True},
    ],
    ids=name_of,
)
def test_ranks_with_no_sample_or_no_token(new_run, tiny_model, case, record_property):
    records = [{"input_ids": ids, "labels": ids} for ids in ([5, 6], [7, 8, 9], list(range(30)))]
    alone, spread = (new_run(tiny_model("llama3"), records, {"train.global_batch": 1}) for _ in range(2))
    alone.train()
    spread.train(*arguments_of(case, spread))
    assert_matches(spread, alone.outcome(), record_property)


@pytest.mark.parametrize(
    "case",
    [
        PLAIN | {"data": 4, "parallel.expert": 2, "parallel.zero": 3, "memory.recompute": "full"},
        PLAIN | {"data": 2, "parallel.context": 2, "parallel.expert": 4, "parallel.zero": 2},
        THREE_AXES | {"parallel.expert": 2, "memory.offload": "all"},
    ],
    ids=name_of,
)
def test_a_router_that_sends_every_token_to_the_first_two_experts(new_run, tmp_path, case, record_property):
    model = reference.make_model("mixtral")
    model.model.embed_tokens.weight.data[:, 0] = 10
    for layer in model.model.layers:
        layer.mlp.gate.weight.data[2:, 0] = -1
    model.save_pretrained(tmp_path)
    alone, spread = (new_run(tmp_path, settings={"model.balance_loss": 0.05, "optimizer.lr": 0.1}) for _ in range(2))
    alone.train()
    spread.train(*arguments_of(case, spread))
    assert spread.column("most_expert_load") == [2, 2, 2]
    assert spread.column("least_expert_load") == [0, 0, 0]
    assert spread.measured_tensor_bytes() <= spread.plan(*arguments_of(case, spread))["tensor_bytes"]
    assert_matches(spread, alone.outcome(), record_property)


def test_bf16_on_three_axes(new_run, tiny_model):
    alone, spread = (new_run(tiny_model("qwen3"), settings={"train.precision": "bf16"}) for _ in range(2))
    alone.train()
    spread.train(*arguments_of(THREE_AXES | {"memory.offload": "optimizer"}, spread))
    assert spread.column("loss") == pytest.approx(alone.column("loss"), rel=5e-3)
    assert spread.column("grad_norm") == pytest.approx(alone.column("grad_norm"), rel=3e-2)


def test_zero_3_shards_the_model_state(new_run, tiny_model, record_property):
    def measure(*arguments):
        settings = {"optimizer.name": "adamw", "optimizer.lr": 1e-3, "train.steps": 2}
        run = new_run(tiny_model(hidden_size=128, intermediate_size=384, num_hidden_layers=16), settings=settings)
        figures = re.search(r"([\d.]+) MiB of model state, ([\d.]+) MiB at the peak", run.train(*arguments).stdout)
        return float(figures[1]), float(figures[2])

    whole_state, _ = measure()
    state, peak = measure("-n", 4, "parallel.zero=3", "memory.recompute=full")
    record_property("share", state / whole_state)
    assert state <= 0.3 * whole_state
    # The weights are a quarter of the state, so no rank had them whole, even while loading, saving or exporting.
    assert peak - state < whole_state / 4
