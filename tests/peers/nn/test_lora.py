"""LoRA against PEFT."""

import json

import peft
import pytest
import torch

import reference
import vision
from adapters import IDS, LORA, adapter_of, assert_merges, assert_same_training, load_in_peft, train, untrained
from runs import only_error

GRID = "-n 4 parallel.tensor=2 parallel.pipeline=2 parallel.sequence=true memory.recompute=full"


@pytest.mark.filterwarnings("ignore:.*(tie_word_embeddings|fan_in_fan_out)")
@pytest.mark.parametrize(
    ("family", "settings", "layouts"),
    [
        ("llama", {}, ["", "-n 2 parallel.zero=3 memory.offload=all", GRID]),
        ("mistral", {"lora.rank_stabilised": True}, ["-n 4 parallel.tensor=2 parallel.context=2 parallel.zero=3"]),
        ("gpt2", {"lora.targets": ["c_attn", "mlp.c_proj"]}, ["-n 2 parallel.tensor=2"]),
        ("llama3", {"lora.targets": ["v_proj", "lm_head"]}, [GRID]),
        (
            "qwen2",
            {"lora.targets": "layers.2.*", "model.trainable": ["lm_head", "model.norm"]},
            ["-n 3 parallel.pipeline=3"],
        ),
        ("mixtral", {}, [""]),
        ("qwen3", {"model.trainable": "embed_tokens"}, [""]),
    ],
)
def test_gradients_and_logits_are_pefts(new_run, tiny_model, tmp_path, family, settings, layouts, record_property):
    start = untrained(new_run, tiny_model(family), LORA | settings)
    model = load_in_peft(start)
    losses, norms = train(model, [parameter for parameter in model.parameters() if parameter.requires_grad])
    wanted = peft.get_peft_model_state_dict(model, save_embedding_layers=False)
    for layout in layouts:
        run = new_run(start.model, settings=LORA | settings)
        run.train(*layout.split())
        assert_same_training(run, losses, norms, wanted, adapter_of(start), record_property)
        assert run.measured_tensor_bytes() <= run.plan(*layout.split())["tensor_bytes"]
    assert not (run.output / "model").exists()
    loaded = load_in_peft(run)
    assert run.evaluate()["eval_loss"] == pytest.approx(reference.mean_loss(loaded, run.records).item(), abs=1e-5)
    assert_merges(run, loaded, tmp_path / "merged")
    # As a starting point, the output folder stands for the merged model.
    again = new_run(run.output).evaluate("--untrained")
    assert again["eval_loss"] == pytest.approx(reference.mean_loss(loaded, run.records).item(), abs=1e-5)


class WithAdapters(torch.nn.Module):
    """Adds low-rank terms to a weight that PEFT cannot adapt: transformers holds a layer's experts as one tensor."""

    def __init__(self, groups, factors):
        super().__init__()
        self.groups, self.factors = groups, factors

    def forward(self, weight):
        def term(layer):
            return self.factors[f"{layer}.lora_B.weight"] @ self.factors[f"{layer}.lora_A.weight"]

        terms = torch.stack([torch.cat([term(layer) for layer in group]) for group in self.groups])
        return weight + LORA["lora.alpha"] / LORA["lora.rank"] * terms.view_as(weight)


def test_experts_and_routers_take_adapters(new_run, tiny_model, tmp_path, record_property):
    settings = LORA | {"lora.targets": ["w1", "w2", "w3", "gate"]}
    start = untrained(new_run, tiny_model("mixtral"), settings)
    start.keel("export", start.output, start.output / "adapter", "--adapter")
    factors = {name: factor.requires_grad_() for name, factor in adapter_of(start).items()}
    model = reference.load_model(start.model).requires_grad_(False)
    for number, layer in enumerate(model.model.layers):
        prefix = f"base_model.model.model.layers.{number}.block_sparse_moe"
        for module, name, groups in [
            (layer.mlp.gate, "weight", [[f"{prefix}.gate"]]),
            (layer.mlp.experts, "gate_up_proj", [[f"{prefix}.experts.{e}.w{w}" for w in (1, 3)] for e in range(4)]),
            (layer.mlp.experts, "down_proj", [[f"{prefix}.experts.{e}.w2"] for e in range(4)]),
        ]:
            torch.nn.utils.parametrize.register_parametrization(module, name, WithAdapters(groups, factors))
    losses, norms = train(model, list(factors.values()))
    run = new_run(start.model, settings=settings)
    said = run.train("-n", 4, "parallel.tensor=2", "parallel.expert=2", "parallel.zero=3").stdout
    assert "will be the merged model" in said and not (run.output / "adapter").exists()
    torch.testing.assert_close(
        reference.load_model(run.output / "model")(IDS).logits, model(IDS).logits, atol=1e-5, rtol=1e-4
    )
    assert "PEFT may leave out" in run.keel("export", run.output, run.output / "adapter", "--adapter").stderr
    assert_same_training(run, losses, norms, factors, adapter_of(start), record_property)
    assert_merges(run, model, tmp_path / "merged")


def test_dropout_does_not_depend_on_the_layout_or_on_resuming(new_run, record_property):
    settings = LORA | {"lora.dropout": 0.3, "lora.targets": ["all", "lm_head"], "optimizer.momentum": 0.5}
    start = untrained(new_run, None, settings)
    alone, spread, plain = (new_run(settings=settings) for _ in range(3))
    alone.train()
    spread.train(*GRID.split(), "train.stop_after=2")
    spread.train("-n", 2, "parallel.context=2", "parallel.zero=3")
    plain.train("lora.dropout=0")
    losses, norms = alone.column("loss"), alone.column("grad_norm")
    assert_same_training(spread, losses, norms, adapter_of(alone), adapter_of(start), record_property)
    assert reference.worst_weight_error(adapter_of(plain), adapter_of(alone), adapter_of(start)) > 0.1


