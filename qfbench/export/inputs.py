"""What an exported model must know of the user's columns, beyond what the learner has."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class ExportedInputs:
    offsets: Sequence[float]  # for each numeric column
    #: For each categorical column, each text that it knows and the category that this stands for.
    #: None stands for a missing value.
    spellings: Sequence[dict[str, str | None]]
    classes: Sequence[str]
    #: Each has, for each numeric column, a number that stands for a missing value there, or NaN.
    missing_numbers: Sequence[Sequence[float]] = ()
