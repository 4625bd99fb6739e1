"""The plugin's own entry in a configuration of the plans: how images are laid before the network."""

from dataclasses import dataclass
from typing import Any

from nnunet_emf.errors import UserError

KEY = "emf"
FORMAT = 1


@dataclass(frozen=True)
class Layout:
    """The defaults describe a stock 2D model."""

    slice_offsets: tuple[int, ...] = (0,)
    """The slices that the network sees, relative to the one that it segments."""
    framed: bool = False
    """Pictures are scaled as a whole, and the planned spacing is a share of their long side."""
    mirror_axes: tuple[int, ...] = (0, 1)
    one_pass: bool = False
    """Training mirrors, and prediction does not."""
    close_up: int | None = None
    """The side of the small patches around objects that a CPU trains on first."""
    format: int = FORMAT

    @classmethod
    def of(cls, configuration: dict[str, Any]) -> "Layout":
        entry = configuration.get(KEY, {})
        if entry.get("format", FORMAT) > FORMAT:
            raise UserError(f"These plans have format {entry['format']}, from a newer nnunet-emf. Please upgrade.")
        return cls(**{name: tuple(value) if isinstance(value, list) else value for name, value in entry.items()})
