"""What the network makes of held-out ground. A report asks for it to fit, to score, to draw and to show."""

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np
from rasterio.windows import Window

from rs_engine.prediction.predictor import Layers, Predictor
from rs_io import AlignedScene, Part
from rs_io.geometry.grid import slices_within


class Predictions:
    """The values of fixed weights. Areas are predicted whole and kept, until they fill `room` bytes.

    After that only the last window is kept, since it is asked for twice: for its pixels and for its footprints.
    """

    def __init__(self, predictor: Predictor, room: int = 0) -> None:
        self.predictor, self._room = predictor, room
        self._kept: dict[tuple[AlignedScene, Part | None, Window], np.ndarray] = {}
        self._predict: Callable[..., np.ndarray] = lru_cache(1)(partial(_predict, predictor))

    def within(self, scene: AlignedScene, part: Part | None, area: Window, window: Window) -> np.ndarray:
        """A window of one of the part's areas. The network sees nothing of other parts, unless `part` is None."""
        key, size = (scene, part, area), 4 * self.predictor.head.outputs * area.width * area.height
        if key not in self._kept:
            if size > self._room or max(area.width, area.height) > self.predictor.chunk:
                return self._predict(*key, window)
            self._kept[key] = self._predict(*key, area)
            self._room -= size
        return self._kept[key][:, *slices_within(window, area)]


def layers_of(scene: AlignedScene, part: Part | None, window: Window) -> Layers:
    return scene.read(window, part)[0]


def _predict(predictor: Predictor, scene: AlignedScene, part: Part | None, area: Window, window: Window) -> np.ndarray:
    return predictor.probabilities(partial(layers_of, scene, part), area, window)
