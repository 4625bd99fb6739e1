"""Finds the rule by which a set's image names and mask names belong together.

A name has a part that identifies its case, its key, and a rest that says what the file is, its role: t1, liver or
1stHO. Each way to cut the names is tried on the whole set, and the one that explains most cases is the rule.
"""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, product, takewhile

MASK_WORD = r"(?:masks?|seg(?:mentation)?s?|labels?|gt|annotations?)"
_MASK_MARK = re.compile(rf"[-_. ]{MASK_WORD}$|(?:^|(?<=/)){MASK_WORD}[-_. ]?")
_IMAGE_MARK = re.compile(r"[-_. ](?:0000|image|img|photo)$|(?:^|(?<=/))(?:image|img|photo)[-_. ]?")
WORD = re.compile(r"[^\W_]+")
_PIECE = re.compile(r"\d+|[^\W\d_]+")
_MAX_FOLDER_DEPTH = 3

Words = tuple[str, ...]


@dataclass(frozen=True)
class Cut:
    key: Words
    role: Words = ()


@dataclass(frozen=True)
class Match:
    """The images and masks of one case, each as its index among the names, with its role."""

    images: dict[int, Words]
    masks: dict[int, Words]
    shared: float = math.inf
    """The number of words that the names have in common. Nothing says more than equal names."""


def folded(name: str) -> str:
    """macOS stores an accent as a second character, and Windows ignores case."""
    return unicodedata.normalize("NFC", name).casefold()


def names_a_mask(name: str) -> bool:
    return bool(re.search(rf"(?<![a-z]){MASK_WORD}(?:tr|ts)?(?![a-z])", folded(name)))


def words_of(name: str) -> Words:
    """Without a folder whose name the path repeats, as in case7/case7_t1."""
    words: list[str] = []
    for part in reversed(folded(name).split("/")):
        own = WORD.findall(part)
        if not set(own) <= set(words):
            words = own + words
    return tuple(words)


def pieces_of(word: str) -> Words:
    """("case", "7") for case007."""
    return tuple(piece.lstrip("0") or "0" if piece.isdecimal() else piece for piece in _PIECE.findall(word))


def shared_start(names: Sequence[Words]) -> int:
    """How many words all names begin with."""
    return sum(1 for _ in takewhile(lambda column: len(set(column)) == 1, zip(*names, strict=False)))


def _without_common_end(names: Sequence[Words]) -> list[Cut]:
    length = shared_start([name[::-1] for name in names])
    return [Cut(name[: len(name) - length], name[len(name) - length :]) for name in names]


def _cuts_by_place(names: Sequence[str]) -> Iterator[list[Cut]]:
    """The whole name; less what all names end with; less its last or first word; or only its folders."""
    words = [words_of(name) for name in names]
    yield [Cut(name) for name in words]
    yield _without_common_end(words)
    yield [Cut(name[:-1], name[-1:]) for name in words]
    yield [Cut(name[1:], name[:1]) for name in words]
    paths = [name.split("/") for name in names]
    for depth in range(1, min(max(map(len, paths)), _MAX_FOLDER_DEPTH + 1)):
        yield [Cut(words_of("/".join(path[:depth])), words_of("/".join(path[depth:]))) for path in paths]


def _move_to_role(cut: Cut, role_words: set[str], shared_pieces: set[str]) -> Cut:
    key, role = list[str](), list[str]()
    for word in cut.key:
        if word in role_words:
            role.append(word)
            continue
        for piece in pieces_of(word):
            (key if piece.isdecimal() or piece in shared_pieces else role).append(piece)
    return Cut(tuple(key), (*role, *cut.role))


