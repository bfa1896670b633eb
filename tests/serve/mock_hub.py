"""A hub on loopback, and tiny models in the hub's layout."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import numpy as np
import onnxruntime
import pytest

from kit.command import finish, start
from kit.graphs import graph
from kit.server import HOST
from kit.waiting import PATIENCE

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "moon", "of", "neptune", "rings", "small", "οδοσ", "𠮷"]
HIDDEN = 4
WEIGHTS = "onnx/model.onnx"
LARGE = (".onnx", ".gguf")
# They lead to the login and the cache of whoever runs the tests. Without them, both follow XDG_CACHE_HOME.
OWN_SETTINGS = (
    "HF_HOME",
    "HF_HUB_CACHE",
    "HUGGINGFACE_HUB_CACHE",
    "HF_TOKEN_PATH",
    "HUGGING_FACE_HUB_TOKEN",
    "HF_HUB_DISABLE_IMPLICIT_TOKEN",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "http_proxy",
    "https_proxy",
    "no_proxy",
)


def tokenizer():
    special = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    return {
        "added_tokens": [{"id": at, "content": word, **special} for at, word in enumerate(WORDS[:4])],
        "normalizer": {"type": "BertNormalizer", "handle_chinese_chars": True, "lowercase": True},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
        "decoder": None,
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "vocab": {word: at for at, word in enumerate(WORDS)},
        },
    }


def network(labels=0, seed=0, integer="INT64", pooled=False):
    """Each token's vector depends on all unmasked tokens, so wrong padding changes the answer."""
    random = np.random.default_rng(seed)
    nodes = [
        ("Gather", ["words", "input_ids"], "w"),
        ("Gather", ["types", "token_type_ids"], "t"),
        ("Mul", ["w", "t"], "own"),
        ("Cast", ["attention_mask"], "flat", {"to": 1}),
        ("Unsqueeze", ["flat", "last"], "mask"),
        ("Mul", ["own", "mask"], "masked"),
        ("ReduceSum", ["masked", "tokens"], "context"),
        ("Add", ["own", "context"], "last_hidden_state"),
        ("Squeeze", ["context", "tokens"], "sentence_embedding"),
        ("MatMul", ["sentence_embedding", "head"], "logits"),
    ]
    outputs = {"last_hidden_state": ("FLOAT", ["n", "length", HIDDEN])}
    if pooled:
        outputs["sentence_embedding"] = ("FLOAT", ["n", HIDDEN])
    if labels:
        outputs = {"logits": ("FLOAT", ["n", labels])}
    return graph(
        nodes,
        dict.fromkeys(("input_ids", "attention_mask", "token_type_ids"), (integer, ["n", "length"])),
        outputs,
        words=random.standard_normal((2000, HIDDEN), np.float32) / 2,
        types=random.standard_normal((2, HIDDEN), np.float32),
        head=random.standard_normal((HIDDEN, max(labels, 1)), np.float32),
        last=np.array([2]),
        tokens=np.array([1]),
    )


def run(model, first, second=None, output=0):
    """What onnxruntime gives for known words, which the caller has cut to length."""
    parts = [["[CLS]", *first.split(), "[SEP]"], [] if second is None else [*second.split(), "[SEP]"]]
    ids = [WORDS.index(word) for part in parts for word in part]
    rows = {
        "input_ids": ids,
        "attention_mask": [1] * len(ids),
        "token_type_ids": [at for at, part in enumerate(parts) for _ in part],
    }
    runtime = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    dtype = np.int32 if "int32" in runtime.get_inputs()[0].type else np.int64
    return runtime.run(None, {name: np.array([row], dtype) for name, row in rows.items()})[output][0]


def model_files(model, **config):
    return {
        WEIGHTS: model.SerializeToString(),
        "config.json": {"architectures": ["BertModel"], "max_position_embeddings": 16, **config},
        "tokenizer.json": tokenizer(),
        "tokenizer_config.json": {"model_max_length": 1e30},
    }


def sentence_files(*stages, length=8, **pooling):
    """The files of sentence-transformers, for Transformer, Pooling and then `stages`."""
    paths = [("Transformer", ""), ("Pooling", "1_Pooling"), *((stage, f"2_{stage}") for stage in stages)]
    return {
        "modules.json": [{"path": path, "type": f"sentence_transformers.models.{s}"} for s, path in paths],
        "sentence_bert_config.json": {"max_seq_length": length},
        "1_Pooling/config.json": {f"pooling_mode_{mode}": on for mode, on in pooling.items()},
    }


def as_bytes(content):
    return content if isinstance(content, bytes) else json.dumps(content).encode()


