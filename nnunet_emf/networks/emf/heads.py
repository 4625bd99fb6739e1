"""EMF-former's two decoders."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nnunet_emf.networks.base import Decoder
from nnunet_emf.networks.layers import Classifier, Conv, ConvNorm, Weights, dense, enlarge, separable


class SegFormerHead(Decoder):
    """SegFormer's all-MLP head (Xie et al., 2021): project, enlarge, concatenate, fuse, classify. It has one output.

    All that precedes the norm is linear, so projection and fusion fold into one 1x1 at each stage's own resolution.
    """

    def __init__(self, widths: Sequence[int], width: int, classes: int, first_stride: int):
        super().__init__()
        self.first_stride = first_stride
        self.projections: Any = nn.ModuleList(nn.Linear(stage, width) for stage in widths)
        self.fuse = nn.Linear(len(widths) * width, width, bias=False)
        self.norm = nn.BatchNorm2d(width)
        self.seg_layers = nn.ModuleList([Classifier(width, classes)])

    def fold(self) -> Weights:
        shares = list(zip(self.fuse.weight.chunk(len(self.projections), 1), self.projections, strict=True))
        bias = torch.stack([share @ projection.bias for share, projection in shares]).sum(0)
        return bias, *((share @ projection.weight)[..., None, None] for share, projection in shares)

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        bias, *weights = self.fold()
        fused = F.conv2d(features[0], weights[0], bias)
        for level in range(1, len(features)):
            fused = fused + enlarge(F.conv2d(features[level], weights[level]), 2**level)
        return [enlarge(self.seg_layers[0](F.relu(self.norm(fused))), self.first_stride)]


class TopDownDecoder(Decoder):
    """From the coarsest level up: narrow, enlarge, add the encoder's features, refine. Three levels predict."""

    def __init__(self, widths: Sequence[int], classes: int, first_stride: int, dense_up_to: int):
        super().__init__()
        self.narrow = nn.ModuleList(
            ConvNorm(Conv(coarse, fine, bias=False), relu=False) for fine, coarse in pairwise(widths)
        )
        # On few channels a dense 3x3 takes no longer than a separable one, which is bound by memory.
        self.refine = nn.ModuleList((dense if w <= dense_up_to else separable)(w, w) for w in widths[:-1])
        self.seg_layers = nn.ModuleList(
            Classifier(width, classes, 1 if level else first_stride) for level, width in enumerate(widths[:-1][:3])
        )

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        x, outputs = features[-1], []
        for level in reversed(range(len(self.refine))):
            x = self.refine[level](features[level] + enlarge(self.narrow[level](x), 2, "nearest"))
            if level == 0 or (self.deep_supervision and level < len(self.seg_layers)):
                outputs.append(self.seg_layers[level](x))
        return outputs[::-1]
