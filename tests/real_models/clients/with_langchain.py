import functools
import operator

from langchain_core.tools import tool
from langchain_openai import ChatOpenAI

from .weather import Forecast, get_weather, user

TOOL = tool(get_weather)


class LangChain:
    options = ()

    def __init__(self, url, model):
        self.llm = ChatOpenAI(base_url=url, api_key="none", model=model, **dict(self.options))

    def chat(self, question):
        return self.llm.invoke(question).text

    def stream(self, question):
        return [chunk.text for chunk in self.llm.stream(question)]

    def fill(self, question):
        return self.llm.with_structured_output(Forecast).invoke(question)

    def call(self, question, force, stream):
        llm = self.llm.bind_tools([TOOL], tool_choice="get_weather" if force else None)
        return [(call["name"], call["args"]) for call in _message(llm, question, stream).tool_calls]

    def converse(self, question, follow_up, stream):
        llm, messages = self.llm.bind_tools([TOOL]), [user(question)]
        while (message := _message(llm, messages, stream)).tool_calls:
            messages += [message, *map(TOOL.invoke, message.tool_calls)]
        return message.text, _message(llm, [*messages, message, user(follow_up)], stream).text


class LangChainResponses(LangChain):
    options = (("use_responses_api", True),)


def _message(llm, messages, stream):
    return functools.reduce(operator.add, llm.stream(messages)) if stream else llm.invoke(messages)
