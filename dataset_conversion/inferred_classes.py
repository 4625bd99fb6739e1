"""Which value or structure is which class, where the user has not said so."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from nnunet_emf.dataset_conversion.classes import (
    BACKGROUND,
    IGNORE,
    Classes,
    Contents,
    drawn_values,
    shared_palette,
    structure_key,
)
from nnunet_emf.dataset_conversion.mask_values import COLOUR, DEEP_WHITE, MAX_CLASS_NUMBER, WHITE, describe
from nnunet_emf.errors import UserError, listing, some_of

_MAX_CLASSES = 2000
_MAX_COVERED = 0.7
ALL_EMPTY = "Every mask is empty, so there is nothing to learn."


def _ask(reason: str, masks: Sequence[Contents], option: str, example: str = "a=100,255 b=#800000") -> UserError:
    holders = defaultdict(list)
    for mask in masks:
        for value in mask.values:
            holders[value].append(mask.path.name)
    lines = [f"{describe(value)} in {len(names)} masks, such as {names[0]}" for value, names in sorted(holders.items())]
    shown = lines if len(lines) <= 12 else [*lines[:8], f"and {len(lines) - 10} more values, up to", *lines[-2:]]
    return UserError(listing(f"{reason}. Say what the values mean, for example {option} {example}", shown))


def _void_value(numbers: set[int]) -> int | None:
    """Tools mark what was not labelled with -1 or with the largest value that fits, far from the labels."""
    if min(numbers) < 0:
        return min(numbers)
    *others, top = sorted(numbers)
    stands_apart = others and others[0] <= MAX_CLASS_NUMBER // 2 and others[-1] < min(top - 5, COLOUR)
    return top if top in (WHITE, DEEP_WHITE) and stands_apart else None


def classes_of_values(masks: Sequence[Contents], object_name: str, option: str) -> Classes:
    """Black is background, and every other value is a class, in the order of its palette index or value."""
    palette = shared_palette(masks)
    drawn = drawn_values(masks, {value for mask in masks if not mask.is_lossy for value in mask.values})
    meant = {value: drawn.get(value, value) for mask in masks for value in mask.values}
    number_of = {value: palette.get(meant[value], meant[value]) for value in sorted(meant)}
    objects = [{number_of[value] for value in mask.values} - {0} for mask in masks]
    numbers = set().union(*objects)
    if 0 not in number_of.values():
        raise _ask("No mask has black or 0 as its background", masks, option)
    if not numbers:
        return Classes([BACKGROUND], dict.fromkeys(number_of, 0))
    if len(numbers) > _MAX_CLASSES:
        raise _ask(f"The masks hold {len(numbers)} different values; are they images", masks, option)
    if len(numbers) > 1 and max(map(len, objects)) == 1:
        # No mask shows two of the values together, so they may be one object, saved by different tools.
        if numbers == {1, WHITE}:
            return Classes([BACKGROUND, object_name], {value: min(n, 1) for value, n in number_of.items()})
        if max(numbers) > MAX_CLASS_NUMBER:
            raise _ask("The masks mark their object with different values", masks, option)
    white_stands_alone = WHITE in numbers and all(each == {WHITE} for each in objects if WHITE in each)
    if white_stands_alone and any(n <= MAX_CLASS_NUMBER or n >= COLOUR for n in numbers):
        raise _ask("Some masks are black and white, while the others hold classes", masks, option)
    if (void := _void_value(numbers)) is not None:
        reason = f"The value {void} may mark what was left unlabelled, and be no class"
        raise _ask(reason, masks, option, f"{IGNORE}={void}, or NAME=VALUE for every class")
    ranks = {number: rank for rank, number in enumerate([0, *sorted(numbers)])}
    names = [object_name] if len(numbers) == 1 else [f"class_{describe(n).lstrip('#')}" for n in sorted(numbers)]
    return Classes([BACKGROUND, *names], {value: ranks[number] for value, number in number_of.items()})


def _check_overlaps(masks: Sequence[Contents], option: str) -> None:
    voxels, covered = Counter[str](), Counter[str]()
    for structure in (structure for mask in masks for structure in mask.structures):
        voxels[structure.name] += structure.voxels
        covered[structure.name] += structure.covered
    if hidden := [name for name in voxels if covered[name] > _MAX_COVERED * voxels[name]]:
        raise UserError(
            f"Other structures cover most of {some_of(hidden)}, as when two people drew the same thing. "
            f"Name the structures to keep, as in {option} NAME NAME. The masks hold {some_of(voxels, 30)}."
        )


def _usual_order(masks: Sequence[Contents]) -> list[str]:
    """The files' own order of structures if they agree on one, and otherwise the alphabet's."""
    orders = [list(dict.fromkeys(structure_key(each.name) for each in mask.structures)) for mask in masks]
    fullest = max(orders, key=len)
    place = {key: index for index, key in enumerate(fullest)}
    everything = sorted({key for order in orders for key in order})
    agree = len(place) == len(everything) and all(order == sorted(order, key=place.__getitem__) for order in orders)
    return list(place) if agree else everything


def classes_of_structures(masks: Sequence[Contents], option: str) -> Classes:
    """Each name is a class. The files' numbers are kept only if all files give a name the same one."""
    _check_overlaps(masks, option)
    name_of: dict[str, str] = {}
    values_of = defaultdict(set)
    for structure in (structure for mask in masks for structure in mask.structures if structure.voxels):
        name_of.setdefault(structure_key(structure.name), structure.name)
        values_of[structure_key(structure.name)].add(structure.value or 0)
    keys = [key for key in _usual_order(masks) if key in name_of and key != BACKGROUND]
    value_of = {key: min(values_of[key]) for key in keys if len(values_of[key]) == 1}
    keeps_values = len(set(value_of.values()) - {0}) == len(keys)
    keys.sort(key=lambda key: (key == IGNORE, value_of[key] if keeps_values else 0))

    label_of_structure = {key: label for label, key in enumerate(keys, 1)}
    label_of = {value_of[key]: label for key, label in label_of_structure.items()} if keeps_values else {}
    names = [IGNORE if key == IGNORE else name_of[key] for key in keys]
    classes = Classes([BACKGROUND, *names], {0: 0} | label_of, label_of_structure)
    if strangers := classes.strangers(masks):
        reason = f"Some masks name their structures, while others hold only values. Tie them with {option} NAME=VALUE"
        raise UserError(listing(f"{reason}. The names are {some_of(names, 30)}.", strangers[:5]))
    return classes
