import csv
import json
from dataclasses import asdict

import numpy as np
import pytest
import rasterio
import torch

import rs_engine
import rs_engine.training.loop
from rs_blocks import MWA
from rs_engine import Batch, run_command
from rs_engine.runs.preparation import LayerScaling, Preparation
from rs_engine.training.step import Stepper
from rs_io import write_town
from wcmnet import APP, WCMNet
from wcmnet.alignment import Discriminator, consistency_loss, feature_loss
from wcmnet.self_training import pseudo_labels

pytestmark = pytest.mark.usefixtures("undrawn_reports")
TINY = ["--preset", "small", "--weights", "none", "--patch", 32, "--batch", 4, "--stages", 1, "--widths", 16, 8]


def train(*arguments):
    run_command(APP, ["train", *map(str, [*TINY, *arguments])])


@pytest.fixture(scope="module")
def towns(tmp_path_factory):
    folder = tmp_path_factory.mktemp("towns")
    return write_town(folder / "source", size=160), write_town(folder / "target", seed=1, size=128, hazy=True)


@pytest.fixture
def data(towns):
    return ["--optical", towns[0].optical, "--labels", towns[0].footprints, "--target", towns[1].optical]


@pytest.fixture
def task():
    torch.manual_seed(0)
    return APP.build(APP.recipe("small"), {"optical": 3}, 1)


@pytest.fixture
def batch():
    def one():
        return Batch({"optical": torch.randn(4, 3, 32, 32)}, torch.randint(2, (4, 32, 32), dtype=torch.uint8))

    return one()._replace(target=one())


def test_the_paper_network_steps_and_takes_an_odd_size():
    network = WCMNet()
    network(torch.randn(1, 3, 64, 64)).sum().backward()
    assert all(parameter.grad is not None for parameter in network.parameters())
    assert network.eval()(torch.randn(1, 3, 45, 70)).shape == (1, 1, 45, 70)


def test_the_losses_between_domains():
    random = np.random.default_rng(0)
    features, labels = random.normal(size=(2, 3, 4, 5, 6)), random.choice([0, 1, 255], (2, 3, 5, 6))
    means = [
        [x.transpose(0, 2, 3, 1)[y == kind].mean(0) for kind in (0, 1)] for x, y in zip(features, labels, strict=True)
    ]
    (source, target), (known, guessed) = torch.tensor(features), torch.tensor(labels).repeat_interleave(2, -1)
    distances = np.square(np.subtract(*means)).mean(1)
    assert feature_loss(source, known, target, guessed).item() == pytest.approx(distances.mean(), rel=1e-4)
    without_buildings = guessed.where(guessed != 1, 255)
    assert feature_loss(source, known, target, without_buildings).item() == pytest.approx(distances[0] / 2, rel=1e-4)
    valid = torch.tensor([[[True, False]]])
    assert consistency_loss(torch.zeros(1, 1, 1, 2), torch.tensor([[[[0.9, 0.0]]]]), valid) == pytest.approx(0.16)


def test_the_two_adversaries_get_only_their_own_gradients():
    discriminator, (source, target) = Discriminator(8), (torch.randn(2, 8, 4, 4, requires_grad=True) for _ in range(2))
    everything = source, target, discriminator.layers[0].weight
    reached = [
        [gradient is not None for gradient in torch.autograd.grad(loss, everything, allow_unused=True)]
        for loss in discriminator(source, target)
    ]
    assert reached == [[False, True, False], [False, False, True]]


def test_equation_8_and_the_lean_towards_buildings():
    probabilities, valid = torch.rand(2, 1, 20, 20), torch.rand(2, 20, 20) > 0.2
    confidence, classes = torch.cat([1 - probabilities, probabilities], 1).max(1)
    assert torch.equal(pseudo_labels(probabilities, valid, 0.8), classes.where(valid & (confidence >= 0.8), 255))
    assert torch.equal(pseudo_labels(probabilities, valid, 0.8, lean=1) == 1, valid & (classes == 1))


def test_the_lean_towards_background_leaves_the_buildings_threshold():
    probabilities = torch.tensor([[[[0.05, 0.29, 0.31, 0.6, 0.89, 0.91]]]])
    labels = pseudo_labels(probabilities, torch.tensor(True), 0.9, background_lean=0.5)
    assert labels.flatten().tolist() == [0, 0, 255, 255, 255, 1]


