"""The forests as scikit-learn estimators. `forest.settings` has each parameter's range.

They are dataclasses because scikit-learn wants an `__init__` that only stores each named parameter.
"""

from dataclasses import dataclass
from typing import Any, Literal

from qfbench.estimators.base import Classification, Regression, SoftTreesEstimator

#: The value follows the size of the table.
Auto = Literal["auto"]


@dataclass(kw_only=True, repr=False, eq=False)
class _SharedParameters(SoftTreesEstimator):
    loss: str | None = None
    eval_metric: str | None = None
    optimizer: str = "qhadam"
    max_steps: int = 100_000
    validation_rows: int = 30_000
    precision: str = "float32"
    kernel: str = "auto"
    device: str = "auto"
    threads: int | None = None
    random_state: Any = None


@dataclass(kw_only=True, repr=False, eq=False)
class _ForestParameters(_SharedParameters):
    _model = "forest"

    n_trees: int = 1024
    depth: int = 5
    attention: str = "sigmoid"
    reduction: int = 16
    selection: str = "entmax"
    response_dim: int | None = None
    feature_fraction: float = 1.0
    learning_rate: float = 0.002
    weight_decay: float = 0.0
    batch_size: int = 512
    patience: int | None = 2000
    validate_every: int = 100


@dataclass(kw_only=True, repr=False, eq=False)
class _ForestPlusParameters(_SharedParameters):
    _model = "forest-plus"

    n_layers: int | Auto = "auto"
    n_trees: int | Auto = "auto"
    depth: int | Auto = "auto"
    trees_per_member: int = 16
    stream_width: int | Auto = "auto"
    stream_trees: int | Auto = "auto"
    stream_depth: int | Auto = "auto"
    response_dim: int | Auto | None = "auto"
    crosses: int | Auto = "auto"
    embedding_dim: int | None = None
    rank_by_value: bool = True
    feature_scaling: bool = True
    orthogonal_steps: bool = True
    start_sharpness: float | None = None
    start_steps: float = 3.0
    leaf_pace: float = 8.0
    average_decay: float = 0.997
    learning_rate: float | Auto = "auto"
    cooldown: float | Auto = "auto"
    weight_decay: float = 0.3
    batch_size: int | Auto = "auto"
    patience: int | Auto | None = "auto"
    validate_every: int | None = None


class ForestRegressor(Regression, _ForestParameters):
    """The attention-augmented differentiable forest (arXiv:2010.02921), for regression."""


@dataclass(kw_only=True, repr=False, eq=False)
class ForestClassifier(Classification, _ForestParameters):
    """The attention-augmented differentiable forest (arXiv:2010.02921), for two or more classes."""

    class_weight: Any = None


class ForestPlusRegressor(Regression, _ForestPlusParameters):
    """An ensemble of differentiable forests over learned embeddings, for regression."""


@dataclass(kw_only=True, repr=False, eq=False)
class ForestPlusClassifier(Classification, _ForestPlusParameters):
    """An ensemble of differentiable forests over learned embeddings, for two or more classes."""

    class_weight: Any = None
