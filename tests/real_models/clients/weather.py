"""The one tool and the one schema. Both are bounded, so that a model cannot ramble inside them."""

from typing import Literal

from pydantic import BaseModel

City = Literal["Paris", "Rome"]
Days = Literal[1, 2, 3]


class Forecast(BaseModel):
    """Gives the weather in a city."""

    city: City
    days: Days


def get_weather(city: City, days: Days) -> str:
    """Gives the weather in a city."""
    return f"{city}: sun for {days}."


FUNCTION = {
    "name": "get_weather",
    "description": Forecast.__doc__,
    "parameters": Forecast.model_json_schema(),
}
TOOL = {"type": "function", "function": FUNCTION}
BY_NAME = {"type": "function", "function": {"name": "get_weather"}}


def user(content):
    return {"role": "user", "content": content}
