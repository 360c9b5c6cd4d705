"""The tables that `download` prints."""

from rich.filesize import decimal

from qfbench.cli import terminal
from qfbench.cli.listing import print_table
from qfbench.core.errors import describe
from qfbench.data.download.network import without_secrets
from qfbench.data.download.prepare import DownloadResult
from qfbench.data.download.probe import Probe
from qfbench.data.store import SPLITS


def print_summary(results: list[DownloadResult]) -> None:
    """The table, and then what to do about each failure."""
    numbers = ["Train", "Valid", "Test", "Size"]
    print_table(["Name", "State", *numbers, "Source"], map(_summary_row, results), numbers)
    for result in results:
        if result.error:
            message = describe(result.error)
            named = result.name in message.split()
            terminal.error(message if named else f"{result.name}: {message}")


def _summary_row(result: DownloadResult) -> list[str]:
    if result.dataset is None:
        return [result.name, "failed"]
    splits, record = result.dataset.manifest.splits, result.dataset.manifest.download
    return [
        result.name,
        "prepared" if result.is_new else "already prepared",
        *(f"{splits[split].rows:,}" for split in SPLITS),
        decimal(sum(file.bytes for file in splits.values())),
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
