"""The forests as scikit-learn estimators. `settings` has each parameter's range."""

from typing import Any

from qfbench.estimators.base import Classification, Regression, SoftTreesEstimator


class _Forest(SoftTreesEstimator):
    _model = "forest"

    def __init__(
        self,
        *,
        n_trees: int = 1024,
        depth: int = 5,
        attention: str = "sigmoid",
        reduction: int = 16,
        selection: str = "entmax",
        response_dim: int | None = None,
        feature_fraction: float = 1.0,
        loss: str | None = None,
        optimizer: str = "qhadam",
        learning_rate: float = 0.002,
        weight_decay: float = 0.0,
        batch_size: int = 512,
        max_steps: int = 100_000,
        patience: int | None = 2000,
        validate_every: int = 100,
        validation_rows: int = 30_000,
        precision: str = "float32",
        kernel: str = "auto",
        device: str = "auto",
        threads: int | None = None,
        random_state: Any = None,
    ) -> None:
        _keep(self, locals())


class _ForestPlus(SoftTreesEstimator):
    _model = "forest-plus"

    def __init__(
        self,
        *,
        n_trees: int = 256,
        depth: int = 6,
        trees_per_member: int = 16,
        embedding_dim: int | None = None,
        rank_by_value: bool = True,
        feature_scaling: bool = True,
        orthogonal_steps: bool = True,
        start_sharpness: float | None = None,
        start_steps: float = 3.0,
        leaf_pace: float = 8.0,
        average_decay: float = 0.997,
        loss: str | None = None,
        optimizer: str = "qhadam",
        learning_rate: float = 0.016,
        weight_decay: float = 0.3,
        batch_size: int = 256,
        max_steps: int = 100_000,
        patience: int | None = 1000,
        validate_every: int | None = None,
        validation_rows: int = 30_000,
        precision: str = "float32",
        kernel: str = "auto",
        device: str = "auto",
        threads: int | None = None,
        random_state: Any = None,
    ) -> None:
        _keep(self, locals())


def _keep(estimator: SoftTreesEstimator, arguments: dict[str, Any]) -> None:
    """scikit-learn wants each argument kept unchanged, under its own name."""
    for name, value in arguments.items():
        if name != "self":
            setattr(estimator, name, value)


class ForestRegressor(Regression, _Forest):
    """The attention-augmented differentiable forest (arXiv:2010.02921), for regression."""


class ForestClassifier(Classification, _Forest):
    """The attention-augmented differentiable forest (arXiv:2010.02921), for two or more classes."""


class ForestPlusRegressor(Regression, _ForestPlus):
    """An ensemble of differentiable forests over learned embeddings, for regression."""


class ForestPlusClassifier(Classification, _ForestPlus):
    """An ensemble of differentiable forests over learned embeddings, for two or more classes."""
