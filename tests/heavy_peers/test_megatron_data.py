"""Token files, splits, blends and the order of samples, against megatron-core and NumPy."""

import json
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from megatron.core.datasets.blended_megatron_dataset_builder import BlendedMegatronDatasetBuilder
from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
from megatron.core.datasets.indexed_dataset import DType, IndexedDataset, IndexedDatasetBuilder
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import reference
from runs import write_records

END = 2
LENGTH = 16


def as_overrides(settings):
    return [f"{key}={json.dumps(value, default=str)}" for key, value in settings.items()]


@pytest.fixture(scope="module")
def dump_samples(program):
    build = program.parents[1]
    subprocess.run(["cmake", "--build", build, "--target", "dump_samples"], check=True)
    return build / "tests/dump_samples"


@pytest.fixture
def keel_samples(dump_samples, tmp_path):
    """The samples of a run with these settings, by their use."""

    def read(settings, vocabulary=reference.VOCABULARY):
        common = {"data.seq_length": LENGTH, "data.cache_dir": tmp_path / "cache", "train.global_batch": 1}
        command = [dump_samples, str(vocabulary), str(END), *as_overrides(common | settings)]
        samples = {"train": [], "eval": [], "test": []}
        for sample in map(json.loads, subprocess.check_output(command, timeout=300).splitlines()):
            samples[sample.pop("use")].append(sample)
        return samples

    return read


def write_corpus(prefix, documents, seed=0, dtype=np.uint16):
    """Documents of up to three sequences, some of them empty and some longer than a sample."""
    random = np.random.default_rng(seed)
    builder = IndexedDatasetBuilder(f"{prefix}.bin", dtype=dtype)
    for _ in range(documents):
        lengths = random.integers(0, 40, random.integers(1, 4)).tolist()
        lengths[-1] += 1
        builder.add_document([*random.integers(3, reference.VOCABULARY, sum(lengths) - 1), END], lengths)
    builder.finalize(f"{prefix}.idx")
    return str(prefix)


def megatron_datasets(prefixes, weights, split, sizes, seed=1234, isolate=False, mask=False):
    config = GPTDatasetConfig(
        random_seed=seed,
        sequence_length=LENGTH,
        blend=(prefixes, weights),
        split=split,
        tokenizer=SimpleNamespace(eod=END, vocab_size=reference.VOCABULARY, unique_identifiers={}),
        reset_position_ids=isolate,
        reset_attention_mask=isolate,
        eod_mask_loss=mask,
        create_attention_mask=False,
    )
    return BlendedMegatronDatasetBuilder(GPTDataset, sizes, lambda: True, config).build()


def samples_of(dataset, count=None):
    return [
        {
            "tokens": item["tokens"].tolist(),
            "targets": item["labels"].masked_fill(item["loss_mask"] == 0, -100).tolist(),
            "starts": (item["position_ids"] == 0).nonzero().flatten().tolist(),
        }
        for item in (dataset[index] for index in range(count or len(dataset)))
    ]


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16, np.uint16, np.int32, np.int64])
def test_every_integer_type(keel_samples, tmp_path, dtype):
    prefix = write_corpus(tmp_path / "data", 30, dtype=dtype)
    train, _, _ = megatron_datasets([prefix], None, "1", [50, None, None])
    assert keel_samples({"data.train": prefix, "train.steps": 50})["train"] == samples_of(train, 50)


