"""A function that fails is named with its rank, and one that cannot keep a promise is refused."""

import json

import pytest
import torch

import grpo
import keel as package
import own_code
from keel import _blocks, _losses, _openmind
from processes import Training

CONFIG = json.dumps({"hidden_size": 8})


def test_an_exception_comes_back_once(new_run, monkeypatch, capfd):
    monkeypatch.setenv("FAULTY_RANK", "1")
    with pytest.raises(package.FunctionError, match="`faulty` raised ZeroDivisionError") as caught:
        package.train(new_run().file, 2, loss=own_code.faulty)
    assert caught.value.rank == 1 and str(caught.value).count("ZeroDivisionError: no luck") == 1
    assert 'own_code.py", line' in caught.value.traceback
    assert "no luck" not in "".join(capfd.readouterr())


@pytest.mark.parametrize("fault, timeout", [("SLEEP", 3), ("SPIN", 2)])
def test_a_function_that_sleeps_or_computes_for_ever_is_named(new_run, program, fault, timeout):
    run = new_run(settings={"plugins": [own_code.__file__], "train.loss": "broken", "parallel.timeout": timeout})
    with Training(program, run, "-n", 2, env={"FAULTY_RANK": "1", fault: "1e6"}) as training:
        verdict = training.verdict()
    assert verdict.startswith("error: rank 1 ") and "the Python function `faulty`" in verdict


def test_a_reward_that_hangs_is_named_and_leaves_no_child(new_run, program, tmp_path):
    method = {"name": "grpo", "generations": 2, "max_tokens": 2, "rewards": ["patient"], "reward_timeout": 1}
    settings = {"plugins": [own_code.__file__], "method": method, "train.global_batch": 2}
    run = new_run(grpo.save_model(tmp_path), grpo.make_records(), settings)
    with Training(program, run, "-n", 2, env={"FAULTY_RANK": "1"}) as training:
        first, *traceback = training.end(2)
    assert "train.jsonl:2" in first and "`patient` on rank 1 has not returned in 1 s" in first
    assert any("in patient" in line for line in traceback)


def test_a_loss_that_reads_values_cannot_be_planned(new_run):
    def nosy(logits, targets):
        return logits[:, 0] * logits.max().item()

    run = new_run()
    with pytest.raises(package.BadInput, match="`nosy` cannot be planned"):
        package.train(run.file, loss=nosy)
    assert not run.output.exists()


def module_with(forward):
    class Own(torch.nn.Module):
        def __init__(self, config):
            super().__init__()
            self.out = torch.nn.Linear(8, 8)
            self.norm = torch.nn.BatchNorm1d(8)
            torch.nn.init.constant_(self.out.weight, 1e-7)

    Own.forward = forward
    return Own


@pytest.mark.parametrize(
    "forward, cause",
    [
        (lambda self, x: torch.nn.functional.dropout(x, 0.1, self.training), "draws random numbers"),
        (lambda self, x: self.norm(x[0])[None], "changes a buffer"),
        (lambda self, x: x.relu_(), "changes its input"),
        (lambda self, x: (x, None), "must return one tensor"),
        (lambda self, x: self.out(x.cumsum(1)), "depends on later tokens or on other samples"),
        (lambda self, x, mask: x.cumsum(1), "depends on later tokens or on other samples"),
        (lambda self, x, mask: (mask[0] | mask[0].mT).float() @ x, "depends on later tokens"),
    ],
)
def test_a_block_that_would_depend_on_the_layout_is_refused(forward, cause):
    with pytest.raises(package.BadInput, match=f"`Own` .*{cause}"):
        _blocks.Blocks(module_with(forward), "Own")(CONFIG, 0, 8)


def test_the_probe_leaves_a_module_as_it_was():
    module = module_with(lambda self, x: self.out(x))(None)
    assert _blocks.Blocks(lambda config: module, "Own")(CONFIG, 0, 8).initial("out.weight", 1).eq(1e-7).all()


def test_new_weights_follow_the_seed_and_the_layer():
    def initial(layer, seed):
        return _blocks.Blocks(lambda config: torch.nn.Linear(8, 8), "Linear")(CONFIG, layer, 8).initial("weight", seed)

    assert initial(0, 1).equal(initial(0, 1))
    assert not initial(0, 1).equal(initial(1, 1)) and not initial(0, 1).equal(initial(0, 2))


@pytest.mark.parametrize(
    "loss, cause",
    [
        (torch.nn.functional.cross_entropy, "one number for each row"),
        (lambda logits, targets: logits[:, 0] / logits.std(), "depends on other rows"),
        (lambda logits, targets: logits[:, 0] + torch.rand(len(targets)), "draws random numbers"),
    ],
)
def test_a_loss_that_would_depend_on_the_layout_is_refused(loss, cause):
    with pytest.raises(package.BadInput, match=cause):
        _losses.OfTokens(loss, "own")(torch.zeros(3, 5), torch.zeros(3, dtype=torch.long))


def test_openminds_functions_are_refused_where_keel_would_differ():
    with pytest.raises(package.BadInput, match="no mean over the labelled tokens"):
        _openmind.as_loss(lambda loss_mask, output_tensor: (output_tensor * loss_mask).mean().exp())
    logits, targets = torch.eye(3), torch.arange(3)
    swapped = _openmind.as_loss(lambda output_tensor, loss_mask: (output_tensor * loss_mask).sum() / loss_mask.sum())
    assert swapped(logits, targets).allclose(torch.nn.functional.cross_entropy(logits, targets, reduction="none"))
    item = {"tokens": [5, 6, 7, 8], "labels": [6, 7, 8, 9], "position_ids": [0, 1, 0, 1]}
    apart = ~torch.block_diag(*[torch.ones(2, 2).tril()] * 2).bool()
    assert _openmind.sample_of(item | {"attention_mask": apart}).document_starts == [0, 2]
    for others in ({}, {"attention_mask": torch.ones(4, 4).tril() == 0}, {"attention_mask": [0, 1, 1, 1]}):
        with pytest.raises(package.BadInput, match="causal attention within documents"):
            _openmind.sample_of(item | others)
