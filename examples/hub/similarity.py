"""Compares texts by their embeddings, with OpenAI's own client: `python3 examples/hub/similarity.py [HOST:PORT]`."""

import operator
import sys

from openai import OpenAI  # type: ignore[import-not-found, unused-ignore]

address = sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:8000"
client = OpenAI(base_url=f"http://{address}/v1", api_key="none")

question = "What circles the eighth planet?"
texts = ["The bread needs ten more minutes.", "Despina is a moon of Neptune."]
answer = client.embeddings.create(model="all-MiniLM-L6-v2", input=[question, *texts])
wanted, *vectors = (item.embedding for item in answer.data)
for index, vector in enumerate(vectors):
    cosine = sum(map(operator.mul, wanted, vector))  # The vectors have length 1.
    print(f"{cosine:5.2f} {texts[index]}")
