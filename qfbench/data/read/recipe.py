"""What `import` decided about a table. It is kept in the manifest, and `predict` follows it."""

from typing import Literal

from pydantic import BaseModel

from qfbench.core import migrations
from qfbench.core.errors import damaged
from qfbench.data.read.cells import DATE_FEATURES, FIRST_YEAR, USUALLY_MISSING
from qfbench.data.read.options import DateOrder, Decimal, Quote
from qfbench.data.store.manifest import Manifest

Holds = Literal["numbers", "booleans", "dates", "times", "text"]


class ColumnRecipe(BaseModel):
    """One column of the user's file."""

    name: str
    holds: Holds
    categorical: bool = False
    unit: str = ""  # written beside each number
    lenient: bool = False  # what is no number is missing (--numeric)
    has_clock: bool = False  # dates with a time of day
    zoned: bool | None = None  # whether its times name a zone; None if that is not on record
    #: The earliest year that two digits can mean. None until the first file's dates settle it.
    first_year: int | None = FIRST_YEAR
    digits: int = 0  # the width of codes with leading zeros
    not_missing: list[str] = []  # words such as NA that are categories here
    aliases: dict[str, str] = {}  # other spellings of a category: Yes for yes

    @property
    def date_features(self) -> tuple[str, ...]:
        return (*DATE_FEATURES, "hour") if self.has_clock else DATE_FEATURES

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
    quote: Quote | None = None  # --quote
    decimal: Decimal | None = None
    date_order: DateOrder | None = None


class ImportRecipe(BaseModel):
    format: int = migrations.IMPORT_RECIPE.newest
    columns: list[ColumnRecipe]
    target: str
    #: The classes as the file spelt them, where that differs from the schema: TRUE for true.
    class_names: list[str] = []
    text_classes: bool = False  # the file typed them as text, whatever they look like
    #: For an export, by column: the cells that are not spelt as their category, or are missing.
    spellings: dict[str, dict[str, str | None]] = {}
    dropped: dict[str, str] = {}  # and why
    weight: str | None = None
    #: What is subtracted from a column before it becomes float32, where that keeps values apart.
    offsets: dict[str, float] = {}
    missing: list[str] = []  # --missing
    not_missing: list[str] = []  # --not-missing
    notation: FileNotation = FileNotation()  # of the main file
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
    schema = manifest.columns
    if manifest.imported is None:
        columns = [ColumnRecipe(name=name, holds="numbers") for name in schema.numeric]
        for name in schema.categorical:  # for `download`, only an empty cell is missing
            meant = sorted(USUALLY_MISSING & set(schema.levels.get(name, ())))
            columns.append(
                ColumnRecipe(name=name, holds="text", categorical=True, not_missing=meant)
            )
        offsets = manifest.download.offsets if manifest.download else {}
        return ImportRecipe(columns=columns, target=manifest.target_column, offsets=offsets)
    what, cure = "the manifest's account of the import", "Import and train again."
    recipe = migrations.IMPORT_RECIPE.read(manifest.imported, ImportRecipe, what=what, cure=cure)
    if (recipe.numeric, recipe.categorical) != (schema.numeric, schema.categorical):
        raise damaged(what, "its columns are not those of the data set", cure)
    return recipe
