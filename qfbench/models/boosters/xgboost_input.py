"""Handing a split to XGBoost without ever holding its values whole."""

from collections.abc import Callable
from typing import Any

import xgboost

from qfbench.models.features import Encoded, Features, spans


class _ChunkIterator(xgboost.DataIter):
    def __init__(self, split: Encoded) -> None:
        super().__init__()
        self._split, self._spans = split, list(spans(split.table))
        self._next = 0

    def next(self, input_data: Callable[..., None]) -> bool:
        if self._next == len(self._spans):
            return False
        matrix, target = self._split.chunk(self._next)
        weights, types = self._split.weights, _types(self._split.features)
        weight = None if weights is None else weights[self._spans[self._next]]
        input_data(data=matrix, label=target, weight=weight, feature_types=types)
        self._next += 1
        return True

    def reset(self) -> None:
        self._next = 0


def binned(
    split: Encoded, threads: int, max_bin: Any = None, reference: xgboost.DMatrix | None = None
) -> xgboost.DMatrix:
    """About a byte a value. Columns go unnamed, as XGBoost refuses some names."""
    return xgboost.QuantileDMatrix(
        _ChunkIterator(split),
        ref=reference,
        max_bin=max_bin,
        nthread=threads,
        enable_categorical=True,
    )


def unbinned(split: Encoded, threads: int) -> xgboost.DMatrix:
    """For the tree methods that need the values themselves."""
    matrix, target = split.whole()
    types = _types(split.features)
    return xgboost.DMatrix(
        matrix,
        target,
        weight=split.weights,
        feature_types=types,
        nthread=threads,
        enable_categorical=True,
    )


def _types(features: Features) -> list[str]:
    return ["c" if column in features.native else "q" for column in range(features.width)]
