"""Hub tasks on a GPU, each beside the same made-up checkpoint on the CPU. They need transformers and av."""

import base64
import io
import json
import shutil
import wave
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from kit.command import finish, start
from kit.gpus import kinds_of
from kit.rest import ok, post
from kit.server import running

transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")
Image = pytest.importorskip("PIL.Image")
pytest.importorskip("av")

RANDOM = np.random.default_rng(0)
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *(f"w{at}" for at in range(60))]
LAYERS = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
TEXT = {"vocab_size": len(WORDS), "pad_token_id": 0, "initializer_range": 0.2}
WHISPER_TOKENS = ["<|endoftext|>", "<|startoftranscript|>", "<|startofprev|>", "<|notimestamps|>"]


def words():
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(numbered(WORDS), "[UNK]"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, model_max_length=400, pad_token="[PAD]"
    )


def numbered(tokens):
    return {token: at for at, token in enumerate(tokens)}


def network(architecture, **settings):
    torch.manual_seed(0)
    kind = getattr(transformers, architecture)
    return kind(kind.config_class(**settings))


def ctc(folder):
    letters = ["<pad>", "<s>", "</s>", "<unk>", "|", *"ABCDEFGH"]
    (folder / "vocab.json").write_text(json.dumps(numbered(letters)))
    return [
        network(
            "Wav2Vec2ForCTC", **LAYERS, vocab_size=len(letters), conv_dim=[16] * 7, initializer_range=0.2
        ),
        transformers.Wav2Vec2CTCTokenizer(str(folder / "vocab.json")),
        transformers.Wav2Vec2FeatureExtractor(),
    ]


def whisper(_):
    tokens = [*"abcdefgh", *WHISPER_TOKENS]
    sides = {
        f"{side}_{name}": size
        for side in ("encoder", "decoder")
        for name, size in {"layers": 1, "attention_heads": 2, "ffn_dim": 64}.items()
    }
    ids = {f"{name}_token_id": 8 for name in ("pad", "bos", "eos")} | {"decoder_start_token_id": 9}
    settings = {"vocab_size": len(tokens), "d_model": 64, "max_target_positions": 16, "init_std": 0.5}
    model = network("WhisperForConditionalGeneration", **sides, **ids, **settings)
    model.generation_config.update(begin_suppress_tokens=None, suppress_tokens=[8, 9, 10, 11])
    tokenizer = transformers.WhisperTokenizer(vocab=numbered(tokens), merges=[])
    return [model, tokenizer, transformers.WhisperFeatureExtractor()]


def text(at):
    return " ".join(RANDOM.choice(WORDS[4:], 3 + at * 23 % 300))


def picture(_):
    file = io.BytesIO()
    Image.fromarray(RANDOM.integers(0, 256, (4, 4, 3), np.uint8)).resize((40, 40)).save(file, "PNG")
    return {"image": base64.b64encode(file.getvalue()).decode()}


def sound(at):
    file = io.BytesIO()
    with wave.open(file, "wb") as output:
        output.setparams((1, 2, 16_000, 0, "NONE", ""))
        output.writeframes(
            (np.sin(np.arange(3000 + 200 * at) * (at + 1) / 20) * 9000).astype("<i2").tobytes()
        )
    return {"audio": base64.b64encode(file.getvalue()).decode()}


def plain(at):
    return {"text": text(at)}


def prompt(at):
    settings = {"max_tokens": 1 + at % 8, "ignore_eos": True, "logit_bias": {0: -100}}
    return {"text_input": text(at), "sampling_parameters": json.dumps(settings)}


def text_model(architecture, **settings):
    return lambda _: [network(architecture, **TEXT, **settings), words()]


def image_model(architecture, **settings):
    processor = transformers.ViTImageProcessor(size={"height": 32, "width": 32})
    return lambda _: [network(architecture, **settings), processor]


T5 = {"d_model": 64, "d_ff": 64, "d_kv": 32, "num_layers": 2, "num_heads": 2, "decoder_start_token_id": 0}
# By name: its task, the parts to save, a request, and the output to compare.
CHECKPOINTS = {
    "encoder": ("embedding", text_model("BertModel", **LAYERS), plain, "embedding"),
    "classifier": ("classification", text_model("BertForSequenceClassification", **LAYERS), plain, "scores"),
    "tagger": ("token-classification", text_model("BertForTokenClassification", **LAYERS), plain, "entities"),
    "resnet": (
        "image-classification",
        image_model("ResNetForImageClassification", embedding_size=8, hidden_sizes=[16], depths=[1]),
        picture,
        "top_scores",
    ),
    "vit": ("image-embedding", image_model("ViTModel", **LAYERS, image_size=32), picture, "embedding"),
    "ctc": ("transcription", ctc, sound, "text"),
    "whisper": ("transcription", whisper, sound, "text"),
    "decoder": ("generation", text_model("LlamaForCausalLM", **LAYERS), prompt, "text_output"),
    "t5": ("generation", text_model("T5ForConditionalGeneration", **T5), prompt, "text_output"),
}
# By a name's ending, the type of its saved weights.
VARIANTS = {"cpu": torch.float32, "gpu": torch.float32, "bf16": torch.bfloat16}


def step_of(name, ending):
    return f"{name}-{ending}" + ("" if CHECKPOINTS[name][0] == "generation" else "-transformers")


def models(repository):
    pulls = []
    for name, (task, make, _, _) in CHECKPOINTS.items():
        for ending, dtype in VARIANTS.items():
            folder = repository.with_name("saved") / f"{name}-{ending}"
            folder.mkdir(parents=True)
            model, *others = make(folder)
            for part in (model.to(dtype), *others):
                part.save_pretrained(folder)
            pulls.append((folder, repository, f"--task={task}"))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda arguments: finish(start("pull", *arguments)), pulls))
    shutil.rmtree(repository.with_name("saved"))
    for name in CHECKPOINTS:
        with (repository / step_of(name, "cpu") / "config.pbtxt").open("a") as config:
            config.write("instance_group { kind: KIND_CPU }")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running(tmp_path_factory, [models], "--model-load-thread-count=12", probe=None) as server:
        yield server.wait(timeout=280)


def agree(found, expected, tolerance):
    if not isinstance(expected, str):
        return np.linalg.norm(np.subtract(found, expected)) <= tolerance * np.linalg.norm(expected)
    if expected.startswith("[{"):
        found, expected = ([each["word"] for each in json.loads(side)] for side in (found, expected))
    return found == expected


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_concurrent_answers_are_the_lone_ones_of_the_cpu(server, name):
    _, _, request, output = CHECKPOINTS[name]
    bodies = [request(at) for at in range(32)]

    def ask(ending, body):
        return ok(post(server, f"/v2/models/{name}-{ending}/generate", body))[output]

    expected = [ask("cpu", body) for body in bodies]
    assert len({str(each) for each in expected}) > 1
    with ThreadPoolExecutor(16) as pool:
        whole, halved = (list(pool.map(ask, [ending] * len(bodies), bodies)) for ending in ("gpu", "bf16"))
    # Rounding may tip a choice between tokens. With 8 bits of precision, it does so in any long text.
    is_text = isinstance(expected[0], str)
    assert sum(agree(*pair, 2e-3) for pair in zip(whole, expected, strict=True)) >= (28 if is_text else 32)
    assert sum(agree(*pair, 0.1) for pair in zip(halved, expected, strict=True)) >= (4 if is_text else 32)
    assert "one text at a time" not in server.log()
    assert [kinds_of(server, step_of(name, ending)) for ending in ("gpu", "bf16")] == [["KIND_GPU"]] * 2
