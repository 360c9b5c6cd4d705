"""A whole table as one matrix of finite numbers, for models that neither stream nor take NaN."""

from collections.abc import Callable

import numpy as np

from qfbench.models.features import LARGEST
from qfbench.task.table import Floats, Rows, Table, chunks, count_rows


def whole_matrix(table: Table, width: int, encode: Callable[[Rows, int], Floats]) -> Floats:
    """`encode` takes a chunk and the number of its first row."""
    matrix = np.empty((count_rows(table), width), np.float32)
    for first_row, rows in chunks(table):
        matrix[first_row : first_row + len(rows)] = encode(rows, first_row)
    return matrix


def find_stand_ins(matrix: Floats, *, keep_nan: bool = False) -> Floats:
    """(3, width): each column's least, median and greatest finite value."""
    stand_ins = np.zeros((3, matrix.shape[1]), np.float32)
    for index, column in enumerate(matrix.T):
        finite = column[np.abs(column) < LARGEST]
        if len(finite):
            stand_ins[:, index] = finite.min(), np.median(finite), finite.max()
    if keep_nan:
        stand_ins[1] = np.nan
    return stand_ins


def made_finite(matrix: Floats, stand_ins: Floats) -> Floats:
    """In place, replace minus infinity, a missing value and infinity by their stand-ins."""
    for column, (lowest, missing, highest) in zip(matrix.T, stand_ins.T, strict=True):
        column[column == -LARGEST], column[column == LARGEST] = lowest, highest
        column[np.isnan(column)] = missing
    return matrix
