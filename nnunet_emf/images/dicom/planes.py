"""What a DICOM header says about each of its frames: where it lies, when it was taken, and how it is scaled."""

import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pydicom
from pydicom import Dataset
from pydicom.multival import MultiValue
from pydicom.uid import UID, ExplicitVRBigEndian, ExplicitVRLittleEndian, ImplicitVRLittleEndian

from nnunet_emf.errors import UserError
from nnunet_emf.images.volumes import check_size

Numbers = tuple[float, ...]

_AXIAL = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0)
_SYNTAX_OF_ENCODING: dict[tuple[bool | None, bool | None], UID] = {
    (True, True): ImplicitVRLittleEndian,
    (False, True): ExplicitVRLittleEndian,
    (False, False): ExplicitVRBigEndian,
}
_FUNCTIONAL_GROUPS = (
    *("PlanePositionSequence", "PlaneOrientationSequence", "PixelMeasuresSequence", "FrameContentSequence"),
    *("PixelValueTransformationSequence", "CardiacSynchronizationSequence", "SegmentIdentificationSequence"),
)
_COMPONENTS = {"M", "P", "R", "I", "MAGNITUDE", "PHASE", "REAL", "IMAGINARY", "W", "F", "IP", "OP", "WATER", "FAT"}
_COMPONENTS |= {"IN_PHASE", "OUT_PHASE", "OPP_PHASE", "ADC"}

# Scanners and anonymisers break the standard's rules for text, and pydicom would say so for every slice.
warnings.filterwarnings("ignore", "Invalid value for VR|The value length", module="pydicom")


@dataclass(frozen=True)
class Plane:
    """One frame of one file."""

    file: Path
    frame: int
    uid: str
    shape: tuple[int, int]
    position: Numbers
    """Empty for a picture, such as an X-ray or a screenshot."""
    orientation: Numbers
    spacing: Numbers
    """Between columns, between rows, and the thickness."""
    slope: float
    intercept: float
    phase: Numbers
    """The place in a cine or a dynamic scan, where the header gives one."""
    acquisition: float
    clock: str
    instance: float
    contrast: tuple[object, ...]
    """What differs between the sequences that a scanner puts in one series: echoes, magnitude and phase."""
    is_localiser: bool
    segment: int

    @property
    def order_in_time(self) -> tuple[Numbers, float, str, float, int]:
        return self.phase, self.acquisition, self.clock, self.instance, self.frame

    @property
    def axes(self) -> np.ndarray:
        """Unit vectors along a row, along a column and across the plane, as the columns of a matrix."""
        row, column = np.reshape(self.orientation, (2, 3))
        left, _, right = np.linalg.svd(np.column_stack([row, column, np.cross(row, column)]))
        return left @ right  # the nearest axes at exact right angles


def read_dataset(path: Path, with_pixels: bool = True) -> Dataset:
    """Old scanners write no preamble and do not name their encoding."""
    dataset = pydicom.dcmread(path, stop_before_pixels=not with_pixels, force=True)
    if not dataset.file_meta.get("TransferSyntaxUID"):
        dataset.file_meta.TransferSyntaxUID = _SYNTAX_OF_ENCODING[dataset.original_encoding]
    return dataset


def text(dataset: Dataset, keyword: str) -> str:
    return str(dataset.get(keyword) or "").strip()


def image_type(dataset: Dataset) -> set[str]:
    words = dataset.get("ImageType") or []
    return {word.strip().upper() for word in ([words] if isinstance(words, str) else words)}


class _Tags:
    """A frame's values, from the first of several data sets that has each."""

    def __init__(self, datasets: list[Dataset]) -> None:
        self._datasets = datasets

    def numbers(self, *keywords: str) -> Numbers:
        for tag in map(pydicom.datadict.keyword_dict.__getitem__, keywords):
            for dataset in self._datasets:
                value = dataset[tag].value if tag in dataset else None
                if value is not None and value != "":
                    return tuple(map(float, value)) if isinstance(value, MultiValue | list) else (float(value),)
        return ()

    def number(self, *keywords: str, default: float = 0) -> float:
        return (*self.numbers(*keywords), default)[0]


