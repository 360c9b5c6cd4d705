"""Opening the run that `predict`, `explain` or `export` is given."""

from pathlib import Path
from typing import TYPE_CHECKING

from qfbench.cli import terminal

if TYPE_CHECKING:
    from qfbench.core.record import StoredRun
    from qfbench.runs.finished.saved import SavedModel


def open_run(
    results_dir: Path, name: str, *, trust: bool, device: str
) -> "tuple[StoredRun, SavedModel]":
    from qfbench.runs.finished.lookup import find_run
    from qfbench.runs.finished.saved import edit_warning, load_run

    stored = find_run(results_dir, name)
    saved = load_run(stored, trust=trust, device=device)
    if warning := edit_warning(stored):
        terminal.warn(warning)
    return stored, saved
