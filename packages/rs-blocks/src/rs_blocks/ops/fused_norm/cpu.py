"""The fused norm's CPU kernel. A task is a slab of one sample's pixels, taken in runs of 16 channels.

Each direction is launched twice. First every task leaves two sums for each channel. Then each adds up those of the
tasks that it shares statistics with, and writes its slab of the result.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rs_blocks.ops.backends import cpu_threads
from rs_blocks.ops.layout import empty_with_innermost, on_huge_pages, with_innermost
from rs_blocks.ops.simd.functions import at_least, normal_distribution, sigmoid
from rs_blocks.ops.simd.launch import ONE, ZERO, Job, JobLayout, Kernel, inlined, routine
from rs_blocks.ops.simd.memory import prefetch, scalars, skip, vectors, vectors_at
from rs_blocks.ops.simd.tiles import clear, load, plane, read_run, store, whole_vectors, write_run
from rs_blocks.ops.simd.vector import LANES, Buffer, if_above, splat, sqrt

ACTIVATIONS = ("none", "relu", "silu")
_RELU, _SILU = 1, 2
_RUN = 64
_MOST_TASKS, _SMALLEST_SLAB = 64, 2**16

# The sample, the first channel, the first pixel, the number of pixels, and the number of channels that are left.
_Run = tuple[int, int, int, int, int]


class Settings(NamedTuple):
    """One mean and variance serve `samples` samples and `group` channels."""

    samples: int
    group: int
    gelu: bool
    activation: int
    eps: float


def normalise(
    x: Tensor, weight: Tensor, bias: Tensor, plus: Tensor | None, settings: Settings
) -> tuple[Tensor, Tensor]:
    """The result, and the means and variances by channel: (B / samples, 2, C)."""
    moments = x.new_empty((len(x) // settings.samples, 2, x.shape[1]), dtype=torch.float32)
    added = None if plus is None else _pixels(plus.expand_as(x))
    return _launch(x, weight, bias, settings, moments=moments, plus=added)[0], moments


def normalise_backward(
    x: Tensor, weight: Tensor, bias: Tensor, moments: Tensor, grad_out: Tensor, settings: Settings
) -> tuple[Tensor, Tensor, Tensor]:
    grad_x, sums = _launch(x, weight, bias, settings, moments=moments, grad_out=_pixels(grad_out))
    grad_bias, grad_weight = sums.sum(dim=0)[:, : x.shape[1]]
    return grad_x, grad_weight, grad_bias


def _pixels(x: Tensor) -> Tensor:
    return with_innermost(x.flatten(2), 1)


def _launch(x: Tensor, weight: Tensor, bias: Tensor, settings: Settings, **job: Any) -> tuple[Tensor, Tensor]:
    batch, channels, height, width = x.shape
    slabs = max(1, min(_MOST_TASKS // batch, channels * height * width // _SMALLEST_SLAB))
    sums = x.new_empty((batch * slabs, 2, channels + -channels % LANES), dtype=torch.float32)
    job.update(settings._asdict(), channels=channels, pixels=height * width, slabs=slabs)
    job.update(x=_pixels(x), weight=weight.contiguous(), bias=bias.contiguous(), sums=sums)
    _kernel(batch * slabs, cpu_threads(), job)
    out = on_huge_pages(empty_with_innermost(x, 1))
    _kernel(batch * slabs, cpu_threads(), job | {"out": out.flatten(2)})
    return out, sums


@routine
def _read(buffer: Buffer, tensor: Any, run: _Run) -> None:
    sample, channel, first, count, lanes = run
    address, size, lanes, _, step = plane(tensor, ZERO, sample, channel, lanes)
    for i in range(count):
        buffer[i] = load(address + (first + i) * step, size, lanes)
        prefetch(address + (first + i + _RUN) * step)  # The hardware does not follow strides that start again.


@routine
def _write(buffer: Buffer, tensor: Any, run: _Run) -> None:
    sample, channel, first, count, lanes = run
    address, size, lanes, _, step = plane(tensor, ZERO, sample, channel, lanes)
    for i in range(count):
        store(address + (first + i) * step, size, lanes, buffer[i])
        prefetch(address + (first + i + _RUN) * step)


@routine
def _read_input(x: Buffer, slope: Buffer, job: Job, run: _Run) -> None:
    """What the norm is given. After a GELU, `slope` is its derivative."""
    _read(x, job.x, run)
    if job.gelu:
        for i in range(run[3]):
            below, density = normal_distribution(x[i])
            x[i], slope[i] = x[i] * below, below + x[i] * density


@routine
def _average_groups(job: Job, values: Buffer) -> None:
    """Give each channel its group's mean."""
    each = scalars(values)
    for first in range(0, job.channels if job.group > 1 else 0, job.group):
        total = 0.0
        for channel in range(first, first + job.group):
            total += each[channel]
        for channel in range(first, first + job.group):
            each[channel] = total / job.group


