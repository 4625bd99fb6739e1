"""What masks hold, and the rule that turns it into labels."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np

from nnunet_emf.dataset_conversion.mask_values import DEEP_WHITE, NOISE, WHITE, Mask, describe, unpack
from nnunet_emf.dataset_conversion.name_rules import folded
from nnunet_emf.system.files import read_json, write_json

RULES_FILE = "mask_rules.json"
BACKGROUND, IGNORE = "background", "ignore"


def structure_key(name: str) -> str:
    """The same for "Left kidney" and "left_kidney". Signs stay, since Lung-GTV is not Lung+GTV."""
    return re.sub(r"[\s_]+", " ", folded(name)).strip()


@dataclass(frozen=True)
class Structure:
    """A named part of one case's masks."""

    name: str
    value: int | None
    """Its label value, where the file gives one."""
    voxels: int
    covered: int = 0
    """Those of its voxels that smaller structures take."""


@dataclass(frozen=True)
class Contents:
    """One case's masks: the values of a label map, or named structures."""

    path: Path
    values: tuple[int, ...] = ()
    palette_indices: dict[int, int] = field(default_factory=dict)
    structures: tuple[Structure, ...] = ()
    is_lossy: bool = False
    """Whether its values are only near those that were drawn."""

    @classmethod
    def of_picture(cls, path: Path, mask: Mask) -> Contents:
        return cls(path, mask.present, mask.palette_indices, is_lossy=mask.was_soft)


def shared_palette(masks: Sequence[Contents]) -> dict[int, int]:
    """Each colour's index, if all palettes agree. An optimiser's palettes differ by file, and mean nothing."""
    pairs = {pair for mask in masks for pair in mask.palette_indices.items()}
    palette = dict(pairs)
    agree = len(pairs) == len(palette) == len(set(palette.values()))
    return palette if agree and palette.get(0, 0) == 0 else {}


def drawn_values(masks: Sequence[Contents], known: Iterable[int]) -> dict[int, int]:
    """For each value of the lossy masks, the known value that it stands for, or the first of its like."""
    anchors = [value for value in known if value]
    drawn = {}
    for value in sorted({value for mask in masks if mask.is_lossy for value in mask.values} - {0}):
        distances = {anchor: np.abs(unpack(anchor) - unpack(value)).max() for anchor in anchors}
        near = [anchor for anchor in anchors if distances[anchor] <= NOISE // 2]
        drawn[value] = min(near, key=distances.__getitem__, default=value)
        if not near:
            anchors.append(value)
    return drawn


@dataclass(frozen=True)
class Classes:
    names: list[str]
    """In the order of their labels."""
    label_of: dict[int, int]
    """By a mask's value. A label's first value is the one that predictions get."""
    label_of_structure: dict[str, int] = field(default_factory=dict)
    """By `structure_key`."""

    @property
    def labels(self) -> dict[str, int]:
        return {name: label for label, name in enumerate(self.names)}

    @property
    def user_values(self) -> list[int]:
        """The user's own value for each label."""
        value_of = {label: value for value, label in reversed(self.label_of.items())}
        labels = list(range(len(self.names)))
        return [value_of[label] for label in labels] if len(value_of) == len(labels) else labels

    def fitted_to(self, masks: Sequence[Contents]) -> Classes:
        """With the other ways in which these masks store the known values."""
        label_of = dict(self.label_of)
        if DEEP_WHITE in label_of:  # A 16-bit picture with nothing else in it is read as black and white.
            label_of.setdefault(WHITE, label_of[DEEP_WHITE])
        for value, meant in (shared_palette(masks) | drawn_values(masks, label_of)).items():
            if meant in label_of:
                label_of.setdefault(value, label_of[meant])
        return replace(self, label_of=label_of)

    def strangers(self, masks: Sequence[Contents]) -> list[str]:
        """A line for each mask with a value that has no label."""
        return [
            f"{mask.path}: holds {', '.join(map(describe, unknown[:10]))}"
            for mask in masks
            if (unknown := [value for value in mask.values if value not in self.label_of])
        ]

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Looks up each run of equal values once. Every value must be known."""
        known = sorted(self.label_of)
        labels = np.array([self.label_of[value] for value in known], np.min_scalar_type(len(self.names) - 1))
        flat = values.ravel()
        starts = np.flatnonzero(np.append(True, flat[1:] != flat[:-1]))
        run_labels = labels[np.searchsorted(known, flat[starts])]
        return np.repeat(run_labels, np.diff(starts, append=flat.size)).reshape(values.shape)

    def save(self, folder: Path) -> None:
        write_json(folder / RULES_FILE, asdict(self))

    @classmethod
    def load(cls, folder: Path) -> Classes:
        stored = read_json(folder / RULES_FILE)
        label_of = {int(value): label for value, label in stored["label_of"].items()}
        return cls(stored["names"], label_of, stored["label_of_structure"])
