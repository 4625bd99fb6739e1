"""PPAN, the Pyramid Predictive Attention Network for medical image segmentation.

The defaults are the paper's design v4; docs/networks.md lists what the paper leaves open.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import torch
from torch import Tensor, nn

from nnunet_emf.networks.backbone import WIDTHS, backbone_levels
from nnunet_emf.networks.base import Decoder, SegmentationNetwork
from nnunet_emf.networks.layers import Classifier, Conv, dense, separable


@dataclass(frozen=True)
class PPANConfig:
    """The defaults are the paper's network. Saved plans hold these fields, so a new one must default to no change."""

    widths: tuple[int, ...] = (32, 64, 128, 256, 512)
    first_stride: int = 1
    """The stride of the finest features: 1, 2 or 4. Each further level halves the resolution."""
    identity_layers: int = 3
    top_kernels: tuple[int, ...] = (3,)
    """The first aligned Xception block has a path for each."""
    bottom_kernels: tuple[int, ...] = (2, 3, 4, 5)
    """The paths of the multi-path block. With none, an identity Xception block takes its place."""
    bottom_width: int = 1024
    coarse_layers: int = 1
    """Separable layers before each coarse prediction."""
    final_layers: int = 2
    feature_steps: int = 0
    """How many of the coarsest levels pass up their features, not their prediction."""
    dense_input: bool = False
    """A dense first convolution. A separable one gives a grey image a single spatial filter."""
    hint_channels: int = 0
    """Unsupervised channels that go up the pyramid beside each prediction."""
    backbone: str | None = None
    """The timm network whose early levels take the place of all but the last."""

    @property
    def total_stride(self) -> int:
        return self.first_stride * 2 ** (len(self.widths) - 1)

    def fitted(self, first_stride: int, levels: int, scale_width: Callable[[int], int], backbone: str | None) -> Self:
        widths = tuple(map(scale_width, self.widths[:levels]))
        if backbone:
            widths = (*WIDTHS[: levels - 1], widths[-1])
        return replace(
            self, first_stride=first_stride, widths=widths, bottom_width=widths[-1] * 3 // 2, backbone=backbone
        )


def input_block(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(separable(inputs, outputs, kernel, stride), Conv(outputs, outputs))


def identity_xception(*widths: int) -> nn.Sequential:
    """Separable layers from each width to the next, without a shortcut."""
    return nn.Sequential(*(separable(inputs, outputs) for inputs, outputs in pairwise(widths)))


class AlignedXception(nn.Module):
    """Three separable layers, the last with stride 2, beside a strided 1x1 shortcut. Several paths add up."""

    def __init__(self, inputs: int, middle: int, outputs: int, kernels: Sequence[int] = (3,)):
        super().__init__()
        layers = ((inputs, middle, 1), (middle, outputs, 1), (outputs, outputs, 2))
        self.paths = nn.ModuleList(
            nn.Sequential(*(separable(i, o, k, stride) for i, o, stride in layers)) for k in kernels
        )
        self.shortcut = Conv(inputs, outputs, stride=2)

    def forward(self, x: Tensor) -> Tensor:
        return sum((path(x) for path in self.paths), self.shortcut(x))


class MultiPath(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernels: Sequence[int]):
        super().__init__()
        if outputs % len(kernels):
            raise ValueError(f"{len(kernels)} paths cannot share width {outputs}")
        self.paths = nn.ModuleList(input_block(inputs, outputs // len(kernels), kernel) for kernel in kernels)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([path(x) for path in self.paths], 1)


class PyramidStep(nn.Module):
    """A coarse level's prediction, and its enlargement to `guide_width` channels for the next level."""

    def __init__(self, inputs: int, classes: int, hints: int, guide_width: int, passes_features: bool):
        super().__init__()
        self.classifier = Classifier(inputs, classes)
        self.hints = Conv(inputs, hints) if hints else None
        self.passes_features = passes_features
        self.up = nn.ConvTranspose2d(inputs if passes_features else classes + hints, guide_width, 4, 2, 1)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.classifier(x)
        if self.passes_features:
            return logits, self.up(x)
        passed = logits if self.hints is None else torch.cat([logits, self.hints(x)], 1)
        return logits, self.up(torch.tanh(passed).contiguous(memory_format=torch.channels_last))


class PyramidDecoder(Decoder):
    """Every level predicts, and only tanh of its prediction reaches the next. The outputs are taken before tanh."""

    def __init__(self, config: PPANConfig, classes: int):
        super().__init__()
        widths = [*(2 * width for width in config.widths[:-1]), config.bottom_width]
        self.refine = nn.ModuleList(
            identity_xception(*[width] * (1 + (config.coarse_layers if level else config.final_layers)))
            for level, width in enumerate(widths)
        )
        steps = [
            PyramidStep(
                widths[n], classes, config.hint_channels, config.widths[n - 1], len(widths) - n <= config.feature_steps
            )
            for n in range(1, len(widths))
        ]
        self.seg_layers = nn.ModuleList([Classifier(widths[0], classes, config.first_stride), *steps])

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        x, outputs = features[-1], []
        for level in range(len(features) - 1, 0, -1):
            logits, guide = self.seg_layers[level](self.refine[level](x))
            outputs.append(logits)
            x = torch.cat([features[level - 1], guide], 1)
        return [self.seg_layers[0](self.refine[0](x)), *reversed(outputs)]


class PPAN(SegmentationNetwork):
    """Takes any patch size. `config` takes the fields of PPANConfig."""

    def __init__(
        self,
        input_channels: int,
        num_classes: int,
        patch_size: Sequence[int],
        deep_supervision: bool = False,
        **config: Any,
    ):
        c = PPANConfig(**config)
        entry = dense if c.dense_input else input_block
        levels = nn.ModuleList([entry(input_channels, c.widths[0], max(3, 2 * c.first_stride - 1), c.first_stride)])
        if c.backbone:
            levels = nn.ModuleList(backbone_levels(c.backbone, input_channels, c.first_stride, len(c.widths) - 1))
        for level in range(len(levels), len(c.widths)):
            inputs, width = c.widths[level - 1], c.widths[level]
            if level < len(c.widths) - 1:
                block: nn.Module = identity_xception(*[width] * (1 + c.identity_layers))
            elif c.bottom_kernels:
                block = MultiPath(width, c.bottom_width, c.bottom_kernels)
            else:
                block = identity_xception(width, width, width, c.bottom_width)
            middle, kernels = (inputs, c.top_kernels) if level == 1 else (width, (3,))
            levels.append(nn.Sequential(AlignedXception(inputs, middle, width, kernels), block))
        super().__init__(levels, PyramidDecoder(c, num_classes), c.total_stride, deep_supervision)
        self.config = c
