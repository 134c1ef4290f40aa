"""Memory is known before the run."""

import json
import random
import re

import peft
import pytest
import torch
import transformers

import reference
from runs import only_error

GIB = 2**30
LLAMA_2_7B = {
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "vocab_size": 32000,
    "max_position_embeddings": 4096,
}
CODEQWEN_7B = LLAMA_2_7B | {
    "model_type": "qwen2",
    "intermediate_size": 13440,
    "num_key_value_heads": 4,
    "vocab_size": 92416,
    "max_position_embeddings": 65536,
}
MIXTRAL_8X7B = LLAMA_2_7B | {
    "model_type": "mixtral",
    "intermediate_size": 14336,
    "num_key_value_heads": 8,
    "num_local_experts": 8,
}
LLAMA_405B = {
    "model_type": "llama",
    "hidden_size": 16384,
    "intermediate_size": 53248,
    "num_hidden_layers": 126,
    "num_attention_heads": 128,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 131072,
}
FULL = [{"input_ids": list(range(i, i + 40)), "labels": list(range(i, i + 40))} for i in range(12)]
WIDER = {"hidden_size": 128, "intermediate_size": 384}


def overrides(changes):
    return [f"{key}={json.dumps(value)}" for key, value in changes.items()]


@pytest.fixture
def large_run(new_run, tmp_path):
    """A run whose model is a config.json alone, and whose data does not exist."""

    def make(config, settings):
        (tmp_path / "config.json").write_text(json.dumps(config))
        run = new_run(tmp_path, settings={"optimizer.name": "adamw", "train.precision": "bf16"} | settings)
        run.data.unlink()
        return run

    return make


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("llama", "train.micro_batch=3"),
        ("gpt2", "train.precision=bf16 model.dropout=0.1 memory.recompute=full"),
        ("qwen3", "train.precision=fp16 parallel.zero=3 -n 2"),
        ("llama", "optimizer.state=bf16 parallel.zero=3 -n 3"),
        ("mistral", "parallel.tensor=2 parallel.sequence=true parallel.context=2 parallel.zero=2 -n 4"),
        ("mixtral", "parallel.expert=2 parallel.zero=3 -n 4"),
        ("qwen3", "parallel.context=2 parallel.overlap_pieces=2 parallel.zero=3 memory.whole_gradients=0.5 -n 2"),
        ("llama3", "parallel.pipeline=2 parallel.interleave=2 memory.offload=optimizer -n 2"),
    ],
)
def test_planned_tensors_are_the_measured_peak(new_run, tiny_model, family, settings):
    model = tiny_model(family, **{"n_embd": 128} if family == "gpt2" else WIDER)
    run = new_run(model, FULL, {"optimizer.name": "adamw", "optimizer.lr": 1e-3, "train.global_batch": 12})
    arguments = [*settings.split(), f"data.eval={run.data}", "eval.every=1", "checkpoint.every=1", "train.steps=2"]
    run.train(*arguments)
    assert 1 <= run.plan(*arguments)["tensor_bytes"] / run.measured_tensor_bytes() <= 1.01


def test_the_lists_of_a_large_batch_are_planned(large_run):
    def runtime(batch):
        run = large_run(LLAMA_2_7B, {"data.seq_length": 8, "train.micro_batch": 1024, "train.global_batch": batch})
        return run.plan("memory.limit=1TiB")["rank_kinds"][0]["overhead"]["runtime"]

    # Each sample has at least its number, its place in the plan, and that again in its micro-batch.
    assert 56 * 2**20 < runtime(2**20 + 1024) - runtime(1024) < 200 * 2**20