def test_peft_loads_the_adapter_of_a_llava(new_run, tmp_path):
    vision.photograph(50, 40).save(file := tmp_path / "a.png")
    ids = [5, vision.IMAGE_ID, 7, 8, 9]
    records = [{"input_ids": ids, "labels": [-100, -100, 7, 8, 9], "image": str(file)}]
    settings = LORA | {"lora.targets": ["all", "*tower*q_proj"], "model.trainable": "projector"}
    run = new_run(vision.save_llava(tmp_path / "model"), records, settings)
    run.train()
    ids[1:2] = [vision.IMAGE_ID] * vision.PATCHES
    labels = torch.tensor([[-100] * (len(ids) - 3) + ids[-3:]])
    pixels = vision.pixel_values([vision.photograph(50, 40)])
    loss = load_in_peft(run)(input_ids=torch.tensor([ids]), labels=labels, pixel_values=pixels).loss
    assert run.evaluate()["eval_loss"] == pytest.approx(loss.item(), abs=1e-5)
    assert loss < run.column("loss")[0] - 0.1
    assert all(factor.any() for name, factor in adapter_of(run).items() if "tower" in name)


@pytest.mark.filterwarnings("ignore:.*tie_word_embeddings")
def test_llama_factorys_keys_train_an_adapter_that_generates(keel, tmp_path):
    (tmp_path / "texts.jsonl").write_text('{"text": "A keel keeps a boat upright."}\n' * 8)
    (tmp_path / "dataset_info.json").write_text(
        '{"texts": {"file_name": "texts.jsonl", "columns": {"prompt": "text"}}}'
    )
    keys = {
        "model_name_or_path": str(vision.save_language_model(tmp_path / "model")),
        "stage": "pt",
        "dataset": "texts",
    }
    keys |= {"dataset_dir": str(tmp_path), "output_dir": str(tmp_path / "out"), "cutoff_len": 16, "bf16": True}
    keys |= {
        "lora_rank": 4,
        "lora_dropout": 0.1,
        "lora_target": "q_proj, v_proj",
        "learning_rate": 0.02,
        "max_steps": 8,
    }
    (file := tmp_path / "lora.yaml").write_text(
        json.dumps(keys | {"use_rslora": True, "additional_target": "embed_tokens,lm_head"})
    )
    keel("train", file, f"data.cache_dir={tmp_path / 'cache'}")
    config = peft.LoraConfig.from_pretrained(tmp_path / "out/adapter")
    assert (config.r, config.lora_alpha, config.lora_dropout, config.use_rslora) == (4, 8, 0.1, True)
    assert config.target_modules == {"q_proj", "v_proj"}
    keel("export", file, tmp_path / "merged", "--merge", "--precision", "fp32")
    keel("export", file, tmp_path / "again", "--adapter")
    for name in ("adapter_config.json", "adapter_model.safetensors"):
        assert (tmp_path / "again" / name).read_bytes() == (tmp_path / "out/adapter" / name).read_bytes()
    loaded = peft.AutoPeftModelForCausalLM.from_pretrained(tmp_path / "out/adapter", dtype=torch.float32)
    torch.testing.assert_close(
        reference.load_model(tmp_path / "merged")(IDS).logits, loaded(IDS).logits, atol=1e-5, rtol=1e-4
    )
    texts = [
        keel("generate", tmp_path / name, "--prompt", "A ", "--max-tokens", 12).stdout
        for name in ("out", "merged", "model")
    ]
    assert texts[0] == texts[1] != texts[2]


def test_the_result_is_the_merged_model_where_peft_has_no_base(new_run, tmp_path):
    (first := new_run()).train()
    run = new_run(first.output, settings=LORA)
    run.train()
    loss = reference.mean_loss(peft.AutoPeftModelForCausalLM.from_pretrained(run.output / "adapter"), run.records)
    assert run.evaluate()["eval_loss"] == pytest.approx(loss.item(), abs=1e-5)
    changes = [{"model.path": run.output}, {"model.init": "random"}, {"model.config": {"rms_norm_eps": 0.01}}]
    for number, change in enumerate(changes):
        (other := new_run(settings=LORA | change)).train()
        assert not (other.output / "adapter").exists()
        other.keel("export", other.output, adapter := tmp_path / str(number), "--adapter")
        wanted = pytest.approx(other.evaluate()["eval_loss"], abs=1e-5)
        for model in (
            reference.load_model(other.output / "model"),
            peft.AutoPeftModelForCausalLM.from_pretrained(adapter),
        ):
            assert reference.mean_loss(model, other.records).item() == wanted


@pytest.mark.parametrize(
    ("family", "overrides", "words"),
    [
        ("llama", "lora.targets=[q_proj,qv_proj]", "has `qv_proj`, which gives no layer an adapter. Name"),
        ("llama", "lora.rank=null", "but lora.rank is not"),
        ("llama", "model.experts=2", "adds new weights"),
        ("qwen2", "model.trainable=bias", "but that layer has an adapter"),
        ("mixtral", "lora.targets=experts.1.w1", "only some experts"),
    ],
)
def test_refusals(new_run, tiny_model, family, overrides, words):
    assert words in only_error(new_run(tiny_model(family), settings=LORA).train(overrides, status=2))
