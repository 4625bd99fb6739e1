"""The masks of one scan: a label map, files that name their structures, or a file for each structure."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from nnunet_emf.dataset_conversion.cases import Entry
from nnunet_emf.dataset_conversion.classes import BACKGROUND, Classes, Contents, Structure, structure_key
from nnunet_emf.dataset_conversion.mask_values import distinct
from nnunet_emf.dataset_conversion.name_rules import names_a_mask
from nnunet_emf.dataset_conversion.pairing import CHOOSE_FILES, Pair
from nnunet_emf.errors import UserError
from nnunet_emf.images.formats import read_mask
from nnunet_emf.images.placing import Segment
from nnunet_emf.images.segments import has_segments, read_segments
from nnunet_emf.images.volumes import Volume, on_grid_of


@dataclass(frozen=True)
class ScanMask:
    values: np.ndarray
    """Shape (z, y, x), on the image's grid: a label map's own values, or 1 for the first structure and so on."""
    contents: Contents

    def labels(self, classes: Classes) -> np.ndarray:
        if not self.contents.structures:
            return classes.apply(self.values)
        keys = [structure_key(structure.name) for structure in self.contents.structures]
        label_of = {number: classes.label_of_structure.get(key, 0) for number, key in enumerate(keys, 1)}
        return replace(classes, label_of={0: 0} | label_of).apply(self.values)


def read_label_map(path: Path) -> Volume:
    """With whole numbers."""
    volume = read_mask(path)
    if len(volume.voxels) != 1:
        raise UserError(f"{path}: has {len(volume.voxels)} channels or frames; a label file has one")
    if volume.voxels.dtype.kind in "iu":
        return volume
    # Tools that store labels with a scale factor leave them a little off whole numbers.
    whole = np.rint(volume.voxels)
    if not np.abs(whole - volume.voxels).max() < 0.01:
        raise UserError(f"{path}: holds values that are not whole numbers; was it resampled with interpolation?")
    return replace(volume, voxels=whole.astype(np.int32))


def with_structure_names(pairs: Sequence[Pair]) -> list[Pair]:
    """Where cases have several masks, each file's role names its structure. Otherwise masks have no role."""
    has_several = any(len(pair.masks) > 1 for pair in pairs)

    def named(mask: Entry) -> Entry:
        words = [word for word in mask.role.split("_") if not names_a_mask(word)]
        return replace(mask, role="_".join(words) if has_several else "")

    return [replace(pair, masks=tuple(map(named, pair.masks))) for pair in pairs]


def _segments_of(mask: Entry, image: Volume) -> Iterator[Segment]:
    if has_segments(mask.path):
        yield from read_segments(mask.path, image)
        return
    values = on_grid_of(image, read_label_map(mask.path), mask.path)[0]
    if not mask.role or np.count_nonzero(distinct(values)) > 1:
        raise UserError(f"{mask.path}: is one of several masks of its scan, but not one structure's. {CHOOSE_FILES}")
    yield Segment(mask.role, None, values != 0)


def _paint_structures(masks: Sequence[Entry], image: Volume, wanted: Collection[str] | None) -> ScanMask:
    """Where structures overlap, the smaller one wins, as a tumour does within its organ."""
    painted = np.zeros(image.voxels.shape[1:], np.uint16)
    structures: list[Structure] = []
    file_of: dict[str, Path] = {}
    for mask in masks:
        for name, value, marked in _segments_of(mask, image):
            key, places = structure_key(name), np.flatnonzero(marked)
            is_wanted = key != BACKGROUND and (wanted is None or key in wanted)
            if is_wanted and file_of.setdefault(key, mask.path) != mask.path:
                raise UserError(f"{mask.path}: draws a structure again: {name}, as {file_of[key]} does. {CHOOSE_FILES}")
            structures.append(Structure(name, value, len(places) if is_wanted else 0))
            if is_wanted:
                sizes = np.array([np.inf, *(structure.voxels for structure in structures)])
                painted.flat[places[sizes[painted.flat[places]] > len(places)]] = len(structures)
    kept = np.bincount(painted[painted > 0], minlength=len(structures) + 1)[1:].tolist()
    counted = [replace(each, covered=each.voxels - count) for each, count in zip(structures, kept, strict=True)]
    return ScanMask(painted, Contents(masks[0].path, structures=tuple(counted)))


def is_label_map(masks: Sequence[Entry]) -> bool:
    return len(masks) == 1 and not masks[0].role and not has_segments(masks[0].path)


def read_scan_mask(masks: Sequence[Entry], image: Volume, wanted: Collection[str] | None = None) -> ScanMask:
    """`wanted` holds the keys of the structures to keep. None keeps all."""
    if not is_label_map(masks):
        return _paint_structures(masks, image, wanted)
    path = masks[0].path
    values = on_grid_of(image, read_label_map(path), path)[0]
    return ScanMask(values, Contents(path, tuple(distinct(values).tolist())))
