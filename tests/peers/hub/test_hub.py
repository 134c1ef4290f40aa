"""The hub client against a mock hub on the loopback interface, and its cache against huggingface_hub."""

import hashlib
import json
import math
import struct
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

import huggingface_hub
import pytest
from huggingface_hub.utils.sha import git_hash
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

MODEL = "owner/tiny"
DATASET = "owner/rows"
COMMIT = "0123456789abcdef0123456789abcdef01234567"
TOKEN = "hf_made_up_for_the_test"
WEIGHTS = "model.safetensors"


def model_files():
    """A one-layer Llama whose weights are all zero, with a byte tokenizer."""
    width, vocabulary = 32, 256
    config = {
        "model_type": "llama",
        "architectures": ["LlamaForCausalLM"],
        "vocab_size": vocabulary,
        "hidden_size": width,
        "intermediate_size": width,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "max_position_embeddings": 64,
        "tie_word_embeddings": True,
        "eos_token_id": 2,
    }
    shapes = {"embed_tokens": [vocabulary, width], "norm": [width]}
    shapes |= {f"layers.0.{name}_layernorm": [width] for name in ("input", "post_attention")}
    shapes |= {f"layers.0.self_attn.{name}_proj": [width, width] for name in "qkvo"}
    shapes |= {f"layers.0.mlp.{name}_proj": [width, width] for name in ("gate", "up", "down")}
    tensors, size = {}, 0
    for name, shape in shapes.items():
        start, size = size, size + 4 * math.prod(shape)
        tensors[f"model.{name}.weight"] = {"dtype": "F32", "shape": shape, "data_offsets": [start, size]}
    header = json.dumps(tensors).encode()

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: index for index, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return {
        "config.json": json.dumps(config).encode(),
        "tokenizer.json": tokenizer.to_str().encode(),
        WEIGHTS: struct.pack("<Q", len(header)) + header + bytes(size),
        "pytorch_model.bin": b"not needed",
    }


def dataset_files():
    card = "---\nconfigs:\n- {config_name: en, data_dir: en, default: true}\n- {config_name: fr, data_dir: fr}\n---\n"
    counts = {"en/train 1.jsonl": 2, "en/train 2.jsonl": 3, "en/test.jsonl": 4, "fr/train.jsonl": 7}
    rows = {name: "".join(json.dumps({"text": f"{name} {i}"}) + "\n" for i in range(n)) for name, n in counts.items()}
    return {name: text.encode() for name, text in {"README.md": card, ".gitattributes": "*.zst binary", **rows}.items()}


class Request(NamedTuple):
    method: str
    file: str
    authorization: str | None
    first_byte: int