def test_a_decoy_is_background_but_for_the_buildings_pasted_on_it(batch):
    task = APP.build(APP.recipe("small", decoys=1.0, pasting=1.0, pasted_margin=0, shadows=0.0), {"optical": 3}, 1)
    source = batch.layers["optical"]
    images, labels = task._with_lookalikes(source, batch.labels, torch.full_like(source, 7))
    assert torch.equal(labels, batch.labels.repeat(2, 1, 1))
    assert torch.equal(images, torch.cat([source, source.where(batch.labels[:, None] == 1, 7)]))


def test_the_teacher_follows_the_student_and_consistency_has_a_gradient(task, batch):
    task.stages()[1].begin()
    task(batch)["consistency"].backward()
    assert task.student.classifier.weight.grad.abs().sum() > 0
    assert all(parameter.grad is None for parameter in task.model.parameters())
    for step, kept in (10, 0.5), (10**6, 0.999):
        task.student.classifier.bias.data += 1
        before = task.model.state_dict()
        expected = {k: kept * before[k] + (1 - kept) * v for k, v in task.student.state_dict().items() if v.ndim}
        task.after_step(step)
        torch.testing.assert_close({key: task.model.state_dict()[key] for key in expected}, expected)


def test_equations_7_and_10_and_the_falling_threshold(task, batch):
    first, *rounds = task.stages()
    first.begin()
    parts = task(batch)
    weights = {"segmentation": 1, "feature": 1, "pixel": 0.01, "adversarial": 0.001, "discriminator": 1}
    torch.testing.assert_close(parts["loss"], sum(weight * parts[name] for name, weight in weights.items()))
    np.testing.assert_allclose(
        [stage.begin() and task.round for stage in rounds], [(0.9, 0.8), (0.8, 0.56), (0.7, 0.32)]
    )
    parts = task(batch)
    torch.testing.assert_close(parts["loss"], parts["segmentation"] + parts["pseudo_label"] + parts["consistency"])


