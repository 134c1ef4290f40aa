"""The trace of `keel train --profile`, and the progress line's share of the peak."""

import json
import re
from collections import Counter

import pytest

from runs import contents

LEVELS = ["update", "phase", "action", "kernel", "wait"]


def spans_of(path):
    events = json.loads(path.read_text())
    assert len({(event["pid"], event["tid"]) for event in events}) == 1
    return [event for event in events if event["ph"] == "X"]


def assert_nested(spans):
    """Perfetto drops a span that starts inside another and ends outside it."""
    ends = []
    for span in sorted(spans, key=lambda span: (span["ts"], -span["dur"], LEVELS.index(span["cat"]))):
        ends = [end for end in ends if end > span["ts"]]
        assert 0 <= span["dur"] <= min(ends, default=float("inf")) - span["ts"], span
        ends.append(span["ts"] + span["dur"])


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_profile_shows_every_rank_and_changes_nothing(new_run, ranks):
    arguments = ["-n", ranks, f"parallel.tensor={ranks}"]
    plain, profiled = new_run(), new_run()
    shown = plain.train(*arguments).stdout
    profiled.train(*arguments, "--profile")
    assert re.search(r"step 3/3  loss \S+  \d+% of peak  ", shown)
    assert not (plain.output / "profile").exists()
    assert profiled.metrics() == plain.metrics()
    assert contents(profiled.output / "model") == contents(plain.output / "model")

    files = sorted((profiled.output / "profile").iterdir())
    assert [file.name for file in files] == [f"rank-{rank}.json" for rank in range(ranks)]
    for file in files:
        spans = spans_of(file)
        assert_nested(spans)
        names = Counter(span["name"] for span in spans)
        assert [span["name"] for span in spans if span["cat"] == "update"] == ["update 1", "update 2", "update 3"]
        assert names["reading the next batch"] == names["the optimizer step"] == 3
        assert names["saving"] > 0
        # One attention a layer, in each direction.
        layers = [name for name in names.elements() if re.match(r"the backward pass of .*layer", name)]
        assert names["attend"] == names["attend_backward"] == len(layers) > 0
        assert any(span["cat"] == "wait" for span in spans) == (ranks > 1)
        assert all(" x " in span["args"]["details"] for span in spans if span["name"] == "matmul")


def test_a_resumed_run_replaces_the_traces(new_run):
    run = new_run(settings={"output.profile": True})
    run.train("-n", 2, "train.stop_after=2")
    run.train()
    (file,) = (run.output / "profile").iterdir()
    assert [span["name"] for span in spans_of(file) if span["cat"] == "update"] == ["update 3"]
    before = file.read_text()
    run.train()
    assert file.read_text() == before
