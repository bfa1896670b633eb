"""Opens a model file. Its content says what it is: XGBoost has written three formats under the same names."""

from __future__ import annotations

import codecs
import re
from pathlib import Path

import treelite
from fil_forest import Forest
from fil_lightgbm import load_lightgbm
from fil_settings import Settings
from fil_xgboost import load_xgboost

from triton_python_backend_utils import TritonModelException

# As in src/backends/fil/header.ts.
_XGBOOST = re.compile(rb'\s*\{(\s*"|L\0{7}.)learner', re.DOTALL)
_LIGHTGBM = re.compile(rb"tree\r?\nversion=")
_CHECKPOINT = re.compile(rb"[\1-\4]\0{3}.\0{3}.\0{3}", re.DOTALL)
_XGBOOST_BINARY = re.compile(rb"(binf)?.{137}\0{7}[a-z]+:[a-z]", re.DOTALL)


def load_forest(file: str, settings: Settings) -> Forest:
    try:
        return _load(file, settings)
    except (ValueError, OSError, treelite.TreeliteError) as error:
        # Treelite starts with the time and a place in its source, and may end with a stack.
        problem = re.sub(r"^\[[\d:]+\] \S+: ", "", str(error)).partition("\n")[0]
        raise TritonModelException(f"cannot load '{file}': {problem}") from None


def _load(file: str, settings: Settings) -> Forest:
    content = Path(file).read_bytes().removeprefix(codecs.BOM_UTF8)
    if _XGBOOST.match(content):
        return load_xgboost(content, settings)
    if _LIGHTGBM.match(content):
        return load_lightgbm(file, content)
    if _XGBOOST_BINARY.match(content):
        return Forest(treelite.frontend.load_xgboost_model_legacy_binary(file))
    if _CHECKPOINT.match(content):
        return _load_checkpoint(file, content[0], content[4])
    raise ValueError(
        "it is not an XGBoost, LightGBM or Treelite model. Write it with save_model, not with dump_model or pickle."
    )


def _load_checkpoint(file: str, major: int, minor: int) -> Forest:
    if (major, minor) < (3, 9):
        raise ValueError(f"it is from Treelite {major}.{minor}. Convert the model again with Treelite 4.")
    return Forest(treelite.Model.deserialize(file))
