"""The paper's figures, as `published.yaml` holds them."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from qfbench.core.yaml_files import read_yaml


class PublishedSplit(BaseModel):
    """`encoding` is None where the data has no categories, and so any encoding is the same."""

    metric: str
    decimals: int
    test_rows: int
    encoding: str | None = None


class PublishedModel(BaseModel):
    name: str
    settings: dict[str, Any] = {}
    free: list[str] = []


class Caveat(BaseModel):
    """`about` names the models and splits that it concerns; none means the whole table."""

    text: str
    about: list[str] = []


class PublishedTable(BaseModel):
    """`figures` maps a model, then a split, to the figure."""

    number: int
    measure: Literal["test", "peak_memory_mb"]
    figures: dict[str, dict[str, float | Literal["OOM"]]]
    caveats: list[Caveat]


class Published(BaseModel):
    source: str
    splits: dict[str, PublishedSplit]
    models: dict[str, PublishedModel]
    tables: list[PublishedTable]


def read_published() -> Published:
    return Published.model_validate(read_yaml(Path(__file__).with_suffix(".yaml")))
