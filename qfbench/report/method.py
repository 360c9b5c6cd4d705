"""The method as a reviewer asks for it: the data, each model's settings, and what to cite."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from qfbench.core.record import Record
from qfbench.core.wording import format_megabytes, format_seconds, listed
from qfbench.report.grid import Grid, setting_text
from qfbench.report.tables.layout import DisplayTable, Heading, TableEntry
from qfbench.report.tables.results import environment_table

_PAPER = "Chen, Attention augmented differentiable forest for tabular data, arXiv:2010.02921"
_CITATIONS = {
    "forest": _PAPER,
    "forest-plus": f"qfbench's own extension of: {_PAPER}",
    "node": "Popov, Morozov and Babenko, Neural oblivious decision ensembles for deep learning on "
    "tabular data, ICLR 2020, arXiv:1909.06312",
    "mgbdt": "Feng, Yu and Zhou, Multi-layered gradient boosting decision trees, NeurIPS 2018, "
    "arXiv:1806.00007",
    "lightgbm": "Ke et al., LightGBM: a highly efficient gradient boosting decision tree, "
    "NeurIPS 2017",
    "xgboost": "Chen and Guestrin, XGBoost: a scalable tree boosting system, KDD 2016, "
    "arXiv:1603.02754",
    "catboost": "Prokhorenkova et al., CatBoost: unbiased boosting with categorical features, "
    "NeurIPS 2018, arXiv:1706.09516",
    "mlp": "Gorishniy, Rubachev and Babenko, On embeddings for numerical features in tabular deep "
    "learning, NeurIPS 2022, arXiv:2203.05556",
    "tabm": "Gorishniy, Kotelnikov and Babenko, TabM: advancing tabular deep learning with "
    "parameter-efficient ensembling, ICLR 2025, arXiv:2410.24210",
    "realmlp": "Holzmüller, Grinsztajn and Steinwart, Better by default: strong pre-tuned MLPs and "
    "boosted trees on tabular data, NeurIPS 2024, arXiv:2407.04491",
    "sklearn": "Pedregosa et al., Scikit-learn: machine learning in Python, JMLR 12, 2011",
}
_ORIGINS = {"full": "downloaded", "sample": "a sample", "imported": "imported"}


def method_tables(grid: Grid) -> list[DisplayTable]:
    records = [run.record for _, _, cell in grid for run in cell.runs]
    if not records:
        return []
    tables = _data(grid), _settings(grid), environment_table(records), _citations(records)
    return [table for table in tables if table.rows]


def _table(title: str, names: Sequence[str], rows: list[list[str]], caption: str) -> DisplayTable:
    entries = [list(map(TableEntry, row)) for row in rows]
    return DisplayTable(title, [Heading(name, numeric=False) for name in names], entries, caption)


def _span(texts: Iterable[str]) -> str:
    """From the first to the last, of values that are in order."""
    every = list(dict.fromkeys(texts))
    return " to ".join(every[:1] + every[1:][-1:])


def _data(grid: Grid) -> DisplayTable:
    rows, splits = [], ("train", "valid", "test")
    for column in grid.columns:
        records = [run.record for cell in grid.down(column).values() for run in cell.runs]
        counts = (sorted(one.rows[split] for one in records if one.rows) for split in splits)
        protocol = column.protocol
        rows.append(
            [
                *(column.name, _ORIGINS[column.origin], records[0].task, column.stopped_on.label),
                protocol.folds_text if protocol.folds else "one split",
                *(_span(f"{count:,}" for count in own) or "not recorded" for own in counts),
                protocol.fingerprint[:16],
            ]
        )
    names = ["data set", "origin", "task", "stopped on", "splits"]
    names += ["training rows", "validation rows", "test rows", "fingerprint"]
    caption = (
        "Training stops on the validation rows, and the test rows are read once, after it. The "
        "fingerprint is the start of a hash of all rows and their splits."
    )
    return _table("Data", names, rows, caption)


def _limits(records: Sequence[Record]) -> str:
    spans = []
    for key, write in ("seconds", format_seconds), ("memory_mb", format_megabytes):
        if limits := sorted(one.limits[key] for one in records if key in one.limits):
            spans.append(_span(map(write, limits)) + " or none" * (len(limits) < len(records)))
    return (", ".join(spans) or "none") + " (from a budget)" * any(one.budget for one in records)


def _values(records: Sequence[Record]) -> dict[str, str]:
    """Each setting of these runs. Where a fit chooses one, it may have several values."""
    found: dict[str, dict[str, None]] = defaultdict(dict)
    for one in [one for one in records if one.status == "ok"] or records:
        of_run = {"encoding": one.encoding, "refit": one.refit, "code": one.source}
        for name, value in (one.params | {k: v for k, v in of_run.items() if v}).items():
            found[name][setting_text(value)] = None
    return {name: " or ".join(values) for name, values in found.items()}


def _settings(grid: Grid) -> DisplayTable:
    rows = []
    for row in grid.rows:
        records = {
            column.name: [run.record for run in cell.runs]
            for column in grid.columns
            if (cell := grid.cells.get((row, column)))
        }
        settings = {name: _values(own).items() for name, own in records.items()}
        shared = set.intersection(*map(set, settings.values()))
        first = next(iter(records.values()))[0]
        model = f"{row.name} ({first.model})" if first.model != row.label else row.name
        rows.append([model, "all", "", "", _written(shared)])
        for name, own in records.items():
            seeds = listed(map(str, sorted({one.seed for one in own})), 10)
            rows.append(["", name, seeds, _limits(own), _written(settings[name] - shared)])
    names = "model", "data set", "seeds", "limits of a run", "hyperparameters"
    caption = (
        "As each fit resolved them. A model's first line has those that all its data sets share. "
        "The config.yaml in a run's folder repeats that run."
    )
    return _table("Hyperparameters and limits", names, rows, caption)


def _written(settings: Iterable[tuple[str, str]]) -> str:
    return "; ".join(f"{name}={value}" for name, value in sorted(settings))


def _citations(records: Sequence[Record]) -> DisplayTable:
    cited = defaultdict(set)
    for one in records:
        cited[one.citation].add(one.dataset)
    for one in records:
        family = (
            "sklearn" if one.model.startswith("sklearn.") else one.model.removesuffix("-strong")
        )
        cited[_CITATIONS.get(family, "")].add(one.label)
    rows = [[", ".join(sorted(names)), text] for text, names in cited.items() if text]
    return _table("Citations", ("data set or model", "source"), rows, "")
