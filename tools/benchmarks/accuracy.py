"""Accuracy per minute: the small presets beside an ImageNet ResNet-18 U-Net, on the imagery in $RS_TEST_DATA.

Every run is a `train` and an `evaluate` command on one core, as many at once as there are cores. All of it takes four
core-hours; finished runs are kept under runs/bench/accuracy and used again, so delete them after a change.
"""

import argparse
import json
import os
import statistics
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from benchmarks import generated
from timing import app, figure, heading, run_process

MINUTES = 5.0
HEIGHT_MODELS = ("acm_pspnet", "mhba_transunet")
# The U-Net is smp's, trained by the same engine. Its recipe is given whole, so that no preset's tuning reaches it.
UNET = (
    "--preset paper --baseline unet --backbone resnet18 --warm-up 0.05 --weight-decay 0.01 --finest 0.2 "
    "--dense-weight 4 --jitter 0.15 --validations 3 --select last"
)
# Unlike the apps, it has a recipe for each kind of imagery.
UNET_COARSE = "--patch 64 --batch 16 --learning-rate 2e-3"
UNET_FINE = "--patch 128 --batch 4 --learning-rate 1e-3 --rescale 0.25 --flips --rotations --upright 0.6"


@dataclass(frozen=True)
class Place:
    """`images` and `labels` lie in the place's train and test folders."""

    name: str
    images: str
    labels: str
    apps: tuple[str, ...]
    target: float
    gsd: float | None = None
    unet_flags: str = UNET_FINE

    def path(self, part: str, name: str) -> Path:
        return Path(os.environ["RS_TEST_DATA"], self.name, part, name).resolve()

    def flags(self, part: str, labels: Path | None = None) -> list[Any]:
        scale = ["--gsd", self.gsd] if self.gsd else []
        return ["--optical", self.path(part, self.images), "--labels", labels or self.path(part, self.labels), *scale]


PLACES = (
    Place("berlin", "optical.tif", "buildings.tif", ("acbdt",), 57, unet_flags=UNET_COARSE),
    Place("massachusetts", "images", "masks", HEIGHT_MODELS, 60, gsd=1.17, unet_flags=f"{UNET_COARSE} --rescale 0.25"),
    Place("banepa", ".", "../buildings.geojson", HEIGHT_MODELS, 82),
    Place("jonkoping", "optical.jpg", "buildings.png", HEIGHT_MODELS, 83, gsd=0.3),
)


@dataclass(frozen=True)
class Run:
    """`labels` stand in for the place's own in training. The scores are always against the place's own."""

    place: Place
    network: str
    flags: str
    seed: int
    labels: Path | None = None

    @property
    def folder(self) -> Path:
        labels = self.labels.stem if self.labels else ""
        name = f"{self.place.name} {labels} {self.network} {self.flags.replace('--', '')} {self.seed}"
        return generated.FOLDER / "accuracy" / "-".join(name.split())

    def make(self, free_cores: SimpleQueue[int]) -> None:
        if (self.folder / "scores/metrics.json").exists():
            return
        is_unet, core = self.network == "unet", free_cores.get()
        command = "env", "OMP_NUM_THREADS=1", "taskset", "-c", core, *app("acm_pspnet" if is_unet else self.network)
        recipe = f"{UNET} {self.place.unet_flags}" if is_unet else "--preset small"
        length = *self.flags.split(), "--seed", self.seed
        # The place has test ground of its own, so none is set aside from its training ground.
        data = *self.place.flags("train", self.labels), "--test", "none"
        try:
            usage = run_process(*command, "train", *data, *recipe.split(), *length, "--out", self.folder / "run")
            (self.folder / "seconds").write_text(str(usage.seconds))
            run_process(
                *command, "evaluate", self.folder / "run", *self.place.flags("test"), "--out", self.folder / "scores"
            )
        finally:
            free_cores.put(core)

    def scores(self) -> dict[str, Any]:
        return json.loads((self.folder / "scores/metrics.json").read_text())

    def iou(self) -> float:
        return 100 * self.scores()["pooled"]["iou"]

    def seconds(self) -> float:
        return float((self.folder / "seconds").read_text())


def make_all(runs: list[Run]) -> None:
    free_cores: SimpleQueue[int] = SimpleQueue()
    for core in os.sched_getaffinity(0):
        free_cores.put(core)
    with ThreadPoolExecutor(free_cores.qsize()) as pool:
        list(pool.map(lambda run: run.make(free_cores), sorted(runs, key=lambda run: run.seed)))


def report(runs: list[Run], at_least: float | None = None) -> float:
    """Print the mean of the seeds, and give it."""
    name, mean = runs[0].network.replace("_", "-"), statistics.fmean(run.iou() for run in runs)
    each = ", ".join(f"{run.iou():.1f} in {run.seconds():.0f} s" for run in runs)
    figure(f"{name}, {runs[0].flags}: {each}", mean, "", at_least=at_least and round(at_least, 2))
    return mean


def main() -> None:
    names = [place.name for place in PLACES]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--seeds", type=int, default=3, help="runs behind each mean")
    flags = parser.parse_args()
    if not os.environ.get("RS_TEST_DATA"):
        print("\nAccuracy is skipped: RS_TEST_DATA is not set")
        return
    places = [place for place in PLACES if place.name in flags.only]

    def seeds(place: Place, network: str, minutes: float) -> list[Run]:
        return [Run(place, network, f"--minutes {minutes:g}", seed) for seed in range(flags.seeds)]

    runs = [run for place in places for network in (*place.apps, "unet") for run in seeds(place, network, MINUTES)]
    runs += [run for place in places for network in place.apps for run in seeds(place, network, MINUTES / 2)]
    make_all(runs)

    for place in places:
        heading(f"Accuracy: building IoU on the test ground of {place.name}")
        unet = report(seeds(place, "unet", MINUTES))
        for network in place.apps:
            report(seeds(place, network, MINUTES), place.target)
            report(seeds(place, network, MINUTES / 2), unet)
