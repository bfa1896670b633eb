"""Finds and unpickles an estimator."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys
import warnings
import zlib
from typing import Any

import joblib
import sklearn
from sklearn.exceptions import InconsistentVersionWarning

from triton_python_backend_utils import Logger, TritonModelException, get_model_dir

_FILES = ("model.joblib", "model.pkl")
_SEARCHED_BYTES = 2**24
_VERSION = re.compile(rb"_sklearn_version.{1,12}?(\d+\.\d+(?:\.\d+)?(?:rc\d+)?)", re.DOTALL)


@functools.cache
def load_estimator(filename: str) -> tuple[Any, str]:
    """The estimator, and a warning if another version of scikit-learn saved it."""
    path = _find(filename)
    # The estimator's own classes may lie beside it, where nothing is to be written.
    sys.path.append(os.path.dirname(path))
    sys.dont_write_bytecode = True
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", InconsistentVersionWarning)
        try:
            estimator = joblib.load(path)
        except Exception as error:
            raise _unreadable(path, error) from None
    if not (hasattr(estimator, "predict") or hasattr(estimator, "transform")):
        raise TritonModelException(
            f"'{path}' holds a {type(estimator).__name__}, which has neither predict nor transform. Save the "
            "fitted estimator or pipeline itself, with joblib.dump."
        )
    for warning in caught:
        if isinstance(warning.message, InconsistentVersionWarning):
            mismatch = _mismatch(path, warning.message.original_sklearn_version)
            Logger.log_warn(mismatch)
            return estimator, mismatch
    return estimator, ""


def _find(filename: str) -> str:
    paths = [os.path.join(get_model_dir(), name) for name in ([filename] if filename else _FILES)]
    for path in paths:
        if os.path.isfile(path):
            return path
    raise TritonModelException(
        f"unable to find '{paths[0]}'. Put the model there, or name it in 'default_model_filename'."
    )


def _unreadable(path: str, error: Exception) -> Exception:
    cause = f"{type(error).__name__}: {error}"
    version = _saved_by(path)
    if "__main__" in cause:
        remedy = "Define that in a module beside the file, import it from there to train, and save the model again."
    elif isinstance(error, ModuleNotFoundError) and not str(error.name).startswith(("sklearn", "numpy", "_")):
        return error  # The server adds the remedy.
    elif version and version != sklearn.__version__:
        remedy = _mismatch(path, version)
    else:
        remedy = (
            "It must be a whole file from joblib.dump or pickle.dump, saved with the packages that load it."
        )
    return TritonModelException(f"cannot load '{path}': {cause}\n{remedy}")


def _saved_by(path: str) -> str | None:
    """A load may fail before scikit-learn has seen the version."""
    with open(path, "rb") as file:
        data = file.read(_SEARCHED_BYTES)
    with contextlib.suppress(zlib.error):
        data = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(data, _SEARCHED_BYTES)
    match = _VERSION.search(data)
    return match[1].decode() if match else None


def _mismatch(path: str, version: str) -> str:
    return (
        f"'{path}' was saved by scikit-learn {version}, and this is {sklearn.__version__}, which may fail or "
        f"give other results. List scikit-learn=={version} and pandas in a requirements.txt beside the model, "
        "and start with --python-install-requirements."
    )
