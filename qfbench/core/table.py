"""The public import path of `qfbench.task.table`, which users' adapters are written against."""

from qfbench.task.table import (
    MISSING,
    Floats,
    MemoryTable,
    Rows,
    Schema,
    Table,
    Task,
    chunks,
    count_rows,
)

GAP = MISSING  # its first public name

__all__ = [
    "GAP",
    "MISSING",
    "Floats",
    "MemoryTable",
    "Rows",
    "Schema",
    "Table",
    "Task",
    "chunks",
    "count_rows",
]
