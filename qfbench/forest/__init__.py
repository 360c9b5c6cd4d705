"""The differentiable forest as a library.

The torch modules are imported on first use, so that `settings` can be read without torch.
"""

from importlib import import_module
from typing import Any

_HOMES = {"Forest": "ensemble", "ForestPlus": "plus", "Node": "ensemble", "TreeAttention": "trees"}

__all__ = ["Forest", "ForestPlus", "Node", "TreeAttention"]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
