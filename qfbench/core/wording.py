"""Counts, lists, durations and sizes, as people write and read them."""

import math
import re
from collections.abc import Container, Iterable

_NUMBER = r"(\d+(?:\.\d*)?|\.\d+)"
_SECONDS = {"s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}
_MEGABYTES = {"m": 1, "g": 1024, "t": 1024**2}


def without_folders(message: str) -> str:
    """With each absolute path cut down to its last name, for a text that is passed around."""
    return re.sub(r"""(?<![^\s'"(=])(?:[A-Z]:)?[/\\]+(?:[^\s/\\][^'",;/\\]*[/\\]+)+""", "", message)


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def listed(items: Iterable[str], most: int = 6) -> str:
    """The first few, and how many more there are."""
    every = list(items)
    if len(every) > most + 1:
        every[most:] = [f"and {len(every) - most:,} more"]
    return ", ".join(every)


def unused_name(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name


def percent(share: float, least_decimals: int = 0) -> str:
    """In as few decimals as keep a share from passing for none or for all."""
    texts = (f"{share:.{decimals}%}" for decimals in range(least_decimals, 8))
    return next((text for text in texts if 0 < float(text[:-1]) < 100), f"{share:.0%}")


def parse_seconds(value: object) -> float:
    """A duration with its units, or a number of seconds."""
    text = str(value).lower().replace(" ", "")
    part = _NUMBER + "(sec|min|[smhd])"
    seconds = 0.0
    if re.fullmatch(_NUMBER, text):
        seconds = float(text)
    elif re.fullmatch(f"(?:{part})+", text):
        seconds = sum(float(count) * _SECONDS[unit] for count, unit in re.findall(part, text))
    if not 0 < seconds < math.inf:
        raise ValueError(f"{value!r} is not a time above zero. Write it as 90s, 30m, 2h or 1h30m.")
    return seconds


def parse_megabytes(value: object) -> float:
    """A size with its unit. A MB is 2**20 bytes, as in the records, and a GB is 1,024 of them."""
    match = re.fullmatch(_NUMBER + "([mgt])(?:i?b)?", str(value).lower().replace(" ", ""))
    if not match or not 0 < float(match[1]) < math.inf:
        raise ValueError(f"{value!r} is not a size above zero. Write it as 800MB or 16GB.")
    return float(match[1]) * _MEGABYTES[match[2]]


def format_seconds(seconds: float) -> str:
    if seconds < 59.5:
        return f"{seconds:.1f}s" if seconds < 10 else f"{seconds:.0f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def format_megabytes(megabytes: float) -> str:
    return f"{megabytes:,.0f} MB" if megabytes < 10_240 else f"{megabytes / 1024:,.1f} GB"


def format_score(score: float) -> str:
    return f"{score:,.0f}" if 1000 <= abs(score) < 1e9 else f"{score:#.4g}"
