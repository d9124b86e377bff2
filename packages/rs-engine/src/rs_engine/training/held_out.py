"""Scores, footprints and pictures of validation and test ground, from one set of weights."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from rasterio.windows import Window

from rs_engine.data.dataset import Dataset
from rs_engine.evaluation.fitting import MOST_SAMPLES, SAMPLE_SIDE, Sample, fitted
from rs_engine.head import FootprintFit, Head
from rs_engine.prediction.footprints.outliner import Outliner
from rs_engine.prediction.footprints.rule import FootprintRule
from rs_engine.reports.preview import Preview, preview_window
from rs_engine.scoring.footprints import FootprintSource
from rs_engine.scoring.places import place_of
from rs_engine.scoring.rules import ScoringRules
from rs_engine.scoring.scorer import Scorer
from rs_engine.training.predictions import Predictions, layers_of
from rs_io import IGNORE, AlignedScene, Grid, Part
from rs_io.geometry.grid import spread, tiles
from rs_io.geometry.warp import resample


@dataclass(frozen=True)
class _Surface:
    """The network's values on any part of a scene's working grid."""

    grid: Grid
    values: Callable[[Window], np.ndarray]
    channels: int

    def read(self, target: Grid) -> np.ndarray:
        return resample(self.values, self.grid, target, self.channels)


@dataclass(frozen=True)
class HeldOut:
    """`head` reads the predictions, and may take fewer channels than they have."""

    dataset: Dataset
    rules: ScoringRules
    predictions: Predictions
    head: Head

    def fit(self) -> FootprintFit | None:
        part, samples = Part.VALIDATION, []
        places = [(*it, tile) for it in self.dataset.split.areas(part) for tile in tiles(it[1], SAMPLE_SIDE)]
        for scene, area, tile in spread(places, MOST_SAMPLES):
            values, reference = self._values(scene, part, area, tile), scene.labels_of(tile, part)
            samples.append(Sample(scene.scene, self._numbers[scene], tile, values, reference, self.dataset.labels))
        return fitted(self.head, samples)

    def score(self, part: Part, share: slice = slice(None), *, with_footprints: bool = False) -> Scorer:
        """Predict and count a held-out part, or a share of its areas. The network sees nothing of the other parts."""
        scorer, chunk = Scorer(self.rules), self.predictions.predictor.chunk
        for scene, area in self.dataset.split.areas(part)[share]:
            reference, predict = partial(scene.labels_of, part=part), partial(self._classes, scene, part, area)
            layers, place = partial(layers_of, scene, None), partial(place_of, scene.scene)
            drawn = self._footprints(scene, part, area) if with_footprints else None
            scorer.add(area, chunk, reference, predict, place=place, layers=layers, footprints=drawn)
        return scorer

    def preview(self, part: Part) -> Preview:
        scene, area = max(self.dataset.split.areas(part), key=lambda found: _variety(*found))
        window = preview_window(area, scene.scene.grid.whole)
        classes, drawn = self._classes(scene, None, window, window), self._footprints(scene, None, window)
        footprints = drawn.within(window) if drawn else None
        return Preview(*scene.read(window), classes, scene.parts[window.toslices()], footprints)

    def _footprints(self, aligned: AlignedScene, part: Part | None, area: Window) -> FootprintSource | None:
        """As `predict` draws them by default, but on the working grid."""
        head, labels, scene = self.head, self.dataset.labels, aligned.scene
        if not head.has_footprint_scores:
            return None
        surface = _Surface(scene.grid, partial(self._values, aligned, part, area), head.outputs)
        draw = partial(Outliner(head, FootprintRule()).part, scene, surface)
        return FootprintSource.of(scene, self._numbers[aligned], area, draw, labels)

    @cached_property
    def _numbers(self) -> dict[AlignedScene, int]:
        return {scene: number for number, scene in enumerate(self.dataset.split.scenes)}

    def _classes(self, scene: AlignedScene, part: Part | None, area: Window, window: Window) -> np.ndarray:
        return self.head.classify(self._values(scene, part, area, window))

    def _values(self, scene: AlignedScene, part: Part | None, area: Window, window: Window) -> np.ndarray:
        return self.predictions.within(scene, part, area, window)[: self.head.outputs]


def _variety(scene: AlignedScene, area: Window) -> int:
    """How much there is to see around an area: its pixels outside the commonest class."""
    shown = scene.labels[preview_window(area, area).toslices()]
    counts = np.bincount(shown[shown != IGNORE], minlength=1)
    return int(counts.sum() - counts.max())
