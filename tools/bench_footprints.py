"""Drawing footprints from a run's regions, beside the buildingregulariser package.

    python tools/bench_footprints.py RUN IMAGERY BUILDINGS [--picture footprints.png]

The imagery is optical, georeferenced and one mosaic. Both sides start from the same raster of numbered buildings, on
one core. The peer is scored at the best tolerance of 1, 2 and 3 of the run's pixels, and timed at 3, its fastest.
"""

import argparse
import math
from functools import partial
from pathlib import Path

import geopandas
import numpy as np
import rasterio.features
import shapely
from affine import Affine
from buildingregulariser import regularize_geodataframe
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

import rs_engine
from rs_engine import FootprintRule
from rs_engine.prediction.footprints.drawing import draw
from rs_engine.prediction.footprints.outliner import Outliner, coarseness_of
from rs_io import Grid, Sources
from rs_io.geometry.grid import apply_affine
from rs_io.vectors.polygons import Polygons
from rs_metrics import PolygonCounts
from timing import compare, figure, heading, missed, seconds

PEER = "buildingregulariser"


def ours(regions: np.ndarray, pixel: tuple[float, float], coarseness: float, *, square: bool = False) -> np.ndarray:
    rule = FootprintRule(square=square)
    outlines = draw(regions, np.ones(regions.shape, np.float32), pixel=pixel, rule=rule, coarseness=coarseness)
    return apply_affine(outlines.polygons, Affine.scale(*pixel))


def theirs(regions: np.ndarray, pixel: tuple[float, float], tolerance: float) -> np.ndarray:
    traced = rasterio.features.shapes(regions, regions > 0, transform=Affine.scale(*pixel))
    frame = geopandas.GeoDataFrame(geometry=[shapely.geometry.shape(shape) for shape, _ in traced])
    return regularize_geodataframe(frame, simplify_tolerance=tolerance, num_cores=1).geometry.to_numpy()


def scored(reference: np.ndarray, found: np.ndarray) -> PolygonCounts:
    counts, valid = PolygonCounts(), shapely.make_valid(found, method="structure", keep_collapsed=False)
    counts.update(reference, valid[~shapely.is_empty(valid)])
    return counts


def reference_on(buildings: Path, grid: Grid) -> np.ndarray:
    """In metres from the grid's corner, cut to it, without the slivers that this leaves."""
    cut = shapely.get_parts(shapely.intersection(Polygons.read([str(buildings)]).on(grid), grid.outline))
    placed = apply_affine(cut, Affine.scale(*grid.metres_per_pixel) @ ~grid.transform)
    return placed[shapely.area(placed) >= FootprintRule().min_area]


def save_picture(path: Path, colours: np.ndarray, pixel: tuple[float, float], sets: dict[str, np.ndarray]) -> None:
    width, height = np.multiply(pixel, colours.shape[:0:-1])
    page = Figure(figsize=(4 * len(sets), 4 * height / width + 0.3), layout="constrained")
    for axis, (title, polygons) in zip(page.subplots(1, len(sets)), sets.items(), strict=True):
        axis.imshow(np.nan_to_num(colours[:3] / np.nanmax(colours)).transpose(1, 2, 0), extent=(0, width, height, 0))
        rings = [shapely.get_coordinates(ring) for ring in shapely.get_rings(shapely.get_parts(polygons))]
        axis.add_collection(LineCollection(rings, color="yellow", lw=0.6))
        axis.set(title=title, xticks=[], yticks=[], xlim=(0, width), ylim=(height, 0))
    page.savefig(path, dpi=220)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("run", "imagery", "buildings", "--picture"):
        parser.add_argument(name, type=Path)
    given = parser.parse_args()
    mapper = rs_engine.load(given.run)
    (surface,) = mapper.surfaces(mapper.open(Sources(optical=given.imagery)))
    scene, grid = surface.scene, surface.grid
    exact = Outliner(mapper.predictor.head, FootprintRule(simplify=0)).whole(scene, surface).polygons
    numbered = zip(exact, range(1, len(exact) + 1), strict=True)
    regions = rasterio.features.rasterize(numbered, grid.shape, transform=grid.transform, dtype="int32")
    pixel, coarseness, reference = grid.metres_per_pixel, coarseness_of(scene), reference_on(given.buildings, grid)

    peers = [partial(theirs, regions, pixel, it * coarseness * math.sqrt(math.prod(pixel))) for it in (1, 2, 3)]
    peer = min(peers, key=lambda run: scored(reference, run()).polis)
    own = partial(ours, regions, pixel, coarseness)
    sets = {"reference": reference, "default": own(), "--square": own(square=True), PEER: peer()}
    counts = {name: scored(reference, found) for name, found in sets.items()}
    print("| Footprints | F1 at 0.5 | F1 at 0.75 | PoLiS | Corners | Right angles | Overlapping |\n" + "|---" * 7 + "|")
    for name, it in counts.items():
        shape = f"{it.polis:.3f} m | {it.corner_ratio:.2f}× | {it.right_angles['predicted']:.0%} | {it.overlapping}"
        print(f"| {name} | {100 * it.f1(0.5):.1f} | {100 * it.f1(0.75):.1f} | {shape} |")

    heading(f"Drawing {len(exact):,} footprints")
    own_time, peer_time = seconds(own, peers[-1])
    compare("Time", 1e3 * own_time, "ms", PEER, 1e3 * peer_time, at_least=10)
    compare("PoLiS", counts["default"].polis, "m", PEER, counts[PEER].polis, at_least=1)
    figure("Corners, against the reference's", counts["default"].corner_ratio, "×", at_most=1.3)
    figure("Footprints that overlap another", counts["default"].overlapping, "", at_most=0)
    if given.picture:
        save_picture(given.picture, scene.layers["optical"].read(grid), pixel, sets)
    raise SystemExit(bool(missed))


if __name__ == "__main__":
    main()
