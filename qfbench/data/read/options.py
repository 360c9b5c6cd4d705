"""What the user may say about a file, and the limits on what is read."""

from dataclasses import dataclass
from typing import Literal

from qfbench.core.errors import InputError

MOST_COLUMNS = 20_000
MOST_CLASSES = 1_000
LONGEST_LINE = 4 * 2**20  # characters

Decimal = Literal["point", "comma"]
DateOrder = Literal["dmy", "mdy", "ymd"]

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


@dataclass(frozen=True)
class ReadOptions:
    """Each of these settles something that is otherwise found from the file itself."""

    separator: str | None = None
    encoding: str | None = None
    header_line: int | None = None  # 0: the file has no header
    sheet: str | None = None
    decimal: Decimal | None = None
    date_order: DateOrder | None = None
    missing_values: tuple[str, ...] = ()

    @property
    def implies_delimited(self) -> bool:
        """Whether a text file is to be read as CSV, however much it looks like another format."""
        return self.separator is not None or self.header_line is not None

    def separator_character(self) -> str | None:
        if self.separator is None:
            return None
        character = _SEPARATOR_NAMES.get(self.separator.lower(), self.separator)
        if len(character) != 1 or not character.isascii() or character in '"\r\n':
            raise InputError(
                f"--separator takes one character, 'tab' or 'space', not {self.separator!r}."
            )
        return character
