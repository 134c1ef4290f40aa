"""Training on the simulated accelerator of tests/simulator/, which fails on any misuse of its memory or streams."""

import json
import os
import shutil
import signal

import pytest

import planted
import qwen_vl
import reference
import transformer_xl as xl
import vision
from models import test_media
from models import test_transformer_xl as xl_tests
from nn import test_lora
from optim import test_optimizers
from planted import RARE, incidents
from processes import ENDLESS, MPIRUN, Training, listening_addresses
from runs import BATCHES, CLIP, SGD, assert_matches, only_error
from transports import SIMULATED, SIMULATOR

NO_FP64 = {"KEEL_SIMULATED_NO_FP64": "1"}
# With an eps this large Adam does not magnify rounding.
ADAMW = {"optimizer.name": "adamw", "optimizer.lr": 0.01, "optimizer.eps": 1e-3}


def words(run, arguments):
    return [*SIMULATED, *arguments.replace("FILE", f"memory.offload_dir={run.folder / 'offload'}").split()]


def train(run, arguments="", env=None):
    """Returns each device's counts."""
    (reports := run.folder / "reports").mkdir(exist_ok=True)
    done = run.train(*words(run, arguments), env={"KEEL_SIMULATED_REPORT": str(reports)} | (env or {}))
    assert "simulated:0" in done.stdout
    return [json.loads(path.read_text()) for path in sorted(reports.iterdir())]


def assert_planned(run, arguments, record_property):
    planned = run.plan(*words(run, arguments))["tensor_bytes"]
    record_property("share of the plan", share := run.measured_tensor_bytes() / planned)
    assert share <= 1
    return share


def on_the_cpu(new_run, run, settings):
    twin = new_run(run.model, run.records, settings)
    twin.train()
    return twin


@pytest.mark.parametrize(
    ("family", "arguments", "env"),
    [
        ("llama", "memory.offload=optimizer memory.recompute=selective", {}),
        ("llama3", "-n 4 parallel.tensor=2 parallel.sequence=true parallel.pipeline=2 parallel.interleave=2", NO_FP64),
        ("mistral", "-n 2 parallel.context=2 parallel.zero=1 memory.offload=optimizer FILE", {}),
        ("qwen2", "memory.offload=all FILE parallel.overlap=false", NO_FP64),
        ("qwen3", "-n 2 parallel.zero=3 memory.offload=all memory.recompute=full", {}),
        ("gpt2", "-n 2 parallel.pipeline=2 parallel.zero_bubble=true memory.offload=all", {}),
        ("mixtral", "-n 2 parallel.expert=2 parallel.zero=2 memory.offload=optimizer", NO_FP64),
        ("qwen3_moe", "model.balance_loss=0", {}),
        ("qwen3_5_moe", "-n 2 parallel.context=2 memory.offload=all", NO_FP64),
        ("gemma4_moe", "-n 2 parallel.pipeline=2", {}),
        ("deepseek_v3", "-n 2 parallel.expert=2 memory.recompute=full", NO_FP64),
        ("gpt_oss", "-n 2 parallel.tensor=2", {}),
        ("phi3", "", {}),
        ("qwen2", "-n 2 parallel.tensor=2 parallel.sequence=true parallel.overlap_pieces=3", {}),
        ("qwen3", "-n 2 parallel.context=2 parallel.overlap_pieces=2 parallel.zero=2 checkpoint.every=1", {}),
    ],
)
def test_each_family_matches_transformers(new_run, tiny_model, family, arguments, env, record_property):
    run = new_run(tiny_model(family), settings={"train.micro_batch": 2})
    counts = train(run, f"{arguments} data.eval={run.data}", env)
    assert_matches(run, reference.train(run.model, BATCHES, SGD, CLIP), record_property)
    wanted_loss = reference.mean_loss(reference.load_model(run.output / "model"), run.records).item()
    assert run.column("eval_loss") == pytest.approx([wanted_loss], rel=1e-5)
    assert_planned(run, arguments, record_property)
    assert all(device["operations"] > 1000 for device in counts)
    assert all((device["collectives"] > 0) == ("-n" in arguments) for device in counts)


