"""Starting ranks, and what becomes of a run when one of its processes is ended."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from runs import only_error, write_records

MPIRUN = [Path(sys.executable).parent / "mpirun", "--allow-run-as-root", "--oversubscribe"]
MPIRUN += ["--mca", "pml", "ob1", "--mca", "btl", "self,sm"]
ENDLESS = {"train.steps": 10**8, "checkpoint.every": 0, "optimizer.lr": 0.01}


@pytest.fixture(scope="module")
def one_process(new_run):
    run = new_run()
    run.train()
    return run.outcome()


def assert_matches(run, wanted):
    assert run.column("loss") == pytest.approx(wanted.losses, rel=1e-5)
    assert run.column("grad_norm") == pytest.approx(wanted.norms, rel=1e-4)
    assert run.weight_error(wanted) < 1e-3


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def children_of(process_id):
    lists = Path(f"/proc/{process_id}/task").glob("*/children")
    return [int(child) for path in lists for child in path.read_text().split()]


def is_alive(process_id):
    try:
        return Path(f"/proc/{process_id}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@contextmanager
def training(program, run):
    """Yields the supervisor, mpirun's id and the ranks' ids, in order, once two ranks are training."""
    command = [program, "train", run.file, "-n", "2"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as supervisor:
        try:
            metrics = run.output / "metrics.jsonl"
            wait_until(lambda: metrics.exists() and metrics.stat().st_size > 0)
            (mpirun,) = children_of(supervisor.pid)
            ranks = children_of(mpirun)
            ranks.sort(key=lambda rank: b"OMPI_COMM_WORLD_RANK=1" in Path(f"/proc/{rank}/environ").read_bytes())
            yield supervisor, mpirun, ranks
        finally:
            supervisor.kill()


def test_under_mpirun(new_run, one_process):
    mpirun = [*MPIRUN, "-n", 3]
    run = new_run()
    assert run.train("parallel.zero=2", launcher=mpirun).stdout.count("Finished") == 1
    assert_matches(run, one_process)
    for mistake in ["data.train=absent", "train.step=1"]:
        assert run.train(mistake, launcher=mpirun, status=2).stderr.count("error: ") == 1


@pytest.mark.parametrize("command", ["train", "eval"])
def test_ranks_that_read_different_data_are_refused(new_run, keel, program, command):
    run = new_run()
    fewer = write_records(run.folder / "fewer.jsonl", run.records[:3])
    launcher = [*MPIRUN, "-n", 1, program, command, run.file, f"data.eval={run.data}", ":", "-n", 1]
    done = keel(command, run.file, f"data.eval={fewer}", launcher=launcher, status=2)
    assert "rank 1 read other settings, data or model files" in done.stderr


def test_cpu_ranks_of_torchrun_are_told_to_use_mpi(new_run):
    variables = {"RANK": "0", "WORLD_SIZE": "2", "LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "2"}
    assert "CPU ranks need MPI" in only_error(new_run().train(env=variables, status=2))


@pytest.mark.parametrize("victim", [0, 1])
def test_a_killed_rank_is_named(new_run, program, victim):
    with training(program, new_run(settings=ENDLESS)) as (supervisor, mpirun, ranks):
        os.kill(ranks[victim], signal.SIGKILL)
        (message,) = supervisor.communicate(timeout=120)[1].splitlines()
        assert supervisor.returncode == 5
        assert message.startswith(f"error: rank {victim} on ")
        wait_until(lambda: not any(map(is_alive, [mpirun, *ranks])))


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_no_rank_outlives_the_supervisor(new_run, program, ending):
    with training(program, new_run(settings=ENDLESS)) as (supervisor, mpirun, ranks):
        supervisor.send_signal(ending)
        assert supervisor.wait(timeout=120) == -ending
        wait_until(lambda: not any(map(is_alive, [mpirun, *ranks])))


def test_two_runs_cannot_share_an_output_folder(new_run, program):
    run = new_run(settings=ENDLESS)
    with training(program, run):
        assert "another run is writing" in only_error(run.train(status=2))


def listening_addresses(process_id):
    """In the kernel's hexadecimal spelling."""
    sockets = {path.readlink().name for path in Path(f"/proc/{process_id}/fd").iterdir()}
    tables = [table.read_text().splitlines()[1:] for table in Path("/proc/net").glob("tcp*")]
    rows = [line.split() for table in tables for line in table]
    return {row[1].partition(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets}


def test_on_one_machine_keel_listens_on_no_socket(new_run, program):
    with training(program, new_run(settings=ENDLESS)) as (supervisor, mpirun, ranks):
        assert listening_addresses(mpirun), "mpirun always listens, so the check must see that"
        assert not any(map(listening_addresses, [supervisor.pid, *ranks]))


def bytes_received(namespace):
    command = ["ip", "netns", "exec", namespace, "cat", "/sys/class/net/wire/statistics/rx_bytes"]
    return int(subprocess.run(command, capture_output=True, check=True).stdout)


@pytest.mark.parametrize(
    ("arguments", "ranks"),
    [
        (["--exclude", "10.99.0.2:1", "parallel.zero=3", "parallel.shard_within=node"], "4 ranks (data 4, ZeRO-3)"),
        (["--include", "10.99.0.1:0@10.99.0.2", "parallel.pipeline=2", "parallel.zero=2"], "4 ranks (data 2 x pipe"),
    ],
    ids=["exclude", "include"],
)
def test_two_hosts_from_a_hostfile(new_run, one_process, two_hosts, arguments, ranks):
    names, options = two_hosts
    run = new_run()
    hostfile = run.folder / "hostfile"
    hostfile.write_text("# two machines\n10.99.0.1 slots=2\n10.99.0.2 slots=3\n")
    before = bytes_received(names[1])
    assert ranks in run.train("--hostfile", hostfile, *arguments, **options).stdout
    assert_matches(run, one_process)
    assert bytes_received(names[1]) - before > 100_000


def test_a_host_that_cannot_be_reached(new_run, two_hosts):
    run = new_run()
    hostfile = run.folder / "hostfile"
    hostfile.write_text("10.99.0.1 slots=1\n10.99.0.3 slots=1\n")
    assert "could not start" in only_error(run.train("--hostfile", hostfile, status=5, **two_hosts[1]))
