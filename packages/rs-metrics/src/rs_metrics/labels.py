"""What counts as a label map."""

import numpy as np

IGNORE = 255
"""The label of a pixel that no score looks at."""


def checked_labels(labels: np.ndarray, *, classes: int, name: str) -> np.ndarray:
    """Return an (H, W) map of integers as uint8, once every value is known to be a class or IGNORE."""
    labels = np.asarray(labels)
    if labels.ndim != 2:
        raise ValueError(f"{name} has shape {labels.shape}, but must be (H, W); pass one tile at a time")
    if labels.dtype.kind not in "biu":
        raise ValueError(f"{name} has dtype {labels.dtype}, but must hold integers; threshold or cast it first")
    narrow = labels.astype(np.uint8, copy=False)
    fits_a_byte = narrow is labels or (labels.min(initial=0) >= 0 and labels.max(initial=0) <= IGNORE)
    # As a signed byte IGNORE is −1, so labels up to 127 are checked without a copy. Adding one wraps it round to zero.
    signed = narrow.view(np.int8)
    are_small_labels = signed.min(initial=0) >= -1 and int(signed.max(initial=0)) < classes
    if fits_a_byte and (are_small_labels or (narrow + 1).max() <= classes):
        return narrow
    stray = labels[(labels < 0) | ((labels >= classes) & (labels != IGNORE))][0]
    raise ValueError(f"{name} holds {stray}, but labels must be 0 to {classes - 1}, or {IGNORE} to ignore; recode it")


def checked_pair(reference: np.ndarray, prediction: np.ndarray, *, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return both maps as uint8, once they are known to be label maps of one shape."""
    reference = checked_labels(reference, classes=classes, name="reference")
    prediction = checked_labels(prediction, classes=classes, name="prediction")
    if reference.shape != prediction.shape:
        raise ValueError(
            f"reference is {reference.shape} and prediction {prediction.shape}, but they must match; "
            "put them on one grid"
        )
    return reference, prediction