@pytest.mark.parametrize(
    ("family", "settings"),
    [("qwen3_moe", {}), ("qwen2", {"model.freeze": "k_proj"})],
)
def test_a_device_s_kernels_get_strided_rows_only_if_it_says_so(new_run, tiny_model, family, settings, record_property):
    run = new_run(tiny_model(family), settings=settings)
    refused = run.train(*SIMULATED, env={"KEEL_SIMULATED_KERNELS": "strided"}, status=1)
    assert "a kernel for contiguous tensors got others" in refused.stderr
    done = run.train(*SIMULATED, env={"KEEL_SIMULATED_KERNELS": "contiguous"})
    assert "has kernels of its own" in done.stderr
    twin = on_the_cpu(new_run, run, settings)
    for column in ("loss", "grad_norm"):
        assert run.column(column) == pytest.approx(twin.column(column), rel=1e-5)
    assert_planned(run, "", record_property)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("lomo", "memory.offload=all"),
        ("adalomo", "-n 2 parallel.zero=3"),
        ("lion", ""),
        ("muon", "memory.offload=optimizer"),
    ],
)
def test_each_optimizer_follows_its_formulas(new_run, tiny_model, name, arguments, record_property):
    run = new_run(tiny_model("llama3"), settings=test_optimizers.settings_for(name) | {"train.micro_batch": 3})
    train(run, arguments, NO_FP64)
    test_optimizers.assert_follows(run, name, record_property)
    assert_planned(run, arguments, record_property)


def test_lora_with_bf16_state_gives_the_cpus_adapter(new_run, tiny_model):
    settings = ADAMW | test_lora.LORA | {"optimizer.state": "bf16", "train.micro_batch": 4, "train.steps": 2}
    run = new_run(tiny_model("llama3"), settings=settings)
    train(run, "-n 2 parallel.tensor=2")
    wanted = test_lora.adapter_of(on_the_cpu(new_run, run, settings))
    start = test_lora.adapter_of(test_lora.untrained(new_run, run.model, settings))
    assert reference.worst_weight_error(test_lora.adapter_of(run), wanted, start) < 1e-3


def test_an_adapter_s_dropout_follows_its_rows_into_pieces(new_run, tiny_model):
    settings = test_lora.LORA | {"lora.dropout": 0.2, "train.micro_batch": 4, "train.steps": 2}
    run = new_run(tiny_model("llama3"), settings=settings)
    train(run, "-n 2 parallel.tensor=2 parallel.sequence=true parallel.overlap_pieces=3")
    assert run.column("grad_norm") == pytest.approx(on_the_cpu(new_run, run, settings).column("grad_norm"), rel=1e-5)


def test_transformer_xl_carries_its_memory_across_a_resume(new_run, tmp_path):
    sizes = {"data.seq_length": xl_tests.LENGTH, "train.global_batch": xl_tests.STREAMS, "train.steps": xl_tests.STEPS}
    run = new_run(
        xl.save_model(tmp_path, xl_tests.START, xl.CONFIG), xl_tests.RECORDS, sizes | {"train.micro_batch": 3}
    )
    train(run, "train.stop_after=2", NO_FP64)
    train(run, f"-n 2 parallel.zero=3 memory.recompute=full data.eval={run.data}")
    wanted = xl.train(xl_tests.START, xl.CONFIG, xl_tests.WINDOWS, xl_tests.STREAMS, xl_tests.STEPS, SGD, CLIP)
    xl_tests.assert_same_training(xl_tests.outcome_of(run), wanted)


