"""What `import` decided about a table. It is kept in the manifest, and `predict` follows it."""

from typing import Literal

from pydantic import BaseModel, ValidationError

from qfbench.core.errors import InputError, require_format
from qfbench.data.importing.cells.basics import ALWAYS_MISSING, MAYBE_MISSING
from qfbench.data.importing.cells.dates import DATE_FEATURES
from qfbench.data.importing.options import DateOrder, Decimal
from qfbench.data.store import Manifest
from qfbench.task.table import Schema

FORMAT = 1

Holds = Literal["numbers", "booleans", "dates", "times", "text"]


class ColumnRecipe(BaseModel):
    """One column of the user's file."""

    name: str
    holds: Holds
    categorical: bool = False
    unit: str = ""  # written beside each number
    lenient: bool = False  # what is no number is a gap (--numeric)
    has_clock: bool = False  # dates with a time of day
    digits: int = 0  # the width of codes with leading zeros
    not_gaps: list[str] = []  # spellings of a gap that are categories here

    @property
    def date_features(self) -> tuple[str, ...]:
        return DATE_FEATURES + ("hour",) * self.has_clock

    @property
    def features(self) -> list[str]:
        """The names of what models see of this column."""
        if self.categorical or self.holds not in ("dates", "times"):
            return [self.name]
        parts = self.date_features if self.holds == "dates" else ("hour",)
        return [f"{self.name} ({part})" for part in parts]


class FileNotation(BaseModel):
    """How a file was written, as far as its cells tell. Settles what a later file leaves open."""

    separator: str | None = None
    decimal: Decimal | None = None
    date_order: DateOrder | None = None


class ImportRecipe(BaseModel):
    format: int = FORMAT
    columns: list[ColumnRecipe]
    target: str
    #: The classes as the file spelt them, where that differs from the schema: TRUE for true.
    labels: list[str] = []
    dropped: dict[str, str] = {}  # and why
    gaps: list[str] = []  # --gap
    not_gaps: list[str] = []  # --not-gap
    habits: FileNotation = FileNotation()
    files: dict[str, str] = {}  # the name of the file given for each split
    split: str = ""  # how the rows were split, in words

    @property
    def numeric(self) -> tuple[str, ...]:
        return tuple(name for c in self.columns if not c.categorical for name in c.features)

    @property
    def categorical(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns if column.categorical)


def recipe_of(manifest: Manifest) -> ImportRecipe:
    """The stored recipe, or for a downloaded data set one that takes its columns as they are."""
    if manifest.imported is None:
        return _as_they_are(manifest.columns, manifest.target_column)
    require_format("the data set's import", manifest.imported.get("format"), FORMAT)
    damaged = InputError("the manifest's account of the import is damaged. Import and train again.")
    try:
        recipe = ImportRecipe.model_validate(manifest.imported)
    except ValidationError as error:
        raise damaged from error
    schema = manifest.columns
    if (recipe.numeric, recipe.categorical) != (schema.numeric, schema.categorical):
        raise damaged
    return recipe


def _as_they_are(schema: Schema, target: str) -> ImportRecipe:
    columns = [ColumnRecipe(name=name, holds="numbers") for name in schema.numeric]
    for name in schema.categorical:  # `download` knows no gap but the empty cell
        meant = sorted((ALWAYS_MISSING | MAYBE_MISSING).intersection(schema.levels.get(name, ())))
        columns.append(ColumnRecipe(name=name, holds="text", categorical=True, not_gaps=meant))
    return ImportRecipe(columns=columns, target=target)
