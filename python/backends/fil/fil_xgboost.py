"""XGBoost's JSON and UBJSON files, with what Treelite would refuse or overlook put right."""

from __future__ import annotations

import json
from typing import Any

import numpy as np
import treelite
from fil_forest import Forest
from fil_settings import Settings
from fil_ubjson import parse_ubjson

from triton_python_backend_utils import Logger


def load_xgboost(content: bytes, settings: Settings) -> Forest:
    try:
        document = parse_ubjson(content) if content.startswith(b"{L") else json.loads(content)
        names = document["learner"].get("feature_names", [])
        _edit(document["learner"], settings)
    except (json.JSONDecodeError, EOFError, LookupError, TypeError) as error:
        raise ValueError(f"it is cut short or damaged ({error}). Copy or save it again.") from None
    text = json.dumps(document, default=np.ndarray.tolist)
    del document
    try:
        trees = treelite.frontend.from_xgboost_json(text, allow_unknown_field=settings.allows_unknown_fields)
    except treelite.TreeliteError as error:
        if "Handler error" not in str(error):
            raise
        raise ValueError(
            f"it has a field or a value that Treelite {treelite.__version__} does not know. If a newer XGBoost "
            "wrote it, upgrade Treelite or set the parameter xgboost_allow_unknown_field."
        ) from None
    return Forest(trees, names)


def _edit(learner: dict[str, Any], settings: Settings) -> None:
    booster = learner["gradient_booster"]
    if booster["name"] == "gblinear":
        raise ValueError("it is a linear model (gblinear), with no trees. Call XGBoost from a Python model.")
    model = booster.get("gbtree", booster)["model"]
    # The names of a DataFrame's categories, which Treelite refuses. Requests hold their codes.
    model.pop("cats", None)

    # After early stopping, scikit-learn's wrappers predict with the best round. A Booster uses all.
    attributes = learner.get("attributes", {})
    if "scikit_learn" not in attributes or "best_iteration" not in attributes:
        return
    rounds = int(attributes["best_iteration"]) + 1
    count = _trees_in(rounds, learner, model)
    if count >= len(model["trees"]):
        return
    if settings.as_triton:
        Logger.log_warn(
            f"model '{settings.model}' uses all of its trees, as in Triton, but XGBoost's predict stops at the "
            f"best round. To get those results, save model.get_booster()[:{rounds}]."
        )
        return
    model["gbtree_model_param"]["num_trees"] = str(count)
    for owner, key, kept in (
        (model, "trees", count),
        (model, "tree_info", count),
        (model, "iteration_indptr", rounds + 1),
        (booster, "weight_drop", count),
    ):
        if key in owner:
            owner[key] = owner[key][:kept]


def _trees_in(rounds: int, learner: dict[str, Any], model: dict[str, Any]) -> int:
    if "iteration_indptr" in model:
        return int(model["iteration_indptr"][: rounds + 1][-1])
    # Before XGBoost 2.
    sizes = {**learner["learner_model_param"], **model["gbtree_model_param"]}
    groups = max(int(sizes["num_class"]), int(sizes.get("num_target", 1)))
    return rounds * groups * int(sizes.get("num_parallel_tree", 1))
