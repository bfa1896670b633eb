"""Tiny made-up checkpoints. What `pull` writes runs in this process, since each worker's start takes seconds."""

import json
import pickle
import runpy
import sys
from pathlib import Path

import huggingface_hub.constants
import numpy as np
import pytest
import torch
import transformers
from google.protobuf import json_format, text_format
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, Normalize, Pooling, Transformer
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from tritonclient.grpc.model_config_pb2 import ModelConfig

from kit.command import finish, start
from kit.server import CHECKOUT

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "moon", "of", "neptune", "rings", "small", "find"]
TEXTS = ["moon", "small moon of neptune", "rings of neptune", "rings " * 30 + "of neptune"]
SIZES = {"vocab_size": len(WORDS), "initializer_range": 0.5}
BERT = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
GPT = {"n_embd": 8, "n_layer": 1, "n_head": 2, "n_positions": 16, "bos_token_id": 2, "eos_token_id": 3}
TRUST = "--trust-remote-code"


def save(folder, architecture, settings=BERT, framed=True, shard="1GB", tokenizer=None, **config):
    backend = Tokenizer(models.WordLevel({word: at for at, word in enumerate(WORDS)}, "[UNK]"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    if framed:
        backend.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    special = {"pad_token": "[PAD]", "sep_token": "[SEP]"} if tokenizer is None else tokenizer
    wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, model_max_length=16, **special)
    wrapped.save_pretrained(folder)
    torch.manual_seed(0)
    network = getattr(transformers, architecture)
    model = network(network.config_class(**SIZES, **settings, **config)).eval()
    model.save_pretrained(folder, max_shard_size=shard)
    return model, wrapped


def save_sentence_model(folder):
    save(folder.with_name("encoder"), "BertModel")
    encoder = Transformer(str(folder.with_name("encoder")), max_seq_length=12)
    stages = [
        encoder,
        Pooling(8, "mean", include_prompt=False),
        Dense(8, 6, True, torch.nn.GELU()),
        Normalize(),
    ]
    prompts = {"query": "find small ", "document": "of "}
    model = SentenceTransformer(
        modules=stages, prompts=prompts, default_prompt_name="document", truncate_dim=4
    )
    model.save(str(folder), create_model_card=False)
    return model.eval()


def edit(file, change):
    content = json.loads(file.read_text())
    change(content)
    file.write_text(json.dumps(content))


def alone(model, tokenizer, text):
    with torch.inference_mode():
        return model(**tokenizer(text, truncation=True, return_tensors="pt"))


def close(found, expected):
    np.testing.assert_allclose(np.stack(found), np.stack(list(map(np.asarray, expected))), rtol=0, atol=1e-4)


class Pulled:
    def __init__(self, folder, *flags):
        repository = folder.with_name(f"models{len(flags)}")
        self.printed = finish(start("pull", folder, repository, "--name=m", *flags))
        step = repository / "m-transformers"
        parsed = text_format.Parse((step / "config.pbtxt").read_text(), ModelConfig())
        config = json_format.MessageToDict(parsed, preserving_proto_field_name=True)
        self.outputs = [each["name"] for each in config["output"]]
        self.model = runpy.run_path(str(step / "1/model.py"))["TritonPythonModel"]()
        self.model.initialize(
            {
                "model_name": "m",
                "model_config": json.dumps(config | {"instance_group": [{"count": 1}]}),
                "model_repository": str(step),
                "model_version": "1",
                "model_instance_kind": "CPU",
            }
        )

    def batch(self, rows):
        """A request for each row. Returns its outputs, or its error's message."""
        import triton_python_backend_utils as pb

        def request(row):
            inputs = [pb.Tensor(name, np.array([[text.encode()]], object)) for name, text in row.items()]
            return pb.InferenceRequest(model_name="m", inputs=inputs, requested_output_names=self.outputs)

        return [
            each.error().message()
            if each.has_error()
            else {tensor.name(): tensor.as_numpy()[0] for tensor in each.output_tensors()}
            for each in self.model.execute(list(map(request, rows)))
        ]

    def answers(self, output, texts=TEXTS, **more):
        return [each[output] for each in self.batch([{"text": text, **more} for text in texts])]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for path in ("python", "pipeline/python"):
        monkeypatch.syspath_prepend(CHECKOUT / path)
    # A model changes the first for its whole process.
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", huggingface_hub.constants.HF_HUB_OFFLINE)
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    return tmp_path / "tiny"


@pytest.fixture
def marker(tmp_path):
    return tmp_path / "ran"


def marking(marker):
    return f"import pathlib\npathlib.Path({str(marker)!r}).touch()\n"


def refusal(folder):
    return finish(start("pull", folder, folder.with_name("refused")), status=1)


def test_every_stage_and_prompt_is_the_librarys(folder):
    library = save_sentence_model(folder)
    pulled = Pulled(folder)
    rows = [{"text": text, **more} for text in TEXTS for more in ({}, {"prompt_name": "query"})]
    expected = [library.encode(row["text"], prompt_name=row.get("prompt_name")) for row in rows]
    *found, unknown = pulled.batch([*rows, {"text": "moon", "prompt_name": "lost"}])
    close([each["embedding"] for each in found], expected)
    assert len(expected[0]) == 4 and [each["token_count"][0] for each in found] == [4, 5, 7, 8, 6, 7, 12, 12]
    assert "query" in unknown and "document" in unknown


def test_an_encoder_in_a_folder_of_its_own(folder):
    library = save_sentence_model(folder)
    (folder / "0_Transformer").mkdir()
    for file in [*folder.glob("[ts]*.json"), folder / "config.json", folder / "model.safetensors"]:
        file.rename(folder / "0_Transformer" / file.name)
    edit(folder / "modules.json", lambda stages: stages[0].update(path="0_Transformer"))
    close(Pulled(folder).answers("embedding"), library.encode(TEXTS))


def test_a_bare_decoder_that_pads_on_the_left_with_no_token_gets_the_normalised_mean(folder):
    model, tokenizer = save(folder, "GPT2Model", GPT, framed=False, tokenizer={"padding_side": "left"})
    pulled = Pulled(folder)
    assert "takes their mean, normalised" in pulled.printed
    means = [alone(model, tokenizer, text).last_hidden_state[0].mean(0) for text in TEXTS]
    close(pulled.answers("embedding"), [mean / mean.norm() for mean in means])
    assert "without tokens" in pulled.batch([{"text": ""}])[0]


@pytest.mark.parametrize(
    ("architecture", "settings", "options", "is_batched"),
    [
        ("GPT2", GPT, {"framed": False, "tokenizer": {}}, False),
        ("GPT2", GPT, {"tokenizer": {"pad_token": "[PAD]", "padding_side": "left"}, "pad_token_id": 1}, True),
        ("XLNet", {"d_model": 8, "n_layer": 1, "n_head": 2, "d_inner": 8, "pad_token_id": 0}, {}, False),
        ("Bert", BERT, {"problem_type": "multi_label_classification", "shard": "2KB"}, True),
    ],
    ids=["no pad token", "left padding", "reads its last position", "multi-label, in shards"],
)
def test_scores_do_not_depend_on_neighbours(folder, architecture, settings, options, is_batched):
    model, tokenizer = save(
        folder, f"{architecture}ForSequenceClassification", settings, num_labels=3, **options
    )
    logits = torch.cat([alone(model, tokenizer, text).logits for text in TEXTS])
    pulled = Pulled(folder)
    close(pulled.answers("scores"), logits.sigmoid() if "problem_type" in options else logits.softmax(-1))
    assert (pulled.model.max_pass_tokens > 0) == is_batched


def test_a_text_that_breaks_the_network_fails_alone(folder):
    _, tokenizer = save(folder, "BertForSequenceClassification")
    tokenizer.add_tokens(["beyond"])  # The network has no vector for it.
    tokenizer.save_pretrained(folder)
    pulled = Pulled(folder)
    first, guilty, last = pulled.batch([{"text": text} for text in ("moon", "beyond", "rings")])
    assert "IndexError" in guilty
    close([first["scores"], last["scores"]], pulled.answers("scores", ["moon", "rings"]))


def test_windows_label_each_token_once(folder):
    save(folder, "BertForTokenClassification", id2label={0: "B-A", 1: "B-B"})
    counts = range(50)
    found = Pulled(folder).answers("entities", ["of " * count for count in counts])
    starts = [[each["start"] for each in json.loads(entities[0])] for entities in found]
    assert starts == [list(range(0, 3 * count, 3)) for count in counts]


def test_groups_waste_little_and_are_bounded(folder):
    from grouping import group_by_length

    assert group_by_length([200, 5, 6, 190, 7], 24, 2048) == [[1, 2, 4], [3, 0]]
    assert sorted(map(len, group_by_length([100] * 7 + [500], 24, 400))) == [1, 3, 4]


@pytest.mark.parametrize("task", ["classification", "token-classification"])
def test_a_checkpoint_without_its_head_is_refused(folder, task):
    save(folder, "BertModel")
    with pytest.raises(Exception, match=r"lacks 2 of the weights .* 'classifier\.bias'"):
        Pulled(folder, f"--task={task}")


def test_an_encoder_without_a_layer_is_refused(folder):
    save(folder, "BertModel")
    edit(folder / "config.json", lambda config: config.update(num_hidden_layers=2))
    with pytest.raises(Exception, match="would be random"):
        Pulled(folder)


@pytest.mark.parametrize("architecture", ["BertModel", "BertForSequenceClassification"])
def test_a_models_own_code_runs_only_if_trusted(folder, marker, architecture):
    save(folder, architecture)
    (folder / "own.py").write_text(
        f"{marking(marker)}import transformers\n"
        "class Config(transformers.BertConfig):\n    model_type = 'own'\n"
        f"class Model(transformers.{architecture}):\n    config_class = Config\n"
    )
    classes = {"AutoConfig": "own.Config", architecture.replace("BertFor", "AutoModelFor"): "own.Model"}
    classes["AutoModel"] = "own.Model"
    edit(folder / "config.json", lambda config: config.update(model_type="own", auto_map=classes))
    with pytest.raises(Exception, match=TRUST):
        Pulled(folder)
    assert not marker.exists()
    assert Pulled(folder, TRUST).answers("token_count", ["moon"]) == [3] and marker.exists()


@pytest.mark.parametrize("place", ["a local file", "another package"])
@pytest.mark.parametrize("setting", ["stage", "activation"])
def test_a_stage_imports_nothing_unless_trusted(folder, marker, monkeypatch, place, setting):
    save_sentence_model(folder)
    home = folder if place == "a local file" else folder.with_name("packages")
    home.mkdir(exist_ok=True)
    imports = f"from torch.nn import ReLU\nfrom {Normalize.__module__} import Normalize\n"
    (home / "marking.py").write_text(marking(marker) + imports)
    monkeypatch.syspath_prepend(folder.with_name("packages"))
    monkeypatch.delitem(sys.modules, "marking", raising=False)
    if setting == "stage":
        edit(folder / "modules.json", lambda stages: stages[-1].update(type="marking.Normalize"))
    else:
        edit(folder / "2_Dense/config.json", lambda dense: dense.update(activation_function="marking.ReLU"))
    assert TRUST in refusal(folder) and not marker.exists()
    if (place, setting) != ("a local file", "activation"):  # The library has no such thing.
        assert len(Pulled(folder, TRUST).answers("embedding")) == len(TEXTS) and marker.exists()


def test_pickled_weights_need_trust_and_even_then_run_nothing(folder, marker):
    model, tokenizer = save(folder, "BertForSequenceClassification")
    (folder / "model.safetensors").unlink()
    torch.save(model.state_dict(), folder / "pytorch_model.bin")
    assert TRUST in refusal(folder)
    close(
        Pulled(folder, TRUST).answers("scores", ["moon"]), alone(model, tokenizer, "moon").logits.softmax(-1)
    )

    class Marking:
        def __reduce__(self):
            return Path.touch, (marker,)

    torch.save({"weight": Marking()}, folder / "pytorch_model.bin")
    with pytest.raises(pickle.UnpicklingError):
        Pulled(folder, TRUST, "--task=classification")
    assert not marker.exists()


def test_a_stages_pickled_weights_need_trust(folder):
    save_sentence_model(folder)
    (folder / "2_Dense/model.safetensors").rename(folder / "2_Dense/pytorch_model.bin")
    assert TRUST in refusal(folder)
