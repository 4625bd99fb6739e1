"""What a set of DICOM files holds: scans, segmentations, and files that are neither."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.uid import UID

from nnunet_emf.errors import UserError
from nnunet_emf.images.dicom.planes import Plane, image_type, planes_of, read_dataset, text
from nnunet_emf.images.dicom.stacks import (
    LeftOut,
    Stack,
    by_slice,
    grouped,
    heights,
    is_complete,
    parallel_groups,
    sort_series,
)
from nnunet_emf.images.failures import reading
from nnunet_emf.images.formats import is_dicom
from nnunet_emf.system.files import list_files

_SEGMENTATION_KINDS = {"1.2.840.10008.5.1.4.1.1.66.4": "SEG", "1.2.840.10008.5.1.4.1.1.66.7": "SEG"}
_SEGMENTATION_KINDS["1.2.840.10008.5.1.4.1.1.481.3"] = "RTSTRUCT"


@dataclass(frozen=True)
class Series:
    """One scan, which `read_image(series.files)` reads. A cine may join several of the scanner's series."""

    uids: tuple[str, ...]
    patient: str
    study: str
    frame_of_reference: str
    modality: str
    description: str
    number: str
    is_mosaic: bool
    stack: Stack = field(repr=False)

    @property
    def planes(self) -> list[Plane]:
        return [plane for frames in self.stack for plane in frames]

    @property
    def files(self) -> list[Path]:
        return list(dict.fromkeys(plane.file for plane in self.planes))

    @property
    def folder(self) -> Path:
        return Path(os.path.commonpath([file.parent for file in self.files]))

    @property
    def location(self) -> Path:
        """What a message names: the one file, or the folder."""
        return self.folder if len(self.files) > 1 else self.files[0]

    @property
    def frames(self) -> int:
        return len(self.stack[0])

    @property
    def is_picture(self) -> bool:
        """Whether it has no place in the patient, as an X-ray, an ultrasound frame or a screenshot."""
        return not self.stack[0][0].position

    @property
    def problem(self) -> str | None:
        """Why it cannot be read."""
        if self.is_mosaic:
            return f"{self.location}: is a Siemens mosaic, with many slices in one image; convert it with dcm2niix"
        if not is_complete(self.stack):
            counts = [len(frames) for frames in self.stack]
            return f"{self.location}: its slices have {min(counts)} to {max(counts)} frames each; are files missing?"
        times = {(plane.phase, plane.acquisition) for plane in self.planes}
        if len(self.stack) == len(times) == 1 < self.frames and self.modality != "MR":
            return f"{self.location}: its {self.frames} images give one position and no times, so have no order"
        return None

    @property
    def remark(self) -> str | None:
        """What the user should know of a scan that is read: a wide gap may be a file that was lost."""
        gaps = np.diff(heights([frames[0] for frames in self.stack]))
        if len(gaps) and gaps.max() > 1.1 * gaps.min():
            return f"{self.location}: its slices are unevenly spaced, {gaps.min():.3g} to {gaps.max():.3g} mm apart"
        return None


@dataclass(frozen=True)
class SegmentationFile:
    """A DICOM-SEG or RTSTRUCT file, which `read_segments` reads."""

    file: Path
    kind: str
    patient: str
    study: str
    frame_of_reference: str
    description: str
    series_uids: tuple[str, ...]
    """The series that it was drawn on, where it says so."""

    def refers_to(self, series: Series) -> bool:
        if self.series_uids:
            return not set(self.series_uids).isdisjoint(series.uids)
        return bool(self.frame_of_reference) and self.frame_of_reference == series.frame_of_reference


@dataclass
class DicomContent:
    series: list[Series] = field(default_factory=list)
    segmentations: list[SegmentationFile] = field(default_factory=list)
    left_out: LeftOut = field(default_factory=dict)
    """Sound files that are part of no scan, each with the reason."""
    damaged: dict[Path, str] = field(default_factory=dict)
    """Files whose header cannot be read, each with a message that names it."""


def segmentation_kind(dataset: Dataset) -> str | None:
    return _SEGMENTATION_KINDS.get(text(dataset, "SOPClassUID"))


def _segmentation(path: Path, dataset: Dataset, kind: str) -> SegmentationFile:
    references = dataset.get("ReferencedFrameOfReferenceSequence") or []
    studies = [study for each in references for study in each.get("RTReferencedStudySequence") or []]
    series = [each for study in studies for each in study.get("RTReferencedSeriesSequence") or []]
    series += dataset.get("ReferencedSeriesSequence") or []
    return SegmentationFile(
        file=path,
        kind=kind,
        patient=text(dataset, "PatientID"),
        study=text(dataset, "StudyInstanceUID"),
        frame_of_reference=text((*references, dataset)[0], "FrameOfReferenceUID"),
        description=text(dataset, "SeriesDescription"),
        series_uids=tuple(uid for each in series if (uid := text(each, "SeriesInstanceUID"))),
    )


def _file_as_series(path: Path, dataset: Dataset) -> Series:
    return Series(
        uids=(text(dataset, "SeriesInstanceUID"),),
        patient=text(dataset, "PatientID"),
        study=text(dataset, "StudyInstanceUID"),
        frame_of_reference=text(dataset, "FrameOfReferenceUID"),
        modality=text(dataset, "Modality").upper(),
        description=text(dataset, "SeriesDescription"),
        number=text(dataset, "SeriesNumber"),
        is_mosaic="MOSAIC" in image_type(dataset),
        stack=[planes_of(path, dataset)],
    )


