"""Ranks that are lost, stalled, slow or at odds, and runs that are told to stop.

test_device_faults.py has an accelerator's own faults.
tests/heavy_peers/test_lost_ranks.py has more cases, and holds them to their deadlines.
"""

import os
import re
import signal

import pytest

from machines import HOST, assert_names, cut_link, train_on_two_hosts
from processes import ENDLESS, MPIRUN
from runs import contents, only_error
from transports import ON_EACH_DEVICE, ONE_RANK_OR_TWO

IMPATIENT = ENDLESS | {"parallel.timeout": 1}


@pytest.mark.parametrize(
    ("victim", "ending", "deed"),
    [(0, signal.SIGKILL, "was lost"), (1, signal.SIGSTOP, "stalled")],
    ids=["killed", "stopped"],
)
def test_a_rank_is_named(new_run, program, transport, victim, ending, deed):
    with transport.start(program, new_run(settings=IMPATIENT), 2) as training:
        training.wait_for_update()
        os.kill(training.rank(victim), ending)
        assert_names(training.verdict(), victim, deed)


@ON_EACH_DEVICE
def test_a_host_that_is_cut_off_is_named(new_run, program, two_hosts, device):
    remote = two_hosts[0][1]
    with train_on_two_hosts(program, new_run(settings=IMPATIENT), two_hosts, device) as training:
        training.wait_for_update()
        try:
            cut_link(remote)
            message = training.verdict()
        finally:
            cut_link(remote, "up")
    assert_names(message, 2, "stalled", remote)
    assert f"The same goes for rank 3 on {remote}" in message


def test_a_rank_that_hangs_is_named_with_its_block_and_records(new_run, faulty_program, transport):
    run = new_run(settings=IMPATIENT | {"train.global_batch": 1, "parallel.pipeline": 2})
    with transport.start(faulty_program, run, 2, faults="0 sleep 1000") as training:
        message = training.verdict()
    assert_names(message, 0, "stalled: its process lives, but has done no work")
    assert f"update 3, the backward pass of layer 0 (micro-batch 1), holding {run.data}:3." in message
    assert "rank 1 waiting in update 3" in message


def test_a_rank_in_a_different_collective_is_named(new_run, faulty_program, transport):
    with transport.start(faulty_program, new_run(settings=IMPATIENT), 3, faults="0 extra-call 0") as training:
        message = training.verdict()
    assert_names(message, 0, "entered a different collective")
    assert re.search(r"waiting for all-reduce \d+ \(20 B\) of group world", message)


def test_slow_work_is_no_hang_and_a_straggler_is_named(new_run, faulty_program, transport):
    run = new_run(settings={"parallel.timeout": 0.5, "train.steps": 20, "train.global_batch": 2, "optimizer.lr": 0.01})
    faults = "0 search 1.7 0 decide 1.7 0 compute 1.7 1 lag 0.06 1 slow-disk 1.7"
    with transport.start(faulty_program, run, 2, faults=faults) as training:
        (warning,) = training.end(0)
    assert warning.startswith(f"warning: rank 1 on {HOST} is a straggler")


@ON_EACH_DEVICE
def test_ranks_with_different_settings_are_refused(new_run, program, device):
    run = new_run()
    first = [*MPIRUN, "-n", 1, program, "train", run.file, *device]
    refusal = run.train(*device, launcher=[*first, "parallel.zero=3", ":", "-n", 1], status=2).stderr
    assert refusal.count("error: ") == 1
    assert "parallel.zero is 0 there, not 3" in refusal
    assert not run.output.exists()


def test_ranks_of_different_versions_are_refused(new_run, faulty_program, transport):
    run = new_run()
    with transport.start(faulty_program, run, 2, faults="1 old-version 0") as training:
        (refusal,) = training.end(2)
    assert refusal.startswith(f"error: rank 1 runs keel 0.0.1 on {HOST}, but rank 0 runs ")
    assert not run.output.exists()


@ONE_RANK_OR_TWO
def test_a_signal_saves_and_exits(new_run, program, transport, ranks):
    run = new_run(settings=ENDLESS)
    with transport.start(program, run, ranks) as training:
        training.wait_for_update()
        training.process.send_signal(signal.SIGINT if ranks == 1 else signal.SIGTERM)
        assert training.end(0) == []
    step = run.column("step")[-1]
    assert f"Stopped after update {step} " in training.printed.read_text()
    resumed = run.train(*transport.device, f"train.stop_after={step + 1}")
    assert f"-{step:06}" in resumed.stdout.partition("Resuming from")[2]


def test_a_restart_ends_with_the_weights_of_an_undisturbed_run(new_run, faulty_program, transport):
    settings = {"train.steps": 8, "checkpoint.every": 1, "optimizer.lr": 0.01}
    calm, run = new_run(settings=settings), new_run(settings=settings)
    transport.train(calm, 2)
    with transport.start(faulty_program, run, 2, "--max-restarts", 1, faults="1 die 0") as training:
        (warning,) = training.end(0)
    assert warning.startswith(f"warning: rank 1 on {HOST} was lost")
    assert warning.endswith("restart 1 of 1.")
    assert "Resuming from" in training.printed.read_text()
    assert contents(run.output / "model") == contents(calm.output / "model")
    assert run.column("loss") == calm.column("loss")


def test_a_rank_s_own_error_ends_the_run_though_its_save_is_stuck(new_run, faulty_program, transport):
    run = new_run(settings=ENDLESS | {"checkpoint.every": 2, "parallel.zero": 1})
    with transport.start(faulty_program, run, 2, "--max-restarts", 1, faults="1 error 0 1 slow-disk 1000") as training:
        assert training.end(1) == ["error: rank 1: a planted error."]


def test_doctor(keel):
    report = keel("doctor", "-n", 2).stdout
    assert report.startswith(f"ranks 0-1 on {HOST}\n")
    for subject in ["keel", "LibTorch", "MPI", "Processor", "Instruction sets", "GPUs"]:
        assert re.search(rf"^  {subject}  +\S", report, re.MULTILINE), subject
    assert "All-reduce over 2 ranks" in report
    assert report.endswith("No problem found.\n")
    assert "/no/such/mpirun" in only_error(keel("doctor", env={"KEEL_MPIRUN": "/no/such/mpirun"}, status=1))
