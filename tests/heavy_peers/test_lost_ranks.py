"""Every way of losing a rank, against its deadline. With -s it prints the times in docs/internals/benchmarks.md."""

import os
import signal
import time

import pytest

from machines import HOST, assert_names, cut_link, train_on_two_hosts
from processes import ENDLESS, MPIRUN, Training, wait_until
from transports import ON_EACH_DEVICE, ONE_RANK_OR_TWO

TIMEOUT = 3
SETTINGS = ENDLESS | {"parallel.timeout": TIMEOUT}
ENDINGS = pytest.mark.parametrize(
    ("ending", "deed", "deadline"),
    [(signal.SIGKILL, "was lost: it was ended by signal 9", 5), (signal.SIGSTOP, "stalled", TIMEOUT + 5)],
    ids=["killed", "stopped"],
)


@pytest.fixture
def timed_verdict(request):
    def get(training, deadline):
        start = time.monotonic()
        message = training.verdict()
        ended, cleared = training.ended_at - start, training.cleared_at - start
        print(f"\n{request.node.name}: ended after {ended:.2f} s, no process after {cleared:.2f} s\n{message}")
        assert cleared < deadline
        return message

    return get


@ENDINGS
@pytest.mark.parametrize(
    ("victim", "layout"), [(0, "parallel.zero=3"), (1, "parallel.tensor=2"), (3, "parallel.pipeline=2")]
)
def test_one_machine(new_run, program, transport, timed_verdict, victim, layout, ending, deed, deadline):
    with transport.start(program, new_run(settings=SETTINGS), 4, layout) as training:
        training.wait_for_update()
        os.kill(training.rank(victim), ending)
        assert_names(timed_verdict(training, deadline), victim, deed)


@ENDINGS
@pytest.mark.parametrize("victim", [0, 2])
@ON_EACH_DEVICE
def test_two_hosts(new_run, program, two_hosts, device, timed_verdict, victim, ending, deed, deadline):
    with train_on_two_hosts(program, new_run(settings=SETTINGS), two_hosts, device) as training:
        training.wait_for_update()
        os.kill(training.rank(victim), ending)
        assert_names(timed_verdict(training, deadline), victim, deed, two_hosts[0][1] if victim else HOST)
    assert "***" not in training.printed.read_text()


@pytest.mark.parametrize(("order", "victim"), [((1, 2), 2), ((2, 1), 0)])
@ON_EACH_DEVICE
def test_a_host_is_cut_off(new_run, program, two_hosts, device, timed_verdict, order, victim):
    remote = two_hosts[0][1]
    with train_on_two_hosts(program, new_run(settings=SETTINGS), two_hosts, device, order) as training:
        training.wait_for_update()
        try:
            cut_link(remote)
            assert_names(timed_verdict(training, TIMEOUT + 5), victim, "stalled", remote)
        finally:
            cut_link(remote, "up")


def test_both_judges_are_stopped(new_run, program, transport, timed_verdict):
    with transport.start(program, new_run(settings=SETTINGS), 4) as training:
        training.wait_for_update()
        for judge in [training.rank(0), training.rank(3)]:
            os.kill(judge, signal.SIGSTOP)
        assert timed_verdict(training, TIMEOUT + 5).startswith(f"error: rank 0 on {HOST} and rank 3 on {HOST}")


@ENDINGS
@ON_EACH_DEVICE
def test_a_lone_rank_uses_up_its_restarts(new_run, program, device, ending, deed, deadline):
    with Training(program, new_run(settings=SETTINGS), *device, "--max-restarts", 1) as training:
        for attempt in (1, 2):
            training.wait_for(lambda attempt=attempt: training.printed.read_text().count("step ") == attempt)
            os.kill(training.rank(0), ending)
            start = time.monotonic()
        warning, error = training.end(5)
    assert warning.startswith(f"warning: rank 0 on {HOST} {deed}")
    assert error.startswith(f"error: rank 0 on {HOST} {deed}")
    assert training.cleared_at - start < deadline


@ON_EACH_DEVICE
def test_under_another_launcher_one_rank_speaks(new_run, program, device):
    with Training(program, new_run(settings=SETTINGS), *device, launcher=[*MPIRUN, "-n", 3]) as training:
        training.wait_for_update()
        os.kill(training.rank(0), signal.SIGSTOP)
        (message,) = [line for line in training.end(5) if line.startswith("error: ")]
    assert_names(message, 0, "stalled")


@pytest.mark.parametrize(
    ("faults", "deed"),
    [
        ("1 skip-vote 0", "entered a different collective"),
        ("1 compute 1000", "stalled: its process lives, but has computed in one place"),
        ("1 slow-disk 1000", "stalled: its process lives, but has done no work"),
    ],
)
def test_planted_faults(new_run, faulty_program, transport, faults, deed):
    run = new_run(settings=ENDLESS | {"parallel.timeout": 0.5, "train.stop_after": 4})
    with transport.start(faulty_program, run, 3, faults=faults) as training:
        message = training.verdict()
    print(f"\n{message}")
    assert_names(message, 1, deed)


def test_one_rank_s_own_error_is_not_taken_for_a_loss(new_run, faulty_program, transport):
    with transport.start(faulty_program, new_run(), 3, "--max-restarts", 1, faults="1 error 0") as training:
        assert training.end(1) == ["error: rank 1: a planted error."]


def test_work_of_more_than_ten_timeouts_is_no_hang(new_run, faulty_program, transport):
    run = new_run(settings={"parallel.timeout": 0.5})
    with transport.start(faulty_program, run, 2, faults="0 search 6 0 tokenise 6 0 slow-disk 0.9") as training:
        assert training.end(0) == []


def test_a_job_that_is_suspended_and_then_sent_sigterm_as_a_whole_saves(new_run, program, transport):
    run = new_run(settings=ENDLESS | {"parallel.timeout": 1})
    with transport.start(program, run, 2) as training:
        training.wait_for_update()
        training.process.send_signal(signal.SIGTSTP)
        time.sleep(1)
        paused_at = training.updates()
        time.sleep(3)
        assert training.updates() == paused_at
        training.process.send_signal(signal.SIGCONT)
        training.wait_for_update(paused_at + 3)
        for process_id in training.processes():
            os.kill(process_id, signal.SIGTERM)
        training.end(0)
    assert "Stopped after update" in training.printed.read_text()


@ONE_RANK_OR_TWO
def test_a_second_ctrl_c_ends_the_run_at_once(new_run, faulty_program, transport, ranks):
    run = new_run(settings=ENDLESS)
    with transport.start(faulty_program, run, ranks, faults="0 slow-disk 1000") as training:
        training.wait_for_update()
        training.process.send_signal(signal.SIGINT)
        wait_until(lambda: any(run.output.glob("checkpoints/*")))
        training.process.send_signal(signal.SIGINT)
        training.end(-signal.SIGINT)


def test_doctor_on_two_hosts(keel, two_hosts, tmp_path):
    (tmp_path / "hostfile").write_text("10.99.0.1 slots=1\n10.99.0.2 slots=1\n")
    report = keel("doctor", "--hostfile", tmp_path / "hostfile", **two_hosts[1]).stdout
    assert two_hosts[0][1] in report
    assert "All-reduce over 2 ranks" in report
