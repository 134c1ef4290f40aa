"""`keel tokenize` against the tokenizers library and the sentencepiece package."""

import io
import json
import random
from collections.abc import Callable
from pathlib import Path
from subprocess import CompletedProcess

import pytest
import sentencepiece
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers

Keel = Callable[..., CompletedProcess[str]]

SAMPLES = [
    "The quick brown fox doesn't jump; it's 1,234,567.89 miles away, and WE'LL never know. I'm sure they've gone.",
    "大型语言模型在海量文本上训练，然后用少量问答数据微调。今天是２０２５年１月３日，天气很好！",
    'def main(argv):\n\tif len(argv) >= 2 and argv[1] != "--help":\r\n        return {x: x**2 for x in range(100)}\n',
    "#include <vector>\nint main() { std::vector<int> v{0x1F, 42}; return v.at(0); }  // path/to/file\n\n",
    "👩\u200d👩\u200d👧 family 🇨🇳 flags 👍🏽 tones ❤\ufe0f 🙂🙂🙂",
    " leading,  double,   triple and trailing \n\n\n \t \r\n\u00a0\u3000\u180e\u2028\u0085 spaces    ",
    "caf\u00e9 cafe\u0301 q\u0307\u0323 \u1112\u1161\u11ab 한국어 ﬁ \u212b İstanbul Привет, мир! مرحبا नमस्ते ½ Ⅷ",
    "<s>one</s> <s> two<|endoftext|>three <|im_start|>user\n<mask> four  <mask>five ▁six <|endoftext",
]
EDGE_CASES = ["", " ", "\n", "\0", " " * 3000, "a" * 3000, "7" * 1000, "\n " * 1000, "的" * 2000]
CODE_RANGES = [(0, 0x7F), (0x80, 0x36F), (0x370, 0x33FF), (0x4E00, 0xD7FF), (0xE000, 0x1FBFF), (0x20000, 0x10FFFF)]

LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN_WORDS = LLAMA3_WORDS.replace("{1,3}", "")
TEKKEN_WORDS = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def random_text(generator: random.Random) -> str:
    """Scraps of the samples, mixed with characters from all over Unicode."""
    parts = []
    for _ in range(generator.randrange(1, 20)):
        sample = generator.choice(SAMPLES)
        start = generator.randrange(len(sample))
        parts.append(sample[start : start + generator.randrange(15)])
        parts += [chr(generator.randint(*generator.choice(CODE_RANGES))) for _ in range(generator.randrange(3))]
    return "".join(parts)


TEXTS = SAMPLES + EDGE_CASES + [random_text(random.Random(seed)) for seed in range(1000)]
CORPUS = SAMPLES * 5 + TEXTS[-100:]


def assert_same_ids(keel: Keel, model: str | Path, wanted: list[list[int]]) -> None:
    output = keel("tokenize", str(model), stdin="".join(json.dumps(text) + "\n" for text in TEXTS)).stdout
    for text, line, ids in zip(TEXTS, output.splitlines(), wanted, strict=True):
        assert json.loads(line) == ids, ascii(text)


def library_ids(file: str | Path) -> list[list[int]]:
    encodings = Tokenizer.from_file(str(file)).encode_batch(TEXTS, add_special_tokens=False)
    return [encoding.ids for encoding in encodings]


def assert_matches_library(keel: Keel, tokenizer: Tokenizer, folder: Path) -> None:
    tokenizer.add_special_tokens(["<s>", "</s>", "<|endoftext|>", AddedToken("<mask>", lstrip=True, rstrip=True)])
    tokenizer.add_tokens([AddedToken("cafe\u0301", normalized=True), AddedToken("in", single_word=True)])
    tokenizer.save(str(folder / "tokenizer.json"))
    assert_same_ids(keel, folder, library_ids(folder / "tokenizer.json"))


