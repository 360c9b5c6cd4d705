"""`qfbench download`"""

from contextlib import closing
from typing import Annotated

import typer

from qfbench.cli.options import DATA_DIR, DataDir
from qfbench.core.errors import InputError, QfbenchError


def download(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="NAME",
            help="Data sets, openml:TASK_ID or openml-suite:ID. Default: the paper's.",
        ),
    ] = None,
    locations: Annotated[
        list[str] | None,
        typer.Option(
            "--from",
            metavar="PATH_OR_URL",
            help="Use this archive, file or folder in place of the card's sources. Repeatable.",
        ),
    ] = None,
    rows: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Prepare NAME-sample from each file's first N rows."),
    ] = None,
    keep_raw: Annotated[
        bool, typer.Option("--keep-raw", help="Keep the whole fetched files in DATA_DIR/raw.")
    ] = False,
    check: Annotated[
        bool, typer.Option("--check", help="Ask each source for its files, and fetch nothing.")
    ] = False,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long a silent host is waited for.")
    ] = 30,
    data_dir: DataDir = DATA_DIR,
) -> None:
    """Fetch, verify, convert and split data sets."""
    if check and (locations or rows or keep_raw):
        raise InputError("--check fetches nothing. Leave out --from, --rows and --keep-raw.")
    if locations and not names:
        raise InputError("say which data set the files hold: `qfbench download NAME --from PATH`.")
    if not 0 < timeout <= 86_400:
        raise InputError(f"--timeout takes seconds, above 0 and up to a day, not {timeout:g}.")

    from qfbench.cli.download_output import Outcome, print_probes, print_summary
    from qfbench.cli.terminal import showing_progress
    from qfbench.data.catalog import is_reference
    from qfbench.data.fetch.cards import fetchable_cards
    from qfbench.data.fetch.download import Download, has_working_source, probe_cards
    from qfbench.data.fetch.http import Network
    from qfbench.data.fetch.openml import TaskDownload, task_ids

    chosen = list(dict.fromkeys(names or fetchable_cards()))
    of_openml = [name for name in chosen if is_reference(name)]
    if of_openml and (check or locations or rows):
        raise InputError("--check, --from and --rows are for cards, not OpenML. Leave them out.")
    if check:
        with showing_progress() as progress, closing(Network(timeout, progress)) as network:
            probes = probe_cards(chosen, data_dir, network)
        print_probes(probes)
        raise typer.Exit(0 if all(map(has_working_source, probes.values())) else 1)

    outcomes: dict[str, Outcome] = {}
    with showing_progress() as progress, closing(Network(timeout, progress)) as network:
        downloads: list[Download | TaskDownload] = [
            Download(name, data_dir, network, locations or (), rows, keep_raw)
            for name in chosen
            if name not in of_openml
        ]
        for task_id in task_ids(of_openml, data_dir, network):
            downloads.append(TaskDownload(task_id, data_dir, network, keep_raw))
        for one in downloads:
            try:
                outcomes[one.name] = one.run()
            except (QfbenchError, OSError) as error:  # one failure does not stop the rest
                if len(downloads) == 1:
                    raise
                outcomes[one.name] = error
                progress.warn(f"{one.name} failed; the summary says why")
    print_summary(outcomes)
    raise typer.Exit(1 if any(isinstance(one, Exception) for one in outcomes.values()) else 0)
