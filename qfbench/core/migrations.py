"""The versions of all that qfbench stores, and how an old one is brought up to date.

Only the newest version of a format is written. An older one is migrated in memory as it is read,
so no other module knows how it looked. To change a format, add a step to it here, and a specimen
to `tests/fixtures/formats/`.
"""

import gzip
import json
from collections.abc import Callable, Iterator, Mapping
from itertools import groupby
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel, ValidationError

from qfbench.core.errors import DamagedError, NewerFormatError, damaged, describe

#: Something stored, as parsed JSON or as named arrays.
Document = dict[str, Any]
Parsed = TypeVar("Parsed", bound=BaseModel)


class Format:
    """One kind of stored document. Step n turns its version n into version n + 1."""

    def __init__(self, *steps: Callable[[Document], Document]) -> None:
        self._steps = steps
        self.newest = len(steps) + 1

    def migrate(
        self, document: Document, version: object, what: str, cure: str = "Make it again."
    ) -> Document:
        """A document of the given version, as the newest version would have it."""
        if type(version) is not int or version < 1:
            raise damaged(what, "it has no valid format version", cure)
        if version > self.newest:
            raise NewerFormatError(
                f"{what} has format {version}, and this qfbench reads up to {self.newest}. "
                "Upgrade qfbench."
            )
        try:
            for step in self._steps[version - 1 :]:
                document = step(document)
        except (LookupError, TypeError, AttributeError) as error:
            raise damaged(what, f"it is not laid out as format {version} is", cure) from error
        return document

    def read(
        self,
        stored: Path | Document,
        model: type[Parsed],
        *,
        cure: str,
        what: str | None = None,
        **context: object,
    ) -> Parsed:
        """A JSON document with a `format` key, from its file or its parsed form.

        Raises `NewerFormatError` if a later release wrote it, and `DamagedError` if it is missing
        or does not fit `model`. Messages call it `what` (by default, its path) and end with `cure`.
        The steps find `context` among the document's keys.
        """
        name = stored.name if isinstance(stored, Path) else "it"
        what = what or str(stored if isinstance(stored, Path) else "a stored document")
        try:
            value = json.loads(stored.read_bytes()) if isinstance(stored, Path) else stored
        except FileNotFoundError as error:
            raise damaged(what, f"{name} is missing", cure) from error
        except (ValueError, RecursionError) as error:
            raise damaged(what, f"{name} is not valid JSON", cure) from error
        except OSError as error:
            raise DamagedError(f"{what} cannot be read. {describe(error)}") from error

        value = (value if isinstance(value, dict) else {}) | context
        value = self.migrate(value, value.get("format"), what, cure) | {"format": self.newest}
        try:
            return model.model_validate({key: value[key] for key in value if key not in context})
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"])) or name
            raise damaged(what, f"{place}: {first['msg']}", cure) from error


def _only_keys_were_added(document: Document) -> Document:
    """The step to a version whose new keys all have defaults that describe the old one."""
    return document


def _renamed(document: Document, names: dict[str, str]) -> Document:
    return {names.get(key, key): value for key, value in document.items()}


# Data sets

CARD = Format()
PARTIAL_DOWNLOAD = Format()
OPENML_SUITE = Format()


def _parts_and_one_fingerprint(manifest: Document) -> Document:
    """Up to version 2, a wide split's parts lay in one file, and times had a hash of their own.

    The fingerprint stays as it is, because the records of runs hold it. Version 1 stored no times.
    """
    splits = {}
    for name, split in manifest["splits"].items():
        segments = split.get("segments", [])  # the rows of each part, and where it ends
        starts = [0, *(end for _, end in segments)]
        parts = [(rows, end - start) for (rows, end), start in zip(segments, starts, strict=False)]
        splits[name] = split | {"parts": parts, "parts_joined": bool(parts)}
    changes: Document = {"splits": splits, "old_folds": True}
    if manifest.get("time_column"):
        facts = [split.get("time_fingerprint") for split in splits.values()]
        facts.append(manifest.get("groups_apart", True))
        changes["time_fingerprint"] = " ".join(map(str, facts))
    if download := manifest.get("download"):
        changes["download"] = _renamed(download, {"recipe": "card_hash"})
    if recipe := manifest.get("imported"):
        was_split_by_time = recipe.get("split", "").startswith("in the order of")
        changes["lacks_times"] = was_split_by_time and not manifest.get("time_column")
        recipe = IMPORT_RECIPE.migrate(recipe, recipe["format"], "the recipe of an import")
        changes["imported"] = recipe | {"format": IMPORT_RECIPE.newest}
    return manifest | changes


