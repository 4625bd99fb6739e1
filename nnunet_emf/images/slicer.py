"""3D Slicer's .seg.nrrd files."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from nnunet_emf.errors import UserError
from nnunet_emf.images import itk
from nnunet_emf.images.placing import Segment, paint
from nnunet_emf.images.volumes import Volume


def segment_fields(path: Path) -> list[dict[str, str]]:
    """Each segment's Name, LabelValue, Layer and so on. A plain NRRD file has none."""
    header = itk.read_header(path)
    segments: dict[int, dict[str, str]] = {}
    for key in header.GetMetaDataKeys():
        if match := re.fullmatch(r"Segment(\d+)_(\w+)", key):
            segments.setdefault(int(match[1]), {})[match[2]] = header.GetMetaData(key)
    return [segments[number] for number in sorted(segments)]


def read_slicer_segments(path: Path, image: Volume) -> Iterator[Segment]:
    segments = segment_fields(path)
    if not segments:
        raise UserError(f"{path}: names no segments")
    layers = itk.read_mask(path)
    grid = replace(image.geometry, slice_origins=())  # NRRD knows only even grids.
    for number, fields in enumerate(segments):
        # Before version 4.11, Slicer gave each segment a layer of its own, and no value.
        value = int(fields["LabelValue"]) if "LabelValue" in fields else None
        layer = layers.voxels[int(fields.get("Layer", number if value is None else 0))]
        marked = layer != 0 if value is None else layer == value
        mask = np.zeros(image.voxels.shape[1:], bool)
        paint(mask, grid, marked, layers.geometry.slice_origin(0), layers.geometry.steps, path)
        yield Segment(fields.get("Name", "").strip() or f"segment {number + 1}", value, mask)
