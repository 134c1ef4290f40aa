"""Runs on two machines, each of whose launchers starts its own ranks again. Both are on loopback."""

import sys

import pytest

from processes import Training
from runs import contents
from transports import C10D, SIMULATED

SETTINGS = {"train.steps": 8, "train.global_batch": 2, "checkpoint.every": 1, "optimizer.lr": 0.01, "threads": 1}
DEATH = {"KEEL_FAULTS": "1 die 0", "OMP_NUM_THREADS": "1"}


@pytest.fixture(scope="module")
def calm(new_run):
    run = new_run(settings=SETTINGS)
    C10D.train(run, 2)
    return run


def assert_restarted_and_undisturbed(machines, calm):
    for machine in machines:
        machine.end(0)
    assert "Resuming from" in "".join(machine.printed.read_text() for machine in machines)
    assert contents(machines[0].run.output / "model") == contents(calm.output / "model")


@pytest.mark.parametrize("rendezvous", ["c10d", "static"])
def test_under_torchrun_whose_agents_count_restarts_apart(new_run, faulty_program, calm, port, rendezvous):
    runs = [new_run(settings=SETTINGS) for _ in range(2)]

    def start(machine):
        agent = [sys.executable, "-m", "torch.distributed.run", "--nnodes", 2, "--node-rank", machine]
        agent += ["--rdzv-backend", rendezvous, "--rdzv-endpoint", f"127.0.0.1:{port}", "--rdzv-id", "run"]
        agent += ["--local-addr", "127.0.0.1", "--max-restarts", 3, "--no-python"]
        # The second machine's first rank fails before keel starts, which only its own agent counts.
        script = f"echo $TORCHELASTIC_RESTART_COUNT >> {runs[machine].folder}/counts; "
        script += f'[ {machine}$TORCHELASTIC_RESTART_COUNT != 10 ] && exec "$@"'
        launcher = [*agent, "sh", "-c", script, "sh"]
        words = [*SIMULATED, f"output.dir={runs[0].output}", f"data.train={runs[0].data}"]
        return Training(faulty_program, runs[machine], *words, launcher=launcher, env=DEATH)

    with start(0) as first, start(1) as second:
        assert_restarted_and_undisturbed([first, second], calm)
    first_count, second_count = (int((run.folder / "counts").read_text().split()[-1]) for run in runs)
    assert first_count < second_count


def test_under_keel_on_each_machine(new_run, faulty_program, calm, port):
    runs = [new_run(settings=SETTINGS) for _ in range(2)]
    words = [*SIMULATED, f"output.dir={runs[0].output}", f"data.train={runs[0].data}", "-n", 2, "--max-restarts", 1]
    words += ["--machines", 2, "--master-addr", "127.0.0.1", f"launch.master_port={port}", "--machine-rank"]
    with (
        Training(faulty_program, runs[0], *words, 0, env=DEATH) as first,
        Training(faulty_program, runs[1], *words, 1, env=DEATH) as second,
    ):
        assert_restarted_and_undisturbed([first, second], calm)