def test_every_count_of_samples_over_three_epochs(keel_samples, tmp_path):
    prefix = write_corpus(tmp_path / "data", 10)
    tokens = Path(f"{prefix}.bin").stat().st_size // 2
    for count in range(1, 3 * tokens // LENGTH + 3):
        train, _, _ = megatron_datasets([prefix], None, "1", [count, None, None], seed=count)
        samples = keel_samples({"data.train": prefix, "train.steps": count, "train.seed": count})
        assert samples["train"] == samples_of(train, count), count


@pytest.mark.parametrize("split", ["949,50,1", "969,30,1", "90,5,5", "0.7,0.2,0.1"])
@pytest.mark.parametrize(("isolate", "mask"), [(False, False), (True, False), (False, True)])
def test_splits(keel_samples, tmp_path, split, isolate, mask):
    prefix = write_corpus(tmp_path / "data", 2000)
    datasets = megatron_datasets([prefix], None, split, [300, None, None], isolate=isolate, mask=mask)
    settings = {"data.train": prefix, "data.split": split, "train.steps": 50, "train.global_batch": 6}
    samples = keel_samples(settings | {"data.isolate_documents": isolate, "data.label_after_end": not mask})
    assert samples["train"] == samples_of(datasets[0], 300)
    assert samples["eval"] == samples_of(datasets[1])
    assert samples["test"] == samples_of(datasets[2])


@pytest.mark.parametrize(
    "weights",
    [[1.0], [0.3, 0.7], [1.0, 1.0, 1.0], [0.1, 0.2, 0.7], [30.0, 0.01, 7.0], [0.1 * (1 + i % 7) for i in range(19)]],
)
def test_weighted_blends(keel_samples, tmp_path, weights):
    prefixes = [write_corpus(tmp_path / f"data{i}", 40 + 25 * i, seed=i) for i in range(len(weights))]
    sources = [{"path": path, "weight": weight} for path, weight in zip(prefixes, weights, strict=True)]
    samples = keel_samples({"data.train": sources, "data.split": "8,1,1", "train.steps": 2500})
    passes = [megatron_datasets([prefix], None, "8,1,1", [None] * 3) for prefix in prefixes]
    sizes = [2500, *(sum(len(datasets[use]) for datasets in passes) for use in (1, 2))]
    train, *held_out = megatron_datasets(prefixes, weights, "8,1,1", sizes)
    assert samples["train"] == samples_of(train, 2500)
    for use, dataset, size in zip(
        ["eval", "test"], passes[0][1:] if len(weights) == 1 else held_out, sizes[1:], strict=True
    ):
        assert samples[use] == samples_of(dataset, size)


def test_ties_among_many_weights(keel_samples, tmp_path):
    """NumPy sums more than 128 numbers in halves, which decides the last bit of every weight."""
    prefixes = [write_corpus(tmp_path / f"data{i}", 8, seed=i) for i in range(150)]
    weights = [0.1 * (1 + i % 7) for i in range(150)]
    sources = [{"path": path, "weight": weight} for path, weight in zip(prefixes, weights, strict=True)]
    train, _, _ = megatron_datasets(prefixes, weights, "1", [3000, 0, 0])
    assert keel_samples({"data.train": sources, "train.steps": 3000})["train"] == samples_of(train, 3000)


def test_unweighted_blend(keel_samples, tmp_path):
    prefixes = [write_corpus(tmp_path / f"data{i}", documents, seed=i) for i, documents in enumerate([400, 90, 250])]
    datasets = megatron_datasets(prefixes, None, "8,1,1", [None] * 3)
    samples = keel_samples({"data.train": prefixes, "data.split": "8,1,1"})
    assert list(samples.values()) == [samples_of(dataset) for dataset in datasets]


@pytest.mark.parametrize("seed", [0, 42, 2**32 + 5, 2**63 - 1])
@pytest.mark.parametrize(("size", "count"), [(0.1, 101), (7, 7)])
def test_eval_size_is_the_head_of_numpys_permutation(keel_samples, tmp_path, seed, size, count):
    data = write_records(tmp_path / "data.jsonl", [{"input_ids": [i, i]} for i in range(1001)])
    settings = {"data.train": data, "data.eval_size": size, "data.shuffle": False, "train.seed": seed}
    samples = keel_samples(settings, vocabulary=1001)
    permutation = np.random.default_rng(seed).permutation(1001).tolist()
    assert [sample["tokens"][0] for sample in samples["eval"]] == permutation[:count]
    assert [sample["tokens"][0] for sample in samples["train"]] == sorted(permutation[count:])


@pytest.mark.parametrize("layout", [[], ["-n", 2]])
def test_training_sees_megatrons_batches(keel, tmp_path, layout):
    model = reference.make_model("llama")
    model.save_pretrained(tmp_path / "model")
    prefixes = [write_corpus(tmp_path / f"data{i}", 20, seed=i) for i in range(2)]
    settings = {
        "model.path": tmp_path / "model",
        "data.train": f"0.3 {prefixes[0]} 0.7 {prefixes[1]}",
        "data.split": "9,1",
        "data.seq_length": LENGTH,
        "data.label_after_end": False,
        "data.cache_dir": tmp_path / "cache",
        "train.steps": 20,
        "train.global_batch": 5,
        "optimizer.lr": 0,
        "output.dir": tmp_path / "out",
    }
    (tmp_path / "run.yaml").write_text("train: {micro_batch: 2}\n")
    keel("train", tmp_path / "run.yaml", *as_overrides(settings), *layout)
    lines = map(json.loads, (tmp_path / "out/metrics.jsonl").read_text().splitlines())

    samples = samples_of(megatron_datasets(prefixes, [0.3, 0.7], "9,1", [100, 1, 0], mask=True)[0], 100)
    tokens, targets = (torch.tensor([sample[key] for sample in samples]) for key in ("tokens", "targets"))
    logits = model(input_ids=tokens).logits.detach()
    wanted = [
        torch.nn.functional.cross_entropy(batch.flatten(0, 1), labels.flatten()).item()
        for batch, labels in zip(logits.split(5), targets.split(5), strict=True)
    ]
    assert [line["loss"] for line in lines if "loss" in line] == pytest.approx(wanted, rel=1e-5)


def save_tokenizer(folder, size, adds_begin):
    """Bytes, with words that use the last ids."""
    pieces = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *(f"unused{i}" for i in range(size - 260)), "at", "cat"]
    tokenizer = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, [("a", "t"), ("c", "at")]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.add_special_tokens(["<s>", "</s>"])
    if adds_begin:
        tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", size - 2)])
    wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>")
    wrapped.save_pretrained(folder)
    assert len(wrapped) == size
    return wrapped


