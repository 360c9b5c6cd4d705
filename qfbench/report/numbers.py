"""How many digits a figure gets. All figures of one column share their decimals."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

_MOST_DECIMALS = 7
_LARGEST_WRITTEN_OUT = 1e8


@dataclass(frozen=True)
class Digits:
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
        return text if text == self.value(0.0) else "+-"[number < 0] + text


WHOLE = Digits(0)


def score_digits(metric: str, scores: Iterable[float]) -> Digits:
    """Four decimals for an error rate, and four significant digits of the lowest MSE."""
    if metric == "error":
        return Digits(4)
    lowest = min((score for score in scores if 0 < score < math.inf), default=1.0)
    decimals = max(0, 3 - math.floor(math.log10(lowest)))
    return Digits(decimals if decimals <= _MOST_DECIMALS else None)


def time_digits(seconds: Iterable[float]) -> Digits:
    every = list(seconds)
    if min(every, default=0.0) >= 100:
        return WHOLE
    return Digits(1 if max(every, default=0.0) >= 10 else 2)
