"""Starting ranks, on one machine or several."""

import signal
import subprocess
from pathlib import Path

import pytest

from processes import ENDLESS, MPIRUN, Training
from runs import only_error, write_records


@pytest.fixture(scope="module")
def one_process(new_run):
    run = new_run()
    run.train()
    return run.outcome()


def assert_matches(run, wanted):
    assert run.column("loss") == pytest.approx(wanted.losses, rel=1e-5)
    assert run.column("grad_norm") == pytest.approx(wanted.norms, rel=1e-4)
    assert run.weight_error(wanted) < 1e-3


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


def test_a_run_owns_its_folder_listens_on_loopback_and_ends_with_its_supervisor(new_run, program):
    run = new_run(settings=ENDLESS)
    with Training(program, run, "-n", 3) as training:
        training.wait_for_update()
        assert "another run is writing" in only_error(run.train(status=2))
        loopback = {"0100007F"}
        assert [listening_addresses(training.rank(rank)) for rank in range(3)] == [loopback, set(), loopback]
        assert not listening_addresses(training.process.pid)
        training.process.kill()
        training.end(-signal.SIGKILL)


def listening_addresses(process_id):
    """In the kernel's hexadecimal spelling."""
    sockets = {path.readlink().name for path in Path(f"/proc/{process_id}/fd").iterdir()}
    tables = [table.read_text().splitlines()[1:] for table in Path("/proc/net").glob("tcp*")]
    rows = [line.split() for table in tables for line in table]
    return {row[1].partition(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets}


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
