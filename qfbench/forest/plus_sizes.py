"""How the defaults of forest-plus follow the table. Imports no torch."""

import math
from typing import Any

from qfbench.features.crosses import MOST_CROSSES
from qfbench.kernels import LANES
from qfbench.task.table import Schema

LEAST_ROWS_FOR_LAYERS = 40_000
_LEAST_ROWS_FOR_FEW_MEMBERS = 100_000
_MOST_LEAF_VALUES = 32
_PASSES_OF_PATIENCE, _LEAST_PATIENCE = 16, 1000
_FULL_DECAY_ROWS, _FULL_SHRINK_ROWS = 2500, 5000
_LEAST_STEPS_UNVALIDATED, _MOST_STEPS_UNVALIDATED = 20, 100
# Predicting a row costs a third of training on it, so validation takes a fifteenth of the time.
_ROWS_PER_VALIDATED_ROW = 5


def layers_for(n_rows: int) -> int:
    if n_rows < LEAST_ROWS_FOR_LAYERS:
        return 1
    return 3 if n_rows < _LEAST_ROWS_FOR_FEW_MEMBERS else 6


def leaf_values(schema: Schema) -> int | None:
    return _MOST_LEAF_VALUES if schema.n_classes > _MOST_LEAF_VALUES else None


def deep_defaults(n_rows: int, schema: Schema, trees_per_member: int) -> dict[str, Any]:
    """For a model of several layers."""
    is_long = n_rows >= _LEAST_ROWS_FOR_FEW_MEMBERS
    return {
        "n_trees": (4 if is_long else 8) * trees_per_member,
        "depth": min(max(2 if is_long else 4, math.ceil(math.log2(max(1, schema.n_classes)))), 6),
        "stream_width": LANES * min(max(4, math.ceil(schema.n_classes / 8)), 16),
        "crosses": MOST_CROSSES,
        "learning_rate": 0.008 if is_long else 0.016,
        "cooldown": 0.5,
        "batch_size": 1024 if is_long else 512,
    }


def patience_for(n_rows: int, batch_size: int) -> int:
    return max(_LEAST_PATIENCE, _PASSES_OF_PATIENCE * n_rows // batch_size)


def steps_between_validations(n_rows: int, batch_size: int, validation_rows: int) -> int:
    """At most two passes. A long table validates at most 16 times in one."""
    two_passes = max(_LEAST_STEPS_UNVALIDATED, 2 * n_rows // batch_size)
    if n_rows < LEAST_ROWS_FOR_LAYERS:
        return min(two_passes, _MOST_STEPS_UNVALIDATED)
    rows_between = max(n_rows // 16, _ROWS_PER_VALIDATED_ROW * validation_rows)
    return min(two_passes, math.ceil(rows_between / batch_size))


def scaled_decay(decay: float, n_rows: int, n_layers: int, learning_rate: float) -> float:
    """More rows need less of it. Several layers shrink by as much at any learning rate."""
    if n_layers == 1:
        return decay * (_FULL_DECAY_ROWS / max(n_rows, _FULL_DECAY_ROWS))
    shrink = decay * _FULL_SHRINK_ROWS / max(n_rows, LEAST_ROWS_FOR_LAYERS)
    return min(shrink, 1) / learning_rate  # more would flip the weights' signs
