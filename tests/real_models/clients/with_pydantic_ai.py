import asyncio

from pydantic_ai import Agent, NativeOutput, direct
from pydantic_ai.messages import ModelRequest
from pydantic_ai.models import ModelRequestParameters, infer_model
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.tools import Tool, ToolDefinition

from .weather import Forecast, get_weather


class PydanticAI:
    """With the model class that `Agent("openai:NAME")` gets."""

    prefix = "openai"

    def __init__(self, url, model):
        self.url, self.name = url, model

    def chat(self, question):
        return asyncio.run(Agent(self._model()).run(question)).output

    def stream(self, question):
        async def pieces():
            async with Agent(self._model()).run_stream(question) as run:
                return [piece async for piece in run.stream_text(delta=True, debounce_by=None)]

        return asyncio.run(pieces())

    def fill(self, question):
        return asyncio.run(Agent(self._model(), output_type=NativeOutput(Forecast)).run(question)).output

    def fill_by_tool(self, question):
        """Its default for an output type, which requires a call. A tiny model may repeat one without end."""
        agent = Agent(self._model(), output_type=Forecast, model_settings={"parallel_tool_calls": False})
        return asyncio.run(agent.run(question)).output

    def call(self, question, force, stream):
        # With only one tool, it would send "required" in place of the name.
        tools = [Tool(get_weather).tool_def, ToolDefinition(name="get_time")]
        arguments = self._model(), [ModelRequest.user_text_prompt(question)]
        options = {
            "model_request_parameters": ModelRequestParameters(function_tools=tools),
            "model_settings": {"tool_choice": ["get_weather"]} if force else None,
        }

        async def response():
            if not stream:
                return await direct.model_request(*arguments, **options)
            async with direct.model_request_stream(*arguments, **options) as events:
                async for _ in events:
                    pass
                return events.get()

        return [(call.tool_name, call.args_as_dict()) for call in asyncio.run(response()).tool_calls]

    def converse(self, question, follow_up, stream):
        async def drain(_, events):
            async for _ in events:
                pass

        async def answers():
            agent = Agent(self._model(), tools=[get_weather])
            handler = drain if stream else None  # With one, a run streams.
            first = await agent.run(question, event_stream_handler=handler)
            second = await agent.run(
                follow_up, message_history=first.all_messages(), event_stream_handler=handler
            )
            return first.output, second.output

        return asyncio.run(answers())

    def _model(self):
        """A new one for each event loop."""
        return infer_model(
            f"{self.prefix}:{self.name}", lambda _: OpenAIProvider(base_url=self.url, api_key="none")
        )


class PydanticAIChat(PydanticAI):
    prefix = "openai-chat"
