"""Scores on held-out ground: while a run trains, and in its report."""

import logging
import math
import timeit
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from rasterio.windows import Window

from rs_engine.data.dataset import Dataset
from rs_engine.prediction.predictor import Predictor
from rs_engine.reports.preview import PREVIEW_SIDE
from rs_engine.reports.render import summary
from rs_engine.reports.report import Subject, write_report
from rs_engine.runs.folder import RunFolder
from rs_engine.runs.record import Record
from rs_engine.scoring.rules import ScoringRules
from rs_engine.scoring.scorer import without_nan
from rs_engine.training.distributed import Processes
from rs_engine.training.held_out import HeldOut
from rs_engine.training.predictions import Predictions, layers_of
from rs_io import Part

log = logging.getLogger(__name__)

_WRITING_SECONDS = 3
_KEPT_BYTES = 2**27


@dataclass(frozen=True)
class Validation:
    """Scores the weights that the predictor's model has at the time."""

    dataset: Dataset
    predictor: Predictor
    rules: ScoringRules

    def headline(self, processes: Processes) -> dict[str, float]:
        """The pooled scores on validation ground, of which each process counts a share."""
        processes.share_buffers(self.predictor.model)
        held_out = self._held_out(self._fresh())
        first, *others = processes.gather(held_out.score(Part.VALIDATION, processes.share).pooled)
        return self.rules.headline(sum(others, first))

    def report(
        self, folder: Path, record: Record, step: int | None, history: list[dict[str, Any]], **shown: Any
    ) -> dict[str, Any]:
        """Fit the footprints to the weights selected at `step`, score test ground for the first time, and report.

        `shown` are further fields of its `Subject`.
        """
        held_out = self._held_out(self.predictor, _KEPT_BYTES)
        if record.head.has_footprint_scores:
            fit = held_out.fit()
            if fit and record.recipe.adaptation:  # A network is less sure of its target than of the labelled place.
                fit = replace(fit, least_confidence=0.0)
            record = replace(record, footprints=fit)
            RunFolder(folder).save_record(record)
        held_out = replace(held_out, head=held_out.head.with_fit(record.footprints))

        dataset = self.dataset
        parts = [part for part in (Part.VALIDATION, Part.TEST) if dataset.counts[part].any()]
        scorers = {part: held_out.score(part, with_footprints=True) for part in parts}
        results = {part.name.lower(): scorer.result() for part, scorer in scorers.items()}
        metrics = {
            "synthetic": record.synthetic,
            "selected_by": record.recipe.select,
            "selected_step": step,
            "split": {part.name.lower(): int(counts.sum()) for part, counts in dataset.counts.items()},
            **results,
            "history": without_nan(history),
        }
        subject = replace(Subject.of_run(record, {"Labels": dataset.labels.description}), **shown)
        examples, preview = scorers[parts[-1]].examples(), held_out.preview(parts[-1])
        write_report(folder, subject, metrics, examples, preview, dataset.split)
        for name, result in results.items():
            for line in summary(result):
                log.info("Scores    %s: %s", name, line)
        return metrics

    def seconds(self) -> tuple[float, float]:
        """How long `headline` and `report` will take, from the time of a few windows."""
        fresh, areas = self._fresh(), self.dataset.split.areas
        scene, area = areas(Part.VALIDATION)[0]
        side = max(self.predictor.recipe.patch, 256)
        sample = Window(area.col_off, area.row_off, min(area.width, side), min(area.height, side))
        predict = partial(fresh.probabilities, partial(layers_of, scene, None), sample, sample)
        timings = timeit.repeat(predict, number=1, repeat=3)
        each = min(timings) / self._work(sample)
        validation, test = (sum(self._work(it) for _, it in areas(part)) for part in (Part.VALIDATION, Part.TEST))
        preview = self._work(Window(0, 0, PREVIEW_SIDE, PREVIEW_SIDE))
        return each * validation, each * (validation + test + preview) + _WRITING_SECONDS

    def _fresh(self) -> Predictor:
        """A predictor keeps a copy of the weights, and torch does not note what a fused optimizer does to them."""
        return replace(self.predictor, head=self.predictor.head.for_map())

    def _held_out(self, predictor: Predictor, room: int = 0) -> HeldOut:
        return HeldOut(self.dataset, self.rules, Predictions(predictor, room), predictor.head)

    def _work(self, area: Window) -> int:
        """The pixels of all the windows over an area."""
        return math.prod(axis.size * len(axis.origins(axis.start, axis.stop)) for axis in self.predictor.axes(area))
