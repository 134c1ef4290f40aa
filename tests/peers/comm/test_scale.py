"""What whole runs ask of the store and of the file system, at three sizes. docs/internals/scale.md has the figures."""

import os
import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from device.test_simulated_device import SIMULATED
from machines import train_on_machines
from runs import only_error

COUNTER = Path(__file__).resolve().parents[3] / "build/tests/libtraffic_counter.so"
SIZES = (2, 4, 8)
# The simulated device's collectives go through the store too, under their group's ranks. A real device's do not.
OF_A_DEVICE = re.compile(r"/\d+,\d+,\d+/")
# Whichever rank arrives last sets this key, so it is counted for the run and not for a rank.
OF_THE_LAST = re.compile(r"/(all in|all left|\d+ ranks)")
SET = "1"
# Speeds are compared by the clock, twice in a timeout.
SETTINGS = {"parallel.timeout": 3600, "parallel.zero": 3, "train.steps": 100, "optimizer.name": "adamw"}
SETTINGS |= {"optimizer.lr": 0.001}


def read_log(path, folders):
    counts, is_of_a_device = Counter(), {}
    for line in path.read_text().splitlines():
        event, _, rest = line.partition(" ")
        if event == "open":
            counts["opens"] += any(Path(rest).is_relative_to(folder) for folder in folders)
            counts["shards"] += "/checkpoints/" in rest and rest.endswith(".safetensors")
            continue
        connection, size, *request = rest.split(" ", 3)
        if event == "request":
            is_of_a_device[connection] = OF_A_DEVICE.search(request[1])
        if is_of_a_device[connection]:
            continue
        counts["bytes"] += int(size)
        if event == "request":
            counts["agreements" if request[0] == SET and OF_THE_LAST.search(request[1]) else "requests"] += 1
    return counts


def count(program, run, ranks, last_step, *arguments):
    (logs := run.folder / f"traffic-{last_step}").mkdir()
    env = {"LD_PRELOAD": str(COUNTER), "KEEL_TRAFFIC": str(logs)}
    train_on_machines(program, run, ranks, [f"train.stop_after={last_step}", *arguments], env)
    assert run.column("step")[-1] == last_step
    first, *others = (read_log(logs / str(rank), [run.folder, run.model]) for rank in range(ranks))
    figures = {name: sum(rank[name] for rank in (first, *others)) for name in ("bytes", "agreements")}
    for name in ("requests", "opens", "shards"):
        figures |= {f"{name} of rank 0": first[name], f"{name} of another": max(rank[name] for rank in others)}
    print(f"{ranks} ranks, to update {last_step}: {figures}")
    return figures


def shards_opened_by_an_export(program, run):
    (logs := run.folder / "traffic-export").mkdir()
    env = os.environ | {"LD_PRELOAD": str(COUNTER), "KEEL_TRAFFIC": str(logs), "RANK": "0"}
    subprocess.run([program, "export", run.output, run.folder / "exported"], env=env, check=True)
    return read_log(logs / "0", [])["shards"]


def test_a_rank_asks_no_more_in_a_larger_run(new_run, program):
    starts, resumes = [], []
    for ranks in SIZES:
        run = new_run(settings=SETTINGS | {"train.global_batch": ranks, "checkpoint.every": 2})
        starts.append(count(program, run, ranks, 3, f"data.eval={run.data}", "eval.batches=1", "eval.every=2"))
        resumes.append(count(program, run, ranks, 4, f"data.eval={run.data}", "eval.batches=1", "eval.every=2"))
        # Once to verify it, and once for all of its tensors.
        assert shards_opened_by_an_export(program, run) == 2 * ranks

    for small, middle, large in (starts, resumes):
        assert all(small.values())
        for name in small.keys() - {"bytes"}:
            assert small[name] == middle[name] == large[name], name
        # What one more rank adds does not grow, but for a digit here and there.
        added_at_first = (middle["bytes"] - small["bytes"]) / (SIZES[1] - SIZES[0])
        assert (large["bytes"] - middle["bytes"]) / (SIZES[2] - SIZES[1]) == pytest.approx(added_at_first, rel=0.01)


def test_an_ordinary_update_asks_nothing(new_run, program):
    settings = SETTINGS | {"train.global_batch": 2, "checkpoint.every": 0, "train.stop_after_minutes": 600}
    short, long = (count(program, new_run(settings=settings), 2, last_step) for last_step in (2, 9))
    assert short["requests of another"] > 0
    # The figures of memory may differ by a digit.
    assert long | {"bytes": 0} == short | {"bytes": 0}


def test_too_low_a_limit_on_open_files_is_named_before_the_store_meets_it(new_run):
    limited = ["sh", "-c", 'ulimit -n 105 && exec "$@"', "sh"]
    refusal = only_error(new_run().train(*SIMULATED, "-n", 2, launcher=limited, status=1))
    assert "2 ranks" in refusal
    assert "ulimit -Hn" in refusal
