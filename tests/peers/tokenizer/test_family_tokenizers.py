"""Small tokenizers of each model family's construction, as transformers saves and loads them."""

import json

import pytest
import transformers
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from conversations import save_model
from tokenizer.test_tokenizers import CORPUS, SAMPLES, TEKKEN_WORDS, TEXTS, assert_same_ids, train_sentencepiece_style

CONTRACTION = "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
O200K_WORDS = [TEKKEN_WORDS.replace("|[^", CONTRACTION + "|[^").replace(r"|\p{N}|", CONTRACTION + r"|\p{N}{1,3}|")]
DEEPSEEK_WORDS = [
    r"\p{N}{1,3}",
    "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
    r"| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
]


def byte_level(*patterns, behavior="isolated", invert=False, **options):
    """Its merges run across the words' ends, so the ids show where each pattern cuts."""
    tokenizer = Tokenizer(models.BPE(**options))
    tokenizer.pre_tokenizer = to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(vocab_size=1200, initial_alphabet=to_bytes.alphabet(), show_progress=False)
    tokenizer.train_from_iterator(CORPUS, trainer)
    splits = [pre_tokenizers.Split(Regex(pattern), behavior, invert) for pattern in patterns]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*splits, to_bytes])
    return tokenizer


def of_class(kind, tokenizer, **options):
    model = json.loads(tokenizer.to_str())["model"]
    return kind(vocab=model["vocab"], merges=[tuple(pair) for pair in model["merges"]], **options)


def of_pipeline(tokenizer):
    return transformers.TokenizersBackend(tokenizer_object=tokenizer, eos_token="<|endoftext|>")


def gemma():
    tokenizer = of_class(transformers.GemmaTokenizer, train_sentencepiece_style(byte_fallback=True), add_bos_token=True)
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in ("\n", "\n\n", "▁▁", "\t", "<s>")])
    return tokenizer


def phi3():
    tokenizer = train_sentencepiece_style(byte_fallback=True)
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
    tokenizer.decoder = decoders.Sequence(steps)
    tokenizer.add_tokens([AddedToken("</s>", rstrip=True, normalized=False)])
    tokenizer.add_special_tokens([AddedToken("<|im_start|>", lstrip=True, rstrip=True)])
    return of_pipeline(tokenizer)


FAMILIES = {
    "qwen3_5": lambda: of_class(transformers.Qwen3_5Tokenizer, byte_level()),
    "gemma": gemma,
    "phi3": phi3,
    "phi4_mini": lambda: of_pipeline(byte_level(*O200K_WORDS, behavior="removed", invert=True)),
    "gpt_oss": lambda: of_pipeline(byte_level(*O200K_WORDS, ignore_merges=True)),
    "deepseek_v3": lambda: of_pipeline(byte_level(*DEEPSEEK_WORDS)),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_ids_and_decoded_text_equal_transformers(keel, new_run, tmp_path, family):
    tokenizer = transformers.AutoTokenizer.from_pretrained(save_model(FAMILIES[family](), tmp_path))
    assert_same_ids(keel, tmp_path, tokenizer(TEXTS, add_special_tokens=False)["input_ids"])
    run = new_run(tmp_path, [{"text": text} for text in SAMPLES], {"data.seq_length": 400, "data.pack": False})
    samples = json.loads(run.keel("check", run.file, "--json", "--samples", 100).stdout)["samples"]
    assert len(samples) == len(SAMPLES)
    for sample in samples:
        assert sample["text"].replace("«", "").replace("»", "") == tokenizer.decode(sample["input_ids"])


@pytest.mark.parametrize("kind", ["Qwen2Tokenizer", "Qwen3_5Tokenizer"])
def test_vocab_and_merges_take_the_pipeline_of_their_class(keel, tmp_path, kind):
    tokenizer = byte_level()
    tokenizer.model.save(str(tmp_path))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": kind, "eos_token": "<|endoftext|>"}))
    wanted = of_class(getattr(transformers, kind), tokenizer)(TEXTS, add_special_tokens=False)["input_ids"]
    assert_same_ids(keel, tmp_path, wanted)
