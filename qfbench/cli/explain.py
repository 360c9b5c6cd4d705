"""`qfbench explain`."""

from typing import Annotated

import typer

from qfbench.cli import options, terminal
from qfbench.cli.predict import open_run


def explain(
    run: options.Run,
    rows: Annotated[
        int | None,
        typer.Option(min=2, metavar="N", help="Validation rows to use; by default up to 10,000."),
    ] = None,
    tree: Annotated[
        int | None,
        typer.Option(
            min=0, metavar="N", help="A forest's tree to draw; by default the most influential."
        ),
    ] = None,
    trust: options.Trust = False,
    device: options.Device = "auto",
    data_dir: options.DataDir = options.DATA_DIR,
    results_dir: options.ResultsDir = options.RESULTS_DIR,
) -> None:
    """Show what a run's model relies on."""
    from qfbench.cli.explain_drawing import print_explanation
    from qfbench.cli.progress import showing_progress
    from qfbench.core.errors import describe
    from qfbench.core.files import write_json
    from qfbench.core.record import EXPLANATION
    from qfbench.serving import explain as explaining

    stored, saved = open_run(results_dir, run, trust=trust, device=device)
    valid = explaining.validation_rows(stored.record, saved.manifest, data_dir)
    with showing_progress() as progress:
        found = explaining.explain(saved, valid, n_rows=rows, tree=tree, progress=progress)
    print_explanation(stored.record, found, valid.schema.classes)
    try:
        write_json(path := stored.folder / EXPLANATION, found.model_dump(mode="json"))
    except OSError as error:
        terminal.warn(f"not saved for the report: {describe(error)}")
    else:
        terminal.note(f"Saved in full to {path}; `qfbench report` draws it.")