@routine
def _average_sums(job: Job, number: int, means: Buffer) -> None:
    """The two sums of all the tasks that share this one's statistics, over their count of pixels."""
    n, sharing = 2 * whole_vectors(job.channels), job.samples * job.slabs
    sums = skip(vectors_at(job.sums.address), number // sharing * sharing * n)
    clear(means, n)
    for task in range(sharing):
        for i in range(n):
            means[i] += sums[task * n + i] * (1 / (job.samples * job.pixels))


@inlined
def _moment_address(job: Job, number: int, which: int) -> int:
    return job.moments.address + (number // (job.samples * job.slabs) * 2 + which) * job.channels * 4


@routine
def _find_moments(job: Job, number: int, mean: Buffer, variance: Buffer) -> None:
    """The sums are of each channel's distance from its first value, so that a large mean costs no precision."""
    n, slope = whole_vectors(job.channels), vectors(1)
    sums, sample = vectors(2 * n), number // (job.samples * job.slabs) * job.samples
    for i in range(n):
        _read_input(skip(mean, i), slope, job, (sample, i * LANES, ZERO, ONE, job.channels - i * LANES))
    if not job.out.address:
        return
    _average_sums(job, number, sums)
    for i in range(n):
        variance[i] = sums[n + i] - sums[i] * sums[i]
        mean[i] = sums[i] = mean[i] + sums[i]
    _average_groups(job, mean)
    for i in range(n):
        variance[i] += (sums[i] - mean[i]) * (sums[i] - mean[i])
    _average_groups(job, variance)
    if number % (job.samples * job.slabs) == 0:
        write_run(mean, _moment_address(job, number, 0), 4, job.channels)
        write_run(variance, _moment_address(job, number, 1), 4, job.channels)


@routine
def _forward(job: Job, number: int, start: int, stop: int, weight: Buffer, bias: Buffer) -> None:
    n, x, other = whole_vectors(job.channels), vectors(_RUN), vectors(_RUN)
    mean, gain, sums = vectors(n), vectors(n), skip(vectors_at(job.sums.address), number * 2 * n)
    _find_moments(job, number, mean, gain)
    for tile in range(n if job.out.address else 0):
        gain[tile] = weight[tile] / sqrt(gain[tile] + job.eps)
    for first in range(start, stop, _RUN):
        count = min(_RUN, stop - first)
        for tile in range(n):
            run, m = (number // job.slabs, tile * LANES, first, count, job.channels - tile * LANES), mean[tile]
            _read_input(x, other, job, run)
            if not job.out.address:
                total = squares = splat(0)
                for i in range(count):
                    total, squares = total + (x[i] - m), squares + (x[i] - m) * (x[i] - m)
                sums[tile] += total
                sums[n + tile] += squares
                continue
            w, b = gain[tile], bias[tile]
            floor = 0.0 if job.activation == _RELU else -math.inf
            for i in range(count):
                x[i] = at_least((x[i] - m) * w + b, floor)
            for i in range(count if job.activation == _SILU else 0):
                x[i] *= sigmoid(x[i])
            if job.plus.address:
                _read(other, job.plus, run)
                for i in range(count):
                    x[i] += other[i]
            _write(x, job.out, run)


@routine
def _backward(job: Job, number: int, start: int, stop: int, weight: Buffer, bias: Buffer) -> None:
    """With u the normalised input and g the gradient before the activation, the sums are of g and of g·u."""
    n, x, slope, grad = whole_vectors(job.channels), vectors(_RUN), vectors(_RUN), vectors(_RUN)
    mean, scale, shared = vectors(n), vectors(n), vectors(2 * n)
    sums = skip(vectors_at(job.sums.address), number * 2 * n)
    read_run(mean, _moment_address(job, number, 0), 4, job.channels)
    read_run(scale, _moment_address(job, number, 1), 4, job.channels)
    for tile in range(n):
        scale[tile] = 1.0 / sqrt(scale[tile] + job.eps)
    if job.out.address:
        _average_sums(job, number, shared)
        for i in range(2 * n):
            shared[i] *= weight[i % n]
        _average_groups(job, shared)
        _average_groups(job, skip(shared, n))
    for first in range(start, stop, _RUN):
        count = min(_RUN, stop - first)
        for tile in range(n):
            run = number // job.slabs, tile * LANES, first, count, job.channels - tile * LANES
            m, r, w, b = mean[tile], scale[tile], weight[tile], bias[tile]
            _read_input(x, slope, job, run)
            _read(grad, job.grad_out, run)
            for i in range(count if job.activation == _SILU else 0):
                z = (x[i] - m) * (r * w) + b
                s = sigmoid(z)
                grad[i] *= s + z * s * (1.0 - s)
            for i in range(count if job.activation == _RELU else 0):
                grad[i] = if_above((x[i] - m) * (r * w) + b, 0.0, grad[i], 0.0)
            if not job.out.address:
                total = along = splat(0)
                for i in range(count):
                    total, along = total + grad[i], along + grad[i] * (x[i] - m)
                sums[tile] += total
                sums[n + tile] += along * r
                continue
            total, along = shared[tile], shared[n + tile] * r
            for i in range(count):
                grad[i] = (grad[i] * w - total - (x[i] - m) * along) * r
            for i in range(count if job.gelu else 0):
                grad[i] *= slope[i]
            _write(grad, job.out, run)


@routine
def _fused_norm(job: Job, number: int) -> None:
    n, slab = whole_vectors(job.channels), number % job.slabs
    weight, bias = vectors(n), vectors(n)
    read_run(weight, job.weight.address, job.weight.itemsize, job.channels)
    read_run(bias, job.bias.address, job.bias.itemsize, job.channels)
    if not job.out.address:
        clear(skip(vectors_at(job.sums.address), number * 2 * n), 2 * n)
    start, stop = slab * job.pixels // job.slabs, (slab + 1) * job.pixels // job.slabs
    if job.grad_out.address:
        _backward(job, number, start, stop, weight, bias)
    else:
        _forward(job, number, start, stop, weight, bias)


_JOB = JobLayout(
    integers=("channels", "pixels", "slabs", "samples", "group", "gelu", "activation"),
    floats=("eps",),
    tensors=("x", "weight", "bias", "plus", "grad_out", "out", "sums", "moments"),
)
_kernel = Kernel(_JOB, _fused_norm)
