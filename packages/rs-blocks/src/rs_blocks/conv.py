"""The convolution, group norm and SiLU unit that ACBDT is made of."""

from torch import Tensor, nn

from rs_blocks.norm import group_norm
from rs_blocks.ops.fused_norm import fused_norm
from rs_blocks.ops.winograd import convolve


class ConvNormSiLU(nn.Sequential):
    """SiLU(GN(Conv3×3(x))), from (B, in_channels, H, W) to (B, out_channels, H, W)."""

    def __init__(self, in_channels: int, out_channels: int, *, dilation: int = 1) -> None:
        super().__init__(
            nn.Conv2d(in_channels, out_channels, 3, padding=dilation, dilation=dilation, bias=False),
            group_norm(out_channels),
            nn.SiLU(),
        )

    def forward(self, x: Tensor, plus: Tensor | None = None) -> Tensor:
        """`plus` is added to the result, in the same pass."""
        conv, norm, activation = self
        return fused_norm(convolve(x, conv), norm, after=activation, plus=plus)
