"""What a download is asked to do, checked before any work starts."""

from dataclasses import dataclass
from pathlib import Path

from qfbench.data.download.cards import SAMPLE_SUFFIX, Card, File, find_card, read_card
from qfbench.data.download.given import given_file, given_hash
from qfbench.data.store import check_name


@dataclass(frozen=True)
class Request:
    data_dir: Path
    given: tuple[str, ...] = ()  # paths and URLs that replace the card's sources
    row_limit: int | None = None
    keep_raw: bool = False


@dataclass(frozen=True)
class Job:
    """A request for one data set."""

    name: str
    card: Card
    card_path: Path
    request: Request
    given: list[File]
    given_hash: str | None


def plan_job(card_name: str, request: Request) -> Job:
    """Raises `InputError` for a bad name, card or path."""
    path = find_card(request.data_dir, card_name)
    card = read_card(path)
    name = check_name(card_name + SAMPLE_SUFFIX if request.row_limit else card_name)
    given = [given_file(location) for location in request.given]
    return Job(name, card, path, request, given, given_hash(given, card))
