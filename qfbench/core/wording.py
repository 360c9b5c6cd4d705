"""Counts, lists and names, as messages and tables write them."""

from collections.abc import Container, Iterable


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
