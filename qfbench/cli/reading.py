"""The flags that settle how a file is read, shared by `import` and `predict`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from qfbench.cli import terminal

if TYPE_CHECKING:
    from qfbench.data.importing.formats.raw import Remarks


def _flag(help: str, **settings: Any) -> Any:
    return typer.Option(help=help, rich_help_panel="When the file leaves it open", **settings)


Separator = Annotated[str | None, _flag("One character, 'tab' or 'space'.", metavar="CHAR")]
Encoding = Annotated[str | None, _flag("Such as cp1250, cp1251 or gbk.", metavar="NAME")]
HeaderLine = Annotated[
    int | None, _flag("The line with the names; 0 if there is none.", min=0, metavar="N")
]
Sheet = Annotated[str | None, _flag("The sheet of a workbook.", metavar="NAME")]
Decimal = Annotated[Literal["point", "comma"] | None, _flag("The decimal mark, as in 1.234.")]
DateOrder = Annotated[Literal["dmy", "mdy", "ymd"] | None, _flag("The order in 01/02/03.")]
Gaps = Annotated[list[str] | None, _flag("One more spelling of a gap. Repeatable.", metavar="TEXT")]
NotGaps = Annotated[
    list[str] | None, _flag("A value, such as NA, that is no gap. Repeatable.", metavar="TEXT")
]


@contextmanager
def remarks_printed() -> Iterator["Remarks"]:
    """Print the notes and warnings once the work has gone well: an error is one message."""
    from qfbench.data.importing.formats.raw import Remarks

    remarks = Remarks()
    yield remarks
    for note in remarks.notes:
        terminal.note(f"note: {note}")
    for warning in remarks.warnings:
        terminal.warn(warning)
