"""The plugin's own entry in a configuration of the plans: how images are laid before the network."""

from dataclasses import dataclass
from typing import Any, Literal

from nnunet_emf.errors import UserError

KEY = "emf"
FORMAT = 1
Scaling = Literal["spacing", "long side", "both sides"]


@dataclass(frozen=True)
class Layout:
    """The defaults describe a stock 2D model."""

    slice_offsets: tuple[int, ...] = (0,)
    """The slices that the network sees, relative to the one that it segments."""
    scaling: Scaling = "spacing"
    """What the planned spacing measures: the image's own unit, or a share of its long side, or of each side."""
    mirror_axes: tuple[int, ...] = (0, 1)
    one_pass: bool = False
    """Training mirrors, and prediction does not."""
    close_up: int | None = None
    """The side of the small patches around objects that a CPU trains on first."""
    usual_direction: tuple[int, ...] = (1, 0, 0, 0, 1, 0, 0, 0, 1)
    """ITK's direction of most training files, which a bare array is taken to have."""
    format: int = FORMAT

    @classmethod
    def of(cls, configuration: dict[str, Any]) -> "Layout":
        entry = configuration.get(KEY, {})
        if entry.get("format", FORMAT) > FORMAT:
            raise UserError(f"These plans have format {entry['format']}, from a newer nnunet-emf. Please upgrade.")
        fields: Any = {name: tuple(value) if isinstance(value, list) else value for name, value in entry.items()}
        return cls(**fields)
