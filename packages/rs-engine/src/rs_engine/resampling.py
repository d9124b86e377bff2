"""The compiled loop that scales, mirrors and turns a patch in one pass. Importing this module imports Numba."""

import numba
import numpy as np


@numba.njit(cache=True, nogil=True)
def resampled(bands: np.ndarray, labels: np.ndarray, axes: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    """The middle `side` × `side` pixels of (C, H, W) bands, interpolated bilinearly, and of their nearest labels.

    The 2 × 2 `axes` take a (row, column) offset from the result's centre to one from the source's. Beyond the source,
    its edge repeats.
    """
    new_bands, new_labels = np.empty((len(bands), side, side), bands.dtype), np.empty((side, side), labels.dtype)
    before, after = np.empty((2, side), np.uint32), np.empty((2, side), np.uint32)
    fraction = np.empty((2, side), np.float32)
    top, left, bottom, right, down, across = before[0], before[1], after[0], after[1], fraction[0], fraction[1]
    middle = (side - 1) / 2
    # Short loops over one row each: they vectorise, and run four times as fast as one loop over pixels.
    for row in range(side):
        for axis, length in enumerate(labels.shape):
            step = axes[axis, 1]
            start = (length - 1) / 2 + axes[axis, 0] * (row - middle) - step * middle
            for at in range(side):
                place = min(max(start + step * at, 0.0), length - 1.0)
                whole = np.uint32(place)
                # A point on a pixel's centre takes nothing from the next pixel, not even its NaN.
                before[axis, at], after[axis, at], fraction[axis, at] = whole, whole + (place > whole), place - whole
        for at in range(side):
            nearest_row = top[at] if down[at] < 0.5 else bottom[at]
            new_labels[row, at] = labels[nearest_row, left[at] if across[at] < 0.5 else right[at]]
        for number in range(len(bands)):
            band, line = bands[number], new_bands[number, row]
            for at in range(side):
                upper = _between(band[top[at], left[at]], band[top[at], right[at]], across[at])
                lower = _between(band[bottom[at], left[at]], band[bottom[at], right[at]], across[at])
                line[at] = _between(upper, lower, down[at])
    return new_bands, new_labels


@numba.njit(inline="always")
def _between(first: np.float32, second: np.float32, fraction: np.float32) -> np.float32:
    return first + fraction * (second - first)
