"""A model's exceptions, as text."""

from __future__ import annotations

import os

_HOME = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_NOT_THE_MODELS = (
    os.path.join(_HOME, "despina_worker", ""),
    os.path.join(_HOME, "triton_python_backend_utils", ""),
    "<frozen importlib",
)
_MOST_PLACES = 30


class ModelFault(Exception):
    """The model breaks a rule. The message says it all, so no stack goes with it."""


def describe(error: BaseException) -> str:
    """In Triton's form: the exception first, then where it was raised, innermost first."""
    if isinstance(error, ModelFault):
        return str(error)
    places = []
    traceback = error.__traceback__
    while traceback is not None:
        code = traceback.tb_frame.f_code
        if not code.co_filename.startswith(_NOT_THE_MODELS):
            places.append(f"  {_real(code.co_filename)}({traceback.tb_lineno}): {code.co_name}")
        traceback = traceback.tb_next
    lines = [_summary(error)]
    if error.__cause__ is not None:
        lines.append(f"Caused by {_summary(error.__cause__)}")
    if places:
        lines += ["", "At:", *reversed(places[-_MOST_PLACES:])]
    return "\n".join(lines)


def _real(file: str) -> str:
    """A lone model file is served through a temporary folder of tracebacks."""
    return os.path.realpath(file) if os.path.isabs(file) else file


def _summary(error: BaseException) -> str:
    try:
        return f"{type(error).__name__}: {error}"
    except Exception:
        return type(error).__name__
