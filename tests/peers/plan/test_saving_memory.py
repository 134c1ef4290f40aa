"""What a run does without, unasked: whole micro-batches, and norms' results."""

import json
import random

import pytest

import reference
from plan.test_plan import LLAMA_2_7B
from runs import CLIP, SGD, assert_matches

SMALL = LLAMA_2_7B | {"hidden_size": 512, "intermediate_size": 256, "num_hidden_layers": 2, "vocab_size": 101}
LONG = {"data.seq_length": 1024, "train.global_batch": 4, "train.micro_batch": 4, "train.steps": 1}


def records_of(*lengths):
    generator = random.Random(0)
    samples = [[generator.randrange(reference.VOCABULARY) for _ in range(length)] for length in lengths]
    return [{"input_ids": ids, "labels": ids} for ids in samples]


@pytest.fixture
def random_run(new_run, tmp_path):
    def make(config, settings, records=None):
        (tmp_path / "config.json").write_text(json.dumps(config))
        return new_run(tmp_path, records, {"model.init": "random", "threads": 1} | settings)

    return make


@pytest.mark.parametrize(
    ("arguments", "tokens"),
    [
        ("", 1024),
        ("-n 2 parallel.zero=1", 1024),
        ("data.seq_length=512", 2048),
        ("data.seq_length=512 train.micro_batch=3", 1536),
        ("train.precision=bf16", 8192),
        ("threads=32", 4096),
        ("-n 2 parallel.zero=2", 16384),
        ("-n 2 parallel.tensor=2", 16384),
        ("optimizer.name=lomo", 16384),
        ("model.experts=4", 16384),
        ("--hardware h100", 16384),
    ],
)
def test_pieces_are_cut_only_where_they_cost_no_time(random_run, arguments, tokens):
    run = random_run(SMALL, LONG | {"train.global_batch": 32, "train.micro_batch": 16, "memory.limit": "1TiB"})
    assert run.plan(*arguments.split())["layout"]["micro_batch_tokens"] == tokens


def test_pieces_are_planned_and_named_and_leave_the_result(new_run, tiny_model, record_property):
    records = records_of(1024, 700, 300, 1024)
    run = new_run(tiny_model(max_position_embeddings=1024, num_hidden_layers=2), records, LONG | {"threads": 1})
    pieces = "train.micro_batch=4 in pieces of up to 1,024 tokens"
    assert pieces in run.train().stdout
    assert pieces in run.keel("plan", run.file).stdout
    assert 1 <= run.plan()["tensor_bytes"] / run.measured_tensor_bytes() <= 1.01
    assert "micro_batch: 4" in (run.output / "run.yaml").read_text()
    assert_matches(run, reference.train(run.model, [records], SGD, CLIP), record_property)


def test_wide_norms_are_rebuilt_in_fp32(new_run, tiny_model, record_property):
    records = records_of(40, 17)
    run = new_run(tiny_model(hidden_size=512, num_hidden_layers=2), records, {"train.steps": 1})

    def saved_by_selective(*arguments):
        plans = [run.plan(*arguments, f"memory.recompute={kind}") for kind in ("none", "selective")]
        return plans[0]["rank_kinds"][0]["phases"]["train"] - plans[1]["rank_kinds"][0]["phases"]["train"]

    assert saved_by_selective() <= 0 < saved_by_selective("train.precision=bf16")
    run.train("train.global_batch=2")
    assert_matches(run, reference.train(run.model, [records], SGD, CLIP), record_property)
