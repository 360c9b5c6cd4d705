"""Preparing a card's data set, from the first source that works or from the user's own files.

`probe_cards` only asks each source whether it has its files.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from qfbench.core.errors import DamagedError, InputError, QfbenchError
from qfbench.core.monitor import Progress
from qfbench.core.record import SAMPLE_SUFFIX
from qfbench.data.fetch import http
from qfbench.data.fetch.cards import File, Source, find_card, is_url, read_card
from qfbench.data.fetch.http import TOKEN_VARIABLE, Network, TransferError, token, without_secrets
from qfbench.data.fetch.parts import PartReader, hash_of_files, user_file
from qfbench.data.fetch.raw_files import RawFile, require_room
from qfbench.data.importing.advice import note_giveaways
from qfbench.data.read.unpack import BadFile, NeedsWholeFile, is_web_page
from qfbench.data.store.manifest import (
    SPLITS,
    DownloadRecord,
    check_name,
    dataset_lock,
    is_prepared,
)
from qfbench.data.store.reader import Dataset, open_dataset
from qfbench.data.store.writer import dataset_writer

_PROBED_BYTES = 512

ProbeState = Literal["ok", "failed", "needs token", "by hand"]


def prepare_once(
    data_dir: Path,
    name: str,
    progress: Progress,
    prepare: Callable[[], Dataset],
    is_current: Callable[[DownloadRecord], bool] = lambda record: True,
) -> tuple[Dataset, bool]:
    """The data set, and whether this call made it. One that is intact and current stays."""
    waiting = f"waiting for another command that is preparing {name}"
    with dataset_lock(data_dir, name, lambda: progress.note(waiting)):
        try:
            if is_prepared(data_dir, name):
                dataset = open_dataset(data_dir, name)
                if (record := dataset.manifest.download) is None:
                    raise InputError(
                        f"the name {name} is taken by a table that you imported. Move or delete "
                        f"{dataset.folder}, or choose another --data-dir."
                    )
                for split in SPLITS:  # opening a file checks it
                    dataset.split(split)
                if dataset.manifest.official_folds:
                    dataset.official_roles()
                if is_current(record):
                    return dataset, False
        except DamagedError:
            progress.warn(f"{name} is damaged, and will be prepared again")
        return prepare(), True


class Download:
    """The preparing of one data set. A bad name, card or path raises before any work starts."""

    def __init__(
        self,
        card_name: str,
        data_dir: Path,
        network: Network,
        locations: Sequence[str],
        row_limit: int | None,
        keep_raw: bool,
    ) -> None:
        self._card_name, self._card_path = card_name, find_card(data_dir, card_name)
        self._card = read_card(self._card_path)
        self.name = check_name(card_name + SAMPLE_SUFFIX if row_limit else card_name)
        self._data_dir, self._network, self._progress = data_dir, network, network.progress
        self._row_limit, self._keep_raw = row_limit, keep_raw
        self._user_files = [user_file(location) for location in locations]
        self._user_files_hash = hash_of_files(self._user_files, self._card) if locations else None
        self._fetched: list[RawFile] = []  # the local copies that were not whole before

    def run(self) -> tuple[Dataset, bool]:
        """The data set, and whether this call made it."""
        dataset, is_new = prepare_once(
            self._data_dir, self.name, self._progress, self._prepare, self._is_current
        )
        if is_new:
            if not self._keep_raw:
                self._delete_raw_files()
            self._report_doubts(dataset)
        return dataset, is_new

    def _is_current(self, record: DownloadRecord) -> bool:
        any_source_will_do = not self._user_files and not self._row_limit
        same_rows = (record.card_hash, record.row_limit) == (self._card.rows_hash, self._row_limit)
        same_rows &= record.as_published in (None, self._card.as_published)
        return same_rows and (any_source_will_do or record.request == self._user_files_hash)

    def _prepare(self) -> Dataset:
        card = self._card
        self._progress.note(f"preparing {self.name}{card.title and f': {card.title}'}")
        for heading, text in (("terms", card.terms), ("cite", card.citation)):
            if text:
                self._progress.note(f"  {heading}: {text}")
        if not self._user_files:
            return self._from_sources()
        try:
            return self._from_files(self._user_files, card.sources)
        except BadFile as error:
            if any(is_url(file.url) for file in self._user_files):
                raise QfbenchError(str(error)) from error  # the download failed, not the user
            raise

    def _from_sources(self) -> Dataset:
        sources = self._card.sources
        usable = [s for s in sources if s.can_be_fetched and (token() or not s.gated)]
        for source in usable:
            try:
                return self._from_files(source.files, [source])
            except (BadFile, TransferError) as error:
                if source is usable[-1]:
                    raise QfbenchError(self._why_all_failed(usable, error)) from error
                self._progress.warn(f"{self.name}, source {source.name}: {error}")
        if gated := [source for source in sources if source.gated]:
            raise QfbenchError(self._how_to_consent(gated[0]))
        raise QfbenchError(
            f"{self._card_name} cannot be fetched by a program. Get "
            f"{', '.join(file.file_name for file in sources[0].files)} from "
            f"{sources[0].page or 'its publisher'}, and pass it with --from."
        )

    def _why_all_failed(self, tried: list[Source], last_error: Exception) -> str:
        if isinstance(last_error, http.AccessRefused) and tried[-1].gated:
            url = without_secrets(tried[-1].files[0].url)
            return (
                f"{url}: {last_error.cause}. {self._how_to_consent(tried[-1])} If you have "
                "accepted them, check that the token may read gated repositories."
            )
        message = str(last_error)
        if len(tried) > 1:
            message = f"none of the {len(tried)} sources of {self.name} worked. The last: {message}"
        if pages := [source.page for source in self._card.sources if source.page]:
            message += f" The publisher's page is {pages[0]}"
        if self._card.if_unavailable:
            message += f" {self._card.if_unavailable}"
        return message

    def _how_to_consent(self, source: Source) -> str:
        return (
            f"{self._card_name} needs your consent to its terms. Accept them at "
            f"{source.page or 'its publisher'}, then run `hf auth login` or set {TOKEN_VARIABLE} "
            "to a token of that account, or pass the archive with --from."
        )

    def _from_files(self, files: list[File], sources: list[Source]) -> Dataset:
        """Prepare the data set from `files`, which have the layout of one of `sources`."""
        copies = self._local_copies(files)
        if self._row_limit and not self._keep_raw:
            # A sample reads straight from the network, unless the file is here already.
            here = {url: copy for url, copy in copies.items() if copy.path.exists()}
            try:
                return self._convert(files, sources, here)
            except NeedsWholeFile:
                if here == copies:
                    raise
                self._progress.note("this zip cannot be read from its start; fetching all of it")
        return self._convert(files, sources, copies)

    def _local_copies(self, files: list[File]) -> dict[str, RawFile]:
        urls = [file for file in files if is_url(file.url)]
        return {file.url: RawFile(self._data_dir, file, self._network) for file in urls}

    def _convert(
        self, files: list[File], sources: list[Source], copies: dict[str, RawFile]
    ) -> Dataset:
        """Fetch the `copies`, read and split all `files`, and store the rows."""
        card, limit = self._card, self._row_limit
        self._require_room(copies)
        with ExitStack() as stack:
            for url in sorted(copies):  # in one order, so that two commands cannot deadlock
                stack.enter_context(copies[url].lock())
            writer = stack.enter_context(
                dataset_writer(self._data_dir, self.name, card.columns, self._progress)
            )
            reader = PartReader(card, sources, limit, writer, takes_any_name=len(files) == 1)
            self._read(reader, files, copies)
            reader.splitter.finish()
            record = DownloadRecord(
                card=self._card_name,
                card_hash=card.rows_hash,
                source=reader.sources[0].name,
                files=reader.files,
                row_limit=limit,
                request=self._user_files_hash,
                as_published=card.as_published,
                offsets=reader.splitter.offsets,
            )
            review = None if card.as_published else partial(note_giveaways, progress=self._progress)
            return writer.commit("sample" if limit else "full", record, review=review)

    def _require_room(self, copies: dict[str, RawFile]) -> None:
        working, estimate = self._card.working_bytes(self._row_limit), self._card.fetched_bytes
        require_room(self._data_dir, self.name, copies.values(), working, estimate)

    def _read(self, reader: PartReader, files: list[File], copies: dict[str, RawFile]) -> None:
        # Every file is fetched before any is parsed, so that a dead link costs no parsing.
        records, check_room = {}, partial(self._require_room, copies)
        for url, copy in copies.items():
            if not copy.path.exists():
                self._fetched.append(copy)
            verify = not (self._row_limit or self._user_files)
            records[url] = copy.fetch(self._card.byte_limit, verify, check_room)
            check_room()  # a host may have given no size
        try:
            for file in files:
                shown = without_secrets(file.url)
                if reader.complete:
                    self._progress.warn(f"{shown} was not needed, and was not read")
                elif file.url in copies:
                    reader.read_file(copies[file.url].path, records[file.url], file.file_name)
                elif is_url(file.url):
                    transfer = http.Transfer(self._network, file.url, self._card.byte_limit)
                    with closing(transfer.stream()) as chunks:
                        reader.read_stream(chunks, shown, file.file_name)
                else:
                    reader.read_local(self._card_path.parent / file.url)
            reader.require_complete([without_secrets(file.url) for file in files])
        except BadFile:
            for url, copy in copies.items():
                if not records[url].verified:  # or the next call would meet the same bytes
                    copy.delete()
            raise

    def _delete_raw_files(self) -> None:
        """A sample deletes what it fetched. A full data set also deletes what was there."""
        copies = self._fetched
        if not self._row_limit:
            copies = list(self._local_copies(self._user_files or self._card.files).values())
        for copy in copies:
            copy.delete_unless_needed(besides=self._card_name)

    def _report_doubts(self, dataset: Dataset) -> None:
        record = dataset.manifest.download
        if record and not record.row_limit:
            for file in record.files:
                if not (file.verified or file.verified_members):
                    self._progress.note(
                        f"no checksum is known for {file.location}; its rows were counted"
                    )
        elif self._card.classes:
            targets = dataset.split("train").labels(0).labels()
            if targets.min() == targets.max():
                self._progress.warn(f"{self.name}: train has only one class. Take more --rows.")


class Probe(NamedTuple):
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
    except (TransferError, http.TransientError) as error:
        return "failed", None, error.cause
    except OSError as error:
        return "failed", None, error.strerror or "cannot be read"
    if None not in (size, file.bytes) and size != file.bytes:
        return "failed", size, f"{size:,} bytes, not the card's {file.bytes:,}"
    return "ok", size or file.bytes, ""


def _remote_size(url: str, network: Network) -> int | None:
    """HEAD would not show a web page in the file's place, and signed addresses often refuse it."""
    with network.get(url, {"Range": f"bytes=0-{_PROBED_BYTES - 1}"}) as response:
        head = next(response.iter_raw(), b"")
        if is_web_page(head):
            raise TransferError(url, "it sent a web page, not the file")
        if not head or response.status_code == 416:
            raise TransferError(url, "the file is empty")
        return http.FileVersion.of(response).size
