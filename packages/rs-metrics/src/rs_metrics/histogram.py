"""The compiled loop behind `Confusion`. Importing this module imports Numba."""

import numba
import numpy as np

_BLOCK = 4096
# Neighbouring pixels mostly hit the same counter. With a table each, they need not wait for one another.
_TABLES = 4
# With so few, a vectorised search for each pair beats counters in memory.
_FEW_CLASSES = 2
_PIXELS = numba.types.Array(numba.uint8, 1, "C", readonly=True)


@numba.njit(inline="always")
def _occurrences(cells: np.ndarray, cell: np.uint16) -> np.uint16:
    count = np.uint16(0)
    for i in range(cells.size):
        count = np.uint16(count + (cells[i] == cell))  # Narrow, so that a vector holds many.
    return count


@numba.njit((_PIXELS, _PIXELS, numba.int64), cache=True, nogil=True)
def count_pairs(reference: np.ndarray, prediction: np.ndarray, classes: int) -> np.ndarray:
    """Count the label pairs of two flat maps into (K + 1, K + 1); the last row and column take ignored pixels."""
    side = classes + 1
    last = np.uint8(classes)
    tables = np.zeros((_TABLES, side * side), np.int64)
    cells = np.empty(_BLOCK, np.uint16)
    for start in range(0, reference.size, _BLOCK):
        rows, columns = reference[start : start + _BLOCK], prediction[start : start + _BLOCK]
        for i in range(rows.size):  # A loop of its own, because this half vectorises.
            cells[i] = min(rows[i], last) * side + min(columns[i], last)
        if classes <= _FEW_CLASSES:
            for cell in range(side * side):
                tables[0, cell] += _occurrences(cells[: rows.size], np.uint16(cell))
            continue
        groups = rows.size // _TABLES
        for group in range(groups):
            for table in range(_TABLES):
                tables[table, cells[group * _TABLES + table]] += 1
        for i in range(groups * _TABLES, rows.size):
            tables[0, cells[i]] += 1
    return tables.sum(axis=0).reshape(side, side)
