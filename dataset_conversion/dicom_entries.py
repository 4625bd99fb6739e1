"""DICOM series and segmentations as the entries of a set, paired by what their headers say."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from nnunet_emf.dataset_conversion.cases import Entry
from nnunet_emf.dataset_conversion.pairing import Pair, Pairing, pair_by_name
from nnunet_emf.errors import some_of

if TYPE_CHECKING:
    from nnunet_emf.images.dicom.listing import SegmentationFile, Series


@dataclass(frozen=True)
class DicomEntries:
    entries: list[Entry] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def is_segmentation(entry: Entry) -> bool:
    return hasattr(entry.dicom, "refers_to")


def _series_entries(found: Sequence[Series], root: Path) -> list[Entry]:
    """A series is called after its folder. Those that share one are told apart by patient, description or number."""
    neighbours = defaultdict(list)
    for series in found:
        neighbours[series.location].append(series)
    entries = []
    for location, together in neighbours.items():
        several_patients = len({series.patient for series in together}) > 1
        per_patient = Counter(series.patient for series in together)
        per_description = Counter((series.patient, series.description) for series in together)
        for place, series in enumerate(together, 1):
            parts = [Entry.of(location, root).name] if location != root else []
            parts += [series.patient] if several_patients or not parts else []
            parts += [series.description] if per_patient[series.patient] > 1 else []
            parts += [str(place)] if per_description[series.patient, series.description] > 1 else []
            entries.append(Entry(tuple(series.files), "/".join(filter(None, parts)) or root.name, dicom=series))
    return entries


def list_dicom_entries(files: Sequence[Path], root: Path) -> DicomEntries:
    if not files:
        return DicomEntries()
    from nnunet_emf.images.dicom.listing import list_dicom_files  # pydicom is slow to import

    content = list_dicom_files(files)
    segmentations = [replace(Entry.of(each.file, root), dicom=each) for each in content.segmentations]
    reasons = defaultdict(list)
    for file, reason in content.left_out.items():
        reasons[reason].append(file.relative_to(root).as_posix())
    notes = [f"Left out, as each {reason}: {some_of(names, 3)}" for reason, names in reasons.items()]
    return DicomEntries([*_series_entries(content.series, root), *segmentations], list(content.damaged.values()), notes)


def _series(entry: Entry) -> Series:
    return cast("Series", entry.dicom)


def _drawn_on(images: Sequence[Entry], masks: Sequence[Entry]) -> dict[Entry, list[Entry]]:
    """Each series that segmentations refer to beyond doubt, with those."""
    by_uid = defaultdict(list)
    for image in images:
        for uid in {*_series(image).uids, _series(image).frame_of_reference} - {""}:
            by_uid[uid].append(image)
    masks_of = defaultdict(list)
    for mask in filter(is_segmentation, masks):
        header = cast("SegmentationFile", mask.dicom)
        named = {image for uid in header.series_uids or [header.frame_of_reference] for image in by_uid[uid]}
        if len(named) == 1:
            masks_of[named.pop()].append(mask)
    return masks_of


def _share_a_grid(first: Series, second: Series) -> bool:
    ends = [(first.stack[end][0], second.stack[end][0]) for end in (0, -1)]
    return len(first.stack) == len(second.stack) and all(
        one.shape == other.shape and np.allclose(one.position or 0, other.position or 0, atol=0.1)
        for one, other in ends
    )


def _with_sequences(masks_of: dict[Entry, list[Entry]], spare: dict[str, list[Entry]]) -> list[Pair]:
    """A study's other series are sequences, if every case has them under one description and on its grid."""
    offered = {
        image: [image, *(e for e in spare[_series(image).study] if _share_a_grid(_series(image), _series(e)))]
        for image in masks_of
    }
    counts = [Counter(_series(entry).description for entry in entries) for entries in offered.values()]
    everywhere = {description for description in counts[0] if all(each[description] == 1 for each in counts)}
    if not all(_series(image).description in everywhere for image in offered):
        everywhere = set()
    return [
        Pair(tuple(e for e in entries if e is image or _series(e).description in everywhere), tuple(masks_of[image]))
        for image, entries in sorted(offered.items(), key=lambda item: item[0].name)
    ]


def pair_scans(images: Sequence[Entry], masks: Sequence[Entry]) -> Pairing:
    """A DICOM segmentation goes with the series that it refers to, and everything else by name."""
    series = [image for image in images if image.dicom]
    masks_of = _drawn_on(series, masks)
    if not masks_of:
        return pair_by_name(images, masks)
    studies = {_series(image).study for image in masks_of} - {""}
    spare = defaultdict(list)
    for image in series:
        if image not in masks_of and _series(image).study in studies:
            spare[_series(image).study].append(image)
    pairs = _with_sequences(masks_of, spare)
    used = {entry for pair in pairs for entry in (*pair.images, *pair.masks)}
    rest = pair_by_name([e for e in images if e not in used], [e for e in masks if e not in used])
    beside = {image for entries in spare.values() for image in entries}
    notes = [f"Segmentations were paired with the series that they refer to, as in {pairs[0]}", *rest.notes]
    if unused := [image.name for image in rest.lone_images if image in beside]:
        notes.append(f"Left out, as other series of a segmented study: {some_of(unused, 3)}")
    lone_images = [image for image in rest.lone_images if image not in beside]
    return Pairing([*pairs, *rest.pairs], lone_images, rest.lone_masks, notes)
