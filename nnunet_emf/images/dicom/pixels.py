"""The true values of a DICOM file's frames."""

from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.pixels import apply_color_lut, apply_modality_lut, get_decoder

from nnunet_emf.errors import UserError
from nnunet_emf.images.dicom import codecs
from nnunet_emf.images.dicom.planes import Plane, text
from nnunet_emf.images.photos import to_eight_bits

codecs.register()


def stored_frames(dataset: Dataset, path: Path, only: int | None = None) -> np.ndarray:
    """Shape (frames, y, x, samples). Colours are RGB, and white is the highest grey."""
    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        decoder = get_decoder(syntax)
    except NotImplementedError:
        raise UserError(f"{path}: is compressed as {syntax.name}, which is not supported") from None
    values, _ = decoder.as_array(dataset, index=only)
    colours = text(dataset, "PhotometricInterpretation")
    samples = int(dataset.SamplesPerPixel)
    if colours == "PALETTE COLOR":
        values, samples = apply_color_lut(values, dataset)[..., :3], 3
        values = to_eight_bits(values)  # A palette's entries have 16 bits, but it is no deeper than its indices.
    elif dataset.get("ModalityLUTSequence"):
        values = apply_modality_lut(values, dataset)
    if colours == "MONOCHROME1":
        values = ~values if values.dtype.kind == "i" else max(2**dataset.BitsStored - 1, values.max()) - values
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    return values.reshape(-1, dataset.Rows, dataset.Columns, samples)


def rescaled(stored: np.ndarray, plane: Plane) -> np.ndarray:
    """As 16-bit integers where these hold the values, as they do for CT; otherwise as floats."""
    slope, intercept = float(plane.slope), float(plane.intercept)
    if (slope, intercept) == (1, 0):
        return stored
    if slope == 1 and intercept.is_integer() and stored.dtype.kind in "iu":
        reach = max(abs(each) for each in (intercept, int(stored.min()) + intercept, int(stored.max()) + intercept))
        if reach < 2**15:
            return stored.astype(np.int16) + int(intercept)
    return (stored * slope + intercept).astype(np.float32)