def _group_items(groups: Dataset) -> list[Dataset]:
    return [item for keyword in _FUNCTIONAL_GROUPS for item in groups.get(keyword) or []]


def _plane(path: Path, dataset: Dataset, frame: int, tags: _Tags) -> Plane:
    position, orientation = tags.numbers("ImagePositionPatient"), tags.numbers("ImageOrientationPatient")
    is_oriented = len(orientation) == 6 and any(orientation)
    rows, columns = (tags.numbers("PixelSpacing", "ImagerPixelSpacing") * 2 + (1.0, 1.0))[:2]
    thickness = abs(tags.number("SpacingBetweenSlices") or tags.number("SliceThickness"))
    is_placed = len(position) == 3 and (is_oriented or thickness > 0)
    words = image_type(dataset)
    return Plane(
        file=path,
        frame=frame,
        uid=text(dataset, "SOPInstanceUID"),
        shape=(int(dataset.Rows), int(dataset.Columns)),
        position=position if is_placed else (),
        orientation=orientation if is_placed and is_oriented else _AXIAL,
        spacing=(abs(columns) or 1.0, abs(rows) or 1.0, thickness or 1.0),
        slope=tags.number("RescaleSlope", "DoseGridScaling") or 1.0,
        intercept=tags.number("RescaleIntercept"),
        phase=(
            tags.number("TemporalPositionIndex", "TemporalPositionIdentifier"),
            tags.number("NominalCardiacTriggerDelayTime", "TriggerTime", "FrameReferenceTime"),
        ),
        acquisition=tags.number("AcquisitionNumber"),
        clock=text(dataset, "AcquisitionDate") + text(dataset, "AcquisitionTime"),
        instance=tags.number("InstanceNumber"),
        contrast=(
            tags.numbers("EchoNumbers", "EchoTime"),
            tags.numbers("DiffusionBValue"),
            *sorted(words & _COMPONENTS),
        ),
        is_localiser=bool(words & {"LOCALIZER", "SCOUT"}),
        segment=int(tags.number("ReferencedSegmentNumber")),
    )


def _spread(first: Plane, count: int, tags: _Tags) -> list[Plane]:
    """The frames of a file from before the enhanced formats, whose header describes only the first."""
    if tags.numbers("FrameTime", "FrameTimeVector", "CineRate") or not (
        first.position or tags.numbers("SpacingBetweenSlices", "SliceThickness")
    ):
        return [replace(first, frame=frame, phase=(frame, 0)) for frame in range(count)]
    offsets = np.array(tags.numbers("GridFrameOffsetVector")[:count])
    if len(offsets) < count:
        offsets = np.arange(count) * (tags.number("SpacingBetweenSlices") or first.spacing[2])
    positions = (first.position or (0, 0, 0)) + np.outer(offsets - offsets[0], first.axes[:, 2])
    return [replace(first, frame=frame, position=tuple(each)) for frame, each in enumerate(positions.tolist())]


def planes_of(path: Path, dataset: Dataset) -> list[Plane]:
    count = int(_Tags([dataset]).number("NumberOfFrames")) or 1
    check_size((int(dataset.Columns), int(dataset.Rows), count), path)
    shared = [item for groups in dataset.get("SharedFunctionalGroupsSequence") or [] for item in _group_items(groups)]
    # Nuclear medicine keeps the position with the detector.
    shared += [dataset, *(dataset.get("DetectorInformationSequence") or [])[:1]]
    if per_frame := dataset.get("PerFrameFunctionalGroupsSequence"):
        if len(per_frame) < count:
            raise UserError(f"{path}: has {count} frames, but describes only {len(per_frame)}")
        return [_plane(path, dataset, n, _Tags(_group_items(per_frame[n]) + shared)) for n in range(count)]
    if count > 2**16:
        raise UserError(f"{path}: claims {count:,} frames, more than the limit of {2**16:,}")
    first = _plane(path, dataset, 0, _Tags(shared))
    return [first] if count == 1 else _spread(first, count, _Tags(shared))
