"""What a fitted estimator knows of its columns. scikit-learn keeps their names, but not their types."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import FeatureUnion, Pipeline

# Where searches, calibrators, votes and the like keep the fitted estimators that get their input.
_WRAPPED = (
    "best_estimator_",
    "calibrated_classifiers_",
    "regressor_",
    "estimators_",
    "estimator_",
    "estimator",
    "_preprocessor",
)
# These read a column only through those estimators. A stack, a bag or somebody's class may read any.
_FORWARDERS = (
    FeatureUnion,
    GridSearchCV,
    RandomizedSearchCV,
    CalibratedClassifierCV,
    TransformedTargetRegressor,
)


@dataclass(frozen=True)
class Column:
    # Values that the estimator has seen there, of the column's type.
    values: tuple[object, ...] = ()
    # Whether it may refuse any other.
    is_categorical: bool = False
    is_text: bool = False
    is_used: bool = True

    def present_values(self) -> list[object]:
        return [value for value in self.values if value is not None and value == value]


def column_names(estimator: Any) -> list[str] | None:
    if isinstance(estimator, Pipeline):
        return column_names(_steps(estimator)[0])
    names = getattr(estimator, "feature_names_in_", None)
    return None if names is None else [str(name) for name in names]


def find_columns(estimator: Any, names: Sequence[str]) -> dict[str, Column]:
    if isinstance(estimator, Pipeline):
        return _through_steps(_steps(estimator), names)
    if isinstance(estimator, ColumnTransformer):
        found = [
            find_columns(transformer, _selected(selection, names))
            for _, transformer, selection in estimator.transformers_
            if transformer != "drop"
        ]
        return _merged(found, names)
    if isinstance(estimator, CountVectorizer | HashingVectorizer):
        return dict.fromkeys(names, Column(is_text=True))
    columns = dict.fromkeys(names, Column())
    if isinstance(categories := getattr(estimator, "categories_", None), list):
        return columns | {name: Column(tuple(each.tolist()), True) for name, each in zip(names, categories)}
    if isinstance(estimator, SimpleImputer) and hasattr(estimator, "statistics_"):
        fills = zip(names, estimator.statistics_.tolist())
        return columns | {name: Column((fill,)) for name, fill in fills if isinstance(fill, str)}
    inner = [find_columns(each, names) for each in _wrapped(estimator, len(names))]
    return _merged(inner if inner and isinstance(estimator, _FORWARDERS) else [columns, *inner], names)


def _steps(pipeline: Any) -> list[Any]:
    return [step for _, step in pipeline.steps if step not in (None, "passthrough")]


def _through_steps(steps: Sequence[Any], names: Sequence[str]) -> dict[str, Column]:
    """A later step tells of the columns that reach it under their names, as they do through an imputer."""
    first, *rest = steps
    columns = find_columns(first, names)
    passed = rest and (column_names(rest[0]) or _names_out(first, names))
    if passed:
        for name, later in _through_steps(rest, passed).items():
            own = name if name in columns else name.partition("__")[2]
            column = columns.get(own)
            if column and column.is_used and not (column.is_categorical or column.is_text) and later.is_used:
                columns[own] = max(column, later, key=_knowledge)
    return columns


def _names_out(step: Any, names: Sequence[str]) -> list[str]:
    try:
        return list(step.get_feature_names_out(column_names(step) or list(names)))
    except (AttributeError, TypeError, ValueError):
        return []  # Many steps cannot tell.


def _selected(selection: Any, names: Sequence[str]) -> list[str]:
    if isinstance(selection, slice):
        start, stop = selection.start, selection.stop
        if isinstance(start, str) or isinstance(stop, str):
            selection = slice(start and names.index(start), stop and names.index(stop) + 1)
        return list(names[selection])
    keys = np.atleast_1d(selection if np.isscalar(selection) else list(selection))
    return [str(name) for name in (np.array(names)[keys] if keys.dtype.kind in "biu" else keys)]


def _wrapped(estimator: Any, width: int) -> list[Any]:
    if isinstance(estimator, FeatureUnion):
        return [each for _, each in estimator.transformer_list if each != "drop"]
    for attribute in _WRAPPED:
        found = getattr(estimator, "__dict__", {}).get(attribute)
        if found is not None:
            inner = found if isinstance(found, list) else [found]
            if attribute == "calibrated_classifiers_":
                inner = [each.estimator for each in inner]
            return [each for each in inner if _takes(each, width)]
    return []


def _takes(estimator: Any, width: int) -> bool:
    """An unfitted one does not, nor one that gets only some of the columns."""
    if isinstance(estimator, Pipeline):
        return _takes(_steps(estimator)[0], width)
    is_vectorizer = isinstance(estimator, CountVectorizer | HashingVectorizer)
    return is_vectorizer or getattr(estimator, "n_features_in_", None) == width


def _merged(found: Sequence[dict[str, Column]], names: Sequence[str]) -> dict[str, Column]:
    unused = Column(is_used=False)
    return {
        name: max((each[name] for each in found if name in each), key=_knowledge, default=unused)
        for name in names
    }


def _knowledge(column: Column) -> tuple[bool, ...]:
    return column.is_used, column.is_text, column.is_categorical, bool(column.values)
