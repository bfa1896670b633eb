import json

import openai

from .weather import BY_NAME, Forecast, get_weather, user

TOOLS = [openai.pydantic_function_tool(Forecast, name="get_weather")]


def strict_client(url):
    """It checks every answer and event against the library's own types."""
    return openai.OpenAI(base_url=url, api_key="none", max_retries=0, _strict_response_validation=True)


class OpenAIChat:
    def __init__(self, url, model):
        self.api, self.model = strict_client(url).chat.completions, model

    def chat(self, question):
        return self._message([user(question)], False).content

    def stream(self, question):
        chunks = self.api.create(model=self.model, messages=[user(question)], stream=True)
        return [chunk.choices[0].delta.content or "" for chunk in chunks]

    def fill(self, question):
        completion = self.api.parse(model=self.model, messages=[user(question)], response_format=Forecast)
        return completion.choices[0].message.parsed

    def call(self, question, force, stream):
        message = self._message(
            [user(question)], stream, tools=TOOLS, tool_choice=BY_NAME if force else openai.omit
        )
        return [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls]

    def converse(self, question, follow_up, stream):
        messages = [user(question)]
        while (message := self._message(messages, stream, tools=TOOLS)).tool_calls:
            messages.append(message)
            for call in message.tool_calls:
                result = get_weather(**json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
        return message.content, self._message([*messages, message, user(follow_up)], stream).content

    def _message(self, messages, stream, **options):
        if not stream:
            return self.api.create(model=self.model, messages=messages, **options).choices[0].message
        with self.api.stream(model=self.model, messages=messages, **options) as events:
            return events.get_final_completion().choices[0].message


class OpenAIResponses:
    def __init__(self, url, model):
        self.api, self.model = strict_client(url).responses, model

    def chat(self, question):
        return self._response(question, False).output_text

    def stream(self, question):
        events = self.api.create(model=self.model, input=question, stream=True)
        return [event.delta for event in events if event.type == "response.output_text.delta"]

    def fill(self, question):
        return self.api.parse(model=self.model, input=question, text_format=Forecast).output_parsed

    def call(self, question, force, stream):
        choice = {"type": "function", "name": "get_weather"} if force else openai.omit
        response = self._response(question, stream, tools=self._tools(), tool_choice=choice)
        return [(call.name, json.loads(call.arguments)) for call in self._calls(response)]

    def converse(self, question, follow_up, stream):
        items = [user(question)]
        while calls := self._calls(response := self._response(items, stream, tools=self._tools())):
            items += response.output
            for call in calls:
                result = get_weather(**json.loads(call.arguments))
                items.append({"type": "function_call_output", "call_id": call.call_id, "output": result})
        return response.output_text, self._response(
            [*items, *response.output, user(follow_up)], stream
        ).output_text

    def _tools(self):
        return [{"type": "function", **tool["function"]} for tool in TOOLS]

    def _calls(self, response):
        return [item for item in response.output if item.type == "function_call"]

    def _response(self, items, stream, **options):
        if not stream:
            return self.api.create(model=self.model, input=items, **options)
        with self.api.stream(model=self.model, input=items, **options) as events:
            return events.get_final_response()
