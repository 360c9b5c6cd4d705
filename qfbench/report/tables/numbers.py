"""How many digits a figure gets. All figures of one column share their decimals."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from qfbench.task.metrics import Metric

_MOST_DECIMALS = 7
_LARGEST_WRITTEN_OUT = 1e8


@dataclass(frozen=True)
class NumberFormat:
    """`decimals` is None for figures so small or so large that they need an exponent."""

    decimals: int | None

    def value(self, number: float) -> str:
        if self.decimals is None or abs(number) >= _LARGEST_WRITTEN_OUT:
            return f"{number:.3e}"
        return f"{number:,.{self.decimals}f}"

    def spread(self, number: float | None) -> str:
        if number is None:
            return ""
        if self.decimals is None or number >= _LARGEST_WRITTEN_OUT:
            return f"{number:.1e}"
        return self.value(number)

    def difference(self, number: float) -> str:
        text = self.value(abs(number))
        sign = "-" if number < 0 else "+"
        return text if text == self.value(0.0) else sign + text


WHOLE = NumberFormat(0)


def score_format(metric: Metric, scores: Iterable[float]) -> NumberFormat:
    """The metric's own decimals, or else four significant digits of the smallest score."""
    if metric.decimals is not None:
        return NumberFormat(metric.decimals)
    lowest = min((size for size in map(abs, scores) if 0 < size < math.inf), default=1.0)
    decimals = max(0, 3 - math.floor(math.log10(lowest)))
    return NumberFormat(decimals if decimals <= _MOST_DECIMALS else None)


def time_format(seconds: Iterable[float]) -> NumberFormat:
    every = list(seconds)
    if min(every, default=0.0) >= 100:
        return WHOLE
    return NumberFormat(1 if max(every, default=0.0) >= 10 else 2)
