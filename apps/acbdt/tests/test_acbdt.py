import numpy as np
import pytest
import torch
from scipy import ndimage
from scipy.special import expit, rel_entr

from acbdt import ACBDT, APP
from rs_engine import Batch
from rs_io import InputError


def narrow_task(**changes):
    torch.manual_seed(0)
    return APP.build(APP.recipe("small", widths=(16, 16, 24), **changes), {"optical": 3, "sar": 2}, 1)


@pytest.fixture
def batch():
    torch.manual_seed(1)
    labels = torch.zeros(2, 20, 24, dtype=torch.uint8)
    labels[0, 3:11, 5:15] = labels[1, 12:, :9] = 1
    return Batch({"optical": torch.randn(2, 3, 20, 24), "sar": torch.randn(2, 2, 20, 24)}, labels)


def test_the_default_network_is_the_papers():
    model = ACBDT().eval()
    assert sum(parameter.numel() for parameter in model.parameters()) == pytest.approx(32.402e6, rel=0.03)
    with torch.inference_mode():
        assert model(torch.randn(1, 8, 37, 50), torch.randn(1, 7, 37, 50)).shape == (1, 1, 37, 50)


@pytest.mark.parametrize("loss", ["teacher", "student"])
def test_each_loss_reaches_its_own_side_and_no_other(batch, loss):
    task = narrow_task()
    task(batch)[loss].backward()
    for name, parameter in task.named_parameters():
        assert (parameter.grad is not None) == (name.startswith("model.teacher.") == (loss == "teacher")), name


def test_the_objective_is_equations_24_to_34(batch):
    task = narrow_task(time_steps=0)
    with torch.no_grad():
        found, heads = task(batch), task.model.heads(**batch.layers)
        projected = task.match_teacher_width(heads.student_features).double().numpy()
    teacher, teacher_features, student, _ = (head.double().numpy().squeeze() for head in heads)
    y = batch.labels.numpy()
    edges = ndimage.morphological_gradient(y, size=(1, 3, 3)) > 0
    distance = np.array([ndimage.distance_transform_edt(~edge) for edge in edges])
    weight = 1 + 4 * np.exp(-(distance**2) / (2 * 2**2))

    def supervised(logits, shares):
        p = expit(logits)
        right = np.where(y, p, 1 - p)
        focal = -np.mean(np.where(y, 0.25, 0.75) * (1 - right) ** 2 * np.log(right))
        return np.dot(shares, [focal, 1 - 2 * (p * y).sum() / (p.sum() + y.sum()), -np.mean(weight * np.log(right))])

    soft_teacher, soft_student = expit(teacher / 3), expit(student / 3)
    soft = 9 * np.mean(rel_entr(soft_teacher, soft_student) + rel_entr(1 - soft_teacher, 1 - soft_student))
    distilled = 0.6 * soft + 0.4 * np.mean((projected - teacher_features) ** 2)
    expected = supervised(teacher, [0.4, 0.4, 0.2]), 0.6 * supervised(student, [0.3, 0.5, 0.2]) + 0.4 * distilled
    np.testing.assert_allclose(
        [found["teacher"], found["student"], found["loss"]], [*expected, sum(expected)], rtol=2e-3
    )


def test_inference_is_the_student_at_step_zero(batch):
    model = narrow_task().model.eval()
    at_zero, later = (model.heads(**batch.layers, steps=torch.full((2,), t)).student_logits for t in (0, 500))
    torch.testing.assert_close(model(**batch.layers), at_zero)
    assert not torch.allclose(at_zero, later, atol=1e-3)


@pytest.mark.parametrize(
    ("variant", "part"), [("no-cmdb", "bridge."), ("no-time", ".shift."), ("no-hamsf", ".fusion.")]
)
def test_a_variant_lacks_its_part_and_nothing_else(variant, part):
    full, reduced = (set(narrow_task(variant=name).state_dict()) for name in ("full", variant))
    assert reduced == {name for name in full if part not in name} != full


def test_the_papers_schedule_is_torchs_warm_restarts():
    schedule = APP.build(APP.recipe(widths=(16, 16)), {"sar": 2}, 1).stages()[0].schedule
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1e-4)
    reference = torch.optim.lr_scheduler.CosineAnnealingWarmRestarts(optimizer, T_0=15, T_mult=2, eta_min=1e-6)
    for epoch in np.arange(0.25, 400, 3.5):
        reference.step(epoch)
        assert 1e-4 * schedule(epoch / 400) == pytest.approx(reference.get_last_lr()[0])


@pytest.mark.parametrize(
    ("name", "value"), [("widths", ()), ("time_channels", 3), ("boundary_sigma", 0), ("seed", 2**64)]
)
def test_a_value_that_cannot_train_is_refused_before_the_run_starts(name, value):
    with pytest.raises(InputError, match=f"--{name.replace('_', '-')} is"):
        APP.build(APP.recipe("small", **{name: value}), {"optical": 3}, 1)
