"""The first pass of an import: open the files, survey them, and decide what each column is."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path

from qfbench.core.errors import InputError
from qfbench.core.monitor import Progress
from qfbench.core.table import Task
from qfbench.core.wording import listed
from qfbench.data.read.column_types import ColumnTyper, why_unusable
from qfbench.data.read.convert import CellConverter, NotationFinder
from qfbench.data.read.input_file import RawTable, WantedNames, quoted_list
from qfbench.data.read.options import ReadOptions
from qfbench.data.read.recipe import ColumnRecipe, ImportRecipe
from qfbench.data.read.survey import ColumnSurvey
from qfbench.data.read.table_reader import TableReader
from qfbench.data.store.manifest import SplitName


@dataclass(frozen=True)
class ImportRequest:
    """What the user asks of `import`. Making one runs the checks that need no file."""

    name: str
    target: str
    #: The main file is under "train", and also feeds each split that has no file.
    files: dict[SplitName, Path]
    task: Task | None = None
    positive: str | None = None
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    group: str | None = None
    time: str | None = None
    weight: str | None = None
    not_missing: tuple[str, ...] = ()
    verbatim: tuple[str, ...] = ()  # categories that are never read as numbers or dates
    keep_ids: bool = False  # a published task names its own features
    force: bool = False
    options: ReadOptions = field(default_factory=ReadOptions)

    @property
    def named_columns(self) -> list[str]:
        special = (self.target, self.group, self.time, self.weight)
        names = [*special, *self.categorical, *self.numeric, *self.drop, *self.keep]
        return list(dict.fromkeys(name for name in names if name is not None))

    def __post_init__(self) -> None:
        if self.group is not None and self.group == self.time:
            raise InputError(
                f"column {self.time!r} is given to --group and --time. Rows of one moment stay "
                "together anyway, so leave out --group."
            )
        if self.keep and self.drop:
            raise InputError("--keep leaves out every other column, so --drop is idle. Choose one.")
        for name in (*self.categorical, *self.numeric) if self.keep else ():
            if name not in (*self.keep, self.target, self.time):
                raise InputError(
                    f"column {name!r} is given a type, but not kept. Add it to --keep."
                )
        if both := set(self.not_missing) & set(self.options.missing_values):
            raise InputError(
                f"{both.pop()!r} is given to --missing and to --not-missing. Choose one."
            )
        roles: dict[str, Sequence[str | None]] = {
            "--target": [self.target],
            "--categorical": self.categorical,
            "--numeric": self.numeric,
            "--drop": self.drop,
        }
        # Any column but the target may also split or weigh the rows.
        target_roles = roles | {"--group": [self.group], "--time": [self.time]}
        target_roles |= {"--weight": [self.weight]}
        for name in self.named_columns:
            exclusive = target_roles if name == self.target else roles
            flags = [flag for flag, names in exclusive.items() if name in names]
            if len(flags) > 1:
                cure = "--task sets the target's type." if name == self.target else "Choose one."
                raise InputError(f"column {name!r} is given to {flags[0]} and {flags[1]}. {cure}")
        if len({path.resolve() for path in self.files.values()}) < len(self.files):
            raise InputError(
                "one file is given for two splits, so models would be scored on rows they have "
                "seen. Give each split its own file, or leave out --valid and --test."
            )


@dataclass(frozen=True)
class ImportPlan:
    recipe: ImportRecipe
    target: ColumnRecipe
    group: ColumnRecipe | None
    time: ColumnRecipe | None
    weight: ColumnRecipe | None
    converters: dict[SplitName, CellConverter]
    target_survey: ColumnSurvey


def make_plan(
    request: ImportRequest, progress: Progress, opened: RawTable | None = None
) -> ImportPlan:
    """`opened` is the main file, if the caller has opened it already."""
    readers: dict[SplitName, TableReader] = {}
    wanted = WantedNames([request.target])
    for split, path in request.files.items():
        origin = opened if opened and split == "train" else path
        reader = TableReader(origin, request.options, wanted, progress, request.not_missing)
        if split == "train":
            reader.require(request.named_columns)
            wanted = WantedNames([request.target], sparse_names=reader.table.names)
        reader.target, readers[split] = request.target, reader
    main = readers["train"]
    # A LIBSVM file names its own groups, which count unless they are dropped.
    group_name = request.group or (None if main.table.group in request.drop else main.table.group)
    dropped = _dropped_by_name(request, main, group_name)
    needed = (request.target, group_name, request.time, request.weight)
    names = [name for name in main.positions if name not in dropped or name in needed]
    by_file = {split: _survey(reader, names, main) for split, reader in readers.items()}
    surveys = {
        name: reduce(ColumnSurvey.merged, (file[name] for file in by_file.values()))
        for name in names
    }

    # A column has one type in all files.
    typer = ColumnTyper(surveys, main.table, request.options.missing_values, progress)
    as_text = {
        name: ColumnRecipe(name=name, holds="text", categorical=True) for name in request.verbatim
    }
    target = as_text.get(request.target) or typer.target(request.target, request.task)
    problems = {}
    if target.categorical and target.holds != "booleans":
        unlabelled = [reader.missing_targets for reader in readers.values()]
        words = set(surveys[target.name].missing_spellings).union(*unlabelled)
        problems = _doubtful_classes(words.difference(target.not_missing), request)
    features = []
    for name in names:
        if name == request.target or name in dropped:
            continue
        if surveys[name].filled:
            categorical, numeric = name in request.categorical, name in request.numeric
            column = as_text.get(name) or typer.feature(
                name, categorical=categorical, numeric=numeric
            )
            is_wanted = request.keep_ids or name in request.named_columns
            if not is_wanted and (why := why_unusable(column, by_file["train"][name])):
                dropped[name] = why
                progress.note(f"left out {name!r} ({why}); --numeric or --categorical keeps it")
            else:
                features.append(column)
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
        missing=list(request.options.missing_values),
        not_missing=list(request.not_missing),
        files={split: path.name for split, path in request.files.items()},
    )

    # Each file has its own notation. The main file comes first, and is the others' precedent.
    columns = [column for column in (*features, target, group, time, weight) if column]
    converters = {}
    for split, reader in readers.items():
        finder = NotationFinder(reader, by_file[split], columns, request.options, recipe.notation)
        converters[split] = CellConverter(reader, finder.of_columns(problems), importing=True)
        if split == "train":
            recipe.notation = finder.of_file
    _check_features(recipe, main)
    return ImportPlan(recipe, target, group, time, weight, converters, surveys[request.target])


def _doubtful_classes(words: set[str], request: ImportRequest) -> dict[str, str]:
    """Rows are dropped for a word in place of their class only if the user has said so."""
    doubtful = sorted(words.difference(map(str.strip, request.options.missing_values)))
    keep, drop = (" ".join(f"--{no}missing={word!r}" for word in doubtful) for no in ("not-", ""))
    problem = (
        f"in the target {request.target!r}, {quoted_list(doubtful)} may be a class or a missing "
        f"value. Pass {keep} to keep those rows, or {drop} to drop them."
    )
    return {request.target: problem} if doubtful else {}


def _dropped_by_name(
    request: ImportRequest, main: TableReader, group: str | None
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


def _survey(reader: TableReader, wanted: list[str], main: TableReader) -> dict[str, ColumnSurvey]:
    """A further file must have the columns of the main file, except for the unnamed ones."""
    names = [name for name in wanted if name in reader.positions or name not in main.unnamed]
    reader.require(names, loosely=True)
    surveys = reader.survey(names)
    target = surveys[str(reader.target)]
    if not target.filled:
        file = reader.table.file
        if reader.n_unlabelled or target.missing_spellings:
            raise InputError(f"no row of {file} has a value for the target {reader.target!r}.")
        raise InputError(f"{file} has a header and no rows. Give a table with rows.")
    if reader is not main:
        ignored = {*names, *reader.index, *reader.unnamed, *main.positions}
        if extra := [name for name in reader.positions if name not in ignored]:
            reader.progress.note(f"{reader.table.file}: ignored {quoted_list(extra)}")
    return {name: surveys.get(name, ColumnSurvey()) for name in wanted}


def _check_features(recipe: ImportRecipe, main: TableReader) -> None:
    if not recipe.columns:
        dropped = listed(f"{name}: {why}" for name, why in recipe.dropped.items())
        raise InputError(
            f"{main.table.file} has no column to learn from besides the target {recipe.target!r}"
            f"{dropped and f' ({dropped})'}. Add one, or name one with --numeric or --categorical."
        )
    name, count = Counter([*recipe.numeric, *recipe.categorical]).most_common(1)[0]
    if count > 1:
        raise InputError(
            f"column {name!r} has the name of a feature that is made from a date. Rename it."
        )
