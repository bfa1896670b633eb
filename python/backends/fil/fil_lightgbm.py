"""LightGBM's text files, with what Treelite would get wrong put right."""

from __future__ import annotations

import re
import tempfile

import treelite
from fil_forest import Forest

# Bits of a split's `decision_type`.
_CATEGORICAL, _MISSING_IS_ZERO, _MISSING_IS_NAN = 1, 4, 8
_SPLITS = re.compile(r"^(split_feature=(.*)\n(?:.+\n)*?decision_type=)(.*)", re.MULTILINE)


def load_lightgbm(file: str, content: bytes) -> Forest:
    text = content.decode(errors="replace").replace("\r\n", "\n")
    # Treelite would serve the trees that are there.
    if "\nend of trees" not in text:
        raise ValueError("it is cut short: the line 'end of trees' is missing. Copy or save it again.")
    if "\nis_linear=1" in text:
        raise ValueError("it has linear trees, which Treelite cannot run. Call LightGBM from a Python model.")
    text, zero_is_missing = _with_nan_as_missing(text)
    named = re.search(r"^feature_names=(?!Column_0\b)(.*)", text, re.MULTILINE)
    names = named[1].split() if named else []
    if not zero_is_missing:
        return Forest(treelite.frontend.load_lightgbm_model(file), names)
    # Without LightGBM, Treelite reads only files.
    with tempfile.NamedTemporaryFile("w") as copy:
        copy.write(text)
        copy.flush()
        return Forest(treelite.frontend.load_lightgbm_model(copy.name), names, zero_is_missing)


def _with_nan_as_missing(text: str) -> tuple[str, list[int]]:
    """Treelite ignores `zero_as_missing`. Such splits are made to expect NaN, and their features are returned."""
    with_zero: set[int] = set()
    without: set[int] = set()

    def rewrite(tree: re.Match[str]) -> str:
        kinds = [int(kind) for kind in tree[3].split()]
        for index, feature in enumerate(map(int, tree[2].split()[: len(kinds)])):
            if kinds[index] & (_MISSING_IS_ZERO | _CATEGORICAL) == _MISSING_IS_ZERO:
                kinds[index] ^= _MISSING_IS_ZERO | _MISSING_IS_NAN
                with_zero.add(feature)
            else:
                without.add(feature)
        return tree[1] + " ".join(map(str, kinds))

    text = _SPLITS.sub(rewrite, text)
    if with_zero & without:
        raise ValueError(
            "only some of its trees were trained with zero_as_missing. Call LightGBM from a Python model."
        )
    return text, sorted(with_zero)
