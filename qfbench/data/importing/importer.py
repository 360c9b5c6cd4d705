"""`import`: a user's files become a prepared data set, and a summary says what was understood.

The files are read twice: `plan` decides what each column is, and `rows` converts the rows. They are
then split by the rule that is chosen here, and stored, and `advice` looks the result over.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qfbench.core.errors import InputError
from qfbench.core.monitor import Progress
from qfbench.core.record import SAMPLE_SUFFIX
from qfbench.core.wording import counted, listed, percent
from qfbench.data import catalog
from qfbench.data.fetch.cards import card_paths
from qfbench.data.importing import advice
from qfbench.data.importing.apart import all_to, require_whole_groups, write_apart
from qfbench.data.importing.plan import ImportPlan, ImportRequest, make_plan
from qfbench.data.importing.rows import ConvertedRows
from qfbench.data.read.recipe import ColumnRecipe, recipe_of
from qfbench.data.store.manifest import (
    SPLITS,
    SplitName,
    check_name,
    dataset_lock,
    is_prepared,
    prepared_root,
)
from qfbench.data.store.reader import Dataset
from qfbench.data.store.spool import Labels, Pool
from qfbench.data.store.writer import SplitRule, dataset_writer, random_rule
from qfbench.task.splits import UNUSED, GroupSplit, GroupStarts, Parts, share_out

_SEED = 0
_MOST_NAMES = 30  # in one line of the summary
_HEADINGS = {
    "numbers": "numeric",
    "booleans": "true/false",
    "categories": "categorical",
    "dates": "dates",
    "times": "times",
}


@dataclass(frozen=True)
class Imported:
    dataset: Dataset
    encodings: dict[SplitName, str]  # of the files that are text
    time: ColumnRecipe | None
    n_left_out: int  # rows, to keep the splits apart


class _Splitting(NamedTuple):
    """How the main file is split."""

    rule: SplitRule
    words: str
    dealt: Sequence[int] = ()  # the splits' shares, if the rows are dealt at random


def import_table(request: ImportRequest, data_dir: Path, progress: Progress) -> Imported:
    _check_name_is_free(request, data_dir)
    plan = make_plan(request, progress)
    recipe = plan.recipe
    with (
        dataset_lock(data_dir, request.name),
        closing(ConvertedRows(plan, prepared_root(data_dir))) as rows,
    ):
        _check_name_is_free(request, data_dir)  # another import may have taken it meanwhile
        schema = rows.read(request.task, progress)
        n_rows = sum(pool.n_rows for pool in rows.pools.values())
        rule, recipe.split, dealt = _splitting(plan, rows, progress)
        # A rule may serve only one pass over the rows, so the classes are counted by its twin.
        twin = _splitting(plan, rows, Progress()).rule if schema.task == "binary" else rule
        schema = rows.with_positive_last(schema, twin, request.positive)
        recipe.text_classes = recipe.target in plan.converters["train"].reader.table.strings
        for converter in plan.converters.values():
            for name, noted in converter.spellings.items():
                recipe.spellings.setdefault(name, {}).update(noted)
        if plan.target.holds == "booleans":  # `predict` answers TRUE if the file said TRUE
            spellings = {text.lower(): text for text in sorted(plan.target_survey.first_texts)}
            recipe.class_names = [spellings.get(name, name) for name in schema.classes]

        def review(staged: Dataset) -> None:
            if plan.time:
                _require_time_order(staged)
            advice.note_giveaways(staged, progress)

        with dataset_writer(data_dir, request.name, schema, progress) as writer:
            rule = rows.by_sorted_classes(rule)
            write_apart(writer, rows.pools, rows.finished, rule, dealt)
            imported = recipe.model_dump(mode="json")
            dataset = writer.commit("imported", imported=imported, review=review)
    if schema.task == "regression" and request.task is None:
        advice.warn_if_classes(rows.target_values, dataset, progress)
    advice.warn_of_columns(dataset, progress)
    tables = {split: converter.reader.table for split, converter in plan.converters.items()}
    encodings = {split: table.encoding for split, table in tables.items() if table.encoding}
    return Imported(dataset, encodings, plan.time, n_rows - dataset.manifest.n_rows)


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


def _require_time_order(dataset: Dataset) -> None:
    """Only a split with a file of its own can overlap another."""
    spans = advice.time_spans(dataset)
    for earlier, later in combinations(SPLITS, 2):
        if spans[later][0] < spans[earlier][1]:
            raise InputError(
                f"some {earlier} rows are later than {later} rows. To score on the future, import "
                "one file, and let --time cut it. To keep these splits, leave out --time."
            )


def _splitting(plan: ImportPlan, rows: ConvertedRows, progress: Progress) -> _Splitting:
    pools, main = rows.pools, rows.pools["train"]
    without_groups = "leave out --group"
    if plan.group:
        if plan.group.name == plan.converters["train"].reader.table.group:
            without_groups += f" and pass --drop {plan.group.name}"
        require_whole_groups(pools, f"To score on known groups, {without_groups}.")
    if len(pools) == len(SPLITS):
        return _Splitting(all_to("train"), "as given")
    # In fifths of the main file. A split that has a file of its own takes none.
    valid, test = (0 if split in pools else 1 for split in ("valid", "test"))
    weights = [5 - valid - test, valid, test]
    if plan.time:
        moments = _whole("time", plan.time.name, main, weights)
        words = f"in the order of {plan.time.name!r}"
        by_time = _Splitting(lambda labels: moments.assign(labels["time"]), words)
        if not plan.group:
            return by_time
        return _with_groups(by_time, main, plan.group.name, without_groups, progress)
    if plan.group:
        groups = _whole("group", plan.group.name, main, weights)
        if n_classes := len(rows.target.classes):
            groups.stratify(n_classes, ((own["group"], own["target"]) for own in rows.labels()))
        words = f"by whole groups of {plan.group.name!r}"
        return _Splitting(lambda labels: groups.assign(labels["group"]), words)
    classes = list(rows.target.classes.values())
    rule = random_rule(main, share_out(main.n_rows, weights), classes, _SEED)
    return _Splitting(rule, "at random within each class" if classes else "at random", weights)


def _whole(role: str, column: str, pool: Pool, weights: list[int]) -> GroupSplit:
    """Keeps each group whole, or each moment in time. Groups are shuffled, and moments are not."""
    groups, counts = pool.counts(role)
    if len(groups) < (n_splits := np.count_nonzero(weights)):
        raise InputError(
            f"--{role} {column!r} has {counted(len(groups), 'distinct value')}, and {n_splits} "
            "splits need one each. Choose another column."
        )
    return GroupSplit(groups, counts, weights, _SEED if role == "group" else None)


def _with_groups(
    by_time: _Splitting, pool: Pool, column: str, cure: str, progress: Progress
) -> _Splitting:
    """A group belongs to the split in which it begins, and its rows after that are left out.

    Leaving out the earlier rows instead would choose the training rows by their future.
    """
    starts = GroupStarts((labels["group"], labels["time"]) for labels in pool.labels())

    def rule(labels: Labels) -> Parts:
        parts, at_start = by_time.rule(labels), by_time.rule({"time": starts.of(labels["group"])})
        return np.where(parts == at_start, parts, UNUSED)

    n_rows, n_lost = np.zeros((2, len(SPLITS)), np.intp)
    for labels in pool.labels():
        parts = by_time.rule(labels)
        n_rows += np.bincount(parts, minlength=len(SPLITS))
        n_lost += np.bincount(parts[rule(labels) == UNUSED], minlength=len(SPLITS))
    if (2 * n_lost > n_rows).any():
        raise InputError(
            f"the same groups of {column!r} last from early rows to late ones, so no split by time "
            "keeps them apart. To score on new groups, leave out --time. To score on the future "
            f"of known groups, {cure}."
        )
    if n_lost.any():
        progress.warn(
            f"left out {counted(int(n_lost.sum()), 'row')} whose group of {column!r} began in an "
            f"earlier split. To keep them, {cure}."
        )
    return _Splitting(rule, f"{by_time.words}, with no group of {column!r} in two splits")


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
        names = list(recipe.class_names or schema.classes)
        shares = zip(names, counts / counts.sum(), strict=True)
        yield "classes", listed((f"{name} ({percent(x, 1)})" for name, x in shares), _MOST_NAMES)
        if schema.task == "binary":
            yield "positive", names[1]
    yield "metric", catalog.default_metric(dataset).name
    parts = ", ".join(f"{one.rows:,} {split}" for split, one in dataset.manifest.splits.items())
    yield "rows", f"{dataset.manifest.n_rows:,}: {parts}; split {recipe.split}"
    if imported.n_left_out:
        yield "left out", f"{counted(imported.n_left_out, 'row')}, to keep the splits apart"
    if time := imported.time:
        spans = advice.time_spans(dataset).items()
        texts = (f"{split} {_moment(a, time)} to {_moment(b, time)}" for split, (a, b) in spans)
        yield "time", ", ".join(texts)
    if recipe.weight is not None:
        yield "weight", recipe.weight
    kinds = {c.name: "categories" if c.categorical else c.holds for c in recipe.columns}
    for kind, heading in _HEADINGS.items():
        if names := [name for name in kinds if kinds[name] == kind]:
            yield heading, f"{len(names):,}: {listed(names, _MOST_NAMES)}"
    if recipe.dropped:
        dropped = [f"{name} ({why})" for name, why in recipe.dropped.items()]
        yield "dropped", listed(dropped, _MOST_NAMES)
    if len(distinct := set(encodings.values())) == 1:
        yield "encoding", distinct.pop()
    elif encodings:
        yield "encoding", ", ".join(f"{name} ({recipe.files[s]})" for s, name in encodings.items())
    yield "fingerprint", dataset.fingerprint[:16]


def _moment(value: float, column: ColumnRecipe) -> str:
    if column.holds != "dates" or not np.isfinite(value):
        return f"{value:.15g}"
    return str(np.datetime_as_string(np.datetime64(int(value), "s"), "auto")).replace("T", " ")
