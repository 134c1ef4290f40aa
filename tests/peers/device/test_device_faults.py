"""An accelerator that is slow, hung or full, while its host runs ahead and then spins as it does under CUDA."""

import re

import pytest

from comm.test_watchdog import IMPATIENT
from conftest import ROOT
from machines import HOST, assert_names
from runs import only_error
from transports import C10D, SIMULATED

STRUCK = "It was last seen in update 3, the backward pass of layer 0 (micro-batch 1), holding "


def seconds_in(message):
    return int(re.search(r"(?:for|waited) (\d+) s", message)[1])


def test_a_rank_that_waits_while_another_tokenises_lives(keel, tmp_path):
    (tmp_path / "numbers.txt").write_text("".join(f"{number}\n" for number in range(10**6)))
    data = [f"data.train={tmp_path}/numbers.txt", f"data.cache_dir={tmp_path}/cache", f"output.dir={tmp_path}/out"]
    run = [ROOT / "examples/quickstart/run.yaml", "train.stop_after=1", "train.global_batch=2", "parallel.timeout=1"]
    assert "Stopped after update 1 " in keel("train", *run, *data, *SIMULATED, "-n", 2, cwd=ROOT).stdout


def test_a_rank_lives_that_waits_for_ten_timeouts_on_its_host_and_then_on_its_device(new_run, faulty_program):
    run = new_run(settings={"parallel.timeout": 0.5, "train.steps": 4, "train.global_batch": 20, "parallel.zero": 3})
    with C10D.start(faulty_program, run, 2, faults="0 search 5.5 1 slow-kernels 0.0015") as training:
        assert training.end(0) == []
    assert run.column("step") == [1, 2, 3, 4]
    # The third update's work is behind the host, and some of it is waited for in the fourth.
    assert sum(float(seconds) for seconds in re.findall(r'"seconds": ([\d.]+)', training.metrics())[2:]) > 5


@pytest.mark.parametrize(("ranks", "layout"), [(1, []), (3, ["parallel.zero=3"]), (2, ["parallel.pipeline=2"])])
def test_a_hung_device_is_named_where_it_hangs(new_run, faulty_program, ranks, layout):
    victim = 1 if ranks == 3 else 0
    run = new_run(settings=IMPATIENT)
    with C10D.start(faulty_program, run, ranks, *layout, faults=f"{victim} long-kernel 1000") as training:
        message = training.verdict()
    assert message.startswith(f"error: rank {victim} on {HOST} stalled: its process lives, but its device has finished")
    assert STRUCK in message
    assert seconds_in(message) < 5
    assert ranks == 1 or re.search(r"The others: ranks? [\d, ]+ waiting in update 3, .* \d+ \(.*\) of group ", message)


def test_a_device_that_hangs_before_the_ranks_meet_is_named(new_run, port):
    place = {"RANK": "0", "WORLD_SIZE": "2", "LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "2"}
    env = place | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "KEEL_SIMULATED_HUNG": "1"}
    message = only_error(new_run(settings=IMPATIENT).train(*SIMULATED, env=env, status=5))
    assert message.startswith(f"error: rank 0 on {HOST} stalled: its process lives, but its device has finished")
    assert "last seen in start-up" in message


def test_a_hung_device_is_named_though_its_driver_blocks_the_watchdog_too(new_run, faulty_program):
    faults = "1 long-kernel 1000 1 locked-driver 0"
    with C10D.start(faulty_program, new_run(settings=IMPATIENT), 2, faults=faults) as training:
        message = training.verdict()
    assert message.startswith(f"error: rank 1 on {HOST} stalled: its process lives, but its device has "), message


@pytest.mark.parametrize(
    ("faults", "victim", "finishers"),
    [("3 slow-link 1000", 3, "rank 2"), ("2 slow-link 1000 3 slow-link 1000", 2, "none")],
)
def test_a_hung_collective_is_named_with_its_group_and_call(new_run, faulty_program, faults, victim, finishers):
    run = new_run(settings=IMPATIENT | {"parallel.tensor": 2})
    with C10D.start(faulty_program, run, 4, faults=faults) as training:
        message = training.verdict()
    assert_names(message, victim, "stalled: it has waited")
    call = r"all-reduce \d+ \([\d.]+ \w+\) of group tensor\[2,3\]"
    assert re.search(rf"{call}, which all of the group started and {finishers} finished", message), message
    assert "last seen in update 3, the backward pass of layer 0 (micro-batch 1), waiting" in message
    assert seconds_in(message) < 5


@pytest.mark.parametrize("victim", [0, 1])
def test_a_rank_that_runs_out_of_memory_says_so_and_ends_the_run(new_run, faulty_program, victim):
    # The simulated back end's destructor never returns, as NCCL's may not.
    run = new_run(settings=IMPATIENT)
    with C10D.start(faulty_program, run, 2, "--max-restarts", 1, faults=f"{victim} out-of-memory 0") as training:
        (message,) = training.end(3)
    assert message.startswith(f"error: {'rank 1: ' if victim else ''}the device is out of memory. Lower")


def test_nccl_s_lack_of_memory_counts_as_the_device_s(new_run, faulty_program):
    with C10D.start(faulty_program, new_run(settings=IMPATIENT), 2, faults="1 nccl-out-of-memory 0") as training:
        (message,) = training.end(3)
    assert "NCCL: Failed to CUDA calloc 512 bytes" in message
