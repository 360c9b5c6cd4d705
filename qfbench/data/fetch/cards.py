"""A card says what a data set holds, how it is split, and where its files are."""

import hashlib
import json
from itertools import product
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal, Self
from urllib.parse import unquote, urlsplit

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveInt, model_validator

from qfbench.core import migrations
from qfbench.core.errors import InputError, unknown
from qfbench.core.files import shipped_folder
from qfbench.core.record import SAMPLE_SUFFIX
from qfbench.core.table import Schema, Task
from qfbench.core.validation import validated
from qfbench.core.yaml_files import read_yaml
from qfbench.data.store.manifest import check_name, is_name

MOST_FEATURES = 20_000

#: What a file of rows holds. `train` includes the validation rows unless there is a `valid`.
Part = Literal["all", "train", "valid", "test"]
Text = Annotated[str, BeforeValidator(lambda text: "" if text is None else text)]
Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]

_PART_SETS = ({"all"}, {"train", "test"}, {"train", "valid", "test"})
# A value takes 4.9 bytes in Epsilon's bz2 files, 4.5 in Year's zip, and 8.8 in Higgs's gz.
_USUAL_BYTES_A_VALUE, _MOST_BYTES_A_VALUE = 5, 64
_SPARE_BYTES = 16 << 20


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class File(_Strict):
    """A file of a source. `url` may be a path, from the card's folder."""

    url: Text = ""
    name: Text = ""  # of a file that has no address, and comes through --from
    bytes: PositiveInt | None = None
    sha256: Sha256 | None = None
    md5: str | None = Field(default=None, pattern=r"^[0-9a-f]{32}$")

    @model_validator(mode="after")
    def _has_url_or_name(self) -> Self:
        if bool(self.url) == bool(self.name):
            raise ValueError("give a file either a `url` or a `name`.")
        urlsplit(self.url)
        return self

    @property
    def file_name(self) -> str:
        return self.name or name_in(self.url)

    @property
    def has_checksum(self) -> bool:
        return bool(self.sha256 or self.md5)


class Source(_Strict):
    """One place that has the whole data set, and the layout that it has there."""

    name: str
    files: list[File] = Field(min_length=1)
    format: Literal["csv", "tsv", "libsvm", "parquet", "feather", "arff", "xlsx"] = "csv"
    header: Literal["none", "names", "skip", "optional"] = "none"
    escaped_tabs: bool = False
    dense: bool = False  # libsvm: if the first line has every feature, each line must
    #: The end of the path of each file of rows, without .gz, .bz2 or .xz.
    parts: dict[Part, str] = {"all": ""}
    page: str | None = None  # where a person accepts the terms, or gets the files
    gated: bool = False  # needs HF_TOKEN

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if set(self.parts) not in _PART_SETS:
            raise ValueError("`parts` must name `all`; `train` and `test`; or those and `valid`.")
        if _has_repeats(list(self.parts.values())):
            raise ValueError("each of `parts` needs a file of its own.")
        if self.format == "libsvm" and self.header != "none":
            raise ValueError("a libsvm file has no header. Remove `header`.")
        if self.names_its_columns and "header" in self.model_fields_set and self.header != "names":
            raise ValueError(f"{self.format} files name their own columns. Remove `header`.")
        if self.dense and self.format != "libsvm":
            raise ValueError("`dense` is for `format: libsvm`. Remove it.")
        if self.escaped_tabs and self.format != "tsv":
            raise ValueError("`escaped_tabs` is for `format: tsv`. Remove it.")
        return self

    @property
    def names_its_columns(self) -> bool:
        """Whether it is in one of the formats that `download` reads as `import` does."""
        return self.format not in ("csv", "tsv", "libsvm")

    @property
    def can_be_fetched(self) -> bool:
        return all(file.url for file in self.files)


class CardSplit(_Strict):
    """The rows of each split, and how they are chosen where the source has not chosen them."""

    train: PositiveInt
    valid: PositiveInt
    test: PositiveInt
    method: Literal["random", "stratified", "groups"] = "random"
    test_is_last: bool = False
    seed: int = Field(default=0, ge=0, lt=2**32)

    @property
    def total(self) -> int:
        return self.train + self.valid + self.test


