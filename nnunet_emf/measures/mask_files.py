"""Measuring a mask's file, whatever made it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nnunet_emf.errors import UserError
from nnunet_emf.images.formats import is_dicom, known_ending, read_image, read_mask, stem_of
from nnunet_emf.images.mask_formats import MASK_FORMATS
from nnunet_emf.images.segments import has_segments, read_segments
from nnunet_emf.images.volumes import Volume, on_grid_of
from nnunet_emf.measures.classes import ClassValues
from nnunet_emf.measures.findings import Findings
from nnunet_emf.measures.structures import Measurement, measure_structures
from nnunet_emf.system.ledger import Ledger

_LOSSY_ENDINGS = (".jpg", ".jpeg", ".jpe", ".jfif")
_MANY_VALUES = 64


def case_name(mask: Path, folder: Path) -> str:
    """The mask's path within the folder, without its ending."""
    named = (each.ending for each in MASK_FORMATS.values() if mask.name.lower().endswith(each.ending))
    stem = mask.name[: -len(ending)] if (ending := next(named, "")) else stem_of(mask)
    return mask.relative_to(folder).with_name(stem).as_posix()


def measure_file(path: Path, classes: ClassValues, image_files: Sequence[Path] = ()) -> list[Measurement]:
    """A file that names its structures needs no `classes`. Without the image there are no intensities."""
    if has_segments(path):
        return _measure_segments(path, read_image(image_files) if image_files else None)
    mask = _read_labels(path)
    if not image_files:
        return measure_structures(mask, classes, unnamed=True)
    image = read_image(image_files, as_picture=mask.is_picture)
    if len(mask.voxels) not in (1, len(image.voxels)):
        raise UserError(f"{path}: has {len(mask.voxels)} frames, but its image has {len(image.voxels)}")
    mask = Volume(on_grid_of(image, mask, path), image.geometry)
    return measure_structures(mask, classes, image.voxels, unnamed=True)


def _read_labels(path: Path) -> Volume:
    mask = read_mask(path)
    values = mask.voxels
    if mask.is_picture and len(values) > 1:
        colours = values[:3] if len(values) > 2 else values[:1]
        values = colours[:1] if (colours == colours[:1]).all() else values
    if known_ending(path) in _LOSSY_ENDINGS or (mask.is_picture and len(values) > 1):
        raise UserError(f"{path}: is a colour or JPEG picture. Make labels of it with `nnunet-emf convert photos`")
    if values.dtype.kind == "b":
        values = (values != 0).view(np.uint8)
    if values.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            values = values.astype(np.int32)
        if not np.array_equal(values, mask.voxels[: len(values)]):
            raise UserError(f"{path}: holds fractions or NaN, so it is not a mask of labels")
    if _looks_like_an_image(values[0, values.shape[1] // 2]):
        raise UserError(f"{path}: looks like an image, not a mask of labels")
    return Volume(values, mask.geometry)


def _looks_like_an_image(plane: np.ndarray) -> bool:
    """In a mask, even one of many classes, most labelled pixels are like their neighbour."""
    changes = np.count_nonzero(plane[:, 1:] != plane[:, :-1])
    return bool(changes > 0.6 * np.count_nonzero(plane) and len(np.unique(plane)) > _MANY_VALUES)


def _measure_segments(path: Path, image: Volume | None) -> list[Measurement]:
    if image is None and is_dicom(path):
        raise UserError(f"{path}: is a DICOM segmentation, which is measured on its series; give that with --images")
    grid = image or read_mask(path)

    measurements = []
    for name, _, marked in read_segments(path, grid):
        mask = Volume(marked.view(np.uint8)[None], grid.geometry)
        measurements += measure_structures(mask, {name: [1]}, image.voxels if image else None)
    return measurements


def recorded_classes(ledger: Ledger, mask: Path) -> ClassValues:
    """Those of the model that `predict` wrote this mask with, even if it has been corrected since."""
    details = next((entry.details for entry in ledger.entries(mask)), "")
    return {each.name: each.values for each in Findings.from_json(details).measurements} if details else {}
