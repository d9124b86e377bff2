import numpy as np
import pytest
from scipy import ndimage

from rs_engine.resampling import resampled


@pytest.mark.parametrize("seed", range(5))
def test_any_linear_map_agrees_with_scipy(seed):
    random = np.random.default_rng(seed)
    bands, labels = random.random((3, 41, 30), "float32"), random.integers(0, 256, (41, 30), "uint8")
    axes = random.normal(size=(2, 2))

    def expected(values, order):
        offset = (np.array(values.shape) - 1) / 2 - axes @ [12, 12]
        return ndimage.affine_transform(values, axes, offset, (25, 25), order=order, mode="nearest")

    new_bands, new_labels = resampled(bands, labels, axes, 25)
    np.testing.assert_allclose(new_bands, [expected(band, 1) for band in bands], atol=1e-6)
    np.testing.assert_array_equal(new_labels, expected(labels, 0))


@pytest.mark.parametrize("side", [16, 17])
def test_a_quarter_turn_changes_no_value_and_spreads_no_gap(side):
    random = np.random.default_rng(0)
    bands, labels = random.random((2, side, side), "float32"), random.integers(0, 256, (side, side), "uint8")
    bands[bands < 0.1] = np.nan
    new_bands, new_labels = resampled(bands, labels, np.array([[0.0, 1], [-1, 0]]), side)
    np.testing.assert_array_equal(new_bands, np.rot90(bands, axes=(1, 2)))
    np.testing.assert_array_equal(new_labels, np.rot90(labels))