def test_unsharded_llama_7b_is_refused_with_a_change_that_fits(large_run):
    run = large_run(LLAMA_2_7B, {"train.precision": "fp16", "data.seq_length": 2048, "train.global_batch": 64})
    cluster = ["-n", 8, "--hardware", "a100-80gb"]
    refused = run.plan(*cluster, status=3)
    assert not refused["fits"]
    assert refused["parameters"] == 6_738_415_616
    parts = refused["rank_kinds"][0]["parts"]
    assert [parts[name] / refused["parameters"] for name in ("weights", "gradients", "optimizer")] == [2, 4, 12]
    assert sum(parts.values()) == refused["peak_bytes"]
    assert run.plan(*cluster, *overrides(refused["suggestion"]))["peak_bytes"] <= 80 * GIB

    error = only_error(run.train("-n", 8, "memory.limit=80GiB", status=3))
    assert re.search(r"needs [\d.]+ GiB \(weights 12.6 GiB \+ gradients 25.1 GiB \+ optimizer 75.3 GiB", error)
    assert "parallel." in error
    assert not run.output.exists()


def test_evaluation_takes_less_than_training(large_run):
    settings = {"data.seq_length": 8192, "train.global_batch": 64, "train.micro_batch": 2}
    run = large_run(CODEQWEN_7B, settings | {"parallel.zero": 3, "memory.recompute": "full"})
    planned = run.plan("-n", 16, "--hardware", "a100-80gb")
    phases = planned["rank_kinds"][0]["phases"]
    assert planned["fits"]
    assert max(phases["evaluate"], phases["load"], phases["save"]) < phases["train"] == planned["peak_bytes"]


@pytest.mark.parametrize("ranks", [16, 8])
def test_mixtral_gets_a_layout(large_run, ranks):
    run = large_run(MIXTRAL_8X7B, {"data.seq_length": 4096, "train.global_batch": 64})
    planned = run.plan("-n", ranks, "--hardware", "a100-80gb", "parallel=auto")
    assert planned["parameters"] == 46_702_792_704
    assert planned["peak_bytes"] <= 80 * GIB
    assert ("memory.offload" in planned["chosen"]) == (ranks == 8)


def test_thousands_of_ranks(large_run):
    settings = {"data.seq_length": 8192, "train.global_batch": 2048, "parallel.zero": 1, "parallel.sequence": True}
    run = large_run(LLAMA_405B, settings | {"parallel.tensor": 8, "parallel.pipeline": 16, "memory.recompute": "full"})
    planned = run.plan("-n", 16384, "--hardware", "h100")
    assert planned["parameters"] == 405_853_388_800
    assert sum(kind["ranks"] for kind in planned["rank_kinds"]) == 16384
    assert all(planned["bytes_sent"][axis] > 0 for axis in ("tensor", "data", "pipeline"))
    # 16 micro-batches through 16 even stages would leave 15/31 idle.
    assert planned["pipeline_bubble"] == pytest.approx(15 / 31, abs=0.07)


@pytest.mark.parametrize(
    ("family", "ranks", "settings"),
    [
        ("deepseek_v3", 2048, {"train.global_batch": 15360, "parallel.pipeline": 16, "parallel.expert": 64}),
        ("gpt_oss", 8, {"train.global_batch": 32, "lora.rank": 16, "parallel.expert": 8}),
    ],
)
def test_the_largest_models_fit(large_run, family, ranks, settings):
    """transformers' defaults are DeepSeek-V3 and gpt-oss-120b."""
    config = transformers.AutoConfig.for_model(family)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
        if "lora.rank" in settings:
            model = peft.get_peft_model(
                model, peft.LoraConfig(r=16, target_modules=["q_proj", "k_proj", "v_proj", "o_proj"])
            )
    common = {"data.seq_length": 4096, "parallel.zero": 1, "memory.recompute": "full"}
    planned = large_run(config.to_dict(), common | settings).plan("-n", ranks, "--hardware", "h100")
    assert planned["fits"]
    assert planned["parameters"] == sum(parameter.numel() for parameter in model.parameters())


