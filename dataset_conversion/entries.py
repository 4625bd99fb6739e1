"""Lists the images and the masks among the user's files."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from nnunet_emf.dataset_conversion.cases import Entry
from nnunet_emf.dataset_conversion.name_rules import MASK_WORD, folded
from nnunet_emf.images.photos import PHOTO_ENDINGS, UNREADABLE_ENDINGS
from nnunet_emf.images.volumes import VOLUME_ENDINGS
from nnunet_emf.system.files import list_files, split_ending

PICTURES, VOLUMES = PHOTO_ENDINGS, VOLUME_ENDINGS
_NAMES_A_MASK = re.compile(rf"(?<![a-z]){MASK_WORD}(?![a-z])")


@dataclass
class Found:
    images: list[Entry] = field(default_factory=list)
    masks: list[Entry] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def find_entries(images: Path, masks: Path, endings: tuple[str, ...]) -> Found:
    images, masks = images.resolve(), masks.resolve()
    found = Found()
    for file in sorted({*list_files(images), *list_files(masks)}):
        if endings == PICTURES and file.suffix.lower() in (*UNREADABLE_ENDINGS, ".dcm"):
            found.problems.append(f"{file}: has a format that cannot be read; save it as PNG")
        if split_ending(file)[1] not in endings:
            continue
        if images == masks:
            is_mask = bool(_NAMES_A_MASK.search(folded(Entry.of(file, masks).name)))
        else:
            is_mask = file.is_relative_to(masks) and not (file.is_relative_to(images) and images.is_relative_to(masks))
        (found.masks if is_mask else found.images).append(Entry.of(file, masks if is_mask else images))
    return found
