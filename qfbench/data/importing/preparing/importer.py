"""`import`: a user's files become a prepared data set."""

from collections import Counter
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from qfbench.core.errors import InputError
from qfbench.data.download.cards import SAMPLE_SUFFIX, card_paths
from qfbench.data.importing.columns.convert import CellConverter
from qfbench.data.importing.columns.target import TargetCoding, TargetReader
from qfbench.data.importing.formats.raw import CellBatch, Remarks, listed
from qfbench.data.importing.preparing import splitting
from qfbench.data.importing.preparing.advice import advise
from qfbench.data.importing.preparing.planning import ImportPlan, make_plan
from qfbench.data.importing.preparing.request import ImportRequest
from qfbench.data.spool import Spool
from qfbench.data.store import SPLITS, Dataset, SplitName, check_name, is_prepared
from qfbench.data.store.block import Block
from qfbench.data.store.folders import dataset_lock, prepared_root
from qfbench.data.store.writer import dataset_writer
from qfbench.task.keys import category_keys
from qfbench.task.table import Schema

_FEWEST_ROWS_FOR_A_TOTAL = 10


@dataclass
class _ConvertedFile:
    """A file's rows on disk, and what must be known of them all before any can be dealt out."""

    spool: Spool
    codes: Counter[float] = field(default_factory=Counter)
    keys: splitting.ValueCounts = field(default_factory=splitting.ValueCounts)
    target_sum: float = 0.0
    last_target: float = 0.0
    last_line: int = 0
    n_unlabelled: int = 0
    n_timeless: int = 0


def import_table(request: ImportRequest, data_dir: Path, remarks: Remarks) -> Dataset:
    request.check()
    _check_name_is_free(request, data_dir)
    plan = make_plan(request, remarks)
    target = TargetReader(plan.target, request.task)
    with dataset_lock(data_dir, request.name), ExitStack() as spools:
        _check_name_is_free(request, data_dir)  # another import may have taken it meanwhile
        files = {}
        for split, converter in plan.converters.items():
            file = _ConvertedFile(spools.enter_context(closing(Spool(prepared_root(data_dir)))))
            for batch in converter.source.batches():
                _convert(batch, converter, plan, target, file)
            _report_on(file, converter, plan)
            files[split] = file
        outcome = target.outcome()
        dataset = _write(request, data_dir, plan, outcome, files)
    _warn_of_shared_groups(plan, files, remarks)
    n_rows = sum(file.spool.n_rows for file in files.values())
    if not (outcome.classes or request.task) and target.might_be_classes(n_rows):
        remarks.warn(
            f"the target has only {len(target.values)} values, and was read as an amount. "
            "If they are classes, import again with --task multiclass --force."
        )
    advise(dataset, plan.recipe, remarks)
    return dataset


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


def _convert(
    batch: CellBatch,
    converter: CellConverter,
    plan: ImportPlan,
    target: TargetReader,
    file: _ConvertedFile,
) -> None:
    values = target.read(converter, batch)
    keep = ~np.isnan(values)
    file.n_unlabelled += int((~keep).sum())
    keys = None
    if plan.group:
        keys = category_keys(converter.texts(batch, plan.group)).view(np.int64)
    elif plan.time and converter is plan.converters["train"]:
        times = converter.values(batch, plan.time)
        file.n_timeless += int((keep & np.isnan(times)).sum())
        keep &= ~np.isnan(times)
        keys = splitting.ordinals(times)
    if not keep.any():
        return
    batch, values = batch.where(keep), values[keep]
    numeric, texts = converter.features(batch, plan.recipe.columns)
    if keys is not None:
        keys = keys[keep]
        file.keys.add(keys)
    file.spool.add(Block.of(numeric, values, texts, keys).batch)
    target.note(values)
    if plan.target.categorical or len(target.values) <= 2:
        file.codes.update(dict(zip(*np.unique(values, return_counts=True), strict=True)))
    file.target_sum += float(values.sum())
    file.last_target, file.last_line = float(values[-1]), int(batch.lines[-1])


