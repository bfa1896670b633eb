"""
Exact Shapley values of the raw score, as XGBoost's `pred_contribs` gives them. Treelite has none.

On the way to a leaf, each feature j lets through a share z[j] of the training data, and lets the row through
(o[j] = 1) or not (0). The leaf adds to feature i its value, times o[i] - z[i], times the integral from 0 to 1 of
the product over the other features of z[j] + (o[j] - z[j]) t. That is a polynomial, so Gauss's rule is exact.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from fil_forest import Forest, Table
from scipy import sparse

from triton_python_backend_utils import TritonModelException

# Rows are taken in steps, so that no array has many more elements than this.
_STEP_ELEMENTS = 1 << 20
_CATEGORICAL = 2
# By the values of Treelite's `Operator`.
_COMPARISONS = {1: np.equal, 2: np.less, 3: np.less_equal, 4: np.greater, 5: np.greater_equal}


class Explainer:
    def __init__(self, forest: Forest) -> None:
        self._forest = forest
        groups = np.arange(forest.targets * forest.classes).reshape(forest.targets, forest.classes)
        # The outputs to which each tree adds. An id of -1 stands for all.
        self._groups = [
            groups[slice(None) if target < 0 else target, slice(None) if kind < 0 else kind].reshape(-1)
            for target, kind in zip(forest.header("target_id"), forest.header("class_id"))
        ]
        self._trees = [_Tree(forest, index) for index in range(forest.trees.num_tree)]
        counts = np.bincount(np.concatenate([groups.ravel(), *self._groups])) - 1
        self._divisors = np.maximum(1, counts * forest.header("average_tree_output")[0])[:, None]
        self._base_scores = forest.header("base_scores")

    def explain(self, table: Table) -> Table:
        """By row, output and feature. After the features comes the expected score."""
        forest = self._forest
        table = forest.as_trees_see(table).astype(forest.trees.input_type)
        values = np.zeros((len(table), len(self._divisors), forest.features + 1))
        for tree, groups in zip(self._trees, self._groups):
            values[:, groups, -1] += tree.expected
            for start in range(0, len(table) if len(tree.features) else 0, tree.step_rows):
                rows = slice(start, start + tree.step_rows)
                values[rows, groups[:, None], tree.features] += tree.explain(table[rows])
        values /= self._divisors
        values[:, :, -1] += self._base_scores
        return values


class _Tree:
    """A slot is one feature on the way to one leaf. All leaves have as many slots, and spare ones have no effect."""

    def __init__(self, forest: Forest, index: int) -> None:
        accessor = forest.trees.get_tree_accessor(index)

        def field(name: str) -> Table:
            return np.array(accessor.get_field(name))

        self._splits = _Splits(field)
        left, right, feature = field("cleft"), field("cright"), field("split_index")
        has = {name: field(f"{name}_present")[:1].any() for name in ("data_count", "sum_hess")}
        if left[0] >= 0 and not any(has.values()):
            raise TritonModelException(
                "the model does not say how much training data reached each node, so it has no Shapley values. "
                "Remove the output 'treeshap_output'."
            )
        cover = field("data_count" if has["data_count"] else "sum_hess").astype(float)

        ways: dict[int, list[tuple[int, int]]] = {}
        pending: list[tuple[int, list[tuple[int, int]]]] = [(0, [])]
        while pending:
            node, way = pending.pop()
            if left[node] < 0:
                ways[node] = way
            else:
                pending += [(child, [*way, (node, child)]) for child in (left[node], right[node])]

        depth = max(1, *(len({feature[node] for node, _ in way}) for way in ways.values()))
        self._shares = np.ones((len(ways), depth))
        slot_features = np.full(self._shares.shape, -1)
        # A row leaves the way where it goes right and the way left, or the reverse: column 2 * node + went left.
        slots, wrong_turns = [], []
        for leaf, way in enumerate(ways.values()):
            places: dict[int, int] = {}
            for node, child in way:
                place = places.setdefault(feature[node], len(places))
                slot_features[leaf, place] = feature[node]
                self._shares[leaf, place] *= cover[child] / cover[node] if cover[node] else 0
                slots.append(leaf * depth + place)
                wrong_turns.append(2 * node + (child != left[node]))
        self._wrong_turns = sparse.csr_matrix(
            (np.ones(len(slots), np.float32), (slots, wrong_turns)), (self._shares.size, 2 * len(left))
        )

        leaves = list(ways)
        vector, begin, end = (field(f"leaf_vector{part}") for part in ("", "_begin", "_end"))
        values = (
            np.array([vector[begin[n] : end[n]] for n in leaves])
            if len(vector)
            else field("leaf_value")[leaves, None]
        )
        self.expected = self._shares.prod(axis=1) @ values

        used = np.flatnonzero(slot_features >= 0)
        self.features, columns = np.unique(slot_features.ravel()[used], return_inverse=True)
        shape = (len(self.features), self._shares.size)
        self._sums = sparse.vstack(
            [
                sparse.csr_matrix((output[used // depth].astype(float), (columns, used)), shape)
                for output in values.T
            ]
        )
        points, weights = np.polynomial.legendre.leggauss((depth + 1) // 2)
        self._rule = list(zip((points + 1) / 2, weights / 2))
        self.step_rows = max(1, _STEP_ELEMENTS // self._shares.size)

    def explain(self, table: Table) -> Table:
        """By row, output and each of `features`."""
        goes_left = self._splits.goes_left(table)
        turns = np.stack([~goes_left, goes_left], axis=1).reshape(-1, len(table))
        passes = (self._wrong_turns @ turns == 0).reshape(*self._shares.shape, len(table))
        shares = self._shares[:, :, None]
        gains = passes - shares
        integrals = np.zeros_like(gains)
        for point, weight in self._rule:
            # A factor is 0 only where its gain is.
            factors = np.maximum(shares + gains * point, 1e-300)
            integrals += weight * factors.prod(axis=1, keepdims=True) / factors
        sums: Table = self._sums @ (gains * integrals).reshape(-1, len(table))
        return sums.T.reshape(len(table), -1, len(self.features))


class _Splits:
    def __init__(self, field: Callable[[str], Table]) -> None:
        self._features = np.maximum(field("split_index"), 0)
        self._thresholds = field("threshold")[:, None]
        self._default_left = field("default_left").astype(bool)[:, None]
        operators = field("cmp")
        self._comparisons = [
            (compare, operators == code) for code, compare in _COMPARISONS.items() if code in operators
        ]
        listed, begin, end, go_right = (
            field(f"category_list{part}") for part in ("", "_begin", "_end", "_right_child")
        )
        self._categories = [
            (node, listed[begin[node] : end[node]], bool(go_right[node]))
            for node in np.flatnonzero(field("node_type") == _CATEGORICAL)
        ]

    def goes_left(self, table: Table) -> Table:
        """By node and row."""
        values = table.T[self._features]
        left = np.zeros(values.shape, bool)
        for compare, nodes in self._comparisons:
            left[nodes] = compare(values[nodes], self._thresholds[nodes])
        for node, listed, go_right in self._categories:
            left[node] = np.isin(np.floor(values[node]), listed) != go_right
        return np.where(np.isnan(values), self._default_left, left)