def train_sentencepiece_style(byte_fallback: bool) -> Tokenizer:
    """A vocabulary like Llama 2's, with no normalizer or pre-tokenizer yet."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=byte_fallback))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(split=False)
    reserved = ["<unk>"] + [f"<0x{byte:02X}>" for byte in range(256)]
    trainer = trainers.BpeTrainer(vocab_size=900, limit_alphabet=150, special_tokens=reserved, show_progress=False)
    tokenizer.train_from_iterator(CORPUS, trainer)
    # The model alone keeps the byte tokens in its vocabulary, without their being added tokens.
    return Tokenizer(tokenizer.model)


@pytest.mark.parametrize("model", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_hub_tokenizer(keel: Keel, model: str) -> None:
    try:
        file = hf_hub_download(model, "tokenizer.json")
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        pytest.skip(f"cannot download {model}: {error}")
    assert_same_ids(keel, model, library_ids(file))


@pytest.mark.parametrize(
    ("words", "normalizer", "ignore_merges"),
    [(LLAMA3_WORDS, None, True), (QWEN_WORDS, normalizers.NFC(), False), (TEKKEN_WORDS, None, True)],
    ids=["llama3", "qwen", "tekken"],
)
def test_byte_level(
    keel: Keel, tmp_path: Path, words: str, normalizer: normalizers.Normalizer | None, ignore_merges: bool
) -> None:
    tokenizer = Tokenizer(models.BPE(ignore_merges=ignore_merges))
    tokenizer.normalizer = normalizer
    byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(words), "isolated"), byte_level])
    trainer = trainers.BpeTrainer(vocab_size=900, initial_alphabet=byte_level.alphabet(), show_progress=False)
    tokenizer.train_from_iterator(CORPUS, trainer)
    # Without some merges there are tokens that only ignore_merges reaches.
    description = json.loads(tokenizer.to_str())
    del description["model"]["merges"][::10]
    assert_matches_library(keel, Tokenizer.from_str(json.dumps(description)), tmp_path)


@pytest.mark.parametrize("byte_fallback", [True, False])
def test_sentencepiece_style_with_normalizer(keel: Keel, tmp_path: Path, byte_fallback: bool) -> None:
    tokenizer = train_sentencepiece_style(byte_fallback)
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    assert_matches_library(keel, tokenizer, tmp_path)


@pytest.mark.parametrize("split", [True, False])
@pytest.mark.parametrize("prepend_scheme", ["always", "first", "never"])
def test_sentencepiece_style_with_metaspace(keel: Keel, tmp_path: Path, prepend_scheme: str, split: bool) -> None:
    tokenizer = train_sentencepiece_style(byte_fallback=True)
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=prepend_scheme, split=split)
    assert_matches_library(keel, tokenizer, tmp_path)


@pytest.mark.parametrize("byte_fallback", [True, False])
def test_words_longer_than_the_window_of_merging(keel: Keel, tmp_path: Path, byte_fallback: bool) -> None:
    generator = random.Random(0)
    tangle = "".join(generator.choices("ab", k=150_000))
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=byte_fallback))
    reserved = ["<unk>"] + [f"<0x{byte:02X}>" for byte in range(256)]
    trainer = trainers.BpeTrainer(vocab_size=400, special_tokens=reserved, show_progress=False)
    tokenizer.train_from_iterator([tangle[:3000], "a" * 300, "xy"], trainer)
    tokenizer = Tokenizer(tokenizer.model)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    texts = ["b" + "a" * 140_001, tangle, "xy的的" * 20_000 + tangle[:70_000] + "的xy" + tangle[:70_000]]
    output = keel("tokenize", str(tmp_path), stdin="".join(json.dumps(text) + "\n" for text in texts)).stdout
    assert [json.loads(line) for line in output.splitlines()] == [tokenizer.encode(text).ids for text in texts]


@pytest.mark.parametrize("model_type", ["bpe", "unigram"])
def test_sentencepiece_model(keel: Keel, tmp_path: Path, model_type: str) -> None:
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS),
        model_writer=model,
        model_type=model_type,
        vocab_size=1500,
        hard_vocab_limit=False,
        character_coverage=0.98,
        byte_fallback=True,
        minloglevel=2,
    )
    file = tmp_path / "tokenizer.model"
    file.write_bytes(model.getvalue())
    assert_same_ids(keel, file, sentencepiece.SentencePieceProcessor(model_file=str(file)).encode(TEXTS))


def test_unsupported_model_is_refused_by_name(keel: Keel, tmp_path: Path) -> None:
    file = tmp_path / "tokenizer.json"
    Tokenizer(models.WordPiece({"[UNK]": 0}, unk_token="[UNK]")).save(str(file))
    message = keel("tokenize", str(file), stdin='"text"\n', status=2).stderr
    assert str(file) in message
    assert "WordPiece" in message
