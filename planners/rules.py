"""The rules that fit a model to a data set, for the planners and for trainers that are given stock plans."""

import math
import os
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import asdict, replace

import numpy as np

from nnunet_emf.errors import UserError
from nnunet_emf.host.plans import (
    OWN_LABEL_MANAGER,
    OWN_PREPROCESSOR,
    OWN_RESAMPLER,
    Json,
    normalizers,
    takes_pictures,
)
from nnunet_emf.host.variables import SIZE_VARIABLE, SIZES
from nnunet_emf.networks.building import architecture_entry
from nnunet_emf.networks.registry import FAMILIES
from nnunet_emf.pipeline.layout import KEY, Layout
from nnunet_emf.pipeline.space import Space
from nnunet_emf.pipeline.tiles import count_tiles
from nnunet_emf.planners.dataset import Dataset
from nnunet_emf.planners.mirroring import free_axes, is_posed
from nnunet_emf.planners.network_size import Sizing, Task, choose_sizing
from nnunet_emf.planners.plane import choose_plane, usual_direction
from nnunet_emf.planners.pretrained import backbone_advice, provide_backbone
from nnunet_emf.planners.resolution import Resolution, for_pictures, for_volumes, round_up
from nnunet_emf.planners.survey import Sample, class_thicknesses, usual_labels

PREPROCESSING: Json = {
    "preprocessor_name": OWN_PREPROCESSOR,
    **{f"resampling_fn_{purpose}": OWN_RESAMPLER for purpose in ("data", "seg", "probabilities")},
    "resampling_fn_data_kwargs": {"kind": "cubic"},
    "resampling_fn_seg_kwargs": {"kind": "labels"},
    "resampling_fn_probabilities_kwargs": {"kind": "linear"},
}

_VOXEL_BUDGETS = {"tiny": 1e6, "small": 2e6, "large": 8e6, "paper": 8e6}
_CLOSE_UP_POSITIONS = 48
_DEEP = 48
_MIN_DEPTH = 5
_MIRRORING: dict[tuple[int, ...], str] = {
    (): "none, as a structure's side may be what tells it apart",
    (0,): "up and down only, as the classes keep their sides",
    (1,): "left and right only, as the images have a top",
    (0, 1): "both axes, as a slice may lie any way round",
}


def chosen_size() -> str:
    size = os.environ.get(SIZE_VARIABLE) or "small"
    if size not in SIZES:
        raise UserError(f"{SIZE_VARIABLE} must be one of {', '.join(SIZES)}, not {size!r}.")
    return size


def _air(dataset: Dataset, configuration: Json) -> float | None:
    """The lower end of a CT window, which air lies below."""
    first, *others = normalizers(dataset.plans.plans, configuration)
    return first.clip[0] if first and first.clip and not others and dataset.has_images else None


def _edited_spacing(plans: Json, configuration: Json) -> list[float] | None:
    """A spacing that the user wrote into stock plans."""
    is_stock = np.allclose(configuration["spacing"], plans["original_median_spacing_after_transp"][1:])
    return None if is_stock or KEY in configuration else configuration["spacing"]


def _slice_offsets(resolution: Resolution) -> tuple[int, ...]:
    """The farther apart slices are, the fewer of them tell anything about each other."""
    pixels_apart = resolution.slice_spacing / max(resolution.spacing)
    depth = np.median(resolution.sizes[:, 0])
    if depth < _MIN_DEPTH or pixels_apart > 5:
        return (0,)
    if pixels_apart > 2.5:
        return (-1, 0, 1)
    return (-6, -3, -1, 0, 1, 3, 6) if depth >= _DEEP else (-2, -1, 0, 1, 2)


def _mirror_axes(samples: Sequence[Sample], resolution: Resolution, has_context: bool) -> tuple[int, ...]:
    """Volumes are seen in fixed axes, so mirroring would only hide where things are. Single slices lie any way."""
    if has_context:
        return ()
    has_top = resolution.scaling == "long side" and is_posed(samples)
    return tuple(axis for axis in free_axes(samples) if not (axis == 0 and has_top))


def _with_training_scans(space: Space, samples: Sequence[Sample], slice_spacing: float | None) -> Space:
    spacings = np.array([sample.spacing for sample in samples])
    sizes = spacings * [sample.shape for sample in samples]
    return replace(
        space,
        slice_spacing=slice_spacing,
        scan_spacing=tuple(np.median(spacings, axis=0).tolist()),
        scan_size=tuple(np.median(sizes, axis=0).tolist()),
    )


def _close_up(resolution: Resolution, sizing: Sizing) -> int | None:
    """Small patches teach what things look like in half the time. A picture's one subject must be seen whole."""
    side = round_up(_CLOSE_UP_POSITIONS * sizing.network.first_stride, sizing.network.total_stride)
    is_smaller = side <= min(sizing.training_patch) and 2 * side**2 <= math.prod(sizing.training_patch)
    return side if is_smaller and resolution.scaling == "spacing" else None


