"""What the commands print and write, and how training meets unusual batches."""

import json
import os
import pty
import shutil
import subprocess

import pytest
import torch
import transformers

import reference
from conftest import ROOT
from runs import only_error

BYTE_TOKENIZER = ROOT / "examples/quickstart/model"


@pytest.fixture(scope="module")
def text_model(tiny_model, tmp_path_factory):
    def get(family):
        folder = shutil.copytree(tiny_model(family, vocab_size=257), tmp_path_factory.mktemp("text") / family)
        shutil.copy(BYTE_TOKENIZER / "tokenizer.json", folder)
        shutil.copy(BYTE_TOKENIZER / "tokenizer_config.json", folder)
        return folder

    return get


@pytest.mark.parametrize("family", ["llama3", "mistral", "qwen3", "gpt2"])
def test_greedy_text_is_that_of_transformers(keel, text_model, family):
    folder = text_model(family)
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    prompt = torch.tensor([tokenizer.encode("Ahoy there")])
    tokens = reference.load_model(folder).generate(prompt, max_new_tokens=30, do_sample=False, eos_token_id=[2, 256])
    new = [token for token in tokens[0, prompt.shape[1] :].tolist() if token != 2]
    wanted = tokenizer.decode(new, skip_special_tokens=True).replace("\r\n", "\n").replace("\r", "\n")
    assert keel("generate", folder, "--prompt", "Ahoy there", "--max-tokens", 30).stdout == wanted + "\n"


def test_sampling_follows_its_seed(keel, text_model):
    folder = text_model("llama")
    texts = [keel("generate", folder, "--prompt", "a", "--temperature", 1, "--seed", seed).stdout for seed in (1, 1, 2)]
    assert texts[0] == texts[1] != texts[2]


def test_prompt_and_text_records_label_the_answer_and_the_end_token(new_run, text_model):
    run = new_run(text_model("llama"), [{"prompt": "2+2=", "text": "four"}], {"train.steps": 1})
    run.train()
    ids = [*b"2+2=four", 256]
    wanted = reference.mean_loss(reference.load_model(run.model), [{"input_ids": ids, "labels": [-100] * 4 + ids[4:]}])
    assert run.column("loss") == pytest.approx([wanted.item()], abs=1e-5)
    exported = run.output / "model"
    assert transformers.AutoTokenizer.from_pretrained(exported).eos_token_id == 256
    assert transformers.AutoConfig.from_pretrained(exported).eos_token_id == [2, 256]
    assert transformers.GenerationConfig.from_pretrained(exported).eos_token_id == [2, 256]


@pytest.mark.parametrize("arguments", [[], ["-n", 2, "parallel.context=2"]], ids=["one", "context"])
def test_isolated_documents_are_as_if_alone(new_run, arguments):
    records = [{"input_ids": ids, "labels": ids} for ids in ([4, 5, 6, 7], [8, 9, 10], [11, 12, 13, 14, 15])]
    run = new_run(records=records, settings={"data.pack": True, "data.isolate_documents": True})
    wanted = reference.mean_loss(reference.load_model(run.model), records).item()
    assert run.evaluate(*arguments)["eval_loss"] == pytest.approx(wanted, abs=1e-5)


def test_eval_reads_the_newest_checkpoint_on_any_layout(new_run):
    run = new_run()
    run.train(f"data.eval={run.data}")
    result = run.evaluate("-n", 4, "parallel.zero=3", "parallel.tensor=2")
    assert (result["step"], result["eval_loss"]) == (3, pytest.approx(run.column("eval_loss")[0], abs=1e-5))
    untrained = reference.mean_loss(reference.load_model(run.model), run.records).item()
    assert run.evaluate("--untrained")["eval_loss"] == pytest.approx(untrained, abs=1e-5)


def test_export_cuts_files_and_converts(new_run, tiny_model, keel, tmp_path):
    run = new_run(tiny_model("gpt2"))
    run.train("-n", 4, "parallel.zero=3", "parallel.tensor=2")
    keel("export", run.file, tmp_path / "half", "--precision", "fp16", "--file-size", "20KB")
    assert len(list((tmp_path / "half").glob("model-*.safetensors"))) > 2
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "half")
    wanted = {name: weight.half() for name, weight in run.outcome().weights.items()}
    torch.testing.assert_close(reference.weights_of(model), wanted, rtol=0, atol=0)
    (tmp_path / "here").mkdir()
    inode = (tmp_path / "here").stat().st_ino
    keel("export", run.output, ".", cwd=tmp_path / "here")
    assert (tmp_path / "here").stat().st_ino == inode
    assert (tmp_path / "here/model.safetensors").exists()
    assert "already exists" in only_error(keel("export", run.output, tmp_path / "half", status=2))
    assert "no checkpoint" in only_error(keel("export", run.model, tmp_path / "other", status=2))


