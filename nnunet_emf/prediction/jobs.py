"""Which scans a file or folder holds, and what their masks are called."""

import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

from nnunet_emf.errors import UserError, by_cause, listing
from nnunet_emf.images.formats import DICOM, format_of, header_of, is_dicom, known_ending, stem_of
from nnunet_emf.images.photos import UNREADABLE_ENDINGS, count_bands
from nnunet_emf.pipeline.spec import ModelSpec
from nnunet_emf.system.files import list_files, split_ending

_CHANNEL = re.compile(r"(.+)_(\d{4})")
_CAMERA_ENDINGS = (".jpg", ".jpeg")
_DOCUMENT_ENDINGS = (".json", ".txt", ".md", ".csv", ".tsv", ".cfg", ".xml", ".yaml", ".yml", ".log", ".bval", ".bvec")


@dataclass(frozen=True)
class Job:
    files: list[Path]
    mask: Path
    problem: str | None = None
    ending: str = ""
    """The mask's ending, where it was chosen and is not the usual one."""

    def beside(self, suffix: str) -> Path:
        stem = self.mask.name.removesuffix(self.ending) if self.ending else split_ending(self.mask)[0]
        return self.mask.with_name(stem + suffix)


@dataclass
class Work:
    jobs: list[Job] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    """What was left out or is unusual, as lines of the form "file: what about it"."""


@dataclass(frozen=True)
class _Mirror:
    """Masks mirror the source's subfolders."""

    source: Path
    output: Path
    spec: ModelSpec

    def mask(self, file: Path, stem: str | None = None) -> Path:
        ending = format_of(file).volume_mask
        if self.spec.takes_pictures or ending is None:
            ending = ".png"
        name = (stem or stem_of(file)) + (ending or known_ending(file))
        return self.output / file.parent.relative_to(self.source) / name

    def series_mask(self, folder: Path, suffix: str) -> Path:
        """A series takes its folder's name, and its folder's place."""
        above = self.output if folder == self.source else self.output / folder.parent.relative_to(self.source)
        return above / f"{folder.name}{suffix}{DICOM.volume_mask}"


def _are_channels(files: list[Path], numbers: list[int], spec: ModelSpec) -> bool:
    """Cameras number their files too, so the files must also make up just what the model takes."""
    if numbers != list(range(len(files))):
        return False
    if len(files) == 1 or (len(files) == spec.channels and not spec.takes_colour):
        return True
    return spec.takes_pictures and len(files) <= spec.channels == sum(map(count_bands, files))


def _image_jobs(files: list[Path], mirror: _Mirror) -> list[Job]:
    """nnU-Net's channel numbers are dropped, but only where they are channels."""
    jobs, numbered = [], defaultdict(list)
    for file in files:
        match = _CHANNEL.fullmatch(stem_of(file))
        if match and known_ending(file) not in _CAMERA_ENDINGS:
            numbered[file.parent, match[1], known_ending(file)].append((int(match[2]), file))
        else:
            jobs.append(Job([file], mirror.mask(file)))
    for (_, case, _), members in numbered.items():
        numbers, group = map(list, zip(*members, strict=True))
        if _are_channels(group, numbers, mirror.spec):
            jobs.append(Job(group, mirror.mask(group[0], case)))
        else:
            jobs += [Job([file], mirror.mask(file)) for file in group]
    return jobs


def _add_dicom(files: list[Path], mirror: _Mirror, work: Work) -> None:
    """A file that is a whole scan keeps its own name. For a picture model, every image file is one."""
    from nnunet_emf.images.dicom.listing import list_dicom_files, list_dicom_headers

    content = (list_dicom_headers if mirror.spec.takes_pictures else list_dicom_files)(files)
    left_out = content.left_out | {each.file: f"is a segmentation ({each.kind})" for each in content.segmentations}
    work.remarks += [f"{file}: {reason}; left out" for file, reason in sorted(left_out.items())]
    work.jobs += [Job([file], mirror.mask(file), problem) for file, problem in content.damaged.items()]
    by_folder = defaultdict(list)
    for series in content.series:
        by_folder[series.folder].append(series)
        work.remarks += filter(None, [series.remark])
    for folder, members in by_folder.items():
        for number, series in enumerate(members, 1):
            suffix = f"_series{number}" if len(members) > 1 else ""
            mask = mirror.series_mask(folder, suffix) if len(series.files) > 1 else mirror.mask(series.files[0])
            work.jobs.append(Job(series.files, mask, series.problem))


def _folder_work(files: list[Path], mirror: _Mirror) -> Work:
    work, images, dicom = Work(), [], []
    for file in files:
        if is_dicom(file):
            dicom.append(file)
        elif known_ending(file) or file.suffix.lower() in UNREADABLE_ENDINGS:
            images.append(file)
        elif file.suffix.lower() not in _DOCUMENT_ENDINGS and not header_of(file):
            work.remarks.append(f"{file}: is of no image format that can be read; left out")
    work.jobs += _image_jobs(images, mirror)
    if dicom:
        _add_dicom(dicom, mirror, work)
    work.jobs.sort(key=lambda job: job.files[0])
    return work


def _with_clashes(jobs: list[Job], files: list[Path]) -> list[Job]:
    """A mask that would replace an input, or another mask, is a problem."""
    inputs, sharing = {file.resolve() for file in files}, defaultdict(list)
    for job in jobs:
        if not job.problem:
            sharing[str(job.mask).casefold()].append(job.files[0].name)

    def clash(job: Job) -> str | None:
        if job.mask.resolve() in inputs:
            return f"{job.files[0]}: its mask would replace the input {job.mask}"
        if len(names := sharing[str(job.mask).casefold()]) > 1:
            return f"{job.files[0]}: {' and '.join(names)} would both be written to {job.mask}"
        return None

    return [replace(job, problem=job.problem or clash(job)) for job in jobs]


def find_work(source: Path, output: Path, spec: ModelSpec, mask_ending: str = "") -> Work:
    source, output = source.absolute(), output.resolve()
    if not source.exists():
        raise UserError(f"{source} does not exist.")
    if source.is_file():
        files = [source if is_dicom(source) else header_of(source) or source]
        work = Work(_image_jobs(files, _Mirror(source.parent, output, spec)))
    else:
        source = source.resolve()
        if source == output:
            raise UserError("The output folder is the input folder, where masks would replace or pass for images.")
        files = [f for f in list_files(source) if not (output.is_relative_to(source) and f.is_relative_to(output))]
        work = _folder_work(files, _Mirror(source, output, spec))
    if not work.jobs:
        raise UserError(listing(f"{source} holds no image.", by_cause(work.remarks)))
    if mask_ending:
        work.jobs = [replace(job, mask=job.beside(mask_ending), ending=mask_ending) for job in work.jobs]
    return Work(_with_clashes(work.jobs, files), work.remarks)
