"""Sets of 2D pictures with masks, BioHit's tongue photographs among them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image

from nnunet_emf.dataset_conversion.cases import Case, Entry, Source, Written, case_name, checksum, read_all
from nnunet_emf.dataset_conversion.entries import PICTURES, find_entries
from nnunet_emf.dataset_conversion.mask_alignment import Look, find_inverted, outline_contrast, thumbnail
from nnunet_emf.dataset_conversion.mask_classes import Classes, Contents, declared_classes, infer_classes
from nnunet_emf.dataset_conversion.mask_values import Mask, read_mask
from nnunet_emf.dataset_conversion.pairing import CHOOSE_FILES, pair_by_name
from nnunet_emf.errors import UserError
from nnunet_emf.images.photos import as_rgb, open_picture, save_picture, turn_upright
from nnunet_emf.system.files import list_files

_TONGUE_LAYOUTS = (("dataset", "groundtruth/mask"), ("images", "masks"), ("images", "labels"))


@dataclass(frozen=True)
class _Pair:
    photo: Image.Image
    mask: Mask
    values: np.ndarray
    """The mask's values, upright like the photograph."""
    corrections: list[str]


def _read_photo(path: Path) -> tuple[Image.Image, int, str]:
    picture, orientation = open_picture(path)
    return as_rgb(picture, path), orientation, picture.mode


def _read_pair(image: Path, mask_path: Path) -> _Pair:
    (photo, orientation, mode), mask = read_all(lambda: _read_photo(image), lambda: read_mask(mask_path))
    # An editor that ignores EXIF draws the mask on the stored pixels.
    turns = [1, orientation] if mask.orientation == 1 != orientation else [1]
    fitting = [values for turn in turns if (values := turn_upright(mask.values, turn)).shape[::-1] == photo.size]
    if not fitting:
        height, width = mask.values.shape
        raise UserError(f"{mask_path}: has size {width} x {height}, but {image} has {photo.width} x {photo.height}")
    values, turned = fitting[0], mask.values.shape[::-1] != photo.size
    if len(fitting) == 2:
        small = thumbnail(photo)
        upright, stored = (outline_contrast(small, each != each[0, 0]) for each in fitting)
        turned = stored > 1.25 * upright
        values = fitting[turned]
    applied = {
        "photograph made RGB": mode != "RGB",
        "photograph turned upright by its EXIF tag": orientation != 1,
        "mask turned with its photograph": turned,
        "soft or lossy mask split at half its brightness": mask.was_soft,
    }
    return _Pair(photo, mask, values, [text for text, done in applied.items() if done])


@dataclass(kw_only=True)
class PhotoSource(Source):
    channels: list[str] = field(default_factory=lambda: ["R", "G", "B"])
    labels: dict[str, int] = field(default_factory=dict)
    file_ending: str = ".png"
    object_name: str = "foreground"
    declared_labels: Sequence[str] = ()
    inverted: Sequence[str] | None = None
    """The cases whose masks are inverted; None to find them."""
    _classes: Classes = field(init=False)

    @staticmethod
    def _inspect(case: Case) -> tuple[Contents, Look, list[str]] | None:
        if not case.masks:  # pairing has reported it; the file may have a second fault
            _read_photo(case.images[0].path)
            return None
        pair = _read_pair(case.images[0].path, case.masks[0].path)
        contents = Contents(case.masks[0].path, pair.mask.present, pair.mask.palette_indices)
        return contents, Look.of(thumbnail(pair.photo), pair.values != 0), pair.corrections

    def check(self) -> None:
        contents, looks, corrections = zip(*filter(None, self.survey(self._inspect)), strict=True)
        names = [case.name for case in self.cases]
        if self.declared_labels:
            self._classes = declared_classes(self.declared_labels, contents)
        else:
            self._classes = infer_classes(contents, self.object_name)
        self.labels = {name: label for label, name in enumerate(self._classes.names)}
        if any(value != label for value, label in self._classes.label_of.items()):
            self.corrections.append(f"mask values made labels: {self._classes}")
        for text in sorted(set().union(*corrections)):
            affected = [name for name, texts in zip(names, corrections, strict=True) if text in texts]
            more = f" and {len(affected) - 10} more" if len(affected) > 10 else ""
            self.corrections.append(f"{text}: {', '.join(affected[:10])}{more}")
        self.highlights = set(self._settle_inverted(names, looks))
        if self.highlights:
            self.corrections.append(f"inverted masks put right: {', '.join(sorted(self.highlights))}")

    def _settle_inverted(self, names: list[str], looks: Sequence[Look]) -> list[str]:
        binary = len(self.labels) == 2
        if self.inverted is None:
            on_black = [value for value, label in self._classes.label_of.items() if label == 0] == [0]
            return find_inverted(names, looks) if binary and on_black else []
        wanted = [case_name(name) for name in self.inverted]
        if unknown := sorted(set(wanted) - set(names)):
            raise UserError(f"--inverted takes the photographs' names without their endings, not {', '.join(unknown)}.")
        if wanted and not binary:
            raise UserError("--inverted needs masks with one class and background.")
        return wanted

    def write(self, case: Case, images: list[Path], label: Path) -> Written:
        pair = _read_pair(case.images[0].path, case.masks[0].path)
        labels = self._classes.apply(pair.values)
        if case.name in self.highlights:
            labels = 1 - labels
        save_picture(images[0], np.asarray(pair.photo))
        save_picture(label, labels)
        return Written(labels, lambda: (pair.photo, labels), checksum(np.asarray(pair.photo)))


def _case(image: Entry, masks: tuple[Entry, ...]) -> Case:
    return Case(case_name(image.name), (image,), masks, details={"source": image.shown})


def find_photos(images: Path, masks: Path, name: str) -> PhotoSource:
    found = find_entries(images, masks, PICTURES)
    pairing = pair_by_name(found.images, found.masks)
    problems = [*found.problems, *pairing.problems()]
    cases = [_case(image, ()) for image in pairing.lone_images]
    for pair in pairing.pairs:
        if len(pair.images) > 1:
            problems.append(f"{pair.masks[0].path}: has several images: {pair}. {CHOOSE_FILES}")
        elif len(pair.masks) > 1:
            problems.append(f"{pair.images[0].path}: has several masks: {pair}. {CHOOSE_FILES}")
        cases += [_case(image, pair.masks[:1]) for image in pair.images]
    return PhotoSource(name=name, cases=cases, problems=problems, findings=pairing.rule())


def tongue_folders(folder: Path) -> tuple[Path, Path]:
    """The folders of photographs and of masks. BioHit's groundtruth/images has the answer drawn on, and is not used."""
    below = {parent for file in list_files(folder) for parent in file.parents if parent.is_relative_to(folder)}
    named = {path.as_posix().lower(): path for path in below}
    for images, masks in _TONGUE_LAYOUTS:
        pairs = [[named.get((root / part).as_posix().lower()) for part in (images, masks)] for root in sorted(below)]
        found = [(first, second) for first, second in pairs if first and second]
        if len(found) == 1:
            return found[0]
    raise UserError(
        f"{folder} must hold one pair of dataset/ and groundtruth/mask/, or of images/ and masks/. "
        "Name any other two folders with --images and --masks."
    )
