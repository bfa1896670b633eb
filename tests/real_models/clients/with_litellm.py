import json

import litellm

from .weather import BY_NAME, TOOL, Forecast, get_weather, user

litellm.telemetry = False
litellm.disable_hf_tokenizer_download = True


class LiteLLM:
    def __init__(self, url, model):
        self.target = {"api_base": url, "api_key": "none", "model": f"openai/{model}"}

    def chat(self, question):
        return self._message([user(question)], False).content

    def stream(self, question):
        chunks = litellm.completion(**self.target, messages=[user(question)], stream=True)
        return [chunk.choices[0].delta.content or "" for chunk in chunks]

    def fill(self, question):
        return Forecast.model_validate_json(
            self._message([user(question)], False, response_format=Forecast).content
        )

    def call(self, question, force, stream):
        message = self._message(
            [user(question)], stream, tools=[TOOL], tool_choice=BY_NAME if force else None
        )
        return [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls]

    def converse(self, question, follow_up, stream):
        messages = [user(question)]
        while (message := self._message(messages, stream, tools=[TOOL])).tool_calls:
            messages.append(message)
            for call in message.tool_calls:
                result = get_weather(**json.loads(call.function.arguments))
                messages.append(
                    {"role": "tool", "tool_call_id": call.id, "name": call.function.name, "content": result}
                )
        return message.content, self._message([*messages, message, user(follow_up)], stream).content

    def _message(self, messages, stream, **options):
        answer = litellm.completion(**self.target, messages=messages, stream=stream, **options)
        return (litellm.stream_chunk_builder(list(answer)) if stream else answer).choices[0].message
