"""What keel chooses where a run file is silent: the precision and the micro-batch."""

import json
import re
import shutil

import pytest

import reference
import vision
from checkpoint.test_stored_runs import STORED, column
from device.test_simulated_device import SIMULATED, SIMULATOR
from plan.test_plan import FULL, LLAMA_2_7B, WIDER, overrides
from runs import BATCHES, CLIP, SGD, assert_matches, only_error

MIB = 2**20
OPEN = {"train.precision": "auto", "train.micro_batch": None}
H100 = ["--hardware", "h100"]
LLAMA_70B = LLAMA_2_7B | {
    "hidden_size": 8192,
    "intermediate_size": 28672,
    "num_hidden_layers": 80,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 8192,
}
QWEN_1_5B = {
    "model_type": "qwen2",
    "hidden_size": 1536,
    "intermediate_size": 8960,
    "num_hidden_layers": 28,
    "num_attention_heads": 12,
    "num_key_value_heads": 2,
    "vocab_size": 151936,
    "max_position_embeddings": 32768,
    "tie_word_embeddings": True,
}


@pytest.fixture
def plan(keel, tmp_path):
    """`keel plan` for a config.json, with no setting but those that are passed."""

    def make(config, *arguments, table=False, status=0):
        (tmp_path / "config.json").write_text(json.dumps(config))
        done = keel("plan", f"model.path={tmp_path}", *arguments, *[] if table else ["--json"], status=status)
        return done.stdout if table else json.loads(done.stdout)

    return make


def stored_precision(output):
    newest = max((output / "checkpoints").iterdir())
    return json.loads((newest / "manifest.json").read_text())["precision"]


def micro_batch_of(done):
    return int(re.search(r"; train.micro_batch=(\d+)", done.stdout)[1])


@pytest.mark.parametrize(
    ("device", "env", "wanted"),
    [
        ([], {}, "fp32 (auto, for a CPU)"),
        (SIMULATED, {}, "bf16 (auto, for this simulated device)"),
        (SIMULATED, {"KEEL_SIMULATED_NO_BF16": "1"}, "fp32 (auto, as this simulated device has no bf16)"),
    ],
)
def test_every_command_comes_to_the_devices_precision(new_run, keel, device, env, wanted):
    run = new_run(settings=OPEN | {"train.steps": 1})
    assert wanted in keel("plan", run.file, *device, env=env).stdout
    assert wanted in keel("check", run.file, *device, env=env).stderr
    assert wanted in keel("eval", run.file, f"data.eval={run.data}", *device, env=env).stderr
    assert wanted in run.train(*device, env=env).stdout
    assert stored_precision(run.output) == wanted[:4]
    dtype = json.loads((run.output / "model/config.json").read_text())["dtype"]
    assert dtype == {"fp32": "float32", "bf16": "bfloat16"}[wanted[:4]]


def test_generation_on_an_accelerator_is_in_bf16(keel, tmp_path):
    model = vision.save_language_model(tmp_path)
    device = ["--plugins", SIMULATOR, "--device", "simulated"]
    assert "Computing in bf16" in keel("generate", model, "--prompt", "a", "--max-tokens", 1, *device).stderr


def test_a_run_keeps_its_precision_on_another_device(new_run):
    run = new_run(settings=OPEN)
    run.train(*SIMULATED, "train.stop_after=1")
    assert run.plan()["precision"] == "bf16"
    assert "bf16 (auto, as in the run's checkpoint)" in run.train("train.stop_after=2").stdout
    assert stored_precision(run.output) == "bf16"
    run.train("train.precision=fp32")
    assert stored_precision(run.output) == "fp32"


