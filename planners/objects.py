"""How large and how many the labelled objects are, which nnU-Net's fingerprint does not record."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage

from nnunet_emf.images.slices import pixel_spacing
from nnunet_emf.pipeline.layout import Layout

_CASES, _SLICES = 24, 8


@dataclass(frozen=True)
class Objects:
    thickness: float
    """The typical width of the thinnest class within a slice, in the units of the spacing."""
    relative_thickness: float
    """The same, as a share of the slice's long side."""
    pieces: float
    """The typical number of separate objects of the most scattered class in a slice."""
    extent: float
    """The side of the box around all objects in a large slice, in the units of the spacing."""
    direction: tuple[int, ...]
    """ITK's direction of most files that lie along the scanner's axes."""


def _spread(items: Sequence[Any], count: int) -> list[Any]:
    return (
        [items[index] for index in np.unique(np.linspace(0, len(items) - 1, count).astype(int))] if len(items) else []
    )


def _thickness(mask: np.ndarray, spacing: Sequence[float]) -> float:
    """Twice the area over the outline: a band's width, or a disc's radius."""
    padded = np.pad(mask, 1)
    outline = sum(np.count_nonzero(np.diff(padded, axis=axis)) * spacing[1 - axis] for axis in (0, 1))
    return float(2 * np.count_nonzero(mask) * spacing[0] * spacing[1] / outline)


def measure_objects(label_files: Sequence[str], plans: Any, dataset_json: dict[str, Any]) -> Objects:
    """Medians over slices spread through the data set. `plans` is a PlansManager."""
    reader, labels = plans.image_reader_writer_class(), plans.get_label_manager(dataset_json).foreground_labels
    findings, extents = defaultdict(list), []
    directions = Counter({Layout().usual_direction: 0})
    for file in _spread(sorted(label_files), _CASES):
        volume, properties = reader.read_seg(file)
        direction = np.rint(properties.get("geometry", {}).get("direction", ())).astype(int)
        if (
            direction.size == 9
            and round(abs(np.linalg.det(direction.reshape(3, 3)))) == 1
            and abs(direction).sum() == 3
        ):
            directions[tuple(direction.tolist())] += 1
        volume = volume[0].transpose(plans.transpose_forward)
        spacing = [properties["spacing"][axis] for axis in plans.transpose_forward]
        relative = pixel_spacing(spacing, volume.shape, "long side")[1:]
        foreground = np.isin(volume, labels)
        for index in _spread(np.flatnonzero(foreground.any(axis=(1, 2))).tolist(), _SLICES):
            box = ndimage.find_objects(foreground[index].view(np.uint8))[0]
            extents.append(max((side.stop - side.start) * step for side, step in zip(box, spacing[1:], strict=True)))
            for label in labels:
                if (mask := volume[index][box] == label).any():
                    pieces = ndimage.label(mask, np.ones((3, 3)))[1]
                    findings[label].append((_thickness(mask, spacing[1:]), _thickness(mask, relative), pieces))
    usual = directions.most_common(1)[0][0]
    if not findings:  # objects too rare to meet: assume the hardest case
        return Objects(0, 0, np.inf, np.inf, usual)
    medians = np.array([np.median(rows, axis=0) for rows in findings.values()])
    return Objects(
        medians[:, 0].min(), medians[:, 1].min(), medians[:, 2].max(), float(np.quantile(extents, 0.9)), usual
    )
