"""What a model keeps for an export: it knows categories by their keys, and a file reads texts."""

import gzip
import io
import json
from abc import abstractmethod
from collections.abc import Sequence
from itertools import compress

from qfbench.features.crosses import Crosses
from qfbench.features.target_encoding import Keys, locate
from qfbench.models.base import Model, Setup

NO_TEXTS = (
    "this model was saved without the text of its categories, which an export needs. "
    "Train it again: a run with --force, or an estimator with `fit`."
)


class Exportable(Model):
    """A model that `export` can write as an ONNX file. It saves `_category_texts` itself."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._category_texts = bytearray()  # gzipped lines of JSON: [column, [text, ...]]

    @abstractmethod
    def known_keys(self, column: int) -> Keys:
        """The sorted keys that the model tells apart in a categorical column, crosses aside."""

    @abstractmethod
    def crosses(self) -> Crosses: ...

    def onnx_refusal(self) -> str:
        """Why this fit cannot be exported, and the cure. Empty if it can."""
        return ""

    def is_crossed(self, column: int) -> bool:
        parts = (part for cross in self.crosses().each for part in cross)
        return any(part.edges is None and part.column == column for part in parts)

    def keep_category_texts(self, column: int, texts: Sequence[str], keys: Keys) -> None:
        """Add texts of a categorical column, with their keys, to what is saved.

        Those that the model would take as unseen are dropped, but a cross may know a category that
        its own column does not.
        """
        if not self.is_crossed(column):
            texts = [*compress(texts, locate(self.known_keys(column), keys)[1])]
        line = json.dumps([column, texts]) + "\n"
        self._category_texts += gzip.compress(line.encode(), compresslevel=4, mtime=0)

    def category_texts(self) -> list[list[str]]:
        """For each categorical column."""
        found: list[list[str]] = [[] for _ in self.setup.schema.categorical]
        with gzip.open(io.BytesIO(self._category_texts)) as lines:
            for column, texts in map(json.loads, lines):
                found[column] += texts
        return found
