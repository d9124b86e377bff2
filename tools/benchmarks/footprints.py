"""The footprints of ACM-PSPNet's small preset on the test ground of two towns in $RS_TEST_DATA.

The runs are made and kept as those of benchmarks/accuracy.py are. All of it takes one and a half core-hours.
"""

import argparse
import math
import os
import statistics
from dataclasses import replace

import geopandas

from benchmarks import generated
from benchmarks.accuracy import MINUTES, Place, Run, make_all
from timing import figure, heading

PLACES = (
    Place("brazil", ".", "../buildings.geojson", ("acm_pspnet",), 73),
    Place("banepa", ".", "../buildings.geojson", ("acm_pspnet",), 57),
)


def on_shifted_labels(run: Run) -> Run:
    """The same run on labels that lie 3 to 4 m off the imagery, each seed's in another direction."""
    metres, bearing = 3 + run.seed % 3 / 2, math.radians(35 + 125 * run.seed)
    labels = geopandas.read_file(run.place.path("train", run.place.labels)).geometry
    path = generated.FOLDER / f"{run.place.name}-labels" / f"shifted-{run.seed}.gpkg"
    path.parent.mkdir(parents=True, exist_ok=True)
    in_metres = labels.to_crs(labels.estimate_utm_crs())
    in_metres.translate(metres * math.sin(bearing), metres * math.cos(bearing)).to_file(path)
    return replace(run, labels=path)


def row(name: str, values: list[float], unit: str = "", **target: float) -> None:
    figure(f"{name}: {', '.join(f'{value:.3g}' for value in values)}", statistics.fmean(values), unit, **target)


def report(runs: list[Run], without_outlines: list[Run]) -> None:
    place, scores = runs[0].place, [run.scores()["footprints"] for run in runs]
    heading(f"Footprints on the test ground of {place.name}, {runs[0].flags}")
    row("F1 at IoU 0.5", [100 * it["f1"] for it in scores], at_least=place.target)
    row("the same with --no-outlines", [100 * run.scores()["footprints"]["f1"] for run in without_outlines])
    row("F1 at IoU 0.75", [100 * it["f1_75"] for it in scores])
    row("PoLiS", [it["polis"] for it in scores], "m")
    row("Corners per labelled corner", [it["corner_ratio"] for it in scores], "×", at_most=1.3)
    row("Right angles", [100 * it["right_angles"]["predicted"] for it in scores], "%")
    row("Overlapping", [it["overlapping"] for it in scores], at_most=0)
    row("Pixel IoU", [run.iou() for run in runs])
    lost = [plain.iou() - run.iou() for run, plain in zip(runs, without_outlines, strict=True)]
    row("Pixel IoU lost to the outlines", lost, at_most=0.5)
    row("Training", [run.seconds() for run in runs], "s")


def report_shift(runs: list[Run], shifted: list[Run]) -> None:
    heading(f"Trained on labels that lie 3 to 4 m off, on the test ground of {runs[0].place.name}")
    row("F1 at IoU 0.5", [100 * run.scores()["footprints"]["f1"] for run in shifted])
    row("Pixel IoU", [run.iou() for run in shifted])
    row("Pixel IoU lost", [clean.iou() - run.iou() for clean, run in zip(runs, shifted, strict=True)], at_most=3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=3, help="runs behind each mean")
    parser.add_argument("--steps", type=int, help=f"in place of {MINUTES:g} minutes, for a machine that is not idle")
    flags = parser.parse_args()
    if not os.environ.get("RS_TEST_DATA"):
        print("\nFootprints are skipped: RS_TEST_DATA is not set")
        return
    length = f"--steps {flags.steps}" if flags.steps else f"--minutes {MINUTES:g}"

    def seeds(place: Place, recipe: str) -> list[Run]:
        return [Run(place, place.apps[0], recipe, seed) for seed in range(flags.seeds)]

    pairs = [(seeds(place, length), seeds(place, f"{length} --no-outlines")) for place in PLACES]
    clean = seeds(PLACES[0], length)
    shifted = [on_shifted_labels(run) for run in clean]
    make_all([run for pair in pairs for runs in pair for run in runs] + shifted)
    for pair in pairs:
        report(*pair)
    report_shift(clean, shifted)