def _cost_in_words(resolution: Resolution, sizing: Sizing) -> str:
    depth, *typical = np.median(resolution.sizes, axis=0).round().astype(int).tolist()
    tiles = count_tiles(typical, sizing.patch)
    per_pixel = sizing.cost.operations / math.prod(sizing.training_patch)
    per_scan = per_pixel * math.prod(sizing.patch) * tiles * depth
    return (
        f"{sizing.cost.parameters / 1e6:.2f} M parameters, about {sizing.training_bytes / 1e9:.1f} GB in training; "
        f"a typical image is {depth} x {typical[0]} x {typical[1]} on this grid, and takes {per_scan / 1e9:.1f} GMAC"
    )


def resolve_plans(dataset: Dataset, name: str, family: str, memory_gb: float = 8) -> tuple[Json, list[str]]:
    """A copy of the data set's plans whose one configuration, `name`, is fitted to it; and the choices, in words."""
    plans = deepcopy(dataset.plans.plans)
    configuration = deepcopy(dataset.plans.get_configuration(name).configuration)
    configuration.pop("inherits_from", None)
    if configuration["preprocessor_name"] not in ("DefaultPreprocessor", OWN_PREPROCESSOR):
        raise UserError(f"These networks need their own preprocessor, not {configuration['preprocessor_name']}.")
    if Layout.of(configuration).scaling == "both sides":
        raise UserError(
            f"{plans['plans_name']} follows another network's paper. Use the stock plans, or your network's."
        )
    size, air = chosen_size(), _air(dataset, configuration)
    backbone = provide_backbone(plans["dataset_name"], size)
    are_pictures = takes_pictures(plans, dataset.description)
    space, samples, plane_reason = choose_plane(dataset, air)
    if are_pictures:
        resolution = for_pictures(samples, _VOXEL_BUDGETS[size])
    else:
        resolution = for_volumes(samples, _VOXEL_BUDGETS[size], _edited_spacing(plans, configuration))
    offsets = _slice_offsets(resolution)
    has_context = len(offsets) > 1
    mirror_axes = _mirror_axes(samples, resolution, has_context)

    thicknesses = class_thicknesses(samples, resolution.units)
    task = Task(
        slice_sizes=resolution.sizes[:, 1:],
        is_square=resolution.scaling == "long side",
        thickness=float(np.median(thicknesses)) if len(thicknesses) else 0,
        channels=len(configuration["normalization_schemes"]) * len(offsets),
        classes=dataset.plans.get_label_manager(dataset.description).num_segmentation_heads,
    )
    sizing = choose_sizing(FAMILIES[family], size, task, backbone, memory_gb)
    layout = Layout(
        slice_offsets=offsets,
        scaling=resolution.scaling,
        mirror_axes=mirror_axes,
        one_pass=True,
        close_up=_close_up(resolution, sizing),
        usual_direction=usual_direction([geometry for geometry, _ in dataset.grids], plans["image_reader_writer"]),
        space=_with_training_scans(space, samples, float(resolution.slice_spacing) if has_context else None),
        usual_labels=usual_labels(samples),
        crops_air=air is not None,
        stretches_ct=None not in normalizers(plans, configuration),  # nnU-Net itself applies a user's own schemes
        training_patch=None if sizing.training_patch == sizing.patch else tuple(sizing.training_patch),
    )
    configuration |= PREPROCESSING | {
        "spacing": resolution.spacing,
        "median_image_size_in_voxels": np.median(resolution.sizes[:, 1:], axis=0).tolist(),
        "patch_size": sizing.patch,
        "batch_size": sizing.batch,
        "architecture": architecture_entry(sizing.network, sizing.training_patch),
        KEY: asdict(layout),
    }
    if plans.get("label_manager", "LabelManager") == "LabelManager":
        plans["label_manager"] = OWN_LABEL_MANAGER

    context = f"slices {list(offsets)}, {resolution.slice_spacing:.3g} mm apart" if has_context else "none"
    reasons = [
        *([] if are_pictures else [f"Plane: {plane_reason}", f"Context: {context}"]),
        f"Resolution: {resolution.reason}",
        f"Mirroring in training: {_MIRRORING[mirror_axes]}",
        f"Patch: {sizing.patch}; training takes batches of {sizing.batch} of {sizing.training_patch}",
        f"Network: {family}, size {size}, strides {sizing.network.first_stride} to {sizing.network.total_stride}; "
        f"the typical class is {task.thickness:.1f} pixels wide",
        f"Cost: {_cost_in_words(resolution, sizing)}",
        *backbone_advice(backbone, are_pictures),
    ]
    return plans | {"configurations": {name: configuration}}, reasons
