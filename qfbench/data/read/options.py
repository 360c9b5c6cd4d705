"""What the user may say about a file, and the limits on what is read."""

from dataclasses import dataclass
from typing import Literal

MOST_COLUMNS = 20_000
MOST_CLASSES = 1_000
LONGEST_CELL = 4 * 2**20  # characters

Quote = Literal["double", "single", "none"]
Decimal = Literal["point", "comma"]
DateOrder = Literal["dmy", "mdy", "ymd"]


@dataclass(frozen=True)
class ReadOptions:
    """Each of these settles something that is otherwise found from the file itself."""

    separator: str | None = None  # one character
    encoding: str | None = None
    header_line: int | None = None  # 0: the file has no header
    sheet: str | None = None
    decimal: Decimal | None = None
    date_order: DateOrder | None = None
    missing_values: tuple[str, ...] = ()
    quote: Quote | None = None

    @property
    def implies_delimited(self) -> bool:
        """Whether a text file is to be read as CSV, however much it looks like another format."""
        return self.separator is not None or self.header_line is not None
