"""Exact stand-ins for the layers that ONNX Runtime computes slowly on a processor.

Its DepthToSpace and ConvTranspose place one value at a time. Its plain convolutions, and transpositions that move a
single axis, are vectorised.
"""

import torch.nn.functional as F
from torch import Tensor, nn

from nnunet_emf.networks.layers import Classifier


class _Interleaving(nn.Module):
    """A classifier whose pixel shuffle interleaves first the columns and then the rows."""

    def __init__(self, classifier: Classifier):
        super().__init__()
        self.conv, self.factor = classifier.conv, classifier.upscale

    def forward(self, x: Tensor) -> Tensor:
        batch, _, height, width = x.shape
        phases = self.conv(x).reshape(-1, self.factor, height * width)
        rows = phases.transpose(1, 2).reshape(-1, self.factor, height, width * self.factor)
        return rows.transpose(1, 2).reshape(batch, -1, height * self.factor, width * self.factor)


class _Doubling(nn.Module):
    """A transposed convolution of stride 2, as a plain one of half its size for each of a position's four pixels."""

    def __init__(self, layer: nn.ConvTranspose2d):
        super().__init__()
        self.channels = layer.out_channels
        self.margin = layer.kernel_size[0] // 2 - 1
        taps = layer.weight.detach().unflatten(3, (-1, 2)).unflatten(2, (-1, 2)).flip(2, 4)
        # From (input, output, tap y, phase y, tap x, phase x) to (phase y, phase x, output, input, tap y, tap x).
        self.weight = nn.Parameter(taps.permute(3, 5, 1, 0, 2, 4).flatten(0, 2))
        self.bias = None if layer.bias is None else nn.Parameter(layer.bias.detach().repeat(4))

    def forward(self, x: Tensor) -> Tensor:
        phases = F.conv2d(x, self.weight, self.bias, padding=self.margin).permute(0, 2, 3, 1)
        batch, height, width, _ = phases.shape
        rows = phases.reshape(batch, height, width, 2, 2 * self.channels).transpose(2, 3)
        pixels = rows.reshape(batch, 2 * height, 2 * width, self.channels)
        inside = slice(self.margin, -self.margin or None)
        return pixels[:, inside, inside].permute(0, 3, 1, 2)


def _doubles(layer: nn.ConvTranspose2d) -> bool:
    """As PPAN's 4x4 layers do, and a U-Net's 2x2 ones."""
    return layer.stride == (2, 2) and (layer.kernel_size, layer.padding) in {((4, 4), (1, 1)), ((2, 2), (0, 0))}


def use_quick_layers(network: nn.Module) -> None:
    for name, layer in list(network.named_modules()):
        if isinstance(layer, Classifier) and layer.upscale > 1:
            network.set_submodule(name, _Interleaving(layer))
        elif isinstance(layer, nn.ConvTranspose2d) and _doubles(layer):
            network.set_submodule(name, _Doubling(layer))
