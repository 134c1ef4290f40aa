"""The CUDA back end in whole runs, on its emulated GPU, and in plans for real ones."""

import json

import pytest

import reference
from runs import BATCHES, CLIP, SGD, assert_matches, only_error

EMULATED = {"device": "cpu", "kernels": "cuda"}


@pytest.mark.parametrize("family", ["gpt2", "qwen3_moe"])
def test_training_matches_transformers(new_run, tiny_model, family, record_property):
    run = new_run(tiny_model(family), settings=EMULATED)
    done = run.train()
    assert "failed its check" not in done.stderr
    assert "emulated CUDA kernels" in done.stdout + done.stderr
    assert_matches(run, reference.train(run.model, BATCHES, SGD, CLIP), record_property)


def test_biases_swiglu_and_padded_logits_match_transformers_with_split_and_deferred_gradients(
    new_run, tiny_model, record_property
):
    layout = {"parallel.tensor": 2, "parallel.pipeline": 2, "parallel.zero_bubble": True, "train.micro_batch": 1}
    run = new_run(tiny_model("qwen2"), settings=EMULATED | layout)
    run.train("-n", 4, "--profile")
    kernels = {event["name"] for event in json.loads((run.output / "profile/rank-0.json").read_text())}
    assert {"matmul_with_bias", "activate_backward_with_output"} <= kernels
    assert_matches(run, reference.train(run.model, BATCHES, SGD, CLIP), record_property)


def test_flash_attention_on_shared_keys_is_as_near_transformers_as_the_portable_kernels(new_run, tiny_model):
    # In bf16, which flash attention needs. Context parallelism makes segments share keys, and adds filler rows.
    settings = {"device": "cpu", "train.precision": "bf16", "parallel.context": 2}
    wanted = reference.train(tiny_model("mistral"), BATCHES, SGD, CLIP)
    errors = {}
    for kernels in ("cuda", "portable"):
        run = new_run(tiny_model("mistral"), settings=settings | {"kernels": kernels})
        assert "failed its check" not in run.train("-n", 2).stderr
        errors[kernels] = run.weight_error(wanted)
    assert errors["cuda"] < 1.5 * errors["portable"]


@pytest.mark.parametrize("layout", [{"parallel.tensor": 2}, {"parallel.context": 2}], ids=["tensor", "context"])
def test_fused_attention_drops_what_the_portable_kernels_drop_in_any_layout(new_run, tiny_model, layout):
    # transformers draws other masks, so the reference is one process in fp32.
    model = tiny_model("llama", attention_dropout=0.3)
    settings = {"device": "cpu", "train.precision": "bf16"}
    runs = {
        "fp32": new_run(model, settings={"kernels": "portable"}),
        "portable": new_run(model, settings=settings | {"kernels": "portable"}),
        "cuda": new_run(model, settings=settings | layout | {"kernels": "cuda", "train.micro_batch": 1}),
    }
    for name, run in runs.items():
        assert "failed its check" not in run.train("-n", 2 if name == "cuda" else 1).stderr
    wanted = runs["fp32"].outcome()
    assert runs["cuda"].weight_error(wanted) < 1.5 * runs["portable"].weight_error(wanted)


def test_a_plan_for_a_gpu_rehearses_the_kernels_that_it_would_run(new_run, tiny_model):
    model = tiny_model("llama", max_position_embeddings=4096, attention_dropout=0.0)
    run = new_run(model, settings={"data.seq_length": 4096, "train.precision": "bf16"})
    fused, portable = (run.plan("--hardware", "h100", f"kernels={kernels}") for kernels in ("auto", "portable"))
    # Portable attention holds two fp32 tensors of 4 heads x 256 queries x 4,096 keys, which make 32 MiB. Flash
    # attention's workspace is 4 MiB of padded fp32 sums, and under 2 MiB of gradients.
    assert portable["tensor_bytes"] - fused["tensor_bytes"] > (32 - 6) * 2**20


def test_the_emulation_must_be_asked_for(new_run):
    done = new_run(settings={"kernels": "cuda"}).train(env={"CUDA_VISIBLE_DEVICES": ""}, status=2)
    assert "device=cpu" in only_error(done)
