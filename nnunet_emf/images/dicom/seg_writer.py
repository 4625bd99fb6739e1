"""Writing DICOM-SEG, as the binary kind that every viewer opens."""

from pathlib import Path

import numpy as np
from highdicom import AlgorithmIdentificationSequence
from highdicom.color import CIELabColor
from highdicom.seg import Segmentation, SegmentDescription
from pydicom.sr.codedict import codes
from pydicom.uid import generate_uid

from nnunet_emf.images.dicom import references
from nnunet_emf.images.dicom.listing import Series
from nnunet_emf.images.dicom.scans import find_series
from nnunet_emf.images.dicom.stacks import geometry_of
from nnunet_emf.images.mask_formats import NamedMask


def _describe(number: int, name: str, colour: tuple[int, int, int]) -> SegmentDescription:
    """A model knows its classes only by name, so each is coded as tissue."""
    return SegmentDescription(
        segment_number=number,
        segment_label=references.short_name(name),
        segmented_property_category=codes.SCT.Tissue,
        segmented_property_type=codes.SCT.Tissue,
        algorithm_type="AUTOMATIC",
        algorithm_identification=AlgorithmIdentificationSequence(
            references.MAKER, codes.DCM.ArtificialIntelligence, references.VERSION
        ),
        display_color=CIELabColor.from_rgb(*colour),
    )


def _segment_numbers(mask: NamedMask, series: Series) -> np.ndarray:
    """Segments count from 1 without gaps, and the frames of a single file keep that file's order."""
    labels = mask.volume.voxels[0]
    numbers = np.zeros(max(int(labels.max()), *mask.names) + 1, np.min_scalar_type(len(mask.names)))
    numbers[list(mask.names)] = range(1, len(mask.names) + 1)
    order = np.argsort([plane.frame for plane in series.planes], kind="stable")
    return numbers[labels[order]]


def write_mask(path: Path, mask: NamedMask, note: str) -> None:
    series = find_series(mask.source)
    with references.referring_to(series):
        headers = list(references.source_headers(series).values())
        gap = geometry_of(series.stack).spacing[2]
        for header in headers:
            header.SliceThickness = header.get("SliceThickness") or f"{gap:.6g}"
        classes = enumerate(mask.names.items(), 1)
        dataset = Segmentation(
            source_images=headers,
            pixel_array=_segment_numbers(mask, series),
            segmentation_type="BINARY",
            segment_descriptions=[_describe(number, name, mask.colour(value)) for number, (value, name) in classes],
            series_instance_uid=generate_uid(),
            series_number=references.SERIES_NUMBER,
            sop_instance_uid=generate_uid(),
            instance_number=1,
            manufacturer=references.MAKER,
            manufacturer_model_name=references.MAKER,
            software_versions=references.VERSION,
            device_serial_number="none",
            content_label="SEGMENTATION",
            series_description=references.DESCRIPTION,
            omit_empty_frames=bool(mask.volume.voxels.any()),
            specific_character_set=references.UTF_8,
        )
    dataset.ContentCreatorName = ""  # The standard demands the field, and highdicom leaves it out.
    dataset.ImageComments = note
    dataset.save_as(path)
