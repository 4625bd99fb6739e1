"""A network as data in nnU-Net's plans, and back."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from nnunet_emf.networks import PPAN, EMFConfig, EMFformer, PPANConfig, SegmentationNetwork

_CLASSES = {f"nnunet_emf.networks.{network.__name__}": network for network in (EMFformer, PPAN)}


def architecture_entry(config: EMFConfig | PPANConfig, patch_size: Sequence[int]) -> dict[str, Any]:
    return {
        "network_class_name": f"nnunet_emf.networks.{'EMFformer' if isinstance(config, EMFConfig) else 'PPAN'}",
        "arch_kwargs": {"patch_size": list(patch_size), **asdict(config)},
        "_kw_requires_import": [],
    }


def network_name(configuration: dict[str, Any]) -> str | None:
    """EMFformer or PPAN, or None for any other architecture."""
    network = _CLASSES.get(configuration["architecture"]["network_class_name"])
    return network.__name__ if network else None


def build_from_plans(
    configuration: dict[str, Any], image_channels: int, classes: int, deep_supervision: bool = False
) -> SegmentationNetwork:
    entry = configuration["architecture"]
    channels = image_channels * len(configuration["emf"]["slice_offsets"])
    network = _CLASSES[entry["network_class_name"]]
    return network(channels, classes, deep_supervision=deep_supervision, **entry["arch_kwargs"])
