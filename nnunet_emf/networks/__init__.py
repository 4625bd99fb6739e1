"""The networks, made by name. They need torch alone."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from nnunet_emf.networks.base import SegmentationNetwork
from nnunet_emf.networks.emf_former import EMFConfig, EMFformer
from nnunet_emf.networks.ppan import PPAN, PPANConfig

__all__ = ["PPAN", "PRESETS", "EMFConfig", "EMFformer", "PPANConfig", "SegmentationNetwork", "create_network"]

PRESETS: dict[str, EMFConfig | PPANConfig] = {
    "emf-paper": EMFConfig(),
    "emf-segformer": EMFConfig(merge="overlapping", attention="reduced"),
    "emf-dsp": EMFConfig(attention="reduced"),
    "emf-vaa": EMFConfig(merge="overlapping", attention="vector"),
    "emf-vaa-smha": EMFConfig(merge="overlapping"),
    "emf-dsp-vaa": EMFConfig(attention="vector"),
    "emf-shuffle": EMFConfig(merge="shuffle"),
    "emf-swift": EMFConfig(attention="serial-additive"),
    "emf-small": EMFConfig(
        widths=(64, 128, 192),
        depths=(1, 2, 1),
        heads=(2, 4, 8),
        mlp_ratio=2,
        first_stride=2,
        stem_widths=(16, 32),
        norm="batch",
        decoder="top-down",
    ),
    "ppan-v1": PPANConfig(top_kernels=(2, 3, 5)),
    "ppan-v2": PPANConfig(top_kernels=(3, 3, 3)),
    "ppan-v3": PPANConfig(top_kernels=(2, 3, 5), feature_steps=2),
    "ppan-v4": PPANConfig(),
    "ppan-v5": PPANConfig(bottom_kernels=(2, 3, 3, 5)),
    "ppan-v6": PPANConfig(bottom_kernels=()),
    "ppan-v7": PPANConfig(top_kernels=(2, 3, 5), bottom_kernels=()),
    "ppan-v8": PPANConfig(bottom_kernels=(), coarse_layers=0),
    "ppan-v9": PPANConfig(bottom_kernels=(), coarse_layers=0, final_layers=1),
    "ppan-small": PPANConfig(
        widths=(16, 32, 64, 96, 128),
        first_stride=2,
        identity_layers=1,
        bottom_width=192,
        final_layers=1,
        dense_input=True,
        hint_channels=12,
    ),
}


def create_network(
    name: str,
    input_channels: int,
    num_classes: int,
    patch_size: Sequence[int],
    deep_supervision: bool = False,
    **changes: Any,
) -> SegmentationNetwork:
    """Makes a preset, with `changes` to the fields of its config."""
    if name not in PRESETS:
        raise ValueError(f"There is no network {name!r}. Choose from {', '.join(PRESETS)}.")
    network = EMFformer if isinstance(PRESETS[name], EMFConfig) else PPAN
    return network(input_channels, num_classes, patch_size, deep_supervision, **asdict(PRESETS[name]) | changes)
