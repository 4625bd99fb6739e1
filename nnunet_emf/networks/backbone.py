"""The early levels of a timm MobileNet, in front of a network's own blocks."""

from typing import Any

import torch
from torch import Tensor, nn

WIDTHS = (32, 32, 64, 96)
"""Of mobilenetv4_conv_small's levels, from stride 2 to stride 16."""


class BackboneLevel(nn.Sequential):
    """Marks the layers that start from ImageNet weights, and so learn more slowly."""


def timm_model(name: str, **options: Any) -> nn.Module:
    import timm  # slow to load, and few models need it

    return timm.create_model(name, **options)


def _levels_of(model: nn.Module, count: int) -> list[BackboneLevel]:
    stem = BackboneLevel(model.get_submodule("conv_stem"), model.get_submodule("bn1"))
    return [stem, *(BackboneLevel(model.get_submodule(f"blocks.{index}")) for index in range(count - 1))]


def backbone_levels(name: str, channels: int, first_stride: int, count: int) -> list[BackboneLevel]:
    """With random weights: nothing is downloaded."""
    model = timm_model(name, num_classes=0)
    model.conv_stem = nn.Conv2d(channels, WIDTHS[0], 3, first_stride, 1, bias=False)
    return _levels_of(model, count)


@torch.no_grad()
def load_backbone(network: nn.Module, name: str, weights: dict[str, Tensor], image_channels: int) -> None:
    """The slice itself gets the colour filters, or their sum if it is not RGB. Its neighbours start at zero."""
    source = timm_model(name)
    source.load_state_dict(weights)
    levels = [module for module in network.modules() if isinstance(module, BackboneLevel)]
    filters = weights["conv_stem.weight"]
    if image_channels != 3:
        filters = filters.sum(1, keepdim=True).expand(-1, image_channels, -1, -1) / image_channels
    first = torch.zeros_like(levels[0].get_parameter("0.weight"), device="cpu")
    start = (first.shape[1] - image_channels) // 2
    first[:, start : start + image_channels] = filters
    source.get_submodule("conv_stem").weight = nn.Parameter(first)
    for level, trained in zip(levels, _levels_of(source, len(levels)), strict=True):
        level.load_state_dict(trained.state_dict())
