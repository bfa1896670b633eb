"""Completes a text and streams a chat, with OpenAI's own client: `python3 examples/chat/ask.py [HOST:PORT]`."""

import sys

from openai import OpenAI  # type: ignore[import-not-found, unused-ignore]

address = sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:8000"
client = OpenAI(base_url=f"http://{address}/v1", api_key="none")

# The client warns that OpenAI has deprecated this route. Despina keeps it.
prompt = "One, two, three,"
completion = client.completions.create(model="smollm2", prompt=prompt, temperature=0, max_tokens=3)
print(prompt + completion.choices[0].text)

for chunk in client.chat.completions.create(
    model="smollm2",
    messages=[{"role": "user", "content": "What is the capital of France?"}],
    temperature=0,
    max_tokens=7,
    stream=True,
):
    print(chunk.choices[0].delta.content or "", end="", flush=True)
print()
