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
    """A transposed 4x4 convolution of stride 2, as a plain 2x2 one for each of a position's four pixels."""

    def __init__(self, layer: nn.ConvTranspose2d):
        super().__init__()
        assert layer.bias is not None
        self.channels = layer.out_channels
        taps = layer.weight.detach().unflatten(3, (2, 2)).unflatten(2, (2, 2)).flip(2, 4)
        # From (input, output, tap y, phase y, tap x, phase x) to (phase y, phase x, output, input, tap y, tap x).
        self.weight = nn.Parameter(taps.permute(3, 5, 1, 0, 2, 4).flatten(0, 2))
        self.bias = nn.Parameter(layer.bias.detach().repeat(4))

    def forward(self, x: Tensor) -> Tensor:
        phases = F.conv2d(x, self.weight, self.bias, padding=1).permute(0, 2, 3, 1)
        batch, height, width, _ = phases.shape
        rows = phases.reshape(batch, height, width, 2, 2 * self.channels).transpose(2, 3)
        pixels = rows.reshape(batch, 2 * height, 2 * width, self.channels)
        return pixels[:, 1:-1, 1:-1].permute(0, 3, 1, 2)


def _doubles(layer: nn.ConvTranspose2d) -> bool:
    return (layer.kernel_size, layer.stride, layer.padding) == ((4, 4), (2, 2), (1, 1))


def use_quick_layers(network: nn.Module) -> None:
    for name, layer in list(network.named_modules()):
        if isinstance(layer, Classifier) and layer.upscale > 1:
            network.set_submodule(name, _Interleaving(layer))
        elif isinstance(layer, nn.ConvTranspose2d) and _doubles(layer):
            network.set_submodule(name, _Doubling(layer))
