"""Asking each source whether it has its files, without fetching them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from qfbench.data.download.cards import Card, File, Source, find_card, is_url, read_card
from qfbench.data.download.network import (
    TOKEN_VARIABLE,
    Network,
    Setback,
    TransferError,
    public,
    token,
)
from qfbench.data.download.transfer import Version
from qfbench.data.files.streams import is_web_page

_HEAD_BYTES = 512

State = Literal["ok", "failed", "needs token", "by hand"]


@dataclass(frozen=True)
class Probe:
    source: str
    location: str
    state: State
    checksum: bool
    size: int | None = None
    problem: str = ""


def probe_cards(names: Sequence[str], data_dir: Path, network: Network) -> dict[str, list[Probe]]:
    paths = {name: find_card(data_dir, name) for name in names}
    cards = {name: read_card(path) for name, path in paths.items()}
    probes = {}
    for name, card in cards.items():
        network.observer.note(f"asking the sources of {name}")
        probes[name] = list(_probe_card(card, paths[name].parent, network))
    return probes


def _probe_card(card: Card, card_folder: Path, network: Network) -> Iterator[Probe]:
    for source in card.sources:
        for file in source.files:
            state, size, problem = _probe(source, file, card_folder, network)
            location = public(file.url or file.file_name)
            yield Probe(source.name, location, state, file.has_checksum, size, problem)


def has_working_source(probes: list[Probe]) -> bool:
    return bool({p.source for p in probes} - {p.source for p in probes if p.state != "ok"})


def _probe(
    source: Source, file: File, card_folder: Path, network: Network
) -> tuple[State, int | None, str]:
    if not file.url:
        return "by hand", file.bytes, ""
    if source.gated and not token():
        return "needs token", file.bytes, f"set {TOKEN_VARIABLE}"
    try:
        if is_url(file.url):
            size = _remote_size(file.url, network)
        else:
            size = (card_folder / file.url).stat().st_size
    except TransferError as error:
        return "failed", None, error.cause
    except Setback as setback:
        return "failed", None, str(setback)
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
        return Version.of(response).size