def _add_file(path: Path, content: DicomContent) -> None:
    dataset = read_dataset(path, with_pixels=False)
    sop_class = UID(text(dataset, "SOPClassUID") or text(dataset.file_meta, "MediaStorageSOPClassUID"))
    if kind := segmentation_kind(dataset):
        content.segmentations.append(_segmentation(path, dataset, kind))
    elif dataset.get("Rows") and dataset.get("Columns") and "Spectroscopy" not in sop_class.name:
        content.series.append(_file_as_series(path, dataset))
    elif not sop_class or "Image Storage" in sop_class.name:
        raise UserError(f"{path}: is DICOM, but truncated or without an image")
    elif "Directory" in sop_class.name:
        content.left_out[path] = "is an index of DICOM files, not an image"
    else:
        content.left_out[path] = f"is not an image, but {sop_class.name.removesuffix(' Storage')}"


def _join_folders(files: list[Series]) -> list[list[Series]]:
    """Discs spread a series over folders. But where its numbers repeat, the folders hold copies or other scans."""
    folders = grouped(files, lambda each: each.stack[0][0].file.parent)
    numbers = [{each.stack[0][0].instance for each in folder} for folder in folders]
    return [files] if sum(map(len, numbers)) == len(set().union(*numbers)) else folders


def _sort_files(files: list[Series], left_out: LeftOut) -> list[Series]:
    """From the files of one series."""
    is_mosaic = any(each.is_mosaic for each in files)
    by_file = {each.stack[0][0].file: each for each in files}
    stacks = sort_series([plane for each in files for plane in each.planes], left_out)
    return [replace(by_file[stack[0][0].file], stack=stack, is_mosaic=is_mosaic) for stack in stacks]


def _is_cine_slice(series: Series) -> bool:
    return len(series.stack) == 1 and series.frames > 1 and not series.is_picture and not series.is_mosaic


def _join_cine(slices: list[Series], left_out: LeftOut) -> list[Series]:
    """Of a slice that was taken twice, the later stays: it is repeated when the first breath-hold failed."""
    series_of = {each.stack[0][0]: each for each in slices}
    places = [[series_of[plane] for plane in place] for place in by_slice(list(series_of))]
    if len(places) == 1:
        return slices
    if 2 * len(places) <= len(slices) and len(kinds := grouped(slices, lambda each: each.description)) > 1:
        return [series for kind in kinds for series in _join_cine(kind, left_out)]
    kept = []
    for place in places:
        *earlier, last = sorted(place, key=lambda each: each.number.zfill(12))
        left_out |= {
            file: "is a slice of a cine that a later series repeats" for each in earlier for file in each.files
        }
        kept.append(last)
    uids = tuple(dict.fromkeys(uid for each in kept for uid in each.uids))
    return [replace(kept[0], uids=uids, stack=[each.stack[0] for each in kept])]


def _join_cines(found: list[Series], left_out: LeftOut, levels_up: int) -> list[Series]:
    """Cardiac scanners write a series for each slice, into one folder or into a folder each."""

    def study_of(series: Series) -> tuple[object, ...]:
        folder = series.folder.parent if levels_up else series.folder
        return folder, series.patient, series.study, series.frames, series.stack[0][0].contrast[1:]

    joined = [series for series in found if not _is_cine_slice(series)]
    for study in grouped(filter(_is_cine_slice, found), study_of):
        for slices in parallel_groups(study, lambda series: series.stack[0][0]):
            joined += _join_cine(slices, left_out)
    return joined


def _aside(series: Series) -> str | None:
    """Why a series is not what a study was made for."""
    if all(plane.is_localiser for plane in series.planes):
        return "is a localiser"
    if series.modality == "RTDOSE":
        return "is a dose, not a scan"
    return "is a picture beside the study's scans" if series.is_picture else None


def _without_asides(found: list[Series], left_out: LeftOut) -> list[Series]:
    scans = [series for series in found if not _aside(series)]
    studies, folders = {series.study for series in scans}, {series.folder for series in scans}
    kept = []
    for series in found:
        if (reason := _aside(series)) and (series.study in studies or series.folder in folders):
            left_out |= dict.fromkeys(series.files, reason)
        else:
            kept.append(series)
    return kept


def list_dicom_headers(files: Iterable[Path]) -> DicomContent:
    """With each image file as a series of its own."""
    content = DicomContent()
    for path in files:
        try:
            with reading(path):
                _add_file(path, content)
        except UserError as error:
            content.damaged[path] = str(error)
    return content


def list_dicom_files(files: Sequence[Path]) -> DicomContent:
    content = list_dicom_headers(files)
    found = []
    for same_uid in grouped(content.series, lambda each: (each.patient, each.study, each.uids)):
        for members in _join_folders(same_uid):
            try:
                with reading(members[0].folder):
                    found += _sort_files(members, content.left_out)
            except UserError as error:
                content.damaged[members[0].files[0]] = str(error)
    for levels_up in (0, 1):
        found = _join_cines(found, content.left_out, levels_up)
    found = _without_asides(found, content.left_out)
    content.series = sorted(found, key=lambda series: (series.folder, series.uids, min(series.files)))
    return content


def list_dicom(folder: Path) -> DicomContent:
    """The DICOM files at any depth below a folder. Files of other formats are passed over."""
    return list_dicom_files([file for file in list_files(folder) if is_dicom(file)])
