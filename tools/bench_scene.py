"""Scene to map, beside a torchgeo grid-sampler loop with the same weights, window and stride.

The time inside the network is that of as many windows put through it with nothing else going on.
"""

import argparse
import math
import sys
from functools import partial
from pathlib import Path

import generated
import numpy as np
import rasterio
import torch
from timing import app, compare, elapsed, figure, heading, run_process, seconds
from torchgeo_loop import map_scene

import rs_engine
from rs_engine.hardware import keep_freed_memory
from rs_engine.lanes import map_in_lanes
from rs_io import Grid

PEER = sys.executable, Path(__file__).with_name("torchgeo_loop.py")
OURS, THEIRS = generated.FOLDER / "map.tif", generated.FOLDER / "torchgeo.tif"


def network_seconds(run: Path, side: int) -> float:
    predictor, extent = rs_engine.load(run).predictor, Grid(side, side, generated.ORIGIN).whole
    network, size, device = predictor.network, predictor.recipe.patch, predictor.hardware.device
    batch = torch.randn(predictor.batch_size, size, size, 3, device=device).movedim(-1, 1)

    def forward(optical: torch.Tensor) -> None:
        with torch.inference_mode(), predictor.hardware.autocast():
            network(optical=optical)

    batches, apply = [batch] * 4 * torch.get_num_threads(), map_in_lanes if device.type == "cpu" else map
    (taken,) = seconds(lambda: list(apply(forward, batches)), least=1)
    return taken / (len(batches) * len(batch)) * math.prod(map(len, predictor.origins(extent, extent)))


def agreement() -> float:
    with rasterio.open(OURS) as ours, rasterio.open(THEIRS) as theirs:
        return 100 * float(np.mean(ours.read() == theirs.read()))


def commands(name: str, run: Path, side: int, *, is_large: bool, tuned_peer: bool) -> None:
    scene, name = generated.scene(side, side), f"{name}, {side:,}²"
    ours = run_process(*app("acm_pspnet"), "predict", run, "--optical", scene, "--out", OURS).seconds
    theirs = run_process(*PEER, run, scene, THEIRS).seconds
    compare(f"{name}, command", ours, "s", "torchgeo", theirs, at_least=4 if is_large else None)
    if tuned_peer:
        theirs = run_process(*PEER, run, scene, THEIRS, "--bf16").seconds
        compare(f"{name}, command", ours, "s", "torchgeo, bf16 channels-last", theirs)
    if is_large:
        figure(f"{name}, time inside the network", 100 * network_seconds(run, side) / ours, "%", at_least=90)


def calls(name: str, run: Path, side: int) -> None:
    scene = generated.scene(side, side)
    ours = elapsed(lambda: rs_engine.load(run).write(OURS, optical=scene))
    compare(f"{name}, {side:,}², Python", ours, "s", "torchgeo", elapsed(partial(map_scene, run, scene, THEIRS)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", type=int, default=6144, help="side of the small preset's large scene; 0 skips it")
    parser.add_argument("--paper", type=int, default=2560, help="side of the paper preset's large scene; 0 skips it")
    parser.add_argument("--tuned-peer", action="store_true", help="also time the loop in bf16, channels-last")
    given = parser.parse_args()
    keep_freed_memory()
    heading("Scene to map with ACM-PSPNet. A command counts from start to exit; Python leaves out the imports")
    if given.small:
        run = generated.house_finder()
        rs_engine.load(run)
        calls("Small preset", run, 1024)
        figure("Pixels on which the two maps agree", agreement(), "%", at_least=99.5)
        commands("Small preset", run, 1024, is_large=False, tuned_peer=False)
        commands("Small preset", run, given.small, is_large=True, tuned_peer=given.tuned_peer)
    if given.paper:
        run = generated.barely_trained("acm_pspnet", "paper")
        commands("Paper preset", run, given.paper, is_large=True, tuned_peer=given.tuned_peer)
