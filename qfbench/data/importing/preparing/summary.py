"""What an import understood, in words."""

from collections.abc import Sequence

from qfbench.data.importing.recipe import ColumnRecipe, recipe_of
from qfbench.data.store import Dataset

_MOST_NAMED = 30


def summary(dataset: Dataset) -> list[tuple[str, str]]:
    """A heading and a text for each line."""
    recipe, schema = recipe_of(dataset.manifest), dataset.schema
    task = f"{schema.task}, target {recipe.target!r}"
    if schema.classes:
        task += f", {schema.n_classes} classes: {_listed(recipe.labels or schema.classes)}"
    sizes = {split: file.rows for split, file in dataset.manifest.splits.items()}
    parts = ", ".join(f"{rows:,} {split}" for split, rows in sizes.items())
    lines = [("task", task), ("rows", f"{sum(sizes.values()):,}: {parts}; split {recipe.split}")]
    for heading in ("numeric", "true/false", "categorical", "dates", "times"):
        if names := [column.name for column in recipe.columns if _heading(column) == heading]:
            lines.append((heading, f"{len(names):,}: {_listed(names)}"))
    if recipe.dropped:
        lines.append(("dropped", _listed([f"{n} ({why})" for n, why in recipe.dropped.items()])))
    return [*lines, ("fingerprint", dataset.fingerprint[:16])]


def _heading(column: ColumnRecipe) -> str:
    if column.categorical:
        return "categorical"
    return {"numbers": "numeric", "booleans": "true/false"}.get(column.holds, column.holds)


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)
    return ", ".join(names[:_MOST_NAMED]) + more
