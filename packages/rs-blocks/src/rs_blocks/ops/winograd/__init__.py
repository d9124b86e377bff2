"""Wide 3×3 convolutions in training on a CPU, by Winograd's F(2×2, 3×3): 16 products where the direct way takes 36."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from rs_blocks.ops.backends import choose_backend, cpu_threads, is_eager_on_cpu

# Below these, transforming the maps or the weights takes longer than the products that it saves. The channels are
# for each thread, as more threads also pass the transformed tiles between their caches.
_FEWEST_CHANNELS, _FEWEST_PIXELS = 64, 2048


def convolve(x: Tensor, conv: nn.Module) -> Tensor:
    """`conv(x)`. Only training takes the faster way, whose rounding error is about twice the direct one's.

    >>> convolve(torch.ones(1, 4, 5, 7), nn.Conv2d(4, 8, 3, padding=1)).shape
    torch.Size([1, 8, 5, 7])
    """
    if not (is_eager_on_cpu(x) and type(conv) is nn.Conv2d and conv.training and _pays(x, conv)):
        return conv(x)
    dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else x.dtype
    # With AMX, bfloat16 products cost less than the transforms.
    suits = dtype == torch.float32 or (dtype == torch.bfloat16 and not torch.cpu._is_amx_tile_supported())
    if not suits or choose_backend(None, [x, conv.weight]) != "numba":
        return conv(x)
    return _Winograd.apply(x.to(dtype), conv.weight, conv.bias, conv.dilation[0])


def _pays(x: Tensor, conv: nn.Conv2d) -> bool:
    rate = conv.dilation[0]
    return (
        min(conv.in_channels, conv.out_channels) >= _FEWEST_CHANNELS * cpu_threads()
        and x.shape[1] == conv.in_channels
        and x.numel() >= _FEWEST_PIXELS * conv.in_channels
        and (conv.kernel_size, conv.stride, conv.groups, conv.padding_mode) == ((3, 3), (1, 1), 1, "zeros")
        and conv.padding == conv.dilation == (rate, rate)
    )


class _Winograd(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, dilation: int) -> Tensor:
        from rs_blocks.ops.winograd import cpu

        ctx.save_for_backward(x, weight)
        ctx.dilation = dilation
        with torch.autocast("cpu", enabled=False):
            return cpu.convolve(x, weight, bias, dilation)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        from rs_blocks.ops.winograd import cpu

        x, weight = ctx.saved_tensors
        with torch.autocast("cpu", enabled=False):
            gradients = cpu.convolve_backward(x, weight, grad_out, ctx.dilation)
        return *gradients, grad_out.sum((0, 2, 3)) if ctx.needs_input_grad[2] else None, None
