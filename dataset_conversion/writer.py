"""Writes a checked source as a raw data set, whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image

from nnunet_emf.dataset_conversion.cases import Case, Source, case_name
from nnunet_emf.dataset_conversion.patients import with_copies_joined, with_patients
from nnunet_emf.dataset_conversion.splits import FOLDS, make_splits
from nnunet_emf.errors import UserError, listing
from nnunet_emf.host import folders
from nnunet_emf.images.overlay import contact_sheet, overlay
from nnunet_emf.system.files import write_json
from nnunet_emf.system.machine import map_in_threads
from nnunet_emf.system.progress import progress_bar

SHEET_CASES = 100
SHEET_NAME = "contact_sheet.png"


def check_id(dataset_id: int, overwrite: bool) -> None:
    folders.folder(folders.RAW)
    if not 0 < dataset_id < 1000:
        raise UserError(f"--id must be between 1 and 999, not {dataset_id}.")
    taken = folders.folders_with_id(dataset_id)
    if taken and not overwrite:
        raise UserError(
            listing(f"Id {dataset_id} is taken. Choose another --id, or replace it with --overwrite:", map(str, taken))
        )


def _outdated(target: Path, dataset_id: int, source: Source) -> list[Path]:
    """The folders that --overwrite removes: the raw set and what was preprocessed from it, never trained models."""
    results = folders.folder(folders.RESULTS) if os.environ.get(folders.RESULTS) else None
    outdated = []
    for path in folders.folders_with_id(dataset_id):
        if path.parent != results:
            outdated.append(path)
        elif path.name != target.name or path.parent == target.parent:
            raise UserError(f"{path} holds models under id {dataset_id}. Move it away, or choose another --id.")
        else:
            source.corrections.append(f"the models in {path} were kept; they were trained on the replaced data")
    parents = {file.resolve().parent for case in source.cases for file in case.files}
    for path in outdated:
        if any(parent.is_relative_to(path.resolve()) for parent in parents):
            raise UserError(f"The source lies in {path}, which --overwrite would remove. Choose another --id.")
    return outdated


@contextmanager
def _staged(target: Path, outdated: list[Path]) -> Iterator[Path]:
    """A hidden folder that takes the place of `target` when the block succeeds."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".converting-", dir=target.parent) as scratch:
        staging = Path(scratch, "new")
        staging.mkdir()
        yield staging
        for path in outdated:
            if path.parent != target.parent:
                shutil.rmtree(path)
        moved = []
        try:
            for path in outdated:
                if path.parent == target.parent:
                    moved.append(path)
                    path.rename(Path(scratch, path.name))
            staging.rename(target)
        except BaseException:
            for path in moved:
                if not path.exists():
                    Path(scratch, path.name).rename(path)
            raise


def _count_labels(labels: np.ndarray, classes: int) -> np.ndarray:
    counts = np.bincount(labels[labels > 0], minlength=classes)
    counts[0] = labels.size - counts.sum()
    return counts


def _write_cases(source: Source, folder: Path) -> tuple[np.ndarray, list[str]]:
    """Writes the cases and the contact sheet. Returns the training voxels of each label, and each case's checksum."""
    labelled = [case.name for case in source.cases if case.masks]
    spread = {labelled[int(index)] for index in np.linspace(0, len(labelled) - 1, SHEET_CASES)}
    classes = len(source.labels)

    def write(case: Case) -> tuple[np.ndarray, str, Image.Image | None]:
        images, labels = (folder / f"{kind}{'Ts' if case.is_test else 'Tr'}" for kind in ("images", "labels"))
        images.mkdir(exist_ok=True)
        if case.masks:
            labels.mkdir(exist_ok=True)
        channels = [images / f"{case.name}_{index:04d}{source.file_ending}" for index in range(len(source.channels))]
        written = source.write(case, channels, labels / f"{case.name}{source.file_ending}")
        counts = np.zeros(classes, np.int64)
        if written.labels is not None and not case.is_test:
            counts += _count_labels(written.labels, classes)
        shown = case.name in spread or case.name in source.highlights
        return counts, written.checksum, overlay(*written.preview(), side=160) if written.preview and shown else None

    total, checksums, tiles = np.zeros(classes, np.int64), [], []
    results = progress_bar(map_in_threads(write, source.cases), "Writing", total=len(source.cases))
    for (counts, checksum, tile), case in zip(results, source.cases, strict=True):
        total += counts
        checksums.append(checksum)
        if tile is not None:
            tiles.append((case.name, tile))
    tiles.sort(key=lambda tile: tile[0] not in source.highlights)
    contact_sheet(tiles).save(folder / SHEET_NAME, compress_level=1)
    return total, checksums


def _write_descriptions(source: Source, training: list[Case], folder: Path) -> None:
    description = {
        "name": source.name,
        **source.credit,
        "channel_names": dict(enumerate(source.channels)),
        "labels": source.labels,
        **({"label_values": source.label_values} if source.label_values else {}),
        "numTraining": len(training),
        "file_ending": source.file_ending,
        "overwrite_image_reader_writer": "EMFImageIO",
    }
    write_json(folder / "dataset.json", description)
    # Not in dataset.json, which nnU-Net copies into every model that is shared.
    cases = {
        case.name: {"patient": case.patient, "group": case.group, "test": case.is_test, **case.details}
        for case in source.cases
    }
    write_json(folder / "cases.json", cases)
    if splits := make_splits(training):
        write_json(folder / "splits_final.json", splits)


def convert(source: Source, dataset_id: int, overwrite: bool = False) -> str:
    """Checks and writes the data set. Returns a summary for the user."""
    check_id(dataset_id, overwrite)
    target = folders.folder(folders.RAW) / f"Dataset{dataset_id:03d}_{case_name(source.name)}"
    outdated = _outdated(target, dataset_id, source)
    source.check()
    states_patients = all(case.patient for case in source.cases)
    source.cases, notes = with_patients(source.cases, source.patient_pattern)
    with _staged(target, outdated) as staging:
        counts, checksums = _write_cases(source, staging)
        if not states_patients:
            source.cases, copies = with_copies_joined(source.cases, checksums)
            notes += copies
        training = [case for case in source.cases if not case.is_test]
        _write_descriptions(source, training, staging)

    patients, testing = len({case.patient for case in training}), len(source.cases) - len(training)
    lines = [
        f"Wrote {target}",
        f"Cases: {len(training)} for training from {patients} patients, {testing} for testing",
        *source.findings,
        *notes,
        listing("Classes:", (f"{n} {name}: {counts[n] / counts.sum():.2%}" for name, n in source.labels.items())),
        listing("Corrected:", source.corrections or ["nothing"]),
        f"Look at the masks in {target / SHEET_NAME}",
        f"Next: nnunet-emf run {dataset_id} --net emf{' --folds all' if patients == 1 else ''}",
    ]
    if patients < FOLDS:
        lines.insert(2, f"That is too few patients for {FOLDS} different folds.")
    return "\n".join(lines)
