"""`keel check`, and what training says of its data before update 1."""

import json
import re
from collections import Counter

import pytest
import tokenizers

from conftest import ROOT
from runs import only_error, write_records

BYTE_MODEL = ROOT / "examples/quickstart/model"
LENGTH = 40


@pytest.fixture
def text_run(new_run):
    """A run whose model has a config and a tokenizer, but no weights."""
    return lambda records, settings=None: new_run(BYTE_MODEL, records, {"model.init": "random"} | (settings or {}))


def check(run, *arguments, status=0):
    return run.keel("check", run.file, *arguments, status=status)


def listed(text, file):
    return [int(line) for line in re.findall(rf"^{re.escape(str(file))}:(\d+): ", text, re.MULTILINE)]


def chinese_records():
    def record(line):
        prompt = "问" * (14 if line % 70 == 0 else 10 if line % 90 == 0 else line % 7) + str(line % 9000)
        return {
            "prompt": prompt,
            "text": ["", None, " "][line % 3] if line % 500 == 0 else "答" * (2 + line % 9000 % 2),
        }

    return [record(line) for line in range(1, 10_001)] + [record(1), record(2), record(1)]


def test_every_finding_agrees_with_the_tokenizers_library(text_run):
    records = chinese_records()
    tokenizer = tokenizers.Tokenizer.from_file(str(BYTE_MODEL / "tokenizer.json"))
    wanted, lengths, first_lines = set(), [], {}
    for line, record in enumerate(records, 1):
        prompt, text = (len(tokenizer.encode(record[key] or "").ids) for key in ("prompt", "text"))
        lengths.append(prompt + text + 1)
        lost = max(0, lengths[-1] - LENGTH)
        if not (record["text"] or "").strip() or prompt >= LENGTH:
            wanted.add(("answer_lost" if (record["text"] or "").strip() else "empty_answer", line, lost, None))
            continue
        if lost:
            wanted.add(("answer_cut", line, lost, None))
        if (first := first_lines.setdefault(tuple(record.values()), line)) != line:
            wanted.add(("duplicate", line, 0, first))

    run = text_run(records)
    cold, warm = (check(run, "--json").stdout for _ in range(2))
    assert cold == warm
    (source,) = json.loads(cold)["sources"]
    found = [
        (f["kind"], f["line"], f.get("tokens_lost", 0), f.get("original", {}).get("line")) for f in source["findings"]
    ]
    assert sorted(found) == sorted(wanted)
    assert source["counts"] == Counter(kind for kind, *_ in wanted)
    assert source["counts"]["empty_answer"] == 20 and len(source["counts"]) == 4
    assert (source["records"], source["tokens"]) == (len(records), sum(lengths))
    bins = source["lengths"]
    assert [b["records"] for b in bins] == [sum(b["least"] <= n <= b["most"] for n in lengths) for b in bins]
    assert sum(b["records"] for b in bins) == len(records)
    assert listed(check(run).stdout, run.data) == [line for _, line, *_ in found]
    assert not run.output.exists()


def test_training_names_the_records_before_update_1_with_a_cold_cache_and_a_warm_one(text_run):
    run = text_run(chinese_records(), {"train.steps": 1})
    lost = [line for line in range(70, 10_001, 70) if line % 500]
    for folder in ("cold", "warm"):
        lines = run.train(f"output.dir={run.folder / folder}", launcher=["sh", "-c", '"$@" 2>&1', "sh"]).stdout
        before = lines[: lines.index("step 1/1")]
        assert (
            f"empty answer (see data.unusable): {run.data}:{', '.join(map(str, range(500, 10_001, 500)))}\n" in before
        )
        assert f"{', '.join(map(str, lost[:100]))} and {len(lost) - 100} more, which `keel check` lists" in before
        assert "lengths in tokens" in before


def test_a_listing_is_whole_however_long(text_run):
    # More findings and more records than the audit sorts in memory.
    run = text_run([{"input_ids": [1 + line % 200, 2]} for line in range(70_000)])
    lines = [line for line in check(run).stdout.splitlines() if ": kept: " in line]
    assert lines == [f"{run.data}:{n + 1}: kept: it repeats {run.data}:{n % 200 + 1}" for n in range(200, 70_000)]


def test_all_broken_records_are_listed_where_training_stops_at_the_first(text_run):
    run = text_run([])
    good = b'{"prompt": "q", "text": "a"}\n'
    run.data.write_bytes(good + b'{"text": "caf\xe9"}\n' + good + b'{"text": "open\n{"text": "\\ud800"}\n')
    held = write_records(run.folder / "held.jsonl", [{"prompt": "q", "text": "a"}, {"text": [5]}])
    done = check(run, f"data.eval={held}", status=2)
    assert listed(done.stdout, run.data) == [2, 4, 5, 3] and listed(done.stdout, held) == [2, 1]
    assert f"{held}:1: kept: training sees this held-out record too, at {run.data}:1\n" in done.stdout
    assert only_error(run.train(status=2)).removeprefix("error: ") in only_error(done)
    report = json.loads(check(run, f"data.eval={held}", "--json", status=2).stdout)
    assert len(report["faults"]) == 2 and report["between_sources"]["counts"] == {"in_training": 1}


@pytest.mark.parametrize(
    ("unusable", "fate", "status"), [("skip", "skipped", 0), ("keep", "kept", 0), ("refuse", "refused", 2)]
)
def test_the_listing_gives_the_fate_that_the_run_asks_for(text_run, unusable, fate, status):
    run = text_run([{"prompt": "q", "text": "a"}, {"prompt": "q", "text": ""}], {"data.unusable": unusable})
    assert f"{run.data}:2: {fate}: the answer is empty\n" in check(run, status=status).stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["train.stpes=3"], "train.steps"),
        (["parallel.tensor=7"], "parallel.tensor"),
        (["parallel.pipeline=2", "-n", 3], "does not divide"),
        (["data.eval_size=5"], "leaves nothing to train on"),
        (["data.train=nowhere.jsonl"], "nowhere.jsonl"),
    ],
)
def test_what_training_refuses_in_the_config_is_refused(text_run, arguments, words):
    done = check(text_run([{"prompt": "q", "text": "a"}]), *arguments, status=2)
    assert words in done.stderr.splitlines()[-1]


def test_no_weights_are_needed_and_idle_settings_are_named(text_run):
    run = text_run([{"prompt": "q", "text": "a"}], {"model.init": "pretrained", "parallel.zero": 2})
    assert "warning" not in check(run, "parallel.pipeline=2").stderr
    assert "parallel.zero" in check(run, "-n", 1).stderr