@pytest.mark.parametrize("file", ["run.yaml", "out/run.yaml"])
def test_a_run_stored_with_the_old_default_stays_in_fp32_on_an_accelerator(keel, tmp_path, file):
    folder = shutil.copytree(STORED / "126baa1/muon", tmp_path / "run")
    assert "precision" not in (folder / "run.yaml").read_text()
    places = ["data.train=train.jsonl", "data.cache_dir=cache", "output.dir=out"]
    keel("train", file, *places, "train.stop_after=null", *SIMULATED, cwd=folder)
    assert stored_precision(folder / "out") == "fp32"
    assert column(folder / "out", "loss") == pytest.approx(column(folder / "wanted", "loss"), abs=1e-5)


@pytest.mark.parametrize(
    "text",
    [
        "distributed_type: MULTI_GPU",
        '{"train_batch_size": 8}',
        "tp_size: 1",
        "learning_rate: 1e-4",
        "--micro-batch-size 1 --train-iters 5",
    ],
)
def test_other_tools_files_keep_their_default_of_fp32(plan, tmp_path, text):
    (file := tmp_path / "theirs.txt").write_text(text + "\n")
    assert plan(QWEN_1_5B, file, "data.seq_length=128", *H100)["precision"] == "fp32"


def test_a_70b_llama_on_64_h100s_needs_no_other_setting(plan):
    planned = plan(LLAMA_70B, "train.global_batch=512", "parallel=auto", "-n", 64, *H100)
    assert planned["parameters"] == 70_553_706_496
    assert planned["fits"] and planned["precision"] == "bf16"
    assert "memory.offload" not in planned["chosen"]
    assert planned["layout"]["micro_batches"] >= planned["layout"]["pipeline"]


def test_auto_takes_no_offload_where_the_run_fits_without(plan):
    planned = plan(LLAMA_70B, "train.global_batch=512", "parallel=auto", "train.precision=fp32", "-n", 64, *H100)
    assert "memory.offload" not in planned["chosen"]
    assert planned["advice"]["train.precision"] == "bf16"


def test_bf16_is_advised_before_offload(plan):
    # In fp32 the activations of this one sample leave no room for the optimizer's state.
    run = [
        QWEN_1_5B,
        "train.precision=fp32",
        "data.seq_length=32768",
        "train.global_batch=1",
        "memory.limit=34GiB",
        *H100,
    ]
    suggestion = plan(*run, status=3)["suggestion"]
    assert suggestion["train.precision"] == "bf16" and "memory.offload" not in suggestion
    assert plan(*run, *overrides(suggestion))["fits"]

    table = plan(QWEN_1_5B, "train.precision=fp32", "memory.offload=optimizer", *H100, table=True)
    assert re.search(r"Advice +train.precision=bf16 .*memory.offload=none would give about", table)
    assert "Advice" not in plan(QWEN_1_5B, "--hardware", "cpu", "memory.limit=1TiB", table=True)


def test_a_gpu_gets_the_smallest_micro_batch_that_is_about_the_fastest(plan):
    run = [QWEN_1_5B, "data.seq_length=1024", "train.global_batch=512", *H100]
    chosen = plan(*run)
    size = chosen["layout"]["micro_batch"]
    # The search goes up to 32, which is the fastest but does not fit.
    best = plan(*run, "train.micro_batch=32", status=3)["estimated_seconds"]
    half = plan(*run, f"train.micro_batch={size // 2}")["estimated_seconds"]
    assert chosen["estimated_seconds"] <= 1.02 * best < half
    assert f"train.micro_batch={size}, the fastest that fits" in plan(*run, table=True)

    limit = plan(*run, "train.micro_batch=3")["peak_bytes"]
    assert plan(*run, f"memory.limit={limit}")["layout"]["micro_batch"] == 3
    assert plan(*run, f"memory.limit={limit - 1}")["layout"]["micro_batch"] == 2


