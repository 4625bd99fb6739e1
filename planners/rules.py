"""The one rule that sizes a network to a data set, for the planners and for trainers that are given stock plans."""

import math
import os
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

from nnunet_emf.errors import UserError
from nnunet_emf.host.variables import SIZE_VARIABLE, SIZES
from nnunet_emf.images.geometry import THICK_SLICE_RATIO
from nnunet_emf.images.photos import PHOTO_ENDINGS
from nnunet_emf.networks.base import NetworkConfig
from nnunet_emf.networks.building import architecture_entry, build_from_plans
from nnunet_emf.networks.cost import measure_cost
from nnunet_emf.networks.registry import FAMILIES
from nnunet_emf.pipeline import layout
from nnunet_emf.pipeline.layout import Layout
from nnunet_emf.planners.objects import Objects, measure_objects

WIDTH_FACTORS = {"tiny": 0.5, "small": 1.0, "large": 2.0}
PREPROCESSING: dict[str, Any] = {
    "preprocessor_name": "EMFPreprocessor",
    **{f"resampling_fn_{purpose}": "emf_resample_slices" for purpose in ("data", "seg", "probabilities")},
    "resampling_fn_data_kwargs": {"kind": "cubic"},
    "resampling_fn_seg_kwargs": {"kind": "labels"},
    "resampling_fn_probabilities_kwargs": {"kind": "linear"},
}

_MAX_PATCH_SIDE = 512
_MIN_PICTURE_SIDE = 256
_PICTURE_THICKNESS = 16  # pixels across the thinnest class of a scaled picture
_MAX_SUBJECTS = 3
_MIN_CLOSE_UP = 96
_BATCH_PIXELS = 4 * 256 * 224
_CUDA_CONTEXT_BYTES = 0.5e9
_MIRRORING: dict[tuple[int, ...], str] = {
    (): "none, as every scan is read in the same anatomical axes",
    (1,): "left and right, as pictures have a top",
    (0, 1): "both axes, as a slice may lie any way round",
}


@dataclass(frozen=True)
class Dataset:
    """What the rule reads."""

    description: dict[str, Any]
    fingerprint: dict[str, Any]
    label_files: Sequence[str]


def chosen_size() -> str:
    size = os.environ.get(SIZE_VARIABLE) or "small"
    if size not in SIZES:
        raise UserError(f"{SIZE_VARIABLE} must be one of {', '.join(SIZES)}, not {size!r}.")
    return size


def _round_up(size: float, multiple: int) -> int:
    return math.ceil(size / multiple) * multiple


def _slice_offsets(depth: float, ratio: float) -> tuple[int, ...]:
    """`ratio` is the slice spacing over the pixel spacing."""
    reach = 0 if depth < 5 or ratio > 5 else 1 if ratio > 2.5 else 2
    return tuple(range(-reach, reach + 1))


def _network_config(family: str, size: str, patch: Sequence[int], thickness: float) -> NetworkConfig:
    entry = FAMILIES[family]
    if size == "paper":
        return entry.presets[entry.paper_preset]
    stride = 1 if max(patch) <= 96 or thickness < 2.5 else 2
    levels = int(np.clip(math.log2(min(patch) / stride / 4) + 1, 3, 5))
    return entry.presets[entry.default_preset].fitted(stride, levels, lambda w: _round_up(w * WIDTH_FACTORS[size], 8))


def _choose_resolution(
    shapes: np.ndarray, spacings: np.ndarray, stock_spacing: Sequence[float], objects: Objects, are_pictures: bool
) -> tuple[bool, list[float], np.ndarray, float]:
    """Whether pictures are framed, the spacing, every case's slice size and the thinnest class's width, in pixels."""
    if are_pictures and objects.pieces <= _MAX_SUBJECTS:
        sides = shapes[:, 1:].max(axis=1, keepdims=True)
        wanted = _round_up(max(_MIN_PICTURE_SIDE, _PICTURE_THICKNESS / objects.relative_thickness), 32)
        side = min(wanted, int(np.median(sides)))
        return True, [1 / side] * 2, shapes[:, 1:] * side / sides, objects.relative_thickness * side
    sizes = shapes[:, 1:] * spacings[:, 1:] / stock_spacing
    return False, list(stock_spacing), sizes, objects.thickness / max(stock_spacing)


