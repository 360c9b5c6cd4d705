"""The paper's Tables 2 and 3, with our figures and the difference under each published one."""

from collections import defaultdict
from collections.abc import Sequence

from qfbench.core.wording import counted, listed
from qfbench.report.paper.matching import BesidePaper, Match, Pairing
from qfbench.report.paper.published import PublishedTable
from qfbench.report.tables.layout import NO_VALUE, DisplayTable, Heading, Note, TableEntry
from qfbench.report.tables.marks import RunMarks, cell_entry, with_notes
from qfbench.report.tables.numbers import WHOLE, NumberFormat
from qfbench.task.metrics import metric_named

DEPARTS = "!"


def paper_tables(beside: BesidePaper) -> list[DisplayTable]:
    return [
        _PaperTable(beside, table).table()
        for table in beside.published.tables
        if beside.pairings[table.number]
    ]


class _PaperTable:
    def __init__(self, beside: BesidePaper, source: PublishedTable) -> None:
        self._beside, self._source = beside, source
        self._of_scores = source.measure == "test"
        pairings = beside.pairings[source.number]
        self._pairings = {(one.model, one.dataset): one for one in pairings}
        self._matches = [one.match for one in pairings if one.match]
        self._marks = RunMarks(match.cell for match in self._matches)
        self._models = list(dict.fromkeys(one.model for one in pairings))
        shown = {one.dataset for one in pairings}
        self._datasets = [name for name in beside.published.splits if name in shown]

    def table(self) -> DisplayTable:
        names = ["model", ""] if self._matches else ["model"]
        headings = [Heading(text, numeric=False) for text in names]
        for name in self._datasets:
            metric = self._beside.published.splits[name].metric
            unit = metric_named(metric).label if self._of_scores else ""
            headings.append(Heading(name, unit, self._caveat_marks(name)))
        rows = [row for model in self._models for row in self._rows(model)]
        subject, unit = ("accuracy", "On the test split") if self._of_scores else ("memory", "MB")
        caption = f"{unit}; lower is better. Published in {self._beside.published.source}."
        if self._matches:
            caption += " A diff is ours less the paper's."
            caption += f" Ours: {self._marks.over_seeds().lower()}"
        title = f"The paper's Table {self._source.number}: {subject}"
        table = DisplayTable(title, headings, rows, caption, n_name_columns=len(names))
        return with_notes(table, self._notes())

    def _rows(self, model: str) -> list[list[TableEntry]]:
        name = TableEntry(
            self._beside.published.models[model].name, marks=self._caveat_marks(model)
        )
        places = [self._pairings.get((model, one), Pairing(model, one)) for one in self._datasets]
        published = map(self._published, places)
        if not self._matches:
            return [[name, *published]]
        rows = [[name, TableEntry("paper"), *published]]
        if any(one.match for one in places):
            rows.append([TableEntry(), TableEntry("ours"), *map(self._ours, places)])
        if any(one.difference is not None for one in places):
            differences = map(self._difference, places)
            rows.append([TableEntry(), TableEntry("diff", tone="quiet"), *differences])
        return rows

    def _published(self, pairing: Pairing) -> TableEntry:
        if pairing.published is None:
            return NO_VALUE
        if pairing.published == "OOM":
            return TableEntry("OOM", tone="failure")
        return TableEntry(self._number_format(pairing).value(pairing.published))

    def _ours(self, pairing: Pairing) -> TableEntry:
        if pairing.match is None:
            return NO_VALUE
        cell, measure = pairing.match.cell, self._source.measure
        marks = self._marks.of(cell, measure)
        if pairing.match.departures:
            marks = (DEPARTS, *marks)
        return cell_entry(cell, measure, self._number_format(pairing), marks)

    def _difference(self, pairing: Pairing) -> TableEntry:
        if pairing.difference is None:
            return TableEntry()
        return TableEntry(self._number_format(pairing).difference(pairing.difference), tone="quiet")

    def _number_format(self, pairing: Pairing) -> NumberFormat:
        decimals = self._beside.published.splits[pairing.dataset].decimals
        return NumberFormat(decimals) if self._of_scores else WHOLE

    def _caveat_marks(self, name: str) -> tuple[str, ...]:
        caveats = enumerate(self._source.caveats)
        return tuple(_caveat_mark(index) for index, caveat in caveats if name in caveat.about)

    def _notes(self) -> list[Note]:
        notes = [
            Note(caveat.text, _caveat_mark(index) if caveat.about else "")
            for index, caveat in enumerate(self._source.caveats)
        ]
        first = self._source is self._beside.published.tables[0]
        how = _departures(self._matches) if first else "see the table above"
        notes.append(Note(f"Not the paper's setup: {how}.", DEPARTS))
        if not self._of_scores:
            notes += self._marks.hardware_notes()
        if first and self._beside.left_out:
            counts = self._beside.left_out.items()
            reasons = "; ".join(f"{counted(number, 'run')} {why}" for why, number in counts)
            notes.append(Note(f"Not set against the paper: {reasons}."))
        return notes


def _caveat_mark(index: int) -> str:
    return chr(ord("a") + index)


def _departures(matches: Sequence[Match]) -> str:
    """Each departure once, with the labels and data sets that have it."""
    places: dict[str, list[Match]] = defaultdict(list)
    for match in matches:
        for departure in match.departures:
            places[departure].append(match)
    alike: dict[str, list[str]] = defaultdict(list)
    for departure, found in places.items():
        alike[_where(found, matches)].append(departure)
    return "; ".join(f"{where}: {listed(departures)}" for where, departures in alike.items())


def _where(found: Sequence[Match], every: Sequence[Match]) -> str:
    """In few words: all, some models on all data sets, all models on some, or else each place."""
    places = [(match.cell.record.label, match.cell.record.dataset) for match in found]
    all_places = [
        (match.cell.record.label, match.cell.record.dataset)
        for match in every
        if match.cell.scored or match in found
    ]
    if places == all_places and len({label for label, _ in places}) > 1:
        return "all runs"
    for side in (0, 1):  # by label, then by data set
        names = dict.fromkeys(place[side] for place in places)
        if places == [place for place in all_places if place[side] in names]:
            return listed(names)
    return listed(f"{label} on {dataset}" for label, dataset in places)
