"""The source headers that a SEG or RTSTRUCT file refers to, and what both say about their maker."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

from pydicom import Dataset
from pydicom.uid import generate_uid

from nnunet_emf.errors import UserError
from nnunet_emf.images.dicom.listing import Series
from nnunet_emf.images.dicom.planes import read_dataset

MAKER = "nnunet-emf"
VERSION = version(MAKER)
DESCRIPTION = f"Segmentation by {MAKER}"
SERIES_NUMBER = 900  # after the scanner's own, in a viewer's list
UTF_8 = "ISO_IR 192"

_MAX_NAME_BYTES = 64
_MAY_BE_EMPTY = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex"),
    *("StudyID", "StudyDate", "StudyTime", "AccessionNumber", "ReferringPhysicianName"),
)
_IDENTIFIERS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "SOPClassUID")


def short_name(name: str) -> str:
    """As DICOM takes a name: short, and without the backslash that parts values."""
    return name.replace("\\", "/").encode()[:_MAX_NAME_BYTES].decode(errors="ignore")


def source_headers(series: Series) -> dict[Path, Dataset]:
    """In the order of the slices, with the fields put back that anonymisers remove and the standard demands."""
    headers = {file: read_dataset(file, with_pixels=False) for file in series.files}
    frame_of_reference = series.frame_of_reference or generate_uid()
    for file, header in headers.items():
        header.decode()
        if missing := [keyword for keyword in _IDENTIFIERS if not header.get(keyword)]:
            raise UserError(f"{file}: has no {missing[0]}, so a DICOM segmentation cannot refer to it")
        for keyword in _MAY_BE_EMPTY:
            header.setdefault(keyword, "")
        if not series.is_picture:
            header.FrameOfReferenceUID = frame_of_reference
    return headers


@contextmanager
def referring_to(series: Series) -> Iterator[None]:
    try:
        yield
    except (AttributeError, TypeError, ValueError) as error:  # highdicom checks the source against the standard.
        raise UserError(f"{series.location}: a DICOM segmentation cannot refer to it ({error})") from error