@pytest.mark.parametrize("offload", ["optimizer", "all"])
def test_offloaded_tensors_travel_beside_the_computation(new_run, tiny_model, offload, record_property):
    # The embedding is longer than the stretches in which it travels.
    model = tiny_model("llama3", vocab_size=70_000, num_hidden_layers=1)
    run = new_run(model, settings={"train.steps": 2, "train.global_batch": 1})
    (counts,) = train(run, f"memory.offload={offload}")
    assert_matches(run, reference.train(model, [[record] for record in run.records[:2]], SGD, CLIP), record_property)
    # Only totals come down the computation's stream: each update's, and those of the last weights' check.
    assert counts["downloads"] - counts["side downloads"] == 3
    # Each of 8 parameters comes down and goes up in each update.
    assert counts["side downloads"] >= 2 * 8
    assert counts["side uploads"] >= 2 * 8


def test_a_run_with_dropout_moves_between_the_cpu_and_the_device(new_run, tiny_model, record_property):
    settings = ADAMW | {"model.dropout": 0.2, "model.balance_loss": 0.05, "train.steps": 6, "train.micro_batch": 4}
    run = new_run(tiny_model("mixtral"), settings=settings | {"checkpoint.every": 1})
    train(run, "train.stop_after=2 memory.recompute=full")
    run.train("train.stop_after=3")
    train(run, "-n 2 parallel.zero=0 memory.offload=optimizer train.stop_after=4")
    train(run, "-n 2 parallel.zero=0 train.stop_after=5")
    train(run, "-n 2 parallel.pipeline=2")
    assert_matches(run, on_the_cpu(new_run, run, settings).outcome(), record_property)


@pytest.mark.parametrize("arguments", ["", "-n 2 parallel.zero=1 memory.offload=optimizer"])
def test_bf16_follows_transformers(new_run, tiny_model, arguments):
    run = new_run(tiny_model("llama3"), settings={"train.precision": "bf16", "train.micro_batch": 4})
    train(run, arguments)
    wanted = reference.train(run.model, BATCHES, SGD, CLIP)
    assert run.column("loss") == pytest.approx(wanted.losses, rel=5e-3)
    assert run.column("grad_norm") == pytest.approx(wanted.norms, rel=3e-2)


def test_fp16_scales_its_loss_as_on_the_cpu(new_run):
    settings = {"train.precision": "fp16", "loss_scaling.initial": 2**21, "loss_scaling.hysteresis": 1}
    settings |= {"train.steps": 7, "train.micro_batch": 7, "optimizer.lr": 0.1}
    run = new_run(settings=settings)
    train(run, "memory.offload=all", NO_FP64)
    twin = on_the_cpu(new_run, run, settings)
    assert run.column("loss_scale") == twin.column("loss_scale")
    assert run.column("skipped") == twin.column("skipped")
    assert run.column("skipped")[0] and not run.column("skipped")[-1]
    assert run.column("loss") == pytest.approx(twin.column("loss"), rel=1e-3)
    assert run.column("grad_norm")[-1] == pytest.approx(twin.column("grad_norm")[-1], rel=5e-3)


def test_images_and_videos_match_transformers(new_run, tmp_path, record_property):
    records, batches = test_media.make_records(tmp_path, "pixel_values_images", with_videos=True)
    settings = {"model.trainable": ["*", "tower"], "model.freeze": "tower*k_proj.bias", "train.micro_batch": 4}
    run = new_run(
        vision.save_llava(tmp_path / "model", with_videos=True), records, test_media.in_folder(tmp_path) | settings
    )
    train(run)
    trained = reference.train_only(lambda name: "k_proj.bias" not in name)
    assert_matches(run, reference.train(run.model, batches, SGD, CLIP, prepare=trained), record_property)
    assert_planned(run, "", record_property)


def test_a_bad_number_is_traced_to_its_record(new_run, tmp_path):
    run = new_run(
        planted.save(tmp_path, planted.infinite_embedding), planted.records_with_rare_token([12], position=-2)
    )
    train(run, "-n 2 parallel.tensor=2 train.micro_batch=4", NO_FP64)
    (incident,) = incidents(run)
    assert (incident["step"], incident["block"]) == (2, "embedding")
    assert f"{run.data}:12 (token id {RARE})" in incident["message"]
    assert run.column("skipped") == [False, True, False]


