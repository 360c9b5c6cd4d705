"""`import`: a user's files become a prepared data set.

The files are read twice: `planning` decides what each column is, and `spooling` converts the rows.
They are then dealt out by `splitting` and stored, and `advice` looks the result over.
"""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from qfbench.core.errors import InputError
from qfbench.core.progress import Progress
from qfbench.data.download.cards import SAMPLE_SUFFIX, card_paths
from qfbench.data.importing.columns.target import TargetReader
from qfbench.data.importing.formats.raw import quoted_list
from qfbench.data.importing.preparing import advice, splitting
from qfbench.data.importing.preparing.planning import ImportPlan, make_plan
from qfbench.data.importing.preparing.request import ImportRequest
from qfbench.data.importing.preparing.spooling import SpooledFile, spooled_file
from qfbench.data.importing.recipe import ColumnRecipe
from qfbench.data.store import SPLITS, Dataset, SplitName, check_name, is_prepared
from qfbench.data.store.block import Block
from qfbench.data.store.folders import dataset_lock, prepared_root
from qfbench.data.store.writer import DatasetWriter, dataset_writer
from qfbench.task.table import Schema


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
    main_rule = splitting.choose_rule(plan, target.classes.values(), files)
    recipe.split = main_rule.words
    if plan.target.holds == "booleans":  # `predict` answers TRUE if the file said TRUE
        spellings = {text.lower(): text for text in sorted(plan.target_survey.first_texts)}
        recipe.labels = [spellings.get(label, label) for label in target.classes]
    for split, file in files.items():
        rule = main_rule if split == "train" else splitting.all_to(split)
        for spooled in map(Block, file.spool.drain()):
            block = spooled.with_target(target.encode(spooled.target))
            parts = rule.deal(block)
            for part in np.unique(parts[parts != splitting.LEFT_OUT]).tolist():
                writer.write(SPLITS[part], block.take(parts == part))
    imported = recipe.model_dump(mode="json")
    return writer.commit("imported", imported=imported, groups_apart=main_rule.groups_apart)
