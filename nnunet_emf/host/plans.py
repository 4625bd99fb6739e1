"""Reading a model's spec from nnU-Net's plans and dataset.json."""

from typing import Any

import numpy as np

from nnunet_emf.errors import UserError
from nnunet_emf.images.geometry import THICK_SLICE_RATIO
from nnunet_emf.images.photos import PHOTO_ENDINGS
from nnunet_emf.pipeline.layout import KEY, Layout
from nnunet_emf.pipeline.normalising import Normalizer
from nnunet_emf.pipeline.resampling import Spline
from nnunet_emf.pipeline.space import Axes, Space
from nnunet_emf.pipeline.spec import ModelSpec, flatten

Json = dict[str, Any]

OWN_READER, OWN_PREPROCESSOR, OWN_RESAMPLER = "EMFImageIO", "EMFPreprocessor", "emf_resample_slices"
OWN_LABEL_MANAGER = "EMFLabelManager"
READER_AXES: dict[str, Axes] = {
    OWN_READER: "acquired",
    "NibabelIOWithReorient": "anatomical",
    "SimpleITKIOWithReorient": "anatomical",
    "SimpleITKIO": "stored",
    "NibabelIO": "stored",
    "NaturalImage2DIO": "stored",
    "Tiff3DIO": "stored",
}
_HOST_PREDICT = "`nnUNetv2_predict -npp 0 -nps 0`"
_SPLINE_RESAMPLER, _TORCH_RESAMPLER = "resample_data_or_seg_to_shape", "resample_torch_fornnunet"


def channel_names(dataset: Json) -> list[str]:
    return list((dataset.get("channel_names") or dataset["modality"]).values())


def takes_pictures(plans: Json, dataset: Json) -> bool:
    """A TIFF file is a picture or a stack."""
    return dataset["file_ending"].lower() in PHOTO_ENDINGS and min(plans["original_median_shape_after_transp"]) == 1


def normalizers(plans: Json, configuration: Json) -> list[Normalizer | None]:
    statistics = plans["foreground_intensity_properties_per_channel"]
    schemes = zip(configuration["normalization_schemes"], configuration["use_mask_for_norm"], strict=True)
    stretches = Layout.of(configuration).stretches_ct
    return [
        Normalizer.named(name, mask, statistics[str(channel)], stretches)
        for channel, (name, mask) in enumerate(schemes)
    ]


def _space(plans: Json, configuration: Json) -> Space:
    """Stock plans and those of format 1 hold no space, but what nnU-Net itself recorded tells it."""
    layout = Layout.of(configuration)
    if layout.space:
        return layout.space
    spacing = plans["original_median_spacing_after_transp"]
    size = np.multiply(spacing, plans["original_median_shape_after_transp"]).tolist()
    axes = READER_AXES.get(plans["image_reader_writer"], "stored")
    if KEY in configuration and axes == "acquired" and spacing[0] <= THICK_SLICE_RATIO * max(spacing[1:]):
        axes = "anatomical"
    return Space(
        axes,
        tuple(plans["transpose_forward"]),
        slice_spacing=spacing[0] if len(layout.slice_offsets) > 1 else None,
        tolerance=THICK_SLICE_RATIO,  # these models learnt on each case's own slices
        scan_spacing=tuple(spacing),
        scan_size=tuple(size),
    )


def _spline(configuration: Json, purpose: str) -> Spline | None:
    function, options = configuration[f"resampling_fn_{purpose}"], configuration[f"resampling_fn_{purpose}_kwargs"]
    if function == _SPLINE_RESAMPLER:
        return Spline(options.get("order", 3), options.get("order_z", 0), options.get("force_separate_z", False))
    if function == _TORCH_RESAMPLER:
        return Spline(1, 0, options.get("force_separate_z"))
    return None


def spec_from_plans(plans: Json, configuration: Json, dataset: Json) -> ModelSpec:
    """A normalisation of the user's own is left to the caller: here it changes nothing."""
    layout = Layout.of(configuration)
    schemes = [each or Normalizer("fixed") for each in normalizers(plans, configuration)]
    statistics = plans["foreground_intensity_properties_per_channel"]
    has_regions = any(len(flatten(label)) > 1 for label in dataset["labels"].values())
    return ModelSpec(
        labels=dataset["labels"],
        regions_class_order=dataset["regions_class_order"] if has_regions else None,
        normalizers=schemes,
        patch_size=configuration["patch_size"],
        spacing=configuration["spacing"],
        space=_space(plans, configuration),
        slice_offsets=list(layout.slice_offsets),
        scaling=layout.scaling,
        takes_pictures=takes_pictures(plans, dataset),
        usual_direction=list(layout.usual_direction),
        channel_names=channel_names(dataset),
        label_values=dataset.get("label_values"),
        air=schemes[0].clip[0] if layout.crops_air and schemes[0].clip else None,
        image_spline=_spline(configuration, "data"),
        logit_spline=_spline(configuration, "probabilities"),
        intensities=[{key: each[key] for key in ("min", "mean", "std")} for each in statistics.values()],
        usual_labels=None if layout.usual_labels is None else list(layout.usual_labels),
    )


def check_runs_without_host(plans: Json, configuration: Json) -> None:
    if len(configuration["patch_size"]) != 2:
        raise UserError(f"This is a 3D model. Use {_HOST_PREDICT}, or make a fast 2D one with `nnunet-emf distill`.")
    resamplers = [configuration["resampling_fn_data"], configuration["resampling_fn_probabilities"]]
    schemes = zip(configuration["normalization_schemes"], normalizers(plans, configuration), strict=True)
    foreign = [name for name, normalizer in schemes if normalizer is None]
    foreign += [name for name in resamplers if name not in (OWN_RESAMPLER, _SPLINE_RESAMPLER, _TORCH_RESAMPLER)]
    if plans["image_reader_writer"] not in READER_AXES:
        foreign.append(plans["image_reader_writer"])
    if configuration["preprocessor_name"] not in (OWN_PREPROCESSOR, "DefaultPreprocessor"):
        foreign.append(configuration["preprocessor_name"])
    if foreign:
        raise UserError(f"A model that uses {foreign[0]} runs only under {_HOST_PREDICT}.")
