"""Each recent family whole, against transformers and PEFT."""

import functools
import shutil

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file

import reference
import vision
from adapters import LORA, adapter_of, assert_merges, assert_same_training, load_in_peft, train, untrained
from runs import BATCHES, CLIP, SGD, assert_matches

FAMILIES = list(reference.RECENT_FAMILIES)
WITH_EXPERTS = ["qwen3_5_moe", "gemma4_moe", "deepseek_v3", "glm4_moe", "qwen2_moe", "gpt_oss"]
PACKED = {"train.micro_batch": 3}
LAYOUTS = {
    "tensor": "-n 4 parallel.tensor=2 parallel.zero=3",
    "context": "-n 4 parallel.pipeline=2 parallel.context=2",
    "experts": "-n 8 parallel.expert=2 parallel.tensor=2 parallel.pipeline=2",
    "sequence": "-n 2 parallel.tensor=2 parallel.sequence=true memory.recompute=full kernels=portable",
}


@pytest.fixture(scope="module")
def wanted(tiny_model):
    return functools.cache(lambda family: reference.train(tiny_model(family), BATCHES, SGD, CLIP))


def assert_generates_alike(keel, folder, prompt="Ahoy there"):
    tokens = torch.tensor([transformers.PreTrainedTokenizerFast.from_pretrained(folder).encode(prompt)])
    model = reference.load_model(folder)
    # With no cache, as Phi-3's own is lost where its angles change.
    for _ in range(16):
        tokens = torch.cat([tokens, model(tokens).logits[:, -1:].argmax(-1)], 1)
    new = tokens[0, len(prompt) :].tolist()
    assert max(new) < 128
    new = new[: new.index(2)] if 2 in new else new
    text = bytes(new).decode().replace("\r\n", "\n").replace("\r", "\n")
    assert keel("generate", folder, "--prompt", prompt, "--max-tokens", 16).stdout == text + "\n"


@pytest.mark.parametrize("family", FAMILIES)
def test_updates_plan_and_export(new_run, tiny_model, wanted, family, record_property):
    run = new_run(tiny_model(family), settings=PACKED)
    run.train()
    assert min(wanted(family).norms) > CLIP
    assert_matches(run, wanted(family), record_property)
    plan = run.plan()
    assert run.measured_tensor_bytes() <= plan["tensor_bytes"]
    assert plan["parameters"] == reference.load_model(run.model).num_parameters()
    given, exported = (load_file(folder / "model.safetensors") for folder in (run.model, run.output / "model"))
    assert {name: tensor.shape for name, tensor in exported.items()} == {name: t.shape for name, t in given.items()}


@pytest.mark.parametrize(
    ("family", "layout"),
    [(family, layout) for family in FAMILIES for layout in LAYOUTS if layout != "experts" or family in WITH_EXPERTS],
)
def test_layouts(new_run, tiny_model, wanted, family, layout, record_property):
    run = new_run(tiny_model(family), settings=PACKED)
    run.train(*LAYOUTS[layout].split())
    assert_matches(run, wanted(family), record_property)


@pytest.mark.parametrize(
    ("family", "layout"),
    [
        # Three ranks cannot share two heads evenly, and four share two copies of each key.
        ("qwen3_5", "-n 3 parallel.context=3"),
        ("qwen3_5", "-n 4 parallel.context=2 parallel.tensor=2 parallel.sequence=true memory.recompute=selective"),
        ("olmo3", "-n 4 parallel.tensor=4"),
        ("gemma4", "-n 8 parallel.tensor=2 parallel.sequence=true parallel.pipeline=4 parallel.zero_bubble=true"),
        ("deepseek_v3", "-n 2 parallel.pipeline=2 parallel.zero_bubble=true memory.offload=all parallel.zero=3"),
    ],
)
def test_awkward_layouts(new_run, tiny_model, wanted, family, layout, record_property):
    run = new_run(tiny_model(family), settings=PACKED)
    run.train(*layout.split())
    assert_matches(run, wanted(family), record_property)
    assert run.measured_tensor_bytes() <= run.plan(*layout.split())["tensor_bytes"]


@pytest.mark.parametrize("family", FAMILIES)
def test_greedy_tokens(keel, tmp_path, family):
    model = reference.make_model(family, vocab_size=257, initializer_range=0.2, tie_word_embeddings=False)
    # Only bytes that are text by themselves are ever chosen.
    model.lm_head.weight.data[128:] = 0
    model.save_pretrained(tmp_path)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(vision.BYTE_TOKENIZER / name, tmp_path)
    assert_generates_alike(keel, tmp_path)