class Hub(ThreadingHTTPServer):
    """Tests steer it through its attributes. Weights come from `store`, as from the hub's file store."""

    def __init__(self, store=None):
        super().__init__((HOST, 0), Handler)
        self.url = f"http://{HOST}:{self.server_port}"
        self.store = store
        self.revisions = store.revisions if store else {}
        self.tokens = {}
        # The token of each gated model, whose listing is public but hides the checksums.
        self.gates = {}
        self.seen = []
        # The status and the headers of every answer.
        self.refusal = None
        # By the end of a path: the status and the headers of one answer.
        self.passing_refusals = {}
        # Each is given the body of one answer with weights, and yields the pieces to send.
        self.mishaps = []
        self.honours_ranges = True
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def publish(self, name, files, revision="main", **info):
        files = {path: as_bytes(content) for path, content in files.items()}
        commit = hashlib.sha1(repr(files).encode()).hexdigest()
        for key in (revision, commit):
            self.revisions[name, key] = ({"id": name, "sha": commit, **info}, files)
        return commit

    def ranges(self):
        """The Range header of each request for weights."""
        return [headers.get("Range") for path, headers in self.seen if path.endswith(LARGE)]

    def handle_error(self, *_):
        """Clients are killed on purpose."""

    def __enter__(self):
        self.variables = pytest.MonkeyPatch()
        for name in OWN_SETTINGS:
            self.variables.delenv(name, raising=False)
        return self

    def __exit__(self, *_):
        self.variables.undo()
        self.stop()

    def env(self, cache):
        """Sends a command here, with no login and a cache of its own."""
        return {"HF_ENDPOINT": self.url, "XDG_CACHE_HOME": str(cache), "HF_TOKEN": "", "HF_HUB_OFFLINE": ""}

    def stop(self):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        path = urlsplit(self.path).path
        hub.seen.append((path, self.headers))
        owner, model, action, revision, *rest = map(unquote, path.removeprefix("/api/models")[1:].split("/"))
        name = f"{owner}/{model}"
        if hub.refusal:
            return self.answer(hub.refusal[0], **hub.refusal[1])
        for end in filter(path.endswith, list(hub.passing_refusals)):
            status, headers = hub.passing_refusals.pop(end)
            return self.answer(status, **headers)
        if name in hub.tokens and self.headers["Authorization"] != f"Bearer {hub.tokens[name]}":
            return self.answer(401)
        if (name, revision) not in hub.revisions:
            code = "RevisionNotFound" if (name, "main") in hub.revisions else "RepoNotFound"
            return self.answer(404, **{"X-Error-Code": code})
        info, files = hub.revisions[name, revision]
        if action == "revision":
            return self.answer(200, as_bytes(info))
        if action == "tree":
            return self.answer(200, as_bytes([entry(*file, name in hub.gates) for file in files.items()]))
        if name in hub.gates and self.headers["Authorization"] != f"Bearer {hub.gates[name]}":
            return self.answer(401, **{"X-Error-Code": "GatedRepo"})
        body = files["/".join(rest)]
        if not path.endswith(LARGE):
            return self.answer(200, body)
        if hub.store:
            return self.answer(302, Location=hub.store.url + self.path)
        offset = int(self.headers.get("Range", "bytes=0-")[6:-1]) if hub.honours_ranges else 0
        return self.answer(206 if offset else 200, body[offset:], hub.mishaps.pop(0) if hub.mishaps else None)

    def answer(self, status, body=b"", mishap=None, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        for piece in mishap(body) if mishap else [body]:
            self.wfile.write(piece)

    def log_message(self, *_):
        pass


def entry(path, body, is_gated):
    found = {"type": "file", "path": path, "size": len(body)}
    if path.endswith(LARGE):
        return {
            **found,
            "oid": "0" * 40,
            "lfs": {"oid": "*" * 64 if is_gated else hashlib.sha256(body).hexdigest()},
        }
    return {**found, "oid": hashlib.sha1(b"blob %d\0%s" % (len(body), body)).hexdigest()}


def pausing(at, resume):
    """A mishap: sends `at` bytes, and the rest once the event is set."""

    def mishap(body):
        yield body[:at]
        resume.wait(PATIENCE)
        yield body[at:]

    return mishap


class Puller:
    """Pulls into a new folder each time, through one cache."""

    def __init__(self, hub, folder):
        self.folder = folder
        self.count = 0
        self.env = hub.env(folder / "cache")

    def start(self, source="hf:acme/tiny", *flags, **env):
        self.count += 1
        self.into = self.folder / f"pulled{self.count}"
        return start("pull", source, self.into, *flags, env={**self.env, **env})

    def weights(self, *arguments, **env):
        self.output = finish(self.start(*arguments, **env))
        return (self.into / "tiny-onnx/1/model.onnx").read_bytes()

    def refusal(self, *arguments, **env):
        output = finish(self.start(*arguments, **env), 1)
        lines = [line for line in output.splitlines() if not line.startswith("taking ")]
        assert lines[0].startswith("error: ") and len(lines) <= 5, output
        assert not self.into.exists()
        return output

    def partial_sizes(self):
        return [
            path.stat().st_size for end in LARGE for path in self.folder.glob(f"cache/**/partial/**/*{end}")
        ]