def test_the_micro_batch_keeps_to_the_batch_the_pipeline_and_the_device(plan):
    def layout(*arguments):
        return plan(QWEN_1_5B, "data.seq_length=128", *arguments)["layout"]

    assert layout("train.global_batch=12", "-n", 4, *H100)["micro_batch"] == 3
    assert layout("train.global_batch=16", "parallel.pipeline=4", "-n", 4, *H100)["micro_batches"] >= 4
    accumulated = layout("train.accumulation=8", "-n", 2, *H100)
    assert (accumulated["micro_batch"], accumulated["micro_batches"]) == (1, 8)
    assert layout("train.accumulation=8", "parallel=auto", "-n", 2, *H100)["micro_batch"] == 1
    on_cpus = layout("train.global_batch=512", "--hardware", "cpu", "memory.limit=1TiB")
    assert on_cpus["micro_batch_tokens"] <= 2048 < layout("train.global_batch=512", *H100)["micro_batch_tokens"]


@pytest.mark.parametrize("arguments", ["", "-n 2 parallel.zero=3", "-n 2 parallel.pipeline=2"])
def test_the_chosen_micro_batch_leaves_the_result_unchanged(new_run, arguments, record_property):
    run = new_run(settings=OPEN)
    done = run.train(*arguments.split())
    assert "(the fastest that fits)" in done.stdout
    assert micro_batch_of(done) > 1
    assert_matches(run, reference.train(run.model, BATCHES, SGD, CLIP), record_property)
    # So that a run from this file chooses again.
    assert "micro_batch: null" in (run.output / "run.yaml").read_text()


def test_short_samples_do_not_empty_a_pipeline(new_run):
    records = FULL[:1] + [{"input_ids": [1, 2, 3, 4], "labels": [1, 2, 3, 4]}] * 31
    run = new_run(records=records, settings=OPEN | {"train.global_batch": 32, "train.steps": 1})
    # The batch's 164 tokens fill two micro-batches of 80.
    assert micro_batch_of(run.train("-n", 2, "parallel.pipeline=2")) <= 2


def test_a_plan_counts_each_communicator_by_its_members(plan):
    def mebibytes(*arguments):
        kinds = plan(QWEN_1_5B, "train.micro_batch=1", *arguments)["rank_kinds"]
        return kinds[0]["communicator_bytes"] / MIB

    ring, sharp, rest = 24 * 12, 32, 16
    assert mebibytes(*H100) == 0
    # That of all ranks, and that of the data ranks.
    assert mebibytes("-n", 8, *H100) == 2 * (2 * ring + 8 * sharp + rest)
    assert mebibytes("-n", 8, "--hardware", "a100") == 2 * (2 * ring + rest)
    # That of all ranks, that of the pipeline's ends, and a link each way.
    pair, link = ring + rest, 2 * 8 * 12 + rest
    assert mebibytes("-n", 2, "parallel.pipeline=2", "--hardware", "a100") == 2 * pair + 2 * link


def test_memory_is_measured_once_all_groups_have_taken_theirs(new_run, tiny_model):
    run = new_run(tiny_model(**WIDER), FULL, OPEN | {"train.global_batch": 12, "train.steps": 1})
    arguments = [*SIMULATED, "-n", 2]
    assert run.plan(*arguments)["layout"]["micro_batch"] == 6
    (kind,) = run.plan(*arguments, "train.micro_batch=3")["rank_kinds"]
    # Two groups leave room for micro-batches of 3, with the 256 MiB that a device's runtime has yet to take.
    needed = kind["peak_bytes"] - kind["overhead"]["runtime"] + 256 * MIB
    env = {"KEEL_SIMULATED_GROUP_BYTES": str((16 * 1024 * MIB - needed) // 2)}

    refusal = only_error(run.train(*arguments, "train.micro_batch=6", env=env, status=3))
    assert "its simulated device's free memory" in refusal
    assert not run.output.exists()
    done = run.train(*arguments, env=env)
    assert "train.micro_batch falls from 6 to 3" in done.stdout
    assert run.measured_tensor_bytes() <= kind["tensor_bytes"]
