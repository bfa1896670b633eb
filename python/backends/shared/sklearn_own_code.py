"""Tells a library's estimators, which answer row by row, from code that may sort or pool the rows."""

from __future__ import annotations

from typing import Any

from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import check_array

_LIBRARIES = {"sklearn", "imblearn", "category_encoders", "xgboost", "lightgbm", "catboost"}


def has_own_code(value: Any) -> bool:
    """Of an estimator, or of one of its attributes."""
    if isinstance(value, list | tuple):
        return any(map(has_own_code, value))
    if not hasattr(value, "fit"):
        return False
    if type(value).__module__.partition(".")[0] not in _LIBRARIES:
        return True
    if isinstance(value, FunctionTransformer):
        function = getattr(value.func, "func", value.func)  # It may be a partial one.
        # A ufunc, such as log1p, works on one element at a time. Gradient boosting has a step that only checks.
        return function not in (None, check_array) and type(function).__name__ != "ufunc"
    # The members of a forest are many, and copies of its parameter.
    return has_own_code([each for name, each in vars(value).items() if name != "estimators_"])
