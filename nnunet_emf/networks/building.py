"""Networks from a preset's name, or from their entry in nnU-Net's plans."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import Any

from nnunet_emf.networks.base import NetworkConfig, SegmentationNetwork
from nnunet_emf.networks.registry import FAMILIES, Family

_PACKAGE = "nnunet_emf.networks"


def all_presets() -> dict[str, NetworkConfig]:
    return {name: config for family in FAMILIES.values() for name, config in family.presets.items()}


def family_of(config: NetworkConfig) -> Family:
    for family in FAMILIES.values():
        if type(config) is type(family.presets[family.default_preset]):
            return family
    raise TypeError(f"{type(config).__name__} belongs to no family in the registry")


def create_network(
    name: str,
    input_channels: int,
    num_classes: int,
    patch_size: Sequence[int],
    deep_supervision: bool = False,
    **changes: object,
) -> SegmentationNetwork:
    """Makes a preset, with `changes` to the fields of its config."""
    presets = all_presets()
    if name not in presets:
        raise ValueError(f"There is no network {name!r}. Choose from {', '.join(presets)}.")
    return build_network(replace(presets[name], **changes), input_channels, num_classes, patch_size, deep_supervision)


def build_network(
    config: NetworkConfig, channels: int, classes: int, patch_size: Sequence[int], deep_supervision: bool
) -> SegmentationNetwork:
    build: Callable[..., SegmentationNetwork] = family_of(config).network_class
    return build(channels, classes, patch_size, deep_supervision, **asdict(config))


def architecture_entry(config: NetworkConfig, patch_size: Sequence[int]) -> dict[str, Any]:
    return {
        "network_class_name": f"{_PACKAGE}.{family_of(config).network}",
        "arch_kwargs": {"patch_size": list(patch_size), **asdict(config)},
        "_kw_requires_import": [],
    }


def planned_family(configuration: dict[str, Any]) -> Family | None:
    """None for any architecture that is not the plugin's."""
    name = configuration.get("architecture", {}).get("network_class_name")
    return next((family for family in FAMILIES.values() if name == f"{_PACKAGE}.{family.network}"), None)


def build_from_plans(
    configuration: dict[str, Any], image_channels: int, classes: int, deep_supervision: bool = False
) -> SegmentationNetwork:
    family = planned_family(configuration)
    if family is None:
        raise TypeError("these plans name none of the plugin's networks")
    build: Callable[..., SegmentationNetwork] = family.network_class
    channels = image_channels * len(configuration["emf"]["slice_offsets"])
    return build(channels, classes, deep_supervision=deep_supervision, **configuration["architecture"]["arch_kwargs"])
