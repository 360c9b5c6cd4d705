"""Where the configs and cards that come with qfbench lie."""

from pathlib import Path
from typing import Literal

_PACKAGE = Path(__file__).resolve().parent.parent


def shipped_folder(kind: Literal["configs", "datasets"]) -> Path:
    """The copy inside an installed wheel, or else the checkout's own folder."""
    installed = _PACKAGE / "shipped" / kind
    return installed if installed.is_dir() else _PACKAGE.parent / kind