#: Version 2 adds weights.
MANIFEST = Format(_only_keys_were_added, _parts_and_one_fingerprint)


# How an imported file is read


def _plain_names_in_the_recipe(recipe: Document) -> Document:
    """Version 2 had other names for four keys."""
    names = {"gaps": "missing", "not_gaps": "not_missing"}
    columns = [_renamed(column, names) for column in recipe["columns"]]
    names |= {"habits": "notation", "labels": "class_names"}
    return _renamed(recipe, names) | {"columns": columns}


#: Version 2 adds offsets.
IMPORT_RECIPE = Format(_only_keys_were_added, _plain_names_in_the_recipe)


# Runs

#: Version 2 adds weights, folds and the choice of metric. Version 3 adds refits, budgets, the sizes
#: of the splits and the data set's citation.
RECORD = Format(_only_keys_were_added, _only_keys_were_added)
EXPLANATION = Format()


# Searches, and the configs that they write


def _with_metric_and_fold(search: Document) -> Document:
    """Version 1 named neither, and did not say which of the `trial_records` beside it are its own.

    They are those of the one metric and fold that have all its scores. Failing that, its trials
    are shown without a winner.
    """
    first_folds = {trial.get("fold_scores", {}).get("0") for trial in search["trials"]} - {None}
    own_scores = first_folds or {trial["valid"] for trial in search["trials"]} - {None}
    scores: dict[tuple[str, int | None], set[float]] = {}
    for record in search["trial_records"]:
        if (record.dataset, record.label) == (search["dataset"], search["label"]):
            scores.setdefault((record.metric, record.fold), set()).add(record.valid)
    matches = [key for key, found in scores.items() if own_scores and own_scores <= found]
    metrics, folds = {metric for metric, _ in matches}, {fold for _, fold in matches}
    return search | {
        "metric": metrics.pop() if len(metrics) == 1 else "",
        "fold": folds.pop() if len(folds) == 1 and not first_folds else None,
    }


SEARCH = Format(_with_metric_and_fold)


def unlisted_tuning(entry: Document) -> list[str]:
    """The data sets that are missing from the `tuned_on` of a config's entry.

    At first `tune` wrote no `tuned_on`, and only the label showed that the parameters were tuned.
    """
    tuned = entry["per_dataset"] if entry["label"].endswith("-tuned") else ()
    return [name for name in tuned if name not in (*entry["tuned_on"], *entry["per_fold"])]


# Saved models

CHECKSUMS = Format()


def _schema_in_the_manifest_alone(description: Document) -> Document:
    """Version 2 repeated the schema in the setup. Its first releases wrote no checksums."""
    setup = {key: value for key, value in description["setup"].items() if key != "schema"}
    return {"has_checksums": False} | description | {"setup": setup}


def _one_file_for_runs_and_estimators(header: Document) -> Document:
    """Version 2 had the schema in each model's header. `header` also holds its file's `path`."""
    if "recipe" not in header:  # a checkpoint, or RealMLP
        return header
    settings, estimator = header["recipe"]["settings"], header["extra"]
    if header["recipe"]["model"] == "node":  # it had one logit before that could be chosen
        settings = {"binary_logits": 1} | settings
    if estimator:  # the first releases did not say how it read its columns
        n = len(header["schema"]["numeric"])
        unnamed = {"kinds": [None] * n, "offsets": [0.0] * n, "names": []}
        columns = unnamed | {k: x for k, x in estimator["columns"].items() if x or k not in unnamed}
        columns["duration_unit"] = 86_400  # it counted durations in days
        estimator = estimator | {"schema": header["schema"], "columns": columns}
    categories = bytearray()
    for part in _category_texts_of_version_2(header):
        categories += gzip.compress(json.dumps(part).encode() + b"\n", compresslevel=1)
    same = {key: header[key] for key in ("target", "steps")}
    return same | {"settings": settings, "categories": categories, "estimator": estimator}


