"""Tools, schemas and reasoning on GGUF models: scripted ones for what a model chooses, random ones for what is forced."""

import json

import openai
import pytest

from kit.gguf_models import CHATML, write_random, write_scripted
from kit.llama_calls import configure
from kit.server import running

QUESTION = [{"role": "user", "content": "?"}]
SCHEMA = {
    "type": "object",
    "properties": {
        "city": {"enum": ["Paris", "Oslo"]},
        "days": {"type": "integer", "minimum": 1, "maximum": 9},
    },
    "required": ["city", "days"],
    "additionalProperties": False,
}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in ("rain", "wind")]
PARIS, OSLO = '{"city": "Paris", "days": 1}', '{"city": "Oslo", "days": 2}'
CALLED = [("rain", json.loads(PARIS)), ("wind", json.loads(OSLO))]


def template(call):
    calls = (
        "{% for c in m.tool_calls or [] %}" + call.replace("NAME", "{{ c.function.name }}") + "{% endfor %}"
    )
    return "{# <think> #}{{ (tools or []) | tojson }}" + CHATML.replace(
        "{{ m.content }}", "{{ m.content }}" + calls
    )


def xml(name, city, days):
    values = f"<parameter=city>\n{city}\n</parameter>\n<parameter=days>\n{days}\n</parameter>"
    return f"<tool_call>\n<function={name}>\n{values}\n</function>\n</tool_call>"


HERMES = [
    '<tool_call>\n{"name": "rain',
    f'", "arguments": {PARIS}}}\n</tool_',
    f'call>\n<tool_call>\n{{"name": "wind", "arguments": {OSLO}}}\n</tool_call>',
]
MODELS = {
    "described": (CHATML + "{# <think> #}", HERMES),
    "hermes": (template('<tool_call>{"name": "NAME"'), HERMES),
    "qwen": (
        template("<tool_call><function=NAME>"),
        [xml("rain", "Paris", 1), "\n" + xml("wind", "Oslo", 2)],
    ),
    "llama": (
        template('{"name": "NAME", "parameters": '),
        [f'{{"name": "rain", "parameters": {PARIS}}}', f'; {{"name": "wind", "parameters": {OSLO}}}'],
    ),
    "mistral": (
        template("[TOOL_CALLS]NAME[ARGS]"),
        ["[TOOL_CALLS]", f"rain[ARGS]{PARIS}", f"[TOOL_CALLS]wind[ARGS]{OSLO}"],
    ),
    "nemo": (
        template('[TOOL_CALLS][{"name": "NAME"'),
        [
            "[TOOL_CALLS]",
            f'[{{"name": "rain", "arguments": {PARIS}}}',
            f', {{"name": "wind", "arguments": {OSLO}}}]',
        ],
    ),
}
THOUGHT = ["<think>", "\nHm.", "\n</think>\n\n"]


def models(repository):
    for name, (source, pieces) in MODELS.items():
        path = repository / name / "1/model.gguf"
        configure(write_scripted(path, THOUGHT + pieces, source, controls=["[TOOL_CALLS]", "<think>"]))
        configure(
            write_random(repository / f"random-{name}/1/model.gguf", template=source.replace("<think>", ""))
        )
    configure(write_scripted(repository / "thinker/1/model.gguf", [*THOUGHT, '{"a"', ": 1}"], template("")))


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with running(tmp_path_factory, [models]) as server:
        url = f"{server.url}/v1"
        with openai.OpenAI(base_url=url, api_key="none", max_retries=0) as client:
            yield client


def calls_in(message):
    return [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls]