def resolve_plans(
    plans: dict[str, Any], name: str, family: str, dataset: Dataset, memory_gb: float = 8
) -> tuple[dict[str, Any], list[str]]:
    """A copy of `plans` whose one configuration, `name`, is fitted to the network; and the choices, in words."""
    manager = PlansManager(deepcopy(plans))
    configuration = manager.get_configuration(name).configuration
    configuration.pop("inherits_from", None)
    if configuration["preprocessor_name"] not in ("DefaultPreprocessor", "EMFPreprocessor"):
        raise UserError(f"These networks need their own preprocessor, not {configuration['preprocessor_name']}.")
    if Layout.of(configuration).scaling == "both sides":
        raise UserError(
            f"{plans['plans_name']} follows another network's paper. Use the stock plans, or your network's."
        )
    shapes, spacings = (
        np.array(dataset.fingerprint[key])[:, manager.transpose_forward] for key in ("shapes_after_crop", "spacings")
    )
    objects = measure_objects(dataset.label_files, manager, dataset.description)
    are_pictures = dataset.description["file_ending"].lower() in PHOTO_ENDINGS and bool((shapes[:, 0] == 1).all())
    framed, spacing, sizes, thickness = _choose_resolution(
        shapes, spacings, configuration["spacing"], objects, are_pictures
    )
    depth = float(np.median(shapes[:, 0]))
    ratio = float(np.median(spacings[:, 0]) / max(spacing))
    offsets = _slice_offsets(depth, ratio)
    has_anatomical_axes = plans["image_reader_writer"] == "EMFImageIO" and depth > 1 and ratio <= THICK_SLICE_RATIO
    mirror_axes = () if has_anatomical_axes else (1,) if framed else (0, 1)
    size = chosen_size()
    channels = len(dataset.description.get("channel_names") or dataset.description["modality"])
    classes = manager.get_label_manager(dataset.description).num_segmentation_heads

    configuration |= PREPROCESSING | {
        "spacing": spacing,
        "median_image_size_in_voxels": np.median(sizes, axis=0).tolist(),
        layout.KEY: asdict(
            Layout(offsets, "long side" if framed else "spacing", mirror_axes, usual_direction=objects.direction)
        ),
    }

    # A slice that overhangs the patch by one pixel takes two passes, so the patch holds most slices whole.
    cover = np.minimum(np.quantile(sizes, 0.9, axis=0).round(), _MAX_PATCH_SIDE)
    if framed:  # upright or on its side, a picture is one pass
        cover[:] = cover.max()
    while True:
        network = _network_config(family, size, cover.tolist(), thickness)
        patch = [_round_up(side, network.total_stride) for side in cover]
        configuration |= {"patch_size": patch, "architecture": architecture_entry(network, patch)}
        cost = measure_cost(build_from_plans(configuration, channels, classes, True), (channels * len(offsets), *patch))
        fitting = int((memory_gb * 1e9 - _CUDA_CONTEXT_BYTES - cost.fixed_bytes) // cost.sample_bytes)
        if fitting >= 2:
            break
        if cover.max() <= 2 * network.total_stride:
            raise UserError(f"The {size} network does not fit in a -gpu_memory_target of {memory_gb} GB.")
        cover[cover.argmax()] -= max(network.total_stride, cover.max() // 4)
    batch = configuration["batch_size"] = min(fitting, int(np.clip(_BATCH_PIXELS // math.prod(patch), 4, 16)))
    close_up = _round_up(min(max(_MIN_CLOSE_UP, objects.extent / max(spacing)), _MAX_PATCH_SIDE), network.total_stride)
    if not framed and close_up <= min(patch) and 3 * close_up**2 <= math.prod(patch):
        configuration[layout.KEY]["close_up"] = close_up

    resolution = (
        f"pictures show one subject, so each is scaled to {1 / spacing[0]:.0f} pixels on its long side"
        if framed
        else f"spacing {np.round(spacing, 3).tolist()}, as nnU-Net chose it"
    )
    context = "no neighbouring slices" if len(offsets) == 1 else f"slices {list(offsets)}, by their spacing"
    memory = (_CUDA_CONTEXT_BYTES + cost.fixed_bytes + batch * cost.sample_bytes) / 1e9
    typical = np.median(sizes, axis=0).round().astype(int).tolist()
    reasons = [
        f"Resolution: {resolution}",
        f"Context: {context}",
        f"Mirroring: {_MIRRORING[mirror_axes]}",
        f"Patch: {patch}, for slices of typically {typical}; batch {batch}",
        f"Network: {family}, size {size}, strides {network.first_stride} to {network.total_stride}; "
        f"the thinnest class is {thickness:.1f} pixels wide",
        f"Cost: {cost.parameters / 1e6:.2f} M parameters, {cost.operations / 1e9:.2f} GMAC a patch, "
        f"about {memory:.1f} GB in training",
    ]
    return manager.plans | {"configurations": {name: configuration}}, reasons
