"""What an import understood, in words."""

from collections.abc import Iterator

import numpy as np

from qfbench.core.wording import listed, percent
from qfbench.data.importing.preparing import census
from qfbench.data.importing.preparing.importer import Imported
from qfbench.data.importing.recipe import ColumnRecipe, recipe_of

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
        counts = census.class_counts(dataset).sum(axis=0)
        shares = zip(recipe.labels or schema.classes, counts / counts.sum(), strict=True)
        yield (
            "classes",
            listed((f"{label} ({percent(share, 1)})" for label, share in shares), _MOST),
        )
    sizes = {split: file.rows for split, file in dataset.manifest.splits.items()}
    parts = ", ".join(f"{rows:,} {split}" for split, rows in sizes.items())
    yield "rows", f"{sum(sizes.values()):,}: {parts}; split {recipe.split}"
    if time := imported.time:
        spans = census.time_spans(dataset).items()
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
