"""Sets of 2D pictures with masks, BioHit's tongue photographs among them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from nnunet_emf.dataset_conversion.cases import LABELS_NOTE, Case, Source, Written, case_name, checksum, read_both
from nnunet_emf.dataset_conversion.classes import Contents
from nnunet_emf.dataset_conversion.declared_classes import Declaration
from nnunet_emf.dataset_conversion.layouts import Folders, find_layout
from nnunet_emf.dataset_conversion.mask_alignment import Look, find_turn, settle_inverted, thumbnail
from nnunet_emf.dataset_conversion.mask_values import WHITE, describe, read_picture_mask
from nnunet_emf.dataset_conversion.pairing import CHOOSE_FILES, Pair
from nnunet_emf.dataset_conversion.picture_channels import Channels, as_preview, common_channels, exif_orientation
from nnunet_emf.errors import UserError, some_of
from nnunet_emf.images.channels import as_volume
from nnunet_emf.images.formats import read_image, write_image
from nnunet_emf.images.photos import turn_upright
from nnunet_emf.system.files import list_files

_TONGUE_LAYOUTS = (("dataset", "groundtruth/mask"), ("images", "masks"), ("images", "labels"))


@dataclass(frozen=True)
class _MaskLook:
    contents: Contents
    look: Look
    turn: int
    """The EXIF orientation that sets the mask upright on its photograph."""
    checksum: str


@dataclass(frozen=True)
class _Finding:
    channels: Channels
    was_turned: bool
    mask: _MaskLook | None = None


@dataclass(kw_only=True)
class PhotoSource(Source):
    channels: list[str] = field(default_factory=list)
    labels: dict[str, int] = field(default_factory=dict)
    file_ending: str = ".png"
    object_name: str = "foreground"
    declaration: Declaration = field(default_factory=Declaration)
    inverted: Sequence[str] | None = None
    """The cases whose masks are inverted; None to find them."""

    def _inspect(self, case: Case) -> _Finding:
        image = case.images[0]
        photo, mask = read_both(
            lambda: read_image(image.files, as_picture=True),
            lambda: read_picture_mask(case.masks[0].path) if case.masks else None,
        )
        self.remember(case, photo.voxels.transpose(1, 2, 3, 0))
        orientation = exif_orientation(image.path)
        finding = _Finding(Channels.of(image.files, photo), orientation != 1)
        if mask is None:
            return finding
        path, preview = case.masks[0].path, as_preview(photo)
        small = thumbnail(preview)
        turn = find_turn(mask, orientation, preview.size, small)
        if turn is None:
            height, width = mask.values.shape
            raise UserError(
                f"{path}: has size {width} x {height}, but {image.path} has {preview.width} x {preview.height}"
            )
        look = Look.of(turn_upright(mask.values, turn) != 0, small)
        return replace(finding, mask=_MaskLook(Contents.of_picture(path, mask), look, turn, checksum(mask.values)))

    def _settle_classes(self, masks: Sequence[Contents]) -> None:
        self.classes = self.declaration.classes(masks, self.object_name)
        self.labels = self.classes.labels
        if len(self.labels) > WHITE + 1:
            raise UserError(f"The masks hold {len(self.labels)} different values; are they images? The limit is 256.")
        changes = sorted(self.classes.label_of.items())
        if any(value != label for value, label in changes):
            told = some_of((f"{describe(value)} is {label}" for value, label in changes), 20)
            self.corrections.append(f"mask values made labels: {told}")

    def check(self) -> None:
        findings = dict(zip((case.name for case in self.cases), self.survey(self._inspect), strict=True))
        masks = {name: finding.mask for name, finding in findings.items() if finding.mask}
        channels = common_channels({case.images[0].path: findings[case.name].channels for case in self.cases})
        self.channels, self.file_ending = channels.names, channels.ending
        self._settle_classes([mask.contents for mask in masks.values()])
        assert self.classes is not None
        looks = {name: mask.look for name, mask in masks.items()}
        self.highlights = set(settle_inverted(looks, self.classes, self.inverted))
        for case in self.cases:  # The report reads the same masks again.
            if mask := masks.get(case.name):
                is_inverted = case.name in self.highlights
                case.details.update(mask_checksum=mask.checksum, mask_turn=mask.turn, mask_inverted=is_inverted)
        applied = {
            "grey photograph made RGB": [
                n for n, each in findings.items() if each.channels.count == 1 < channels.count
            ],
            "photograph turned upright by its EXIF tag": [name for name, each in findings.items() if each.was_turned],
            "mask turned with its photograph": [name for name, mask in masks.items() if mask.turn != 1],
            "soft or lossy mask split at half its brightness": [n for n, m in masks.items() if m.contents.is_lossy],
        }
        self.corrections += [f"{text}: {some_of(names)}" for text, names in applied.items() if names]
        if self.highlights:
            self.corrections.append(f"inverted masks put right: {', '.join(sorted(self.highlights))}")

    def write(self, case: Case, images: list[Path], label: Path) -> Written:
        assert self.classes is not None
        photo = read_image(case.images[0].files, len(self.channels), as_picture=True)
        write_image(images[0], photo)
        if not case.masks:
            return Written()
        values = read_picture_mask(case.masks[0].path).values
        labels = self.classes.apply(turn_upright(values, int(case.details["mask_turn"])))
        if case.name in self.highlights:
            labels = 1 - labels
        write_image(label, as_volume(labels), LABELS_NOTE)
        return Written(labels, lambda: (as_preview(photo), labels))


def _as_cases(pair: Pair, is_test: bool, problems: list[str]) -> list[Case]:
    images = list(pair.images)
    if len(images) > 1 and all(re.fullmatch(r"\d{4}", image.role) for image in images):  # nnU-Net's channels
        files = tuple(image.path for image in images)
        images = [replace(images[0], files=files, name=images[0].name.removesuffix(f"_{images[0].role}"))]
    if len(images) > 1:
        problems.append(f"{pair.masks[0].path}: has several images: {pair}. {CHOOSE_FILES}")
    elif len(pair.masks) > 1:
        problems.append(f"{images[0].path}: has several masks: {pair}. {CHOOSE_FILES}")
    return [
        Case(case_name(image.name), (image,), pair.masks[:1], is_test=is_test, details={"source": image.shown})
        for image in images
    ]


def find_photos(folders: Folders, name: str) -> PhotoSource:
    layout = find_layout(folders, pictures=True)
    cases = [case for pair in layout.training for case in _as_cases(pair, False, layout.problems)]
    cases += [case for pair in layout.testing for case in _as_cases(pair, True, layout.problems)]
    return PhotoSource(name=name, cases=cases, problems=layout.problems, findings=layout.notes)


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
