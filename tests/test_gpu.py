"""On a CUDA GPU, every app's task computes what it does on the CPU, and its replayed steps what the plain ones do."""

import copy

import pytest
import torch

from rs_engine import AdaptingRecipe, Batch
from rs_engine.hardware import Hardware
from rs_engine.stepper import Stepper
from rs_engine.team import Team

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")

SIDE, STEPS = 64, 6


@pytest.fixture
def recipe(app):
    return app.recipe("small", **{**app.demo, "patch": SIDE, "batch": 4, "accumulation": 2})


@pytest.fixture
def task(app, recipe):
    torch.manual_seed(0)
    return app.build(recipe, dict.fromkeys(app.layers, 3), 1)


def random_batch(app, recipe, *, is_target=False):
    layers = {name: torch.randn(recipe.batch, SIDE, SIDE, 3, device="cuda").movedim(3, 1) for name in app.layers}
    labels = (layers[app.layers[0]][:, 0] > 0.5).to(torch.uint8)
    has_target = isinstance(recipe, AdaptingRecipe) and not is_target
    return Batch(layers, labels, random_batch(app, recipe, is_target=True) if has_target else None)


def test_the_gpu_gives_the_logits_of_the_cpu(app, recipe, task):
    layers = random_batch(app, recipe).layers
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        expected = task.model.eval()(**{name: layer.cpu() for name, layer in layers.items()})
        torch.testing.assert_close(task.model.cuda()(**layers).cpu(), expected, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_replayed_steps_give_the_losses_and_gradients_of_plain_ones(app, recipe, task, precision):
    plain, team = copy.deepcopy(task), Team(Hardware.choose("cuda", precision))
    plain.replayable = False
    steppers = [Stepper(each, recipe, team) for each in (task, plain)]
    tolerance = {"fp32": 0.01, "bf16": 0.1}[precision]
    for stage in range(len(task.stages())):
        for stepper in steppers:
            stepper.begin(stage)
        for step in range(STEPS):
            plain.load_state_dict(task.state_dict())
            batches = [random_batch(app, recipe) for _ in range(recipe.accumulation)]
            replayed, expected = (stepper.step(batches, step, range(STEPS)) for stepper in steppers)
            assert replayed == pytest.approx(expected, rel=tolerance / 10, abs=1e-3)
            ours, theirs = (
                torch.cat([it.grad.flatten() for it in each.parameters() if it.grad is not None])
                for each in (task, plain)
            )
            assert (ours - theirs).norm() < tolerance * theirs.norm()
