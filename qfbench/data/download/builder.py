"""One attempt at a data set: from one set of files to the store."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial

from qfbench.data.download.cards import File, Source, is_url
from qfbench.data.download.disk import require_room
from qfbench.data.download.job import Job
from qfbench.data.download.network import Network, public
from qfbench.data.download.partition import Partition
from qfbench.data.download.raw import RawFile
from qfbench.data.download.source_reader import SourceReader
from qfbench.data.download.transfer import Expected, Transfer
from qfbench.data.files.streams import BadFile
from qfbench.data.files.zip_stream import NeedsWholeFile
from qfbench.data.store import Dataset
from qfbench.data.store.manifest import Download, SourceFile
from qfbench.data.store.writer import dataset_writer


class Builder:
    def __init__(self, job: Job, network: Network) -> None:
        self._job, self._network, self._observer = job, network, network.observer
        self._card, self._limit = job.card, job.request.row_limit
        self._data_dir = job.request.data_dir
        #: The local copies that were not whole before.
        self.fetched: list[RawFile] = []

    def build(self, files: Sequence[File], source: Source | None) -> Dataset:
        """Without a `source`, the files are the user's, and may have the layout of any."""
        raws = {f.url: RawFile(self._data_dir, f) for f in files if f.url and is_url(f.url)}
        if self._limit and not self._job.request.keep_raw:
            # A sample reads straight from the network, unless the file is here already.
            held = {url: raw for url, raw in raws.items() if raw.path.exists()}
            try:
                return self._build(files, source, held)
            except NeedsWholeFile:
                if held == raws:
                    raise
                self._observer.note("this zip cannot be read from its start; fetching all of it")
        return self._build(files, source, raws)

    def _build(
        self, files: Sequence[File], source: Source | None, raws: dict[str, RawFile]
    ) -> Dataset:
        job = self._job
        self._require_room(sum(raw.bytes_missing for raw in raws.values()))
        with ExitStack() as stack:
            for url in sorted(raws):
                stack.enter_context(raws[url].lock(self._network))
            writer = stack.enter_context(dataset_writer(self._data_dir, job.name, job.card.columns))
            writer.progress = partial(self._observer.progress, "storing", unit="rows")
            partition = stack.enter_context(closing(Partition(job.card, writer, self._observer)))
            reader = SourceReader(job.card, self._limit, partition, self._observer)
            reader.sources = [source] if source else reader.sources
            reader.takes_any_name = len(files) == 1
            self._read_all(reader, files, raws)
            partition.finish()
            download = Download(
                card=job.card_path.stem,
                recipe=job.card.recipe,
                source=reader.sources[0].name,
                files=reader.files,
                row_limit=self._limit,
                request=job.given_hash,
            )
            return writer.commit("sample" if self._limit else "full", download=download)

    def _require_room(self, raw_bytes: int) -> None:
        most_parts = max(len(source.parts) for source in self._card.sources)
        total = self._card.split.total
        n_rows = min(total, self._limit * most_parts) if self._limit else total
        # While they are split and shuffled, the rows are on disk twice.
        needed = raw_bytes + 2 * self._card.stored_bytes(n_rows)
        require_room(self._data_dir, needed, f"preparing {self._job.name}")

    def _read_all(
        self, reader: SourceReader, files: Sequence[File], raws: dict[str, RawFile]
    ) -> None:
        # Every file is fetched before any is parsed, so that a dead link costs no parsing.
        records = {url: self._fetch(raw) for url, raw in raws.items()}
        try:
            for file in files:
                url = file.url or ""
                if reader.complete:
                    self._observer.warn(f"{public(url)} was not needed, and was not read")
                elif url in raws:
                    reader.read_file(raws[url].path, records[url], file.file_name)
                elif is_url(url):
                    transfer = Transfer(self._network, url, Expected(self._card.byte_limit))
                    with closing(transfer.once_through()) as chunks:
                        reader.read_stream(chunks, public(url), file.file_name)
                else:
                    reader.read_local(self._job.card_path.parent / url)
            reader.require_complete([public(file.url or "") for file in files])
        except BadFile:
            for url, raw in raws.items():
                if not records[url].verified:  # or the next call would meet the same bytes
                    raw.drop()
            raise

    def _fetch(self, raw: RawFile) -> SourceFile:
        if not raw.path.exists():
            self.fetched.append(raw)
        if self._limit or self._job.given:
            raw.fetch(self._network, Expected(self._card.byte_limit))
            return SourceFile(location=public(raw.url))
        return raw.fetch_verified(self._network, self._card.byte_limit)