def test_evaluation_and_generation_give_the_cpus_results(new_run, keel, tmp_path):
    run = new_run(vision.save_language_model(tmp_path / "model"))
    assert run.evaluate(*SIMULATED)["eval_loss"] == pytest.approx(run.evaluate()["eval_loss"], rel=1e-6)
    command = ["generate", run.model, "--prompt", "The keel", "--max-tokens", 12, "--temperature", 0.8]
    said = keel(
        *command,
        "--plugins",
        SIMULATOR,
        "--device",
        "simulated",
        "--precision",
        "fp32",
        env={"KEEL_SIMULATED_REPORT": str(tmp_path)},
    ).stdout
    assert said == keel(*command).stdout and said.strip()
    assert json.loads((tmp_path / "0.json").read_text())["operations"] > 1000


def added_by_more_updates(new_run, model, arguments, updates):
    """For each device, by how much each count grows."""
    few, many = (
        train(new_run(model, settings=ADAMW | {"train.steps": steps, "train.global_batch": 2}), arguments)
        for steps in (1, 1 + updates)
    )
    return [{key: b[key] - a[key] for key in a if key != "operators"} for a, b in zip(few, many, strict=True)]


@pytest.mark.parametrize("arguments", ["", "-n 2 parallel.zero=3", "-n 4 parallel.tensor=2 parallel.pipeline=2"])
def test_a_steady_update_waits_for_the_device_once(new_run, tiny_model, arguments):
    # The memory log of update 11 is among them.
    for added in added_by_more_updates(new_run, tiny_model(num_hidden_layers=2), arguments, 11):
        assert (added["waits"], added["downloads"]) == (11, 11)
        assert added["uploads"] > 11


def test_gradients_are_reduced_once_an_update_where_they_fit(new_run, tiny_model):
    def calls(micro_batches, arguments=""):
        settings = {"train.global_batch": 2 * micro_batches, "train.steps": 1}
        run = new_run(
            tiny_model(num_hidden_layers=2), [{"input_ids": [*range(40)], "labels": [*range(40)]}] * 8, settings
        )
        return train(run, f"-n 2 parallel.zero=2 {arguments}")[0]["collectives"]

    once = calls(1)
    assert calls(4) == once
    # The embedding, two layers and the head, in three more micro-batches.
    assert calls(4, "memory.whole_gradients=0") == once + 4 * 3


def test_a_checkpoint_under_way_adds_no_wait(new_run, tiny_model):
    # Each waits to check its weights and to start. The ranks then follow its progress without the device.
    for added in added_by_more_updates(new_run, tiny_model(num_hidden_layers=2), "-n 2 checkpoint.every=3", 7):
        assert added["waits"] == 7 + 2 * 2
        assert added["background waits"] > 0


def test_the_plan_is_tight_where_micro_batches_are_full(new_run, tiny_model, record_property):
    records = [{"input_ids": [*range(first, first + 40)], "labels": [*range(first, first + 40)]} for first in range(8)]
    for arguments in ("", "-n 2 parallel.zero=3 memory.offload=all memory.recompute=full train.precision=bf16"):
        run = new_run(
            tiny_model("llama3"), records, ADAMW | {"train.global_batch": 8, "train.micro_batch": 2, "train.steps": 1}
        )
        train(run, arguments)
        assert assert_planned(run, arguments, record_property) > 0.99


def test_a_signal_stops_all_ranks_and_a_lost_rank_is_named(new_run, program):
    run = new_run(settings=ENDLESS | {"train.global_batch": 2})
    with Training(program, run, *SIMULATED, "-n", 2) as training:
        training.wait_for_update()
        os.kill(training.rank(1), signal.SIGTERM)
        assert training.end(0) == []
        saved = training.updates()
    with Training(program, run, *SIMULATED, "-n", 2) as training:
        training.wait_for_update(saved + 2)
        os.kill(training.rank(0), signal.SIGKILL)
        assert training.verdict().startswith("error: rank 0 ")
        assert "Resuming" in training.printed.read_text()


