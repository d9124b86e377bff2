"""Memory and time of `predict` against the scene's size, and its map after being killed, here or on Dask.

The scenes are generated, and the network is ACM-PSPNet's small preset. Each job is a process of its own, measured from
start to exit. Linux only.
"""

import os
import random
import socket
import subprocess
import sys
import time
from typing import Any

import pyogrio

from benchmarks import generated
from benchmarks.generated import FOLDER
from timing import app, chosen_parts, figure, heading, run_process, start

SIDE, CITY_SIDE, KILLED_SIDE, KILLS = 2048, 10_980, 3000, 6


def command(verb: str, width: int, height: int, *flags: Any, tiled: bool = True) -> list[Any]:
    scene = generated.scene(width, height, tiled=tiled)
    return [*app("acm_pspnet"), verb, generated.house_finder(), "--optical", scene, *flags]


def measure(name: str, verb: str, width: int, height: int, *flags: Any, tiled: bool = True) -> None:
    out = ["--out", FOLDER / "map.tif", "--overwrite"] if verb == "predict" else []
    usage = run_process(*command(verb, width, height, *flags, *out, tiled=tiled))
    figure(f"{name}, {width:,} × {height:,}: CPU time", usage.cpu_seconds, "s")
    figure(f"{name}, {width:,} × {height:,}: peak memory", usage.megabytes, "MB")


def shapes() -> None:
    heading("`predict` by the scene's shape")
    for width, height in (SIDE, SIDE), (10 * SIDE, SIDE), (SIDE, 10 * SIDE):
        measure("Tiles", "predict", width, height)
    measure("Strips", "predict", 10 * SIDE, SIDE, tiled=False)


def scores() -> None:
    heading("`evaluate`")
    for width in (SIDE, 10 * SIDE):
        measure("Scores", "evaluate", width, SIDE, "--labels", generated.scene(width, SIDE, labels=True))


def city() -> None:
    heading("`predict --footprints`")
    for side in (SIDE, CITY_SIDE):
        measure("Map and footprints", "predict", side, side, "--footprints", footprints := FOLDER / "footprints.gpkg")
        figure("Footprints found", pyogrio.read_info(footprints)["features"], "")


def job(name: str) -> list[Any]:
    """A map and its probabilities, in 64 chunks."""
    flags = "--out", FOLDER / f"{name}.tif", "--probability", FOLDER / f"{name}-p.tif", "--chunk", 256
    return command("predict", KILLED_SIDE, KILLED_SIDE, *flags)


def chunks_done(name: str) -> int:
    return len(list(FOLDER.glob(f".{name}.tif.chunks/*/[0-9]*.npy")))


def wait_for_chunks(process: subprocess.Popen[bytes], name: str, count: int) -> None:
    while chunks_done(name) < count and process.poll() is None:
        time.sleep(0.01)


def compare_with_uninterrupted(name: str) -> None:
    run_process(*job("whole"))
    ours, whole = ([(FOLDER / f"{it}{end}").read_bytes() for end in (".tif", "-p.tif")] for it in (name, "whole"))
    figure(
        "Outputs that equal the uninterrupted job's, byte for byte",
        sum(map(bytes.__eq__, ours, whole, strict=True)),
        "",
        at_least=2,
    )


def kills() -> None:
    heading("A job that is killed and started again")
    done = 0
    for kill in range(KILLS):
        process = start(*job("killed"))
        # The last kill falls after the last chunk, while the map is being written.
        wait_for_chunks(process, "killed", done + random.randint(1, 6) if kill < KILLS - 1 else 64)
        time.sleep(random.uniform(0, 0.05))
        process.kill()
        figure(f"Chunks done at exit status {process.wait()}", done := chunks_done("killed"), "of 64")
    run_process(*job("killed"))
    compare_with_uninterrupted("killed")


def dask() -> None:
    heading("A job on Dask that loses one of its two workers")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"tcp://127.0.0.1:{free.getsockname()[1]}"
    os.environ["DASK_LOGGING__DISTRIBUTED"] = "error"
    program, local = [sys.executable, "-m", "dask"], ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = "worker", address, "--host", "127.0.0.1", "--no-nanny", "--nthreads", 2
    processes = [start(*program, *role, *local) for role in (("scheduler", "--host", address), worker, worker)]
    try:
        process = start(*job("dask"), "--scheduler", address)
        wait_for_chunks(process, "dask", random.randint(16, 32))
        processes[-1].kill()
        figure("Chunks done by then", chunks_done("dask"), "of 64", at_least=1)
        if process.wait():
            raise SystemExit("the job failed")
    finally:
        for process in processes:
            process.kill()
    compare_with_uninterrupted("dask")


def main() -> None:
    for part in chosen_parts(__doc__, shapes, scores, city, kills, dask):
        part()
