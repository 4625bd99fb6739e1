"""Reading DICOM-SEG: binary, fractional and label map."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from pydicom import Dataset

from nnunet_emf.errors import UserError
from nnunet_emf.images.dicom.pixels import stored_frames
from nnunet_emf.images.dicom.planes import Plane, planes_of, text
from nnunet_emf.images.dicom.stacks import by_slice
from nnunet_emf.images.placing import Segment, paint
from nnunet_emf.images.volumes import Volume


def _read_frame(dataset: Dataset, plane: Plane) -> np.ndarray:
    if dataset.BitsAllocated > 1 or dataset.file_meta.TransferSyntaxUID.is_compressed:
        return stored_frames(dataset, plane.file, plane.frame)[0, ..., 0]
    # pydicom misreads single frames of bits that do not start on a byte.
    size = plane.shape[0] * plane.shape[1]
    byte, bit = divmod(plane.frame * size, 8)
    packed = np.frombuffer(dataset.PixelData, np.uint8, (bit + size + 7) // 8, byte)
    return np.unpackbits(packed, bitorder="little")[bit : bit + size].reshape(plane.shape)


def read_seg(dataset: Dataset, path: Path, image: Volume) -> Iterator[Segment]:
    planes = planes_of(path, dataset)
    if not all(plane.position for plane in planes):
        raise UserError(f"{path}: does not say where in the patient its frames lie")
    is_label_map = text(dataset, "SegmentationType") == "LABELMAP"
    half = float(dataset.get("MaximumFractionalValue") or 1) / 2
    for item in dataset.SegmentSequence:
        number = int(item.SegmentNumber)
        if is_label_map and number == dataset.get("PixelPaddingValue", 0):
            continue
        own = [plane for plane in planes if is_label_map or plane.segment == number]
        if own and len(by_slice(own)) < len(own):
            raise UserError(f"{path}: marks the same slice at several times, which is not supported")
        mask = np.zeros(image.voxels.shape[1:], bool)
        for plane in own:
            values = _read_frame(dataset, plane)
            marked = values == number if is_label_map else values >= half
            paint(mask, image.geometry, marked[None], np.array(plane.position), plane.axes * plane.spacing, path)
        yield Segment(text(item, "SegmentLabel") or f"segment {number}", number if is_label_map else None, mask)
