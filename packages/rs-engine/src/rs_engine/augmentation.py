"""Random changes to one patch, in physical values and before preparation."""

from itertools import accumulate, pairwise

import numpy as np

from rs_engine.preparation import LayerScaling, Preparation
from rs_engine.recipe import Recipe
from rs_engine.resampling import resampled
from rs_io import PatchSampler, is_backscatter

Patch = tuple[dict[str, np.ndarray], np.ndarray]


def augmented_patch(
    sampler: PatchSampler, recipe: Recipe, preparation: Preparation, random: np.random.Generator
) -> Patch:
    """Layers (C, patch, patch) and labels (patch, patch), which depend on nothing but `random`."""
    size = round(recipe.patch * (1 + recipe.rescale) ** random.uniform(-1, 1))
    layers, labels = sampler.draw(random, size)
    # All bands at once: on a patch, a call costs more than its arithmetic.
    bands, starts = np.concatenate([*layers.values()]), accumulate(map(len, layers.values()), initial=0)
    axes = size / recipe.patch * np.array(_random_turn(recipe, random))
    bands, labels = resampled(bands, labels, axes, recipe.patch)
    layers = {name: bands[start:stop] for name, (start, stop) in zip(layers, pairwise(starts), strict=True)}
    for name, layer in layers.items():
        if name != "height":
            _perturb(layer, name, preparation.layers[name], recipe, random)
    if len(layers) > 1 and random.random() < recipe.gaps:
        top, left = random.integers(-recipe.patch // 2, recipe.patch, 2)
        gap = slice(max(top, 0), top + recipe.patch), slice(max(left, 0), left + recipe.patch)
        layers[str(random.choice(list(layers)))][:, *gap] = np.nan
    return layers, labels


def _random_turn(recipe: Recipe, random: np.random.Generator) -> list[list[int]]:
    """Mirroring and quarter turns, as a matrix on (row, column)."""
    upside_down, backwards = (recipe.flips and random.random() < 0.5 for _ in range(2))
    turns = int(random.integers(4)) if recipe.rotations else 0
    down, across = (-1) ** (upside_down + (turns in (2, 3))), (-1) ** (backwards + (turns in (1, 2)))
    return [[0, down], [across, 0]] if turns % 2 else [[down, 0], [0, across]]


def _perturb(values: np.ndarray, name: str, scaling: LayerScaling, recipe: Recipe, random: np.random.Generator) -> None:
    mean, deviation = np.array([scaling.mean, scaling.deviation], np.float32)[:, : len(values), None, None]
    if name == "optical" and recipe.jitter:
        contrast, brightness = random.uniform(-recipe.jitter, recipe.jitter, 2).tolist()
        values *= 1 + contrast
        values += brightness * deviation - contrast * mean
    if name == "sar" and recipe.speckle:
        looks = recipe.speckle**-2
        speckle = np.maximum(random.standard_gamma(looks, values.shape, np.float32) / looks, 1e-3)
        speckle[[not is_backscatter(band) for band in scaling.bands]] = 1
        # Only backscatter in dB is negative on average, and there a factor is a sum.
        values[:] = np.where(mean < 0, values + 10 * np.log10(speckle), values * speckle)
    if recipe.noise:
        values += recipe.noise * deviation * random.standard_normal(values.shape, np.float32)