@pytest.mark.parametrize("model", MODELS)
def test_a_model_chooses_several_tools_after_reasoning(api, model):
    request = {"model": model, "messages": QUESTION, "tools": TOOLS}
    answer = api.chat.completions.create(**request)
    [choice] = answer.choices
    assert (choice.finish_reason, choice.message.content, choice.message.reasoning_content) == (
        "tool_calls",
        None,
        "Hm.",
    )
    assert calls_in(choice.message) == CALLED
    assert answer.usage.completion_tokens_details.reasoning_tokens == 2

    streamed = {}
    for chunk in api.chat.completions.create(**request, stream=True):
        for piece in chunk.choices[0].delta.tool_calls or []:
            streamed.setdefault(piece.index, [piece.function.name, ""])[1] += piece.function.arguments
    assert [(name, json.loads(text)) for name, text in streamed.values()] == CALLED

    results = [
        {"role": "tool", "tool_call_id": call.id, "content": "x" * 100} for call in choice.message.tool_calls
    ]
    later = api.chat.completions.create(**request | {"messages": [*QUESTION, choice.message, *results]})
    assert later.usage.prompt_tokens > answer.usage.prompt_tokens + 200


@pytest.mark.parametrize("model", MODELS)
def test_even_a_random_model_makes_a_valid_call_when_it_must(api, model):
    for seed, choice in enumerate(["required", TOOLS[1], "required", TOOLS[1]]):
        answer = api.chat.completions.create(
            model=f"random-{model}",
            messages=QUESTION,
            tools=TOOLS,
            tool_choice=choice,
            parallel_tool_calls=False,
            seed=seed,
            temperature=2,
        )
        [(name, arguments)] = calls_in(answer.choices[0].message)
        assert name in (["rain", "wind"] if choice == "required" else ["wind"])
        assert (
            list(arguments) == ["city", "days"]
            and arguments["city"] in ("Paris", "Oslo")
            and 1 <= arguments["days"] <= 9
        )


def test_with_none_a_call_is_only_text(api):
    [choice] = api.chat.completions.create(
        model="hermes", messages=QUESTION, tools=TOOLS, tool_choice="none"
    ).choices
    assert (choice.finish_reason, choice.message.tool_calls, choice.message.content) == (
        "stop",
        None,
        "".join(HERMES),
    )


def test_a_format_applies_after_reasoning_and_beside_tools(api):
    for tools in ([], TOOLS):
        answer = api.chat.completions.create(
            model="thinker", messages=QUESTION, tools=tools, response_format={"type": "json_object"}
        )
        message = answer.choices[0].message
        assert (message.reasoning_content, message.content) == ("Hm.", '{"a": 1}')


def test_a_keyword_that_cannot_be_enforced_is_refused_only_where_that_is_promised(api):
    schema = {"type": "object", "properties": {"a": {"type": "array", "uniqueItems": True}}}
    request = {"model": "random-hermes", "messages": QUESTION, "max_tokens": 1}
    with pytest.raises(openai.BadRequestError, match="uniqueItems"):
        api.chat.completions.create(
            **request, response_format={"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}
        )
    tool = {"name": "f", "parameters": schema}
    with pytest.raises(openai.BadRequestError, match="uniqueItems"):
        api.chat.completions.create(
            **request, tools=[{"type": "function", "function": tool | {"strict": True}}]
        )
    assert (
        api.chat.completions.create(
            **request, tools=[{"type": "function", "function": tool}]
        ).usage.completion_tokens
        == 1
    )


def test_a_response_streams_its_items_and_takes_them_back(api):
    request = {"model": "hermes", "tools": [{"type": "function", **tool["function"]} for tool in TOOLS]}
    with api.responses.stream(**request, input="?") as stream:
        numbers = [event.sequence_number for event in stream]
        response = stream.get_final_response()
    assert numbers == list(range(len(numbers)))
    thought, *calls = response.output
    assert (thought.content[0].text, [(c.name, json.loads(c.arguments)) for c in calls]) == ("Hm.", CALLED)

    results = [{"type": "function_call_output", "call_id": call.call_id, "output": "dry"} for call in calls]
    references = [{"type": "item_reference", "id": item.id} for item in response.output]
    whole, referred = (
        api.responses.create(**request, input=[*QUESTION, *items, *results])
        for items in (response.output, references)
    )
    assert referred.usage.input_tokens_details.cached_tokens == whole.usage.input_tokens - 1
    cut = api.responses.create(model="thinker", input="?", max_output_tokens=4)
    assert (cut.status, cut.incomplete_details.reason, cut.output_text) == (
        "incomplete",
        "max_output_tokens",
        '{"a"',
    )
