"""EMF-former: An Efficient and Memory-Friendly Transformer for Medical Image Segmentation.

Hao, Quan and Lu, MICCAI 2024. The frame is SegFormer's; docs/networks.md lists what the paper leaves open.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn

from nnunet_emf.networks.backbone import WIDTHS, backbone_levels
from nnunet_emf.networks.base import SegmentationNetwork, grid_at
from nnunet_emf.networks.emf.ablations import (
    ParallelVectorAttention,
    ReducedAttention,
    SerialAdditiveAttention,
    ShuffleUnit,
)
from nnunet_emf.networks.emf.attention import SerialVectorAttention
from nnunet_emf.networks.emf.heads import SegFormerHead, TopDownDecoder
from nnunet_emf.networks.layers import ChannelLayerNorm, Conv, ConvNorm, dense, entry_conv


@dataclass(frozen=True)
class EMFConfig:
    """The defaults are the paper's network. Saved plans hold these fields, so a new one must default to no change."""

    widths: tuple[int, ...] = (64, 128, 256, 512)
    depths: tuple[int, ...] = (3, 4, 6, 3)
    heads: tuple[int, ...] = (1, 2, 4, 8)
    mlp_ratio: int = 4
    first_stride: int = 4
    """The stride of the finest features: 1, 2 or 4. Each further level halves the resolution."""
    stem_widths: tuple[int, ...] = ()
    """Plain convolutional levels before the first stage. With none, the stem is made of DSPConv."""
    norm: Literal["layer", "batch"] = "layer"
    decoder: Literal["segformer", "top-down"] = "segformer"
    head_width: int = 768
    dense_up_to: int = 32
    """The top-down decoder's widest level with a dense convolution. Wider ones have a separable one."""
    merge: Literal["dsp", "shuffle", "overlapping"] = "dsp"
    attention: Literal["serial-vector", "vector", "serial-additive", "reduced"] = "serial-vector"
    bounded_attention: bool = False
    backbone: str | None = None
    """The timm network whose early levels are the convolutional ones."""

    @property
    def total_stride(self) -> int:
        return self.first_stride * 2 ** (len(self.stem_widths) + len(self.widths) - 1)

    def fitted(self, first_stride: int, levels: int, scale_width: Callable[[int], int], backbone: str | None) -> Self:
        common = replace(self, first_stride=first_stride, backbone=backbone, bounded_attention=True)
        if backbone:
            # One stage of the network's own, with two blocks, follows the pretrained levels.
            width = scale_width(self.widths[min(levels - 3, 1)])
            return replace(common, stem_widths=WIDTHS[: levels - 1], widths=(width,), depths=(2,), heads=(4,))
        widths = tuple(map(scale_width, (*self.stem_widths, *self.widths)[:levels]))
        stems = len(self.stem_widths)
        stages = levels - stems
        if stages < 3:
            depths, heads = self.depths[:stages], self.heads[:stages]
            return replace(common, stem_widths=widths[:stems], widths=widths[stems:], depths=depths, heads=heads)
        # In the same time, a level of dense convolutions learns more than a third stage of attention does.
        heads = self.heads[stages - 2 : stages]
        return replace(common, stem_widths=widths[:-2], widths=widths[-2:], depths=(1, 1), heads=heads, dense_up_to=64)