class Card(_Strict):
    format: int = migrations.CARD.newest
    title: str = ""
    task: Task
    #: The features' names, or their number for f1, f2...
    features: Annotated[int, Field(gt=0, le=MOST_FEATURES)] | list[str]
    categorical: list[str] = []
    target: str = "target"  # its column, in a source with `header: names`
    group: str | None = None  # the column of query ids; follows the target in a file without names
    classes: list[str] = []
    class_aliases: dict[str, str] = {}
    split: CardSplit
    #: A benchmark is stored as published: no offsets, and no regard for copies or shared groups.
    as_published: bool = False
    #: The source has this many rows. Of them, equally many of each class are drawn at random.
    drawn_from: PositiveInt | None = None
    target_is_count: bool = False  # any number above 0 is the second class
    if_unavailable: str = ""  # advice for when every source fails
    max_bytes: PositiveInt | None = None
    terms: str = ""
    citation: str = ""
    #: Checksums of what lies inside the files, by the end of its path.
    member_sha256: dict[str, Sha256] = {}
    sources: list[Source] = Field(min_length=1)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        features, classes, aliases = self.feature_names, self.classes, self.class_aliases
        columns = [*features, self.target, *filter(None, [self.group])]
        task_of_classes = {0: "regression", 1: None, 2: "binary"}.get(len(classes), "multiclass")
        method, has_libsvm = self.split.method, any(s.format == "libsvm" for s in self.sources)
        if not features:
            raise ValueError("`features` needs at least one name.")
        if _has_repeats(columns):
            raise ValueError("the features, `target` and `group` need different names.")
        if not set(self.categorical) <= set(features):
            raise ValueError("each of `categorical` must be in `features`.")
        if self.task != task_of_classes:
            raise ValueError(
                "`classes` lists none for regression, 2 for binary, 3 or more for multiclass."
            )
        if _has_repeats([*classes, *aliases]):
            raise ValueError("`classes` and `class_aliases` name a class twice.")
        if not set(aliases.values()) <= set(classes):
            raise ValueError("each of `class_aliases` must stand for one of `classes`.")
        if method == "stratified" and not classes:
            raise ValueError("a stratified split needs classes.")
        if self.drawn_from and (not classes or any(set(s.parts) != {"all"} for s in self.sources)):
            raise ValueError("`drawn_from` needs classes, and sources with the one part `all`.")
        if self.target_is_count and classes != ["0", "1"]:
            raise ValueError("`target_is_count` needs the classes 0 and 1.")
        if method == "groups" and (self.group is None or self.split.test_is_last):
            raise ValueError("a split by groups needs `group`, and no `test_is_last`.")
        is_other = "method" in self.split.model_fields_set and method != "groups"
        if self.group and (is_other or self.split.test_is_last) and not self.as_published:
            raise ValueError(
                "this split cuts through groups. Remove `method` and `test_is_last`, or `group`."
            )
        if _has_repeats([source.name for source in self.sources]):
            raise ValueError("each source needs a name of its own.")
        if self.categorical and has_libsvm:
            raise ValueError("a libsvm source cannot hold `categorical` columns.")
        return self

    @property
    def feature_names(self) -> list[str]:
        if isinstance(self.features, int):
            return [f"f{number}" for number in range(1, self.features + 1)]
        return self.features

    @property
    def files(self) -> list[File]:
        return [file for source in self.sources for file in source.files]

    @property
    def columns(self) -> Schema:
        numeric = tuple(name for name in self.feature_names if name not in self.categorical)
        return Schema(self.task, numeric, tuple(self.categorical), tuple(self.classes))

    @property
    def number_type(self) -> type[np.floating]:
        """Of the features while they are read. An offset must be found before they are rounded."""
        return np.float32 if self.as_published else np.float64

    @property
    def _n_values(self) -> int:
        return (self.drawn_from or self.split.total) * (len(self.feature_names) + 2)

    @property
    def fetched_bytes(self) -> int:
        """About the size of a source's files, for when neither the card nor the host gives it."""
        return self._n_values * _USUAL_BYTES_A_VALUE

    @property
    def byte_limit(self) -> int:
        """A length that no true file of this data set comes near, packed or unpacked."""
        return self.max_bytes or self._n_values * _MOST_BYTES_A_VALUE + _SPARE_BYTES

    @property
    def rows_hash(self) -> str:
        """A hash of what decides the stored rows. New mirrors or new words do not change it."""
        ignored = {"format", "title", "terms", "citation", "if_unavailable"}
        ignored |= {"sources", "max_bytes", "member_sha256", "as_published"}  # which is recorded
        text = json.dumps(self.model_dump(exclude=ignored, exclude_defaults=True), sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    def stored_bytes(self, n_rows: int) -> int:
        """About the size of so many rows in the store."""
        return n_rows * (4 * len(self.feature_names) + 16 * len(self.categorical) + 16)

    def working_bytes(self, row_limit: int | None) -> int:
        """The disk space for preparing it: rows are there twice while split and shuffled."""
        n_rows = self.split.total
        if row_limit:
            n_rows = min(n_rows, row_limit * max(len(source.parts) for source in self.sources))
        return (2 if self.as_published else 3) * self.stored_bytes(n_rows)

    def part_rows(self, source: Source, part: Part) -> int:
        if part == "all":
            return self.drawn_from or self.split.total
        if part == "train" and "valid" not in source.parts:
            return self.split.train + self.split.valid
        return int(getattr(self.split, part))


def _has_repeats(names: list[str]) -> bool:
    return len(set(names)) < len(names)


def is_url(location: str) -> bool:
    return location.lower().startswith(("http://", "https://"))


def name_in(location: str) -> str:
    """The name of the file at a URL or a path."""
    path = unquote(urlsplit(location).path) if is_url(location) else location
    return PurePosixPath(path.replace("\\", "/")).name


def card_paths(data_dir: Path | None = None) -> dict[str, Path]:
    """The shipped cards by name, with those of `data_dir` laid over them."""
    folders = [shipped_folder("datasets"), *([data_dir] if data_dir else [])]
    paths: dict[str, Path] = {}
    for folder, pattern in product(folders, ("*.yml", "*.yaml")):
        paths |= {path.stem: path for path in folder.glob(pattern) if is_name(path.stem)}
    return dict(sorted(paths.items()))


def fetchable_cards() -> list[str]:
    """The shipped cards, less those whose files a person must get."""
    cards = {name: read_card(path) for name, path in card_paths().items()}
    return [name for name, card in cards.items() if any(s.can_be_fetched for s in card.sources)]


def find_card(data_dir: Path, name: str) -> Path:
    paths = card_paths(data_dir)
    if check_name(name) in paths:
        return paths[name]
    if (full := name.removesuffix(SAMPLE_SUFFIX)) in paths:
        raise InputError(f"{name} is a sample. Prepare it with `qfbench download {full} --rows N`.")
    raise unknown("data set", name, paths)


def read_card(path: Path) -> Card:
    if path.stem.endswith(SAMPLE_SUFFIX):
        raise InputError(f"{path}: names that end in {SAMPLE_SUFFIX} are for samples. Rename it.")
    value = read_yaml(path)
    if isinstance(value, dict) and isinstance(value.get("format"), int):
        value = migrations.CARD.migrate(value, value["format"], str(path))
    return validated(Card, value, str(path))
