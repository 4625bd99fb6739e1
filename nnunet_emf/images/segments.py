"""Mask files that name their structures: Slicer's .seg.nrrd, DICOM-SEG and RTSTRUCT."""

from collections.abc import Iterator
from pathlib import Path

from nnunet_emf.errors import UserError
from nnunet_emf.images.failures import reading
from nnunet_emf.images.formats import is_dicom
from nnunet_emf.images.placing import Segment
from nnunet_emf.images.volumes import Volume


def has_segments(path: Path) -> bool:
    """Whether `read_segments` reads this file. The content decides, since people rename files."""
    with reading(path):
        if is_dicom(path):
            from nnunet_emf.images.dicom.listing import list_dicom_headers

            return bool(list_dicom_headers([path]).segmentations)
        from nnunet_emf.images.slicer import segment_fields

        return path.suffix.lower() in (".nrrd", ".nhdr") and bool(segment_fields(path))


def _read_dicom_segments(path: Path, image: Volume) -> Iterator[Segment]:
    from nnunet_emf.images.dicom.listing import segmentation_kind
    from nnunet_emf.images.dicom.planes import read_dataset
    from nnunet_emf.images.dicom.rtstruct import read_rtstruct
    from nnunet_emf.images.dicom.seg import read_seg

    dataset = read_dataset(path)
    kind = segmentation_kind(dataset)
    if kind is None:
        raise UserError(f"{path}: is DICOM, but neither SEG nor RTSTRUCT")
    return {"SEG": read_seg, "RTSTRUCT": read_rtstruct}[kind](dataset, path, image)


def read_segments(path: Path, image: Volume) -> Iterator[Segment]:
    """Each structure as (name, label value or None, boolean mask of shape (z, y, x) on the image's grid).

    They come one at a time, may overlap, and may be empty.
    """
    with reading(path):
        if is_dicom(path):
            yield from _read_dicom_segments(path, image)
        else:
            from nnunet_emf.images.slicer import read_slicer_segments

            yield from read_slicer_segments(path, image)
