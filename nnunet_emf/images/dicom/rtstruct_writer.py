"""Writing RTSTRUCT: each class as contours that run between the pixels."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import numpy as np
from highdicom import SOPClass
from pydicom import Dataset
from pydicom.uid import ImplicitVRLittleEndian, RTStructureSetStorage, generate_uid
from scipy.ndimage import find_objects
from skimage.measure import find_contours

from nnunet_emf.errors import UserError
from nnunet_emf.images.dicom import references
from nnunet_emf.images.dicom.listing import Series
from nnunet_emf.images.dicom.planes import Plane
from nnunet_emf.images.dicom.scans import find_series
from nnunet_emf.images.mask_formats import NamedMask

_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"  # retired, but what planning systems expect in this place


def _item(**values: object) -> Dataset:
    item = Dataset()
    for keyword, value in values.items():
        setattr(item, keyword, value)
    return item


def _image_reference(plane: Plane, header: Dataset) -> Dataset:
    item = _item(ReferencedSOPClassUID=header.SOPClassUID, ReferencedSOPInstanceUID=header.SOPInstanceUID)
    if "NumberOfFrames" in header:
        item.ReferencedFrameNumber = plane.frame + 1
    return item


def _outlines(marked: np.ndarray) -> Iterator[np.ndarray]:
    """The corners, as (row, column), of each piece and of each hole."""
    for closed in find_contours(np.pad(marked, 1), 0.5):
        points = closed[:-1] - 1
        is_corner = (np.roll(points, 1, axis=0) + np.roll(points, -1, axis=0) != 2 * points).any(axis=1)
        yield points[is_corner]


def _contour(corners: np.ndarray, plane: Plane, header: Dataset) -> Dataset:
    points = plane.position + corners[:, ::-1] @ (plane.axes * plane.spacing)[:, :2].T
    item = _item(
        ContourImageSequence=[_image_reference(plane, header)],
        ContourGeometricType="CLOSED_PLANAR",
        NumberOfContourPoints=len(points),
    )
    # As bytes, since pydicom would make an object of each number. The file's encoding stores no value types.
    numbers = "\\".join(f"{value:.5f}" for value in points.ravel().tolist())
    item.add_new("ContourData", "OB", (numbers + " " * (len(numbers) % 2)).encode())
    return item


def _contours(
    labels: np.ndarray, value: int, box: tuple[slice, ...], series: Series, headers: dict[Path, Dataset]
) -> list[Dataset]:
    corner = (box[1].start, box[2].start)
    return [
        _contour(outline + corner, plane, headers[plane.file])
        for plane, marked in zip(series.planes[box[0]], labels[box] == value, strict=True)
        for outline in _outlines(marked)
    ]


def _new_structure_set(series: Series, headers: dict[Path, Dataset]) -> Dataset:
    first, now = headers[series.files[0]], datetime.now()
    dataset = SOPClass(
        study_instance_uid=first.StudyInstanceUID,
        series_instance_uid=generate_uid(),
        series_number=references.SERIES_NUMBER,
        sop_instance_uid=generate_uid(),
        sop_class_uid=RTStructureSetStorage,
        instance_number=1,
        modality="RTSTRUCT",
        manufacturer=references.MAKER,
        software_versions=references.VERSION,
        series_description=references.DESCRIPTION,
        transfer_syntax_uid=ImplicitVRLittleEndian,  # The explicit encodings limit a contour to 64 kB.
        specific_character_set=references.UTF_8,
    )
    dataset.copy_patient_and_study_information(first)
    images = [_image_reference(plane, headers[plane.file]) for plane in series.planes]
    study = _item(
        ReferencedSOPClassUID=_STUDY_CLASS,
        ReferencedSOPInstanceUID=first.StudyInstanceUID,
        RTReferencedSeriesSequence=[_item(SeriesInstanceUID=first.SeriesInstanceUID, ContourImageSequence=images)],
    )
    dataset.FrameOfReferenceUID = first.FrameOfReferenceUID
    dataset.PositionReferenceIndicator = first.get("PositionReferenceIndicator")
    dataset.ReferencedFrameOfReferenceSequence = [
        _item(FrameOfReferenceUID=first.FrameOfReferenceUID, RTReferencedStudySequence=[study])
    ]
    dataset.OperatorsName = ""
    dataset.StructureSetLabel = references.MAKER
    dataset.StructureSetDate = now.strftime("%Y%m%d")
    dataset.StructureSetTime = now.strftime("%H%M%S")
    dataset.ApprovalStatus = "UNAPPROVED"
    dataset.StructureSetROISequence = []
    dataset.ROIContourSequence = []
    dataset.RTROIObservationsSequence = []
    return dataset


def _add_structure(dataset: Dataset, name: str, colour: tuple[int, int, int], contours: list[Dataset]) -> None:
    number = len(dataset.StructureSetROISequence) + 1
    dataset.StructureSetROISequence.append(
        _item(
            ROINumber=number,
            ROIName=references.short_name(name),
            ReferencedFrameOfReferenceUID=dataset.FrameOfReferenceUID,
            ROIGenerationAlgorithm="AUTOMATIC",
        )
    )
    drawing = _item(ReferencedROINumber=number, ROIDisplayColor=list(colour))
    if contours:
        drawing.ContourSequence = contours
    dataset.ROIContourSequence.append(drawing)
    dataset.RTROIObservationsSequence.append(
        _item(ObservationNumber=number, ReferencedROINumber=number, RTROIInterpretedType="", ROIInterpreter="")
    )


def write_mask(path: Path, mask: NamedMask, note: str) -> None:
    series = find_series(mask.source)
    if series.is_picture:
        raise UserError(f"{series.location}: has no place in the patient, which rtstruct needs; use dicom-seg")
    with references.referring_to(series):
        headers = references.source_headers(series)
        dataset = _new_structure_set(series, headers)
    labels = mask.volume.voxels[0]
    boxes = find_objects(labels, max(mask.names))
    for value, name in mask.names.items():
        box = boxes[value - 1]
        contours = _contours(labels, value, box, series, headers) if box else []
        _add_structure(dataset, name, mask.colour(value), contours)
    dataset.StructureSetDescription = note
    dataset.save_as(path)