def _category_texts_of_version_2(header: Document) -> Iterator[tuple[int, list[str]]]:
    """Columns and some of their texts, from whichever of three places has them."""
    schema, of_run = header["schema"], header["path"].parent.parent / "categories.parquet"
    if "categories" in header:  # an estimator's
        yield from enumerate(json.loads(header["categories"]))
    elif not header["extra"] and of_run.is_file():
        from pyarrow.parquet import ParquetFile

        for batch in ParquetFile(of_run).iter_batches():
            rows = zip(*batch.drop_null().to_pydict().values(), strict=True)
            for column, own in groupby(rows, key=lambda row: row[0]):
                yield column, [text for _, text in own]
    else:  # none was kept, but the schema has those of the columns with few
        yield from enumerate(schema["levels"].get(name, []) for name in schema["categorical"])


#: Version 2 adds the choice of metric.
SAVED_MODEL = Format(_only_keys_were_added, _schema_in_the_manifest_alone)
#: Version 2 adds crosses, the layers of forest-plus, NODE's second logit and offsets.
TORCH_FILE = Format(_only_keys_were_added, _one_file_for_runs_and_estimators)


# The encoder of categories, and the features that are stored with it


def _counts_beside_the_means(arrays: Document) -> Document:
    """Version 1 kept each category's count apart, as one whole number for all folds.

    It had neither units nor coarsened columns.
    """
    empty = dict.fromkeys(("period_starts", "group_columns", "time_column"), np.empty(0, np.int64))
    arrays = arrays | {f"units.{name}": array for name, array in empty.items()}
    arrays |= {"units.by_group": np.zeros(1, np.int64), "blank": np.empty(0, np.int64)}
    for table in [name.removesuffix(".counts") for name in arrays if name.endswith(".counts")]:
        counts, means, prior = (arrays.pop(f"{table}.{x}") for x in ("counts", "means", "prior"))
        column = table.partition(".")[0]
        if f"{column}.train.keys" in arrays:  # only such a column gave its counts to the model
            logs = np.log1p(counts.astype(np.float32))[:, None, None].repeat(len(prior), axis=1)
            means, prior = np.concatenate([means, logs], axis=2), np.pad(prior, [(0, 0), (0, 1)])
        arrays |= {f"{table}.values": means, f"{table}.unseen": prior}
    return arrays


def _with_skipped_columns(arrays: Document) -> Document:
    """Version 2 left unsaid which columns the encoder skips, and had other names for two arrays.

    It skipped those with codes or, for CatBoost, all of the table's own.
    """
    renamed = {"levels": "scores", "gapped": "flagged"}
    arrays = {renamed.get(name, name): array for name, array in arrays.items()}
    n_encoded = sum(name.endswith((".levels", ".new.keys")) for name in arrays)
    n_crosses = len({number for number, *_ in arrays.get("crosses.parts", ())})
    coded = [int(name.removeprefix("codes.")) for name in arrays if name.startswith("codes.")]
    skipped = range(arrays["n_categorical"]) if n_encoded == n_crosses else sorted(coded)
    return arrays | {"skipped": np.array(skipped, np.int64)}


ENCODER = Format(_counts_beside_the_means, _with_skipped_columns)


def migrate_encoder(arrays: Mapping[str, Any], n_categorical: int) -> Document:
    """Before version 3, the encoder's names had a prefix where quantiles lay beside them."""
    flat = {name.removeprefix("categories."): array for name, array in arrays.items()}
    version = int(flat["format"][0])
    return ENCODER.migrate(flat | {"n_categorical": n_categorical}, version, "the encoder")
