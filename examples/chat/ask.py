"""A streamed chat, a schema and a forced tool call, with OpenAI's own client: `python3 ask.py [HOST:PORT]`."""

import sys
from typing import Literal

from openai import OpenAI, pydantic_function_tool  # type: ignore[import-not-found, unused-ignore]
from pydantic import BaseModel  # type: ignore[import-not-found, unused-ignore]

address = sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:8000"
chat = OpenAI(base_url=f"http://{address}/v1", api_key="none").chat.completions

for chunk in chat.create(
    model="smollm2",
    messages=[{"role": "user", "content": "What is the capital of France?"}],
    temperature=0,
    stream=True,
):
    print(chunk.choices[0].delta.content or "", end="", flush=True)
print()


class Review(BaseModel):  # type: ignore[misc, unused-ignore]
    mood: Literal["happy", "angry"]
    stars: Literal[1, 2, 3, 4, 5]


# The server lets the model write only what fits the schema, so even a tiny one can be parsed.
answer = chat.parse(
    model="smollm2",
    messages=[{"role": "user", "content": "Rate this review: I love it, five stars!"}],
    temperature=0,
    response_format=Review,
)
print(answer.choices[0].message.parsed)


class Weather(BaseModel):  # type: ignore[misc, unused-ignore]
    """Gives the weather in a city."""

    city: Literal["Paris", "Rome", "Oslo"]


completion = chat.create(
    model="smollm2",
    messages=[{"role": "user", "content": "What is the weather in Rome?"}],
    temperature=0,
    tools=[pydantic_function_tool(Weather, name="get_weather")],
    tool_choice={"type": "function", "function": {"name": "get_weather"}},
)
for call in completion.choices[0].message.tool_calls or []:
    if call.type == "function":
        print(call.function.name, call.function.arguments)