@pytest.mark.parametrize(
    ("size", "adds_begin", "append_eod"), [(300, False, False), (65_499, True, True), (65_500, False, True)]
)
def test_preprocess_writes_megatrons_bytes(keel, tmp_path, size, adds_begin, append_eod):
    tokenizer = save_tokenizer(tmp_path / "tokenizer", size, adds_begin)
    records = [
        {"text": f"the cat {i} sät 猫\n" * (i % 23), "title": [f"at {i}", "", "cat"][: i % 4]} for i in range(5000)
    ]
    data = write_records(tmp_path / "data.jsonl", records)
    flags = ["--tokenizer", tmp_path / "tokenizer", "--json-keys", "text", "title", *["--append-eod"] * append_eod]
    keel("preprocess", "--input", data, "--output-prefix", tmp_path / "keel", *flags)

    for key in ("text", "title"):
        builder = IndexedDatasetBuilder(str(tmp_path / "wanted.bin"), dtype=DType.optimal_dtype(len(tokenizer)))
        every_sequence = []
        for record in records:
            texts = record[key] if isinstance(record[key], list) else [record[key]]
            sequences = [ids for text in texts if (ids := tokenizer(text).input_ids)]
            if sequences and append_eod:
                sequences[-1].append(tokenizer.eos_token_id)
            builder.add_document(sum(sequences, []), [len(ids) for ids in sequences])
            every_sequence += sequences
        builder.finalize(str(tmp_path / "wanted.idx"))
        prefix = tmp_path / f"keel_{key}_document"
        for extension in (".bin", ".idx"):
            assert prefix.with_suffix(extension).read_bytes() == (tmp_path / f"wanted{extension}").read_bytes()
        written = IndexedDataset(str(prefix))
        assert [written[index].tolist() for index in range(len(written))] == every_sequence