class Server(ThreadingHTTPServer):
    """The hub if it has a `storage` to which it redirects for weights; else that storage."""

    def __init__(self, storage):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.storage = storage
        self.files = model_files()
        self.dataset = dataset_files()
        self.requests = []
        self.busy_once = None  # A file whose next request gets HTTP 429.
        self.private = False
        self.down = False
        self.cut_after = None  # The bytes to send of the next download,
        self.stall = False  # after which the connection closes, or goes silent.

    def downloads(self):
        return [request for request in self.requests if request.method == "GET" and request.file]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        file = unquote(self.path.partition("/resolve/")[2].partition("/")[2])
        first = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").removesuffix("-"))
        server.requests.append(Request(self.command, file, self.headers["Authorization"], first))
        if server.down:
            return self.reply(503, {})
        if self.path.startswith("/tiny/"):
            return self.reply(307, {"Location": f"/owner{self.path}"})
        if server.private and self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self.reply(401, {"X-Error-Code": "GatedRepo"})
        if file == server.busy_once:
            server.busy_once = None
            return self.reply(429, {"Retry-After": 0})
        if self.path.startswith(f"/api/datasets/{DATASET}/"):
            return self.describe_dataset()
        files = server.dataset if f"/datasets/{DATASET}/resolve/" in self.path else server.files
        if files is server.files and f"/{MODEL}/resolve/" not in self.path:
            return self.reply(404, {"X-Error-Code": "RepoNotFound"})
        if file not in files:
            return self.reply(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT})
        body = files[file]
        etag = f'"{hashlib.sha256(body).hexdigest() if file == WEIGHTS else git_hash(body)}"'
        headers = {"X-Repo-Commit": COMMIT, "ETag": etag} if server.storage else {"ETag": '"of-the-storage"'}
        if server.storage and file == WEIGHTS:
            linked = {"X-Linked-Etag": etag, "X-Linked-Size": len(body), "Location": server.storage.url + self.path}
            return self.reply(302, headers | linked)
        if first:
            headers["Content-Range"] = f"bytes {first}-{len(body) - 1}/{len(body)}"
        return self.reply(206 if first else 200, headers, body[first:])

    do_HEAD = do_GET

    def describe_dataset(self):
        url = urlsplit(self.path)
        if url.path.endswith("/revision/main"):
            return self.reply(200, {}, json.dumps({"id": DATASET, "sha": COMMIT}).encode())
        query = parse_qs(url.query)
        if not url.path.endswith(f"/tree/{COMMIT}") or query["recursive"] != ["true"]:
            return self.reply(404, {"X-Error-Code": "RevisionNotFound"})
        entries = [{"type": "directory", "path": "en", "oid": COMMIT}]
        for path, body in self.server.dataset.items():
            entries.append({"type": "file", "path": path, "size": len(body), "oid": git_hash(body)})
        start = int(query.get("cursor", [0])[0])
        link = f'<{self.server.url}{url.path}?recursive=true&cursor={start + 3}>; rel="next"'
        headers = {"Link": link} if start + 3 < len(entries) else {}
        return self.reply(200, headers, json.dumps(entries[start : start + 3]).encode())

    def reply(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            cut, self.server.cut_after = self.server.cut_after, None
            self.wfile.write(body[:cut])
            if cut and self.server.stall:
                self.rfile.read(1)

    def log_message(self, *_):
        pass


@contextmanager
def serving(storage=None):
    with Server(storage) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def hub():
    with serving() as storage, serving(storage) as server:
        yield server


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "hub"


@pytest.fixture
def run(keel, hub, cache):
    """Runs `keel tokenize`, with `weights` `keel generate`, or another command, against the mock alone."""

    def run(model=MODEL, weights=False, status=0, other=(), **variables):
        unset = ["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"]
        unset += ["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HUB_DISABLE_IMPLICIT_TOKEN", "HF_DATASETS_OFFLINE"]
        env = dict.fromkeys(unset, "") | {"HF_HOME": str(cache.parent), "HF_ENDPOINT": hub.url, "no_proxy": "127.0.0.1"}
        command = ["generate", model, "--prompt", "hi", "--max-tokens", "1"] if weights else ["tokenize", model]
        return keel(*(other or command), stdin='"hi"\n', env=env | variables, status=status)

    return run


def cached(cache, file):
    return huggingface_hub.try_to_load_from_cache(MODEL, file, cache_dir=cache)


def assert_weights_are_whole(hub, cache):
    assert Path(cached(cache, WEIGHTS)).read_bytes() == hub.files[WEIGHTS]
    assert not list(cache.rglob("*.incomplete"))


def test_huggingface_hub_reads_keels_cache(run, hub, cache):
    run()
    assert [request.file for request in hub.downloads()] == ["config.json", "tokenizer.json"]
    assert cached(cache, "chat_template.jinja") is huggingface_hub._CACHED_NO_EXIST
    run(weights=True)
    assert_weights_are_whole(hub, cache)
    assert not huggingface_hub.scan_cache_dir(cache).warnings
    huggingface_hub.hf_hub_download(MODEL, WEIGHTS, cache_dir=cache, endpoint=hub.url, token=False)
    assert len(hub.storage.downloads()) == 1


def test_keel_reads_huggingface_hubs_cache(run, hub, cache):
    # huggingface_hub tells the hub from its storage by host name alone.
    hub.storage.url = hub.storage.url.replace("127.0.0.1", "localhost")
    for file in ("config.json", "tokenizer.json", WEIGHTS):
        huggingface_hub.hf_hub_download(MODEL, file, cache_dir=cache, endpoint=hub.url, token=False)
    hub.requests.clear()
    run(weights=True, HF_HUB_OFFLINE="1")
    assert not hub.requests
    run(weights=True)
    assert not hub.downloads()


def test_the_token_goes_to_the_hub_alone(run, hub, cache):
    hub.private = True
    assert "HF_TOKEN" in run(status=2).stderr
    assert "hf_wrong" not in run(status=2, HF_TOKEN="hf_wrong").stderr
    run("tiny", HF_TOKEN=TOKEN)
    (cache.parent / "token").write_text(TOKEN + "\n")
    hub.requests.clear()
    assert "cached copy" in run("tiny", HF_HUB_DISABLE_IMPLICIT_TOKEN="1").stderr
    assert {request.authorization for request in hub.requests} == {None}
    run(weights=True)
    assert [request.authorization for request in hub.storage.requests] == [None]


@pytest.mark.parametrize("stall", [False, True])
def test_a_broken_download_resumes(run, hub, cache, stall):
    hub.storage.cut_after, hub.storage.stall = 1, stall
    run(weights=True, HF_HUB_DOWNLOAD_TIMEOUT="1")
    assert [request.first_byte for request in hub.storage.downloads()] == [0, 1]
    assert_weights_are_whole(hub, cache)


@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_later_run_resumes(run, hub, cache, is_damaged):
    run()
    weights = hub.files[WEIGHTS]
    partial = cache / "models--owner--tiny" / "blobs" / f"{hashlib.sha256(weights).hexdigest()}.incomplete"
    partial.write_bytes(weights[:4999] + (b"!" if is_damaged else weights[4999:5000]))
    run(weights=True)
    assert [request.first_byte for request in hub.storage.downloads()] == ([5000, 0] if is_damaged else [5000])
    assert_weights_are_whole(hub, cache)


def test_the_cache_serves_when_the_hub_does_not(run, hub):
    assert "HF_HUB_OFFLINE" in run(status=2, HF_HUB_OFFLINE="1").stderr
    assert not hub.requests
    ids = run().stdout
    hub.down = True
    result = run()
    assert result.stdout == ids
    assert "cached copy" in result.stderr


def test_wrong_names_are_refused(run, hub, cache):
    assert "no such folder" in run("./models/tiny", status=2).stderr
    assert not hub.requests
    assert "owner/absent" in run("owner/absent", status=2).stderr
    assert not cache.exists()


def test_a_proxy_is_used(run, hub):
    run(HF_ENDPOINT=hub.storage.url, HTTP_PROXY=hub.url, http_proxy="", no_proxy="", NO_PROXY="")
    assert hub.requests
    assert not hub.storage.requests


def test_a_proxy_never_sees_the_token_in_clear(run, hub):
    with serving() as proxy:
        run(HF_TOKEN=TOKEN, HTTP_PROXY=proxy.url, http_proxy="", no_proxy="", NO_PROXY="")
    assert not proxy.requests


def test_a_data_set_is_fetched_one_split_at_a_time(run, hub, cache, tmp_path):
    def records(*sources, **variables):
        settings = [
            f"model.path={MODEL}",
            "data.seq_length=8",
            f"data.cache_dir={tmp_path}",
            f"output.dir={tmp_path}/o",
        ]
        hub.requests.clear()
        listing = json.loads(run(other=["check", "--json", *settings, *sources], **variables).stdout)
        fetched = [request.file for request in hub.downloads() if request.file in hub.dataset]
        return [source["records"] for source in listing["sources"]], fetched

    hub.busy_once = "README.md"
    assert records(f"data.train={{path: {DATASET}, split: 'train[:1]'}}") == ([1], ["README.md", "en/train 1.jsonl"])
    assert records(f"data.train={DATASET}", f"data.eval={DATASET}") == ([5, 4], ["en/train 2.jsonl", "en/test.jsonl"])
    assert records(f"data.train={DATASET}", HF_DATASETS_OFFLINE="1") == ([5], [])

    # huggingface_hub finds those files in the cache, takes keel's list of the rest, and fetches it for keel.
    huggingface_hub.snapshot_download(DATASET, repo_type="dataset", cache_dir=cache, endpoint=hub.url, token=False)
    assert {request.file for request in hub.downloads()} == {".gitattributes", "fr/train.jsonl"}
    assert not huggingface_hub.scan_cache_dir(cache).warnings
    assert records(f"data.train={{path: {DATASET}, subset: fr, revision: {COMMIT}}}") == ([7], [])


def test_a_run_records_a_hub_id_as_it_is(run, tmp_path):
    settings = [f"model.path={MODEL}", f"data.train={DATASET}", "data.seq_length=8", f"data.cache_dir={tmp_path}"]
    run(other=["train", *settings, "train.steps=1", f"output.dir={tmp_path}/out"])
    assert f'train: "{DATASET}"' in (tmp_path / "out/run.yaml").read_text()
