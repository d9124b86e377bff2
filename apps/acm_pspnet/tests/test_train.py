import pytest

from acm_pspnet import APP
from rs_engine import train
from rs_io import InputError, LabelSources, Sources, write_town


def test_a_batch_too_small_for_batch_norm_is_refused_and_leaves_the_folder_free(tmp_path):
    town = write_town(tmp_path / "town", size=160)
    data = Sources(optical=town.optical), LabelSources(labels=town.footprints), tmp_path / "run"
    recipe = APP.recipe("small", weights="none", steps=1, batch=1, patch=16, stages=3, output_stride=16)
    with pytest.raises(InputError, match="raise --batch or --patch"):
        train(APP, recipe, *data)
    assert not (tmp_path / "run/run.json").exists()