def test_too_few_ranks_are_told_how_many_would_do(large_run):
    run = large_run(LLAMA_2_7B, {"data.seq_length": 512, "train.global_batch": 16, "memory.limit": "20GiB"})
    suggestion = run.plan("-n", 2, "--hardware", "cpu", status=3)["suggestion"]
    assert suggestion["launch.ranks"] == 8  # 18 bytes a parameter make 113 GiB
    assert run.plan("-n", 2, "--hardware", "cpu", *overrides(suggestion))["fits"]


def test_a_run_just_over_its_limit_starts_with_the_suggested_change(new_run, tiny_model):
    run = new_run(tiny_model(**WIDER), FULL, {"train.global_batch": 12, "train.micro_batch": 12})
    limit = f"memory.limit={run.plan()['peak_bytes'] - 2**20}"
    changes = re.search(r"The fastest change that fits is (.*), which", only_error(run.train(limit, status=3)))[1]
    assert not run.output.exists()
    run.train(limit, *changes.split())


def test_a_cpu_keeps_whole_gradients_only_within_a_limit_and_may_resume_without(new_run):
    alone, run = new_run(), new_run()
    alone.train()
    layout = ["-n", 2, "parallel.zero=3"]
    said = run.train(*layout, "memory.limit=1GiB", "train.stop_after=1").stdout
    assert "reduced once an update (memory.whole_gradients=1, the most that fits)" in said
    assert "whole_gradients: null" in (run.output / "run.yaml").read_text()
    said = run.train(*layout).stdout
    assert "Resuming" in said and "reduced after every micro-batch" in said
    assert run.weight_error(alone.outcome()) < 1e-3


def test_auto_says_what_it_chose_and_gives_the_same_result(new_run):
    alone, chosen = new_run(), new_run()
    alone.train()
    assert "parallel: auto" in chosen.train("parallel=auto", "-n", 2).stdout
    assert chosen.weight_error(alone.outcome()) < 1e-3


def test_auto_plans_for_the_samples_that_there_are(new_run, tiny_model):
    run = new_run(tiny_model(**WIDER), FULL)
    limit = f"memory.limit={run.plan()['peak_bytes']}"
    run.train(limit, "parallel=auto", "data.seq_length=100000", "train.global_batch=1")


def test_auto_keeps_the_settings_that_are_given(large_run):
    run = large_run(LLAMA_2_7B, {"data.seq_length": 4096, "train.global_batch": 64, "parallel.auto": True})
    planned = run.plan("-n", 8, "--hardware", "a100-40gb", "parallel.tensor=2")
    assert planned["fits"]
    assert planned["layout"]["tensor"] == 2
    assert "train.micro_batch" not in planned["chosen"]


def test_checkpoints_that_would_fill_the_disk_are_refused(new_run):
    done = new_run().train("train.steps=1000000000", "checkpoint.every=1", "checkpoint.keep=0", status=3)
    assert "checkpoint.keep" in only_error(done)


def test_ranks_get_even_tokens_from_skewed_records(new_run):
    generator = random.Random(0)
    lengths = [min(64, 2 + int(generator.lognormvariate(2.2, 0.9))) for _ in range(192)]
    samples = [[generator.randrange(reference.VOCABULARY) for _ in range(length)] for length in lengths]
    records = [{"input_ids": ids, "labels": ids} for ids in samples]
    run = new_run(records=records, settings={"data.seq_length": 64, "train.global_batch": 32, "train.steps": 6})
    run.train("-n", 4, "parallel.zero=3")
    spreads = zip(run.column("least_rank_tokens"), run.column("most_rank_tokens"), strict=True)
    assert max(most / least for least, most in spreads) <= 1.1


def test_the_table_names_the_parts_and_marks_the_estimate(new_run):
    run = new_run()
    table = run.keel("plan", run.file, "-n", 2, "parallel.pipeline=2", "--hardware", "24gb").stdout
    for words in ("Pipeline rank 1", "activations", "By phase: load", "Bubble", "(an estimate)", "margin", "It fits."):
        assert words in table
    assert "a100-80gb" in only_error(run.keel("plan", run.file, "--hardware", "a200", status=2))
