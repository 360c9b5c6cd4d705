"""A benchmark for tabular learning, and the differentiable forest at its centre.

Each name is imported on first use, so that a run of another model never loads torch.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_FORESTS = ("ForestClassifier", "ForestPlusClassifier", "ForestPlusRegressor", "ForestRegressor")
_MODULES = dict.fromkeys(_FORESTS, "qfbench.serving.estimators") | {
    "load_results": "qfbench.serving.lookup",
    "load_run": "qfbench.serving.loading",
}

__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(import_module(_MODULES[name]), name)
    raise AttributeError(f"module 'qfbench' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*globals(), *_MODULES]
