"""Prints the public names of triton_python_backend_utils, with the parameters of those that are called."""

import inspect

import triton_python_backend_utils as utils

SPECIAL = ("__init__", "__dlpack__", "__dlpack_device__")
# Only the worker uses these.
INTERNAL = (
    "InferenceResponseSender.__init__",
    "InferenceTrace.__init__",
    "Metric.__init__",
)


def shown(name, value):
    if not inspect.isroutine(value):
        return name
    parameters = [each for each in inspect.signature(value).parameters.values() if each.name != "self"]
    words = [each.name + ("" if each.default is each.empty else "?") for each in parameters]
    return f"{name}({', '.join(words)})"


for name in utils.__all__:
    value = getattr(utils, name)
    print(shown(name, value))
    for owner in value.__mro__ if inspect.isclass(value) else []:
        if not owner.__module__.startswith(utils.__name__):
            continue
        for member in {*vars(owner), *getattr(owner, "__members__", [])}:
            if (member in SPECIAL or not member.startswith("_")) and f"{name}.{member}" not in INTERNAL:
                print(shown(f"{name}.{member}", getattr(value, member)))
