"""Small pieces of text that tables, figures and the page share."""

from collections.abc import Iterable
from typing import get_args

from qfbench.core.record import Status
from qfbench.core.wording import listed
from qfbench.task.metrics import Metric

STATUS_WORDS = {status: status for status in get_args(Status)} | {"out_of_memory": "OOM"}


def visible(text: str) -> str:
    """Spell out line breaks and other control characters, which no format can hold in a cell."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def which_is_better(metrics: Iterable[Metric]) -> str:
    higher = sorted({metric.label for metric in metrics if metric.higher_is_better})
    return f"higher is better for {listed(higher)}, else lower" if higher else "lower is better"


def unique_prefix_length(hashes: Iterable[str], shortest: int) -> int:
    """How many leading characters keep these hashes apart."""
    every, length = set(hashes), shortest
    while len({one[:length] for one in every}) < len(every):
        length += 1
    return length
