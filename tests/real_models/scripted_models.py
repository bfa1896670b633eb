"""Models whose answers are known, for what a real one of 135M parameters cannot be trusted to do."""

from kit.gguf_models import CHATML, write_scripted
from kit.models import model_source
from kit.repository import DECOUPLED, port, write_model

GREETING = "Hello from Neptune ♆"
REASONING = "Two cities, so two calls."
CALLS = [("get_weather", {"city": "Paris", "days": 1}), ("get_weather", {"city": "Rome", "days": 2})]

TEXT_PORTS = port("input", "text_input", "", "STRING", "1") + port("output", "text_output", "", "STRING", "1")
THINKING_TEMPLATE = CHATML.replace(
    "{{ m.content }}",
    "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}",
)
CALL_PIECES = [
    '<tool_call>\n{"name": "get_weather", "arguments": {"city": "Pa',
    'ris", "days": 1}}\n</tool_call>',
    '\n<tool_call>\n{"name": "get_weather", "arguments": {"city": "Ro',
    'me", "days": 2}}\n</tool_call>',
]

# It calls the tool if it has one and repeats the results. Asked to recall, it gives the earlier turns of its prompt.
SCRIPT = f"""
import re
prompt = value(request, "text_input")[0].decode()
turns = re.findall(r"<\\|im_start\\|>(\\w+)\\n(.*?)<\\|im_end\\|>", prompt, re.DOTALL)
results = re.findall(r"<tool_response>\\n(.*?)\\n</tool_response>", turns[-1][1])
if turns[-1][1] == "Recall":
    earlier = [(role, said.replace("<", "[")) for role, said in turns[:-1] if role != "system"]
    answer = json.dumps(earlier)
elif results:
    answer = " ".join(results)
elif "get_weather" in prompt:
    answer = {"".join(CALL_PIECES)!r}
else:
    answer = {GREETING!r}
"""
STREAM = f"""
if answer.startswith("<tool_call>"):
    answer = "<think>{REASONING}</think>" + answer
sender, data = request.get_response_sender(), answer.encode()
for at in range(0, len(data), 4):
    sender.send(reply(text_output=np.array([data[at : at + 4]], object)))
sender.send(flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
"""


def least(repository):
    """The least model of docs/clients/openai.md: it has no settings and no counts, and does not stream."""
    source = model_source(SCRIPT + "return reply(text_output=text(answer))")
    folder = write_model(repository, "least", f'backend: "python" {TEXT_PORTS}', source)
    (folder / "chat_template.jinja").write_text(CHATML)


def thinker(repository):
    """Like `least`, but it streams four bytes at a time, and reasons before it calls."""
    config = f'backend: "python" {DECOUPLED} {TEXT_PORTS}'
    folder = write_model(repository, "thinker", config, model_source(SCRIPT + STREAM))
    (folder / "chat_template.jinja").write_text(THINKING_TEMPLATE)


def caller(repository):
    """A GGUF model that always reasons and calls, so that its calls pass through the grammar for `auto`."""
    pieces = ["<think>", REASONING, "</think>", *CALL_PIECES]
    write_scripted(
        repository / "caller/1/model.gguf", pieces, THINKING_TEMPLATE, controls=("<think>", "</think>")
    )
