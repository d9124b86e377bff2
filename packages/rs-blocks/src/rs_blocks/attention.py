"""Channel and spatial attention: gates between 0 and 1 that reweight a feature map."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def _mean(x: Tensor, dims: tuple[int, ...], count: int) -> Tensor:
    if x.dtype == torch.float16:  # its sum would overflow
        return x.mean(dims, keepdim=True)
    # The gradient of a sum is a view. That of a mean is a full tensor, and not a channels-last one.
    return x.sum(dims, keepdim=True) / count


def spatial_mean(x: Tensor) -> Tensor:
    """Global average pooling, (B, C, H, W) to (B, C, 1, 1)."""
    return _mean(x, (2, 3), x.shape[2] * x.shape[3])


def channel_mean_and_max(x: Tensor) -> Tensor:
    """Each pixel's mean and maximum over the channels, (B, C, H, W) to (B, 2, H, W)."""
    pixels = x.permute(0, 2, 3, 1)  # so that the gradient of the maximum comes back channels-last
    # `amax` is several times faster, but its gradient slower still, since it keeps no indices.
    peak = pixels.max(3, keepdim=True).values if torch.is_grad_enabled() else pixels.amax(3, keepdim=True)
    return torch.cat([_mean(pixels, (3,), x.shape[1]), peak], 3).permute(0, 3, 1, 2)


def bottleneck_mlp(channels: int, *, reduction: int, activation: Callable[[], nn.Module] = nn.ReLU) -> nn.Sequential:
    """Two linear layers, (..., C) to (..., C), through C / reduction hidden units.

    It keeps at least eight of them, because a few can easily all start on ReLU's flat side and never learn.
    """
    if reduction < 1:
        raise ValueError(f"reduction is {reduction}, but it divides the channel count: give 1 or more.")
    hidden = max(channels // reduction, 8)
    return nn.Sequential(nn.Linear(channels, hidden), activation(), nn.Linear(hidden, channels))


class ChannelAttention(nn.Module):
    """Squeeze and excitation, x · σ(MLP(mean x)), pooled over space. Keeps the shape (B, C, H, W).

    `with_max` gives CBAM's form, x · σ(MLP(mean x) + MLP(max x)).

    >>> ChannelAttention(32, reduction=4)(torch.ones(1, 32, 5, 7)).shape
    torch.Size([1, 32, 5, 7])
    """

    def __init__(
        self, channels: int, *, reduction: int, activation: Callable[[], nn.Module] = nn.ReLU, with_max: bool = False
    ) -> None:
        super().__init__()
        self.mlp = bottleneck_mlp(channels, reduction=reduction, activation=activation)
        self.with_max = with_max

    def forward(self, x: Tensor) -> Tensor:
        scores = self.mlp(spatial_mean(x).flatten(1))
        if self.with_max:
            scores = scores + self.mlp(F.max_pool2d(x, x.shape[2:]).flatten(1))
        return x * scores.sigmoid()[:, :, None, None]


class SpatialAttention(nn.Module):
    """x · σ(Conv7×7([mean x; max x])), pooled over the channels. Keeps the shape (B, C, H, W).

    >>> SpatialAttention()(torch.ones(1, 32, 5, 7)).shape
    torch.Size([1, 32, 5, 7])
    """

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(2, 1, 7, padding=3)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.conv(channel_mean_and_max(x)).sigmoid()
