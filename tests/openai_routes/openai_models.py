"""Tiny models that follow the conventions of the OpenAI routes, and clients for them."""

import json

import openai

from kit.models import model_source
from kit.repository import DECOUPLED, port, scheduling, step, write_model

OPTIONAL = "optional: true"
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}"
    "{% if loop.first and m.role == 'assistant' %}{{ raise_exception('the user goes first') }}{% endif %}"
    "<{{ m.role }}>{{ m.content }}{% endfor %}{% if add_generation_prompt %}<assistant>{% endif %}"
)


def client_of(server, key="none"):
    # Strict, so that every answer is checked against the client's own types.
    return openai.OpenAI(
        base_url=f"{server.url}/v1", api_key=key, max_retries=0, timeout=30, _strict_response_validation=True
    )


def one(kind, name, data_type, extra=""):
    return port(kind, name, extra, data_type, "1")


TEXT_PORTS = one("input", "text_input", "STRING") + one("output", "text_output", "STRING")
COUNTS = one("output", "num_input_tokens", "UINT32") + one("output", "num_output_tokens", "INT64")
EMBEDDING_PORTS = one("input", "text", "STRING") + port("output", "embedding", data_type="FP32")


def vector(text):
    return [len(text), sum(text.encode()) % 97, 12]


def embedders(repository):
    """They answer as `vector` does, count words as tokens, and fail at "boom"."""
    source = model_source("""
        texts = [item.decode() for item in value(request, "text").flat]
        if "boom" in texts:
            return pb.InferenceResponse(error=pb.TritonError("went boom"))
        vectors = np.array([[len(t), sum(t.encode()) % 97, 12] for t in texts], np.float32)
        counts = np.array([[len(t.split())] for t in texts], np.int64)
        return reply(embedding=vectors[1:] if "lose" in texts else vectors, token_count=counts)
    """)
    ports = EMBEDDING_PORTS + one("output", "token_count", "INT64")
    shortens = 'parameters { key: "despina.matryoshka" value { string_value: "true" } }'
    write_model(repository, "embedder", f'backend: "python" max_batch_size: 4 {ports} {shortens}', source)
    write_model(repository, "unbatched", f'backend: "python" {EMBEDDING_PORTS}', source)
    wiring = step("embedder", {"text": "text"}, {"embedding": "embedding", "token_count": "token_count"})
    write_model(
        repository, "pipeline", f'platform: "ensemble" max_batch_size: 4 {ports} {scheduling(wiring)}'
    )


def parrot(repository):
    """In vLLM's style: streams its prompt, a byte a token. It fails at "!", and at "~" floods until cancelled."""
    config = (
        f'backend: "python" {DECOUPLED} {TEXT_PORTS} {COUNTS} {one("input", "sampling_parameters", "STRING")}'
    )
    source = model_source(
        """
        prompt, sender = value(request, "text_input")[0], request.get_response_sender()
        limit = json.loads(value(request, "sampling_parameters")[0])["max_tokens"]
        counts = dict(num_input_tokens=np.array([len(prompt)], np.uint32), num_output_tokens=np.array([1]))
        for byte in prompt[:limit]:
            if byte == ord("!"):
                sender.send(pb.InferenceResponse(error=pb.TritonError("went boom")))
                break
            sender.send(reply(text_output=np.array([bytes([byte])], object), **counts))
            while byte == ord("~") and not sender.is_cancelled():
                sender.send(reply(text_output=text("z" * 8000)))
                time.sleep(0.001)
        sender.send(flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
        """
    )
    folder = write_model(repository, "parrot", config, source)
    tokenizer = {"chat_template": TEMPLATE, "bos_token": {"content": "^"}}
    (folder.parent / "tokenizer_config.json").write_text(json.dumps(tokenizer))


def witnesses(repository):
    """They answer with their inputs as JSON. `tensors` is in TensorRT-LLM's style, and `bare` takes only a prompt."""
    source = model_source("""
        seen = {t.name(): t.as_numpy().tolist() for t in request.inputs()}
        return reply(text_output=text(json.dumps(seen, default=bytes.decode)), finish_reason=text("length"))
    """)
    tensors = [
        "max_batch_size: 2",
        one("input", "max_tokens", "INT32"),
        one("input", "top_p", "FP32"),
        one("input", "temperature", "FP32", OPTIONAL),
        one("input", "random_seed", "UINT64", OPTIONAL),
        one("input", "stream", "BOOL", OPTIONAL),
        one("input", "exclude_input_in_output", "BOOL", OPTIONAL),
        port("input", "stop_words", OPTIONAL, "STRING"),
        one("output", "finish_reason", "STRING"),
    ]
    extras = {
        "bare": "",
        "tensors": " ".join(tensors),
        "json": one("input", "sampling_parameters", "STRING", OPTIONAL),
    }
    for name, extra in extras.items():
        write_model(repository, name, f'backend: "python" {TEXT_PORTS} {extra}', source)
