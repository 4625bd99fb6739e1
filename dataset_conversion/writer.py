"""Writes a checked source as a raw data set, whole or not at all."""

import os
from collections.abc import Sequence
from itertools import count
from pathlib import Path

import numpy as np
from PIL import Image

from nnunet_emf.dataset_conversion.cases import Case, Source, case_name, with_own_test_names
from nnunet_emf.dataset_conversion.inferred_classes import ALL_EMPTY
from nnunet_emf.dataset_conversion.modality import channel_name
from nnunet_emf.dataset_conversion.patients import with_patients, with_test_patients
from nnunet_emf.dataset_conversion.raw_set import CASES_FILE, find_raw_set
from nnunet_emf.dataset_conversion.replacing import check_id, find_outdated, staged
from nnunet_emf.dataset_conversion.splits import Split, make_splits
from nnunet_emf.dataset_conversion.summary import describe_set, holders_of_classes, next_step
from nnunet_emf.errors import UserError, listing
from nnunet_emf.host import folders
from nnunet_emf.host.record import pin_records
from nnunet_emf.images.overlay import contact_sheet, overlay
from nnunet_emf.system.files import read_json, write_json
from nnunet_emf.system.machine import map_in_threads
from nnunet_emf.system.progress import progress_bar

SHEET_CASES = 100
SHEET_NAME = "contact_sheet.png"
SPLITS_FILE = "splits_final.json"


def _count_labels(labels: np.ndarray | None, classes: int) -> np.ndarray:
    if labels is None:
        return np.zeros(classes, np.int64)
    counts = np.bincount(labels[labels > 0], minlength=classes)
    counts[0] = labels.size - counts.sum()
    return counts


def _write_cases(source: Source, folder: Path) -> np.ndarray:
    """Writes the cases and the contact sheet. Returns each training case's voxels of each label."""
    labelled = [case.name for case in source.cases if case.masks]
    spread = {labelled[int(index)] for index in np.linspace(0, len(labelled) - 1, SHEET_CASES)}

    def write(case: Case) -> tuple[np.ndarray, Image.Image | None]:
        images, labels = (folder / f"{kind}{'Ts' if case.is_test else 'Tr'}" for kind in ("images", "labels"))
        images.mkdir(exist_ok=True)
        if case.masks:
            labels.mkdir(exist_ok=True)
        channels = [images / f"{case.name}_{index:04d}{source.file_ending}" for index in range(len(source.channels))]
        written = source.write(case, channels, labels / f"{case.name}{source.file_ending}")
        is_shown = case.name in spread or case.name in source.highlights
        tile = overlay(*written.preview(), side=160) if written.preview and is_shown else None
        return _count_labels(written.labels, len(source.labels)), tile

    rows, tiles = [], []
    results = progress_bar(map_in_threads(write, source.cases), "Writing", total=len(source.cases))
    for (counts, tile), case in zip(results, source.cases, strict=True):
        if not case.is_test:
            rows.append(counts)
        if tile is not None:
            tiles.append((case.name, tile))
    tiles.sort(key=lambda tile: tile[0] not in source.highlights)
    contact_sheet(tiles).save(folder / SHEET_NAME, compress_level=1)
    return np.array(rows)


def _write_description(source: Source, training: Sequence[Case], folder: Path) -> None:
    description = {
        "name": source.name,
        "channel_names": dict(enumerate(source.channels)),
        "labels": source.labels,
        **source.extras,
        "numTraining": len(training),
        "file_ending": source.file_ending,
        "overwrite_image_reader_writer": "EMFImageIO",
    }
    write_json(folder / "dataset.json", description)
    if source.classes:
        source.classes.save(folder)


def _write_patients(source: Source, splits: list[Split], folder: Path) -> None:
    """Not in dataset.json, which nnU-Net copies into every model that is shared."""
    cases = {
        case.name: {"patient": case.patient, "group": case.group, "test": case.is_test, **case.details}
        for case in source.cases
    }
    write_json(folder / CASES_FILE, cases)
    if splits:
        write_json(folder / SPLITS_FILE, splits)


def _check(source: Source, group: str | None, test_share: float | None = None) -> list[Case]:
    """Reads every file and finds the patients. Returns the training cases."""
    source.cases = with_own_test_names(source.cases)
    source.check()
    source.cases, notes = with_patients(source.cases, group, source.checksums)
    source.findings += notes
    if test_share:
        source.cases = with_test_patients(source.cases, test_share)
    return [case for case in source.cases if not case.is_test]


def _splits(source: Source, training: Sequence[Case], counts: np.ndarray) -> list[Split]:
    holders = list(holders_of_classes(source, training, counts).values())
    if not any(holders):
        raise UserError(ALL_EMPTY)
    return make_splits(training, holders)


def convert(
    source: Source, dataset_id: int, overwrite: bool = False, group: str | None = None, test_share: float | None = None
) -> str:
    """Checks and writes the data set. Returns a summary for the user."""
    check_id(dataset_id, overwrite)
    target = folders.folder(folders.RAW) / f"Dataset{dataset_id:03d}_{case_name(source.name)}"
    files = [*source.origins, *(file for case in source.cases for file in case.files)]
    outdated, models = find_outdated(target, dataset_id, files)
    training = _check(source, group, test_share)
    pin_records(target.name)
    with staged(target, outdated) as staging:
        counts = _write_cases(source, staging)
        _write_description(source, training, staging)
        _write_patients(source, _splits(source, training, counts), staging)

    kept = [f"the models in {path} were kept; they were trained on the replaced data" for path in models]
    lines = [
        f"Wrote {target}",
        *describe_set(source, training, counts),
        listing("Corrected:", [*kept, *source.corrections] or ["nothing"]),
        f"Look at the masks in {target / SHEET_NAME}",
        next_step(dataset_id, training),
    ]
    return "\n".join(lines)


def _set_aside(file: Path) -> str:
    names = (file.with_name(f"splits_earlier_{number}.json") for number in count(1))
    free = next(name for name in names if not name.exists())
    file.rename(free)
    return f"The earlier folds are now in {free}. Models that were trained on them do not fit the new ones."


def give_folds(dataset: str, overwrite: bool, group: str | None) -> str:
    """Checks a raw set, and adds only its patients and folds. Returns a summary for the user."""
    root = folders.folder(folders.RAW) / dataset
    source = find_raw_set(root)
    if misspelt := [name for name in source.channels if channel_name(name) == "CT" and name != name.strip()]:
        source.problems.append(f'{root / "dataset.json"}: nnU-Net does not know {misspelt[0]!r} for CT; write "CT"')
    training = _check(source, group)
    counts = np.array(list(map_in_threads(lambda c: _count_labels(source.read(c)[1], len(source.labels)), training)))
    splits = _splits(source, training, counts)
    places = [root, *([folders.folder(folders.PREPROCESSED) / dataset] if os.environ.get(folders.PREPROCESSED) else [])]
    stored = [place / SPLITS_FILE for place in dict.fromkeys(places) if (place / SPLITS_FILE).is_file()]
    others = [file for file in stored if read_json(file) != splits]
    if others and not overwrite:
        raise UserError(f"The files are sound, but {others[0]} holds other folds. Set them aside with --overwrite.")
    moved = [_set_aside(file) for file in others]
    _write_patients(source, splits, root)
    if splits and places[-1].is_dir():  # nnU-Net copies the folds only when it plans.
        write_json(places[-1] / SPLITS_FILE, splits)
    lines = [f"Checked {root}", *describe_set(source, training, counts), *moved]
    return "\n".join([*lines, next_step(folders.dataset_id(dataset), training)])
