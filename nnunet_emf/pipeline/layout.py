"""The plugin's own entry in a configuration of the plans: how images are laid before the network."""

from dataclasses import dataclass
from typing import Any, Literal

from nnunet_emf.errors import UserError
from nnunet_emf.pipeline.space import Space

KEY = "emf"
FORMAT = 2
Scaling = Literal["spacing", "long side", "both sides"]


def with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    """Undoes what JSON does to a dataclass's tuples."""
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}


@dataclass(frozen=True)
class Layout:
    """The defaults describe a stock 2D model, and what plans of format 1 leave unsaid."""

    slice_offsets: tuple[int, ...] = (0,)
    """The slices that the network sees, relative to the one that it segments."""
    scaling: Scaling = "spacing"
    """What the planned spacing measures: the image's own unit, or a share of its long side, or of each side."""
    mirror_axes: tuple[int, ...] = (0, 1)
    one_pass: bool = False
    """Training mirrors, and prediction does not."""
    close_up: int | None = None
    """The side of the small patches that a CPU trains on first."""
    usual_direction: tuple[int, ...] = (1, 0, 0, 0, 1, 0, 0, 0, 1)
    """ITK's direction of most training files, which a bare array is taken to have."""
    space: Space | None = None
    """None leaves it to the plans' reader and transposition."""
    crops_air: bool = False
    """A CT scan is cropped to what lies above its window's lower end."""
    stretches_ct: bool = False
    """Where a CT window is wide, the contrast around the labelled voxels' median is stretched."""
    training_patch: tuple[int, ...] | None = None
    """Where the plans' own patch is a whole slice that is too large to train on."""
    usual_labels: tuple[int, ...] | None = None
    """Those that nearly every training case has, so that a mask without one is flagged."""
    format: int = FORMAT

    @classmethod
    def of(cls, configuration: dict[str, Any]) -> Layout:
        fields = with_tuples(configuration.get(KEY, {}))
        if fields.get("format", FORMAT) > FORMAT:
            raise UserError(f"These plans have format {fields['format']}, from a newer nnunet-emf. Please upgrade.")
        if fields.get("space"):
            fields["space"] = Space(**with_tuples(fields["space"]))
        return cls(**fields)
