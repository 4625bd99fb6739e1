"""All that the pipeline needs to know of a model. An export carries it as JSON."""

import json
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

from nnunet_emf.errors import UserError
from nnunet_emf.pipeline.layout import Scaling, with_tuples
from nnunet_emf.pipeline.normalising import Normalizer
from nnunet_emf.pipeline.resampling import Spline
from nnunet_emf.pipeline.space import Space

FORMAT = 2
Labels = dict[str, int | list[int]]


def flatten(labels: object) -> list[int]:
    if isinstance(labels, list | tuple):
        return [label for each in labels for label in flatten(each)]
    return [int(str(labels))]


@dataclass(frozen=True)
class ModelSpec:
    labels: Labels
    """As in dataset.json: each class's or region's name, with nnU-Net's consecutive labels."""
    regions_class_order: list[int] | None
    normalizers: list[Normalizer]
    """One for each channel."""
    patch_size: list[int]
    spacing: list[float]
    """Within a slice."""
    space: Space
    slice_offsets: list[int]
    scaling: Scaling
    takes_pictures: bool
    usual_direction: list[int]
    mirror_axes: list[int] = field(default_factory=list)
    keep_largest: list[list[int]] = field(default_factory=list)
    """Post-processing: of each of these sets of labels, only the largest connected part stays."""
    channel_names: list[str] = field(default_factory=list)
    label_values: list[int] | None = None
    """The user's own value for each consecutive label, where the two differ."""
    air: float | None = None
    """Borders that are at or below this intensity are cropped."""
    image_spline: Spline | None = None
    logit_spline: Spline | None = None
    """A stock model's resampling. The plugin's own models have none, and resample with antialiasing."""
    intensities: list[dict[str, float]] = field(default_factory=list)
    """For each channel, the "min", "mean" and "std" of the labelled voxels in training."""
    usual_labels: list[int] | None = None
    """Those that nearly every training case has. None takes all of them to be usual."""
    format: int = FORMAT

    @property
    def channels(self) -> int:
        return len(self.normalizers)

    @property
    def takes_colour(self) -> bool:
        return self.takes_pictures and self.channels == 3

    @cached_property
    def painted_labels(self) -> list[int]:
        """The label of each of the network's outputs but the background's."""
        values = flatten([value for name, value in self.labels.items() if name != "ignore"])
        return self.regions_class_order or list(range(1, len(set(values))))

    @property
    def outputs(self) -> int:
        return len(self.painted_labels) + (not self.regions_class_order)

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> ModelSpec:
        fields = json.loads(text)
        if fields["format"] > FORMAT:
            raise UserError(f"This export has format {fields['format']}, from a newer nnunet-emf. Please upgrade.")
        if fields["format"] == 1:
            fields["space"] = _space_of_format_1(fields)
        fields["space"] = Space(**with_tuples(fields["space"]))
        fields["normalizers"] = [Normalizer(**with_tuples(each)) for each in fields["normalizers"]]
        for name in ("image_spline", "logit_spline"):
            if fields.get(name):
                fields[name] = Spline(**fields[name])
        return cls(**fields)


def _space_of_format_1(fields: dict[str, Any]) -> dict[str, Any]:
    """Takes the two fields that described it out of `fields`. The patch stands in for the training scans' size."""
    axes = "acquired" if fields.pop("reorients") else "stored"
    # Format 1 gave near-isotropic volumes two neighbours on each side and no mirroring.
    if axes == "acquired" and len(fields["slice_offsets"]) == 5 and not fields["mirror_axes"]:
        axes = "anatomical"
    return {
        "axes": axes,
        "transpose": fields.pop("transpose"),
        "keeps_stacks": True,  # an export without mirroring may have learnt on thick slices after all
        "scan_spacing": fields["spacing"],
        "scan_size": [side * step for side, step in zip(fields["patch_size"], fields["spacing"], strict=True)],
    }