def _report_on(file: _ConvertedFile, converter: CellConverter, plan: ImportPlan) -> None:
    source, n_rows = converter.source, file.spool.n_rows
    name, remarks = source.table.file, source.progress
    if not n_rows:
        raise InputError(f"no row of {name} has a usable value for {plan.target.name!r}.")
    if unlabelled := source.n_unlabelled + file.n_unlabelled:
        spelt = source.missing_targets | set(plan.surveys[plan.target.name].spelt_gaps)
        words = sorted(spelt.difference(plan.target.not_gaps))
        hint = f" (if {listed(words)} is a class, pass it to --not-gap)"
        hint *= bool(words) and plan.target.categorical
        remarks.note(f"{name}: dropped {_rows(unlabelled)} without a target{hint}")
    if file.n_timeless:
        remarks.warn(f"{name}: dropped {_rows(file.n_timeless)} without a value for --time")
    converter.report_unreadable()
    could_be_total = not plan.target.categorical and n_rows > _FEWEST_ROWS_FOR_A_TOTAL
    if could_be_total and 0 < abs(file.last_target) > 1e6 * abs(
        file.target_sum - 2 * file.last_target
    ):
        remarks.warn(
            f"{source.table.place(file.last_line)}: the target is the sum of those above it. "
            "If this is a row of totals, delete it, and import again with --force."
        )


def _rows(count: int) -> str:
    return f"{count:,} row{'s' * (count != 1)}"


def _write(
    request: ImportRequest,
    data_dir: Path,
    plan: ImportPlan,
    outcome: TargetCoding,
    files: dict[SplitName, _ConvertedFile],
) -> Dataset:
    recipe = plan.recipe
    deal, recipe.split = _dealer(plan, outcome, files)
    if plan.target.holds == "booleans":
        spellings = {word.lower(): word for word in sorted(plan.surveys[recipe.target].words)}
        recipe.labels = [spellings.get(label, label) for label in outcome.classes]
    schema = Schema(outcome.task, recipe.numeric, recipe.categorical, outcome.classes)
    with dataset_writer(data_dir, request.name, schema) as writer:
        for split, file in files.items():
            for block in map(Block, file.spool.drain()):
                target = outcome.numbered(block.target)
                block = Block.of(block.numeric, target, block.categories, block.group)
                parts = (
                    deal(block) if split == "train" else np.full(len(block), SPLITS.index(split))
                )
                if plan.time:  # it travelled as the group, and is none
                    block = Block.of(block.numeric, block.target, block.categories)
                for number in np.unique(parts).tolist():
                    writer.write(SPLITS[number], block.take(parts == number))
        return writer.commit("imported", imported=recipe.model_dump(mode="json"))


def _dealer(
    plan: ImportPlan, outcome: TargetCoding, files: dict[SplitName, _ConvertedFile]
) -> tuple[splitting.Deal, str]:
    main = files["train"]
    weights = splitting.proportions(has_valid="valid" in files, has_test="test" in files)
    if len(files) == len(SPLITS):
        return lambda block: np.zeros(len(block), np.intp), "as given"
    if plan.group:
        name = plan.group.name
        return splitting.by_group(name, main.keys, weights), f"by whole groups of {name!r}"
    if plan.time:
        name = plan.time.name
        return splitting.by_time(name, main.keys, weights), f"in the order of {name!r}"
    if outcome.classes:
        counts = [int(main.codes[code]) for code in outcome.codes]
        return splitting.by_class(counts, weights), "at random within each class"
    return splitting.at_random(main.spool.n_rows, weights), "at random"


def _warn_of_shared_groups(
    plan: ImportPlan, files: dict[SplitName, _ConvertedFile], remarks: Remarks
) -> None:
    if plan.group is None:
        return
    trained, _ = files["train"].keys.total()
    for split, file in files.items():
        if split != "train" and (shared := len(np.intersect1d(trained, file.keys.total()[0]))):
            remarks.warn(
                f"{shared:,} of the groups in {plan.recipe.files[split]} are also in "
                f"{plan.recipe.files['train']}, so scores may be too good. Keep a group whole."
            )
