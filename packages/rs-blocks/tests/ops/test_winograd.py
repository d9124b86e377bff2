import copy

import pytest
import torch
from torch import nn

from rs_blocks.ops import winograd
from rs_blocks.ops.winograd import FrozenWinograd, convolve


@pytest.fixture(autouse=True)
def at_any_size(monkeypatch):
    monkeypatch.setattr(winograd, "_FEWEST_CHANNELS", 0)
    monkeypatch.setattr(winograd, "_FEWEST_PIXELS", 1)
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: False)


@pytest.mark.parametrize(("bf16", "bound"), [(False, 1e-5), (True, 1e-2)])
@pytest.mark.parametrize(
    ("shape", "outputs", "dilation", "bias"),
    [
        ((2, 19, 7, 10), 33, 1, True),
        ((1, 16, 1, 3), 5, 1, False),
        ((3, 4, 41, 37), 3, 2, True),
        ((2, 5, 9, 5), 16, 6, False),
    ],
)
def test_it_gives_the_float64_convolution_and_its_gradients(shape, outputs, dilation, bias, bf16, bound):
    torch.manual_seed(0)
    conv = nn.Conv2d(shape[1], outputs, 3, padding=dilation, dilation=dilation, bias=bias)
    x = torch.randn(shape).to(memory_format=torch.channels_last).requires_grad_()
    with torch.autocast("cpu", enabled=bf16):
        out = convolve(x, conv)
    assert "Winograd" in out.grad_fn.name()
    assert out.dtype == (torch.bfloat16 if bf16 else torch.float32)
    grad, exact_conv = torch.randn(out.shape).to(out.dtype), copy.deepcopy(conv).double()
    exact = exact_conv(x.double())
    found = out, *torch.autograd.grad(out, [x, *conv.parameters()], grad)
    expected = exact, *torch.autograd.grad(exact, [x, *exact_conv.parameters()], grad.double())
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours - theirs).norm() < bound * theirs.norm()


@pytest.mark.parametrize(
    "conv",
    [
        nn.Conv2d(4, 4, 3, padding=1).eval(),
        nn.Conv2d(4, 4, 3, 2, 1),
        nn.Conv2d(4, 4, 3),
        nn.Conv2d(4, 4, 3, 1, 1, groups=2),
    ],
)
def test_eval_mode_and_other_convolutions_go_the_direct_way(conv):
    x = torch.randn(2, 4, 6, 6).to(memory_format=torch.channels_last)
    assert torch.equal(convolve(x, conv), conv(x))


@pytest.mark.parametrize(("dtype", "bound"), [(torch.float32, 1e-5), (torch.bfloat16, 1e-2)])
@pytest.mark.parametrize("rate", [1, 4])
def test_frozen_weights_give_the_float64_convolution_whatever_the_batch(dtype, bound, rate):
    torch.manual_seed(0)
    weight, bias, x = torch.randn(130, 129, 3, 3), torch.randn(130), torch.randn(3, 33, 35, 129).movedim(-1, 1)
    geometry = (1, 1), (rate, rate), (rate, rate)
    frozen = FrozenWinograd(weight.to(dtype), bias.to(dtype), *geometry)
    found, exact = frozen(x), torch.conv2d(x.double(), weight.double(), bias.double(), *geometry)
    assert found.dtype == dtype
    assert (found - exact).norm() < bound * exact.norm()
    assert (frozen(x[2:]) - found[2:]).norm() < bound / 10 * exact[2:].norm()


@pytest.mark.parametrize(
    ("taps", "geometry"),
    [(1, [(1, 1)] * 3), (3, [(2, 2), (1, 1), (1, 1)]), (3, [(1, 1), (0, 0), (1, 1)]), (3, [(1, 1), (1, 2), (1, 2)])],
)
def test_other_frozen_convolutions_are_left_to_torch(taps, geometry):
    x = torch.randn(1, 32, 32, 128).movedim(-1, 1)
    assert FrozenWinograd(torch.randn(128, 128, taps, taps), None, *geometry)(x) is None
