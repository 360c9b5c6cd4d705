"""The tables that `download` prints."""

from rich.filesize import decimal

from qfbench.cli import terminal
from qfbench.cli.terminal import print_table
from qfbench.core.errors import QfbenchError, describe
from qfbench.data.fetch.download import Probe
from qfbench.data.fetch.http import without_secrets
from qfbench.data.store.manifest import SPLITS
from qfbench.data.store.reader import Dataset

#: The data set and whether it is new, or what went wrong.
Outcome = tuple[Dataset, bool] | QfbenchError | OSError


def print_summary(outcomes: dict[str, Outcome]) -> None:
    """The table, and then what to do about each failure."""
    numbers = ["Train", "Valid", "Test", "Size"]
    rows = [[name, *_summary_cells(outcome)] for name, outcome in outcomes.items()]
    print_table(["Name", "State", *numbers, "Source"], rows, numbers)
    for name, outcome in outcomes.items():
        if isinstance(outcome, Exception):
            message = describe(outcome)
            terminal.error(message if name in message.split() else f"{name}: {message}")


def _summary_cells(outcome: Outcome) -> list[str]:
    if isinstance(outcome, Exception):
        return ["failed"]
    dataset, is_new = outcome
    splits, record = dataset.manifest.splits, dataset.manifest.download
    return [
        "prepared" if is_new else "already prepared",
        *(f"{splits[split].rows:,}" for split in SPLITS),
        decimal(dataset.manifest.n_bytes),
        record.source if record and not record.request else "--from",
    ]


def print_probes(probes: dict[str, list[Probe]]) -> None:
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
