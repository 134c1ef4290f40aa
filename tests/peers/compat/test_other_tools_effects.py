"""What other tools' keys do to a run, against transformers."""

import json
import shutil

import pytest
import torch
import transformers

import reference
from conftest import ROOT
from runs import BATCHES, CLIP, SGD, assert_matches, only_error, write_records


def joined(records):
    """One sample as LLaMA-Factory packs it. Its mask of ones makes attention cross the records."""
    sample = {key: [token for record in records for token in record[key]] for key in ("input_ids", "labels")}
    positions = [position for record in records for position in range(len(record["input_ids"]))]
    return sample | {"position_ids": positions, "attention_mask": [1] * len(positions)}


@pytest.mark.parametrize(("family", "layout"), [("llama", ["-n", 2, "parallel.context=2"]), ("gpt2", [])])
def test_positions_restart_while_attention_crosses(new_run, tiny_model, family, layout, record_property):
    ids = torch.randint(4, 100, (38,), generator=torch.Generator().manual_seed(0))
    records = [{"input_ids": part.tolist(), "labels": part.tolist()} for part in ids.split([17, 12, 9])]
    settings = {"data.pack_whole": True, "data.restart_positions": True, "train.steps": 2}
    run = new_run(tiny_model(family), records, settings)
    run.train(*layout)
    assert_matches(run, reference.train(run.model, [[joined(records)]] * 2, SGD, CLIP), record_property)


@pytest.mark.parametrize("is_asked", [False, True])
def test_trainer_adds_a_balance_loss_only_if_the_config_asks(new_run, tiny_model, keel, is_asked):
    # With one layer and one sample, the two balance losses are the same sum.
    run = new_run(tiny_model("mixtral", num_hidden_layers=1, router_aux_loss_coef=0.5, output_router_logits=is_asked))
    flags = ["--model_name_or_path", run.model, "--train_file", run.data, "--output_dir", run.output, "--max_steps", 1]
    keel("train", *flags, "--per_device_train_batch_size", 1, "data.shuffle=false", f"data.cache_dir={run.folder}")
    wanted = reference.train(run.model, [run.records[:1]], SGD, CLIP)
    assert run.column("grad_norm") == pytest.approx(wanted.norms, rel=1e-4)


def test_run_clm_counts_blocks_of_the_text_column(new_run, tiny_model, keel, tmp_path):
    model = shutil.copytree(tiny_model(vocab_size=257), tmp_path / "model")
    for file in (ROOT / "examples/quickstart/model").glob("tokenizer*"):
        shutil.copy(file, model)
    texts = [f"The ferry leaves pier {number} at dawn." for number in range(12)]
    run = new_run(model, [{"prompt": "When?", "input": "Now", "text": text} for text in texts])
    flags = ["--model_name_or_path", model, "--train_file", run.data, "--output_dir", run.output, "--block_size", 20]
    keel("train", *flags, "--max_train_samples", 5, "--num_train_epochs", 1, f"data.cache_dir={run.folder}")
    ids = transformers.AutoTokenizer.from_pretrained(model)(texts).input_ids
    blocks = torch.tensor([token for text in ids for token in text][:100]).view(5, 20)
    assert run.column("tokens") == [100]
    wanted = reference.load_model(model)(blocks, labels=blocks).loss.item()
    assert run.column("loss") == pytest.approx([wanted], abs=1e-5)


def test_the_data_seed_orders_samples_as_the_seed_would(new_run):
    def tokens(*seeds):
        run = new_run(settings={"data.shuffle": True})
        run.train(*seeds)
        return run.column("tokens")

    assert tokens("train.seed=1", "data.seed=2") == tokens("train.seed=2") != tokens("train.seed=1")


@pytest.mark.parametrize("count", [4, 15])
def test_a_draw_repeats_records_only_when_it_must(new_run, count):
    records = [{"input_ids": [5] * length} for length in range(2, 8)]
    run = new_run(records=records, settings={"train.global_batch": 1, "train.steps": None})
    run.train(f"data.train={json.dumps({'path': str(run.data), 'num_samples': count})}")
    drawn = run.column("tokens")
    times = [drawn.count(length) for length in range(2, 8)]
    assert (len(drawn), min(times), max(times)) == (count, count // 6, count // 6 + 1)
    assert drawn != [2, 3, 4, 5]


@pytest.mark.parametrize(("end", "updates"), [("first_exhausted", 2), ("all_exhausted", 21)])
def test_a_mixture_ends_when_its_sources_run_out(new_run, end, updates):
    run = new_run(settings={"train.global_batch": 2, "train.steps": None, "data.epoch": end})
    few = write_records(run.folder / "few.jsonl", reference.make_records(2, seed=1))
    run.train(f"data.train=1 {run.data} 1 {few}")
    assert len(run.column("loss")) == updates


def test_runs_that_exit_go_on_to_the_same_end(new_run, record_property):
    run = new_run()
    run.train("train.stop_after_minutes=1e-9", "-n", 2)
    assert len(run.column("loss")) == 1
    run.train("train.stop_every=2")
    assert len(run.column("loss")) == 2
    assert "data.seed" in only_error(run.train("data.seed=3", status=2))
    run.train("train.stop_every=2")
    assert_matches(run, reference.train(run.model, BATCHES, SGD, CLIP), record_property)
