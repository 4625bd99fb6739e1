"""Matching a set's images with its masks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from nnunet_emf.dataset_conversion.cases import Entry
from nnunet_emf.dataset_conversion.name_rules import WORD, Match, Words, best_pairings, folded
from nnunet_emf.errors import UserError, listing, some_of

CHOOSE_FILES = "Choose the files with patterns in quotes, as in --images 'DIR/*/ct.*' --masks 'DIR/*_first.*'"


@dataclass(frozen=True)
class Pair:
    """The images and masks of one case. Where there are several, each has its role."""

    images: tuple[Entry, ...]
    masks: tuple[Entry, ...]

    def __str__(self) -> str:
        return " with ".join(some_of(entry.shown for entry in side) for side in (self.images, self.masks))


@dataclass(frozen=True)
class Pairing:
    pairs: list[Pair]
    lone_images: list[Entry]
    lone_masks: list[Entry]
    notes: list[str]
    """The rule, for the user to check."""

    def problems(self) -> list[str]:
        return [
            *(f"{image.path}: has no mask" for image in self.lone_images),
            *(f"{mask.path}: has no image" for mask in self.lone_masks),
        ]


def _with_role(entry: Entry, role: Words) -> Entry:
    """Spelled as the name spells it."""
    spelling = {folded(word): word for word in WORD.findall(entry.name)}
    return replace(entry, role="_".join(spelling.get(word, word) for word in role))


def _as_pair(match: Match, images: Sequence[Entry], masks: Sequence[Entry]) -> Pair:
    return Pair(
        tuple(_with_role(images[index], role) for index, role in match.images.items()),
        tuple(_with_role(masks[index], role) for index, role in match.masks.items()),
    )


def pair_by_name(images: Sequence[Entry], masks: Sequence[Entry], spare_masks: bool = False) -> Pairing:
    """Stops where the names allow more than one pairing."""
    matches, *rivals = best_pairings([image.name for image in images], [mask.name for mask in masks], spare_masks)
    pairs = [_as_pair(match, images, masks) for match in matches]
    if rivals:
        first = {str(pair) for pair in pairs}
        second = {str(_as_pair(match, images, masks)) for match in rivals[0]}
        examples = [f"either {min(first - second or first)}", f"or {min(second - first or second)}"]
        raise UserError(listing(f"The names allow more than one pairing. {CHOOSE_FILES}, or rename them:", examples))
    paired_images = {index for match in matches for index in match.images}
    paired_masks = {index for match in matches for index in match.masks}
    return Pairing(
        pairs,
        [image for index, image in enumerate(images) if index not in paired_images],
        [mask for index, mask in enumerate(masks) if index not in paired_masks],
        [f"Files were paired by name, as in {pair}" for pair in pairs[:1]],
    )
