"""Asking each source whether it has its files, without fetching them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from qfbench.data.download.cards import File, Source, find_card, is_url, read_card
from qfbench.data.download.network import (
    TOKEN_VARIABLE,
    Network,
    TransferError,
    TransientError,
    token,
)
from qfbench.data.download.transfer import FileVersion
from qfbench.data.files.streams import is_web_page

_HEAD_BYTES = 512

ProbeState = Literal["ok", "failed", "needs token", "by hand"]


@dataclass(frozen=True)
class Probe:
    source: str
    file: File
    state: ProbeState
    size: int | None
    problem: str


def probe_cards(names: Sequence[str], data_dir: Path, network: Network) -> dict[str, list[Probe]]:
    paths = {name: find_card(data_dir, name) for name in names}
    cards = {name: read_card(path) for name, path in paths.items()}
    probes = {}
    for name, card in cards.items():
        network.progress.note(f"asking the sources of {name}")
        probes[name] = [
            Probe(source.name, file, *_probe(source, file, paths[name].parent, network))
            for source in card.sources
            for file in source.files
        ]
    return probes


def has_working_source(probes: list[Probe]) -> bool:
    failing = {probe.source for probe in probes if probe.state != "ok"}
    return any(probe.source not in failing for probe in probes)


def _probe(
    source: Source, file: File, card_folder: Path, network: Network
) -> tuple[ProbeState, int | None, str]:
    if not file.url:
        return "by hand", file.bytes, ""
    if source.gated and not token():
        return "needs token", file.bytes, f"set {TOKEN_VARIABLE}, or run `hf auth login`"
    try:
        if is_url(file.url):
            size = _remote_size(file.url, network)
        else:
            size = (card_folder / file.url).stat().st_size
    except (TransferError, TransientError) as error:
        return "failed", None, error.cause
    except OSError as error:
        return "failed", None, error.strerror or "cannot be read"
    if None not in (size, file.bytes) and size != file.bytes:
        return "failed", size, f"{size:,} bytes, not the card's {file.bytes:,}"
    return "ok", size or file.bytes, ""


def _remote_size(url: str, network: Network) -> int | None:
    """HEAD would not show a web page in the file's place, and signed addresses often refuse it."""
    with network.get(url, {"Range": f"bytes=0-{_HEAD_BYTES - 1}"}) as response:
        head = next(response.iter_raw(), b"")
        if is_web_page(head):
            raise TransferError(url, "it sent a web page, not the file")
        if not head or response.status_code == 416:
            raise TransferError(url, "the file is empty")
        return FileVersion.of(response).size
