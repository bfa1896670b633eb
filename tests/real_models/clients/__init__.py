"""Each client library, used as its own manual shows, behind one interface.

A client is made from a base URL and a model's name. It sets nothing else, except where a method says so.

    chat(question) -> the answer
    stream(question) -> its pieces
    fill(question) -> a Forecast, through the library's way to ask for a schema
    call(question, force, stream) -> the calls to get_weather as (name, arguments). `force` names the tool.
    converse(question, follow_up, stream) -> two answers. The first runs get_weather until the model is content.
"""
