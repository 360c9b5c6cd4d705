"""The first pass of an import: open the files, survey them, and decide what each column is."""

from collections import Counter
from dataclasses import dataclass
from functools import reduce

from qfbench.core.errors import InputError
from qfbench.data.importing.columns.convert import CellConverter
from qfbench.data.importing.columns.notation import NotationFinder
from qfbench.data.importing.columns.survey import ColumnSurvey
from qfbench.data.importing.columns.types import ColumnTyper
from qfbench.data.importing.formats.raw import Remarks, WantedNames, listed
from qfbench.data.importing.preparing.request import ImportRequest
from qfbench.data.importing.recipe import ColumnRecipe, FileNotation, ImportRecipe
from qfbench.data.importing.source import TableSource, open_source
from qfbench.data.store import SplitName


@dataclass(frozen=True)
class ImportPlan:
    recipe: ImportRecipe
    target: ColumnRecipe
    group: ColumnRecipe | None
    time: ColumnRecipe | None
    converters: dict[SplitName, CellConverter]
    surveys: dict[str, ColumnSurvey]


def make_plan(request: ImportRequest, remarks: Remarks) -> ImportPlan:
    sources = _open_sources(request, remarks)
    main = sources["train"]
    group = request.group if request.time or request.group else main.table.group
    dropped = _dropped_unseen(request, main, group)
    special = [name for name in (request.target, group, request.time) if name is not None]
    wanted = [name for name in main.positions if name not in dropped or name in special]
    by_file = {split: _survey(source, wanted, main) for split, source in sources.items()}
    surveys = {
        name: reduce(ColumnSurvey.merged, (file[name] for file in by_file.values()))
        for name in wanted
    }
    typer = ColumnTyper(surveys, request.options.missing_values, remarks)
    nominal = request.target in main.table.nominal
    target = typer.target(request.target, request.task, nominal=nominal)
    columns = _features(request, main, typer, dropped)
    group_column = None if group is None else typer.column(group, categorical=True)
    time_column = None if request.time is None else _time_column(request, typer, request.time)
    every = [*columns, target, *filter(None, [group_column, time_column])]
    converters, habits = {}, None
    for split, source in sources.items():
        finder = NotationFinder(
            source.table, by_file[split], request.options, habits or FileNotation(), remarks
        )
        styles, own_habits = finder.settle(every)
        converters[split] = CellConverter(source, styles, importing=True)
        habits = habits or own_habits
    recipe = ImportRecipe(
        columns=columns,
        target=request.target,
        dropped=dropped,
        gaps=list(request.options.missing_values),
        not_gaps=list(request.not_gaps),
        habits=habits or FileNotation(),
        files={split: path.name for split, path in request.files.items()},
    )
    _check_features(recipe, main)
    return ImportPlan(recipe, target, group_column, time_column, converters, surveys)


def _open_sources(request: ImportRequest, remarks: Remarks) -> dict[SplitName, TableSource]:
    sources: dict[SplitName, TableSource] = {}
    expected = WantedNames([request.target])
    for split, path in request.files.items():
        source = open_source(path, request.options, expected, remarks, request.not_gaps)
        if split == "train":
            source.require(request.named_columns)
            expected = WantedNames([request.target], sparse_names=source.table.names)
        source.target = request.target
        sources[split] = source
    return sources


def _dropped_unseen(request: ImportRequest, main: TableSource, group: str | None) -> dict[str, str]:
    """The columns that are no features, whatever they hold, and why."""
    asked_for = {request.target, *request.categorical, *request.numeric}
    dropped = {name: "an unnamed index" for name in main.index if name not in asked_for}
    if group is not None and group not in asked_for:
        dropped[group] = "names the groups"
    return dropped | dict.fromkeys(request.drop, "--drop")


def _survey(source: TableSource, wanted: list[str], main: TableSource) -> dict[str, ColumnSurvey]:
    names = [n for n in wanted if n in source.positions or n not in main.unnamed]
    source.require(names, loosely=True)
    surveys = source.survey(names)
    target = surveys[str(source.target)]
    if not target.filled:
        file = source.table.file
        if source.n_unlabelled or target.spelt_gaps:
            raise InputError(f"no row of {file} has a value for the target {source.target!r}.")
        raise InputError(f"{file} has a header and no rows. Give a table with rows.")
    if source is not main:
        ignored = {*names, *source.index, *source.unnamed, *main.positions}
        if extra := [name for name in source.positions if name not in ignored]:
            source.progress.note(f"{source.table.file}: ignored {listed(extra)}")
    return {name: surveys.get(name, ColumnSurvey()) for name in wanted}


def _features(
    request: ImportRequest, main: TableSource, typer: ColumnTyper, dropped: dict[str, str]
) -> list[ColumnRecipe]:
    """Adds the columns that turn out to be empty to `dropped`."""
    columns = []
    for name, survey in typer.surveys.items():
        if name == request.target or name in dropped:
            continue
        if survey.filled:
            nominal = name in main.table.nominal and survey.booleans < survey.filled
            categorical = nominal or name in request.categorical
            numeric = name in request.numeric
            columns.append(typer.column(name, categorical=categorical, numeric=numeric))
        elif name not in main.unnamed:
            dropped[name] = "empty"
    return columns


def _time_column(request: ImportRequest, typer: ColumnTyper, name: str) -> ColumnRecipe:
    survey = typer.surveys[name]
    if survey.numbers > survey.filled / 2:
        lenient = name in request.numeric
        return ColumnRecipe(name=name, holds="numbers", unit=survey.unit, lenient=lenient)
    if survey.dates > survey.filled / 2:
        return ColumnRecipe(name=name, holds="dates")
    raise InputError(
        f"--time needs a column of dates or numbers, and {name!r} is not one. "
        "Write its dates as 2024-01-31, or choose another column."
    )


def _check_features(recipe: ImportRecipe, main: TableSource) -> None:
    if not recipe.columns:
        raise InputError(
            f"{main.table.file} has no column to learn from besides the target {recipe.target!r}. "
            "Add one, or drop fewer."
        )
    name, count = Counter([*recipe.numeric, *recipe.categorical]).most_common(1)[0]
    if count > 1:
        raise InputError(
            f"column {name!r} has the name of a feature that is made from a date. Rename it."
        )
