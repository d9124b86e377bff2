"""Bilinear resizing of one map to the size of another."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from rs_blocks.ops.backends import is_eager_on_cpu

# A matrix product costs more for each pixel as the side grows.
_LONGEST_SIDE = 128


def resize_like(x: Tensor, reference: Tensor) -> Tensor:
    """Resize (B, C, h, w) to the last two sides of `reference`, at no cost where they already agree."""
    size = reference.shape[-2:]
    if x.shape[-2:] == size:
        return x
    if is_eager_on_cpu(x) and x.requires_grad and max(size) <= _LONGEST_SIDE:
        return _Resize.apply(x, size)
    return F.interpolate(x, size, mode="bilinear")


class _Resize(torch.autograd.Function):
    """The gradient as a matrix product along each axis, which on a CPU is several times faster than torch's scatter."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, size: torch.Size) -> Tensor:
        ctx.shape = x.shape
        return F.interpolate(x, size, mode="bilinear")

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        down, across = (
            F.interpolate(torch.eye(before, device="cpu")[None], after, mode="linear")[0].to(grad.dtype)
            for before, after in zip(ctx.shape[2:], grad.shape[2:], strict=True)
        )
        rows = down @ grad.movedim(1, -1).flatten(2)
        return (across @ rows.unflatten(2, (grad.shape[3], -1))).movedim(-1, 1), None