def test_resume_is_exact_within_and_between_the_stages(data, tmp_path, monkeypatch):
    train(*data, "--steps", 12, "--out", tmp_path / "whole")
    monkeypatch.setattr(rs_engine.training.loop, "CHECKPOINT_SECONDS", -1)
    monkeypatch.setattr(rs_engine.training.loop, "SAVING_TIME_RATIO", 0)
    step, stops = Stepper.step, {2, 6, 9}

    def stopping(self, batches, number, steps):
        if number in stops:
            stops.remove(number)
            raise KeyboardInterrupt
        return step(self, batches, number, steps)

    monkeypatch.setattr(Stepper, "step", stopping)
    while stops:
        with pytest.raises(SystemExit):
            train(*data, "--steps", 12, "--out", tmp_path / "broken")
    train(*data, "--steps", 12, "--out", tmp_path / "broken")
    for name in ("model.safetensors", "history.csv", "style.png"):
        assert (tmp_path / "broken" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()
    history = csv.DictReader((tmp_path / "whole/history.csv").read_text().splitlines())
    assert [row["stage"] for row in history if row["pseudo_share"]] == ["round 1", "round 2", "round 3"]


def test_adapting_maps_another_town_far_better_than_source_only(data, towns, tmp_path):
    scores, brief = {}, ["--steps", 160, "--enlargement", 1, "--self-training-share", 0.4, "--lean", 0.3]
    with rasterio.open(towns[1].land_cover) as file:
        actual = (file.read(1) == 2).repeat(2, 0).repeat(2, 1)
    for variant in ("full", "source-only"):
        train(*data, *brief, "--variant", variant, "--out", tmp_path / variant)
        mapped = rs_engine.load(tmp_path / variant).predict(optical=towns[1].optical) == 1
        scores[variant] = (mapped & actual).sum() / (mapped | actual).sum()
    assert scores["full"] > max(0.4, scores["source-only"] + 0.15)


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_a_target_without_georeferencing_or_with_other_bands(data, towns, tmp_path):
    with rasterio.open(towns[1].optical) as file:
        pixels = file.read()
    for name, values in ("plain.png", pixels), ("grey.png", pixels[:1]):
        with rasterio.open(tmp_path / name, "w", "PNG", 256, 256, len(values), dtype="uint8") as file:
            file.write(values)
    source = [*data[:4], "--steps", 4, "--out", tmp_path / "run"]
    for target, message in [
        ([], "give that as --target"),
        (["--target", tmp_path / "grey.png"], r"grey.png \(--target\) has the bands 1, but .* red, green, blue"),
        (["--target", tmp_path / "plain.png"], "plain.png has no CRS.* --target-gsd"),
    ]:
        with pytest.raises(SystemExit, match=message):
            train(*source, *target)
    train(*source, "--target", tmp_path / "plain.png", "--target-gsd", 0.5)
    assert json.loads((tmp_path / "run/run.json").read_text())["resolution"] == pytest.approx(1 / 1.67)
    mapper = rs_engine.load(tmp_path / "run")
    plain, placed = (mapper.probabilities(optical=path) for path in (tmp_path / "plain.png", towns[1].optical))
    np.testing.assert_allclose(plain, placed, atol=1e-4)


@pytest.mark.parametrize(("weights", "is_fixed"), [("imagenet", True), ("none", False)])
def test_only_a_pretrained_encoder_keeps_its_statistics_and_learns_slowly(batch, weights, is_fixed):
    task = APP.build(APP.recipe("small", weights=weights), {"optical": 3}, 1).train()
    encoder, rest = task.stages()[0].begin()[0].param_groups
    task(batch)
    assert (not task.student.backbone.levels[0].bn1.running_mean.any()) == is_fixed
    assert (encoder["lr"] < rest["lr"]) == is_fixed


@pytest.mark.parametrize(
    ("backbone", "changes", "learns"),
    [
        ("test_vit", {}, False),
        ("test_vit", {"frozen": False}, True),
        ("test_vit", {"weights": "none"}, True),
        ("test_convnext", {}, True),
        ("test_convnext", {"frozen": True}, False),
    ],
)
def test_any_timm_encoder_of_which_a_pretrained_transformer_stays_fixed(batch, backbone, changes, learns):
    task = APP.build(APP.recipe("small", backbone=backbone, **changes), {"optical": 3}, 1).train()
    before = {key: value.clone() for key, value in task.model.state_dict().items()}
    (optimizer,) = task.stages()[1].begin()
    task(batch)["loss"].backward()
    optimizer.step()
    task.after_step(0)
    changed = {key.split(".")[0] for key, value in task.model.state_dict().items() if not value.equal(before[key])}
    assert changed == {"stem", "laterals", "decoder", "classifier"} | ({"backbone"} if learns else set())


def test_the_paper_preset_has_equation_8_adam_and_no_extras():
    recipe = APP.recipe("paper", backbone="resnet18", stages=1, widths=(8, 8))
    task = APP.build(recipe, {"optical": 3}, 1)
    (optimizer,) = task.stages()[1].begin()
    assert (type(optimizer), optimizer.defaults["weight_decay"]) == (torch.optim.Adam, 1e-5)
    assert not optimizer.defaults["decoupled_weight_decay"]
    assert task.round == (0.9, 0)
    assert APP.recipe("paper", "no-extras") == APP.paper


@pytest.mark.parametrize("preset", ["paper", "small"])
def test_the_rows_of_a_study_differ_only_in_the_papers_parts(preset):
    parts = {"restyle", "mamba", "gate", "rounds", "feature_weight", "pixel_weight", "adversarial_weight"}
    rows = [asdict(APP.recipe(preset, variant)) for variants in APP.studies.values() for variant in variants]
    assert {name for row in rows for name in row if row[name] != rows[0][name]} == parts


@pytest.mark.parametrize("white", [255, 4000])
def test_mwa_works_on_the_imagerys_own_values(task, white):
    def standardised(images, white):
        images = images * white
        mean, deviation = images.mean((0, 2, 3), keepdim=True), images.std((0, 2, 3), keepdim=True)
        scaling = LayerScaling([], mean.flatten().tolist(), deviation.flatten().tolist(), white, white == 255, False)
        return Batch({"optical": (images - mean) / deviation}, None, preparation=Preparation({"optical": scaling}))

    source, target = 0.6 + 0.3 * torch.rand(4, 3, 32, 32), 0.7 * torch.rand(4, 3, 32, 32)
    batch, direct = standardised(source, white)._replace(target=standardised(target, 255)), MWA(3)
    task.start(iter([[batch]]))
    direct.fit(source, target)
    expected = (direct(source) - target.mean((0, 2, 3), keepdim=True)) / target.std((0, 2, 3), keepdim=True)
    torch.testing.assert_close(task._restyled(batch), expected, atol=5e-3, rtol=0)
    assert (expected - batch.layers["optical"]).std() > 0.1
