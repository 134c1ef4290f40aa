"""Stored tensors that keel holds as one parameter: q, k and v, gate and up, and all of a layer's experts."""

import json
from collections import Counter
from functools import partial

import pytest

import reference
from runs import BATCHES, CLIP, SGD, assert_matches


def products_in_a_layer(run, direction):
    """The calls of each kind in the first such pass of layer 0."""
    spans = [event for event in json.loads((run.output / "profile/rank-0.json").read_text()) if event["ph"] == "X"]
    layer = next(
        span for span in spans if span["name"].startswith(f"the {direction} pass of") and "layer 0" in span["name"]
    )
    inside = [span for span in spans if layer["ts"] <= span["ts"] <= layer["ts"] + layer["dur"]]
    return Counter(span["name"] for span in inside if "matmul" in span["name"])


@pytest.mark.parametrize("family", ["qwen2", "gpt2"])
def test_a_layer_takes_four_products_and_twice_that_going_back(new_run, tiny_model, family):
    run = new_run(tiny_model(family))
    run.train("train.steps=1", "--profile")
    assert products_in_a_layer(run, "forward") == {"matmul": 4}
    assert products_in_a_layer(run, "backward") == {"matmul": 8}


def test_experts_take_two_grouped_products(new_run, tiny_model):
    # With one choice for each token, they all fit in one chunk.
    run = new_run(tiny_model("mixtral", num_experts_per_tok=1))
    run.train("train.steps=1", "--profile")
    assert products_in_a_layer(run, "forward") == {"matmul": 3, "grouped_matmul": 2}
    assert products_in_a_layer(run, "backward") == {"matmul": 6, "grouped_matmul": 4}


# Three shards cut within members. Four tensor ranks hold each KV head twice, so q_proj is then a parameter of its own.
@pytest.mark.parametrize(
    ("family", "frozen", "layouts"),
    [
        (
            "qwen3_moe",
            "v_proj",
            ["-n 3 parallel.zero=3", "-n 4 parallel.expert=2 parallel.zero=1", "-n 2 parallel.tensor=2"],
        ),
        ("qwen2", "up_proj", ["-n 4 parallel.tensor=4", "-n 3 parallel.zero=2", ""]),
    ],
)
def test_a_checkpoint_is_cut_anew_for_each_layout(new_run, tiny_model, family, frozen, layouts, record_property):
    run = new_run(tiny_model(family), settings={"optimizer.momentum": 0.5, "model.freeze": frozen})
    for step, layout in enumerate(layouts, 1):
        run.train(*layout.split(), f"train.stop_after={step}")
        if step == 1:
            index = next(run.output.glob("checkpoints/*/model_files/keel_index.jsonl"))
            assert any("before" in json.loads(line) for line in index.read_text().splitlines())
    prepare = reference.train_only(lambda name: frozen not in name)
    wanted = reference.train(run.model, BATCHES, partial(SGD, momentum=0.5), CLIP, prepare=prepare)
    assert_matches(run, wanted, record_property)
