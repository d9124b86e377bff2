"""Group or batch norm with its activations and a sum, in two passes over a CPU's memory where torch makes four."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from rs_blocks.ops.backends import choose_backend, is_eager_on_cpu

_ACTIVATIONS = {type(None): "none", nn.ReLU: "relu", nn.SiLU: "silu"}
# On smaller maps, the kernel saves less than it costs to call.
_FEWEST_VALUES = 2**16


def fused_norm(
    x: Tensor,
    norm: nn.Module,
    *,
    before: nn.Module | None = None,
    after: nn.Module | None = None,
    plus: Tensor | None = None,
) -> Tensor:
    """`after(norm(before(x))) + plus`, for x (B, C, H, W) and a `plus` that broadcasts to it.

    The kernel takes channels-last CPU tensors; a group norm, or a batch norm in training; GELU before it; and ReLU or
    SiLU after it. Otherwise, and under `torch.compile` or a trace, the modules are simply called.

    >>> x = torch.ones(1, 4, 2, 2)
    >>> fused_norm(x, nn.GroupNorm(2, 4), after=nn.ReLU(), plus=x).sum().item()
    16.0
    """
    if _fits_kernel(x, norm, before, after, plus):
        return _FusedNorm.apply(x, norm.weight, norm.bias, plus, norm, before is not None, _ACTIVATIONS[type(after)])
    for step in before, norm, after:
        x = x if step is None else step(x)
    return x if plus is None else x + plus


def _fits_kernel(x: Tensor, norm: Any, before: Any, after: Any, plus: Tensor | None) -> bool:
    if not is_eager_on_cpu(x) or x.numel() < max(_FEWEST_VALUES, x.shape[1] + 1):
        return False
    learns_statistics = type(norm) is nn.BatchNorm2d and norm.training and norm.track_running_stats and norm.momentum
    return (
        bool(learns_statistics or type(norm) is nn.GroupNorm)
        and all(parameter is not None and parameter.shape == x.shape[1:2] for parameter in (norm.weight, norm.bias))
        and torch.float16 not in (x.dtype, norm.weight.dtype, norm.bias.dtype)
        and (before is None or (type(before) is nn.GELU and before.approximate == "none"))
        and type(after) in _ACTIVATIONS
        and (plus is None or (plus.dtype == x.dtype and plus.is_cpu))
        and choose_backend(None, [x, norm.weight, norm.bias]) == "numba"
    )


class _FusedNorm(torch.autograd.Function):
    """Not an operator: a compiler fuses these steps by itself, and dispatch would cost more than a small map does."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, plus: Tensor | None, norm: Any, gelu: bool, activation: str
    ) -> Tensor:
        from rs_blocks.ops.fused_norm import cpu

        by_batch = type(norm) is nn.BatchNorm2d
        samples, group = (len(x), 1) if by_batch else (1, x.shape[1] // norm.num_groups)
        ctx.settings = cpu.Settings(samples, group, gelu, cpu.ACTIVATIONS.index(activation), norm.eps)
        out, moments = cpu.normalise(x, weight, bias, plus, ctx.settings)
        ctx.save_for_backward(x, weight, bias, moments)
        if by_batch:
            (mean, variance), count = moments[0].to(norm.running_mean.dtype), x.numel() // x.shape[1]
            norm.running_mean.lerp_(mean, norm.momentum)
            norm.running_var.lerp_(variance * (count / (count - 1)), norm.momentum)
            norm.num_batches_tracked.add_(1)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        from rs_blocks.ops.fused_norm import cpu

        x, weight, bias, moments = ctx.saved_tensors
        gradients = cpu.normalise_backward(x, weight, bias, moments, grad_out, ctx.settings)
        return *gradients, grad_out if ctx.needs_input_grad[3] else None, None, None, None
