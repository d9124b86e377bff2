"""Start-up: each app's `--help`, and `predict` on one chip beside a process that only imports torch."""

import sys
from functools import partial

import generated
from timing import app, figure, heading, run_process, seconds

IMPORT_TORCH = sys.executable, "-c", "import torch"


def main() -> None:
    heading("Start-up: whole processes, with the small presets and a chip of 256 × 256 pixels")
    (torch_seconds,) = seconds(partial(run_process, *IMPORT_TORCH))
    figure("`import torch`", torch_seconds, "s")
    for package in generated.APPS:
        run, name = generated.barely_trained(package, "small"), package.replace("_", "-")
        flags = "--optical", generated.scene(256, 256), "--out", generated.FOLDER / "chip.tif"
        help_seconds, chip_seconds = seconds(
            partial(run_process, *app(package), "train", "--help"),
            partial(run_process, *app(package), "predict", run, *flags),
            warm_up=0,
        )
        figure(f"`{name} train --help`", help_seconds, "s", at_most=0.5)
        figure(f"`{name} predict`, beyond importing torch", chip_seconds - torch_seconds, "s", at_most=3)
