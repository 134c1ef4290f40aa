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

import huggingface_hub
import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

MODEL = "owner/tiny"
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
        self.requests = []
        self.private = False
        self.down = False
        self.cut_after = None  # The bytes to send of the next download,
        self.stall = False  # after which the connection closes, or goes silent.

    def downloads(self):
        return [request for request in self.requests if request.method == "GET"]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        file = self.path.rpartition("/")[2]
        first = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").removesuffix("-"))
        server.requests.append(Request(self.command, file, self.headers["Authorization"], first))
        if server.down:
            return self.reply(503, {})
        if self.path.startswith("/tiny/"):
            return self.reply(307, {"Location": f"/owner{self.path}"})
        if server.private and self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self.reply(401, {"X-Error-Code": "GatedRepo"})
        if f"/{MODEL}/resolve/" not in self.path:
            return self.reply(404, {"X-Error-Code": "RepoNotFound"})
        if file not in server.files:
            return self.reply(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT})
        body = server.files[file]
        etag = f'"{hashlib.sha256(body).hexdigest()}"'
        headers = {"X-Repo-Commit": COMMIT, "ETag": etag} if server.storage else {"ETag": '"of-the-storage"'}
        if server.storage and file == WEIGHTS:
            linked = {"X-Linked-Etag": etag, "X-Linked-Size": len(body), "Location": server.storage.url + self.path}
            return self.reply(302, headers | linked)
        if first:
            headers["Content-Range"] = f"bytes {first}-{len(body) - 1}/{len(body)}"
        return self.reply(206 if first else 200, headers, body[first:])

    do_HEAD = do_GET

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
    """Runs `keel tokenize`, or with `weights` `keel generate`, against the mock alone."""

    def run(model=MODEL, weights=False, status=0, **variables):
        unset = ["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"]
        unset += ["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"]
        env = dict.fromkeys(unset, "") | {"HF_HOME": str(cache.parent), "HF_ENDPOINT": hub.url, "no_proxy": "127.0.0.1"}
        command = ["generate", model, "--prompt", "hi", "--max-tokens", "1"] if weights else ["tokenize", model]
        return keel(*command, stdin='"hi"\n', env=env | variables, status=status)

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
    run(weights=True)
    assert [request.authorization for request in hub.storage.requests] == [None]


@pytest.mark.parametrize("stall", [False, True])
def test_a_broken_download_resumes(run, hub, cache, stall):
    hub.storage.cut_after, hub.storage.stall = 1, stall
    run(weights=True, HF_HUB_DOWNLOAD_TIMEOUT="1")
    assert [request.first_byte for request in hub.storage.downloads()] == [0, 1]
    assert_weights_are_whole(hub, cache)


def test_a_later_run_resumes(run, hub, cache):
    run()
    weights = hub.files[WEIGHTS]
    partial = cache / "models--owner--tiny" / "blobs" / f"{hashlib.sha256(weights).hexdigest()}.incomplete"
    partial.write_bytes(weights[:5000])
    run(weights=True)
    assert [request.first_byte for request in hub.storage.downloads()] == [5000]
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
