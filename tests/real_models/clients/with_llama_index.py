from llama_index.core.llms import ChatMessage
from llama_index.core.prompts import PromptTemplate
from llama_index.core.tools import FunctionTool
from llama_index.llms.openai_like import OpenAILike

from .weather import BY_NAME, Forecast, get_weather

TOOLS = [FunctionTool.from_defaults(get_weather)]


class LlamaIndex:
    def __init__(self, url, model):
        # It cannot know these two of a model that is not OpenAI's.
        abilities = {"is_chat_model": True, "is_function_calling_model": True}
        self.llm = OpenAILike(api_base=url, api_key="none", model=model, **abilities)

    def chat(self, question):
        return self.llm.chat([ChatMessage(question)]).message.content

    def stream(self, question):
        return [response.delta for response in self.llm.stream_chat([ChatMessage(question)])]

    def fill(self, question):
        return self.llm.structured_predict(Forecast, PromptTemplate(question))

    def call(self, question, force, stream):
        response = self._response([ChatMessage(question)], stream, tool_choice=BY_NAME if force else None)
        return [(call.tool_name, call.tool_kwargs) for call in self._calls(response)]

    def converse(self, question, follow_up, stream):
        messages = [ChatMessage(question)]
        while calls := self._calls(response := self._response(messages, stream)):
            messages.append(response.message)
            for call in calls:
                result = get_weather(**call.tool_kwargs)
                messages.append(
                    ChatMessage(result, role="tool", additional_kwargs={"tool_call_id": call.tool_id})
                )
        second = self._response([*messages, response.message, ChatMessage(follow_up)], stream)
        return response.message.content, second.message.content

    def _calls(self, response):
        return self.llm.get_tool_calls_from_response(response, error_on_no_tool_call=False)

    def _response(self, messages, stream, **options):
        ask = self.llm.stream_chat_with_tools if stream else self.llm.chat_with_tools
        response = ask(TOOLS, chat_history=messages, allow_parallel_tool_calls=True, **options)
        return list(response)[-1] if stream else response
