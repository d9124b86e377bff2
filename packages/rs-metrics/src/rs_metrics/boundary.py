"""Boundary F1 (ACM-PSPNet eqs. 10 to 13, ACBDT section 3.7)."""

import math
from collections.abc import Iterable
from numbers import Integral
from typing import Self

import numpy as np

from rs_metrics import bitmaps
from rs_metrics.labels import IGNORE, checked_pair

_REFERENCE, _PREDICTION = 0, 1


class BoundaryCounts:
    """Counts of boundary pixels, and of those that have one of the other map within each tolerance.

    A boundary pixel has both building and background in its 3 × 3 neighbourhood, so neither the array's edge nor
    the edge of ignored ground is a boundary. Tolerances are Euclidean distances in pixels. `totals` is (2,) and
    `matched` is (tolerances, 2), both with the reference first.

    >>> reference = np.zeros((8, 8), np.uint8)
    >>> reference[:, :3] = 1
    >>> prediction = np.zeros((8, 8), np.uint8)
    >>> prediction[:, :5] = 1
    >>> counts = BoundaryCounts()
    >>> counts.update(reference, prediction)
    >>> counts.f1(1), counts.f1(2)
    (0.5, 1.0)
    """

    def __init__(self, tolerances: Iterable[int] = (1, 2, 3, 4, 5)) -> None:
        self.tolerances = tuple(tolerances)
        if not self.tolerances or not all(isinstance(each, Integral) and each >= 0 for each in self.tolerances):
            raise ValueError(f"tolerances is {self.tolerances}, but must hold whole pixels from 0 up, such as (2, 3)")
        self.totals = np.zeros(2, np.int64)
        self.matched = np.zeros((len(self.tolerances), 2), np.int64)

    @property
    def halo(self) -> int:
        """The pixels a chunk needs around its core for chunks to add up to the whole scene."""
        return max(self.tolerances) + 1

    def update(self, reference: np.ndarray, prediction: np.ndarray, core: tuple[slice, slice] | None = None) -> None:
        """Add two (H, W) masks of 0, 1 and IGNORE. Only boundary pixels in `core`, as (rows, columns), are counted."""
        reference, prediction = checked_pair(reference, prediction, classes=2)
        boundaries = _boundaries(reference, prediction)
        counted, rows = bitmaps.within(boundaries, core, reference.shape[1]), core[0] if core else slice(None)
        self.totals += bitmaps.count(counted)
        for matched, near in zip(self.matched, bitmaps.dilate_discs(boundaries, self.tolerances), strict=True):
            matched += bitmaps.count(counted & near[::-1, rows])  # Reversed: each map against the other.

    def __add__(self, other: Self) -> Self:
        if not isinstance(other, BoundaryCounts):
            return NotImplemented
        if other.tolerances != self.tolerances:
            raise ValueError(f"cannot add tolerances {self.tolerances} and {other.tolerances}; count both alike")
        merged = type(self)(self.tolerances)
        merged.totals, merged.matched = self.totals + other.totals, self.matched + other.matched
        return merged

    def precision(self, tolerance: int) -> float:
        """The share of the predicted boundary that is near the reference's (eq. 11)."""
        return self._matched_share(tolerance, _PREDICTION)

    def recall(self, tolerance: int) -> float:
        """The share of the reference boundary that is near the prediction's (eq. 12)."""
        return self._matched_share(tolerance, _REFERENCE)

    def f1(self, tolerance: int) -> float:
        """The harmonic mean of the two (eq. 13): 0 if only one map has a boundary, NaN if neither has."""
        precision, recall = self.precision(tolerance), self.recall(tolerance)
        if precision == 0 or recall == 0:
            return 0.0
        return 2 * precision * recall / (precision + recall)

    def _matched_share(self, tolerance: int, side: int) -> float:
        if tolerance not in self.tolerances:
            raise ValueError(f"tolerance {tolerance} is not among those counted, {self.tolerances}; add it to them")
        matched, total = self.matched.item(self.tolerances.index(tolerance), side), self.totals.item(side)
        return matched / total if total else math.nan


def _boundaries(reference: np.ndarray, prediction: np.ndarray) -> np.ndarray:
    """The morphological gradient of both masks (eq. 10) over their valid pixels, as (2, H, words) bitmaps."""
    either = reference | prediction
    valid = bitmaps.pack(np.not_equal(either, IGNORE, out=either.view(bool)))
    actual, predicted = bitmaps.pack(reference), bitmaps.pack(prediction)
    near = bitmaps.dilate_square(np.array([actual, predicted, ~actual, ~predicted]) & valid)
    return near[:2] & near[2:] & valid