def test_doctor_tries_the_device_under_mpirun(keel):
    said = keel("doctor", *SIMULATED, launcher=[*MPIRUN, "-n", 2]).stdout
    assert "8 simulated devices, with 16.0 GiB each" in said
    assert "All-reduce over 2 ranks, on simulated devices" in said


def test_on_two_machines_the_store_and_the_watchdog_listen_on_one_address(new_run, program, two_hosts):
    runs = [new_run(settings=ENDLESS) for _ in range(2)]
    words = [*SIMULATED, f"output.dir={runs[0].output}", "-n", 2, "--machines", 2, "--master-addr", "10.99.0.1"]

    def start(machine):
        launcher = ["ip", "netns", "exec", two_hosts[0][machine]]
        return Training(program, runs[machine], *words, "--machine-rank", machine, launcher=launcher)

    with start(0) as first, start(1) as second:
        first.wait_for_update()
        assert listening_addresses(first.rank(0)) == {"10.99.0.1"}
        assert listening_addresses(second.rank(1)) == {"10.99.0.2"}
        first.process.terminate()
        assert first.end(0) == second.end(0) == []


def test_refusals_name_the_device(new_run):
    run = new_run()
    error = only_error(run.train(*SIMULATED, "-n", 3, env={"KEEL_SIMULATED_DEVICES": "2"}, status=2))
    assert "shows 2 simulated devices" in error and "KEEL_SIMULATED_DEVICES" in error
    error = only_error(run.train(*SIMULATED, env={"KEEL_SIMULATED_DEVICES": "0"}, status=2))
    assert "no simulated device is visible" in error
    assert "auto, cpu, cuda or simulated" in only_error(run.train(SIMULATED[0], "device=simulater", status=2))
    assert "its simulated device's free memory" in only_error(
        run.train(*SIMULATED, "model.config.vocab_size=100000000", "model.init=random", status=3)
    )


def test_an_installed_device_is_found(keel, program, tmp_path):
    shutil.copytree(program.parent, tmp_path / "bin")
    (folder := tmp_path / "lib/keel").mkdir(parents=True)
    for library in (program.parents[1] / "lib").glob("libkeel.so.*"):
        shutil.copy(library, folder.parent)
    shutil.copy(SIMULATOR, folder)

    def device(*arguments, **variables):
        # The shell drops the program that the fixture puts after it.
        launcher = ["sh", "-c", f'shift; exec "{tmp_path}/bin/keel" "$@"', "sh"]
        done = keel("doctor", *arguments, launcher=launcher, env=variables)
        (line,) = [line for line in done.stdout.splitlines() if line.startswith("  Device ")]
        return line.split()[1], done.stderr

    assert device() == ("cpu", "")
    assert device("device=simulated") == ("simulated", "")
    assert device(KEEL_SIMULATED_ALIAS="card", KEEL_SIMULATED_DEVICES="0") == ("cpu", "")
    (folder / "libkeel_device_broken.so").write_text("no library")
    name, warnings = device(KEEL_SIMULATED_ALIAS="card")
    assert name == "card" and "passes over `broken`" in warnings


def test_a_tower_that_takes_any_size_follows_the_cpu(new_run, tmp_path, record_property):
    pictures = qwen_vl.Pictures(tmp_path)
    records = [{"messages": pictures.messages(turns)} for turns in qwen_vl.CONVERSATIONS]
    settings = {"data.seq_length": 200, "train.global_batch": 3, "model.trainable": ["*", "tower"]}
    run = new_run(qwen_vl.save_model(tmp_path / "model", "qwen3_vl"), records, settings)
    train(run, "memory.offload=all", NO_FP64)
    assert_matches(run, on_the_cpu(new_run, run, settings).outcome(), record_property)
