"""All that prediction needs besides the weights. An export carries it as JSON."""

import json
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

from nnunet_emf.errors import UserError
from nnunet_emf.images.photos import PHOTO_ENDINGS
from nnunet_emf.pipeline.layout import Layout, Scaling

FORMAT = 1
METADATA_KEY = "nnunet_emf"

_READERS = ("EMFImageIO", "SimpleITKIO", "NibabelIO", "NaturalImage2DIO")
_FIXED = {"NoNormalization": (0, 1), "RGBTo01Normalization": (0, 255), "EMFSignedByteNormalization": (127.5, 127.5)}
_SCHEMES = {
    "ZScoreNormalization": "z-score",
    "CTNormalization": "fixed",
    **dict.fromkeys(_FIXED, "fixed"),
    "RescaleTo01Normalization": "min-max",
}


def flatten(labels: Any) -> list[int]:
    return [label for each in labels for label in flatten(each)] if isinstance(labels, list) else [int(labels)]


def _regions_class_order(dataset: dict[str, Any]) -> list[int] | None:
    has_regions = any(len(flatten(label)) > 1 for label in dataset["labels"].values())
    return dataset["regions_class_order"] if has_regions else None


def count_outputs(dataset: dict[str, Any]) -> int:
    """The number of regions, or of classes with the background, in a dataset.json."""
    labels = flatten([value for name, value in dataset["labels"].items() if name != "ignore"])
    return len(_regions_class_order(dataset) or set(labels))


def _normalizer(name: str, use_mask: bool, statistics: dict[str, float]) -> dict[str, Any]:
    if name not in _SCHEMES:
        raise UserError(f"This model's normalisation, {name}, runs only under nnUNetv2_predict.")
    normalizer: dict[str, Any] = {"scheme": _SCHEMES[name], "nonzero_only": use_mask and _SCHEMES[name] == "z-score"}
    if name == "CTNormalization":
        clip = [statistics["percentile_00_5"], statistics["percentile_99_5"]]
        normalizer |= {"clip": clip, "shift": statistics["mean"], "scale": statistics["std"]}
    elif normalizer["scheme"] == "fixed":
        normalizer |= dict(zip(("shift", "scale"), _FIXED[name], strict=True))
    return normalizer


@dataclass(frozen=True)
class ModelSpec:
    labels: dict[str, Any]
    regions_class_order: list[int] | None
    normalizers: list[dict[str, Any]]
    """One for each channel."""
    patch_size: list[int]
    spacing: list[float]
    transpose: list[int]
    slice_offsets: list[int]
    mirror_axes: list[int]
    scaling: Scaling
    takes_pictures: bool
    reorients: bool
    """Whether the model saw volumes in the plugin's axis order, rather than as they were stored."""
    usual_direction: list[int]
    keep_largest: list[list[int]] = field(default_factory=list)
    """Post-processing: of each of these sets of labels, only the largest connected part stays."""
    format: int = FORMAT

    @classmethod
    def from_plans(
        cls, plans: dict[str, Any], configuration: dict[str, Any], dataset: dict[str, Any], **known: Any
    ) -> "ModelSpec":
        if len(configuration["patch_size"]) != 2:
            raise UserError(
                "This is a 3D model. Use nnUNetv2_predict, or make a fast 2D one with `nnunet-emf distill`."
            )
        parts = (plans["image_reader_writer"], configuration["preprocessor_name"])
        if parts[0] not in _READERS or parts[1] not in ("EMFPreprocessor", "DefaultPreprocessor"):
            raise UserError(f"A model that uses {' with '.join(parts)} runs only under nnUNetv2_predict.")
        layout, statistics = Layout.of(configuration), plans["foreground_intensity_properties_per_channel"]
        schemes = zip(configuration["normalization_schemes"], configuration["use_mask_for_norm"], strict=True)
        return cls(
            labels=dataset["labels"],
            regions_class_order=_regions_class_order(dataset),
            normalizers=[_normalizer(name, mask, statistics[str(c)]) for c, (name, mask) in enumerate(schemes)],
            patch_size=configuration["patch_size"],
            spacing=configuration["spacing"],
            transpose=plans["transpose_forward"],
            slice_offsets=list(layout.slice_offsets),
            scaling=layout.scaling,
            takes_pictures=dataset["file_ending"].lower() in PHOTO_ENDINGS,
            reorients=parts[0] == "EMFImageIO",
            usual_direction=list(layout.usual_direction),
            **known,
        )

    @property
    def channels(self) -> int:
        return len(self.normalizers)

    @property
    def takes_colour(self) -> bool:
        return self.takes_pictures and self.channels == 3

    @cached_property
    def outputs(self) -> int:
        return count_outputs({"labels": self.labels, "regions_class_order": self.regions_class_order})

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "ModelSpec":
        fields = json.loads(text)
        if fields["format"] > FORMAT:
            raise UserError(f"This export has format {fields['format']}, from a newer nnunet-emf. Please upgrade.")
        return cls(**fields)
