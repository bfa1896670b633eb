"""Client libraries with their default settings, on SmolLM2-135M-Instruct and on scripted models."""

import json

import pytest
import requests
from clients.weather import TOOL, Forecast, user
from clients.with_ai_sdk import AiSdk
from clients.with_langchain import LangChain, LangChainResponses
from clients.with_litellm import LiteLLM
from clients.with_llama_index import LlamaIndex
from clients.with_openai import OpenAIChat, OpenAIResponses, strict_client
from clients.with_pydantic_ai import PydanticAI, PydanticAIChat
from llama_index.llms.openai_like import OpenAILike
from scripted_models import CALLS, GREETING, REASONING, caller, least, thinker

from kit.server import running

CLIENTS = [
    OpenAIChat,
    OpenAIResponses,
    LangChain,
    LangChainResponses,
    LlamaIndex,
    LiteLLM,
    PydanticAI,
    PydanticAIChat,
    AiSdk,
]
# The real model samples, so its tests assert the form of an answer and never its words.
QUESTION = "What is the capital of France?"
WEATHER = "What is the weather in Rome for 2 days?"

pytestmark = [
    pytest.mark.usefixtures("only_loopback"),
    # Pydantic says these of LiteLLM's own types.
    pytest.mark.filterwarnings("ignore:.*ReadOnly", "ignore:Pydantic serializer warnings"),
]
every_client = pytest.mark.parametrize("library", CLIENTS)
whole_and_streamed = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@pytest.fixture(scope="module")
def scripted(tmp_path_factory):
    with running(tmp_path_factory, [least, thinker, caller]) as server:
        yield server


@every_client
def test_it_chats_and_streams(library, smollm):
    client = library(f"{smollm.url}/v1", "smollm2")
    for answer in (client.chat(QUESTION), "".join(client.stream(QUESTION))):
        assert answer.strip() and "<|im_" not in answer


def test_llama_index_completes_when_it_is_not_told_that_the_model_chats(smollm):
    llm = OpenAILike(api_base=f"{smollm.url}/v1", api_key="none", model="smollm2")
    assert llm.complete("One, two, three,").text
    assert "".join(response.delta for response in llm.stream_complete("One, two, three,"))


@every_client
def test_it_gets_a_schema_filled(library, smollm):
    assert isinstance(library(f"{smollm.url}/v1", "smollm2").fill(WEATHER), Forecast)


@pytest.mark.parametrize("library", [PydanticAI, PydanticAIChat])
def test_pydantic_ai_gets_its_output_type_through_a_required_call(library, smollm):
    assert isinstance(library(f"{smollm.url}/v1", "smollm2").fill_by_tool(WEATHER), Forecast)


@every_client
@whole_and_streamed
def test_it_forces_a_call(library, stream, smollm):
    [(name, arguments)] = library(f"{smollm.url}/v1", "smollm2").call(WEATHER, True, stream)
    assert name == "get_weather"
    assert Forecast(**arguments).model_dump() == arguments


@every_client
def test_it_chats_and_streams_with_the_least_model(library, scripted):
    client = library(f"{scripted.url}/v1", "least")
    assert client.chat(QUESTION) == "".join(client.stream(QUESTION)) == GREETING


@every_client
def test_it_gets_each_piece_of_a_stream(library, scripted):
    pieces = library(f"{scripted.url}/v1", "thinker").stream(QUESTION)
    assert list(filter(None, pieces)) == ["Hell", "o fr", "om N", "eptu", "ne ", "♆"]


@every_client
@whole_and_streamed
def test_it_gets_the_calls_that_a_gguf_model_chooses(library, stream, scripted):
    assert library(f"{scripted.url}/v1", "caller").call(WEATHER, False, stream) == CALLS


