"""Which scans a file or folder holds, and what their masks are called."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from nnunet_emf.errors import UserError
from nnunet_emf.images.dicom import is_dicom, list_series
from nnunet_emf.images.photos import PHOTO_ENDINGS, UNREADABLE_ENDINGS
from nnunet_emf.images.volumes import VOLUME_ENDINGS
from nnunet_emf.pipeline.spec import ModelSpec
from nnunet_emf.system.files import list_files, split_ending

_CHANNEL = re.compile(r"(.+)_(\d{4})")
_ONE_FILE_ENDINGS = {".nhdr": ".nrrd", ".mhd": ".mha"}


@dataclass(frozen=True)
class Job:
    files: list[Path]
    mask: Path
    problem: str | None = None

    def beside(self, suffix: str) -> Path:
        return self.mask.with_name(split_ending(self.mask)[0] + suffix)


def _mask_ending(ending: str) -> str:
    if ending in VOLUME_ENDINGS:
        return _ONE_FILE_ENDINGS.get(ending, ending)
    return ".png" if ending in (*PHOTO_ENDINGS, *UNREADABLE_ENDINGS) else ".nii.gz"


def _image_jobs(files: list[Path], target: Path, spec: ModelSpec) -> list[Job]:
    """nnU-Net's channel numbers are dropped, but only where they are channels: cameras number their files too."""
    scans = defaultdict(list)
    for file in files:
        stem, ending = split_ending(file)
        match = _CHANNEL.fullmatch(stem) if ending not in (".jpg", ".jpeg") else None
        scans[match[1] if match else file.name, ending].append((int(match[2]) if match else -1, file))
    jobs = []
    for (name, ending), members in scans.items():
        numbers = [number for number, _ in members]
        are_channels = numbers == [0] or (numbers == list(range(spec.channels)) and not spec.takes_colour)
        groups = (
            {name: [file for _, file in members]} if are_channels else {split_ending(f)[0]: [f] for _, f in members}
        )
        jobs += [Job(group, target / (stem + _mask_ending(ending))) for stem, group in groups.items()]
    return jobs


def _dicom_jobs(files: list[Path], target: Path, above: Path) -> list[Job]:
    """A series takes its folder's name, in `above`. A file that is a whole series keeps its own, in `target`."""
    series, name = list_series(files[0].parent), files[0].parent.name
    if strays := sorted(set(files) - {file for each in series for file in each}):
        return [Job(files, above / f"{name}.nii.gz", f"{strays[0]}: is DICOM, but damaged or not an image")]
    names = [f"{name}_series{number + 1}" for number in range(len(series))] if len(series) > 1 else [name]
    return [
        Job(each, above / f"{name}.nii.gz" if len(each) > 1 else target / f"{each[0].name.removesuffix('.dcm')}.nii.gz")
        for each, name in zip(series, names, strict=True)
    ]


def find_jobs(source: Path, output: Path, spec: ModelSpec) -> list[Job]:
    """Masks mirror the source's subfolders. A mask that would replace an input, or another mask, is a problem."""
    source, output = source.absolute(), output.resolve()
    if not source.exists():
        raise UserError(f"{source} does not exist.")
    if source.is_file():
        files, jobs = [source], _image_jobs([source], output, spec)
    else:
        source, by_folder, jobs = source.resolve(), defaultdict(list), []
        if source == output:
            raise UserError("The output folder is the input folder, where masks would replace or pass for images.")
        files = [f for f in list_files(source) if not (output.is_relative_to(source) and f.is_relative_to(output))]
        for file in files:
            by_folder[file.parent].append(file)
        for folder, members in by_folder.items():
            target = output / folder.relative_to(source)
            images = {
                f for f in members if split_ending(f)[1] in (*VOLUME_ENDINGS, *PHOTO_ENDINGS, *UNREADABLE_ENDINGS)
            }
            jobs += _image_jobs(sorted(images), target, spec)
            if slices := [f for f in members if f not in images and (f.suffix.lower() == ".dcm" or is_dicom(f))]:
                jobs += _dicom_jobs(slices, target, output if folder == source else target.parent)
    if not jobs:
        raise UserError(f"{source} holds no image.")

    inputs, sharing = {file.resolve() for file in files}, defaultdict(list)
    for job in jobs:
        sharing[str(job.mask).casefold()].append(job.files[0].name)

    def problem(job: Job) -> str | None:
        if job.mask.resolve() in inputs:
            return f"{job.files[0]}: its mask would replace the input {job.mask}"
        if len(names := sharing[str(job.mask).casefold()]) > 1:
            return f"{job.files[0]}: {' and '.join(names)} would both be written to {job.mask}"
        return job.problem

    return [Job(job.files, job.mask, problem(job)) for job in jobs]
