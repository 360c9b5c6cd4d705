"""`import`: a user's files become a prepared data set.

The files are read twice: `planning` decides what each column is, and `spooling` converts the rows.
They are then dealt out by `splitting` and stored, and `advice` looks the result over.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from qfbench.core.errors import InputError
from qfbench.core.progress import Progress
from qfbench.core.table import Schema
from qfbench.core.wording import listed, percent
from qfbench.data.fetch.cards import SAMPLE_SUFFIX, card_paths
from qfbench.data.importing import advice, rows
from qfbench.data.importing.plan import ImportPlan, ImportRequest, make_plan
from qfbench.data.importing.rows import SpooledFile, spooled_file
from qfbench.data.read.convert import TargetReader
from qfbench.data.read.input_file import quoted_list
from qfbench.data.read.recipe import ColumnRecipe, recipe_of
from qfbench.data.store.block import Block
from qfbench.data.store.manifest import (
    SPLITS,
    SplitName,
    check_name,
    dataset_lock,
    is_prepared,
    prepared_root,
)
from qfbench.data.store.reader import Dataset
from qfbench.data.store.writer import DatasetWriter, dataset_writer

# MERGED importer:
# (its docstring heads the file)


@dataclass(frozen=True)
class Imported:
    dataset: Dataset
    encodings: dict[SplitName, str]  # of the files that are text
    time: ColumnRecipe | None


def import_table(request: ImportRequest, data_dir: Path, progress: Progress) -> Imported:
    _check_name_is_free(request, data_dir)
    plan = make_plan(request, progress)
    target = TargetReader(plan.target)
    with dataset_lock(data_dir, request.name), ExitStack() as spools:
        _check_name_is_free(request, data_dir)  # another import may have taken it meanwhile
        files = {}
        for split in request.files:
            spooled = spooled_file(plan, split, target, prepared_root(data_dir))
            files[split] = spools.enter_context(spooled)
        target_values = {value for file in files.values() for value in file.target_counts}
        _require_shared_classes(request, target, files)
        task = target.settle(target_values, request.task)
        schema = Schema(task, plan.recipe.numeric, plan.recipe.categorical, tuple(target.classes))
        with dataset_writer(data_dir, request.name, schema) as writer:
            dataset = _store(writer, plan, target, files)
    if plan.time:
        advice.warn_of_overlapping_times(dataset, progress)
    if plan.group:
        advice.warn_of_shared_groups(files, plan.recipe, progress)
    if task == "regression" and request.task is None:
        advice.warn_if_classes(target_values, dataset, progress)
    advice.warn_of_repeats(dataset, progress)
    advice.warn_of_columns(dataset, plan.recipe, progress)
    tables = {split: converter.source.table for split, converter in plan.converters.items()}
    encodings = {split: table.encoding for split, table in tables.items() if table.encoding}
    return Imported(dataset, encodings, plan.time)


def _check_name_is_free(request: ImportRequest, data_dir: Path) -> None:
    name = check_name(request.name)
    if name.casefold().removesuffix(SAMPLE_SUFFIX) in map(str.casefold, card_paths(data_dir)):
        raise InputError(
            f"the name {name!r} belongs to a data set that `qfbench download` prepares. "
            f"Choose another, such as --name my-{name}."
        )
    if is_prepared(data_dir, name) and not request.force:
        raise InputError(
            f"a data set named {name!r} exists already. Choose another --name, or pass --force "
            "to replace it."
        )


def _require_shared_classes(
    request: ImportRequest, target: TargetReader, files: dict[SplitName, SpooledFile]
) -> None:
    """Two files that spell every label differently would give each model an error of 1."""
    trained = target.labels_of(files["train"].target_counts)
    for split, file in files.items():
        own = target.labels_of(file.target_counts)
        if trained and set(trained).isdisjoint(own):
            raise InputError(
                f"{request.files[split]} shares no class with {request.files['train']}: it has "
                f"{quoted_list(own)}, and that has {quoted_list(trained)}. Spell the labels alike."
            )


def _store(
    writer: DatasetWriter,
    plan: ImportPlan,
    target: TargetReader,
    files: dict[SplitName, SpooledFile],
) -> Dataset:
    recipe = plan.recipe
    main_rule = rows.choose_rule(plan, target.classes.values(), files)
    recipe.split = main_rule.words
    if plan.target.holds == "booleans":  # `predict` answers TRUE if the file said TRUE
        spellings = {text.lower(): text for text in sorted(plan.target_survey.first_texts)}
        recipe.class_names = [spellings.get(label, label) for label in target.classes]
    for split, file in files.items():
        rule = main_rule if split == "train" else rows.all_to(split)
        for spooled in map(Block, file.spool.drain()):
            block = spooled.with_target(target.encode(spooled.target))
            parts = rule.deal(block)
            for part in np.unique(parts[parts != rows.LEFT_OUT]).tolist():
                writer.write(SPLITS[part], block.take(parts == part))
    imported = recipe.model_dump(mode="json")
    return writer.commit("imported", imported=imported, groups_apart=main_rule.groups_apart)


# MERGED summary:
# What an import understood, in words.

_MOST = 30  # names in one line
_HEADINGS = {
    "numbers": "numeric",
    "booleans": "true/false",
    "categories": "categorical",
    "dates": "dates",
    "times": "times",
}


def summary(imported: Imported) -> Iterator[tuple[str, str]]:
    """A heading and a text for each line."""
    dataset, encodings = imported.dataset, imported.encodings
    recipe, schema = recipe_of(dataset.manifest), dataset.schema
    task = f"{schema.task}, target {recipe.target!r}"
    if schema.classes:
        task += f", {schema.n_classes} classes"
    yield "task", task
    if schema.classes:
        counts = advice.class_counts(dataset).sum(axis=0)
        shares = zip(recipe.class_names or schema.classes, counts / counts.sum(), strict=True)
        yield (
            "classes",
            listed((f"{label} ({percent(share, 1)})" for label, share in shares), _MOST),
        )
    sizes = {split: file.rows for split, file in dataset.manifest.splits.items()}
    parts = ", ".join(f"{rows:,} {split}" for split, rows in sizes.items())
    yield "rows", f"{sum(sizes.values()):,}: {parts}; split {recipe.split}"
    if time := imported.time:
        spans = advice.time_spans(dataset).items()
        texts = (f"{split} {_moment(a, time)} to {_moment(b, time)}" for split, (a, b) in spans)
        yield "time", ", ".join(texts)
    if recipe.weight is not None:
        yield "weight", recipe.weight
    kinds = {c.name: "categories" if c.categorical else c.holds for c in recipe.columns}
    for kind, heading in _HEADINGS.items():
        if names := [name for name in kinds if kinds[name] == kind]:
            yield heading, f"{len(names):,}: {listed(names, _MOST)}"
    if recipe.dropped:
        yield "dropped", listed((f"{name} ({why})" for name, why in recipe.dropped.items()), _MOST)
    if len(distinct := set(encodings.values())) == 1:
        yield "encoding", distinct.pop()
    elif encodings:
        yield "encoding", ", ".join(f"{name} ({recipe.files[s]})" for s, name in encodings.items())
    yield "fingerprint", dataset.fingerprint[:16]


def _moment(value: float, column: ColumnRecipe) -> str:
    if column.holds != "dates" or not np.isfinite(value):
        return f"{value:.15g}"
    return str(np.datetime_as_string(np.datetime64(int(value), "s"), "auto")).replace("T", " ")
