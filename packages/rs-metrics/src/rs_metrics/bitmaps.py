"""Binary morphology on masks packed 64 pixels to a word, where one OR does the work of 64."""

from collections.abc import Iterator, Sequence
from math import isqrt

import numpy as np

# Arrays, since on a chip converting a Python number takes half as long as the shift.
_ONE, _LAST = np.array(1, np.uint64), np.array(63, np.uint64)


def pack(mask: np.ndarray) -> np.ndarray:
    """Pack an (H, W) mask into (H, W // 64 + 1) words. Column c is bit c % 64 of word c // 64."""
    height, width = mask.shape
    packed = np.zeros((height, 8 * (width // 64 + 1)), np.uint8)
    packed[:, : (width + 7) // 8] = np.packbits(mask, axis=1, bitorder="little")
    return packed.view("<u8")


def unpack(bitmap: np.ndarray, width: int) -> np.ndarray:
    """Undo `pack`."""
    return np.unpackbits(bitmap.view(np.uint8), axis=1, count=width, bitorder="little").view(bool)


def count(bitmaps: np.ndarray) -> np.ndarray:
    """Count the pixels of each bitmap in (..., H, words)."""
    return np.bitwise_count(bitmaps).sum(axis=(-2, -1), dtype=np.int64)


def within(bitmaps: np.ndarray, core: tuple[slice, slice] | None, width: int) -> np.ndarray:
    """The rows of `core` from (..., H, words), cleared outside its columns."""
    if core is None:
        return bitmaps
    rows, columns = core
    in_columns = np.zeros((1, width), bool)
    in_columns[:, columns] = True
    return bitmaps[..., rows, :] & pack(in_columns)


def dilate_square(bitmaps: np.ndarray) -> np.ndarray:
    """Dilate (..., H, words) by a 3 × 3 square."""
    wide = _widen(bitmaps)
    dilated = wide.copy()
    _spread_rows(dilated, wide, 1)
    return dilated


def dilate_discs(bitmaps: np.ndarray, radii: Sequence[int]) -> Iterator[np.ndarray]:
    """Dilate (..., H, words) by the disc of each radius: a stack of rows, each as wide as the disc is there."""
    widened = [bitmaps]
    for _ in range(max(radii)):
        widened.append(_widen(widened[-1]))
    for radius in radii:
        dilated = widened[radius].copy()
        for rise in range(1, radius + 1):
            _spread_rows(dilated, widened[isqrt(radius**2 - rise**2)], rise)
        yield dilated


def _widen(bitmaps: np.ndarray) -> np.ndarray:
    """Dilate by one pixel to the left and right.

    Rows are laid end to end, which is much faster than slicing each one. Their last bit is spare and stays clear,
    so nothing passes from one row to the next.
    """
    words = bitmaps.ravel()
    wide = words << _ONE
    wide |= words
    wide |= words >> _ONE
    wide[1:] |= words[:-1] >> _LAST
    wide[:-1] |= words[1:] << _LAST
    wide = wide.reshape(bitmaps.shape)
    wide[..., -1] &= 2**63 - 1
    return wide


def _spread_rows(into: np.ndarray, bitmaps: np.ndarray, rise: int) -> None:
    into[..., rise:, :] |= bitmaps[..., :-rise, :]
    into[..., :-rise, :] |= bitmaps[..., rise:, :]
