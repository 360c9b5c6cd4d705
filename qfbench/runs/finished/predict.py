"""`predict`: a run's saved model applied to a user's file."""

from pathlib import Path

from qfbench.core.progress import Progress
from qfbench.data.importing.new_rows import read_rows
from qfbench.data.importing.options import ReadOptions
from qfbench.data.importing.recipe import recipe_of
from qfbench.runs.finished.predict_output import check_output, writing_predictions
from qfbench.runs.finished.saved import SavedModel
from qfbench.runs.scoring import checked_predictions


def predict_file(
    saved: SavedModel, path: Path, output: Path, options: ReadOptions, progress: Progress
) -> int:
    """Write a row of `output` for each row of `path`, and return their number."""
    check_output(output, path)
    labels = recipe_of(saved.manifest).labels or saved.manifest.columns.classes
    n_rows = 0
    with writing_predictions(output, labels, progress) as write:
        for rows in read_rows(path, saved.manifest, options, progress):
            write(checked_predictions(saved.model, rows))
            n_rows += len(rows)
    return n_rows
