"""The first pass of an import: open the files, survey them, and decide what each column is."""

from collections import Counter
from dataclasses import dataclass
from functools import reduce

from qfbench.core.errors import InputError
from qfbench.core.progress import Progress
from qfbench.data.importing.columns.convert import CellConverter
from qfbench.data.importing.columns.notation import NotationFinder
from qfbench.data.importing.columns.survey import ColumnSurvey
from qfbench.data.importing.columns.types import ColumnTyper
from qfbench.data.importing.formats.raw import WantedNames, quoted_list
from qfbench.data.importing.preparing.request import ImportRequest
from qfbench.data.importing.recipe import ColumnRecipe, ImportRecipe
from qfbench.data.importing.source import TableSource
from qfbench.data.store import SplitName


@dataclass(frozen=True)
class ImportPlan:
    recipe: ImportRecipe
    target: ColumnRecipe
    group: ColumnRecipe | None
    time: ColumnRecipe | None
    weight: ColumnRecipe | None
    converters: dict[SplitName, CellConverter]
    target_survey: ColumnSurvey


def make_plan(request: ImportRequest, progress: Progress) -> ImportPlan:
    sources = _open_sources(request, progress)
    main = sources["train"]
    # A LIBSVM file names its own groups, which count unless a flag asks for another split.
    group_name = request.group if request.time or request.group else main.table.group
    dropped = _dropped_by_name(request, main, group_name)
    needed = (request.target, group_name, request.time, request.weight)
    names = [name for name in main.positions if name not in dropped or name in needed]
    by_file = {split: _survey(source, names, main) for split, source in sources.items()}
    surveys = {
        name: reduce(ColumnSurvey.merged, (file[name] for file in by_file.values()))
        for name in names
    }

    # A column has one type in all files.
    typer = ColumnTyper(surveys, main.table.nominal, request.options.missing_values, progress)
    as_text = {
        name: ColumnRecipe(name=name, holds="text", categorical=True) for name in request.verbatim
    }
    target = as_text.get(request.target) or typer.target(request.target, request.task)
    features = []
    for name in names:
        if name == request.target or name in dropped:
            continue
        if surveys[name].filled:
            categorical, numeric = name in request.categorical, name in request.numeric
            features.append(
                as_text.get(name) or typer.feature(name, categorical=categorical, numeric=numeric)
            )
        elif name not in main.unnamed:
            dropped[name] = "empty"
    group = time = weight = None
    if group_name is not None:
        group = typer.categories(group_name)
    if request.time is not None:
        time = typer.time(request.time, lenient=request.time in request.numeric)
    if request.weight is not None:
        weight = typer.weight(request.weight)
    recipe = ImportRecipe(
        columns=features,
        target=request.target,
        dropped=dropped,
        weight=request.weight,
        gaps=list(request.options.missing_values),
        not_gaps=list(request.not_missing),
        files={split: path.name for split, path in request.files.items()},
    )

    # Each file has its own notation. The main file comes first, and is the others' precedent.
    columns = [column for column in (*features, target, group, time, weight) if column]
    converters = {}
    for split, source in sources.items():
        finder = NotationFinder(source, by_file[split], columns, request.options, recipe.habits)
        converters[split] = CellConverter(source, finder.of_columns(), importing=True)
        if split == "train":
            recipe.habits = finder.of_file
    _check_features(recipe, main)
    return ImportPlan(recipe, target, group, time, weight, converters, surveys[request.target])


def _open_sources(request: ImportRequest, progress: Progress) -> dict[SplitName, TableSource]:
    sources: dict[SplitName, TableSource] = {}
    wanted = WantedNames([request.target])
    for split, path in request.files.items():
        source = TableSource(path, request.options, wanted, progress, request.not_missing)
        if split == "train":
            source.require(request.named_columns)
            wanted = WantedNames([request.target], sparse_names=source.table.names)
        source.target = request.target
        sources[split] = source
    return sources


def _dropped_by_name(
    request: ImportRequest, main: TableSource, group: str | None
) -> dict[str, str]:
    """The columns that are no features, whatever they hold, and why."""
    asked_for = {request.target, *request.categorical, *request.numeric, *request.keep}
    dropped = {name: "an unnamed index" for name in main.index if name not in asked_for}
    if group is not None and group not in asked_for:
        dropped[group] = "names the groups"
    if request.weight is not None and request.weight not in asked_for:
        dropped[request.weight] = "weighs the rows"
    if request.keep:
        others = [name for name in main.positions if name not in (request.target, *request.keep)]
        return dict.fromkeys(others, "not kept") | dropped
    return dropped | dict.fromkeys(request.drop, "--drop")


def _survey(source: TableSource, wanted: list[str], main: TableSource) -> dict[str, ColumnSurvey]:
    """A further file must have the columns of the main file, except for the unnamed ones."""
    names = [name for name in wanted if name in source.positions or name not in main.unnamed]
    source.require(names, loosely=True)
    surveys = source.survey(names)
    target = surveys[str(source.target)]
    if not target.filled:
        file = source.table.file
        if source.n_unlabelled or target.missing_spellings:
            raise InputError(f"no row of {file} has a value for the target {source.target!r}.")
        raise InputError(f"{file} has a header and no rows. Give a table with rows.")
    if source is not main:
        ignored = {*names, *source.index, *source.unnamed, *main.positions}
        if extra := [name for name in source.positions if name not in ignored]:
            source.progress.note(f"{source.table.file}: ignored {quoted_list(extra)}")
    return {name: surveys.get(name, ColumnSurvey()) for name in wanted}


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