class DSPConv(nn.Module):
    """A depthwise 3x3 on the first quarter of the channels, a shuffle, and a 1x1 on the last three quarters."""

    def __init__(self, width: int):
        super().__init__()
        if width % 4:
            raise ValueError(f"DSPConv needs a multiple of 4 channels, not {width}")
        self.shares = [width // 4, width - width // 4]
        self.depthwise = Conv(self.shares[0], self.shares[0], 3, groups=self.shares[0], bias=False)
        self.pointwise = Conv(self.shares[1], self.shares[1], bias=False)

    def forward(self, x: Tensor) -> Tensor:
        first, rest = x.split(self.shares, 1)
        quarters = (self.depthwise(first), *rest.chunk(3, 1))
        shuffled = torch.stack([quarter.permute(0, 2, 3, 1) for quarter in quarters], -1).flatten(3).permute(0, 3, 1, 2)
        first, rest = shuffled.split(self.shares, 1)
        return torch.cat([first, self.pointwise(rest)], 1)


class MixFFN(nn.Sequential):
    def __init__(self, width: int, ratio: int):
        hidden = width * ratio
        super().__init__(Conv(width, hidden), Conv(hidden, hidden, 3, groups=hidden), nn.GELU(), Conv(hidden, width))


class Block(nn.Module):
    def __init__(self, attention: nn.Module, width: int, config: EMFConfig):
        super().__init__()
        self.attention = nn.Sequential(_norm(width, config), attention)
        self.mlp = nn.Sequential(_norm(width, config), MixFFN(width, config.mlp_ratio))

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(x)
        return x + self.mlp(x)


def _norm(width: int, config: EMFConfig) -> nn.Module:
    return ChannelLayerNorm(width) if config.norm == "layer" else nn.BatchNorm2d(width)


def _merge(inputs: int, width: int, stride: int, config: EMFConfig) -> nn.Sequential:
    """A separable convolution changes resolution and width; DSPConv follows."""
    if config.merge == "overlapping":
        return nn.Sequential(entry_conv(inputs, width, stride, bias=True), _norm(width, config))
    if stride == 4:
        return nn.Sequential(dense(inputs, width // 2, stride=2), _merge(width // 2, width, 2, config))
    shrink, widen = Conv(inputs, inputs, 3, stride, inputs, bias=False), ConvNorm(Conv(inputs, width, bias=False))
    return nn.Sequential(
        shrink, widen, (DSPConv if config.merge == "dsp" else ShuffleUnit)(width), _norm(width, config)
    )


def _attention(width: int, heads: int, stride: int, patch_size: Sequence[int], config: EMFConfig) -> nn.Module:
    if config.attention == "reduced":
        return ReducedAttention(width, heads, config.total_stride // stride)
    if config.attention == "serial-additive":
        return SerialAdditiveAttention(width, heads)
    grid = grid_at(patch_size, stride, config.total_stride)
    if config.attention == "vector":
        return ParallelVectorAttention(width, heads, grid)
    return SerialVectorAttention(width, heads, grid, config.bounded_attention)


class EMFformer(SegmentationNetwork):
    """`patch_size` sets the number of token weights. `config` takes the fields of EMFConfig."""

    def __init__(
        self,
        input_channels: int,
        num_classes: int,
        patch_size: Sequence[int],
        deep_supervision: bool = False,
        **config: Any,
    ):
        c = EMFConfig(**config)
        levels, inputs = nn.ModuleList(), input_channels
        if c.backbone:
            levels += backbone_levels(c.backbone, inputs, c.first_stride, len(c.stem_widths))
            inputs = c.stem_widths[-1]
        for width in c.stem_widths[len(levels) :]:
            entry = ConvNorm(entry_conv(inputs, width, 2 if levels else c.first_stride))
            levels.append(nn.Sequential(entry, dense(width, width)) if levels else entry)
            inputs = width
        for width, depth, heads in zip(c.widths, c.depths, c.heads, strict=True):
            merge, stride = _merge(inputs, width, 2 if levels else c.first_stride, c), c.first_stride * 2 ** len(levels)
            blocks = (Block(_attention(width, heads, stride, patch_size, c), width, c) for _ in range(depth))
            levels.append(nn.Sequential(merge, *blocks, _norm(width, c)))
            inputs = width
        widths = (*c.stem_widths, *c.widths)
        decoder = (
            SegFormerHead(widths, c.head_width, num_classes, c.first_stride)
            if c.decoder == "segformer"
            else TopDownDecoder(widths, num_classes, c.first_stride, c.dense_up_to)
        )
        super().__init__(levels, decoder, c.total_stride, deep_supervision)
        self.config = c