@every_client
@whole_and_streamed
@pytest.mark.parametrize("model", ["least", "thinker"])
def test_it_runs_parallel_calls_and_sends_every_turn_back(library, stream, model, scripted):
    answer, recalled = library(f"{scripted.url}/v1", model).converse(WEATHER, "Recall", stream)
    assert answer == "Paris: sun for 1. Rome: sun for 2."

    turns = json.loads(recalled)
    assert [role for role, _ in turns] == ["user", "assistant", "user", "assistant"]
    question, calls, results, said = (text for _, text in turns)
    assert (question, said) == (WEATHER, answer)
    assert results.count("[tool_response>") == 2
    # Only some clients send reasoning back. None may send it as part of the answer.
    first, *lines = calls.removeprefix(f"[think>{REASONING}[/think>").splitlines()
    assert first == "[tool_call>"
    assert [tuple(json.loads(line).values()) for line in lines if line.startswith("{")] == CALLS


@pytest.mark.parametrize("model", ["thinker", "caller"])
def test_reasoning_is_kept_apart_from_the_answer(model, scripted):
    client = strict_client(f"{scripted.url}/v1")
    [choice] = client.chat.completions.create(model=model, messages=[user(WEATHER)], tools=[TOOL]).choices
    assert (choice.message.reasoning_content, choice.message.content) == (REASONING, None)
    assert choice.finish_reason == "tool_calls"

    tools = [{"type": "function", **TOOL["function"], "strict": False}]
    reasoning, *calls = client.responses.create(model=model, input=WEATHER, tools=tools).output
    assert (reasoning.type, reasoning.content[0].text) == ("reasoning", REASONING)
    assert [call.type for call in calls] == ["function_call"] * 2


def open_webui_tool(name, **properties):
    parameters = {"type": "object", "properties": properties}
    return {"type": "function", "function": {"name": name, "description": name, "parameters": parameters}}


# Written by hand in the manner of its own, which it offers in every chat: no argument, or optional ones.
OPEN_WEBUI_TOOLS = [
    open_webui_tool("get_current_timestamp"),
    open_webui_tool(
        "search_notes",
        count={"type": "integer", "default": 5, "description": "How many"},
        since={"anyOf": [{"type": "integer"}, {"type": "null"}], "default": None},
        tags={"type": "array", "items": {"type": "string"}},
    ),
]


def open_webui_chat(server, model, messages, tools=OPEN_WEBUI_TOOLS, **options):
    """The deltas of a chat's stream."""
    body = {"model": model, "messages": messages, "stream": True, "tools": tools, **options}
    answer = requests.post(f"{server.url}/v1/chat/completions", json=body)
    assert answer.status_code == 200, answer.text
    *events, last = answer.content.decode().removesuffix("\n\n").split("\n\n")
    assert last == "data: [DONE]"
    chunks = [json.loads(event.removeprefix("data: ")) for event in events]
    return [choice["delta"] for chunk in chunks for choice in chunk["choices"]]


def test_open_webuis_requests_work_on_the_least_model(scripted):
    def text(deltas):
        return "".join(delta.get("content", "") for delta in deltas)

    assert "least" in [model["id"] for model in requests.get(f"{scripted.url}/v1/models").json()["data"]]
    usage = {"stream_options": {"include_usage": True}}
    assert text(open_webui_chat(scripted, "least", [user(QUESTION)], **usage)) == GREETING

    deltas = open_webui_chat(scripted, "least", [user(WEATHER)], [*OPEN_WEBUI_TOOLS, TOOL])
    calls = [call for delta in deltas for call in delta.get("tool_calls", [])]
    results = [{"role": "tool", "tool_call_id": call["id"], "content": "Sun."} for call in calls]
    turns = [user(WEATHER), {"role": "assistant", "content": "", "tool_calls": calls}, *results]
    assert text(open_webui_chat(scripted, "least", turns)) == "Sun. Sun."

    title = {
        "model": "least",
        "messages": [user("Give a title.")],
        "stream": False,
        "max_completion_tokens": 1000,
    }
    answer = requests.post(f"{scripted.url}/v1/chat/completions", json=title).json()
    assert answer["choices"][0]["message"]["content"] == GREETING


def test_open_webuis_tools_are_taken_by_a_gguf_model(smollm):
    deltas = open_webui_chat(smollm, "smollm2", [user(QUESTION)], max_tokens=16)
    assert any(delta.get("content") or delta.get("tool_calls") for delta in deltas)
