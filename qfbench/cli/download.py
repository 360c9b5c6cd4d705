"""`qfbench download`"""

from contextlib import closing
from typing import TYPE_CHECKING, Annotated

import typer
from rich.filesize import decimal

from qfbench.cli import terminal
from qfbench.cli.options import DATA_DIR, DataDir
from qfbench.cli.terminal import print_table, showing_progress
from qfbench.core.errors import InputError, QfbenchError, describe

if TYPE_CHECKING:
    from qfbench.data.fetch.download import Probe
    from qfbench.data.store.reader import Dataset

    #: The data set and whether it is new, or what went wrong.
    Outcome = tuple[Dataset, bool] | QfbenchError | OSError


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
        _print_probes(probes)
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
    _print_summary(outcomes)
    raise typer.Exit(1 if any(isinstance(one, Exception) for one in outcomes.values()) else 0)


def _print_summary(outcomes: dict[str, "Outcome"]) -> None:
    """The table, and then what to do about each failure."""
    numbers = ["Train", "Valid", "Test", "Size"]
    rows = [[name, *_summary_cells(outcome)] for name, outcome in outcomes.items()]
    print_table(["Name", "State", *numbers, "Source"], rows, numbers)
    for name, outcome in outcomes.items():
        if isinstance(outcome, Exception):
            message = describe(outcome)
            terminal.error(message if name in message.split() else f"{name}: {message}")


def _summary_cells(outcome: "Outcome") -> list[str]:
    if isinstance(outcome, Exception):
        return ["failed"]
    dataset, is_new = outcome
    splits, record = dataset.manifest.splits, dataset.manifest.download
    return [
        "prepared" if is_new else "already prepared",
        *(f"{split.rows:,}" for split in splits.values()),
        decimal(dataset.manifest.n_bytes),
        record.source if record and not record.request else "--from",
    ]


def _print_probes(probes: dict[str, list["Probe"]]) -> None:
    from qfbench.data.fetch.http import without_secrets

    rows = [
        [
            name,
            probe.source,
            f"{probe.state}: {probe.problem}" if probe.problem else probe.state,
            decimal(probe.size) if probe.size else "unknown",
            "known" if probe.file.has_checksum else "none",
            without_secrets(probe.file.url or probe.file.name),
        ]
        for name, found in probes.items()
        for probe in found
    ]
    print_table(["Name", "Source", "State", "Size", "Checksum", "File"], rows, ["Size"])
