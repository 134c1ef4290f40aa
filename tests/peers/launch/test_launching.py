"""Starting ranks, on one machine or several."""

import os
import signal
import subprocess
import uuid
from pathlib import Path

import pytest

from processes import ENDLESS, MPIRUN, Training, listening_addresses, variables_of
from runs import only_error, write_records
from transports import MPI, ON_EACH_DEVICE, ONE_RANK_OR_TWO

HANGUPS = (signal.SIGHUP, signal.SIGINT)


@pytest.fixture(scope="module")
def one_process(new_run):
    run = new_run()
    run.train()
    return run.outcome()


def assert_matches(run, wanted):
    assert run.column("loss") == pytest.approx(wanted.losses, rel=1e-5)
    assert run.column("grad_norm") == pytest.approx(wanted.norms, rel=1e-4)
    assert run.weight_error(wanted) < 1e-3


@ON_EACH_DEVICE
def test_under_mpirun(new_run, one_process, device):
    mpirun = [*MPIRUN, "-n", 3]
    run = new_run()
    assert run.train(*device, "parallel.zero=2", launcher=mpirun).stdout.count("Finished") == 1
    assert_matches(run, one_process)
    for mistake in ["data.train=absent", "train.step=1"]:
        assert run.train(*device, mistake, launcher=mpirun, status=2).stderr.count("error: ") == 1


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


def test_a_run_owns_its_folder_listens_on_loopback_and_ends_with_its_supervisor(new_run, program, transport):
    run = new_run(settings=ENDLESS)
    with transport.start(program, run, 3) as training:
        training.wait_for_update()
        assert "another run is writing" in only_error(run.train(status=2))
        listening = {key: listening_addresses(key) for key in training.processes()}
        judges = {training.rank(0): {"127.0.0.1"}, training.rank(2): {"127.0.0.1"}}
        if transport is MPI:
            # mpirun opens its own on every interface.
            listening = {key: listening[key] for key in map(training.rank, range(3))}
        assert {key: addresses for key, addresses in listening.items() if addresses} == judges
        training.process.kill()
        training.end(-signal.SIGKILL)


def assert_ignores_hangups(training):
    for process_id, variables in training.processes().items():
        if process_id == training.process.pid or "KEEL_SLOTS" in variables:
            for number in HANGUPS:
                os.kill(process_id, number)
    training.wait_for_update(training.updates() + 5)
    training.process.terminate()
    assert training.end(0) == []


@ONE_RANK_OR_TWO
def test_signals_that_were_ignored_stay_ignored(new_run, program, transport, ranks):
    with transport.start(program, new_run(settings=ENDLESS), ranks, ignored=HANGUPS) as training:
        training.wait_for_update()
        assert_ignores_hangups(training)


def test_other_hosts_get_no_secret_and_the_watchdog_listens_on_one_interface(new_run, program, two_hosts, tmp_path):
    options = two_hosts[1]
    # As under ssh, the other host inherits no variable.
    ssh = tmp_path / "agent"
    enter = options["env"]["PRTE_MCA_plm_ssh_agent"]
    ssh.write_text(f'#!/bin/sh\nexec env -u HF_TOKEN -u HF_ENDPOINT -u HF_HOME {enter} "$@"\n')
    ssh.chmod(0o755)
    secret = uuid.uuid4().hex
    variables = {"HF_TOKEN": secret, "HF_ENDPOINT": f"http://me:{secret}@127.0.0.1:9", "HF_HOME": str(tmp_path)}
    variables |= {"PRTE_MCA_plm_ssh_agent": str(ssh), "OMPI_MCA_btl_tcp_if_include": "10.99.0.0/24"}
    run = new_run(settings=ENDLESS)
    hostfile = run.folder / "hostfile"
    hostfile.write_text("10.99.0.1 slots=1\n10.99.0.2 slots=1\n")
    how = {"launcher": options["launcher"], "env": variables, "ignored": HANGUPS}
    with Training(program, run, "--hostfile", hostfile, **how) as training:
        training.wait_for_update()
        here, there = training.rank(0), training.rank(1)
        assert variables_of(here)["HF_TOKEN"] == secret
        assert variables_of(there)["HF_HOME"] == str(tmp_path)
        assert variables_of(there)["HF_ENDPOINT"] == "http://127.0.0.1:9"
        assert secret not in str(variables_of(there))
        assert not any(secret in Path(f"/proc/{key}/cmdline").read_text() for key in training.processes())
        # The others are MPI's own, which it opens on every interface.
        assert listening_addresses(here) - {"0.0.0.0", "::"} == {"10.99.0.1"}
        assert listening_addresses(there) - {"0.0.0.0", "::"} == {"10.99.0.2"}
        assert_ignores_hangups(training)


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