@pytest.mark.parametrize("family", FAMILIES)
def test_lora_is_pefts(new_run, tiny_model, tmp_path, family, record_property):
    start = untrained(new_run, tiny_model(family), LORA)
    model = load_in_peft(start)
    losses, norms = train(model, [parameter for parameter in model.parameters() if parameter.requires_grad])
    run = new_run(start.model, settings=LORA | PACKED)
    run.train("-n", 2, "parallel.tensor=2", f"parallel.sequence={FAMILIES.index(family) % 2 == 0}")
    wanted = peft.get_peft_model_state_dict(model, save_embedding_layers=False)
    assert_same_training(run, losses, norms, wanted, adapter_of(start), record_property)
    assert_merges(run, load_in_peft(run), tmp_path / "merged")


@pytest.mark.parametrize("family", FAMILIES)
def test_random_weights_have_the_statistics_of_transformers(new_run, tmp_path, family):
    config = reference.make_model(family, initializer_range=0.05).config
    config.save_pretrained(tmp_path)
    run = new_run(tmp_path, settings={"model.init": "random", "optimizer.lr": 0, "train.steps": 1})
    run.train()
    got = reference.load_model(run.output / "model").state_dict()
    for name, wanted in transformers.AutoModelForCausalLM.from_config(config).state_dict().items():
        assert torch.equal(got[name] == 0, wanted == 0), name
        assert torch.equal(got[name] == 1, wanted == 1), name
        if name.endswith("A_log"):
            assert got[name].exp().min() >= 0.01 and 2 < got[name].exp().max() <= 16
        elif wanted.numel() >= 128:
            assert got[name].std().item() == pytest.approx(wanted.std().item(), rel=0.3), name


@pytest.mark.parametrize("arguments", [[], ["kernels=portable"], ["-n", 2, "parallel.context=2"]], ids=str)
def test_a_sample_does_not_see_the_one_packed_before(new_run, tiny_model, arguments):
    """The first has one label, on which only its first token bears. So its other tokens must change nothing."""
    second = dict.fromkeys(["input_ids", "labels"], list(range(4, 74)))
    settings = {"train.global_batch": 2, "train.micro_batch": 2, "train.steps": 1, "data.seq_length": 70}
    outcomes = []
    for rest in ([5, 6, 7] * 15, [90, 80, 9] * 15):
        records = [{"input_ids": [8, 9, *rest], "labels": [-100, 9] + [-100] * len(rest)}, second]
        run = new_run(tiny_model("qwen3_5", max_position_embeddings=70), records, settings)
        run.train(*arguments)
        outcomes.append(run.outcome())
    torch.testing.assert_close(outcomes[0].weights, outcomes[1].weights, atol=0, rtol=0)
    assert run.weight_error(reference.train(run.model, [records], SGD, CLIP)) < 1e-3


@pytest.mark.parametrize("arguments", ["", "-n 4 parallel.expert=2 parallel.pipeline=2 train.micro_batch=2"])
def test_the_routers_bias_follows_the_global_batchs_loads(new_run, tiny_model, arguments, record_property):
    rate, model, loads = 0.02, reference.load_model(tiny_model("deepseek_v3")), {}
    for layer in model.model.layers[1:]:
        layer.mlp.experts.register_forward_pre_hook(
            lambda _, inputs, gate=layer.mlp.gate: loads.setdefault(gate, []).append(inputs[1].flatten())
        )
    optimizer, losses = SGD(model.parameters()), []
    for batch in BATCHES:
        optimizer.zero_grad()
        (loss := reference.mean_loss(model, batch)).backward()
        losses.append(loss.item())
        torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP)
        optimizer.step()
        while loads:
            gate, choices = loads.popitem()
            load = torch.cat(choices).bincount(minlength=8).float()
            gate.e_score_correction_bias += rate * (load.mean() - load).sign()
    run = new_run(tiny_model("deepseek_v3"), settings={"model.router_bias_rate": rate})
    run.train("train.stop_after=2", *arguments.split())
    run.train()
    assert run.column("loss") == pytest.approx(losses, abs=1e-5, rel=0)
    torch.testing.assert_close(
        reference.load_model(run.output / "model").state_dict(), model.state_dict(), atol=1e-5, rtol=0
    )


def test_a_bias_rate_that_has_no_effect_is_named(new_run, tiny_model):
    run = new_run(tiny_model("qwen2_moe"), settings={"model.router_bias_rate": 0.01})
    assert "has no effect: the model's routers have no such bias" in run.keel("plan", run.file).stderr
