import copy

import pytest
import torch
from torch import nn

from rs_blocks.ops import winograd
from rs_blocks.ops.winograd import convolve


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
def test_prediction_and_other_convolutions_go_the_direct_way(conv):
    x = torch.randn(2, 4, 6, 6).to(memory_format=torch.channels_last)
    assert torch.equal(convolve(x, conv), conv(x))
