"""Tiny models with the tensors of the hub's tasks. Each tells in its answer what it was given."""

from kit.models import model_source
from kit.repository import port, scheduling, step, write_model

OPTIONAL = "optional: true"
READ = """
    import json, re
    def given(name):
        tensor = pb.get_input_tensor_by_name(request, name)
        return [] if tensor is None else tensor.as_numpy().ravel().tolist()
    strings = lambda rows: np.array([[row] for row in rows], object)
    floats = lambda rows: np.array(rows, np.float32).reshape(len(rows), -1)
"""


def one(kind, name, data_type, extra=""):
    return port(kind, name, extra, data_type, "1")


def parameter(key, value):
    return f'parameters {{ key: "{key}" value {{ string_value: "{value}" }} }}'


def inputs(required, optional=""):
    ports = [one("input", name, "STRING") for name in required.split()]
    return "".join(ports + [one("input", name, "STRING", OPTIONAL) for name in optional.split()])


def outputs(strings="", floats=""):
    ports = [port("output", name, data_type="STRING") for name in strings.split()]
    return "".join(ports + [port("output", name, data_type="FP32") for name in floats.split()])


def write(repository, name, ports, body):
    write_model(repository, name, f'backend: "python" max_batch_size: 4 {ports}', model_source(READ + body))


def ranker(repository, gate=None):
    """A pipeline like the hub's, with no `truncate`. The logit is how often the query is in the text.

    With a `gate`, it makes the file GATE.reached, and waits for the file GATE.
    """
    ports = inputs("text", "query") + outputs("tokens", "score") + parameter("activation", "none")
    body = """
    texts = given("text")
    word = lambda at: {"id": len(at[0]), "text": at[0].decode(), "special": False, "start": at.start(), "stop": at.end()}
    first = {"id": 0, "text": "<s>", "special": True, "start": None, "stop": None}
    tokens = [json.dumps([first, *map(word, re.finditer(rb"[^ ]+", text))]) for text in texts]
    scores = [text.count(query) for text, query in zip(texts, given("query") or texts)]
    return reply(tokens=strings(tokens), score=floats(scores))
    """
    wait = f"""
    import os
    open("{gate}.reached", "w").close()
    while not os.path.exists("{gate}"):
        time.sleep(0.01)
    """
    write(repository, "ranker-step", ports, wait + body if gate else body)
    wiring = scheduling(step("ranker-step", {"text": "text", "query": "query"}, {"score": "score"}))
    ports = inputs("query text") + outputs(floats="score") + parameter("despina.split_batches", "true")
    write_model(repository, "ranker", f'platform: "ensemble" max_batch_size: 4096 {ports} {wiring}')


def reader(repository):
    """Its vector is the length of the text, of `truncate` and of `prompt_name`."""
    ports = inputs("text", "truncate prompt_name") + outputs(floats="embedding")
    ports += parameter("despina.prompt_names", "query,document") + parameter("despina.max_tokens", 256)
    body = """
    sizes = [len(b"".join(given(name)[:1])) for name in ("truncate", "prompt_name")]
    return reply(embedding=floats([[len(text), *sizes] for text in given("text")]))
    """
    write(repository, "reader", ports, body)


def classifiers(repository):
    """The scores of "text" and "pair" are their lengths."""
    ports = inputs("text", "text_pair") + port("output", "scores", 'label_filename: "labels"', "FP32", "2")
    body = """
    texts = given("text")
    return reply(scores=floats([[len(a), len(b)] for a, b in zip(texts, given("text_pair") or [""] * 4)]))
    """
    write(repository, "sorter", ports, body)
    (repository / "sorter/labels").write_text("text\npair\n")
    body = """
    entity = lambda text: {"entity_group": "MOON", "score": 0.5, "word": text, "start": 0, "end": len(text)}
    return reply(entities=strings([json.dumps([entity(text.decode())]) for text in given("text")]))
    """
    write(repository, "spotter", inputs("text") + outputs("entities"), body)


def viewer(repository):
    ports = inputs("image") + outputs("top_labels", "top_scores embedding")
    body = """
    sizes = [len(image) for image in given("image")]
    labels = np.array([[f"{size} bytes", "other"] for size in sizes], object)
    return reply(top_labels=labels, top_scores=floats([[0.9, 0.1]] * len(sizes)), embedding=floats(sizes))
    """
    write(repository, "viewer", ports, body)


def listener(repository):
    ports = inputs("audio", "language task") + one("input", "timestamps", "BOOL", OPTIONAL)
    ports += outputs("text segments detected_language", "duration")
    body = """
    (audio,) = given("audio")
    text = b" ".join([audio.hex().encode(), *given("task"), *given("language")]).decode()
    segments = [{"start": 0, "end": 1.5, "text": " a <b>"}, {"start": 59.9996, "end": 3661.25, "text": "c\\n\\nd"}]
    timed = json.dumps(segments if given("timestamps") else [])
    return reply(text=strings([text]), segments=strings([timed]), detected_language=strings(["en"]), duration=floats([3661.3]))
    """
    write(repository, "listener", ports, body)
