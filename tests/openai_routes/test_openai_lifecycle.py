"""The OpenAI routes while models and the server come and go, and behind a key."""

import shutil
import signal

import openai
import pytest
import requests
from openai_models import EMBEDDING_PORTS, TEXT_PORTS, client_of, parrot

from kit.flags import EXPLICIT
from kit.metrics import metric
from kit.models import model_source
from kit.repository import scheduling, step, write_model
from kit.rest import control, index, load, unload
from kit.task_models import ranker
from kit.waiting import PATIENCE, later, until

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")


def said(api, model="parrot"):
    messages = [{"role": "user", "content": "hi"}]
    return api.chat.completions.create(model=model, messages=messages).choices[0].message.content


def test_a_template_is_the_one_that_was_there_at_the_load(repository, serve):
    parrot(repository)
    server = serve(EXPLICIT, "--load-model=parrot")
    api, folder = client_of(server), repository / "parrot"
    # As Notepad saves it.
    (folder / "chat_template.jinja").write_bytes(
        b"\xef\xbb\xbf{% if true %}\r\n{{ bos_token }}\r\nnew{% endif %}\r\n"
    )
    assert said(api) == "^<user>hi<assistant>"
    load(server, "parrot")
    assert said(api) == "^\nnew"

    (folder / "1/chat_template.jinja").write_text("{% if %}")
    load(server, "parrot")
    with pytest.raises(openai.InternalServerError, match="chat template of model 'parrot' cannot be used"):
        said(api)
    assert api.completions.create(model="parrot", prompt="ok").choices[0].text == "ok"

    (folder / "1/chat_template.jinja").write_text("{{ messages[0].content | upper }}")
    load(server, "parrot")
    shutil.rmtree(folder)
    assert said(api) == "HI"
    unload(server, "parrot")
    assert list(api.models.list()) == []


def test_an_ensemble_has_its_own_template_and_a_key_guards_it(repository, serve):
    source = model_source('return reply(text_output=value(request, "text_input"))')
    write_model(repository, "copy", f'backend: "python" {TEXT_PORTS}', source)
    wiring = scheduling(step("copy", {"text_input": "text_input"}, {"text_output": "text_output"}))
    folder = write_model(repository, "outer", f'platform: "ensemble" {TEXT_PORTS} {wiring}')
    (folder / "tokenizer_config.json").write_text(
        '{"chat_template": [{"name": "default", "template": "outer"}]}'
    )
    (repository / "copy/tokenizer_config.json").write_text("{")
    server = serve("--http-restricted-api=inference,model-repository:Authorization=Bearer moon")

    assert said(client_of(server, "moon"), "outer") == "outer"
    with pytest.raises(openai.InternalServerError, match=r"tokenizer_config\.json is not valid JSON"):
        said(client_of(server, "moon"), "copy")
    for call in (lambda api: said(api, "outer"), lambda api: api.models.list()):
        with pytest.raises(openai.PermissionDeniedError) as refusal:
            call(client_of(server, "sun"))
        assert refusal.value.type == "invalid_request_error"


def test_a_shutdown_finishes_every_text_of_an_accepted_request(repository, serve, tmp_path):
    source = model_source(f"""
        import os
        while not os.path.exists({str(tmp_path / "go")!r}):
            time.sleep(0.01)
        return reply(embedding=np.array([len(value(request, "text")[0])], np.float32))
    """)
    write_model(repository, "slow", f'backend: "python" {EMBEDDING_PORTS}', source)
    server = serve()
    texts = ["a" * size for size in range(200)]
    api = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)
    answer = later(api.embeddings.create, model="slow", input=texts)
    until(lambda: metric(server, "nv_inference_pending_request_count", model="slow") == [199])
    lines = len(server.log())
    server.process.send_signal(signal.SIGTERM)
    until(lambda: len(server.log()) > lines, what="the shutdown to begin")
    (tmp_path / "go").touch()
    assert [item.embedding for item in answer.result(PATIENCE).data] == [[size] for size in range(200)]
    assert server.process.wait(PATIENCE) == 0


def test_a_shutdown_between_cutting_documents_and_ranking_them_loses_nothing(repository, serve, tmp_path):
    ranker(repository, gate=tmp_path / "go")
    server = serve()
    body = {"query": "moon", "documents": ["moon moon moon"], "max_tokens_per_doc": 2}
    answer = later(requests.post, f"{server.url}/v2/rerank", json=body, timeout=PATIENCE)
    until((tmp_path / "go.reached").exists)
    lines = len(server.log())
    server.process.send_signal(signal.SIGTERM)
    until(lambda: len(server.log()) > lines, what="the shutdown to begin")
    (tmp_path / "go").touch()
    assert answer.result(PATIENCE).json().get("results") == [{"index": 0, "relevance_score": 2}]
    assert server.process.wait(PATIENCE) == 0


def test_an_unload_or_a_reload_between_cutting_and_ranking_loses_nothing(repository, serve, tmp_path):
    ranker(repository, gate=tmp_path / "go")
    server = serve(EXPLICIT, "--load-model=ranker")
    body = {"model": "ranker", "query": "moon", "documents": ["moon moon moon"], "max_tokens_per_doc": 2}

    def reload():
        source = repository / "ranker-step/1/model.py"
        source.write_text(source.read_text().replace("text.count(query)", "10 * text.count(query)"))
        load(server, "ranker-step")

    for change, score in ((reload, 2), (lambda: control(server, "unload", "ranker-step"), 20)):
        answer = later(requests.post, f"{server.url}/v2/rerank", json=body, timeout=PATIENCE)
        until((tmp_path / "go.reached").exists)
        change()
        (tmp_path / "go").touch()
        assert answer.result(PATIENCE).json().get("results") == [{"index": 0, "relevance_score": score}]
        for name in ("go", "go.reached"):
            (tmp_path / name).unlink()
    until(lambda: {row["state"] for row in index(server)} == {"UNAVAILABLE"})