def _ways_to_cut(names: Sequence[str], other_names: Sequence[str]) -> list[list[Cut]]:
    """What the other side never says cannot identify a case. Whether a number is such a word is tried both ways."""
    other_words = {word for name in other_names for word in words_of(name)}
    other_pieces = {piece for word in other_words for piece in pieces_of(word)}
    ways = []
    for cuts in _cuts_by_place(names):
        uses = Counter(word for cut in cuts for word in cut.key if word not in other_words and not word.isalpha())
        most = max(uses.values(), default=0)
        for fewest_uses in sorted({most + 1, most // 2 + 1, 1}, reverse=True):
            role_words = {word for word, count in uses.items() if count >= fewest_uses}
            way = [_move_to_role(cut, role_words, other_pieces) for cut in cuts]
            if way not in ways:
                ways.append(way)
    return ways


def _by_key(cuts: Sequence[Cut]) -> dict[Words, dict[int, Words]]:
    groups: dict[Words, dict[int, Words]] = defaultdict(dict)
    for index, cut in enumerate(cuts):
        groups[cut.key][index] = cut.role
    return groups


def _words_in(roles: Iterable[Words]) -> set[str]:
    return {word for role in roles for word in role}


def _contradicts(match: Match, on_both_sides: set[str]) -> bool:
    """As when the image is called p1_ED and the mask p1_ES, or when each image seems to have a mask of its own."""
    telling = _words_in(match.images.values()) & on_both_sides
    said_by_masks = {frozenset(telling.intersection(role)) for role in match.masks.values()}
    return bool(telling) and (len(said_by_masks) > 1 or not all(said_by_masks))


def _regular(matches: list[Match]) -> list[Match]:
    """The matches that follow one rule, so that an image and a mask that both lack their partner are not joined."""
    image_roles = [frozenset(match.images.values()) for match in matches]
    mask_roles = [frozenset(match.masks.values()) for match in matches]
    usual_images, usual_masks = (Counter(roles).most_common(1)[0][0] for roles in (image_roles, mask_roles))
    on_both_sides = _words_in(chain(*set(image_roles))) & _words_in(chain(*set(mask_roles)))
    return [
        match
        for match, of_images, of_masks in zip(matches, image_roles, mask_roles, strict=True)
        if (of_images == usual_images or of_masks == usual_masks) and not _contradicts(match, on_both_sides)
    ]


def _inferred(images: Sequence[str], masks: Sequence[str]) -> Iterator[list[Match]]:
    image_ways = [_by_key(way) for way in _ways_to_cut(images, masks)]
    mask_ways = [_by_key(way) for way in _ways_to_cut(masks, images)]
    both_numbered = all(any(re.search(r"\d", name) for name in names) for names in (images, masks))
    for image_groups, mask_groups in product(image_ways, mask_ways):
        # A set of one case, such as ct and liver, needs no key.
        is_one_case = len(image_groups) == len(mask_groups) == 1 and not both_numbered
        keys = [key for key in image_groups if key in mask_groups and (key or is_one_case)]
        if keys:
            yield _regular([Match(image_groups[key], mask_groups[key], len(key)) for key in keys])


def _by_usual_words(images: Sequence[str], masks: Sequence[str]) -> list[Match]:
    """Equal names, but for a word such as mask. Here each pair may follow a rule of its own."""

    def loosely(name: str) -> Words:
        return tuple(WORD.findall(_IMAGE_MARK.sub("", name)))

    exact = _by_key([Cut((folded(name),)) for name in images])
    loose = _by_key([Cut(loosely(folded(name))) for name in images])
    masks_of: dict[tuple[int, ...], dict[int, Words]] = defaultdict(dict)
    for index, name in enumerate(map(folded, masks)):
        bare = _MASK_MARK.sub("", name)
        if owners := exact.get((name,)) or exact.get((bare,)) or loose.get(loosely(bare)):
            masks_of[tuple(owners)][index] = ()
    return [Match(dict.fromkeys(owners, ()), found) for owners, found in masks_of.items()]


def _files_in(matches: list[Match]) -> int:
    return sum(len(match.images) + len(match.masks) for match in matches)


def _has_same_images(matches: list[Match]) -> bool:
    """Whether there are several cases, and all have the same sequences."""
    return len(matches) > 1 and len({frozenset(match.images.values()) for match in matches}) == 1


def _leaders(pairings: list[list[Match]], merit: Callable[[list[Match]], float]) -> list[list[Match]]:
    top = max(map(merit, pairings))
    return [matches for matches in pairings if merit(matches) == top]


def _extends(wider: list[Match], matches: list[Match]) -> bool:
    """Whether `wider` keeps every pair of `matches`, and at most adds files to them."""
    holder = {image: match for match in wider for image in match.images}
    return all(
        image in holder and match.masks.keys() <= holder[image].masks.keys()
        for match in matches
        for image in match.images
    )


def _different(pairings: list[list[Match]]) -> list[list[Match]]:
    first: dict[frozenset[tuple[tuple[int, ...], ...]], list[Match]] = {}
    for matches in pairings:
        first.setdefault(frozenset((tuple(match.images), tuple(match.masks)) for match in matches), matches)
    return list(first.values())


def best_pairings(images: Sequence[str], masks: Sequence[str], spare_masks: bool = False) -> list[list[Match]]:
    """The different pairings that explain the names best. More than one means that the names are ambiguous.

    `spare_masks` says that masks with no image are to be expected.
    """
    if not images or not masks:
        return [[]]
    plain = _by_usual_words(images, masks)
    is_one_to_one = _files_in(plain) == 2 * len(plain)
    if is_one_to_one and len(plain) == len(images) and (spare_masks or len(plain) == len(masks)):
        return [plain]
    pairings = [*_inferred(images, masks), plain]
    if not spare_masks:  # Numbers may agree by chance, as in t1 and rib_1, but then most files are left over.
        most_files = max(map(_files_in, filter(_has_same_images, pairings)), default=0)
        pairings = [matches for matches in pairings if _files_in(matches) > 0.6 * most_files or matches is plain]
    fullest = _leaders(pairings, len)
    closest = _leaders(fullest, lambda matches: sum(match.shared for match in matches))
    closest = _different(_leaders(closest, _files_in))
    if len(closest) > 1:
        return closest
    # The other sequences or structures of the same cases.
    return _different(_leaders([matches for matches in fullest if _extends(matches, closest[0])], _files_in))
