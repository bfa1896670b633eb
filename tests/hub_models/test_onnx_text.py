"""Small networks with real tokenizers, exported to ONNX, beside sentence-transformers and transformers."""

import json

import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from kit.command import finish, serving, start
from kit.rest import infer, outputs, statistics, tensor

SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
PROMPTS = {"query": "Find the moon: ", "document": ""}
TEXTS = [
    "Despina",
    "Ève saw Zürich, 海王星 and 👩‍🚀 in İzmir.",
    "  Two  spaces,\ta tab and a line\n",
    "The rings of Neptune are dark and thin. " * 30,
]
LABELS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC", "MISC"]
TAGGERS = {"bert": "google-bert/bert-base-cased", "roberta": "FacebookAI/roberta-base"}


class Exported(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask, position_ids=None, key=None, value=None):
        if key is None:
            return self.model(input_ids=input_ids, attention_mask=attention_mask)[0]
        # By hand, because transformers' own mask cannot be traced.
        seen = torch.arange(attention_mask.shape[1]) <= position_ids[:, None, :, None]
        mask = (~(seen & attention_mask[:, None, None].bool())).float() * -1e9
        cache = transformers.DynamicCache([(key, value)])
        return self.model(input_ids, mask, position_ids, past_key_values=cache)[0]


def export(model, folder, output, caches=()):
    ones = torch.ones((2, 3), dtype=torch.int64)
    inputs = {"input_ids": ones, "attention_mask": ones.clone()}
    if caches:
        inputs |= {"attention_mask": ones.repeat(1, 2), "position_ids": ones.clone()}
    axes = {name: {0: "n", 1: f"{name}_length"} for name in [*inputs, output]}
    inputs |= {name: torch.zeros(2, 2, 3, 8) for name in caches}
    torch.onnx.export(
        Exported(model).eval(),
        tuple(inputs.values()),
        folder / "model.onnx",
        input_names=list(inputs),
        output_names=[output],
        dynamic_axes=axes | {name: {0: "n", 2: "past"} for name in caches},
        dynamo=False,
    )


def save(kind, model_type, source, folder, **settings):
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    tokenizer.chat_template = None
    config = transformers.AutoConfig.for_model(
        model_type, vocab_size=len(tokenizer), initializer_range=0.5, **SMALL, **settings
    )
    model = kind.from_config(config, attn_implementation="eager").eval()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model, tokenizer


def embedder(folder, model_type, source, stages, caches=(), **options):
    model, _ = save(transformers.AutoModel, model_type, source, folder / "base")
    first = modules.Transformer(str(folder / "base"), max_seq_length=48)
    whole = SentenceTransformer(modules=[first, *stages], prompts=PROMPTS, device="cpu", **options)
    whole.save(str(folder), create_model_card=False)
    export(model, folder, "last_hidden_state", caches)
    return whole


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("onnx")


@pytest.fixture(scope="module")
def references(scratch):
    torch.manual_seed(0)
    stages = [
        modules.Pooling(16, ("cls", "max", "mean", "weightedmean"), include_prompt=False),
        modules.Dense(64, 24, activation_function=torch.nn.GELU(), use_residual=True),
        modules.Normalize(),
        modules.Dense(24, 12, bias=False),
        modules.Normalize(),
    ]
    made = {
        "encoder": embedder(scratch / "encoder", "bert", TAGGERS["bert"], stages, truncate_dim=8),
        "decoder": embedder(
            scratch / "decoder",
            "llama",
            "HuggingFaceTB/SmolLM2-135M-Instruct",
            [modules.Pooling(16, "lasttoken"), modules.Normalize()],
            caches=["past_key_values.0.key", "past_key_values.0.value"],
        ),
    }
    kind = transformers.AutoModelForTokenClassification
    for name, source in TAGGERS.items():
        model, tokenizer = save(kind, name, source, scratch / name, id2label=dict(enumerate(LABELS)))
        export(model, scratch / name, "logits")
        made[name] = transformers.pipeline(
            "token-classification", model, tokenizer=tokenizer, aggregation_strategy="simple", device="cpu"
        )
    return made


@pytest.fixture(scope="module")
def server(scratch, references):
    for name in references:
        finish(start("pull", scratch / name, scratch / "models", "--weights=onnx"))
    with serving(scratch / "models", scratch) as server:
        yield server.wait(timeout=120)


def ask(server, model, **columns):
    inputs = [tensor(name, "BYTES", [[text] for text in texts]) for name, texts in columns.items()]
    return outputs(infer(server, model, *inputs))


@pytest.mark.parametrize("prompt", PROMPTS)
@pytest.mark.parametrize("name", ["encoder", "decoder"])
def test_embeddings(server, references, name, prompt):
    # Lengths close enough to share a padded batch.
    texts = [*TEXTS, *("moon " * count for count in range(30, 40))] * 4
    found = ask(server, name, text=texts, prompt_name=[prompt] * len(texts))["embedding"]
    expected = references[name].encode(texts, prompt_name=prompt, batch_size=1)
    np.testing.assert_allclose(found, expected.ravel(), atol=1e-4)
    counts = statistics(server, f"{name}-onnx")
    assert counts["execution_count"] < counts["inference_count"]


@pytest.mark.parametrize("name", TAGGERS)
def test_entities(server, references, name):
    for text, found in zip(TEXTS, ask(server, name, text=TEXTS)["entities"], strict=True):
        expected = [
            {**each, "score": pytest.approx(each["score"], abs=1e-4)} for each in references[name](text)
        ]
        assert expected and json.loads(found) == expected
