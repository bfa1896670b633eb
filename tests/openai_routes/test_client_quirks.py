"""What particular client libraries need of an answer. `npm run test:models` runs the libraries themselves."""

import pytest
from openai_models import TEMPLATE, TEXT_PORTS, client_of

from kit.models import model_source
from kit.repository import write_model
from kit.server import running

CALL = '<tool_call>{"name": "add", "arguments": {"n": %d}}</tool_call>'
QUESTION = [{"role": "user", "content": "?"}]


def two_calls(repository):
    source = model_source(f"return reply(text_output=text({CALL % 1 + CALL % 2!r}))")
    folder = write_model(repository, "two_calls", f'backend: "python" {TEXT_PORTS}', source)
    (folder / "chat_template.jinja").write_text(TEMPLATE)


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with running(tmp_path_factory, [two_calls]) as server:
        yield client_of(server)


def test_calls_that_come_at_once_get_a_chunk_each_for_llama_index(api):
    tools = [{"type": "function", "function": {"name": "add"}}]
    chunks = api.chat.completions.create(model="two_calls", messages=QUESTION, tools=tools, stream=True)
    deltas = [chunk.choices[0].delta.tool_calls or [] for chunk in chunks]
    found = [[(call.index, call.function.arguments) for call in calls] for calls in deltas]
    assert found == [[(0, '{"n": 1}')], [(1, '{"n": 2}')], []]


def test_a_response_has_every_count_that_openais_types_require(api):
    details = api.responses.create(model="two_calls", input=QUESTION).usage.input_tokens_details
    assert (details.cached_tokens, details.cache_write_tokens) == (0, 0)
