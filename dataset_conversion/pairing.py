"""Matching photographs with their masks by name."""

import re
import unicodedata
from collections import defaultdict
from pathlib import Path

from nnunet_emf.dataset_conversion.cases import Case, case_name, patient_of
from nnunet_emf.images.photos import PHOTO_ENDINGS, UNREADABLE_ENDINGS
from nnunet_emf.system.files import list_files, split_ending

_MASK_WORD = r"(?:masks?|seg(?:mentation)?|labels?|gt|annotation)"
_MASK_MARK = re.compile(rf"[-_. ]{_MASK_WORD}$|(?:^|(?<=/)){_MASK_WORD}[-_. ]?")
_IMAGE_MARK = re.compile(r"[-_. ](?:0000|image|img|photo)$|(?:^|(?<=/))(?:image|img|photo)[-_. ]?")


def _stem(path: Path, folder: Path) -> str:
    return path.relative_to(folder).with_name(split_ending(path)[0]).as_posix()


def _by_name(files: list[Path], folder: Path) -> dict[str, list[Path]]:
    named = defaultdict(list)
    for file in files:
        # macOS stores an accent as a second character; Windows ignores case.
        named[unicodedata.normalize("NFC", _stem(file, folder)).casefold()].append(file)
    return named


def _plain(name: str) -> str:
    """Without the picture ending that some tools keep, as in photo.jpg.png."""
    stem, ending = split_ending(Path(name))
    return name[: -len(ending)] if stem and ending in PHOTO_ENDINGS else name


def pair_files(images: Path, masks: Path, group: str | None) -> tuple[list[Case], list[str]]:
    """The cases, and a line for each file that has no partner or several."""
    images, masks = images.resolve(), masks.resolve()
    everything = {*list_files(images), *list_files(masks)}
    problems = [
        f"{f}: has a format that cannot be read; save it as PNG"
        for f in sorted(everything)
        if f.suffix.lower() in (*UNREADABLE_ENDINGS, ".dcm")
    ]
    pictures = sorted(file for file in everything if file.suffix.lower() in PHOTO_ENDINGS)

    def is_mask(file: Path) -> bool:
        if images == masks:
            return bool(_MASK_MARK.search(_stem(file, masks).casefold()))
        return file.is_relative_to(masks) and not (file.is_relative_to(images) and images.is_relative_to(masks))

    photos = _by_name([file for file in pictures if not is_mask(file)], images)
    loose = defaultdict(list)
    for name in photos:
        loose[case_name(_IMAGE_MARK.sub("", name))].append(name)

    masks_of: dict[str, list[Path]] = defaultdict(list)
    for name, files in _by_name([file for file in pictures if is_mask(file)], masks).items():
        bare = _plain(_MASK_MARK.sub("", name))
        owners = [each for each in (name, bare) if each in photos][:1] or loose[case_name(_IMAGE_MARK.sub("", bare))]
        if len(owners) == 1:
            masks_of[owners[0]] += files
        else:
            problems += [f"{file}: has {'several images' if owners else 'no image'}" for file in files]

    cases = []
    for name, files in photos.items():
        if len(masks_of[name]) > 1:
            problems.append(f"{files[0]}: has several masks: {' and '.join(map(str, masks_of[name]))}")
        for file in files:
            if not masks_of[name]:
                problems.append(f"{file}: has no mask")
            stem = _stem(file, images)
            details = {"source": file.relative_to(images).as_posix()}
            cases.append(
                Case(case_name(stem), file, next(iter(masks_of[name]), None), patient_of(stem, group), details=details)
            )
    return cases, problems
