"""Wide 3×3 convolutions on a CPU, by Winograd's F(2×2, 3×3): 16 products where the direct way takes 36."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from rs_blocks.ops.backends import choose_backend, cpu_threads, is_eager_on_cpu

_Pair = tuple[int, ...]

# Below these, transforming the maps or the weights takes longer than the products that it saves. The channels are
# for each thread, as more threads also pass the transformed tiles between their caches.
_FEWEST_CHANNELS, _FEWEST_PIXELS = 64, 2048
# In prediction neither the threads nor the batch may choose the way, or a map would depend on them.
_FEWEST_FROZEN_CHANNELS, _FEWEST_FROZEN_PIXELS = 128, 1024


def convolve(x: Tensor, conv: nn.Module) -> Tensor:
    """`conv(x)`. In training it takes the faster way, whose rounding error is about twice the direct one's.

    >>> convolve(torch.ones(1, 4, 5, 7), nn.Conv2d(4, 8, 3, padding=1)).shape
    torch.Size([1, 8, 5, 7])
    """
    if not (is_eager_on_cpu(x) and type(conv) is nn.Conv2d and conv.training and _pays(x, conv)):
        return conv(x)
    dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else x.dtype
    if not _has_kernel(dtype, x, conv.weight):
        return conv(x)
    return _Winograd.apply(x.to(dtype), conv.weight, conv.bias, conv.dilation[0])


class FrozenWinograd:
    """`conv2d` with weights that no longer change, and without gradients. It gives None where `conv2d` is faster.

    >>> frozen = FrozenWinograd(torch.ones(128, 128, 3, 3), None, (1, 1), (1, 1), (1, 1))
    >>> frozen(torch.ones(1, 32, 32, 128).movedim(-1, 1))[0, 0, 0, :2], frozen(torch.ones(1, 128, 4, 4))
    (tensor([512., 768.]), None)
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, stride: _Pair, padding: _Pair, dilation: _Pair) -> None:
        self._weight, self._bias, self._rate = weight, bias, dilation[0]
        is_wide = min(weight.shape[:2]) >= _FEWEST_FROZEN_CHANNELS
        self._may_pay = is_wide and _is_same_3x3(weight, stride, padding, dilation)

    def __call__(self, x: Tensor) -> Tensor | None:
        weight = self._weight
        fits = self._may_pay and is_eager_on_cpu(x) and x.shape[1] == weight.shape[1]
        if not (fits and x.shape[2:].numel() >= _FEWEST_FROZEN_PIXELS and _has_kernel(weight.dtype, x, weight)):
            return None
        from rs_blocks.ops.winograd import cpu

        with torch.autocast("cpu", enabled=False):
            return cpu.convolve(x.detach().to(weight.dtype), self._filters, self._bias, self._rate)

    @cached_property
    def _filters(self) -> Tensor:
        from rs_blocks.ops.winograd import cpu

        return cpu.transformed(self._weight.detach(), self._weight.dtype).contiguous()


def _has_kernel(dtype: torch.dtype, x: Tensor, weight: Tensor) -> bool:
    # With AMX, bfloat16 products cost less than the transforms.
    suits = dtype == torch.float32 or (dtype == torch.bfloat16 and not torch.cpu._is_amx_tile_supported())
    return suits and choose_backend(None, [x, weight]) == "numba"


def _is_same_3x3(weight: Tensor, stride: _Pair, padding: _Pair | str, dilation: _Pair) -> bool:
    """Whether it has 3 × 3 taps, equally far apart both ways, and keeps the map's size."""
    return (weight.shape[2:], stride) == ((3, 3), (1, 1)) and padding == dilation == dilation[::-1]


def _pays(x: Tensor, conv: nn.Conv2d) -> bool:
    return (
        min(conv.in_channels, conv.out_channels) >= _FEWEST_CHANNELS * cpu_threads()
        and x.shape[1] == conv.in_channels
        and x.numel() >= _FEWEST_PIXELS * conv.in_channels
        and (conv.groups, conv.padding_mode) == (1, "zeros")
        and _is_same_3x3(conv.weight, conv.stride, conv.padding, conv.dilation)
    )


class _Winograd(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, dilation: int) -> Tensor:
        from rs_blocks.ops.winograd import cpu

        ctx.save_for_backward(x, weight)
        ctx.dilation = dilation
        with torch.autocast("cpu", enabled=False):
            return cpu.convolve(x, cpu.transformed(weight, x.dtype), bias, dilation)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        from rs_blocks.ops.winograd import cpu

        x, weight = ctx.saved_tensors
        with torch.autocast("cpu", enabled=False):
            gradients = cpu.convolve_backward(x, weight, grad_out, ctx.dilation)
        return *gradients, grad_out.sum((0, 2, 3)) if ctx.needs_input_grad[2] else None, None
