"""A small U-Net that computes at half resolution and below.

A strided first layer replaces the full-resolution level, whose few channels would cost most of
the time. Channel counts are multiples of 16, which onnxruntime's convolutions need to run at full
speed.
"""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional


def make_conv_block(
    inputs: int, outputs: int, size: int = 3, stride: int = 1, dilation: int = 1
) -> nn.Sequential:
    """Return a convolution, batch normalisation and ReLU."""
    padding = dilation * ((size - 1) // 2)
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, padding, dilation, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class Decoder(nn.Module):
    """Merges an encoder's levels, finest first, into features at the finest."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.narrow = nn.ModuleList(nn.Conv2d(b, a, 1) for a, b in pairwise(widths))
        self.up = nn.ModuleList(make_conv_block(a, a) for a in widths[:-1])

    def forward(self, levels: list[Tensor]) -> Tensor:
        x = levels[-1]
        for level, narrow, up in zip(levels[-2::-1], self.narrow[::-1], self.up[::-1], strict=True):
            x = up(level + functional.interpolate(narrow(x), scale_factor=2.0))
        return x


class UNet(nn.Module):
    """(N, inputs, h, w) to (N, widths[0], h/2, w/2). Each level has ``depths`` residual layers."""

    def __init__(self, inputs: int, widths: Sequence[int], depths: Sequence[int]) -> None:
        super().__init__()
        entries = [
            make_conv_block(inputs, widths[0], 6, 2),
            *(make_conv_block(a, b, 3, 2) for a, b in pairwise(widths)),
        ]
        self.down = nn.ModuleList(
            nn.Sequential(entry, *(Residual(make_conv_block(width, width)) for _ in range(depth)))
            for entry, width, depth in zip(entries, widths, depths, strict=True)
        )
        self.decoder = Decoder(widths)

    def forward(self, x: Tensor) -> Tensor:
        return self.decoder([x := down(x) for down in self.down])
