"""A benchmark for tabular learning, and the differentiable forest at its centre.

The estimators are imported on first use, so that a run of another model never loads torch.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

__all__ = ["ForestClassifier", "ForestPlusClassifier", "ForestPlusRegressor", "ForestRegressor"]


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(import_module("qfbench.estimators.forests"), name)
    raise AttributeError(f"module 'qfbench' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*globals(), *__all__]
