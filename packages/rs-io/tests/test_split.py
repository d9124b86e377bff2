import numpy as np
import pytest
from affine import Affine
from scipy import ndimage

from rs_io import (
    IGNORE,
    InputError,
    LabelSources,
    Part,
    PatchSampler,
    Sources,
    SplitRule,
    align,
    open_imagery,
    open_labels,
    split_ground,
)

PARTS = Part.TRAIN, Part.VALIDATION, Part.TEST


def aligned(files, optical, labels):
    imagery = open_imagery(Sources(optical=optical))
    return align(imagery, open_labels(LabelSources(labels=labels), imagery.scenes), files.folder)


def numbered(files, shape, seed=0, name="a", transform=None):
    """An image whose values number its pixels, and its labels."""
    buildings = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 3) > 0.05
    transform = transform or files.utm
    image = files.raster(f"images/{name}.tif", np.arange(np.prod(shape), dtype="float32").reshape(shape), transform)
    return image, files.raster(f"masks/{name}.tif", buildings.astype("uint8"), transform)


@pytest.mark.parametrize("seed", range(6))
def test_parts_are_buffered_and_their_areas_hold_each_pixel_once(files, seed):
    shape = tuple(np.random.default_rng(seed).integers(250, 600, 2))
    (scene,) = scenes = aligned(files, *numbered(files, shape, seed))
    split = split_ground(scenes, SplitRule(buffer=5, split_seed=seed))
    for part in PARTS[1:]:
        inside = scene.parts == part
        assert 0.05 < inside.mean() < 0.14
        assert set(scene.labels[inside]) == {0, 1}
        assert set(scene.parts[ndimage.maximum_filter(inside, 11)]) == {part, Part.BUFFER}
        covered = np.zeros(shape, int)
        for _, window in split.areas(part):
            covered[window.toslices()] += 1
        assert (covered[inside] == 1).all()


@pytest.mark.parametrize("size", [32, 300])
def test_no_patch_shows_a_pixel_of_another_part(files, size):
    (scene,) = scenes = aligned(files, *numbered(files, (200, 260)))
    split_ground(scenes, SplitRule())
    sampler, seen = PatchSampler(scenes, size), np.zeros(200 * 260, bool)
    for number in range(1500 if size < 100 else 3):
        layers, labels = sampler.draw(np.random.default_rng(number))
        shown = ~np.isnan(layers["optical"][0])
        pixels = layers["optical"][0][shown].astype(int)
        np.testing.assert_array_equal(labels[shown], scene.labels.ravel()[pixels])
        assert (labels[~shown] == IGNORE).all()
        seen[pixels] = True
    training = scene.parts.ravel() == Part.TRAIN
    assert not seen[~training].any()
    assert seen[training].mean() > 0.99


def test_dense_patches_are_drawn_more_often(files):
    buildings = np.zeros((64, 1280), "uint8")
    buildings[:, :640] = 1
    scenes = aligned(files, files.raster("a.tif", buildings), files.raster("m.tif", buildings))
    for weight, share in ((1, 0.5), (3, 0.75)):
        sampler, random = PatchSampler(scenes, 16, dense_weight=weight), np.random.default_rng(0)
        assert np.mean([sampler.draw(random)[1].mean() for _ in range(2000)]) == pytest.approx(share, abs=0.04)


def test_the_same_ground_on_two_dates_has_one_part(files):
    numbered(files, (300, 300), name="june")
    numbered(files, (300, 300), name="july", transform=files.utm @ Affine.translation(20, 0))
    july, june = scenes = aligned(files, files.folder / "images", files.folder / "masks")
    split_ground(scenes, SplitRule())
    np.testing.assert_array_equal(june.parts[:, 20:], july.parts[:, :-20])
    assert 0.05 < (june.parts == Part.TEST).mean() < 0.15


def test_named_files_and_polygons(files):
    for column in range(3):
        numbered(files, (64, 64), name=f"tile{column}", transform=files.utm @ Affine.translation(64 * column, 0))
    (scene,) = scenes = aligned(files, files.folder / "images", files.folder / "masks")
    split_ground(scenes, SplitRule(val=files.vector("val.gpkg", [files.box(0, 0, 20, 64)]), test="tile2.tif", buffer=4))
    expected = [Part.VALIDATION] * 20 + [Part.BUFFER] * 4 + [Part.TRAIN] * 100 + [Part.BUFFER] * 4 + [Part.TEST] * 64
    assert (scene.parts == expected).all()
    with pytest.raises(InputError, match=r"tile9 \(--test\)"):
        split_ground(scenes, SplitRule(test="tile9"))


def test_without_test_ground(files):
    (scene,) = scenes = aligned(files, *numbered(files, (200, 200)))
    assert split_ground(scenes, SplitRule(test="none")).areas(Part.TEST) == []
    assert set(scene.parts.ravel()) == {Part.BUFFER, Part.TRAIN, Part.VALIDATION}


def test_the_digest_follows_the_pixels(files, rgb, mask):
    def digest():
        return aligned(files, files.raster("a.tif", rgb), files.raster("m.tif", mask))[0].digest

    first = digest()
    assert digest() == first
    rgb[0, 0, 0] += 1
    assert digest() != first


@pytest.mark.parametrize("spec", ["images/held", "./images/held/", "./images/held/b.tif"])
def test_a_folder_or_any_path_names_held_out_images(files, monkeypatch, spec):
    numbered(files, (64, 64))
    numbered(files, (64, 64), name="held/b", transform=files.utm @ Affine.translation(100, 0))
    monkeypatch.chdir(files.folder)
    scenes = aligned(files, files.folder / "images", files.folder / "masks")
    split_ground(scenes, SplitRule(val=spec, test="none"))
    assert [set(scene.parts.ravel()) for scene in scenes] == [{Part.TRAIN}, {Part.VALIDATION}]
