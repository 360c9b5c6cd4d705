"""Small pieces of text that tables, figures and the page share."""

from collections.abc import Iterable

from qfbench.core.record import Status
from qfbench.task.metrics import Metric

STATUS_WORDS: dict[Status, str] = {
    "ok": "ok",
    "failed": "failed",
    "out_of_memory": "OOM",
    "timeout": "timeout",
    "interrupted": "interrupted",
}
_MOST_LISTED = 6


def visible(text: str) -> str:
    """Spell out line breaks and other control characters, which no format can hold in a cell."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def listed(items: Iterable[str]) -> str:
    """The first few, and how many more there are."""
    every = list(items)
    if len(every) > _MOST_LISTED + 1:
        every[_MOST_LISTED:] = [f"and {len(every) - _MOST_LISTED} more"]
    return ", ".join(every)


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def which_is_better(metrics: Iterable[Metric]) -> str:
    higher = sorted({metric.label for metric in metrics if metric.higher_is_better})
    return f"higher is better for {listed(higher)}, else lower" if higher else "lower is better"


def unique_prefix_length(hashes: Iterable[str], shortest: int) -> int:
    """How many leading characters keep these hashes apart."""
    every, length = set(hashes), shortest
    while len({one[:length] for one in every}) < len(every):
        length += 1
    return length
