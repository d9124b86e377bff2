import copy

import pytest
import torch
from torch import nn

from rs_blocks.ops.fused_norm import fused_norm

BOUNDS = {torch.float32: 1e-4, torch.bfloat16: 1e-2}


@pytest.fixture(autouse=True)
def at_any_size(monkeypatch):
    monkeypatch.setattr("rs_blocks.ops.fused_norm._FEWEST_VALUES", 1)


def channels_last(*shape, dtype=torch.float32):
    return torch.randn(shape).to(dtype, memory_format=torch.channels_last)


def results(apply, norm, inputs, grad):
    inputs = [x.clone().requires_grad_() for x in inputs]
    out = apply(norm, *inputs)
    return out, *torch.autograd.grad(out, [*inputs, *norm.parameters()], grad), *norm.buffers()


@pytest.mark.parametrize("dtype", BOUNDS)
@pytest.mark.parametrize(
    ("shape", "groups", "before", "after", "plus"),
    [
        ((3, 60, 7, 9), 3, None, nn.SiLU(), (3, 60, 1, 1)),
        ((2, 7, 5, 1), 1, None, nn.SiLU(), (1, 7, 1, 1)),
        ((1, 32, 67, 101), 2, None, nn.ReLU(), (1, 32, 67, 101)),
        ((2, 40, 6, 11), 2, nn.GELU(), None, (2, 1, 6, 11)),
        ((3, 24, 9, 5), None, None, nn.ReLU(), (3, 24, 9, 5)),
        ((2, 48, 53, 61), None, None, nn.ReLU(), (48, 1, 1)),
    ],
)
def test_the_kernel_gives_torchs_float64_results_gradients_and_statistics(shape, groups, before, after, plus, dtype):
    torch.manual_seed(0)
    norm = nn.GroupNorm(groups, shape[1]) if groups else nn.BatchNorm2d(shape[1])
    for parameter in norm.parameters():
        nn.init.normal_(parameter)
    inputs, exact_norm = [2 * channels_last(*shape, dtype=dtype) + 1, torch.randn(plus).to(dtype)], copy.deepcopy(norm)
    grad = channels_last(shape[0], shape[1] + 3, *shape[2:], dtype=dtype)[:, 3:]  # As from a concatenation.

    found = results(lambda norm, x, y: fused_norm(x, norm, before=before, after=after, plus=y), norm, inputs, grad)
    exact = results(
        lambda norm, x, y: nn.Sequential(*filter(None, [before, norm, after]))(x) + y,
        exact_norm.double(),
        [x.double() for x in inputs],
        grad.double(),
    )
    assert "FusedNorm" in found[0].grad_fn.name()
    assert found[0].dtype == dtype
    for ours, theirs in zip(found, exact, strict=True):
        assert (ours.double() - theirs).norm() <= BOUNDS[dtype] * theirs.double().norm()


def test_a_large_mean_costs_no_precision_and_nan_spreads():
    x, norm = channels_last(2, 16, 20, 20) + 1000, nn.GroupNorm(1, 16)
    x[1, 3, 4, 5] = torch.nan
    exact = nn.functional.group_norm(x.double(), 1).relu().float()
    torch.testing.assert_close(fused_norm(x, norm, after=nn.ReLU()), exact, atol=2e-4, rtol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("norm", "after"),
    [
        (nn.BatchNorm2d(8).eval(), nn.ReLU()),
        (nn.GroupNorm(2, 8), nn.Tanh()),
        (nn.GroupNorm(2, 8, affine=False), nn.ReLU()),
    ],
)
def test_other_modules_are_simply_called(norm, after):
    x = channels_last(2, 8, 3, 5)
    assert torch.equal(fused_norm(x, norm, after=after), after(norm(x)))
