"""Preparing a card's data set: from the first source that works, or from the user's own copy."""

from collections.abc import Sequence
from dataclasses import dataclass

from qfbench.core.errors import InputError, QfbenchError
from qfbench.data.download.builder import Builder
from qfbench.data.download.cards import (
    Source,
    card_paths,
    is_url,
    read_card,
)
from qfbench.data.download.job import Request, plan_job
from qfbench.data.download.network import (
    TOKEN_VARIABLE,
    Network,
    Refused,
    TransferError,
    public,
    token,
)
from qfbench.data.download.raw import RawFile
from qfbench.data.files.streams import BadFile
from qfbench.data.store import Dataset, is_prepared, open_dataset
from qfbench.data.store.folders import dataset_lock
from qfbench.data.store.manifest import DamagedError


@dataclass(frozen=True)
class Outcome:
    name: str
    dataset: Dataset | None = None
    made: bool = False  # by this call
    error: QfbenchError | OSError | None = None


def download_all(names: Sequence[str], request: Request, network: Network) -> list[Outcome]:
    """Prepare each data set. A failure does not stop the rest; a bad name stops all at once."""
    outcomes = []
    for preparation in [Preparation(name, request, network) for name in names]:
        try:
            outcomes.append(preparation.run())
        except (QfbenchError, OSError) as error:
            outcomes.append(Outcome(preparation.name, error=error))
            if len(names) > 1:
                network.observer.warn(f"{preparation.name} failed; the summary says why")
    return outcomes


class Preparation:
    """The making of one data set. The constructor raises for a bad name, card or path."""

    def __init__(self, card_name: str, request: Request, network: Network) -> None:
        self._job = plan_job(card_name, request)
        self.name, self.card = self._job.name, self._job.card
        self._card_name, self._given, self._data_dir = card_name, self._job.given, request.data_dir
        self._request, self._network, self._observer = request, network, network.observer
        self._builder = Builder(self._job, network)

    def run(self) -> Outcome:
        waiting = f"waiting for another command that is preparing {self.name}"
        with dataset_lock(self._data_dir, self.name, lambda: self._observer.note(waiting)):
            if dataset := self._up_to_date():
                return Outcome(self.name, dataset)
            self._introduce()
            dataset = self._from_given() if self._given else self._from_sources()
        if not self._request.keep_raw:
            self._drop_raw()
        self._remark_on(dataset)
        return Outcome(self.name, dataset, made=True)

    def _introduce(self) -> None:
        card = self.card
        self._observer.note(f"preparing {self.name}{': ' if card.title else ''}{card.title}")
        for label, text in (("terms", card.terms), ("cite", card.citation)):
            if text:
                self._observer.note(f"  {label}: {text}")

    def _remark_on(self, dataset: Dataset) -> None:
        made = dataset.manifest.download
        for file in made.files if made and not made.row_limit else ():
            if not (file.verified or file.verified_members):
                self._observer.note(
                    f"no checksum is known for {file.location}; its rows were counted"
                )
        if dataset.origin == "sample" and self.card.classes:
            targets = dataset.split("train").targets(0)
            if targets.min() == targets.max():
                self._observer.warn(f"{self.name}: train has only one class. Take more --rows.")

    def _up_to_date(self) -> Dataset | None:
        if not is_prepared(self._data_dir, self.name):
            return None
        try:
            dataset = open_dataset(self._data_dir, self.name)
            for split in dataset.manifest.splits:
                dataset.split(split)
        except DamagedError:
            self._observer.warn(f"{self.name} is damaged, and will be prepared again")
            return None
        if (made := dataset.manifest.download) is None:
            raise InputError(
                f"the name {self.name} is taken by a table that you imported. Move or delete "
                f"{dataset.folder}, or choose another --data-dir."
            )
        any_source_will_do = not self._given and not self._request.row_limit
        same_source = any_source_will_do or made.request == self._job.given_hash
        same_rows = (made.recipe, made.row_limit) == (self.card.recipe, self._request.row_limit)
        return dataset if same_source and same_rows else None

    def _from_given(self) -> Dataset:
        try:
            return self._builder.build(self._given, None)
        except BadFile as error:
            if any(is_url(location) for location in self._request.given):
                raise QfbenchError(str(error)) from error  # the download failed, not the user
            raise

    def _from_sources(self) -> Dataset:
        usable = [s for s in self.card.sources if s.can_be_fetched and (token() or not s.gated)]
        for source in usable:
            try:
                return self._builder.build(source.files, source)
            except (BadFile, TransferError) as error:
                if source is not usable[-1]:
                    self._observer.warn(f"{self.name}, source {source.name}: {error}")
                    continue
                if isinstance(error, Refused) and source.gated:
                    refusal = f"{public(source.files[0].url or '')}: {error.cause}."
                    raise QfbenchError(f"{refusal} {self._consent(source)}") from error
                lead = f"none of the {len(usable)} sources of {self.name} worked. The last: "
                pages = [s.page for s in self.card.sources if s.page]
                page = f" The publisher's page is {pages[0]}" if pages else ""
                raise QfbenchError(f"{lead if len(usable) > 1 else ''}{error}{page}") from error
        gated = next((source for source in self.card.sources if source.gated), None)
        if gated:
            raise QfbenchError(self._consent(gated))
        first = self.card.sources[0]
        raise QfbenchError(
            f"{self._card_name} cannot be fetched by a program. Get "
            f"{', '.join(file.file_name for file in first.files)} from "
            f"{first.page or 'its publisher'}, and pass it with --from."
        )

    def _consent(self, source: Source) -> str:
        return (
            f"{self._card_name} needs your consent to its terms. Accept them at "
            f"{source.page or 'its publisher'}, then set {TOKEN_VARIABLE} to a token of that "
            "account, or pass the archive with --from."
        )

    def _drop_raw(self) -> None:
        """Drop what was fetched, and what failed sources left, unless another card waits for it."""
        raws = self._builder.fetched
        if not self._request.row_limit:
            files = self._given or [file for source in self.card.sources for file in source.files]
            raws = [RawFile(self._data_dir, file) for file in files if is_url(file.url or "")]
        for raw in (raw for raw in raws if raw.folder.exists()):
            with raw.lock(self._network):
                if not (other := self._card_waiting_for(raw.url)):
                    raw.drop()
                elif raw.path.exists():
                    self._observer.note(f"kept {raw.path} for {other}, which is not prepared")

    def _card_waiting_for(self, url: str) -> str | None:
        for name, path in card_paths(self._data_dir).items():
            if name != self._card_name and not is_prepared(self._data_dir, name):
                try:
                    sources = read_card(path).sources
                except InputError:
                    continue
                if any(file.url == url for source in sources for file in source.files):
                    return name
        return None
