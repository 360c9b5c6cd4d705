"""The public import path of `qfbench.task.table`, which users' adapters are written against."""

from qfbench.task.table import (
    GAP,
    Floats,
    MemoryTable,
    Rows,
    Schema,
    Table,
    Task,
    chunks,
    count_rows,
)

__all__ = [
    "GAP",
    "Floats",
    "MemoryTable",
    "Rows",
    "Schema",
    "Table",
    "Task",
    "chunks",
    "count_rows",
]