def test_epochs_end_in_a_short_batch(new_run):
    run = new_run(settings={"train.steps": None, "train.epochs": 2, "train.global_batch": 10, "data.shuffle": True})
    run.train()
    tokens = run.column("tokens")
    assert len(tokens) == 6
    assert sum(tokens[:3]) == sum(tokens[3:]) == sum(len(record["input_ids"]) for record in run.records)
    assert tokens[:3] != tokens[3:]


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_batch_with_no_label_is_skipped(new_run, ranks):
    first, last = reference.make_records(2)
    settings = {"train.global_batch": 1, "data.unusable": "keep", "optimizer.name": "adamw", "optimizer.lr": 0.01}
    run = new_run(records=[first, {"input_ids": [1, 2], "labels": [-100, -100]}, last], settings=settings)
    run.train("-n", ranks)
    wanted = {"step": 2, "loss": 0, "grad_norm": 0, "lr": 0.01, "tokens": 2, "skipped": True}
    assert run.metrics()[1] == wanted | ({"least_rank_tokens": 0, "most_rank_tokens": 2} if ranks > 1 else {})
    without = new_run(records=[first, last], settings=settings | {"train.steps": 2})
    without.train("-n", ranks)
    assert run.weight_error(without.outcome()) == 0


@pytest.mark.parametrize("ranks", [1, 2])
def test_lasting_non_finite_updates_end_the_run(new_run, tiny_model, ranks):
    run = new_run(tiny_model("gpt2"), settings={"optimizer.lr": 1e30, "train.steps": 50, "checkpoint.every": 5})
    assert "diverged" in only_error(run.train("-n", ranks, status=4))
    assert [(line["grad_norm"], line["skipped"]) for line in run.metrics()[1:]] == [(None, True)] * 10
    assert not (run.output / "model").exists()


@pytest.mark.parametrize(("rate", "steps"), [(1e30, 3), (1e39, 1)], ids=["streak", "last update"])
def test_a_run_that_ends_ruined_exports_nothing(new_run, tiny_model, rate, steps):
    run = new_run(tiny_model("gpt2"), settings={"optimizer.lr": rate, "train.steps": steps})
    assert "not finite" in only_error(run.train(status=4))
    assert not list(run.output.glob("model/**/*.safetensors"))


def test_running_out_of_the_memory_limit(new_run):
    assert "memory.limit" in only_error(new_run().train("memory.limit=100KB", status=3))


def test_a_setting_with_no_effect_is_reported(new_run):
    assert "optimizer.betas (the command line) has no effect" in new_run().train("optimizer.betas=[0.5,0.5]").stderr


@pytest.mark.parametrize("ranks", ["1", "2"])
def test_progress_is_a_bar_only_on_a_terminal(new_run, program, ranks):
    plain = new_run().train("-n", ranks).stdout
    assert "step 3/3  loss " in plain
    assert "\x1b" not in plain

    screen, terminal = pty.openpty()
    command = [program, "train", new_run().file, "-n", ranks]
    subprocess.run(command, stdout=terminal, env=os.environ | {"TERM": "xterm"}, check=True)
    os.close(terminal)
    shown = b""
    while b"Finished" not in shown:
        shown += os.read(screen, 65536)
    os.close(screen)
    assert b"====] step 3/3  loss " in shown
    assert b" tokens/s  0s left\x1b[K" in shown


def test_it_needs_no_environment(new_run, program):
    run = new_run()
    subprocess.run([program, "train", run.file, "-n", "2"], env={}, cwd="/", check=True, capture_output=True)
    assert run.column("step") == [1, 2, 3]


def test_tokenize_names_a_bad_line(keel):
    assert json.loads(keel("tokenize", BYTE_TOKENIZER, stdin='"a\\n"').stdout) == [97, 10]
    assert "line 2" in only_error(keel("tokenize", BYTE_TOKENIZER, stdin='"a"\nb\n', status=2))
